//! What follows a stream's metadata. Each `*` has its count in front, and a number in brackets is the version of the
//! stream's format that added the part.
//!
//! ```text
//! group*      name | last id | entries read [2] | pending* | consumer* | unowned id* [5]
//! pending     id | delivery time | deliveries
//! consumer    name | seen time | active time [3] | id*
//!
//! then [4]    duration | size | (producer | (token | id)*)* | tokens added | duplicates
//! ```
//!
//! The last line serves idempotent `XADD`.

use super::Step;
use super::input::{Input, Slot, Stop, optional, take_one};
use crate::encoding::Reader;
use crate::error::{Result, ensure};
use crate::types::{STREAM_2, STREAM_3, STREAM_4, STREAM_5};
use crate::{Item, StreamId};

#[derive(Clone, Copy)]
enum Place {
    BetweenGroups,
    Pending { left: u64 },
    Consumers { left: u64, ids_left: u64 },
    Unowned { left: u64 },
    Producers { left: u64, tokens_left: u64 },
    End,
}

pub(super) struct Groups {
    type_byte: u8,
    left: u64,
    place: Place,
    /// The group's pending entries that are not yet accounted for.
    unclaimed: u64,
    previous_id: Option<StreamId>,
}

impl Groups {
    pub(super) fn new(type_byte: u8, count: u64) -> Self {
        Self { type_byte, left: count, place: Place::BetweenGroups, unclaimed: 0, previous_id: None }
    }

    pub(super) fn step(&mut self, input: &mut Input<'_>) -> Result<Step, Stop> {
        let (place, item) = match self.place {
            Place::BetweenGroups if self.left > 0 => {
                let (name, last_id) = (input.string(Slot::First)?, id_of_lengths(&mut input.reader)?);
                let entries_read =
                    if self.type_byte >= STREAM_2 { optional(input.reader.length()? as i64)? } else { None };
                let pending = input.reader.length()?;
                (self.left, self.unclaimed, self.previous_id) = (self.left - 1, pending, None);
                (Place::Pending { left: pending }, Some(Item::Group { name, last_id, entries_read, pending }))
            }
            Place::BetweenGroups if self.type_byte >= STREAM_4 => {
                let (seconds, size, producers) =
                    (input.reader.length()?, input.reader.length()?, input.reader.length()?);
                (Place::Producers { left: producers, tokens_left: 0 }, Some(Item::Window { seconds, size, producers }))
            }
            Place::BetweenGroups | Place::End => return Ok(Step::End),
            Place::Pending { left: 0 } => {
                let left = input.reader.length()?;
                (Place::Consumers { left, ids_left: 0 }, Some(Item::Consumers(left)))
            }
            Place::Pending { left } => {
                let (id, delivered_at, deliveries) = (self.ascending_id(input)?, input.time()?, input.reader.length()?);
                (Place::Pending { left: left - 1 }, Some(Item::Pending { id, delivered_at, deliveries }))
            }
            Place::Consumers { left: 0, ids_left: 0 } => {
                let left = if self.type_byte >= STREAM_5 { input.reader.length()? } else { 0 };
                ensure(left == self.unclaimed)?;
                (Place::Unowned { left }, (self.type_byte >= STREAM_5).then_some(Item::Released(left)))
            }
            Place::Consumers { left, ids_left: 0 } => {
                let (name, seen_at) = (input.string(Slot::First)?, input.time()?);
                let active_at = if self.type_byte >= STREAM_3 { input.optional_time()? } else { Some(seen_at) };
                let owned = input.reader.length()?;
                self.previous_id = None;
                let place = Place::Consumers { left: left - 1, ids_left: owned };
                (place, Some(Item::Consumer { name, seen_at, active_at, owned }))
            }
            Place::Consumers { left, ids_left } => {
                take_one(&mut self.unclaimed)?;
                (Place::Consumers { left, ids_left: ids_left - 1 }, Some(Item::Owned(self.ascending_id(input)?)))
            }
            Place::Unowned { left: 0 } => (Place::BetweenGroups, None),
            Place::Unowned { left } => {
                (Place::Unowned { left: left - 1 }, Some(Item::Unowned(StreamId::from_bytes(input.reader.array()?))))
            }
            Place::Producers { left: 0, tokens_left: 0 } => {
                let (added, duplicates) = (input.reader.length()?, input.reader.length()?);
                (Place::End, Some(Item::TokenCounts { added, duplicates }))
            }
            Place::Producers { left, tokens_left: 0 } => {
                let (name, tokens) = (input.string(Slot::First)?, input.reader.length()?);
                (Place::Producers { left: left - 1, tokens_left: tokens }, Some(Item::Producer { name, tokens }))
            }
            Place::Producers { left, tokens_left } => {
                let (name, id) = (input.string(Slot::First)?, id_of_lengths(&mut input.reader)?);
                (Place::Producers { left, tokens_left: tokens_left - 1 }, Some(Item::Token { name, id }))
            }
        };
        self.place = place;
        Ok(item.map_or(Step::Continue, Step::Yield))
    }

    fn ascending_id(&mut self, input: &mut Input<'_>) -> Result<StreamId> {
        let id = StreamId::from_bytes(input.reader.array()?);
        ensure(self.previous_id.replace(id) < Some(id)).map(|()| id)
    }
}

pub(super) fn id_of_lengths(reader: &mut Reader<'_>) -> Result<StreamId> {
    Ok(StreamId { millis: reader.length()?, sequence: reader.length()? })
}
