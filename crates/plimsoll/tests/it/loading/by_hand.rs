//! Files in forms that the Redis at hand does not write.

use super::contents::FAR;
use super::start;
use crate::support::{Client, Value};

/// A string of under 64 bytes.
pub fn text(bytes: impl AsRef<[u8]>) -> Vec<u8> {
    [&[bytes.as_ref().len() as u8], bytes.as_ref()].concat()
}

pub fn key(type_byte: u8, name: &str, body: &[&[u8]]) -> Vec<u8> {
    [vec![type_byte], text(name), body.concat()].concat()
}

pub fn string(name: &str) -> Vec<u8> {
    key(0, name, &[&text("value")])
}

/// From version 5 on it ends with a checksum, which is left at zero.
pub fn file(header: &str, records: &[Vec<u8>]) -> Vec<u8> {
    let sum = if header < "REDIS0005" { 0 } else { 8 };
    [header.into(), records.concat(), vec![0xff], vec![0; sum]].concat()
}

fn deadline(millis: u64) -> Vec<u8> {
    [&[0xfc], &millis.to_le_bytes()[..]].concat()
}

/// A ziplist of two strings of one letter.
fn ziplist(first: u8, second: u8) -> Vec<u8> {
    text([17, 0, 0, 0, 13, 0, 0, 0, 2, 0, 0, 1, first, 3, 1, second, 0xff])
}

#[track_caller]
fn joined(client: &mut Client, line: &str) -> String {
    client.run(line).items().iter().map(Value::text).collect::<Vec<_>>().join(" ")
}

#[test]
fn the_encodings_of_old_versions_are_loaded() {
    let records = [
        vec![0xfe, 0],
        key(1, "linked", &[&[2], &text("a"), &[0xc0, 7]]),
        key(3, "scores", &[&[2], &text("a"), &text("1.5"), &text("b"), &[254]]),
        key(9, "zipmap", &[&text([1, 1, b'f', 1, 2, b'v', 0, 0, 0xff])]),
        key(10, "ziplist", &[&ziplist(b'a', b'b')]),
        key(12, "sorted", &[&ziplist(b'm', b'3')]),
        key(13, "hash", &[&ziplist(b'f', b'v')]),
        key(14, "quicklist", &[&[2], &ziplist(b'a', b'b'), &ziplist(b'c', b'd')]),
        [&[0xfd], &i32::MAX.to_le_bytes()[..], &string("seconds")].concat(),
    ];
    for header in ["REDIS0003", "REDIS0007"] {
        let server = start(&file(header, &records), "");
        let mut client = server.client();
        let lists = ["linked", "ziplist", "quicklist"].map(|key| joined(&mut client, &format!("LRANGE {key} 0 -1")));
        assert_eq!(lists, ["a 7", "a b", "a b c d"]);
        let sets = ["scores", "sorted"].map(|key| joined(&mut client, &format!("ZRANGE {key} 0 -1 WITHSCORES")));
        assert_eq!(sets, ["a 1.5 b inf", "m 3"]);
        assert_eq!(["zipmap", "hash"].map(|key| joined(&mut client, &format!("HGETALL {key}"))), ["f v"; 2]);
        // The last second that the form can hold comes in 2038.
        let is_alive = client.run("TIME").items()[0].text().parse::<i32>().is_ok();
        assert_eq!(client.run("EXPIRETIME seconds").int(), if is_alive { i32::MAX.into() } else { -2 });
    }
}

#[test]
fn streams_of_redis_5_to_7_are_loaded_with_their_groups() {
    let (id, time) = (5u128.to_be_bytes(), 1000u64.to_le_bytes());
    let pending = [&[1], &id[..], &time, &[3]].concat();
    let consumers = [&[1], &text("ann")[..], &time, &[1], &id].concat();
    let records = [
        key(15, "first", &[&[0, 0, 0, 9, 1], &text("g"), &[0, 5], &pending, &consumers]),
        key(19, "second", &[&[0, 0, 0, 9, 0, 0, 0, 9, 1, 1], &text("g"), &[0, 5, 1], &pending, &consumers]),
    ];
    let server = start(&file("REDIS0010", &records), "");
    for name in ["first", "second"] {
        let pending = server.client().run(&format!("XPENDING {name} g - + 9"));
        let [id, owner, _, deliveries] = pending.items()[0].items() else { panic!("{pending:?}") };
        assert_eq!((id.text(), owner.text(), deliveries.int()), ("0-5", "ann", 3));
    }
}

#[test]
fn valkey_s_header_slots_and_field_deadlines_are_read() {
    let (far, none) = ((FAR * 1000).to_le_bytes(), (-1i64).to_le_bytes());
    let records = [
        [&[243], &text("job")[..], &[1, 0, 9]].concat(),
        vec![244, 1, 1, 0],
        key(22, "h", &[&[2], &text("timed"), &text("1"), &far, &text("lasting"), &text("2"), &none]),
    ];
    let server = start(&file("VALKEY080", &records), "");
    let deadlines = server.client().run("HEXPIRETIME h FIELDS 2 timed lasting");
    assert_eq!(deadlines.items(), [Value::Int(FAR as i64), Value::Int(-1)]);
}

#[test]
fn expired_and_empty_things_are_left_out_and_counted() {
    let (past, field) = (1000u64.to_le_bytes(), |offset: u8, name| [vec![offset], text(name), text("v")].concat());
    let records = [
        deadline(1000),
        string("dead"),
        string("alive"),
        key(24, "partly", &[&past, &[2], &field(1, "dead"), &field(0, "alive")]),
        key(24, "wholly", &[&past, &[1], &field(2, "dead")]),
        key(2, "empty", &[&[0]]),
    ];
    let server = start(&file("REDIS0012", &records), "");
    let mut client = server.client();
    assert_eq!((client.run("DBSIZE").int(), joined(&mut client, "HKEYS partly")), (2, "alive".into()));
    assert_eq!(server.logged("Left out 2 expired keys, 2 expired fields and 1 empty keys"), 1);
    assert_eq!(client.info_number("rdb_last_load_keys_expired"), 2);
}

#[test]
fn only_the_key_after_the_mark_is_a_lease() {
    let mark = [vec![0xfa], text("plimsoll-lease"), vec![0xc0, 1]].concat();
    let records = [mark, deadline(FAR * 1000), string("lease"), deadline(FAR * 1000), string("other")];
    let server = start(&file("REDIS0011", &records), "--maxmemory 4mb --maxmemory-policy allkeys-random");
    let mut client = server.client();
    client.ok("CONFIG SET maxmemory 1mb");
    let filler = "x".repeat(10_000);
    (0..3000).for_each(|n| client.ok(&format!("SET filler:{n} {filler}")));
    assert_eq!(["lease", "other"].map(|key| client.run(&format!("EXISTS {key}")).int()), [1, 0]);
}
