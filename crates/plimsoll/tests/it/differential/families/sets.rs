//! The set commands of Redis 7.4.

use super::collections::{self, count, counted, crowd, element, keys, random_elements, sample, shrink, subject};
use super::{Draw, Session, attempt, scans};
use crate::differential::session::Both;
use crate::support::{Args, ToArg, Value, args};

pub fn step(session: &mut Session, draw: &mut Draw) {
    let key = subject(session, draw, "set");
    let command = match draw.below(36) {
        0..13 => {
            let start = args![draw.pick(&["SADD", "SADD", "SADD", "SREM", "SMISMEMBER"]), key];
            draw.extend(start, 1..=5, |draw| args![member(draw, &key)])
        }
        13 | 14 => args!["SISMEMBER", key, member(draw, &key)],
        15..18 => args![draw.pick(&["SCARD", "SMEMBERS"]), key],
        18 | 19 => args!["SMOVE", key, collections::key(draw, "set"), member(draw, &key)],
        20..23 => [args![draw.pick(&["SINTER", "SUNION", "SDIFF"])], keys(draw, &key, "set")].concat(),
        23..25 => {
            let (name, target) =
                (draw.pick(&["SINTERSTORE", "SUNIONSTORE", "SDIFFSTORE"]), collections::key(draw, "set"));
            [args![name, target], keys(draw, &key, "set")].concat()
        }
        25 | 26 => {
            let keys = keys(draw, &key, "set");
            let command = [args!["SINTERCARD"], counted(draw, keys, 1)].concat();
            draw.extend(command, 0..=2, |draw| args!["LIMIT", count(draw)])
        }
        27 | 28 => return pop(session, draw, &key),
        29 | 30 => return random_elements(session, draw, "SRANDMEMBER", args!["SMEMBERS", key], None),
        31 | 32 => return scans::collection(session, draw, "SSCAN", &key),
        33 | 34 => [args!["SADD", key], crowd(draw, &key)].concat(),
        _ => return shrink(session, draw, args!["SMEMBERS", key], "SREM"),
    };
    attempt(session, draw, command);
}

/// Half of the keys get little but integers, of every width, since a set of those alone is stored in its own way.
fn member(draw: &mut Draw, key: &[u8]) -> Vec<u8> {
    if key.last().is_none_or(|last| last % 2 == 0) || draw.one_in(40) {
        return element(draw);
    }
    let centre = draw.pick(&[0, 0, 0, 0, 0, 127, 1000, 1 << 15, -(1 << 15), 1 << 31, -(1 << 31), i64::MAX, i64::MIN]);
    centre.saturating_add(draw.between(-3..=3)).to_arg()
}

/// Each server pops what it likes. Then each gets its own members back, and both lose the same ones.
fn pop(session: &mut Session, draw: &mut Draw, key: &[u8]) {
    if session.in_transaction() {
        return session.send(args!["SPOP", key, draw.pick(&[0, -1, 1_000_000])]);
    }
    let command = draw.extend(args!["SPOP", key], 0..=1, |draw| args![count(draw)]);
    let command = if draw.one_in(20) { [command, args![1, 1]].concat() } else { command };
    let popped = sample(session, command, args!["SMEMBERS", key], 1, false);
    let with = |name: &str, members: &[Value]| -> Args {
        args![name, key].into_iter().chain(members.iter().map(|member| member.bytes().to_vec())).collect()
    };
    if !popped.redis.is_empty() {
        session.send(args!["SCARD", key]);
        session.send_each(Both { redis: with("SADD", &popped.redis), plimsoll: with("SADD", &popped.plimsoll) });
        // Redis's picks differ from run to run, so what goes for good is chosen here, and a seed replays.
        let mut members = session.ask(args!["SMEMBERS", key]).redis.items().to_vec();
        members.sort();
        session.send(with("SREM", &members[..popped.redis.len()]));
    }
}
