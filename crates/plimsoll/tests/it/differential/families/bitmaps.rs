//! The bitmap commands.

use super::{Draw, Session, attempt};
use crate::support::{Args, ToArg, args};

const MAX_BITS: i64 = 1 << 32;

pub fn step(session: &mut Session, draw: &mut Draw) {
    let key = draw.key();
    let command = match draw.below(16) {
        0 | 1 => args!["SETBIT", key, draw.offset(MAX_BITS), bit(draw)],
        2 => args!["GETBIT", key, draw.offset(MAX_BITS)],
        3..5 => [args!["BITCOUNT", key], range(draw)].concat(),
        5..8 => [args!["BITPOS", key, bit(draw)], range(draw)].concat(),
        8 | 13 | 14 => {
            let bitop = args!["BITOP", draw.pick(&["AND", "OR", "XOR", "DIFF", "DIFF1", "ANDOR", "ONE"]), key];
            draw.extend(bitop, 1..=4, |draw| args![draw.key()])
        }
        9 => draw.extend(args!["BITOP", "NOT", key], 1..=2, |draw| args![draw.key()]),
        10..13 => return bitfield(session, draw, &key),
        _ => draw.extend(args!["BITFIELD_RO", key], 0..=3, |draw| {
            if draw.one_in(6) { field_operation(draw) } else { [args!["GET"], field(draw)].concat() }
        }),
    };
    attempt(session, draw, command);
}

/// A `BITFIELD` whose writes all overflow may still lengthen the string. That breaks a watch in Plimsoll and not in
/// Redis, so a write follows that breaks it in both.
fn bitfield(session: &mut Session, draw: &mut Draw, key: &[u8]) {
    let command = draw.extend(args!["BITFIELD", key], 0..=4, field_operation);
    let may_fail = command.iter().any(|word| word == b"FAIL");
    attempt(session, draw, command);
    if may_fail {
        session.send(args!["APPEND", key, ""]);
    }
}

fn bit(draw: &mut Draw) -> Vec<u8> {
    if draw.one_in(12) { draw.integer() } else { draw.below(2).to_arg() }
}

fn range(draw: &mut Draw) -> Args {
    let mut range = args![draw.index(), draw.index(), draw.pick(&["BIT", "BIT", "BYTE"])];
    range.truncate(draw.pick(&[0, 1, 2, 2, 3, 3, 3]));
    range
}

fn field_operation(draw: &mut Draw) -> Args {
    match draw.below(4) {
        0 => args!["OVERFLOW", draw.pick(&["WRAP", "SAT", "FAIL"])],
        1 => [args!["GET"], field(draw)].concat(),
        _ => [args![draw.pick(&["SET", "INCRBY"])], field(draw), args![draw.integer()]].concat(),
    }
}

/// A type and an offset.
fn field(draw: &mut Draw) -> Args {
    let kind = match draw.below(20) {
        0 => draw.pick(&["u64", "i65", "i0", "u", "x8", "i-1", "u08"]).to_owned(),
        1..8 => draw.pick(&["i64", "u63", "i63", "i1", "u1", "u8", "i8"]).to_owned(),
        _ => format!("{}{}", draw.pick(&["i", "u"]), draw.between(1..=63)),
    };
    let offset = match draw.below(40) {
        0 => draw.pick(&["#", "#-1", "#x", "#4294967296"]).to_arg(),
        1..10 => format!("#{}", draw.below(12)).to_arg(),
        _ => draw.offset(MAX_BITS),
    };
    args![kind, offset]
}
