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
