//! Writing a value an item at a time, in the plainest encoding of its type.

mod effort;
mod nodes;

use crc_fast::Digest;
pub(crate) use effort::Effort;
use effort::Squeezer;
use nodes::Nodes;

use crate::encoding::{Writer, canonical_integer};
use crate::payload::{
    FIELD_TTL_VERSION, NEWEST_REDIS_VERSION, TOKENS_VERSION, WRITTEN_VERSION, new_digest, write_footer,
};
use crate::{Item, StreamId, types};

/// How the format spells an absent count or time: -1.
const NONE: u64 = u64::MAX;

/// What the format must say before the first item. `len` is the exact number of elements, fields or entries.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Shape {
    String,
    List {
        len: u64,
    },
    Set {
        len: u64,
    },
    SortedSet {
        len: u64,
    },
    /// With `deadlines` its fields may have them, and it takes Redis 7.4 or later to read it. Valkey cannot.
    Hash {
        len: u64,
        deadlines: bool,
    },
    /// `bytes` is roughly the size of all entries, and decides how many nodes may be cut short for their size.
    /// As in Redis, an entry is at most 1 GB.
    Stream {
        len: u64,
        bytes: u64,
        format: StreamFormat,
    },
    /// `cursor` is the index that it is to write next. It takes Redis 8.8 or later to read it. Valkey cannot.
    Array {
        len: u64,
        cursor: u64,
    },
}

impl Shape {
    pub(crate) fn type_byte(self) -> u8 {
        match self {
            Shape::String => types::STRING,
            Shape::List { .. } => types::LIST,
            Shape::Set { .. } => types::SET,
            Shape::SortedSet { .. } => types::ZSET,
            Shape::Hash { deadlines: true, .. } => types::HASH_TTL,
            Shape::Hash { .. } => types::HASH,
            Shape::Stream { format, .. } => [types::STREAM_3, types::STREAM_4, types::STREAM_5][format as usize],
            Shape::Array { .. } => types::ARRAY,
        }
    }

    /// The oldest version of the format that is written and has this type.
    pub fn version(self) -> u16 {
        match self {
            Shape::Array { .. } | Shape::Stream { format: StreamFormat::WithReleased, .. } => NEWEST_REDIS_VERSION,
            Shape::Stream { format: StreamFormat::WithTokens, .. } => TOKENS_VERSION,
            Shape::Hash { deadlines: true, .. } => FIELD_TTL_VERSION,
            _ => WRITTEN_VERSION,
        }
    }
}

/// Which of a stream's newer items are written. Each format has those of the ones before it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum StreamFormat {
    Plain,
    /// The items from [`Item::Window`] on. It takes Redis 8.6 or later to read it. Valkey cannot.
    WithTokens,
    /// [`Item::Released`] and [`Item::Unowned`]. It takes Redis 8.8 or later.
    WithReleased,
}

/// Writes a payload for any Redis from 7.2 on and any Valkey. It only appends, so the buffer may be drained or
/// replaced between calls. The items must agree with the shape and with the counts in earlier items.
pub struct Encoder {
    body: Body,
    digest: Digest,
}

impl Encoder {
    pub fn new(shape: Shape, out: &mut Vec<u8>) -> Self {
        let (mut body, mut digest, start) = (Body::new(Effort::Full), new_digest(), out.len());
        out.push(shape.type_byte());
        body.begin(shape, out);
        digest.update(&out[start..]);
        Self { body, digest }
    }

    /// Writes an item and returns true, or writes 32 KB of it and returns false: then push the same item again.
    /// A string may come as one piece or as many, and is compressed only if it is one short piece.
    #[must_use = "an item that is not finished must be pushed again"]
    pub fn push(&mut self, item: Item<&[u8]>, out: &mut Vec<u8>) -> bool {
        let start = out.len();
        let done = self.body.push(item, out);
        self.digest.update(&out[start..]);
        done
    }

    /// Writes the footer.
    pub fn finish(&mut self, out: &mut Vec<u8>) {
        write_footer(out, self.digest, self.body.shape.version());
    }

    /// The bytes allocated for what it holds back.
    pub fn memory(&self) -> usize {
        self.body.nodes.memory()
    }
}

/// Writes what follows the type of a value, in a payload or a file. It keeps its memory from one value to the next.
pub(crate) struct Body {
    shape: Shape,
    pub(crate) squeezer: Squeezer,
    /// How much of a long item has been written.
    written: usize,
    string_begun: bool,
    nodes: Nodes,
}

impl Body {
    pub(crate) fn new(effort: Effort) -> Self {
        let squeezer = Squeezer::new(effort);
        Self { shape: Shape::String, squeezer, written: 0, string_begun: false, nodes: Nodes::default() }
    }

    pub(crate) fn begin(&mut self, shape: Shape, out: &mut Vec<u8>) {
        (self.shape, self.string_begun) = (shape, false);
        let mut writer = Writer::new(out);
        if self.has_deadlines() {
            // The base of the deadlines need only be no later than any of them.
            writer.raw(&0u64.to_le_bytes());
        }
        match shape {
            Shape::String => {}
            Shape::List { len } | Shape::Set { len } | Shape::SortedSet { len } | Shape::Hash { len, .. } => {
                writer.length(len);
            }
            Shape::Stream { len, bytes, .. } => writer.length(self.nodes.plan(len, bytes)),
            Shape::Array { len, cursor } => {
                writer.length(len);
                writer.length((cursor > 0).into());
                cursor.checked_sub(1).into_iter().for_each(|latest| writer.length(latest));
            }
        }
    }

    /// As [`Encoder::push`].
    pub(crate) fn push(&mut self, item: Item<&[u8]>, out: &mut Vec<u8>) -> bool {
        match item {
            Item::Entry { id, fields } => {
                self.nodes.begin_entry(id, fields);
                true
            }
            Item::EntryField { name, value } => self.nodes.push_field(name, value, out, &mut self.squeezer),
            _ => {
                let mut written = self.written;
                let done = Writer::in_steps(out, &mut written, item.size(), |writer| self.write(item, writer));
                self.written = written;
                self.string_begun |= done && matches!(item, Item::Piece { .. });
                done
            }
        }
    }

    fn has_deadlines(&self) -> bool {
        matches!(self.shape, Shape::Hash { deadlines: true, .. })
    }

    fn write(&mut self, item: Item<&[u8]>, writer: &mut Writer<'_>) {
        let (has_deadlines, compressor) = (self.has_deadlines(), &mut self.squeezer);
        match item {
            Item::Piece { bytes, .. } if self.string_begun => writer.raw(bytes),
            Item::Piece { bytes, total } if bytes.len() < total => {
                writer.length(total as u64);
                writer.raw(bytes);
            }
            Item::Piece { bytes, .. } | Item::Element(bytes) => writer.string(bytes, compressor),
            Item::Scored { member, score } => {
                writer.string(member, compressor);
                writer.raw(&score.to_le_bytes());
            }
            Item::Field { name, value, deadline } => {
                debug_assert!(has_deadlines || deadline.is_none(), "the shape promised no deadlines");
                if has_deadlines {
                    writer.length(deadline.map_or(0, |deadline| deadline.saturating_add(1)));
                }
                writer.string(name, compressor);
                writer.string(value, compressor);
            }
            Item::Indexed { index, value } => {
                writer.length(index);
                if let Some(integer) = canonical_integer(value) {
                    writer.length(types::VALUE_INTEGER);
                    writer.raw(&integer.to_le_bytes());
                } else {
                    let is_short = value.len() <= types::MAX_SHORT_STRING;
                    writer.length(if is_short { types::VALUE_SHORT_STRING } else { types::VALUE_STRING });
                    writer.string(value, compressor);
                }
            }
            Item::IndexedDouble { .. } => debug_assert!(false, "a value is written as its text"),
            Item::Meta(meta) => {
                writer.length(meta.len);
                [meta.last_id, meta.first_id, meta.max_deleted_id].into_iter().for_each(|id| write_id(writer, id));
                writer.length(meta.entries_added);
                writer.length(meta.groups);
            }
            Item::Group { name, last_id, entries_read, pending } => {
                writer.string(name, compressor);
                write_id(writer, last_id);
                writer.length(entries_read.unwrap_or(NONE));
                writer.length(pending);
            }
            Item::Pending { id, delivered_at, deliveries } => {
                writer.raw(&id.to_bytes());
                writer.raw(&delivered_at.to_le_bytes());
                writer.length(deliveries);
            }
            Item::Consumers(count) | Item::Released(count) => writer.length(count),
            Item::Consumer { name, seen_at, active_at, owned } => {
                writer.string(name, compressor);
                writer.raw(&seen_at.to_le_bytes());
                writer.raw(&active_at.unwrap_or(NONE).to_le_bytes());
                writer.length(owned);
            }
            Item::Owned(id) | Item::Unowned(id) => writer.raw(&id.to_bytes()),
            Item::Window { seconds, size, producers } => {
                [seconds, size, producers].into_iter().for_each(|number| writer.length(number));
            }
            Item::Producer { name, tokens } => {
                writer.string(name, compressor);
                writer.length(tokens);
            }
            Item::Token { name, id } => {
                writer.string(name, compressor);
                write_id(writer, id);
            }
            Item::TokenCounts { added, duplicates } => {
                [added, duplicates].into_iter().for_each(|count| writer.length(count))
            }
            Item::Pause | Item::Cursor(_) | Item::Entry { .. } | Item::EntryField { .. } => {}
        }
    }
}

fn write_id(writer: &mut Writer<'_>, id: StreamId) {
    writer.length(id.millis);
    writer.length(id.sequence);
}
