//! A stream's entries and metadata. The entries lie in nodes, each a base id and a listpack:
//!
//! ```text
//! live count | deleted count | n | n shared names | 0 | entry*
//!
//! entry     flags | millis - base | sequence - base | n | n names and values | elements before this one
//! or        flags | millis - base | sequence - base | a value for each shared name | elements before this one
//! ```

use super::Step;
use super::groups::{Groups, id_of_lengths};
use super::input::{Input, Slot, Stop, take_one, unsigned};
use super::packed::{Container, Cursor};
use crate::encoding::Atom;
use crate::error::{Result, ensure};
use crate::types::{ENTRY_DELETED, ENTRY_SAME_FIELDS, STREAM_2};
use crate::{Item, PayloadError, StreamId, StreamMeta};

pub(super) struct Stream {
    type_byte: u8,
    nodes_left: u64,
    node: Option<Node>,
    len: u64,
    /// The least and the greatest id so far.
    ids: Option<(StreamId, StreamId)>,
    groups: Option<Groups>,
}

impl Stream {
    pub(super) fn new(type_byte: u8, nodes: u64) -> Self {
        Self { type_byte, nodes_left: nodes, node: None, len: 0, ids: None, groups: None }
    }

    pub(super) fn step(&mut self, input: &mut Input<'_>) -> Result<Step, Stop> {
        if let Some(groups) = &mut self.groups {
            return groups.step(input);
        }
        if let Some(node) = &mut self.node {
            match node.step(input)? {
                Step::End => self.node = None,
                // Only live entries must ascend: before Redis 7, `XSETID` could go back past a deleted one.
                step @ Step::Yield(Item::Entry { id, .. }) => {
                    let (first, last) = self.ids.unwrap_or((id, StreamId::default()));
                    ensure(last < id || self.len == 0)?;
                    (self.ids, self.len) = (Some((first, id)), self.len + 1);
                    return Ok(step);
                }
                step => return Ok(step),
            }
        }
        if self.nodes_left > 0 {
            self.node = Some(Node::open(input)?);
            self.nodes_left -= 1;
            return Ok(Step::Continue);
        }
        let meta = self.meta(input)?;
        self.groups = Some(Groups::new(self.type_byte, meta.groups));
        Ok(Step::Yield(Item::Meta(meta)))
    }

    fn meta(&self, input: &mut Input<'_>) -> Result<StreamMeta> {
        let reader = &mut input.reader;
        let (len, last_id) = (reader.length()?, id_of_lengths(reader)?);
        let mut meta = StreamMeta { len, last_id, entries_added: len, ..StreamMeta::default() };
        if self.type_byte >= STREAM_2 {
            (meta.first_id, meta.max_deleted_id) = (id_of_lengths(reader)?, id_of_lengths(reader)?);
            meta.entries_added = reader.length()?;
        }
        meta.groups = reader.length()?;
        if let Some((first, last)) = self.ids {
            ensure(last <= last_id)?;
            meta.first_id = first;
        }
        ensure(len == self.len && len <= meta.entries_added).map(|()| meta)
    }
}

struct Node {
    base: StreamId,
    cursor: Cursor,
    live_left: u64,
    deleted_left: u64,
    shared_names: Cursor,
    shared_count: u64,
    place: Place,
}

enum Place {
    SharedNames { left: u64 },
    BetweenEntries,
    Fields { left: u64, shared_names: Option<Cursor>, live: bool, elements: u64 },
}

impl Node {
    fn open(input: &mut Input<'_>) -> Result<Self, Stop> {
        let base = input.string(Slot::Second)?;
        let Atom::Bytes(range) = base.atom else { return Err(PayloadError::BadFormat.into()) };
        let base = StreamId::from_bytes(input.bytes(base.slot, range).try_into().or(Err(PayloadError::BadFormat))?);
        let mut cursor = Cursor::open(Container::Listpack, input)?;
        let mut count = || unsigned(cursor.integer(input)?);
        let (live_left, deleted_left, shared_count) = (count()?, count()?, count()?);
        let place = Place::SharedNames { left: shared_count };
        Ok(Self { base, shared_names: cursor.clone(), cursor, live_left, deleted_left, shared_count, place })
    }

    fn step(&mut self, input: &Input<'_>) -> Result<Step> {
        match &mut self.place {
            Place::SharedNames { left: 0 } => {
                ensure(self.cursor.integer(input)? == 0)?;
                self.place = Place::BetweenEntries;
            }
            Place::SharedNames { left } => {
                self.cursor.text(input)?;
                *left -= 1;
            }
            Place::BetweenEntries if self.cursor.finished()? => {
                return ensure(self.live_left == 0 && self.deleted_left == 0).map(|()| Step::End);
            }
            Place::BetweenEntries => return self.begin_entry(input),
            Place::Fields { left: 0, elements, .. } => {
                ensure(unsigned(self.cursor.integer(input)?)? == *elements)?;
                self.place = Place::BetweenEntries;
            }
            Place::Fields { left, shared_names, live, elements } => {
                let name = shared_names.as_mut().unwrap_or(&mut self.cursor).text(input)?;
                let value = self.cursor.text(input)?;
                *left -= 1;
                *elements += if shared_names.is_some() { 1 } else { 2 };
                if *live {
                    return Ok(Step::Yield(Item::EntryField { name, value }));
                }
            }
        }
        Ok(Step::Continue)
    }

    fn begin_entry(&mut self, input: &Input<'_>) -> Result<Step> {
        let flags = self.cursor.integer(input)?;
        let millis = self.base.millis.wrapping_add_signed(self.cursor.integer(input)?);
        let sequence = self.base.sequence.wrapping_add_signed(self.cursor.integer(input)?);
        let (live, shares) = (flags & ENTRY_DELETED == 0, flags & ENTRY_SAME_FIELDS != 0);
        let fields = if shares { self.shared_count } else { unsigned(self.cursor.integer(input)?)? };
        ensure(fields > 0 && flags & !(ENTRY_DELETED | ENTRY_SAME_FIELDS) == 0)?;
        take_one(if live { &mut self.live_left } else { &mut self.deleted_left })?;
        let shared_names = shares.then(|| self.shared_names.clone());
        self.place = Place::Fields { left: fields, shared_names, live, elements: if shares { 3 } else { 4 } };
        Ok(if live { Step::Yield(Item::Entry { id: StreamId { millis, sequence }, fields }) } else { Step::Continue })
    }
}
