//! Keys on their way from the shards to whoever writes the snapshot.
//!
//! Small ones are copied end to end, so that a worker does little for each. A large value is frozen, not copied.

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use collections::{Collection, Contents, Kind};
use pages::{Blob, Text};
use store::{Compressed, Db, Entry, Lifetime, Stamp, Value};

/// A key as it was at the snapshot's instant.
pub(crate) struct Saved<'a> {
    pub db: Db,
    pub key: &'a [u8],
    pub lifetime: Lifetime,
    pub stamp: Stamp,
    pub value: Value<'a>,
}

enum Stored {
    /// So many bytes that follow the key's.
    Copied(Option<Kind>, u32),
    /// The same for a compressed string.
    Frame(u32),
    Blob(Arc<Blob>),
    Paged(Box<Collection>),
}

struct Head {
    db: Db,
    stamp: Stamp,
    lifetime: Lifetime,
    key_len: usize,
    value: Stored,
}

pub(crate) struct Chunk {
    heads: Vec<Head>,
    bytes: Vec<u8>,
    /// The memory of its frozen values, and the sum of that over all chunks.
    frozen: usize,
    all_frozen: &'static AtomicUsize,
}

impl Drop for Chunk {
    fn drop(&mut self) {
        self.heads.clear();
        self.all_frozen.fetch_sub(self.frozen, Relaxed);
    }
}

impl Chunk {
    pub(super) fn new(all_frozen: &'static AtomicUsize) -> Chunk {
        Chunk { heads: Vec::new(), bytes: Vec::new(), frozen: 0, all_frozen }
    }

    #[inline]
    pub(super) fn frozen(&self) -> usize {
        self.frozen
    }

    /// Bytes in use, without those of frozen values.
    #[inline]
    pub(super) fn size(&self) -> usize {
        self.bytes.len() + self.heads.len() * size_of::<Head>()
    }

    /// An empty one with room for as much as this has.
    pub(super) fn successor(&self) -> Chunk {
        let bytes = self.bytes.len().min(super::MAX_CHUNK);
        let mut next = Chunk::new(self.all_frozen);
        next.heads.reserve(self.heads.len() * 9 / 8);
        next.bytes.reserve(bytes * 9 / 8);
        next
    }

    #[inline]
    pub(super) fn push(&mut self, db: Db, entry: Entry<'_>) {
        let key = entry.key();
        self.bytes.extend_from_slice(key);
        let mut copy = |kind, bytes: &[u8]| {
            self.bytes.extend_from_slice(bytes);
            Stored::Copied(kind, bytes.len() as u32)
        };
        let value = match entry.value() {
            Value::String(Text::Bytes(bytes)) => copy(None, bytes),
            Value::String(Text::Blob(blob)) => Stored::Blob(blob.clone()),
            Value::Compressed(compressed) => {
                self.bytes.extend_from_slice(compressed.frame());
                Stored::Frame(compressed.frame().len() as u32)
            }
            Value::Collection(Contents::Packed(kind, bytes)) => copy(Some(kind), bytes),
            Value::Collection(paged) => Stored::Paged(paged.freeze().into()),
        };
        if !matches!(value, Stored::Copied(..) | Stored::Frame(_)) {
            self.frozen += entry.memory();
            self.all_frozen.fetch_add(entry.memory(), Relaxed);
        }
        self.heads.push(Head { db, stamp: entry.stamp(), lifetime: entry.lifetime(), key_len: key.len(), value });
    }

    pub fn keys(&self) -> impl Iterator<Item = Saved<'_>> {
        let mut rest = &self.bytes[..];
        let mut take = move |len: usize| rest.split_off(..len).expect("it was copied");
        self.heads.iter().map(move |&Head { db, stamp, lifetime, key_len, ref value }| {
            let key = take(key_len);
            let value = match value {
                Stored::Copied(None, len) => Value::String(Text::Bytes(take(*len as usize))),
                Stored::Copied(Some(kind), len) => Value::Collection(Contents::Packed(*kind, take(*len as usize))),
                Stored::Frame(len) => Value::Compressed(Compressed::from_frame(take(*len as usize))),
                Stored::Blob(blob) => Value::String(Text::Blob(blob)),
                Stored::Paged(collection) => Value::Collection(collection.contents()),
            };
            Saved { db, key, lifetime, stamp, value }
        })
    }
}
