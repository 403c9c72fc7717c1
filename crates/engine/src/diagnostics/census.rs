//! What the keyspace holds, by key pattern and by deadline, from a sample of it.
//!
//! Hashes are random, so the keys in some stretches of hash space are a fair sample, and nearly the same one each time.
//! The stretches are spread evenly, as eviction and scans work through a table in that order. The largest keys are counted
//! apart, as one of them may outweigh all the rest. A first, smaller pass learns the patterns.

use std::mem;

use insight::{ByPattern, Learner, Patterns};
use store::{Entry, Measure, Position, UnixMillis};

use super::{Expiries, Figures, Viewer};
use crate::context::Step;
use crate::keyspace::Keyspace;

/// The keys that patterns are learnt from, and those that are counted. With no more keys than that, all are.
const LEARNT: usize = 2048;
const COUNTED: usize = 16_384;
/// Of all shards together, about how many keys are counted apart, and the least size of one.
const APART: usize = 256;
const LARGE: usize = 1024;
/// A stretch has about this many keys, and no fewer than the second.
const STRETCH: f64 = 64.0;
const LEAST_STRETCH: f64 = 8.0;
const POSITIONS: f64 = (1u64 << Position::BITS) as f64;

pub(crate) struct Findings {
    pub at: UnixMillis,
    pub patterns: Patterns,
    /// With no traffic.
    pub by_pattern: ByPattern<Figures>,
    pub expiries: Expiries,
    pub sampled_keys: usize,
    pub is_exact: bool,
}

enum Stage {
    Naming(Box<Learner>),
    Learning(Box<Learner>),
    Counting,
}

pub(crate) struct Census {
    pub viewer: Viewer,
    /// They are whole once [`Self::step`] has said `Done`.
    pub findings: Findings,
    stage: Stage,
    shard: usize,
}

impl Census {
    pub fn new(keys: &mut Keyspace, viewer: Viewer) -> Census {
        keys.hand_in_observations();
        let mut learner = Box::<Learner>::default();
        let record = keys.engine.diagnostics.record.lock();
        let observed = record.prefixes.sample().into_iter().flat_map(|sample| sample.iter().map(|((key, _), _)| key));
        observed
            .filter(|key| viewer.sees_name(key))
            .rev()
            .take(LEARNT / 4)
            .for_each(|key| learner.add(&key.bytes, 0.0));
        let (patterns, by_pattern, expiries) = (Patterns::default(), ByPattern::default(), Expiries::new(keys.now.0));
        let findings = Findings { at: keys.now, patterns, by_pattern, expiries, sampled_keys: 0, is_exact: true };
        Census { viewer, findings, stage: Stage::Naming(learner), shard: 0 }
    }

    pub fn step(&mut self, keys: &mut Keyspace) -> Step {
        let (shards, findings) = (keys.shard_count(), &mut self.findings);
        let (now, viewer, mut random) = (findings.at, &self.viewer, keys.random.fork());
        let phase = self.shard as f64 / shards as f64;
        let is_shown = |entry: Entry<'_>| !entry.is_dead(now) && viewer.sees_key(entry.key());
        let visited = match &mut self.stage {
            Stage::Counting if self.shard == shards => return Step::Done,
            Stage::Naming(learner) if self.shard == shards => {
                (self.stage, self.shard) = (Stage::Learning(mem::take(learner)), 0);
                return Step::More;
            }
            Stage::Learning(learner) => {
                if !learner.learn() {
                    findings.patterns = mem::take(learner).finish();
                    self.stage = Stage::Counting;
                }
                return Step::More;
            }
            Stage::Naming(learner) => keys.visit(self.shard, |shard, _| {
                sample(shard.store(), LEARNT / shards, APART / shards, phase, &mut random, |entry, weight| {
                    if is_shown(entry) {
                        learner.add(entry.key(), weight * entry.footprint() as f64);
                    }
                });
            }),
            Stage::Counting => keys.visit(self.shard, |shard, _| {
                sample(shard.store(), COUNTED / shards, APART / shards, phase, &mut random, |entry, weight| {
                    findings.is_exact &= weight == 1.0;
                    if is_shown(entry) {
                        findings.count(entry, weight);
                    }
                });
            }),
        };
        self.shard += usize::from(visited.is_some());
        if visited.is_some() { Step::More } else { Step::Blocked }
    }

    pub fn memory(&self) -> usize {
        match &self.stage {
            Stage::Naming(learner) | Stage::Learning(learner) => learner.memory(),
            Stage::Counting => self.findings.expiries.memory(),
        }
    }
}

impl Findings {
    fn count(&mut self, entry: Entry<'_>, keys: f64) {
        let (bytes, endless) = (keys * entry.footprint() as f64, f64::from(entry.deadline().is_none()));
        let (keys_without_ttl, bytes_without_ttl) = (keys * endless, bytes * endless);
        let figures = Figures { keys, bytes, keys_without_ttl, bytes_without_ttl, ..Figures::default() };
        self.by_pattern.add(&self.patterns, entry.key(), figures);
        self.expiries.add(entry.key(), entry.footprint() as f64, entry.deadline().map(|it| it.0), keys);
        self.sampled_keys += 1;
    }
}

/// Shows up to `apart` of a shard's largest keys and about `wanted` others, each with how many it stands for.
/// `phase`, from zero to one, moves its stretches along, so that each shard has others.
fn sample(
    store: &store::Shard,
    wanted: usize,
    apart: usize,
    phase: f64,
    random: &mut fastrand::Rng,
    mut visit: impl FnMut(Entry<'_>, f64),
) {
    let mut largest = Vec::new();
    let floor = store.largest(Measure::Bytes, |db, _, entry| largest.push((entry.footprint(), db, entry)));
    largest.sort_unstable_by_key(|&(size, ..)| std::cmp::Reverse(size));
    let bound = floor.max(LARGE).max(largest.get(apart.max(4)).map_or(0, |&(size, ..)| size));
    largest.retain(|&(size, ..)| size > bound);
    largest.iter().for_each(|&(.., entry)| visit(entry, 1.0));

    let (fraction, mut found) = (wanted as f64 / store.key_count() as f64, Vec::new());
    for (db, census) in store.databases() {
        let others = census.keys - largest.iter().filter(|it| it.1 == db).count();
        // Among very many small databases, only some are looked at.
        let share = others as f64 * fraction;
        let chance = (share * 64.0).min(1.0);
        let mut from = Some(Position(0)).filter(|_| random.f64() < chance);
        let (stretches, covered) = ((share / STRETCH).ceil(), fraction.max(LEAST_STRETCH / others as f64).min(1.0));
        for stretch in 0..stretches as usize {
            let start = stretch as f64 + phase * (1.0 - covered);
            let [start, end] = [start, start + covered].map(|at| Position((at / stretches * POSITIONS) as u64));
            while let Some(position) = from.map(|from| from.max(start)).filter(|&position| position < end) {
                from = store.scan(db, position, |entry| found.extend(Some(entry).filter(|it| it.footprint() <= bound)));
            }
        }
        let weight = others as f64 / found.len() as f64 / chance;
        found.drain(..).for_each(|entry| visit(entry, weight));
    }
}
