//! `CONFIG GET` and `CONFIG SET`, with values that leave the data alone.

use super::{Draw, Session};
use crate::support::{Args, args, words};

const SETTINGS: &[(&str, &[&str])] = &[
    ("maxmemory", &["0", "1gb", "2G", "900mb", "1000000kb", "3000000000", "1.5gb", "-1", "2gigs"]),
    ("maxmemory-policy", &["noeviction", "allkeys-lru", "ALLKEYS-LFU", "volatile-ttl", "volatile-lfu", "sometimes"]),
    ("maxmemory-samples", &["1", "10", "64", "0", "65", "x"]),
    ("lfu-log-factor", &["0", "10", "-1", "1.5"]),
    ("lazyfree-lazy-expire", &["yes", "NO", "1", ""]),
    ("slowlog-max-len", &["0", "128", "-1"]),
    ("timeout", &["0", "100000", "-1"]),
    ("no-such-setting", &["1"]),
];

pub fn step(session: &mut Session, draw: &mut Draw) {
    let command = match draw.below(12) {
        0 => words(draw.pick(&["CONFIG", "CONFIG GET", "CONFIG SET timeout", "CONFIG NOPE"])),
        1 => args!["CONFIG", "GET", draw.pick(&["lfu-*", "MAXMEMORY-P?LICY", "databases", "nothing*"])],
        2..6 => draw.extend(args!["CONFIG", "GET"], 1..=3, |draw| args![draw.pick(SETTINGS).0]),
        _ => draw.extend(args!["CONFIG", "SET"], 1..=2, assignment),
    };
    session.send(command);
}

fn assignment(draw: &mut Draw) -> Args {
    let (name, values) = draw.pick(SETTINGS);
    args![name, draw.pick(values)]
}
