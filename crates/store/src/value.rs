//! A key and its value, as callers of the store see them.

use std::sync::Arc;

use collections::{Contents, Kind, Paged};
use pages::{Address, Blob, Text};
use slab::Slab;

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

    #[inline(always)]
    pub fn string(self) -> Option<Text<'a>> {
        let layout = Layout::read(self.block);
        layout.is_string().then(|| self.part(layout.value, layout.end, layout.value_is_outside()))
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
        self.string().map_or_else(|| Value::Collection(self.collection().expect("it is no string")), Value::String)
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

    /// The same with its lane in the table.
    #[inline]
    pub fn footprint(self) -> usize {
        self.memory() + 1 + size_of::<crate::heap::Handle>()
    }

    fn outside_memory(self) -> usize {
        let outside = |part| match part {
            Value::String(Text::Blob(blob)) => blob.memory(),
            Value::Collection(Contents::Paged(paged)) => paged.memory(),
            _ => 0,
        };
        outside(Value::String(self.stored_key())) + outside(self.value())
    }
}

#[inline]
pub(crate) fn number(bytes: &[u8]) -> usize {
    u32::from_le_bytes(*bytes.first_chunk().expect("the number of something outside")) as usize
}
