//! Memory straight from the kernel, so that what is resident is known and what is freed can be given back.
//!
//! Address space costs nothing, so every span is a power of two of it and only the pages in use are ever touched.

#![allow(unsafe_code)]

use std::alloc::{self, Layout};
use std::collections::HashMap;
use std::ops::{Deref, DerefMut};
use std::ptr::NonNull;
use std::slice;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicIsize, AtomicUsize};
use std::sync::{Arc, Weak};

use parking_lot::Mutex;
use rustix::param::page_size;

use crate::arena::Arenas;
use crate::blob::Blob;
use crate::extent::{Extent, Region};
use crate::fetch::CACHE_LINE;
use crate::memcheck;
use crate::page::Garbage;

/// Address space is mapped in steps of this size, which keeps the number of mappings low.
const REGION: usize = 16 << 20;
/// The most that one call gives back to the kernel, which takes it about a fifth of a millisecond.
const PURGE_STEP: usize = 1 << 20;

fn layout(size: usize) -> Layout {
    Layout::from_size_align(size, CACHE_LINE).expect("a size that fits the address space")
}

/// The free extents of one capacity.
#[derive(Default)]
struct Class {
    dirty: Vec<Extent>,
    clean: Vec<Extent>,
}

#[derive(Default)]
struct Free {
    /// Indexed by the logarithm of the capacity.
    classes: Vec<Class>,
    regions: Vec<Region>,
}

impl Free {
    fn class(&mut self, capacity: usize) -> &mut Class {
        let index = capacity.ilog2() as usize;
        if index >= self.classes.len() {
            self.classes.resize_with(index + 1, Class::default);
        }
        &mut self.classes[index]
    }

    /// One for `wanted` bytes, of which the first `written` are about to be written.
    fn take(&mut self, wanted: usize, written: usize) -> Option<Extent> {
        let capacity = wanted.max(page_size()).checked_next_power_of_two()?;
        let class = self.class(capacity);
        // Trimming or clearing more than this would take too long.
        let is_near = |extent: &mut Extent| extent.resident <= written + 8 * PURGE_STEP;
        if let Some(extent) = class.dirty.pop_if(is_near).or_else(|| class.clean.pop()) {
            return Some(extent);
        }
        let (region, mut parts) = Region::map(capacity.max(REGION), capacity)?;
        self.regions.push(region);
        self.class(capacity).clean.append(&mut parts);
        self.class(capacity).clean.pop()
    }

    fn put(&mut self, extent: Extent) {
        let class = self.class(extent.capacity);
        if extent.resident > 0 { class.dirty.push(extent) } else { class.clean.push(extent) }
    }
}

/// Where all shards of a keyspace get their memory.
#[derive(Default)]
pub struct Pool {
    free: Mutex<Free>,
    resident: AtomicUsize,
    pub(crate) arenas: Arenas,
    pub(crate) garbage: Garbage,
    /// Bytes of blobs and pages that no key holds. Signed, because threads may count their moves out of order.
    pub(crate) unheld: AtomicIsize,
    /// By address, the blobs that were received from clients.
    pub(crate) received: Mutex<HashMap<usize, Weak<Blob>>>,
}

impl Pool {
    /// Bytes that may be resident, whether in use or freed.
    #[inline]
    pub fn resident(&self) -> usize {
        self.resident.load(Relaxed)
    }

    /// Bytes of large values that only clients hold: those being received, and those sent after their key let go.
    #[inline]
    pub fn frozen(&self) -> usize {
        self.unheld.load(Relaxed).max(0) as usize
    }

    /// Gives some freed memory back to the kernel. False means that there was none.
    pub fn purge(&self) -> bool {
        let extent = self.free.lock().classes.iter_mut().rev().find_map(|class| class.dirty.pop());
        let Some(mut extent) = extent else { return false };
        let keep = extent.resident.saturating_sub(PURGE_STEP);
        self.trim(&mut extent, keep);
        self.free.lock().put(extent);
        true
    }

    /// Gives back an extent's pages past the first `keep` bytes.
    fn trim(&self, extent: &mut Extent, keep: usize) {
        let keep = keep.next_multiple_of(page_size());
        let excess = extent.resident.saturating_sub(keep);
        if excess > 0 {
            extent.trim(keep);
            self.resident.fetch_sub(excess, Relaxed);
        }
    }

    /// A span of at least `capacity` bytes, none of them in use yet. Its contents are arbitrary.
    pub fn reserve(self: &Arc<Self>, capacity: usize) -> Span {
        self.reserve_sparse(capacity, capacity)
    }

    /// The same, but not much of it is resident past the first `written` bytes.
    pub(crate) fn reserve_sparse(self: &Arc<Self>, capacity: usize, written: usize) -> Span {
        self.try_reserve(capacity, written).unwrap_or_else(|| alloc::handle_alloc_error(layout(capacity)))
    }

    /// `None` means that the kernel has no address space to give.
    pub(crate) fn try_reserve(self: &Arc<Self>, capacity: usize, written: usize) -> Option<Span> {
        let extent = self.free.lock().take(capacity, written)?;
        memcheck::allow(extent.start.as_ptr(), extent.resident);
        Some(Span { extent, pool: self.clone() })
    }

    /// A span of `size` bytes, all set to `byte`. The size is a power of two, and may be less than a page.
    pub fn filled(self: &Arc<Self>, size: usize, byte: u8) -> Span {
        assert!(size.is_power_of_two());
        let mut span = if size >= page_size() {
            self.reserve(size)
        } else {
            // SAFETY: A power of two is not zero.
            let start = NonNull::new(unsafe { alloc::alloc_zeroed(layout(size)) });
            let start = start.unwrap_or_else(|| alloc::handle_alloc_error(layout(size)));
            self.resident.fetch_add(size, Relaxed);
            Span { extent: Extent { start, capacity: size, resident: size }, pool: self.clone() }
        };
        span.extend_to(size);
        span.fill(byte);
        span
    }
}

/// Bytes that start on a cache line and never move. It dereferences to the part that counts as resident.
pub struct Span {
    extent: Extent,
    pool: Arc<Pool>,
}

impl Span {
    pub fn capacity(&self) -> usize {
        self.extent.capacity
    }

    pub(crate) fn start(&self) -> NonNull<u8> {
        self.extent.start
    }

    /// Its length, for a span whose memory has been lent out and so must not be dereferenced.
    pub(crate) fn resident(&self) -> usize {
        self.extent.resident
    }

    pub fn pool(&self) -> &Arc<Pool> {
        &self.pool
    }

    /// Makes at least the first `len` bytes usable.
    #[inline]
    pub fn extend_to(&mut self, len: usize) {
        if len > self.extent.resident {
            let resident = len.next_multiple_of(page_size());
            assert!(resident <= self.extent.capacity);
            self.pool.resident.fetch_add(resident - self.extent.resident, Relaxed);
            memcheck::allow(self.start().as_ptr().wrapping_add(self.resident()), resident - self.resident());
            self.extent.resident = resident;
        }
    }

    /// Gives the pages past the first `len` bytes back to the kernel.
    pub fn trim_to(&mut self, len: usize) {
        if self.extent.capacity >= page_size() {
            self.pool.trim(&mut self.extent, len);
        }
    }
}

impl Deref for Span {
    type Target = [u8];

    #[inline]
    fn deref(&self) -> &[u8] {
        // SAFETY: The extent is this span's alone and stays allocated as long. Its bytes began as zeros.
        unsafe { slice::from_raw_parts(self.extent.start.as_ptr(), self.extent.resident) }
    }
}

impl DerefMut for Span {
    #[inline]
    fn deref_mut(&mut self) -> &mut [u8] {
        // SAFETY: As for `deref`, and the span is borrowed exclusively.
        unsafe { slice::from_raw_parts_mut(self.extent.start.as_ptr(), self.extent.resident) }
    }
}

impl Drop for Span {
    fn drop(&mut self) {
        let Extent { start, capacity, resident } = self.extent;
        if capacity >= page_size() {
            memcheck::forbid(start.as_ptr(), resident);
            self.pool.free.lock().put(Extent { start, capacity, resident });
        } else {
            self.pool.resident.fetch_sub(resident, Relaxed);
            // SAFETY: Only `filled` makes a span of less than a page, and it allocates with this layout.
            unsafe { alloc::dealloc(start.as_ptr(), layout(capacity)) };
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_pages_in_use_count() {
        let pool = Arc::new(Pool::default());
        let mut span = pool.reserve(1 << 30);
        span.extend_to(3 * page_size() + 1);
        span.fill(7);
        assert_eq!(pool.resident(), 4 * page_size());
        span.trim_to(1);
        assert_eq!(pool.resident(), page_size());
        span.extend_to(2 * page_size());
        assert_eq!((span[page_size() - 1], span[page_size()]), (7, 0));
    }

    #[test]
    fn freed_memory_is_reused_until_it_is_purged() {
        let pool = Arc::new(Pool::default());
        drop((pool.filled(4 << 20, 1), pool.filled(64, 1)));
        assert_eq!(pool.resident(), 4 << 20);
        let again = pool.filled(4 << 20, 2);
        assert_eq!(pool.resident(), 4 << 20);
        drop(again);
        while pool.purge() {}
        assert_eq!(pool.resident(), 0);
    }
}
