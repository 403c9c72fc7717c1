//! Taking replies out, as the socket drains.

use std::mem;

use super::{PART, PIECE, Piece, Reply};

impl Reply {
    /// Bytes that are written and not yet sent.
    #[inline]
    pub fn len(&self) -> usize {
        self.sealed_len + self.tail.len() - self.sent
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.len() + self.unwritten == 0
    }

    /// Whether fewer than so many bytes are still to be sent.
    #[inline(always)]
    pub fn is_below(&self, bytes: usize) -> bool {
        self.len() < bytes && self.unwritten == 0
    }

    /// Whether no part of it is left for later.
    #[inline(always)]
    pub fn is_written(&self) -> bool {
        self.unwritten == 0
    }

    /// Writes the next part of a long reply, if all before it has been sent.
    #[inline(always)]
    pub fn refill(&mut self) {
        if self.unwritten > 0 {
            self.write_later();
        }
    }

    fn write_later(&mut self) {
        let mut part = self.draft();
        // Many short ones, as in a transaction, go out together.
        while let Some(piece) = self.sealed.pop_front_if(|piece| piece.is_later() || !part.is_empty()) {
            (self.sealed_len, self.sealed_memory) =
                (self.sealed_len - piece.bytes().len(), self.sealed_memory - piece.own_memory());
            let rest = match piece {
                Piece::Later(mut later) => {
                    self.unwritten -= 1;
                    part.reserve_part();
                    later.write(&mut part).then_some(Piece::Later(later))
                }
                Piece::Own(bytes) if bytes.len() + part.len() < self.part => {
                    part.spill(&bytes);
                    None
                }
                other => Some(other),
            };
            if rest.is_some() || !part.is_below(self.part()) {
                part.seal_tail();
                rest.into_iter().for_each(|piece| part.push(piece));
                break;
            }
        }
        part.seal_tail();
        self.overflowed |= part.overflowed;
        self.sealed_len += part.sealed_len;
        self.sealed_memory += part.sealed_memory;
        self.unwritten += part.unwritten;
        part.sealed.into_iter().rev().for_each(|piece| self.sealed.push_front(piece));
    }

    /// Forgets all that is unsent.
    pub fn clear(&mut self) {
        *self = self.draft();
    }

    /// The bytes that can be sent now, in order.
    #[inline]
    pub fn unsent(&self) -> impl Iterator<Item = &[u8]> {
        let mut skip = self.sent;
        let pieces = self.sealed.iter().take_while(|piece| !piece.is_later()).map(Piece::bytes);
        pieces.chain((self.unwritten == 0).then_some(&self.tail[..])).map(move |bytes| &bytes[mem::take(&mut skip)..])
    }

    /// The unsent bytes, if they lie together.
    #[inline]
    pub fn contiguous(&self) -> Option<&[u8]> {
        self.sealed.is_empty().then(|| &self.tail[self.sent..])
    }

    /// Forgets the first `count` unsent bytes.
    #[inline]
    pub fn consume(&mut self, count: usize) {
        self.sent += count;
        while let Some(piece) = self.sealed.pop_front_if(|piece| piece.bytes().len() <= self.sent && !piece.is_later())
        {
            self.sent -= piece.bytes().len();
            self.sealed_len -= piece.bytes().len();
            self.sealed_memory -= piece.own_memory();
        }
        if self.sealed.is_empty() && self.sent == self.tail.len() {
            self.sealed.shrink_to_fit();
            self.tail.clear();
            self.sent = 0;
        }
    }

    /// Swaps the buffer of an empty reply, so that idle connections need hold none.
    #[inline]
    pub fn replace_buffer(&mut self, buffer: Vec<u8>) -> Vec<u8> {
        assert!(self.is_empty() && buffer.is_empty());
        mem::replace(&mut self.tail, buffer)
    }

    /// Bytes allocated for this reply alone.
    #[inline]
    pub fn memory(&self) -> usize {
        self.sealed_memory + self.tail.capacity()
    }

    /// Bytes of shared values that nothing but replies keeps alive.
    pub fn kept_memory(&self) -> usize {
        let kept = |piece: &Piece| match piece {
            Piece::Own(_) => 0,
            Piece::Shared(shared) => shared.kept_for_replies(),
            Piece::Later(later) => later.kept(),
        };
        self.sealed.iter().map(kept).sum()
    }

    /// Bytes that are sent from where they lie.
    pub fn shared_len(&self) -> usize {
        self.sealed.iter().filter(|piece| matches!(piece, Piece::Shared(_))).map(|piece| piece.bytes().len()).sum()
    }

    /// The number of full pieces, and the length and capacity of the one being filled.
    pub fn shape(&self) -> (usize, usize, usize) {
        (self.sealed.len(), self.tail.len(), self.tail.capacity())
    }

    /// Sets the size of the buffers for long replies, within bounds.
    #[inline]
    pub fn set_part(&mut self, bytes: usize) {
        self.part = 1 << bytes.clamp(PART / 4, PIECE).ilog2();
    }

    /// Sets the most memory that unsent replies may take.
    #[inline]
    pub fn set_ceiling(&mut self, bytes: usize) {
        self.ceiling = bytes;
    }

    /// Whether a reply was cut short at the ceiling. The connection can then only be closed.
    #[inline]
    pub fn overflowed(&self) -> bool {
        self.overflowed
    }
}
