//! Lists, sets, sorted sets and hashes: rows that lie either in the payload itself or in containers.

use super::Step;
use super::input::{Input, Slot, Stop, Text, unsigned};
use super::packed::{Container, Cursor};
use crate::encoding::{Atom, Reader};
use crate::error::{Result, ensure};
use crate::{Item, PayloadError};

const PLAIN_NODE: u64 = 1;
const PACKED_NODE: u64 = 2;
/// From here on, the length of a score's text stands for a score. This one is NaN.
pub(crate) const FIRST_SPECIAL_SCORE: u8 = 253;
const INFINITY: u8 = 254;
const NEGATIVE_INFINITY: u8 = 255;
const MAX_SCORE_TEXT: usize = 252;

#[derive(Clone, Copy)]
pub(super) enum Layout {
    /// A count, and that many rows.
    Rows,
    /// One container.
    Packed(Container),
    /// A count, and that many ziplists.
    Ziplists,
    /// A count, and that many nodes, each marked as a listpack or a lone element.
    TaggedNodes,
}

#[derive(Clone, Copy)]
pub(super) enum Row {
    Element,
    TextScore,
    BinaryScore,
    Field,
    /// No deadline is 0 in a container, and -1 outside.
    FieldThenDeadline,
    /// No deadline is 0, and a deadline of `base` is 1.
    DeadlineThenField {
        base: u64,
    },
}

pub(super) struct Collection {
    layout: Layout,
    row: Row,
    /// The rows or containers that have not been begun.
    left: u64,
    cursor: Option<Cursor>,
    empty: bool,
}

impl Collection {
    pub(super) fn open(layout: Layout, row: Row, reader: &mut Reader<'_>) -> Result<Self> {
        let left = if matches!(layout, Layout::Packed(_)) { 1 } else { reader.length()? };
        Ok(Self { layout, row, left, cursor: None, empty: true })
    }

    pub(super) fn allow_empty(&mut self) {
        self.empty = false;
    }

    pub(super) fn step(&mut self, input: &mut Input<'_>) -> Result<Step, Stop> {
        if let Some(cursor) = &mut self.cursor
            && !cursor.finished()?
        {
            self.empty = false;
            return Ok(Step::Yield(packed_row(self.row, cursor, input)?));
        }
        if self.left == 0 {
            ensure(!self.empty)?;
            return Ok(Step::End);
        }
        let container = match self.layout {
            Layout::Rows => None,
            Layout::Packed(container) => Some(container),
            Layout::Ziplists => Some(Container::Ziplist),
            Layout::TaggedNodes => match input.reader.length()? {
                PLAIN_NODE => None,
                PACKED_NODE => Some(Container::Listpack),
                _ => return Err(PayloadError::BadFormat.into()),
            },
        };
        let step = if let Some(container) = container {
            self.cursor = Some(Cursor::open(container, input)?);
            Step::Continue
        } else {
            let item = plain_row(self.row, input)?;
            self.empty = false;
            Step::Yield(item)
        };
        self.left -= 1;
        Ok(step)
    }
}

fn plain_row(row: Row, input: &mut Input<'_>) -> Result<Item<Text>, Stop> {
    let mut deadline = None;
    if let Row::DeadlineThenField { base } = row
        && let Some(offset) = input.reader.length()?.checked_sub(1)
    {
        deadline = Some(unsigned(base.saturating_add(offset) as i64)?);
    }
    let first = input.string(Slot::First)?;
    let score = match row {
        Row::Element => return Ok(Item::Element(first)),
        Row::BinaryScore => f64::from_le_bytes(input.reader.array()?),
        Row::TextScore => match input.reader.byte()? {
            INFINITY => f64::INFINITY,
            NEGATIVE_INFINITY => f64::NEG_INFINITY,
            len => parse_score(&input.reader.bytes[input.reader.span(len.into())?])?,
        },
        Row::Field | Row::FieldThenDeadline | Row::DeadlineThenField { .. } => {
            let value = input.string(Slot::Second)?;
            if matches!(row, Row::FieldThenDeadline) {
                deadline = input.optional_time()?;
            }
            return Ok(Item::Field { name: first, value, deadline });
        }
    };
    Ok(scored(first, score)?)
}

fn packed_row(row: Row, cursor: &mut Cursor, input: &Input<'_>) -> Result<Item<Text>> {
    let first = cursor.text(input)?;
    match row {
        Row::Element => Ok(Item::Element(first)),
        Row::TextScore | Row::BinaryScore => match cursor.text(input)? {
            Text { atom: Atom::Integer(score), .. } => scored(first, score as f64),
            Text { atom: Atom::Bytes(range), slot } => scored(first, parse_score(input.bytes(slot, range))?),
        },
        Row::Field => Ok(Item::Field { name: first, value: cursor.text(input)?, deadline: None }),
        Row::FieldThenDeadline | Row::DeadlineThenField { .. } => {
            let (value, deadline) = (cursor.text(input)?, unsigned(cursor.integer(input)?)?);
            Ok(Item::Field { name: first, value, deadline: (deadline != 0).then_some(deadline) })
        }
    }
}

fn parse_score(text: &[u8]) -> Result<f64> {
    ensure(text.len() <= MAX_SCORE_TEXT)?;
    str::from_utf8(text).ok().and_then(|text| text.parse().ok()).ok_or(PayloadError::BadFormat)
}

fn scored(member: Text, score: f64) -> Result<Item<Text>> {
    ensure(!score.is_nan()).map(|()| Item::Scored { member, score })
}
