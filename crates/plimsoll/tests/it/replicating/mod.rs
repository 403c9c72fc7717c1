//! Primaries and replicas, of one make and of several.

mod churn;
mod commands;
pub mod data;
mod expiry;
mod faults;
mod mix;
mod relay;
mod roles;
mod security;
mod syncing;

use self::data::{assert_data, data};
use crate::support::Make::{self, Plimsoll, Redis};
use crate::support::{Client, Server, wait_until};

/// The makes of a primary and its replica.
const PAIRS: [(Make, Make); 3] = [(Plimsoll, Plimsoll), (Redis, Plimsoll), (Plimsoll, Redis)];

/// A server that begins a full sync as soon as it is asked.
#[track_caller]
pub fn start(make: Make, flags: &str) -> Server {
    make.start(&format!("--repl-diskless-sync-delay 0 {flags}"))
}

#[track_caller]
pub fn replica_of(primary: &Server, make: Make, flags: &str) -> Server {
    let replica = start(make, &format!("--replicaof 127.0.0.1 {} {flags}", primary.port()));
    await_offset(&replica, primary);
    replica
}

/// A primary and its replica, both Plimsoll's and both with these flags.
#[track_caller]
fn pair(flags: &str) -> (Server, Server) {
    let primary = start(Plimsoll, flags);
    let replica = replica_of(&primary, Plimsoll, flags);
    (primary, replica)
}

#[track_caller]
fn follow(replica: &Server, port: u16) {
    replica.client().run_all(&format!("REPLICAOF 127.0.0.1 {port}"));
}

/// Waits until the replica has all that the primary has now.
#[track_caller]
fn await_offset(replica: &Server, primary: &Server) {
    let (mut ours, mut theirs) = (replica.client(), primary.client());
    wait_until("the link is up", || {
        ours.info("master_replid") == theirs.info("master_replid")
            && ours.info("master_link_status").is_some_and(|status| status == "up")
    });
    let offset = theirs.info_number("master_repl_offset");
    wait_until("the replica has caught up", || ours.info_number("slave_repl_offset") >= offset);
}

#[track_caller]
pub fn assert_in_step(replica: &Server, primary: &Server) {
    await_offset(replica, primary);
    assert_data(replica, &data(primary));
    assert_eq!(replica.client().info_number("unexpected_error_replies"), 0);
}

/// How many full and partial syncs a primary has granted.
fn syncs(primary: &Server) -> [u64; 2] {
    ["sync_full", "sync_partial_ok"].map(|field| primary.client().info_number(field))
}

/// Waits until every life of up to `millis` that has begun is over.
fn outlive(client: &mut Client, millis: u64) {
    client.ok(&format!("SET witness v PX {}", millis + 1));
    wait_until("the brief lives are over", || client.run("EXISTS witness").int() == 0);
}
