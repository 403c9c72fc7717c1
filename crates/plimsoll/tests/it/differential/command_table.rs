//! `COMMAND INFO`, which cluster clients and proxies route by, for every command that both servers have.

use super::session::Both;
use crate::support::{Client, Value, args};

const FIELDS: [&str; 9] =
    ["name", "arity", "flags", "first key", "last key", "key step", "ACL categories", "tips", "key specifications"];

#[test]
fn commands_are_described_as_redis_describes_them() {
    let servers = Both::start(1);
    let Both { mut redis, mut plimsoll } = servers.clients();
    let mut differences = Vec::new();
    for hello in ["HELLO 2", "HELLO 3"] {
        redis.run(hello);
        plimsoll.run(hello);
        assert_eq!(plimsoll.run("COMMAND INFO nosuch"), redis.run("COMMAND INFO nosuch"));
        let names = plimsoll.run("COMMAND LIST");
        assert!(names.items().contains(&Value::bulk("get")), "COMMAND LIST gives {names:?}");
        for name in names.items().iter().map(Value::text) {
            let Some(expected) = describe(&mut redis, name) else { continue };
            // A module's commands are declared only to be refused.
            if expected[2].items().contains(&Value::status("module")) {
                continue;
            }
            let actual = describe(&mut plimsoll, name).expect("a listed command is described");
            assert_eq!(actual.len(), expected.len(), "the number of fields for {name}");
            // The last field, the subcommands, is left out: those that Plimsoll has are listed in their own right.
            for ((field, expected), actual) in FIELDS.iter().zip(expected).zip(actual) {
                if expected != actual {
                    differences
                        .push(format!("{name}, {field} ({hello})\n     Redis: {expected:?}\n  Plimsoll: {actual:?}"));
                }
            }
        }
    }
    assert!(differences.is_empty(), "{}", differences.join("\n"));
}

fn describe(client: &mut Client, name: &str) -> Option<Vec<Value>> {
    let Value::Array(mut fields) = client.call(&args!["COMMAND", "INFO", name]).items()[0].clone() else { return None };
    // The notes of a key specification are prose for people.
    if let Some(Value::Array(specifications) | Value::Set(specifications)) = fields.get_mut(FIELDS.len() - 1) {
        for specification in specifications {
            if let Value::Array(entries) | Value::Map(entries) = specification
                && entries.first() == Some(&Value::bulk("notes"))
            {
                entries.drain(..2);
            }
        }
    }
    Some(fields)
}
