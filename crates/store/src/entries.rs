//! A shard's entries, read and written by handle: the heap, and the values that lie outside it.

use std::sync::Arc;

use collections::{Contents, Kind, Paged};
use pages::{Blob, MAX_UNSHARED, Pool, Text};

use crate::compression::Compressed;
use crate::entry::{self, Header, Layout, Lease, Lifetime};
use crate::heap::{Handle, Heap};
use crate::recency::Stamp;
use crate::value::{Entry, Outside, Record, Value, number};

pub(crate) struct Entries {
    pub heap: Heap,
    pub outside: Outside,
    /// What this shard has added to the data account for values outside, but for their pages. Another shard may be the
    /// one to take a blob off again.
    pub outside_bytes: i64,
    /// The memory of the values outside, with their pages, as if no other key shared any of it.
    pub outside_in_full: i64,
    pub brief_lease_bytes: i64,
    pub long_lease_bytes: i64,
    /// The memory of entries that have a deadline and are not blessed. A large value counts for each that holds it.
    pub volatile_bytes: usize,
    /// The same for those that are blessed.
    pub blessed_bytes: usize,
    /// [`entry::EPOCH`] or zero, as in entries that are new or have been saved.
    pub epoch: u8,
}

impl Entries {
    pub fn new(pool: Arc<Pool>) -> Entries {
        Entries {
            heap: Heap::new(pool),
            outside: Outside::default(),
            outside_bytes: 0,
            outside_in_full: 0,
            brief_lease_bytes: 0,
            long_lease_bytes: 0,
            volatile_bytes: 0,
            blessed_bytes: 0,
            epoch: 0,
        }
    }

    #[inline(always)]
    pub fn get(&self, handle: Handle) -> Entry<'_> {
        Entry { block: self.heap.block(handle), outside: &self.outside }
    }

    #[inline(always)]
    pub fn restamp(&mut self, handle: Handle, change: impl FnOnce(Stamp) -> Stamp) -> Entry<'_> {
        let block = self.heap.block_mut(handle);
        entry::set_stamp(block, change(entry::stamp(block)));
        Entry { block, outside: &self.outside }
    }

    #[inline(always)]
    pub fn is_unsaved(&self, entry: Entry<'_>) -> bool {
        entry.block[0] & entry::EPOCH != self.epoch
    }

    #[inline(always)]
    pub fn mark_saved(&mut self, handle: Handle) {
        let flags = &mut self.heap.block_mut(handle)[0];
        *flags = *flags & !entry::EPOCH | self.epoch;
    }

    /// Writes an entry in place of `old`, which has the same key, and in the same block if the size is the same.
    #[inline(always)]
    pub fn put(&mut self, old: Option<Handle>, key: &[u8], record: &Record<'_>) -> Handle {
        match record.value {
            Value::String(Text::Bytes(value)) if key.len() <= MAX_UNSHARED && value.len() <= MAX_UNSHARED => {
                self.write(old, (key, false), (value, false), (None, false), record)
            }
            _ => self.put_other(old, key, record),
        }
    }

    fn put_other(&mut self, old: Option<Handle>, key: &[u8], record: &Record<'_>) -> Handle {
        let key_blob = self.hold_if_large(Text::Bytes(key));
        let (kind, bytes, held) = match record.value {
            Value::String(text) => (None, text.bytes(), self.hold_if_large(text)),
            Value::Compressed(Compressed(frame)) => (None, frame, self.hold_if_large(Text::Bytes(frame))),
            Value::Collection(Contents::Packed(kind, bytes)) => (Some(kind), bytes, None),
            Value::Collection(Contents::Paged(paged)) => {
                self.outside_bytes += size_of::<Paged>() as i64;
                self.outside_in_full += paged.memory() as i64;
                (Some(paged.kind()), &[][..], Some((self.outside.paged.insert(paged.clone()) as u32).to_le_bytes()))
            }
        };
        let key = key_blob.as_ref().map_or((key, false), |number| (number, true));
        let form = (kind, matches!(record.value, Value::Compressed(_)));
        self.write(old, key, held.as_ref().map_or((bytes, false), |number| (number, true)), form, record)
    }

    fn string(&self, handle: Handle) -> &[u8] {
        self.get(handle).plain_string().expect("only plain strings are edited in place").bytes()
    }

    /// The entry must hold a paged collection.
    #[inline(always)]
    pub fn change_paged<T>(&mut self, handle: Handle, change: impl FnOnce(&mut Paged) -> T) -> T {
        let block = self.heap.block(handle);
        let paged = &mut self.outside.paged[number(&block[Layout::read(block).value..])];
        let lifetime = Lifetime { deadline: entry::deadline(block), lease: entry::lease(block) };
        let before = paged.memory();
        let result = change(paged);
        let growth = paged.memory() as isize - before as isize;
        self.outside_in_full += growth as i64;
        if !lifetime.is_plain() {
            let total = if lifetime.is_blessed() { &mut self.blessed_bytes } else { &mut self.volatile_bytes };
            *total = total.wrapping_add_signed(growth);
        }
        result
    }

    #[inline(always)]
    fn write(
        &mut self,
        old: Option<Handle>,
        key: (&[u8], bool),
        value: (&[u8], bool),
        (kind, is_compressed): (Option<Kind>, bool),
        record: &Record<'_>,
    ) -> Handle {
        let ((key, key_in_blob), (value, value_is_outside)) = (key, value);
        let &Record { stamp, lifetime, edited, .. } = record;
        let (key_len, value_len) = (key.len(), value.len());
        let header =
            Header { stamp, lifetime, edited, kind, is_compressed, key_in_blob, value_is_outside, key_len, value_len };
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
        header.write(layout, self.epoch, block);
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
        if layout.value_is_outside() {
            self.release_value(handle, layout);
        }
        layout
    }

    fn release_value(&mut self, handle: Handle, layout: Layout) {
        if layout.kind().is_none() {
            return drop(self.release(handle, layout.value));
        }
        let paged = &mut self.outside.paged;
        self.outside_in_full -= paged.remove(number(&self.heap.block(handle)[layout.value..])).memory() as i64;
        self.outside_bytes -= size_of::<Paged>() as i64;
        if paged.is_empty() && paged.capacity() > 64 {
            *paged = Default::default();
        }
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
        let len = len.max(self.string(handle).len());
        if len <= MAX_UNSHARED {
            return self.reshape(handle, Header { value_len: len, ..header });
        }
        let blob = if header.value_is_outside {
            let mut blob = self.release(handle, Layout::read(self.heap.block(handle)).value);
            match Blob::alone(&mut blob).filter(|alone| len <= alone.capacity()) {
                Some(alone) => alone.append(&[], len),
                None => blob = Arc::new(Blob::new(self.heap.pool(), blob.bytes(), len)),
            }
            blob
        } else {
            Arc::new(Blob::new(self.heap.pool(), self.string(handle), len))
        };
        let held = self.hold(blob);
        let header = Header { value_is_outside: true, value_len: held.len(), ..header };
        let (handle, layout) = (self.reshape(handle, header), header.layout());
        self.heap.block_mut(handle)[layout.value..layout.end].copy_from_slice(&held);
        handle
    }

    pub fn value_mut(&mut self, handle: Handle) -> &mut [u8] {
        let block = self.heap.block_mut(handle);
        let layout = Layout::read(block);
        let stored = &mut block[layout.value..layout.end];
        if !layout.value_is_outside() {
            return stored;
        }
        Arc::get_mut(&mut self.outside.blobs[number(stored)]).expect("the edit was prepared").bytes_mut()
    }

    /// Gives an entry a new header. It keeps its key and as much of its value as fits; the rest is zeros.
    fn reshape(&mut self, old: Handle, header: Header) -> Handle {
        let (was, layout) = (Layout::read(self.heap.block(old)), header.layout());
        if (was.key, was.end) == (layout.key, layout.end) {
            header.write(layout, self.epoch, self.heap.block_mut(old));
            return old;
        }
        let (new, kept) = (self.heap.allocate(layout.size()), (was.end - was.key).min(layout.end - layout.key));
        self.heap.copy((old, was.key), (new, layout.key), kept);
        let block = self.heap.block_mut(new);
        header.write(layout, self.epoch, block);
        block[layout.key + kept..layout.end].fill(0);
        self.heap.free(old, was.size());
        new
    }

    /// Adds an entry to the totals for its kind of lifetime, or with a negative `sign` takes it off.
    #[inline(always)]
    fn count(&mut self, handle: Handle, lifetime: Lifetime, sign: isize) {
        if lifetime.is_plain() {
            return;
        }
        let bytes = sign * self.get(handle).memory() as isize;
        let total = if lifetime.is_blessed() { &mut self.blessed_bytes } else { &mut self.volatile_bytes };
        *total = total.wrapping_add_signed(bytes);
        match lifetime.lease {
            Lease::None | Lease::Blessed => {}
            Lease::Brief => self.brief_lease_bytes += bytes as i64,
            Lease::Long => self.long_lease_bytes += bytes as i64,
        }
    }

    fn hold_if_large(&mut self, value: Text<'_>) -> Option<[u8; 4]> {
        let blob = match value {
            Text::Bytes(bytes) if bytes.len() <= MAX_UNSHARED => return None,
            Text::Bytes(bytes) => Blob::of(self.heap.pool(), bytes),
            Text::Blob(blob) => blob.clone(),
        };
        Some(self.hold(blob))
    }

    fn hold(&mut self, blob: Arc<Blob>) -> [u8; 4] {
        self.outside_bytes += blob.hold() as i64;
        self.outside_in_full += blob.memory() as i64;
        (self.outside.blobs.insert(blob) as u32).to_le_bytes()
    }

    /// Takes out the blob whose number stands `at` that offset into the entry.
    fn release(&mut self, handle: Handle, at: usize) -> Arc<Blob> {
        let blob = self.outside.blobs.remove(number(&self.heap.block(handle)[at..]));
        self.outside_bytes -= blob.release() as i64;
        self.outside_in_full -= blob.memory() as i64;
        blob
    }
}
