//! The sorted set commands of Redis 7.4.

use super::collections::{self, block, count, counted, crowd, element, keys, rank, read_whole, subject};
use super::{Draw, Session, attempt, scans};
use crate::support::{Args, ToArg, args};

pub fn step(session: &mut Session, draw: &mut Draw) {
    let key = subject(session, draw, "zset");
    let command = match draw.below(64) {
        0..8 => draw.extend(args!["ZADD", key], 1..=4, scored),
        8..13 => {
            let flag = |draw: &mut Draw| args![draw.pick(&["NX", "XX", "GT", "LT", "CH", "CH", "INCR"])];
            let add = draw.extend(args!["ZADD", key], 1..=3, flag);
            draw.extend(add, 1..=2, scored)
        }
        13 | 14 => [args!["ZINCRBY", key], scored(draw)].concat(),
        15..18 => {
            let start = args![draw.pick(&["ZREM", "ZMSCORE"]), key];
            draw.extend(start, 1..=4, |draw| args![element(draw)])
        }
        18 => args!["ZSCORE", key, element(draw)],
        19 => args!["ZCARD", key],
        20..23 => {
            let command = args![draw.pick(&["ZRANK", "ZREVRANK"]), key, element(draw)];
            draw.extend(command, 0..=1, |_| args!["WITHSCORE"])
        }
        23..27 => range(draw, &key, By::Rank),
        27..33 => range(draw, &key, By::Score),
        33..38 => return by_name(session, draw),
        38 | 39 => {
            let pop = args![draw.pick(&["ZPOPMIN", "ZPOPMAX"]), key];
            draw.extend(pop, 0..=1, |draw| args![count(draw)])
        }
        40 | 41 => [args!["ZMPOP"], pop_from_many(draw, &key)].concat(),
        42..45 => {
            let feed = args!["ZADD", key, 1, element(draw)];
            return block(session, draw, feed, |draw, timeout| match draw.pick(&["BZPOPMIN", "BZPOPMAX", "BZMPOP"]) {
                "BZMPOP" => [args!["BZMPOP", timeout], pop_from_many(draw, &key)].concat(),
                name => [args![name], keys(draw, &key, "zset"), args![timeout]].concat(),
            });
        }
        45..53 => combine(draw, &key),
        53 | 54 => {
            let pairs = Some(("WITHSCORES", args!["ZRANGE", key, 0, -1, "WITHSCORES"]));
            return collections::random_elements(session, draw, "ZRANDMEMBER", args!["ZRANGE", key, 0, -1], pairs);
        }
        55 | 56 => return scans::collection(session, draw, "ZSCAN", &key),
        57..60 => {
            let spread = draw.pick(&[0, 3, 400, 100_000]);
            let pairs =
                crowd(draw, &key).into_iter().flat_map(|member| [draw.between(-spread..=spread).to_arg(), member]);
            args!["ZADD", key].into_iter().chain(pairs).collect()
        }
        60 => return collections::shrink(session, draw, args!["ZRANGE", key, 0, -1], "ZREM"),
        61 => draw.extend(args!["SADD", "zset:plain"], 1..=4, |draw| args![element(draw)]),
        _ => return read_whole(session, &key),
    };
    attempt(session, draw, command);
}

fn score(draw: &mut Draw) -> Vec<u8> {
    match draw.below(20) {
        0 => draw.pick(&["inf", "+inf", "-inf"]).into(),
        1 | 2 => draw.float(),
        3 => draw.integer(),
        4..7 => format!("{}.5", draw.between(-3..=3)).into(),
        7 | 8 => draw.between(-400..=400).to_arg(),
        _ => draw.between(-3..=3).to_arg(),
    }
}

fn scored(draw: &mut Draw) -> Args {
    args![score(draw), element(draw)]
}

#[derive(Clone, Copy)]
enum By {
    Rank,
    Score,
    Name,
}

impl By {
    fn bound(self, draw: &mut Draw, open_end: &str) -> Vec<u8> {
        match self {
            Self::Rank => rank(draw),
            _ if draw.one_in(25) => draw.pick(&["", "(", "[", "((1", "+", "-", "+x", "nan", "m1"]).into(),
            Self::Score if draw.one_in(3) => format!("{open_end}inf").into(),
            Self::Score => [draw.pick(&["", "", "("]).to_arg(), score(draw)].concat(),
            Self::Name if draw.one_in(3) => open_end.into(),
            Self::Name => [draw.pick(&["[", "("]).to_arg(), element(draw)].concat(),
        }
    }
}

/// A command that reads, counts, stores or removes a range.
fn range(draw: &mut Draw, key: &[u8], by: By) -> Args {
    let (keyword, [forward, backward, tally, remove]) = match by {
        By::Rank => (None, ["ZRANGE", "ZREVRANGE", "ZREVRANGE", "ZREMRANGEBYRANK"]),
        By::Score => (Some("BYSCORE"), ["ZRANGEBYSCORE", "ZREVRANGEBYSCORE", "ZCOUNT", "ZREMRANGEBYSCORE"]),
        By::Name => (Some("BYLEX"), ["ZRANGEBYLEX", "ZREVRANGEBYLEX", "ZLEXCOUNT", "ZREMRANGEBYLEX"]),
    };
    let mut bounds = vec![by.bound(draw, "-"), by.bound(draw, "+")];
    let is_reversed = draw.one_in(2);
    let (start, mut options) = match draw.below(10) {
        0 | 1 => return [args![tally, key], bounds].concat(),
        2 => return [args![remove, key], bounds].concat(),
        3..6 => (args![if is_reversed { backward } else { forward }, key], Vec::new()),
        form => {
            let start = if form == 6 {
                args!["ZRANGESTORE", collections::key(draw, "zset"), key]
            } else {
                args!["ZRANGE", key]
            };
            (start, keyword.into_iter().chain(is_reversed.then_some("REV")).map(Vec::from).collect())
        }
    };
    if is_reversed {
        bounds.reverse();
    }
    if draw.one_in(if keyword.is_some() { 2 } else { 12 }) {
        options.extend(args!["LIMIT", count(draw), count(draw)]);
    }
    if draw.one_in(if matches!(by, By::Name) { 12 } else { 3 }) {
        options.push("WITHSCORES".into());
    }
    if draw.one_in(30) {
        options.push(draw.pick(&["REV", "BYSCORE"]).into());
    }
    [start, bounds, options].concat()
}

/// A range of names is defined only where all scores are equal, so these commands have keys of their own.
fn by_name(session: &mut Session, draw: &mut Draw) {
    let key = draw.pick(&["names:0", "names:2", "names:2", "names:string"]);
    if key == "names:string" {
        session.send(args!["SET", key, "text"]);
    } else if !draw.one_in(3) {
        let members = if draw.one_in(8) { crowd(draw, key.as_bytes()) } else { args![element(draw), element(draw)] };
        session.send(args!["ZADD", key].into_iter().chain(members.into_iter().flat_map(|it| args![0, it])).collect());
    }
    let command = range(draw, key.as_bytes(), By::Name);
    collections::attempt_on(session, draw, key, command);
}

fn pop_from_many(draw: &mut Draw, key: &[u8]) -> Args {
    let keys = keys(draw, key, "zset");
    let arguments = [counted(draw, keys, 1), args![draw.pick(&["MIN", "MAX"])]].concat();
    let most = draw.pick(&[1, 1, 1, 2]);
    draw.extend(arguments, 0..=most, |draw| args!["COUNT", count(draw)])
}

/// A union, intersection or difference, of sorted sets and plain ones.
fn combine(draw: &mut Draw, key: &[u8]) -> Args {
    let mut sources = keys(draw, key, "zset");
    if draw.one_in(4) {
        let plain = if draw.one_in(2) { "zset:plain".into() } else { draw.key_of("set") };
        sources.insert(draw.below(sources.len() + 1), plain);
    }
    let weights = sources.len() + usize::from(draw.one_in(20));
    let name = draw.pick(&["ZUNION", "ZUNION", "ZINTER", "ZINTER", "ZDIFF", "ZINTERCARD"]);
    let start = match name != "ZINTERCARD" && draw.one_in(3) {
        true => args![format!("{name}STORE"), collections::key(draw, "zset")],
        false => args![name],
    };
    // `WITHSCORES` is refused where the result is stored, so those get fewer options.
    let most = if start.len() > 1 { draw.pick(&[0, 1, 2]) } else { 3 };
    let command = [start, counted(draw, sources, 1)].concat();
    draw.extend(command, 0..=most, |draw| match (if draw.one_in(15) { "any" } else { name }, draw.below(4)) {
        ("ZINTERCARD", _) | ("any", 0) => args!["LIMIT", count(draw)],
        ("ZDIFF", _) | (_, 0) => args!["WITHSCORES"],
        (_, 1) => args!["AGGREGATE", draw.pick(&["SUM", "MIN", "MAX"])],
        _ => draw.extend(args!["WEIGHTS"], weights..=weights, |draw| {
            args![draw.pick(&["1", "1", "2", "2", "-1", "0", "0.5", "0.5", "3", "inf", "-inf", "x"])]
        }),
    })
}
