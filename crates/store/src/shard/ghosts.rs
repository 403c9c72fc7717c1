//! A shard's ghosts, and their place in its accounts.

use super::{Place, Shard};
use crate::adaptive::Ghosts;
use crate::key::Hash;
use crate::recency::{Recency, Stamp};

impl Shard {
    /// Of all databases, with the dead that are not yet removed.
    #[inline]
    pub fn key_count(&self) -> usize {
        self.tables.iter().map(|table| table.census.keys).sum()
    }

    /// Keeps an evicted key in sight, among as many ghosts as `keys` keys allow. That is the average for a shard, since
    /// one shard's number wavers and each change of size forgets them all. Returns the stamp that is lost from sight.
    #[inline]
    pub fn add_ghost(&mut self, hash: Hash, stamp: Stamp, keys: usize, random: &mut fastrand::Rng) -> Option<Stamp> {
        let keys = keys.min(2 * self.key_count());
        if !self.ghosts.suit(keys) {
            self.replace_ghosts(keys);
        }
        self.ghosts.add(hash, stamp, random)
    }

    /// If a new key has a ghost, counts its return as a use.
    #[inline]
    pub fn recall(&mut self, place: Place, hash: Hash, recency: Recency, random: &mut fastrand::Rng) {
        if let Some(ghost) = self.ghosts.take(hash) {
            // A key that was renamed or restored has brought a past of its own.
            self.restamp(place, |stamp| if stamp == recency.fresh() { recency.touched(ghost, random) } else { stamp });
        }
    }

    /// Respells some ghosts for a new era, or drops them all if their policy or most of the keys have gone. False means
    /// that there was nothing more to do.
    pub(super) fn age_ghosts(&mut self, recency: Recency) -> bool {
        if !recency.is_adaptive() || self.ghosts.memory() > Ghosts::most_memory(2 * self.key_count()) {
            self.replace_ghosts(0);
        }
        self.ghosts.age(recency)
    }

    #[cold]
    pub(super) fn replace_ghosts(&mut self, keys: usize) {
        self.overhead -= self.ghosts.memory();
        self.ghosts = Ghosts::suiting(keys);
        self.overhead += self.ghosts.memory();
    }
}
