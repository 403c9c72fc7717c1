//! `XGROUP`: making and removing consumer groups and consumers.

use collections::{Consumer, Group, Stream, View};
use pages::MAX_UNSHARED;
use resp::Args;

use super::idempotence::default_window;
use super::{command, ids, now};
use crate::command::{Command, Flags, KeySpec, flags};
use crate::commands::arguments::{integer, is};
use crate::commands::introspect::{misused, reply_help};
use crate::context::Context;
use crate::error::{Error, Outcome, excerpt};
use crate::events::{Event, Events};
use crate::keyspace::Keyspace;

const NO_KEY: Error = Error::Said(
    "ERR The XGROUP subcommand requires the key to exist. \
     Note that for CREATE you may want to use the MKSTREAM option to create an empty stream automatically.",
);

const INSERTS: &[KeySpec] = &[KeySpec::at(2, flags!(KeyUse: RW INSERT))];
const DELETES: &[KeySpec] = &[KeySpec::at(2, flags!(KeyUse: RW DELETE))];

pub(in crate::commands) const COMMANDS: &[Command] = &[Command::container(
    "xgroup",
    &[
        command("xgroup|create", -5, create, flags!(Flags: WRITE DENYOOM)).keys(INSERTS).docs(
            "key group <id|$> [MKSTREAM] [ENTRIESREAD entries-read]",
            "Makes a consumer group, which reads on from an id.",
        ),
        command("xgroup|setid", -5, setid, Flags::WRITE)
            .keys(&[KeySpec::at(2, flags!(KeyUse: RW UPDATE))])
            .docs("key group <id|$> [ENTRIESREAD entries-read]", "Sets the id that a group reads on from."),
        command("xgroup|destroy", 4, destroy, Flags::WRITE)
            .keys(DELETES)
            .docs("key group", "Removes a group with its consumers and pending entries."),
        command("xgroup|createconsumer", 5, createconsumer, flags!(Flags: WRITE DENYOOM))
            .keys(INSERTS)
            .docs("key group consumer", "Adds a consumer to a group."),
        command("xgroup|delconsumer", 5, delconsumer, Flags::WRITE)
            .keys(DELETES)
            .docs("key group consumer", "Removes a consumer with its pending entries."),
        command("xgroup|help", 2, |cx, _| reply_help(cx, "xgroup"), flags!(Flags: LOADING STALE))
            .docs("", "Lists the subcommands."),
    ],
)
.docs("", "Manages a stream's consumer groups.")];

fn quoted(word: &[u8]) -> &[u8] {
    excerpt(word, usize::MAX)
}

/// The group that a subcommand names after its key.
pub(super) fn named_group<'a>(stream: View<'_, Stream>, args: &'a Args<'_>) -> Outcome<Group<'a>> {
    let (key, name) = (&args[2], &args[3]);
    match stream.group(name) {
        Some(group) => Ok(group),
        None if stream.is_empty() => Err(NO_KEY),
        None => Err(Error::quoting(&[
            b"NOGROUP No such consumer group '",
            quoted(name),
            b"' for key name '",
            quoted(key),
            b"'",
        ])),
    }
}

/// A group to work in. The error for a missing one ends with `context`.
pub(super) fn working_group<'a>(
    stream: View<'_, Stream>,
    key: &[u8],
    name: &'a [u8],
    context: &str,
) -> Outcome<Group<'a>> {
    stream.group(name).ok_or_else(|| {
        let preamble = b"NOGROUP No such key '";
        Error::quoting(&[preamble, quoted(key), b"' or consumer group '", quoted(name), b"'", context.as_bytes()])
    })
}

/// What a change that enlists a consumer is announced as.
#[inline(always)]
pub(super) fn enlisting(keys: &Keyspace, key: &[u8], reader: [&[u8]; 2]) -> Events {
    let is_new = keys.is_announcing() && lacks_consumer(keys, key, reader);
    Events(is_new.then_some(Event::XgroupCreateconsumer), None)
}

fn lacks_consumer(keys: &Keyspace, key: &[u8], [group, consumer]: [&[u8]; 2]) -> bool {
    let lacks_it =
        |stream: View<'_, Stream>| stream.group(group).is_some_and(|it| stream.consumer(&it, consumer).is_none());
    keys.find_view(key).is_ok_and(lacks_it)
}

/// Makes sure of room for a consumer in those of some streams that lack it, if that is more than a small write.
#[inline]
pub(super) fn reserve_consumer<'k>(
    keys: &mut Keyspace,
    streams: impl Iterator<Item = &'k [u8]> + Clone,
    reader @ [_, name]: [&[u8]; 2],
) -> Outcome {
    if streams.clone().count() * name.len() <= MAX_UNSHARED {
        return Ok(());
    }
    let lacking = streams.filter(|key| lacks_consumer(keys, key, reader)).count();
    keys.reserve_arguments(lacking * Consumer::footprint(name.len()))
}

#[derive(Default)]
struct Options {
    makes_stream: bool,
    entries_read: Option<u64>,
}

impl Options {
    fn parse(args: Args<'_>, may_make_stream: bool) -> Outcome<Options> {
        let (mut options, mut words) = (Options::default(), args.skip(5).iter());
        while let Some(word) = words.next() {
            if may_make_stream && is(word, "MKSTREAM") {
                options.makes_stream = true;
                continue;
            }
            let value = words.next().filter(|_| is(word, "ENTRIESREAD")).ok_or_else(|| misused("xgroup", &args[1]))?;
            options.entries_read = match integer(value)? {
                ..-1 => return Err(Error::Said("ERR value for ENTRIESREAD must be positive or -1")),
                count => count.try_into().ok(),
            };
        }
        Ok(options)
    }

    /// No more can have been read than were added.
    fn entries_read(&self, stream: View<'_, Stream>) -> Option<u64> {
        self.entries_read.map(|read| read.min(stream.history().entries_added))
    }
}

fn create(cx: &mut Context<'_>, args: Args<'_>) -> Outcome {
    let (options, window) = (Options::parse(args, true)?, default_window(&cx.keys.settings));
    cx.keys.change_as::<Stream, _>(Event::XgroupCreate, &args[2], |stream| {
        let is_new = stream.is_empty();
        if is_new && !options.makes_stream {
            return Err(NO_KEY);
        }
        if args.len() > 8 {
            return Err(misused("xgroup", &args[1]));
        }
        let last_id = if &args[4] == b"$" { stream.view().last_id() } else { ids::id(&args[4])? };
        let group = stream.create_group(&args[3], last_id, options.entries_read(stream.view()));
        if is_new {
            stream.set_window(window);
        }
        group.ok_or(Error::Said("BUSYGROUP Consumer Group name already exists"))
    })?;
    cx.reply.ok();
    Ok(())
}

fn setid(cx: &mut Context<'_>, args: Args<'_>) -> Outcome {
    let options = Options::parse(args, false)?;
    cx.keys.change_as::<Stream, _>(Event::XgroupSetid, &args[2], |stream| {
        let mut group = named_group(stream.view(), &args)?;
        if args.len() > 7 {
            return Err(misused("xgroup", &args[1]));
        }
        group.last_id = if &args[4] == b"$" { stream.view().last_id() } else { ids::position(&args[4], 0)? };
        group.entries_read = options.entries_read(stream.view());
        stream.update_group(&group);
        Ok(())
    })?;
    cx.reply.ok();
    Ok(())
}

fn destroy(cx: &mut Context<'_>, args: Args<'_>) -> Outcome {
    let destroyed = cx.keys.change_as::<Stream, _>(Event::XgroupDestroy, &args[2], |stream| {
        if stream.is_empty() {
            return Err(NO_KEY);
        }
        Ok(stream.view().group(&args[3]).inspect(|group| stream.destroy_group(group)).is_some())
    })?;
    cx.reply.count(destroyed.into());
    Ok(())
}

fn createconsumer(cx: &mut Context<'_>, args: Args<'_>) -> Outcome {
    let now = now(cx);
    reserve_consumer(cx.keys, [&args[2]].into_iter(), [&args[3], &args[4]])?;
    let created = cx.keys.change_as::<Stream, _>(Event::XgroupCreateconsumer, &args[2], |stream| {
        let group = named_group(stream.view(), &args)?;
        Ok(stream.view().consumer(&group, &args[4]).is_none().then(|| stream.enlist(&group, &args[4], now)))
    })?;
    cx.reply.count(created.is_some().into());
    Ok(())
}

fn delconsumer(cx: &mut Context<'_>, args: Args<'_>) -> Outcome {
    let pending = cx.keys.change_as::<Stream, _>(Event::XgroupDelconsumer, &args[2], |stream| {
        let group = named_group(stream.view(), &args)?;
        Ok(stream.view().consumer(&group, &args[4]).map_or(0, |consumer| stream.remove_consumer(&group, &consumer)))
    })?;
    cx.reply.count(pending);
    Ok(())
}
