//! The payload of `DUMP`: one value and a footer, both of whose numbers are little-endian.
//!
//! ```text
//! type (1) | body | format version (2) | CRC-64 of all that precedes it (8)
//! ```

use crc_fast::{CrcAlgorithm, Digest};

use crate::encoding::Writer;
use crate::error::Result;
use crate::lzf::Compressor;
use crate::{PayloadError, STEP_BYTES, types};

/// Redis 7.2's version: the newest that both Redis and Valkey read.
pub const WRITTEN_VERSION: u16 = 11;
/// Redis 7.4's version, the first with deadlines for the fields of a hash.
pub(crate) const FIELD_TTL_VERSION: u16 = 12;
/// Redis 8.6's version, the first with the tokens of idempotent `XADD`.
pub(crate) const TOKENS_VERSION: u16 = 13;
/// Redis 8.8's version, the first with arrays and with released entries.
pub(crate) const NEWEST_REDIS_VERSION: u16 = 14;
/// Valkey 9 numbers its formats from here, to stay clear of Redis's.
pub(crate) const VALKEY_VERSION: u16 = 80;
/// Summing is far quicker than decompressing.
const SUMMED_AT_ONCE: usize = 8 * STEP_BYTES;

pub(crate) fn new_digest() -> Digest {
    Digest::new(CrcAlgorithm::Crc64Redis)
}

/// Ends a payload whose bytes so far have all been through `digest`.
pub(crate) fn write_footer(out: &mut Vec<u8>, mut digest: Digest, version: u16) {
    digest.update(&version.to_le_bytes());
    out.extend(version.to_le_bytes());
    out.extend(digest.finalize().to_le_bytes());
}

/// A payload of a known version, taken apart.
pub(crate) struct Parts<'a> {
    pub(crate) contents: &'a [u8],
    pub(crate) version: u16,
    summed: &'a [u8],
    sum: u64,
}

impl<'a> Parts<'a> {
    pub(crate) fn of(payload: &'a [u8]) -> Result<Self> {
        let (summed, sum) = payload.split_last_chunk().ok_or(PayloadError::VersionOrChecksum)?;
        let (contents, version) = summed.split_last_chunk().ok_or(PayloadError::VersionOrChecksum)?;
        match u16::from_le_bytes(*version) {
            version @ (0..=NEWEST_REDIS_VERSION | VALKEY_VERSION) => {
                Ok(Self { contents, version, summed, sum: u64::from_le_bytes(*sum) })
            }
            _ => Err(PayloadError::VersionOrChecksum),
        }
    }
}

/// Checks a payload's version and checksum. As in Redis 8.8, a checksum of zero means that none was computed.
pub struct Verifier {
    digest: Digest,
    at: usize,
}

impl Default for Verifier {
    fn default() -> Self {
        Self { digest: new_digest(), at: 0 }
    }
}

impl Verifier {
    /// Sums some more of the payload, which is the same on each call. Tells whether all of it has now passed.
    pub fn step(&mut self, payload: &[u8]) -> Result<bool> {
        let Parts { summed, sum, .. } = Parts::of(payload)?;
        if sum == 0 {
            return Ok(true);
        }
        let end = summed.len().min(self.at + SUMMED_AT_ONCE);
        self.digest.update(&summed[self.at..end]);
        self.at = end;
        match end == summed.len() {
            true if self.digest.finalize() != sum => Err(PayloadError::VersionOrChecksum),
            done => Ok(done),
        }
    }
}

/// Serialises a string at once, compressed however long it is, for any Redis from 7.2 on and any Valkey.
pub fn dump_string(value: &[u8]) -> Vec<u8> {
    let mut payload = vec![types::STRING];
    Writer::new(&mut payload).string(value, &mut Compressor::default());
    seal(payload, WRITTEN_VERSION)
}

pub(crate) fn seal(mut contents: Vec<u8>, version: u16) -> Vec<u8> {
    let mut digest = new_digest();
    digest.update(&contents);
    write_footer(&mut contents, digest, version);
    contents
}

/// Whether a valid payload gives the same value on any Redis and at any time.
pub fn is_portable(payload: &[u8]) -> bool {
    use crate::types::{HASH_LISTPACK_TTL, HASH_TTL_RC};
    let version = payload.last_chunk::<10>().map(|footer| u16::from_le_bytes([footer[0], footer[1]]));
    version.is_some_and(|version| version != VALKEY_VERSION) && !(HASH_TTL_RC..=HASH_LISTPACK_TTL).contains(&payload[0])
}

/// Verifies and decodes a payload that holds a string of up to `max_len` bytes.
#[cfg(test)]
pub(crate) fn restore(payload: &[u8], max_len: usize) -> Result<Vec<u8>> {
    let mut verifier = Verifier::default();
    while !verifier.step(payload)? {}
    let (mut decoder, mut string) = (crate::Decoder::new(payload, max_len)?, Vec::new());
    while let Some(item) = decoder.next(payload)? {
        if let crate::Item::Piece { bytes, .. } = item {
            string.extend_from_slice(bytes);
        }
    }
    Ok(string)
}

#[cfg(test)]
mod tests {
    use proptest::collection::vec;
    use proptest::prelude::*;
    use proptest::sample::Index;

    use super::*;

    const NO_LIMIT: usize = usize::MAX;

    fn restore_hex(hex: &str) -> Result<Vec<u8>> {
        let byte = |at| u8::from_str_radix(&hex[at..at + 2], 16).unwrap();
        restore(&(0..hex.len()).step_by(2).map(byte).collect::<Vec<_>>(), NO_LIMIT)
    }

    fn string(text: &str) -> Result<Vec<u8>> {
        Ok(text.into())
    }

    #[test]
    fn payloads_of_redis_8_8_are_read() {
        assert_eq!(restore_hex("00000e002fc0843f5c4cb6ab"), string(""));
        assert_eq!(restore_hex("00c00c0e004e71202e0f37a8a4"), string("12"));
        assert_eq!(restore_hex("00c17fff0e00653b5a5707b390f1"), string("-129"));
        assert_eq!(restore_hex("00c2701101000e0073ffd081c60381d4"), string("70000"));
        assert_eq!(restore_hex("00c30b405a0361626361e04b020162630e0051dbee86b1e3d3f1"), string(&"abc".repeat(30)));
    }

    #[test]
    fn payloads_of_valkey_9_1_are_read() {
        assert_eq!(restore_hex("000161500070d4260a11641a40"), string("a"));
        assert_eq!(restore_hex("00c30615016161e00a00500032267af99913589c"), string(&"a".repeat(21)));
    }

    #[test]
    fn a_foreign_type_is_refused_by_name() {
        assert_eq!(restore(&seal(vec![types::MODULE_2], 11), NO_LIMIT), Err(PayloadError::UnsupportedType("module")));
        assert_eq!(restore(&seal(b"\x08\x01a".to_vec(), 11), NO_LIMIT), Err(PayloadError::BadFormat));
    }

    #[test]
    fn a_dump_carries_version_11() {
        let payload = dump_string(b"a");
        assert_eq!(payload[..payload.len() - 8], *b"\x00\x01a\x0b\x00");
    }

    #[test]
    fn only_known_versions_are_read() {
        let with_version = |version| restore(&seal(b"\x00\x01a".to_vec(), version), NO_LIMIT);
        for version in [6, 9, 12, 14, 80] {
            assert_eq!(with_version(version), string("a"));
        }
        for version in [15, 79, 81, 0x0b00] {
            assert_eq!(with_version(version), Err(PayloadError::VersionOrChecksum));
        }
    }

    #[test]
    fn a_zero_checksum_is_not_verified() {
        assert_eq!(restore_hex("0001610b000000000000000000"), string("a"));
    }

    #[test]
    fn a_value_may_end_before_the_footer_but_not_inside_it() {
        assert_eq!(restore(&seal(b"\x00\x01ab".to_vec(), 11), NO_LIMIT), string("a"));
        assert_eq!(restore(&seal(b"\x00\x02a".to_vec(), 11), NO_LIMIT), Err(PayloadError::BadFormat));
    }

    fn strings() -> impl Strategy<Value = Vec<u8>> {
        prop_oneof![
            vec(any::<u8>(), 0..100),
            vec(0..3u8, 0..2000),
            (any::<i64>(), 0..64u32).prop_map(|(integer, shift)| (integer >> shift).to_string().into_bytes()),
        ]
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn what_is_dumped_is_restored(value in strings()) {
            prop_assert_eq!(restore(&dump_string(&value), value.len()), Ok(value));
        }

        #[test]
        fn a_changed_byte_fails_the_checksum(value in strings(), at: Index, flip in 1..=255u8) {
            let mut payload = dump_string(&value);
            *at.get_mut(&mut payload) ^= flip;
            prop_assert_eq!(restore(&payload, NO_LIMIT), Err(PayloadError::VersionOrChecksum));
        }

        #[test]
        fn a_truncated_value_is_bad_data(value in strings(), at: Index) {
            let contents = Parts::of(&dump_string(&value)).unwrap().contents.to_vec();
            let payload = seal(contents[..at.index(contents.len())].to_vec(), WRITTEN_VERSION);
            prop_assert_eq!(restore(&payload, NO_LIMIT), Err(PayloadError::BadFormat));
        }

        #[test]
        fn corruption_under_a_good_checksum_stays_within_the_limit(
            value in strings(),
            changes in vec((any::<Index>(), any::<u8>()), 1..4),
        ) {
            let mut contents = Parts::of(&dump_string(&value)).unwrap().contents.to_vec();
            for (at, byte) in changes {
                *at.get_mut(&mut contents) = byte;
            }
            match restore(&seal(contents, WRITTEN_VERSION), 1500) {
                Ok(restored) => prop_assert!(restored.len() <= 1500),
                Err(error) => prop_assert_ne!(error, PayloadError::VersionOrChecksum),
            }
        }
    }
}
