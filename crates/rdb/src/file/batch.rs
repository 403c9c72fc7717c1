//! Some whole records, and the bytes that they lie in.

use std::ops::Range;

use super::FileError;
use crate::encoding::{Atom, Reader, Stored};
use crate::lzf::Inflater;
use crate::{Decoder, KeyUsage, PayloadError, STEP_BYTES, types};

/// A key, and what the opcodes before it have said.
#[derive(Clone, Copy, Debug, Default)]
pub struct Record {
    pub db: u64,
    /// In Unix milliseconds.
    pub deadline: Option<i64>,
    pub is_lease: bool,
    pub is_blessed: bool,
    pub usage: KeyUsage,
    /// Whether the rest of its value is in later batches. Each further fragment is a sequel, which has only a body and
    /// is the first record to follow.
    pub goes_on: bool,
    pub is_sequel: bool,
    /// Where its type, its body and its end are in the batch.
    pub(super) start: usize,
    pub(super) body: usize,
    pub(super) end: usize,
}

/// Where [`Batch::text`] finds a string.
#[derive(Clone, Debug)]
pub struct Piece {
    range: Range<usize>,
    is_spelt: bool,
}

/// It keeps its memory from one filling to the next.
#[derive(Default)]
pub struct Batch {
    pub records: Vec<Record>,
    pub(super) bytes: Vec<u8>,
    /// Of those bytes in the file.
    pub(super) offset: u64,
    pub(super) version: u16,
    /// Where the sources of libraries start.
    pub(super) libraries: Vec<usize>,
    /// The strings that the file holds compressed or as integers.
    spelt: Vec<u8>,
    inflater: Inflater,
}

impl Batch {
    /// The bytes that it has taken from the file.
    pub fn size(&self) -> usize {
        self.bytes.len()
    }

    pub fn offset_of(&self, record: &Record) -> u64 {
        self.offset + record.start as u64
    }

    #[inline]
    pub fn text(&self, piece: &Piece) -> &[u8] {
        &(if piece.is_spelt { &self.spelt } else { &self.bytes })[piece.range.clone()]
    }

    /// Ends the life of all pieces.
    pub fn forget_pieces(&mut self) {
        self.spelt.clear();
    }

    /// A record's key. Spelling it out may take `room` bytes.
    #[inline]
    pub fn key(&mut self, record: &Record, room: usize) -> Result<Piece, FileError> {
        self.piece(record.start + 1, room / 2).map_err(|error| self.blame(record, error))
    }

    /// A record's value, if that is a whole string of up to `most` bytes.
    #[inline]
    pub fn short_string(&mut self, record: &Record, most: usize) -> Result<Option<Piece>, FileError> {
        if self.bytes[record.start] != types::STRING || record.goes_on {
            return Ok(None);
        }
        match self.piece(record.body, most) {
            Ok(piece) => Ok(Some(piece).filter(|piece| piece.range.len() <= most)),
            Err(PayloadError::TooLong) => Ok(None),
            Err(error) => Err(self.blame(record, error)),
        }
    }

    /// The length of a record's value, if that is a string. It must not be a sequel.
    pub fn string_len(&self, record: &Record) -> Option<u64> {
        let mut reader = Reader { bytes: &self.bytes, at: record.body };
        (self.bytes[record.start] == types::STRING).then(|| reader.string_len().ok())?
    }

    /// Whether a record's value is a module's, which only a [surveying](super::Scanner::survey) scanner lets through.
    pub fn is_of_module(&self, record: &Record) -> bool {
        self.bytes[record.start] == types::MODULE_2
    }

    /// Reads any value from [`Self::body`]. A collection may turn out to be empty.
    pub fn decoder(&self, record: &Record, max_len: usize) -> Result<Decoder, FileError> {
        let decoder = match self.bytes[record.start] {
            types::STRING if record.goes_on => Decoder::of_cut_string(self.body(record), max_len),
            type_byte => Decoder::of_body(type_byte, self.version, self.body(record), max_len),
        };
        let mut decoder = decoder.map_err(|error| self.blame(record, error))?;
        decoder.expect_sequel(record.goes_on);
        Ok(decoder)
    }

    pub fn body(&self, record: &Record) -> &[u8] {
        &self.bytes[record.body..record.end]
    }

    /// Removes the source of a library, if there is one. Spelling it out may take `room` bytes.
    pub fn take_library(&mut self, room: usize) -> Result<Option<Vec<u8>>, FileError> {
        let Some(start) = self.libraries.pop() else { return Ok(None) };
        let source = self.key(&Record { start, ..Record::default() }, room)?;
        Ok(Some(self.text(&source).to_vec()))
    }

    /// What a decoder's error means for the file.
    #[cold]
    pub fn blame(&self, record: &Record, error: PayloadError) -> FileError {
        let offset = self.offset_of(record);
        if error == PayloadError::TooLong { FileError::TooLarge(offset) } else { FileError::Damaged(offset) }
    }

    /// The string at `at`, unless it would inflate to more than `most` bytes.
    #[inline]
    fn piece(&mut self, at: usize, most: usize) -> Result<Piece, PayloadError> {
        let start = self.spelt.len();
        match (Reader { bytes: &self.bytes, at }).string()? {
            Stored::Plain(Atom::Bytes(range)) => return Ok(Piece { range, is_spelt: false }),
            Stored::Plain(Atom::Integer(integer)) => {
                self.spelt.extend_from_slice(itoa::Buffer::new().format(integer).as_bytes());
            }
            Stored::Compressed { packed, len } => {
                let packed = &self.bytes[packed];
                self.inflater.start(packed, len as usize).ok_or(PayloadError::BadFormat)?;
                if len > most as u64 {
                    return Err(PayloadError::TooLong);
                }
                while !self.inflater.step(packed, STEP_BYTES).ok_or(PayloadError::BadFormat)? {}
                self.spelt.extend_from_slice(self.inflater.output());
            }
        }
        Ok(Piece { range: start..self.spelt.len(), is_spelt: true })
    }
}
