//! Changing a tree. All leaves are at one depth and no page is empty; sparse neighbours merge.

use std::mem;
use std::ops::Range;

use pages::{Arena, Page};

use super::branch::{self, Branch, BranchMut, FANOUT, Link};
use super::leaf::Leaf;
use super::{End, Root, Row, Spot, Tree, leaf_edit, rows_in};

/// A stand-in for chance.
fn scatter(number: u64) -> usize {
    (number.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 40) as usize
}

impl<const N: usize, const LEAF: usize> Tree<N, LEAF> {
    /// A leaf splits before it passes this many bytes. The larger size fills a slab with nothing left over.
    const LEAF_BYTES: usize = (if LEAF <= 96 { 2048 } else { 3968 }) - Page::OVERHEAD;

    #[inline(always)]
    fn root_mut(&mut self) -> &mut Page {
        let Root::Live(page) = &mut self.0 else { unreachable!("the tree has rows, and is not frozen") };
        page
    }

    /// Puts a row before the one at a spot.
    #[inline]
    pub fn insert(&mut self, arena: &Arena, spot: Spot, row: &Row<'_, N>) {
        self.put(arena, spot, row, None, false);
    }

    /// The same, where rows often come in rising or falling order.
    #[inline]
    pub fn insert_ordered(&mut self, arena: &Arena, spot: Spot, row: &Row<'_, N>) {
        // Most spots are nowhere near the end, which the root tells at once.
        let is_last = |root: &Page| root.height() == 0 || spot.index(root.height()) + 1 == root.children().len();
        let end = if self.root().is_none_or(is_last) && spot == self.end() {
            Some(End::Back)
        } else {
            (spot == Spot::FIRST).then_some(End::Front)
        };
        self.put(arena, spot, row, end, false);
    }

    #[inline]
    pub fn push(&mut self, arena: &Arena, end: End, row: &Row<'_, N>) {
        self.put(arena, if end == End::Front { Spot::FIRST } else { self.end() }, row, Some(end), false);
    }

    /// Puts a row in place of one that has the same key and name.
    #[inline]
    pub fn replace(&mut self, arena: &Arena, spot: Spot, row: &Row<'_, N>) {
        self.put(arena, spot, row, None, true);
    }

    /// A row's last string for overwriting. It must be one that lies in the leaf, and `len` bytes long.
    #[inline]
    pub fn value_mut(&mut self, arena: &Arena, spot: Spot, len: usize) -> &mut [u8] {
        let mut page = self.root_mut();
        for height in (1..=page.height()).rev() {
            page = &mut page.make_mut(arena).into_parts().1[spot.index(height)];
        }
        let end = Leaf::<N>::of(page).cursor(spot.index(0) + 1).offset;
        &mut page.make_mut(arena).into_parts().0[end - len..end]
    }

    fn put(&mut self, arena: &Arena, spot: Spot, row: &Row<'_, N>, end: Option<End>, replaces: bool) {
        const { assert!(LEAF < 256 && LEAF * N < 256) };
        if self.is_empty() {
            self.0 = Root::Live(leaf_edit::empty_for(arena, row, 0));
        }
        if let Some(later) = Self::put_below(self.root_mut(), arena, spot, row, end, replaces) {
            let Root::Live(page) = mem::take(&mut self.0) else { unreachable!("the root has just split") };
            self.0 = Root::Live(branch::build(arena, vec![Link { key: 0, rows: rows_in::<N>(&page), page }, later]));
        }
    }

    /// Returns the page's new neighbour, if it split.
    fn put_below(
        page: &mut Page,
        arena: &Arena,
        spot: Spot,
        row: &Row<'_, N>,
        end: Option<End>,
        replaces: bool,
    ) -> Option<Link> {
        let index = spot.index(page.height());
        if page.height() == 0 {
            return Self::put_in_leaf(page, arena, index, row, end, replaces);
        }
        let mut branch = BranchMut(page.make_mut(arena));
        let child = branch.child(index);
        let before = branch::memory(child);
        let later = Self::put_below(child, arena, spot, row, end, replaces);
        let (moved, grown) = (later.as_ref().map_or(0, |link| link.rows), branch::memory(child) as i64 - before as i64);
        branch.adjust(index, i64::from(!replaces) - moved as i64, grown);
        branch::insert(arena, page, index + 1, later?, end == Some(End::Back))
    }

    #[inline(always)]
    fn put_in_leaf(
        page: &mut Page,
        arena: &Arena,
        index: usize,
        row: &Row<'_, N>,
        end: Option<End>,
        replaces: bool,
    ) -> Option<Link> {
        if replaces {
            leaf_edit::remove::<N>(arena, page, index..index + 1);
        }
        let (leaf, (strings, children)) = (Leaf::<N>::of(page), leaf_edit::needs(row));
        if leaf.rows() == LEAF || leaf.used() + leaf.head.format.width() + N + strings + children > Self::LEAF_BYTES {
            return Some(Self::split_leaf(page, arena, index, row, end));
        }
        leaf_edit::insert(arena, page, index, row, end.map(|_| Self::LEAF_BYTES));
        if replaces {
            leaf_edit::shrink::<N>(arena, page, None);
        }
        None
    }

    #[cold]
    fn split_leaf(page: &mut Page, arena: &Arena, index: usize, row: &Row<'_, N>, end: Option<End>) -> Link {
        let (leaf, mut later) = (Leaf::<N>::of(page), None);
        let (rows, used) = (leaf.rows(), leaf.used());
        let (target, index) = if end.is_some() {
            // The full leaf stays full, and tells how large the next will be.
            leaf_edit::shrink::<N>(arena, page, None);
            let fresh = leaf_edit::empty_for(arena, row, used);
            if end == Some(End::Back) {
                (later.insert(fresh), 0)
            } else {
                later = Some(mem::replace(page, fresh));
                (&mut *page, 0)
            }
        } else {
            // Leaves that split in the middle would all grow in step, and leave one size class after another vacant.
            let at = (rows * 5 / 16 + scatter(leaf.key(rows / 2) ^ index as u64) % (rows * 3 / 8 + 1)).max(1);
            let right = later.insert(leaf_edit::split::<N>(arena, page, at));
            if index <= at { (&mut *page, index) } else { (right, index - at) }
        };
        leaf_edit::insert(arena, target, index, row, end.map(|_| Self::LEAF_BYTES));
        let page = later.expect("either way there is a later leaf");
        Link { key: Leaf::<N>::of(&page).key(0), rows: rows_in::<N>(&page), page }
    }

    #[inline]
    pub fn remove(&mut self, arena: &Arena, spot: Spot) {
        Self::remove_below(self.root_mut(), arena, spot, None);
        self.lower_root(arena);
    }

    /// Removes the first row or the last, which must exist.
    #[inline]
    pub fn pop(&mut self, arena: &Arena, end: End) {
        let spot = if end == End::Front { Spot::FIRST } else { self.end().before() };
        Self::remove_below(self.root_mut(), arena, spot, Some(end));
        self.lower_root(arena);
    }

    fn remove_below(page: &mut Page, arena: &Arena, spot: Spot, end: Option<End>) {
        let index = spot.index(page.height());
        if page.height() == 0 {
            leaf_edit::remove::<N>(arena, page, index..index + 1);
            return leaf_edit::shrink::<N>(arena, page, end);
        }
        let mut branch = BranchMut(page.make_mut(arena));
        let child = branch.child(index);
        let before = branch::memory(child);
        Self::remove_below(child, arena, spot, end);
        let (grown, rows) = (branch::memory(child) as i64 - before as i64, rows_in::<N>(child));
        branch.adjust(index, -1, grown);
        if rows == 0 || end.is_none() {
            Self::mend(&mut branch, arena, index);
        }
    }

    /// Removes the rows of some ranks, in a time that does not depend on their number.
    pub fn remove_range(&mut self, arena: &Arena, ranks: Range<usize>) {
        if ranks.len() == self.len() {
            self.0 = Root::Empty;
        } else if !ranks.is_empty() {
            let end = if ranks.start == 0 { Some(End::Front) } else { (ranks.end == self.len()).then_some(End::Back) };
            let end = end.filter(|_| ranks.len() < LEAF / 4);
            Self::remove_range_below(self.root_mut(), arena, ranks, end);
            self.lower_root(arena);
        }
    }

    fn remove_range_below(page: &mut Page, arena: &Arena, ranks: Range<usize>, end: Option<End>) {
        if page.height() == 0 {
            leaf_edit::remove::<N>(arena, page, ranks);
            return leaf_edit::shrink::<N>(arena, page, end);
        }
        let (last, last_rank) = Branch::of(page).child_at(ranks.end - 1);
        let mut branch = BranchMut(page.make_mut(arena));
        let (mut index, mut until, mut left) = (last + 1, Some(last_rank + 1), ranks.len());
        while left > 0 {
            index -= 1;
            let rows = Branch::of(&branch.0).count(index);
            let until = until.take().unwrap_or(rows);
            let count = left.min(until);
            left -= count;
            if count == rows {
                branch.remove(index);
                continue;
            }
            let child = branch.child(index);
            let before = branch::memory(child);
            Self::remove_range_below(child, arena, until - count..until, end);
            let grown = branch::memory(child) as i64 - before as i64;
            branch.adjust(index, -(count as i64), grown);
        }
        for index in [index + 1, index] {
            if index < branch.0.children().len() && end.is_none() {
                Self::mend(&mut branch, arena, index);
            }
        }
    }

    /// How full a page is, in sixteenths.
    #[inline(always)]
    fn fullness(page: &Page) -> usize {
        if page.height() > 0 {
            return (page.children().len() * 16).div_ceil(FANOUT);
        }
        let leaf = Leaf::<N>::of(page);
        (leaf.rows() * 16).div_ceil(LEAF).max((leaf.used() * 16).div_ceil(Self::LEAF_BYTES))
    }

    /// Drops a child that is empty, or merges one that is sparse with a neighbour that has room.
    #[inline]
    fn mend(branch: &mut BranchMut<'_>, arena: &Arena, index: usize) {
        let children = branch.0.children();
        let fullness = Self::fullness(&children[index]);
        if fullness > 4 {
            return;
        }
        if rows_in::<N>(&children[index]) == 0 {
            return drop(branch.remove(index));
        }
        let has_room = |&other: &usize| children.get(other).is_some_and(|page| Self::fullness(page) + fullness <= 12);
        let Some(other) = [index.wrapping_sub(1), index + 1].into_iter().find(has_room) else { return };
        let right = branch.remove(index.max(other));
        let (rows, left) = (right.rows, branch.child(index.min(other)));
        let before = branch::memory(left);
        if left.height() == 0 {
            leaf_edit::merge::<N>(arena, left, right.page)
        } else {
            branch::merge(arena, left, right)
        }
        let grown = branch::memory(left) as i64 - before as i64;
        branch.adjust(index.min(other), rows as i64, grown);
    }

    #[inline(always)]
    fn lower_root(&mut self, arena: &Arena) {
        let root = self.root_mut();
        while root.height() > 0 && root.children().len() == 1 {
            *root = root.make_mut(arena).remove_child(0);
        }
        if rows_in::<N>(root) == 0 {
            self.0 = Root::Empty;
        }
    }
}
