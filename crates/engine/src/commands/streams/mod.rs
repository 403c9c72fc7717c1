//! Streams: adding, reading and removing entries. The files beside this one have the consumer groups.

#[cfg(test)]
mod claim_tests;
mod deletion;
pub(super) mod groups;
pub(super) mod idempotence;
mod ids;
pub(super) mod info;
#[cfg(test)]
mod limit_tests;
pub(super) mod pending;
pub(super) mod read;
mod replies;
mod search;
#[cfg(test)]
mod tests;
mod trim;

use collections::{End, History, Stream, StreamId, Token, View};
use resp::Args;

use self::idempotence::{Origin, default_window, token_of};
use self::ids::NewId;
use self::replies::{reply_entries, reply_id};
use self::trim::Trim;
use super::arguments::{integer, is};
use crate::command::{Aim, Command, Flags, Handler, KeySpec, flags, tips};
use crate::context::Context;
use crate::error::{Error, Outcome};
use crate::events::{Event, Events};

/// The most bytes of names and values in one entry, as in Redis.
const LARGEST_ENTRY: usize = 1 << 30;

const READS: &[KeySpec] = &[KeySpec::at(1, flags!(KeyUse: RO ACCESS))];
const UPDATES: &[KeySpec] = &[KeySpec::at(1, flags!(KeyUse: RW UPDATE))];
const DELETES: &[KeySpec] = &[KeySpec::at(1, flags!(KeyUse: RW DELETE))];

pub(super) const COMMANDS: &[Command] = &[
    command("xadd", -5, xadd, flags!(Flags: WRITE DENYOOM FAST STEADY))
        .keys(UPDATES)
        .aim(Aim::Beyond(End::Back))
        .tips(tips::VARYING)
        .docs(
            "key [NOMKSTREAM] [KEEPREF|DELREF|ACKED] [IDMPAUTO producer|IDMP producer token] \
         [<MAXLEN|MINID> [=|~] threshold [LIMIT count]] <*|id> field value [field value ...]",
            "Appends an entry to a stream, and may trim it.",
        ),
    command("xlen", 2, xlen, flags!(Flags: READONLY FAST STEADY))
        .keys(&[KeySpec::at(1, flags!(KeyUse: RO))])
        .docs("key", "Counts a stream's entries."),
    command("xrange", -4, |cx, args| xrange(cx, args, End::Front), Flags::READONLY)
        .keys(READS)
        .docs("key start end [COUNT count]", "Gives the entries between two ids, oldest first."),
    command("xrevrange", -4, |cx, args| xrange(cx, args, End::Back), Flags::READONLY)
        .keys(READS)
        .docs("key end start [COUNT count]", "Gives the entries between two ids, newest first."),
    command("xdel", -3, xdel, flags!(Flags: WRITE FAST STEADY))
        .keys(DELETES)
        .docs("key id [id ...]", "Deletes entries from a stream."),
    command("xdelex", -5, deletion::xdelex, flags!(Flags: WRITE FAST)).keys(DELETES).docs(
        "key [KEEPREF|DELREF|ACKED] IDS numids id [id ...]",
        "Deletes entries, with regard to the groups that have them pending.",
    ),
    command("xackdel", -6, deletion::xackdel, flags!(Flags: WRITE FAST))
        .keys(&[KeySpec::at(1, flags!(KeyUse: RW UPDATE DELETE))])
        .docs("key group [KEEPREF|DELREF|ACKED] IDS numids id [id ...]", "Acknowledges entries and deletes them."),
    command("xcfgset", -2, idempotence::xcfgset, flags!(Flags: WRITE FAST STEADY)).keys(UPDATES).docs(
        "key [IDMP-DURATION seconds] [IDMP-MAXSIZE count]",
        "Sets how long a stream remembers the tokens of idempotent adds, and how many of each producer.",
    ),
    command("xidmprecord", 5, idempotence::xidmprecord, flags!(Flags: WRITE DENYOOM FAST STEADY))
        .keys(UPDATES)
        .docs("key producer token id", "Remembers that a producer added an entry under a token."),
    command("xtrim", -4, xtrim, flags!(Flags: WRITE STEADY)).keys(DELETES).tips(tips::VARYING).docs(
        "key <MAXLEN|MINID> [=|~] threshold [LIMIT count] [KEEPREF|DELREF|ACKED]",
        "Removes a stream's oldest entries.",
    ),
    command("xsetid", -3, xsetid, flags!(Flags: WRITE DENYOOM FAST STEADY)).keys(UPDATES).docs(
        "key last-id [ENTRIESADDED entries-added] [MAXDELETEDID max-deleted-id]",
        "Sets a stream's last id, and what it remembers of entries that have gone.",
    ),
];

const fn command(name: &'static str, arity: i32, handler: Handler, flags: Flags) -> Command {
    Command::new(name, arity, handler).flags(flags).categories(flags!(Categories: STREAM))
}

/// In Unix milliseconds.
#[inline(always)]
fn now(cx: &Context<'_>) -> u64 {
    cx.keys.now.0.max(0) as u64
}

fn existing(stream: View<'_, Stream>) -> Outcome<View<'_, Stream>> {
    if stream.is_empty() { Err(Error::NoSuchKey) } else { Ok(stream) }
}

/// A count of which less than none is none.
fn count(word: &[u8]) -> Outcome<usize> {
    Ok(integer(word)?.max(0) as usize)
}

fn xadd(cx: &mut Context<'_>, args: Args<'_>) -> Outcome {
    let (mut trim, mut creates, mut origin, mut rest) = (Trim::default(), true, None, args.skip(2));
    // Every option starts with a letter, and no id does.
    while let Some(word) = rest.get(0).filter(|word| word.first().is_some_and(u8::is_ascii_alphabetic)) {
        rest = match trim.parse(rest)? {
            Some(rest) => rest,
            None if is(word, "NOMKSTREAM") => {
                creates = false;
                rest.skip(1)
            }
            None => Origin::parse(&mut origin, rest)?.ok_or(ids::INVALID)?,
        };
    }
    let (wanted, words) = (rest.get(0).map(NewId::parse).transpose()?, rest.skip(1));
    // Redis passes the command on with its option, and with the id that it chose.
    let is_replaying = cx.keys.standing.is_replaying;
    if origin.is_some() && !is_replaying && matches!(wanted, Some(NewId::Given(_) | NewId::Within(_))) {
        return Err(Error::Said("ERR syntax error, IDMP/IDMPAUTO can be used only with auto-generated IDs"));
    }
    trim.check(false, cx.keys.standing.is_replaying)?;
    let Some(wanted) = wanted.filter(|_| !words.is_empty() && words.len() % 2 == 0) else {
        return Err(Error::Arity("xadd"));
    };
    if let NewId::Given(StreamId::MIN) = wanted {
        return Err(Error::Said("ERR The ID specified in XADD must be greater than 0-0"));
    }
    let (size, now) = (words.iter().map(<[u8]>::len).sum::<usize>(), now(cx));
    if size > LARGEST_ENTRY {
        return Err(Error::Said("ERR Elements are too large to be stored"));
    }
    let fields = (0..words.len() / 2).map(|field| [&words[2 * field], &words[2 * field + 1]]);
    let derived = origin.filter(|origin| origin.token.is_none()).map(|_| token_of(fields.clone())).unwrap_or_default();
    let origin = origin.map(|origin| (origin.producer, origin.token.unwrap_or(&derived)));
    if let Some((producer, token)) = origin {
        cx.keys.reserve_arguments(size + Token::footprint(producer.len(), token.len()))?;
    }
    // It passes a duplicate on too, with no id.
    if is_replaying && origin.is_some() && !matches!(wanted, NewId::Given(_)) {
        cx.reply.null();
        return Ok(());
    }
    let window = default_window(&cx.keys.settings);
    let mut events = Events::default();
    let added = cx.keys.change::<Stream, _>(&args[1], |stream| {
        let is_new = stream.is_empty();
        if !creates && is_new {
            return Ok(None);
        }
        let earlier = origin.and_then(|(producer, token)| stream.view().recall(producer, token));
        if let Some(earlier) = earlier.filter(|_| !is_replaying) {
            stream.count_duplicate();
            return Ok(Some(earlier));
        }
        let id = wanted.after(stream.view().last_id(), now)?;
        stream.add(id, fields);
        if is_new {
            stream.set_window(window);
        }
        if let Some((producer, name)) = origin {
            idempotence::record(stream, Token { producer, name, id }, is_replaying.then_some(now));
        }
        events = Events(Some(Event::Xadd), (trim.apply(stream) > 0).then_some(Event::Xtrim));
        Ok(Some(id))
    })?;
    cx.keys.announce(events, &args[1]);
    match added {
        Some(id) => reply_id(cx.reply, id),
        None => cx.reply.null(),
    }
    Ok(())
}

fn xlen(cx: &mut Context<'_>, args: Args<'_>) -> Outcome {
    cx.reply.count(cx.keys.view::<Stream>(&args[1])?.len());
    Ok(())
}

fn xrange(cx: &mut Context<'_>, args: Args<'_>, from: End) -> Outcome {
    let ids = if from == End::Front { ids::range(&args[2], &args[3]) } else { ids::range(&args[3], &args[2]) }?;
    let mut most = usize::MAX;
    for at in (4..args.len()).step_by(2) {
        most = count(args.get(at + 1).filter(|_| is(&args[at], "COUNT")).ok_or(Error::Syntax)?)?;
    }
    let stream = cx.keys.view::<Stream>(&args[1])?;
    if most == 0 && !stream.is_empty() {
        cx.reply.null_array();
    } else {
        reply_entries(cx.reply, stream, stream.between(ids), from, most);
    }
    Ok(())
}

fn xdel(cx: &mut Context<'_>, args: Args<'_>) -> Outcome {
    let deleted = cx.keys.change_as::<Stream, _>(Event::Xdel, &args[1], |stream| {
        Ok(if stream.is_empty() { 0 } else { ids::all(args.skip(2).iter())?.filter(|&id| stream.remove(id)).count() })
    })?;
    cx.reply.count(deleted);
    Ok(())
}

fn xtrim(cx: &mut Context<'_>, args: Args<'_>) -> Outcome {
    let (mut trim, mut rest) = (Trim::default(), args.skip(2));
    while !rest.is_empty() {
        rest = trim.parse(rest)?.ok_or(Error::Syntax)?;
    }
    trim.check(true, cx.keys.standing.is_replaying)?;
    cx.reply.count(cx.keys.change_as(Event::Xtrim, &args[1], |stream| Ok(trim.apply(stream)))?);
    Ok(())
}

fn xsetid(cx: &mut Context<'_>, args: Args<'_>) -> Outcome {
    let too_small = |than: &str| Error::other(format_args!("The ID specified in XSETID is smaller than {than}"));
    let (last_id, mut added, mut deleted) = (ids::id(&args[2])?, None, StreamId::MIN);
    for at in (3..args.len()).step_by(2) {
        let value = args.get(at + 1).ok_or(Error::Syntax)?;
        if is(&args[at], "ENTRIESADDED") {
            added =
                Some(u64::try_from(integer(value)?).map_err(|_| Error::Said("ERR entries_added must be positive"))?);
        } else if is(&args[at], "MAXDELETEDID") {
            deleted = ids::id(value)?;
            if last_id < deleted {
                return Err(too_small("the provided max_deleted_entry_id"));
            }
        } else {
            return Err(Error::Syntax);
        }
    }
    cx.keys.change_as::<Stream, _>(Event::Xsetid, &args[1], |stream| {
        let old = existing(stream.view())?.history();
        if last_id < old.max_deleted_id {
            return Err(too_small("current max_deleted_entry_id"));
        }
        if Some(last_id) < stream.view().outermost_id(End::Back) {
            return Err(too_small("the target stream top item"));
        }
        if added.is_some_and(|added| added < stream.len() as u64) {
            return Err(Error::Said(
                "ERR The entries_added specified in XSETID is smaller than the target stream length",
            ));
        }
        let max_deleted_id = if deleted == StreamId::MIN { old.max_deleted_id } else { deleted };
        stream.set_history(History { last_id, entries_added: added.unwrap_or(old.entries_added), max_deleted_id });
        Ok(())
    })?;
    cx.reply.ok();
    Ok(())
}
