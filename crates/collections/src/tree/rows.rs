//! Reading a tree's rows in order.

use std::ops::Range;

use super::leaf::{Cursor, Leaf};
use super::{End, Row, Tree};

/// Some of a tree's rows, from one end of their range to the other.
#[derive(Clone)]
pub(crate) struct Rows<'a, const N: usize, const LEAF: usize = 64> {
    tree: &'a Tree<N, LEAF>,
    /// Those that are still to come.
    ranks: Range<usize>,
    from: End,
    leaf: Option<Leaf<'a, N>>,
    /// The boundary in the leaf between the rows that have come and those that have not, and the leaf's last.
    index: usize,
    last: usize,
    cursor: Cursor,
}

impl<const N: usize, const LEAF: usize> Tree<N, LEAF> {
    /// The range may reach past the last row.
    #[inline]
    pub fn rows(&self, ranks: Range<usize>, from: End) -> Rows<'_, N, LEAF> {
        let ranks = ranks.start..ranks.end.min(self.len());
        Rows { tree: self, ranks, from, leaf: None, index: 0, last: 0, cursor: Cursor::default() }
    }
}

impl<const N: usize, const LEAF: usize> Rows<'_, N, LEAF> {
    fn enter_leaf(&mut self) -> Option<()> {
        let forwards = self.from == End::Front;
        let (spot, leaf) = self.tree.leaf_at(if forwards { self.ranks.start } else { self.ranks.end - 1 })?;
        (self.index, self.last) = if forwards { (spot.index(0), leaf.rows()) } else { (spot.index(0) + 1, 0) };
        (self.leaf, self.cursor) = (Some(leaf), leaf.cursor(self.index));
        if self.ranks.len() > self.index.abs_diff(self.last) {
            let step = |height| {
                if height > 1 {
                    0
                } else if forwards {
                    1
                } else {
                    -1
                }
            };
            let mut next = self.tree.root()?;
            for height in (1..=next.height()).rev() {
                let Some(child) = next.children().get(spot.index(height).wrapping_add_signed(step(height))) else {
                    break;
                };
                next = child;
            }
            next.address().prefetch_lines(self.ranks.len().min(16));
        }
        Some(())
    }
}

impl<'a, const N: usize, const LEAF: usize> Iterator for Rows<'a, N, LEAF> {
    type Item = Row<'a, N>;

    #[inline(always)]
    fn next(&mut self) -> Option<Row<'a, N>> {
        if self.ranks.is_empty() {
            return None;
        }
        if self.index == self.last {
            self.enter_leaf()?;
        }
        let leaf = self.leaf?;
        if self.from == End::Front {
            (self.ranks.start, self.index) = (self.ranks.start + 1, self.index + 1);
            return Some(leaf.read(self.index - 1, &mut self.cursor));
        }
        (self.ranks.end, self.index) = (self.ranks.end - 1, self.index - 1);
        leaf.retreat(self.index, &mut self.cursor);
        Some(leaf.read(self.index, &mut { self.cursor }))
    }
}
