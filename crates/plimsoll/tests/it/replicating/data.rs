//! The part of a server's contents that a stream of commands carries to another.

use crate::loading::contents::{Contents, contents};
use crate::support::{Server, Value};

/// Fields of `XINFO STREAM` that each server keeps for itself, and those that Valkey lacks or works out differently.
const OWN: &[&str] = &["seen-time", "active-time", "iids-added", "iids-duplicates"];
const NOT_IN_VALKEY: &[&str] =
    &["idmp-duration", "idmp-maxsize", "pids-tracked", "iids-tracked", "nacked-count", "lag"];
const YEAR_4000_MS: i64 = 64_060_588_800_000;

pub fn data(server: &Server) -> Contents {
    data_without(server, OWN)
}

pub fn data_as_in_valkey(server: &Server) -> Contents {
    let mut all = data_without(server, &[OWN, NOT_IN_VALKEY].concat());
    // Its fields can have later deadlines than those of Redis and Plimsoll.
    for seen in all.values_mut().filter(|seen| seen.contains(&Value::status("hash"))) {
        seen[1] = Value::Array(seen[1].items().iter().map(|at| Value::Int(at.int().min(YEAR_4000_MS))).collect());
    }
    all
}

fn data_without(server: &Server, fields: &[&str]) -> Contents {
    let mut all = contents(server);
    // A hash whose fields have all expired is listed until it is swept.
    all.retain(|_, seen| !(seen.contains(&Value::status("hash")) && seen[2].items().is_empty()));
    for seen in all.values_mut() {
        if seen.contains(&Value::status("stream")) {
            drop_fields(seen, fields);
        } else if let [Value::Array(pairs), kind, _] = &mut seen[..]
            && *kind == Value::status("zset")
        {
            // Plimsoll stores this score as zero.
            let scores = pairs.iter_mut().skip(1).step_by(2);
            scores.filter(|score| score.bytes() == b"-0").for_each(|score| *score = Value::bulk("0"));
        }
    }
    all
}

fn drop_fields(items: &mut Vec<Value>, fields: &[&str]) {
    let is_named = |item: &Value| matches!(item, Value::Bulk(name) if fields.iter().any(|it| it.as_bytes() == name));
    while let Some(at) = items.iter().position(is_named) {
        items.drain(at..at + 2);
    }
    for item in items {
        if let Value::Array(inner) = item {
            drop_fields(inner, fields);
        }
    }
}

/// A key that is not the same in both, and how.
pub fn difference(expected: &Contents, found: &Contents) -> Option<(Value, String)> {
    let key = expected.keys().chain(found.keys()).find(|key| expected.get(key) != found.get(key))?;
    let [expected, found] = [expected, found].map(|all| format!("{:?}", all.get(key)));
    let same = expected.chars().zip(found.chars()).take_while(|(a, b)| a == b).count();
    let around = |text: &str| text.chars().skip(same.saturating_sub(200)).take(500).collect::<String>();
    Some((key.1.clone(), format!("{key:?} differs\nexpected: {}\n   found: {}", around(&expected), around(&found))))
}

#[track_caller]
pub fn assert_data(server: &Server, expected: &Contents) {
    if let Some((_, how)) = difference(expected, &data(server)) {
        panic!("on port {}, {how}", server.port());
    }
}
