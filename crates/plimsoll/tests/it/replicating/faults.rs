//! Links that break, and replicas that fall behind.

use super::data::{assert_data, data};
use super::relay::{Fault, Relay};
use super::{assert_in_step, await_offset, follow, pair, replica_of, start, syncs};
use crate::loading::contents::add_small_things;
use crate::support::Make::{Plimsoll, Redis};
use crate::support::{Keys, Ledger, MB, Server, Value, wait_until};

/// Its snapshot is too large to wait in sockets' buffers.
fn large_primary(flags: &str) -> (Server, Keys) {
    let (primary, keys) = (start(Plimsoll, &format!("--rdbcompression no {flags}")), Keys::new("key", 3000, 10_000));
    keys.write(&mut primary.client(), "");
    (primary, keys)
}

fn with_old_data() -> Server {
    let replica = start(Plimsoll, "");
    add_small_things(&replica);
    replica
}

#[test]
fn a_transfer_that_is_cut_or_corrupt_leaves_the_replicas_old_data() {
    for (make, diskless) in [(Plimsoll, "yes"), (Plimsoll, "no"), (Redis, "yes")] {
        let primary = start(make, &format!("--rdbcompression no --repl-diskless-sync {diskless}"));
        Keys::new("key", 300, 1000).write(&mut primary.client(), "");
        let (relay, replica) = (Relay::to(&primary), with_old_data());
        let old = data(&replica);
        for fault in [Fault::Cut(150_000), Fault::Flip(150_000)] {
            let failures = replica.logged("is down");
            relay.set(Some(fault));
            follow(&replica, relay.port());
            relay.await_strikes(1);
            wait_until("the sync has failed", || replica.logged("is down") > failures);
            // This forestalls the next attempt.
            wait_until("no load is in the way", || replica.client().run("REPLICAOF NO ONE") == Value::ok());
            assert_data(&replica, &old);
        }
        relay.set(None);
        follow(&replica, relay.port());
        assert_in_step(&replica, &primary);
    }
}

#[test]
fn a_promotion_in_the_middle_of_a_transfer_keeps_the_old_data() {
    let (primary, replica) = (start(Plimsoll, "--rdbcompression no"), with_old_data());
    Keys::new("key", 300, 1000).write(&mut primary.client(), "");
    let (relay, old) = (Relay::to(&primary), data(&replica));
    relay.set(Some(Fault::Hold(150_000)));
    follow(&replica, relay.port());
    relay.await_strikes(1);
    assert_data(&replica, &old);
    replica.client().ok("REPLICAOF NO ONE");
    relay.set(None);
    primary.await_info("connected_slaves", "0");
    assert_data(&replica, &old);
    replica.client().ok("SET k v");
}

#[test]
fn the_save_after_a_link_was_cut_in_a_full_sync_is_whole() {
    let (primary, keys) = large_primary("");
    let (ledger, relay, replica) = (Ledger::open(&primary), Relay::to(&primary), start(Plimsoll, ""));
    relay.set(Some(Fault::Hold(100_000)));
    ledger.during(&primary, 1, || {
        follow(&replica, relay.port());
        relay.await_strikes(1);
        relay.sever();
    });
    wait_until("a save succeeds", || primary.client().run("SAVE") == Value::ok());
    let redis = Redis.start(&format!("--dir {}", primary.dir().display()));
    keys.assert_intact(&mut redis.client());
    ledger.assert_complete(&redis);
}

#[test]
fn a_replica_that_stalls_in_a_full_sync_does_not_hold_the_writers_for_ever() {
    let (primary, keys) = large_primary("--repl-timeout 2");
    let (relay, replica) = (Relay::to(&primary), start(Plimsoll, ""));
    relay.set(Some(Fault::Hold(100_000)));
    follow(&replica, relay.port());
    relay.await_strikes(1);
    keys.write(&mut primary.client(), "EX 9999");
    primary.await_info("connected_slaves", "0");
    primary.client().ok("CONFIG SET repl-timeout 60");
    relay.set(None);
    await_offset(&replica, &primary);
    keys.assert_intact(&mut replica.client());
}

#[test]
fn a_stalled_replica_costs_no_key_and_is_dropped_at_its_output_limit() {
    let (primary, replica) = pair("--maxmemory 16mb --maxmemory-policy allkeys-lru");
    let (mut client, keys) = (primary.client(), Keys::new("key", 1000, 10_000));
    let set_limit = |limit: &str| {
        let command = ["CONFIG", "SET", "client-output-buffer-limit", limit].map(Vec::from);
        assert_eq!(primary.client().call(&command), Value::ok());
    };
    set_limit("replica 48mb 0 0");
    client.run_all("SET first v; WAIT 1 0");
    replica.while_frozen(|| {
        (0..4).for_each(|_| keys.write(&mut client, ""));
        assert_eq!(client.info_number("connected_slaves"), 1);
        assert!(client.info_number("mem_total_replication_buffers") > 16 * MB);
        (0..3).for_each(|_| keys.write(&mut client, ""));
        primary.await_info("connected_slaves", "0");
        wait_until("its buffer is freed", || client.info_number("mem_total_replication_buffers") < 4 * MB);
    });
    let counts = ["evicted_keys", "client_output_buffer_limit_disconnections"].map(|field| client.info_number(field));
    assert_eq!(counts, [0, 1]);
    keys.assert_intact(&mut client);
    assert_in_step(&replica, &primary);
    assert_eq!(syncs(&primary), [2, 0]);
}

#[test]
fn each_side_drops_a_link_that_has_gone_silent() {
    let (primary, replica) = pair("--repl-ping-replica-period 1");
    primary.client().run_all("SET k v; WAIT 1 0");
    for (waiter, silent, field, value) in
        [(&primary, &replica, "connected_slaves", "0"), (&replica, &primary, "master_link_status", "down")]
    {
        silent.while_frozen(|| {
            waiter.client().ok("CONFIG SET repl-timeout 1");
            waiter.await_info(field, value);
            waiter.client().ok("CONFIG SET repl-timeout 60");
        });
        primary.client().run("INCR count");
        assert_in_step(&replica, &primary);
    }
    assert_eq!(syncs(&primary)[0], 1);
}

#[test]
fn a_transaction_that_the_link_cuts_short_is_applied_once_when_the_rest_arrives() {
    let primary = start(Plimsoll, "");
    let (relay, replica) = (Relay::to(&primary), start(Plimsoll, ""));
    follow(&replica, relay.port());
    await_offset(&replica, &primary);
    relay.set(Some(Fault::Cut(50_000)));
    primary.client().run_all(&format!("MULTI; INCR count; SET large {}; INCR count; EXEC", "x".repeat(100_000)));
    relay.await_strikes(1);
    assert_eq!(replica.client().run("DBSIZE").int(), 0);
    relay.set(None);
    assert_in_step(&replica, &primary);
    assert_eq!(syncs(&primary)[0], 1);
}

#[test]
fn a_replica_finds_a_primary_that_was_down_when_it_started() {
    let mut primary = start(Plimsoll, "");
    primary.kill();
    let replica = start(Plimsoll, &format!("--replicaof 127.0.0.1 {}", primary.port()));
    assert_eq!(replica.client().info("master_link_status").unwrap(), "down");
    replica.client().refused("PSYNC ? -1", "NOMASTERLINK ");
    primary.restart();
    primary.client().ok("SET k v");
    assert_in_step(&replica, &primary);
}

/// Its offset must not claim a write that it has not made, or `WAIT` and a failover would trust it.
#[test]
fn a_replica_stops_at_a_write_that_it_cannot_make() {
    let primary = start(Redis, "");
    let (replica, mut client) = (replica_of(&primary, Plimsoll, ""), primary.client());
    client.run_all("SET k old; WAIT 1 0; VADD vectors VALUES 2 1 2 element; SET k new");
    wait_until("the replica says why", || replica.logged("VADD") > 0);
    assert_eq!(client.run("WAIT 1 20").int(), 0);
    assert_eq!(replica.client().run("GET k"), Value::bulk("old"));
}
