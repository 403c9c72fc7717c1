//! A shard as the engine keeps it, and the books that every change to one goes through.

use std::mem;
use std::sync::atomic::Ordering::Relaxed;

use collections::Edit;
use config::Settings;
use store::{Db, Entry, Hash, Key, Place, Recency, Relocation, UnixMillis, Usage, Walk};

use super::audience::Audience;
use super::effect::{Cause, Effect};
use crate::blocking::{Lines, Notes};
use crate::command::{Command, Flags};
use crate::diagnostics::{Actor, Fate, FateLedger, Fates, Observer};
use crate::engine::Engine;
use crate::events::{Event, Herald};
use crate::journal::{Quill, Unsent};
use crate::memory::Limits;
use crate::post::Post;
use crate::rules::{Ledger, Matcher, Weight};
use crate::stats::{Counter, Counters};
use crate::tracking::Bulletin;
use resp::Args;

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
    /// There is one while there are rules, once a worker has brought it their version.
    pub(super) ledger: Option<Box<Ledger>>,
    pub(super) rules_version: u64,
    pub(super) fates: Fates,
}

impl Shard {
    pub fn new(store: store::Shard) -> Shard {
        Shard {
            audience: Audience::default(),
            booked: store.usage(),
            booked_due: store.due(),
            store,
            lines: Lines::default(),
            era: 0,
            aging: None,
            lease_review: Walk::default(),
            relocation: Relocation::default(),
            postponed_until: UnixMillis(0),
            ledger: None,
            rules_version: 0,
            fates: Fates::default(),
        }
    }

    /// For reading. Changes go through [`super::Keyspace`].
    pub fn store(&self) -> &store::Shard {
        &self.store
    }

    /// Removes a key, for whatever cause. It is for a command to announce its own deletions.
    #[inline]
    pub(super) fn remove(&mut self, place: Place, hash: Hash, cause: Cause, books: &mut Books) {
        if books.has_consumers(&self.audience) {
            let (db, key) = (self.store.db_of(place), self.store.entry(place).key());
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
        let db = self.store.db_of(place);
        match cause {
            Cause::Deleted => {
                books.counters[Counter::Changes] += 1;
                books.note_deletion(&mut self.fates, db, hash, self.store.entry(place));
            }
            Cause::Expired => {
                books.counters[Counter::ExpiredKeys] += 1;
                self.fates.record(Fate::Expired, db, hash, Actor::default(), &books.fates);
            }
            Cause::Evicted => {
                books.counters[Counter::EvictedKeys] += 1;
                self.fates.record(Fate::Evicted, db, hash, Actor { client: 0, detail: books.grounds }, &books.fates);
                books.observer.note_eviction(|| (db, self.store.entry(place).key()));
            }
        }
        if let Some(old) = self.weigh(Some(place), books) {
            self.write_off(place, hash, old, cause, books);
        }
        // An evicted key stays in sight as a ghost.
        if cause != Cause::Evicted {
            books.recency.note_loss(|| self.store.entry(place).stamp());
        }
        self.store.remove(place, hash);
    }

    #[inline(never)]
    fn write_off(&mut self, place: Place, hash: Hash, old: Option<Weight>, cause: Cause, books: &mut Books) {
        let (db, key) = (self.store.db_of(place), Key { bytes: self.store.entry(place).key(), hash });
        self.ledger.iter_mut().for_each(|ledger| ledger.note(&mut books.matcher, db, key, old, None));
        if cause == Cause::Evicted {
            let (rules, terms) = books.matcher.judge(key.bytes);
            terms.rules.iter().for_each(|&number| _ = rules.rule(number).counters.evictions.fetch_add(1, Relaxed));
        }
    }

    /// Frees some flushed keys, or else some that died before `cutoff`. Returns keys whose collections need tending.
    pub(super) fn reclaim(&mut self, cutoff: UnixMillis, now: UnixMillis, books: &mut Books) -> Vec<(Db, Vec<u8>)> {
        let mut due = Vec::new();
        if self.store.has_garbage() {
            self.store.collect();
            return due;
        }
        self.weigh(None, books);
        let dying = |db, entry: Entry<'_>| {
            let key = books.engine.hasher.key(entry.key());
            if let Some(ledger) = &mut self.ledger {
                ledger.note(&mut books.matcher, db, key, Some(Weight::of(entry)), None);
            }
            self.fates.record(Fate::Expired, db, key.hash, Actor::default(), &books.fates);
            books.counters[Counter::ExpiredKeys] += 1;
            books.recency.note_loss(|| entry.stamp());
            if !self.lines.is_empty() {
                self.lines.note_removal(db, key, &mut books.notes);
            }
            if books.has_consumers(&self.audience) {
                books.emit(&mut self.audience, Effect::Remove { db, key: entry.key(), cause: Cause::Expired });
            }
            books.announce(Event::Expired, db, entry.key());
        };
        self.store.expire(cutoff, now, dying, |db, entry| due.push((db, entry.key().to_vec())));
        due
    }
}

/// What one worker has done and not yet told the others, so that a command writes no cache line that they share.
pub(crate) struct Books {
    pub(super) engine: &'static Engine,
    pub matcher: Matcher,
    pub counters: Counters,
    pub(super) unpublished: Usage,
    /// How much this worker has grown the data since it last admitted a write.
    pub(super) grown: i64,
    pub quill: Quill,
    bulletin: Bulletin,
    /// Whether either of those may have anything in it.
    is_uncommitted: bool,
    /// The id of the client whose command is running, if that client tracks keys.
    pub writer: Option<u64>,
    pub(super) herald: Herald,
    /// As of the start of the batch, for tallying the keys that are removed.
    pub(super) recency: Recency,
    /// The keys that it has changed and that clients wait for.
    pub notes: Notes,
    pub post: Post,
    pub observer: Observer,
    pub(super) fates: FateLedger,
    /// The running command and its client, and whether that has removed a key in this turn.
    pub(super) actor: Actor,
    pub has_removed: bool,
    /// The number of the policy and rule by which keys are being evicted.
    pub(super) grounds: u16,
}

impl Books {
    /// How far a worker's view of the data account may run ahead of the others'.
    const MAX_UNPUBLISHED: u64 = 8 * 1024;

    pub(super) fn new(engine: &'static Engine, worker: usize, settings: &Settings, limits: &Limits) -> Books {
        Books {
            engine,
            matcher: Matcher::new(engine.rules()),
            counters: Counters::default(),
            unpublished: Usage::default(),
            grown: 0,
            quill: Quill::new(engine),
            bulletin: Bulletin::default(),
            is_uncommitted: false,
            writer: None,
            herald: Herald::new(settings),
            recency: engine.clock.recency(settings, engine.started, worker),
            notes: Notes::new(),
            post: Post::new(engine, worker),
            observer: Observer::new(settings.threads),
            fates: FateLedger {
                now: engine.started,
                is_loading: false,
                budget: limits.diagnostics.fates,
                memory: &engine.diagnostics.fate_memory,
            },
            actor: Actor::default(),
            has_removed: false,
            grounds: 0,
        }
    }

    /// Says whose changes follow.
    #[inline(always)]
    pub fn begin(&mut self, command: &Command) {
        (self.quill.flags, self.actor.detail) = (command.flags, command.id as u16);
    }

    /// Says that those that follow are the server's own.
    #[inline]
    pub fn begin_chores(&mut self) {
        (self.quill.flags, self.actor) = (Flags::empty(), Actor::default());
    }

    #[inline]
    fn note_deletion(&mut self, fates: &mut Fates, db: Db, hash: Hash, entry: Entry<'_>) {
        // A hash goes with its last field, and a primary deletes a replica's dead keys.
        let has_expired = self.quill.is_tending || entry.is_dead(self.fates.now);
        if !self.fates.is_loading {
            fates.record(if has_expired { Fate::Expired } else { Fate::Deleted }, db, hash, self.actor, &self.fates);
        }
        self.has_removed = true;
    }

    #[inline(always)]
    pub(super) fn has_consumers(&self, audience: &Audience) -> bool {
        audience.is_present | self.quill.is_serving()
    }

    /// Hands an effect to its consumers. Callers first check that there are any.
    #[cold]
    pub(super) fn emit(&mut self, audience: &mut Audience, effect: Effect<'_>) {
        if let Some((db, key)) = effect.key().filter(|_| audience.is_present) {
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

    #[inline(always)]
    pub(super) fn journal(&mut self, effect: Effect<'_>) {
        if self.quill.is_serving() {
            self.quill.note(effect);
            self.is_uncommitted = true;
        }
    }

    /// Notes a change that has no effect to tell it, by a command that is quoted.
    #[inline]
    pub fn journal_call(&mut self) {
        self.quill.owe_quotation();
        self.is_uncommitted |= self.quill.is_on();
    }

    /// Has replicas repeat a call that changes no data.
    #[inline]
    pub fn tell_replicas(&mut self, command: &[u8], args: Args<'_>) {
        if self.quill.is_on() {
            self.quill.tell_replicas(command, args);
            self.is_uncommitted = true;
        }
    }

    /// Follows a command's handler.
    #[inline(always)]
    pub fn conclude<'a>(&mut self, command: &Command, db: Db, args: impl FnOnce() -> Args<'a>) {
        if self.is_uncommitted {
            self.quill.conclude(command, db, args());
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

    /// Sets aside what has not been committed, while a long script is suspended.
    pub(super) fn take_effects(&mut self) -> Unsent {
        self.bulletin.send(self.engine, &mut self.post);
        self.quill.set_aside()
    }

    pub(super) fn restore_effects(&mut self, effects: Unsent) {
        self.quill.take_back(effects);
        self.is_uncommitted = true;
    }

    /// Journals the effects so far, and broadcasts their keys. Their shards must still be locked.
    #[inline(always)]
    pub fn commit(&mut self) {
        if self.is_uncommitted {
            self.commit_some();
        }
    }

    #[cold]
    fn commit_some(&mut self) {
        self.is_uncommitted = false;
        self.quill.commit();
        self.bulletin.send(self.engine, &mut self.post);
    }

    /// Takes note of how a shard has changed.
    #[inline(always)]
    pub(super) fn settle(&mut self, number: usize, shard: &mut Shard) {
        let usage = shard.store.usage();
        if usage != shard.booked {
            let booked = mem::replace(&mut shard.booked, usage);
            self.unpublished.data += usage.data - booked.data;
            self.unpublished.uncounted += usage.uncounted - booked.uncounted;
            self.grown += usage.data - booked.data;
            self.unpublished.brief_leases += usage.brief_leases - booked.brief_leases;
            self.unpublished.long_leases += usage.long_leases - booked.long_leases;
            if (self.unpublished.data + self.unpublished.uncounted).unsigned_abs() > Self::MAX_UNPUBLISHED {
                self.publish();
            }
        }
        let due = if shard.store.has_garbage() { UnixMillis(i64::MIN) } else { shard.store.due() };
        if due != shard.booked_due {
            shard.booked_due = due;
            self.engine.set_due(number, due);
        }
    }

    /// The same after a change to a paged collection, which seldom changes its size.
    #[inline(always)]
    pub(super) fn settle_pages(&mut self, number: usize, shard: &mut Shard) {
        #[inline(never)]
        fn settle(books: &mut Books, number: usize, shard: &mut Shard) {
            books.settle(number, shard);
        }
        if shard.store.usage().uncounted != shard.booked.uncounted {
            settle(self, number, shard);
        }
    }

    pub fn publish(&mut self) {
        if self.unpublished != Usage::default() {
            self.engine.accounts.add(mem::take(&mut self.unpublished));
        }
    }
}
