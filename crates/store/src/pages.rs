//! Memory straight from the kernel, so that what is resident is known and what is freed can be given back.
//!
//! Address space costs nothing, so every span is a power of two of it and only the pages in use are ever touched.

#![allow(unsafe_code)]

use std::alloc::{self, Layout};
use std::ops::{Deref, DerefMut};
use std::ptr::{self, NonNull};
use std::slice;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicIsize, AtomicUsize};

use parking_lot::Mutex;
use rustix::mm::{self, Advice, MapFlags, ProtFlags};
use rustix::param::page_size;

/// Address space is mapped in steps of this size, which keeps the number of mappings low.
const REGION: usize = 16 << 20;
/// The most that one call gives back to the kernel, which takes it about a fifth of a millisecond.
const PURGE_STEP: usize = 1 << 20;
pub(crate) const CACHE_LINE: usize = 64;

/// Asks the processor to fetch the cache line that holds `value`.
#[inline(always)]
pub(crate) fn prefetch<T>(value: &T) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: SSE is part of x86-64, and a prefetch has no effect that a program can see.
    unsafe {
        std::arch::x86_64::_mm_prefetch(ptr::from_ref(value).cast(), std::arch::x86_64::_MM_HINT_T0);
    }
    #[cfg(target_arch = "aarch64")]
    // SAFETY: A prefetch has no effect that a program can see.
    unsafe {
        std::arch::asm!("prfm pldl1keep, [{}]", in(reg) ptr::from_ref(value), options(nostack, readonly, preserves_flags));
    }
}

/// A range of address space that belongs to whoever holds this value.
struct Extent {
    start: NonNull<u8>,
    capacity: usize,
    /// How much, from the start, may have been touched.
    resident: usize,
}

// SAFETY: An extent is the only way to its memory, like a `Box<[u8]>`.
unsafe impl Send for Extent {}
// SAFETY: As above: a shared extent only lends its memory for reading.
unsafe impl Sync for Extent {}

impl Extent {
    fn map(capacity: usize) -> Extent {
        let (access, flags) = (ProtFlags::READ | ProtFlags::WRITE, MapFlags::PRIVATE | MapFlags::NORESERVE);
        // SAFETY: The kernel picks an address that nothing else uses.
        let mapped = unsafe { mm::mmap_anonymous(ptr::null_mut(), capacity, access, flags) };
        let start = mapped.ok().and_then(|start| NonNull::new(start.cast::<u8>()));
        let start = start.unwrap_or_else(|| alloc::handle_alloc_error(layout(capacity)));
        // A huge page would make untouched memory resident. A kernel that refuses this advice has no huge pages.
        // SAFETY: The range was just mapped, and this advice leaves its contents alone.
        let _ = unsafe { mm::madvise(start.as_ptr().cast(), capacity, Advice::LinuxNoHugepage) };
        Extent { start, capacity, resident: 0 }
    }

    /// Gives back every page past the first `keep` bytes, and returns how many bytes that was.
    fn trim(&mut self, keep: usize) -> usize {
        let keep = keep.next_multiple_of(page_size());
        let excess = self.resident.saturating_sub(keep);
        if excess > 0 {
            // SAFETY: The range lies in this extent, which is borrowed exclusively. It reads as zeros afterwards.
            let advised = unsafe { mm::madvise(self.start.add(keep).as_ptr().cast(), excess, Advice::LinuxDontNeed) };
            advised.expect("the pages are mapped and not locked");
            self.resident = keep;
        }
        excess
    }
}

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
    regions: Vec<Extent>,
}

impl Free {
    fn class(&mut self, capacity: usize) -> &mut Class {
        let index = capacity.ilog2() as usize;
        if index >= self.classes.len() {
            self.classes.resize_with(index + 1, Class::default);
        }
        &mut self.classes[index]
    }

    fn take(&mut self, capacity: usize) -> Extent {
        let class = self.class(capacity);
        class.dirty.pop().or_else(|| class.clean.pop()).unwrap_or_else(|| {
            let region = Extent::map(capacity.max(REGION));
            // SAFETY: Both sizes are powers of two, so each part lies inside the region.
            let part = |offset| Extent { start: unsafe { region.start.add(offset) }, capacity, resident: 0 };
            let first = part(0);
            self.class(capacity).clean.extend((capacity..region.capacity).step_by(capacity).rev().map(part));
            self.regions.push(region);
            first
        })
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
    dirty: AtomicUsize,
    /// Bytes of blobs that no key holds. Signed, because threads may count one blob's moves out of order.
    pub(crate) unheld: AtomicIsize,
}

impl Pool {
    /// Bytes that may be resident, whether in use or freed.
    #[inline]
    pub fn resident(&self) -> usize {
        self.resident.load(Relaxed)
    }

    /// Bytes that are freed but still resident. Reusing them saves page faults.
    pub fn dirty(&self) -> usize {
        self.dirty.load(Relaxed)
    }

    /// Bytes of large values that only replies still hold.
    #[inline]
    pub fn frozen(&self) -> usize {
        self.unheld.load(Relaxed).max(0) as usize
    }

    /// Gives some freed memory back to the kernel. False means that there was none.
    pub fn purge(&self) -> bool {
        let extent = self.free.lock().classes.iter_mut().rev().find_map(|class| class.dirty.pop());
        let Some(mut extent) = extent else { return false };
        let returned = extent.trim(extent.resident.saturating_sub(PURGE_STEP));
        self.dirty.fetch_sub(returned, Relaxed);
        self.resident.fetch_sub(returned, Relaxed);
        self.free.lock().put(extent);
        true
    }

    /// A span of at least `capacity` bytes, none of them in use yet. Its contents are arbitrary.
    pub(crate) fn reserve(self: &Arc<Self>, capacity: usize) -> Span {
        let extent = self.free.lock().take(capacity.max(page_size()).next_power_of_two());
        self.dirty.fetch_sub(extent.resident, Relaxed);
        Span { extent, pool: self.clone() }
    }

    /// A span of `size` bytes, all set to `byte`. The size is a power of two, and may be less than a page.
    pub(crate) fn filled(self: &Arc<Self>, size: usize, byte: u8) -> Span {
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

impl Drop for Pool {
    fn drop(&mut self) {
        for region in &self.free.get_mut().regions {
            // SAFETY: Every span holds the pool, so none is left to use the region.
            unsafe { mm::munmap(region.start.as_ptr().cast(), region.capacity) }.expect("the region is mapped");
        }
    }
}

/// Bytes that start on a cache line and never move. It dereferences to the part that counts as resident.
pub(crate) struct Span {
    extent: Extent,
    pool: Arc<Pool>,
}

impl Span {
    pub fn capacity(&self) -> usize {
        self.extent.capacity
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
            self.extent.resident = resident;
        }
    }

    /// Gives the pages past the first `len` bytes back to the kernel.
    pub fn trim_to(&mut self, len: usize) {
        if self.extent.capacity >= page_size() {
            self.pool.resident.fetch_sub(self.extent.trim(len), Relaxed);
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
            self.pool.dirty.fetch_add(resident, Relaxed);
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
        assert_eq!((pool.resident(), pool.dirty()), (4 << 20, 4 << 20));
        let again = pool.filled(4 << 20, 2);
        assert_eq!((pool.resident(), pool.dirty()), (4 << 20, 0));
        drop(again);
        while pool.purge() {}
        assert_eq!((pool.resident(), pool.dirty()), (0, 0));
    }
}
