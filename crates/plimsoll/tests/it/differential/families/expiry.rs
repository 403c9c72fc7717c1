//! Setting, reading and removing lifetimes.

use super::{Draw, Session, attempt};
use crate::differential::draw::Unit;
use crate::support::args;

pub fn step(session: &mut Session, draw: &mut Draw) {
    let key = draw.key();
    let command = match draw.below(9) {
        0 => args!["EXPIRE", key, draw.lifetime(Unit::Seconds)],
        1 => args!["PEXPIRE", key, draw.lifetime(Unit::Millis)],
        2 => args!["EXPIREAT", key, draw.deadline(Unit::Seconds)],
        3 => args!["PEXPIREAT", key, draw.deadline(Unit::Millis)],
        _ => {
            let name = draw.pick(&["TTL", "PTTL", "EXPIRETIME", "PEXPIRETIME", "PERSIST"]);
            return attempt(session, draw, args![name, key]);
        }
    };
    let most_options = draw.pick(&[1, 1, 3]);
    let command = draw.extend(command, 0..=most_options, |draw| args![draw.pick(&["NX", "XX", "GT", "LT"])]);
    attempt(session, draw, command);
}
