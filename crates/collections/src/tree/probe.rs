//! Going down many trees at once, so that their cache misses overlap.

use pages::{Address, CACHE_LINE, Page};

use super::branch::Branch;
use super::leaf::Leaf;
use super::{Spot, Tree};

/// The bytes at the start of a leaf that hold its keys and lengths.
const DIRECTORY: u16 = 5 * CACHE_LINE as u16 - 1;
/// A reach that stands for the whole leaf, which a write will move part of.
pub(crate) const WHOLE_LEAF: u16 = u16::MAX;

/// A search for a key, in steps that each read only what the one before has asked for.
#[derive(Clone, Copy)]
pub struct Probe<'a> {
    /// The reference to the page that is to be read next.
    page: &'a Page,
    /// Whether that reference itself has only just been asked for.
    is_early: bool,
    key: u64,
    spot: Spot,
    /// The memory that the next step reads, or after the last the command: where it starts, and how far it goes.
    wanted: (Address, u16),
    columns: u8,
    /// How much is wanted from the row on.
    reach: u16,
}

impl<const N: usize, const LEAF: usize> Tree<N, LEAF> {
    /// Begins to fetch the way to a key, and `reach` bytes of the rows there.
    #[inline(always)]
    pub fn probe(&self, key: u64, reach: u16) -> Option<Probe<'_>> {
        let page = self.root()?;
        Some(Probe {
            page,
            is_early: false,
            key,
            spot: Spot::FIRST,
            wanted: (page.address(), DIRECTORY),
            columns: N as u8,
            reach,
        })
    }
}

impl Probe<'_> {
    /// Takes all probes to their ends, a level at a time.
    #[inline]
    pub fn run_all(probes: &mut [Probe<'_>]) {
        let mut is_busy = !probes.is_empty();
        loop {
            // A prefetch holds up what follows it until its address is translated, so those come in a bare loop.
            probes.iter().for_each(|probe| probe.wanted.0.prefetch_lines(1));
            probes.iter().for_each(|probe| probe.wanted.0.prefetch_span(probe.wanted.1.into()));
            if !std::mem::take(&mut is_busy) {
                return;
            }
            probes.iter_mut().for_each(|probe| is_busy |= probe.advance());
        }
    }

    /// Once it has run, where the row probably is.
    #[inline(always)]
    pub fn spot(&self) -> Spot {
        self.spot
    }

    /// Takes a step, and returns whether there are more.
    #[inline(always)]
    fn advance(&mut self) -> bool {
        if std::mem::take(&mut self.is_early) {
            self.wanted = (self.page.address(), DIRECTORY);
            return true;
        }
        let height = self.page.height();
        if height == 0 {
            match std::mem::replace(&mut self.columns, u8::MAX) {
                0 => self.arrive::<0>(),
                1 => self.arrive::<1>(),
                2 => self.arrive::<2>(),
                _ => self.wanted.1 = 0,
            }
            return false;
        }
        // A row that starts a child has that child's key.
        let index = Branch::of(self.page).child_before(self.key.saturating_add(1));
        (self.page, self.spot) = (&self.page.children()[index], self.spot.with(height, index));
        // The lowest branches are too many to stay in the processor's cache.
        self.is_early = height == 1;
        self.wanted = (if self.is_early { Address::of(self.page) } else { self.page.address() }, 0);
        true
    }

    #[inline(always)]
    fn arrive<const N: usize>(&mut self) {
        let leaf = Leaf::<N>::of(self.page);
        let index = leaf.lower_bound(self.key);
        self.spot = self.spot.with(0, index);
        self.wanted = match self.reach {
            WHOLE_LEAF => (self.page.address(), self.page.size() as u16 - 1),
            reach => (Address::of(leaf.bytes.as_ptr().wrapping_add(leaf.cursor(index).offset)), reach),
        };
    }
}
