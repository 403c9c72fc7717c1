//! An array as a ring, whose cursor wraps round at a size that each write states.

use std::ops::Range;

use pages::{Arena, Page};

use super::{Array, stored, unpack};
use crate::bisect::bisect;
use crate::draft::word;
use crate::{Draft, End, Owned, Subject, View};

/// What an element counts for beyond the bytes that are copied.
const ELEMENT_COST: usize = 64;

/// Lays a ring out for a new size: its latest elements, as far back as the first gap, go to index zero on.
pub struct Relay {
    /// The ranks that are still to be copied, the older first.
    left: [Range<usize>; 2],
    laid: Owned<Array>,
    copied: usize,
}

impl Relay {
    /// `None` if the ring can stay as it lies: it fits the size, and has not wrapped round short of it.
    #[inline]
    pub fn plan(ring: View<'_, Array>, size: u64) -> Option<Relay> {
        let (extent, cursor) = (ring.extent(), ring.cursor());
        if size == extent || size > extent && !(1..extent).contains(&cursor) {
            return None;
        }
        let run_before = |end: u64, most: u64| {
            let rank = ring.rank_of(end);
            let is_unbroken = |len: usize| rank - ring.rank_of(end - len as u64) == len;
            rank + 1 - bisect(1..most.min(rank as u64) as usize + 1, is_unbroken)..rank
        };
        let (end, most) = (cursor.checked_sub(1).map_or(extent, |latest| latest % extent + 1), size.min(extent));
        let newer = run_before(end, most);
        let older = if newer.len() as u64 == end { run_before(extent, most - end) } else { 0..0 };
        Some(Relay { left: [older, newer], laid: Owned::default(), copied: 0 })
    }

    /// The number of elements that are still to be copied.
    pub fn left(&self) -> usize {
        self.left[0].len() + self.left[1].len()
    }

    /// No more than the bytes that it has added to the data. Long values are shared with the old ring.
    pub fn copied(&self) -> usize {
        self.copied
    }

    /// Copies about `fuel` bytes' worth from the ring that was planned for. Returns whether that was the last.
    pub fn step(&mut self, ring: View<'_, Array>, arena: &Arena, mut fuel: usize) -> bool {
        let mut laid = self.laid.draft(arena);
        for ranks in &mut self.left {
            for (_, value) in stored(ring, ranks.clone(), End::Front) {
                if fuel == 0 {
                    return false;
                }
                laid.put_stored(laid.len() as u64, value);
                let bytes = value.inline().map_or(Page::CHILD, <[u8]>::len);
                fuel = fuel.saturating_sub(ELEMENT_COST + bytes);
                (ranks.start, self.copied) = (ranks.start + 1, self.copied + bytes);
            }
        }
        true
    }
}

impl Draft<'_, Array> {
    /// Writes one value or more at the cursor, wrapping round at `size`, and returns the index of the last. A ring
    /// that has to be laid out anew takes the `relay` that was planned for it, or else does that work at once.
    #[inline]
    pub fn ring<'v>(&mut self, size: u64, values: impl Iterator<Item = &'v [u8]> + Clone, relay: Option<Relay>) -> u64 {
        let (mut cursor, mut count) = (self.view().cursor(), 0);
        if let Some(mut relay) = relay.or_else(|| Relay::plan(self.view(), size)) {
            relay.step(self.view(), self.arena, usize::MAX);
            cursor = relay.laid.view().len() as u64;
            match (&mut self.value, relay.laid) {
                (Subject::Owned(owned), laid) => **owned = laid,
                (Subject::Paged(array), Owned::Paged(laid)) => **array = laid,
                (Subject::Paged(array), laid) => {
                    **array = Array::default();
                    unpack(laid.view(), array, self.arena);
                }
            }
        }
        for value in values.clone() {
            self.put(cursor % size, value);
            (cursor, count) = (cursor % size + 1, count + 1);
        }
        self.put_cursor(cursor);
        self.note(count, &["ARRING"], || [word(size)].into_iter().chain(values.map(Vec::from)).collect());
        cursor - 1
    }
}
