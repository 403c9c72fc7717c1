//! A shard as the engine keeps it, and the books that every change to one goes through.

use std::mem;
use std::sync::atomic::Ordering::Relaxed;

use collections::Edit;
use config::Settings;
use store::{Db, Entry, Hash, Key, Place, Relocation, UnixMillis, Usage, Walk};

use super::audience::Audience;
use super::effect::{Cause, Effect};
use crate::blocking::{Lines, Notes};
use crate::engine::Engine;
use crate::events::{Event, Herald};
use crate::post::Post;
use crate::stats::{Counter, Counters};
use crate::tracking::Bulletin;

pub(crate) struct Shard {
    pub(super) audience: Audience,
    /// What the accounts and the engine have been told of this shard.
    booked: Usage,
    booked_due: UnixMillis,
    pub(super) store: store::Shard,
    /// Blocked clients need no effects spelt out, so they are no part of the audience.
    pub(super) lines: Lines,
    /// The era that its stamps are being, or have been, respelt for.
    pub(super) era: u64,
    pub(super) aging: Option<Walk>,
    pub(super) lease_review: Walk,
    pub(super) relocation: Relocation,
    /// Until this time it may have collections that are due without saying so.
    pub(super) postponed_until: UnixMillis,
}

impl Shard {
    pub fn new(store: store::Shard, is_journaled: bool) -> Shard {
        Shard {
            audience: Audience::new(is_journaled),
            booked: store.usage(),
            booked_due: store.due(),
            store,
            lines: Lines::default(),
            era: 0,
            aging: None,
            lease_review: Walk::default(),
            relocation: Relocation::default(),
            postponed_until: UnixMillis(0),
        }
    }

    /// For reading. Changes go through [`super::Keyspace`].
    pub fn store(&self) -> &store::Shard {
        &self.store
    }

    /// Removes a key, for whatever cause. It is for a command to announce its own deletions.
    #[inline]
    pub(super) fn remove(&mut self, place: Place, hash: Hash, cause: Cause, books: &mut Books) {
        if self.audience.is_present {
            let (db, key) = (self.store.db_of(place), self.store.entry(place).key().into());
            books.emit(&mut self.audience, Effect::Remove { db, key, cause });
        }
        if !self.lines.is_empty() {
            let key = Key { bytes: self.store.entry(place).key(), hash };
            self.lines.note_removal(self.store.db_of(place), key, &mut books.notes);
        }
        if cause != Cause::Deleted && books.herald.is_on() {
            let event = if cause == Cause::Expired { Event::Expired } else { Event::Evicted };
            books.announce(event, self.store.db_of(place), self.store.entry(place).key());
        }
        books.counters[match cause {
            Cause::Deleted => Counter::Changes,
            Cause::Expired => Counter::ExpiredKeys,
            Cause::Evicted => Counter::EvictedKeys,
        }] += 1;
        self.store.remove(place, hash);
    }

    /// Frees some flushed keys, or else some that died before `cutoff`. Returns keys whose collections need tending.
    pub(super) fn reclaim(&mut self, cutoff: UnixMillis, now: UnixMillis, books: &mut Books) -> Vec<(Db, Vec<u8>)> {
        let mut due = Vec::new();
        if self.store.has_garbage() {
            self.store.collect();
            return due;
        }
        let dying = |db, entry: Entry<'_>| {
            books.counters[Counter::ExpiredKeys] += 1;
            if !self.lines.is_empty() {
                self.lines.note_removal(db, books.engine.hasher.key(entry.key()), &mut books.notes);
            }
            if self.audience.is_present {
                books.emit(&mut self.audience, Effect::Remove { db, key: entry.key().into(), cause: Cause::Expired });
            }
            books.announce(Event::Expired, db, entry.key());
        };
        self.store.expire(cutoff, now, dying, |db, entry| due.push((db, entry.key().to_vec())));
        due
    }
}

/// What one worker has done and not yet told the others, so that a command writes no cache line that they share.
pub(crate) struct Books {
    engine: &'static Engine,
    pub counters: Counters,
    pub(super) unpublished: Usage,
    /// How much this worker has grown the data since it last admitted a write.
    pub(super) grown: i64,
    effects: Vec<Effect<'static>>,
    bulletin: Bulletin,
    /// Whether either of those may have anything in it.
    is_uncommitted: bool,
    /// The id of the client whose command is running, if that client tracks keys.
    pub writer: Option<u64>,
    pub(super) herald: Herald,
    /// The keys that it has changed and that clients wait for.
    pub notes: Notes,
    pub post: Post,
}

impl Books {
    /// How far a worker's view of the data account may run ahead of the others'.
    const MAX_UNPUBLISHED: u64 = 8 * 1024;

    pub(super) fn new(engine: &'static Engine, worker: usize, settings: &Settings) -> Books {
        Books {
            engine,
            counters: Counters::default(),
            unpublished: Usage::default(),
            grown: 0,
            effects: Vec::new(),
            bulletin: Bulletin::default(),
            is_uncommitted: false,
            writer: None,
            herald: Herald::new(settings),
            notes: Notes::new(),
            post: Post::new(engine, worker),
        }
    }

    /// Hands an effect to its consumers. Callers first check that there are any.
    #[cold]
    pub(super) fn emit(&mut self, audience: &mut Audience, effect: Effect<'_>) {
        if let Some((db, key)) = effect.key() {
            audience.watchers.touch(db, key);
            let is_commanded = !matches!(effect, Effect::Remove { cause: Cause::Expired | Cause::Evicted, .. });
            self.invalidate(audience, key, is_commanded);
        }
        self.journal(effect);
    }

    /// Tells caching clients of a change to a key, which the running command may have asked for.
    pub(super) fn invalidate(&mut self, audience: &mut Audience, name: &[u8], is_commanded: bool) {
        let (engine, writer) = (self.engine, self.writer.filter(|_| is_commanded));
        if !audience.readers.is_empty() {
            audience.readers.invalidate(engine, engine.hasher.key(name).hash, writer, &mut self.post);
        }
        audience.broadcasts = audience.broadcasts && engine.tracking.total_prefixes() > 0;
        if audience.broadcasts {
            self.bulletin.add(engine, name, writer, &mut self.post);
            self.is_uncommitted = true;
        }
        audience.review();
    }

    pub(super) fn journal(&mut self, effect: Effect<'_>) {
        if self.engine.journal.is_some() {
            self.effects.push(effect.into_owned());
            self.is_uncommitted = true;
        }
    }

    /// Publishes a keyspace notification. The key's shard must be locked.
    #[inline(always)]
    pub fn announce(&mut self, event: Event, db: Db, name: &[u8]) {
        if self.herald.is_on() {
            self.announce_edits(event, db, name, &[]);
        }
    }

    #[cold]
    #[inline(never)]
    pub(super) fn announce_edits(&mut self, event: Event, db: Db, name: &[u8], edits: &[Edit]) {
        if self.engine.pubsub.has_listeners() {
            self.herald.announce(&mut self.post, event, db, name, edits);
        }
    }

    /// Sets aside the effects that have no number yet, while a long script is suspended.
    pub(super) fn take_effects(&mut self) -> Vec<Effect<'static>> {
        self.bulletin.send(self.engine, &mut self.post);
        mem::take(&mut self.effects)
    }

    pub(super) fn restore_effects(&mut self, effects: Vec<Effect<'static>>) {
        debug_assert!(self.effects.is_empty());
        (self.effects, self.is_uncommitted) = (effects, true);
    }

    /// Numbers the effects so far, and broadcasts their keys. Their shards must still be locked.
    #[inline(always)]
    pub(super) fn commit(&mut self) {
        if self.is_uncommitted {
            self.commit_some();
        }
    }

    #[cold]
    fn commit_some(&mut self) {
        self.is_uncommitted = false;
        if !self.effects.is_empty()
            && let Some(journal) = &self.engine.journal
        {
            journal.commit(self.engine.commits.0.fetch_add(1, Relaxed), mem::take(&mut self.effects));
        }
        self.bulletin.send(self.engine, &mut self.post);
    }

    /// Takes note of how a shard has changed.
    #[inline(always)]
    pub(super) fn settle(&mut self, number: usize, shard: &mut Shard) {
        let usage = shard.store.usage();
        if usage != shard.booked {
            let booked = mem::replace(&mut shard.booked, usage);
            self.unpublished.data += usage.data - booked.data;
            self.grown += usage.data - booked.data;
            self.unpublished.brief_leases += usage.brief_leases - booked.brief_leases;
            self.unpublished.long_leases += usage.long_leases - booked.long_leases;
            if self.unpublished.data.unsigned_abs() > Self::MAX_UNPUBLISHED {
                self.publish();
            }
        }
        let due = if shard.store.has_garbage() { UnixMillis(i64::MIN) } else { shard.store.due() };
        if due != shard.booked_due {
            shard.booked_due = due;
            self.engine.set_due(number, due);
        }
    }

    pub fn publish(&mut self) {
        if self.unpublished != Usage::default() {
            self.engine.accounts.add(mem::take(&mut self.unpublished));
        }
    }
}
