//! Finding the places in an area and putting them in order, a step at a time.

use std::collections::{BinaryHeap, VecDeque};
use std::ops::{Bound, Range};

use collections::{End, Sorted, View};

use super::geometry::{Area, Point};
use super::query::{Order, Query};
use crate::context::Step;
use crate::error::Outcome;

/// The places that are measured, or put in order, in a step.
pub(super) const PER_STEP: usize = 256;

/// A place inside the area.
#[derive(Clone, Copy)]
pub(super) struct Hit {
    pub rank: usize,
    pub metres: f64,
}

pub(super) struct Search {
    pub query: Query,
    area: Option<Area>,
    /// The ranks that are still to be measured, with the next range last.
    candidates: Vec<Range<usize>>,
    /// The best so far as a sort key and a rank, with the worst on top. A heap sorts with no long step.
    best: BinaryHeap<(u64, usize)>,
    /// The result, once the search is done.
    pub hits: VecDeque<Hit>,
}

impl Search {
    pub fn new(query: Query) -> Search {
        Search { query, area: None, candidates: Vec::new(), best: BinaryHeap::new(), hits: VecDeque::new() }
    }

    /// Starts afresh, and returns the ranks of the places that may be inside.
    pub fn begin(&mut self, places: View<'_, Sorted>) -> Outcome<&[Range<usize>]> {
        self.area = self.query.centre.among(places)?.map(|centre| Area { centre, shape: self.query.shape });
        let ranks = |scores: Range<u64>| {
            places.ranks_by_score(Bound::Included(scores.start as f64), Bound::Excluded(scores.end as f64))
        };
        let scores = self.area.as_ref().map_or_else(Vec::new, Area::score_ranges);
        self.candidates = scores.into_iter().rev().map(ranks).filter(|ranks| !ranks.is_empty()).collect();
        // Growing would copy everything in one step. Room that is never filled takes no memory.
        let room = self.query.most.min(self.candidates.iter().map(Range::len).sum());
        self.best = BinaryHeap::with_capacity(if self.query.order.is_some() { room } else { 0 });
        self.hits = VecDeque::with_capacity(room);
        Ok(&self.candidates)
    }

    pub fn step(&mut self, places: View<'_, Sorted>) -> Step {
        // The bits of a distance are in its order.
        let flip = if self.query.order == Some(Order::FurthestFirst) { u64::MAX } else { 0 };
        let (Some(area), Some(range)) = (self.area, self.candidates.pop()) else {
            for (key, rank) in std::iter::from_fn(|| self.best.pop()).take(PER_STEP) {
                self.hits.push_front(Hit { rank, metres: f64::from_bits(key ^ flip) });
            }
            return if self.best.is_empty() { Step::Done } else { Step::More };
        };
        let end = range.end.min(range.start + PER_STEP);
        self.candidates.extend(Some(end..range.end).filter(|rest| !rest.is_empty()));
        for (rank, (_, score)) in (range.start..).zip(places.items(range.start..end, End::Front)) {
            let Some(metres) = area.distance_if_inside(Point::from_score(score as u64)) else { continue };
            let entry = (metres.to_bits() ^ flip, rank);
            if self.query.order.is_none() {
                self.hits.push_back(Hit { rank, metres });
            } else if self.best.len() < self.query.most {
                self.best.push(entry);
            } else if let Some(mut worst) = self.best.peek_mut().filter(|worst| entry < **worst) {
                *worst = entry;
            }
            if self.query.takes_any && self.hits.len() + self.best.len() == self.query.most {
                self.candidates.clear();
                break;
            }
        }
        Step::More
    }

    pub fn memory(&self) -> usize {
        (self.best.len() + self.hits.len()) * size_of::<Hit>()
    }
}
