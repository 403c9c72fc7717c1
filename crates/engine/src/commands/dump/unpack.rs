//! From a payload to a value, at once or in steps.
//!
//! A short payload can stand for a vast value. So a long job reads it through before it builds anything, and most
//! that are corrupt or could never fit are refused before a key has been evicted for them.

use std::mem;

use pages::{Account, BlobDraft, MAX_UNSHARED};
use rdb::{Decoder, Item, Kind, PayloadError, Verifier};

use super::build::{Builder, Measure};
use crate::error::{Error, Outcome};
use crate::keyspace::Keyspace;

/// What an item counts for beyond its bytes.
const ITEM_COST: usize = 64;
/// The room that is made for an ordinary step, and the most that is built while a key is held.
const STEP_BYTES: usize = MAX_UNSHARED;

/// A decoder whose errors are the command's.
struct Reader {
    decoder: Decoder,
    /// Whether it is for want of memory that a string is too long.
    is_cramped: bool,
}

impl Reader {
    fn new(keys: &Keyspace, payload: &[u8], longest: usize) -> Outcome<Reader> {
        let storable = keys.limits.data as usize;
        let decoder = Decoder::new(payload, longest.min(storable)).map_err(Error::other)?;
        Ok(Reader { decoder, is_cramped: storable < longest })
    }

    fn next<'a>(&'a mut self, payload: &'a [u8]) -> Outcome<Option<Item<&'a [u8]>>> {
        self.decoder.next(payload).map_err(|error| match error {
            PayloadError::TooLong if self.is_cramped => Error::OutOfMemory,
            error => Error::other(error),
        })
    }
}

/// The value of a short payload, unless that is more than a small write.
pub(super) fn at_once(keys: &Keyspace, payload: &[u8], longest: usize) -> Outcome<Option<Builder>> {
    let mut verifier = Verifier::default();
    while !verifier.step(payload).map_err(Error::other)? {}
    let mut reader = Reader::new(keys, payload, longest)?;
    let (mut value, mut cost) = (Builder::new(reader.decoder.kind()), 0);
    while let Some(item) = reader.next(payload)? {
        // A pause may stand for a step's worth of decompressing.
        cost += if item == Item::Pause { STEP_BYTES / 8 } else { value.growth(item) + ITEM_COST };
        if cost > STEP_BYTES {
            return Ok(None);
        }
        if item != Item::Pause {
            value.add(item, keys)?;
        }
    }
    Ok(Some(value))
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Progress {
    /// The next step must have room for this much more data.
    Needs(usize),
    Whole,
}

enum Stage {
    Verifying(Verifier),
    Measuring(Reader, Measure),
    Building(Reader),
}

pub(super) struct Unpacker {
    longest: usize,
    stage: Stage,
    value: Builder,
    /// Whether the latest item is a large one that has not been added yet. Room has been made for it.
    is_owed: bool,
    /// That item's element or value, as far as it has been copied.
    copy: Option<BlobDraft>,
}

impl Unpacker {
    pub fn new(longest: usize) -> Unpacker {
        let (stage, value) = (Stage::Verifying(Verifier::default()), Builder::new(Kind::String));
        Unpacker { longest, stage, value, is_owed: false, copy: None }
    }

    pub fn step(&mut self, keys: &Keyspace, payload: &[u8]) -> Outcome<Progress> {
        // Nobody else watches over a transaction's job.
        if self.memory() > keys.limits.clients {
            return Err(Error::OutOfMemory);
        }
        match &mut self.stage {
            Stage::Verifying(verifier) => {
                if verifier.step(payload).map_err(Error::other)? {
                    let reader = Reader::new(keys, payload, self.longest)?;
                    self.value = Builder::new(reader.decoder.kind());
                    // A string tells its length at once.
                    let is_string = reader.decoder.kind() == Kind::String;
                    self.stage =
                        if is_string { Stage::Building(reader) } else { Stage::Measuring(reader, Measure::default()) };
                }
                Ok(Progress::Needs(0))
            }
            Stage::Measuring(reader, measure) => loop {
                match reader.next(payload)? {
                    Some(Item::Pause) if measure.least <= keys.limits.data as usize => return Ok(Progress::Needs(0)),
                    Some(Item::Pause) => return Err(Error::OutOfMemory),
                    Some(item) => measure.add(item, keys),
                    None => {
                        let needed = Progress::Needs(measure.least);
                        self.stage = Stage::Building(Reader::new(keys, payload, self.longest)?);
                        return Ok(needed);
                    }
                }
            },
            Stage::Building(reader) if self.is_owed => {
                let item = reader.decoder.again(payload).expect("an item is owed");
                self.is_owed = !add_large(&mut self.value, &mut self.copy, item, keys)?;
                Ok(Progress::Needs(if self.is_owed { 0 } else { self.usual_need() }))
            }
            Stage::Building(reader) => loop {
                match reader.next(payload)? {
                    None => return Ok(Progress::Whole),
                    Some(Item::Pause) => return Ok(Progress::Needs(self.usual_need())),
                    Some(item) if self.value.growth(item) <= STEP_BYTES => self.value.add(item, keys)?,
                    Some(item) => {
                        self.is_owed = true;
                        return Ok(Progress::Needs(self.value.growth(item)));
                    }
                }
            },
        }
    }

    /// A long string has all its room from the start.
    fn usual_need(&self) -> usize {
        if let Builder::Long(_) = self.value { 0 } else { STEP_BYTES }
    }

    pub fn value(&self) -> &Builder {
        &self.value
    }

    pub fn take_value(&mut self) -> Builder {
        mem::replace(&mut self.value, Builder::new(Kind::String))
    }

    pub fn memory(&self) -> usize {
        self.value.memory()
            + match &self.stage {
                Stage::Verifying(_) => 0,
                Stage::Measuring(reader, _) | Stage::Building(reader) => reader.decoder.memory(),
            }
    }
}

/// Takes a step towards adding a large item, and returns whether that is done. A long element or value is first copied
/// in slices into a blob, which the collection then shares.
pub(crate) fn add_large(
    value: &mut Builder,
    copy: &mut Option<BlobDraft>,
    item: Item<&[u8]>,
    keys: &Keyspace,
) -> Outcome<bool> {
    let long = match item {
        Item::Element(long) | Item::Scored { member: long, .. } | Item::Field { value: long, .. } => long,
        Item::Indexed { value: long, .. } => long,
        _ => &[],
    };
    if long.len() <= BlobDraft::SLICE {
        return value.add(item, keys).map(|()| true);
    }
    copy.get_or_insert_with(|| BlobDraft::new(keys.arena.pool(), long.len(), Account::Data))
        .copy_some(long, BlobDraft::SLICE);
    let Some(blob) = copy.take_if(|copy| copy.is_whole()).map(BlobDraft::finish) else { return Ok(false) };
    value.add(item.map(|bytes| if std::ptr::eq(bytes, long) { blob.bytes() } else { bytes }), keys).map(|()| true)
}
