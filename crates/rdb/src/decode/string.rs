//! A string value, in pieces. A compressed one is never held whole.

use super::Step;
use super::input::{Input, Slot, Stop, Text};
use crate::encoding::{Atom, Reader, Stored};
use crate::error::Result;
use crate::{Item, PayloadError, STEP_BYTES};

#[derive(Default)]
pub(super) struct Pieces {
    yielded: usize,
    complete: bool,
}

impl Pieces {
    pub(super) fn step(&mut self, input: &mut Input<'_>) -> Result<Step, Stop> {
        if self.complete {
            return Ok(Step::End);
        }
        let start = input.reader.at;
        let stored = input.reader.string()?;
        let total = input.allowed_len(&stored)?;
        let bytes = match stored {
            Stored::Plain(Atom::Bytes(whole)) => {
                let from = whole.start + self.yielded;
                Text { slot: None, atom: Atom::Bytes(from..whole.end.min(from + STEP_BYTES)) }
            }
            Stored::Plain(atom) => Text { slot: None, atom },
            Stored::Compressed { packed, .. } => {
                let (inflater, packed) = (input.inflaters.first(), &input.reader.bytes[packed]);
                if self.yielded == 0 {
                    inflater.start(packed, total).ok_or(PayloadError::BadFormat)?;
                }
                inflater.forget();
                let from = inflater.output().len();
                inflater.step(packed, STEP_BYTES).ok_or(PayloadError::BadFormat)?;
                Text { slot: Some(Slot::First), atom: Atom::Bytes(from..inflater.output().len()) }
            }
        };
        self.yielded += if let Atom::Bytes(piece) = &bytes.atom { piece.len() } else { total };
        self.complete = self.yielded == total;
        if !self.complete {
            input.reader.at = start;
        }
        Ok(Step::Yield(Item::Piece { bytes, total }))
    }
}

/// An uncompressed string that comes in fragments.
pub(super) struct Cut {
    total: usize,
    left: usize,
}

impl Cut {
    pub(super) fn open(reader: &mut Reader<'_>, max_len: usize) -> Result<Cut> {
        let total = usize::try_from(reader.length()?).ok().filter(|&total| total <= max_len);
        total.map(|total| Cut { total, left: total }).ok_or(PayloadError::TooLong)
    }

    pub(super) fn step(&mut self, input: &mut Input<'_>) -> Result<Step, Stop> {
        if self.left == 0 {
            return Ok(Step::End);
        }
        // At the end of a fragment it asks for a byte that is not there, which has the decoder wait for the next.
        let len = (input.reader.bytes.len() - input.reader.at).clamp(1, self.left.min(STEP_BYTES));
        let bytes = Text { slot: None, atom: Atom::Bytes(input.reader.span(len as u64)?) };
        self.left -= len;
        Ok(Step::Yield(Item::Piece { bytes, total: self.total }))
    }
}
