//! The heads of the lists of holes, by size.

use super::{CHUNK_BITS, Handle};

/// Each doubling of size is cut into this many bins, so sizes below twice this have one each.
const STEP_BITS: u32 = 6;
const BINS: usize = ((CHUNK_BITS - STEP_BITS + 1) as usize) << STEP_BITS;

#[derive(Default)]
pub(super) struct Bins {
    /// Grows as larger holes appear, so that a small shard stays small.
    heads: Vec<Handle>,
    occupied: [u64; BINS / 64],
}

/// The bin for holes of `size` bytes.
#[inline]
pub(super) fn bin_of(size: usize) -> usize {
    let shift = size.ilog2().saturating_sub(STEP_BITS);
    ((shift as usize) << STEP_BITS) + (size >> shift)
}

impl Bins {
    #[inline]
    pub fn head(&self, bin: usize) -> Handle {
        self.heads.get(bin).copied().unwrap_or(Handle::NONE)
    }

    #[inline]
    pub fn set_head(&mut self, bin: usize, head: Handle) {
        if bin >= self.heads.len() {
            self.heads.resize(bin + 1, Handle::NONE);
        }
        self.heads[bin] = head;
        let (word, bit) = (&mut self.occupied[bin / 64], 1 << (bin % 64));
        *word = if head == Handle::NONE { *word & !bit } else { *word | bit };
    }

    /// The first bin from `bin` on that has a hole.
    #[inline]
    pub fn first_from(&self, bin: usize) -> Option<usize> {
        let mut mask = u64::MAX << (bin % 64);
        for index in bin / 64..self.heads.len().div_ceil(64) {
            let word = self.occupied[index] & mask;
            if word != 0 {
                return Some(index * 64 + word.trailing_zeros() as usize);
            }
            mask = u64::MAX;
        }
        None
    }
}
