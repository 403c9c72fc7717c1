//! A large string that is written a slice at a time, where no reader can see it.

use std::sync::Arc;

use crate::{Blob, Pool};

/// What a draft counts against. All its bytes do so from the start.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Account {
    Data,
    Clients,
}

pub struct BlobDraft {
    blob: Arc<Blob>,
    written: usize,
}

impl BlobDraft {
    /// The bytes that are written in one step. Most of that time goes on faulting pages in.
    pub const SLICE: usize = 128 * 1024;

    pub fn new(pool: &Arc<Pool>, len: usize, account: Account) -> BlobDraft {
        BlobDraft::with_capacity(pool, len, len, account)
    }

    /// One whose blob will be able to grow in place to `capacity` bytes.
    pub fn with_capacity(pool: &Arc<Pool>, len: usize, capacity: usize, account: Account) -> BlobDraft {
        let blob = Arc::new(Blob::unwritten(pool.reserve_sparse(capacity, len), len));
        if account == Account::Data {
            pool.add_paged(blob.hold() as i64);
        }
        BlobDraft { blob, written: 0 }
    }

    pub fn capacity(&self) -> usize {
        self.blob.capacity()
    }

    pub fn written(&self) -> usize {
        self.written
    }

    pub fn is_whole(&self) -> bool {
        self.written == self.blob.bytes().len()
    }

    /// Up to `most` of the next bytes. They are arbitrary, and the caller writes them all.
    pub fn next(&mut self, most: usize) -> &mut [u8] {
        let bytes = Arc::get_mut(&mut self.blob).expect("a draft is not shared").bytes_mut();
        let start = self.written;
        self.written = bytes.len().min(start.saturating_add(most));
        &mut bytes[start..self.written]
    }

    /// Copies up to `most` more bytes of a string that is as long as the draft. Returns whether that was the last.
    pub fn copy_some(&mut self, source: &[u8], most: usize) -> bool {
        let (start, part) = (self.written, self.next(most));
        part.copy_from_slice(&source[start..][..part.len()]);
        self.is_whole()
    }

    /// A key or a collection that is given the bytes of the result takes it without a copy.
    pub fn finish(mut self) -> Arc<Blob> {
        assert!(self.is_whole());
        Blob::list(&mut self.blob);
        self.blob.clone()
    }
}

impl Drop for BlobDraft {
    fn drop(&mut self) {
        if self.blob.is_held_by_a_key() {
            self.blob.pool().add_paged(-(self.blob.release() as i64));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const LEN: usize = 16 << 20;

    #[test]
    fn a_draft_counts_in_its_account_until_it_is_finished_or_dropped() {
        let pool = Arc::new(Pool::default());
        let (mut data, clients) =
            (BlobDraft::new(&pool, LEN, Account::Data), BlobDraft::new(&pool, 2 * LEN, Account::Clients));
        assert_eq!((pool.paged(), pool.frozen()), (LEN as i64, 2 * LEN));
        drop(clients);
        data.next(LEN).fill(7);
        let blob = data.finish();
        assert_eq!((pool.paged(), pool.frozen()), (0, LEN));
        assert!(Arc::ptr_eq(&Blob::of(&pool, blob.bytes()), &blob));
    }

    #[test]
    fn a_long_run_of_zeros_is_not_made_by_clearing_used_memory() {
        let pool = Arc::new(Pool::default());
        let used = BlobDraft::new(&pool, LEN, Account::Clients).next(1).as_ptr();
        assert_ne!(Blob::new(&pool, b"x", LEN).bytes().as_ptr(), used);
    }
}
