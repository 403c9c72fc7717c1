//! A replica leaves expiry and eviction to its primary.

use super::relay::{Fault, Relay};
use super::{PAIRS, assert_in_step, await_offset, follow, outlive, pair, replica_of, start, syncs};
use crate::support::Make::{Plimsoll, Redis};
use crate::support::{Keys, MB, Server, Value, commands, wait_until};

const DEBUG: &str = "--enable-debug-command yes";

/// A primary that holds a dead key, a dead field and a hash of dead fields, and has not noticed.
fn add_the_dead(primary: &Server) {
    primary.client().run_all(
        "DEBUG SET-ACTIVE-EXPIRE 0; MULTI; SET key v PX 30; HSET hash lasting v; HSETEX hash PX 30 FIELDS 1 f v; \
         HSETEX emptied PX 30 FIELDS 1 f v; EXEC",
    );
}

#[track_caller]
fn assert_hidden_but_held(replica: &Server) {
    let mut client = replica.client();
    let reads = "GET key; HGET hash f; HGET emptied f";
    wait_until("they are hidden", || client.run_all(reads).iter().all(|reply| *reply == Value::NilBulk));
    assert_eq!(client.run_all("EXISTS key; TTL key; HEXISTS hash f; DBSIZE"), [0, -2, 0, 3].map(Value::Int));
    assert_eq!(client.run_all("KEYS k*; HKEYS hash").iter().map(|it| it.items().len()).collect::<Vec<_>>(), [0, 1]);
    assert_eq!(["expired_keys", "expired_subkeys"].map(|field| client.info_number(field)), [0, 0]);
}

#[test]
fn a_replica_hides_what_has_expired_until_its_primary_removes_it() {
    for (primary, replica) in PAIRS {
        let primary = start(primary, DEBUG);
        let replica = replica_of(&primary, replica, "");
        add_the_dead(&primary);
        await_offset(&replica, &primary);
        assert_hidden_but_held(&replica);
        primary.client().ok("DEBUG SET-ACTIVE-EXPIRE 1");
        let mut client = replica.client();
        wait_until("they are removed", || client.run_all("DBSIZE; HLEN hash") == [1, 1].map(Value::Int));
        assert_in_step(&replica, &primary);
    }
}

#[test]
fn a_promoted_replica_expires_what_it_was_hiding() {
    let (primary, replica) = pair(DEBUG);
    let below = replica_of(&replica, Plimsoll, "");
    add_the_dead(&primary);
    await_offset(&replica, &primary);
    assert_hidden_but_held(&replica);
    replica.client().ok("REPLICAOF NO ONE");
    for server in [&replica, &below] {
        wait_until("they are removed", || server.client().run("DBSIZE").int() == 1);
    }
}

/// The replica sees each write only when the first deadline has long passed.
#[test]
fn a_key_that_was_renewed_in_time_survives_on_a_replica_that_hears_of_it_late() {
    const BRIEF: &str = "SET count 1 PX 400; HSETEX hash PX 400 FIELDS 1 f 1";
    const RENEWAL: &str = "INCR count; PERSIST count; HINCRBY hash f 1; HPERSIST hash FIELDS 1 f";
    for primary in [Plimsoll, Redis] {
        let (primary, replica) = (start(primary, ""), start(Plimsoll, ""));
        let (relay, mut client) = (Relay::to(&primary), primary.client());
        follow(&replica, relay.port());
        await_offset(&replica, &primary);
        client.run_all("SET first v; WAIT 1 0");
        relay.sever();
        client.run_all(&format!("{BRIEF}; {RENEWAL}"));
        outlive(&mut client, 400);
        relay.set(None);
        assert_in_step(&replica, &primary);
        assert_eq!(syncs(&primary), [1, 1]);
    }
}

#[test]
fn a_key_that_expires_during_a_full_sync_is_loaded_for_the_renewal_behind_it() {
    let (primary, replica) = (start(Plimsoll, ""), start(Plimsoll, ""));
    let (relay, mut client) = (Relay::to(&primary), primary.client());
    Keys::new("padding", 1000, 10).write(&mut client, "");
    relay.set(Some(Fault::Hold(200)));
    client.run_all("SET count 1 PX 700; HSETEX hash PX 700 FIELDS 1 f 1");
    follow(&replica, relay.port());
    relay.await_strikes(1);
    client.pipeline(commands("PERSIST count; HPERSIST hash FIELDS 1 f"));
    outlive(&mut client, 700);
    relay.set(None);
    assert_in_step(&replica, &primary);
}

#[test]
fn a_replica_evicts_nothing_itself_and_all_that_its_primary_does() {
    let primary = start(Plimsoll, "--maxmemory-policy allkeys-lru");
    let keys = Keys::new("key", 4000, 1000);
    keys.write(&mut primary.client(), "");
    let replica = replica_of(&primary, Plimsoll, "--maxmemory 2mb --maxmemory-policy allkeys-lru");
    keys.following().write(&mut primary.client(), "");
    assert_in_step(&replica, &primary);
    assert!(replica.client().data_bytes() > 7 * MB);

    let mut client = primary.client();
    client.ok("CONFIG SET maxmemory 5mb");
    wait_until("the primary has evicted", || client.run("DBSIZE").int() < 5500);
    keys.write(&mut client, "");
    client.ok("CONFIG SET maxmemory 0");
    assert_in_step(&replica, &primary);
    assert_eq!(replica.client().info_number("evicted_keys"), 0);
}
