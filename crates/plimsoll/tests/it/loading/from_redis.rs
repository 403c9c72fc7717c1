//! Files that the real Redis has written.

use super::contents::{add_large_things, add_small_things, assert_same, contents};
use super::{saved, start};
use crate::support::{Server, Value, args};

#[test]
fn every_type_and_encoding_is_loaded_by_one_worker_or_several() {
    let redis = Server::redis(&[]);
    add_small_things(&redis);
    add_large_things(&redis);
    let (expected, compressed) = (contents(&redis), saved(&redis));
    redis.client().ok("CONFIG SET rdbcompression no");
    for (file, flags) in [(&compressed, "--threads 1"), (&compressed, "--threads 4"), (&saved(&redis), "--threads 4")] {
        let server = start(file, flags);
        assert_same(&server, &expected);
        let mut client = server.client();
        assert_eq!(client.run("FCALL greet 0"), Value::bulk("hello"));
        assert_eq!(client.info_number("rdb_last_load_keys_loaded"), expected.len() as u64 - 1);
        assert_eq!(["loading", "rdb_changes_since_last_save"].map(|field| client.info_number(field)), [0, 0]);
    }
}

#[test]
fn a_file_without_a_checksum_is_loaded() {
    let redis = Server::redis(&["--rdbchecksum", "no"]);
    add_small_things(&redis);
    assert_same(&start(&saved(&redis), ""), &contents(&redis));
}

#[test]
fn idle_times_and_frequencies_are_kept() {
    for (policy, option, least, most) in [("allkeys-lru", "IDLETIME", 5000, 5200), ("allkeys-lfu", "FREQ", 100, 100)] {
        let redis = Server::redis(&["--maxmemory-policy", policy, "--lfu-decay-time", "0"]);
        let payload = rdb::dump_string(b"value");
        assert_eq!(redis.client().call(&args!["RESTORE", "k", 0, payload, option, least]), Value::ok());
        let server = start(&saved(&redis), &format!("--maxmemory-policy {policy} --lfu-decay-time 0"));
        let kept = server.client().run(&format!("OBJECT {option} k")).int();
        assert!((least..=most).contains(&kept), "{option} is {kept}");
    }
}

#[test]
fn maxmemory_costs_no_key_while_loading() {
    let redis = Server::redis(&[]);
    add_large_things(&redis);
    let server = start(&saved(&redis), "--maxmemory 1mb");
    let mut client = server.client();
    assert_eq!(client.run("DBSIZE"), redis.client().run("DBSIZE"));
    assert!(client.run("SET k v").error().starts_with("OOM"));
    assert_eq!(server.logged("loaded is over maxmemory"), 1);
}

#[test]
fn a_long_uncompressed_string_is_in_memory_once_while_it_loads() {
    const LEN: usize = 64 << 20;
    let redis = Server::redis(&["--rdbcompression", "no"]);
    redis.client().run(&format!("SETRANGE k {} end", LEN - 3));
    let server = start(&saved(&redis), "--threads 2");
    assert_eq!(server.client().run("GETRANGE k -3 -1").text(), "end");
    server.assert_growth_within(LEN as u64, LEN as u64 / 2);
}
