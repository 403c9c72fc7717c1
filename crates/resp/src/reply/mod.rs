//! Replies to bytes.

mod messages;
mod sending;
#[cfg(test)]
mod tests;

use std::collections::VecDeque;
use std::mem;
use std::sync::Arc;

use crate::DoubleText;

/// Replies are kept in pieces of about this size, so that a long one is never copied to grow and is freed as it is sent.
const PIECE: usize = 64 * 1024;

/// The usual size of the buffer that a long reply is written into a part at a time, which is all that a slow reader
/// costs.
pub const PART: usize = 32 * 1024;
/// What a part leaves of its buffer for the item that passes its end.
const PART_MARGIN: usize = 1024;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Protocol {
    #[default]
    Resp2,
    Resp3,
}

/// Bytes that commands and replies use where they are.
pub trait SharedBytes: Send + Sync {
    fn bytes(&self) -> &[u8];

    /// The memory that stays allocated only for the sake of replies.
    fn kept_for_replies(&self) -> usize;
}

/// A part of a reply that is written only once all before it has been sent.
pub trait Later: Send {
    /// Writes something, and stops at about [`Reply::part`] bytes. False means that that was the last.
    fn write(&mut self, reply: &mut Reply) -> bool;

    /// The memory that stays allocated only for its sake.
    fn kept(&self) -> usize;

    /// What it has allocated for itself, which counts as part of the reply. Only a write may change this.
    fn memory(&self) -> usize {
        0
    }
}

enum Piece {
    Own(Vec<u8>),
    Shared(Arc<dyn SharedBytes>),
    Later(Box<dyn Later>),
}

impl Piece {
    fn bytes(&self) -> &[u8] {
        match self {
            Piece::Own(bytes) => bytes,
            Piece::Shared(shared) => shared.bytes(),
            Piece::Later(_) => &[],
        }
    }

    fn own_memory(&self) -> usize {
        size_of::<Piece>()
            + match self {
                Piece::Own(bytes) => bytes.capacity(),
                Piece::Shared(_) => 0,
                Piece::Later(later) => size_of_val(&**later) + later.memory(),
            }
    }

    fn is_later(&self) -> bool {
        matches!(self, Piece::Later(_))
    }
}

/// A connection's unsent replies. The writing methods choose the spelling that its protocol needs.
pub struct Reply {
    pub protocol: Protocol,
    sealed: VecDeque<Piece>,
    sealed_len: usize,
    sealed_memory: usize,
    /// The number of [`Later`] pieces.
    unwritten: usize,
    tail: Vec<u8>,
    /// How much of the first piece, or of the tail if there is none, has been sent.
    sent: usize,
    ceiling: usize,
    part: usize,
    overflowed: bool,
}

impl Default for Reply {
    fn default() -> Self {
        Reply {
            protocol: Protocol::default(),
            sealed: VecDeque::new(),
            sealed_len: 0,
            sealed_memory: 0,
            unwritten: 0,
            tail: Vec::new(),
            sent: 0,
            ceiling: usize::MAX,
            part: PART,
            overflowed: false,
        }
    }
}

impl Reply {
    #[inline]
    pub fn ok(&mut self) {
        self.tail.extend_from_slice(b"+OK\r\n");
    }

    pub fn status(&mut self, text: &str) {
        self.line(b'+', text.as_bytes());
    }

    /// `text` starts with the error's code, such as `ERR`.
    pub fn error(&mut self, text: &[u8]) {
        self.line(b'-', text);
    }

    #[inline(always)]
    pub fn integer(&mut self, value: i64) {
        match usize::try_from(value) {
            Ok(value) => self.header(b':', value),
            Err(_) => self.line(b':', itoa::Buffer::new().format(value).as_bytes()),
        }
    }

    /// An integer that is a length or a number of things.
    #[inline]
    pub fn count(&mut self, value: usize) {
        self.header(b':', value);
    }

    #[inline(always)]
    pub fn bulk(&mut self, bytes: &[u8]) {
        self.header(b'$', bytes.len());
        if self.tail.len() + bytes.len() < PIECE {
            self.tail.extend_from_slice(bytes);
        } else {
            self.spill(bytes);
        }
        self.tail.extend_from_slice(b"\r\n");
    }

    /// Announces a bulk string. Its `len` bytes follow through [`Self::bulk_part`].
    pub fn begin_bulk(&mut self, len: usize) {
        self.header(b'$', len);
    }

    pub fn bulk_part(&mut self, bytes: &[u8], is_last: bool) {
        self.spill(bytes);
        if is_last {
            self.tail.extend_from_slice(b"\r\n");
        }
    }

    /// A bulk string that is not copied.
    pub fn shared_bulk(&mut self, shared: Arc<dyn SharedBytes>) {
        self.header(b'$', shared.bytes().len());
        self.seal_tail();
        self.push(Piece::Shared(shared));
        self.tail.extend_from_slice(b"\r\n");
    }

    /// How many bytes of a long reply to write at a time.
    #[inline(always)]
    pub fn part(&self) -> usize {
        self.part - PART_MARGIN
    }

    /// Makes room for a part in one step, where it is sure to be needed.
    pub fn reserve_part(&mut self) {
        self.tail.reserve_exact(self.part.saturating_sub(self.tail.len()));
    }

    /// Leaves this place in the reply to be written as the connection drains.
    pub fn later(&mut self, later: impl Later + 'static) {
        self.seal_tail();
        self.push(Piece::Later(Box::new(later)));
    }

    /// Text for people to read, which RESP3 marks as such.
    pub fn text(&mut self, text: &[u8]) {
        self.verbatim(*b"txt", text);
    }

    pub fn verbatim(&mut self, format: [u8; 3], text: &[u8]) {
        if self.protocol == Protocol::Resp2 {
            return self.bulk(text);
        }
        self.header(b'=', text.len() + 4);
        self.tail.extend(format.into_iter().chain([b':']));
        self.spill(text);
        self.tail.extend_from_slice(b"\r\n");
    }

    pub fn boolean(&mut self, value: bool) {
        let (resp2, resp3) = if value { (b":1\r\n", b"#t\r\n") } else { (b":0\r\n", b"#f\r\n") };
        self.tail.extend_from_slice(self.either(resp2, resp3));
    }

    /// Announces a message that answers no command; its `len` elements follow.
    pub fn push_message(&mut self, len: usize) {
        self.header(self.either(b'*', b'>'), len);
    }

    /// Frames that are in this reply's protocol already.
    #[inline]
    pub fn encoded(&mut self, frames: &[u8]) {
        self.spill(frames);
    }

    #[inline]
    pub fn double(&mut self, value: f64) {
        let text = DoubleText::new(value);
        if self.protocol == Protocol::Resp2 {
            return self.bulk(&text);
        }
        self.tail.push(b',');
        self.spill(&text);
        self.tail.extend_from_slice(b"\r\n");
    }

    #[inline]
    pub fn null(&mut self) {
        self.tail.extend_from_slice(self.either(b"$-1\r\n".as_slice(), b"_\r\n"));
    }

    pub fn null_array(&mut self) {
        self.tail.extend_from_slice(self.either(b"*-1\r\n".as_slice(), b"_\r\n"));
    }

    /// Announces an array; its `len` elements follow.
    #[inline]
    pub fn array(&mut self, len: usize) {
        self.header(b'*', len);
    }

    pub fn set(&mut self, len: usize) {
        self.header(self.either(b'*', b'~'), len);
    }

    /// Announces an array of pairs, which RESP2 runs together. Each starts with [`Self::pair`].
    pub fn pairs(&mut self, pairs: usize) {
        self.array(self.either(pairs * 2, pairs));
    }

    pub fn pair(&mut self) {
        self.tail.extend_from_slice(self.either(b"".as_slice(), b"*2\r\n"));
    }

    /// Announces a map; a key and a value follow for each of its `pairs`.
    pub fn map(&mut self, pairs: usize) {
        self.header(self.either(b'*', b'%'), self.either(pairs * 2, pairs));
    }

    /// Announces a map that RESP2 spells as an array of pairs. Each starts with [`Self::nested_pair`].
    pub fn nested_map(&mut self, pairs: usize) {
        self.header(self.either(b'*', b'%'), pairs);
    }

    pub fn nested_pair(&mut self) {
        self.tail.extend_from_slice(self.either(b"*2\r\n".as_slice(), b""));
    }

    /// An empty reply with this one's protocol and ceiling, for elements whose number is not yet known.
    pub fn draft(&self) -> Reply {
        Reply { protocol: self.protocol, ceiling: self.ceiling, part: self.part, ..Reply::default() }
    }

    /// Moves a draft's contents to the end of this reply.
    pub fn append(&mut self, mut draft: Reply) {
        self.take_from(&mut draft, usize::MAX);
    }

    fn either<T>(&self, resp2: T, resp3: T) -> T {
        if self.protocol == Protocol::Resp2 { resp2 } else { resp3 }
    }

    #[inline(always)]
    fn header(&mut self, marker: u8, number: usize) {
        let digit = |value: usize| b'0' + value as u8;
        match number {
            0..10 => self.tail.extend_from_slice(&[marker, digit(number), b'\r', b'\n']),
            10..100 => self.tail.extend_from_slice(&[marker, digit(number / 10), digit(number % 10), b'\r', b'\n']),
            _ => self.long_header(marker, number),
        }
    }

    fn long_header(&mut self, marker: u8, number: usize) {
        self.tail.push(marker);
        self.tail.extend_from_slice(itoa::Buffer::new().format(number).as_bytes());
        self.tail.extend_from_slice(b"\r\n");
    }

    /// A line may quote what a client sent, so line breaks in it become spaces.
    pub fn line(&mut self, marker: u8, text: &[u8]) {
        self.tail.push(marker);
        self.tail.extend(text.iter().map(|&byte| if matches!(byte, b'\r' | b'\n') { b' ' } else { byte }));
        self.tail.extend_from_slice(b"\r\n");
    }

    fn spill(&mut self, mut bytes: &[u8]) {
        while self.tail.len() + bytes.len() >= PIECE && !self.overflowed {
            let (fitting, rest) = bytes.split_at(PIECE.saturating_sub(self.tail.len()));
            self.tail.reserve_exact(fitting.len());
            self.tail.extend_from_slice(fitting);
            self.seal_tail();
            self.tail.reserve_exact(PIECE);
            bytes = rest;
        }
        if self.overflowed {
            self.tail.clear();
        } else {
            self.tail.extend_from_slice(bytes);
        }
    }

    fn seal_tail(&mut self) {
        let tail = mem::take(&mut self.tail);
        self.push(Piece::Own(tail));
    }

    fn push(&mut self, piece: Piece) {
        self.overflowed |= self.sealed_memory + piece.own_memory() > self.ceiling;
        if !self.overflowed && (piece.is_later() || !piece.bytes().is_empty()) {
            self.unwritten += usize::from(piece.is_later());
            self.sealed_len += piece.bytes().len();
            self.sealed_memory += piece.own_memory();
            self.sealed.push_back(piece);
        }
    }
}
