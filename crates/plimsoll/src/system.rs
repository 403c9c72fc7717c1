//! The allocator for everything outside the keyspace, and going into the background.

#![allow(unsafe_code)]

use std::io;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

pub fn purge_allocator() {
    // SAFETY: Collecting only returns memory that is free, and any thread may do it.
    unsafe { libmimalloc_sys::mi_collect(true) };
}

/// Must be called before any thread is started.
pub fn daemonize() -> io::Result<()> {
    // SAFETY: The process has one thread, so the child of the fork finds no lock held.
    if unsafe { libc::daemon(1, 0) } == 0 { Ok(()) } else { Err(io::Error::last_os_error()) }
}

/// The allocator turns huge pages off for the whole process, which is right for its own memory. This lets the
/// keyspace have them where it asks: by Linux 6.18's setting for just that, or else by lifting the ban.
pub fn allow_huge_pages() {
    const EXCEPT_ADVISED: libc::c_ulong = 2;
    // SAFETY: This option takes no pointer.
    let set = |ban: libc::c_ulong, flags: libc::c_ulong| unsafe {
        libc::prctl(libc::PR_SET_THP_DISABLE, ban, flags, 0u64, 0u64)
    };
    if set(1, EXCEPT_ADVISED) != 0 {
        set(0, 0);
    }
}
