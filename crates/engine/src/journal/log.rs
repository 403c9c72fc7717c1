//! Bytes that are added at one end, read from any offset, and forgotten from the other end.

use std::collections::VecDeque;
use std::mem;
use std::sync::Arc;

use pages::Blob;

/// Bytes are kept in pieces of about this size, so that a long log is never copied to grow.
pub(super) const PIECE: usize = 64 * 1024;

#[derive(Clone)]
pub(crate) enum Piece {
    Own(Arc<Vec<u8>>),
    /// A large string, which its key may hold too.
    Shared(Arc<Blob>),
}

impl Piece {
    pub fn bytes(&self) -> &[u8] {
        match self {
            Piece::Own(bytes) => bytes,
            Piece::Shared(blob) => blob.bytes(),
        }
    }
}

#[derive(Default)]
pub(crate) struct Log {
    /// Each with its offset.
    pieces: VecDeque<(u64, Piece)>,
    tail: Vec<u8>,
    tail_start: u64,
    /// The bytes of the pieces that are shared.
    shared: usize,
}

impl Log {
    pub fn starting_at(offset: u64) -> Log {
        Log { tail_start: offset, ..Log::default() }
    }

    pub fn start(&self) -> u64 {
        self.pieces.front().map_or(self.tail_start, |(start, _)| *start)
    }

    #[inline]
    pub fn end(&self) -> u64 {
        self.tail_start + self.tail.len() as u64
    }

    pub fn len(&self) -> usize {
        (self.end() - self.start()) as usize
    }

    pub fn shared_len(&self) -> usize {
        self.shared
    }

    #[inline]
    pub fn append(&mut self, bytes: &[u8]) {
        if self.tail.len() + bytes.len() > self.tail.capacity() {
            self.make_room(bytes.len());
        }
        self.tail.extend_from_slice(bytes);
    }

    #[inline(never)]
    fn make_room(&mut self, bytes: usize) {
        if self.tail.len() + bytes > PIECE {
            self.seal();
            self.tail.reserve_exact(PIECE.max(bytes));
        } else {
            self.tail.reserve_exact((self.tail.len() + bytes).saturating_mul(8).min(PIECE) - self.tail.len());
        }
    }

    pub fn append_piece(&mut self, piece: Piece) {
        self.seal();
        self.push(piece);
    }

    fn seal(&mut self) {
        if !self.tail.is_empty() {
            let tail = mem::take(&mut self.tail);
            self.push(Piece::Own(Arc::new(tail)));
        }
    }

    fn push(&mut self, piece: Piece) {
        let len = piece.bytes().len();
        self.shared += if let Piece::Shared(_) = piece { len } else { 0 };
        self.pieces.push_back((self.tail_start, piece));
        self.tail_start += len as u64;
    }

    fn pieces_from(&self, offset: u64) -> impl Iterator<Item = &(u64, Piece)> {
        let first = self.pieces.partition_point(|(start, piece)| start + piece.bytes().len() as u64 <= offset);
        self.pieces.range(first..)
    }

    /// Shows up to `most` bytes, from an offset that has not been forgotten. Returns the offset after them.
    pub fn read(&self, mut offset: u64, most: usize, mut take: impl FnMut(&[u8])) -> u64 {
        let end = self.end().min(offset.saturating_add(most as u64));
        let pieces = self.pieces_from(offset).map(|(start, piece)| (*start, piece.bytes()));
        for (start, bytes) in pieces.chain([(self.tail_start, &self.tail[..])]).take_while(|(start, _)| *start < end) {
            let part = &bytes[(offset - start) as usize..bytes.len().min((end - start) as usize)];
            take(part);
            offset += part.len() as u64;
        }
        offset
    }

    /// All the pieces that have bytes from `offset` on, to be read with no lock held.
    pub fn lend(&mut self, offset: u64) -> Vec<(u64, Piece)> {
        self.seal();
        self.pieces_from(offset).cloned().collect()
    }

    /// Frees the pieces that end by `offset`.
    pub fn forget(&mut self, offset: u64) {
        let is_past = |(start, piece): &mut (u64, Piece)| *start + piece.bytes().len() as u64 <= offset;
        while let Some((_, piece)) = self.pieces.pop_front_if(is_past) {
            self.shared -= if let Piece::Shared(blob) = piece { blob.bytes().len() } else { 0 };
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_range_that_is_still_kept_reads_as_it_was_written() {
        let (mut random, mut log, mut model) = (fastrand::Rng::with_seed(1), Log::starting_at(7), vec![0; 7]);
        for step in 0..2000 {
            let len = if step % 50 == 0 { random.usize(..3 * PIECE) } else { random.usize(..900) };
            let bytes: Vec<u8> = (0..len).map(|at| (at * step) as u8).collect();
            model.extend(&bytes);
            if step % 70 == 0 {
                log.append_piece(Piece::Own(bytes.into()))
            } else {
                log.append(&bytes)
            }
            let kept = random.u64(log.start()..=log.end()).min(log.end().saturating_sub(400_000).max(log.start()));
            log.forget(kept);
            let (from, most, mut read) = (random.u64(kept..=log.end()), random.usize(..2 * PIECE), Vec::new());
            let next = log.read(from, most, |part| read.extend_from_slice(part));
            assert_eq!(next, (from + most as u64).min(model.len() as u64));
            assert!(read == model[from as usize..next as usize]);
        }
        assert!(log.len() < model.len() / 2);
    }
}
