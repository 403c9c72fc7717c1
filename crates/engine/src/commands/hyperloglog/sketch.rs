//! A HyperLogLog as a string, in either encoding.
//!
//! ```text
//! | "HYLL" | 0 dense, 1 sparse | unused:3 | cached count:8, little-endian, top bit set if stale | body |
//! ```

use std::ops::Range;

use super::registers::{Mark, REGISTERS, Registers, estimate, histogram};
use super::{dense, sparse};
use crate::error::{Error, Outcome};

pub(super) const NOT_A_SKETCH: Error = Error::Said("WRONGTYPE Key is not a valid HyperLogLog string value.");
pub(super) const HEADER: usize = 16;
pub(super) const CACHE: Range<usize> = 8..HEADER;
pub(super) const DENSE_LEN: usize = HEADER + dense::LEN;
/// The bit of the header's last byte.
pub(super) const STALE: u8 = 0x80;
const ENCODING: usize = 4;
const DENSE: u8 = 0;

/// A string with a sound header. A sparse body is checked only as far as it is read.
#[derive(Clone, Copy)]
pub(super) struct Sketch<'a>(&'a [u8]);

impl<'a> Sketch<'a> {
    pub const EMPTY: Sketch<'static> = Sketch(b"HYLL\x01\0\0\0\0\0\0\0\0\0\0\x80\x7f\xff");

    #[inline]
    pub fn new(bytes: &'a [u8]) -> Outcome<Self> {
        match (bytes.first_chunk(), bytes.len()) {
            (Some(b"HYLL\0"), DENSE_LEN) | (Some(b"HYLL\x01"), HEADER..) => Ok(Sketch(bytes)),
            _ => Err(NOT_A_SKETCH),
        }
    }

    #[inline]
    pub fn is_dense(self) -> bool {
        self.0[ENCODING] == DENSE
    }

    #[inline]
    pub fn body(self) -> &'a [u8] {
        &self.0[HEADER..]
    }

    /// The bytes, unless they are too many to be sound, and so to be worth copying.
    pub fn bounded(self) -> Outcome<&'a [u8]> {
        if self.body().len() <= sparse::MAX_LEN { Ok(self.0) } else { Err(sparse::CORRUPT) }
    }

    #[inline]
    pub fn cached_count(self) -> Option<i64> {
        Some(i64::from_le_bytes(self.0[CACHE].try_into().expect("eight bytes"))).filter(|&count| count >= 0)
    }

    pub fn count(self) -> Outcome<i64> {
        if self.is_dense() {
            return Ok(estimate(&histogram(&self.registers()?)));
        }
        let mut histogram = [0; 64];
        sparse::walk(self.body(), |_, run| histogram[usize::from(run.value)] += run.len as u32)?;
        Ok(estimate(&histogram))
    }

    #[inline]
    pub fn registers(self) -> Outcome<Registers> {
        let mut registers = [0; REGISTERS];
        self.merge_into(&mut registers)?;
        Ok(registers)
    }

    /// Raises each of `registers` to its value here.
    pub fn merge_into(self, registers: &mut Registers) -> Outcome {
        if self.is_dense() {
            dense::merge(self.body(), registers);
            return Ok(());
        }
        sparse::walk(self.body(), |first, run| {
            if run.value != 0 {
                registers[first..first + run.len].iter_mut().for_each(|register| *register = run.value.max(*register));
            }
        })
    }
}

/// A copy of a sketch that is being changed.
pub(super) struct Draft<'a>(&'a mut Vec<u8>);

impl<'a> Draft<'a> {
    pub fn new(sketch: Sketch<'_>, buffer: &'a mut Vec<u8>) -> Outcome<Self> {
        buffer.clear();
        buffer.extend_from_slice(sketch.bounded()?);
        Ok(Draft(buffer))
    }

    pub fn bytes(&self) -> &[u8] {
        self.0
    }

    pub fn sketch(&self) -> Sketch<'_> {
        Sketch(self.0)
    }

    pub fn forget_count(&mut self) {
        self.0[HEADER - 1] |= STALE;
    }

    /// Makes it dense, with these registers.
    pub fn fill(&mut self, registers: &Registers) {
        self.0[ENCODING] = DENSE;
        self.0.resize(DENSE_LEN, 0);
        dense::pack(registers, &mut self.0[HEADER..]);
    }

    #[inline(never)]
    pub fn make_dense(&mut self) -> Outcome {
        self.fill(&self.sketch().registers()?);
        Ok(())
    }

    /// Raises a sparse sketch to `registers`, which are spoiled.
    pub fn raise_sparse(&mut self, registers: &mut Registers, limit: usize) -> Outcome {
        const BLOCK: usize = 32;
        // What is left is what has to rise. That is seldom much, so most blocks are passed over whole.
        sparse::walk(self.sketch().body(), |first, run| {
            if run.value != 0 {
                registers[first..first + run.len]
                    .iter_mut()
                    .filter(|rank| **rank <= run.value)
                    .for_each(|rank| *rank = 0);
            }
        })?;
        for (number, block) in registers.as_chunks::<BLOCK>().0.iter().enumerate().filter(|it| *it.1 != [0; BLOCK]) {
            for (at, &rank) in block.iter().enumerate().filter(|it| *it.1 != 0) {
                self.raise(Mark { index: number * BLOCK + at, rank }, limit)?;
            }
        }
        Ok(())
    }

    /// Returns whether the register rose. A sparse sketch turns dense rather than grow past `limit` bytes.
    pub fn raise(&mut self, mark: Mark, limit: usize) -> Outcome<bool> {
        if self.sketch().is_dense() {
            if dense::get(self.sketch().body(), mark.index) >= mark.rank {
                return Ok(false);
            }
        } else {
            let found = sparse::find(self.sketch().body(), mark.index)?;
            if found.run.value >= mark.rank {
                return Ok(false);
            }
            if sparse::raise(self.0, HEADER, &found, mark, limit) {
                return Ok(true);
            }
            self.make_dense()?;
        }
        dense::put(&mut self.0[HEADER..][dense::group_of(mark.index)], mark);
        Ok(true)
    }
}
