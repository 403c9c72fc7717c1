//! Choosing keys to evict.
//!
//! A worker samples keys from one shard after another, and queues the coldest of them. Comparing across shards keeps
//! a small cache, in which each shard has a key or none, as exact as a large one.

use std::mem;

use config::EvictionPolicy;
use store::{Address, Entry, Place, Recency, Sample, Stamp, UnixMillis};

use super::Keyspace;
use super::effect::Cause;
use crate::context::Step;
use crate::memory::Trouble;

/// Victims chosen at a time.
const BATCH: usize = 32;
/// Keys sampled from a shard before moving to the next.
const PER_SHARD: usize = 32;

#[derive(Clone, Copy)]
struct Candidate {
    place: Place,
    shard: u8,
    /// If this has changed when its turn comes, the key has been used or replaced, and is spared.
    stamp: Stamp,
    /// What follows the entry, which freeing it reads.
    neighbour: Address,
}

#[derive(Default)]
pub(super) struct Victims {
    candidates: Vec<Candidate>,
    /// Coldness above a candidate's number, so that sorting moves little. The coldest is last.
    queue: Vec<u64>,
    sample: Sample,
    next_shard: usize,
}

/// Enough for the candidates of `maxmemory-samples 64`.
const NUMBER_BITS: u32 = 16;

#[inline(always)]
fn coldness(policy: EvictionPolicy, recency: Recency, entry: Entry<'_>) -> u64 {
    match policy {
        EvictionPolicy::VolatileTtl => {
            UnixMillis((1 << (64 - NUMBER_BITS)) - 1).since(entry.deadline().unwrap_or(UnixMillis::NEVER)).max(0) as u64
        }
        // The hand meets keys in the order of their hashes, which is random.
        EvictionPolicy::AllKeysRandom | EvictionPolicy::VolatileRandom => 0,
        _ => recency.coldness(entry.stamp()),
    }
}

impl Keyspace {
    /// Takes a step towards evicting one key. `Done` means that none may be evicted.
    pub(super) fn evict(&mut self) -> Step {
        if self.settings.maxmemory_policy == EvictionPolicy::NoEviction {
            return Step::Done;
        }
        if self.review_leases() == Step::More {
            return Step::More;
        }
        let Some(rank) = self.victims.queue.pop() else { return self.choose_victims() };
        let (victim, sample) = (self.victims.candidates[usize::from(rank as u16)], self.victims.sample);
        let (hasher, policy, recency) = (&self.engine.hasher, self.settings.maxmemory_policy, self.recency);
        self.visit(victim.shard.into(), |shard, books| {
            let is_as_chosen = |entry: &Entry<'_>| {
                let is_as_near =
                    policy != EvictionPolicy::VolatileTtl || coldness(policy, recency, *entry) >= rank >> NUMBER_BITS;
                entry.stamp() == victim.stamp && sample.admits(entry.lifetime()) && is_as_near
            };
            if let Some(entry) = shard.store.revisit(victim.place).filter(is_as_chosen) {
                shard.remove(victim.place, hasher.key(entry.key()).hash, Cause::Evicted, books);
            }
        });
        Step::More
    }

    fn choose_victims(&mut self) -> Step {
        use EvictionPolicy::{AllKeysLfu, AllKeysLrm, AllKeysLru, AllKeysRandom};
        let policy = self.settings.maxmemory_policy;
        let volatile_only = !matches!(policy, AllKeysLru | AllKeysLfu | AllKeysLrm | AllKeysRandom);
        // Leases are this far past their share only if the limit has been lowered under them.
        let overdrawn = self.usage().brief_leases > self.limits.leases + self.limits.leases / 2;
        match self.sample(Sample { volatile_only, leases_too: false }) {
            Step::Done if overdrawn => self.sample(Sample { volatile_only, leases_too: true }),
            step => step,
        }
    }

    fn sample(&mut self, sample: Sample) -> Step {
        let (policy, recency) = (self.settings.maxmemory_policy, self.recency);
        let is_random = matches!(policy, EvictionPolicy::AllKeysRandom | EvictionPolicy::VolatileRandom);
        let per_victim = if is_random { 1 } else { self.settings.maxmemory_samples as usize };
        let (mut queue, mut candidates) = (mem::take(&mut self.victims.queue), mem::take(&mut self.victims.candidates));
        let mut random = self.random.fork();
        candidates.clear();
        let (mut qualifying, mut busy) = (0, false);
        let per_shard = PER_SHARD.max(BATCH * per_victim / self.shard_count());
        for _ in 0..self.shard_count() {
            if queue.len() >= BATCH * per_victim {
                break;
            }
            let number = self.victims.next_shard;
            self.victims.next_shard = (number + 1) % self.shard_count();
            let found = self.visit(number, |shard, _| {
                shard.store.sample(sample, per_shard, &mut random, |place, entry| {
                    queue.push(coldness(policy, recency, entry) << NUMBER_BITS | candidates.len() as u64);
                    candidates.push(Candidate {
                        place,
                        shard: number as u8,
                        stamp: entry.stamp(),
                        neighbour: entry.neighbour(),
                    });
                })
            });
            busy |= found.is_none();
            qualifying += found.unwrap_or(0);
        }
        if !queue.is_empty() {
            let spared = queue.len() - queue.len().div_ceil(per_victim);
            queue.select_nth_unstable(spared);
            queue.drain(..spared);
            queue.iter().for_each(|&rank| candidates[usize::from(rank as u16)].neighbour.prefetch());
            queue.sort_unstable();
            self.report(Trouble::Evicting);
        }
        self.victims = Victims { candidates, queue, sample, ..self.victims };
        match (qualifying, busy) {
            (0, false) => Step::Done,
            (0, true) => Step::Blocked,
            _ => Step::More,
        }
    }
}
