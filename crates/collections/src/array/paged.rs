//! The paged form of an array.
//!
//! Sixteen short values whose indexes differ only in the last four bits make one row of the tree of *blocks*, and so
//! share one key. Every other element is a row of the tree of *loose* ones. A block is always full, so the counts in
//! the two trees give any element's rank. Values here are in their stored form.

use std::array;
use std::ops::Range;

use pages::Arena;

use super::code::{BLOCK, Block, short};
use crate::bisect::bisect;
use crate::tree::{MAX_INLINE, Row, Tree};
use crate::{Cell, End, Probe, Spot};

const SPAN: u64 = BLOCK as u64;
/// Until there are this many blocks, their leaf is given no room to grow into.
const SNUG_BLOCKS: usize = 32;
/// The bytes of a block that are fetched ahead. Few have more.
const BLOCK_REACH: u16 = 128;

#[derive(Clone, Default)]
pub struct Array {
    pub(super) blocks: Tree<1, 255>,
    pub(super) loose: Tree<1, 128>,
    pub(super) cursor: u64,
}

enum Place<'a> {
    InBlock(Spot, Block<'a>),
    Loose(Spot, Cell<'a>),
    /// Where it would go among the loose.
    Vacant(Spot),
}

#[inline(always)]
fn row(key: u64, cell: Cell<'_>) -> Row<'_, 1> {
    Row { key, cells: [cell] }
}

#[inline(always)]
fn block_in(row: Row<'_, 1>) -> Block<'_> {
    Block(row.cells[0].bytes())
}

#[inline(always)]
fn slot_of(index: u64) -> usize {
    (index % SPAN) as usize
}

impl Array {
    #[inline(always)]
    pub(super) fn count(&self) -> usize {
        self.blocks.len() * BLOCK + self.loose.len()
    }

    #[inline(always)]
    fn is_mostly_blocks(&self) -> bool {
        self.blocks.len() * BLOCK > self.loose.len()
    }

    /// Begins to fetch the way to an index in the tree that is likelier to have it, or in the other.
    #[inline(always)]
    pub(super) fn probe_index(&self, index: u64, is_likelier: bool) -> Option<Probe<'_>> {
        if self.is_mostly_blocks() == is_likelier {
            self.blocks.probe(index / SPAN, BLOCK_REACH)
        } else {
            self.loose.probe(index, 0)
        }
    }

    /// Goes on in the other tree, unless the first probe has found the element.
    #[inline(always)]
    pub(crate) fn probe_elsewhere(&self, index: u64, spot: Spot) -> Option<Probe<'_>> {
        self.probe_index(index, false).filter(|_| self.at_hint(index, spot).is_none())
    }

    #[inline(always)]
    fn at_hint(&self, index: u64, hint: Spot) -> Option<Place<'_>> {
        if hint == Spot::NOWHERE {
            None
        } else if self.is_mostly_blocks() {
            self.blocks.row(hint).filter(|row| row.key == index / SPAN).map(|row| Place::InBlock(hint, block_in(row)))
        } else {
            self.loose.row(hint).filter(|row| row.key == index).map(|row| Place::Loose(hint, row.cells[0]))
        }
    }

    #[inline(always)]
    fn locate(&self, index: u64, hint: Spot) -> Place<'_> {
        self.at_hint(index, hint).unwrap_or_else(|| self.search(index))
    }

    fn search(&self, index: u64) -> Place<'_> {
        if let (spot, Some(row)) = self.blocks.seek_key(index / SPAN) {
            return Place::InBlock(spot, block_in(row));
        }
        let (spot, row) = self.loose.seek_key(index);
        row.map_or(Place::Vacant(spot), |row| Place::Loose(spot, row.cells[0]))
    }

    #[inline(always)]
    pub(super) fn get(&self, index: u64, hint: Spot) -> Option<Cell<'_>> {
        match self.locate(index, hint) {
            Place::InBlock(_, block) => Some(block.get(slot_of(index)).into()),
            Place::Loose(_, stored) => Some(stored),
            Place::Vacant(_) => None,
        }
    }

    /// One more than the greatest index.
    pub(super) fn extent(&self) -> u64 {
        let of_blocks = self.blocks.outermost(End::Back).map_or(0, |row| (row.key + 1) * SPAN);
        of_blocks.max(self.loose.outermost(End::Back).map_or(0, |row| row.key + 1))
    }

    /// The number of elements with a lesser index.
    pub(super) fn rank_of(&self, index: u64) -> usize {
        let in_own_block = if self.blocks.seek_key(index / SPAN).1.is_some() { slot_of(index) } else { 0 };
        self.blocks.rank_of_key(index / SPAN) * BLOCK + in_own_block + self.loose.rank_of_key(index)
    }

    /// How many of the first `rank` elements are in blocks.
    fn in_blocks_before(&self, rank: usize) -> usize {
        let start_of = |number: usize| {
            number * BLOCK + self.blocks.get(number).map_or(0, |row| self.loose.rank_of_key(row.key * SPAN))
        };
        let candidates = rank.saturating_sub(self.loose.len()) / BLOCK..rank.div_ceil(BLOCK).min(self.blocks.len());
        let last_begun = bisect(candidates, |number| start_of(number) < rank).checked_sub(1);
        last_begun.map_or(0, |number| number * BLOCK + BLOCK.min(rank - start_of(number)))
    }

    pub(super) fn elements(&self, ranks: Range<usize>, from: End) -> impl Iterator<Item = (u64, Cell<'_>)> {
        let end = ranks.end.min(self.count());
        let start = ranks.start.min(end);
        let mut slots = self.in_blocks_before(start)..self.in_blocks_before(end);
        let mut loose = self.loose.rows(start - slots.start..end - slots.end, from).peekable();
        let mut blocks = self.blocks.rows(slots.start / BLOCK..slots.end.div_ceil(BLOCK), from);
        let (mut block, forwards) = (blocks.next(), from == End::Front);
        std::iter::from_fn(move || {
            let current = block.filter(|_| !slots.is_empty());
            let is_sooner = |row: &Row<'_, 1>| current.is_none_or(|block| (row.key / SPAN < block.key) == forwards);
            if let Some(row) = loose.next_if(is_sooner) {
                return Some((row.key, row.cells[0]));
            }
            let (current, slot) = (current?, if forwards { slots.next() } else { slots.next_back() }? % BLOCK);
            if slot == if forwards { BLOCK - 1 } else { 0 } {
                block = blocks.next();
            }
            Some((current.key * SPAN + slot as u64, block_in(current).get(slot).into()))
        })
    }

    /// Returns whether the index was vacant.
    #[inline]
    pub(super) fn set(&mut self, arena: &Arena, index: u64, stored: Cell<'_>, hint: Spot) -> bool {
        match (self.locate(index, hint), short(stored)) {
            (Place::InBlock(spot, block), Some(bytes)) => {
                let (place, len) = (block.place(slot_of(index)), block.0.len());
                if place.len() == bytes.len() {
                    self.blocks.value_mut(arena, spot, len)[place].copy_from_slice(bytes);
                } else {
                    let values = array::from_fn(|slot| if slot == slot_of(index) { bytes } else { block.get(slot) });
                    let mut buffer = [0; MAX_INLINE];
                    self.blocks.replace(arena, spot, &row(index / SPAN, Block::build(values, &mut buffer).0.into()));
                }
            }
            (Place::InBlock(..), None) => {
                self.loosen(arena, index / SPAN, &(index..index + 1));
                self.add_loose(arena, index, stored);
            }
            (Place::Loose(spot, old), _) => match (old.inline().map(<[u8]>::len), stored.inline()) {
                (Some(len), Some(bytes)) if len == bytes.len() => {
                    self.loose.value_mut(arena, spot, len).copy_from_slice(bytes)
                }
                _ => {
                    let has_become_short = short(old).is_none() && short(stored).is_some();
                    self.loose.replace(arena, spot, &row(index, stored));
                    if has_become_short {
                        self.gather(arena, index);
                    }
                }
            },
            (Place::Vacant(spot), bytes) => {
                self.loose.insert_ordered(arena, spot, &row(index, stored));
                if bytes.is_some() {
                    self.gather(arena, index);
                }
                return true;
            }
        }
        false
    }

    fn add_loose(&mut self, arena: &Arena, index: u64, stored: Cell<'_>) {
        self.loose.insert(arena, self.loose.seek_key(index).0, &row(index, stored));
    }

    /// Makes a block of an element and its neighbours, if they are all there and short.
    fn gather(&mut self, arena: &Arena, index: u64) {
        let (first, last) = (index / SPAN * SPAN, index | (SPAN - 1));
        if self.loose.len() < BLOCK || last == u64::MAX || self.loose.seek_key(last).1.is_none() {
            return;
        }
        let (rank, mut values) = (self.loose.rank_of_key(first), [&[][..]; BLOCK]);
        let mut rows = self.loose.rows(rank..rank + BLOCK, End::Front);
        for (index, value) in (first..).zip(&mut values) {
            let Some(bytes) = rows.next().filter(|row| row.key == index).and_then(|row| short(row.cells[0])) else {
                return;
            };
            *value = bytes;
        }
        let (mut buffer, spot) = ([0; MAX_INLINE], self.blocks.seek_key(first / SPAN).0);
        let block = row(first / SPAN, Block::build(values, &mut buffer).0.into());
        if self.blocks.len() < SNUG_BLOCKS {
            self.blocks.insert(arena, spot, &block);
        } else {
            self.blocks.insert_ordered(arena, spot, &block);
        }
        self.loose.remove_range(arena, rank..rank + BLOCK);
    }

    /// The keys of the blocks that lose only some of their elements with these indexes, which must not be none.
    pub(super) fn blocks_cut_by(&self, indexes: Range<u64>) -> impl Iterator<Item = u64> {
        let edges = [indexes.start, indexes.end].into_iter().filter(|&edge| slot_of(edge) != 0);
        edges.map(|edge| edge / SPAN).filter(|&key| self.blocks.seek_key(key).1.is_some())
    }

    /// Takes a block apart, if there is one with this key. Its elements become loose, but for those that are `gone`.
    fn loosen(&mut self, arena: &Arena, key: u64, gone: &Range<u64>) {
        let (spot, Some(found)) = self.blocks.seek_key(key) else { return };
        for index in (key * SPAN..(key + 1) * SPAN).filter(|index| !gone.contains(index)) {
            let stored = block_in(found).get(slot_of(index)).into();
            self.loose.insert(arena, self.loose.seek_key(index).0, &row(index, stored));
        }
        self.blocks.remove(arena, spot);
    }

    #[inline]
    pub(super) fn remove(&mut self, arena: &Arena, index: u64, hint: Spot) {
        match self.locate(index, hint) {
            Place::InBlock(..) => self.loosen(arena, index / SPAN, &(index..index + 1)),
            Place::Loose(spot, _) => self.loose.remove(arena, spot),
            Place::Vacant(_) => {}
        }
    }

    /// The range must not be empty.
    pub(super) fn remove_range(&mut self, arena: &Arena, indexes: Range<u64>) {
        let keys = indexes.start / SPAN..(indexes.end - 1) / SPAN;
        self.loosen(arena, keys.start, &indexes);
        self.loosen(arena, keys.end, &indexes);
        self.blocks.remove_range(arena, self.blocks.rank_of_key(keys.start)..self.blocks.rank_of_key(keys.end));
        self.loose.remove_range(arena, self.loose.rank_of_key(indexes.start)..self.loose.rank_of_key(indexes.end));
    }
}
