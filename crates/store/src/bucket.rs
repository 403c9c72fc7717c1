//! One cache line of a table: twelve lanes, each with a byte of a key's hash and the handle of its entry.

use wide::u8x16;

use crate::entry::{Lease, Lifetime};
use crate::heap::Handle;

pub(crate) const LANES: usize = 12;
const ALL: u32 = (1 << LANES) - 1;
const LEASED: usize = LANES;
const PASSED: usize = 2 * LANES;
const PASSED_MAX: u32 = u32::MAX >> PASSED;

/// A set of lanes.
#[derive(Clone, Copy)]
pub(crate) struct Lanes(u32);

impl Lanes {
    #[inline]
    pub fn without(self, other: Lanes) -> Lanes {
        Lanes(self.0 & !other.0)
    }

    #[inline]
    pub fn contains(self, lane: usize) -> bool {
        self.0 >> lane & 1 != 0
    }
}

impl Iterator for Lanes {
    type Item = usize;

    #[inline(always)]
    fn next(&mut self) -> Option<usize> {
        let lane = (self.0 != 0).then(|| self.0.trailing_zeros() as usize)?;
        self.0 &= self.0 - 1;
        Some(lane)
    }
}

#[derive(Clone, Copy, bytemuck::Pod, bytemuck::Zeroable)]
#[repr(C, packed)]
pub(crate) struct Bucket {
    tags: [u8; LANES],
    /// A bit for each lane whose key has a deadline, a bit for each lease or blessed key, and in the top byte the
    /// number of keys that passed this bucket because it was full. A count that has reached its maximum stays there.
    marks: u32,
    pub handles: [Handle; LANES],
}

impl Bucket {
    #[inline(always)]
    pub fn matching(&self, tag: u8) -> Lanes {
        let head = u8x16::from_array(bytemuck::cast_ref::<_, [[u8; 16]; 4]>(self)[0]);
        Lanes(head.simd_eq(u8x16::splat(tag)).to_bitmask() & ALL)
    }

    #[inline(always)]
    pub fn handle(&self, lane: usize) -> Option<Handle> {
        (*self.tags.get(lane)? != 0).then(|| self.handles[lane])
    }

    #[inline]
    pub fn vacant(&self) -> Lanes {
        self.matching(0)
    }

    #[inline]
    pub fn occupied(&self) -> Lanes {
        Lanes(ALL).without(self.vacant())
    }

    #[inline]
    pub fn volatile(&self) -> Lanes {
        Lanes(self.marks & ALL)
    }

    #[inline]
    pub fn leased(&self) -> Lanes {
        Lanes(self.marks >> LEASED & ALL)
    }

    /// Whether a search that misses here must go on to the next bucket.
    #[inline(always)]
    pub fn was_passed(&self) -> bool {
        self.marks >> PASSED != 0
    }

    #[inline]
    pub fn count_passer(&mut self, change: i32) {
        if self.marks >> PASSED != PASSED_MAX {
            self.marks = self.marks.wrapping_add_signed(change << PASSED);
        }
    }

    #[inline]
    pub fn set_tag(&mut self, lane: usize, tag: u8) {
        self.tags[lane] = tag;
    }

    #[inline]
    pub fn mark(&mut self, lane: usize, lifetime: Lifetime) {
        let bits = u32::from(lifetime.deadline.is_some()) | u32::from(lifetime.lease != Lease::None) << LEASED;
        self.marks = self.marks & !((1 | 1 << LEASED) << lane) | bits << lane;
    }
}
