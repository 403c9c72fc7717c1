//! Streams. One that exists is always paged, and may have no entries.
//!
//! An entry is a row whose key is its id's milliseconds, and whose name is its sequence.

mod code;
mod entry;
mod groups;
mod producers;
mod progress;
mod queue;
mod references;
mod tables;
#[cfg(test)]
mod tests;

use std::ops::{Range, RangeInclusive};

use pages::{Account, Arena, BlobDraft, MAX_UNSHARED};

use self::code::{decode, encode};
use self::entry::Plan;
pub use self::entry::{FieldMark, Fields, StreamEntry, StreamId};
pub use self::groups::{Consumer, Group, Pending};
pub use self::producers::{Token, Tracking, Window};
use self::tables::{Table, Tables};
use crate::draft::word;
use crate::tree::{MAX_INLINE, Relocate, Row, Tree, relocate_some};
use crate::view::Form;
use crate::{Draft, End, Spot, Type, View};

/// The entries in a leaf, and in a batch of rough trimming. Redis's nodes hold as many.
const BATCH: usize = 100;
/// A batch of large entries is cut short at about this many bytes.
const BATCH_BYTES: usize = 8 * 1024;
/// Usual names outlive the entry that brought them, so long ones are not kept.
pub const MAX_USUAL: usize = 4 * 1024;

#[derive(Clone, Default)]
pub struct Stream {
    entries: Tree<2, BATCH>,
    tables: Tables,
    last_id: StreamId,
    entries_added: u64,
}

/// What a stream remembers of entries that may have gone.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct History {
    pub last_id: StreamId,
    pub entries_added: u64,
    /// Trimming does not count as deleting.
    pub max_deleted_id: StreamId,
}

#[inline(always)]
fn id_of(row: Row<'_, 2>) -> StreamId {
    let [sequence] = decode(row.name());
    StreamId { millis: row.key, sequence }
}

fn id_word(id: StreamId) -> Vec<u8> {
    id.text().to_vec()
}

impl Stream {
    fn seek(&self, id: StreamId) -> (Spot, Option<Row<'_, 2>>) {
        self.entries.seek(id.millis, &encode([id.sequence]))
    }

    fn set_max_deleted(&mut self, arena: &Arena, id: StreamId) {
        self.tables.put(arena, Table::DELETIONS, b"", &encode([id.millis, id.sequence]));
    }

    /// How to pack a new entry. One that is alone in its stream makes its names the usual ones.
    #[inline(always)]
    fn plan<'f>(&mut self, arena: &Arena, fields: impl Fields<'f>) -> Plan {
        let plan = Plan::of(fields.clone(), self.tables.usual_names());
        if !plan.is_usual
            && self.entries.is_empty()
            && let Some(names) = entry::pack_names(fields.clone(), MAX_USUAL)
        {
            self.tables.put(arena, Table::USUAL, b"", &names);
            return Plan::of(fields, &names);
        }
        plan
    }
}

impl Type for Stream {
    type Item<'a> = StreamEntry<'a>;

    #[inline(always)]
    fn items(view: View<'_, Stream>, ranks: Range<usize>, from: End) -> impl Iterator<Item = StreamEntry<'_>> {
        let (stream, usual) = (view.stream(), view.stream().tables.usual_names());
        stream.entries.rows(ranks, from).map(move |row| StreamEntry {
            id: id_of(row),
            packed: row.cells[1].text(),
            usual,
        })
    }

    #[inline(always)]
    fn len(&self) -> usize {
        self.entries.len()
    }

    #[inline(always)]
    fn is_empty(&self) -> bool {
        false
    }

    #[inline]
    fn memory(&self) -> usize {
        self.entries.memory() + self.tables.0.memory()
    }

    #[inline(always)]
    fn probe(&self, target: crate::Target<'_>) -> Option<crate::Probe<'_>> {
        self.entries.probe_end(target)
    }

    fn kept(&self) -> usize {
        self.entries.kept() + self.tables.0.kept()
    }

    fn freeze(&self) -> Stream {
        Stream { entries: self.entries.freeze(), tables: Tables(self.tables.0.freeze()), ..*self }
    }

    fn is_still(&self, frozen: &Stream) -> bool {
        self.entries.is_still(&frozen.entries)
            && self.tables.0.is_still(&frozen.tables.0)
            && (self.last_id, self.entries_added) == (frozen.last_id, frozen.entries_added)
    }

    fn relocate(&mut self, arena: &Arena, position: usize) -> Option<usize> {
        relocate_some([&mut self.entries as &mut dyn Relocate, &mut self.tables.0], arena, position)
    }

    #[inline(always)]
    fn due(view: View<'_, Stream>) -> Option<i64> {
        view.stream().tables.token_expiry()
    }

    fn tend(draft: &mut Draft<'_, Stream>, now: i64, most: usize) -> usize {
        draft.expire_tokens(now, most)
    }
}

impl<'a> View<'a, Stream> {
    #[inline(always)]
    fn stream(self) -> &'a Stream {
        static MISSING: Stream =
            Stream { entries: Tree::EMPTY, tables: Tables(Tree::EMPTY), last_id: StreamId::MIN, entries_added: 0 };
        if let Form::Paged(stream) = self.form { stream } else { &MISSING }
    }

    /// New entries must have greater ids.
    #[inline(always)]
    pub fn last_id(self) -> StreamId {
        self.stream().last_id
    }

    pub fn history(self) -> History {
        let &Stream { last_id, entries_added, ref tables, .. } = self.stream();
        let [millis, sequence] = decode(tables.get(Table::DELETIONS, b"").unwrap_or_default());
        History { last_id, entries_added, max_deleted_id: StreamId { millis, sequence } }
    }

    /// The id of the first entry or the last.
    pub fn outermost_id(self, end: End) -> Option<StreamId> {
        self.stream().entries.outermost(end).map(id_of)
    }

    pub fn get(self, id: StreamId) -> Option<StreamEntry<'a>> {
        let packed = self.stream().seek(id).1?.cells[1].text();
        Some(StreamEntry { id, packed, usual: self.stream().tables.usual_names() })
    }

    /// The number of entries with a lesser id.
    pub fn rank(self, id: StreamId) -> usize {
        self.stream().entries.rank(self.stream().seek(id).0)
    }

    /// The ranks of the entries with a greater id.
    pub fn after(self, id: StreamId) -> Range<usize> {
        let start = id.next().filter(|_| id < self.last_id()).map_or(self.len(), |next| self.rank(next));
        start..self.len()
    }

    pub fn between(self, ids: RangeInclusive<StreamId>) -> Range<usize> {
        let start = self.rank(*ids.start());
        start..self.after(*ids.end()).start.max(start)
    }

    /// How many of the `due` oldest entries a rough trim removes: whole batches, and no more than `limit`.
    #[inline]
    pub fn roughly(self, due: usize, limit: usize) -> usize {
        let (len, most) = (self.len(), due.min(limit));
        if most == len {
            return len;
        }
        let batch = (len * BATCH_BYTES / self.stream().entries.memory().max(1)).clamp(1, BATCH);
        if most < batch { 0 } else { most / batch * batch }
    }
}

impl Draft<'_, Stream> {
    /// This makes the stream exist.
    #[inline(always)]
    fn parts(&mut self) -> (&mut Stream, &Arena) {
        let arena = self.arena;
        (self.paged(|_, _, _| {}), arena)
    }

    /// Appends an entry, whose id must be greater than the last.
    #[inline(always)]
    pub fn add<'f>(&mut self, id: StreamId, fields: impl Fields<'f>) {
        let (stream, arena) = self.parts();
        debug_assert!(id > stream.last_id);
        let plan = stream.plan(arena, fields.clone());
        let (mut short, mut long, blob);
        let packed = if plan.len <= MAX_INLINE {
            short = [0; MAX_INLINE];
            plan.pack(fields.clone(), &mut short[..plan.len]);
            &short[..plan.len]
        } else if plan.len <= MAX_UNSHARED {
            long = vec![0; plan.len];
            plan.pack(fields.clone(), &mut long);
            &long[..]
        } else {
            let mut draft = BlobDraft::new(arena.pool(), plan.len, Account::Data);
            plan.pack(fields.clone(), draft.next(plan.len));
            blob = draft.finish();
            blob.bytes()
        };
        let sequence = encode([id.sequence]);
        stream.entries.push(arena, End::Back, &Row { key: id.millis, cells: [(*sequence).into(), packed.into()] });
        (stream.last_id, stream.entries_added) = (id, stream.entries_added.saturating_add(1));
        self.note(1, &["XADD"], || [id_word(id)].into_iter().chain(fields.flatten().map(Vec::from)).collect());
    }

    /// Returns whether there was such an entry.
    pub fn remove(&mut self, id: StreamId) -> bool {
        let (spot, Some(_)) = self.view().stream().seek(id) else { return false };
        let max_deleted_id = self.view().history().max_deleted_id.max(id);
        let (stream, arena) = self.parts();
        stream.entries.remove(arena, spot);
        stream.set_max_deleted(arena, max_deleted_id);
        self.note(1, &["XDEL"], || vec![id_word(id)]);
        true
    }

    /// Removes up to `count` of the oldest entries, in a time that does not depend on their number.
    #[inline]
    pub fn trim(&mut self, count: usize) {
        let (len, count) = (self.len(), count.min(self.len()));
        if count > 0 {
            let (stream, arena) = self.parts();
            stream.entries.remove_range(arena, 0..count);
            self.note(count, &["XTRIM"], || vec![b"MAXLEN".into(), word(len - count)]);
        }
    }

    /// The last id must be no less than any entry's, and no fewer entries can have been added than there are.
    pub fn set_history(&mut self, History { last_id, entries_added, max_deleted_id }: History) {
        let is_news = self.view().history().max_deleted_id != max_deleted_id;
        let (stream, arena) = self.parts();
        (stream.last_id, stream.entries_added) = (last_id, entries_added);
        if is_news {
            stream.set_max_deleted(arena, max_deleted_id);
        }
        self.note(1, &["XSETID"], || {
            let (added, deleted) = (word(entries_added), id_word(max_deleted_id));
            vec![id_word(last_id), b"ENTRIESADDED".into(), added, b"MAXDELETEDID".into(), deleted]
        });
    }
}
