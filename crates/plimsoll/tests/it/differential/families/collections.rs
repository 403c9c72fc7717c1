//! What the families of collections share: their keys and elements, and scenes that are alike for every type.

use std::collections::BTreeSet;

use super::{Draw, Session, attempt};
use crate::differential::compare::rows;
use crate::differential::draw::COLLECTION_TYPES;
use crate::differential::session::Both;
use crate::support::{Args, ToArg, Value, args};

/// The numbers that elements are made from in a collection that has grown.
const UNIVERSE: usize = 4000;

/// Mostly a key named after the type `kind`, and sometimes any key.
pub fn key(draw: &mut Draw, kind: &str) -> Vec<u8> {
    match draw.below(20) {
        0 => draw.key(),
        1 => {
            let other = draw.pick(COLLECTION_TYPES);
            draw.key_of(other)
        }
        _ => draw.key_of(kind),
    }
}

/// The key for one step. Other families put other types there, so it is cleared of them now and then. It is also
/// deleted now and then, so that tiny collections stay common.
pub fn subject(session: &mut Session, draw: &mut Draw, kind: &str) -> Vec<u8> {
    let key = key(draw, kind);
    let is_foreign = |session: &mut Session| {
        !session.in_transaction() && session.ask(args!["TYPE", key]).redis != Value::status(kind)
    };
    if draw.one_in(if may_grow(&key) { 150 } else { 25 }) || draw.one_in(6) && is_foreign(session) {
        session.send(args!["DEL", key]);
    }
    key
}

fn may_grow(key: &[u8]) -> bool {
    matches!(key.last(), Some(b'0' | b'1'))
}

/// A member, field or list element. Mostly one of a few, so that it is often there already.
pub fn element(draw: &mut Draw) -> Vec<u8> {
    let len = match draw.below(200) {
        0..80 => return format!("m{}", draw.below(8)).into(),
        80..120 => return draw.between(-2..=6).to_arg(),
        120..150 => return numbered(draw.below(UNIVERSE), draw.one_in(2)),
        150..165 => return draw.integer(),
        165..180 => return draw.pick::<&[u8]>(&[b"", b"", b"\0", b"m1\0", b"\xff", b"a b\r\n", b"M1"]).into(),
        180..186 => draw.between(63..=65),
        186..196 => draw.between(250..=260),
        196..199 => draw.pick(&[2000, 4096, 8200]),
        _ => 40_000,
    };
    // Long elements differ only at the very end.
    [vec![b'e'; len as usize - 1], draw.text(b"ab", 1..=1)].concat()
}

fn numbered(number: usize, as_integer: bool) -> Vec<u8> {
    if as_integer { number.to_arg() } else { format!("m{number}").into() }
}

/// Many elements, with which a collection grows or shrinks. A key that stays tiny gets a few.
pub fn crowd(draw: &mut Draw, key: &[u8]) -> Vec<Vec<u8>> {
    let count = if may_grow(key) { draw.pick(&[30, 130, 130, 520, 520, 1500, UNIVERSE]) } else { 6 };
    let (first, stride) = (draw.pick(&[0, 0, 1, 100, 2000]), draw.pick(&[1, 1, 7, UNIVERSE - 1]));
    let (as_integer, is_mixed) = (draw.one_in(2), draw.one_in(4));
    let one = |at| match is_mixed && draw.one_in(10) {
        true => element(draw),
        false => numbered((first + at * stride) % UNIVERSE, as_integer),
    };
    (0..count).map(one).collect()
}

/// Removes most or all of the elements that `list` names, with the command `remove`.
pub fn shrink(session: &mut Session, draw: &mut Draw, list: Args, remove: &str) {
    if session.in_transaction() {
        return;
    }
    let mut command = args![remove, list[1]];
    if let Value::Array(mut elements) | Value::Set(mut elements) = session.ask(list).redis {
        // Redis's order differs from run to run, and a seed must replay.
        elements.sort();
        let spared = draw.pick(&[2, 10, 100, 10_000]);
        command.extend(elements.iter().filter(|_| !draw.one_in(spared)).map(|element| element.bytes().to_vec()));
        session.send(command);
    }
}

/// Usually a position in a collection, from either end.
pub fn rank(draw: &mut Draw) -> Vec<u8> {
    match draw.below(10) {
        0..5 => draw.between(-4..=4).to_arg(),
        5 => draw.between(-3000..=3000).to_arg(),
        _ => draw.index(),
    }
}

/// Usually how many elements to take. It is never far below zero, where it could ask for that many repeats.
pub fn count(draw: &mut Draw) -> Vec<u8> {
    match draw.below(20) {
        0 => draw.not_integer(),
        1 => draw.pick(&[i64::MAX, i64::MAX / 2 + 1, i64::MIN, 1 << 32]).to_arg(),
        2 | 3 => draw.pick(&[-1, -3, -40]).to_arg(),
        4..7 => draw.pick(&[20, 100, 700]).to_arg(),
        _ => draw.below(5).to_arg(),
    }
}

/// `items` behind their number, which is sometimes wrong. `width` arguments make one item.
pub fn counted(draw: &mut Draw, items: Args, width: usize) -> Args {
    let count = (items.len() / width) as i64;
    let declared = match draw.below(40) {
        0 => draw.not_integer(),
        1 => draw.pick(&[0, -1, count - 1, count + 1, i64::MAX]).to_arg(),
        _ => count.to_arg(),
    };
    [vec![declared], items].concat()
}

/// `first` and up to three more keys of the type `kind`.
pub fn keys(draw: &mut Draw, first: &[u8], kind: &str) -> Args {
    draw.extend(args![first], 0..=3, |draw| args![key(draw, kind)])
}

/// Sends a blocking command so that it does not wait long: in a transaction, or after `feed` has given it something
/// to take, or, rarely since Redis notices a timeout late, just with a tiny timeout in seconds.
pub fn block(session: &mut Session, draw: &mut Draw, feed: Args, command: impl FnOnce(&mut Draw, &str) -> Args) {
    let in_transaction = draw.one_in(2);
    let timeout = match draw.below(10) {
        0 => draw.pick(&["-1", "-0.5", "x", "", "nan", "1e300", "9223372036854775807"]),
        1..6 if in_transaction => draw.pick(&["0", "1000", "0.5"]),
        _ => "0.002",
    };
    let command = command(draw, timeout);
    if in_transaction {
        return in_a_transaction(session, draw, command);
    }
    if !draw.one_in(50) {
        session.send(feed);
    }
    attempt(session, draw, command);
}

/// Like `attempt`, for a command whose reply is defined only for what `key` holds. It is dropped if that is spoilt.
pub fn attempt_on(session: &mut Session, draw: &mut Draw, key: &str, command: Args) {
    let command = draw.garble(command);
    if command.iter().any(|word| word == key.as_bytes()) {
        session.send(command);
    }
}

pub fn in_a_transaction(session: &mut Session, draw: &mut Draw, command: Args) {
    session.send(args!["MULTI"]);
    attempt(session, draw, command);
    session.send(args!["EXEC"]);
}

/// Sends a command that picks elements at random, and checks Plimsoll's picks against the reply to `whole`, which has
/// rows as wide as the command's. Gives the picks of both.
pub fn sample(session: &mut Session, command: Args, whole: Args, width: usize, may_repeat: bool) -> Both<Vec<Value>> {
    let whole = session.ask(whole).redis;
    let replies = session.ask_through(command, shape);
    let picks = Both { redis: leaves(&replies.redis), plimsoll: leaves(&replies.plimsoll) };
    let all = rows(leaves(&whole), width).into_iter().collect::<BTreeSet<_>>();
    let picked = rows(picks.plimsoll.clone(), width);
    if let Some(stranger) = picked.iter().find(|row| !all.contains(row)) {
        session.fail(&format!("Plimsoll picked {stranger:?}, which is not in the collection"));
    }
    if !may_repeat && picked.iter().collect::<BTreeSet<_>>().len() < picked.len() {
        session.fail(&format!("Plimsoll picked an element twice: {picked:?}"));
    }
    picks
}

/// `HRANDFIELD`, `SRANDMEMBER` or `ZRANDMEMBER`. `pairs` is the option that adds values, and the command that reads all.
pub fn random_elements(session: &mut Session, draw: &mut Draw, name: &str, whole: Args, pairs: Option<(&str, Args)>) {
    if session.in_transaction() {
        return;
    }
    let mut command = args![name, whole[1], count(draw)];
    command.extend(pairs.iter().map(|(option, _)| option.to_arg()));
    command.truncate(draw.pick(&[2, 3, 3, 4, 4]));
    let command = draw.garble(command);
    let may_repeat = command.get(2).is_some_and(|count| count.starts_with(b"-"));
    let (mut whole, width) = pairs.filter(|_| command.len() == 4).map_or((whole, 1), |(_, whole)| (whole, 2));
    if let Some(key) = command.get(1) {
        whole[1].clone_from(key);
    }
    sample(session, command, whole, width, may_repeat);
}

/// A reply with its strings and scores blanked.
fn shape(reply: &Value) -> Value {
    match reply {
        Value::Bulk(_) => Value::bulk(""),
        Value::Double(_) => Value::Double(String::new()),
        Value::Array(items) => Value::Array(items.iter().map(shape).collect()),
        Value::Set(items) => Value::Set(items.iter().map(shape).collect()),
        other => other.clone(),
    }
}

/// The strings and scores of a reply, in order.
fn leaves(reply: &Value) -> Vec<Value> {
    match reply {
        Value::Bulk(_) | Value::Double(_) => vec![reply.clone()],
        Value::Array(items) | Value::Set(items) | Value::Map(items) => items.iter().flat_map(leaves).collect(),
        _ => Vec::new(),
    }
}

/// Compares all that a key holds. It needs replies, so it does nothing in a transaction.
pub fn read_whole(session: &mut Session, key: &[u8]) {
    if session.in_transaction() {
        return;
    }
    let command = match session.ask(args!["TYPE", key]).redis.text() {
        "hash" => {
            let fields = session.ask(args!["HKEYS", key]).redis;
            let mut fields: Args = fields.items().iter().map(|field| field.bytes().to_vec()).collect();
            fields.sort();
            session.send([args!["HPEXPIRETIME", key, "FIELDS", fields.len()], fields].concat());
            args!["HGETALL", key]
        }
        "set" => args!["SMEMBERS", key],
        "list" => args!["LRANGE", key, 0, -1],
        "zset" => args!["ZRANGE", key, 0, -1, "WITHSCORES"],
        "stream" => args!["XINFO", "STREAM", key, "FULL", "COUNT", 0],
        "array" => {
            session.send(args!["ARNEXT", key]);
            args!["ARSCAN", key, 0, (u64::MAX - 1).to_string()]
        }
        _ => args!["GET", key],
    };
    session.send(command);
}
