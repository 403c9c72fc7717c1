//! What is in the file.

use std::fs;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use fastrand::Rng;
use rustix::process::Signal;

use super::{dump_of, read_by_redis, save_in_background};
use crate::support::{Args, Client, Keys, Server, Value, args, pattern, wait_until, words};

const LIBRARY: &str = "#!lua name=shelf\nredis.register_function('one', function() return 1 end)";

const SMALL: &str = "SET text hello; SET number -12345; SET brief v PXAT 99999999999999; SET lease token NX EX 9999; \
    RPUSH list a 1 b; SADD set a 1; ZADD sorted 1.5 a -inf b; HSET hash a 1 b 2; \
    HSET fields a 1 b 2; HPEXPIREAT fields 9999999999999 FIELDS 1 a; ARSET array 7 a 1 b; \
    XADD stream 1-1 a 1; XADD stream 2-1 a 2 b 3; XADD stream 3-1 a 3; XDEL stream 3-1; XGROUP CREATE stream g 0; \
    XREADGROUP GROUP g reader STREAMS stream >; XNACK stream g FAIL IDS 1 2-1; XADD tokens IDMP p t * a 1; \
    XGROUP CREATE empty g $ MKSTREAM; SELECT 9; SET text other; RPUSH 12 a; EXPIRE 12 9999; SELECT 0";

fn large(random: &mut Rng) -> Vec<Args> {
    let mut noise = |len| (0..len).map(|_| random.u8(..)).collect::<Vec<_>>();
    let mut commands = vec![args!["SET", "", ""], args!["SET", pattern(1, 300_000), "long name"]];
    for size in [70, 40_000, 3 << 20] {
        commands.push(args!["SET", format!("noise{size}"), noise(size)]);
        commands.push(args!["SET", format!("pattern{size}"), pattern(size, size)]);
        commands.push(args!["RPUSH", "wide", noise(size), pattern(size, size)]);
        commands.push(args!["XADD", "wide stream", format!("{size}-0"), "f", noise(size)]);
    }
    for number in 1..3000_usize {
        commands.extend([
            args!["RPUSH", "long list", pattern(number, 90)],
            args!["SADD", "long set", noise(9)],
            args!["ZADD", "long sorted", number, noise(9)],
            args!["HSETEX", "long hash", "PXAT", 9_999_999_999_999 + number, "FIELDS", 1, number, noise(80)],
            args!["XADD", "long stream", format!("{number}-0"), "f", number],
            args!["ARSET", "long array", number * 1000, number],
        ]);
    }
    commands
}

fn sorted(reply: &Value) -> Vec<Value> {
    let mut items = reply.items().to_vec();
    items.sort();
    items
}

/// All that a key holds, in a form that does not depend on the server.
fn describe(client: &mut Client, key: &[u8]) -> Vec<Value> {
    let mut ask = |command: &str, rest: &str| client.call(&[words(command), vec![key.to_vec()], words(rest)].concat());
    let mut facts = vec![ask("TYPE", ""), ask("PEXPIRETIME", "")];
    match facts[0].clone().text() {
        "string" => facts.push(ask("GET", "")),
        "list" => facts.push(ask("LRANGE", "0 -1")),
        "set" => facts.extend(sorted(&ask("SMEMBERS", ""))),
        "zset" => facts.push(ask("ZRANGE", "0 -1 WITHSCORES")),
        "array" => facts.push(ask("ARSCAN", "0 99999999")),
        "stream" => facts.extend([ask("XRANGE", "- +"), ask("XINFO GROUPS", "")]),
        _ => {
            for field in sorted(&ask("HKEYS", "")) {
                facts.extend([ask("HGET", field.text()), ask("HPEXPIRETIME", &format!("FIELDS 1 {}", field.text()))]);
            }
        }
    }
    facts
}

#[test]
fn redis_and_plimsoll_load_every_type_and_have_the_same_data() {
    let server = Server::with("");
    let mut ours = server.client();
    for command in SMALL.split("; ").map(words).chain(large(&mut Rng::with_seed(1))).collect::<Vec<_>>().chunks(500) {
        ours.pipeline(command).iter().for_each(|reply| assert!(!matches!(reply, Value::Error(_)), "{reply:?}"));
    }
    ours.call(&args!["FUNCTION", "LOAD", LIBRARY]);
    ours.ok("SAVE");

    let again = Server::plimsoll(&["--dir", server.dir().to_str().unwrap()]);
    assert_eq!(again.client().info_number("leases"), 1);
    for reader in [read_by_redis(&server), again] {
        let mut theirs = reader.client();
        for db in [9, 0] {
            [&mut ours, &mut theirs].into_iter().for_each(|client| client.ok(&format!("SELECT {db}")));
            let keys = sorted(&ours.run("KEYS *"));
            assert!(!keys.is_empty() && keys == sorted(&theirs.run("KEYS *")));
            for key in keys {
                assert!(describe(&mut ours, key.bytes()) == describe(&mut theirs, key.bytes()), "{key:?}");
            }
        }
        for question in ["FCALL one 0", "XPENDING stream g", "XADD tokens IDMP p t * a 1"] {
            assert_eq!(ours.run(question), theirs.run(question), "{question}");
        }
    }
}

#[test]
fn the_version_is_the_oldest_that_holds_the_data() {
    let server = Server::with("");
    let mut client = server.client();
    for (write, header) in
        [("HSET h f v", "REDIS0011"), ("HEXPIRE h 999 FIELDS 1 f", "REDIS0012"), ("ARSET a 0 v", "REDIS0014")]
    {
        client.run(write);
        client.ok("SAVE");
        assert!(fs::read(dump_of(&server)).unwrap().starts_with(header.as_bytes()), "{write}");
        assert_eq!(read_by_redis(&server).client().run("HGET h f"), Value::bulk("v"));
    }
}

#[test]
fn compression_and_the_checksum_can_be_turned_off() {
    let keys = Keys::new("key", 100, 1000);
    for (flags, is_on) in [("", true), ("--rdbcompression no --rdbchecksum no", false)] {
        let server = Server::with(flags);
        keys.write(&mut server.client(), "");
        server.client().ok("SAVE");
        let file = fs::read(dump_of(&server)).unwrap();
        assert_eq!([file.len() < 100_000, !file.ends_with(&[0; 8])], [is_on; 2]);
        keys.assert_intact(&mut read_by_redis(&server).client());
    }
}

#[test]
fn what_the_eviction_policy_knows_of_a_key_is_saved() {
    for (policy, option, least) in [("allkeys-lfu", "FREQ", 100), ("allkeys-lru", "IDLETIME", 5000)] {
        let server = Server::with(&format!("--maxmemory-policy {policy} --lfu-decay-time 0"));
        server.client().call(&args!["RESTORE", "k", 0, rdb::dump_string(b"v"), option, least]);
        server.client().ok("SAVE");
        let redis = Server::redis(&["--dir", server.dir().to_str().unwrap(), "--maxmemory-policy", policy]);
        let figure = redis.client().run(&format!("OBJECT {option} k")).int();
        assert!((least * 9 / 10..least * 11 / 10).contains(&figure), "{option} is {figure}");
    }
}

const ACCOUNTS: usize = 5000;

/// Moves money between accounts until the server has gone.
fn transfer(random: &mut Rng, client: &mut Client, batches: &AtomicUsize) {
    loop {
        let one = |_| {
            let (from, to, amount) = (random.usize(..ACCOUNTS), random.usize(..ACCOUNTS), random.i64(1..100));
            [args!["MULTI"], args!["DECRBY", from, amount], args!["INCRBY", to, amount], args!["EXEC"]]
        };
        let Ok(count) = client.send((0..20).flat_map(one)) else { return };
        if !(0..count).all(|_| client.try_read().is_ok_and(|reply| reply.is_some())) {
            return;
        }
        batches.fetch_add(1, Relaxed);
    }
}

#[test]
fn transfers_keep_their_sum_in_the_file_when_the_server_is_killed_amid_saves() {
    for seed in 0..3 {
        let (mut server, mut random) = (Server::with("--rdb-key-save-delay -50"), Rng::with_seed(seed));
        // The padding makes the snapshot's queue fill, so that the walk lasts and writers meet unsaved keys.
        Keys::new("padding", 3000, 3000).write(&mut server.client(), "");
        server.client().pipeline((0..ACCOUNTS).map(|account| args!["SET", account, 1000]));
        let (batches, mut is_killed) = (AtomicUsize::new(0), false);
        let await_batches = |more| {
            let goal = batches.load(Relaxed) + more;
            wait_until("there are more transfers", || batches.load(Relaxed) >= goal);
        };
        server.crowd(
            3,
            |number, client| transfer(&mut Rng::with_seed(seed * 10 + number as u64), client, &batches),
            |client| {
                if !std::mem::replace(&mut is_killed, true) {
                    await_batches(3);
                    (0..random.usize(1..3)).for_each(|_| save_in_background(client));
                    client.run("BGSAVE");
                    await_batches(random.usize(..30));
                    server.signal(Signal::KILL);
                }
            },
        );
        server.wait_for_exit();
        let balances = read_by_redis(&server).client().pipeline((0..ACCOUNTS).map(|key| args!["INCRBY", key, 0]));
        assert!(balances.iter().any(|balance| balance.int() != 1000));
        assert_eq!(balances.iter().map(Value::int).sum::<i64>(), 1000 * ACCOUNTS as i64, "seed {seed}");
    }
}
