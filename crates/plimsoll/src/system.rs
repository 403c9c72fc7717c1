//! The allocator for everything outside the keyspace, the program's own pages, and going into the background.

#![allow(unsafe_code)]

use std::ffi::{c_int, c_void};
use std::{io, ptr, slice};

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

pub fn purge_allocator() {
    // SAFETY: Collecting only returns memory that is free, and any thread may do it.
    unsafe { libmimalloc_sys::mi_collect(true) };
}

/// Unmaps the pages of the program and its libraries that are never written. They come back from the page cache on use.
pub fn release_code() {
    unsafe extern "C" fn release(object: *mut libc::dl_phdr_info, _: usize, _: *mut c_void) -> c_int {
        // SAFETY: The loader passes a valid description, which has that many headers.
        let (base, headers) =
            unsafe { ((*object).dlpi_addr, slice::from_raw_parts((*object).dlpi_phdr, (*object).dlpi_phnum.into())) };
        let page = rustix::param::page_size() as u64;
        for segment in headers.iter().filter(|it| it.p_type == libc::PT_LOAD && it.p_flags & libc::PF_W == 0) {
            let start = (base + segment.p_vaddr).next_multiple_of(page);
            let len = (base + segment.p_vaddr + segment.p_filesz).saturating_sub(start) / page * page;
            // SAFETY: These whole pages are the file's own and unchanged, so they read the same afterwards.
            unsafe { libc::madvise(start as *mut c_void, len as usize, libc::MADV_DONTNEED) };
        }
        0
    }
    // SAFETY: The callback has the signature that the loader expects, and ignores the argument.
    unsafe { libc::dl_iterate_phdr(Some(release), ptr::null_mut()) };
}

/// Must be called before any thread is started.
pub fn daemonize() -> io::Result<()> {
    // SAFETY: The process has one thread, so the child of the fork finds no lock held.
    if unsafe { libc::daemon(1, 0) } == 0 { Ok(()) } else { Err(io::Error::last_os_error()) }
}
