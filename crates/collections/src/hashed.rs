//! Trees whose rows are found by name: the key of a row is a hash of its name.

use std::hash::{BuildHasher, Hasher};
use std::sync::LazyLock;

use ahash::RandomState;

use crate::tree::{Row, Tree};
use crate::{End, Probe, Spot};

/// Keyed for each process, so that clients cannot choose names that collide.
static HASHER: LazyLock<RandomState> =
    LazyLock::new(|| if cfg!(test) { RandomState::with_seeds(1, 2, 3, 4) } else { RandomState::new() });

/// The keys of names are below this. Four bytes tell nearly all apart, and names decide between the rest.
pub(crate) const KEYS: u64 = 1 << 32;

#[inline(always)]
pub(crate) fn key_of(name: &[u8]) -> u64 {
    let mut state = HASHER.build_hasher();
    state.write(name);
    state.finish() >> 32
}

/// A name's row, or else its key and where it would go.
pub(crate) type Found<'a, const N: usize> = Result<(Spot, Row<'a, N>), (Spot, u64)>;

impl<const N: usize> Tree<N> {
    #[inline(always)]
    pub fn find(&self, name: &[u8], hint: Spot) -> Found<'_, N> {
        match self.hinted(name, hint) {
            Some(row) => Ok((hint, row)),
            None => self.search(name, hint == Spot::NOWHERE),
        }
    }

    /// Reads something of a name's row. Unlike a whole row, that stays in registers.
    #[inline(always)]
    pub fn read<'a, T>(&'a self, name: &[u8], hint: Spot, read: impl Fn(Row<'a, N>) -> T) -> Option<T> {
        match self.hinted(name, hint) {
            Some(row) => Some(read(row)),
            None => self.search(name, hint == Spot::NOWHERE).ok().map(|(_, row)| read(row)),
        }
    }

    #[inline(always)]
    fn hinted(&self, name: &[u8], hint: Spot) -> Option<Row<'_, N>> {
        let row = if hint == Spot::NOWHERE { return None } else { self.row(hint)? };
        if pages::equal(row.name(), name) { Some(row) } else { None }
    }

    #[inline(never)]
    fn search(&self, name: &[u8], is_cold: bool) -> Found<'_, N> {
        let key = key_of(name);
        let (spot, row) = self.seek_fetching(key, name, is_cold);
        row.map(|row| (spot, row)).ok_or((spot, key))
    }

    #[inline(always)]
    pub fn probe_name(&self, name: &[u8], beyond: usize) -> Option<Probe<'_>> {
        self.probe(key_of(name), (name.len() + beyond).min(256) as u16)
    }
}

impl<const N: usize, const LEAF: usize> Tree<N, LEAF> {
    /// Shows at least `count` rows from key `from` on, and returns the next row's position. `position` maps keys to
    /// what a cursor can tell apart, and keeps their order. A row that is there throughout a scan is shown once.
    pub fn scan<'a>(
        &'a self,
        from: u64,
        count: usize,
        position: impl Fn(u64) -> u64,
        mut visit: impl FnMut(Row<'a, N>),
    ) -> Option<u64> {
        let mut last = None;
        for (shown, row) in self.rows(self.rank_of_key(from)..usize::MAX, End::Front).enumerate() {
            let here = position(row.key);
            if last.replace(here).is_some_and(|last| shown >= count && last != here) {
                return Some(here);
            }
            visit(row);
        }
        None
    }
}
