//! `XINFO`: reports on a stream, its groups and their consumers.

use collections::{Consumer, End, Group, Pending, Stream, Tracking, View};
use resp::{Args, Reply};

use super::groups::named_group;
use super::replies::{Backlog, reply_consumers, reply_entries, reply_entry, reply_id, reply_in_parts, write_part};
use super::{command, existing, now};
use crate::command::{Command, Flags, Handler, KeySpec, flags, tips};
use crate::commands::arguments::{integer, is, or_all};
use crate::commands::introspect::{misused, reply_help};
use crate::context::Context;
use crate::error::Outcome;

/// How long the lists in a full report are, unless it is told.
const DEFAULT_COUNT: usize = 10;

pub(in crate::commands) const COMMANDS: &[Command] = &[Command::container(
    "xinfo",
    &[
        report("xinfo|stream", -3, stream).docs("key [FULL [COUNT count]]", "Describes a stream."),
        report("xinfo|groups", 3, groups).docs("key", "Describes a stream's consumer groups."),
        report("xinfo|consumers", 4, consumers).tips(tips::VARYING).docs("key group", "Describes a group's consumers."),
        command("xinfo|help", 2, |cx, _| reply_help(cx, "xinfo"), flags!(Flags: LOADING STALE))
            .docs("", "Lists the subcommands."),
    ],
)
.docs("", "Reports on a stream.")];

const fn report(name: &'static str, arity: i32, handler: Handler) -> Command {
    command(name, arity, handler, Flags::READONLY).keys(const { &[KeySpec::at(2, flags!(KeyUse: RO ACCESS))] })
}

/// Writes a field's name. Its value follows.
fn field<'a>(reply: &'a mut Reply, name: &str) -> &'a mut Reply {
    reply.bulk(name.as_bytes());
    reply
}

fn stream(cx: &mut Context<'_>, args: Args<'_>) -> Outcome {
    let (stream, reply) = (existing(cx.keys.view(&args[2])?)?, &mut *cx.reply);
    let full = match args.len() {
        3 => None,
        4 if is(&args[3], "FULL") => Some(DEFAULT_COUNT),
        6 if is(&args[3], "FULL") && is(&args[4], "COUNT") => {
            Some(usize::try_from(integer(&args[5])?).map_or(DEFAULT_COUNT, or_all))
        }
        _ => return Err(misused("xinfo", &args[1])),
    };
    let history = stream.history();
    reply.map(if full.is_some() { 15 } else { 16 });
    field(reply, "length").count(stream.len());
    // Clients expect these two. There is no radix tree.
    field(reply, "radix-tree-keys").count(0);
    field(reply, "radix-tree-nodes").count(0);
    reply_id(field(reply, "last-generated-id"), history.last_id);
    reply_id(field(reply, "max-deleted-entry-id"), history.max_deleted_id);
    field(reply, "entries-added").integer(history.entries_added as i64);
    reply_id(field(reply, "recorded-first-entry-id"), stream.outermost_id(End::Front).unwrap_or_default());
    let Tracking { window, producers, added, duplicates } = stream.tracking();
    field(reply, "idmp-duration").integer(window.seconds.into());
    field(reply, "idmp-maxsize").integer(window.size.into());
    field(reply, "pids-tracked").integer(producers as i64);
    field(reply, "iids-tracked").count(stream.tokens(0).len());
    field(reply, "iids-added").integer(added as i64);
    field(reply, "iids-duplicates").integer(duplicates as i64);
    if let Some(most) = full {
        reply_entries(field(reply, "entries"), stream, 0..stream.len(), End::Front, most);
        reply_groups(field(reply, "groups"), stream, move |reply, stream, group| {
            reply_full_group(reply, stream, group, most)
        });
        return Ok(());
    }
    field(reply, "groups").count(stream.groups(0).len());
    for (name, end) in [("first-entry", End::Front), ("last-entry", End::Back)] {
        match stream.items(0..stream.len(), end).next() {
            Some(entry) => reply_entry(field(reply, name), entry),
            None => field(reply, name).null(),
        }
    }
    Ok(())
}

fn reply_groups<F>(reply: &mut Reply, stream: View<'_, Stream>, write: F)
where
    F: Fn(&mut Reply, View<'_, Stream>, &Group<'_>) + Send + 'static,
{
    let count = stream.groups(0).len();
    reply.array(count);
    reply_in_parts(reply, stream, count, move |reply, stream, done| {
        write_part(reply, stream.groups(done), |reply, group| write(reply, stream, &group))
    });
}

/// Three fields.
fn reply_progress(reply: &mut Reply, stream: View<'_, Stream>, group: &Group<'_>) {
    reply_id(field(reply, "last-delivered-id"), group.last_id);
    for (name, count) in [("entries-read", group.entries_read.map(|read| read as i64)), ("lag", stream.lag(group))] {
        match count {
            Some(count) => field(reply, name).integer(count),
            None => field(reply, name).null(),
        }
    }
}

fn reply_full_group(reply: &mut Reply, stream: View<'_, Stream>, group: &Group<'_>, most: usize) {
    reply.map(8);
    field(reply, "name").bulk(group.name);
    reply_progress(reply, stream, group);
    let backlog = Backlog::of(group, None);
    field(reply, "pel-count").count(backlog.len(stream));
    field(reply, "nacked-count").count(stream.released(group, 0).len());
    backlog.reply(field(reply, "pending"), stream, most, |reply, stream, group, pending| {
        reply_pending(reply, pending, Some(stream.owner(group, &pending)))
    });
    field(reply, "consumers").array(stream.consumers(group, 0).len());
    reply_consumers(reply, stream, group, move |reply, stream, group, consumer| {
        reply.map(5);
        field(reply, "name").bulk(consumer.name);
        field(reply, "seen-time").integer(consumer.seen_at as i64);
        field(reply, "active-time").integer(consumer.active_at.map_or(-1, |time| time as i64));
        let backlog = Backlog::of(group, Some(&consumer));
        field(reply, "pel-count").count(backlog.len(stream));
        backlog
            .reply(field(reply, "pending"), stream, most, |reply, _, _, pending| reply_pending(reply, pending, None));
    });
}

fn reply_pending(reply: &mut Reply, pending: Pending, owner: Option<&[u8]>) {
    reply.array(3 + usize::from(owner.is_some()));
    reply_id(reply, pending.id);
    owner.into_iter().for_each(|owner| reply.bulk(owner));
    reply.integer(pending.delivered_at as i64);
    reply.integer(pending.deliveries as i64);
}

fn groups(cx: &mut Context<'_>, args: Args<'_>) -> Outcome {
    reply_groups(cx.reply, existing(cx.keys.view(&args[2])?)?, |reply, stream, group| {
        reply.map(6);
        field(reply, "name").bulk(group.name);
        field(reply, "consumers").count(stream.consumers(group, 0).len());
        field(reply, "pending").count(Backlog::of(group, None).len(stream));
        reply_progress(reply, stream, group);
    });
    Ok(())
}

fn consumers(cx: &mut Context<'_>, args: Args<'_>) -> Outcome {
    let now = now(cx);
    let stream = existing(cx.keys.view(&args[2])?)?;
    let (group, since) = (named_group(stream, &args)?, move |time| now.saturating_sub(time) as i64);
    cx.reply.array(stream.consumers(&group, 0).len());
    reply_consumers(cx.reply, stream, &group, move |reply, stream, group, consumer: Consumer<'_>| {
        reply.map(4);
        field(reply, "name").bulk(consumer.name);
        field(reply, "pending").count(Backlog::of(group, Some(&consumer)).len(stream));
        field(reply, "idle").integer(since(consumer.seen_at));
        field(reply, "inactive").integer(consumer.active_at.map_or(-1, since));
    });
    Ok(())
}
