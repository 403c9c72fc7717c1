//! The array commands of Redis 8.8.

use super::collections::{count, crowd, element, read_whole, subject};
use super::{Draw, Session, attempt};
use crate::support::{Args, ToArg, Value, args};

pub fn step(session: &mut Session, draw: &mut Draw) {
    let key = subject(session, draw, "array");
    let values = |draw: &mut Draw, command| draw.extend(command, 1..=4, |draw| args![value(draw)]);
    let command = match draw.below(50) {
        0..5 => {
            let set = args!["ARSET", key, index(draw)];
            values(draw, set)
        }
        5..8 => draw.extend(args!["ARMSET", key], 1..=4, |draw| args![index(draw), value(draw)]),
        8..11 => values(draw, args!["ARINSERT", key]),
        11..14 => {
            let ring = args!["ARRING", key, if draw.one_in(2) { count(draw) } else { draw.pick(&[9, 600]).to_arg() }];
            values(draw, ring)
        }
        14 => args!["ARSEEK", key, index(draw)],
        15 | 16 => draw.extend(args!["ARDEL", key], 1..=3, |draw| args![index(draw)]),
        17 => draw.extend(args!["ARDELRANGE", key], 1..=2, span),
        18..21 => args![draw.pick(&["ARLEN", "ARCOUNT", "ARNEXT"]), key],
        21 | 22 => args!["ARGET", key, index(draw)],
        23 => draw.extend(args!["ARMGET", key], 1..=5, |draw| args![index(draw)]),
        24 | 25 => [args!["ARGETRANGE", key], span(draw)].concat(),
        26..29 => {
            let scan = [args!["ARSCAN", key], span(draw)].concat();
            draw.extend(scan, 0..=1, |draw| args!["LIMIT", count(draw)])
        }
        29..31 => {
            let last = args!["ARLASTITEMS", key, count(draw)];
            draw.extend(last, 0..=1, |_| args!["REV"])
        }
        31..37 => [args!["AROP", key], span(draw), operation(draw)].concat(),
        37..44 => grep(draw, &key),
        44 => [args!["ARINSERT", key], crowd(draw, &key)].concat(),
        45 => [args!["ARSET", key, index(draw)], crowd(draw, &key)].concat(),
        46 => [args!["ARRING", key, draw.pick(&[9, 100, 600, 3000])], crowd(draw, &key)].concat(),
        47 => return info(session, draw, &key),
        _ => return read_whole(session, &key),
    };
    attempt(session, draw, command);
}

fn index(draw: &mut Draw) -> Vec<u8> {
    match draw.below(40) {
        0 => draw.pick(&["-1", "x", "", "+3", "04", " 5", "-0", "1.0", "18446744073709551616"]).to_arg(),
        1 => (u64::MAX - draw.below(20) as u64).to_string().into(),
        2 => (draw.pick(&[1u64 << 32, 1 << 63]) - 2 + draw.below(4) as u64).to_string().into(),
        3..10 => draw.below(5000).to_arg(),
        10..18 => draw.below(70).to_arg(),
        _ => draw.below(12).to_arg(),
    }
}

fn span(draw: &mut Draw) -> Args {
    args![index(draw), index(draw)]
}

fn value(draw: &mut Draw) -> Vec<u8> {
    match draw.below(10) {
        0 => draw.float(),
        1 => format!("{}.{}", draw.between(-99..=99), draw.pick(&[0, 1, 5, 7, 25, 125, 3333, 141_592_653])).into(),
        2 => draw.pick(&["-0", "-0.0", "0.09999999999999998", "1e3", "1e-400", "0x1f", "1234567.125"]).to_arg(),
        3..5 => draw.text(b"abAB1 _-]\n\x80\xff", 0..=6),
        _ => element(draw),
    }
}

fn operation(draw: &mut Draw) -> Args {
    match draw.pick(&["SUM", "SUM", "MIN", "MAX", "AND", "OR", "XOR", "USED", "MATCH"]) {
        "MATCH" => args!["MATCH", value(draw)],
        name => args![name],
    }
}

fn grep(draw: &mut Draw, key: &[u8]) -> Args {
    let mut bound = || if draw.one_in(2) { draw.pick(&["-", "+"]).to_arg() } else { index(draw) };
    let command = args!["ARGREP", key, bound(), bound()];
    let command = draw.extend(command, 1..=3, |draw| match draw.below(6) {
        0 => args!["EXACT", value(draw)],
        1 => args!["MATCH", draw.text(b"abAm1", 0..=2)],
        2 => args!["GLOB", draw.text(b"am1**?[]-", 0..=4)],
        _ => args!["RE", expression(draw)],
    });
    draw.extend(command, 0..=3, |draw| match draw.pick(&["AND", "OR", "WITHVALUES", "NOCASE", "LIMIT"]) {
        "LIMIT" => args!["LIMIT", count(draw)],
        option => args![option],
    })
}

fn expression(draw: &mut Draw) -> Vec<u8> {
    const ATOMS: &str = r"a b B m 1 . - \. \d \w \W \s \x31 \xff [ab] [^a] [a-m] []-] [\d] [[:upper:]] (a|1) (?:m|b.)";
    const FAULTY: &str = r"( [a a{ a{2,1} a{256} a** [b-a] [[:x:]] [[.a.]] \ (a)\1 (?=a) a{}";
    let mut pick = |choices: &'static str| draw.pick(&choices.split(' ').collect::<Vec<_>>());
    let start = pick(r"    ^ ^ (?i) \< \b");
    let parts = [pick(ATOMS), pick("    * + ? {2} {1,3} {,2} +?"), pick("    |"), pick(ATOMS), pick("   + {2,}")];
    let (end, faulty) = (pick(r"    \>"), pick(FAULTY));
    if draw.one_in(15) { faulty.into() } else { [start, &parts.concat(), end].concat().into() }
}

/// All but the first three figures tell of each server's own layout, so only their names are compared.
fn info(session: &mut Session, draw: &mut Draw, key: &[u8]) {
    if session.in_transaction() {
        return;
    }
    let command = draw.extend(args!["ARINFO", key], 0..=1, |_| args!["FULL"]);
    let comparable = |reply: &Value| {
        let mut reply = reply.clone();
        if let Value::Array(fields) | Value::Map(fields) = &mut reply {
            fields.iter_mut().skip(7).step_by(2).for_each(|figure| *figure = Value::Int(0));
        }
        reply
    };
    session.ask_through(draw.garble(command), comparable);
}
