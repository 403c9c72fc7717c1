//! Locking for scripts, which find out as they run which keys they need, and may take too long for one turn.

use std::mem;

use parking_lot::Mutex;
use resp::Args;
use store::UnixMillis;

use super::{Keyspace, Shard};
use crate::blocking::Notes;
use crate::command::{Command, Flags};
use crate::journal::Unsent;
use crate::locks::{Apart, Held, ShardSet};

/// What a script keeps while its worker serves other connections.
pub(crate) struct Suspended {
    held: Held<Apart<Mutex<Shard>>, Apart<Mutex<()>>>,
    effects: Unsent,
    notes: Notes,
    now: UnixMillis,
}

impl Keyspace {
    /// Takes the token until [`Self::drop_token`]. Keeping it from one script to the next saves passing it and the
    /// interpreter between cores for each.
    #[inline]
    pub fn keep_token(&mut self) -> bool {
        self.held.keep_token()
    }

    #[inline]
    pub fn drop_token(&mut self) {
        self.held.drop_token();
    }

    /// Locks what a script's call needs, until the script ends. False means that a shard is busy.
    #[inline]
    pub fn lock_for(&mut self, command: &Command, args: Args<'_>) -> bool {
        let (hasher, count) = (&self.engine.hasher, self.shard_count());
        self.held.lock_more(|| {
            // Whoever hears a message must not find a key as it was before the script.
            if command.needs_all_shards(args) || command.flags.contains(Flags::PUBSUB | Flags::MAY_REPLICATE) {
                return ShardSet::all(count);
            }
            let mut wanted = ShardSet::default();
            command.keys_in(args).for_each(|name| wanted.insert(hasher.key(name).hash.shard(count)));
            wanted
        })
    }

    /// Locks every shard for the running script, as far as the first that is busy.
    pub fn lock_everything(&mut self) {
        let count = self.shard_count();
        self.held.lock_more(|| ShardSet::all(count));
    }

    /// Puts the running script's locks and unfinished business out of this worker's reach.
    pub fn suspend(&mut self) {
        let (held, effects, notes) =
            (self.held.set_aside(), self.books.take_effects(), mem::take(&mut self.books.notes));
        self.suspended = Some(Box::new(Suspended { held, effects, notes, now: self.now }));
    }

    /// Takes them back, with the time at which the script began.
    pub fn resume(&mut self) {
        let Suspended { held, effects, mut notes, now } = *self.suspended.take().expect("a script was suspended");
        (self.held, self.now) = (held, now);
        self.refresh_standing();
        self.books.restore_effects(effects);
        notes.append(&mut self.books.notes);
        self.books.notes = notes;
    }
}
