//! The one way to change a key.

use std::sync::Arc;

use collections::Collection;
use pages::{Blob, Text};
use store::shadow::Act;
use store::{Compressed, Db, Entry, Hash, Inflater, Key, Lease, Lifetime, Place, Record, Stamp, UnixMillis, Value};

use super::effect::{Cause, Effect};
use super::room::{KEY_OVERHEAD, SMALL_WRITE};
use super::terms::Origin;
use super::{Books, Keyspace, Shard};
use crate::error::{Error, Outcome};
use crate::events::Event;
use crate::stats::Counter;

/// The longest value that can be a lease.
pub(super) const MAX_LEASE_VALUE: usize = 256;
/// A lease with longer than this to live gives way when leases fill their share.
pub(super) const BRIEF_LEASE_MILLIS: i64 = 5 * 60 * 1000;

/// What a write does to a key's lifetime.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Expiry {
    Never,
    Keep,
    Timed {
        /// A time that has come already deletes the key.
        deadline: UnixMillis,
        /// It was given as a length of time.
        is_relative: bool,
        /// It is that of `SET … NX`, which makes a lease of a short value.
        is_lease: bool,
    },
}

impl Expiry {
    #[inline(always)]
    pub fn deadline(self) -> Option<UnixMillis> {
        if let Expiry::Timed { deadline, .. } = self { Some(deadline) } else { None }
    }

    #[inline(always)]
    pub fn is_timed(self) -> bool {
        self.deadline().is_some()
    }

    #[inline(always)]
    pub(super) fn origin(self) -> Origin {
        if let Expiry::Timed { is_relative: true, .. } = self { Origin::Relative } else { Origin::Other }
    }
}

enum Cargo {
    Bytes(Vec<u8>),
    Blob(Arc<Blob>),
    Compressed(Vec<u8>),
    Collection(Collection),
}

/// A key's contents, on their way to another key.
pub(crate) struct Parcel {
    cargo: Cargo,
    lifetime: Lifetime,
    stamp: Stamp,
    edited: bool,
}

/// A key that has been looked up, and may or may not exist. A dead one has been removed, if the command writes.
pub(crate) struct Slot<'a, 'k> {
    pub(super) keys: &'a mut Keyspace,
    pub(super) db: Db,
    pub(super) key: Key<'k>,
    pub(super) shard: usize,
    pub(super) place: Option<Place>,
}

/// An entry, with the means to read its string.
pub(crate) type Found<'a> = (Entry<'a>, &'a mut Inflater);

/// The string in an entry, if there is one.
#[inline(always)]
pub(crate) fn string_of<'a>(found: Option<Found<'a>>) -> Outcome<Option<Text<'a>>> {
    let Some((entry, inflater)) = found else { return Ok(None) };
    match entry.string(inflater) {
        None => Err(Error::WrongType),
        string => Ok(string),
    }
}

impl Keyspace {
    #[inline(always)]
    pub fn slot_in<'k>(&mut self, db: Db, name: &'k [u8]) -> Slot<'_, 'k> {
        let (key, shard, known) = self.locate(db, name);
        let place = match known {
            Some(place) => place,
            None => self.search(shard, db, key),
        };
        Slot { keys: self, db, key, shard, place }
    }

    /// Reads a key. It counts as a hit or a miss, and as a use.
    #[inline(always)]
    pub fn read(&mut self, name: &[u8]) -> Option<Entry<'_>> {
        self.read_fully(name).map(|(entry, _)| entry)
    }

    #[inline(always)]
    pub fn read_fully(&mut self, name: &[u8]) -> Option<Found<'_>> {
        let (key, shard, known) = self.locate(self.db, name);
        // Kept apart from the search, the common case reuses all that confirming has loaded.
        match known {
            Some(Some(place)) => Some(self.hit(shard, place, key.hash)),
            Some(None) => {
                self.miss(self.db, key);
                None
            }
            None => self.read_by_search(shard, key),
        }
    }

    #[inline(always)]
    pub fn read_string(&mut self, name: &[u8]) -> Outcome<Option<Text<'_>>> {
        string_of(self.read_fully(name))
    }

    #[inline(never)]
    fn read_by_search(&mut self, shard: usize, key: Key<'_>) -> Option<Found<'_>> {
        let Some(place) = self.search(shard, self.db, key) else {
            self.miss(self.db, key);
            return None;
        };
        Some(self.hit(shard, place, key.hash))
    }

    #[inline(always)]
    fn miss(&mut self, db: Db, key: Key<'_>) {
        self.books.counters[Counter::Misses] += 1;
        self.books.announce(Event::KeyMiss, db, key.bytes);
        if self.sampler.takes(key.hash) {
            self.note_sampled(db, key.hash, Act::Miss, None);
        }
    }

    #[inline(always)]
    fn hit(&mut self, shard: usize, place: Place, hash: Hash) -> Found<'_> {
        if self.sampler.takes(hash) {
            self.note_sampled(self.db, hash, Act::Hit, Some(place));
        }
        let restamp = |stamp| if self.reads_touch { self.recency.touched(stamp, &mut self.random) } else { stamp };
        let entry = self.held.get_mut(shard).store.restamp(place, restamp);
        self.books.counters[Counter::Hits] += 1;
        (entry, &mut self.inflater)
    }

    #[cold]
    #[inline(never)]
    fn note_sampled(&mut self, db: Db, hash: Hash, act: Act, place: Option<Place>) {
        let entry = place.map(|place| self.held.get(hash.shard(self.held.count())).store.entry(place));
        self.sampler.note(&self.engine.what_if, self.now, (db, hash), act, entry);
    }

    /// A key's hash and shard, and the outcome of searching for it if the lookahead still knows that.
    #[inline(always)]
    fn locate<'k>(&mut self, db: Db, name: &'k [u8]) -> (Key<'k>, usize, Option<Option<Place>>) {
        let Some(expected) = self.lookahead.take(name) else {
            let key = self.engine.hasher.key(name);
            return (key, key.hash.shard(self.held.count()), None);
        };
        let (key, shard) = (Key { bytes: name, hash: expected.hash }, usize::from(expected.shard));
        let store = &self.held.get(shard).store;
        match store.confirm(db, key, &expected.guess, self.horizon) {
            Some(place) => (key, shard, Some(Some(place))),
            None => (key, shard, store.confirm_absent(db, key, &expected.guess).then_some(None)),
        }
    }

    #[inline(always)]
    fn search(&mut self, shard: usize, db: Db, key: Key<'_>) -> Option<Place> {
        let store = &self.held.get(shard).store;
        let place = store.find(db, key)?;
        if store.entry(place).is_dead(self.horizon) {
            if self.buries() {
                self.remove(shard, place, key.hash, Cause::Expired);
            }
            return None;
        }
        Some(place)
    }

    #[inline(never)]
    fn remove(&mut self, number: usize, place: Place, hash: Hash, cause: Cause) {
        let shard = self.held.get_mut(number);
        shard.remove(place, hash, cause, &mut self.books);
        self.books.settle(number, shard);
    }

    #[inline]
    fn count_insertion(&mut self, bytes: usize) {
        self.until_tick -= bytes as isize;
        if self.until_tick < 0 {
            let data = self.data();
            self.until_tick = self.engine.clock.turn(&mut self.recency, data);
        }
    }

    fn lease_until(&self, deadline: UnixMillis) -> Lease {
        if deadline.since(self.now) > BRIEF_LEASE_MILLIS { Lease::Long } else { Lease::Brief }
    }

    /// Long leases do not stand in a brief one's way, as they are about to be revoked.
    pub(super) fn admit_lease(&mut self, deadline: UnixMillis, bytes: usize) -> Lease {
        let (usage, lease) = (self.usage(), self.lease_until(deadline));
        let taken = usage.brief_leases + if lease == Lease::Long { usage.long_leases } else { 0 };
        if taken + bytes as i64 <= self.limits.leases {
            return lease;
        }
        self.books.counters[Counter::RefusedLeases] += 1;
        Lease::None
    }
}

impl<'a> Slot<'a, '_> {
    #[inline(always)]
    pub(super) fn shard(&mut self) -> &mut Shard {
        self.keys.held.get_mut(self.shard)
    }

    #[inline(always)]
    pub fn exists(&self) -> bool {
        self.place.is_some()
    }

    #[inline(always)]
    pub fn entry(&self) -> Option<Entry<'_>> {
        Some(self.keys.held.get(self.shard).store.entry(self.place?))
    }

    #[inline(always)]
    pub fn string(&mut self) -> Outcome<Option<Text<'_>>> {
        let Some(place) = self.place else { return Ok(None) };
        string_of(Some((self.keys.held.get(self.shard).store.entry(place), &mut self.keys.inflater)))
    }

    #[inline(always)]
    pub fn string_len(&self) -> Outcome<Option<usize>> {
        self.entry().map(|entry| entry.string_len().ok_or(Error::WrongType)).transpose()
    }

    #[inline(always)]
    pub fn into_entry(self) -> Option<Entry<'a>> {
        Some(self.keys.held.get(self.shard).store.entry(self.place?))
    }

    /// Tells the shadow caches what has just been done, if the key is one of theirs.
    #[inline(always)]
    pub(super) fn sample(&mut self, act: Act) {
        if self.keys.sampler.takes(self.key.hash) {
            self.keys.note_sampled(self.db, self.key.hash, act, self.place);
        }
    }

    /// Counts a hit or a miss, for a write that also replies with the value.
    #[inline(always)]
    pub fn count_read(&mut self) {
        match self.place {
            Some(_) => {
                self.keys.books.counters[Counter::Hits] += 1;
                self.sample(Act::Peek);
            }
            None => self.keys.miss(self.db, self.key),
        }
    }

    /// Counts a use of the key, as every change to it does.
    #[inline(always)]
    pub fn touch(&mut self) {
        self.use_for(Act::Write);
    }

    #[inline(always)]
    fn use_for(&mut self, act: Act) {
        if let Some(place) = self.place {
            let Keyspace { held, recency, random, .. } = self.keys;
            held.get_mut(self.shard).store.restamp(place, |stamp| recency.touched(stamp, random));
            self.sample(act);
        }
    }

    /// Counts a use that changes nothing, unless the policy or the client says that those do not count.
    #[inline(always)]
    pub fn touch_as_read(&mut self) {
        if self.keys.reads_touch {
            self.use_for(Act::Use);
        }
    }

    /// Makes sure of room for the value to be `len` bytes long. The writing methods do so themselves; this is for a
    /// command that replies or changes something else first.
    #[inline(always)]
    pub fn reserve(&mut self, len: usize) -> Outcome {
        let size = self.key.bytes.len() + len;
        self.keys.check_size(self.key.bytes, len, 0)?;
        if size <= SMALL_WRITE {
            return Ok(());
        }
        self.keys.enter_quota(self.key.bytes, self.growth(len))?;
        self.keys.reserve_for(size, self.growth(len))
    }

    /// About how much the data would grow if the value became `len` bytes long.
    pub(super) fn growth(&self, len: usize) -> usize {
        let size = self.key.bytes.len() + len;
        match self.entry() {
            Some(entry) if entry.blob().is_some_and(|blob| blob.is_held_by_several_keys()) => {
                let charged = entry.memory().min(self.keys.charge_for(self.keys.shared()) as usize);
                (size + KEY_OVERHEAD).saturating_sub(charged)
            }
            Some(entry) => size.saturating_sub(entry.memory()),
            None => size + KEY_OVERHEAD,
        }
    }

    /// Gives the key a new value.
    #[inline(always)]
    pub fn set(&mut self, value: &[u8], expiry: Expiry) -> Outcome {
        if self.overwrite(value, expiry) { Ok(()) } else { self.rewrite(value, expiry) }
    }

    /// Gives the key a new value that is usually as long as the old, as a counter's is. It keeps its lifetime.
    #[inline(always)]
    pub fn update(mut self, value: &[u8]) -> Outcome {
        #[inline(never)]
        fn resize(slot: &mut Slot<'_, '_>, value: &[u8]) -> Outcome {
            slot.rewrite(value, Expiry::Keep)
        }
        if self.overwrite(value, Expiry::Keep) {
            return Ok(());
        }
        resize(&mut self.lend(), value)
    }

    /// Makes a write that changes neither the key's size nor its lifetime, and so nothing in the accounts. False means
    /// that this is no such write, or that a client may watch the key.
    #[inline(always)]
    pub(super) fn overwrite(&mut self, value: &[u8], expiry: Expiry) -> bool {
        #[inline(never)]
        fn journal(books: &mut Books, shard: &Shard, place: Place, db: Db, value: &[u8]) {
            let entry = shard.store.entry(place);
            books.journal(Effect::Set { db, key: entry.key(), value, lifetime: entry.lifetime(), is_new: false });
        }
        // Replayed writes are compressed too.
        if self.keys.books.matcher.governs && !Self::is_left_alone(self.keys, self.key.bytes, value.len()) {
            return false;
        }
        let Keyspace { held, recency, random, books, .. } = &mut *self.keys;
        let shard = held.get_mut(self.shard);
        let Some(place) = self.place.filter(|_| !shard.audience.is_present) else { return false };
        let written = (expiry == Expiry::Keep
            || expiry == Expiry::Never && shard.store.entry(place).deadline().is_none())
            && shard.store.overwrite(place, None, value, |stamp| recency.touched(stamp, random));
        books.counters[Counter::Changes] += u64::from(written);
        if books.quill.is_serving() && written {
            journal(books, shard, place, self.db, value);
        }
        if written {
            self.sample(Act::Write);
        }
        written
    }

    #[inline(always)]
    fn rewrite(&mut self, value: &[u8], expiry: Expiry) -> Outcome {
        if expiry.deadline().is_some_and(|deadline| deadline <= self.keys.horizon) {
            self.remove();
            return Ok(());
        }
        self.reserve(value.len())?;
        let old = self.entry().map(|entry| (entry.stamp(), entry.lifetime()));
        let stamp = match old {
            Some((stamp, _)) => self.keys.recency.touched(stamp, &mut self.keys.random),
            None => self.keys.recency.fresh(),
        };
        let asked = self.lifetime(old.map(|(_, lifetime)| lifetime).unwrap_or_default(), expiry, value.len());
        let lifetime = self.governed(asked, expiry.origin());
        self.put(&Record { value: Value::String(Text::Bytes(value)), lifetime, stamp, edited: false });
        if self.keys.is_governed() && lifetime != asked {
            self.journal_lifetime(lifetime);
        }
        Ok(())
    }

    #[inline(always)]
    fn lifetime(&mut self, old: Lifetime, expiry: Expiry, len: usize) -> Lifetime {
        let (deadline, lease) = match expiry {
            Expiry::Keep if old.is_blessed() => return old,
            _ if old.is_blessed() => return Lifetime { deadline: expiry.deadline(), ..old },
            Expiry::Never => return Lifetime::default(),
            Expiry::Keep => (old.deadline, old.lease),
            Expiry::Timed { deadline, .. } if len > MAX_LEASE_VALUE => (Some(deadline), Lease::None),
            Expiry::Timed { deadline, is_lease: true, .. } => {
                (Some(deadline), self.keys.admit_lease(deadline, self.key.bytes.len() + len))
            }
            Expiry::Timed { deadline, .. } if old.lease == Lease::None => (Some(deadline), Lease::None),
            Expiry::Timed { deadline, .. } => (Some(deadline), self.keys.lease_until(deadline)),
        };
        Lifetime { deadline, lease: if len > MAX_LEASE_VALUE { Lease::None } else { lease } }
    }

    /// Makes any change to the stored entry but its removal, and tells the shard's ledger.
    #[inline(always)]
    pub(super) fn alter<T>(&mut self, change: impl FnOnce(&mut store::Shard, Option<Place>) -> (Place, T)) -> T {
        let (shard, books) = (self.keys.held.get_mut(self.shard), &mut self.keys.books);
        let old = shard.weigh(self.place, books);
        let (place, result) = change(&mut shard.store, self.place);
        self.place = Some(place);
        if let Some(old) = old {
            shard.reweigh(self.db, self.key, old, self.place, books);
        }
        result
    }

    #[inline(always)]
    pub(super) fn write(&mut self, record: &Record<'_>, len: usize) {
        let (db, key, is_new) = (self.db, self.key, !self.exists());
        self.alter(
            #[inline(always)]
            |store, place| match place {
                Some(place) => (store.replace(place, key.bytes, record), ()),
                None => (store.insert(db, key, record), ()),
            },
        );
        if is_new {
            if self.keys.recency.is_adaptive() {
                self.keys.recall(self.shard, self.place.expect("it was inserted"), key.hash);
            }
            self.keys.count_insertion(key.bytes.len() + len + 1);
            self.announce(Event::New);
        }
    }

    #[inline(always)]
    fn put(&mut self, record: &Record<'_>) {
        match record.value {
            Value::String(text) => {
                let compresses = self.keys.compresses(self.key.bytes, text.len());
                self.put_string(record, text.bytes(), compresses);
            }
            // It stays so under any name, or renaming could multiply the data with no check for room.
            Value::Compressed(compressed) => {
                let original = self.keys.inflater.inflate(compressed).to_vec();
                self.put_string(record, &original, false);
            }
            Value::Collection(_) => self.put_collection(record),
        }
    }

    #[inline(always)]
    fn put_string(&mut self, record: &Record<'_>, value: &[u8], compresses: bool) {
        let (db, key, is_new) = (self.db, self.key.bytes, !self.exists());
        if compresses {
            self.write_compressed(record, value)
        } else {
            self.write(record, value.len())
        }
        self.changed(|_| Effect::Set { db, key, value, lifetime: record.lifetime, is_new });
    }

    /// Changes only the lifetime of a key, if it exists.
    pub fn expire(&mut self, expiry: Expiry) {
        let Some((old, len)) = self.entry().map(|entry| (entry.lifetime(), entry.string_len().unwrap_or(0))) else {
            return;
        };
        let lifetime = self.lifetime(old, expiry, len);
        if expiry != Expiry::Keep && lifetime.deadline.is_some_and(|deadline| deadline <= self.keys.horizon) {
            self.remove();
        } else {
            let lifetime =
                self.governed(lifetime, if expiry == Expiry::Never { Origin::Persisted } else { expiry.origin() });
            self.retime(lifetime);
            self.announce(if lifetime.deadline.is_some() { Event::Expire } else { Event::Persist });
        }
    }

    pub(super) fn retime(&mut self, lifetime: Lifetime) {
        let (db, key, place) = (self.db, self.key.bytes, self.place.expect("the key exists"));
        self.touch();
        self.alter(|store, _| (store.set_lifetime(place, lifetime), ()));
        self.changed(|_| Effect::Retime { db, key, lifetime });
    }

    /// Sets how recently or how often the key counts as used, if it exists.
    pub fn set_stamp(&mut self, stamp: Stamp) {
        if let Some(place) = self.place {
            self.shard().store.restamp(place, |_| stamp);
        }
    }

    /// Deletes the key, and returns whether it existed.
    #[inline]
    pub fn remove(&mut self) -> bool {
        let existed = self.remove_quietly();
        if existed {
            self.announce(Event::Del);
        }
        existed
    }

    #[inline]
    fn remove_quietly(&mut self) -> bool {
        let existed =
            self.place.take().map(|place| self.keys.remove(self.shard, place, self.key.hash, Cause::Deleted)).is_some();
        // A larger cache may have a key that this one has evicted.
        self.sample(Act::Delete);
        existed
    }

    /// Deletes the key and returns its contents. A large value is not copied.
    pub fn take(&mut self) -> Option<Parcel> {
        self.touch();
        let parcel = self.parcel();
        self.remove_quietly();
        parcel
    }

    /// The contents for a new key that is a copy of this one. A large value is shared.
    pub fn duplicate(&mut self) -> Option<Parcel> {
        self.touch_as_read();
        let parcel = self.parcel()?;
        let lease = if parcel.lifetime.is_blessed() { Lease::Blessed } else { Lease::None };
        let lifetime = Lifetime { lease, ..parcel.lifetime };
        Some(Parcel { lifetime, stamp: self.keys.recency.fresh(), ..parcel })
    }

    fn parcel(&self) -> Option<Parcel> {
        let entry = self.entry()?;
        let cargo = match entry.value() {
            Value::String(Text::Bytes(bytes)) => Cargo::Bytes(bytes.to_vec()),
            Value::String(Text::Blob(blob)) => Cargo::Blob(blob.clone()),
            Value::Compressed(compressed) => Cargo::Compressed(compressed.frame().to_vec()),
            Value::Collection(contents) => Cargo::Collection(contents.duplicate()),
        };
        Some(Parcel { cargo, lifetime: entry.lifetime(), stamp: entry.stamp(), edited: entry.is_edited() })
    }

    /// Replaces the key with another's contents.
    pub fn receive(&mut self, parcel: &Parcel) {
        let value = match &parcel.cargo {
            Cargo::Bytes(bytes) => Value::String(Text::Bytes(bytes)),
            Cargo::Blob(blob) => Value::String(Text::Blob(blob)),
            Cargo::Compressed(frame) => Value::Compressed(Compressed::from_frame(frame)),
            Cargo::Collection(collection) => Value::Collection(collection.contents()),
        };
        let was_blessed = self.is_blessed();
        self.put(&Record { value, lifetime: parcel.lifetime, stamp: parcel.stamp, edited: parcel.edited });
        self.journal_blessing(was_blessed);
        self.govern();
    }

    #[inline(always)]
    pub(super) fn changed<'s, 'e>(&'s mut self, effect: impl FnOnce(&'s store::Shard) -> Effect<'e>) {
        self.sample(Act::Write);
        let (shard, books) = (self.keys.held.get_mut(self.shard), &mut self.keys.books);
        books.counters[Counter::Changes] += 1;
        books.settle(self.shard, shard);
        shard.lines.note_write(self.db, self.key, &mut books.notes);
        if books.has_consumers(&shard.audience) {
            books.emit(&mut shard.audience, effect(&shard.store));
        }
    }
}
