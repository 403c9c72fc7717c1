//! Messages that wait apart from a connection's replies.

use std::mem;

use super::{Protocol, Reply};
use crate::parse_i64;

impl Reply {
    /// Moves all of `waiting`, of which nothing has been sent, to the end of this reply. It keeps a buffer of at most
    /// `kept` bytes.
    #[inline]
    pub fn take_from(&mut self, waiting: &mut Reply, kept: usize) {
        self.overflowed |= waiting.overflowed;
        if !waiting.sealed.is_empty() {
            self.seal_tail();
            mem::take(&mut waiting.sealed).into_iter().for_each(|piece| self.push(piece));
            (waiting.sealed_len, waiting.sealed_memory, waiting.unwritten) = (0, 0, 0);
        }
        self.spill(&waiting.tail);
        waiting.tail.clear();
        waiting.tail.shrink_to(kept);
    }

    /// Changes the protocol of a reply that holds only pushed messages and status lines. RESP2 has no spelling for any
    /// pushed message but a published one, so the others are dropped.
    #[inline]
    pub fn respell_messages(&mut self, protocol: Protocol) {
        if self.protocol != protocol {
            self.protocol = protocol;
            self.respell();
        }
    }

    #[cold]
    fn respell(&mut self) {
        let frames = self.unsent().collect::<Vec<_>>().concat();
        self.clear();
        let mut rest = &frames[..];
        while let Some((frame, after)) = split_frame(rest) {
            rest = after;
            let Some((b'*' | b'>', body)) = frame.split_first() else {
                self.spill(frame);
                continue;
            };
            let kinds = [&b"3\r\n$7\r\nmessage"[..], b"4\r\n$8\r\npmessage", b"3\r\n$8\r\nsmessage"];
            if kinds.iter().any(|kind| body.starts_with(kind)) {
                self.tail.push(self.either(b'*', b'>'));
                self.spill(body);
            }
        }
    }
}

/// The first whole frame, and what follows it.
fn split_frame(frames: &[u8]) -> Option<(&[u8], &[u8])> {
    let (mut at, mut missing) = (0, 1);
    while missing > 0 {
        let rest = frames.get(at..)?;
        let (marker, text) = rest[..rest.iter().position(|&byte| byte == b'\r')?].split_first()?;
        let length = parse_i64(text).and_then(|length| usize::try_from(length).ok());
        (at, missing) = (at + text.len() + 3, missing - 1);
        match (marker, length) {
            (b'*' | b'>', Some(length)) => missing += length,
            (b'$', Some(length)) => at += length + 2,
            _ => {}
        }
    }
    frames.split_at_checked(at)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn respelling_keeps_published_messages_and_status_lines() {
        let mut waiting = Reply { protocol: Protocol::Resp3, ..Reply::default() };
        waiting.encoded(b">2\r\n$10\r\ninvalidate\r\n*1\r\n$1\r\nk\r\n+line\r\n>2\r\n$10\r\ninvalidate\r\n_\r\n");
        waiting.encoded(b">3\r\n$7\r\nmessage\r\n$0\r\n\r\n$4\r\n>1\r\n\r\n");
        waiting.respell_messages(Protocol::Resp2);
        assert_eq!(waiting.contiguous().unwrap(), b"+line\r\n*3\r\n$7\r\nmessage\r\n$0\r\n\r\n$4\r\n>1\r\n\r\n");
    }
}
