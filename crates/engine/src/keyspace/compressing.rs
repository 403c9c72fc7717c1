//! Strings under the rule `compress`.
//!
//! A string is compressed when it is written whole, and stored plain again once part of it is changed. Readers need know
//! nothing of it, as an entry shows its string only to one who brings an inflater.

use std::mem;

use pages::Text;
use store::{Compressor, Entry, Inflater, Record, Value};

use super::{Keyspace, Slot};

impl Keyspace {
    /// Whether a string of this length is to be compressed under this name, should that pay.
    #[inline(always)]
    pub(super) fn compresses(&mut self, name: &[u8], len: usize) -> bool {
        self.books.matcher.governs && Compressor::LENGTHS.contains(&len) && self.terms(name).compresses
    }

    /// Shows `store` a string in the form in which it takes least room.
    #[inline(never)]
    pub(super) fn with_compressed<T>(&mut self, string: &[u8], store: impl FnOnce(&mut Keyspace, Value<'_>) -> T) -> T {
        let mut compressor = mem::take(&mut self.compressor);
        let result =
            store(self, compressor.compress(string).map_or(Value::String(Text::Bytes(string)), Value::Compressed));
        self.compressor = compressor;
        result
    }

    /// Lends this worker's inflater, for work on entries that are borrowed from the keyspace.
    pub fn with_inflater<T>(&mut self, work: impl FnOnce(&mut Keyspace, &mut Inflater) -> T) -> T {
        let mut inflater = mem::take(&mut self.inflater);
        let result = work(self, &mut inflater);
        self.inflater = inflater;
        result
    }
}

impl Slot<'_, '_> {
    /// Does as [`Self::write`] for a string that is to be compressed.
    #[inline(always)]
    pub(super) fn write_compressed(&mut self, record: &Record<'_>, string: &[u8]) {
        // Lending copies lets the common case keep the slot in registers.
        let Slot { db, key, shard, place, .. } = *self;
        let record = *record;
        self.place = self.keys.with_compressed(string, move |keys, value| {
            let len = if let Value::Compressed(compressed) = value { compressed.frame().len() } else { string.len() };
            let mut slot = Slot { keys, db, key, shard, place };
            slot.write(&Record { value, ..record }, len);
            slot.place
        });
    }

    /// Stores the key's string plain, if it is compressed. That is no change to the data.
    #[inline(always)]
    pub(super) fn store_plain(&mut self) {
        #[cold]
        fn inflate(slot: &mut Slot<'_, '_>) {
            let entry = slot.entry().expect("it is compressed");
            let (lifetime, stamp, edited) = (entry.lifetime(), entry.stamp(), entry.is_edited());
            let string = slot.string().ok().flatten().expect("it is a string").to_vec();
            slot.write(&Record { value: Value::String(Text::Bytes(&string)), lifetime, stamp, edited }, 0);
        }
        if self.entry().and_then(Entry::compressed).is_some() {
            inflate(self);
        }
    }
}
