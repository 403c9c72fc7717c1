//! Raw bytes: malformed frames and inline commands get the same replies, and close the connection or not alike.

use super::draw::Draw;
use super::session::Both;
use super::{DEFAULT_SEEDS, seeds};
use crate::support::{Client, Escaped, Server, Value};

/// Follows a case, so that an open connection is known by a reply rather than by a silence.
const PROBE: &[u8] = b"*2\r\n$4\r\nECHO\r\n$10\r\nstill open\r\n";

const FRAMES: &[&[u8]] = &[
    b"*0\r\n",
    b"*-1\r\n",
    b"*-7\r\n",
    b"*\r\n",
    b"*x\r\n",
    b"*+1\r\n",
    b"*01\r\n",
    b"* 1\r\n",
    b"*1 \r\n",
    b"*2147483648\r\n",
    b"*99999999999999999999\r\n",
    b"*1\r\n+PING\r\n",
    b"*1\r\n:1\r\n",
    b"*1\r\n*1\r\n",
    b"*1\r\n\r\n",
    b"*1\r\nPING\r\n",
    b"*1\r\n$\r\n",
    b"*1\r\n$x\r\n",
    b"*1\r\n$-1\r\n",
    b"*1\r\n$04\r\nPING\r\n",
    b"*1\r\n$536870913\r\n",
    b"*1\r\n$99999999999999999999\r\n",
    b"*1\r\n$0\r\n\r\n",
    b"*2\r\n$4\r\nECHO\r\n",
    b"*2\r\n$4\r\nECHO\r\n$4\r\n\r\n\0\xff\r\n",
    b"*1\r\n$4\r\nPING\r\n*1\r\n?\r\n",
    b"*1\r\n$5\r\nMULTI\r\n*x\r\n",
    b"*1\r\n$4\r\nQUIT\r\n",
];

const INLINE: &[&[u8]] = &[
    b"PING\r\n",
    b"PING\n",
    b"\r\n\n  \t\r\n",
    b"  ECHO \t spaced  \r\n",
    b"SET a one\nSET b two\r\nMGET a b\n",
    b"ECHO \"\"\r\n",
    b"ECHO \"two words\"\r\n",
    b"ECHO \"\\x41\\xzz\\x4\\n\\r\\t\\b\\a\\q\\\\\\\"\"\r\n",
    b"ECHO 'it\\'s \\n'\r\n",
    b"ECHO mid\"dle part\"\r\n",
    b"ECHO \xff\xfe\r\n",
    b"ECHO \"open\r\n",
    b"ECHO 'open\r\n",
    b"ECHO \"closed\"early\r\n",
    b"ECHO 'closed'early\r\n",
    b"PING\r\nECHO \"\\\r\n",
    b"$4\r\nPING\r\n",
    b"+OK\r\n",
    b"QUIT now\r\nPING\r\n",
    b"POST / HTTP/1.1\r\n",
    b"Host: localhost\r\n",
];

#[test]
fn malformed_frames_get_the_same_error_and_close_only_their_connection() {
    compare_cases(FRAMES.iter().map(|frame| [frame, PROBE].concat()));
}

#[test]
fn inline_commands_are_split_alike() {
    compare_cases(INLINE.iter().map(|line| [line, PROBE].concat()));
}

#[test]
fn random_quoting_is_split_alike() {
    compare_cases(seeds(DEFAULT_SEEDS).flat_map(|seed| {
        let mut draw = Draw::new(seed);
        (0..30).map(move |_| [b"ECHO ", &draw.text(b"ax4n\\\\\"\"'' \t", 0..=8)[..], b"\r\n", PROBE].concat())
    }));
}

/// No probe follows these, since its line ending would end the line.
#[test]
fn endless_lines_are_cut_off_alike() {
    compare_cases(["ECHO ", "*"].map(|start| [start.as_bytes(), &[b'1'; 70_000]].concat()));
}

#[test]
fn a_stranger_may_declare_only_small_frames() {
    let flags = ["--requirepass", "secret"];
    let servers = Both { redis: Server::redis(&flags), plimsoll: Server::plimsoll(&flags) };
    for case in [&b"*11\r\n"[..], b"*1\r\n$16385\r\n"] {
        compare_case(&servers, case, case.len());
    }
}

fn compare_cases(cases: impl IntoIterator<Item = Vec<u8>>) {
    let servers = Both::start(2);
    let mut bystander = servers.plimsoll.client();
    for case in cases {
        compare_case(&servers, &case, case.len());
        compare_case(&servers, &case, case.len().div_ceil(100));
        assert_eq!(bystander.run("PING"), Value::status("PONG"), "after {:?}", Escaped(&case));
    }
}

/// Plimsoll gets the case in pieces, which must make no difference. Redis gets it in one write, since 8.8 stays silent
/// about a bad argument that arrives later than its command's header.
fn compare_case(servers: &Both<Server>, case: &[u8], piece_len: usize) {
    let Both { redis, plimsoll } = servers.clients();
    let (expected, actual) = (outcome(redis, case, case.len()), outcome(plimsoll, case, piece_len));
    assert_eq!(actual, expected, "Plimsoll (left) and Redis on {:?}, in pieces of {piece_len}", Escaped(case));
}

/// The replies before the probe's, and whether the server hung up instead of answering it.
fn outcome(mut client: Client, case: &[u8], piece_len: usize) -> (Vec<Value>, &'static str) {
    // The server may hang up before the last piece, and what it said until then can still be read.
    let _ = case.chunks(piece_len).try_for_each(|piece| client.send_raw(piece));
    let mut replies = Vec::new();
    loop {
        match client.try_read() {
            Ok(Some(reply)) if reply == Value::bulk("still open") => return (replies, "open"),
            Ok(Some(reply)) => replies.push(reply),
            Ok(None) => return (replies, "closed"),
            Err(error) => panic!("{error} after {replies:?}, in answer to {:?}", Escaped(case)),
        }
    }
}
