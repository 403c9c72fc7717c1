//! Choosing keys to evict.
//!
//! A worker samples keys from one shard after another, and queues the coldest of them. Comparing across shards keeps
//! a small cache, in which each shard has a key or none, as exact as a large one.

use std::mem;

use config::EvictionPolicy;
use pages::Address;
use store::{Entry, Place, Recency, Sample, Stamp, UnixMillis};

use super::adaptive::Learner;
use super::effect::Cause;
use super::{Books, Keyspace, Shard};
use crate::context::Step;
use crate::memory::Trouble;
use crate::rules::{Group, Number};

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
    /// Of the end of its name, which removing it reads.
    name_end: Address,
}

#[derive(Default)]
pub(super) struct Victims {
    candidates: Vec<Candidate>,
    /// Coldness above a candidate's number, so that sorting moves little. The coldest is last.
    queue: Vec<u64>,
    sample: Sample,
    next_shard: usize,
    /// The number of its policy and rule in the record of fates.
    grounds: Option<u16>,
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

pub(crate) fn evicts_only_volatile(policy: EvictionPolicy) -> bool {
    use EvictionPolicy::{AllKeysAdaptive, AllKeysLfu, AllKeysLrm, AllKeysLru, AllKeysRandom};
    !matches!(policy, AllKeysAdaptive | AllKeysLru | AllKeysLfu | AllKeysLrm | AllKeysRandom)
}

/// How many keys to compare for each victim, given `maxmemory-samples` and whether the forecast is hopeless.
pub(crate) fn compared_per_victim(policy: EvictionPolicy, samples: usize, is_hopeless: bool) -> usize {
    use EvictionPolicy::*;
    match policy {
        AllKeysRandom | VolatileRandom => 1,
        AllKeysLfu | VolatileLfu | VolatileTtl => samples,
        AllKeysAdaptive | VolatileAdaptive => (samples * if is_hopeless { 2 } else { 8 }).div_ceil(5),
        // Keys age together, and a hand that sweeps overlooks none as random draws do. So fewer are as exact.
        _ => (samples * 3).div_ceil(5),
    }
}

impl Keyspace {
    /// Takes a step towards evicting one key for the server's sake. `Done` means that none may be evicted.
    ///
    /// A quota is also a promise, so its keys go only for a write of their own, and only if there are no others.
    #[inline]
    pub(super) fn evict(&mut self) -> Step {
        match self.evict_next(None) {
            Step::Done => self.own_quota().map_or(Step::Done, |own| self.evict_from(own)),
            step => step,
        }
    }

    fn own_quota(&self) -> Group {
        self.own_quota.filter(|(version, _)| *version == self.books.matcher.rules.version).map(|(_, number)| number)
    }

    /// The same among the keys of a quota.
    pub(super) fn evict_from(&mut self, quota: Number) -> Step {
        let others = mem::replace(&mut self.victims, self.victims_of_quotas.remove(&quota).unwrap_or_default());
        let step = self.evict_next(Some(quota));
        self.victims_of_quotas.insert(quota, mem::replace(&mut self.victims, others));
        step
    }

    fn evict_next(&mut self, group: Group) -> Step {
        if self.settings.maxmemory_policy == EvictionPolicy::NoEviction
            || self.standing.is_replica
            || self.standing.is_replaying
        {
            return Step::Done;
        }

        let Some(rank) = self.victims.queue.pop() else { return self.choose_victims(group) };
        let (victim, sample) = (self.victims.candidates[usize::from(rank as u16)], self.victims.sample);
        let (hasher, policy, recency) = (&self.engine.hasher, self.settings.maxmemory_policy, self.recency);
        self.holding(victim.shard.into(), |keys| {
            let (shard, books) = (keys.held.get_mut(victim.shard.into()), &mut keys.books);
            let is_as_chosen = |entry: &Entry<'_>| {
                let is_as_near = policy != EvictionPolicy::VolatileTtl
                    || coldness(policy, recency, &keys.learner, *entry) >= rank >> NUMBER_BITS;
                let is_of_group =
                    !books.matcher.rules.divides || books.matcher.terms(entry.key()).is_evictable_in(group);
                entry.stamp() == victim.stamp && sample.admits(entry.lifetime()) && is_as_near && is_of_group
            };
            if let Some(entry) = shard.store.revisit(victim.place).filter(is_as_chosen) {
                let hash = hasher.key(entry.key()).hash;
                books.grounds = keys.victims.grounds.expect("they are set with the queue");
                shard.remove(victim.place, hash, Cause::Evicted, books);
                if recency.is_adaptive() {
                    keys.leave_ghost(victim.shard.into(), hash, victim.stamp);
                }
            }
        });
        Step::More
    }

    fn choose_victims(&mut self, group: Group) -> Step {
        self.learn();
        let volatile_only = evicts_only_volatile(self.settings.maxmemory_policy);
        let step = self.sample(Sample { volatile_only, leases_too: false }, group);
        match if step == Step::Done { self.review_leases() } else { step } {
            Step::Done if self.leases_are_overdrawn() => self.sample(Sample { volatile_only, leases_too: true }, group),
            step => step,
        }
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
        if self.books.matcher.rules.divides {
            return self.evictable_by_ledgers().map(|bytes| self.data() - bytes - self.usage().long_leases);
        }
        if !evicts_only_volatile(self.settings.maxmemory_policy) {
            let blessed =
                (0..self.shard_count()).filter_map(|number| self.visit(number, |shard, _| shard.store.blessed_bytes()));
            let blessed = blessed.sum::<usize>() as i64;
            return Some(leases + blessed + self.shard_count() as i64 * store::Shard::EMPTY_TABLE_BYTES as i64);
        }
        let volatile =
            (0..self.shard_count()).map(|number| self.visit(number, |shard, _| shard.store.volatile_bytes()));
        let volatile = volatile.sum::<Option<usize>>()?;
        Some(self.data() - volatile as i64 + leases)
    }

    /// `None` if a shard is busy or has not been counted.
    fn evictable_by_ledgers(&mut self) -> Option<i64> {
        let (own, version) = (self.own_quota(), self.books.matcher.rules.version);
        let of_shard = |shard: &mut Shard, _: &mut Books| {
            let ledger = shard.ledger().filter(|ledger| ledger.is_complete() && ledger.rules.version == version)?;
            // Their share of the table goes with them.
            let bytes = |group| Some(ledger.evictable(group)).map(|count| count.bytes + 15 * count.keys);
            Some(bytes(None)? + own.and_then(|_| bytes(own)).unwrap_or(0))
        };
        (0..self.shard_count()).map(|number| self.visit(number, of_shard).flatten()).sum()
    }

    fn sample(&mut self, sample: Sample, group: Group) -> Step {
        let samples = self.settings.maxmemory_samples as usize;
        let per_victim = compared_per_victim(self.settings.maxmemory_policy, samples, self.learner.is_hopeless());
        let mut victims = Victims { sample, ..mem::take(&mut self.victims) };
        victims.grounds.get_or_insert_with(|| {
            let rule = group.and_then(|number| self.books.matcher.rules.all.get(usize::from(number)));
            let pattern = rule.map(|rule| &rule.declared.pattern[..]);
            self.engine.diagnostics.culprits.lock().number_of(self.settings.maxmemory_policy, pattern)
        });
        let step = self.gather_candidates(&mut victims, group, BATCH * per_victim);
        self.rank_candidates(&mut victims);
        let Victims { candidates, queue, .. } = &mut victims;
        if !queue.is_empty() {
            let spared = queue.len() - queue.len().div_ceil(per_victim);
            queue.select_nth_unstable(spared);
            queue.drain(..spared);
            for victim in queue.iter().map(|&rank| &candidates[usize::from(rank as u16)]) {
                victim.address.prefetch_header();
                victim.name_end.prefetch_lines(1);
            }
            // Under LRU they are all about as old, unless the cache is so small that all of it was sampled.
            if per_victim >= samples || candidates.len() < BATCH * per_victim {
                queue.sort_unstable();
            }
            if group.is_none() {
                self.report(Trouble::Evicting);
            }
        }
        self.victims = victims;
        step
    }

    /// Finds about `wanted` keys, and fetches their entries all together.
    fn gather_candidates(&mut self, victims: &mut Victims, group: Group, wanted: usize) -> Step {
        let Victims { candidates, sample, next_shard, .. } = victims;
        let (per_shard, mut random, mut step) =
            (PER_SHARD.max(wanted / self.shard_count()), self.random.fork(), Step::Done);
        candidates.clear();
        for _ in 0..self.shard_count() {
            let number = mem::replace(next_shard, (*next_shard + 1) % self.shard_count());
            let mut add = |place, address| {
                candidates.push(Candidate {
                    place,
                    shard: number as u8,
                    stamp: Stamp::default(),
                    address,
                    name_end: address,
                })
            };
            let gather = |shard: &mut Shard, books: &mut Books| {
                shard.align(books);
                match shard.ledger.as_mut().filter(|ledger| ledger.rules.divides) {
                    None => group.is_none() && shard.store.sample(*sample, per_shard, &mut random, add) > 0,
                    Some(ledger) => ledger.sample(
                        &mut books.matcher,
                        &mut shard.store,
                        (group, *sample, per_shard),
                        &mut random,
                        &mut add,
                    ),
                }
            };
            match self.visit(number, gather) {
                Some(true) => step = Step::More,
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
                        candidate.name_end = Address::of(entry.key().as_ptr_range().end);
                        queue.push(coldness(policy, recency, learner, entry) << NUMBER_BITS | number);
                    }
                }
            });
        }
    }
}
