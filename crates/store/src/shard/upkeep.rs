//! A shard's background work. Every call does one step of some tens of microseconds.

use std::mem;
use std::sync::Arc;

use super::saving::save_once;
use super::{Place, Shard};
use crate::entries::Entries;
use crate::entry::{Lease, Lifetime};
use crate::key::{Db, Position};
use crate::recency::Recency;
use crate::table::{Slot, Table};
use crate::time::UnixMillis;
use crate::value::Entry;
use collections::Paged;
use pages::{Address, Span};
use pages::{Arena, Blob};

/// Spans or blobs dropped in one step.
const DROPS: usize = 64;
/// Compaction fetches the buckets of this many entries together.
const MOVES: usize = 64;

/// What a flush left to be freed.
pub(super) enum Garbage {
    /// A table whose entries are still in the shard's heap, among other databases'.
    Entries(Table),
    /// The parts of a shard that was flushed whole.
    Table(Table),
    Chunks(Box<dyn Iterator<Item = (Span, usize)> + Send>),
    Blobs(slab::IntoIter<Arc<Blob>>),
    Paged(slab::IntoIter<Paged>),
}

/// How far a pass of compaction over a shard's paged collections has come.
#[derive(Clone, Copy, Debug, Default)]
pub struct Relocation {
    pass: u64,
    /// The number of the collection, or `None` at the end.
    number: Option<usize>,
    position: usize,
}

/// How far a pass over all of a shard's segments has come.
#[derive(Clone, Copy, Debug, Default)]
pub struct Walk {
    db: Db,
    position: Position,
}

impl Shard {
    /// Removes some keys that are dead at `now`, showing each to `dying` first. Once [`Self::due`] is no longer before
    /// `cutoff`, which must not be after `now`, all that were dead at the cutoff are gone.
    ///
    /// Collections that are due are shown to `tending`. Each must be given to [`Self::remind`] if it is left due.
    pub fn expire(
        &mut self,
        cutoff: UnixMillis,
        now: UnixMillis,
        mut dying: impl FnMut(Db, Entry<'_>),
        mut tending: impl FnMut(Db, Entry<'_>),
    ) {
        if let Some(number) = self.tables.iter().position(|table| table.due < cutoff) {
            let mut sink = self.sink.take();
            self.change(number, |table, entries, hasher| {
                let (db, saving) = (table.db, table.saving);
                let dying = |entry: Entry<'_>, is_unsaved| {
                    if let (Some(sink), Some((saved_as, _)), true) = (&mut sink, saving, is_unsaved) {
                        sink.save(saved_as, entry);
                    }
                    dying(db, entry);
                };
                table.expire(cutoff, now, entries, hasher, dying, |entry| tending(db, entry));
            });
            self.sink = sink;
        }
        self.recount_due();
    }

    fn recount_due(&mut self) {
        self.due = self.tables.iter().map(|table| table.due).min().unwrap_or(UnixMillis::NEVER);
    }

    /// Empties one database, or all. The memory is freed by [`Self::collect`].
    pub fn flush(&mut self, db: Option<Db>) {
        let version = self.entries.heap.version + 1;
        let alone = self.databases().all(|(other, _)| db.is_none_or(|db| db == other));
        if alone {
            self.replace_ghosts(0);
            self.rolls.iter_mut().for_each(super::largest::Roll::clear);
        }
        if self.sink.is_some() {
            // The entries are saved one by one as they are freed.
            let flushed = self.tables.extract_if(.., |table| db.is_none_or(|db| db == table.db));
            self.garbage.extend(flushed.map(Garbage::Entries));
        } else if alone && !self.tables.is_empty() {
            let empty = Entries::new(self.entries.heap.pool().clone());
            let old = mem::replace(&mut self.entries, empty);
            self.entries.outside_bytes = old.outside_bytes;
            self.overhead += old.heap.live();
            let stranded =
                |garbage| if let Garbage::Entries(table) = garbage { Garbage::Table(table) } else { garbage };
            self.garbage = mem::take(&mut self.garbage).into_iter().map(stranded).collect();
            self.garbage.extend([
                Garbage::Chunks(Box::new(old.heap.into_chunks())),
                Garbage::Blobs(old.outside.blobs.into_iter()),
                Garbage::Paged(old.outside.paged.into_iter()),
            ]);
            self.garbage.extend(self.tables.drain(..).map(Garbage::Table));
        } else if let Some(Ok(number)) = db.map(|db| self.table_number(db)) {
            self.garbage.push(Garbage::Entries(self.tables.remove(number)));
        }
        self.entries.heap.version = version;
        self.recount_due();
    }

    pub fn has_garbage(&self) -> bool {
        !self.garbage.is_empty()
    }

    /// Flushed keys whose memory is not yet freed.
    pub fn garbage_keys(&self) -> usize {
        let keys = |garbage: &Garbage| match garbage {
            Garbage::Entries(table) | Garbage::Table(table) => table.census.keys,
            _ => 0,
        };
        self.garbage.iter().map(keys).sum()
    }

    /// Frees some of what flushes left.
    pub fn collect(&mut self) {
        let Some(garbage) = self.garbage.last_mut() else { return };
        let owns_entries = matches!(garbage, Garbage::Entries(_));
        let more = match garbage {
            Garbage::Entries(table) | Garbage::Table(table) => {
                self.overhead -= table.memory();
                for _ in 0..if owns_entries { 1 } else { DROPS } {
                    let Some(segment) = table.pop_segment() else { break };
                    table.census.keys -= usize::from(segment.len);
                    if owns_entries {
                        let handles: Vec<_> = segment.handles(&self.entries).collect();
                        for (_, handle) in handles {
                            save_once(&mut self.sink, table, &mut self.entries, handle);
                            self.entries.remove(handle);
                        }
                    }
                }
                let more = !table.segments.is_empty();
                self.overhead += if more { table.memory() } else { 0 };
                more
            }
            Garbage::Chunks(chunks) => chunks.take(DROPS).map(|(_, live)| self.overhead -= live).count() == DROPS,
            Garbage::Paged(paged) => {
                paged.take(DROPS).map(|_| self.entries.outside_bytes -= size_of::<Paged>() as i64).count() == DROPS
            }
            Garbage::Blobs(blobs) => {
                blobs.take(DROPS).map(|(_, blob)| self.entries.outside_bytes -= blob.release() as i64).count() == DROPS
            }
        };
        if !more {
            self.garbage.pop();
        }
    }

    /// Empties the most wasteful chunk, which takes up to half a millisecond, unless less than `least`/1024 of it is waste. False means
    /// that there was nothing to do.
    pub fn compact(&mut self, least: usize) -> bool {
        // The entries of a flushed table could not be moved, as no bucket that is searched refers to them.
        if self.has_garbage() {
            if self.is_sink_full() {
                return false;
            }
            self.collect();
            return true;
        }
        if self.entries.heap.trim_worst(least) {
            return true;
        }
        if !self.entries.heap.start_draining(least) {
            return false;
        }
        while !self.entries.heap.finish_draining() {
            self.move_some();
        }
        true
    }

    /// Moves some pages of collections, for the pass with this number. False means that this shard has finished it.
    pub fn relocate(&mut self, arena: &Arena, pass: u64, at: &mut Relocation) -> bool {
        if at.pass < pass {
            *at = Relocation { pass, number: Some(0), position: 0 };
        }
        let (paged, was_busy) = (&mut self.entries.outside.paged, at.number.is_some());
        for _ in 0..MOVES / 4 {
            let Some(number) = at.number else { break };
            let next = paged.get_mut(number).and_then(|paged| paged.relocate(arena, at.position));
            at.number = Some(number + usize::from(next.is_none())).filter(|&number| number < paged.capacity());
            at.position = next.unwrap_or(0);
        }
        was_busy
    }

    fn move_some(&mut self) {
        // An unsaved entry may land in a chunk that the snapshot has passed.
        self.unsaved_chunks = None;
        let hashed = |handle| (handle, self.hasher.key(self.entries.get(handle).key()).hash);
        let moving: Vec<_> = self.entries.heap.to_drain().take(MOVES).map(hashed).collect();
        let busiest = (0..self.tables.len()).max_by_key(|&number| self.tables[number].census.keys).unwrap_or(0);
        moving
            .iter()
            .filter_map(|&(_, hash)| self.bucket_address(self.tables[busiest].db, hash))
            .for_each(Address::prefetch);
        for (from, hash) in moving {
            let find = |number: usize| Some((number, self.tables[number].find(hash, |handle| handle == from)?.0));
            let (number, slot) = [busiest].into_iter().chain(0..self.tables.len()).find_map(find).expect("a referrer");
            self.tables[number].set_handle(slot, self.entries.heap.relocate(from));
        }
    }

    /// The table and segment where a walk stands, and the walk's next stop.
    fn stop(&self, walk: Walk) -> Option<(usize, usize, Option<Walk>)> {
        let (number, position) =
            self.table_number(walk.db).map_or_else(|next| (next, Position(0)), |n| (n, walk.position));
        let table = self.tables.get(number)?;
        let next = match position.after_prefix(table.segment_at(position).depth) {
            Some(position) => Some(Walk { db: table.db, position }),
            None => table.db.checked_add(1).map(|db| Walk { db, position: Position(0) }),
        };
        Some((number, table.number_at(position), next))
    }

    /// Respells one segment's stamps for a new era.
    pub fn age(&mut self, walk: Walk, recency: Recency) -> Option<Walk> {
        if self.age_ghosts(recency) {
            return Some(walk);
        }
        let (table, segment, next) = self.stop(walk)?;
        for (_, handle) in self.tables[table].segments[segment].handles(&self.entries).collect::<Vec<_>>() {
            self.entries.restamp(handle, |stamp| recency.aged(stamp));
        }
        next
    }

    /// In one segment, makes ordinary keys of the long leases that end after `horizon`, and brief leases of the rest.
    /// Shows each of the former to `revoked` first.
    pub fn review_leases(
        &mut self,
        walk: Walk,
        horizon: UnixMillis,
        mut revoked: impl FnMut(Db, Entry<'_>),
    ) -> Option<Walk> {
        let (table, number, next) = self.stop(walk).filter(|_| self.entries.long_lease_bytes > 0)?;
        let segment = &mut self.tables[table].segments[number];
        if mem::take(&mut segment.may_hold_long_leases) {
            let is_long = |&(_, handle): &_| self.entries.get(handle).lifetime().lease == Lease::Long;
            for (spot, handle) in segment.handles(&self.entries).filter(is_long).collect::<Vec<_>>() {
                let place = Place { table: table as u16, slot: Slot { segment: number as u32, spot }, handle };
                let deadline = self.entry(place).deadline();
                let lease = if deadline > Some(horizon) { Lease::None } else { Lease::Brief };
                if lease == Lease::None {
                    revoked(self.db_of(place), self.entry(place));
                }
                self.set_lifetime(place, Lifetime { deadline, lease });
            }
        }
        next
    }
}
