//! Passing over a value without decoding it.

use std::mem;

use self::Part::{ArrayCursor, ArrayValue, Bytes, Length, Many, ModuleField, ModuleFields, Score, Text};
use crate::decode::FIRST_SPECIAL_SCORE;
use crate::encoding::Reader;
use crate::error::Result;
use crate::payload::VALKEY_VERSION;
use crate::{PayloadError, types};

#[derive(Clone, Copy)]
pub(super) enum Part {
    Text,
    Length,
    Bytes(u64),
    /// A score as text.
    Score,
    ArrayValue,
    /// An array's count and cursor, and then its elements.
    ArrayCursor,
    /// A count, and these parts that many times.
    Many(&'static [Part]),
    /// Fields that each tell their own form, up to an end mark.
    ModuleFields,
    ModuleField,
}

/// The id of a module's type, and what the module wrote. Its auxiliary data has the same form as a value.
pub(super) const MODULE_DATA: &[Part] = &[Length, ModuleFields];
const MODULE_END: u8 = 0;

const TIME: Part = Bytes(8);
const ID: Part = Bytes(16);
const NODES: Part = Many(&[Text, Text]);
const PENDING: Part = Many(&[ID, TIME, Length]);
const EARLY_CONSUMERS: Part = Many(&[Text, TIME, Many(&[ID])]);
const CONSUMERS: Part = Many(&[Text, TIME, TIME, Many(&[ID])]);
const PRODUCERS: Part = Many(&[Text, Many(&[Text, Length, Length])]);

/// A stream from its second version on: the nodes, eight numbers, the groups, and whatever follows them.
macro_rules! stream {
    ([$($group:expr),*] $(, $rest:expr)*) => {
        &[
            NODES, Length, Length, Length, Length, Length, Length, Length, Length,
            Many(&[Text, Length, Length, Length, PENDING, $($group),*]), $($rest),*
        ]
    };
}

/// The parts of a type's body, if the type is known.
pub(super) fn parts_of(type_byte: u8, version: u16) -> Option<&'static [Part]> {
    Some(match type_byte {
        types::VALKEY_HASH_TTL if version == VALKEY_VERSION => &[Many(&[Text, Text, TIME])],
        types::VALKEY_HASH_TTL.. if version == VALKEY_VERSION => return None,
        types::STRING
        | types::HASH_ZIPMAP..=types::HASH_ZIPLIST
        | types::HASH_LISTPACK
        | types::ZSET_LISTPACK
        | types::SET_LISTPACK
        | types::HASH_LISTPACK_TTL_RC => &[Text],
        types::LIST | types::SET | types::LIST_QUICKLIST_1 => &[Many(&[Text])],
        types::LIST_QUICKLIST_2 => &[Many(&[Length, Text])],
        types::ZSET_TEXT => &[Many(&[Text, Score])],
        types::ZSET => &[Many(&[Text, Bytes(8)])],
        types::HASH => &[Many(&[Text, Text])],
        types::HASH_TTL_RC => &[Many(&[Length, Text, Text])],
        types::HASH_TTL => &[TIME, Many(&[Length, Text, Text])],
        types::HASH_LISTPACK_TTL => &[TIME, Text],
        types::STREAM_1 => &[NODES, Length, Length, Length, Many(&[Text, Length, Length, PENDING, EARLY_CONSUMERS])],
        types::STREAM_2 => stream!([EARLY_CONSUMERS]),
        types::STREAM_3 => stream!([CONSUMERS]),
        types::STREAM_4 => stream!([CONSUMERS], Length, Length, PRODUCERS, Length, Length),
        types::STREAM_5 => stream!([CONSUMERS, Many(&[ID])], Length, Length, PRODUCERS, Length, Length),
        types::ARRAY => &[ArrayCursor],
        types::MODULE_2 => MODULE_DATA,
        _ => return None,
    })
}

struct Run {
    parts: &'static [Part],
    next: usize,
    /// How many times the parts come, with this one.
    times: u64,
}

/// A place in a value. Every part takes at least a byte, so no count can make it work for longer than its input lasts.
#[derive(Default)]
pub(super) struct Skipper {
    runs: Vec<Run>,
    /// The start of the next part.
    at: usize,
    /// The start of the latest row, node or group, where the value can be cut. Zero is nowhere.
    row: usize,
}

impl Skipper {
    pub(super) fn begin(&mut self, parts: &'static [Part], at: usize) {
        self.runs.clear();
        self.runs.push(Run { parts, next: 0, times: 1 });
        (self.at, self.row) = (at, 0);
    }

    /// Gives up the bytes before the latest row, and tells how many they are.
    pub(super) fn cut(&mut self) -> usize {
        self.at -= self.row;
        mem::take(&mut self.row)
    }

    /// Takes the reader to the end of the value. If its bytes run out, this can be called again when there are more.
    pub(super) fn finish(&mut self, reader: &mut Reader<'_>) -> Result<()> {
        reader.at = self.at;
        while let [outer @ .., run] = &mut self.runs[..] {
            let Some(&part) = run.parts.get(run.next) else {
                (run.next, run.times) = (0, run.times - 1);
                self.runs.pop_if(|run| run.times == 0);
                continue;
            };
            if outer.len() == 1 && run.next == 0 {
                self.row = self.at;
            }
            let inner = skip(part, reader)?;
            if matches!(part, ModuleField) && reader.bytes[self.at] == MODULE_END {
                run.times = 1;
            }
            run.next += 1;
            self.at = reader.at;
            self.runs.extend(inner.filter(|run| run.times > 0));
        }
        Ok(())
    }
}

/// Passes over a part, or over the head of one that holds others.
fn skip(part: Part, reader: &mut Reader<'_>) -> Result<Option<Run>> {
    match part {
        Text => _ = reader.string()?,
        Length => _ = reader.length()?,
        Bytes(len) => _ = reader.span(len)?,
        Score => {
            let len = reader.byte()?;
            reader.span(if len < FIRST_SPECIAL_SCORE { len.into() } else { 0 })?;
        }
        ArrayValue => {
            let is_number = matches!(reader.length()?, types::VALUE_INTEGER | types::VALUE_DOUBLE);
            return skip(if is_number { Bytes(8) } else { Text }, reader);
        }
        ArrayCursor => {
            let times = reader.length()?;
            if reader.length()? != 0 {
                reader.length()?;
            }
            return Ok(Some(Run { parts: &[Length, ArrayValue], next: 0, times }));
        }
        ModuleFields => return Ok(Some(Run { parts: &[ModuleField], next: 0, times: u64::MAX })),
        ModuleField => match reader.byte()? {
            MODULE_END => {}
            1 | 2 => return skip(Length, reader),
            3 => return skip(Bytes(4), reader),
            4 => return skip(Bytes(8), reader),
            5 => return skip(Text, reader),
            _ => return Err(PayloadError::BadFormat),
        },
        Many(parts) => return Ok(Some(Run { parts, next: 0, times: reader.length()? })),
    }
    Ok(None)
}
