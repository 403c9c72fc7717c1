//! Replies as a socket gets them.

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
