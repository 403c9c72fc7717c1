//! Choosing keys to evict.
//!
//! A worker samples keys from one shard after another, and queues the coldest of them. Comparing across shards keeps
//! a small cache, in which each shard has a key or none, as exact as a large one.

use std::mem;

use config::EvictionPolicy;
use pages::Address;
use store::{Entry, Place, Recency, Sample, Stamp, UnixMillis};

use super::Keyspace;
use super::adaptive::Learner;
use super::effect::Cause;
use crate::context::Step;
use crate::memory::Trouble;

/// Victims chosen at a time.
const BATCH: usize = 64;
/// Keys sampled from a shard before moving to the next.
const PER_SHARD: usize = 32;

#[derive(Clone, Copy)]
struct Candidate {
    place: Place,
    shard: u8,
    /// If this has changed when its turn comes, the key has been used or replaced, and is spared.
    stamp: Stamp,
    /// Of its entry, and later of what follows that, which freeing it reads.
    address: Address,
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
fn coldness(policy: EvictionPolicy, recency: Recency, learner: &Learner, entry: Entry<'_>) -> u64 {
    match policy {
        EvictionPolicy::VolatileTtl => {
            UnixMillis((1 << (64 - NUMBER_BITS)) - 1).since(entry.deadline().unwrap_or(UnixMillis::NEVER)).max(0) as u64
        }
        // The hand meets keys in the order of their hashes, which is random.
        EvictionPolicy::AllKeysRandom | EvictionPolicy::VolatileRandom => 0,
        _ => learner.coldness(recency, entry),
    }
}

impl Keyspace {
    /// Takes a step towards evicting one key. `Done` means that none may be evicted.
    pub(super) fn evict(&mut self) -> Step {
        if self.settings.maxmemory_policy == EvictionPolicy::NoEviction
            || self.standing.is_replica
            || self.standing.is_replaying
        {
            return Step::Done;
        }

        let Some(rank) = self.victims.queue.pop() else { return self.choose_victims() };
        let (victim, sample) = (self.victims.candidates[usize::from(rank as u16)], self.victims.sample);
        let (hasher, policy, recency) = (&self.engine.hasher, self.settings.maxmemory_policy, self.recency);
        self.holding(victim.shard.into(), |keys| {
            let (shard, books) = (keys.held.get_mut(victim.shard.into()), &mut keys.books);
            let is_as_chosen = |entry: &Entry<'_>| {
                let is_as_near = policy != EvictionPolicy::VolatileTtl
                    || coldness(policy, recency, &keys.learner, *entry) >= rank >> NUMBER_BITS;
                entry.stamp() == victim.stamp && sample.admits(entry.lifetime()) && is_as_near
            };
            if let Some(entry) = shard.store.revisit(victim.place).filter(is_as_chosen) {
                let hash = hasher.key(entry.key()).hash;
                shard.remove(victim.place, hash, Cause::Evicted, books);
                if recency.is_adaptive() {
                    keys.leave_ghost(victim.shard.into(), hash, victim.stamp);
                }
            }
        });
        Step::More
    }

    fn choose_victims(&mut self) -> Step {
        self.learn();
        let volatile_only = self.evicts_only_volatile();
        let step = self.sample(Sample { volatile_only, leases_too: false });
        match if step == Step::Done { self.review_leases() } else { step } {
            Step::Done if self.leases_are_overdrawn() => self.sample(Sample { volatile_only, leases_too: true }),
            step => step,
        }
    }

    fn evicts_only_volatile(&self) -> bool {
        use EvictionPolicy::{AllKeysAdaptive, AllKeysLfu, AllKeysLrm, AllKeysLru, AllKeysRandom};
        !matches!(
            self.settings.maxmemory_policy,
            AllKeysLru | AllKeysLfu | AllKeysLrm | AllKeysRandom | AllKeysAdaptive
        )
    }

    /// Leases are this far past their share only if the limit has been lowered under them.
    fn leases_are_overdrawn(&self) -> bool {
        self.usage().brief_leases > self.limits.leases + self.limits.leases / 2
    }

    /// Whether the next step of eviction is a quick one.
    #[inline]
    pub(super) fn has_victim(&self) -> bool {
        !self.victims.queue.is_empty()
    }

    /// The least data that would be left once everything that may be evicted had gone. `None` if a shard is busy.
    pub(super) fn unevictable(&mut self) -> Option<i64> {
        let leases = if self.leases_are_overdrawn() { 0 } else { self.usage().brief_leases };
        if !self.evicts_only_volatile() {
            return Some(leases + self.shard_count() as i64 * store::Shard::EMPTY_TABLE_BYTES as i64);
        }
        let volatile =
            (0..self.shard_count()).map(|number| self.visit(number, |shard, _| shard.store.volatile_bytes()));
        let volatile = volatile.sum::<Option<usize>>()?;
        Some(self.data() - volatile as i64 + leases)
    }

    fn sample(&mut self, sample: Sample) -> Step {
        use EvictionPolicy::{AllKeysLfu, AllKeysRandom, VolatileLfu, VolatileRandom, VolatileTtl};
        let samples = self.settings.maxmemory_samples as usize;
        let per_victim = match self.settings.maxmemory_policy {
            AllKeysRandom | VolatileRandom => 1,
            AllKeysLfu | VolatileLfu | VolatileTtl => samples,
            _ if self.recency.is_adaptive() => self.learner.per_victim(samples),
            // Keys age together, and a hand that sweeps overlooks none as random draws do. So fewer are as exact.
            _ => (samples * 3).div_ceil(5),
        };
        let mut victims = Victims { sample, ..mem::take(&mut self.victims) };
        let step = self.gather_candidates(&mut victims, BATCH * per_victim);
        self.rank_candidates(&mut victims);
        let Victims { candidates, queue, .. } = &mut victims;
        if !queue.is_empty() {
            let spared = queue.len() - queue.len().div_ceil(per_victim);
            queue.select_nth_unstable(spared);
            queue.drain(..spared);
            queue.iter().for_each(|&rank| candidates[usize::from(rank as u16)].address.prefetch_header());
            // Under LRU they are all about as old, unless the cache is so small that all of it was sampled.
            if per_victim >= samples || candidates.len() < BATCH * per_victim {
                queue.sort_unstable();
            }
            self.report(Trouble::Evicting);
        }
        self.victims = victims;
        step
    }

    /// Finds about `wanted` keys, and fetches their entries all together.
    fn gather_candidates(&mut self, victims: &mut Victims, wanted: usize) -> Step {
        let Victims { candidates, sample, next_shard, .. } = victims;
        let (per_shard, mut random, mut step) =
            (PER_SHARD.max(wanted / self.shard_count()), self.random.fork(), Step::Done);
        candidates.clear();
        for _ in 0..self.shard_count() {
            let number = mem::replace(next_shard, (*next_shard + 1) % self.shard_count());
            let add = |place, address| {
                candidates.push(Candidate { place, shard: number as u8, stamp: Stamp::default(), address })
            };
            match self.visit(number, |shard, _| shard.store.sample(*sample, per_shard, &mut random, add)) {
                Some(1..) => step = Step::More,
                None if step == Step::Done => step = Step::Blocked,
                _ => {}
            }
            if candidates.len() >= wanted {
                break;
            }
        }
        candidates.iter().for_each(|candidate| candidate.address.prefetch_header());
        step
    }

    fn rank_candidates(&mut self, Victims { candidates, queue, .. }: &mut Victims) {
        let (policy, recency, mut first) = (self.settings.maxmemory_policy, self.recency, 0);
        for neighbours in candidates.chunk_by_mut(|a, b| a.shard == b.shard) {
            let numbers = first..first + neighbours.len() as u64;
            first = numbers.end;
            let shard = neighbours[0].shard.into();
            self.holding(shard, |keys| {
                let (shard, learner) = (keys.held.get(shard), &keys.learner);
                for (number, candidate) in numbers.zip(neighbours) {
                    if let Some(entry) = shard.store.revisit(candidate.place) {
                        (candidate.stamp, candidate.address) = (entry.stamp(), entry.neighbour());
                        queue.push(coldness(policy, recency, learner, entry) << NUMBER_BITS | number);
                    }
                }
            });
        }
    }
}
