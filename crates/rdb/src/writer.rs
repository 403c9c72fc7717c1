//! Writing a file.
//!
//! The oldest version that holds the data is known only at the end. So the header may have to be written again, and its
//! checksum is combined with that of the rest.

use std::io::{self, Write};

use crc_fast::{CrcAlgorithm, Digest};

use crate::encode::{Body, Effort};
use crate::encoding::Writer;
use crate::opcodes::{AUX, BLESSED_FIELD, DEADLINE_MILLIS, END, FREQUENCY, IDLE, LEASE_FIELD, LIBRARY, SELECT, SIZES};
use crate::payload::new_digest;
use crate::{Item, Shape, types};

/// What is gathered for one write. It stays in the second-level cache while it is summed and copied.
const BUFFER: usize = 256 * 1024;
/// A longer string goes out uncompressed, straight from where it lies.
const MAX_BUFFERED_STRING: usize = 1 << 20;

#[derive(Clone, Copy, Debug)]
pub struct FileOptions {
    pub compresses: bool,
    pub has_checksum: bool,
    /// The version that the file is taken to need.
    pub version: u16,
}

/// What an eviction policy knows of a key.
#[derive(Clone, Copy, Debug, Default)]
pub enum KeyUsage {
    #[default]
    Unknown,
    IdleSeconds(u64),
    Frequency(u8),
}

/// All of a key but its value.
#[derive(Clone, Copy, Debug)]
pub struct KeyHead<'a> {
    pub name: &'a [u8],
    /// In Unix milliseconds.
    pub deadline: Option<i64>,
    pub is_lease: bool,
    pub is_blessed: bool,
    pub usage: KeyUsage,
}

/// Writes a file into an empty `W`, in large pieces. It allocates nothing for a key.
pub struct FileWriter<W> {
    out: W,
    buffer: Vec<u8>,
    body: Body,
    version: u16,
    first_version: u16,
    /// The sum of what has been written after the header, and its length.
    digest: Option<Digest>,
    written: u64,
}

fn header(version: u16) -> Vec<u8> {
    format!("REDIS{version:04}").into_bytes()
}

impl<W: Write> FileWriter<W> {
    pub fn new(mut out: W, options: FileOptions) -> io::Result<Self> {
        out.write_all(&header(options.version))?;
        Ok(Self {
            out,
            buffer: Vec::with_capacity(2 * BUFFER),
            body: Body::new(if options.compresses { Effort::Thrifty } else { Effort::None }),
            version: options.version,
            first_version: options.version,
            digest: options.has_checksum.then(new_digest),
            written: 0,
        })
    }

    /// A fact about the file, which a reader skips unless it knows the name.
    pub fn aux(&mut self, name: &[u8], value: &[u8]) -> io::Result<()> {
        self.buffer.push(AUX);
        self.plain(name)?;
        self.plain(value)
    }

    pub fn library(&mut self, source: &[u8]) -> io::Result<()> {
        self.buffer.push(LIBRARY);
        self.compressed(source)
    }

    /// Chooses the database of the keys that follow. It may be one that was chosen before.
    pub fn select(&mut self, db: u64) {
        self.buffer.push(SELECT);
        Writer::new(&mut self.buffer).length(db);
    }

    /// Tells the reader about how many keys the chosen database has, and how many of them have deadlines.
    pub fn expect(&mut self, keys: u64, volatile: u64) {
        self.buffer.push(SIZES);
        [keys, volatile].into_iter().for_each(|count| Writer::new(&mut self.buffer).length(count));
    }

    #[inline]
    pub fn string(&mut self, head: KeyHead<'_>, value: &[u8]) -> io::Result<()> {
        self.key(head, types::STRING)?;
        self.compressed(value)
    }

    /// Begins a collection, whose items must then be given to [`Self::push`].
    pub fn collection(&mut self, head: KeyHead<'_>, shape: Shape) -> io::Result<()> {
        self.version = self.version.max(shape.version());
        self.key(head, shape.type_byte())?;
        self.body.begin(shape, &mut self.buffer);
        Ok(())
    }

    #[inline]
    pub fn push(&mut self, item: Item<&[u8]>) -> io::Result<()> {
        while !self.body.push(item, &mut self.buffer) {
            self.drain_if_full()?;
        }
        self.drain_if_full()
    }

    /// Returns the bytes that must replace the first ones, if the data has needed a later version.
    pub fn finish(mut self) -> io::Result<Option<Vec<u8>>> {
        self.buffer.push(END);
        self.drain()?;
        let header = header(self.version);
        let sum = self.digest.map_or(0, |rest| {
            let first = crc_fast::checksum(CrcAlgorithm::Crc64Redis, &header);
            crc_fast::checksum_combine(CrcAlgorithm::Crc64Redis, first, rest.finalize(), self.written)
        });
        self.out.write_all(&sum.to_le_bytes())?;
        Ok((self.version != self.first_version).then_some(header))
    }

    #[inline]
    fn key(&mut self, head: KeyHead<'_>, type_byte: u8) -> io::Result<()> {
        if head.is_lease {
            self.aux(LEASE_FIELD, b"1")?;
        }
        if head.is_blessed {
            self.aux(BLESSED_FIELD, b"1")?;
        }
        if let Some(deadline) = head.deadline {
            self.buffer.push(DEADLINE_MILLIS);
            self.buffer.extend_from_slice(&deadline.to_le_bytes());
        }
        match head.usage {
            KeyUsage::Unknown => {}
            KeyUsage::IdleSeconds(seconds) => {
                self.buffer.push(IDLE);
                Writer::new(&mut self.buffer).length(seconds);
            }
            KeyUsage::Frequency(count) => self.buffer.extend_from_slice(&[FREQUENCY, count]),
        }
        self.buffer.push(type_byte);
        self.plain(head.name)
    }

    #[inline]
    fn compressed(&mut self, string: &[u8]) -> io::Result<()> {
        if string.len() > MAX_BUFFERED_STRING {
            return self.plain(string);
        }
        Writer::new(&mut self.buffer).string(string, &mut self.body.squeezer);
        self.drain_if_full()
    }

    #[inline]
    fn plain(&mut self, string: &[u8]) -> io::Result<()> {
        Writer::new(&mut self.buffer).length(string.len() as u64);
        if string.len() <= BUFFER {
            self.buffer.extend_from_slice(string);
            return Ok(());
        }
        self.drain()?;
        string.chunks(BUFFER).try_for_each(|piece| self.emit(piece))
    }

    #[inline]
    fn drain_if_full(&mut self) -> io::Result<()> {
        if self.buffer.len() < BUFFER { Ok(()) } else { self.drain() }
    }

    #[inline(never)]
    fn drain(&mut self) -> io::Result<()> {
        let buffer = std::mem::take(&mut self.buffer);
        self.emit(&buffer)?;
        self.buffer = buffer;
        self.buffer.clear();
        Ok(())
    }

    fn emit(&mut self, bytes: &[u8]) -> io::Result<()> {
        if let Some(digest) = &mut self.digest {
            digest.update(bytes);
        }
        self.written += bytes.len() as u64;
        self.out.write_all(bytes)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const HEAD: KeyHead<'_> =
        KeyHead { name: b"k", deadline: None, is_lease: false, is_blessed: false, usage: KeyUsage::Unknown };

    fn file(has_checksum: bool, fill: impl FnOnce(&mut FileWriter<&mut Vec<u8>>) -> io::Result<()>) -> Vec<u8> {
        let mut bytes = Vec::new();
        let mut writer =
            FileWriter::new(&mut bytes, FileOptions { compresses: true, has_checksum, version: 11 }).unwrap();
        let header = fill(&mut writer).and_then(|()| writer.finish()).unwrap().unwrap_or_default();
        bytes[..header.len()].copy_from_slice(&header);
        bytes
    }

    #[test]
    fn a_lease_is_marked_before_all_else_of_its_key() {
        let head = KeyHead { deadline: Some(7), is_lease: true, usage: KeyUsage::Frequency(5), ..HEAD };
        let expected =
            b"REDIS0011\xfa\x0eplimsoll-lease\x011\xfc\x07\0\0\0\0\0\0\0\xf9\x05\0\x01k\x01v\xff\0\0\0\0\0\0\0\0";
        assert_eq!(file(false, |writer| writer.string(head, b"v")), expected);
    }

    #[test]
    fn the_checksum_covers_a_version_that_rose_at_the_end() {
        let bytes = file(true, |writer| {
            writer.string(HEAD, &vec![b'x'; 3 * MAX_BUFFERED_STRING])?;
            writer.collection(HEAD, Shape::Hash { len: 1, deadlines: true })?;
            writer.push(Item::Field { name: b"f", value: b"v", deadline: Some(9) })
        });
        let (summed, sum) = bytes.split_last_chunk().unwrap();
        assert!(summed.starts_with(b"REDIS0012"));
        assert_eq!(u64::from_le_bytes(*sum), crc_fast::checksum(CrcAlgorithm::Crc64Redis, summed));
    }
}
