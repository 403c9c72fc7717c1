//! Address space from the kernel.

#![allow(unsafe_code)]

use std::ptr::{self, NonNull};

use rustix::mm::{self, Advice, MapFlags, ProtFlags};

use crate::memcheck;

/// A range of address space that belongs to whoever holds this value.
pub(crate) struct Extent {
    pub start: NonNull<u8>,
    pub capacity: usize,
    /// How much, from the start, may have been touched.
    pub resident: usize,
}

// SAFETY: An extent is the only way to its memory, like a `Box<[u8]>`.
unsafe impl Send for Extent {}
// SAFETY: As above: a shared extent only lends its memory for reading.
unsafe impl Sync for Extent {}

impl Extent {
    /// Gives back the pages past `keep`, which is a whole number of pages and less than is resident.
    pub fn trim(&mut self, keep: usize) {
        let (start, len) = (self.start.as_ptr().wrapping_add(keep), self.resident - keep);
        // SAFETY: The range lies in this extent, which is borrowed exclusively. It reads as zeros afterwards.
        unsafe { mm::madvise(start.cast(), len, Advice::LinuxDontNeed) }.expect("the pages are mapped and not locked");
        memcheck::forbid(start, len);
        self.resident = keep;
    }
}

/// A mapping. It must outlive the extents that were cut from it.
pub(crate) struct Region(Extent);

impl Region {
    /// Maps `size` bytes and cuts them into extents of `capacity`, the lowest last. Both sizes
    /// are powers of two.
    pub fn map(size: usize, capacity: usize) -> Option<(Region, Vec<Extent>)> {
        let (access, flags) = (ProtFlags::READ | ProtFlags::WRITE, MapFlags::PRIVATE | MapFlags::NORESERVE);
        // SAFETY: The kernel picks an address that nothing else uses.
        let mapped = unsafe { mm::mmap_anonymous(ptr::null_mut(), size, access, flags) };
        let start = NonNull::new(mapped.ok()?.cast::<u8>())?;
        // A huge page would make untouched memory resident. A kernel that refuses this advice has no huge pages.
        // SAFETY: The range was just mapped, and this advice leaves its contents alone.
        let _ = unsafe { mm::madvise(start.as_ptr().cast(), size, Advice::LinuxNoHugepage) };
        memcheck::forbid(start.as_ptr(), size);

        // SAFETY: Each part lies inside the mapping.
        let part = |offset| Extent { start: unsafe { start.add(offset) }, capacity, resident: 0 };
        let parts = (0..size).step_by(capacity).rev().map(part).collect();
        Some((Region(Extent { start, capacity: size, resident: 0 }), parts))
    }
}

impl Drop for Region {
    fn drop(&mut self) {
        // SAFETY: Regions are dropped with the pool, which every span holds, so none is left to use this one.
        unsafe { mm::munmap(self.0.start.as_ptr().cast(), self.0.capacity) }.expect("the region is mapped");
    }
}
