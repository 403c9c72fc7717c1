//! Lists: the declarations, and the commands that add, read and edit elements.

mod pops;
mod position;
#[cfg(test)]
mod tests;

use collections::{End, List};
use resp::Args;

use super::arguments::{Bounds, integer, keyword, signed_count};
use super::items::{reply_bulk, reply_cell, reply_items};
use crate::command::{Aim, Command, Flags, Handler, KeySpec, KeyUse, Search, flags};
use crate::context::Context;
use crate::error::{Error, Outcome};
use crate::events::Event;

const TAKES: KeyUse = flags!(KeyUse: RW ACCESS DELETE);
const READ: &[KeySpec] = &[KeySpec::at(1, flags!(KeyUse: RO ACCESS))];
const INSERTED: &[KeySpec] = &[KeySpec::at(1, flags!(KeyUse: RW INSERT))];
const THINNED: &[KeySpec] = &[KeySpec::at(1, flags!(KeyUse: RW DELETE))];
const POPPED: &[KeySpec] = &[KeySpec::at(1, TAKES)];
const AWAITED: &[KeySpec] = &[KeySpec::new(1, Search::AllButLast, TAKES)];
const MOVED: &[KeySpec] = &[KeySpec::at(1, TAKES), KeySpec::at(2, flags!(KeyUse: RW INSERT))];

const PUSHES: Flags = flags!(Flags: WRITE DENYOOM FAST STEADY);

const fn command(name: &'static str, arity: i32, flags: Flags, keys: &'static [KeySpec], handler: Handler) -> Command {
    Command::new(name, arity, handler).flags(flags).categories(flags!(Categories: LIST)).keys(keys)
}

pub(super) const COMMANDS: &[Command] = &[
    command("lpush", -3, PUSHES, INSERTED, |cx, args| push(cx, args, End::Front, true))
        .aim(Aim::Beyond(End::Front))
        .docs("key element [element ...]", "Adds elements to the front of a list, one after another."),
    command("rpush", -3, PUSHES, INSERTED, |cx, args| push(cx, args, End::Back, true))
        .aim(Aim::Beyond(End::Back))
        .docs("key element [element ...]", "Adds elements to the back of a list."),
    command("lpushx", -3, PUSHES, INSERTED, |cx, args| push(cx, args, End::Front, false))
        .aim(Aim::Beyond(End::Front))
        .docs("key element [element ...]", "Adds elements to the front of a list, if it exists."),
    command("rpushx", -3, PUSHES, INSERTED, |cx, args| push(cx, args, End::Back, false))
        .aim(Aim::Beyond(End::Back))
        .docs("key element [element ...]", "Adds elements to the back of a list, if it exists."),
    command("lpop", -2, flags!(Flags: WRITE FAST STEADY), POPPED, |cx, args| pops::pop(cx, args, End::Front, "lpop"))
        .aim(Aim::Outermost(End::Front))
        .docs("key [count]", "Takes elements from the front of a list."),
    command("rpop", -2, flags!(Flags: WRITE FAST STEADY), POPPED, |cx, args| pops::pop(cx, args, End::Back, "rpop"))
        .aim(Aim::Outermost(End::Back))
        .docs("key [count]", "Takes elements from the back of a list."),
    command("llen", 2, flags!(Flags: READONLY FAST STEADY), &[KeySpec::at(1, KeyUse::RO)], llen)
        .docs("key", "Counts a list's elements."),
    command("lrange", 4, flags!(Flags: READONLY STEADY), READ, lrange)
        .aim(Aim::Outermost(End::Front))
        .docs("key start stop", "Reads the elements from one index to another."),
    command("lindex", 3, flags!(Flags: READONLY STEADY), READ, lindex).docs("key index", "Reads one element."),
    command("lpos", -3, Flags::READONLY, READ, position::lpos)
        .docs("key element [RANK rank] [COUNT matches] [MAXLEN length]", "Finds where an element stands."),
    command("lset", 4, flags!(Flags: WRITE DENYOOM STEADY), &[KeySpec::at(1, flags!(KeyUse: RW UPDATE))], lset)
        .docs("key index element", "Replaces one element."),
    command("linsert", 5, flags!(Flags: WRITE DENYOOM), INSERTED, linsert)
        .docs("key <BEFORE|AFTER> pivot element", "Adds an element beside the first that equals the pivot."),
    command("lrem", 4, Flags::WRITE, THINNED, lrem)
        .docs("key count element", "Removes an element so many times: from the back if negative, and everywhere if 0."),
    command("ltrim", 4, flags!(Flags: WRITE STEADY), THINNED, ltrim)
        .docs("key start stop", "Keeps only the elements from one index to another."),
    command("lmove", 5, flags!(Flags: WRITE DENYOOM STEADY), MOVED, pops::lmove).docs(
        "source destination <LEFT|RIGHT> <LEFT|RIGHT>",
        "Moves an element from an end of one list to an end of another.",
    ),
    command("rpoplpush", 3, flags!(Flags: WRITE DENYOOM STEADY), MOVED, pops::rpoplpush)
        .docs("source destination", "Moves an element from the back of one list to the front of another."),
    command("lmpop", -4, flags!(Flags: WRITE STEADY), &[KeySpec::new(1, Search::Counted, TAKES)], pops::lmpop)
        .docs("numkeys key [key ...] <LEFT|RIGHT> [COUNT count]", "Takes elements from the first list that has any."),
    command("blpop", -3, flags!(Flags: WRITE BLOCKING STEADY), AWAITED, |cx, args| {
        pops::await_pop(cx, args, End::Front)
    })
    .docs("key [key ...] timeout", "Takes the front element of the first list that has one, or waits for one."),
    command("brpop", -3, flags!(Flags: WRITE BLOCKING STEADY), AWAITED, |cx, args| {
        pops::await_pop(cx, args, End::Back)
    })
    .docs("key [key ...] timeout", "Takes the back element of the first list that has one, or waits for one."),
    command("blmove", 6, flags!(Flags: WRITE DENYOOM BLOCKING STEADY), MOVED, pops::blmove)
        .docs("source destination <LEFT|RIGHT> <LEFT|RIGHT> timeout", "Does as LMOVE, or waits until it can."),
    command("brpoplpush", 4, flags!(Flags: WRITE DENYOOM BLOCKING STEADY), MOVED, pops::brpoplpush)
        .docs("source destination timeout", "Does as RPOPLPUSH, or waits until it can."),
    command(
        "blmpop",
        -5,
        flags!(Flags: WRITE BLOCKING STEADY),
        &[KeySpec::new(2, Search::Counted, TAKES)],
        pops::blmpop,
    )
    .docs("timeout numkeys key [key ...] <LEFT|RIGHT> [COUNT count]", "Does as LMPOP, or waits until it can."),
];

#[inline(always)]
fn pushing(end: End) -> Event {
    if end == End::Front { Event::Lpush } else { Event::Rpush }
}

#[inline(always)]
fn push(cx: &mut Context<'_>, args: Args<'_>, end: End, may_create: bool) -> Outcome {
    let len = cx.keys.change_as::<List, _>(pushing(end), &args[1], |list| {
        if may_create || !list.is_empty() {
            args.skip(2).iter().for_each(|element| list.push(end, element.into()));
        }
        Ok(list.len())
    })?;
    cx.reply.count(len);
    Ok(())
}

fn llen(cx: &mut Context<'_>, args: Args<'_>) -> Outcome {
    cx.reply.count(cx.keys.view::<List>(&args[1])?.len());
    Ok(())
}

fn lrange(cx: &mut Context<'_>, args: Args<'_>) -> Outcome {
    let bounds = Bounds::parse(&args[2], &args[3])?;
    let list = cx.keys.view::<List>(&args[1])?;
    let ranks = bounds.ranks(list.len());
    cx.reply.array(ranks.len());
    reply_items(cx.reply, list, ranks, End::Front, |reply, element| reply_bulk(reply, element.text()));
    Ok(())
}

/// The rank that an index stands for, if there is such an element. A negative one counts from the back.
fn rank(index: &[u8], len: usize) -> Outcome<Option<usize>> {
    let index = integer(index)?;
    Ok(usize::try_from(if index < 0 { index + len as i64 } else { index }).ok().filter(|&rank| rank < len))
}

/// The end that a signed count starts from, and its size.
fn directed(word: &[u8]) -> Outcome<(End, usize)> {
    let count = signed_count(word)?;
    Ok((if count < 0 { End::Back } else { End::Front }, count.unsigned_abs() as usize))
}

fn lindex(cx: &mut Context<'_>, args: Args<'_>) -> Outcome {
    let list = cx.keys.view::<List>(&args[1])?;
    let rank = if list.is_empty() { None } else { rank(&args[2], list.len())? };
    reply_cell(cx.reply, rank.and_then(|rank| list.item(rank)));
    Ok(())
}

fn lset(cx: &mut Context<'_>, args: Args<'_>) -> Outcome {
    cx.keys.change_as::<List, _>(Event::Lset, &args[1], |list| {
        if list.is_empty() {
            return Err(Error::NoSuchKey);
        }
        list.set(rank(&args[2], list.len())?.ok_or(Error::Said("ERR index out of range"))?, &args[3]);
        Ok(())
    })?;
    cx.reply.ok();
    Ok(())
}

fn linsert(cx: &mut Context<'_>, args: Args<'_>) -> Outcome {
    let side = keyword(&args[2], &[("before", End::Front), ("after", End::Back)]).ok_or(Error::Syntax)?;
    let len = cx.keys.change_as::<List, _>(Event::Linsert, &args[1], |list| {
        Ok(if list.is_empty() || list.insert_beside(&args[3], side, &args[4]) { list.len() as i64 } else { -1 })
    })?;
    cx.reply.integer(len);
    Ok(())
}

fn lrem(cx: &mut Context<'_>, args: Args<'_>) -> Outcome {
    let (from, count) = directed(&args[2])?;
    let most = if count == 0 { usize::MAX } else { count };
    cx.reply.count(
        cx.keys.change_as::<List, _>(Event::Lrem, &args[1], |list| Ok(list.remove_equal(&args[3], from, most)))?,
    );
    Ok(())
}

fn ltrim(cx: &mut Context<'_>, args: Args<'_>) -> Outcome {
    let bounds = Bounds::parse(&args[2], &args[3])?;
    let is_all_kept = cx.keys.change_as::<List, _>(Event::Ltrim, &args[1], |list| {
        let (len, kept) = (list.len(), bounds.ranks(list.len()));
        for (end, count) in [(End::Back, len - kept.end), (End::Front, kept.start)] {
            if count > 0 {
                list.pop(end, count);
            }
        }
        Ok(len > 0 && kept.len() == len)
    })?;
    // Redis announces even a trim that removes nothing.
    if is_all_kept {
        cx.keys.announce(Event::Ltrim, &args[1]);
    }
    cx.reply.ok();
    Ok(())
}
