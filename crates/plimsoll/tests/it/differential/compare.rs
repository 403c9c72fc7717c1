//! When two replies count as the same. They must be equal, but for the exceptions in this file.

use std::time::Duration;

use super::draw::ABSOLUTE_DEADLINES_MS;
use crate::support::{Args, Value};

/// How stale a server's idea of the time may be, beyond the delays that the test measures itself.
const CLOCK_SLACK_MS: u64 = 100;

/// A command's name in lower case, with its subcommand if it takes one: `get`, `object|freq`.
pub fn name(command: &Args) -> String {
    let word = |at: usize| String::from_utf8_lossy(command.get(at).map_or(&[], Vec::as_slice)).to_lowercase();
    match word(0).as_str() {
        container @ ("client" | "config" | "object") => format!("{container}|{}", word(1)),
        name => name.to_owned(),
    }
}

/// `skew` is the furthest apart in time that the two servers have run the same command.
pub fn agree(command: &Args, redis: &Value, plimsoll: &Value, skew: Duration) -> bool {
    if redis == plimsoll {
        return true;
    }
    let name = name(command);
    if let (&Value::Int(redis @ 0..), &Value::Int(plimsoll @ 0..)) = (redis, plimsoll) {
        return redis.abs_diff(plimsoll) <= tolerance(&name, redis, skew);
    }
    normalise(&name, redis.clone()) == normalise(&name, plimsoll.clone())
}

/// How far an integer may be from Redis's, given that it is not one of the negative codes.
fn tolerance(name: &str, redis: i64, skew: Duration) -> u64 {
    // The clocks are read twice: when a lifetime is set, and when it is asked for.
    let millis = 2 * skew.as_millis() as u64 + CLOCK_SLACK_MS;
    match name {
        "pexpiretime" if ABSOLUTE_DEADLINES_MS.contains(&redis) => 0,
        "expiretime" if ABSOLUTE_DEADLINES_MS.contains(&redis.saturating_mul(1000)) => 0,
        "pttl" | "pexpiretime" => millis,
        "ttl" | "expiretime" => millis.div_ceil(1000),
        // These come from each server's own clock, random counter, allocator and sequence.
        "object|idletime" | "object|freq" | "object|refcount" | "client|id" => u64::MAX,
        _ => 0,
    }
}

fn normalise(name: &str, mut reply: Value) -> Value {
    match (name, &mut reply) {
        ("keys", Value::Array(keys)) => keys.sort(),
        // The family checks that the key exists.
        ("randomkey", Value::Bulk(key)) => key.clear(),
        // Pages depend on the table. The family compares whole walks.
        ("scan", Value::Array(page)) => {
            if let [Value::Bulk(cursor), Value::Array(keys)] = &mut page[..] {
                cursor.clear();
                keys.clear();
            }
        }
        // The version and the compressor's choices differ. The family has each server read the other's payload.
        ("dump", Value::Bulk(payload)) => {
            if let Ok(rdb::Value::String(string)) = rdb::restore(payload, usize::MAX) {
                return Value::Array(vec![Value::Bulk(string)]);
            }
        }
        // Redis's answer depends on how the string came to be. The family compares freshly set ones.
        ("object|encoding", Value::Bulk(encoding)) if matches!(&encoding[..], b"int" | b"embstr") => {
            *encoding = b"raw".to_vec();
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
        _ => {}
    }
    reply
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
        assert!(!same("RANDOMKEY", Value::bulk(""), Value::NilBulk));
    }
}
