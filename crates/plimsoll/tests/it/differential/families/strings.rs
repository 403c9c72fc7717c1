//! The string commands of Redis 7.4.

use super::{Draw, Session, attempt};
use crate::differential::draw::Unit;
use crate::support::{Args, args};

const MAX_STRING_LEN: i64 = 512 << 20;

pub fn step(session: &mut Session, draw: &mut Draw) {
    let key = draw.key();
    let command = match draw.below(32) {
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
        _ => return longest_common_subsequence(session, draw),
    };
    attempt(session, draw, command);
}

fn set_option(draw: &mut Draw) -> Args {
    if draw.one_in(3) { expiry_option(draw) } else { args![draw.pick(&["NX", "XX", "GET", "KEEPTTL"])] }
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
