//! Replies to bytes.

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
        if self.protocol == Protocol::Resp2 {
            return self.bulk(text);
        }
        self.header(b'=', text.len() + 4);
        self.tail.extend_from_slice(b"txt:");
        self.spill(text);
        self.tail.extend_from_slice(b"\r\n");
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
    pub fn append(&mut self, draft: Reply) {
        self.overflowed |= draft.overflowed;
        if !draft.sealed.is_empty() {
            self.seal_tail();
            draft.sealed.into_iter().for_each(|piece| self.push(piece));
        }
        self.spill(&draft.tail);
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
    fn line(&mut self, marker: u8, text: &[u8]) {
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

/// The sending side.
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

    /// The number of full pieces, and the bytes in the one being filled.
    pub fn shape(&self) -> (usize, usize) {
        (self.sealed.len(), self.tail.len())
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

#[cfg(test)]
mod tests {
    use super::*;

    impl SharedBytes for Vec<u8> {
        fn bytes(&self) -> &[u8] {
            self
        }

        fn kept_for_replies(&self) -> usize {
            self.len()
        }
    }

    fn drain(reply: &mut Reply, step: usize) -> Vec<u8> {
        let mut sent = Vec::new();
        while !reply.is_empty() {
            reply.refill();
            let before = sent.len();
            sent.extend(reply.unsent().flatten().take(step));
            reply.consume(sent.len() - before);
        }
        sent
    }

    #[test]
    fn each_protocol_has_its_own_spelling() {
        for (protocol, expected) in [
            (Protocol::Resp2, "*2\r\n*100\r\n$-1\r\n*-1\r\n$3\r\n1.5\r\n$2\r\nhi\r\n:-12\r\n"),
            (Protocol::Resp3, "%1\r\n~100\r\n_\r\n_\r\n,1.5\r\n=6\r\ntxt:hi\r\n:-12\r\n"),
        ] {
            let mut reply = Reply { protocol, ..Reply::default() };
            reply.map(1);
            reply.set(100);
            reply.null();
            reply.null_array();
            reply.double(1.5);
            reply.text(b"hi");
            reply.integer(-12);
            assert_eq!(drain(&mut reply, 7), expected.as_bytes());
        }
    }

    #[test]
    fn an_error_cannot_forge_a_second_reply() {
        let mut reply = Reply::default();
        reply.error(b"ERR unknown 'a\r\n+OK'");
        assert_eq!(drain(&mut reply, 100), b"-ERR unknown 'a  +OK'\r\n");
    }

    #[test]
    fn long_shared_and_drafted_parts_keep_their_order() {
        let long: Vec<u8> = (0..3 * PIECE + 5).map(|i| i as u8).collect();
        let mut reply = Reply::default();
        reply.ok();
        reply.consume(2);
        let mut draft = reply.draft();
        draft.bulk(&long);
        draft.shared_bulk(Arc::new(b"abc".to_vec()));
        reply.append(draft);
        reply.ok();
        assert_eq!(reply.kept_memory(), 3);
        let header = format!("K\r\n${}\r\n", long.len());
        assert_eq!(drain(&mut reply, 9999), [header.as_bytes(), &long, b"\r\n$3\r\nabc\r\n+OK\r\n"].concat());
        assert!(reply.memory() <= PIECE);
    }

    /// Counts up to a number.
    struct Counting(std::ops::Range<usize>);

    impl Later for Counting {
        fn write(&mut self, reply: &mut Reply) -> bool {
            while let Some(number) = reply.is_below(reply.part()).then(|| self.0.next()).flatten() {
                reply.count(number);
            }
            !self.0.is_empty()
        }

        fn kept(&self) -> usize {
            0
        }
    }

    #[test]
    fn parts_that_are_left_for_later_come_in_their_places_and_take_little_memory() {
        let (mut reply, mut expected) = (Reply::default(), Reply::default());
        for len in [0, 100_000, 3, 0, 5000, 5000, 1] {
            let mut draft = reply.draft();
            draft.later(Counting(0..len));
            draft.ok();
            reply.append(draft);
            (0..len).for_each(|number| expected.count(number));
            expected.ok();
            for reply in [&mut reply, &mut expected].into_iter().filter(|_| len == 3) {
                reply.shared_bulk(Arc::new(b"abc".to_vec()));
            }
        }
        (0..10).for_each(|_| reply.refill());
        assert!(!reply.is_below(usize::MAX) && reply.memory() < 2 * PART);
        assert_eq!(drain(&mut reply, 999), drain(&mut expected, 999));
    }

    #[test]
    fn a_reply_stops_growing_at_its_ceiling() {
        let mut reply = Reply::default();
        reply.set_ceiling(4 * PIECE);
        (0..10_000).for_each(|_| reply.bulk(&[0; 1000]));
        assert!(reply.overflowed());
        assert!(reply.memory() <= 6 * PIECE);
    }
}
