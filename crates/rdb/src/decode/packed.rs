//! The containers that lie inside one string. Besides the listpack there are three, with little-endian numbers:
//!
//! ```text
//! intset    width (4) | count (4) | ascending integers of that width
//! ziplist   size (4) | offset of the last entry (4) | count (2) | (previous entry's size, element)* | 0xff
//! zipmap    pairs (1) | (length, name, length, padding's length (1), value, padding)* | 0xff
//! ```
//!
//! A ziplist's previous size and a zipmap's length are one byte, or 254 and four more. A ziplist's element is a string
//! with the format's usual length, or an integer behind a byte that gives its width.

use std::ops::Range;

use super::input::{Input, Slot, Stop, Text};
use crate::PayloadError;
use crate::encoding::{Atom, Reader, canonical_integer};
use crate::error::{Result, ensure};
use crate::listpack::{self, END, UNKNOWN_COUNT};

const LONG_SIZE: u8 = 254;
const ZIPLIST_HEADER_BYTES: usize = 10;

#[derive(Clone, Copy)]
pub(super) enum Container {
    Listpack,
    Ziplist,
    Zipmap,
    Intset,
}

#[derive(Clone, Copy)]
enum Format {
    Listpack,
    Ziplist { last_offset: u64, previous_size: usize },
    Zipmap,
    Intset { width: usize, previous: Option<i64> },
}

/// A place in a container.
#[derive(Clone)]
pub(super) struct Cursor {
    format: Format,
    slot: Option<Slot>,
    /// Where the container lies, without its end mark.
    range: Range<usize>,
    at: usize,
    read: u64,
    declared: Option<u64>,
}

impl Cursor {
    /// Reads the next string of the input as a container.
    pub(super) fn open(container: Container, input: &mut Input<'_>) -> Result<Self, Stop> {
        let Text { slot, atom: Atom::Bytes(mut range) } = input.string(Slot::First)? else {
            return Err(PayloadError::BadFormat.into());
        };
        let bytes = input.bytes(slot, range.clone());
        let (mut header, size) = (Reader { bytes, at: 0 }, bytes.len() as u64);
        let count = |bytes| Some(u16::from_le_bytes(bytes)).filter(|&count| count != UNKNOWN_COUNT).map(u64::from);
        let (format, declared) = match container {
            Container::Listpack => {
                ensure(header.u32_le()? == size)?;
                (Format::Listpack, count(header.array()?))
            }
            Container::Ziplist => {
                ensure(header.u32_le()? == size)?;
                (Format::Ziplist { last_offset: header.u32_le()?, previous_size: 0 }, count(header.array()?))
            }
            Container::Zipmap => {
                let pairs = header.byte()?;
                (Format::Zipmap, (pairs < LONG_SIZE).then_some(2 * u64::from(pairs)))
            }
            Container::Intset => {
                let width = header.u32_le()?;
                ensure(matches!(width, 2 | 4 | 8))?;
                (Format::Intset { width: width as usize, previous: None }, Some(header.u32_le()?))
            }
        };
        if !matches!(container, Container::Intset) {
            ensure(bytes[header.at..].last() == Some(&END))?;
            range.end -= 1;
        }
        Ok(Self { format, slot, range, at: header.at, read: 0, declared })
    }

    /// Whether every element has been read. The header must then have told the truth.
    pub(super) fn finished(&self) -> Result<bool> {
        if self.at < self.range.len() {
            return Ok(false);
        }
        if let Format::Ziplist { last_offset, previous_size } = self.format {
            ensure(last_offset == (self.at - previous_size).max(ZIPLIST_HEADER_BYTES) as u64)?;
        }
        ensure(self.declared.is_none_or(|declared| declared == self.read)).map(|()| true)
    }

    pub(super) fn text(&mut self, input: &Input<'_>) -> Result<Text> {
        let mut reader = Reader { bytes: input.bytes(self.slot, self.range.clone()), at: self.at };
        let atom = match &mut self.format {
            Format::Listpack => listpack::read_element(&mut reader)?,
            Format::Ziplist { previous_size, .. } => {
                ensure(short_or_long_size(&mut reader)? == *previous_size as u64)?;
                let atom = ziplist_element(&mut reader)?;
                *previous_size = reader.at - self.at;
                atom
            }
            Format::Zipmap => {
                let len = short_or_long_size(&mut reader)?;
                let padding = if self.read % 2 == 1 { reader.byte()? } else { 0 };
                let bytes = reader.span(len)?;
                reader.span(padding.into())?;
                Atom::Bytes(bytes)
            }
            Format::Intset { width, previous } => {
                let integer = reader.signed(*width)?;
                ensure(previous.replace(integer) < Some(integer))?;
                Atom::Integer(integer)
            }
        };
        (self.at, self.read) = (reader.at, self.read + 1);
        let atom = match atom {
            Atom::Bytes(bytes) => Atom::Bytes(self.range.start + bytes.start..self.range.start + bytes.end),
            integer => integer,
        };
        Ok(Text { slot: self.slot, atom })
    }

    pub(super) fn integer(&mut self, input: &Input<'_>) -> Result<i64> {
        match self.text(input)?.atom {
            Atom::Integer(integer) => Ok(integer),
            Atom::Bytes(range) => canonical_integer(input.bytes(self.slot, range)).ok_or(PayloadError::BadFormat),
        }
    }
}

fn short_or_long_size(reader: &mut Reader<'_>) -> Result<u64> {
    match reader.byte()? {
        END => Err(PayloadError::BadFormat),
        LONG_SIZE => reader.u32_le(),
        size => Ok(size.into()),
    }
}

fn ziplist_element(reader: &mut Reader<'_>) -> Result<Atom> {
    let width = match reader.byte()? {
        first @ ..=0x80 => return reader.length_starting_with(first).and_then(|len| reader.span(len)).map(Atom::Bytes),
        small @ 0xf1..=0xfd => return Ok(Atom::Integer((small - 0xf1).into())),
        0xfe => 1,
        0xc0 => 2,
        0xf0 => 3,
        0xd0 => 4,
        0xe0 => 8,
        _ => return Err(PayloadError::BadFormat),
    };
    reader.signed(width).map(Atom::Integer)
}
