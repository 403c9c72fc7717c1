//! A shadow cache, which holds no values: it knows only which of the sampled keys it would have.
//!
//! The tape shows what clients did with the real cache, and they would have done otherwise with this one. They are
//! taken to fill what they miss. So a key that only the shadow misses is put back, and the write that follows a miss of
//! only the real cache is passed over.

use super::access::{Access, Rate, Rough, hash_of};
use super::lanes::Lanes;
use super::ranking::{Order, Policy, Ranking};
use crate::adaptive::Tally;
use crate::recency::Stamp;
use crate::time::UnixMillis;

/// Keys that are looked at for a dead one, before a living one is evicted.
const SOUGHT_DEAD: usize = 24;
const NEVER: u32 = u32::MAX;

/// A key that is on the tape, whether or not the shadow holds it.
#[derive(Clone, Copy, Default)]
pub(super) struct Known {
    /// Zero for none.
    key: u32,
    deadline: u32,
    stamp: Stamp,
    bytes: Rough,
    /// The time to live that clients give it after a miss, if they have been seen to.
    refill: Rough,
}

/// What all shadows of a replay have in common.
#[derive(Clone, Copy)]
pub(super) struct Stage {
    pub rate: Rate,
    /// The sample's share of the real cache.
    pub real_bytes: u64,
    /// Deadlines are counted from here, in units of two to the power of `shift` milliseconds.
    pub began: UnixMillis,
    pub shift: u32,
    pub tally: &'static Tally,
}

pub(super) struct Shadow {
    stage: Stage,
    /// By open addressing, so a hand meets them in the order of their hashes, as it does real keys.
    table: Vec<Known>,
    vacancies: usize,
    held: Lanes,
    /// Those of them that have a deadline.
    timed: Lanes,
    /// The keys that the real cache has missed and not had since.
    missed: Lanes,
    capacity: u64,
    data: u64,
    /// The bytes of all that it has taken in, and of the keys that the real cache had before the tape began.
    admitted: u64,
    inherited: u64,
    now: u32,
    ranking: Ranking,
    hand: usize,
    expiry_hand: usize,
}

impl Shadow {
    /// The table must be empty. Keys for which it has no place fare as they did in the real cache.
    pub fn new(stage: Stage, policy: Policy, capacity: u64, table: Vec<Known>) -> Shadow {
        Shadow {
            stage,
            held: Lanes::new(table.len()),
            timed: Lanes::new(table.len()),
            missed: Lanes::new(table.len()),
            vacancies: table.len(),
            table,
            capacity,
            data: 0,
            admitted: 0,
            inherited: 0,
            now: 0,
            ranking: Ranking::new(policy, stage.tally),
            hand: 0,
            expiry_hand: 0,
        }
    }

    pub fn into_table(self) -> Vec<Known> {
        self.table
    }

    pub fn memory(&self) -> usize {
        size_of_val(&*self.table) + 3 * self.held.memory()
    }

    /// Returns how many of its lookups miss. Room must have been made first.
    pub fn play(&mut self, access: Access, at: UnixMillis) -> f64 {
        self.now = (at.since(self.stage.began).max(0) >> self.stage.shift) as u32;
        self.ranking.observe(at);
        let Some((place, is_first)) = self.place_of(access.key) else { return access.misses().into() };
        let known = self.table[place];
        // Unless a refill may have set it apart, the deadline is the real key's, and only rounding has it pass sooner.
        if known.deadline < self.now && !(access.is_hit() && known.refill == Rough::ZERO) {
            self.remove(place);
        }
        let misses = match self.held.has(place) {
            true => 0.0,
            false if is_first && access.is_hit() => self.inherit(access.bytes.get()),
            false => f64::from(access.misses() + u8::from(access.is_hit())),
        };
        let follows_miss = self.missed.set(place, false) || access.misses() > 0;
        if access.leaves_key() {
            self.keep(place, access, follows_miss && access.is_write());
        } else if access.is_deletion() {
            self.remove(place);
        } else {
            self.missed.set(place, true);
        }
        misses
    }

    /// The chance of missing a key that the real cache had before the tape began. A smaller shadow had fewer such keys,
    /// and loses them as it takes in others.
    fn inherit(&mut self, bytes: u64) -> f64 {
        let left = self.capacity.saturating_sub(self.admitted) as f64;
        let unseen = self.stage.real_bytes.saturating_sub(self.inherited).max(1) as f64;
        self.inherited += bytes;
        if self.capacity >= self.stage.real_bytes { 0.0 } else { 1.0 - (left / unseen).min(1.0) }
    }

    fn keep(&mut self, place: usize, access: Access, is_fill: bool) {
        let (was_held, mut known) = (self.held.has(place), self.table[place]);
        if is_fill || access.is_write() && known.refill != Rough::ZERO {
            known.refill = access.ttl;
            self.table[place].refill = access.ttl;
        }
        if !was_held && self.data > self.capacity {
            return;
        }
        let is_own = known.refill != Rough::ZERO && (is_fill || !access.is_write());
        if !(is_own && was_held) {
            let ttl = if is_own { known.refill } else { access.ttl };
            let end = u64::from(self.now) + (ttl.get() >> self.stage.shift);
            known.deadline = if ttl == Rough::ZERO { NEVER } else { end.min((NEVER - 1).into()) as u32 };
        }
        let is_unused = self.ranking.policy.order == Order::Lrm && (is_fill || !access.is_write());
        let mut uses = if is_unused { 0 } else { access.uses() };
        let weight = self.weight(access.bytes);
        if was_held {
            self.data -= self.weight(known.bytes);
        } else {
            self.admitted += weight;
            known.stamp = self.ranking.inserted(hash_of(known.key), weight, self.data);
            uses = uses.saturating_sub(1);
        }
        self.data += weight;
        known.stamp = (0..uses).fold(known.stamp, |stamp, _| self.ranking.touched(stamp));
        self.table[place] = Known { bytes: access.bytes, ..known };
        self.held.set(place, true);
        self.timed.set(place, known.deadline != NEVER);
    }

    /// A key that is large for the shadow may be small for the cache that it stands for, and must not empty it.
    fn weight(&self, bytes: Rough) -> u64 {
        bytes.get().min((self.capacity / 8).max((bytes.get() as f32 * self.stage.rate.0) as u64))
    }

    /// And whether the key is seen for the first time.
    fn place_of(&mut self, key: u32) -> Option<(usize, bool)> {
        let key = key.max(1);
        let mut place = (hash_of(key).position().prefix(32) * self.table.len()) >> 32;
        while ![0, key].contains(&self.table[place].key) {
            place = if place + 1 == self.table.len() { 0 } else { place + 1 };
        }
        let is_first = self.table[place].key == 0;
        if is_first && self.vacancies <= self.table.len() / 16 {
            return None;
        }
        self.table[place].key = key;
        self.vacancies -= usize::from(is_first);
        Some((place, is_first))
    }

    /// Returns whether it was held.
    fn release(&mut self, place: usize) -> bool {
        self.timed.set(place, false);
        let was_held = self.held.set(place, false);
        self.data -= if was_held { self.weight(self.table[place].bytes) } else { 0 };
        was_held
    }

    fn remove(&mut self, place: usize) {
        if self.release(place) {
            self.ranking.removed(self.table[place].stamp);
        }
    }

    fn evictable(&self) -> &Lanes {
        if self.ranking.policy.volatile_only { &self.timed } else { &self.held }
    }

    /// Takes a step towards being within its capacity. False means that it is, or cannot be.
    pub fn make_room(&mut self) -> bool {
        if self.data <= self.capacity {
            return false;
        }
        for _ in 0..SOUGHT_DEAD.min(self.timed.len()) {
            let place = self.timed.advance(&mut self.expiry_hand);
            if self.table[place].deadline < self.now {
                self.remove(place);
                return true;
            }
        }
        if self.ranking.policy.order == Order::Never || self.evictable().len() == 0 {
            return false;
        }
        self.ranking.learn(self.held.len());
        let mut hand = self.hand;
        for _ in 0..self.ranking.per_victim() {
            let place = self.evictable().advance(&mut hand);
            let known = &mut self.table[place];
            known.stamp = self.ranking.aged(known.stamp);
            let known = *known;
            if self.ranking.condemns(known.stamp, known.bytes.get(), known.deadline) {
                self.release(place);
                self.ranking.evicted(hash_of(known.key), known.stamp);
                break;
            }
        }
        self.hand = hand;
        true
    }
}
