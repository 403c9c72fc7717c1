//! The listpack, a sequence of strings and integers inside one string. Its numbers are little-endian.
//!
//! ```text
//! size (4) | count (2), or 65535 if that is too many | (element, back length)* | 0xff
//!
//! 0nnnnnnn                 an integer of 7 bits
//! 10nnnnnn                 a string of n bytes
//! 110nnnnn nnnnnnnn        a signed integer of 13 bits, high bits first
//! 1110nnnn nnnnnnnn        a string of n bytes, high bits first
//! 0xf0                     a string, whose length is in the next 4 bytes
//! 0xf1, 0xf2, 0xf3, 0xf4   a signed integer in the next 2, 3, 4 or 8 bytes
//! ```
//!
//! A back length is the element's size, seven bits to a byte from the highest. All bytes but the first have their top
//! bit set, so that it can be read from its end.

use crate::PayloadError;
use crate::encoding::{Atom, Reader, Writer, canonical_integer};
use crate::error::{Result, ensure};

pub(crate) const HEADER_BYTES: usize = 6;
pub(crate) const END: u8 = 0xff;
pub(crate) const UNKNOWN_COUNT: u16 = u16::MAX;
const LONG_STRING: u8 = 0xf0;
const FIRST_WIDE_INTEGER: u8 = 0xf1;
const INTEGER_WIDTHS: [usize; 4] = [2, 3, 4, 8];

pub(crate) fn read_element(reader: &mut Reader<'_>) -> Result<Atom> {
    let (start, first) = (reader.at, reader.byte()?);
    let string = |reader: &mut Reader<'_>, len| reader.span(len).map(Atom::Bytes);
    let atom = match first {
        ..0x80 => Atom::Integer(first.into()),
        0x80..0xc0 => string(reader, (first & 0x3f).into())?,
        0xc0..0xe0 => Atom::Integer((i16::from_be_bytes([first, reader.byte()?]) << 3 >> 3).into()),
        0xe0..LONG_STRING => {
            reader.byte().and_then(|low| string(reader, u64::from(first & 0x0f) << 8 | u64::from(low)))?
        }
        LONG_STRING => reader.u32_le().and_then(|len| string(reader, len))?,
        FIRST_WIDE_INTEGER.. => {
            let width = INTEGER_WIDTHS.get(usize::from(first - FIRST_WIDE_INTEGER)).ok_or(PayloadError::BadFormat)?;
            Atom::Integer(reader.signed(*width)?)
        }
    };
    let size = reader.at - start;
    let mut width = back_length_width(size);
    // Some versions give a size of all ones a leading zero.
    if size + 1 == 1 << (7 * width) && width > 1 && reader.bytes.get(reader.at) == Some(&0) {
        width += 1;
    }
    for byte in back_length(size, width) {
        ensure(reader.byte()? == byte)?;
    }
    Ok(atom)
}

fn back_length_width(size: usize) -> usize {
    size.max(1).ilog2() as usize / 7 + 1
}

fn back_length(size: usize, width: usize) -> impl Iterator<Item = u8> {
    (0..width).map(move |index| (size >> (7 * (width - 1 - index))) as u8 & 0x7f | if index > 0 { 0x80 } else { 0 })
}

pub(crate) fn write_header(writer: &mut Writer<'_>, size: usize, count: u64) {
    writer.raw(&(size as u32).to_le_bytes());
    writer.raw(&u16::try_from(count).unwrap_or(UNKNOWN_COUNT).to_le_bytes());
}

pub(crate) fn write_integer(writer: &mut Writer<'_>, integer: i64) {
    match integer {
        0..0x80 => write_element(writer, &[integer as u8], &[]),
        -0x1000..0x1000 => write_element(writer, &(integer as u16 & 0x1fff | 0xc000).to_be_bytes(), &[]),
        _ => {
            let too_narrow = |&width: &usize| !matches!(integer >> (8 * width - 1), 0 | -1);
            let form = INTEGER_WIDTHS.partition_point(too_narrow);
            write_element(writer, &[FIRST_WIDE_INTEGER + form as u8], &integer.to_le_bytes()[..INTEGER_WIDTHS[form]]);
        }
    }
}

pub(crate) fn write_string(writer: &mut Writer<'_>, string: &[u8]) {
    let [a, b, c, d] = (string.len() as u32).to_le_bytes();
    match (canonical_integer(string), string.len()) {
        (Some(integer), _) => write_integer(writer, integer),
        (_, ..0x40) => write_element(writer, &[0x80 | a], string),
        (_, 0x40..0x1000) => write_element(writer, &[0xe0 | b, a], string),
        _ => write_element(writer, &[LONG_STRING, a, b, c, d], string),
    }
}

fn write_element(writer: &mut Writer<'_>, head: &[u8], rest: &[u8]) {
    let size = head.len() + rest.len();
    writer.raw(head);
    writer.raw(rest);
    back_length(size, back_length_width(size)).for_each(|byte| writer.raw(&[byte]));
}
