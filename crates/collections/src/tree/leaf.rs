//! Reading a leaf.
//!
//! ```text
//! | head:24 | keys: width each | lengths: N to a row | gap | strings, in order | gap | long strings' pages |
//! ```
//!
//! A key is stored as its distance from a base, without the low bits that all of the leaf's keys share. That is about
//! three bytes for a hash, a score or an integer, and none in a list. The gaps let rows come and go at either end
//! without moving the rest.

use std::cmp::Ordering;
use std::ops::Range;

use bytemuck::{Pod, Zeroable};
use pages::Page;

use super::row::{Cell, Row};

/// The length that stands for a string with a page of its own.
pub(super) const OUTSIDE: u8 = u8::MAX;
pub(super) const HEAD: usize = size_of::<Head>();

/// How a leaf's keys are stored.
#[derive(Clone, Copy, PartialEq, Eq, Pod, Zeroable)]
#[repr(C, packed)]
pub(super) struct Format {
    base: u64,
    width: u8,
    shift: u8,
}

impl Format {
    /// The narrowest for these keys, with the room that is left over shared between both sides.
    pub fn covering(mut keys: impl Iterator<Item = u64>) -> Format {
        let first = keys.next().unwrap_or(0);
        let (least, most, differing) = keys
            .fold((first, first, 0), |(least, most, bits), key| (key.min(least), key.max(most), bits | key ^ first));
        let shift = differing.trailing_zeros() % u64::BITS;
        let span = (most - least) >> shift;
        let width = (u64::BITS - span.leading_zeros()).div_ceil(8) as u8;
        let below = ((Format { base: 0, width, shift: 0 }.mask() - span) / 2).min(least >> shift);
        Format { base: least - (below << shift), width, shift: shift as u8 }
    }

    #[inline(always)]
    pub fn width(self) -> usize {
        self.width.into()
    }

    #[inline(always)]
    fn mask(self) -> u64 {
        !u64::MAX.unbounded_shl(8 * u32::from(self.width))
    }

    #[inline(always)]
    fn decode(self, stored: u64) -> u64 {
        self.base.wrapping_add((stored & self.mask()) << self.shift)
    }

    #[inline(always)]
    fn encode(self, key: u64) -> u64 {
        key.wrapping_sub(self.base) >> self.shift
    }

    #[inline(always)]
    pub fn holds(self, key: u64) -> bool {
        key >= self.base && self.decode(self.encode(key)) == key
    }

    /// Writes the key of a row, and leaves its neighbours' as they are.
    #[inline(always)]
    pub fn write(self, bytes: &mut [u8], index: usize, key: u64) {
        let word = bytes[..HEAD + (index + 1) * self.width()].last_chunk_mut().expect("the head comes first");
        *word = (u64::from_be_bytes(*word) & !self.mask() | self.encode(key)).to_be_bytes();
    }
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C, packed)]
pub(super) struct Head {
    /// The memory of its long strings. A branch starts with the same figure.
    pub below: u64,
    pub format: Format,
    /// Where its strings lie.
    pub start: u16,
    pub end: u16,
    pub rows: u16,
}

impl Head {
    #[inline(always)]
    pub fn of_mut(bytes: &mut [u8]) -> &mut Head {
        bytemuck::must_cast_mut::<[u8; HEAD], _>(bytes.first_chunk_mut().expect("a leaf has a head"))
    }
}

/// Where a row's strings are: an offset into the leaf, and a number among its children.
#[derive(Clone, Copy, Default)]
pub(super) struct Cursor {
    pub offset: usize,
    pub child: usize,
}

#[derive(Clone, Copy)]
pub(super) struct Leaf<'a, const N: usize> {
    pub head: &'a Head,
    pub bytes: &'a [u8],
    pub children: &'a [Page],
}

/// The sum of the lengths that end `bytes`, which has eight bytes before them.
#[inline(always)]
fn sum_last(bytes: &[u8], count: usize) -> usize {
    const EVEN: u64 = 0x00ff_00ff_00ff_00ff;
    let pairs = |word: u64| (word & EVEN) + (word >> 8 & EVEN);
    let (before, whole) = bytes.split_at(bytes.len() - count / 8 * 8);
    let odd = u64::from_be_bytes(*before.last_chunk().expect("the head comes first")) & !(u64::MAX << (count % 8 * 8));
    let lanes = whole.as_chunks().0.iter().fold(pairs(odd), |lanes, &word| lanes + pairs(u64::from_le_bytes(word)));
    // A leaf has fewer than 256 lengths, so the sum fits a lane.
    (lanes.wrapping_mul(0x0001_0001_0001_0001) >> 48) as usize
}

/// A leaf's keys, with the eight bytes before them.
#[derive(Clone, Copy)]
struct StoredKeys<'a> {
    bytes: &'a [u8],
    width: usize,
    mask: u64,
}

impl StoredKeys<'_> {
    /// Goes on from a row by up to `STEPS` steps, as far as all rows before are at `most`. Rows past the end stand
    /// for the last.
    #[inline(always)]
    fn skip<const STEPS: usize>(self, from: usize, step: usize, most: u64) -> usize {
        let mut steps = 0;
        for number in 0..STEPS {
            let at = ((from + (number + 1) * step) * self.width).min(self.bytes.len() - 8);
            steps +=
                usize::from(u64::from_be_bytes(*self.bytes[at..].first_chunk().expect("a key")) & self.mask <= most);
        }
        from + steps * step
    }
}

impl<'a, const N: usize> Leaf<'a, N> {
    #[inline(always)]
    pub fn of(page: &'a Page) -> Self {
        let bytes = page.bytes();
        let head = bytemuck::must_cast_ref::<[u8; HEAD], _>(bytes.first_chunk().expect("a leaf has a head"));
        Leaf { head, bytes, children: page.children() }
    }

    #[inline(always)]
    pub fn rows(self) -> usize {
        self.head.rows.into()
    }

    #[inline(always)]
    pub fn lengths_at(self) -> usize {
        HEAD + self.rows() * self.head.format.width()
    }

    /// The bytes that it needs of its page.
    #[inline(always)]
    pub fn used(self) -> usize {
        let strings = usize::from(self.head.end - self.head.start) + self.children.len() * Page::CHILD;
        self.lengths_at() + self.rows() * N + strings
    }

    #[inline(always)]
    pub fn key(self, index: usize) -> u64 {
        let format = self.head.format;
        let word = self.bytes[..HEAD + (index + 1) * format.width()].last_chunk().expect("the head comes first");
        format.decode(u64::from_be_bytes(*word))
    }

    /// The first row whose key is not less. Among 64 rows it takes two rounds of loads that do not wait for each other.
    #[inline(always)]
    pub fn lower_bound(self, key: u64) -> usize {
        let (format, rows) = (self.head.format, self.rows());
        let Some(distance) = key.checked_sub(format.base).filter(|&distance| distance > 0 && rows > 0) else {
            return 0;
        };
        let (most, keys) = ((distance - 1) >> format.shift, &self.bytes[HEAD - 8..self.lengths_at()]);
        let keys = StoredKeys { bytes: keys, width: format.width(), mask: format.mask() };
        let coarse = if rows > 64 { keys.skip::<3>(0, 64, most) } else { 0 };
        rows.min(keys.skip::<8>(keys.skip::<7>(coarse, 8, most), 1, most))
    }

    #[inline(always)]
    pub fn cursor(self, index: usize) -> Cursor {
        if N == 0 || index == self.rows() {
            return Cursor { offset: self.head.end.into(), child: self.children.len() };
        }
        let (first, count) = (self.lengths_at(), index * N);
        let before = &self.bytes[..first + count];
        let is_outside = |&&length: &&u8| length == OUTSIDE;
        let child = if self.children.is_empty() { 0 } else { before[first..].iter().filter(is_outside).count() };
        Cursor { offset: usize::from(self.head.start) + sum_last(before, count) - child * usize::from(OUTSIDE), child }
    }

    #[inline(always)]
    fn lengths(self, index: usize) -> [u8; N] {
        *self.bytes[self.lengths_at() + index * N..].first_chunk().expect("a row of this leaf")
    }

    /// Reads the row that the cursor is at, and moves the cursor past it.
    #[inline(always)]
    pub fn read(self, index: usize, cursor: &mut Cursor) -> Row<'a, N> {
        let (lengths, mut cells) = (self.lengths(index), [Cell::Bytes(&[]); N]);
        for column in 0..N {
            if lengths[column] == OUTSIDE {
                cells[column] = Cell::Page(&self.children[cursor.child]);
                cursor.child += 1;
            } else {
                cells[column] = Cell::Bytes(&self.bytes[cursor.offset..][..lengths[column].into()]);
                cursor.offset += usize::from(lengths[column]);
            }
        }
        Row { key: self.key(index), cells }
    }

    /// Moves a cursor that is just past a row back to it.
    #[inline(always)]
    pub fn retreat(self, index: usize, cursor: &mut Cursor) {
        for length in self.lengths(index) {
            if length == OUTSIDE { cursor.child -= 1 } else { cursor.offset -= usize::from(length) }
        }
    }

    #[inline(always)]
    pub fn row(self, index: usize) -> Row<'a, N> {
        self.read(index, &mut self.cursor(index))
    }

    /// Where a row is, with the row if it is there.
    #[inline(always)]
    pub fn seek(self, key: u64, name: &[u8]) -> (usize, Option<Row<'a, N>>) {
        let index = self.lower_bound(key);
        if index == self.rows() || self.key(index) != key {
            return (index, None);
        }
        let row = self.row(index);
        match row.name().cmp(name) {
            Ordering::Less => self.seek_among_ties(index + 1..self.rows(), key, name),
            order => (index, order.is_eq().then_some(row)),
        }
    }

    /// The same among rows whose keys are not less. A whole leaf may share one key.
    #[inline(never)]
    fn seek_among_ties(self, mut rows: Range<usize>, key: u64, name: &[u8]) -> (usize, Option<Row<'a, N>>) {
        while !rows.is_empty() {
            let middle = rows.start.midpoint(rows.end);
            let tied = (self.key(middle) == key).then(|| self.row(middle));
            match tied.map_or(Ordering::Greater, |row| row.name().cmp(name)) {
                Ordering::Less => rows.start = middle + 1,
                Ordering::Equal => return (middle, tied),
                Ordering::Greater => rows.end = middle,
            }
        }
        (rows.start, None)
    }
}
