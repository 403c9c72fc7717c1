//! Cutting a file into batches of whole records, and checking its sum.

use std::io::Read;
use std::mem;

use crc_fast::Digest;

use super::skip::{MODULE_DATA, Skipper, parts_of};
use super::{Batch, FileError, Record};
use crate::encoding::{Atom, Reader, Stored, canonical_integer};
use crate::payload::{NEWEST_REDIS_VERSION, VALKEY_VERSION, new_digest};
use crate::{KeyUsage, PayloadError, opcodes, types};

pub const REPLICATION_FIELDS: [&str; 3] = ["repl-id", "repl-offset", "repl-stream-db"];

const HEADER_BYTES: usize = 9;
const FIRST_SUMMED_VERSION: u16 = 5;
/// The mark that ends a transfer to a replica, which `redis-cli --rdb -` leaves after the file.
const TRANSFER_MARK_BYTES: u64 = 40;
/// A longer string is cut even where there is room, as reading it whole would take as long as copying it into place.
const MAX_WHOLE_STRING: usize = 4 << 20;

/// Why the scan of a block stops.
enum Stop {
    /// The reader has run out of bytes, or met some that make no sense.
    Unread,
    /// Its bytes have run out among those of a value that is an uncompressed string.
    InString,
    Ended {
        sum: u64,
    },
    Failed(FileError),
}

impl From<PayloadError> for Stop {
    fn from(_: PayloadError) -> Stop {
        Stop::Unread
    }
}

pub struct Scanner<R> {
    source: R,
    size: u64,
    /// What has been read and not handed out. It starts with a record.
    buffer: Vec<u8>,
    /// Of the buffer in the file.
    offset: u64,
    /// How long the buffer must be for that record to get any further.
    wanted: usize,
    digest: Digest,
    state: State,
    has_ended: bool,
    /// Whether anything may follow the end mark.
    has_sequel: bool,
}

#[derive(Default)]
struct State {
    version: u16,
    /// What is known of the next key.
    next: Record,
    /// Whether the skipper is within that key's value.
    is_skipping: bool,
    skipper: Skipper,
    /// The bytes that are still to come of a string that has been cut.
    string_left: u64,
    /// The auxiliary fields that tell where in a replication stream the file stands.
    facts: [Option<Vec<u8>>; 3],
    /// In Unix seconds.
    created: Option<i64>,
    is_survey: bool,
}

impl<R: Read> Scanner<R> {
    /// What one step reads. It stays in the processor's cache until it has been decoded.
    pub const BLOCK: usize = 256 * 1024;

    /// Reads the header of a file of `size` bytes.
    pub fn new(mut source: R, size: u64) -> Result<Self, FileError> {
        let (mut header, mut digest) = ([0; HEADER_BYTES], new_digest());
        if size < HEADER_BYTES as u64 {
            return Err(FileError::Truncated(0));
        }
        source.read_exact(&mut header)?;
        digest.update(&header);
        let state = State { version: version_in(&header)?, ..State::default() };
        let offset = HEADER_BYTES as u64;
        Ok(Scanner {
            source,
            size,
            buffer: Vec::new(),
            offset,
            wanted: 0,
            digest,
            state,
            has_ended: false,
            has_sequel: false,
        })
    }

    /// Whether the whole file has been handed out, and its checksum has passed.
    pub fn has_ended(&self) -> bool {
        self.has_ended
    }

    /// Lets the file go on past its end mark, as an append-only file does.
    pub fn expect_sequel(&mut self) {
        self.has_sequel = true;
    }

    /// For a caller that measures values and does not load them. Modules' data is passed over, and a long string is cut
    /// even if it is compressed, so that only [`Batch::string_len`] can tell anything of it.
    pub fn survey(&mut self) {
        self.state.is_survey = true;
    }

    /// When the file was written, in Unix seconds, if it has said so yet.
    pub fn created(&self) -> Option<i64> {
        self.state.created
    }

    /// The values of [`REPLICATION_FIELDS`].
    pub fn replication_facts(&self) -> [Option<&[u8]>; 3] {
        self.state.facts.each_ref().map(Option::as_deref)
    }

    /// Where the next record starts, or else where the checksum ends.
    pub fn offset(&self) -> u64 {
        self.offset
    }

    /// The least length of that record, all of which has to be in memory at once.
    pub fn wanted(&self) -> usize {
        self.wanted
    }

    /// Reads a block, and fills `batch` with the records that end in it. A collection or an uncompressed string of
    /// more than `most` bytes comes in fragments.
    pub fn step(&mut self, batch: &mut Batch, most: usize) -> Result<(), FileError> {
        self.read_block()?;
        batch.records.clear();
        batch.libraries.clear();
        batch.bytes.clear();
        let (mut reader, mut start) = (Reader { bytes: &self.buffer, at: 0 }, 0);
        let stop = loop {
            match self.state.record(&mut reader, batch, self.offset) {
                Ok(()) => start = reader.at,
                Err(stop) => break stop,
            }
        };
        let is_past_end = reader.at as u64 > self.size - self.offset;
        let is_long = reader.at - start > most.min(MAX_WHOLE_STRING) || self.state.next.is_sequel;
        let cuts_string = matches!(stop, Stop::InString) && is_long && !is_past_end;
        if start > 0 {
            // The unfinished record is about to move, so it is scanned afresh.
            self.state.is_skipping = false;
        } else if self.state.is_skipping && self.buffer.len() > most {
            start = self.state.cut(batch);
        } else if cuts_string {
            start = self.buffer.len();
            self.state.string_left = (reader.at - start) as u64;
            self.state.hand_out_fragment(batch, start);
        }
        let (at, offset) = (reader.at, self.offset + start as u64);
        self.digest.update(&self.buffer[..start]);
        match stop {
            Stop::Failed(error) => return Err(error),
            Stop::Unread if at <= self.buffer.len() => return Err(FileError::Damaged(offset)),
            Stop::Unread | Stop::InString if is_past_end => {
                return Err(FileError::Truncated(offset));
            }
            Stop::InString if cuts_string => self.wanted = 0,
            Stop::Unread | Stop::InString => self.wanted = at - start,
            Stop::Ended { sum } => self.end(sum, offset + 1, at)?,
        }
        if start > 0 {
            (batch.offset, batch.version) = (self.offset, self.state.version);
            mem::swap(&mut self.buffer, &mut batch.bytes);
            self.buffer.extend_from_slice(&batch.bytes[start..]);
            batch.bytes.truncate(start);
            self.offset = offset;
        }
        if self.has_ended {
            self.offset = offset + (at - start) as u64;
        }
        Ok(())
    }

    fn read_block(&mut self) -> Result<(), FileError> {
        let (len, left) = (self.buffer.len(), (self.size - self.offset) as usize);
        let end = left.min(len + Self::BLOCK);
        if end > self.buffer.capacity() {
            let capacity = left.min(self.wanted.max(2 * len) + 2 * Self::BLOCK);
            self.buffer.try_reserve_exact(capacity - len).or(Err(FileError::TooLarge(self.offset)))?;
        }
        self.buffer.resize(end, 0);
        Ok(self.source.read_exact(&mut self.buffer[len..])?)
    }

    /// Checks the `sum` that was found at `offset`, and that nothing follows `end` in the buffer.
    fn end(&mut self, sum: u64, offset: u64, end: usize) -> Result<(), FileError> {
        self.digest.update(&[opcodes::END]);
        // Zero means that no sum was computed.
        if sum != 0 && sum != self.digest.finalize() {
            return Err(FileError::Checksum(offset));
        }
        match self.size - self.offset - end as u64 {
            0 => {}
            _ if self.has_sequel => {}
            TRANSFER_MARK_BYTES if sum != 0 && self.buffer[end..].iter().all(u8::is_ascii_hexdigit) => {}
            _ => return Err(FileError::Trailing(self.offset + end as u64)),
        }
        self.has_ended = true;
        Ok(())
    }
}

fn version_in(header: &[u8]) -> Result<u16, FileError> {
    let (digits, known) = match header.strip_prefix(b"VALKEY") {
        Some(digits) => (digits, VALKEY_VERSION..=VALKEY_VERSION),
        None => (header.strip_prefix(b"REDIS").ok_or(FileError::Signature)?, 1..=NEWEST_REDIS_VERSION),
    };
    let version = str::from_utf8(digits).ok().and_then(|digits| digits.parse().ok()).ok_or(FileError::Signature)?;
    if known.contains(&version) { Ok(version) } else { Err(FileError::Version(version)) }
}

impl State {
    /// Takes in one record, from bytes that lie at `base` in the file. If they run out, nothing has changed but the
    /// place within a value.
    #[inline]
    fn record(&mut self, reader: &mut Reader<'_>, batch: &mut Batch, base: u64) -> Result<(), Stop> {
        if self.is_skipping {
            return self.finish_key(reader, batch);
        }
        if self.string_left > 0 {
            reader.span(self.string_left).or(Err(Stop::InString))?;
            self.string_left = 0;
            return self.finish_key(reader, batch);
        }
        let (start, next) = (reader.at, &mut self.next);
        let offset = base + start as u64;
        match reader.byte()? {
            opcodes::DEADLINE_MILLIS => next.deadline = Some(reader.signed(8)?).filter(|&deadline| deadline != -1),
            opcodes::DEADLINE_SECONDS => next.deadline = Some(reader.signed(4)? * 1000),
            opcodes::IDLE => next.usage = KeyUsage::IdleSeconds(reader.length()?),
            opcodes::FREQUENCY => next.usage = KeyUsage::Frequency(reader.byte()?),
            opcodes::SELECT => next.db = reader.length()?,
            opcodes::SIZES => skip_lengths(reader, 2)?,
            opcodes::SLOT_SIZES => skip_lengths(reader, 3)?,
            opcodes::VALKEY_SLOT_IMPORT if self.version == VALKEY_VERSION => {
                let (_job, ranges) = (reader.string()?, reader.length()?);
                skip_lengths(reader, ranges.saturating_mul(2))?;
            }
            opcodes::AUX => {
                if let (Stored::Plain(Atom::Bytes(name)), value) = (reader.string()?, reader.string()?) {
                    let name = &reader.bytes[name];
                    next.is_lease |= name == opcodes::LEASE_FIELD;
                    next.is_blessed |= name == opcodes::BLESSED_FIELD;
                    let text = || match value {
                        Stored::Plain(Atom::Bytes(text)) => Some(reader.bytes[text].to_vec()),
                        Stored::Plain(Atom::Integer(number)) => Some(number.to_string().into()),
                        Stored::Compressed { .. } => None,
                    };
                    if let Some(number) = REPLICATION_FIELDS.iter().position(|field| field.as_bytes() == name) {
                        self.facts[number] = text();
                    } else if name == b"ctime" {
                        self.created = text().and_then(|text| canonical_integer(&text));
                    }
                }
            }
            opcodes::LIBRARY => reader.string().map(|_| batch.libraries.push(start))?,
            opcodes::EARLY_LIBRARY => return Err(Stop::Failed(FileError::EarlyFunctions(offset))),
            opcodes::MODULE_AUX if self.is_survey => {
                self.skipper.begin(MODULE_DATA, reader.at);
                self.skipper.finish(reader)?;
            }
            opcodes::MODULE_AUX => return Err(module(reader.length()?, offset)),
            type_byte @ (types::MODULE_1 | types::MODULE_2) if type_byte == types::MODULE_1 || !self.is_survey => {
                return Err(module(reader.string().and_then(|_key| reader.length())?, offset));
            }
            types::MODULE_KEY_DATA => {
                return Err(Stop::Failed(FileError::Module { name: "attached to a key".into(), offset }));
            }
            opcodes::END if self.version < FIRST_SUMMED_VERSION => return Err(Stop::Ended { sum: 0 }),
            opcodes::END => return Err(Stop::Ended { sum: u64::from_le_bytes(reader.array()?) }),
            type_byte => {
                let parts = parts_of(type_byte, self.version).ok_or(Stop::Failed(FileError::Damaged(offset)))?;
                reader.string()?;
                (next.start, next.body) = (start, reader.at);
                if type_byte == types::STRING {
                    let may_cut = |mut head: Reader<'_>| if self.is_survey { head.string_len() } else { head.length() };
                    reader.string().map_err(|_| {
                        may_cut(Reader { bytes: reader.bytes, at: next.body }).map_or(Stop::Unread, |_| Stop::InString)
                    })?;
                } else {
                    self.skipper.begin(parts, reader.at);
                    self.is_skipping = true;
                }
                return self.finish_key(reader, batch);
            }
        }
        Ok(())
    }

    /// Hands out the whole rows of the value that is being skipped, and tells where they end.
    fn cut(&mut self, batch: &mut Batch) -> usize {
        let end = self.skipper.cut();
        if end > 0 {
            self.hand_out_fragment(batch, end);
        }
        end
    }

    fn hand_out_fragment(&mut self, batch: &mut Batch, end: usize) {
        batch.records.push(Record { end, goes_on: true, ..self.next });
        self.next = Record { start: 0, body: 0, is_sequel: true, ..self.next };
    }

    #[inline]
    fn finish_key(&mut self, reader: &mut Reader<'_>, batch: &mut Batch) -> Result<(), Stop> {
        if self.is_skipping {
            self.skipper.finish(reader)?;
        }
        batch.records.push(Record { end: reader.at, ..self.next });
        (self.next, self.is_skipping) = (Record { db: self.next.db, ..Record::default() }, false);
        Ok(())
    }
}

fn skip_lengths(reader: &mut Reader<'_>, count: u64) -> Result<(), PayloadError> {
    (0..count).try_for_each(|_| reader.length().map(drop))
}

/// The id of a module's type is nine letters of six bits each, and then ten bits of version.
fn module(id: u64, offset: u64) -> Stop {
    const LETTERS: &[u8; 64] = b"ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789-_";
    let name = (0..9).map(|place| char::from(LETTERS[(id >> (58 - 6 * place)) as usize % 64])).collect();
    Stop::Failed(FileError::Module { name, offset })
}
