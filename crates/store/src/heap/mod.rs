//! Where a shard's entries lie: end to end, whatever their sizes, with no rounding.
//!
//! The heap is a list of chunks. A new entry takes a hole that suits it, or else the top of the one open chunk.
//! A freed entry becomes a hole and merges with the holes beside it. Holes that nothing fits are got rid of by
//! draining their chunk: its entries move elsewhere and its pages go back to the pool.

mod bins;
mod holes;

use std::ops::Range;
use std::sync::Arc;

use slab::Slab;

use self::bins::Bins;
use crate::entry::{AFTER_HOLE, HOLE, Layout, MIN_SIZE};
use pages::{CACHE_LINE, Pool, Span, prefetch};

const CHUNK_BITS: u32 = 18;
const CHUNK: usize = 1 << CHUNK_BITS;
const TYPICAL_WEIGHT: usize = 16;

/// The address of a block: a chunk's number and an offset into it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, bytemuck::Pod, bytemuck::Zeroable)]
#[repr(transparent)]
pub(crate) struct Handle(u32);

impl Handle {
    /// No block starts on a chunk's last byte.
    const NONE: Handle = Handle(u32::MAX);

    #[inline]
    fn new(chunk: usize, offset: usize) -> Handle {
        Handle((chunk << CHUNK_BITS | offset) as u32)
    }

    #[inline]
    fn chunk(self) -> usize {
        (self.0 >> CHUNK_BITS) as usize
    }

    #[inline]
    fn offset(self) -> usize {
        self.0 as usize & (CHUNK - 1)
    }

    #[inline]
    fn plus(self, bytes: usize) -> Handle {
        Handle(self.0 + bytes as u32)
    }
}

struct Chunk {
    span: Span,
    /// Where the last entry ends. No hole reaches the top.
    top: u32,
    live: u32,
}

impl Chunk {
    /// The bytes that draining it would gain. The rest of its last page would be lost elsewhere too.
    fn waste(&self) -> usize {
        let (page, top) = (rustix::param::page_size(), self.top as usize);
        let waste = self.span.len() - top.next_multiple_of(page) + top - self.live as usize;
        if waste < page / 2 { 0 } else { waste }
    }
}

pub(crate) struct Heap {
    chunks: Slab<Chunk>,
    bins: Bins,
    open: Option<usize>,
    /// The next block to move out of the chunk that is being drained. That chunk's holes are in no bin.
    draining: Option<Handle>,
    live: usize,
    /// Grows whenever a block is allocated or freed, and whenever else keys change places in the tables.
    pub version: u64,
    /// A moving average of the sizes of new entries, times [`TYPICAL_WEIGHT`].
    typical: usize,
    pool: Arc<Pool>,
}

impl Heap {
    pub fn new(pool: Arc<Pool>) -> Heap {
        Heap {
            chunks: Slab::new(),
            bins: Bins::default(),
            open: None,
            draining: None,
            live: 0,
            version: 1,
            typical: 0,
            pool,
        }
    }

    pub fn pool(&self) -> &Arc<Pool> {
        &self.pool
    }

    /// Bytes in entries.
    #[inline]
    pub fn live(&self) -> usize {
        self.live
    }

    #[inline]
    pub fn typical_size(&self) -> usize {
        self.typical / TYPICAL_WEIGHT
    }

    /// The bytes from a block's start to the end of its chunk.
    #[inline(always)]
    pub fn block(&self, handle: Handle) -> &[u8] {
        &self.chunks[handle.chunk()].span[handle.offset()..]
    }

    #[inline(always)]
    pub fn block_mut(&mut self, handle: Handle) -> &mut [u8] {
        &mut self.chunks[handle.chunk()].span[handle.offset()..]
    }

    #[inline(always)]
    pub fn address(&self, handle: Handle) -> *const u8 {
        self.chunks[handle.chunk()].span.as_ptr().wrapping_add(handle.offset())
    }

    /// Fetches a block's header and key and, if it is small, the next block's first byte, which freeing it reads.
    #[inline(always)]
    pub fn prefetch_head(&self, handle: Handle) {
        let (start, size) = (self.address(handle), self.typical_size());
        prefetch(start);
        prefetch(start.wrapping_add(size.min(CACHE_LINE)));
        if (CACHE_LINE..=2 * CACHE_LINE).contains(&size) {
            prefetch(start.wrapping_add(size));
        }
    }

    /// Copies `len` bytes from an offset into one block to an offset into another.
    pub fn copy(&mut self, (from, skip): (Handle, usize), (to, at): (Handle, usize), len: usize) {
        let (source, target) = (from.offset() + skip, to.offset() + at);
        if from.chunk() == to.chunk() {
            self.chunks[to.chunk()].span.copy_within(source..source + len, target);
        } else {
            let (from, to) = self.chunks.get2_mut(from.chunk(), to.chunk()).expect("two chunks");
            to.span[target..target + len].copy_from_slice(&from.span[source..source + len]);
        }
    }

    /// A block of `size` bytes. Its first byte is zero, and the caller must make an entry of that size in it.
    #[inline]
    pub fn allocate(&mut self, size: usize) -> Handle {
        debug_assert!((MIN_SIZE..=CHUNK / 2).contains(&size));
        let handle = self.take_hole(size).unwrap_or_else(|| self.take_top(size));
        let chunk = &mut self.chunks[handle.chunk()];
        chunk.span[handle.offset()] = 0;
        chunk.live += size as u32;
        self.live += size;
        self.typical = self.typical - self.typical / TYPICAL_WEIGHT + size;
        self.version += 1;
        handle
    }

    fn take_top(&mut self, size: usize) -> Handle {
        let fitting = self.open.filter(|&open| self.chunks[open].top as usize + size <= CHUNK);
        let number = fitting.unwrap_or_else(|| self.open_chunk());
        let chunk = &mut self.chunks[number];
        let offset = chunk.top as usize;
        chunk.span.extend_to(offset + size);
        chunk.top += size as u32;
        Handle::new(number, offset)
    }

    #[cold]
    fn open_chunk(&mut self) -> usize {
        if let Some(full) = self.open.map(|open| &mut self.chunks[open]) {
            full.span.trim_to(full.top as usize);
        }
        let mut span = self.pool.reserve(CHUNK);
        // A small shard must not sit on a reused chunk's pages.
        span.trim_to(self.live);
        let number = self.chunks.insert(Chunk { span, top: 0, live: 0 });
        assert!(number < 1 << (u32::BITS - CHUNK_BITS), "the data limit keeps a shard within its handles");
        self.open = Some(number);
        number
    }

    pub fn free(&mut self, handle: Handle, size: usize) {
        let number = handle.chunk();
        let chunk = &mut self.chunks[number];
        chunk.live -= size as u32;
        self.live -= size;
        self.version += 1;
        if self.draining.is_some_and(|next| next.chunk() == number) {
            return holes::mark(&mut chunk.span[handle.offset()..], size);
        }
        let (mut start, mut end, top) = (handle.offset(), handle.offset() + size, chunk.top as usize);
        let before = if chunk.span[start] & AFTER_HOLE == 0 { 0 } else { holes::size_before(&chunk.span[..start]) };
        let after = if end < top && chunk.span[end] & HOLE != 0 { holes::size(&chunk.span[end..]) } else { 0 };
        start -= before;
        self.unlink(Handle::new(number, start), before);
        self.unlink(handle.plus(size), after);
        end += after;

        let chunk = &mut self.chunks[number];
        if end < top {
            chunk.span[end] |= AFTER_HOLE;
            self.make_hole(Handle::new(number, start), end - start);
        } else if start > 0 || self.open == Some(number) {
            chunk.top = start as u32;
        } else {
            self.chunks.remove(number);
        }
    }

    /// The share of the most wasteful chunk that draining it would gain, in 1/1024ths, and its number.
    fn worst_chunk(&self) -> Option<(usize, usize)> {
        let share = |chunk: &Chunk| if chunk.live == 0 { 1024 } else { chunk.waste() * 1024 / chunk.span.len() };
        self.chunks.iter().map(|(number, chunk)| (share(chunk), number)).max()
    }

    /// If the most wasteful chunk has whole pages past its entries, gives those back, and says whether it did. Draining
    /// it instead could go on for ever, as its entries may move to a reused chunk that has as many.
    pub fn trim_worst(&mut self, least: usize) -> bool {
        let Some((_, number)) = self.worst_chunk().filter(|&(share, _)| share >= least) else { return false };
        let Chunk { span, top, .. } = &mut self.chunks[number];
        let before = span.len();
        span.trim_to(*top as usize);
        span.len() < before
    }

    /// Starts to drain the most wasteful chunk, unless less than `least`/1024 of it is waste. Returns whether a chunk
    /// is being drained.
    pub fn start_draining(&mut self, least: usize) -> bool {
        let Some((_, number)) = self.worst_chunk().filter(|&(share, _)| share >= least) else { return false };
        self.prefetch_chunk(number);
        let mut offset = 0;
        while offset < self.chunks[number].top as usize {
            let handle = Handle::new(number, offset);
            let (size, is_hole) = self.measure(handle);
            if is_hole {
                self.unlink(handle, size);
            }
            offset += size;
        }
        self.open = self.open.filter(|&open| open != number);
        self.draining = Some(Handle::new(number, 0));
        true
    }

    fn measure(&self, handle: Handle) -> (usize, bool) {
        let block = self.block(handle);
        if block[0] & HOLE == 0 { (Layout::read(block).size(), false) } else { (holes::size(block), true) }
    }

    /// Nothing, if no chunk has that number.
    fn below_top(&self, number: usize) -> &[u8] {
        self.chunks.get(number).map_or(&[], |chunk| &chunk.span[..chunk.top as usize])
    }

    /// A walk learns each block's address from the one before it, so it would wait for memory at every step.
    fn prefetch_chunk(&self, number: usize) {
        self.below_top(number).iter().step_by(CACHE_LINE).for_each(|byte| prefetch(byte));
    }

    /// Every chunk's number is among these.
    pub fn chunk_numbers(&self) -> Range<usize> {
        0..self.chunks.iter().next_back().map_or(0, |(last, _)| last + 1)
    }

    pub fn entries_of(&self, number: usize) -> impl Iterator<Item = Handle> {
        self.prefetch_chunk(number);
        self.entries_from(Handle::new(number, 0))
    }

    /// The entries that have yet to leave the chunk that is being drained.
    pub fn to_drain(&self) -> impl Iterator<Item = Handle> {
        self.draining.into_iter().flat_map(|next| self.entries_from(next))
    }

    /// From a block to the end of its chunk.
    fn entries_from(&self, start: Handle) -> impl Iterator<Item = Handle> {
        let (number, mut offset, top) = (start.chunk(), start.offset(), self.below_top(start.chunk()).len());
        std::iter::from_fn(move || {
            while offset < top {
                let handle = Handle::new(number, offset);
                let (size, is_hole) = self.measure(handle);
                offset += size;
                if !is_hole {
                    return Some(handle);
                }
            }
            None
        })
    }

    /// Moves the first entry that is left to drain, and returns its new address.
    pub fn relocate(&mut self, from: Handle) -> Handle {
        let size = Layout::read(self.block(from)).size();
        let to = self.allocate(size);
        self.copy((from, 0), (to, 0), size);
        self.block_mut(to)[0] &= !AFTER_HOLE;
        self.free(from, size);
        self.draining = Some(from);
        to
    }

    /// Gives the chunk that is being drained back to the pool if it is empty, and says whether it was.
    pub fn finish_draining(&mut self) -> bool {
        let empty = self.draining.take_if(|next| self.chunks[next.chunk()].live == 0);
        empty.map(|next| self.chunks.remove(next.chunk())).is_some()
    }

    /// Takes the heap apart, for dropping it a few chunks at a time. Each comes with the bytes of its entries.
    pub fn into_chunks(self) -> impl Iterator<Item = (Span, usize)> + Send {
        self.chunks.into_iter().map(|(_, chunk)| (chunk.span, chunk.live as usize))
    }
}
