//! HyperLogLog, with its bytes compared after each command.

use super::{Draw, Session, attempt};
use crate::support::{Args, ToArg, args};

pub fn step(session: &mut Session, draw: &mut Draw) {
    let key = sketch_key(draw);
    let command = match draw.below(40) {
        0..14 => draw.extend(args!["PFADD", key], 0..=4, element),
        14..19 => draw.extend(args!["PFADD", key], 50..=900, element),
        19..24 => args!["PFCOUNT", key],
        24..27 => draw.extend(args!["PFCOUNT", key], 1..=3, |draw| args![any_key(draw)]),
        27..31 => draw.extend(args!["PFMERGE", key], 0..=3, |draw| args![any_key(draw)]),
        31 | 32 => args!["PFDEBUG", draw.pick(&["DECODE", "DECODE", "ENCODING", "ENCODING", "TODENSE", "NOPE"]), key],
        33 if draw.one_in(8) => args!["PFDEBUG", "GETREG", key],
        34 => args!["CONFIG", "SET", "hll-sparse-max-bytes", draw.pick(&["0", "30", "200", "3000", "3000", "20kb"])],
        35 => return spoil(session, draw, &key),
        _ => args!["DEL", key],
    };
    attempt(session, draw, command);
    session.send(args!["GET", key]);
}

/// The keys of other families seldom hold a sketch, so these are apart.
fn sketch_key(draw: &mut Draw) -> Vec<u8> {
    format!("hll{}", draw.below(4)).into()
}

fn any_key(draw: &mut Draw) -> Vec<u8> {
    if draw.one_in(8) { draw.key() } else { sketch_key(draw) }
}

fn element(draw: &mut Draw) -> Args {
    vec![if draw.one_in(3) { draw.text(b"ab\0\xff", 0..=20) } else { draw.below(100_000).to_arg() }]
}

/// Nothing is added to the spoilt sketch: Redis may add some elements before it fails, and Plimsoll adds none.
fn spoil(session: &mut Session, draw: &mut Draw, key: &[u8]) {
    session.send(args!["SETRANGE", key, draw.below(40), draw.text(b"\0\x01\x3f\x40\x7f\x80\xff", 1..=3)]);
    for command in [args!["PFCOUNT", key], args!["PFCOUNT", key, key], args!["PFMERGE", key], args!["GET", key]] {
        session.send(command);
    }
    session.send(args!["DEL", key]);
}
