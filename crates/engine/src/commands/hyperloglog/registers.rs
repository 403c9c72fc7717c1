//! What registers mean: which one an element raises, and how many elements they stand for.

use multiversion::multiversion;

const INDEX_BITS: u32 = 14;
pub(super) const REGISTERS: usize = 1 << INDEX_BITS;
/// The highest rank that an element can have.
const MAX_RANK: usize = 64 - INDEX_BITS as usize + 1;
const HASH_SEED: u64 = 0xadc8_3b19;

/// All the registers, a byte to each. None is above 63.
pub(super) type Registers = [u8; REGISTERS];
/// How many registers hold each value.
pub(super) type Histogram = [u32; 64];

/// A register, and the value that it is to have at least.
#[derive(Clone, Copy)]
pub(super) struct Mark {
    pub index: usize,
    pub rank: u8,
}

impl Mark {
    #[inline]
    pub fn of(element: &[u8]) -> Mark {
        let hash = murmur_hash_64a(element);
        let zeros = (hash >> INDEX_BITS | 1 << (MAX_RANK - 1)).trailing_zeros();
        Mark { index: hash as usize % REGISTERS, rank: zeros as u8 + 1 }
    }
}

/// The format fixes the hash.
#[inline]
fn murmur_hash_64a(bytes: &[u8]) -> u64 {
    let scramble = |word: u64| word.wrapping_mul(0xc6a4_a793_5bd1_e995);
    let fold = |word: u64| word ^ word >> 47;
    let (words, rest) = bytes.as_chunks();
    let mut hash = HASH_SEED ^ scramble(bytes.len() as u64);
    for word in words {
        hash = scramble(hash ^ scramble(fold(scramble(u64::from_le_bytes(*word)))));
    }
    if !rest.is_empty() {
        hash = scramble(hash ^ rest.iter().rev().fold(0, |word, &byte| word << 8 | u64::from(byte)));
    }
    fold(scramble(fold(hash)))
}

/// Registers hold some twenty different values. A vector pass for each is quicker than one pass of increments, which
/// wait for each other.
#[multiversion(targets("x86_64+avx2"))]
pub(super) fn histogram(registers: &Registers) -> Histogram {
    // With this many lanes, no lane's count outgrows a byte.
    const LANES: usize = 128;
    let mut histogram = [0; 64];
    let (mut least, mut most) = (u8::MAX, 0);
    for &register in registers {
        (least, most) = (least.min(register), most.max(register));
    }
    for value in least..=most {
        let mut counts = [0u8; LANES];
        for row in registers.as_chunks::<LANES>().0 {
            for lane in 0..LANES {
                counts[lane] += u8::from(row[lane] == value);
            }
        }
        histogram[usize::from(value)] = counts.iter().map(|&count| u32::from(count)).sum();
    }
    histogram
}

/// Ertl's estimator (arXiv:1702.01284). Forged registers can stand for more than 63 bits hold: that gives `i64::MIN`,
/// as in Redis.
pub(super) fn estimate(histogram: &Histogram) -> i64 {
    const ALPHA: f64 = 0.5 / std::f64::consts::LN_2;
    let all = REGISTERS as f64;
    let saturated = all * tau((all - f64::from(histogram[MAX_RANK])) / all);
    let sum = histogram[1..MAX_RANK].iter().rev().fold(saturated, |sum, &count| (sum + f64::from(count)) * 0.5);
    let estimate = (ALPHA * all * all / (sum + all * sigma(f64::from(histogram[0]) / all))).round();
    if estimate < i64::MAX as f64 { estimate as i64 } else { i64::MIN }
}

/// Adds terms until they no longer change the sum.
fn series(mut sum: f64, mut term: impl FnMut() -> f64) -> f64 {
    loop {
        let next = sum + term();
        if next == sum {
            return sum;
        }
        sum = next;
    }
}

/// The correction for the share of registers that are zero.
fn sigma(share: f64) -> f64 {
    if share == 1.0 {
        return f64::INFINITY;
    }
    let (mut power, mut weight) = (share, 0.5);
    series(share, || {
        (power, weight) = (power * power, weight * 2.0);
        power * weight
    })
}

/// The correction for the share of registers that are not saturated.
fn tau(share: f64) -> f64 {
    if share == 0.0 {
        return 0.0;
    }
    let (mut root, mut weight) = (share, 1.0);
    series(1.0 - share, || {
        (root, weight) = (root.sqrt(), weight * 0.5);
        -((1.0 - root) * (1.0 - root) * weight)
    }) / 3.0
}
