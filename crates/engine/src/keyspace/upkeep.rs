//! Steps of background work on the keyspace. Any worker may take any of them, with no shard locked.

use std::sync::atomic::Ordering::Relaxed;

use crate::rules::Weight;
use store::{Entry, UnixMillis, Walk};

use super::room::Room;
use super::slot::BRIEF_LEASE_MILLIS;
use super::standing::DAWN;
use super::{Books, Keyspace, Shard};
use crate::context::Step;
use crate::stats::Counter;

impl Keyspace {
    /// Frees some pages that were let go, some flushed keys, or some that died before `cutoff`.
    #[inline]
    pub fn reclaim(&mut self, cutoff: UnixMillis) -> Step {
        let (engine, mut result) = (self.engine, Step::Done);
        if engine.pool.garbage() > 0 {
            // Where another worker has the last of it in hand, its memory is a moment away.
            engine.pool.collect();
            return Step::More;
        }
        // Only the stale rows of sorted sets are due that early.
        let now = if self.standing.keeps_dead { DAWN.plus(1) } else { self.now };
        let cutoff = cutoff.min(now);
        for (number, _) in engine.dues(self.hand).filter(|&(_, due)| due < cutoff) {
            let sweep = |keys: &mut Keyspace| {
                let shard = keys.held.get_mut(number);
                // Flushed keys are saved as they are freed.
                if shard.store.has_garbage() && shard.store.is_sink_full() {
                    return false;
                }
                let due = shard.reclaim(cutoff, now, &mut keys.books);
                keys.tend_all(due);
                true
            };
            if self.holding(number, sweep) == Some(true) {
                // Moving on at once gives other workers their turn at this shard.
                self.hand = (number + 1) % self.shard_count();
                return Step::More;
            }
            result = Step::Blocked;
        }
        result
    }

    /// The earliest time after which there is something to reclaim.
    pub fn next_due(&self) -> UnixMillis {
        self.engine.dues(0).map(|(_, due)| due).min().unwrap_or(UnixMillis::NEVER)
    }

    /// Brings data that is over its limit, as after the limit is lowered, back under it.
    pub fn shed_excess(&mut self) -> Step {
        if !self.is_over_limit() {
            return Step::Done;
        }
        match self.shrink_to(self.limits.data) {
            Room::Made | Room::Refused => Step::Done,
            Room::Coming => Step::More,
            Room::Blocked => Step::Blocked,
        }
    }

    /// Offers the shards in turn to `work`, until it finds some to do in one.
    pub(super) fn round(&mut self, mut work: impl FnMut(&mut Shard, &mut Books) -> bool) -> Step {
        let mut result = Step::Done;
        for _ in 0..self.shard_count() {
            let number = self.hand;
            self.hand = (number + 1) % self.shard_count();
            match self.visit(number, &mut work) {
                Some(true) => return Step::More,
                Some(false) => {}
                None => result = Step::Blocked,
            }
        }
        result
    }

    /// Once leases fill their share, makes ordinary keys of all that have long to live.
    #[inline]
    pub fn review_leases(&mut self) -> Step {
        let (usage, reviewing) = (self.usage(), &self.engine.accounts.reviewing_leases);
        // Leases are refused just short of the share, so "full" has a margin.
        let is_full = usage.brief_leases + usage.long_leases > self.limits.leases - self.limits.leases / 64;
        if !(reviewing.load(Relaxed) || is_full && usage.long_leases > 0) {
            return Step::Done;
        }
        let horizon = self.now.plus(BRIEF_LEASE_MILLIS);
        let step = self.round(|shard, books| {
            if shard.store.is_sink_full() {
                return false;
            }
            let any = shard.store.usage().long_leases > 0;
            shard.align(books);
            let revoked = |db, entry: Entry<'_>| {
                books.counters[Counter::RevokedLeases] += 1;
                let (key, old) = (books.engine.hasher.key(entry.key()), Weight::of(entry));
                let new = old.ordinary();
                shard
                    .ledger
                    .iter_mut()
                    .for_each(|ledger| ledger.note(&mut books.matcher, db, key, Some(old), Some(new)));
            };
            shard.lease_review = shard.store.review_leases(shard.lease_review, horizon, revoked).unwrap_or_default();
            any
        });
        reviewing.store(step != Step::Done, Relaxed);
        step
    }

    /// Respells some stamps for the present era.
    pub fn age(&mut self) -> Step {
        let recency = self.recency;
        self.round(|shard, _| {
            // Workers' clocks differ a little, so one that is an era behind must not start another pass.
            if shard.aging.is_none() && !(0..=1).contains(&shard.era.wrapping_sub(recency.era())) {
                (shard.era, shard.aging) = (recency.era(), Some(Walk::default()));
            }
            let walk = shard.aging;
            shard.aging = walk.and_then(|walk| shard.store.age(walk, recency));
            walk.is_some()
        })
    }

    /// Resident bytes of the keyspace that hold no data.
    pub fn slack(&self) -> i64 {
        self.resident() - self.stored()
    }

    /// Slack that is not worth the work of giving back.
    pub fn tolerated_slack(&self) -> i64 {
        self.stored() / 64 + self.shard_count() as i64 * 4096
    }

    #[inline]
    pub fn is_over_limit(&self) -> bool {
        self.data() > self.limits.data
    }

    /// Whether slack takes resident memory too far past the limit.
    #[inline]
    pub fn is_too_resident(&self) -> bool {
        self.resident() > self.limits.resident && self.slack() > self.limits.resident - self.limits.data
    }

    #[inline]
    fn resident(&self) -> i64 {
        self.engine.pool.resident() as i64 - self.engine.pool.frozen() as i64
    }

    /// Gives some slack back to the kernel. Only chunks of which at least `least`/1024 is waste are compacted.
    pub fn tighten(&mut self, least: usize) -> Step {
        if self.engine.pool.purge() {
            return Step::More;
        }
        let (arena, pass) = (self.arena.clone(), self.engine.pool.compaction_pass());
        match self
            .round(|shard, _| shard.store.relocate(&arena, pass, &mut shard.relocation) || shard.store.compact(least))
        {
            Step::Done if self.engine.pool.compact_pages(pass, least) => Step::More,
            step => step,
        }
    }
}
