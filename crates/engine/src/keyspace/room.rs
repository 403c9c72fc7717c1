//! Making room for a write: first from the dead, then from the living, and otherwise not at all.

use std::mem;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Instant;

use config::EvictionPolicy;
use pages::Successor;

use super::Keyspace;
use crate::context::Step;
use crate::engine::Engine;
use crate::error::{Error, Outcome};

use crate::memory::Trouble;
use crate::stats::Counter;

/// A write of up to this many bytes is let in whenever the data is within its limit, as in Redis. A larger one must fit.
pub(super) const SMALL_WRITE: usize = 32 * 1024;
/// What a new key takes beyond its own bytes, generously.
pub(super) const KEY_OVERHEAD: usize = 32;
/// Evictions between looks at the clock.
const STEPS_PER_LOOK: u32 = 64;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Room {
    Made,
    /// Ask again on the connection's next turn.
    Coming,
    /// Ask again shortly: a shard is busy.
    Blocked,
    Refused,
}

/// Room that is being made for a large write, and that smaller ones must not take meanwhile.
pub(crate) struct Claim {
    engine: &'static Engine,
    pub bytes: usize,
    /// Keeps alive the copy of a large string that the write waits for.
    _copy: Option<Arc<Successor>>,
}

impl Claim {
    pub fn new(engine: &'static Engine, bytes: usize) -> Claim {
        engine.accounts.claimed.fetch_add(bytes as i64, Relaxed);
        Claim { engine, bytes, _copy: None }
    }
}

impl Drop for Claim {
    fn drop(&mut self) {
        self.engine.accounts.claimed.fetch_sub(self.bytes as i64, Relaxed);
    }
}

impl Keyspace {
    /// The memory that keys take.
    #[inline(always)]
    pub(super) fn stored(&self) -> i64 {
        self.engine.accounts.data() + self.engine.pool.paged() + self.books.unpublished.data
    }

    /// What they would take beyond that if none shared its value. Pages that await freeing can make it negative.
    #[inline(always)]
    pub fn shared(&self) -> i64 {
        self.engine.accounts.uncounted() + self.books.unpublished.uncounted - self.engine.pool.paged()
    }

    /// The part of so much sharing that counts as data.
    #[inline(always)]
    pub(super) fn charge_for(&self, shared: i64) -> i64 {
        (shared - self.limits.free_sharing).max(0)
    }

    /// What counts against the limit.
    #[inline(always)]
    pub(super) fn data(&self) -> i64 {
        self.stored() + self.charge_for(self.shared())
    }

    /// Makes sure of room for keys to share so many more bytes.
    pub fn reserve_sharing(&mut self, bytes: usize) -> Outcome {
        let shared = self.shared().max(0);
        let growth = (self.charge_for(shared + bytes as i64) - self.charge_for(shared)) as usize;
        if growth <= SMALL_WRITE { Ok(()) } else { self.reserve_for(growth, growth) }
    }

    /// How far the data, with the room that is claimed, is over its limit.
    #[inline(always)]
    pub(super) fn excess(&self) -> i64 {
        self.data() + self.engine.accounts.claimed.load(Relaxed) - self.limits.data
    }

    /// Makes sure of room for several keys to get values of these lengths, so that writing them cannot fail half-way.
    pub fn reserve<'a>(&mut self, writes: impl Iterator<Item = (&'a [u8], usize)> + Clone) -> Outcome {
        if self.is_governed() {
            writes.clone().try_for_each(|(name, len)| self.check_size(name, len, 0))?;
        }
        let size = writes.clone().map(|(name, len)| name.len() + len + KEY_OVERHEAD).sum();
        if size <= SMALL_WRITE {
            return Ok(());
        }
        if self.has_quotas() {
            self.check_quotas_of(writes.clone())?;
        }
        let fits_anyway = self.data() + size as i64 <= self.limits.data;
        let growth = if fits_anyway { size } else { writes.map(|(name, len)| self.slot(name).growth(len)).sum() };
        self.reserve_for(size, growth)?;
        (self.granted, self.is_in_quota) = (usize::MAX, true);
        Ok(())
    }

    /// Checks, with shards locked, that a large write of `size` bytes may grow the data by `growth`.
    pub(super) fn reserve_for(&mut self, size: usize, growth: usize) -> Outcome {
        if size as i64 > self.limits.data {
            self.refuse(Trouble::TooLarge(size));
            return Err(Error::OutOfMemory);
        }
        // A transaction cannot unlock to make room, so it may finish over the limit.
        let limit = if self.in_transaction { self.limits.overdraft } else { self.limits.data };
        // Large writes can free pages faster than the background gives them back.
        let must_purge = self.granted == 0 && self.is_too_resident();
        if must_purge && !self.in_transaction {
            return Err(Error::NeedsRoom(growth));
        }
        while must_purge && self.is_too_resident() && self.engine.pool.purge() {}
        if growth <= self.granted.max(SMALL_WRITE) || self.data() + growth as i64 <= limit {
            self.granted = self.granted.max(growth).max(1);
            Ok(())
        } else if self.in_transaction {
            self.refuse(Trouble::Full);
            Err(Error::OutOfMemory)
        } else {
            Err(Error::NeedsRoom(growth))
        }
    }

    /// Makes room, with no shard locked, for a write whose command took `bytes` to send.
    #[inline(always)]
    pub fn admit(&mut self, bytes: usize, claim: Option<&Claim>) -> Room {
        if let Some(claim) = claim {
            return self.make_room(claim);
        }
        // A large write says what it really needs once it has seen its key.
        let bytes = if bytes > SMALL_WRITE { 0 } else { bytes as i64 };
        let room = if self.excess() + bytes <= 0 { Room::Made } else { self.admit_when_full(bytes) };
        if room == Room::Made {
            self.books.grown = 0;
        }
        room
    }

    /// What a full cache frees beyond the write's own needs, so that several evictions share the cost of starting.
    fn headroom(&self) -> i64 {
        (self.limits.data >> 16).min(1024)
    }

    fn admit_when_full(&mut self, bytes: i64) -> Room {
        if bytes > self.limits.data {
            return self.refuse(Trouble::TooLarge(bytes as usize));
        }
        match self.free_for(bytes) {
            Room::Refused => self.refuse(Trouble::Full),
            room => room,
        }
    }

    /// Makes up, with no shard locked, for what earlier scripts have written. This one may write nothing, so it is too
    /// early to count a refusal.
    #[inline]
    pub fn admit_script(&mut self) -> Room {
        if self.limits.data < KEY_OVERHEAD as i64 {
            return Room::Refused;
        }
        let room = if self.excess() <= 0 { Room::Made } else { self.free_for(1) };
        if room == Room::Made {
            self.books.grown = 0;
        }
        room
    }

    /// The error for a write that has been refused room.
    #[cold]
    pub fn out_of_memory(&mut self) -> Error {
        let is_all_ruled = |keys: &mut Keyspace| {
            keys.books.matcher.rules.divides && keys.unevictable() >= Some(keys.data() - keys.data() / 16)
        };
        let evicts = self.settings.maxmemory_policy != EvictionPolicy::NoEviction;
        if evicts && (is_all_ruled(self) || self.is_all_blessed()) { Error::AllProtected } else { Error::OutOfMemory }
    }

    /// Whether there are blessed keys, and no others but leases.
    fn is_all_blessed(&mut self) -> bool {
        let mut all = store::Census::default();
        for number in 0..self.shard_count() {
            self.visit(number, |shard, _| shard.store.databases().for_each(|(_, census)| all += census));
        }
        all.blessed > 0 && all.blessed + all.leases == all.keys
    }

    pub fn refuse_script(&mut self) -> Error {
        self.refuse(Trouble::Full);
        self.out_of_memory()
    }

    #[inline]
    fn free_for(&mut self, bytes: i64) -> Room {
        // Far over the limit, a write frees its own size twice and leaves the rest to the background. It also pays for
        // the write before it, which may have added far more than it took to send.
        match self
            .shrink_to(self.data() - (self.excess() + bytes).min(2 * bytes + self.books.grown.max(0)) - self.headroom())
        {
            Room::Refused if self.data() <= self.limits.data => Room::Made,
            _ if self.excess() + bytes <= 0 => Room::Made,
            room => room,
        }
    }

    /// The same for a transaction, which must have all its room before it starts.
    pub fn admit_transaction(&mut self, bytes: usize, claim: &mut Option<Claim>) -> Room {
        if bytes as i64 > self.limits.data {
            return self.refuse(Trouble::TooLarge(bytes));
        }
        // One that can pass the limit only by a little may well be rewriting keys, and need no room at all.
        let is_large = bytes > SMALL_WRITE.max(self.limits.data as usize / 64);
        if is_large && claim.is_none() && self.excess() + bytes as i64 > 0 {
            *claim = Some(Claim::new(self.engine, bytes));
        }
        self.admit(bytes, claim.as_ref())
    }

    /// Whether a write that is let in over the limit, as those of a running transaction are, may add more.
    pub fn admit_overdraft(&mut self) -> Outcome {
        if self.data() <= self.limits.overdraft && self.books.quill.pending() <= self.limits.spare {
            return Ok(());
        }
        self.refuse(Trouble::Full);
        Err(Error::OutOfMemory)
    }

    /// Whether commands that took so many bytes to send are unlikely to be refused.
    pub fn has_room_for(&self, bytes: usize) -> bool {
        self.data() + bytes as i64 <= self.limits.data
    }

    /// What a command that is to run again keeps meanwhile, after this error.
    #[cold]
    pub fn claim_after(&mut self, error: &Error) -> Option<Claim> {
        let bytes = if let Error::NeedsRoom(bytes) = *error { bytes } else { self.awaited.as_ref().map(|_| 0)? };
        let mut claim = Claim::new(self.engine, bytes);
        claim._copy = self.awaited.take();
        Some(claim)
    }

    /// Ends what was granted to one command.
    #[inline(always)]
    pub fn end_grant(&mut self) {
        (self.granted, self.is_in_quota) = (0, false);
        self.books.matcher.release();
    }

    /// Works towards room for a claim, with no shard locked.
    fn make_room(&mut self, claim: &Claim) -> Room {
        let (started, growth) = (Instant::now(), if claim.bytes > SMALL_WRITE { claim.bytes as i64 } else { 0 });
        while self.is_too_resident() && self.engine.pool.purge() {
            if started.elapsed() > self.slice {
                return Room::Coming;
            }
        }
        let target = self.limits.data - growth;
        // Nothing is evicted for a write that would be refused all the same.
        match self.shrink_unless(target, |keys| keys.unevictable() > Some(target)) {
            Room::Refused => self.refuse(Trouble::Full),
            Room::Made => {
                // Other workers' small writes may take the data a little higher before this one has its lock.
                self.granted = claim.bytes.max(1);
                Room::Made
            }
            room => room,
        }
    }

    /// Whether a write is sure to be refused, so that it need not be queued.
    pub fn is_exhausted(&mut self) -> bool {
        let is_full = self.data() > self.limits.data || self.limits.data < KEY_OVERHEAD as i64;
        is_full && self.admit_when_full(KEY_OVERHEAD as i64) == Room::Refused
    }

    /// Works for a slice of time towards a data account of `target` bytes.
    pub(super) fn shrink_to(&mut self, target: i64) -> Room {
        self.shrink_unless(target, |_| false)
    }

    /// The same, but once the dead are gone it asks whether to give up rather than evict.
    #[inline]
    fn shrink_unless(&mut self, target: i64, is_hopeless: impl Fn(&mut Keyspace) -> bool) -> Room {
        let (mut started, mut steps, mut has_dead) = (None, 0u32, true);
        while self.data() > target {
            // The pages of an evicted collection are freed before another key goes.
            has_dead |= self.engine.pool.garbage() > 0;
            // Evictions are quick, so they seldom need the clock.
            steps += if has_dead || !self.has_victim() { STEPS_PER_LOOK / 2 } else { 1 };
            if steps >= STEPS_PER_LOOK
                && mem::take(&mut steps) > 0
                && started.get_or_insert_with(Instant::now).elapsed() > self.slice
            {
                return Room::Coming;
            }
            let reclaimed = if has_dead { self.reclaim(self.now) } else { Step::Done };
            if has_dead && reclaimed == Step::Done && is_hopeless(self) {
                return Room::Refused;
            }
            has_dead = reclaimed != Step::Done;
            match if has_dead { reclaimed } else { self.evict() } {
                Step::More => {}
                Step::Blocked => return Room::Blocked,
                Step::Done => return Room::Refused,
            }
        }
        Room::Made
    }

    fn refuse(&mut self, trouble: Trouble) -> Room {
        self.books.counters[Counter::RefusedWrites] += 1;
        self.report(trouble);
        Room::Refused
    }

    #[inline]
    pub(super) fn report(&self, trouble: Trouble) {
        self.engine.accounts.notices.report(trouble, self.now, &self.settings, &self.limits);
    }
}
