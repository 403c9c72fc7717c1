//! HyperLogLog: counting distinct elements in a string of at most 12 KB, whose bytes are those that Redis would write.

mod dense;
mod registers;
mod self_test;
mod sketch;
mod sparse;
#[cfg(test)]
mod tests;

use std::cell::RefCell;

use pages::Text;
use resp::Args;

use self::registers::{Mark, REGISTERS, Registers, estimate, histogram};
use self::sketch::{CACHE, DENSE_LEN, Draft, HEADER, STALE, Sketch};
use super::arguments::is;
use crate::command::{Command, KeySpec, flags};
use crate::context::Context;
use crate::error::{Error, Outcome, excerpt};
use crate::events::Event;
use crate::keyspace::{Expiry, Slot};

pub(super) const COMMANDS: &[Command] = &[
    Command::new("pfadd", -2, pfadd)
        .flags(flags!(Flags: WRITE DENYOOM FAST))
        .categories(flags!(Categories: HYPERLOGLOG))
        .keys(&[KeySpec::at(1, flags!(KeyUse: RW INSERT))])
        .docs("key [element [element ...]]", "Adds elements to a HyperLogLog, and tells whether it changed."),
    Command::new("pfcount", -2, pfcount)
        .flags(flags!(Flags: READONLY MAY_REPLICATE))
        .categories(flags!(Categories: HYPERLOGLOG))
        .keys(&[KeySpec::from(1, 1, flags!(KeyUse: RW ACCESS))])
        .docs("key [key ...]", "Estimates how many different elements were added to some HyperLogLogs."),
    Command::new("pfmerge", -2, pfmerge)
        .flags(flags!(Flags: WRITE DENYOOM))
        .categories(flags!(Categories: HYPERLOGLOG))
        .keys(&[KeySpec::at(1, flags!(KeyUse: RW ACCESS INSERT)), KeySpec::from(2, 1, flags!(KeyUse: RO ACCESS))])
        .docs("destkey [sourcekey [sourcekey ...]]", "Adds to a HyperLogLog all that was added to others."),
    Command::new("pfdebug", 3, pfdebug)
        .flags(flags!(Flags: WRITE DENYOOM ADMIN))
        .categories(flags!(Categories: HYPERLOGLOG))
        .keys(&[KeySpec::at(2, flags!(KeyUse: RW ACCESS))])
        .docs("GETREG|DECODE|ENCODING|TODENSE key", "Shows a HyperLogLog's insides, or makes it dense."),
    Command::new("pfselftest", 1, pfselftest)
        .flags(flags!(Flags: ADMIN))
        .categories(flags!(Categories: HYPERLOGLOG))
        .docs("", "Checks HyperLogLog's encodings and estimates."),
];

thread_local! {
    /// Where a worker keeps its draft, so that drafting allocates nothing.
    static BUFFER: RefCell<Vec<u8>> = const { RefCell::new(Vec::new()) };
}

/// A key's sketch. A missing key counts as an empty one.
#[inline]
fn sketch_of(string: Outcome<Option<Text<'_>>>) -> Outcome<Sketch<'_>> {
    string?.map_or(Ok(Sketch::EMPTY), |text| Sketch::new(text.bytes()))
}

/// Lets `change` work on a copy, so that an error changes nothing. If it returns true, the copy is stored.
fn redraft(slot: &mut Slot<'_, '_>, change: impl FnOnce(&mut Draft<'_>) -> Outcome<bool>) -> Outcome<bool> {
    BUFFER.with_borrow_mut(|buffer| {
        let mut draft = Draft::new(sketch_of(slot.string())?, buffer)?;
        let old_len = draft.bytes().len();
        if !change(&mut draft)? {
            return Ok(false);
        }
        let bytes = draft.bytes();
        // An edit cannot shorten a string, but only an edit makes `OBJECT ENCODING` call a short one raw.
        if bytes.len() < old_len {
            slot.set(bytes, Expiry::Keep)?;
        }
        slot.edit(0..bytes.len(), |value| value.copy_from_slice(bytes))?;
        Ok(true)
    })
}

fn sparse_limit(cx: &Context<'_>) -> usize {
    cx.keys.settings.hll_sparse_max_bytes as usize
}

fn pfadd(cx: &mut Context<'_>, args: Args<'_>) -> Outcome {
    let limit = sparse_limit(cx);
    let mut slot = cx.keys.slot(&args[1]);
    let marks = args.skip(2).iter().map(Mark::of);
    let changed = if sketch_of(slot.string())?.is_dense() {
        add_in_place(&mut slot, marks)?
    } else {
        let mut changed = !slot.exists();
        redraft(&mut slot, |draft| {
            for mark in marks {
                changed |= draft.raise(mark, limit)?;
            }
            draft.forget_count();
            Ok(changed)
        })?
    };
    if changed {
        slot.announce(Event::Pfadd);
    } else {
        slot.touch_as_read();
    }
    cx.reply.count(changed.into());
    Ok(())
}

/// Adds to a dense sketch. Each register is an edit of its own, which keeps the effects small.
#[inline]
fn add_in_place(slot: &mut Slot<'_, '_>, mut marks: impl Iterator<Item = Mark>) -> Outcome<bool> {
    let mut changed = false;
    loop {
        let sketch = sketch_of(slot.string())?;
        let Some(mark) = marks.find(|mark| dense::get(sketch.body(), mark.index) < mark.rank) else {
            return Ok(changed);
        };
        if sketch.cached_count().is_some() {
            slot.edit(HEADER - 1..HEADER, |byte| byte[0] |= STALE)?;
        }
        let group = dense::group_of(mark.index);
        slot.edit(HEADER + group.start..HEADER + group.end, |group| dense::put(group, mark))?;
        changed = true;
    }
}

/// Merges the keys' sketches into `registers`, and returns whether any is dense.
fn merge_keys(cx: &mut Context<'_>, keys: Args<'_>, registers: &mut Registers) -> Outcome<bool> {
    let mut any_dense = false;
    for key in keys.iter() {
        let sketch = sketch_of(cx.keys.read_string(key))?;
        sketch.merge_into(registers)?;
        any_dense |= sketch.is_dense();
    }
    Ok(any_dense)
}

fn pfcount(cx: &mut Context<'_>, args: Args<'_>) -> Outcome {
    let count = if args.len() == 2 { count_one(cx, &args[1])? } else { count_union(cx, args.skip(1))? };
    cx.reply.integer(count);
    Ok(())
}

fn count_one(cx: &mut Context<'_>, key: &[u8]) -> Outcome<i64> {
    let Some(text) = cx.keys.read_string(key)? else { return Ok(0) };
    let sketch = Sketch::new(text.bytes())?;
    if let Some(count) = sketch.cached_count() {
        return Ok(count);
    }
    let count = sketch.count()?;
    // A read does not fail for want of room to keep its answer.
    _ = cx.keys.slot(key).edit(CACHE, |cache| cache.copy_from_slice(&count.to_le_bytes()));
    Ok(count)
}

#[inline(never)]
fn count_union(cx: &mut Context<'_>, keys: Args<'_>) -> Outcome<i64> {
    let mut registers = [0; REGISTERS];
    merge_keys(cx, keys, &mut registers)?;
    Ok(estimate(&histogram(&registers)))
}

fn pfmerge(cx: &mut Context<'_>, args: Args<'_>) -> Outcome {
    let all_dense = args.skip(1).iter().all(|key| sketch_of(cx.keys.slot(key).string()).is_ok_and(Sketch::is_dense));
    if all_dense {
        merge_in_place(cx, args.skip(1))?
    } else {
        merge_by_registers(cx, args.skip(1))?
    }
    cx.keys.announce(Event::Pfadd, &args[1]);
    cx.reply.ok();
    Ok(())
}

/// Merges dense sketches into the first of them, without unpacking any.
fn merge_in_place(cx: &mut Context<'_>, keys: Args<'_>) -> Outcome {
    BUFFER.with_borrow_mut(|others| {
        others.clear();
        cx.keys.read(&keys[0]);
        for key in keys.skip(1).iter() {
            let body = sketch_of(cx.keys.read_string(key))?.body();
            if others.is_empty() { others.extend_from_slice(body) } else { dense::merge_packed(body, others) }
        }
        cx.keys.slot(&keys[0]).edit(0..DENSE_LEN, |bytes| {
            bytes[HEADER - 1] |= STALE;
            dense::merge_packed(others, &mut bytes[HEADER..]);
        })
    })
}

/// Merges any sketches into the first of them.
#[inline(never)]
fn merge_by_registers(cx: &mut Context<'_>, keys: Args<'_>) -> Outcome {
    let (limit, mut registers) = (sparse_limit(cx), [0; REGISTERS]);
    let any_dense = merge_keys(cx, keys, &mut registers)?;
    redraft(&mut cx.keys.slot(&keys[0]), |draft| {
        if any_dense {
            draft.fill(&registers)
        } else {
            draft.raise_sparse(&mut registers, limit)?
        }
        draft.forget_count();
        Ok(true)
    })
    .map(drop)
}

fn pfdebug(cx: &mut Context<'_>, args: Args<'_>) -> Outcome {
    let (action, mut slot) = (&args[1], cx.keys.slot(&args[2]));
    if !slot.exists() {
        return Err(Error::Said("ERR The specified key does not exist"));
    }
    let was_sparse = !sketch_of(slot.string())?.is_dense();
    if was_sparse && (is(action, "GETREG") || is(action, "TODENSE")) {
        redraft(&mut slot, |draft| draft.make_dense().map(|()| true))?;
    }
    let sketch = sketch_of(slot.string())?;
    if is(action, "GETREG") {
        cx.reply.array(REGISTERS);
        (0..REGISTERS).for_each(|index| cx.reply.count(dense::get(sketch.body(), index).into()));
    } else if is(action, "TODENSE") {
        cx.reply.count(was_sparse.into());
    } else if is(action, "ENCODING") {
        cx.reply.status(if was_sparse { "sparse" } else { "dense" });
    } else if is(action, "DECODE") {
        cx.reply.bulk(describe_runs(sketch)?.as_bytes());
    } else {
        return Err(Error::quoting(&[b"ERR Unknown PFDEBUG subcommand '", excerpt(action, usize::MAX), b"'"]));
    }
    Ok(())
}

fn describe_runs(sketch: Sketch<'_>) -> Outcome<String> {
    if sketch.is_dense() {
        return Err(Error::Said("ERR HLL encoding is not sparse"));
    }
    let words = sparse::runs(&sketch.bounded()?[HEADER..]).map(|run| match (run.value, run.size) {
        (0, 1) => format!("z:{}", run.len),
        (0, _) => format!("Z:{}", run.len),
        (value, _) => format!("v:{value},{}", run.len),
    });
    Ok(words.collect::<Vec<_>>().join(" "))
}

fn pfselftest(cx: &mut Context<'_>, _: Args<'_>) -> Outcome {
    self_test::run(0)?;
    cx.reply.ok();
    Ok(())
}
