//! The string commands.

use super::{Draw, Session, attempt};
use crate::differential::draw::Unit;
use crate::support::{Args, ToArg, Value, args};

const MAX_STRING_LEN: i64 = 512 << 20;

pub fn step(session: &mut Session, draw: &mut Draw) {
    let key = draw.key();
    let command = match draw.below(40) {
        0..4 => args!["SET", key, draw.value()],
        4..9 => {
            let set = args!["SET", key, draw.value()];
            draw.extend(set, 1..=3, set_option)
        }
        9..12 => args!["GET", key],
        12 => args![draw.pick(&["SETNX", "GETSET"]), key, draw.value()],
        13 => args!["SETEX", key, draw.lifetime(Unit::Seconds), draw.value()],
        14 => args!["PSETEX", key, draw.lifetime(Unit::Millis), draw.value()],
        15 => args![draw.pick(&["GETDEL", "STRLEN", "STRLEN"]), key],
        16 | 17 => draw.extend(args!["GETEX", key], 0..=2, getex_option),
        18 => draw.extend(args!["MGET", key], 0..=8, |draw| args![draw.key()]),
        19 | 20 => {
            let name = args![draw.pick(&["MSET", "MSETNX"])];
            draw.extend(name, 1..=5, |draw| args![draw.key(), draw.value()])
        }
        21 | 22 => args!["APPEND", key, draw.value()],
        23 | 24 => args!["SETRANGE", key, draw.offset(MAX_STRING_LEN), draw.value()],
        25 | 26 => args![draw.pick(&["GETRANGE", "SUBSTR"]), key, draw.index(), draw.index()],
        27..31 => return count(session, draw, &key),
        31..35 => return compare(session, draw, &key),
        35 | 36 => {
            let pairs = draw.extend(Vec::new(), 1..=3, |draw| args![draw.key(), draw.value()]);
            let count =
                if draw.one_in(10) { draw.pick(&["0", "9", "-1", "x"]).to_arg() } else { (pairs.len() / 2).to_arg() };
            draw.extend([args!["MSETEX", count], pairs].concat(), 0..=2, msetex_option)
        }
        37 | 38 => return count_within_bounds(session, draw, &key),
        _ => return longest_common_subsequence(session, draw),
    };
    attempt(session, draw, command);
}

fn set_option(draw: &mut Draw) -> Args {
    if draw.one_in(3) { expiry_option(draw) } else { args![draw.pick(&["NX", "XX", "GET", "KEEPTTL"])] }
}

/// With a deadline that has passed Redis stores dead keys, which `DBSIZE` and `WATCH` see. Plimsoll does as `SET` does.
fn msetex_option(draw: &mut Draw) -> Args {
    let option = set_option(draw);
    let has_passed = option.get(1).is_some_and(|time| time == b"1" || time == b"1000000000");
    if has_passed { Vec::new() } else { option }
}

fn getex_option(draw: &mut Draw) -> Args {
    if draw.one_in(4) { args![draw.pick(&["PERSIST", "PERSIST", "KEEPTTL", "NX"])] } else { expiry_option(draw) }
}

pub fn expiry_option(draw: &mut Draw) -> Args {
    match draw.below(4) {
        0 => args!["EX", draw.lifetime(Unit::Seconds)],
        1 => args!["PX", draw.lifetime(Unit::Millis)],
        2 => args!["EXAT", draw.deadline(Unit::Seconds)],
        _ => args!["PXAT", draw.deadline(Unit::Millis)],
    }
}

/// Most values are not numbers, so the key is often given one first.
fn count(session: &mut Session, draw: &mut Draw, key: &[u8]) {
    if draw.one_in(2) {
        session.send(args!["SET", key, if draw.one_in(4) { draw.float() } else { draw.integer() }, "KEEPTTL"]);
    }
    for _ in 0..=draw.below(3) {
        let command = match draw.below(3) {
            0 => args![draw.pick(&["INCR", "DECR"]), key],
            1 => args![draw.pick(&["INCRBY", "DECRBY"]), key, draw.integer()],
            _ => args!["INCRBYFLOAT", key, draw.float()],
        };
        attempt(session, draw, command);
    }
}

/// A comparison is often with what the key holds.
fn compare(session: &mut Session, draw: &mut Draw, key: &[u8]) {
    let test = draw.pick(&["IFEQ", "IFNE", "IFDEQ", "IFDNE"]);
    let is_of_digest = test.len() == 5;
    let given = match session.ask(args![if is_of_digest { "DIGEST" } else { "GET" }, key]).redis {
        Value::Bulk(digest) if is_of_digest && draw.one_in(4) => digest.to_ascii_uppercase(),
        Value::Bulk(held) if draw.one_in(2) => held,
        _ if is_of_digest => draw.pick(&["0123456789abcdef", "not hexadecimal!", "abc"]).into(),
        _ => draw.value(),
    };
    if draw.one_in(3) {
        let delex = if draw.one_in(6) { args!["DELEX", key] } else { args!["DELEX", key, test, given] };
        return attempt(session, draw, delex);
    }
    let (set, before) = (args!["SET", key, draw.value()], usize::from(draw.one_in(4)));
    let set = [draw.extend(set, before..=before, set_option), args![test, given]].concat();
    let set = draw.extend(set, 0..=2, set_option);
    // To `GET` with a digest of the wrong length Redis replies twice.
    if !is_of_digest || !set.contains(&b"GET".to_vec()) {
        attempt(session, draw, set);
    } else if given.len() == 16 {
        session.send(set);
    }
}

fn count_within_bounds(session: &mut Session, draw: &mut Draw, key: &[u8]) {
    let is_float = draw.one_in(3);
    let number = |draw: &mut Draw| if is_float { draw.float() } else { draw.integer() };
    if draw.one_in(2) {
        session.send(args!["SET", key, number(draw), "KEEPTTL"]);
    }
    for _ in 0..=draw.below(3) {
        let mut increx = args!["INCREX", key];
        if is_float || draw.one_in(2) {
            increx.extend(args![if is_float { "BYFLOAT" } else { "BYINT" }, number(draw)]);
        }
        let increx = draw.extend(increx, 0..=3, |draw| match draw.below(8) {
            0..3 => args![draw.pick(&["LBOUND", "UBOUND"]), number(draw)],
            3 | 4 => expiry_option(draw),
            _ => args![draw.pick(&["SATURATE", "SATURATE", "SATURATE", "ENX", "PERSIST"])],
        });
        attempt(session, draw, increx);
    }
}

/// `LCS` is quadratic, so it has keys of its own, whose values are short and alike.
fn longest_common_subsequence(session: &mut Session, draw: &mut Draw) {
    let longest = draw.pick(&[4, 30, 300]);
    session.send(args!["MSET", "lcs:a", draw.text(b"abc", 0..=longest), "lcs:b", draw.text(b"abcd", 0..=longest)]);
    let lcs = args!["LCS", "lcs:a", draw.pick(&["lcs:b", "lcs:b", "lcs:b", "lcs:a", "lcs:absent"])];
    let command = draw.extend(lcs, 0..=3, |draw| match draw.below(5) {
        0 => args!["MINMATCHLEN", draw.integer()],
        _ => args![draw.pick(&["IDX", "IDX", "WITHMATCHLEN", "LEN"])],
    });
    attempt(session, draw, command);
}
