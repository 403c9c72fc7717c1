//! Taking the members with the lowest or highest scores.

use collections::{Draft, End, Kind, Sorted};
use resp::{Args, Reply};

use super::ranges::{Layout, part};
use crate::blocking::{Want, timeout_in_seconds};
use crate::commands::arguments::{MultiPop, pop_count};
use crate::commands::items::reply_bulk;
use crate::context::Context;
use crate::error::{Error, Outcome};
use crate::events::Event;

fn popping(from: End) -> Event {
    if from == End::Front { Event::Zpopmin } else { Event::Zpopmax }
}

/// Replies with an array of up to `count` members, and removes them.
fn pop(reply: &mut Reply, set: &mut Draft<'_, Sorted>, count: usize, from: End, layout: Layout) {
    let ranks = part(0..set.len(), 0..count, from);
    layout.reply(reply, set.view(), ranks.clone(), from);
    set.remove_ranks(ranks);
}

pub(super) fn zpop(cx: &mut Context<'_>, args: Args<'_>, from: End) -> Outcome {
    let (count, layout) = match args.len() {
        2 => (1, Layout::Flat),
        3 => (pop_count(&args[2])?, Layout::of(cx.reply, true)),
        _ => return Err(Error::Syntax),
    };
    cx.keys.change_as::<Sorted, _>(popping(from), &args[1], |set| {
        pop(cx.reply, set, count, from, layout);
        Ok(())
    })
}

pub(super) fn bzpop(cx: &mut Context<'_>, args: Args<'_>, from: End) -> Outcome {
    let deadline = timeout_in_seconds(&args[args.len() - 1], cx.keys.now)?;
    let keys = args.skip(1).iter().take(args.len() - 2);
    let reply = &mut *cx.reply;
    let has_popped = cx.keys.take_from_first::<Sorted>(popping(from), keys.clone(), |key, set| {
        let ranks = part(0..set.len(), 0..1, from);
        let (member, score) = set.view().item(ranks.start).expect("it has members");
        reply.array(3);
        reply.bulk(key);
        reply_bulk(reply, member.text());
        reply.double(score);
        set.remove_ranks(ranks);
    })?;
    if has_popped { Ok(()) } else { cx.block(args, keys, Want::new(Kind::Sorted), deadline) }
}

fn pop_many(cx: &mut Context<'_>, request: MultiPop<'_>) -> Outcome<bool> {
    cx.keys.take_from_first(popping(request.end), request.keys(), |key, set| {
        cx.reply.array(2);
        cx.reply.bulk(key);
        pop(cx.reply, set, request.count, request.end, Layout::Pairs);
    })
}

pub(super) fn zmpop(cx: &mut Context<'_>, args: Args<'_>) -> Outcome {
    if !pop_many(cx, MultiPop::parse(args.skip(1), "MIN", "MAX")?)? {
        cx.reply.null_array();
    }
    Ok(())
}

pub(super) fn bzmpop(cx: &mut Context<'_>, args: Args<'_>) -> Outcome {
    let request = MultiPop::parse(args.skip(2), "MIN", "MAX")?;
    let deadline = timeout_in_seconds(&args[1], cx.keys.now)?;
    if pop_many(cx, request)? { Ok(()) } else { cx.block(args, request.keys(), Want::new(Kind::Sorted), deadline) }
}
