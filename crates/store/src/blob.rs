//! A string too large for the heap. Keys and replies share it, and it is copied only to be changed while shared.

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use crate::pages::{Pool, Span};

pub struct Blob {
    span: Span,
    len: usize,
    /// How many keys hold it. It counts once as data while any does.
    keys: AtomicUsize,
}

impl Blob {
    /// `len` bytes: as many of `bytes` as fit, then zeros.
    pub(crate) fn new(pool: &Arc<Pool>, bytes: &[u8], len: usize) -> Blob {
        let mut span = pool.reserve(len);
        // A reused span may be longer. A little excess costs less than a system call.
        if span.len() > len + len / 16 {
            span.trim_to(len);
        }
        let mut blob = Blob { span, len: 0, keys: AtomicUsize::new(0) };
        blob.count_unheld(1);
        blob.append(&bytes[..bytes.len().min(len)], len);
        blob
    }

    #[inline]
    pub fn bytes(&self) -> &[u8] {
        &self.span[..self.len]
    }

    pub(crate) fn bytes_mut(&mut self) -> &mut [u8] {
        &mut self.span[..self.len]
    }

    pub fn memory(&self) -> usize {
        self.span.len()
    }

    pub fn is_held_by_a_key(&self) -> bool {
        self.keys.load(Relaxed) > 0
    }

    pub(crate) fn can_grow_to(&self, len: usize) -> bool {
        len <= self.span.capacity()
    }

    /// Adds `bytes`, then zeros up to `len`. No key may hold the blob meanwhile.
    pub(crate) fn append(&mut self, bytes: &[u8], len: usize) {
        let dirty = self.span.len();
        self.count_unheld(-1);
        self.span.extend_to(len);
        self.count_unheld(1);
        let zeros = self.len + bytes.len();
        self.span[self.len..zeros].copy_from_slice(bytes);
        // Pages that were not resident are zeros already, so a far `SETRANGE` touches none of them.
        self.span[zeros..dirty.clamp(zeros, len)].fill(0);
        self.len = len;
    }

    /// Notes that one more key holds it, and returns the bytes that thereby become data.
    pub(crate) fn hold(&self) -> usize {
        if self.keys.fetch_add(1, Relaxed) == 0 { self.count_unheld(-1) } else { 0 }
    }

    /// Notes that one key fewer holds it, and returns the bytes that thereby stop being data.
    pub(crate) fn release(&self) -> usize {
        if self.keys.fetch_sub(1, Relaxed) == 1 { self.count_unheld(1) } else { 0 }
    }

    fn count_unheld(&self, sign: isize) -> usize {
        self.span.pool().unheld.fetch_add(sign * self.memory() as isize, Relaxed);
        self.memory()
    }
}

impl Drop for Blob {
    fn drop(&mut self) {
        if !self.is_held_by_a_key() {
            self.count_unheld(-1);
        }
    }
}
