//! A key and its value, as callers of the store see them.

use std::sync::Arc;

use collections::{Contents, Kind, Paged};
use pages::{Address, Blob, Text};
use slab::Slab;

use crate::compression::{Compressed, Inflater};
use crate::entry::{self, Layout, Lifetime};
use crate::recency::Stamp;
use crate::time::UnixMillis;

/// What entries refer to by number.
#[derive(Default)]
pub(crate) struct Outside {
    pub blobs: Slab<Arc<Blob>>,
    pub paged: Slab<Paged>,
}

#[derive(Clone, Copy)]
pub enum Value<'a> {
    String(Text<'a>),
    Compressed(Compressed<'a>),
    Collection(Contents<'a>),
}

/// What a key is set to.
#[derive(Clone, Copy)]
pub struct Record<'a> {
    pub value: Value<'a>,
    pub lifetime: Lifetime,
    pub stamp: Stamp,
    /// Whether the string has been changed in place, which `OBJECT ENCODING` tells.
    pub edited: bool,
}

/// A stored key.
#[derive(Clone, Copy)]
pub struct Entry<'a> {
    pub(crate) block: &'a [u8],
    pub(crate) outside: &'a Outside,
}

impl<'a> Entry<'a> {
    #[inline(always)]
    fn part(self, start: usize, end: usize, in_blob: bool) -> Text<'a> {
        let bytes = &self.block[start..end];
        if in_blob { Text::Blob(&self.outside.blobs[number(bytes)]) } else { Text::Bytes(bytes) }
    }

    #[inline(always)]
    fn stored_key(self) -> Text<'a> {
        let layout = Layout::read(self.block);
        self.part(layout.key, layout.value, layout.key_in_blob())
    }

    #[inline(always)]
    pub fn key(self) -> &'a [u8] {
        self.stored_key().bytes()
    }

    /// `None` for a string.
    #[inline(always)]
    pub fn kind(self) -> Option<Kind> {
        Layout::read(self.block).kind()
    }

    /// Its string as it was written.
    #[inline(always)]
    pub fn string(self, inflater: &'a mut Inflater) -> Option<Text<'a>> {
        #[cold]
        #[inline(never)]
        fn inflated<'a>(block: &[u8], outside: &Outside, inflater: &'a mut Inflater) -> Option<&'a [u8]> {
            Some(inflater.inflate(Entry { block, outside }.compressed()?))
        }
        match self.plain_string() {
            None => inflated(self.block, self.outside, inflater).map(Text::Bytes),
            plain => plain,
        }
    }

    #[inline(always)]
    pub fn string_len(self) -> Option<usize> {
        self.plain_string().map(|text| text.len()).or_else(|| self.compressed().map(Compressed::original_len))
    }

    /// Its string, if that is large and not compressed.
    #[inline]
    pub fn blob(self) -> Option<&'a Arc<Blob>> {
        if let Some(Text::Blob(blob)) = self.plain_string() { Some(blob) } else { None }
    }

    #[inline(always)]
    pub(crate) fn plain_string(self) -> Option<Text<'a>> {
        let layout = Layout::read(self.block);
        layout.is_plain_string().then(|| self.stored_string(layout))
    }

    #[inline]
    pub fn compressed(self) -> Option<Compressed<'a>> {
        let layout = Layout::read(self.block);
        layout.is_compressed().then(|| Compressed(self.stored_string(layout).bytes()))
    }

    #[inline(always)]
    fn stored_string(self, layout: Layout) -> Text<'a> {
        self.part(layout.value, layout.end, layout.value_is_outside())
    }

    #[inline(always)]
    pub fn collection(self) -> Option<Contents<'a>> {
        let layout = Layout::read(self.block);
        let (kind, bytes) = (layout.kind()?, &self.block[layout.value..layout.end]);
        let paged = || Contents::Paged(&self.outside.paged[number(bytes)]);
        Some(if layout.value_is_outside() { paged() } else { Contents::Packed(kind, bytes) })
    }

    #[inline]
    pub fn value(self) -> Value<'a> {
        let other = || self.collection().map(Value::Collection).or_else(|| self.compressed().map(Value::Compressed));
        self.plain_string().map(Value::String).or_else(other).expect("it is one of the three")
    }

    /// When its collection needs tending.
    #[inline(always)]
    pub fn due(self) -> Option<UnixMillis> {
        self.collection()?.due().map(UnixMillis)
    }

    #[inline(always)]
    pub fn deadline(self) -> Option<UnixMillis> {
        entry::deadline(self.block)
    }

    #[inline(always)]
    pub fn is_dead(self, now: UnixMillis) -> bool {
        self.deadline().is_some_and(|deadline| deadline < now)
    }

    #[inline(always)]
    pub fn lifetime(self) -> Lifetime {
        Lifetime { deadline: self.deadline(), lease: entry::lease(self.block) }
    }

    #[inline(always)]
    pub fn stamp(self) -> Stamp {
        entry::stamp(self.block)
    }

    /// The block that follows it in the heap, which removing it will read.
    #[inline(always)]
    pub fn neighbour(self) -> Address {
        Address::of(self.block.as_ptr().wrapping_add(Layout::read(self.block).size()))
    }

    pub fn is_edited(self) -> bool {
        entry::is_edited(self.block)
    }

    /// The bytes that it takes outside the table.
    #[inline(always)]
    pub fn memory(self) -> usize {
        let layout = Layout::read(self.block);
        layout.size() + if layout.key_in_blob() || layout.value_is_outside() { self.outside_memory() } else { 0 }
    }

    /// A tag and a handle.
    pub(crate) const LANE: usize = 1 + size_of::<crate::heap::Handle>();

    /// Its memory with its lane in the table.
    #[inline]
    pub fn footprint(self) -> usize {
        self.memory() + Self::LANE
    }

    fn outside_memory(self) -> usize {
        let of_blob = |text| if let Text::Blob(blob) = text { blob.memory() } else { 0 };
        let of_value = match self.collection() {
            Some(Contents::Paged(paged)) => paged.memory(),
            Some(Contents::Packed(..)) => 0,
            None => of_blob(self.stored_string(Layout::read(self.block))),
        };
        of_blob(self.stored_key()) + of_value
    }
}

#[inline]
pub(crate) fn number(bytes: &[u8]) -> usize {
    u32::from_le_bytes(*bytes.first_chunk().expect("the number of something outside")) as usize
}
