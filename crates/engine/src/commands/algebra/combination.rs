//! Working out a union, intersection or difference, a batch of members at a time.
//!
//! A batch is gathered from one operand and sifted through the others. For an intersection that operand is the
//! smallest, and for a difference the first. For a union it is each in turn, and a member belongs to the first that has
//! it. Where that would take too many look-ups, operands are first *merged* into one collection.

use std::ops::Range;

use collections::{Candidate, Operand, Owned, Set, Sorted};
use pages::Arena;
use smallvec::SmallVec;

use super::results::Sink;
use crate::commands::derived::{Derivation, Effort, Source, Sources};
use crate::context::Step;
use crate::error::{Error, Outcome};
use crate::events::Event;

/// The most members in a batch, and their bytes.
const BATCH: usize = 512;
const BATCH_BYTES: usize = 16 * 1024;
/// About how many look-ups a batch may take.
const BATCH_LOOKUPS: usize = 2048;
/// How many look-ups take as long as merging one member.
const MERGE_COST: usize = 6;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Operation {
    Union,
    Intersection,
    Difference,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Aggregate {
    Sum,
    Min,
    Max,
    /// The sum of the weights alone.
    Count,
}

/// Infinities that cancel, or one that is multiplied by zero, make zero.
#[inline(always)]
fn or_zero(score: f64) -> f64 {
    if score.is_nan() { 0.0 } else { score }
}

impl Aggregate {
    #[inline(always)]
    fn weigh(self, score: f64, weight: f64) -> f64 {
        if self == Aggregate::Count { weight } else { score * weight }
    }

    #[inline(always)]
    pub fn combine(self, total: f64, score: f64) -> f64 {
        match self {
            Aggregate::Sum | Aggregate::Count => or_zero(total + score),
            Aggregate::Min if score < total => score,
            Aggregate::Max if score > total => score,
            Aggregate::Min | Aggregate::Max => total,
        }
    }
}

pub(super) struct Recipe {
    pub operation: Operation,
    /// Whether sorted sets may be among the sources.
    pub has_scores: bool,
    /// One for each source, or none.
    pub weights: Vec<f64>,
    pub aggregate: Aggregate,
}

impl Recipe {
    /// What storing its result is announced as.
    pub fn event(&self) -> Event {
        match (self.operation, self.has_scores) {
            (Operation::Union, false) => Event::Sunionstore,
            (Operation::Intersection, false) => Event::Sinterstore,
            (Operation::Difference, false) => Event::Sdiffstore,
            (Operation::Union, true) => Event::Zunionstore,
            (Operation::Intersection, true) => Event::Zinterstore,
            (Operation::Difference, true) => Event::Zdiffstore,
        }
    }

    pub fn of_sets(operation: Operation) -> Recipe {
        Recipe { operation, has_scores: false, weights: Vec::new(), aggregate: Aggregate::Sum }
    }

    #[inline]
    pub fn operand<'a>(&self, source: Source<'a>) -> Outcome<Operand<'a>> {
        match source {
            Source::Collection(contents) if self.has_scores => Operand::of(contents).ok_or(Error::WrongType),
            _ => source.view().map(Operand::Set),
        }
    }

    fn weight(&self, source: usize) -> f64 {
        self.weights.get(source).copied().unwrap_or(1.0)
    }
}

/// Operands that have been merged in scratch memory.
enum Merged {
    Set(Owned<Set>),
    Sorted(Owned<Sorted>),
}

impl Merged {
    fn operand(&self) -> Operand<'_> {
        match self {
            Merged::Set(set) => Operand::Set(set.view()),
            Merged::Sorted(set) => Operand::Sorted(set.view()),
        }
    }
}

/// What is done with the batches of an operand.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Stage {
    /// They go into the merged collection.
    Merging,
    /// They go into a result that merges for itself.
    Pouring,
    Sifting,
    /// The operand is the merged collection, and they go into the result.
    Copying,
}

pub(super) struct Combination<S> {
    pub recipe: Recipe,
    pub sink: S,
    /// The sources that matter, in the order in which scores are combined: as in Redis, the smallest first.
    order: SmallVec<[usize; 8]>,
    stage: Stage,
    /// The part of `order` whose batches are still to come in this stage, and the place in the first of that.
    pending: Range<usize>,
    place: usize,
    merged: Option<Merged>,
    /// The bytes of the largest source whose members are all in the result.
    pub included: usize,
}

impl<S: Sink> Combination<S> {
    pub fn new(recipe: Recipe, sink: S) -> Self {
        Combination {
            recipe,
            sink,
            order: SmallVec::new(),
            stage: Stage::Sifting,
            pending: 0..0,
            place: 0,
            merged: None,
            included: 0,
        }
    }

    #[inline]
    fn operand<'a>(&self, sources: Sources<'a>, position: usize) -> Operand<'a> {
        self.recipe.operand(sources.get(self.order[position])).expect("the types have been checked")
    }

    /// Gathers the next batch of the first pending operand, with its scores weighed. Returns the next place too.
    fn gather<'a>(&self, operand: Operand<'a>) -> (Vec<Candidate<'a>>, usize) {
        let sifts = if self.stage == Stage::Sifting && self.merged.is_none() { self.order.len() } else { 1 };
        // A low limit is likely to be reached by a few members.
        let count = (BATCH_LOOKUPS / sifts).min(self.sink.wanted().saturating_mul(4).max(32)).clamp(1, BATCH);
        let mut batch = Vec::new();
        let next = operand.gather(self.place..self.place + count, BATCH_BYTES, &mut batch);
        if self.recipe.has_scores && self.stage != Stage::Copying {
            let (aggregate, weight) = (self.recipe.aggregate, self.recipe.weight(self.order[self.pending.start]));
            batch.iter_mut().for_each(|it| it.score = or_zero(aggregate.weigh(it.score, weight)));
        }
        (batch, next)
    }

    /// Leaves those of a batch that belong in the result, with their final scores.
    fn sift(&self, sources: Sources<'_>, batch: &mut Vec<Candidate<'_>>) {
        if let Some(merged) = &self.merged {
            return merged.operand().sift(batch, |_, found| found.is_none());
        }
        let (own, &Recipe { operation, aggregate, has_scores, .. }) = (self.pending.start, &self.recipe);
        for position in (0..self.order.len()).filter(|&position| position != own) {
            if batch.is_empty() || operation == Operation::Union && position > own && !has_scores {
                break;
            }
            let (other, weight) = (self.operand(sources, position), self.recipe.weight(self.order[position]));
            if operation == Operation::Difference || position < own {
                other.sift(batch, |_, found| found.is_none());
                continue;
            }
            other.sift(batch, |total, found| {
                let Some(score) = found.map(|score| aggregate.weigh(score, weight)) else {
                    return operation == Operation::Union;
                };
                // In Redis, only a union makes each product a number before combining it.
                *total = aggregate.combine(*total, if operation == Operation::Union { or_zero(score) } else { score });
                true
            });
        }
    }

    /// Moves on to a place in an operand that has so many, and from its end to whatever comes next.
    fn advance(&mut self, next: usize, places: usize) -> Step {
        self.place = if next < places { next } else { 0 };
        self.pending.start += usize::from(next >= places);
        if self.pending.is_empty() && self.stage == Stage::Merging {
            let stage = if self.recipe.operation == Operation::Union { Stage::Copying } else { Stage::Sifting };
            (self.stage, self.pending) = (stage, 0..1);
        }
        if self.pending.is_empty() || self.sink.wanted() == 0 { Step::Done } else { Step::More }
    }
}

impl<S: Sink> Derivation for Combination<S> {
    fn begin(&mut self, sources: Sources<'_>) -> Outcome<Effort> {
        let (operation, mut sizes) = (self.recipe.operation, SmallVec::<[(usize, usize); 8]>::new());
        for index in 0..sources.len() {
            sizes.push((self.recipe.operand(sources.get(index))?.members(), index));
        }
        match operation {
            // The largest is the likeliest to rule a member out.
            Operation::Difference => sizes[1..].sort_unstable_by(|a, b| b.cmp(a)),
            _ => sizes.sort_unstable(),
        }
        if operation != Operation::Union && sizes[0].0 == 0 {
            sizes.clear();
        }
        sizes.retain(|&mut (members, _)| members > 0);
        let (count, total) = (sizes.len(), sizes.iter().map(|&(members, _)| members).sum::<usize>());
        let (drivers, lookups) = match operation {
            Operation::Union if self.recipe.has_scores => (count, total.saturating_mul(count)),
            Operation::Union => (count, sizes.iter().enumerate().map(|(before, size)| size.0 * (before + 1)).sum()),
            _ => (count.min(1), sizes.first().map_or(0, |first| first.0.saturating_mul(count))),
        };
        self.order = sizes.iter().map(|&(_, index)| index).collect();
        (self.stage, self.pending) = match operation {
            _ if lookups <= MERGE_COST * total => (Stage::Sifting, 0..drivers),
            Operation::Union if S::MERGES => (Stage::Pouring, 0..count),
            Operation::Union => (Stage::Merging, 0..count),
            _ => (Stage::Merging, 1..count),
        };
        self.merged = (self.stage == Stage::Merging).then(|| match self.recipe.has_scores {
            true => Merged::Sorted(Owned::default()),
            false => Merged::Set(Owned::default()),
        });
        self.place = 0;
        self.sink.clear();
        let size = |position| match self.operand(sources, position) {
            Operand::Set(set) => set.size(),
            Operand::Sorted(set) => set.size(),
        };
        let is_brief = lookups <= BATCH_LOOKUPS / 2 && (0..drivers).map(size).sum::<usize>() <= BATCH_BYTES;
        self.included = if operation == Operation::Union { (0..count).map(size).max().unwrap_or(0) } else { 0 };
        Ok(if is_brief { Effort::Brief } else { Effort::Long })
    }

    fn step(&mut self, sources: Sources<'_>, arena: &Arena) -> Outcome<Step> {
        if self.pending.is_empty() {
            return Ok(Step::Done);
        }
        let aggregate = self.recipe.aggregate;
        if let Some(operand) = self.merged.as_ref().filter(|_| self.stage == Stage::Copying).map(Merged::operand) {
            let ((batch, next), places) = (self.gather(operand), operand.places());
            self.sink.add(arena, &batch, aggregate);
            return Ok(self.advance(next, places));
        }
        let operand = self.operand(sources, self.pending.start);
        let (mut batch, next) = self.gather(operand);
        if self.stage == Stage::Sifting {
            self.sift(sources, &mut batch);
        }
        match self.merged.as_mut().filter(|_| self.stage == Stage::Merging) {
            Some(Merged::Set(set)) => set.add(&Arena::scratch(arena.pool()), &batch, aggregate),
            Some(Merged::Sorted(set)) => set.add(&Arena::scratch(arena.pool()), &batch, aggregate),
            None => self.sink.add(arena, &batch, aggregate),
        }
        Ok(self.advance(next, operand.places()))
    }

    fn memory(&self) -> usize {
        size_of_val(&self.order[..]) + size_of_val(&self.recipe.weights[..]) + self.sink.heap()
    }

    fn kept(&self) -> usize {
        self.merged.as_ref().map_or(0, |merged| match merged {
            Merged::Set(set) => set.kept(),
            Merged::Sorted(set) => set.kept(),
        })
    }
}
