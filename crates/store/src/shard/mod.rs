//! A shard: a table for each database in use, over one heap.

mod ghosts;
mod guess;
mod largest;
mod sampling;
mod saving;
#[cfg(test)]
mod tests;
mod upkeep;

use std::ops::Range;
use std::sync::Arc;

use collections::{Contents, Kind, Type};

pub use self::guess::Guess;
use self::guess::Insertions;
use self::largest::Roll;
pub use self::largest::{Measure, Pass};
pub use self::sampling::Sample;
pub use self::saving::Sink;
use self::upkeep::Garbage;
pub use self::upkeep::{Relocation, Walk};
use crate::adaptive::Ghosts;
use crate::entries::Entries;
use crate::entry::{self, Lifetime};
use crate::heap::Handle;
use crate::key::{Db, Hash, Hasher, Key, Position};
use crate::recency::Stamp;
pub use crate::table::Census;
use crate::table::{Slot, Table};
use crate::time::UnixMillis;
use crate::value::{Entry, Record, Value};
use pages::{Pool, Text};

/// In a table so sparse that its segments are about to merge.
const MOST_TABLE_BYTES_PER_KEY: usize = 20;

/// Where a key is. It holds until the shard is next changed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Place {
    table: u16,
    slot: Slot,
    handle: Handle,
}

/// Bytes that a shard adds to the keyspace's accounts. Only the sum over all shards has meaning, since a large value
/// can be shared between them.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Usage {
    /// Entries, tables and large strings, those of flushed databases that are not yet freed among them.
    pub data: i64,
    /// What `data` leaves out of the values' full sizes: their pages, and large strings that another key pays for.
    pub uncounted: i64,
    pub brief_leases: i64,
    pub long_leases: i64,
}

pub struct Shard {
    /// In order of database.
    tables: Vec<Table>,
    entries: Entries,
    hasher: Hasher,
    /// The memory of tables, of ghosts, and of heaps that are garbage.
    overhead: usize,
    due: UnixMillis,
    garbage: Vec<Garbage>,
    insertions: Insertions,
    ghosts: Ghosts,
    /// By measure.
    rolls: [Roll; 2],
    /// Present while a snapshot is being taken.
    sink: Option<Box<dyn Sink>>,
    /// While the snapshot walks the heap: the chunks that hold all that is unsaved.
    unsaved_chunks: Option<Range<usize>>,
}

impl Shard {
    /// The most data that a shard should be given: half of what its handles can address.
    pub const CAPACITY: u64 = 2 << 30;

    /// What a database that has been used keeps here when its last key has gone.
    pub const EMPTY_TABLE_BYTES: usize = size_of::<Table>() + 2 * pages::CACHE_LINE;

    pub fn new(pool: Arc<Pool>, hasher: Hasher) -> Shard {
        let entries = Entries::new(pool);
        Shard {
            tables: Vec::new(),
            entries,
            hasher,
            overhead: 0,
            due: UnixMillis::NEVER,
            garbage: Vec::new(),
            insertions: Insertions::default(),
            ghosts: Ghosts::default(),
            rolls: Default::default(),
            sink: None,
            unsaved_chunks: None,
        }
    }

    #[inline]
    pub fn usage(&self) -> Usage {
        Usage {
            data: self.entry_bytes() + self.overhead as i64,
            uncounted: self.entries.outside_in_full - self.entries.outside_bytes,
            brief_leases: self.entries.brief_lease_bytes,
            long_leases: self.entries.long_lease_bytes,
        }
    }

    #[inline(always)]
    fn entry_bytes(&self) -> i64 {
        self.entries.heap.live() as i64 + self.entries.outside_bytes
    }

    /// The part of the data that is tables, with that of the ghosts.
    pub fn table_bytes(&self) -> usize {
        self.tables.iter().map(Table::memory).sum::<usize>() + self.ghosts.memory()
    }

    /// No more than this is freed by removing every key that has a deadline and is not blessed.
    pub fn volatile_bytes(&self) -> usize {
        let in_table = |table: &Table| table.memory().min(table.census.volatile * MOST_TABLE_BYTES_PER_KEY);
        self.entries.volatile_bytes + self.tables.iter().map(in_table).sum::<usize>()
    }

    /// A large value counts for each blessed key that holds it.
    pub fn blessed_bytes(&self) -> usize {
        self.entries.blessed_bytes
    }

    /// No key is dead until after this time.
    #[inline]
    pub fn due(&self) -> UnixMillis {
        self.due
    }

    pub fn census(&self, db: Db) -> Census {
        self.table(db).map(|table| table.census).unwrap_or_default()
    }

    /// The databases that have keys here.
    pub fn databases(&self) -> impl Iterator<Item = (Db, Census)> {
        self.tables.iter().filter(|table| table.census.keys > 0).map(|table| (table.db, table.census))
    }

    #[inline(always)]
    fn table_number(&self, db: Db) -> Result<usize, usize> {
        match self.tables.first() {
            Some(first) if first.db == db => Ok(0),
            _ => self.tables.binary_search_by_key(&db, |table| table.db),
        }
    }

    #[inline(always)]
    fn table(&self, db: Db) -> Option<&Table> {
        self.tables.get(self.table_number(db).ok()?)
    }

    /// Finds a key, dead or alive.
    #[inline(always)]
    pub fn find(&self, db: Db, key: Key<'_>) -> Option<Place> {
        let table = self.table_number(db).ok()?;
        let (slot, handle) = self.tables[table].find(
            key.hash,
            #[inline(always)]
            |handle| pages::equal(key.bytes, self.entries.get(handle).key()),
        )?;
        Some(Place { table: table as u16, slot, handle })
    }

    pub fn find_by_hash(&self, db: Db, hash: Hash) -> Option<Place> {
        let table = self.table_number(db).ok()?;
        let (slot, handle) =
            self.tables[table].find(hash, |handle| self.hasher.key(self.entries.get(handle).key()).hash == hash)?;
        Some(Place { table: table as u16, slot, handle })
    }

    #[inline(always)]
    pub fn entry(&self, place: Place) -> Entry<'_> {
        self.entries.get(place.handle)
    }

    #[inline]
    pub fn db_of(&self, place: Place) -> Db {
        self.tables[usize::from(place.table)].db
    }

    /// Changes an entry's stamp, and returns the entry.
    #[inline(always)]
    pub fn restamp(&mut self, place: Place, change: impl FnOnce(Stamp) -> Stamp) -> Entry<'_> {
        self.entries.restamp(place.handle, change)
    }

    /// Adds a key that is not there.
    #[inline(always)]
    pub fn insert(&mut self, db: Db, key: Key<'_>, record: &Record<'_>) -> Place {
        let table = self.table_number(db).unwrap_or_else(|number| {
            self.tables.reserve_exact(1);
            self.tables.insert(number, Table::new(db, &self.entries));
            self.overhead += self.tables[number].memory();
            number
        });
        let before = self.entries.heap.live();
        let handle = self.entries.put(None, key.bytes, record);
        let size = self.entries.heap.live() - before;
        self.insertions.note(key.hash, self.entries.heap.version);
        let slot = self
            .change(table, |table, entries, hasher| table.insert(key.hash, handle, record.lifetime, entries, hasher));
        let place = Place { table: table as u16, slot, handle };
        match record.value {
            // It all lies in the heap, which spares a look at the entry.
            Value::String(Text::Bytes(value)) if size > key.bytes.len() + value.len() => {
                self.resized(place, Measure::Bytes, 0, size + Entry::LANE)
            }
            _ => self.grown(place, i64::MAX),
        }
        if let Value::Collection(contents) = record.value {
            self.resized(place, Measure::Elements, 0, contents.len());
        }
        place
    }

    /// Replaces a small value by one of the same kind and length, and changes the stamp. False means that it is no such value,
    /// or that a snapshot may need the old one.
    #[inline(always)]
    pub fn overwrite(
        &mut self,
        place: Place,
        kind: Option<Kind>,
        value: &[u8],
        restamp: impl FnOnce(Stamp) -> Stamp,
    ) -> bool {
        // A collection of the same length may have more elements.
        let new = kind
            .map(|kind| Contents::Packed(kind, value).len())
            .filter(|&new| self.passes_gate(Measure::Elements, new));
        let counts = new.map(|new| (Measure::Elements.of(self.entry(place)), new));
        let is_done =
            self.sink.is_none() && entry::overwrite(self.entries.heap.block_mut(place.handle), kind, value, restamp);
        if let Some((old, new)) = counts.filter(|_| is_done) {
            self.resized(place, Measure::Elements, old, new);
        }
        is_done
    }

    /// Gives the `key` that is at `place` a new record.
    #[inline(always)]
    pub fn replace(&mut self, place: Place, key: &[u8], record: &Record<'_>) -> Place {
        self.preserve(place);
        let (old, before) = (self.entry(place).lifetime(), self.entry_bytes());
        let counts = match record.value {
            Value::Collection(contents) => Some((Measure::Elements.of(self.entry(place)), contents.len())),
            _ => None,
        };
        let handle = self.entries.put(Some(place.handle), key, record);
        let place = self.rewritten(place, handle, old, record.lifetime);
        // What is shared or paged adds nothing to this shard's own count.
        let is_own = !matches!(record.value, Value::String(Text::Blob(_)) | Value::Collection(Contents::Paged(_)));
        self.grown(place, if is_own { self.entry_bytes() - before } else { i64::MAX });
        if let Some((old, new)) = counts {
            self.resized(place, Measure::Elements, old, new);
        }
        place
    }

    pub fn set_lifetime(&mut self, place: Place, lifetime: Lifetime) -> Place {
        self.preserve(place);
        let (old, before) = (self.entry(place).lifetime(), self.entry_bytes());
        let handle = self.entries.set_lifetime(place.handle, lifetime);
        let place = self.rewritten(place, handle, old, lifetime);
        self.grown(place, self.entry_bytes() - before);
        place
    }

    /// The key must hold a paged collection. `None` means that it is of another type.
    #[inline(always)]
    pub fn change_paged<T: Type, R>(&mut self, place: Place, change: impl FnOnce(&mut T) -> R) -> Option<R> {
        self.preserve(place);
        let gates = (self.gate(Measure::Bytes), self.gate(Measure::Elements));
        let (result, sizes) = self.entries.change_paged(
            place.handle,
            #[inline(always)]
            |paged| {
                let value = T::of_mut(paged)?;
                let (old, result) = ((value.memory(), value.len()), change(value));
                // One that was past both gates is on both rolls.
                let is_enrolled = old.0 > gates.0 && old.1 > gates.1;
                Some((result, if is_enrolled { None } else { Some([old, (value.memory(), value.len())]) }))
            },
        )?;
        if let Some([old, new]) = sizes {
            self.grown(place, new.0 as i64 - old.0 as i64);
            self.resized(place, Measure::Elements, old.1, new.1);
        }
        Some(result)
    }

    /// Has [`Self::expire`] show a key's collection once this time has passed. It must follow every write that leaves
    /// a collection due.
    #[inline]
    pub fn remind(&mut self, place: Place, due: UnixMillis) {
        self.change(place.table.into(), |table, _, _| table.remind(place.slot, due));
    }

    /// The string for changing in place, padded with zeros to `len` bytes if it is shorter. It must not be compressed.
    pub fn edit(&mut self, place: Place, len: usize) -> (Place, &mut [u8]) {
        self.preserve(place);
        let before = self.entry_bytes();
        let handle = self.entries.prepare_edit(place.handle, len);
        self.tables[usize::from(place.table)].set_handle(place.slot, handle);
        self.grown(Place { handle, ..place }, self.entry_bytes() - before);
        (Place { handle, ..place }, self.entries.value_mut(handle))
    }

    #[inline(always)]
    fn rewritten(&mut self, place: Place, handle: Handle, old: Lifetime, new: Lifetime) -> Place {
        if handle != place.handle {
            self.tables[usize::from(place.table)].set_handle(place.slot, handle);
        }
        if old != new {
            self.change(place.table.into(), |table, _, _| table.set_lifetime(place.slot, old, new));
        }
        Place { handle, ..place }
    }

    #[inline]
    pub fn remove(&mut self, place: Place, hash: Hash) {
        self.preserve(place);
        self.change(place.table.into(), |table, entries, hasher| {
            table.remove(place.slot, place.handle, hash, entries, hasher);
        });
    }

    /// Changes a table, and keeps the shard's totals true.
    #[inline(always)]
    fn change<T>(&mut self, table: usize, change: impl FnOnce(&mut Table, &mut Entries, &Hasher) -> T) -> T {
        let table = &mut self.tables[table];
        self.overhead -= table.memory();
        let result = change(table, &mut self.entries, &self.hasher);
        self.overhead += table.memory();
        self.due = self.due.min(table.due);
        result
    }

    /// Shows a few keys from position `from` on, dead ones too, and returns where to go on. However the shard changes
    /// between calls, a key that is there throughout is shown exactly once.
    pub fn scan<'a>(&'a self, db: Db, from: Position, visit: impl FnMut(Entry<'a>)) -> Option<Position> {
        self.table(db)?.scan(from, &self.entries, &self.hasher, visit)
    }

    pub fn swap_databases(&mut self, a: Db, b: Db) {
        self.entries.heap.version += 1;
        self.insertions.note_all(self.entries.heap.version);
        self.rolls.iter_mut().for_each(Roll::end_passes);
        for table in self.tables.iter_mut().filter(|table| table.db == a || table.db == b) {
            table.db = if table.db == a { b } else { a };
        }
        self.tables.sort_by_key(|table| table.db);
    }
}
