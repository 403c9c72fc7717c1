//! The page tree, which every large collection is made of.
//!
//! It is a B+ tree whose branches count their rows, so a row is found by rank or by key. Pages are shared between
//! copies and frozen versions, and a write copies the shared ones on its way down.

mod branch;
mod edit;
mod leaf;
mod leaf_edit;
mod probe;
mod row;
mod rows;
#[cfg(test)]
mod tests;

use pages::{Arena, FrozenPage, Page};

use self::branch::Branch;
use self::leaf::Leaf;
pub use self::probe::Probe;
pub(crate) use self::probe::WHOLE_LEAF;
pub(crate) use self::row::Row;
pub use self::row::{Cell, End, MAX_INLINE, Spot};
pub(crate) use self::rows::Rows;

const TYPICAL_LEAF_LINES: usize = 16;

#[derive(Clone, Default)]
enum Root {
    #[default]
    Empty,
    Live(Page),
    Frozen(FrozenPage),
}

/// Rows of `N` strings, at most `LEAF` to a leaf. Cloning takes constant time.
///
/// The default suits a tree that is written anywhere, since a write moves half a leaf. One that is written at its ends
/// can have larger leaves, with fewer than 256 strings.
#[derive(Clone, Default)]
pub(crate) struct Tree<const N: usize, const LEAF: usize = 64>(Root);

#[inline(always)]
fn rows_in<const N: usize>(page: &Page) -> usize {
    if page.height() == 0 { Leaf::<N>::of(page).rows() } else { Branch::of(page).rows() }
}

fn first_row<const N: usize>(mut page: &Page) -> Row<'_, N> {
    while page.height() > 0 {
        page = &page.children()[0];
    }
    Leaf::of(page).row(0)
}

/// The last child from `index` on that starts no later than this row, when those after `index` may start with its key.
#[inline(never)]
fn break_tie<const N: usize>(branch: Branch<'_>, index: usize, key: u64, name: &[u8]) -> usize {
    let tied = (index + 1..branch.children.len()).take_while(|&later| branch.key(later) == key).count();
    let starts_by = |child: &Page| {
        let first = first_row::<N>(child);
        (first.key, first.name()) <= (key, name)
    };
    index + branch.children[index + 1..][..tied].partition_point(starts_by)
}

impl<const N: usize, const LEAF: usize> Tree<N, LEAF> {
    pub const EMPTY: Self = Tree(Root::Empty);

    #[inline(always)]
    fn root(&self) -> Option<&Page> {
        match &self.0 {
            Root::Empty => None,
            Root::Live(page) => Some(page),
            Root::Frozen(page) => Some(page),
        }
    }

    #[inline(always)]
    pub fn len(&self) -> usize {
        self.root().map_or(0, rows_in::<N>)
    }

    #[inline(always)]
    pub fn is_empty(&self) -> bool {
        self.root().is_none()
    }

    /// The bytes of all its pages, shared or not.
    #[inline(always)]
    pub fn memory(&self) -> usize {
        let Some(root) = self.root() else { return 0 };
        branch::memory(root)
    }

    /// See [`crate::Type::kept`].
    pub fn kept(&self) -> usize {
        self.root().map_or(0, |root| root.kept(self.memory() - root.size()))
    }

    /// The tree as it is now, for reading only. What it alone keeps does not count as data.
    pub fn freeze(&self) -> Self {
        Tree(self.root().map_or(Root::Empty, |page| Root::Frozen(page.freeze())))
    }

    /// Whether nothing has been written since `frozen` was taken, which would have copied the root.
    pub fn is_still(&self, frozen: &Self) -> bool {
        self.root().map(Page::address) == frozen.root().map(Page::address)
    }

    /// Goes down to a leaf, by the children that `choose` picks.
    #[inline(always)]
    fn descend<'a>(&'a self, mut choose: impl FnMut(Branch<'a>, u8) -> usize) -> Option<(Spot, Leaf<'a, N>)> {
        let (mut page, mut spot) = (self.root()?, Spot::FIRST);
        for height in (1..=page.height()).rev() {
            let index = choose(Branch::of(page), height);
            (page, spot) = (page.children().get(index)?, spot.with(height, index));
        }
        Some((spot, Leaf::of(page)))
    }

    /// Where the row with this key and name is or would go, with the row if it is there.
    #[inline(always)]
    pub fn seek(&self, key: u64, name: &[u8]) -> (Spot, Option<Row<'_, N>>) {
        self.seek_fetching(key, name, false)
    }

    /// The same. If nothing has fetched the way there, the leaf of a large tree is fetched whole.
    #[inline(always)]
    pub fn seek_fetching(&self, key: u64, name: &[u8], is_cold: bool) -> (Spot, Option<Row<'_, N>>) {
        let is_cold = is_cold && self.root().is_some_and(|root| root.height() > 1);
        let choose = |branch: Branch<'_>, height| {
            let mut index = branch.child_before(key);
            if index + 1 < branch.children.len() && branch.key(index + 1) == key {
                index = break_tie::<N>(branch, index, key, name);
            }
            // Otherwise the leaf's head, keys and strings would miss the cache one after another.
            if is_cold && height == 1 {
                branch.children[index].address().prefetch_lines(TYPICAL_LEAF_LINES);
            }
            index
        };
        let Some((spot, leaf)) = self.descend(choose) else { return (Spot::FIRST, None) };
        let (index, row) = leaf.seek(key, name);
        (spot.with(0, index), row)
    }

    /// The same as [`Self::seek`] in a tree where no two rows have one key, and none the greatest.
    #[inline(always)]
    pub fn seek_key(&self, key: u64) -> (Spot, Option<Row<'_, N>>) {
        let Some((spot, leaf)) = self.descend(|branch, _| branch.child_before(key.saturating_add(1))) else {
            return (Spot::FIRST, None);
        };
        let index = leaf.lower_bound(key);
        (spot.with(0, index), (index < leaf.rows() && leaf.key(index) == key).then(|| leaf.row(index)))
    }

    /// Where the row of a rank is. The rank may be the tree's length.
    #[inline]
    pub fn at(&self, rank: usize) -> Spot {
        self.leaf_at(rank).map_or(Spot::FIRST, |(spot, _)| spot)
    }

    #[inline(always)]
    fn leaf_at(&self, mut rank: usize) -> Option<(Spot, Leaf<'_, N>)> {
        let choose = |branch: Branch<'_>, _| {
            let index;
            (index, rank) = branch.child_at(rank);
            index
        };
        self.descend(choose).map(|(spot, leaf)| (spot.with(0, rank), leaf))
    }

    /// The place after the last row.
    #[inline(always)]
    pub fn end(&self) -> Spot {
        let last = self.descend(|branch, _| branch.children.len() - 1);
        last.map_or(Spot::FIRST, |(spot, leaf)| spot.with(0, leaf.rows()))
    }

    /// The row at a spot, which may be out of date or another tree's.
    #[inline(always)]
    pub fn row(&self, spot: Spot) -> Option<Row<'_, N>> {
        let (_, leaf) = self.descend(|_, height| spot.index(height))?;
        if spot.index(0) < leaf.rows() { Some(leaf.row(spot.index(0))) } else { None }
    }

    #[inline]
    pub fn get(&self, rank: usize) -> Option<Row<'_, N>> {
        self.leaf_at(rank).filter(|_| rank < self.len()).map(|(spot, leaf)| leaf.row(spot.index(0)))
    }

    /// The first row or the last.
    #[inline(always)]
    pub fn outermost(&self, end: End) -> Option<Row<'_, N>> {
        if end == End::Front {
            return self.row(Spot::FIRST);
        }
        let (_, leaf) = self.descend(|branch, _| branch.children.len() - 1)?;
        let (index, mut cursor) = (leaf.rows() - 1, leaf.cursor(leaf.rows()));
        leaf.retreat(index, &mut cursor);
        Some(leaf.read(index, &mut cursor))
    }

    /// The number of rows before a spot.
    #[inline]
    pub fn rank(&self, spot: Spot) -> usize {
        let mut rank = spot.index(0);
        self.descend(|branch, height| {
            rank += branch.counts().take(spot.index(height)).sum::<usize>();
            spot.index(height)
        });
        rank
    }

    /// The number of rows with a lesser key.
    #[inline]
    pub fn rank_of_key(&self, key: u64) -> usize {
        let mut rank = 0;
        let leaf = self.descend(|branch, _| {
            let index = branch.child_before(key);
            rank += branch.counts().take(index).sum::<usize>();
            index
        });
        rank + leaf.map_or(0, |(_, leaf)| leaf.lower_bound(key))
    }
}

/// A tree of any shape, for compaction.
pub(crate) trait Relocate {
    fn rows(&self) -> usize;

    /// Moves the pages that compaction wants, among some that hold the rows from `rank` on. Returns where to go on.
    fn relocate(&mut self, arena: &Arena, rank: usize) -> usize;
}

/// Takes a step of compaction through several trees, whose rows are numbered on from one to the next.
pub(crate) fn relocate_some<'a>(
    trees: impl IntoIterator<Item = &'a mut dyn Relocate>,
    arena: &Arena,
    rank: usize,
) -> Option<usize> {
    let mut before = 0;
    for tree in trees {
        if rank - before < tree.rows() {
            return Some(before + tree.relocate(arena, rank - before));
        }
        before += tree.rows();
    }
    None
}

impl<const N: usize, const LEAF: usize> Relocate for Tree<N, LEAF> {
    fn rows(&self) -> usize {
        self.len()
    }

    fn relocate(&mut self, arena: &Arena, rank: usize) -> usize {
        /// Returns how many rows from `rank` on are done with.
        fn visit<const N: usize>(page: &mut Page, arena: &Arena, rank: usize) -> usize {
            page.relocate(arena);
            let (rest, is_leaf) = (rows_in::<N>(page) - rank, page.height() == 0);
            let (index, rank) = if is_leaf { (0, 0) } else { Branch::of(page).child_at(rank) };
            // What is below a shared page is shared too.
            let Some((_, children)) = page.get_mut().map(|page| page.into_parts()) else { return rest };
            if is_leaf {
                children.iter_mut().for_each(|string| string.relocate(arena));
                return rest;
            }
            let count = if children[index].height() == 0 { 8 } else { 1 };
            let ranks = [rank].into_iter().chain(std::iter::repeat(0));
            children[index..]
                .iter_mut()
                .take(count)
                .zip(ranks)
                .map(|(child, rank)| visit::<N>(child, arena, rank))
                .sum()
        }
        if let Root::Live(root) = &mut self.0 { rank + visit::<N>(root, arena, rank) } else { self.len() }
    }
}
