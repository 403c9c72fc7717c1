//! The payload of `DUMP`: one value and a footer, both of whose numbers are little-endian.
//!
//! ```text
//! type (1) | body | format version (2) | CRC-64 of all that precedes it (8)
//! ```

use crc_fast::CrcAlgorithm;

use crate::encoding::{Reader, write_string};
use crate::value::TYPE_STRING;
use crate::{PayloadError, Value};

/// Redis 7.2's version: the newest that both Redis and Valkey read.
const WRITTEN_VERSION: u16 = 11;
/// Redis 8.8's version.
const NEWEST_REDIS_VERSION: u16 = 14;
/// Valkey 9 numbers its formats from here, to stay clear of Redis's.
const VALKEY_VERSION: u16 = 80;

/// Serialises a string for any Redis from 7.2 on, and any Valkey.
pub fn dump_string(value: &[u8]) -> Vec<u8> {
    let mut payload = vec![TYPE_STRING];
    write_string(&mut payload, value);
    seal(payload, WRITTEN_VERSION)
}

/// Reads a payload from Redis 2.6 to 8.8 or Valkey up to 9.1, refusing strings of more than `max_len` bytes.
///
/// As in Redis 8.8, a checksum of zero means that none was computed, and bytes after the value are ignored.
pub fn restore(payload: &[u8], max_len: usize) -> Result<Value, PayloadError> {
    let mut reader = Reader::new(unseal(payload).ok_or(PayloadError::VersionOrChecksum)?, max_len);
    Value::read(reader.byte()?, &mut reader)
}

fn seal(mut contents: Vec<u8>, version: u16) -> Vec<u8> {
    contents.extend(version.to_le_bytes());
    contents.extend(checksum(&contents).to_le_bytes());
    contents
}

fn unseal(payload: &[u8]) -> Option<&[u8]> {
    let (summed, sum) = payload.split_last_chunk()?;
    let (contents, version) = summed.split_last_chunk()?;
    let known = matches!(u16::from_le_bytes(*version), 0..=NEWEST_REDIS_VERSION | VALKEY_VERSION);
    let sum = u64::from_le_bytes(*sum);
    (known && (sum == 0 || sum == checksum(summed))).then_some(contents)
}

fn checksum(bytes: &[u8]) -> u64 {
    crc_fast::checksum(CrcAlgorithm::Crc64Redis, bytes)
}

#[cfg(test)]
mod tests {
    use proptest::collection::vec;
    use proptest::prelude::*;
    use proptest::sample::Index;

    use super::*;

    const NO_LIMIT: usize = usize::MAX;

    fn restore_hex(hex: &str) -> Result<Value, PayloadError> {
        let byte = |at| u8::from_str_radix(&hex[at..at + 2], 16).unwrap();
        restore(&(0..hex.len()).step_by(2).map(byte).collect::<Vec<_>>(), NO_LIMIT)
    }

    fn string(text: &str) -> Result<Value, PayloadError> {
        Ok(Value::String(text.into()))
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
    fn another_type_is_refused_by_name() {
        let list = "120102090900000001000101ff0e0062d957ed5a80e037";
        assert_eq!(restore_hex(list), Err(PayloadError::UnsupportedType("list")));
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
            prop_assert_eq!(restore(&dump_string(&value), value.len()), Ok(Value::String(value)));
        }

        #[test]
        fn a_changed_byte_fails_the_checksum(value in strings(), at: Index, flip in 1..=255u8) {
            let mut payload = dump_string(&value);
            *at.get_mut(&mut payload) ^= flip;
            prop_assert_eq!(restore(&payload, NO_LIMIT), Err(PayloadError::VersionOrChecksum));
        }

        #[test]
        fn a_truncated_value_is_bad_data(value in strings(), at: Index) {
            let contents = unseal(&dump_string(&value)).unwrap().to_vec();
            let payload = seal(contents[..at.index(contents.len())].to_vec(), WRITTEN_VERSION);
            prop_assert_eq!(restore(&payload, NO_LIMIT), Err(PayloadError::BadFormat));
        }

        #[test]
        fn corruption_under_a_good_checksum_stays_within_the_limit(
            value in strings(),
            changes in vec((any::<Index>(), any::<u8>()), 1..4),
        ) {
            let mut contents = unseal(&dump_string(&value)).unwrap().to_vec();
            for (at, byte) in changes {
                *at.get_mut(&mut contents) = byte;
            }
            match restore(&seal(contents, WRITTEN_VERSION), 1500) {
                Ok(Value::String(restored)) => prop_assert!(restored.capacity() <= 1500),
                Err(error) => prop_assert_ne!(error, PayloadError::VersionOrChecksum),
            }
        }
    }
}
