//! Taking elements from the ends of lists, at once or when there are some.

use arrayvec::ArrayVec;
use collections::{Cell, Draft, End, Kind, List};
use resp::{Args, Reply};

use super::pushing;
use crate::blocking::{Want, timeout_in_seconds};
use crate::commands::arguments::{MultiPop, keyword, pop_count};
use crate::commands::items::{reply_bulk, reply_cell, reply_items};
use crate::context::Context;
use crate::error::{Error, Outcome};
use crate::events::Event;

const A_LIST: Want = Want::new(Kind::List);

#[inline(always)]
fn popping(end: End) -> Event {
    if end == End::Front { Event::Lpop } else { Event::Rpop }
}

#[inline(always)]
fn take_one(reply: &mut Reply, list: &mut Draft<'_, List>, end: End) {
    let element = list.view().outermost(end);
    reply_cell(reply, element);
    if element.is_some() {
        list.pop(end, 1);
    }
}

fn take_several(reply: &mut Reply, list: &mut Draft<'_, List>, end: End, count: usize) {
    let (len, count) = (list.len(), count.min(list.len()));
    reply.array(count);
    if count > 0 {
        let ranks = if end == End::Front { 0..count } else { len - count..len };
        reply_items(reply, list.view(), ranks, end, |reply, element| reply_bulk(reply, element.text()));
        list.pop(end, count);
    }
}

#[inline(always)]
pub(super) fn pop(cx: &mut Context<'_>, args: Args<'_>, end: End, name: &'static str) -> Outcome {
    if args.len() > 2 {
        return pop_several(cx, args, end, name);
    }
    cx.keys.change_as::<List, _>(popping(end), &args[1], |list| {
        take_one(cx.reply, list, end);
        Ok(())
    })
}

fn pop_several(cx: &mut Context<'_>, args: Args<'_>, end: End, name: &'static str) -> Outcome {
    if args.len() > 3 {
        return Err(Error::Arity(name));
    }
    let count = pop_count(&args[2])?;
    cx.keys.change_as::<List, _>(popping(end), &args[1], |list| {
        if list.is_empty() {
            cx.reply.null_array()
        } else {
            take_several(cx.reply, list, end, count)
        };
        Ok(())
    })
}

/// Replies with the first of the keys that holds a list, and with what `take` takes from it. False means that none does.
fn take_from_first<'k>(
    cx: &mut Context<'_>,
    keys: impl Iterator<Item = &'k [u8]>,
    end: End,
    take: impl Fn(&mut Reply, &mut Draft<'_, List>),
) -> Outcome<bool> {
    cx.keys.take_from_first(popping(end), keys, |key, list| {
        cx.reply.array(2);
        cx.reply.bulk(key);
        take(cx.reply, list);
    })
}

pub(super) fn await_pop(cx: &mut Context<'_>, args: Args<'_>, end: End) -> Outcome {
    let deadline = timeout_in_seconds(&args[args.len() - 1], cx.keys.now)?;
    let keys = args.skip(1).iter().take(args.len() - 2);
    if take_from_first(cx, keys.clone(), end, |reply, list| take_one(reply, list, end))? {
        return Ok(());
    }
    cx.block(args, keys, A_LIST, deadline)
}

fn multi_pop(cx: &mut Context<'_>, pop: MultiPop<'_>) -> Outcome<bool> {
    take_from_first(cx, pop.keys(), pop.end, |reply, list| take_several(reply, list, pop.end, pop.count))
}

pub(super) fn lmpop(cx: &mut Context<'_>, args: Args<'_>) -> Outcome {
    if !multi_pop(cx, MultiPop::parse(args.skip(1), "left", "right")?)? {
        cx.reply.null_array();
    }
    Ok(())
}

pub(super) fn blmpop(cx: &mut Context<'_>, args: Args<'_>) -> Outcome {
    let pop = MultiPop::parse(args.skip(2), "left", "right")?;
    let deadline = timeout_in_seconds(&args[1], cx.keys.now)?;
    if multi_pop(cx, pop)? { Ok(()) } else { cx.block(args, pop.keys(), A_LIST, deadline) }
}

fn ends(args: Args<'_>) -> Outcome<(End, End)> {
    let end = |word| keyword(word, &[("left", End::Front), ("right", End::Back)]).ok_or(Error::Syntax);
    Ok((end(&args[3])?, end(&args[4])?))
}

pub(super) fn lmove(cx: &mut Context<'_>, args: Args<'_>) -> Outcome {
    shift(cx, args, ends(args)?, None)
}

pub(super) fn rpoplpush(cx: &mut Context<'_>, args: Args<'_>) -> Outcome {
    shift(cx, args, (End::Back, End::Front), None)
}

pub(super) fn blmove(cx: &mut Context<'_>, args: Args<'_>) -> Outcome {
    shift(cx, args, ends(args)?, args.get(5))
}

pub(super) fn brpoplpush(cx: &mut Context<'_>, args: Args<'_>) -> Outcome {
    shift(cx, args, (End::Back, End::Front), args.get(3))
}

/// Moves an element from the first key to the second. With a timeout, it waits for one.
fn shift(cx: &mut Context<'_>, args: Args<'_>, (from, to): (End, End), timeout: Option<&[u8]>) -> Outcome {
    let deadline = timeout.map(|word| timeout_in_seconds(word, cx.keys.now)).transpose()?;
    let (source, destination) = (&args[1], &args[2]);
    let (copy, page);
    let may_wait = !cx.keys.in_transaction;
    let element = match (cx.keys.inspect::<List>(source)?.outermost(from), deadline) {
        (Some(Cell::Bytes(bytes)), _) => {
            copy = ArrayVec::<u8, 256>::try_from(bytes).expect("a longer element has a page");
            Cell::Bytes(&copy)
        }
        (Some(Cell::Page(shared)), _) => {
            page = shared.clone();
            Cell::Page(&page)
        }
        (None, Some(deadline)) if may_wait => return cx.block(args, [source], A_LIST, deadline),
        (None, _) => {
            cx.reply.null();
            return Ok(());
        }
    };
    if source == destination {
        cx.keys.waive_size_limits();
    }
    // Pushing first checks the destination's type, and keeps the key of a list that turns on its only element.
    cx.keys.change_as::<List, _>(pushing(to), destination, |list| {
        list.push(to, element);
        Ok(())
    })?;
    cx.keys.change_as::<List, _>(popping(from), source, |list| {
        take_one(cx.reply, list, from);
        Ok(())
    })
}
