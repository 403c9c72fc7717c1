//! Tells valgrind which of the pool's memory is in use. To it, all of a mapping would otherwise be.
//!
//! Only a build for x86-64 with debug assertions does so. Outside valgrind, a request changes nothing.

#![allow(unsafe_code)]

/// The numbers of `MAKE_MEM_NOACCESS` and `MAKE_MEM_DEFINED`, which are part of valgrind's stable interface.
const NO_ACCESS: usize = 0x4d43_0000;
const DEFINED: usize = 0x4d43_0002;

#[inline(always)]
pub(crate) fn allow(start: *const u8, len: usize) {
    request([DEFINED, start.addr(), len, 0, 0, 0]);
}

#[inline(always)]
pub(crate) fn forbid(start: *const u8, len: usize) {
    request([NO_ACCESS, start.addr(), len, 0, 0, 0]);
}

#[cfg(all(debug_assertions, target_arch = "x86_64"))]
fn request(words: [usize; 6]) {
    // SAFETY: The rotations come full circle and the exchange is with itself. Valgrind takes that for a request, reads
    // the words and answers in `rdx`.
    unsafe {
        std::arch::asm!(
            "rol rdi, 3", "rol rdi, 13", "rol rdi, 61", "rol rdi, 51", "xchg rbx, rbx",
            in("rax") words.as_ptr(), out("rdx") _, options(nostack),
        );
    }
}

#[cfg(not(all(debug_assertions, target_arch = "x86_64")))]
#[inline(always)]
fn request(_: [usize; 6]) {}
