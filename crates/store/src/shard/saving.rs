//! A shard's part in a snapshot.
//!
//! Beginning flips the shard's epoch, which makes every entry unsaved. A walk then saves them, and whatever changes or
//! removes an unsaved entry saves it first. Each goes to the sink exactly once, as it was at the beginning.
//!
//! Walking the heap reads memory in order, and so is faster than walking the tables. But an entry does not know its
//! database, so that serves only where there is one.

use super::upkeep::Garbage;
use super::{Place, Shard};
use crate::entries::Entries;
use crate::entry::EPOCH;
use crate::heap::Handle;
use crate::key::{Db, Position};
use crate::table::Table;
use crate::value::Entry;

/// The most entries of a chunk that one step saves. That takes about as long as a segment's.
const MAX_SAVED: usize = 8192;

/// Takes a shard's keys, dead ones too. It is dropped after the last.
pub trait Sink: Send {
    fn save(&mut self, db: Db, entry: Entry<'_>);

    /// Whether it would rather be given no more for now. Only the walk heeds this.
    fn is_full(&self) -> bool;
}

#[inline(always)]
pub(super) fn save_once(sink: &mut Option<Box<dyn Sink>>, table: &Table, entries: &mut Entries, handle: Handle) {
    if let (Some(sink), Some((db, _))) = (sink, table.saving)
        && entries.is_unsaved(entries.get(handle))
    {
        sink.save(db, entries.get(handle));
        entries.mark_saved(handle);
    }
}

/// Returns whether it got through them all.
fn save_until_full(sink: &mut Option<Box<dyn Sink>>, table: &Table, entries: &mut Entries, handles: &[Handle]) -> bool {
    for &handle in handles {
        if sink.as_ref().is_some_and(|sink| sink.is_full()) {
            return false;
        }
        save_once(sink, table, entries, handle);
    }
    true
}

impl Shard {
    /// The last snapshot must have ended, or the flip would make its unsaved entries look saved.
    pub fn begin_saving(&mut self, sink: Box<dyn Sink>) {
        assert!(self.sink.replace(sink).is_none(), "one snapshot at a time");
        self.entries.epoch ^= EPOCH;
        for table in self.tables.iter_mut().filter(|table| table.census.keys > 0) {
            table.saving = Some((table.db, Position(0)));
        }
        let is_one_table = self.databases().count() == 1 && !self.has_garbage();
        self.unsaved_chunks = is_one_table.then(|| self.entries.heap.chunk_numbers());
    }

    pub fn is_saving(&self) -> bool {
        self.sink.is_some()
    }

    /// Whether background work that would save more keys should wait.
    #[inline]
    pub fn is_sink_full(&self) -> bool {
        self.sink.as_ref().is_some_and(|sink| sink.is_full())
    }

    /// Saves a key now if it is unsaved. Every change does this first.
    #[inline(always)]
    pub fn preserve(&mut self, place: Place) {
        if self.sink.is_some() {
            self.save_at(place.table, place.handle);
        }
    }

    #[cold]
    #[inline(never)]
    fn save_at(&mut self, table: u16, handle: Handle) {
        save_once(&mut self.sink, &self.tables[usize::from(table)], &mut self.entries, handle);
    }

    /// Saves up to a chunk's or a segment's keys, or else ends the snapshot.
    pub fn save_some(&mut self) {
        let Some(table) = self.tables.iter_mut().find(|table| table.saving.is_some()) else {
            let is_unsaved = |garbage: &Garbage| matches!(garbage, Garbage::Entries(table) if table.saving.is_some());
            return if self.garbage.iter().any(is_unsaved) { self.collect() } else { self.sink = None };
        };
        let (sink, entries) = (&mut self.sink, &mut self.entries);
        if let Some(chunks) = &mut self.unsaved_chunks {
            let is_unsaved = |&handle: &Handle| entries.is_unsaved(entries.get(handle));
            let handles: Vec<_> = entries.heap.entries_of(chunks.start).filter(is_unsaved).take(MAX_SAVED).collect();
            if save_until_full(sink, table, entries, &handles) && handles.len() < MAX_SAVED {
                chunks.start += 1;
                table.saving.take_if(|_| chunks.start == chunks.end);
            }
            return;
        }
        let (db, position) = table.saving.expect("it was found by this");
        let segment = table.segment_at(position);
        let handles: Vec<_> = segment.handles(entries).map(|(_, handle)| handle).collect();
        if save_until_full(sink, table, entries, &handles) {
            table.saving = position.after_prefix(segment.depth).map(|next| (db, next));
        }
    }
}
