//! Reading and changing keys that hold collections.

use std::mem;

use collections::{Collection, Contents, Draft, Hash, Kind, Owned, Sorted, Spot, Stream, Subject, Type, View};
use store::{Db, Entry, Lease, Record, UnixMillis, Value};

use super::effect::Effect;
use super::room::SMALL_WRITE;
use super::terms::extent;
use super::{Expiry, Keyspace, Slot};
use crate::command::Flags;
use crate::commands::dump::file_version_of;
use crate::error::{Error, Outcome};
use crate::events::{Event, Events};
use crate::stats::Counter;

/// Dead fields or stale members that are removed in one step.
const TENDED: usize = 128;
/// How long tending waits where it takes the data over its limit.
const POSTPONED_MILLIS: i64 = 100;

/// The collection in an entry. A missing key holds an empty one.
#[inline(always)]
fn view_of<T: Type>(entry: Option<Entry<'_>>) -> Outcome<View<'_, T>> {
    let Some(entry) = entry else { return Ok(View::default()) };
    match entry.collection().and_then(Contents::view) {
        Some(view) => Ok(view),
        None => Err(Error::WrongType),
    }
}

impl Keyspace {
    /// Reads a key's collection, as [`Self::read`] does a key.
    #[inline(never)]
    pub fn view<T: Type>(&mut self, name: &[u8]) -> Outcome<View<'_, T>> {
        let hint = self.lookahead.hint();
        if T::KIND == Kind::Hash {
            let shard = self.lookahead.peek(name).map_or_else(|| self.shard_of(name), |expected| expected.shard.into());
            if self.may_have_dead_fields(shard) && self.deal_with_dead_fields(name)? {
                return Ok(self.living_view());
            }
        }
        Ok(view_of(self.read(name))?.hinted(hint))
    }

    /// A shard that has a dead field is due, unless it has put that off.
    #[inline(always)]
    fn may_have_dead_fields(&self, shard: usize) -> bool {
        let shard = self.held.get(shard);
        shard.store.due() < self.horizon || self.now <= shard.postponed_until
    }

    /// True means that the hash has to keep them, and has been read into a copy that has none.
    #[inline(never)]
    fn deal_with_dead_fields(&mut self, name: &[u8]) -> Outcome<bool> {
        let (buries, horizon, arena) = (self.buries(), self.horizon.0, self.arena.clone());
        let mut slot = self.slot(name);
        if buries || !slot.has_dead_fields() {
            return slot.bury_fields_of_hash().map(|()| false);
        }
        let mut living = view_of::<Hash>(self.read(name))?.duplicate();
        Hash::tend(&mut living.draft(&arena), horizon, usize::MAX);
        self.living = Some(living.into());
        Ok(true)
    }

    fn living_view<T: Type>(&self) -> View<'_, T> {
        self.living.as_ref().and_then(|living| living.contents().view()).unwrap_or_default()
    }

    /// Checks a key's type, and reads it for a command that is going to write. It counts as neither hit nor use.
    pub fn inspect<T: Type>(&mut self, name: &[u8]) -> Outcome<View<'_, T>> {
        let mut slot = self.slot(name);
        slot.bury_fields::<T>()?;
        view_of(slot.into_entry())
    }

    /// A live key whose shard is locked. This changes and counts nothing, so several can be in hand at once.
    #[inline]
    pub fn find(&self, name: &[u8]) -> Option<Entry<'_>> {
        let key = self.engine.hasher.key(name);
        let store = &self.held.get(key.hash.shard(self.shard_count())).store;
        Some(store.entry(store.find(self.db, key)?)).filter(|entry| !entry.is_dead(self.horizon))
    }

    /// The same for a collection. A hash may show dead fields unless it has been viewed or inspected.
    #[inline]
    pub fn find_view<T: Type>(&self, name: &[u8]) -> Outcome<View<'_, T>> {
        view_of(self.find(name))
    }

    /// Lets `change` work on a key's collection. A missing key starts empty, and one that ends empty is deleted.
    #[inline(always)]
    pub fn change<T: Type, R>(
        &mut self,
        name: &[u8],
        change: impl FnOnce(&mut Draft<'_, T>) -> Outcome<R>,
    ) -> Outcome<R> {
        self.change_as(Events::default(), name, change)
    }

    /// The same, and announces it if anything has changed.
    #[inline(always)]
    pub fn change_as<T: Type, R>(
        &mut self,
        events: impl Into<Events>,
        name: &[u8],
        change: impl FnOnce(&mut Draft<'_, T>) -> Outcome<R>,
    ) -> Outcome<R> {
        let (mut change, mut outcome) = (Some(change), None);
        self.change_by(events.into(), name, &mut |draft| outcome = change.take().map(|change| change(draft)))?;
        outcome.expect("the change was made")
    }

    /// Has `take` take from the first of the keys that has any items. False means that none has.
    #[inline(always)]
    pub fn take_from_first<'k, T: Type>(
        &mut self,
        event: Event,
        names: impl Iterator<Item = &'k [u8]>,
        mut take: impl FnMut(&[u8], &mut Draft<'_, T>),
    ) -> Outcome<bool> {
        for name in names {
            if self.change_as(event, name, |draft| Ok((!draft.is_empty()).then(|| take(name, draft))))?.is_some() {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// There is one copy of this for each type, rather than for each command.
    #[inline(never)]
    fn change_by<T: Type>(
        &mut self,
        events: Events,
        name: &[u8],
        change: &mut dyn FnMut(&mut Draft<'_, T>),
    ) -> Outcome {
        let hint = self.lookahead.hint();
        let mut slot = self.slot(name);
        slot.bury_fields::<T>()?;
        slot.change(events, hint, true, change)
    }

    /// Gives a key a whole collection, whatever it held, or deletes it if that is empty. The collection must have been
    /// built in [`Self::arena`].
    pub fn store<T: Type>(&mut self, name: &[u8], value: Owned<T>, expiry: Expiry) -> Outcome {
        let (bytes, elements) = extent(value.view());
        self.check_size(name, bytes, elements)?;
        let replaced = self.find(name).map_or(0, Entry::memory);
        self.check_quota(name, bytes.saturating_sub(replaced))?;
        let (now, is_empty, mut slot) = (self.horizon, value.view().is_empty(), self.slot(name));
        let deadline = expiry.deadline();
        if is_empty || deadline.is_some_and(|deadline| deadline <= now) {
            slot.remove();
            return Ok(());
        }
        let lease = if slot.is_blessed() { Lease::Blessed } else { Lease::None };
        let (asked, stamp) = (store::Lifetime { deadline, lease }, slot.keys.recency.fresh());
        let (lifetime, value) = (slot.governed(asked, expiry.origin()), Collection::from(value));
        slot.put_collection(&Record { value: Value::Collection(value.contents()), lifetime, stamp, edited: false });
        if lifetime != asked {
            slot.journal_lifetime(lifetime);
        }
        Ok(())
    }

    /// Makes sure of room for a command that adds this many bytes of arguments to a collection.
    pub fn reserve_arguments(&mut self, bytes: usize) -> Outcome {
        if bytes > SMALL_WRITE { self.reserve_for(bytes, bytes) } else { Ok(()) }
    }

    /// Gives some time to each of the collections that a sweep has found due. Their shard must be locked.
    pub(super) fn tend_all(&mut self, keys: Vec<(Db, Vec<u8>)>) {
        let mut allowance = 4 * TENDED;
        for (db, name) in keys {
            let (before, limits) = (self.data(), self.limits);
            let most = if before > limits.overdraft { 0 } else { allowance.min(TENDED) };
            let mut slot = self.slot_in(db, &name);
            allowance -= match slot.entry().and_then(Entry::kind).filter(|_| most > 0) {
                Some(Kind::Hash) => slot.tend::<Hash>(most),
                Some(Kind::Sorted) => slot.tend::<Sorted>(most),
                Some(Kind::Stream) => slot.tend::<Stream>(most),
                _ => 0,
            };
            // Tending pages that are shared copies them. That must not outrun eviction.
            let after = slot.keys.data();
            let is_costly = after > limits.overdraft || after > before.max(limits.data);
            let earliest = if is_costly { slot.keys.now.plus(POSTPONED_MILLIS) } else { UnixMillis(0) };
            slot.shard().postponed_until = earliest.max(slot.shard().postponed_until);
            slot.remind(earliest);
        }
    }
}

impl Slot<'_, '_> {
    /// Removes a hash's dead fields, so that no handler need know of them. Where there are many, the command waits.
    #[inline(always)]
    fn bury_fields<T: Type>(&mut self) -> Outcome {
        if T::KIND == Kind::Hash && self.keys.may_have_dead_fields(self.shard) {
            return self.bury_fields_of_hash();
        }
        Ok(())
    }

    fn has_dead_fields(&self) -> bool {
        view_of(self.entry()).ok().and_then(Hash::due).is_some_and(|due| due < self.keys.horizon.0)
    }

    #[inline(never)]
    fn bury_fields_of_hash(&mut self) -> Outcome {
        if self.has_dead_fields() && self.keys.buries() {
            self.tend::<Hash>(if self.keys.in_transaction { usize::MAX } else { TENDED });
            if self.has_dead_fields() {
                return Err(Error::NotYet);
            }
        }
        Ok(())
    }

    #[cold]
    fn tend<T: Type>(&mut self, most: usize) -> usize {
        let now = self.keys.now.0;
        let events = Events((T::KIND == Kind::Hash).then_some(Event::Hexpired), None);
        self.keys.books.quill.is_tending = true;
        let count = self.change(events, Spot::NOWHERE, false, |draft| T::tend(draft, now, most)).unwrap_or(0);
        self.keys.books.quill.is_tending = false;
        self.keys.books.counters[Counter::ExpiredFields] += if T::KIND == Kind::Hash { count as u64 } else { 0 };
        count
    }

    /// Has the sweep come back when the collection falls due, but not before `earliest`.
    fn remind(&mut self, earliest: UnixMillis) {
        if let Some((place, due)) = self.place.zip(self.entry().and_then(Entry::due)) {
            self.remind_at(place, due.max(earliest));
        }
    }

    fn remind_at(&mut self, place: store::Place, due: UnixMillis) {
        let shard = self.keys.held.get_mut(self.shard);
        shard.store.remind(place, due);
        self.keys.books.settle(self.shard, shard);
    }

    pub(super) fn put_collection(&mut self, record: &Record<'_>) {
        let Value::Collection(contents) = record.value else { unreachable!("the record is a collection's") };
        let (db, key) = (self.db, self.key.bytes);
        self.write(record, 0);
        self.keys.engine.note_format(file_version_of(contents));
        self.changed(|_| Effect::Put { db, key, value: contents, lifetime: record.lifetime });
        self.remind(UnixMillis(0));
    }

    #[inline(always)]
    fn change<T: Type, R>(
        &mut self,
        events: Events,
        hint: Spot,
        is_use: bool,
        change: impl FnOnce(&mut Draft<'_, T>) -> R,
    ) -> Outcome<R> {
        let is_limited = self.keys.is_governed() && is_use && self.is_limited();
        let Keyspace { held, arena, scratch, books, .. } = &mut *self.keys;
        let shard = held.get_mut(self.shard);
        let is_observed = books.has_consumers(&shard.audience) | books.herald.is_on();
        let is_logged = books.quill.spells() | (T::KIND == Kind::Hash && books.herald.names_fields());
        let (mut log, mut breaks_watches) = (Vec::new(), self.place.is_none());
        let run = |subject: Subject<'_, T>| {
            let mut draft = Draft::new(subject, arena, hint, is_logged.then_some(&mut log));
            let result = change(&mut draft);
            breaks_watches |= draft.has_changed_items();
            (result, draft.changes(), draft.is_empty(), T::due(draft.view()))
        };
        let contents = self.place.map(|place| (place, shard.store.entry(place).collection()));
        let (result, changes, is_empty, due) = match contents {
            Some((place, Some(Contents::Paged(_)))) if !is_limited => {
                let old = shard.weigh(self.place, books);
                let outcome = shard.store.change_paged(place, |value| run(Subject::Paged(value)));
                let Some(outcome) = outcome else { return Err(Error::WrongType) };
                books.settle_pages(self.shard, shard);
                if let Some(old) = old {
                    shard.reweigh(self.db, self.key, old, self.place, books);
                }
                outcome
            }
            Some((_, contents)) if contents.map(Contents::kind) != Some(T::KIND) => return Err(Error::WrongType),
            _ => {
                // A packed collection is changed in a copy, and so is one whose change may be refused.
                if let Some((_, Some(Contents::Packed(_, bytes)))) = contents {
                    scratch.extend_from_slice(bytes);
                }
                let mut value = match contents {
                    Some((_, Some(paged @ Contents::Paged(_)))) => paged.view().unwrap_or_default().duplicate(),
                    _ => Owned::Packed(mem::take(scratch)),
                };
                let old = is_limited.then(|| extent(value.view()));
                let (result, changes, is_empty, due) = run(Subject::Owned(&mut value));
                if let Some(old) = old {
                    self.keys.check_growth(self.key.bytes, old, extent(value.view()))?;
                }
                self.write_back(value, changes > 0 && !is_empty);
                (result, changes, is_empty, due)
            }
        };
        if changes == 0 {
            if is_use {
                self.touch_as_read();
            }
        } else {
            self.keys.books.counters[Counter::Changes] += changes as u64;
            if is_observed {
                self.emit_edits(log, events, breaks_watches, is_use);
            }
            if is_empty {
                // Its items have been counted, and its going is no further change.
                let existed = self.remove();
                self.keys.books.counters[Counter::Changes] -= u64::from(existed);
            } else if is_use {
                self.touch();
                self.govern();
                self.keys.held.get(self.shard).lines.note_write(self.db, self.key, &mut self.keys.books.notes);
            }
        }
        if let Some((place, due)) = self.place.zip(due).filter(|_| is_use) {
            self.remind_at(place, UnixMillis(due));
        }
        // Arrays, field deadlines and producers' tokens take a later version of the file format.
        if T::KIND == Kind::Array || T::KIND != Kind::Sorted && due.is_some() {
            self.note_format();
        }
        Ok(result)
    }

    #[inline(never)]
    fn is_limited(&mut self) -> bool {
        self.keys.books.quill.flags.contains(Flags::ADDS_DATA) && self.keys.has_size_limit(self.key.bytes)
    }

    /// Follows a change that an older version of the file format may not be able to hold.
    #[inline(never)]
    pub fn note_format(&self) {
        if let Some(contents) = self.entry().and_then(Entry::collection) {
            self.keys.engine.note_format(file_version_of(contents));
        }
    }

    /// Ends the change of a collection that was packed or missing. It goes to the key if it is `wanted`.
    #[inline(always)]
    fn write_back<T: Type>(&mut self, value: Owned<T>, wanted: bool) {
        match value {
            Owned::Paged(paged) if wanted => self.replace_contents(Contents::Paged(&paged.into_paged())),
            Owned::Paged(_) => {}
            Owned::Packed(mut bytes) => {
                let (place, store) = (self.place, &mut self.shard().store);
                if wanted && !place.is_some_and(|place| store.overwrite(place, Some(T::KIND), &bytes, |stamp| stamp)) {
                    self.replace_contents(Contents::Packed(T::KIND, &bytes));
                }
                bytes.clear();
                self.keys.scratch = bytes;
            }
        }
    }

    /// Gives the key new contents, and leaves the rest of it as it is.
    #[inline(never)]
    fn replace_contents(&mut self, contents: Contents<'_>) {
        let fresh = || (Default::default(), self.keys.recency.fresh());
        let (lifetime, stamp) = self.entry().map_or_else(fresh, |entry| (entry.lifetime(), entry.stamp()));
        let len = if let Contents::Packed(_, bytes) = contents { bytes.len() } else { 0 };
        self.write(&Record { value: Value::Collection(contents), lifetime, stamp, edited: false }, len);
        self.keys.books.settle(self.shard, self.keys.held.get_mut(self.shard));
    }

    #[cold]
    fn emit_edits(&mut self, log: Vec<collections::Edit>, events: Events, breaks_watches: bool, is_commanded: bool) {
        let (audience, books) = (&mut self.keys.held.get_mut(self.shard).audience, &mut self.keys.books);
        if audience.is_present {
            if breaks_watches {
                audience.watchers.touch(self.db, self.key.bytes);
            }
            books.invalidate(audience, self.key.bytes, is_commanded);
        }
        // A collection that began and ended in one change has never been stored.
        let (birth, is_announcing) = (self.place.is_none().then_some(Event::New), books.herald.is_on());
        for event in birth.into_iter().chain(events.iter()).filter(|_| is_announcing) {
            books.announce_edits(event, self.db, self.key.bytes, &log);
        }
        if birth.is_some() {
            books.announce(Event::Del, self.db, self.key.bytes);
        }
        if !books.quill.spells() {
            return books.journal_call();
        }
        for edit in &log {
            books.journal(Effect::Edit { db: self.db, key: self.key.bytes, edit });
        }
    }
}
