//! A large string that is written a slice at a time, where no reader can see it.

use std::sync::Arc;

use crate::{Blob, Pool};

/// All its bytes count from the start, against clients unless it is made [`Self::data`].
pub struct BlobDraft {
    blob: Arc<Blob>,
    written: usize,
}

impl BlobDraft {
    /// One of `len` bytes, for which room has been made in the data account.
    pub fn data(pool: &Arc<Pool>, len: usize) -> BlobDraft {
        let draft = BlobDraft { blob: Arc::new(Blob::unwritten(pool.reserve(len), len)), written: 0 };
        pool.add_paged(draft.blob.hold() as i64);
        draft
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
        self.written = bytes.len().min(start + most);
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
