//! How an array stores its values, alone and in blocks. The first byte of a stored value tells its form:
//!
//! ```text
//! 10nnnnnn …   an integer, big-endian, with its sign in the lowest bit
//! 0xfe …       a decimal: its digits as one number, then its sign, then five bits that place the point
//! 0xff …       a string that would be mistaken for one of these forms
//! ```
//!
//! Anything else is a string as it is, and so is whatever has a page of its own. No UTF-8 starts with those bytes.

use std::ops::Range;

use pages::{Arena, Page, Text};
use resp::parse_i64;

use crate::tree::MAX_INLINE;
use crate::{Cell, Member};

const INTEGER: u8 = 0x80;
const LAST_INTEGER: u8 = 0xbf;
const DECIMAL: u8 = 0xfe;
const ESCAPE: u8 = 0xff;
/// No number is stored in more bytes, so a longer string cannot be mistaken for one.
const MAX_NUMBER: usize = 9;
/// The lengths of decimals that are worth packing, and whose digits fit.
const DECIMAL_LENGTHS: Range<usize> = 7..20;
const POINT_BITS: u32 = 5;

/// The elements in a block.
pub(super) const BLOCK: usize = 16;
/// The longest stored value that a block takes.
pub(super) const MAX_IN_BLOCK: usize = 15;
/// Four bits for the length of each value.
const TABLE: usize = BLOCK / 2;

/// Lets `store` have a value in its stored form.
#[inline(always)]
pub(super) fn with_stored<R>(value: Cell<'_>, arena: &Arena, store: impl FnOnce(Cell<'_>) -> R) -> R {
    let (number, escaped, page);
    store(match value.inline() {
        Some(text @ [b'-' | b'0'..=b'9', ..]) => match pack_number(text) {
            Some((bits, len)) => {
                number = bits.to_be_bytes();
                Cell::Bytes(&number[number.len() - len..])
            }
            None => value,
        },
        Some(text @ [ESCAPE, ..]) if text.len() == MAX_INLINE => {
            page = Page::string(arena, Text::Bytes(text));
            Cell::Page(&page)
        }
        Some(text) if is_coded(text) => {
            escaped = escape(text);
            Cell::Bytes(&escaped[..=text.len()])
        }
        _ => value,
    })
}

#[inline(always)]
fn is_coded(bytes: &[u8]) -> bool {
    match bytes {
        [INTEGER..=LAST_INTEGER | DECIMAL, ..] => bytes.len() <= MAX_NUMBER,
        _ => bytes.first() == Some(&ESCAPE) && bytes.len() <= MAX_INLINE,
    }
}

fn escape(text: &[u8]) -> [u8; MAX_INLINE] {
    let mut escaped = [ESCAPE; MAX_INLINE];
    escaped[1..=text.len()].copy_from_slice(text);
    escaped
}

/// The stored form of a number that would be written back as exactly this text, and how many bytes that has.
#[inline]
fn pack_number(text: &[u8]) -> Option<(u128, usize)> {
    let (bits, tag, tag_bits) = match parse_i64(text) {
        Some(integer) => ((integer << 1 ^ integer >> 63) as u64, INTEGER, 2),
        None => (pack_decimal(text)?, DECIMAL, 8),
    };
    let len = (u64::BITS - bits.leading_zeros() + tag_bits).div_ceil(8) as usize;
    Some((u128::from(tag) << (8 * (len - 1)) | u128::from(bits), len))
}

fn pack_decimal(text: &[u8]) -> Option<u64> {
    let unsigned = Some(text.strip_prefix(b"-").unwrap_or(text)).filter(|_| DECIMAL_LENGTHS.contains(&text.len()))?;
    let (whole, [_, fraction @ ..]) = unsigned.split_at(unsigned.iter().position(|&byte| byte == b'.')?) else {
        return None;
    };
    if fraction.is_empty() || matches!(whole, [] | [b'0', _, ..]) {
        return None;
    }
    let digit = |&byte: &u8| char::from(byte).to_digit(10).map(u64::from);
    let digits = whole.iter().chain(fraction).try_fold(0, |number, byte| Some(number * 10 + digit(byte)?))?;
    let signed = digits << 1 | u64::from(unsigned.len() < text.len());
    Some(signed.checked_mul(1 << POINT_BITS)? | fraction.len() as u64)
}

/// The value that was stored so.
#[inline(always)]
pub(super) fn value_of(stored: Cell<'_>) -> Member<'_> {
    match stored {
        Cell::Bytes(coded @ [first, rest @ ..]) if is_coded(coded) => {
            let bits = |top: u8| rest.iter().fold(u64::from(top), |bits, &byte| bits << 8 | u64::from(byte));
            match *first {
                ESCAPE => Member::Stored(rest.into()),
                DECIMAL => unpack_decimal(bits(0)),
                _ => {
                    let bits = bits(first - INTEGER);
                    Member::of_integer((bits >> 1) as i64 ^ -((bits & 1) as i64))
                }
            }
        }
        _ => Member::Stored(stored),
    }
}

fn unpack_decimal(bits: u64) -> Member<'static> {
    let (mut buffer, decimals) = (itoa::Buffer::new(), (bits % (1 << POINT_BITS)) as usize);
    let (sign, digits) = ((bits >> POINT_BITS & 1) as usize, buffer.format(bits >> (POINT_BITS + 1)).as_bytes());
    let (mut text, end) = ([b'0'; 20], sign + digits.len().max(decimals + 1));
    text[..sign].fill(b'-');
    text[end - digits.len()..end].copy_from_slice(digits);
    text.copy_within(end - decimals..end, end - decimals + 1);
    text[end - decimals] = b'.';
    Member::Digits(text, end as u8 + 1)
}

/// A stored value's bytes, if a block can take them.
#[inline(always)]
pub(super) fn short(stored: Cell<'_>) -> Option<&[u8]> {
    stored.inline().filter(|bytes| bytes.len() <= MAX_IN_BLOCK)
}

/// Sixteen short stored values. If its length is a multiple of sixteen, they are all of one length. Otherwise a table
/// of their lengths comes first.
#[derive(Clone, Copy)]
pub(super) struct Block<'a>(pub &'a [u8]);

impl<'a> Block<'a> {
    pub fn build(values: [&[u8]; BLOCK], buffer: &'a mut [u8; MAX_INLINE]) -> Block<'a> {
        let is_even = values.iter().all(|value| value.len() == values[0].len());
        let table = values.iter().rev().fold(0, |table, value| table << 4 | value.len() as u64);
        buffer[..TABLE].copy_from_slice(&table.to_le_bytes());
        let mut len = if is_even { 0 } else { TABLE };
        for value in values {
            buffer[len..][..value.len()].copy_from_slice(value);
            len += value.len();
        }
        Block(&buffer[..len + usize::from(!is_even && len.is_multiple_of(BLOCK))])
    }

    /// Where a value lies.
    #[inline(always)]
    pub fn place(self, slot: usize) -> Range<usize> {
        const LOW: u64 = 0x0f0f_0f0f_0f0f_0f0f;
        let Some(&table) = self.0.first_chunk().filter(|_| !self.0.len().is_multiple_of(BLOCK)) else {
            return slot * (self.0.len() / BLOCK)..(slot + 1) * (self.0.len() / BLOCK);
        };
        let table = u64::from_le_bytes(table);
        let before = table & !(u64::MAX << (4 * slot));
        // The sum of the lengths fits a byte.
        let start = TABLE + (((before & LOW) + (before >> 4 & LOW)).wrapping_mul(u64::MAX / 0xff) >> 56) as usize;
        start..start + (table >> (4 * slot) & 0xf) as usize
    }

    #[inline(always)]
    pub fn get(self, slot: usize) -> &'a [u8] {
        &self.0[self.place(slot)]
    }
}
