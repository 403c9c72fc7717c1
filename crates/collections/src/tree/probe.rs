//! Going down many trees at once, so that their cache misses overlap.

use pages::{Address, CACHE_LINE, Page};

use super::branch::Branch;
use super::leaf::Leaf;
use super::{End, Spot, Tree};
use crate::Target;

/// The bytes at the start of a leaf that hold its keys and lengths.
const DIRECTORY: u16 = 5 * CACHE_LINE as u16 - 1;
/// Past this much, the processor has noticed that a string is being read in order.
const MOST_OF_A_STRING: usize = 1536;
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
    /// Which end it makes for, in place of a key. Unless its reach is zero, it goes on to the long string nearest to that.
    end: Option<End>,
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
            end: None,
        })
    }

    /// The same for a target at either end.
    #[inline(always)]
    pub fn probe_end(&self, target: Target<'_>) -> Option<Probe<'_>> {
        let (end, reach) = match target {
            Target::Outermost(end) => (end, DIRECTORY),
            Target::Beyond(end) => (end, 0),
            _ => return None,
        };
        Some(Probe { end: Some(end), ..self.probe(0, reach)? })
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
        if let Some(end) = self.end {
            return self.advance_to(end);
        }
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

    #[inline(never)]
    fn advance_to(&mut self, end: End) -> bool {
        let (page, is_leaf) = (self.page, self.page.height() == 0);
        if self.columns == u8::MAX {
            // A long string has been reached, and its header says how long.
            (self.end, self.wanted) = (None, (page.address(), page.size().min(MOST_OF_A_STRING) as u16 - 1));
            return false;
        }
        let child = if end == End::Front { page.children().first() } else { page.children().last() };
        if is_leaf {
            let Leaf { head, bytes, .. } = Leaf::<0>::of(page);
            let edge = usize::from(if end == End::Front { head.start } else { head.end });
            Address::of(bytes.as_ptr().wrapping_add(edge).wrapping_sub(CACHE_LINE)).prefetch_span(2 * CACHE_LINE);
            self.columns = u8::MAX;
        }
        let Some(child) = child else {
            self.end = None;
            return false;
        };
        (self.page, self.is_early, self.wanted) = (child, true, (Address::of(child), 0));
        if is_leaf && self.reach == 0 {
            (self.page, self.is_early, self.end) = (page, false, None);
        }
        self.end.is_some()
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
