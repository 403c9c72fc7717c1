//! Commands that work on a key of any type.

use super::collections::read_whole;
use super::{Draw, Session, attempt, scans};
use crate::differential::session::Both;
use crate::support::{Args, Value, args};

pub fn step(session: &mut Session, draw: &mut Draw) {
    let key = if draw.one_in(4) { draw.collection_key() } else { draw.key() };
    let command = match draw.below(24) {
        0 if draw.one_in(3) => args!["MEMORY", "USAGE", key],
        0 => args!["TYPE", key],
        1..6 => {
            let first = args![draw.pick(&["EXISTS", "EXISTS", "TOUCH", "DEL", "UNLINK"]), key];
            draw.extend(first, 0..=3, |draw| args![draw.key()])
        }
        6..9 => args![draw.pick(&["RENAME", "RENAMENX"]), key, draw.key()],
        9..12 => {
            let copy = args!["COPY", key, draw.key()];
            draw.extend(
                copy,
                0..=2,
                |draw| if draw.one_in(2) { args!["REPLACE"] } else { args!["DB", draw.database()] },
            )
        }
        12 | 13 => args!["MOVE", key, draw.database()],
        14 => args!["KEYS", draw.pattern()],
        15 => {
            let scan = args!["SCAN", draw.pick(&["0", "+0", " 00", "-1", "", "1.5", "18446744073709551616"])];
            draw.extend(scan, 0..=2, |draw| args!["COUNT", draw.pick(&["0", "-1", "x", "5"])])
        }
        16 => args!["OBJECT", draw.pick(&["ENCODING", "REFCOUNT", "IDLETIME", "FREQ"]), key],
        17 => {
            if draw.one_in(3) {
                args!["RANDOMKEY"]
            } else {
                args!["DUMP", key]
            }
        }
        18 | 19 => restore(draw, &key),
        // The scenes need replies, which a transaction holds back.
        _ if session.in_transaction() => return,
        20 => return walk(session, draw),
        21 => return random_key_exists(session),
        22 => return encoding_of_a_fresh_string(session, draw),
        _ => return restore_crosswise(session, draw, &key),
    };
    attempt(session, draw, command);
}

/// Lifetimes that overflow are left out: Redis accepts them, and Plimsoll does not.
fn restore(draw: &mut Draw, key: &[u8]) -> Args {
    let mut payload = rdb::dump_string(&draw.value());
    let at = draw.below(payload.len());
    match draw.below(12) {
        0 => payload[at] ^= 0x10,
        1 => payload.truncate(at.min(9)),
        // A zero checksum is not verified, so these get as far as the decoder.
        2 => payload = [draw.pick::<&[u8]>(&[b"\x63\x01a", b"\x00\x3fa", b"\x00\xc4"]), b"\x0b\x00", &[0; 8]].concat(),
        _ => {}
    }
    let rest = match draw.below(8) {
        0 => args![if draw.one_in(2) { draw.not_integer() } else { b"-1".to_vec() }, payload],
        1 => args![draw.pick(&[0, 1_000_000_000_000_i64]), payload, "ABSTTL"],
        2 => args![draw.distant_deadline_ms(), payload, "ABSTTL"],
        3 | 4 => args![draw.long_lifetime_ms(), payload],
        _ => args![0, payload],
    };
    draw.extend([args!["RESTORE", key], rest].concat(), 0..=2, |draw| match draw.below(6) {
        0 => args!["IDLETIME", draw.pick(&["0", "1000", "-1", "x"])],
        1 => args!["FREQ", draw.pick(&["0", "255", "256", "-1", "x"])],
        _ => args!["REPLACE"],
    })
}

fn restore_crosswise(session: &mut Session, draw: &mut Draw, key: &[u8]) {
    if let Both { redis: Value::Bulk(from_redis), plimsoll: Value::Bulk(from_plimsoll) } =
        session.ask(args!["DUMP", key])
    {
        let target = draw.key();
        let restore = |payload: &[u8]| args!["RESTORE", target, 0, payload, "REPLACE"];
        session.send_each(Both { redis: restore(&from_plimsoll), plimsoll: restore(&from_redis) });
        read_whole(session, &target);
    }
}

fn walk(session: &mut Session, draw: &mut Draw) {
    let options = draw.extend(Vec::new(), 0..=3, |draw| match draw.below(5) {
        0 | 1 => args!["MATCH", draw.pattern()],
        2 | 3 => args!["COUNT", draw.pick(&[1, 7, 1000])],
        _ => args!["TYPE", draw.pick(&["string", "STRING", "hash", "set", "list", "zset", "stream", "array", "nope"])],
    });
    scans::walk(session, &args!["SCAN"], &options, 1);
}

fn random_key_exists(session: &mut Session) {
    if let Value::Bulk(key) = session.ask(args!["RANDOMKEY"]).plimsoll
        && session.ask(args!["EXISTS", key]).redis != Value::Int(1)
    {
        session.fail("RANDOMKEY gave a key that does not exist");
    }
}

/// The answer turns on the lengths of key and value together, and on whether the string has been edited.
fn encoding_of_a_fresh_string(session: &mut Session, draw: &mut Draw) {
    let key = [b"fresh".to_vec(), draw.text(b"x", 0..=3)].concat();
    let value = if draw.one_in(2) { draw.value() } else { draw.text(b"v", 30..=40) };
    session.send(args!["DEL", key]);
    session.send(args!["SET", key, value]);
    if draw.one_in(4) {
        session.send(args!["APPEND", key, "1"]);
    }
    let encodings = session.ask(args!["OBJECT", "ENCODING", key]);
    session.require_equal("the encoding of a fresh string", &encodings);
}
