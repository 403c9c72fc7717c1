//! Bytes that have been received and not yet executed.

use std::collections::VecDeque;
use std::mem;

use std::sync::Arc;

use pages::{Arrival, Blob, Pool};
use resp::{LargeArgs, Limits, Progress, SharedBytes};

/// Input beyond the commands that are next in line waits in pieces of this size, so that a long backlog is never
/// copied to grow and is freed as it is executed.
const PIECE: usize = 64 * 1024;

/// The most backlog that is moved in one turn.
const REFILL_PIECES: usize = 4;

/// About what running a command takes for each argument beyond its bytes, and the least that one takes to send.
const ARGUMENT_MEMORY: usize = 32;
const SHORTEST_ARGUMENT: usize = b"$0\r\n\r\n".len();

struct Received(Arc<Blob>);

impl SharedBytes for Received {
    fn bytes(&self) -> &[u8] {
        self.0.bytes()
    }

    fn kept_for_replies(&self) -> usize {
        0
    }
}

#[derive(Default)]
pub(crate) struct Input {
    /// What commands are parsed from. It has been executed up to `start`.
    pub front: Vec<u8>,
    pub start: usize,
    /// How much is known of the command at `start`, if it is partial.
    pub progress: Progress,
    /// The large arguments of the command at `start`, whose bytes are left out of the front.
    pub large: LargeArgs,
    arriving: Option<Box<Arrival>>,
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

    /// Bytes of large arguments. The pool counts them against clients, so they are in neither of the other figures.
    #[inline]
    pub fn large_len(&self) -> usize {
        self.large.bytes() + self.arriving.as_ref().map_or(0, |arrival| arrival.received())
    }

    #[inline]
    pub fn backlog_len(&self) -> usize {
        self.backlog_len
    }

    #[inline]
    pub fn memory(&self) -> usize {
        self.front.capacity() + self.backlog.len() * PIECE
    }

    /// What the arguments that have arrived will take when the next command runs, if that is a long one.
    #[inline]
    pub fn argument_memory(&self) -> usize {
        if self.front_len() <= PIECE || self.front[self.start] != b'*' {
            return 0;
        }
        let count = self.front[self.start + 1..][..PIECE].split(|&byte| byte == b'\r').next().and_then(resp::parse_i64);
        (count.unwrap_or(0).max(0) as usize).min(self.front_len() / SHORTEST_ARGUMENT) * ARGUMENT_MEMORY
    }

    #[inline]
    fn has_backlog(&self) -> bool {
        self.backlog_len > 0
    }

    /// Whether a command that was partial may get further without more input.
    #[inline]
    pub fn has_more(&self) -> bool {
        self.has_backlog() || self.front_len() >= self.progress.wanted().max(1)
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
        for _ in 0..REFILL_PIECES {
            if !self.has_backlog() || !self.front_is_short() {
                break;
            }
            let piece = self.backlog.pop_front().expect("there is a backlog");
            self.backlog_len -= piece.len();
            self.extend_front(&piece);
            self.backlog.shrink_to(self.backlog.len() * 4);
        }
    }

    /// Notes that the command at `start` is partial. False means that there is no room for its large argument.
    #[inline]
    pub fn await_rest(&mut self, start: usize, progress: Progress, pool: &Arc<Pool>) -> bool {
        (self.start, self.progress) = (start, progress);
        let Some((offset, len)) = self.progress.large_arg() else { return true };
        self.arriving = Arrival::expect(pool, len).map(Box::new);
        let body = start + offset;
        let rest = self.take_arriving(body);
        // Whichever is shorter closes the gap: the command so far, or what follows the argument.
        if offset < self.front.len() - rest {
            self.front.copy_within(start..body, rest - offset);
            self.start = rest - offset;
        } else {
            self.front.drain(body..rest);
        }
        rest > body || self.arriving.is_some()
    }

    /// Gives the large argument what the front has of it from `at` on, and returns where that ends.
    fn take_arriving(&mut self, at: usize) -> usize {
        let Some(arrival) = &mut self.arriving else { return at };
        let end = self.front.len() - arrival.take(&self.front[at..]).len();
        self.finish_arriving();
        end
    }

    fn finish_arriving(&mut self) {
        if let Some(whole) = self.arriving.take_if(|arrival| arrival.missing() == 0) {
            self.large.push(Arc::new(Received(whole.finish())));
        }
    }

    /// How much of a large argument has yet to arrive.
    #[inline]
    pub fn missing(&self) -> usize {
        self.arriving.as_ref().map_or(0, |arrival| arrival.missing())
    }

    /// Where some of that can be read to, if there is no backlog. [`Self::note_filled`] must follow.
    pub fn room(&mut self) -> &mut [u8] {
        debug_assert!(!self.has_backlog());
        self.arriving.as_mut().map_or(&mut [], |arrival| arrival.room())
    }

    pub fn note_filled(&mut self, count: usize) {
        self.arriving.iter_mut().for_each(|arrival| arrival.note_filled(count));
        self.finish_arriving();
    }

    #[inline]
    fn extend_front(&mut self, mut bytes: &[u8]) {
        if let Some(arrival) = &mut self.arriving {
            bytes = arrival.take(bytes);
            self.finish_arriving();
        }
        if self.start > 0 {
            self.front.drain(..mem::take(&mut self.start));
            self.front.shrink_to(self.front.len().max(4 * PIECE));
        }
        self.front.extend_from_slice(bytes);
    }

    /// Gives up room that came with a reused buffer and is not needed.
    pub fn trim(&mut self) {
        self.front.shrink_to(2 * self.front.len());
    }

    /// Gives up all room beyond what a connection may hold before it has authenticated.
    pub fn tighten(&mut self) {
        if self.front.capacity() > Limits::GUEST_MAX_COMMAND && self.front_len() <= Limits::GUEST_MAX_COMMAND {
            self.front.drain(..mem::take(&mut self.start));
            self.front.shrink_to_fit();
        }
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
