//! Reading an array's elements. What does not fit the connection's buffer is written from a frozen version.

use collections::{Array, End, Member, Owned, View};
use resp::{Args, Later, Reply, parse_i64};

use super::{Span, index, indexes, limit, reply_index};
use crate::commands::arguments::is;
use crate::commands::items::{reply_bulk, reply_items};
use crate::commands::strings::reply_text;
use crate::context::Context;
use crate::error::{Error, Outcome};

/// Redis's limit on the places that `ARGETRANGE` reads.
const MAX_RANGE: u64 = 1_000_000;

pub(super) fn arget(cx: &mut Context<'_>, args: Args<'_>) -> Outcome {
    let array = cx.keys.view::<Array>(&args[1])?;
    reply_value(cx.reply, array, index(&args[2])?);
    Ok(())
}

pub(super) fn armget(cx: &mut Context<'_>, args: Args<'_>) -> Outcome {
    let (array, words) = (cx.keys.view::<Array>(&args[1])?, args.skip(2));
    let mut indexes = indexes(words.iter())?;
    cx.reply.array(words.len());
    write_picks(cx.reply, array, &mut indexes, reply_value);
    reply_picks(cx.reply, array, indexes.collect(), reply_value);
    Ok(())
}

pub(super) fn argetrange(cx: &mut Context<'_>, args: Args<'_>) -> Outcome {
    let (span, array) = (Span::parse(args)?, cx.keys.view::<Array>(&args[1])?);
    if span.len() > MAX_RANGE {
        return Err(Error::other(format_args!("range exceeds maximum of {MAX_RANGE} items")));
    }
    cx.reply.array(span.len() as usize);
    reply_places(cx.reply, array, span);
    Ok(())
}

pub(super) fn arscan(cx: &mut Context<'_>, args: Args<'_>) -> Outcome {
    let span = Span::parse(args)?;
    let most = match args.len() {
        4 => usize::MAX,
        6 if is(&args[4], "LIMIT") => limit(&args[5])?,
        6 => return Err(Error::Syntax),
        _ => return Err(Error::Arity("arscan")),
    };
    let array = cx.keys.view::<Array>(&args[1])?;
    let ranks = array.ranks(span.indexes);
    let count = ranks.len().min(most);
    let first = if span.from == End::Front { ranks.start } else { ranks.end - count };
    cx.reply.array(count);
    reply_items(cx.reply, array, first..first + count, span.from, |reply, (index, value)| {
        reply.array(2);
        reply_index(reply, index);
        reply_bulk(reply, value.text());
    });
    Ok(())
}

pub(super) fn arlastitems(cx: &mut Context<'_>, args: Args<'_>) -> Outcome {
    let most = parse_i64(&args[2]).ok_or(Error::Said("ERR invalid COUNT"))?;
    let from = match args.len() {
        _ if most <= 0 => {
            cx.reply.array(0);
            return Ok(());
        }
        3 => End::Front,
        4 if is(&args[3], "REV") => End::Back,
        4 => return Err(Error::Syntax),
        _ => return Err(Error::Arity("arlastitems")),
    };
    let array = cx.keys.view::<Array>(&args[1])?;
    let (count, extent, cursor) = (most.min(array.len() as i64) as u64, array.extent(), array.cursor());
    // Before index zero comes the array's end.
    let (older, newer) = (extent - count.saturating_sub(cursor)..extent, cursor.saturating_sub(count)..cursor);
    cx.reply.array(count as usize);
    for indexes in if from == End::Front { [older, newer] } else { [newer, older] } {
        reply_places(cx.reply, array, Span { indexes, from });
    }
    Ok(())
}

/// Replies with the value at an index, or nil.
#[inline(always)]
pub(super) fn reply_value(reply: &mut Reply, array: View<'_, Array>, index: u64) {
    reply_text(reply, array.get(index).as_ref().map(Member::text));
}

/// Replies for each index of a span with its value, or nil. The caller announces them.
fn reply_places(reply: &mut Reply, array: View<'_, Array>, mut span: Span) {
    if span.len() > 0 && write_places(reply, array, &mut span) {
        reply.later(Places { array: array.freeze(), span });
    }
}

/// Writes until the buffer is full, and takes those indexes off the span. Returns whether any are left.
fn write_places(reply: &mut Reply, array: View<'_, Array>, Span { indexes, from }: &mut Span) -> bool {
    let mut elements = array.items(array.ranks(indexes.clone()), *from).peekable();
    while reply.len() < reply.part()
        && let Some(index) = if *from == End::Front { indexes.next() } else { indexes.next_back() }
    {
        reply_text(reply, elements.next_if(|&(at, _)| at == index).as_ref().map(|(_, value)| value.text()));
    }
    !indexes.is_empty()
}

struct Places {
    array: Owned<Array>,
    span: Span,
}

impl Later for Places {
    fn write(&mut self, reply: &mut Reply) -> bool {
        write_places(reply, self.array.view(), &mut self.span)
    }

    fn kept(&self) -> usize {
        self.array.kept()
    }
}

/// What replies for one index.
pub(super) type Write = fn(&mut Reply, View<'_, Array>, u64);

/// Has `write` reply for each of some indexes. The caller announces them.
pub(super) fn reply_picks(reply: &mut Reply, array: View<'_, Array>, indexes: Vec<u64>, write: Write) {
    let (memory, mut indexes) = (indexes.capacity() * size_of::<u64>(), indexes.into_iter());
    write_picks(reply, array, &mut indexes, write);
    if indexes.len() > 0 {
        reply.later(Picks { array: array.freeze(), indexes, write, memory });
    }
}

#[inline(always)]
fn write_picks(reply: &mut Reply, array: View<'_, Array>, indexes: &mut impl Iterator<Item = u64>, write: Write) {
    while reply.len() < reply.part()
        && let Some(index) = indexes.next()
    {
        write(reply, array, index);
    }
}

struct Picks {
    array: Owned<Array>,
    indexes: std::vec::IntoIter<u64>,
    write: Write,
    memory: usize,
}

impl Later for Picks {
    fn write(&mut self, reply: &mut Reply) -> bool {
        write_picks(reply, self.array.view(), &mut self.indexes, self.write);
        self.indexes.len() > 0
    }

    fn kept(&self) -> usize {
        self.array.kept()
    }

    fn memory(&self) -> usize {
        self.memory
    }
}
