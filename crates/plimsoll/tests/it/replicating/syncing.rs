//! Full and partial syncs.

use std::fs;
use std::process::Command;

use super::data::{assert_data, data, data_as_in_valkey};
use super::relay::Relay;
use super::{PAIRS, assert_in_step, await_offset, follow, pair, replica_of, start, syncs};
use crate::appending::{ALWAYS, Files};
use crate::loading::contents::{FAR, add_every_type, add_large_things, add_small_things};
use crate::support::Make::{Plimsoll, Redis, Valkey};
use crate::support::{Keys, Ledger, Server, Value, args, output_of, redis_program, wait_until, words};

#[test]
fn a_full_sync_replaces_all_that_the_replica_had_and_the_stream_follows_it() {
    for (primary, replica) in PAIRS {
        for diskless in ["yes", "no"] {
            let (primary, replica) = (start(primary, &format!("--repl-diskless-sync {diskless}")), start(replica, ""));
            add_small_things(&primary);
            add_every_type(&mut primary.client(), 300);
            replica.client().run_all("SET stale v; SELECT 7; RPUSH stale v");
            let library = "#!lua name=stale\nredis.register_function('stale', function() end)";
            replica.client().call(&args!["FUNCTION", "LOAD", library]).text();
            follow(&replica, primary.port());
            assert_in_step(&replica, &primary);
            add_every_type(&mut primary.client(), 7);
            assert_in_step(&replica, &primary);
            assert_eq!(syncs(&primary), [1, 0]);
        }
    }
}

#[test]
fn large_values_travel_in_the_stream_and_in_a_full_sync() {
    let (primary, early) = pair("");
    add_large_things(&primary);
    let expected = data(&primary);
    await_offset(&early, &primary);
    for replica in [early, replica_of(&primary, Plimsoll, "")] {
        assert_data(&replica, &expected);
    }
}

#[test]
fn a_full_sync_amid_transfers_applies_each_once_and_readers_never_see_half_of_one() {
    for (primary, replica) in PAIRS {
        let primary = start(primary, "--rdb-key-save-delay -50");
        let ledger = Ledger::open(&primary);
        let replica = ledger.during(&primary, 1, || {
            let replica = replica_of(&primary, replica, "");
            (0..30).for_each(|_| ledger.assert_balanced(&replica));
            replica
        });
        assert_in_step(&replica, &primary);
    }
}

#[test]
fn replicas_that_ask_together_share_one_snapshot() {
    let primary = start(Plimsoll, "--repl-diskless-sync-delay 999 --repl-diskless-sync-max-replicas 2");
    add_small_things(&primary);
    let replicas = [Plimsoll, Redis].map(|make| start(make, ""));
    replicas.iter().for_each(|replica| follow(replica, primary.port()));
    replicas.iter().for_each(|replica| assert_in_step(replica, &primary));
    assert_eq!(syncs(&primary), [2, 0]);
}

#[test]
fn a_full_sync_takes_its_turn_among_saves_and_rewrites() {
    let mut primary = start(Plimsoll, &format!("{ALWAYS} --rdb-key-save-delay -20"));
    let ledger = Ledger::open(&primary);
    let replicas = ledger.during(&primary, 1, || {
        ["BGSAVE SCHEDULE", "BGREWRITEAOF"].map(|command| {
            let replica = start(Plimsoll, "");
            primary.client().run_all(command);
            follow(&replica, primary.port());
            replica
        })
    });
    replicas.iter().for_each(|replica| assert_in_step(replica, &primary));
    primary.restart();
    ledger.assert_complete(&primary);
}

#[test]
fn a_replica_resumes_from_the_backlog_unless_it_has_missed_too_much() {
    for (primary, replica) in PAIRS {
        let (primary, replica) = (start(primary, "--repl-backlog-size 100kb"), start(replica, ""));
        let (relay, mut client) = (Relay::to(&primary), primary.client());
        follow(&replica, relay.port());
        await_offset(&replica, &primary);
        // The stream does not name the database again when it resumes.
        client.run_all("SELECT 5; INCR count");
        for (missed, expected) in [(10, [1, 1]), (3000, [2, 1])] {
            await_offset(&replica, &primary);
            relay.sever();
            replica.await_info("master_link_status", "down");
            primary.await_info("connected_slaves", "0");
            Keys::new("key", missed, 1000).write(&mut client, "");
            client.run("INCR count");
            relay.set(None);
            assert_in_step(&replica, &primary);
            assert_eq!(syncs(&primary), expected);
        }
    }
}

#[test]
fn links_that_are_killed_amid_transfers_resume_without_losing_or_repeating_one() {
    for (primary, replica) in PAIRS {
        let primary = start(primary, "--repl-backlog-size 200mb");
        let (ledger, replica) = (Ledger::open(&primary), replica_of(&primary, replica, ""));
        await_offset(&replica, &primary);
        ledger.during(&primary, 1, || {
            for (side, kind) in [(&replica, "master"), (&primary, "replica")] {
                let before = syncs(&primary);
                assert_eq!(side.client().run(&format!("CLIENT KILL TYPE {kind}")).int(), 1);
                wait_until("the replica is back", || syncs(&primary) != before);
                await_offset(&replica, &primary);
            }
        });
        assert_in_step(&replica, &primary);
        assert_eq!(syncs(&primary), [1, 2]);
    }
}

#[test]
fn a_replica_resumes_from_its_snapshot_after_a_restart() {
    for (primary, replica) in PAIRS {
        let primary = start(primary, "");
        let (mut replica, mut client) = (replica_of(&primary, replica, ""), primary.client());
        client.run_all("SELECT 5; INCR count");
        await_offset(&replica, &primary);
        assert_eq!(replica.client().try_call(&words("SHUTDOWN SAVE")), None);
        assert!(replica.wait_for_exit().success());
        client.run("INCR count");
        replica.restart();
        assert_in_step(&replica, &primary);
        assert_eq!(syncs(&primary), [1, 1]);
    }
}

#[test]
fn a_snapshot_that_a_replica_took_amid_transfers_resumes_at_its_own_offset() {
    let primary = start(Plimsoll, "--repl-backlog-size 200mb");
    let (ledger, mut replica) = (Ledger::open(&primary), replica_of(&primary, Plimsoll, "--rdb-key-save-delay -50"));
    ledger.during(&primary, 1, || replica.client().ok("SAVE"));
    replica.restart();
    assert_in_step(&replica, &primary);
    assert_eq!(syncs(&primary), [1, 1]);
}

#[test]
fn a_primary_that_restarts_from_its_last_snapshot_lets_its_replica_resume() {
    let (mut primary, replica) = pair("");
    primary.client().run("INCR count");
    assert_eq!(primary.client().try_call(&words("SHUTDOWN SAVE")), None);
    assert!(primary.wait_for_exit().success());
    primary.restart();
    primary.client().run("INCR count");
    assert_in_step(&replica, &primary);
    assert_eq!(syncs(&primary), [0, 1]);
}

#[test]
fn a_chain_of_any_makes_carries_one_stream_and_follows_a_new_head() {
    for makes in [[Plimsoll, Plimsoll, Plimsoll], [Redis, Plimsoll, Redis], [Plimsoll, Redis, Plimsoll]] {
        let head = start(makes[0], "");
        add_small_things(&head);
        let (middle, mut client) = (replica_of(&head, makes[1], ""), head.client());
        // The tail learns the stream's database from the snapshot alone.
        client.run_all("SELECT 5; INCR count");
        await_offset(&middle, &head);
        let tail = replica_of(&middle, makes[2], "");
        client.run("INCR count");
        add_every_type(&mut client, 7);
        assert_in_step(&tail, &head);

        let other = start(makes[0], "");
        other.client().ok("SET other v");
        follow(&middle, other.port());
        assert_in_step(&tail, &other);
    }
}

#[test]
fn a_replica_logs_its_full_sync_and_its_stream() {
    let (primary, replica) = (start(Plimsoll, ""), start(Plimsoll, ALWAYS));
    add_small_things(&primary);
    replica.client().ok("SET stale v");
    follow(&replica, primary.port());
    await_offset(&replica, &primary);
    let counts = primary.client().run_all("INCR count; WAITAOF 0 1 0").remove(1);
    assert_eq!(counts.items(), [0, 1].map(Value::Int));
    assert_data(&Files::of(&replica).open(Plimsoll).server, &data(&primary));
}

#[test]
fn leases_are_leases_on_a_replica() {
    let primary = start(Plimsoll, "");
    primary.client().ok("SET early token NX EX 9999");
    let replica = replica_of(&primary, Plimsoll, "");
    primary.client().run_all("SET late token NX EX 9999; SET ordinary token EX 9999");
    await_offset(&replica, &primary);
    assert_eq!(replica.client().info_number("leases"), 2);
}

#[test]
fn valkey_can_be_followed() {
    let add = |server: &Server, n: u32| {
        server.client().run_all(&format!(
            "SET string{n} v EXAT {FAR}; RPUSH list{n} a b; SADD set{n} a 1; ZADD sorted{n} 1.5 a; \
             HSET hash{n} a 1 b 2; HEXPIREAT hash{n} {FAR} FIELDS 1 a; HSETEX hash{n} EXAT {FAR} FIELDS 1 c 3; \
             HINCRBYFLOAT hash{n} c 0.5; HGETEX hash{n} EXAT {FAR} FIELDS 1 b; \
             XADD stream{n} 1-1 f v; XGROUP CREATE stream{n} g 0; XREADGROUP GROUP g ann STREAMS stream{n} >; \
             SET lock{n} token; SET lock{n} other IFEQ token; SET gone{n} v; DELIFEQ gone{n} v; \
             MSETEX 2 one{n} 1 two{n} 2 EXAT {FAR}; SELECT 3; INCR count"
        ))
    };
    for diskless in ["yes", "no"] {
        let valkey = start(Valkey, &format!("--repl-diskless-sync {diskless}"));
        add(&valkey, 1);
        let replica = replica_of(&valkey, Plimsoll, "");
        add(&valkey, 2);
        await_offset(&replica, &valkey);
        assert_eq!(replica.client().run("CLIENT KILL TYPE master").int(), 1);
        add(&valkey, 3);
        wait_until("the replica is back", || syncs(&valkey) != [1, 0]);
        await_offset(&replica, &valkey);
        assert_eq!(syncs(&valkey), [1, 1]);
        assert_eq!(data_as_in_valkey(&replica), data_as_in_valkey(&valkey));
        assert_eq!(replica.client().info_number("unexpected_error_replies"), 0);
    }
}

#[test]
fn redis_cli_fetches_a_snapshot_or_the_functions_alone() {
    for diskless in ["yes", "no"] {
        let server = start(Plimsoll, &format!("--repl-diskless-sync {diskless}"));
        add_small_things(&server);
        let mut expected = data(&server);
        for option in ["--rdb", "--functions-rdb"] {
            let dir = server.dir().join(option);
            fs::create_dir(&dir).unwrap();
            let mut cli = Command::new(redis_program("redis-cli"));
            output_of(cli.args(["-p", &server.port().to_string(), option]).arg(dir.join("dump.rdb")));
            assert_data(&Redis.start(&format!("--dir {}", dir.display())), &expected);
            expected.retain(|(_, key), _| *key == Value::Null);
        }
        server.await_info("connected_slaves", "0");
    }
}
