//! Arrays: the declarations, and the commands that write elements or tell of the whole.

mod aggregate;
mod doubles;
mod grep;
mod reads;
mod regex;
mod ring;
#[cfg(test)]
mod tests;

use std::ops::Range;

use collections::{Array, End};
use resp::{Args, Protocol, Reply, parse_i64};

pub(super) use self::doubles::double_text;
use super::arguments::{integer, is};
use super::scan;
use crate::command::{Aim, Command, Flags, Handler, KeySpec, flags};
use crate::context::Context;
use crate::error::{Error, Outcome};
use crate::events::Event;

const READ: &[KeySpec] = &[KeySpec::at(1, flags!(KeyUse: RO ACCESS))];
const UPDATED: &[KeySpec] = &[KeySpec::at(1, flags!(KeyUse: RW UPDATE))];
const THINNED: &[KeySpec] = &[KeySpec::at(1, flags!(KeyUse: RW DELETE))];

const GETS: Flags = flags!(Flags: READONLY FAST STEADY);
const LISTS: Flags = flags!(Flags: READONLY STEADY);
const SETS: Flags = flags!(Flags: WRITE DENYOOM FAST STEADY);
const CHANGES: Flags = flags!(Flags: WRITE FAST STEADY);

/// The aim of a command whose only index follows its key.
const ONE_INDEX: Aim = Aim::Indexes(0);
const INVALID_INDEX: Error = Error::Said("ERR invalid array index");

const fn command(name: &'static str, arity: i32, flags: Flags, keys: &'static [KeySpec], handler: Handler) -> Command {
    Command::new(name, arity, handler).flags(flags).categories(flags!(Categories: ARRAY)).keys(keys)
}

pub(super) const COMMANDS: &[Command] = &[
    command("arset", -4, SETS, UPDATED, arset)
        .aim(ONE_INDEX)
        .docs("key index value [value ...]", "Writes values side by side, from an index on."),
    command("armset", -4, SETS, UPDATED, armset)
        .aim(Aim::Indexes(2))
        .docs("key index value [index value ...]", "Writes each value at its own index."),
    command("arinsert", -3, SETS, UPDATED, arinsert)
        .docs("key value [value ...]", "Writes values at an array's cursor, and moves that past them."),
    command("arring", -4, flags!(Flags: WRITE DENYOOM), UPDATED, ring::arring)
        .docs("key size value [value ...]", "Writes values at the cursor, which wraps round at the size."),
    command("arseek", 3, CHANGES, UPDATED, arseek).docs("key index", "Moves an array's cursor."),
    command("arnext", 2, GETS, READ, arnext).docs("key", "Tells where an array's cursor is."),
    command("ardel", -3, CHANGES, THINNED, ardel)
        .aim(Aim::Indexes(1))
        .docs("key index [index ...]", "Empties some places of an array. The other elements stay where they are."),
    command("ardelrange", -4, flags!(Flags: WRITE STEADY), THINNED, ardelrange)
        .docs("key start end [start end ...]", "Empties all places from one index to another."),
    command("arget", 3, GETS, READ, reads::arget).aim(ONE_INDEX).docs("key index", "Reads the value at an index."),
    command("armget", -3, GETS, READ, reads::armget)
        .aim(Aim::Indexes(1))
        .docs("key index [index ...]", "Reads the values at several indexes."),
    command("argetrange", 4, LISTS, READ, reads::argetrange)
        .aim(ONE_INDEX)
        .docs("key start end", "Reads every place from one index to another, with nil for an empty one."),
    command("arscan", -4, LISTS, READ, reads::arscan)
        .aim(ONE_INDEX)
        .docs("key start end [LIMIT limit]", "Lists the elements from one index to another, with their indexes."),
    command("arlastitems", -3, LISTS, READ, reads::arlastitems)
        .docs("key count [REV]", "Reads the places before the cursor, the oldest first unless reversed."),
    command("argrep", -6, Flags::READONLY, READ, grep::argrep).docs(
        "key start end <EXACT string|MATCH string|GLOB pattern|RE pattern ...> [AND|OR] [LIMIT limit] [WITHVALUES] \
         [NOCASE]",
        "Finds the elements that pass any of some tests, or all of them.",
    ),
    command("arop", -5, Flags::READONLY, READ, aggregate::arop).docs(
        "key start end <SUM|MIN|MAX|AND|OR|XOR|MATCH value|USED>",
        "Works out one figure from the elements between two indexes.",
    ),
    command("arcount", 2, GETS, READ, arcount).docs("key", "Counts an array's elements."),
    command("arlen", 2, GETS, READ, arlen).docs("key", "Gives one more than an array's greatest index."),
    command("arinfo", -2, LISTS, READ, arinfo).docs("key [FULL]", "Tells how large an array is, and how it is stored."),
];

/// An index or a cursor. Redis reads it as it does a scan's cursor, so it need not be canonical.
#[inline(always)]
fn position(word: &[u8]) -> Outcome<u64> {
    if let Some(position @ 0..) = parse_i64(word) {
        return Ok(position as u64);
    }
    match word {
        [b'-', rest @ ..] if rest.first() == Some(&b'0') && scan::cursor(rest) == Ok(0) => Ok(0),
        _ => scan::cursor(word).or(Err(INVALID_INDEX)),
    }
}

#[inline(always)]
fn index(word: &[u8]) -> Outcome<u64> {
    position(word).and_then(|index| if index < u64::MAX { Ok(index) } else { Err(INVALID_INDEX) })
}

/// Checks all the words before it gives the first index.
#[inline(always)]
fn indexes<'a>(words: impl Iterator<Item = &'a [u8]> + Clone) -> Outcome<impl Iterator<Item = u64> + Clone> {
    words.clone().try_for_each(|word| index(word).map(drop))?;
    Ok(words.filter_map(|word| index(word).ok()))
}

/// Some indexes, and the end of them to start from.
#[derive(Clone)]
struct Span {
    indexes: Range<u64>,
    from: End,
}

impl Span {
    fn between(first: u64, last: u64) -> Span {
        Span { indexes: first.min(last)..first.max(last) + 1, from: if first <= last { End::Front } else { End::Back } }
    }

    /// From the two words after the key.
    fn parse(args: Args<'_>) -> Outcome<Span> {
        Ok(Span::between(index(&args[2])?, index(&args[3])?))
    }

    fn len(&self) -> u64 {
        self.indexes.end - self.indexes.start
    }
}

/// Takes the rank that comes first from an end off a range.
fn pass_one(ranks: &mut Range<usize>, from: End) {
    if from == End::Front { ranks.start += 1 } else { ranks.end -= 1 }
}

fn limit(word: &[u8]) -> Outcome<usize> {
    usize::try_from(integer(word)?).ok().filter(|&limit| limit > 0).ok_or(Error::Said("ERR LIMIT must be positive"))
}

/// An integer, or a big number if it is past `i64::MAX`. RESP2 has only a string for that.
#[inline(always)]
fn reply_index(reply: &mut Reply, index: u64) {
    match i64::try_from(index) {
        Ok(index) => reply.integer(index),
        Err(_) if reply.protocol == Protocol::Resp2 => reply.bulk(itoa::Buffer::new().format(index).as_bytes()),
        Err(_) => reply.line(b'(', itoa::Buffer::new().format(index).as_bytes()),
    }
}

/// Writes elements, and replies with how many are new.
#[inline(always)]
fn set_all<'a>(
    cx: &mut Context<'_>,
    event: Event,
    key: &[u8],
    elements: impl Iterator<Item = (u64, &'a [u8])>,
) -> Outcome {
    let added = cx.keys.change_as::<Array, _>(event, key, |array| {
        Ok(elements.map(|(index, value)| usize::from(array.set(index, value))).sum())
    })?;
    cx.reply.count(added);
    Ok(())
}

fn arset(cx: &mut Context<'_>, args: Args<'_>) -> Outcome {
    let (first, values) = (index(&args[2])?, args.skip(3));
    let end = first.checked_add(values.len() as u64).ok_or(Error::Said("ERR array index overflow"))?;
    set_all(cx, Event::Arset, &args[1], (first..end).zip(values.iter()))
}

fn armset(cx: &mut Context<'_>, args: Args<'_>) -> Outcome {
    if !args.len().is_multiple_of(2) {
        return Err(Error::Arity("armset"));
    }
    let elements = indexes(args.skip(2).iter().step_by(2))?.zip(args.skip(3).iter().step_by(2));
    let long = elements.clone().filter(|(_, value)| value.len() > Array::MAX_IN_BLOCK);
    afford_cuts(cx, args, long.map(|(index, _)| index..index + 1))?;
    set_all(cx, Event::Armset, &args[1], elements)
}

fn arinsert(cx: &mut Context<'_>, args: Args<'_>) -> Outcome {
    let values = args.skip(2);
    let end = cx.keys.change_as::<Array, _>(Event::Arinsert, &args[1], |array| {
        let end = array.view().cursor().checked_add(values.len() as u64);
        let end = end.ok_or(Error::Said("ERR insert index overflow"))?;
        values.iter().for_each(|value| array.append(value));
        Ok(end)
    })?;
    reply_index(cx.reply, end - 1);
    Ok(())
}

fn arseek(cx: &mut Context<'_>, args: Args<'_>) -> Outcome {
    let cursor = position(&args[2])?;
    let exists = cx.keys.change_as::<Array, _>(Event::Arseek, &args[1], |array| Ok(array.seek(cursor)))?;
    cx.reply.integer(exists.into());
    Ok(())
}

fn arnext(cx: &mut Context<'_>, args: Args<'_>) -> Outcome {
    match cx.keys.view::<Array>(&args[1])?.cursor() {
        u64::MAX => cx.reply.null(),
        cursor => reply_index(cx.reply, cursor),
    }
    Ok(())
}

/// A block that loses an element comes apart, and then takes more room than before. So even a deletion is refused if
/// it would take the data past the overdraft. Each word of a command cuts one block at most.
#[inline(always)]
fn afford_cuts(cx: &mut Context<'_>, args: Args<'_>, ranges: impl Iterator<Item = Range<u64>>) -> Outcome {
    let room = cx.keys.limits.overdraft.saturating_sub(cx.keys.usage().data).max(0) as usize;
    if args.len() * Array::LOOSENING <= room {
        return Ok(());
    }
    let growth = cx.keys.find_view::<Array>(&args[1])?.blocks_cut_by(ranges) * Array::LOOSENING;
    if growth <= room {
        return Ok(());
    }
    cx.keys.admit_overdraft()?;
    cx.keys.reserve_arguments(growth)
}

/// Empties ranges, and replies with how many elements they had.
#[inline(always)]
fn remove_all(
    cx: &mut Context<'_>,
    event: Event,
    args: Args<'_>,
    ranges: impl Iterator<Item = Range<u64>> + Clone,
) -> Outcome {
    afford_cuts(cx, args, ranges.clone())?;
    let removed =
        cx.keys.change_as::<Array, _>(event, &args[1], |array| Ok(ranges.map(|range| array.remove(range)).sum()))?;
    cx.reply.count(removed);
    Ok(())
}

fn ardel(cx: &mut Context<'_>, args: Args<'_>) -> Outcome {
    remove_all(cx, Event::Ardel, args, indexes(args.skip(2).iter())?.map(|index| index..index + 1))
}

fn ardelrange(cx: &mut Context<'_>, args: Args<'_>) -> Outcome {
    if !args.len().is_multiple_of(2) {
        return Err(Error::Arity("ardelrange"));
    }
    let mut bounds = indexes(args.skip(2).iter())?;
    remove_all(
        cx,
        Event::Ardelrange,
        args,
        std::iter::from_fn(move || Some(Span::between(bounds.next()?, bounds.next()?).indexes)),
    )
}

fn arcount(cx: &mut Context<'_>, args: Args<'_>) -> Outcome {
    cx.reply.count(cx.keys.view::<Array>(&args[1])?.len());
    Ok(())
}

fn arlen(cx: &mut Context<'_>, args: Args<'_>) -> Outcome {
    reply_index(cx.reply, cx.keys.view::<Array>(&args[1])?.extent());
    Ok(())
}

/// Redis's fields, with figures of this layout. A slice is a row: a dense one is a block, and a sparse one a single
/// element. The tree has an entry for each, and there is no directory above that.
fn arinfo(cx: &mut Context<'_>, args: Args<'_>) -> Outcome {
    let is_full = args.len() == 3 && is(&args[2], "FULL");
    if args.len() > 2 && !is_full {
        return Err(Error::Syntax);
    }
    let array = Some(cx.keys.view::<Array>(&args[1])?).filter(|array| !array.is_empty()).ok_or(Error::NoSuchKey)?;
    let (count, dense, block) = (array.len() as u64, array.blocks() as u64, Array::BLOCK as u64);
    let sparse = count - dense * block;
    let counts = [
        ("count", count),
        ("len", array.extent()),
        ("next-insert-index", if array.cursor() == u64::MAX { 0 } else { array.cursor() }),
        ("slices", dense + sparse),
        ("directory-size", dense + sparse),
        ("super-dir-entries", 0),
        ("slice-size", block),
        ("dense-slices", dense),
        ("sparse-slices", sparse),
    ];
    let averages = [
        ("avg-dense-size", dense.min(1) * block),
        ("avg-dense-fill", dense.min(1)),
        ("avg-sparse-size", sparse.min(1)),
    ];
    let (counts, averages) = if is_full { (&counts[..], &averages[..]) } else { (&counts[..7], &[][..]) };
    cx.reply.map(counts.len() + averages.len());
    for &(name, count) in counts {
        cx.reply.bulk(name.as_bytes());
        reply_index(cx.reply, count);
    }
    for &(name, average) in averages {
        cx.reply.bulk(name.as_bytes());
        cx.reply.double(average as f64);
    }
    Ok(())
}
