//! A shard's entries, read and written by handle: the heap, and the blobs of those too large for it.

use std::sync::Arc;

use slab::Slab;

use crate::entry::{self, Header, Layout, Lease, Lifetime};
use crate::heap::{Handle, Heap};
use crate::recency::Stamp;
use crate::time::UnixMillis;
use pages::Blob;
use pages::{Address, Pool};

/// A longer key or value goes into a blob, where rounding to whole pages wastes a sixteenth of it on average.
const MAX_INLINE: usize = 32 * 1024;

/// A string's bytes.
#[derive(Clone, Copy)]
pub enum Value<'a> {
    Bytes(&'a [u8]),
    /// A large string that can be shared instead of copied.
    Blob(&'a Arc<Blob>),
}

impl<'a> Value<'a> {
    #[inline]
    pub fn bytes(self) -> &'a [u8] {
        match self {
            Value::Bytes(bytes) => bytes,
            Value::Blob(blob) => blob.bytes(),
        }
    }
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
    block: &'a [u8],
    blobs: &'a Slab<Arc<Blob>>,
}

impl<'a> Entry<'a> {
    #[inline(always)]
    fn part(self, start: usize, end: usize, in_blob: bool) -> Value<'a> {
        let bytes = &self.block[start..end];
        if in_blob { Value::Blob(&self.blobs[blob_number(bytes)]) } else { Value::Bytes(bytes) }
    }

    #[inline(always)]
    fn stored_key(self) -> Value<'a> {
        let layout = Layout::read(self.block);
        self.part(layout.key, layout.value, layout.key_in_blob())
    }

    #[inline(always)]
    pub fn key(self) -> &'a [u8] {
        self.stored_key().bytes()
    }

    #[inline(always)]
    pub fn value(self) -> Value<'a> {
        let layout = Layout::read(self.block);
        self.part(layout.value, layout.end, layout.value_in_blob())
    }

    #[inline(always)]
    pub fn bytes(self) -> &'a [u8] {
        self.value().bytes()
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
        layout.size() + if layout.key_in_blob() || layout.value_in_blob() { self.blob_memory() } else { 0 }
    }

    fn blob_memory(self) -> usize {
        let outside = |part| if let Value::Blob(blob) = part { blob.memory() } else { 0 };
        outside(self.stored_key()) + outside(self.value())
    }
}

#[inline]
fn blob_number(bytes: &[u8]) -> usize {
    u32::from_le_bytes(*bytes.first_chunk().expect("a blob's number")) as usize
}

pub(crate) struct Entries {
    pub heap: Heap,
    pub blobs: Slab<Arc<Blob>>,
    /// What this shard has added to the data account for blobs. Another shard may be the one to take it off again.
    pub blob_bytes: i64,
    pub brief_lease_bytes: i64,
    pub long_lease_bytes: i64,
    /// The memory of entries with a deadline. A large value counts for each that holds it.
    pub volatile_bytes: usize,
}

impl Entries {
    pub fn new(pool: Arc<Pool>) -> Entries {
        Entries {
            heap: Heap::new(pool),
            blobs: Slab::new(),
            blob_bytes: 0,
            brief_lease_bytes: 0,
            long_lease_bytes: 0,
            volatile_bytes: 0,
        }
    }

    #[inline(always)]
    pub fn get(&self, handle: Handle) -> Entry<'_> {
        Entry { block: self.heap.block(handle), blobs: &self.blobs }
    }

    #[inline(always)]
    pub fn restamp(&mut self, handle: Handle, change: impl FnOnce(Stamp) -> Stamp) -> Entry<'_> {
        let block = self.heap.block_mut(handle);
        entry::set_stamp(block, change(entry::stamp(block)));
        Entry { block, blobs: &self.blobs }
    }

    /// Writes an entry in place of `old`, which has the same key, and in the same block if the size is the same.
    #[inline(always)]
    pub fn put(&mut self, old: Option<Handle>, key: &[u8], record: Record<'_>) -> Handle {
        match record.value {
            Value::Bytes(value) if key.len() <= MAX_INLINE && value.len() <= MAX_INLINE => {
                self.write(old, (key, false), (value, false), record)
            }
            _ => self.put_large(old, key, record),
        }
    }

    fn put_large(&mut self, old: Option<Handle>, key: &[u8], record: Record<'_>) -> Handle {
        let (key_blob, value_blob) = (self.hold_if_large(Value::Bytes(key)), self.hold_if_large(record.value));
        let key = key_blob.as_ref().map_or((key, false), |number| (number, true));
        let value = value_blob.as_ref().map_or((record.value.bytes(), false), |number| (number, true));
        self.write(old, key, value, record)
    }

    #[inline(always)]
    fn write(&mut self, old: Option<Handle>, key: (&[u8], bool), value: (&[u8], bool), record: Record<'_>) -> Handle {
        let ((key, key_in_blob), (value, value_in_blob)) = (key, value);
        let Record { stamp, lifetime, edited, .. } = record;
        let (key_len, value_len) = (key.len(), value.len());
        let header = Header { stamp, lifetime, edited, key_in_blob, value_in_blob, key_len, value_len };
        let layout = header.layout();
        let (handle, has_key) = match old.map(|old| (old, self.forget(old))) {
            Some((old, was)) if was.size() == layout.size() => (old, was.key == layout.key && !key_in_blob),
            Some((old, was)) => {
                self.heap.free(old, was.size());
                (self.heap.allocate(layout.size()), false)
            }
            None => (self.heap.allocate(layout.size()), false),
        };
        let block = self.heap.block_mut(handle);
        header.write(layout, block);
        if !has_key {
            block[layout.key..layout.value].copy_from_slice(key);
        }
        block[layout.value..layout.end].copy_from_slice(value);
        self.count(handle, lifetime, 1);
        handle
    }

    #[inline]
    pub fn remove(&mut self, handle: Handle) {
        let layout = self.forget(handle);
        self.heap.free(handle, layout.size());
    }

    /// Lets go of all that an entry holds but its block.
    #[inline(always)]
    fn forget(&mut self, handle: Handle) -> Layout {
        let layout = Layout::read(self.heap.block(handle));
        self.count(handle, self.get(handle).lifetime(), -1);
        if layout.key_in_blob() {
            self.release(handle, layout.key);
        }
        if layout.value_in_blob() {
            self.release(handle, layout.value);
        }
        layout
    }

    pub fn set_lifetime(&mut self, handle: Handle, lifetime: Lifetime) -> Handle {
        self.recounted(handle, |entries| {
            entries.reshape(handle, Header { lifetime, ..Header::read(entries.heap.block(handle)) })
        })
    }

    fn recounted(&mut self, old: Handle, change: impl FnOnce(&mut Entries) -> Handle) -> Handle {
        self.count(old, self.get(old).lifetime(), -1);
        let new = change(self);
        self.count(new, self.get(new).lifetime(), 1);
        new
    }

    /// Pads the value with zeros to `len` bytes if it is shorter, and makes it this key's alone, for [`Self::value_mut`].
    pub fn prepare_edit(&mut self, handle: Handle, len: usize) -> Handle {
        self.recounted(handle, |entries| entries.grow_alone(handle, len))
    }

    fn grow_alone(&mut self, handle: Handle, len: usize) -> Handle {
        let header = Header { edited: true, ..Header::read(self.heap.block(handle)) };
        let len = len.max(self.get(handle).bytes().len());
        if len <= MAX_INLINE {
            return self.reshape(handle, Header { value_len: len, ..header });
        }
        let blob = if header.value_in_blob {
            let mut blob = self.release(handle, Layout::read(self.heap.block(handle)).value);
            match Blob::alone(&mut blob).filter(|alone| alone.can_grow_to(len)) {
                Some(alone) => alone.append(&[], len),
                None => blob = Arc::new(Blob::new(self.heap.pool(), blob.bytes(), len)),
            }
            blob
        } else {
            Arc::new(Blob::new(self.heap.pool(), self.get(handle).bytes(), len))
        };
        let number = self.hold(blob);
        let header = Header { value_in_blob: true, value_len: number.len(), ..header };
        let (handle, layout) = (self.reshape(handle, header), header.layout());
        self.heap.block_mut(handle)[layout.value..layout.end].copy_from_slice(&number);
        handle
    }

    pub fn value_mut(&mut self, handle: Handle) -> &mut [u8] {
        let block = self.heap.block_mut(handle);
        let layout = Layout::read(block);
        let stored = &mut block[layout.value..layout.end];
        if !layout.value_in_blob() {
            return stored;
        }
        Arc::get_mut(&mut self.blobs[blob_number(stored)]).expect("the edit was prepared").bytes_mut()
    }

    /// Gives an entry a new header. It keeps its key and as much of its value as fits; the rest is zeros.
    fn reshape(&mut self, old: Handle, header: Header) -> Handle {
        let (was, layout) = (Layout::read(self.heap.block(old)), header.layout());
        if (was.key, was.end) == (layout.key, layout.end) {
            header.write(layout, self.heap.block_mut(old));
            return old;
        }
        let (new, kept) = (self.heap.allocate(layout.size()), (was.end - was.key).min(layout.end - layout.key));
        self.heap.copy((old, was.key), (new, layout.key), kept);
        let block = self.heap.block_mut(new);
        header.write(layout, block);
        block[layout.key + kept..layout.end].fill(0);
        self.heap.free(old, was.size());
        new
    }

    /// Adds an entry to the totals for its kind of lifetime, or with a negative `sign` takes it off.
    #[inline(always)]
    fn count(&mut self, handle: Handle, lifetime: Lifetime, sign: isize) {
        if lifetime.deadline.is_none() {
            return;
        }
        let bytes = sign * self.get(handle).memory() as isize;
        self.volatile_bytes = self.volatile_bytes.wrapping_add_signed(bytes);
        match lifetime.lease {
            Lease::None => {}
            Lease::Brief => self.brief_lease_bytes += bytes as i64,
            Lease::Long => self.long_lease_bytes += bytes as i64,
        }
    }

    fn hold_if_large(&mut self, value: Value<'_>) -> Option<[u8; 4]> {
        let blob = match value {
            Value::Bytes(bytes) if bytes.len() <= MAX_INLINE => return None,
            Value::Bytes(bytes) => Blob::of(self.heap.pool(), bytes),
            Value::Blob(blob) => blob.clone(),
        };
        Some(self.hold(blob))
    }

    fn hold(&mut self, blob: Arc<Blob>) -> [u8; 4] {
        self.blob_bytes += blob.hold() as i64;
        (self.blobs.insert(blob) as u32).to_le_bytes()
    }

    /// Takes out the blob whose number stands `at` that offset into the entry.
    fn release(&mut self, handle: Handle, at: usize) -> Arc<Blob> {
        let blob = self.blobs.remove(blob_number(&self.heap.block(handle)[at..]));
        self.blob_bytes -= blob.release() as i64;
        blob
    }
}
