//! Lengths and strings, which every type of value is made of. The first byte tells the forms apart:
//!
//! ```text
//! 00nnnnnn                   a length of 6 bits
//! 01nnnnnn nnnnnnnn          a length of 14 bits, big-endian
//! 0x80, 0x81                 a length in the next 4 or 8 bytes, big-endian
//! 0xc0, 0xc1, 0xc2           a string that spells the integer in the next 1, 2 or 4 bytes, little-endian
//! 0xc3                       a compressed string: its packed length, its true length, then LZF
//! ```
//!
//! Any other string is a length and that many bytes.

use crate::{PayloadError, lzf};

const LENGTH_14: u8 = 0x40;
const LENGTH_32: u8 = 0x80;
const LENGTH_64: u8 = 0x81;
const INTEGER_8: u8 = 0xc0;
const INTEGER_16: u8 = 0xc1;
const INTEGER_32: u8 = 0xc2;
const COMPRESSED: u8 = 0xc3;

/// The length of `-2147483648`.
const MAX_INTEGER_TEXT: usize = 11;
/// Redis leaves strings up to this length uncompressed.
const MAX_ALWAYS_PLAIN: usize = 20;
/// What compression must save to pay for its longer header.
const MIN_SAVING: usize = 4;

pub(crate) fn write_length(out: &mut Vec<u8>, length: u64) {
    if length < 1 << 6 {
        out.push(length as u8);
    } else if length < 1 << 14 {
        out.extend([LENGTH_14 | (length >> 8) as u8, length as u8]);
    } else if let Ok(length) = u32::try_from(length) {
        out.push(LENGTH_32);
        out.extend(length.to_be_bytes());
    } else {
        out.push(LENGTH_64);
        out.extend(length.to_be_bytes());
    }
}

pub(crate) fn write_string(out: &mut Vec<u8>, string: &[u8]) {
    if let Some(integer) = canonical_integer(string) {
        write_integer(out, integer);
    } else if string.len() > MAX_ALWAYS_PLAIN
        && let Some(packed) = lzf::compress(string, string.len() - MIN_SAVING)
    {
        out.push(COMPRESSED);
        write_length(out, packed.len() as u64);
        write_length(out, string.len() as u64);
        out.extend_from_slice(&packed);
    } else {
        write_length(out, string.len() as u64);
        out.extend_from_slice(string);
    }
}

/// The integer that would be written back as exactly `string`.
fn canonical_integer(string: &[u8]) -> Option<i32> {
    match string {
        [b'0'] => Some(0),
        [b'1'..=b'9', ..] | [b'-', b'1'..=b'9', ..] if string.len() <= MAX_INTEGER_TEXT => {
            str::from_utf8(string).ok()?.parse().ok()
        }
        _ => None,
    }
}

fn write_integer(out: &mut Vec<u8>, integer: i32) {
    let (marker, width) = match integer {
        -0x80..0x80 => (INTEGER_8, 1),
        _ if i16::try_from(integer).is_ok() => (INTEGER_16, 2),
        _ => (INTEGER_32, 4),
    };
    out.push(marker);
    out.extend_from_slice(&integer.to_le_bytes()[..width]);
}

/// Reads untrusted bytes. Memory is reserved only for what the bytes that are present can stand for.
pub(crate) struct Reader<'a> {
    rest: &'a [u8],
    max_string_len: usize,
}

impl<'a> Reader<'a> {
    pub(crate) fn new(bytes: &'a [u8], max_string_len: usize) -> Self {
        Self { rest: bytes, max_string_len }
    }

    pub(crate) fn byte(&mut self) -> Result<u8, PayloadError> {
        self.array().map(u8::from_le_bytes)
    }

    pub(crate) fn length(&mut self) -> Result<u64, PayloadError> {
        let first = self.byte()?;
        self.length_starting_with(first)
    }

    pub(crate) fn string(&mut self) -> Result<Vec<u8>, PayloadError> {
        let integer = match self.byte()? {
            INTEGER_8 => i32::from(i8::from_le_bytes(self.array()?)),
            INTEGER_16 => i32::from(i16::from_le_bytes(self.array()?)),
            INTEGER_32 => i32::from_le_bytes(self.array()?),
            COMPRESSED => {
                let (packed_len, len) = (self.length()?, self.length()?);
                let packed = self.bytes(packed_len)?;
                return lzf::decompress(packed, self.allowed(len)?).ok_or(PayloadError::BadFormat);
            }
            first => {
                let len = self.length_starting_with(first)?;
                let bytes = self.bytes(len)?;
                return self.allowed(len).map(|_| bytes.to_vec());
            }
        };
        let text = integer.to_string().into_bytes();
        self.allowed(text.len() as u64).map(|_| text)
    }

    fn length_starting_with(&mut self, first: u8) -> Result<u64, PayloadError> {
        match first {
            ..LENGTH_14 => Ok(first.into()),
            LENGTH_14..LENGTH_32 => Ok(u16::from_be_bytes([first - LENGTH_14, self.byte()?]).into()),
            LENGTH_32 => Ok(u32::from_be_bytes(self.array()?).into()),
            LENGTH_64 => Ok(u64::from_be_bytes(self.array()?)),
            _ => Err(PayloadError::BadFormat),
        }
    }

    fn allowed(&self, len: u64) -> Result<usize, PayloadError> {
        usize::try_from(len).ok().filter(|&len| len <= self.max_string_len).ok_or(PayloadError::TooLong)
    }

    fn bytes(&mut self, len: u64) -> Result<&'a [u8], PayloadError> {
        usize::try_from(len).ok().and_then(|len| self.rest.split_off(..len)).ok_or(PayloadError::BadFormat)
    }

    fn array<const N: usize>(&mut self) -> Result<[u8; N], PayloadError> {
        let (array, rest) = self.rest.split_first_chunk().ok_or(PayloadError::BadFormat)?;
        self.rest = rest;
        Ok(*array)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn encoded(string: &[u8]) -> Vec<u8> {
        let mut out = Vec::new();
        write_string(&mut out, string);
        assert_eq!(Reader::new(&out, string.len()).string().unwrap(), string);
        out
    }

    #[test]
    fn a_length_takes_its_shortest_form() {
        for (length, size) in [(0, 1), (63, 1), (64, 2), (16_383, 2), (16_384, 5), ((1 << 32) - 1, 5), (1 << 32, 9)] {
            let mut out = Vec::new();
            write_length(&mut out, length);
            assert_eq!((out.len(), Reader::new(&out, 0).length()), (size, Ok(length)));
        }
    }

    #[test]
    fn an_integer_takes_its_narrowest_form() {
        for (text, size) in [("0", 2), ("-128", 2), ("128", 3), ("-32768", 3), ("32768", 5), ("-2147483648", 5)] {
            assert_eq!(encoded(text.as_bytes()).len(), size, "{text}");
        }
    }

    #[test]
    fn other_spellings_of_numbers_stay_text() {
        for text in ["+1", "01", "-0", "1 ", "-", "2147483648"] {
            assert_eq!(&encoded(text.as_bytes())[1..], text.as_bytes());
        }
    }

    #[test]
    fn only_long_strings_that_shrink_are_compressed() {
        assert_eq!(encoded(&[b'a'; 20])[0], 20);
        assert_eq!(encoded(&[b'a'; 21])[0], COMPRESSED);
        assert_eq!(encoded(b"abcdefghijklmnopqrstuvwxyz")[0], 26);
    }

    #[test]
    fn a_declared_length_needs_the_bytes_to_back_it() {
        let plain = b"\x81\x7f\xff\xff\xff\xff\xff\xff\xffabc";
        let compressed = b"\xc3\x02\x81\x7f\xff\xff\xff\xff\xff\xff\xff\x00a";
        assert_eq!(Reader::new(plain, usize::MAX).string(), Err(PayloadError::BadFormat));
        assert_eq!(Reader::new(compressed, usize::MAX).string(), Err(PayloadError::BadFormat));
    }

    #[test]
    fn the_limit_applies_to_the_decoded_string() {
        for string in [&b"12345"[..], b"plain", &[b'a'; 500]] {
            assert_eq!(Reader::new(&encoded(string), string.len() - 1).string(), Err(PayloadError::TooLong));
        }
    }
}
