//! What was done to a sampled key.

use std::sync::LazyLock;

use crate::key::{Db, Hash, Hasher, Position};

const POSITIONS: f32 = (1u64 << Position::BITS) as f32;
/// A key is known by its place in hash space as a floating-point number, which tells keys apart as well at any rate. Five
/// of these bits are the exponent.
pub(super) const KEY_BITS: u32 = 26;
/// An access may be merged into one of so many before it, since no shadow is likely to lose the key that soon. That
/// keeps a hot key from filling the tape.
const MERGED_WITHIN: usize = 4;

/// The share of keys that is sampled: those that come first in hash space.
#[derive(Clone, Copy, Debug, PartialEq, PartialOrd)]
pub struct Rate(pub(super) f32);

impl Rate {
    pub const ALL: Rate = Rate(1.0);
    pub const NONE: Rate = Rate(0.0);

    /// The keys before this are sampled.
    pub fn end(self) -> Position {
        Position((self.0 * POSITIONS) as u64)
    }

    pub(super) fn takes(self, access: Access) -> bool {
        access.key < key_at(self.0)
    }
}

/// For a place from zero to one. Keys are in the order of their places.
fn key_at(place: f32) -> u32 {
    const LEAST: f32 = 1.0 / (1u32 << 31) as f32;
    place.to_bits().saturating_sub(LEAST.to_bits()) >> (5 + f32::MANTISSA_DIGITS - 1 - KEY_BITS)
}

/// Sampled keys lie close together, and this spreads them out again.
pub(super) fn hash_of(key: u32) -> Hash {
    static HASHER: LazyLock<Hasher> = LazyLock::new(|| Hasher::seeded(0));
    HASHER.key(&key.to_le_bytes()).hash
}

/// A number to the nearest 9%, on a logarithmic scale. Zero is exact.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Rough(u8);

static SCALE: LazyLock<[u32; 256]> = LazyLock::new(|| {
    std::array::from_fn(|code| if code == 0 { 0 } else { ((code - 1) as f64 / 8.0).exp2().round() as u32 })
});

impl Rough {
    pub const ZERO: Rough = Rough(0);

    pub fn at_most(number: u64) -> Rough {
        Rough((SCALE.partition_point(|&step| u64::from(step) <= number) - 1) as u8)
    }

    /// Rounded up or down as `luck` has it, so that sums come out right.
    fn near(number: u64, luck: u8) -> Rough {
        let below = Rough::at_most(number);
        let above = Rough(below.0.saturating_add(1));
        if (number - below.get()).saturating_mul(256) > (above.get() - below.get()) * u64::from(luck) {
            above
        } else {
            below
        }
    }

    pub fn get(self) -> u64 {
        SCALE[usize::from(self.0)].into()
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Act {
    /// A lookup that found the key, and counts as a use.
    Hit,
    /// One that does not count so.
    Peek,
    Miss,
    Use,
    /// A change, which may have made the key.
    Write,
    Delete,
}

/// One act or a run of them: how it began, and how it left the key.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Access {
    pub(super) key: u32,
    /// Zero if the real cache is without the key.
    pub(super) bytes: Rough,
    /// The milliseconds that it has to live, or zero for no end.
    pub(super) ttl: Rough,
    /// Milliseconds since the access before.
    pub(super) gap: Rough,
    /// `| deleted | written | hit | misses:2 | uses:3 |`
    what: u8,
}

const USES: u8 = 0b111;
const MISS: u8 = 1 << 3;
const MISSES: u8 = 3 * MISS;
const HIT: u8 = 1 << 5;
const WRITTEN: u8 = 1 << 6;
const DELETED: u8 = 1 << 7;

impl Access {
    /// `bytes` and `ttl` are of the key as the act leaves it, and zero if it has none.
    pub fn new(db: Db, hash: Hash, act: Act, bytes: usize, ttl: u64) -> Access {
        let key = key_at(hash.position().0 as f32 / POSITIONS) ^ u32::from(db);
        let what = match act {
            Act::Hit => HIT | 1,
            Act::Peek => HIT,
            Act::Miss => MISS,
            Act::Use => 1,
            Act::Write => WRITTEN | 1,
            Act::Delete => DELETED,
        };
        let (bytes, ttl) = (Rough::near(bytes as u64, key as u8), Rough::near(ttl, (key >> 8) as u8));
        Access { key, bytes, ttl, gap: Rough::ZERO, what }
    }

    /// All but its key.
    pub(super) fn traits(self) -> [u8; 4] {
        [self.bytes.0, self.ttl.0, self.gap.0, self.what]
    }

    pub(super) fn from_parts(key: u32, [bytes, ttl, gap, what]: [u8; 4]) -> Access {
        Access { key, bytes: Rough(bytes), ttl: Rough(ttl), gap: Rough(gap), what }
    }

    pub(super) fn hash(self) -> Hash {
        hash_of(self.key)
    }

    pub(super) fn uses(self) -> u8 {
        self.what & USES
    }

    /// The lookups with which it began, if the real cache missed them.
    pub(super) fn misses(self) -> u8 {
        (self.what & MISSES) / MISS
    }

    /// Whether it began with a lookup that the real cache hit.
    pub(super) fn is_hit(self) -> bool {
        self.what & HIT != 0
    }

    pub(super) fn is_write(self) -> bool {
        self.what & WRITTEN != 0
    }

    pub(super) fn is_deletion(self) -> bool {
        self.what & DELETED != 0
    }

    pub(super) fn leaves_key(self) -> bool {
        self.bytes != Rough::ZERO
    }

    /// Takes in a later access to the same key, unless that would lose something. Lookups that follow a write, a hit or a
    /// deletion end alike in every cache, and need no record.
    fn absorb(&mut self, later: Access, millis: u64) -> bool {
        let has_only_missed = !self.leaves_key() && !self.is_deletion();
        let is_lost = self.leaves_key() && later.misses() > 0;
        let is_renewed = later.is_write() && later.ttl != Rough::ZERO && millis * 16 > later.ttl.get();
        if is_lost || is_renewed {
            return false;
        }
        let misses = (self.misses() + if has_only_missed { later.misses() } else { 0 }).min(MISSES / MISS);
        let uses = (self.uses() + later.uses()).min(USES);
        let is_changed = later.is_write() || later.is_deletion();
        let change = if is_changed { later.what } else { self.what } & (WRITTEN | DELETED);
        self.what = change | self.what & HIT | (misses * MISS) | uses;
        if is_changed {
            (self.bytes, self.ttl) = (later.bytes, later.ttl);
        }
        true
    }

    /// Merges this into one of the last of some accesses, which was so many milliseconds ago. False means that it has to
    /// follow them.
    pub(super) fn merge_into(self, accesses: &mut [Access], mut millis: u64) -> bool {
        for earlier in accesses.iter_mut().rev().take(MERGED_WITHIN) {
            if earlier.key == self.key {
                return earlier.absorb(self, millis);
            }
            millis += earlier.gap.get();
        }
        false
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn rounding_keeps_sums_and_never_makes_something_nothing() {
        for number in [1, 2, 7, 100, 6291, 1 << 20] {
            let sum: u64 = (0..=255).map(|luck| Rough::near(number, luck).get()).sum();
            assert!(sum.abs_diff(256 * number) <= number / 4, "{sum} for {number}");
        }
        assert_eq!((Rough::near(0, 0), Rough::near(u64::MAX, 0)), (Rough::ZERO, Rough(u8::MAX)));
    }

    #[test]
    fn keys_are_told_apart_as_well_at_any_rate() {
        for rate in [1.0, 1e-3, 1e-7] {
            assert!(key_at(rate) < 1 << KEY_BITS);
            assert_eq!(key_at(rate) - key_at(rate / 2.0), 1 << 21);
        }
    }

    #[test]
    fn a_run_keeps_its_first_lookup_and_its_last_change() {
        let hash = Hasher::seeded(1).key(b"k").hash;
        let access = |act, bytes, ttl| Access::new(0, hash, act, bytes, ttl);
        let mut run = [access(Act::Miss, 0, 0)];
        for later in [access(Act::Miss, 0, 0), access(Act::Write, 64, 1024), access(Act::Hit, 64, 512)] {
            assert!(later.merge_into(&mut run, 1));
        }
        assert_eq!((run[0].misses(), run[0].is_hit(), run[0].uses(), run[0].ttl.get()), (2, false, 2, 1024));
        assert!(!access(Act::Miss, 0, 0).merge_into(&mut run, 1), "the key has been evicted");
        assert!(!access(Act::Write, 64, 1024).merge_into(&mut run, 500), "its deadline would be too early");
        assert!(!Access::new(1, hash, Act::Hit, 64, 0).merge_into(&mut run, 0), "that is another database");
        assert!(access(Act::Delete, 0, 0).merge_into(&mut run, 1) && run[0].is_deletion() && !run[0].leaves_key());
    }
}
