//! Compressed strings leave the server as their originals, and are compressed again on their way in.

use crate::appending::{ALWAYS, Files, rewrite};
use crate::replicating::{assert_in_step, replica_of, start};
use crate::support::Make::{Plimsoll, Redis};
use crate::support::{Server, Value, args};

const RULE: &str = "--key-rule z:* compress";

/// The longer is loaded in pieces.
fn values() -> [(&'static str, String); 2] {
    [("z:short", 500), ("z:long", 15_000)]
        .map(|(key, count)| (key, (0..count).map(|n| format!("item {};", n % 50)).collect()))
}

fn write(server: &Server) {
    values().iter().for_each(|(key, value)| assert_eq!(server.client().call(&args!["SET", key, value]), Value::ok()));
}

#[track_caller]
fn assert_held(server: &Server, is_compressed: bool) {
    for (key, value) in values() {
        let replies = server.client().run_all(&format!("GET {key}; MEMORY USAGE {key}"));
        assert_eq!(replies[0], Value::bulk(&value));
        assert!(!is_compressed || replies[1].int() < value.len() as i64 / 10, "{key} takes {:?}", replies[1]);
    }
}

#[test]
fn files_hold_the_originals_and_loading_compresses_them() {
    let mut server = Server::with(&format!("{ALWAYS} {RULE}"));
    write(&server);
    for is_rewritten in [false, true] {
        if is_rewritten {
            rewrite(&server);
        }
        server.restart();
        assert_held(&server, true);
        assert_held(&Files::of(&server).open(Redis).server, false);
    }
}

#[test]
fn a_redis_gets_the_originals_by_sync_and_by_migrate() {
    let (primary, target) = (start(Plimsoll, RULE), start(Redis, ""));
    write(&primary);
    let replica = replica_of(&primary, Redis, "");
    assert_in_step(&replica, &primary);
    assert_held(&replica, false);
    let migrate = args!["MIGRATE", "127.0.0.1", target.port().to_string(), "", 0, 5000, "KEYS", "z:short", "z:long"];
    assert_eq!(primary.client().call(&migrate), Value::ok());
    assert_held(&target, false);
    assert_eq!(primary.client().run("DBSIZE").int(), 0);
}
