//! An array. All its numbers are lengths, but for the eight little-endian bytes of an integer or a double.
//!
//! ```text
//! elements | 0, or 1 and the index before the cursor | (index | form | value)*
//! ```

use super::Step;
use super::input::{Input, Slot, Stop, Text};
use crate::encoding::{Atom, Reader};
use crate::error::{Result, ensure};
use crate::{Item, PayloadError, types};

pub(super) struct Array {
    left: u64,
    cursor: Option<u64>,
}

fn index(reader: &mut Reader<'_>) -> Result<u64> {
    Some(reader.length()?).filter(|&index| index < u64::MAX).ok_or(PayloadError::BadFormat)
}

impl Array {
    pub(super) fn open(reader: &mut Reader<'_>) -> Result<Array> {
        let (left, has_cursor) = (reader.length()?, reader.length()?);
        ensure(left > 0 && has_cursor <= 1)?;
        Ok(Array { left, cursor: if has_cursor == 1 { Some(index(reader)? + 1) } else { None } })
    }

    pub(super) fn step(&mut self, input: &mut Input<'_>) -> Result<Step, Stop> {
        if self.left == 0 {
            return Ok(self.cursor.take().map_or(Step::End, |cursor| Step::Yield(Item::Cursor(cursor))));
        }
        let index = index(&mut input.reader)?;
        let item = match input.reader.length()? {
            types::VALUE_INTEGER => {
                Item::Indexed { index, value: Text { slot: None, atom: Atom::Integer(input.reader.signed(8)?) } }
            }
            types::VALUE_DOUBLE => Item::IndexedDouble { index, value: f64::from_le_bytes(input.reader.array()?) },
            types::VALUE_STRING => Item::Indexed { index, value: input.string(Slot::First)? },
            types::VALUE_SHORT_STRING => {
                let value = input.string(Slot::First)?;
                let len = match &value.atom {
                    Atom::Bytes(range) => range.len(),
                    Atom::Integer(integer) => itoa::Buffer::new().format(*integer).len(),
                };
                ensure(len <= types::MAX_SHORT_STRING)?;
                Item::Indexed { index, value }
            }
            _ => return Err(PayloadError::BadFormat.into()),
        };
        self.left -= 1;
        Ok(Step::Yield(item))
    }
}
