//! The keyspace as a whole, on a clock that does not run by itself.

use std::collections::BTreeMap;

use store::{Db, Lifetime, Position};

use crate::stats::Counter;
use crate::testing::Rig;

type Contents = BTreeMap<(Db, Vec<u8>), (Vec<u8>, Lifetime)>;

fn contents(rig: &mut Rig) -> Contents {
    let (mut contents, keys) = (Contents::new(), &mut rig.executor.keys);
    for number in 0..keys.shard_count() {
        keys.visit(number, |shard, _| {
            for (db, _) in shard.store.databases() {
                let mut from = Some(Position(0));
                while let Some(position) = from {
                    from = shard.store.scan(db, position, |entry| {
                        contents.insert(
                            (db, entry.key().into()),
                            (entry.string(&mut Default::default()).unwrap().to_vec(), entry.lifetime()),
                        );
                    });
                }
            }
        });
    }
    contents
}

fn counter(rig: &Rig, counter: Counter) -> u64 {
    rig.executor.engine.stats.counters()[counter]
}

fn data(rig: &Rig) -> usize {
    rig.executor.engine.statement().data
}

fn fill(rig: &mut Rig, count: usize, command: impl Fn(usize) -> String) -> String {
    rig.call(&(0..count).map(command).collect::<Vec<_>>().join("\n"))
}

#[test]
fn replaying_the_effects_rebuilds_the_keyspace() {
    const COMMANDS: [&str; 22] = [
        "SET A N",
        "SET A N PX N",
        "SET A N NX PX N",
        "SET A N KEEPTTL",
        "MSET A N B N",
        "INCR A",
        "INCRBYFLOAT A 0.5",
        "APPEND A N",
        "SETRANGE A N0 x",
        "SETBIT A N 1",
        "BITFIELD A INCRBY u8 N 1",
        "BITOP XOR A A B",
        "PEXPIRE A N",
        "PERSIST A",
        "GETEX A PX N",
        "GETDEL A",
        "DEL A B",
        "RENAME A B",
        "COPY A B DB 1 REPLACE",
        "MOVE A 1",
        "MULTI\nINCR A\nSELECT 1\nDEL B\nSELECT 0\nEXEC",
        "GET A",
    ];
    let mut random = fastrand::Rng::with_seed(1);
    let mut rig = Rig::journaled("--maxmemory 300kb --maxmemory-policy allkeys-lru");
    for step in 1..20_000 {
        let mut fill_in = |word: &str| match word {
            "A" | "B" => format!("key{}", random.u8(..)),
            "N" | "N0" => word.replace('N', &random.u32(1..5000).to_string()),
            _ => word.into(),
        };
        let lines = COMMANDS[step * 7 % COMMANDS.len()].lines();
        let lines: Vec<_> = lines.map(|line| line.split(' ').map(&mut fill_in).collect::<Vec<_>>().join(" ")).collect();
        rig.call(&lines.join("\n"));
        match step % 3000 {
            500 | 1500 => drop(rig.call("SWAPDB 0 1")),
            1000 => drop(rig.call("FLUSHDB")),
            2500 if step < 9000 => drop(rig.call("FLUSHALL ASYNC")),
            _ if step % 50 == 0 => rig.idle(200),
            _ => {}
        }
    }
    assert!(counter(&rig, Counter::EvictedKeys) > 100 && counter(&rig, Counter::ExpiredKeys) > 100);
    let mut replica = Rig::new("");
    replica.advance(1 << 30);
    replica.replay(rig.take_journal());
    let replayed = contents(&mut replica);
    assert!(replayed.len() > 20 && replayed == contents(&mut rig));
}

#[test]
fn the_dead_make_room_before_any_sweep_has_run() {
    for policy in ["noeviction", "allkeys-lru"] {
        let mut rig = Rig::new(&format!("--maxmemory 1mb --maxmemory-policy {policy}"));
        let value = "x".repeat(400);
        fill(&mut rig, 2000, |n| format!("SET old{n} {value} {}", ["", "PX 7"][n % 2]));
        rig.advance(8);
        assert!(!fill(&mut rig, 1000, |n| format!("SET new{n} {value}")).contains("OOM"));
        assert_eq!(counter(&rig, Counter::EvictedKeys), 0);
    }
}

#[test]
fn short_commands_that_add_much_cannot_outrun_eviction() {
    let mut rig = Rig::new("--maxmemory 2mb --maxmemory-policy allkeys-lru");
    fill(&mut rig, 60_000, |n| format!("SET small{n} 1"));
    fill(&mut rig, 1000, |n| format!("SETRANGE far{n} 30000 x"));
    assert!(data(&rig) < (2 << 20) + 64 * 1024, "{} bytes", data(&rig));
}

#[test]
fn a_transaction_may_pass_the_limit_but_not_the_process_bound() {
    let mut rig = Rig::with("--maxmemory 1mb", 16 << 20);
    rig.call("MULTI");
    fill(&mut rig, 1000, |n| format!("SETRANGE far{n} 30000 x"));
    let replies = rig.call("EXEC");
    assert!(replies.starts_with("*1000 :30001") && replies.contains("OOM"));
    assert!((8 << 20..15 << 20).contains(&data(&rig)), "{} bytes", data(&rig));
}

#[test]
fn a_lease_lasts_as_long_as_it_is_renewed_and_small() {
    let mut rig = Rig::new("");
    let leases = |rig: &mut Rig| contents(rig).values().filter(|(_, life)| life.lease != store::Lease::None).count();
    for (command, is_kept) in [
        ("PEXPIRE k 9000", true),
        ("SET k other XX PX 9000", true),
        ("INCR k", true),
        ("RENAME k other", true),
        ("PERSIST k", false),
        ("SET k other", false),
        ("SETRANGE k 256 x", false),
    ] {
        rig.call(&format!("FLUSHALL\nSET k 1 NX PX 5000\n{command}"));
        assert_eq!(leases(&mut rig), usize::from(is_kept), "{command}");
    }
}

#[test]
fn what_prefetching_saw_of_a_key_does_not_outlive_a_change_to_it() {
    let mut rig = Rig::new("");
    rig.call("SET a old\nSELECT 1\nSET b there\nSELECT 0");
    assert_eq!(rig.call("GET b\nSET b new\nGET b\nDEL a\nGET a\nDEL b"), "$-1 +OK $3 new :1 $-1 :1");
    assert_eq!(rig.call("SWAPDB 0 1\nGET b\nSELECT 1\nGET b"), "+OK $5 there +OK $-1");
    assert_eq!(rig.call("SELECT 0"), "+OK");
    assert_eq!(rig.call("FLUSHALL ASYNC\nGET b"), "+OK $-1");
}

#[test]
fn large_arguments_become_values_without_a_copy_however_they_arrive() {
    const LEN: usize = 4 * resp::LARGE_ARG;
    let value = |fill: u8| vec![fill; LEN];
    let bulk = |bytes: &[u8]| [format!("${}\r\n", bytes.len()).as_bytes(), bytes, b"\r\n"].concat();
    let mset =
        [b"*5\r\n".to_vec(), bulk(b"MSET"), bulk(b"a"), bulk(&value(b'$')), bulk(b"b"), bulk(&value(b'\r'))].concat();
    for step in [1 << 20, 1 << 16, 4099, 7] {
        let mut rig = Rig::new("");
        let stream = [b"MULTI\r\n", &mset[..], b"EXEC\r\n"].concat();
        let replies: Vec<u8> = stream.chunks(step).flat_map(|piece| rig.send(0, piece)).collect();
        assert_eq!(replies, b"+OK\r\n+QUEUED\r\n*1\r\n+OK\r\n");
        assert!(rig.executor.engine.pool.resident() < 3 * LEN);
        assert_eq!(rig.call("APPEND b !"), format!(":{}", LEN + 1));
        assert!(rig.send(0, b"GET a\r\n") == bulk(&value(b'$')));
        assert_eq!(rig.executor.engine.pool.frozen(), 0);
    }
}

#[test]
fn idle_time_is_kept_across_many_eras() {
    let mut rig = Rig::new("");
    rig.call("SET old 1");
    for _ in 0..70_000 {
        rig.advance(900);
        rig.idle(100);
    }
    let idle: i64 = rig.call("OBJECT IDLETIME old")[1..].parse().unwrap();
    assert!((69_000..=70_000).contains(&idle), "{idle} seconds");
}

#[test]
fn nothing_is_evicted_for_a_write_that_the_policy_cannot_make_room_for() {
    let mut rig = Rig::new("--maxmemory 1mb --maxmemory-policy volatile-lru");
    let value = "x".repeat(1000);
    fill(&mut rig, 1000, |n| format!("SET key{n} {value} {}", if n < 200 { "EX 100" } else { "" }));
    assert!(rig.call("SETRANGE large 300000 x").starts_with("-OOM"));
    assert_eq!(counter(&rig, Counter::EvictedKeys), 0);
    assert_eq!(rig.call("SETRANGE large 150000 x"), ":150001");
}

#[test]
fn rewriting_keys_needs_no_room() {
    let mut rig = Rig::new("--maxmemory 8mb");
    let value = "x".repeat(1000);
    fill(&mut rig, 9000, |n| format!("SET key{n} {value}"));
    fill(&mut rig, 10, |n| format!("DEL key{}", n + 100));
    assert_eq!(rig.call(&(0..50).fold("MSET".into(), |command, n| format!("{command} key{n} {value}"))), "+OK");
    rig.call("MULTI");
    fill(&mut rig, 2000, |_| "INCR counter".into());
    assert!(rig.call("EXEC").ends_with(":2000"));
}

#[test]
fn rewriting_a_large_value_leaves_no_pile_of_freed_pages() {
    let mut rig = Rig::new("--maxmemory 100mb");
    fill(&mut rig, 20, |n| format!("DEL large\nSETRANGE large {} x", (64 << 20) - n * (3 << 20)));
    assert!(rig.executor.engine.pool.resident() < 170 << 20, "{} bytes", rig.executor.engine.pool.resident());
}

#[test]
fn a_large_new_name_needs_room_like_a_large_value() {
    let mut rig = Rig::new("--maxmemory 100kb");
    rig.call("SET a 1\nSET b 2");
    assert_eq!(rig.call(&format!("RENAME a {}", "x".repeat(60_000))), "+OK");
    assert!(rig.call(&format!("RENAME b {}", "y".repeat(60_000))).starts_with("-OOM"));
    assert_eq!(rig.call("GET b"), "$1 2");
}

#[test]
fn a_declared_length_counts_for_nothing_even_on_reused_pages() {
    let mut rig = Rig::new("");
    rig.call("SETRANGE old 1000000 x\nDEL old");
    rig.send(1, b"*3\r\n$3\r\nSET\r\n$1\r\nk\r\n$1000000\r\nabc");
    assert_eq!(rig.executor.engine.pool.frozen(), 3);
}

#[test]
fn the_replies_of_one_round_stay_within_the_process_bound() {
    let mut rig = Rig::with("--maxmemory 1mb", 16 << 20);
    rig.call("SETRANGE k 30000 x");
    let tokens: Vec<_> = (0..20).map(|_| rig.connections.insert(rig.executor.connect(Default::default()))).collect();
    let request = format!("MGET{}\n", " k".repeat(200));
    tokens.iter().for_each(|&token| rig.executor.receive(&mut rig.connections[token], request.as_bytes()));
    rig.executor.run(&mut rig.connections, &tokens);
    let held: usize = tokens.iter().map(|&token| rig.connections[token].reply().memory()).sum();
    assert!((5 << 20..15 << 20).contains(&held), "{held} bytes");
}

#[test]
fn a_killed_client_runs_nothing_more() {
    let mut rig = Rig::new("");
    assert_eq!(rig.call("CLIENT KILL ID 2"), ":1");
    assert_eq!(rig.call_on(1, "SET late 1"), "");
    assert_eq!(rig.call("EXISTS late"), ":0");
}
