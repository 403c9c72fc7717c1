//! Keys, and how their hashes are shared out.
//!
//! ```text
//! 63                    19      15      7      0
//! | position in the table |     | shard |  tag  |
//! ```

use std::hash::{BuildHasher, Hasher as _};

/// A database's number.
pub type Db = u16;

/// As many as the hash's shard byte can tell apart.
pub const MAX_SHARDS: usize = 256;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Hash(u64);

impl Hash {
    /// The shard that holds this key, out of a power of two of them.
    #[inline]
    pub fn shard(self, shards: usize) -> usize {
        (self.0 >> 8) as usize & (shards - 1)
    }

    #[inline]
    pub fn bits(self) -> u64 {
        self.0
    }

    /// Never zero, which marks an empty lane.
    #[inline]
    pub(crate) fn tag(self) -> u8 {
        (self.0 as u8).max(1)
    }

    #[inline]
    pub fn position(self) -> Position {
        Position(self.0 >> (64 - Position::BITS))
    }
}

/// A point in a table's hash space. Keys keep their positions however the table grows and shrinks.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Position(pub u64);

impl Position {
    /// With a shard's number this fits the 53 bits that JavaScript keeps of a `SCAN` cursor.
    pub const BITS: u32 = 45;

    /// The leading `bits` bits.
    #[inline]
    pub(crate) fn prefix(self, bits: u8) -> usize {
        (self.0 >> (Self::BITS - u32::from(bits))) as usize
    }

    /// The first position with a greater prefix of that length, if there is one.
    pub(crate) fn after_prefix(self, bits: u8) -> Option<Position> {
        let next = (self.prefix(bits) as u64 + 1) << (Self::BITS - u32::from(bits));
        (next >> Self::BITS == 0).then_some(Position(next))
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Key<'a> {
    pub bytes: &'a [u8],
    pub hash: Hash,
}

/// The keyed hash function that all shards of a keyspace share.
#[derive(Clone, Default)]
pub struct Hasher(ahash::RandomState);

impl Hasher {
    /// The same function on every run, so that a test's failure can be replayed.
    pub fn seeded(seed: u64) -> Self {
        Hasher(ahash::RandomState::with_seeds(seed, !seed, 1, 2))
    }

    #[inline(always)]
    pub fn key<'a>(&self, bytes: &'a [u8]) -> Key<'a> {
        let mut state = self.0.build_hasher();
        state.write(bytes);
        Key { bytes, hash: Hash(state.finish()) }
    }
}
