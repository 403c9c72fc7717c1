//! The stamps of keys that have lately been evicted from a shard.

use crate::key::Hash;
use crate::recency::{Recency, Stamp};

/// A key's tag, or zero for none, and then its stamp. One key in 255 is mistaken for another, which does no more harm
/// than to give it the wrong habit.
type Ghost = [u8; 3];

/// The most that ghosts may take.
const BYTES_PER_KEY: usize = 2;
/// Ghosts that are respelt in one step of background work.
const AGED_AT_ONCE: usize = 8192;

/// Each key has one slot, in which a newer ghost takes the place of an older.
#[derive(Default)]
pub(crate) struct Ghosts {
    slots: Box<[Ghost]>,
    /// The slots before `aged` have been respelt for this era.
    era: u64,
    aged: usize,
}

fn ghost(tag: u8, Stamp(stamp): Stamp) -> Ghost {
    [tag, stamp as u8, (stamp >> 8) as u8]
}

fn stamp_of([tag, low, high]: Ghost) -> Option<Stamp> {
    (tag != 0).then_some(Stamp(u16::from_le_bytes([low, high])))
}

impl Ghosts {
    #[inline]
    pub fn memory(&self) -> usize {
        size_of_val(&*self.slots)
    }

    #[inline]
    pub fn most_memory(keys: usize) -> usize {
        keys * BYTES_PER_KEY
    }

    /// Whether they take no more than so many keys allow, and not much less.
    #[inline]
    pub fn suit(&self, keys: usize) -> bool {
        let most = Self::most_memory(keys) / size_of::<Ghost>();
        (most - most / 8..=most).contains(&self.slots.len())
    }

    pub fn suiting(keys: usize) -> Ghosts {
        let most = Self::most_memory(keys) / size_of::<Ghost>();
        Ghosts { slots: vec![Ghost::default(); most - most / 16].into(), ..Ghosts::default() }
    }

    #[inline]
    fn index(&self, hash: Hash) -> usize {
        (hash.position().prefix(32) * self.slots.len()) >> 32
    }

    /// Returns the stamp of whichever key is lost from sight, which may be this one.
    #[inline]
    pub fn add(&mut self, hash: Hash, stamp: Stamp, random: &mut fastrand::Rng) -> Option<Stamp> {
        let Some(slot) = self.slots.get_mut(self.index(hash)) else { return Some(stamp) };
        let old = stamp_of(*slot);
        // Keys that were used only once are the most, and would soon crowd out those with a habit to remember.
        if stamp.habit() == 0 && old.is_some_and(|old| old.habit() > 0) && random.bool() {
            return Some(stamp);
        }
        *slot = ghost(hash.tag(), stamp);
        old
    }

    #[inline]
    pub fn take(&mut self, hash: Hash) -> Option<Stamp> {
        let slot = self.slots.get_mut(self.index(hash)).filter(|slot| slot[0] == hash.tag())?;
        stamp_of(std::mem::take(slot))
    }

    /// Respells some stamps for a new era. False means that none were left.
    pub fn age(&mut self, recency: Recency) -> bool {
        if self.era < recency.era() {
            (self.era, self.aged) = (recency.era(), 0);
        }
        let due = self.aged..self.slots.len().min(self.aged + AGED_AT_ONCE);
        self.aged = due.end;
        for slot in &mut self.slots[due.clone()] {
            *slot = stamp_of(*slot).map_or(*slot, |stamp| ghost(slot[0], recency.aged(stamp)));
        }
        !due.is_empty()
    }
}
