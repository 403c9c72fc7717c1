//! Strings that are stored as Zstandard frames. No frame ever leaves the process.

use std::ops::RangeInclusive;

use zstd_safe::{CCtx, DCtx};

/// Higher levels gain a point or two on JSON, for much more time.
const LEVEL: i32 = 1;
/// Compression must save one part in so many to be worth inflating for every read.
const LEAST_SAVING: usize = 8;

/// A string in its stored form. Only an [`Inflater`] shows its bytes.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Compressed<'a>(pub(crate) &'a [u8]);

impl<'a> Compressed<'a> {
    /// Takes back what [`Self::frame`] gave.
    pub fn from_frame(frame: &'a [u8]) -> Compressed<'a> {
        Compressed(frame)
    }

    pub fn frame(self) -> &'a [u8] {
        self.0
    }

    pub fn original_len(self) -> usize {
        zstd_safe::get_frame_content_size(self.0).ok().flatten().expect("a frame tells its length") as usize
    }
}

/// It allocates nothing until it is first used.
#[derive(Default)]
pub struct Compressor {
    context: Option<CCtx<'static>>,
    frame: Vec<u8>,
}

impl Compressor {
    /// A shorter string gains too little. A longer one would hold its shard for more than about half a millisecond.
    pub const LENGTHS: RangeInclusive<usize> = 256..=128 * 1024;

    /// `None` means that it does not pay.
    pub fn compress(&mut self, original: &[u8]) -> Option<Compressed<'_>> {
        if !Self::LENGTHS.contains(&original.len()) {
            return None;
        }
        self.frame.clear();
        self.frame.reserve_exact(zstd_safe::compress_bound(original.len()));
        let len = self.context.get_or_insert_with(CCtx::create).compress(&mut self.frame, original, LEVEL).ok()?;
        (len <= original.len() - original.len() / LEAST_SAVING).then_some(Compressed(&self.frame))
    }
}

/// Holds one original at a time. It allocates nothing until it is first used.
#[derive(Default)]
pub struct Inflater {
    context: Option<DCtx<'static>>,
    /// What the original came from, since a command may ask for its string many times.
    frame: Vec<u8>,
    original: Vec<u8>,
}

impl Inflater {
    pub fn inflate(&mut self, compressed: Compressed<'_>) -> &[u8] {
        if self.frame != compressed.0 {
            self.original.clear();
            self.original.reserve_exact(compressed.original_len());
            let context = self.context.get_or_insert_with(DCtx::create);
            context.decompress(&mut self.original, compressed.0).expect("a stored frame is whole");
            compressed.0.clone_into(&mut self.frame);
        }
        &self.original
    }
}
