//! What needs a stream whose whole past is known: the order of claiming, and idempotent adds.

use super::super::collections::read_whole;
use super::{Draw, Session, attempt, consumer, policy};
use crate::differential::session::Both;
use crate::support::{Args, Value, args};

const KEY: &str = "scene";
/// Ids from here on are in the future. So automatic ones are the same everywhere, and their tokens do not expire.
const FUTURE: u64 = 7_000_000_000_000;

/// Ends a scene, once each server has read the other's payload of it.
fn finish(session: &mut Session) {
    read_whole(session, KEY.as_bytes());
    if let Both { redis: Value::Bulk(from_redis), plimsoll: Value::Bulk(from_plimsoll) } =
        session.ask(args!["DUMP", KEY])
    {
        let restore = |payload: &[u8]| args!["RESTORE", KEY, 0, payload, "REPLACE"];
        session.send_each(Both { redis: restore(&from_plimsoll), plimsoll: restore(&from_redis) });
        read_whole(session, KEY.as_bytes());
        // Released entries come first, in the order of their release.
        read_and_claim(
            session,
            args!["XREADGROUP", "GROUP", "g", "ann", "CLAIM", 1_500_000_000_000_i64, "STREAMS", KEY, ">"],
        );
    }
    session.send(args!["DEL", KEY]);
}

/// An entry has been idle for moments, for hours, or since the epoch. That much must agree.
fn read_and_claim(session: &mut Session, command: Args) {
    fn coarsen(reply: &mut Value) {
        if let Value::Array(items) | Value::Map(items) = reply {
            match &mut items[..] {
                [Value::Bulk(_), _, Value::Int(idle), Value::Int(_)] => {
                    *idle = [5_000_000, 1_000_000_000_000].iter().filter(|&least| *idle >= *least).count() as i64;
                }
                items => items.iter_mut().for_each(coarsen),
            }
        }
    }
    let mut replies = session.ask_apart(command);
    [&mut replies.redis, &mut replies.plimsoll].into_iter().for_each(coarsen);
    session.require_equal("what a reader claims", &replies);
}

pub fn claims(session: &mut Session, draw: &mut Draw) {
    session.send(args!["XGROUP", "CREATE", KEY, "g", 0, "MKSTREAM"]);
    // Deliveries of one millisecond keep their order only in a group that has been asked to claim before.
    session.send(args!["XREADGROUP", "GROUP", "g", "ann", "CLAIM", 0, "STREAMS", KEY, ">"]);
    for last in 1..draw.between(2..=40) {
        session.send(args!["XADD", KEY, last, "field", last]);
        let ids = draw.extend(Vec::new(), 1..=3, |draw| args![draw.between(1..=last)]);
        let listed = [args!["IDS", ids.len()], ids.clone()].concat();
        match draw.below(12) {
            0 | 1 => session
                .send([args!["XNACK", KEY, "g", draw.pick(&["SILENT", "FAIL", "FATAL"]), "FORCE"], listed].concat()),
            2 => session.send([args!["XACKDEL", KEY, "g", policy(draw)], listed].concat()),
            3 => session.send([args!["XDELEX", KEY, policy(draw)], listed].concat()),
            4 => {
                let idle = args!["IDLE", draw.pick(&[0, 10_000_000])];
                session.send([args!["XCLAIM", KEY, "g", consumer(draw), 0], ids, idle].concat());
            }
            5 => {
                session.send(args!["XREADGROUP", "GROUP", "g", consumer(draw), "STREAMS", KEY, draw.pick(&[">", "0"])])
            }
            6 if draw.one_in(3) => session.send(args!["XGROUP", "DELCONSUMER", KEY, "g", consumer(draw)]),
            _ => {
                let idle = draw.pick(&["0", "0", "0", "5000000", "5000000", "9223372036854775807", "-1", "x"]);
                let read = args!["XREADGROUP", "GROUP", "g", consumer(draw), "CLAIM", idle];
                let read = draw.extend(read, 0..=2, |draw| {
                    if draw.one_in(4) { args!["NOACK"] } else { args!["COUNT", draw.below(4)] }
                });
                read_and_claim(session, [read, args!["STREAMS", KEY, draw.pick(&[">", ">", ">", ">", "0"])]].concat());
            }
        }
    }
    finish(session);
}

pub fn idempotent_adds(session: &mut Session, draw: &mut Draw) {
    session.send(args!["XADD", KEY, FUTURE, "field", "value"]);
    for _ in 0..draw.below(40) {
        let producer = draw.pick(&["p", "p", "p", "p1", "p1", "7", "7", ""]);
        let token = draw.pick(&["a", "b", "c", "d", "1", "1a", "two\r\nlines", ""]);
        let command = match draw.below(12) {
            0 => draw.extend(args!["XCFGSET", KEY], 0..=2, super::window_option),
            1 | 2 => args!["XIDMPRECORD", KEY, producer, token, format!("{FUTURE}-{}", draw.below(6))],
            3 => args!["XINFO", "STREAM", KEY],
            _ => {
                let origin = if draw.one_in(3) { args!["IDMPAUTO", producer] } else { args!["IDMP", producer, token] };
                let add = draw.extend([args!["XADD", KEY], origin].concat(), 0..=1, |draw| match draw.below(8) {
                    0 => args!["IDMPAUTO", "p"],
                    1..4 => args!["MAXLEN", 3],
                    _ => args!["NOMKSTREAM"],
                });
                let add = [add, args![if draw.one_in(20) { "8000000000000-*" } else { "*" }]].concat();
                draw.extend(add, 1..=2, |draw| args![draw.pick(&["f", "g"]), draw.pick(&["v", "w"])])
            }
        };
        // A garbled key would be a stream whose automatic ids follow the clock.
        if command[0] == b"XADD" { session.send(command) } else { attempt(session, draw, command) }
    }
    finish(session);
}
