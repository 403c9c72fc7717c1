//! Taking the members with the lowest or highest scores.

use collections::{Draft, End, Sorted};
use resp::{Args, Reply, parse_i64};

use super::ranges::{Layout, part};
use crate::context::Context;
use crate::error::{Error, Outcome};

/// Replies with an array of up to `count` members, and removes them.
fn pop(reply: &mut Reply, set: &mut Draft<'_, Sorted>, count: usize, from: End, layout: Layout) {
    let ranks = part(0..set.len(), 0..count, from);
    layout.reply(reply, set.view(), ranks.clone(), from);
    set.remove_ranks(ranks);
}

pub(super) fn zpop(cx: &mut Context<'_>, args: Args<'_>, from: End) -> Outcome {
    let (count, layout) = match args.len() {
        2 => (1, Layout::Flat),
        3 => {
            let count = parse_i64(&args[2]).and_then(|count| count.try_into().ok());
            (count.ok_or(Error::Said("ERR value is out of range, must be positive"))?, Layout::of(cx.reply, true))
        }
        _ => return Err(Error::Syntax),
    };
    cx.keys.change::<Sorted, _>(&args[1], |set| {
        pop(cx.reply, set, count, from, layout);
        Ok(())
    })
}
