//! How far through its stream a group is.
//!
//! Clients see these figures, and see when they are unknown, so they follow Redis's rules and not the tree's ranks.

use super::{Group, History, Stream, StreamId, count_on};
use crate::{End, View};

/// What the rules need to know of a stream.
pub(super) struct Extent {
    history: History,
    len: u64,
    first_id: StreamId,
}

impl Extent {
    pub fn of(view: View<'_, Stream>) -> Extent {
        let first_id = view.outermost_id(End::Front).unwrap_or_default();
        Extent { history: view.history(), len: view.len() as u64, first_id }
    }

    fn has_gap_from(&self, id: StreamId) -> bool {
        self.history.max_deleted_id >= id.max(StreamId { millis: 0, sequence: 1 })
    }

    /// How many entries were ever added up to this id, if that can be told.
    fn added_through(&self, id: StreamId) -> Option<u64> {
        let History { last_id, entries_added, max_deleted_id } = self.history;
        if entries_added == 0 || self.len == 0 && id <= last_id {
            return Some(entries_added);
        }
        if id != StreamId::MIN && id < max_deleted_id || id > last_id {
            return None;
        }
        if id == last_id {
            return Some(entries_added);
        }
        let gone = entries_added.saturating_sub(self.len);
        (id <= self.first_id && !self.has_gap_from(self.first_id)).then(|| gone + u64::from(id == self.first_id))
    }

    /// Moves a group on by `count` entries, to the one with this id. A count that is not known can become so at the
    /// stream's first entry, so a group must reach that by a step of its own.
    pub fn advance(&self, group: &mut Group<'_>, count: usize, id: StreamId) {
        let can_count = group.last_id >= self.first_id && !self.has_gap_from(group.last_id);
        let counted = group.entries_read.filter(|_| can_count).map(|read| count_on(read, count as u64));
        (group.last_id, group.entries_read) = (id, counted.or_else(|| self.added_through(id)));
    }
}

impl View<'_, Stream> {
    /// How many entries a group has yet to read, if that can be told. Counts set by hand can make it negative.
    pub fn lag(self, group: &Group<'_>) -> Option<i64> {
        let extent = Extent::of(self);
        if extent.len == 0 || group.last_id.max(extent.history.max_deleted_id) < extent.first_id {
            return Some(extent.len as i64);
        }
        let counted = group.entries_read.filter(|_| !extent.has_gap_from(group.last_id));
        Some(extent.history.entries_added.wrapping_sub(counted.or_else(|| extent.added_through(group.last_id))?) as i64)
    }
}
