//! Bringing memory into the processor's cache before it is needed.

#![allow(unsafe_code)]

pub const CACHE_LINE: usize = 64;

/// Asks the processor to fetch the cache line at an address, which need not be valid.
#[inline(always)]
pub fn prefetch<T>(address: *const T) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: SSE is part of x86-64, and a prefetch has no effect that a program can see.
    unsafe {
        std::arch::x86_64::_mm_prefetch(address.cast(), std::arch::x86_64::_MM_HINT_T0);
    }
    #[cfg(target_arch = "aarch64")]
    // SAFETY: A prefetch has no effect that a program can see.
    unsafe {
        std::arch::asm!("prfm pldl1keep, [{}]", in(reg) address, options(nostack, readonly, preserves_flags));
    }
}

/// Memory that will be needed soon. It may have been freed since: it is only ever prefetched.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Address(usize);

impl Address {
    #[inline(always)]
    pub fn of<T>(pointer: *const T) -> Address {
        Address(pointer.addr())
    }

    /// Fetches two cache lines: a bucket and the one that it overflows into, or the whole of a small entry.
    #[inline(always)]
    pub fn prefetch(self) {
        prefetch(std::ptr::without_provenance::<u8>(self.0));
        prefetch(std::ptr::without_provenance::<u8>(self.0 + CACHE_LINE));
    }

    /// Fetches the two cache lines after those.
    #[inline(always)]
    pub fn prefetch_further(self) {
        Address(self.0 + 2 * CACHE_LINE).prefetch();
    }

    /// Fetches some cache lines, from one that starts here.
    #[inline(always)]
    pub fn prefetch_lines(self, count: usize) {
        (0..count).for_each(|line| prefetch(std::ptr::without_provenance::<u8>(self.0 + line * CACHE_LINE)));
    }

    /// Fetches `len` bytes, wherever in a cache line they start.
    #[inline(always)]
    pub fn prefetch_span(self, len: usize) {
        self.prefetch_lines(len.div_ceil(CACHE_LINE));
        prefetch(std::ptr::without_provenance::<u8>(self.0 + len));
    }

    /// Fetches eight bytes, which is an entry's header.
    #[inline(always)]
    pub fn prefetch_header(self) {
        prefetch(std::ptr::without_provenance::<u8>(self.0));
        prefetch(std::ptr::without_provenance::<u8>(self.0 + size_of::<u64>() - 1));
    }

    /// Fetches what [`Self::prefetch`] leaves of `len` bytes.
    #[inline]
    pub fn prefetch_rest(self, len: usize) {
        for offset in (2 * CACHE_LINE..len).step_by(CACHE_LINE).chain([len - 1]) {
            prefetch(std::ptr::without_provenance::<u8>(self.0 + offset));
        }
    }
}
