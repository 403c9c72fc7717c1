//! Looking a key up ahead of time, in steps that each touch only memory that has already been fetched.

use super::{Place, Shard};
use crate::key::{Db, Hash, Key};
use crate::table::Slot;
use crate::time::UnixMillis;
use crate::value::Entry;
use pages::Address;

/// Where a key with some hash was, or that there was none. It may be kept after the shard's lock is released.
#[derive(Clone, Copy, Debug, Default)]
pub struct Guess {
    place: Place,
    db: Db,
    found: bool,
    /// No shard's version is zero, so the default guess never holds.
    version: u64,
}

impl Guess {
    #[inline]
    pub fn is_found(&self) -> bool {
        self.found
    }
}

/// For each of a few classes of hashes, the shard's version when a key of that class last appeared.
#[derive(Default)]
pub(super) struct Insertions([u64; 32]);

impl Insertions {
    #[inline(always)]
    fn class(&self, hash: Hash) -> usize {
        usize::from(hash.tag()) % self.0.len()
    }

    #[inline(always)]
    pub fn note(&mut self, hash: Hash, version: u64) {
        self.0[self.class(hash)] = version;
    }

    pub fn note_all(&mut self, version: u64) {
        self.0.fill(version);
    }
}

impl Shard {
    /// The first step: the key's home bucket, to be fetched.
    #[inline(always)]
    pub fn bucket_address(&self, db: Db, hash: Hash) -> Option<Address> {
        let segment = self.table(db)?.segment_at(hash.position());
        Some(Address::of(segment.bucket(segment.home(hash.position()))))
    }

    /// The second step: where the key probably is. `address` becomes what to fetch next: its entry, or else the part of
    /// the expiry index that adding it would change.
    #[inline(always)]
    pub fn guess(&self, db: Db, hash: Hash, guess: &mut Guess, address: &mut Address) {
        let Ok(table) = self.table_number(db) else { return };
        let (number, heap) = (self.tables[table].number_at(hash.position()), &self.entries.heap);
        let segment = &self.tables[table].segments[number];
        let found = segment.guess(hash, |other| heap.prefetch_head(other));
        (guess.db, guess.found, guess.version) = (db, found.is_some(), heap.version);
        if let Some((spot, handle)) = found {
            guess.place = Place { table: table as u16, slot: Slot { segment: number as u32, spot }, handle };
            *address = Address::of(heap.address(handle));
        } else if let Some(bound) = segment.home_bound(hash) {
            *address = bound;
        }
    }

    /// The entry that a guess found, unless it has moved. It may be another key's.
    #[inline(always)]
    pub fn guessed(&self, guess: &Guess) -> Option<Entry<'_>> {
        match guess.found {
            true if guess.version == self.entries.heap.version => Some(self.entry(guess.place)),
            true => self.revisit(guess.place),
            false => None,
        }
    }

    /// How large recent entries are, which tells how much of one is worth fetching before its header can be read.
    #[inline]
    pub fn typical_entry_size(&self) -> usize {
        self.entries.heap.typical_size()
    }

    #[inline]
    pub fn paged_count(&self) -> usize {
        self.entries.outside.paged.len()
    }

    /// The key's place, if it is alive and this shard's guess for its hash was right and still holds.
    #[inline(always)]
    pub fn confirm(&self, db: Db, key: Key<'_>, guess: &Guess, now: UnixMillis) -> Option<Place> {
        let holds = guess.version == self.entries.heap.version && guess.db == db && guess.found;
        debug_assert!(!holds || self.revisit(guess.place).is_some() && self.db_of(guess.place) == db);
        let entry = if holds { self.entry(guess.place) } else { return None };
        (pages::equal(key.bytes, entry.key()) && !entry.is_dead(now)).then_some(guess.place)
    }

    /// Whether this shard's guess was that there is no such key, and that still holds.
    #[inline(always)]
    pub fn confirm_absent(&self, db: Db, key: Key<'_>, guess: &Guess) -> bool {
        let last_insertion = || self.insertions.0[self.insertions.class(key.hash)].max(1);
        let holds = !guess.found && guess.db == db && last_insertion() <= guess.version;
        debug_assert!(!holds || self.find(db, key).is_none());
        holds
    }
}
