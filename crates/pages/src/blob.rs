//! A string too large for the heap. Keys and replies share it, and it is copied only to be changed while shared.

use std::ops::Deref;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Weak};

use parking_lot::Mutex;

use crate::BlobDraft;
use crate::pool::{Pool, Span};

/// A longer string goes into a blob, where rounding to whole pages wastes a sixteenth of it on average.
pub const MAX_UNSHARED: usize = 32 * 1024;

/// A longer blob is copied in slices, into its [`Blob::successor`].
pub const MAX_COPIED_AT_ONCE: usize = 1 << 20;

/// A string's bytes.
#[derive(Clone, Copy)]
pub enum Text<'a> {
    Bytes(&'a [u8]),
    /// A large string that can be shared instead of copied.
    Blob(&'a Arc<Blob>),
}

impl<'a> Text<'a> {
    #[inline(always)]
    pub fn bytes(self) -> &'a [u8] {
        match self {
            Text::Bytes(bytes) => bytes,
            Text::Blob(blob) => blob.bytes(),
        }
    }
}

impl Deref for Text<'_> {
    type Target = [u8];

    #[inline(always)]
    fn deref(&self) -> &[u8] {
        self.bytes()
    }
}

/// The copy that is being made of a blob. It lasts as long as anybody waits for it.
pub type Successor = Mutex<Option<BlobDraft>>;

pub struct Blob {
    span: Span,
    len: usize,
    /// How many keys hold it. It counts once as data while any does.
    keys: AtomicUsize,
    /// Whether the pool may list it as received.
    is_listed: bool,
    successor: Mutex<Weak<Successor>>,
}

impl Blob {
    /// `bytes`, then zeros up to `len`.
    pub fn new(pool: &Arc<Pool>, bytes: &[u8], len: usize) -> Blob {
        let mut blob = Blob::empty(pool.reserve_sparse(len, bytes.len()), len);
        blob.append(bytes, len);
        blob
    }

    fn empty(mut span: Span, len: usize) -> Blob {
        // A reused span may be longer. A little excess costs less than a system call.
        if span.len() > len + len / 16 {
            span.trim_to(len);
        }
        let blob = Blob { span, len: 0, keys: AtomicUsize::new(0), is_listed: false, successor: Mutex::default() };
        blob.count_unheld(1);
        blob
    }

    /// One of `len` arbitrary bytes.
    pub(crate) fn unwritten(span: Span, len: usize) -> Blob {
        let mut blob = Blob::empty(span, len);
        blob.extend_to(len);
        blob.len = len;
        blob
    }

    /// Lets [`Self::of`] find a blob that is not yet shared.
    pub(crate) fn list(blob: &mut Arc<Blob>) {
        Arc::get_mut(blob).expect("it is not shared").is_listed = true;
        blob.pool().received.lock().insert(blob.span.as_ptr().addr(), Arc::downgrade(blob));
    }

    pub(crate) fn pool(&self) -> &Arc<Pool> {
        self.span.pool()
    }

    /// The blob that these very bytes were received into, or else a copy of them.
    pub fn of(pool: &Arc<Pool>, bytes: &[u8]) -> Arc<Blob> {
        let received = pool.received.lock().get(&bytes.as_ptr().addr()).and_then(Weak::upgrade);
        received.filter(|blob| blob.len == bytes.len()).unwrap_or_else(|| Arc::new(Blob::new(pool, bytes, bytes.len())))
    }

    /// The blob for changing in place, unless it is shared.
    pub fn alone(blob: &mut Arc<Blob>) -> Option<&mut Blob> {
        blob.unlist();
        let blob = Arc::get_mut(blob)?;
        *blob.successor.get_mut() = Weak::new();
        Some(blob)
    }

    /// The same one for all who wait to change it.
    pub fn successor(&self) -> Arc<Successor> {
        let mut known = self.successor.lock();
        let successor = known.upgrade().unwrap_or_default();
        *known = Arc::downgrade(&successor);
        successor
    }

    /// The capacity of the copy that has been begun, or zero.
    pub fn next_capacity(&self) -> usize {
        let successor = self.successor.lock().upgrade();
        successor.and_then(|successor| successor.lock().as_ref().map(BlobDraft::capacity)).unwrap_or(0)
    }

    fn unlist(&self) {
        if self.is_listed {
            self.span.pool().received.lock().remove(&self.span.as_ptr().addr());
        }
    }

    #[inline]
    pub fn bytes(&self) -> &[u8] {
        &self.span[..self.len]
    }

    pub fn bytes_mut(&mut self) -> &mut [u8] {
        &mut self.span[..self.len]
    }

    pub fn memory(&self) -> usize {
        self.span.len()
    }

    pub fn is_held_by_a_key(&self) -> bool {
        self.keys.load(Relaxed) > 0
    }

    pub fn is_held_by_several_keys(&self) -> bool {
        self.keys.load(Relaxed) > 1
    }

    /// The length to which it can grow in place.
    pub fn capacity(&self) -> usize {
        self.span.capacity()
    }

    /// Adds `bytes`, then zeros up to `len`. No key may hold the blob meanwhile.
    pub fn append(&mut self, bytes: &[u8], len: usize) {
        let dirty = self.span.len();
        self.extend_to(len);
        let zeros = self.len + bytes.len();
        self.span[self.len..zeros].copy_from_slice(bytes);
        // Pages that were not resident are zeros already, so a far `SETRANGE` touches none of them.
        self.span[zeros..dirty.clamp(zeros, len)].fill(0);
        self.len = len;
    }

    fn extend_to(&mut self, len: usize) {
        self.count_unheld(-1);
        self.span.extend_to(len);
        self.count_unheld(1);
    }

    /// Notes that one more key holds it, and returns the bytes that thereby become data.
    pub fn hold(&self) -> usize {
        if self.keys.fetch_add(1, Relaxed) == 0 { self.count_unheld(-1) } else { 0 }
    }

    /// Notes that one key fewer holds it, and returns the bytes that thereby stop being data.
    pub fn release(&self) -> usize {
        if self.keys.fetch_sub(1, Relaxed) == 1 { self.count_unheld(1) } else { 0 }
    }

    fn count_unheld(&self, sign: isize) -> usize {
        self.span.pool().unheld.fetch_add(sign * self.memory() as isize, Relaxed);
        self.memory()
    }
}

impl Drop for Blob {
    fn drop(&mut self) {
        self.unlist();
        if !self.is_held_by_a_key() {
            self.count_unheld(-1);
        }
    }
}

/// A string that is arriving. Once it is whole, a key that is set to its bytes takes it without a copy.
pub struct Arrival {
    span: Span,
    len: usize,
    received: Received,
}

/// Bytes that count against clients. The rest of a reused span is slack until they reach it.
struct Received {
    pool: Arc<Pool>,
    bytes: usize,
}

impl Drop for Received {
    fn drop(&mut self) {
        self.pool.unheld.fetch_sub(self.bytes as isize, Relaxed);
    }
}

impl Arrival {
    /// Reserves only address space. `None` means that the kernel has none to give.
    pub fn expect(pool: &Arc<Pool>, len: usize) -> Option<Arrival> {
        Some(Arrival { span: pool.try_reserve(len, len)?, len, received: Received { pool: pool.clone(), bytes: 0 } })
    }

    /// Takes as many of `bytes` as are still missing, and returns the rest.
    pub fn take<'a>(&mut self, bytes: &'a [u8]) -> &'a [u8] {
        let (taken, rest) = bytes.split_at(bytes.len().min(self.missing()));
        self.next(taken.len()).copy_from_slice(taken);
        self.note_filled(taken.len());
        rest
    }

    /// Where the next bytes belong. It counts as resident, so there is little more of it than has arrived.
    pub fn room(&mut self) -> &mut [u8] {
        self.next(self.missing().min(self.received().clamp(4 * MAX_UNSHARED, MAX_COPIED_AT_ONCE / 2)))
    }

    fn next(&mut self, len: usize) -> &mut [u8] {
        self.span.extend_to(self.received.bytes + len);
        &mut self.span[self.received.bytes..][..len]
    }

    /// Notes that so many bytes have been written to the start of the room.
    pub fn note_filled(&mut self, count: usize) {
        self.received.bytes += count;
        self.received.pool.unheld.fetch_add(count as isize, Relaxed);
    }

    pub fn received(&self) -> usize {
        self.received.bytes
    }

    pub fn missing(&self) -> usize {
        self.len - self.received.bytes
    }

    pub fn finish(self) -> Arc<Blob> {
        let mut blob = Arc::new(Blob::unwritten(self.span, self.len));
        Blob::list(&mut blob);
        blob
    }
}
