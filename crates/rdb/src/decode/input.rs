//! The payload as one step of decoding sees it.
//!
//! A step that meets a long compressed string stops with `Stop::Pause`, and is later run again from its start. The
//! inflater remembers which string it is at, so no work is repeated. A step therefore reads all of its strings before
//! it changes any state.

use std::ops::Range;

use crate::PayloadError;
use crate::encoding::{Atom, Reader, Stored};
use crate::error::Result;
use crate::lzf::Inflater;

pub(super) enum Stop {
    Pause,
    Failed(PayloadError),
}

impl From<PayloadError> for Stop {
    fn from(error: PayloadError) -> Self {
        Self::Failed(error)
    }
}

/// An item has at most two strings, and each has an inflater. A container uses the first.
#[derive(Clone, Copy)]
pub(super) enum Slot {
    First,
    Second,
}

/// A string that borrows nothing: its bytes lie in a slot's output, or else in the payload.
#[derive(Clone)]
pub(super) struct Text {
    pub(super) slot: Option<Slot>,
    pub(super) atom: Atom,
}

#[derive(Default)]
pub(super) struct Inflaters([(Inflater, usize); 2]);

impl Inflaters {
    pub(super) fn memory(&self) -> usize {
        self.0.iter().map(|(inflater, _)| inflater.memory()).sum()
    }

    /// Before a new input, in which another string may lie where the last one did.
    pub(super) fn forget_places(&mut self) {
        self.0.iter_mut().for_each(|(_, offset)| *offset = 0);
    }

    pub(super) fn first(&mut self) -> &mut Inflater {
        &mut self.0[0].0
    }

    pub(super) fn bytes<'a>(&'a self, payload: &'a [u8], slot: Option<Slot>, range: Range<usize>) -> &'a [u8] {
        &slot.map_or(payload, |slot| self.0[slot as usize].0.output())[range]
    }
}

pub(super) struct Input<'a> {
    pub(super) reader: Reader<'a>,
    pub(super) inflaters: &'a mut Inflaters,
    /// The bytes that may be decompressed before the next pause.
    pub(super) fuel: &'a mut usize,
    pub(super) max_len: usize,
}

impl Input<'_> {
    pub(super) fn string(&mut self, slot: Slot) -> Result<Text, Stop> {
        let stored = self.reader.string()?;
        let len = self.allowed_len(&stored)?;
        let packed = match stored {
            Stored::Plain(atom) => return Ok(Text { slot: None, atom }),
            Stored::Compressed { packed, .. } => packed,
        };
        let (inflater, offset) = &mut self.inflaters.0[slot as usize];
        let input = &self.reader.bytes[packed.clone()];
        if *offset != packed.start {
            *offset = packed.start;
            inflater.start(input, len).ok_or(PayloadError::BadFormat)?;
            inflater.reserve().ok_or(PayloadError::TooLong)?;
        }
        let before = inflater.output().len();
        let complete = inflater.step(input, *self.fuel).ok_or(PayloadError::BadFormat)?;
        *self.fuel = self.fuel.saturating_sub(inflater.output().len() - before);
        if complete { Ok(Text { slot: Some(slot), atom: Atom::Bytes(0..len) }) } else { Err(Stop::Pause) }
    }

    pub(super) fn allowed_len(&self, stored: &Stored) -> Result<usize> {
        let len = match stored {
            Stored::Plain(Atom::Integer(integer)) => itoa::Buffer::new().format(*integer).len() as u64,
            Stored::Plain(Atom::Bytes(range)) => range.len() as u64,
            Stored::Compressed { len, .. } => *len,
        };
        usize::try_from(len).ok().filter(|&len| len <= self.max_len).ok_or(PayloadError::TooLong)
    }

    pub(super) fn bytes(&self, slot: Option<Slot>, range: Range<usize>) -> &[u8] {
        self.inflaters.bytes(self.reader.bytes, slot, range)
    }

    /// A time of 8 bytes, where -1 stands for none.
    pub(super) fn optional_time(&mut self) -> Result<Option<u64>> {
        optional(self.reader.signed(8)?)
    }

    pub(super) fn time(&mut self) -> Result<u64> {
        unsigned(self.reader.signed(8)?)
    }
}

pub(super) fn unsigned(number: i64) -> Result<u64> {
    u64::try_from(number).or(Err(PayloadError::BadFormat))
}

pub(super) fn optional(number: i64) -> Result<Option<u64>> {
    (number != -1).then(|| unsigned(number)).transpose()
}

/// Counts one off, unless none is left.
pub(super) fn take_one(left: &mut u64) -> Result<()> {
    *left = left.checked_sub(1).ok_or(PayloadError::BadFormat)?;
    Ok(())
}
