//! A stretch of the tape.

use std::ops::AddAssign;

use super::access::{Access, KEY_BITS, Rate, Rough};
use crate::time::UnixMillis;

/// A shorter gap is left for a later access to tell, so that most have none.
const LEAST_GAP_MILLIS: u64 = 16;

/// Of all keys, sampled or not.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Totals {
    pub hits: u64,
    pub misses: u64,
    /// Keys evicted and writes refused.
    pub shortages: u64,
}

impl Totals {
    pub fn lookups(self) -> u64 {
        self.hits + self.misses
    }
}

impl AddAssign for Totals {
    fn add_assign(&mut self, other: Totals) {
        self.hits += other.hits;
        self.misses += other.misses;
        self.shortages += other.shortages;
    }
}

#[derive(Clone, Copy)]
pub(super) struct Label {
    pub totals: Totals,
    /// The reel has every access that this takes.
    pub rate: Rate,
    pub began: UnixMillis,
    /// What its gaps add up to. Each is rounded down, and the next makes up for that.
    pub ended: UnixMillis,
}

/// A reel that is being written.
pub(super) struct Draft {
    pub label: Label,
    pub accesses: Vec<Access>,
}

impl Draft {
    pub fn new(rate: Rate, began: UnixMillis) -> Draft {
        Draft { label: Label { totals: Totals::default(), rate, began, ended: began }, accesses: Vec::new() }
    }

    pub fn push(&mut self, mut access: Access, at: UnixMillis) {
        let millis = at.since(self.label.ended).max(0) as u64;
        if self.label.rate.takes(access) && !access.merge_into(&mut self.accesses, millis) {
            access.gap = if millis < LEAST_GAP_MILLIS { Rough::ZERO } else { Rough::at_most(millis) };
            self.label.ended = self.label.ended.plus(access.gap.get() as i64);
            self.accesses.push(access);
        }
    }

    /// Goes on with as much of a reel as this one's rate takes.
    pub fn append(&mut self, reel: &Reel) {
        self.label.totals += reel.label.totals;
        self.accesses.reserve(reel.len);
        let mut at = reel.label.began;
        for access in reel.accesses() {
            at = at.plus(access.gap.get() as i64);
            self.push(access, at);
        }
    }
}

/// The traits of an access take few values in any one reel. So the reel lists those, and spends on each trait only the bits
/// that tell them apart. That nearly doubles what the tape holds.
pub(super) struct Reel {
    pub label: Label,
    pub len: usize,
    /// The four lists, and then the accesses, `| traits | key |`, end to end.
    bytes: Box<[u8]>,
    /// Where each list starts, and the accesses after them.
    starts: [u16; 5],
    trait_bits: [u8; 4],
    access_bits: u8,
}

impl Reel {
    pub fn new(Draft { label, accesses }: &Draft) -> Reel {
        let (mut bytes, mut starts, mut numbers) = (Vec::new(), [0; 5], [[None; 256]; 4]);
        let trait_bits: [u8; 4] = std::array::from_fn(|which| {
            for value in accesses.iter().map(|access| access.traits()[which]) {
                numbers[which][usize::from(value)].get_or_insert_with(|| {
                    bytes.push(value);
                    (bytes.len() - 1 - usize::from(starts[which])) as u8
                });
            }
            starts[which + 1] = bytes.len() as u16;
            (starts[which + 1] - starts[which]).next_power_of_two().ilog2() as u8
        });
        let access_bits = KEY_BITS as u8 + trait_bits.iter().sum::<u8>();
        // The last access too is read as a whole word.
        let mut bytes = [&bytes[..], &vec![0; accesses.len() * usize::from(access_bits) / 8 + 16]].concat();
        for (number, access) in accesses.iter().enumerate() {
            let traits = (0..4).rev().fold(0, |traits, which| {
                traits << trait_bits[which]
                    | u64::from(numbers[which][usize::from(access.traits()[which])].unwrap_or(0))
            });
            let bit = 8 * usize::from(starts[4]) + number * usize::from(access_bits);
            let word = bytes[bit / 8..].first_chunk_mut().expect("there is room for a word");
            let added = u128::from(traits << KEY_BITS | u64::from(access.key)) << (bit % 8);
            *word = (u128::from_le_bytes(*word) | added).to_le_bytes();
        }
        Reel { label: *label, len: accesses.len(), bytes: bytes.into(), starts, trait_bits, access_bits }
    }

    pub fn access(&self, number: usize) -> Access {
        let bit = 8 * usize::from(self.starts[4]) + number * usize::from(self.access_bits);
        let word = self.bytes[bit / 8..].first_chunk().expect("the reel has that access");
        let mut rest = (u128::from_le_bytes(*word) >> (bit % 8)) as u64;
        let mut take = |bits: u8| {
            let taken = rest & ((1 << bits) - 1);
            rest >>= bits;
            taken as usize
        };
        let key = take(KEY_BITS as u8) as u32;
        let value = |which: usize| self.bytes[usize::from(self.starts[which]) + take(self.trait_bits[which])];
        Access::from_parts(key, std::array::from_fn(value))
    }

    pub fn accesses(&self) -> impl Iterator<Item = Access> {
        (0..self.len).map(|number| self.access(number))
    }

    /// With what it takes to share and queue it.
    pub fn memory(&self) -> usize {
        size_of::<Reel>() + 4 * size_of::<usize>() + self.bytes.len()
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #[test]
        fn a_reel_gives_back_what_was_written(
            parts in prop::collection::vec((0..1u32 << KEY_BITS, any::<[u8; 4]>()), 0..1100),
            masks: [u8; 4],
        ) {
            let access = |&(key, traits): &(u32, [u8; 4])| {
                Access::from_parts(key, std::array::from_fn(|which| traits[which] & masks[which]))
            };
            let draft = Draft { accesses: parts.iter().map(access).collect(), ..Draft::new(Rate::ALL, UnixMillis(0)) };
            prop_assert_eq!(Reel::new(&draft).accesses().collect::<Vec<_>>(), draft.accesses);
        }
    }
}
