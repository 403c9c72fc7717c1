//! Bytes that have been received and not yet executed.

use std::collections::VecDeque;
use std::mem;

use resp::Progress;

/// Input beyond the commands that are next in line waits in pieces of this size, so that a long backlog is never
/// copied to grow and is freed as it is executed.
const PIECE: usize = 64 * 1024;

#[derive(Default)]
pub(crate) struct Input {
    /// What commands are parsed from. It has been executed up to `start`.
    pub front: Vec<u8>,
    pub start: usize,
    /// How much is known of the command at `start`, if it is partial.
    pub progress: Progress,
    backlog: VecDeque<Vec<u8>>,
    backlog_len: usize,
}

impl Input {
    #[inline]
    pub fn len(&self) -> usize {
        self.front_len() + self.backlog_len
    }

    #[inline]
    pub fn front_len(&self) -> usize {
        self.front.len() - self.start
    }

    #[inline]
    pub fn backlog_len(&self) -> usize {
        self.backlog_len
    }

    #[inline]
    pub fn memory(&self) -> usize {
        self.front.capacity() + self.backlog.len() * PIECE
    }

    #[inline]
    pub fn has_backlog(&self) -> bool {
        self.backlog_len > 0
    }

    #[inline]
    fn front_is_short(&self) -> bool {
        self.front_len() < self.progress.wanted().max(PIECE)
    }

    #[inline]
    pub fn push(&mut self, mut bytes: &[u8]) {
        if !self.has_backlog() && self.front_is_short() {
            return self.extend_front(bytes);
        }
        self.backlog_len += bytes.len();
        while !bytes.is_empty() {
            if self.backlog.back().is_none_or(|piece| piece.len() == PIECE) {
                self.backlog.push_back(Vec::with_capacity(PIECE));
            }
            let piece = self.backlog.back_mut().expect("a piece with room");
            let (fitting, rest) = bytes.split_at(bytes.len().min(PIECE - piece.len()));
            piece.extend_from_slice(fitting);
            bytes = rest;
        }
    }

    /// Moves backlog to the front if that is running out. Positions in the front do not survive this.
    #[inline]
    pub fn refill(&mut self) {
        while self.has_backlog() && self.front_is_short() {
            let piece = self.backlog.pop_front().expect("there is a backlog");
            self.backlog_len -= piece.len();
            self.extend_front(&piece);
            self.backlog.shrink_to(self.backlog.len() * 4);
        }
    }

    #[inline]
    fn extend_front(&mut self, bytes: &[u8]) {
        if self.start > 0 {
            self.front.drain(..mem::take(&mut self.start));
            self.front.shrink_to(self.front.len().max(4 * PIECE));
        }
        let needed = self.front.len() + bytes.len();
        if needed > self.front.capacity() {
            // Doubling stops at what the command is known to need, unless that is only the next of many arguments.
            let doubled = self.front.capacity() * 2;
            let known = if self.progress.wanted() > needed + PIECE { self.progress.wanted() + PIECE } else { doubled };
            self.front.reserve_exact(doubled.min(known).max(needed) - self.front.len());
        }
        self.front.extend_from_slice(bytes);
    }

    /// Swaps the buffer of an empty input, so that idle connections need hold none.
    #[inline]
    pub fn replace_buffer(&mut self, buffer: Vec<u8>) -> Vec<u8> {
        debug_assert!(self.len() == 0 && buffer.is_empty());
        self.start = 0;
        self.front.clear();
        mem::replace(&mut self.front, buffer)
    }
}
