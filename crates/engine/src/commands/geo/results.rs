//! Replying with what a search finds, or storing it.

use std::collections::VecDeque;
use std::mem;
use std::ops::Range;

use collections::{Cell, Owned, Sorted, View};
use pages::Arena;
use resp::{Later, Reply};

use super::geometry::Point;
use super::query::{Details, Query};
use super::search::{Hit, PER_STEP, Search};
use super::{reply_distance, reply_point};
use crate::commands::derived::{Answer, Derivation, Effort, Product, Sources};
use crate::commands::items::reply_bulk;
use crate::commands::sorted_sets::Copies;
use crate::context::Step;
use crate::error::Outcome;
use crate::events::Event;
use crate::keyspace::Keyspace;

/// A search among more candidates than this is a job.
const MAX_BRIEF: usize = 4 * PER_STEP;

fn place(places: View<'_, Sorted>, hit: Hit) -> (Cell<'_>, f64) {
    places.item(hit.rank).expect("these are the places that were searched")
}

pub(super) struct Listing(Search);

impl Listing {
    pub fn new(query: Query) -> Listing {
        Listing(Search::new(query))
    }
}

impl Derivation for Listing {
    fn begin(&mut self, sources: Sources<'_>) -> Outcome<Effort> {
        let candidates: usize = self.0.begin(sources.get(0).view()?)?.iter().map(Range::len).sum();
        Ok(if candidates <= MAX_BRIEF { Effort::Brief } else { Effort::Long })
    }

    fn step(&mut self, sources: Sources<'_>, _: &Arena) -> Outcome<Step> {
        Ok(self.0.step(sources.get(0).view()?))
    }

    fn memory(&self) -> usize {
        self.0.memory()
    }
}

impl Answer for Listing {
    fn reply(&mut self, sources: Sources<'_>, reply: &mut Reply) {
        let (Search { query, hits, .. }, places) = (&mut self.0, sources.get(0).view().unwrap_or_default());
        let count = hits.len();
        let mut unsent = Unsent { hits: mem::take(hits), details: query.details, unit: query.unit };
        reply.array(count);
        if unsent.write(reply, places) {
            reply.later(Streamed { places: places.freeze(), unsent, memory: count * size_of::<Hit>() });
        }
    }
}

struct Unsent {
    hits: VecDeque<Hit>,
    details: Details,
    unit: f64,
}

impl Unsent {
    /// Writes until the buffer is full. Returns whether any are left.
    fn write(&mut self, reply: &mut Reply, places: View<'_, Sorted>) -> bool {
        let details = self.details;
        while let Some(hit) = self.hits.pop_front_if(|_| reply.len() < reply.part()) {
            let (member, score) = place(places, hit);
            if details.count() > 0 {
                reply.array(1 + details.count());
            }
            reply_bulk(reply, member.text());
            if details.distance {
                reply_distance(reply, hit.metres / self.unit);
            }
            if details.score {
                reply.integer(score as i64);
            }
            if details.position {
                reply_point(reply, Point::from_score(score as u64));
            }
        }
        !self.hits.is_empty()
    }
}

struct Streamed {
    places: Owned<Sorted>,
    unsent: Unsent,
    memory: usize,
}

impl Later for Streamed {
    fn write(&mut self, reply: &mut Reply) -> bool {
        self.unsent.write(reply, self.places.view())
    }

    fn kept(&self) -> usize {
        self.places.kept()
    }

    fn memory(&self) -> usize {
        self.memory
    }
}

pub(super) struct Saving {
    search: Search,
    copies: Copies,
    event: Event,
}

impl Saving {
    pub fn new(query: Query, event: Event) -> Saving {
        Saving { search: Search::new(query), copies: Copies::default(), event }
    }
}

impl Derivation for Saving {
    fn begin(&mut self, sources: Sources<'_>) -> Outcome<Effort> {
        let places = sources.get(0).view()?;
        self.copies = Copies::default();
        Ok(Copies::effort(places, self.search.begin(places)?))
    }

    fn step(&mut self, sources: Sources<'_>, arena: &Arena) -> Outcome<Step> {
        let places = sources.get(0).view()?;
        if self.search.step(places) != Step::Done {
            return Ok(Step::More);
        }
        let Search { query, hits, .. } = &mut self.search;
        let scored = |hit: Hit| {
            let (member, score) = place(places, hit);
            (member, if query.details.distance { hit.metres / query.unit } else { score })
        };
        Ok(self.copies.add_some(arena, std::iter::from_fn(|| hits.pop_front()).map(scored)))
    }

    fn memory(&self) -> usize {
        self.search.memory()
    }
}

impl Product for Saving {
    fn least_size(&self) -> usize {
        self.copies.size()
    }
    fn store(&mut self, keys: &mut Keyspace, destination: &[u8], reply: &mut Reply) -> Outcome {
        self.copies.store(keys, self.event, destination, reply)
    }
}
