use std::sync::atomic::Ordering::Relaxed;
use std::thread;

use resp::Reply;

use super::{Tracking, invalidate};
use crate::Status;
use crate::post::Post;
use crate::testing::Rig;

/// Connection 1 speaks RESP3 and tracks keys.
fn caching(flags: &str, options: &str) -> Rig {
    let mut rig = Rig::new(flags);
    rig.call_on(1, "HELLO 3");
    assert_eq!(rig.call_on(1, &format!("CLIENT TRACKING ON {options}")), "+OK");
    rig
}

fn told(key: &str) -> String {
    format!(">2 $10 invalidate *1 ${} {key}", key.len())
}

fn table(rig: &Rig) -> &'static Tracking {
    &rig.executor.engine.tracking
}

fn read_many(rig: &mut Rig, count: usize) -> String {
    rig.call_on(1, &(0..count).map(|n| format!("GET key{n}\n")).collect::<String>())
}

#[test]
fn expiry_of_a_key_or_a_field_invalidates_even_under_noloop() {
    for mode in ["NOLOOP", "NOLOOP BCAST"] {
        let mut rig = caching("", mode);
        rig.call_on(1, "PSETEX k 5 v\nHSET h f v g v\nHPEXPIRE h 5 FIELDS 1 f\nPSETEX swept 5 v");
        rig.call_on(1, "GET k\nHLEN h\nGET swept");
        rig.advance(6);
        assert_eq!(rig.call_on(1, "DEL k"), format!(":0 {}", told("k")));
        assert_eq!(rig.call_on(1, "HDEL h other"), format!(":0 {}", told("h")));
        rig.idle(200);
        assert_eq!(rig.answer(1), told("swept"));
    }
}

#[test]
fn eviction_invalidates() {
    let mut rig = caching("--maxmemory 3mb --maxmemory-policy allkeys-lru", "");
    rig.call_on(1, "SETRANGE a 2000000 x\nSTRLEN a");
    rig.call("SETRANGE b 2000000 x");
    assert_eq!(rig.answer(1), told("a"));
}

#[test]
fn a_swap_of_databases_invalidates_everything() {
    let mut rig = caching("", "");
    rig.call_on(1, "GET k");
    rig.call("SWAPDB 0 1");
    assert_eq!(rig.answer(1), ">2 $10 invalidate _");
}

#[test]
fn a_change_to_a_stream_s_groups_invalidates() {
    let mut rig = caching("", "");
    rig.call("XADD s 1 f v\nXGROUP CREATE s g 0");
    rig.call_on(1, "XPENDING s g");
    rig.call("XREADGROUP GROUP g c STREAMS s >");
    assert_eq!(rig.answer(1), told("s"));
}

#[test]
fn a_read_that_was_served_after_blocking_is_tracked() {
    let mut rig = caching("", "");
    rig.call_on(1, "XREAD BLOCK 0 STREAMS s 0");
    rig.call("XADD s 1 f v");
    assert!(rig.answer(1).contains("1-0"));
    rig.call("XADD s 2 f v");
    assert_eq!(rig.answer(1), told("s"));
}

#[test]
fn a_refused_command_uses_up_an_exception() {
    let mut rig = caching("", "OPTOUT");
    rig.call_on(1, "CLIENT CACHING NO\nGET\nGET k");
    rig.call("SET k v");
    assert_eq!(rig.answer(1), told("k"));
}

#[test]
fn the_end_of_a_watch_leaves_the_shard_s_readers_heard() {
    let mut rig = caching("", "");
    rig.call_on(1, "SET k a\nGET k");
    rig.call("WATCH k\nUNWATCH\nSET k b");
    assert_eq!(rig.answer(1), told("k"));
}

#[test]
fn every_key_that_the_limit_pushes_out_is_invalidated() {
    let mut rig = caching("--tracking-table-max-keys 500", "");
    assert_eq!(read_many(&mut rig, 2000).matches("invalidate").count(), 1500);
    rig.call("CONFIG SET tracking-table-max-keys 7");
    rig.idle(200);
    assert_eq!(rig.answer(1).matches("invalidate").count(), 493);
    assert_eq!([table(&rig).total_keys(), table(&rig).total_items()], [7, 7]);
}

#[test]
fn the_table_keeps_to_its_share_of_the_clients_account_and_is_no_data() {
    let mut rig = caching("--tracking-table-max-keys 0 --maxmemory-clients 1mb", "");
    let (engine, data) = (rig.executor.engine, rig.executor.keys.usage().data);
    read_many(&mut rig, 10_000);
    let (bytes, before) = (table(&rig).totals.0.bytes.load(Relaxed), engine.client_memory());
    assert!((250_000..=1 << 18).contains(&bytes), "{bytes}");
    assert_eq!(rig.executor.keys.usage().data, data);
    rig.call_on(1, "CLIENT TRACKING OFF");
    rig.idle(200);
    assert!(engine.client_memory() + 250_000 < before);
}

#[test]
fn prefixes_keep_to_their_share_too() {
    let mut rig = Rig::new("--maxmemory-clients 1mb");
    let prefix = "p".repeat(50_000);
    assert!(rig.call(&format!("CLIENT TRACKING ON BCAST PREFIX a{prefix}")).starts_with("+OK"));
    assert!(rig.call(&format!("CLIENT TRACKING ON BCAST PREFIX b{prefix}")).starts_with("+OK"));
    assert!(rig.call(&format!("CLIENT TRACKING ON BCAST PREFIX c{prefix}")).starts_with("-OOM"));
}

#[test]
fn the_table_s_memory_comes_back_after_a_flush_and_after_its_clients_leave() {
    for ending in ["FLUSHALL", "CLIENT TRACKING OFF", "RESET"] {
        let mut rig = caching("", "");
        read_many(&mut rig, 5000);
        rig.call_on(1, ending);
        rig.call("CLIENT TRACKING ON\nGET key1\nGET key2");
        rig.idle(200);
        assert_eq!([table(&rig).total_keys(), table(&rig).total_items()], [2, 2]);
        rig.call("MSET key1 v key2 v");
        assert_eq!(table(&rig).totals.0.bytes.load(Relaxed), 0);
    }
}

#[test]
fn a_broadcast_of_very_many_keys_names_each_once() {
    let mut rig = caching("", "BCAST PREFIX in:");
    rig.call(&format!("MSET{}", (0..2500).map(|n| format!(" in:{n} v out:{n} v")).collect::<String>()));
    let messages = rig.answer(1);
    assert_eq!([messages.matches(" in:").count(), messages.matches(" out:").count()], [2500, 0]);
}

#[test]
fn no_redirected_message_follows_the_end_of_the_last_subscription() {
    let mut rig = Rig::new("");
    let [client, target] = [0, 1].map(|token| rig.connections[token].session.client.clone());
    assert_eq!(rig.call(&format!("CLIENT TRACKING ON REDIRECT {}", target.id)), "+OK");
    let engine = rig.executor.engine;
    thread::scope(|scope| {
        let sender = scope.spawn(|| {
            let mut post = Post::new(engine, 1);
            (0..200_000).for_each(|_| invalidate(engine, &mut post, &client, Reply::null));
        });
        while !sender.is_finished() {
            assert!(rig.call_on(1, "SUBSCRIBE a\nUNSUBSCRIBE\nPING").ends_with("unsubscribe $1 a :0 +PONG"));
        }
    });
}

/// Has connection 0 send all but the end of a value that fits a limit of 8 MB only by itself.
fn begin_large_set(rig: &mut Rig) {
    rig.send(0, b"*3\r\n$3\r\nSET\r\n$1\r\nk\r\n$7500000\r\n");
    (0..149).for_each(|_| _ = rig.send(0, &[b'x'; 50_000]));
    rig.executor.do_chores();
}

#[test]
fn the_table_gives_way_to_a_client_that_needs_the_room() {
    let mut rig = caching("--maxmemory-clients 8mb", "");
    read_many(&mut rig, 40_000);
    begin_large_set(&mut rig);
    for _ in 0..10 {
        rig.idle(100);
        rig.answer(1);
    }
    assert!(rig.executor.may_read(&rig.connections[0], false));
    rig.send(0, &[b'x'; 50_000]);
    assert_eq!(rig.send(0, b"\r\n"), b"+OK\r\n");
}

#[test]
fn prefixes_count_when_a_client_must_be_evicted() {
    let prefixes: String = (0..3000).map(|n| format!(" PREFIX {n:04}")).collect();
    let mut rig = caching("--maxmemory-clients 8mb", &format!("BCAST{prefixes}"));
    assert_eq!(rig.call_on(1, &format!("CLIENT TRACKING ON BCAST{}", prefixes.replace("X ", "X p"))), "+OK");
    begin_large_set(&mut rig);
    rig.idle(500);
    rig.executor.review(&mut rig.connections[0]);
    assert_eq!(rig.connections[0].status(), Status::Closed);
}
