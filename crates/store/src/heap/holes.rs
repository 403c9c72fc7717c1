//! The free blocks between entries. A hole gives its size at both ends, so that either neighbour can merge with it.
//!
//! ```text
//! 16 bytes or more  | HOLE | size:3 | next:4 | previous:4 | ... | size:3 | HOLE |
//! smaller           | HOLE + size | ... | HOLE + size |
//! ```
//!
//! No entry fits the smaller kind, so it is in no list.

use super::bins::bin_of;
use super::{Handle, Heap};
use crate::entry::{AFTER_HOLE, HOLE, MIN_SIZE};

const NEXT: usize = 4;
const PREVIOUS: usize = 8;

/// Below this size, what a loosely fitting entry leaves of a hole is too small to be of use to anybody.
const PICKY_BELOW: usize = 256;

#[inline]
fn word(bytes: &[u8], at: usize) -> u32 {
    u32::from_le_bytes(*bytes[at..].first_chunk().expect("a word inside the hole"))
}

/// The size of the hole that starts `block`.
#[inline]
pub(super) fn size(block: &[u8]) -> usize {
    if block[0] == HOLE { word(block, 0) as usize >> 8 } else { usize::from(block[0] & !HOLE) }
}

/// The size of the hole that ends `bytes`.
#[inline]
pub(super) fn size_before(bytes: &[u8]) -> usize {
    let last = bytes[bytes.len() - 1];
    if last == HOLE { word(bytes, bytes.len() - 4) as usize & 0xff_ffff } else { usize::from(last & !HOLE) }
}

#[inline]
pub(super) fn mark(block: &mut [u8], size: usize) {
    if size < MIN_SIZE {
        block[0] = HOLE | size as u8;
        block[size - 1] = block[0];
    } else {
        block[..4].copy_from_slice(&((size as u32) << 8 | u32::from(HOLE)).to_le_bytes());
        block[size - 4..size].copy_from_slice(&(size as u32 | u32::from(HOLE) << 24).to_le_bytes());
    }
}

impl Heap {
    #[inline]
    fn set_link(&mut self, hole: Handle, link: usize, to: Handle) {
        if hole != Handle::NONE {
            self.block_mut(hole)[link..link + 4].copy_from_slice(&to.0.to_le_bytes());
        }
    }

    #[inline]
    pub(super) fn make_hole(&mut self, hole: Handle, size: usize) {
        mark(self.block_mut(hole), size);
        if size >= MIN_SIZE {
            let bin = bin_of(size);
            let next = self.bins.head(bin);
            self.set_link(hole, NEXT, next);
            self.set_link(next, PREVIOUS, hole);
            self.bins.set_head(bin, hole);
        }
    }

    /// Takes a hole of `size` bytes out of its list, if it is large enough to be in one.
    #[inline]
    pub(super) fn unlink(&mut self, hole: Handle, size: usize) {
        if size < MIN_SIZE {
            return;
        }
        let (bin, block) = (bin_of(size), self.block(hole));
        let (next, previous) = (Handle(word(block, NEXT)), Handle(word(block, PREVIOUS)));
        if self.bins.head(bin) == hole {
            // A head's link back is never read, which spares a write to a cold cache line here.
            self.bins.set_head(bin, next);
        } else {
            self.set_link(previous, NEXT, next);
            self.set_link(next, PREVIOUS, previous);
        }
    }

    /// The first hole from `bin` on, and its size.
    #[inline(always)]
    fn first_hole(&self, bin: usize) -> Option<(Handle, usize)> {
        let hole = self.bins.head(self.bins.first_from(bin)?);
        Some((hole, size(self.block(hole))))
    }

    /// Cuts `wanted` bytes from the hole that fits best.
    #[inline]
    pub(super) fn take_hole(&mut self, wanted: usize) -> Option<Handle> {
        let (mut hole, mut found) = self.first_hole(bin_of(wanted))?;
        if found < wanted {
            (hole, found) = self.first_hole(bin_of(wanted) + 1)?;
        }
        // When values shrink, the holes that the old ones leave are best kept for old ones that are being moved.
        if wanted < PICKY_BELOW && (wanted + wanted / 8 + 1..2 * wanted).contains(&found) {
            (hole, found) = self.first_hole(bin_of(2 * wanted))?;
        }
        self.unlink(hole, found);
        // After a sweep the holes are many and cold, and the next entry will probably want the next of this size.
        let next = self.bins.head(bin_of(found));
        if next != Handle::NONE {
            self.prefetch_head(next);
        }
        if found > wanted {
            self.make_hole(hole.plus(wanted), found - wanted);
        } else {
            self.block_mut(hole)[found] &= !AFTER_HOLE;
        }
        Some(hole)
    }
}
