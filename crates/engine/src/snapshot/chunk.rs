//! Keys on their way from the shards to whoever writes the snapshot.
//!
//! Small ones are copied end to end, so that a worker does little for each. A large value is frozen, not copied.

use std::sync::Arc;

use collections::{Collection, Contents, Kind};
use pages::{Blob, Text};
use store::{Db, Entry, Lifetime, Stamp, Value};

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

#[derive(Default)]
pub(crate) struct Chunk {
    heads: Vec<Head>,
    bytes: Vec<u8>,
}

impl Chunk {
    /// Bytes in use, without those of frozen values.
    #[inline]
    pub(super) fn size(&self) -> usize {
        self.bytes.len() + self.heads.len() * size_of::<Head>()
    }

    /// An empty one with room for as much as this has.
    pub(super) fn successor(&self) -> Chunk {
        let bytes = self.bytes.len().min(super::MAX_CHUNK);
        Chunk { heads: Vec::with_capacity(self.heads.len() * 9 / 8), bytes: Vec::with_capacity(bytes * 9 / 8) }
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
            Value::Collection(Contents::Packed(kind, bytes)) => copy(Some(kind), bytes),
            Value::Collection(paged) => Stored::Paged(paged.freeze().into()),
        };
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
                Stored::Blob(blob) => Value::String(Text::Blob(blob)),
                Stored::Paged(collection) => Value::Collection(collection.contents()),
            };
            Saved { db, key, lifetime, stamp, value }
        })
    }
}
