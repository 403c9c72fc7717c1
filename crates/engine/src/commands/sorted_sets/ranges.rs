//! Ranges of ranks, scores or names. Each becomes a range of ranks, and is then counted, read, stored or removed.

use std::ops::{Bound, Deref, Range};

use collections::{End, Sorted, View};
use resp::{Args, Protocol, Reply, parse_f64_bound};

use crate::commands::arguments::{Bounds, integer, is};
use crate::commands::items::{reply_bulk, reply_items};
use crate::context::Context;
use crate::error::{Error, Outcome};
use crate::events::Event;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum By {
    Rank,
    Score,
    Name,
}

/// What the name of a command says, where `ZRANGE` has options.
#[derive(Clone, Copy)]
pub(super) struct Fixed(pub By, pub End);

/// `N` holds a name.
enum Interval<N> {
    Ranks(Bounds),
    Scores(Bound<f64>, Bound<f64>),
    Names(Bound<N>, Bound<N>),
    /// It starts after every name, or ends before every name.
    Nothing,
}

impl<'a> Interval<&'a [u8]> {
    #[inline(always)]
    fn parse(by: By, min: &'a [u8], max: &'a [u8]) -> Outcome<Self> {
        Ok(match by {
            By::Rank => Interval::Ranks(Bounds::parse(min, max)?),
            By::Score => Interval::Scores(score_bound(min)?, score_bound(max)?),
            By::Name => match (name_bound(min)?, name_bound(max)?) {
                _ if min[0] == b'+' || max[0] == b'-' => Interval::Nothing,
                (min, max) => Interval::Names(min, max),
            },
        })
    }
}

impl<N: Deref<Target = [u8]>> Interval<N> {
    /// Its ranks. Bounds that are ranks count from the end `from`.
    #[inline(always)]
    fn ranks(&self, set: View<'_, Sorted>, from: End) -> Range<usize> {
        match self {
            Interval::Ranks(bounds) => part(0..set.len(), bounds.ranks(set.len()), from),
            Interval::Scores(min, max) => set.ranks_by_score(*min, *max),
            Interval::Names(min, max) => set.ranks_by_name(min.as_ref().map(N::deref), max.as_ref().map(N::deref)),
            Interval::Nothing => 0..0,
        }
    }
}

#[inline(always)]
fn score_bound(word: &[u8]) -> Outcome<Bound<f64>> {
    let bound = match word {
        b"+inf" => Some(Bound::Included(f64::INFINITY)),
        b"-inf" => Some(Bound::Included(f64::NEG_INFINITY)),
        [b'(', score @ ..] => parse_f64_bound(score).map(Bound::Excluded),
        score => parse_f64_bound(score).map(Bound::Included),
    };
    bound.ok_or(Error::Said("ERR min or max is not a float"))
}

fn name_bound(word: &[u8]) -> Outcome<Bound<&[u8]>> {
    match word {
        [b'+' | b'-'] | [b'+' | b'-', 0, ..] => Ok(Bound::Unbounded),
        [b'[', name @ ..] => Ok(Bound::Included(name)),
        [b'(', name @ ..] => Ok(Bound::Excluded(name)),
        _ => Err(Error::Said("ERR min or max not valid string range item")),
    }
}

/// Those of `ranks` that are at these distances from one of its ends.
#[inline(always)]
pub(super) fn part(ranks: Range<usize>, distances: Range<usize>, from: End) -> Range<usize> {
    let (near, far) = (distances.start.min(ranks.len()), distances.end.min(ranks.len()));
    match from {
        End::Front => ranks.start + near..ranks.start + far,
        End::Back => ranks.end - far..ranks.end - near,
    }
}

/// What `ZRANGE` and its relatives ask for.
pub(super) struct Query<N> {
    interval: Interval<N>,
    from: End,
    /// What `LIMIT` leaves of the interval.
    window: Range<usize>,
    with_scores: bool,
}

impl<'a> Query<&'a [u8]> {
    /// Reads two bounds and the options after them.
    #[inline(always)]
    pub fn parse(words: Args<'a>, fixed: Option<Fixed>, stores: bool) -> Outcome<Self> {
        let (mut by, mut from) = fixed.map(|Fixed(by, from)| (by, from)).unzip();
        let (mut offset, mut count, mut with_scores) = (0, -1, false);
        let mut words = words.iter();
        let mut bound = || words.next().ok_or(Error::Syntax);
        let (first, last) = (bound()?, bound()?);
        while let Some(word) = words.next() {
            match word {
                _ if by.is_none() && is(word, "BYSCORE") => by = Some(By::Score),
                _ if words.len() >= 2 && is(word, "LIMIT") => {
                    let mut number = || integer(words.next().unwrap_or_default());
                    (offset, count) = (number()?, number()?);
                }
                _ if !stores && is(word, "WITHSCORES") => with_scores = true,
                _ if from.is_none() && is(word, "REV") => from = Some(End::Back),
                _ if by.is_none() && is(word, "BYLEX") => by = Some(By::Name),
                _ => return Err(Error::Syntax),
            }
        }
        let (by, from) = (by.unwrap_or(By::Rank), from.unwrap_or(End::Front));
        if by == By::Rank && count != -1 {
            return Err(Error::Said(
                "ERR syntax error, LIMIT is only supported in combination with either BYSCORE or BYLEX",
            ));
        }
        if by == By::Name && with_scores {
            return Err(Error::Said("ERR syntax error, WITHSCORES not supported in combination with BYLEX"));
        }
        // A negative offset skips everything, and a negative count takes everything.
        let size = |number: i64| usize::try_from(number).unwrap_or(usize::MAX);
        let skipped = if by == By::Rank { 0 } else { size(offset) };
        let (min, max) = if from == End::Back && by != By::Rank { (last, first) } else { (first, last) };
        let window = skipped..skipped.saturating_add(size(count));
        Ok(Query { interval: Interval::parse(by, min, max)?, from, window, with_scores })
    }

    pub fn into_owned(self) -> Query<Box<[u8]>> {
        let interval = match self.interval {
            Interval::Ranks(bounds) => Interval::Ranks(bounds),
            Interval::Scores(min, max) => Interval::Scores(min, max),
            Interval::Names(min, max) => Interval::Names(min.map(Box::from), max.map(Box::from)),
            Interval::Nothing => Interval::Nothing,
        };
        Query { interval, from: self.from, window: self.window, with_scores: self.with_scores }
    }
}

impl<N: Deref<Target = [u8]>> Query<N> {
    #[inline(always)]
    pub fn ranks(&self, set: View<'_, Sorted>) -> Range<usize> {
        part(self.interval.ranks(set, self.from), self.window.clone(), self.from)
    }
}

/// How members stand in a reply.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(in crate::commands) enum Layout {
    Members,
    /// Each is followed by its score.
    Flat,
    /// Each is in an array with its score.
    Pairs,
}

impl Layout {
    /// The usual one.
    #[inline(always)]
    pub fn of(reply: &Reply, with_scores: bool) -> Layout {
        match reply.protocol {
            _ if !with_scores => Layout::Members,
            Protocol::Resp2 => Layout::Flat,
            _ => Layout::Pairs,
        }
    }

    /// Replies with an array of the members of some ranks, all of which exist.
    #[inline(always)]
    pub fn reply(self, reply: &mut Reply, set: View<'_, Sorted>, ranks: Range<usize>, from: End) {
        reply.array(if self == Layout::Flat { 2 * ranks.len() } else { ranks.len() });
        reply_items(reply, set, ranks, from, move |reply, (member, score)| {
            if self == Layout::Pairs {
                reply.array(2);
            }
            reply_bulk(reply, member.text());
            if self != Layout::Members {
                reply.double(score);
            }
        });
    }
}

pub(super) fn read(cx: &mut Context<'_>, args: Args<'_>, fixed: Option<Fixed>) -> Outcome {
    let query = Query::parse(args.skip(2), fixed, false)?;
    let set = cx.keys.view::<Sorted>(&args[1])?;
    Layout::of(cx.reply, query.with_scores).reply(cx.reply, set, query.ranks(set), query.from);
    Ok(())
}

pub(super) fn count(cx: &mut Context<'_>, args: Args<'_>, by: By) -> Outcome {
    let interval = Interval::parse(by, &args[2], &args[3])?;
    cx.reply.count(interval.ranks(cx.keys.view(&args[1])?, End::Front).len());
    Ok(())
}

pub(super) fn remove(cx: &mut Context<'_>, args: Args<'_>, by: By) -> Outcome {
    let interval = Interval::parse(by, &args[2], &args[3])?;
    let event = match by {
        By::Rank => Event::Zremrangebyrank,
        By::Score => Event::Zremrangebyscore,
        By::Name => Event::Zremrangebylex,
    };
    cx.keys.change_as::<Sorted, _>(event, &args[1], |set| {
        let ranks = interval.ranks(set.view(), End::Front);
        cx.reply.count(ranks.len());
        set.remove_ranks(ranks);
        Ok(())
    })
}
