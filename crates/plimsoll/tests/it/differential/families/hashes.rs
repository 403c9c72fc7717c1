//! The hash commands of Redis 7.4, with `HGETEX`, `HSETEX` and `HGETDEL`.

use super::collections::{counted, crowd, element, random_elements, read_whole, shrink, subject};
use super::strings::expiry_option;
use super::{Draw, Session, attempt, scans};
use crate::differential::draw::Unit;
use crate::support::{Args, args};

pub fn step(session: &mut Session, draw: &mut Draw) {
    let key = subject(session, draw, "hash");
    let command = match draw.below(48) {
        0..8 => {
            let set = args![draw.pick(&["HSET", "HSET", "HMSET"]), key];
            draw.extend(set, 1..=4, pair)
        }
        8 => [args!["HSETNX", key], pair(draw)].concat(),
        9..13 => args![draw.pick(&["HGET", "HGET", "HEXISTS", "HSTRLEN"]), key, element(draw)],
        13..17 => {
            let start = args![draw.pick(&["HDEL", "HMGET"]), key];
            draw.extend(start, 1..=4, |draw| args![element(draw)])
        }
        17..20 => args![draw.pick(&["HLEN", "HLEN", "HGETALL", "HKEYS", "HVALS"]), key],
        20 | 21 => args!["HINCRBY", key, element(draw), draw.integer()],
        22 | 23 => args!["HINCRBYFLOAT", key, element(draw), draw.float()],
        24..29 => [expire(draw, &key), fields(draw)].concat(),
        29..33 => {
            let name = draw.pick(&["HTTL", "HPTTL", "HEXPIRETIME", "HPEXPIRETIME", "HPERSIST"]);
            [args![name, key], fields(draw)].concat()
        }
        33 => [args!["HGETDEL", key], fields(draw)].concat(),
        34..36 => [options(draw, args!["HGETEX", key], &["PERSIST"]), fields(draw)].concat(),
        36..39 => {
            let pairs = draw.extend(Vec::new(), 1..=3, pair);
            let start = options(draw, args!["HSETEX", key], &["FNX", "FXX", "KEEPTTL"]);
            [start, args!["FIELDS"], counted(draw, pairs, 2)].concat()
        }
        39 | 40 => {
            let pairs = Some(("WITHVALUES", args!["HGETALL", key]));
            return random_elements(session, draw, "HRANDFIELD", args!["HKEYS", key], pairs);
        }
        41 | 42 => return scans::collection(session, draw, "HSCAN", &key),
        43 | 44 => {
            let pairs = crowd(draw, &key).into_iter().flat_map(|field| [field, element(draw)]);
            args!["HSET", key].into_iter().chain(pairs).collect()
        }
        45 => {
            let fields = crowd(draw, &key);
            [expire(draw, &key), args!["FIELDS", fields.len()], fields].concat()
        }
        46 => return shrink(session, draw, args!["HKEYS", key], "HDEL"),
        _ => return read_whole(session, &key),
    };
    attempt(session, draw, command);
}

fn pair(draw: &mut Draw) -> Args {
    args![element(draw), if draw.one_in(4) { draw.value() } else { element(draw) }]
}

fn fields(draw: &mut Draw) -> Args {
    let fields = draw.extend(Vec::new(), 1..=4, |draw| args![element(draw)]);
    [args!["FIELDS"], counted(draw, fields, 1)].concat()
}

/// One of the `HEXPIRE` commands, up to its fields.
fn expire(draw: &mut Draw, key: &[u8]) -> Args {
    let command = match draw.below(4) {
        0 => args!["HEXPIRE", key, draw.lifetime(Unit::Seconds)],
        1 => args!["HPEXPIRE", key, draw.lifetime(Unit::Millis)],
        2 => args!["HEXPIREAT", key, draw.deadline(Unit::Seconds)],
        _ => args!["HPEXPIREAT", key, draw.deadline(Unit::Millis)],
    };
    let most = draw.pick(&[1, 1, 1, 1, 2]);
    draw.extend(command, 0..=most, |draw| args![draw.pick(&["NX", "XX", "GT", "LT"])])
}

fn options(draw: &mut Draw, command: Args, flags: &[&str]) -> Args {
    let most = draw.pick(&[1, 1, 2, 3]);
    draw.extend(command, 0..=most, |draw| if draw.one_in(2) { expiry_option(draw) } else { args![draw.pick(flags)] })
}
