//! One worker's batch, on its way into the keyspace.
//!
//! Short strings are lined up by shard and copied straight from the batch, a line under one lock. Any other value is
//! built in steps with no shard locked.

use std::mem;

use pages::{BlobDraft, MAX_UNSHARED, Text};
use rdb::{Batch, Decoder, FileError, Item, Piece, Record};
use store::{Hash, Key, Value};

use super::{BLOCK, Cause, Tally};
use crate::commands::dump::{Builder, add_large};
use crate::context::Step;
use crate::error::excerpt;
use crate::keyspace::{Arrival, Keyspace};

/// How much of a key a message quotes.
const QUOTED: usize = 128;

/// A key that holds a short string.
struct Lined {
    record: usize,
    hash: Hash,
    key: Piece,
    value: Piece,
}

/// A key that holds anything else.
struct Building {
    record: Record,
    decoder: Decoder,
    value: Builder,
    /// The long part of the latest item, as far as it has been copied.
    copy: Option<BlobDraft>,
    expired_fields: u64,
    is_whole: bool,
}

#[derive(Default)]
pub(super) struct Share {
    pub batch: Batch,
    /// Of this batch, until it is handed in.
    tally: Option<Tally>,
    /// The first record that has not been looked at.
    next: usize,
    /// One for each shard.
    lines: Vec<Vec<Lined>>,
    /// The bytes of the keys that have been lined up since the lines were last empty, and of their values.
    lined_bytes: usize,
    building: Option<Building>,
    /// The name of that key, which may outlast the batch.
    name: Vec<u8>,
}

impl Share {
    /// Starts on a batch that has just been filled.
    pub fn begin(&mut self, shards: usize) {
        self.lines.resize_with(shards, Vec::new);
        (self.next, self.tally) = (0, Some(Tally::default()));
    }

    /// Ends a batch that is done, if there is one.
    pub fn hand_in(&mut self) -> Option<Tally> {
        self.tally.take()
    }

    /// Does some of the batch, within `room` more bytes of memory.
    pub fn step(&mut self, keys: &mut Keyspace, room: usize) -> Result<Step, Cause> {
        let Some(mut tally) = self.tally else { return Ok(Step::Done) };
        let step = if self.building.as_ref().is_some_and(|building| !building.decoder.awaits_sequel()) {
            self.build(keys, room, &mut tally)?
        } else if self.next < self.batch.records.len() && self.lined_bytes < BLOCK {
            self.line_up(keys, room, &mut tally).map(|()| Step::More)?
        } else {
            self.empty_a_line(keys, &mut tally)?
        };
        self.tally = Some(tally);
        Ok(step)
    }

    /// Goes through the records, as far as one that has to be built.
    fn line_up(&mut self, keys: &Keyspace, room: usize, tally: &mut Tally) -> Result<(), Cause> {
        let (batch, databases) = (&mut self.batch, keys.settings.databases);
        while let Some(&record) = batch.records.get(self.next).filter(|_| self.lined_bytes < BLOCK) {
            self.next += 1;
            match &mut self.building {
                Some(building) => {
                    building.record = record;
                    building.decoder.resume_with(&record);
                    break;
                }
                // Its key had expired.
                None if record.is_sequel => continue,
                None => {}
            }
            if record.db >= databases.into() {
                return Err(Cause::Database { db: record.db, databases, offset: batch.offset_of(&record) });
            }
            if record.deadline.is_some_and(|deadline| deadline < keys.horizon.0) {
                tally.expired += 1;
                continue;
            }
            let key = batch.key(&record, room)?;
            self.lined_bytes += batch.text(&key).len();
            let Some(value) = batch.short_string(&record, MAX_UNSHARED)? else {
                let decoder = batch.decoder(&record, room)?;
                let value = Builder::new(decoder.kind());
                batch.text(&key).clone_into(&mut self.name);
                self.building =
                    Some(Building { record, decoder, value, copy: None, expired_fields: 0, is_whole: false });
                break;
            };
            self.lined_bytes += batch.text(&value).len();
            let hash = keys.engine.hasher.key(batch.text(&key)).hash;
            self.lines[hash.shard(keys.shard_count())].push(Lined { record: self.next - 1, hash, key, value });
        }
        Ok(())
    }

    fn empty_a_line(&mut self, keys: &mut Keyspace, tally: &mut Tally) -> Result<Step, Cause> {
        let (batch, count) = (&self.batch, self.lines.len());
        // Workers start at different shards, and so seldom meet.
        let first = keys.worker * count / keys.settings.threads;
        let waiting = (first..count).chain(0..first).filter(|&shard| !self.lines[shard].is_empty());
        if waiting.clone().next().is_none() {
            self.lined_bytes = 0;
            self.batch.forget_pieces();
            return Ok(if self.next < self.batch.records.len() { Step::More } else { Step::Done });
        }
        let Some(shard) = keys.lock_any(waiting) else { return Ok(Step::Blocked) };
        let line = &mut self.lines[shard];
        let arrivals = line.iter().map(|lined| Arrival {
            key: Key { bytes: batch.text(&lined.key), hash: lined.hash },
            value: Value::String(Text::Bytes(batch.text(&lined.value))),
            record: &batch.records[lined.record],
        });
        store(keys, shard, arrivals, batch)?;
        if keys.room_to_load() < 0 {
            return Err(FileError::TooLarge(batch.offset_of(&batch.records[line[0].record])).into());
        }
        tally.loaded += line.len() as u64;
        line.clear();
        Ok(Step::More)
    }

    fn build(&mut self, keys: &mut Keyspace, room: usize, tally: &mut Tally) -> Result<Step, Cause> {
        let (batch, Some(building)) = (&self.batch, &mut self.building) else { return Ok(Step::More) };
        if !building.is_whole {
            building.decode_some(batch, keys, room)?;
        }
        if !building.is_whole {
            return Ok(Step::More);
        }
        let key = keys.engine.hasher.key(&self.name);
        let Some(shard) = keys.lock_any([key.hash.shard(keys.shard_count())].into_iter()) else {
            return Ok(Step::Blocked);
        };
        let (record, value) = (&building.record, mem::replace(&mut building.value, Builder::Short(Vec::new())));
        let stored = value.finish(|value| store(keys, shard, [Arrival { key, value, record }].into_iter(), batch));
        keys.unlock();
        match stored.transpose()? {
            Some(()) => tally.loaded += 1,
            None if building.expired_fields > 0 => tally.expired += 1,
            None => tally.empty += 1,
        }
        tally.expired_fields += building.expired_fields;
        self.building = None;
        Ok(Step::More)
    }
}

/// Adds keys to their locked shard, and unlocks it.
fn store<'a>(
    keys: &mut Keyspace,
    shard: usize,
    arrivals: impl Iterator<Item = Arrival<'a>>,
    batch: &Batch,
) -> Result<(), Cause> {
    let duplicate = keys.load(shard, arrivals);
    keys.unlock();
    duplicate.map_or(Ok(()), |Arrival { key, record, .. }| {
        let key = excerpt(key.bytes, QUOTED).escape_ascii().to_string();
        Err(Cause::Duplicate { key, db: record.db, offset: batch.offset_of(record) })
    })
}

impl Building {
    /// Adds items until the decoder pauses.
    fn decode_some(&mut self, batch: &Batch, keys: &Keyspace, room: usize) -> Result<(), FileError> {
        let (body, offset) = (batch.body(&self.record), batch.offset_of(&self.record));
        let mut room = room.saturating_sub(self.decoder.memory() + self.value.memory());
        loop {
            let is_new = self.copy.is_none();
            let item = if is_new { self.decoder.next(body) } else { Ok(self.decoder.again(body)) };
            let item = match item.map_err(|error| batch.blame(&self.record, error))? {
                None => {
                    self.is_whole = true;
                    return Ok(());
                }
                Some(Item::Pause) => return Ok(()),
                Some(item) => item,
            };
            if is_new {
                room = room.checked_sub(self.value.growth(item)).ok_or(FileError::TooLarge(offset))?;
                self.expired_fields += u64::from(Builder::is_dead(item, keys));
            }
            if !add_large(&mut self.value, &mut self.copy, item, keys).or(Err(FileError::Damaged(offset)))? {
                return Ok(());
            }
        }
    }
}
