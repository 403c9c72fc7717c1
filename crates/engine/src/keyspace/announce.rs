//! Writes that are announced as keyspace notifications. With those off, announcing costs one branch.

use collections::{Kind, Owned, Type};
use store::{Db, Entry};

use super::{Expiry, Keyspace, Slot};
use crate::error::Outcome;
use crate::events::{Event, Events};

/// The type of what a key holds, as far as events care. While they are off, every key seems missing.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Holding {
    Nothing,
    String,
    Collection(Kind),
}

impl Holding {
    fn of(entry: Option<Entry<'_>>) -> Holding {
        entry.map_or(Holding::Nothing, |entry| entry.kind().map_or(Holding::String, Holding::Collection))
    }
}

impl Keyspace {
    /// Tells of something that has just happened to a key of the current database, whose shard is still locked.
    #[inline(always)]
    pub fn announce(&mut self, events: impl Into<Events>, name: &[u8]) {
        if self.is_announcing() {
            events.into().iter().for_each(|event| self.books.announce_edits(event, self.db, name, &[]));
        }
    }

    #[inline(always)]
    pub fn is_announcing(&self) -> bool {
        self.books.herald.is_on()
    }

    /// For a write that Redis looks its key up for as if to read it.
    #[inline(always)]
    pub fn announce_if_missing(&mut self, name: &[u8]) {
        if self.is_announcing() && !self.slot(name).exists() {
            self.announce(Event::KeyMiss, name);
        }
    }

    #[inline]
    pub fn holding_of(&mut self, db: Db, name: &[u8]) -> Holding {
        if self.is_announcing() { self.slot_in(db, name).holding() } else { Holding::Nothing }
    }

    /// Tells that a key has been given a whole value that came from elsewhere, as by `RENAME`. Redis counts such a key
    /// as new even if it takes another's place, and tells of that other last. `tell` announces the command's events.
    #[inline]
    pub fn announce_arrival(&mut self, db: Db, name: &[u8], former: Holding, tell: impl FnOnce(&mut Keyspace)) {
        if self.holding_of(db, name) == Holding::Nothing {
            return;
        }
        if former != Holding::Nothing {
            self.books.announce(Event::New, db, name);
        }
        tell(self);
        self.slot_in(db, name).announce_replacement(former, Events::default());
    }

    /// Does as [`Self::store`], for the result of a command.
    pub fn store_as<T: Type>(&mut self, event: Event, name: &[u8], value: Owned<T>) -> Outcome {
        let former = self.holding_of(self.db, name);
        self.store(name, value, Expiry::Never)?;
        if self.is_announcing() {
            self.slot(name).announce_replacement(former, event.into());
        }
        Ok(())
    }
}

impl<'k> Slot<'_, 'k> {
    /// A copy for a function that is not inlined, which lets the common case keep the slot itself in registers. If that
    /// changes the key, this one must not be used again.
    #[inline(always)]
    pub fn lend(&mut self) -> Slot<'_, 'k> {
        Slot { keys: &mut *self.keys, ..*self }
    }

    /// Does as [`Self::assign`] with no lifetime, and is quickest where the value is as long as the old.
    #[inline(always)]
    pub fn replace(mut self, value: &[u8]) -> Outcome {
        #[inline(never)]
        fn assign(slot: &mut Slot<'_, '_>, value: &[u8]) -> Outcome {
            slot.lend().assign(value, Expiry::Never)
        }
        if !self.keys.is_announcing() && self.overwrite(value, Expiry::Never) {
            Ok(())
        } else {
            assign(&mut self.lend(), value)
        }
    }

    #[inline(always)]
    pub fn announce(&mut self, event: Event) {
        self.keys.books.announce(event, self.db, self.key.bytes);
    }

    /// Does as [`Self::set`], and announces that as `SET` does.
    #[inline(always)]
    pub fn assign(self, value: &[u8], expiry: Expiry) -> Outcome {
        self.assign_as(Events(Some(Event::Set), expiry.is_timed().then_some(Event::Expire)), value, expiry)
    }

    #[inline(always)]
    pub fn assign_as(mut self, events: Events, value: &[u8], expiry: Expiry) -> Outcome {
        #[cold]
        #[inline(never)]
        fn aloud(slot: &mut Slot<'_, '_>, events: Events, value: &[u8], expiry: Expiry) -> Outcome {
            let former = slot.holding();
            slot.set(value, expiry).map(|()| slot.announce_replacement(former, events))
        }
        if self.keys.is_announcing() {
            return aloud(&mut self.lend(), events, value, expiry);
        }
        self.set(value, expiry)
    }

    fn holding(&self) -> Holding {
        Holding::of(self.entry())
    }

    /// A write that left no key has been announced already, as a deletion.
    fn announce_replacement(&mut self, former: Holding, events: Events) {
        let present = self.holding();
        if present == Holding::Nothing {
            return;
        }
        if former != Holding::Nothing {
            self.announce(Event::Overwritten);
            if former != present {
                self.announce(Event::TypeChanged);
            }
        }
        events.iter().for_each(|event| self.announce(event));
    }
}
