//! When two replies count as the same. They must be equal, but for the exceptions in this file.

use std::mem;
use std::ops::Range;
use std::time::Duration;

use super::draw::ABSOLUTE_DEADLINES_MS;
use crate::support::{Args, Value};

/// How stale a server's idea of the time may be, beyond the delays that the test measures itself.
const CLOCK_SLACK_MS: u64 = 100;

/// Where the time of an automatic stream id lies, and that of no id which the test chooses.
const CLOCK_TIMES_MS: Range<i64> = 1_000_000_000_000..ABSOLUTE_DEADLINES_MS.start;

/// How the names begin of the fields of `XINFO STREAM` that tell of Redis's own layout.
const FOREIGN_STREAM_FIELDS: &[&str] = &["radix-tree-"];

const CONTAINERS: &str =
    "acl client command config function hotkeys latency memory module object pubsub script slowlog xgroup xinfo";

/// A command's name in lower case, with its subcommand if it takes one: `get`, `object|freq`.
pub fn name(command: &Args) -> String {
    let word = |at: usize| String::from_utf8_lossy(command.get(at).map_or(&[], Vec::as_slice)).to_lowercase();
    let name = word(0);
    if command.len() > 1 && CONTAINERS.split(' ').any(|it| it == name) { format!("{name}|{}", word(1)) } else { name }
}

/// `skew` is the furthest apart in time that the two servers have run the same command.
pub fn agree(command: &Args, redis: &Value, plimsoll: &Value, skew: Duration) -> bool {
    if redis == plimsoll {
        return true;
    }
    let name = name(command);
    let [(redis, expected), (plimsoll, actual)] = [redis, plimsoll].map(|reply| {
        let (mut reply, mut readings) = (normalise(&name, command, reply.clone()), Vec::new());
        take_readings(&name, &mut reply, &mut readings);
        (reply, readings)
    });
    let is_close = |(&redis, &plimsoll): (&i64, &i64)| redis.abs_diff(plimsoll) <= tolerance(&name, redis, skew);
    redis == plimsoll && expected.len() == actual.len() && expected.iter().zip(&actual).all(is_close)
}

/// Moves the numbers that may have a tolerance from a reply to `readings`. Negative codes stay.
fn take_readings(name: &str, reply: &mut Value, readings: &mut Vec<i64>) {
    match (name, reply) {
        (_, Value::Int(reading @ 0..)) => readings.push(mem::take(reading)),
        ("httl" | "hpttl" | "hexpiretime" | "hpexpiretime", Value::Array(fields)) => {
            fields.iter_mut().for_each(|field| take_readings(name, field, readings));
        }
        ("xadd", Value::Bulk(id)) => {
            let time = str::from_utf8(id).ok().and_then(|id| id.split_once('-')?.0.parse().ok());
            if let Some(time) = time.filter(|time| CLOCK_TIMES_MS.contains(time)) {
                readings.push(time);
                id.clear();
            }
        }
        // A pending entry ends with a time and a count of deliveries.
        ("xpending" | "pending", Value::Array(entries)) => {
            for entry in entries {
                if let Value::Array(entry) = entry
                    && let [.., time, Value::Int(_)] = &mut entry[..]
                {
                    take_readings(name, time, readings);
                }
            }
        }
        ("xinfo|stream" | "xinfo|consumers", Value::Array(items) | Value::Map(items)) => {
            let mut label = Vec::new();
            for item in items {
                match (&mem::take(&mut label)[..], item) {
                    (_, Value::Bulk(text)) => label.clone_from(text),
                    (b"idle" | b"inactive" | b"seen-time" | b"active-time", time) => {
                        take_readings(name, time, readings)
                    }
                    (b"pending", entries @ Value::Array(_)) => take_readings("pending", entries, readings),
                    (_, inner @ (Value::Array(_) | Value::Map(_))) => take_readings(name, inner, readings),
                    _ => {}
                }
            }
        }
        _ => {}
    }
}

/// How far an integer may be from Redis's, given that it is not one of the negative codes.
fn tolerance(name: &str, redis: i64, skew: Duration) -> u64 {
    // The clocks are read twice: when a lifetime is set, and when it is asked for.
    let millis = 2 * skew.as_millis() as u64 + CLOCK_SLACK_MS;
    match name {
        "pexpiretime" | "hpexpiretime" if ABSOLUTE_DEADLINES_MS.contains(&redis) => 0,
        "expiretime" | "hexpiretime" if ABSOLUTE_DEADLINES_MS.contains(&redis.saturating_mul(1000)) => 0,
        "pttl" | "pexpiretime" | "hpttl" | "hpexpiretime" => millis,
        "xadd" | "xpending" | "xinfo|stream" | "xinfo|consumers" => millis,
        "ttl" | "expiretime" | "httl" | "hexpiretime" => millis.div_ceil(1000),
        // These come from each server's own clock, random counter, allocator and sequence.
        "object|idletime" | "object|freq" | "object|refcount" | "client|id" | "memory|usage" => u64::MAX,
        _ => 0,
    }
}

/// Values in groups of `width`, with the sign taken from a zero that follows the first of a group.
pub fn rows(mut values: Vec<Value>, width: usize) -> Vec<Value> {
    let row = |row: &mut [Value]| {
        row[1..].iter_mut().for_each(unsign_zeros);
        Value::Array(row.to_vec())
    };
    values.chunks_mut(width).map(row).collect()
}

/// Redis keeps the sign of a zero score in a large sorted set, and loses it in a small one.
fn unsign_zeros(reply: &mut Value) {
    match reply {
        Value::Bulk(score) if score == b"-0" => *score = b"0".to_vec(),
        Value::Double(score) if score == "-0" => *score = "0".to_owned(),
        Value::Array(items) => items.iter_mut().for_each(unsign_zeros),
        _ => {}
    }
}

fn drop_foreign_stream_fields(reply: &mut Value) {
    if let Value::Array(items) | Value::Map(items) = reply {
        let is_foreign = |item: &Value| matches!(item, Value::Bulk(name) if FOREIGN_STREAM_FIELDS.iter().any(|it| name.starts_with(it.as_bytes())));
        while let Some(at) = items.iter().position(is_foreign) {
            items.drain(at..items.len().min(at + 2));
        }
        items.iter_mut().for_each(drop_foreign_stream_fields);
    }
}

fn normalise(name: &str, command: &Args, mut reply: Value) -> Value {
    let has = |option: &str| command.iter().any(|word| word.eq_ignore_ascii_case(option.as_bytes()));
    // In a geo search a count implies an order, unless any places will do.
    let is_ordered = || has("ASC") || has("DESC") || has("COUNT") && !has("ANY");
    match (name, &mut reply) {
        (
            "keys" | "hkeys" | "hvals" | "smembers" | "sinter" | "sunion" | "sdiff" | "spop",
            Value::Array(items) | Value::Set(items),
        ) => items.sort(),
        ("hgetall", Value::Array(fields) | Value::Map(fields)) => fields.as_chunks_mut::<2>().0.sort(),
        (_, Value::Array(places)) if (name.starts_with("georadius") || name == "geosearch") && !is_ordered() => {
            places.sort()
        }
        ("xinfo|stream", report) => drop_foreign_stream_fields(report),
        // The family checks that the key exists.
        ("randomkey", Value::Bulk(key)) => key.clear(),
        // Pages depend on the table. The family compares whole walks.
        ("scan" | "hscan" | "sscan" | "zscan", Value::Array(page)) => {
            if let [Value::Bulk(cursor), Value::Array(keys)] = &mut page[..] {
                cursor.clear();
                keys.clear();
            }
        }
        // The version and the compressor's choices differ. The family has each server read the other's payload.
        ("dump", Value::Bulk(payload)) => {
            if let Ok(contents) = unpacked(payload) {
                return contents;
            }
        }
        // Redis's answer depends on how the string came to be. The family compares freshly set ones.
        ("object|encoding", Value::Bulk(encoding)) if matches!(&encoding[..], b"int" | b"embstr") => {
            *encoding = b"raw".to_vec();
        }
        // Each server has its own sizes at which a collection changes its form.
        ("object|encoding", Value::Bulk(encoding))
            if matches!(&encoding[..], b"listpackex" | b"intset" | b"hashtable" | b"quicklist" | b"skiplist") =>
        {
            *encoding = b"listpack".to_vec();
        }
        ("hello", Value::Array(fields) | Value::Map(fields)) => {
            for field in fields.as_chunks_mut().0 {
                match field {
                    [name, Value::Bulk(version)] if *name == Value::bulk("version") => version.clear(),
                    [name, Value::Int(id)] if *name == Value::bulk("id") => *id = 0,
                    [name, Value::Array(modules)] if *name == Value::bulk("modules") => modules.clear(),
                    _ => {}
                }
            }
        }
        ("config|get", Value::Array(settings) | Value::Map(settings)) => settings.as_chunks_mut::<2>().0.sort(),
        // Each server has eviction policies that the other lacks.
        ("config|set", Value::Error(text)) => text.truncate(text.find("volatile-lru").unwrap_or(text.len())),
        (_, scores) if name.starts_with('z') || name.starts_with("bz") => unsign_zeros(scores),
        _ => {}
    }
    reply
}

/// The type of a sound payload, and its bytes if it is a string.
fn unpacked(payload: &[u8]) -> Result<Value, rdb::PayloadError> {
    let mut verifier = rdb::Verifier::default();
    while !verifier.step(payload)? {}
    let (mut decoder, mut string) = (rdb::Decoder::new(payload, usize::MAX)?, Vec::new());
    while let Some(item) = decoder.next(payload)? {
        if let rdb::Item::Piece { bytes, .. } = item {
            string.extend_from_slice(bytes);
        }
    }
    Ok(Value::Array(vec![Value::status(decoder.kind().name()), Value::Bulk(string)]))
}

mod tests {
    use super::*;
    use crate::support::words;

    fn same(command: &str, redis: Value, plimsoll: Value) -> bool {
        agree(&words(command), &redis, &plimsoll, Duration::from_millis(5))
    }

    #[test]
    fn only_clock_readings_get_a_tolerance() {
        let absolute = ABSOLUTE_DEADLINES_MS.start;
        assert!(same("PTTL k", Value::Int(9000), Value::Int(8990)));
        assert!(!same("PTTL k", Value::Int(9000), Value::Int(8000)));
        assert!(!same("TTL k", Value::Int(-1), Value::Int(-2)));
        assert!(!same("PEXPIRETIME k", Value::Int(absolute), Value::Int(absolute + 1)));
        let pending = |idle, deliveries| {
            Value::Array(vec![Value::Array(vec![Value::bulk("1-0"), Value::Int(idle), Value::Int(deliveries)])])
        };
        assert!(same("XPENDING k g - + 1", pending(5, 1), pending(9, 1)));
        assert!(!same("XPENDING k g - + 1", pending(5, 1), pending(5, 2)));
        assert!(!same("XADD k 5-* f v", Value::bulk("5-0"), Value::bulk("5-1")));
        assert!(!same("INCR k", Value::Int(1), Value::Int(2)));
    }

    #[test]
    fn normalising_keeps_real_differences() {
        let dump = |value| Value::Bulk(rdb::dump_string(value));
        let list = |keys: [&str; 2]| Value::Array(keys.map(Value::bulk).into());
        assert!(same("KEYS *", list(["a", "b"]), list(["b", "a"])));
        assert!(!same("MGET x y", list(["a", "b"]), list(["b", "a"])));
        assert!(!same("DUMP k", dump(b"a"), dump(b"b")));
        assert!(!same("DUMP k", dump(b"a"), Value::bulk("a")));
        assert!(!same("HGETALL k", list(["a", "b"]), list(["b", "a"])));
        assert!(!same("GEOSEARCH k asc", list(["a", "b"]), list(["b", "a"])));
        assert!(!same("RANDOMKEY", Value::bulk(""), Value::NilBulk));
    }
}
