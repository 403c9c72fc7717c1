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

use std::ops::Range;

use crate::error::{Result, ensure};
use crate::lzf::Compressor;
use crate::{PayloadError, STEP_BYTES};

const LENGTH_14: u8 = 0x40;
const LENGTH_32: u8 = 0x80;
const LENGTH_64: u8 = 0x81;
const INTEGER_8: u8 = 0xc0;
const INTEGER_16: u8 = 0xc1;
const INTEGER_32: u8 = 0xc2;
const COMPRESSED: u8 = 0xc3;

/// The length of `i64::MIN`.
const MAX_INTEGER_TEXT: usize = 20;
/// Redis leaves strings up to this length uncompressed.
const MAX_ALWAYS_PLAIN: usize = 20;
/// What compression must save to pay for its longer header.
const MIN_SAVING: usize = 4;

pub(crate) trait Compress {
    /// The compressed form of `input`, if it is tried and fits in `limit` bytes.
    fn squeeze(&mut self, input: &[u8], limit: usize) -> Option<&[u8]>;
}

impl Compress for Compressor {
    fn squeeze(&mut self, input: &[u8], limit: usize) -> Option<&[u8]> {
        self.compress(input, limit)
    }
}

/// Appends to a buffer, or appends only those bytes that fall in a window.
pub(crate) struct Writer<'a> {
    out: &'a mut Vec<u8>,
    window: Option<Range<usize>>,
    /// The bytes that have been offered, in the window or not.
    offered: usize,
}

impl<'a> Writer<'a> {
    #[inline]
    pub(crate) fn new(out: &'a mut Vec<u8>) -> Self {
        Self { out, window: None, offered: 0 }
    }

    /// Appends the next step's worth of what `write` writes, which is about `size` bytes and the same on each call.
    /// `written` keeps the place between calls. Tells whether that was the last of it.
    pub(crate) fn in_steps(
        out: &mut Vec<u8>,
        written: &mut usize,
        size: usize,
        write: impl FnOnce(&mut Writer<'_>),
    ) -> bool {
        let end = *written + STEP_BYTES;
        let mut writer = Writer { out, window: (size > STEP_BYTES).then_some(*written..end), offered: 0 };
        write(&mut writer);
        let done = writer.offered <= end;
        *written = if done { 0 } else { end };
        done
    }

    #[inline]
    pub(crate) fn raw(&mut self, bytes: &[u8]) {
        let Some(window) = &self.window else { return self.out.extend_from_slice(bytes) };
        let [start, end] = [window.start, window.end].map(|edge| edge.saturating_sub(self.offered).min(bytes.len()));
        self.out.extend_from_slice(&bytes[start..end]);
        self.offered += bytes.len();
    }

    #[inline]
    pub(crate) fn length(&mut self, length: u64) {
        if length < 1 << 6 {
            self.raw(&[length as u8]);
        } else if length < 1 << 14 {
            self.raw(&[LENGTH_14 | (length >> 8) as u8, length as u8]);
        } else if let Ok(length) = u32::try_from(length) {
            self.raw(&[LENGTH_32]);
            self.raw(&length.to_be_bytes());
        } else {
            self.raw(&[LENGTH_64]);
            self.raw(&length.to_be_bytes());
        }
    }

    /// What is written in steps is not compressed: the packed length would have to be known first.
    #[inline]
    pub(crate) fn string(&mut self, string: &[u8], compressor: &mut impl Compress) {
        if let Some(integer) = canonical_integer(string).and_then(|integer| i32::try_from(integer).ok()) {
            self.integer(integer);
        } else if string.len() > MAX_ALWAYS_PLAIN
            && self.window.is_none()
            && let Some(packed) = compressor.squeeze(string, string.len() - MIN_SAVING)
        {
            self.raw(&[COMPRESSED]);
            self.length(packed.len() as u64);
            self.length(string.len() as u64);
            self.raw(packed);
        } else {
            self.length(string.len() as u64);
            self.raw(string);
        }
    }

    fn integer(&mut self, integer: i32) {
        let (marker, width) = match integer {
            -0x80..0x80 => (INTEGER_8, 1),
            _ if i16::try_from(integer).is_ok() => (INTEGER_16, 2),
            _ => (INTEGER_32, 4),
        };
        self.raw(&[marker]);
        self.raw(&integer.to_le_bytes()[..width]);
    }
}

/// The integer that would be written back as exactly `string`.
pub(crate) fn canonical_integer(string: &[u8]) -> Option<i64> {
    match string {
        [b'0'] => Some(0),
        [b'1'..=b'9', ..] | [b'-', b'1'..=b'9', ..] if string.len() <= MAX_INTEGER_TEXT => {
            str::from_utf8(string).ok()?.parse().ok()
        }
        _ => None,
    }
}

/// A string as it was found: an integer that it spells, or where its bytes lie.
#[derive(Clone)]
pub(crate) enum Atom {
    Integer(i64),
    Bytes(Range<usize>),
}

pub(crate) enum Stored {
    Plain(Atom),
    Compressed { packed: Range<usize>, len: u64 },
}

/// Reads untrusted bytes. If they run out, `at` is left where they would have had to reach.
pub(crate) struct Reader<'a> {
    pub(crate) bytes: &'a [u8],
    pub(crate) at: usize,
}

impl Reader<'_> {
    pub(crate) fn byte(&mut self) -> Result<u8> {
        self.array().map(u8::from_le_bytes)
    }

    pub(crate) fn array<const N: usize>(&mut self) -> Result<[u8; N]> {
        let array = self.bytes.get(self.at..).and_then(<[u8]>::first_chunk);
        self.at += N;
        array.copied().ok_or(PayloadError::BadFormat)
    }

    /// Passes over `len` bytes, and tells where they lie.
    pub(crate) fn span(&mut self, len: u64) -> Result<Range<usize>> {
        let start = self.at;
        self.at = start.saturating_add(len as usize);
        ensure(self.at <= self.bytes.len()).map(|()| start..self.at)
    }

    /// A little-endian integer of 1 to 8 bytes.
    pub(crate) fn signed(&mut self, width: usize) -> Result<i64> {
        let mut bytes = [0; 8];
        bytes[8 - width..].copy_from_slice(&self.bytes[self.span(width as u64)?]);
        Ok(i64::from_le_bytes(bytes) >> (64 - 8 * width))
    }

    pub(crate) fn u32_le(&mut self) -> Result<u64> {
        Ok(u32::from_le_bytes(self.array()?).into())
    }

    pub(crate) fn length(&mut self) -> Result<u64> {
        let first = self.byte()?;
        self.length_starting_with(first)
    }

    pub(crate) fn length_starting_with(&mut self, first: u8) -> Result<u64> {
        match first {
            ..LENGTH_14 => Ok(first.into()),
            LENGTH_14..LENGTH_32 => Ok(u16::from_be_bytes([first - LENGTH_14, self.byte()?]).into()),
            LENGTH_32 => Ok(u32::from_be_bytes(self.array()?).into()),
            LENGTH_64 => Ok(u64::from_be_bytes(self.array()?)),
            _ => Err(PayloadError::BadFormat),
        }
    }

    /// The true length of a string, from its head alone.
    pub(crate) fn string_len(&mut self) -> Result<u64> {
        match self.byte()? {
            COMPRESSED => self.length().and_then(|_packed_len| self.length()),
            first @ INTEGER_8..=INTEGER_32 => {
                Ok(itoa::Buffer::new().format(self.signed(1 << (first - INTEGER_8))?).len() as u64)
            }
            first => self.length_starting_with(first),
        }
    }

    pub(crate) fn string(&mut self) -> Result<Stored> {
        Ok(Stored::Plain(match self.byte()? {
            INTEGER_8 => Atom::Integer(self.signed(1)?),
            INTEGER_16 => Atom::Integer(self.signed(2)?),
            INTEGER_32 => Atom::Integer(self.signed(4)?),
            COMPRESSED => {
                let (packed_len, len) = (self.length()?, self.length()?);
                return Ok(Stored::Compressed { packed: self.span(packed_len)?, len });
            }
            first => {
                let len = self.length_starting_with(first)?;
                Atom::Bytes(self.span(len)?)
            }
        }))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn decoded(string: &[u8], max_len: usize) -> Result<Vec<u8>> {
        crate::payload::restore(&[&[0], string, &[0; 10]].concat(), max_len)
    }

    fn encoded(string: &[u8]) -> Vec<u8> {
        let mut out = Vec::new();
        Writer::new(&mut out).string(string, &mut Compressor::default());
        assert_eq!(decoded(&out, string.len()).unwrap(), string);
        out
    }

    #[test]
    fn a_length_takes_its_shortest_form() {
        for (length, size) in [(0, 1), (63, 1), (64, 2), (16_383, 2), (16_384, 5), ((1 << 32) - 1, 5), (1 << 32, 9)] {
            let mut out = Vec::new();
            Writer::new(&mut out).length(length);
            assert_eq!((out.len(), Reader { bytes: &out, at: 0 }.length()), (size, Ok(length)));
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
        assert_eq!(decoded(plain, usize::MAX), Err(PayloadError::BadFormat));
        assert_eq!(decoded(compressed, usize::MAX), Err(PayloadError::BadFormat));
    }

    #[test]
    fn the_limit_applies_to_the_decoded_string() {
        for string in [&b"12345"[..], b"plain", &[b'a'; 500]] {
            assert_eq!(decoded(&encoded(string), string.len() - 1), Err(PayloadError::TooLong));
        }
    }
}
