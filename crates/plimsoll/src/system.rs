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

/// Makes the code of the program and its libraries resident only where it runs.
///
/// With each page that is needed, the kernel maps its neighbours in the page cache: 64 KB, or a whole large folio. That
/// would make most of the program resident. But it stops at the end of a mapping, and advice that differs cuts one in two.
pub fn map_code_sparingly() {
    const PIECE_PAGES: usize = 4;
    unsafe extern "C" fn cut(object: *mut libc::dl_phdr_info, _: usize, _: *mut c_void) -> c_int {
        // SAFETY: The loader passes a valid description, which has that many headers.
        let (base, headers) =
            unsafe { ((*object).dlpi_addr, slice::from_raw_parts((*object).dlpi_phdr, (*object).dlpi_phnum.into())) };
        let piece = PIECE_PAGES * rustix::param::page_size();
        for segment in headers.iter().filter(|it| it.p_type == libc::PT_LOAD && it.p_flags & libc::PF_W == 0) {
            let start = ((base + segment.p_vaddr) as usize).next_multiple_of(piece);
            let len = ((base + segment.p_vaddr + segment.p_filesz) as usize).saturating_sub(start) / piece * piece;
            for address in (start..start + len).step_by(2 * piece) {
                // SAFETY: This advice changes no contents.
                unsafe { libc::madvise(address as *mut c_void, piece, libc::MADV_NOHUGEPAGE) };
            }
            // SAFETY: These whole pages are the file's own and unchanged, so they read the same afterwards.
            unsafe { libc::madvise(start as *mut c_void, len, libc::MADV_DONTNEED) };
        }
        0
    }
    // SAFETY: The callback has the signature that the loader expects, and ignores the argument.
    unsafe { libc::dl_iterate_phdr(Some(cut), ptr::null_mut()) };
}

/// Must be called before any thread is started.
pub fn daemonize() -> io::Result<()> {
    // SAFETY: The process has one thread, so the child of the fork finds no lock held.
    if unsafe { libc::daemon(1, 0) } == 0 { Ok(()) } else { Err(io::Error::last_os_error()) }
}
