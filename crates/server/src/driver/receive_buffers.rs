//! The buffers that io_uring receives into. All of a worker's sockets share them, so an idle one holds none.

#![allow(unsafe_code)]

use std::io;
use std::sync::atomic::AtomicU16;
use std::sync::atomic::Ordering::Release;

use io_uring::IoUring;
use io_uring::types::BufRingEntry;
use rustix::mm::{self, MapFlags, ProtFlags};

pub const GROUP: u16 = 0;
pub const COUNT: u16 = 64;
/// One cache line past a power of two, so that the buffers' first lines do not compete for one set of the cache.
const SIZE: usize = 16 * 1024 + 64;
/// Room for the ring, which comes first.
const RING: usize = 4096;

/// Its memory is never unmapped, since the kernel tears a ring down some time after it is closed.
pub struct ReceiveBuffers {
    memory: *mut u8,
    tail: u16,
}

impl ReceiveBuffers {
    pub fn register(ring: &IoUring) -> io::Result<ReceiveBuffers> {
        let (size, access) = (RING + usize::from(COUNT) * SIZE, ProtFlags::READ | ProtFlags::WRITE);
        // SAFETY: The kernel picks an address that nothing else uses.
        let memory = unsafe { mm::mmap_anonymous(std::ptr::null_mut(), size, access, MapFlags::PRIVATE) }?.cast::<u8>();
        // SAFETY: The memory starts on a page, has room for `COUNT` entries and outlives the ring.
        unsafe { ring.submitter().register_buf_ring_with_flags(memory as u64, COUNT, GROUP, 0) }?;
        let mut buffers = ReceiveBuffers { memory, tail: 0 };
        (0..COUNT).for_each(|id| buffers.offer(id));
        Ok(buffers)
    }

    fn address(&self, id: u16) -> *mut u8 {
        assert!(id < COUNT);
        self.memory.wrapping_add(RING + usize::from(id) * SIZE)
    }

    fn offer(&mut self, id: u16) {
        let entries = self.memory.cast::<BufRingEntry>();
        // SAFETY: There are only `COUNT` buffers, so the kernel is done with the entry at the tail.
        let entry = unsafe { &mut *entries.add(usize::from(self.tail % COUNT)) };
        entry.set_addr(self.address(id) as u64);
        entry.set_len(SIZE as u32);
        entry.set_bid(id);
        self.tail = self.tail.wrapping_add(1);
        // SAFETY: `entries` is the ring's first entry, and the kernel reads the tail atomically.
        unsafe { AtomicU16::from_ptr(BufRingEntry::tail(entries).cast_mut()) }.store(self.tail, Release);
    }

    /// Shows what a completion has put into a buffer, and gives the buffer back to the kernel.
    ///
    /// # Safety
    ///
    /// `id` must come from a completion of this ring for which this has not been called yet.
    pub unsafe fn consume(&mut self, id: u16, len: usize, show: impl FnOnce(&mut [u8])) {
        // SAFETY: The kernel does not touch the buffer until it is offered again.
        show(unsafe { std::slice::from_raw_parts_mut(self.address(id), len.min(SIZE)) });
        self.offer(id);
    }
}
