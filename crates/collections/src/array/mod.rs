//! Arrays: values at any indexes below `u64::MAX`, and a *cursor*, which is the index that is to be written next.
//!
//! A packed array has a row of index and value for each element, in order, and then its cursor.

mod code;
mod paged;
mod ring;
#[cfg(test)]
mod tests;

use std::ops::Range;

use either::Either;
use pages::Arena;

use self::code::{BLOCK, MAX_IN_BLOCK, value_of, with_stored};
pub use self::paged::Array;
pub use self::ring::Relay;
use crate::draft::{FormMut, word};
use crate::packed::{self, Packed};
use crate::tree::{Relocate, relocate_some};
use crate::view::Form;
use crate::{Cell, Draft, End, Member, Probe, Spot, Target, Type, View};

const MAX_PACKED: usize = 512;
/// Past this many, elements take less room in blocks, and are found sooner.
const MAX_PACKED_ELEMENTS: usize = 2 * BLOCK;

/// An index or a cursor as a packed array has it: big-endian, with no leading zeros.
#[inline(always)]
fn narrow(number: &[u8; 8]) -> &[u8] {
    &number[u64::from_be_bytes(*number).leading_zeros() as usize / 8..]
}

#[inline(always)]
fn widen(bytes: &[u8]) -> u64 {
    bytes.iter().fold(0, |number, &byte| number << 8 | u64::from(byte))
}

/// The elements of some ranks, with their values as they are stored.
#[inline(always)]
fn stored(view: View<'_, Array>, ranks: Range<usize>, from: End) -> impl Iterator<Item = (u64, Cell<'_>)> {
    match view.form {
        Form::Packed(packed) => Either::Left(packed.rows(ranks, from).map(|[index, it]| (widen(index), it.into()))),
        Form::Paged(array) => Either::Right(array.elements(ranks, from)),
    }
}

fn unpack(packed: View<'_, Array>, array: &mut Array, arena: &Arena) {
    array.cursor = packed.cursor();
    stored(packed, 0..usize::MAX, End::Front).for_each(|(index, it)| _ = array.set(arena, index, it, Spot::NOWHERE));
}

impl Type for Array {
    type Item<'a> = (u64, Member<'a>);

    #[inline(always)]
    fn items(view: View<'_, Array>, ranks: Range<usize>, from: End) -> impl Iterator<Item = (u64, Member<'_>)> {
        stored(view, ranks, from).map(|(index, stored)| (index, value_of(stored)))
    }

    #[inline(always)]
    fn len(&self) -> usize {
        self.count()
    }

    #[inline(always)]
    fn is_empty(&self) -> bool {
        self.blocks.is_empty() && self.loose.is_empty()
    }

    #[inline(always)]
    fn memory(&self) -> usize {
        self.blocks.memory() + self.loose.memory()
    }

    fn kept(&self) -> usize {
        self.blocks.kept() + self.loose.kept()
    }

    fn freeze(&self) -> Array {
        Array { blocks: self.blocks.freeze(), loose: self.loose.freeze(), cursor: self.cursor }
    }

    fn is_still(&self, frozen: &Array) -> bool {
        self.blocks.is_still(&frozen.blocks) && self.loose.is_still(&frozen.loose) && self.cursor == frozen.cursor
    }

    fn relocate(&mut self, arena: &Arena, position: usize) -> Option<usize> {
        relocate_some([&mut self.blocks as &mut dyn Relocate, &mut self.loose], arena, position)
    }

    #[inline(always)]
    fn probe(&self, target: Target<'_>) -> Option<Probe<'_>> {
        if let Target::Index(index) = target { self.probe_index(index, true) } else { None }
    }
}

impl Array {
    /// The elements in a block.
    pub const BLOCK: usize = BLOCK;
    /// The longest string that a block takes.
    pub const MAX_IN_BLOCK: usize = MAX_IN_BLOCK;
    /// About the most that the data grows when a block comes apart, and its elements get a row each.
    pub const LOOSENING: usize = BLOCK * 16;
}

impl<'a> View<'a, Array> {
    #[inline(always)]
    pub fn get(self, index: u64) -> Option<Member<'a>> {
        let stored = match self.form {
            Form::Packed(packed) => packed.find(narrow(&index.to_be_bytes())).map(|(_, [_, it])| it.into()),
            Form::Paged(array) => array.get(index, self.hint),
        };
        stored.map(value_of)
    }

    /// One more than the greatest index.
    pub fn extent(self) -> u64 {
        match self.form {
            Form::Packed(_) => stored(self, 0..usize::MAX, End::Back).next().map_or(0, |(index, _)| index + 1),
            Form::Paged(array) => array.extent(),
        }
    }

    /// `u64::MAX` means that the indexes have run out.
    #[inline]
    pub fn cursor(self) -> u64 {
        match self.form {
            Form::Packed(packed) => widen(packed.trailer()),
            Form::Paged(array) => array.cursor,
        }
    }

    /// How many blocks it has. The elements that are in none are stored singly.
    pub fn blocks(self) -> usize {
        if let Form::Paged(array) = self.form { array.blocks.len() } else { 0 }
    }

    /// How many blocks would come apart if they lost these indexes. One that is met again later may count twice.
    pub fn blocks_cut_by(self, ranges: impl Iterator<Item = Range<u64>>) -> usize {
        let (Form::Paged(array), mut last) = (self.form, None) else { return 0 };
        let cut = ranges.flat_map(|range| array.blocks_cut_by(range)).filter(|&key| last.replace(key) != Some(key));
        cut.take(array.blocks.len()).count()
    }

    /// The number of elements with a lesser index.
    fn rank_of(self, index: u64) -> usize {
        match self.form {
            Form::Packed(_) => stored(self, 0..usize::MAX, End::Front).take_while(|&(old, _)| old < index).count(),
            Form::Paged(array) => array.rank_of(index),
        }
    }

    /// The ranks of the elements that have these indexes.
    pub fn ranks(self, indexes: Range<u64>) -> Range<usize> {
        self.rank_of(indexes.start)..self.rank_of(indexes.end)
    }
}

impl Draft<'_, Array> {
    /// Returns whether the index was vacant.
    #[inline]
    pub fn set(&mut self, index: u64, value: &[u8]) -> bool {
        let is_new = self.put(index, value);
        self.note(1, &["ARSET"], || vec![word(index), value.into()]);
        is_new
    }

    #[inline]
    fn put(&mut self, index: u64, value: &[u8]) -> bool {
        with_stored(value.into(), self.arena, |stored| self.put_stored(index, stored))
    }

    fn put_stored(&mut self, index: u64, stored: Cell<'_>) -> bool {
        self.put_packed(index, stored).unwrap_or_else(|| {
            let (arena, hint) = (self.arena, self.hint);
            self.paged(unpack).set(arena, index, stored, hint)
        })
    }

    /// `None` means that the array is paged, or has to be.
    #[inline]
    fn put_packed(&mut self, index: u64, stored: Cell<'_>) -> Option<bool> {
        let (FormMut::Packed(bytes), wide) = (self.value.form(), index.to_be_bytes()) else { return None };
        let (packed, row) = (Packed(bytes), [narrow(&wide), stored.inline()?]);
        packed.has_room(0, &row, MAX_PACKED).then_some(())?;
        if let Some((rank, _)) = packed.find::<2>(row[0]) {
            packed::replace(bytes, rank, 1, row[1]);
            return Some(false);
        }
        let rank = packed.rows(0..usize::MAX, End::Front).take_while(|[old, _]| widen(old) < index).count();
        (packed.len() < MAX_PACKED_ELEMENTS).then(|| packed::insert(bytes, rank, &row))?;
        Some(true)
    }

    /// Writes at the cursor, which must not have run out, and moves that on.
    #[inline]
    pub fn append(&mut self, value: &[u8]) {
        let index = self.view().cursor();
        self.put(index, value);
        self.put_cursor(index + 1);
        self.note(1, &["ARINSERT"], || vec![value.into()]);
    }

    /// Moves the cursor. Returns whether there is an array to have one.
    pub fn seek(&mut self, cursor: u64) -> bool {
        let exists = !self.is_empty();
        if exists {
            self.put_cursor(cursor);
        }
        self.note(exists.into(), &["ARSEEK"], || vec![word(cursor)]);
        exists
    }

    /// It must have an element.
    #[inline]
    fn put_cursor(&mut self, cursor: u64) {
        match self.value.form() {
            FormMut::Packed(bytes) => packed::set_trailer(bytes, narrow(&cursor.to_be_bytes())),
            FormMut::Paged(array) => array.cursor = cursor,
        }
    }

    /// Removes the elements that have these indexes, in a time that does not depend on their number. Returns how many.
    #[inline]
    pub fn remove(&mut self, indexes: Range<u64>) -> usize {
        let (before, Range { start, end }) = (self.len(), indexes);
        let ranks = if self.view().is_packed() { self.view().ranks(start..end) } else { 0..0 };
        match self.value.form() {
            FormMut::Packed(bytes) if !ranks.is_empty() => packed::remove(bytes, ranks),
            FormMut::Paged(array) if end - start == 1 => array.remove(self.arena, start, self.hint),
            FormMut::Paged(array) if start < end => array.remove_range(self.arena, start..end),
            _ => {}
        }
        let removed = before - self.len();
        self.note(removed, &["ARDELRANGE"], || vec![word(start), word(end - 1)]);
        removed
    }
}
