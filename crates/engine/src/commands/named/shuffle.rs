//! A random order of ranks, with no table.
//!
//! A rank is taken as a row and a column of the least square that holds them all. Each round moves it along its row by
//! a random amount that depends on the row, and then swaps row and column: a Feistel network. That permutes the square.
//! A rank that lands past the last is sent through again until it does not, which permutes the ranks.

use fastrand::Rng;

const ROUNDS: u64 = 8;
/// A smaller square would need more rounds to mix well.
const LEAST_SIDE: u64 = 4;
/// Spreads neighbouring numbers over all the bits of a seed.
const SPREAD: u64 = 0x9e37_79b9_7f4a_7c15;

#[derive(Clone, Copy)]
pub(in crate::commands) struct Shuffle {
    len: u64,
    side: u64,
    key: u64,
}

impl Shuffle {
    pub fn new(len: usize, random: &mut Rng) -> Shuffle {
        let len = len as u64;
        Shuffle { len, side: (len.isqrt() + 1).max(LEAST_SIDE), key: random.u64(..) }
    }

    /// The rank that comes at this turn, which must be below the length.
    pub fn rank(self, turn: usize) -> usize {
        let mut place = self.permute(turn as u64);
        while place >= self.len {
            place = self.permute(place);
        }
        place as usize
    }

    fn permute(self, place: u64) -> u64 {
        let (row, column) = (0..ROUNDS).fold((place / self.side, place % self.side), |(row, column), round| {
            let seed = (self.key ^ (row * ROUNDS + round)).wrapping_mul(SPREAD);
            let moved = column + Rng::with_seed(seed).u64(..self.side);
            (moved.checked_sub(self.side).unwrap_or(moved), row)
        });
        row * self.side + column
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use super::*;

    #[test]
    fn every_rank_comes_once() {
        let mut random = Rng::with_seed(1);
        for len in (0..70).chain([1023, 1024, 1025, 50_000]) {
            let shuffle = Shuffle::new(len, &mut random);
            let mut ranks: Vec<_> = (0..len).map(|turn| shuffle.rank(turn)).collect();
            ranks.sort_unstable();
            assert!(ranks.into_iter().eq(0..len));
        }
    }

    #[test]
    fn every_pair_of_ranks_is_as_likely_to_come_first() {
        let mut random = Rng::with_seed(2);
        for len in [2, 3, 7, 15, 16, 30] {
            let (mut counts, pairs) = (BTreeMap::new(), len * (len - 1));
            for _ in 0..pairs * 1000 {
                let shuffle = Shuffle::new(len, &mut random);
                *counts.entry([0, 1].map(|turn| shuffle.rank(turn))).or_insert(0) += 1;
            }
            assert_eq!(counts.len(), pairs);
            assert!(counts.values().all(|count| (850..1150).contains(count)), "{len}: {counts:?}");
        }
    }
}
