//! Where the members of a result go.

use std::mem;

use collections::{Candidate, Owned, Set, Sorted, Type, key_of_score};
use pages::{Arena, Text};
use resp::{Reply, parse_i64};

use super::combination::{Aggregate, Combination};
use crate::commands::derived::{self, Answer, Product, Sources};
use crate::commands::items::reply_bulk;
use crate::commands::sorter::Sorter;
use crate::error::Outcome;
use crate::keyspace::Keyspace;

/// Redis keeps a set of up to this many integers in order, and programs come to rely on that.
const ORDERED_INTEGERS: usize = 512;

pub(super) trait Sink: Send + 'static {
    /// Whether a member may be added again, in which case its scores are combined.
    const MERGES: bool = false;

    fn clear(&mut self);

    fn add(&mut self, arena: &Arena, batch: &[Candidate<'_>], aggregate: Aggregate);

    /// How many more members could make a difference.
    fn wanted(&self) -> usize {
        usize::MAX
    }

    /// What it has allocated outside any arena.
    fn heap(&self) -> usize {
        0
    }
}

pub(super) struct Count {
    members: usize,
    limit: usize,
}

impl Count {
    pub fn up_to(limit: usize) -> Count {
        Count { members: 0, limit }
    }
}

impl Sink for Count {
    fn clear(&mut self) {
        self.members = 0;
    }

    fn add(&mut self, _: &Arena, batch: &[Candidate<'_>], _: Aggregate) {
        self.members += batch.len().min(self.wanted());
    }

    fn wanted(&self) -> usize {
        self.limit - self.members
    }
}

impl Answer for Combination<Count> {
    fn reply(&mut self, _: Sources<'_>, reply: &mut Reply) {
        reply.count(self.sink.members);
    }
}

/// A set for a reply.
#[derive(Default)]
pub(super) struct Members(Sorter);

impl Sink for Members {
    fn clear(&mut self) {
        self.0 = Sorter::default();
    }

    fn add(&mut self, _: &Arena, batch: &[Candidate<'_>], _: Aggregate) {
        self.0.expect(batch.len());
        for member in batch.iter().map(Candidate::member) {
            // The rest stay as they come, which costs nothing to sort.
            let integer = if self.0.len() < ORDERED_INTEGERS { parse_i64(&member) } else { None };
            let key = integer.map_or(self.0.len() as u64, |integer| (integer ^ i64::MIN) as u64);
            self.0.push(key, member.text(), Text::Bytes(&[]));
        }
    }

    fn heap(&self) -> usize {
        self.0.memory()
    }
}

impl Answer for Combination<Members> {
    fn reply(&mut self, _: Sources<'_>, reply: &mut Reply) {
        let count = self.sink.0.len();
        reply.set(count);
        mem::take(&mut self.sink.0).reply(reply, count, |reply, member, _| reply_bulk(reply, member));
    }
}

/// A sorted set for a reply.
pub(super) struct Ranking {
    sorter: Sorter,
    with_scores: bool,
}

impl Ranking {
    pub fn new(with_scores: bool) -> Ranking {
        Ranking { sorter: Sorter::default(), with_scores }
    }
}

impl Sink for Ranking {
    fn clear(&mut self) {
        self.sorter = Sorter::default();
    }

    fn add(&mut self, _: &Arena, batch: &[Candidate<'_>], _: Aggregate) {
        self.sorter.expect(batch.len());
        for candidate in batch {
            let score = candidate.score.to_ne_bytes();
            let load = Text::Bytes(if self.with_scores { &score } else { &[] });
            self.sorter.push(key_of_score(candidate.score), candidate.member().text(), load);
        }
    }

    fn heap(&self) -> usize {
        self.sorter.memory()
    }
}

impl Answer for Combination<Ranking> {
    fn reply(&mut self, _: Sources<'_>, reply: &mut Reply) {
        let (count, with_scores) = (self.sink.sorter.len(), self.sink.with_scores);
        if with_scores {
            reply.pairs(count)
        } else {
            reply.array(count)
        }
        mem::take(&mut self.sink.sorter).reply(reply, count, move |reply, member, score| {
            if with_scores {
                reply.pair();
            }
            reply_bulk(reply, member);
            if let Ok(score) = score.bytes().try_into() {
                reply.double(f64::from_ne_bytes(score));
            }
        });
    }
}

impl Sink for Owned<Set> {
    const MERGES: bool = true;

    fn clear(&mut self) {
        *self = Owned::default();
    }

    fn add(&mut self, arena: &Arena, batch: &[Candidate<'_>], _: Aggregate) {
        self.extend(arena, batch);
    }
}

impl Sink for Owned<Sorted> {
    const MERGES: bool = true;

    fn clear(&mut self) {
        *self = Owned::default();
    }

    fn add(&mut self, arena: &Arena, batch: &[Candidate<'_>], aggregate: Aggregate) {
        self.expect(batch.len());
        let mut draft = self.draft(arena);
        for it in batch {
            draft
                .update(&it.member(), |total| Some(total.map_or(it.score, |total| aggregate.combine(total, it.score))));
        }
    }
}

impl<T: Type> Product for Combination<Owned<T>>
where
    Owned<T>: Sink,
{
    fn least_size(&self) -> usize {
        // A result's pages may be fuller than those of its source.
        self.sink.view().size().max(self.included / 3 * 2)
    }

    fn store(&mut self, keys: &mut Keyspace, destination: &[u8], reply: &mut Reply) -> Outcome {
        derived::store_collection(keys, self.recipe.event(), destination, mem::take(&mut self.sink), reply)
    }
}
