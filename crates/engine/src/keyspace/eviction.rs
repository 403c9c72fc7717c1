//! Choosing keys to evict.
//!
//! A worker samples keys from one shard after another, and queues the coldest of them. Comparing across shards keeps
//! a small cache, in which each shard has a key or none, as exact as a large one.

use config::EvictionPolicy;
use store::{Entry, Place, Recency, Sample, Stamp, UnixMillis};

use super::Keyspace;
use super::effect::Cause;
use crate::context::Step;
use crate::memory::Trouble;

/// Victims chosen at a time.
const BATCH: usize = 32;
/// Keys sampled from a shard before moving to the next.
const PER_SHARD: usize = 16;

#[derive(Clone, Copy)]
struct Victim {
    coldness: u64,
    shard: usize,
    place: Place,
    /// If either has changed when its turn comes, the key has been used or replaced, and is spared.
    stamp: Stamp,
    lifetime: store::Lifetime,
}

#[derive(Default)]
pub(super) struct Victims {
    /// The coldest is last.
    queue: Vec<Victim>,
    next_shard: usize,
}

fn coldness(policy: EvictionPolicy, recency: Recency, entry: Entry<'_>) -> u64 {
    match policy {
        EvictionPolicy::VolatileTtl => UnixMillis::NEVER.since(entry.deadline().unwrap_or(UnixMillis::NEVER)) as u64,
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
        let Some(victim) = self.victims.queue.pop() else { return self.choose_victims() };
        let hasher = &self.engine.hasher;
        self.visit(victim.shard, |shard, books| {
            let unchanged = |entry: &Entry<'_>| (entry.stamp(), entry.lifetime()) == (victim.stamp, victim.lifetime);
            if let Some(entry) = shard.store.revisit(victim.place).filter(unchanged) {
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
        let (mut queue, mut random) = (std::mem::take(&mut self.victims.queue), self.random.fork());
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
                    let (stamp, lifetime) = (entry.stamp(), entry.lifetime());
                    queue.push(Victim {
                        coldness: coldness(policy, recency, entry),
                        shard: number,
                        place,
                        stamp,
                        lifetime,
                    });
                })
            });
            busy |= found.is_none();
            qualifying += found.unwrap_or(0);
        }
        if !queue.is_empty() {
            let keep = queue.len().div_ceil(per_victim);
            queue.select_nth_unstable_by_key(keep - 1, |victim| !victim.coldness);
            queue.truncate(keep);
            queue.sort_unstable_by_key(|victim| victim.coldness);
            self.report(Trouble::Evicting);
        }
        self.victims.queue = queue;
        match (qualifying, busy) {
            (0, false) => Step::Done,
            (0, true) => Step::Blocked,
            _ => Step::More,
        }
    }
}
