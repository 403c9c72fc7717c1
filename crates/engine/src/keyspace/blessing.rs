//! The mark that keeps a single key from eviction.
//!
//! It outlasts any new value or deadline. Only a key that comes whole from another name brings a mark of its own.

use store::{Lease, Lifetime};

use super::Slot;
use super::effect::Effect;
use crate::events::Event;

impl Slot<'_, '_> {
    #[inline]
    pub fn is_blessed(&self) -> bool {
        self.entry().is_some_and(|entry| entry.lifetime().is_blessed())
    }

    /// Sets or clears the mark of a key, if it exists, and returns whether that is a change. A lease that is blessed
    /// stops being one.
    pub fn bless(&mut self, is_blessed: bool) -> bool {
        let Some(place) = self.place.filter(|_| self.is_blessed() != is_blessed) else { return false };
        let (db, key) = (self.db, self.key.bytes);
        let lease = if is_blessed { Lease::Blessed } else { Lease::None };
        self.alter(|store, _| (store.set_lifetime(place, Lifetime { lease, ..store.entry(place).lifetime() }), ()));
        self.changed(|_| Effect::Bless { db, key, is_blessed });
        self.announce(if is_blessed { Event::Bless } else { Event::Unbless });
        true
    }

    /// Follows a write that may have brought another key's mark.
    pub(super) fn journal_blessing(&mut self, was_blessed: bool) {
        if self.is_blessed() != was_blessed {
            self.keys.books.journal(Effect::Bless { db: self.db, key: self.key.bytes, is_blessed: !was_blessed });
        }
    }
}
