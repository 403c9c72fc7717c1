//! A library to preload, which stands in for the C library's syncs. Files in the working directory steer it.

use std::ffi::{c_char, c_int, c_void};
use std::fs::{self, File};
use std::io::Write;
use std::time::Duration;
use std::{mem, thread};

const EIO: c_int = 5;
const RTLD_NEXT: isize = -1;

unsafe extern "C" {
    fn dlsym(handle: isize, name: *const c_char) -> *const c_void;
    fn __errno_location() -> *mut c_int;
}

#[unsafe(no_mangle)]
extern "C" fn fdatasync(file: c_int) -> c_int {
    fsync(file)
}

#[unsafe(no_mangle)]
extern "C" fn fsync(file: c_int) -> c_int {
    File::options().append(true).create(true).open("syncs").unwrap().write_all(b".").unwrap();
    while fs::exists("stall-syncs").unwrap() {
        thread::sleep(Duration::from_millis(1));
    }
    if fs::exists("fail-syncs").unwrap() {
        // SAFETY: the pointer is to this thread's `errno`.
        unsafe { *__errno_location() = EIO };
        return -1;
    }
    // SAFETY: the next `fsync` is the C library's, which has this signature.
    let real: extern "C" fn(c_int) -> c_int = unsafe { mem::transmute(dlsym(RTLD_NEXT, c"fsync".as_ptr())) };
    real(file)
}
