//! Going down many trees at once, so that their cache misses overlap.

use pages::{Address, Page};

use super::branch::Branch;
use super::leaf::Leaf;
use super::{Spot, Tree};

/// The cache lines that hold a leaf's keys and lengths.
const LEAF_LINES: usize = 5;

/// A search for a key, in steps that each read only what the one before has fetched.
#[derive(Clone, Copy)]
pub struct Probe<'a> {
    /// The page to be read next.
    page: &'a Page,
    key: u64,
    spot: Spot,
    columns: u8,
    /// How much to fetch from the row on.
    reach: u16,
}

impl<const N: usize, const LEAF: usize> Tree<N, LEAF> {
    /// Begins to fetch the way to a key, and `reach` bytes of the rows there.
    #[inline(always)]
    pub fn probe(&self, key: u64, reach: u16) -> Option<Probe<'_>> {
        let page = self.root()?;
        page.address().prefetch();
        Some(Probe { page, key, spot: Spot::FIRST, columns: N as u8, reach })
    }
}

impl Probe<'_> {
    /// Takes a step. After the last, it gives the spot where the row probably is.
    #[inline(always)]
    pub fn advance(&mut self) -> Option<Spot> {
        let height = self.page.height();
        if height == 0 {
            return Some(match self.columns {
                0 => self.arrive::<0>(),
                1 => self.arrive::<1>(),
                _ => self.arrive::<2>(),
            });
        }
        // A row that starts a child has that child's key.
        let index = Branch::of(self.page).child_before(self.key.saturating_add(1));
        (self.page, self.spot) = (&self.page.children()[index], self.spot.with(height, index));
        if height == 1 {
            self.page.address().prefetch_lines(LEAF_LINES);
        } else {
            self.page.address().prefetch();
        }
        None
    }

    #[inline(always)]
    fn arrive<const N: usize>(&self) -> Spot {
        let leaf = Leaf::<N>::of(self.page);
        let index = leaf.lower_bound(self.key);
        if N > 0 {
            Address::of(leaf.bytes.as_ptr().wrapping_add(leaf.cursor(index).offset)).prefetch_span(self.reach.into());
        }
        self.spot.with(0, index)
    }
}
