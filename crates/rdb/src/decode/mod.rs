//! Reading a value an item at a time.

mod array;
mod collection;
mod groups;
mod input;
mod packed;
mod stream;
mod string;

pub(crate) use collection::FIRST_SPECIAL_SCORE;
use collection::{Collection, Layout, Row};
use input::{Inflaters, Input, Stop, Text};
use packed::Container::{Intset, Listpack, Ziplist, Zipmap};

use crate::encoding::{Atom, Reader};
use crate::error::Result;
use crate::payload::{Parts, VALKEY_VERSION};
use crate::{Item, Kind, PayloadError, Record, STEP_BYTES, types};

/// What a step counts for beyond its bytes, so that there are 128 at most between pauses.
const STEP_COST: usize = STEP_BYTES / 128;

/// What came of one step.
enum Step {
    Yield(Item<Text>),
    Continue,
    End,
}

/// A file may give a long value in fragments, which end between its rows, or anywhere in a string.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Supply {
    Whole,
    Fragment,
    Exhausted,
}

enum Body {
    String(string::Pieces),
    CutString(string::Cut),
    Collection(Collection),
    Stream(Box<stream::Stream>),
    Array(array::Array),
    Ended(Result<()>),
}

/// Reads a payload from Redis 2.6 to 8.8 or Valkey up to 9.1. The checksum is the [`Verifier`](crate::Verifier)'s job.
///
/// A value is known to be sound only once its last item is past. The caller detects duplicates, and owners' ids that
/// are not pending. As in Redis, bytes after the value are ignored.
pub struct Decoder {
    kind: Kind,
    body: Body,
    at: usize,
    /// How many bytes at the end of its input are a footer.
    footer: usize,
    supply: Supply,
    max_len: usize,
    fuel: usize,
    inflaters: Inflaters,
    digits: [itoa::Buffer; 2],
    latest: Option<Item<Text>>,
}

impl Decoder {
    /// A string or a container of more than `max_len` bytes will be refused before it is decompressed.
    pub fn new(payload: &[u8], max_len: usize) -> Result<Self> {
        let parts = Parts::of(payload)?;
        let mut reader = Reader { bytes: parts.contents, at: 0 };
        let decoder = Self::open(reader.byte()?, parts.version, reader, max_len)?;
        Ok(Self { footer: payload.len() - parts.contents.len(), ..decoder })
    }

    /// For a value in a file, whose body takes the payload's place. Old versions of Redis could save empty collections.
    pub(crate) fn of_body(type_byte: u8, version: u16, body: &[u8], max_len: usize) -> Result<Self> {
        let mut decoder = Self::open(type_byte, version, Reader { bytes: body, at: 0 }, max_len)?;
        if let Body::Collection(collection) = &mut decoder.body {
            collection.allow_empty();
        }
        Ok(decoder)
    }

    /// For the first fragment of an uncompressed string in a file.
    pub(crate) fn of_cut_string(body: &[u8], max_len: usize) -> Result<Self> {
        let mut reader = Reader { bytes: body, at: 0 };
        let string = string::Cut::open(&mut reader, max_len)?;
        Ok(Self::begin(Kind::String, Body::CutString(string), reader.at, max_len))
    }

    fn open(type_byte: u8, version: u16, mut reader: Reader<'_>, max_len: usize) -> Result<Self> {
        let (kind, body) = open(type_byte, version, &mut reader)?;
        Ok(Self::begin(kind, body, reader.at, max_len))
    }

    fn begin(kind: Kind, body: Body, at: usize, max_len: usize) -> Self {
        let ((inflaters, digits), supply) = (Default::default(), Supply::Whole);
        Self { kind, body, at, footer: 0, supply, max_len, fuel: STEP_BYTES, inflaters, digits, latest: None }
    }

    /// Says whether another fragment follows the input.
    pub(crate) fn expect_sequel(&mut self, goes_on: bool) {
        self.supply = if goes_on { Supply::Fragment } else { Supply::Whole };
    }

    /// Whether it has paused at the end of a fragment.
    pub fn awaits_sequel(&self) -> bool {
        self.supply == Supply::Exhausted
    }

    /// Goes on with the body of this record, which is that sequel.
    pub fn resume_with(&mut self, record: &Record) {
        (self.at, self.latest) = (0, None);
        self.inflaters.forget_places();
        self.expect_sequel(record.goes_on);
    }

    pub fn kind(&self) -> Kind {
        self.kind
    }

    /// The next item of the payload, which is the same on each call, or `None` at the end of a sound value.
    pub fn next<'a>(&'a mut self, payload: &'a [u8]) -> Result<Option<Item<&'a [u8]>>> {
        let contents = &payload[..payload.len() - self.footer];
        self.latest = self.advance(contents)?;
        let item = self.latest.clone().map(|item| resolve(item, contents, &self.inflaters, &mut self.digits));
        self.fuel = self.fuel.saturating_sub(item.map_or(0, Item::size));
        Ok(item)
    }

    /// What [`Self::next`] last gave, for a caller that takes several steps over one item.
    pub fn again<'a>(&'a mut self, payload: &'a [u8]) -> Option<Item<&'a [u8]>> {
        Some(resolve(self.latest.clone()?, payload, &self.inflaters, &mut self.digits))
    }

    /// The bytes allocated for what it has decompressed.
    pub fn memory(&self) -> usize {
        self.inflaters.memory()
    }

    fn advance(&mut self, contents: &[u8]) -> Result<Option<Item<Text>>> {
        while self.fuel > 0 {
            let reader = Reader { bytes: contents, at: self.at };
            let mut input =
                Input { reader, inflaters: &mut self.inflaters, fuel: &mut self.fuel, max_len: self.max_len };
            let step = match &mut self.body {
                Body::String(pieces) => pieces.step(&mut input),
                Body::CutString(string) => string.step(&mut input),
                Body::Collection(collection) => collection.step(&mut input),
                Body::Stream(stream) => stream.step(&mut input),
                Body::Array(array) => array.step(&mut input),
                Body::Ended(outcome) => return outcome.map(|()| None),
            };
            match step {
                Err(Stop::Pause) => break,
                // A step whose first read fails has changed nothing.
                Err(_) if self.supply != Supply::Whole && self.at == contents.len() && input.reader.at > self.at => {
                    self.supply = Supply::Exhausted;
                    break;
                }
                Err(Stop::Failed(error)) => self.body = Body::Ended(Err(error)),
                Ok(step) => {
                    self.at = input.reader.at;
                    self.fuel = self.fuel.saturating_sub(STEP_COST);
                    match step {
                        Step::Yield(item) => return Ok(Some(item)),
                        Step::Continue => {}
                        Step::End => self.body = Body::Ended(Ok(())),
                    }
                }
            }
        }
        self.fuel = STEP_BYTES;
        Ok(Some(Item::Pause))
    }
}

fn resolve<'a>(
    item: Item<Text>,
    payload: &'a [u8],
    inflaters: &'a Inflaters,
    digits: &'a mut [itoa::Buffer; 2],
) -> Item<&'a [u8]> {
    let mut digits = digits.iter_mut();
    item.map(|Text { slot, atom }| match atom {
        Atom::Bytes(range) => inflaters.bytes(payload, slot, range),
        Atom::Integer(integer) => digits.next().expect("two strings at most").format(integer).as_bytes(),
    })
}

/// Reads as far as the first item or container.
fn open(type_byte: u8, version: u16, reader: &mut Reader<'_>) -> Result<(Kind, Body)> {
    let (kind, layout, row) = match type_byte {
        types::VALKEY_HASH_TTL if version == VALKEY_VERSION => (Kind::Hash, Layout::Rows, Row::FieldThenDeadline),
        types::VALKEY_HASH_TTL.. if version == VALKEY_VERSION => return Err(PayloadError::BadFormat),
        types::STRING => return Ok((Kind::String, Body::String(string::Pieces::default()))),
        types::LIST => (Kind::List, Layout::Rows, Row::Element),
        types::LIST_ZIPLIST => (Kind::List, Layout::Packed(Ziplist), Row::Element),
        types::LIST_QUICKLIST_1 => (Kind::List, Layout::Ziplists, Row::Element),
        types::LIST_QUICKLIST_2 => (Kind::List, Layout::TaggedNodes, Row::Element),
        types::SET => (Kind::Set, Layout::Rows, Row::Element),
        types::SET_INTSET => (Kind::Set, Layout::Packed(Intset), Row::Element),
        types::SET_LISTPACK => (Kind::Set, Layout::Packed(Listpack), Row::Element),
        types::ZSET_TEXT => (Kind::SortedSet, Layout::Rows, Row::TextScore),
        types::ZSET => (Kind::SortedSet, Layout::Rows, Row::BinaryScore),
        types::ZSET_ZIPLIST => (Kind::SortedSet, Layout::Packed(Ziplist), Row::TextScore),
        types::ZSET_LISTPACK => (Kind::SortedSet, Layout::Packed(Listpack), Row::TextScore),
        types::HASH => (Kind::Hash, Layout::Rows, Row::Field),
        types::HASH_ZIPMAP => (Kind::Hash, Layout::Packed(Zipmap), Row::Field),
        types::HASH_ZIPLIST => (Kind::Hash, Layout::Packed(Ziplist), Row::Field),
        types::HASH_LISTPACK => (Kind::Hash, Layout::Packed(Listpack), Row::Field),
        types::HASH_TTL_RC => (Kind::Hash, Layout::Rows, Row::DeadlineThenField { base: 1 }),
        types::HASH_TTL => {
            (Kind::Hash, Layout::Rows, Row::DeadlineThenField { base: u64::from_le_bytes(reader.array()?) })
        }
        types::HASH_LISTPACK_TTL_RC => (Kind::Hash, Layout::Packed(Listpack), Row::FieldThenDeadline),
        types::HASH_LISTPACK_TTL => {
            let _earliest_deadline = reader.signed(8)?;
            (Kind::Hash, Layout::Packed(Listpack), Row::FieldThenDeadline)
        }
        types::STREAM_1 | types::STREAM_2 | types::STREAM_3 | types::STREAM_4 | types::STREAM_5 => {
            return Ok((Kind::Stream, Body::Stream(Box::new(stream::Stream::new(type_byte, reader.length()?)))));
        }
        types::MODULE_1 | types::MODULE_2 | types::MODULE_KEY_DATA => {
            return Err(PayloadError::UnsupportedType("module"));
        }
        types::ARRAY => return Ok((Kind::Array, Body::Array(array::Array::open(reader)?))),
        _ => return Err(PayloadError::BadFormat),
    };
    Ok((kind, Body::Collection(Collection::open(layout, row, reader)?)))
}
