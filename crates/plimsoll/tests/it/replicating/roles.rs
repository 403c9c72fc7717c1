//! Promotion, demotion and handing over.

use super::{PAIRS, assert_in_step, await_offset, follow, pair, replica_of, start, syncs};
use crate::support::Make::{Plimsoll, Redis};
use crate::support::{Keys, Ledger, Server, Value, wait_until, words};

/// A ping that only one side has seen would rule out a partial sync.
const NO_PINGS: &str = "--repl-ping-replica-period 9999";

#[test]
fn after_a_promotion_the_others_resume_from_the_new_primary() {
    for (old, new) in PAIRS {
        let old = start(old, NO_PINGS);
        let [new, sibling] = [new, Plimsoll].map(|make| replica_of(&old, make, ""));
        let below = replica_of(&new, Plimsoll, "");
        old.client().run_all("SELECT 5; INCR count");
        [&new, &sibling, &below].into_iter().for_each(|replica| await_offset(replica, &old));
        let history = old.client().info("master_replid");

        new.client().run_all("REPLICAOF NO ONE; INCR count");
        assert_eq!(new.client().info("master_replid2"), history);
        [&old, &sibling].into_iter().for_each(|server| follow(server, new.port()));
        [&old, &sibling, &below].into_iter().for_each(|replica| assert_in_step(replica, &new));
        assert_eq!(syncs(&new), [1, 3]);
    }
}

#[test]
fn an_old_primary_that_took_more_writes_loses_them_in_a_full_sync() {
    let (old, new) = pair("");
    new.client().ok("REPLICAOF NO ONE");
    old.client().ok("SET stray v");
    // The new history is the longer, so the offset alone does not tell them apart.
    Keys::new("key", 10, 10).write(&mut new.client(), "");
    follow(&old, new.port());
    assert_in_step(&old, &new);
    assert_eq!(syncs(&new), [1, 0]);
}

#[test]
fn a_demotion_turns_blocked_clients_away() {
    let (server, primary) = (start(Plimsoll, ""), start(Plimsoll, ""));
    primary.client().run("RPUSH jobs a");
    let mut waiters = server.clients(2);
    for (waiter, command) in waiters.iter_mut().zip(["BLPOP jobs 0", "WAIT 1 0"]) {
        waiter.send([words(command)]).unwrap();
    }
    server.await_info("blocked_clients", "2");
    follow(&server, primary.port());
    waiters.iter_mut().for_each(|waiter| assert!(waiter.read().error().starts_with("UNBLOCKED ")));
    assert_in_step(&server, &primary);
}

#[test]
fn a_transaction_that_was_queued_before_a_demotion_is_refused() {
    let (server, primary) = (start(Plimsoll, ""), start(Plimsoll, ""));
    let mut client = server.client();
    client.run_all("MULTI; SET k v");
    follow(&server, primary.port());
    client.refused("EXEC", "EXECABORT Transaction discarded because of: READONLY ");
}

#[test]
fn failover_swaps_the_roles_amid_transfers_and_loses_none() {
    for (first, second) in PAIRS {
        let first = start(first, "");
        let (ledger, second) = (Ledger::open(&first), replica_of(&first, second, ""));
        for (old, new) in [(&first, &second), (&second, &first)] {
            await_online(old);
            let [full, partial] = syncs(new);
            ledger.during(old, 1, || {
                old.client().ok(&format!("FAILOVER TO 127.0.0.1 {}", new.port()));
                new.await_info("role", "master");
                old.await_info("master_failover_state", "no-failover");
            });
            ledger.assert_complete(new);
            assert_in_step(old, new);
            assert_eq!(syncs(new), [full, partial + 1]);
        }
    }
}

fn await_online(primary: &Server) {
    wait_until("the replica is online", || primary.client().info("slave0").is_some_and(|it| it.contains("=online")));
}

#[test]
fn a_failover_that_is_aborted_or_times_out_lets_the_writers_go_on() {
    let (primary, replica) = pair("");
    let (mut admin, mut writer) = (primary.client(), primary.client());
    await_online(&primary);
    replica.while_frozen(|| {
        admin.run_all("SET k old; FAILOVER");
        assert_eq!(admin.info("master_failover_state").unwrap(), "waiting-for-sync");
        writer.send([words("SET k new")]).unwrap();
        admin.refused("FAILOVER", "ERR FAILOVER already in progress");
        admin.refused("REPLICAOF NO ONE", "ERR REPLICAOF not allowed while failing over");
        assert_eq!(admin.run("GET k"), Value::bulk("old"));
        admin.ok("FAILOVER ABORT");
        assert_eq!(writer.read(), Value::ok());

        admin.run_all("FAILOVER TIMEOUT 20; SET k newer");
        primary.await_info("master_failover_state", "no-failover");
    });
    assert_in_step(&replica, &primary);
}

#[test]
fn a_forced_failover_goes_ahead_when_its_time_is_up() {
    let (primary, replica) = pair("");
    await_online(&primary);
    replica.while_frozen(|| {
        primary.client().run_all(&format!("SET k v; FAILOVER TO 127.0.0.1 {} TIMEOUT 20 FORCE", replica.port()));
        primary.await_info("master_failover_state", "failover-in-progress");
    });
    replica.await_info("role", "master");
    assert_in_step(&primary, &replica);
}

#[test]
fn a_shutdown_waits_for_a_replica_that_is_behind_unless_it_is_told_not_to() {
    let (mut primary, replica) = pair("--shutdown-timeout 999");
    let keys = Keys::new("key", 2000, 10_000);
    await_online(&primary);
    replica.while_frozen(|| {
        let mut client = primary.client();
        keys.write(&mut client, "");
        client.send([words("SHUTDOWN")]).unwrap();
        let mut other = primary.client();
        wait_until("the shutdown is waiting", || other.info("shutdown_in_milliseconds").is_some());
    });
    assert!(primary.wait_for_exit().success());
    keys.assert_intact(&mut replica.client());

    for (flags, command) in [("--shutdown-timeout 999", "SHUTDOWN NOW"), ("--shutdown-timeout 1", "SHUTDOWN")] {
        let (mut primary, replica) = pair(flags);
        await_online(&primary);
        replica.while_frozen(|| {
            primary.client().send([words("SET k v"), words(command)]).unwrap();
            assert!(primary.wait_for_exit().success());
        });
    }
}

#[test]
fn a_rewritten_configuration_keeps_the_role() {
    let (primary, config) = (start(Redis, ""), tempfile::NamedTempFile::new().unwrap());
    let mut server = Server::plimsoll(&[config.path().to_str().unwrap()]);
    follow(&server, primary.port());
    server.client().ok("CONFIG REWRITE");
    server.restart();
    await_offset(&server, &primary);
    server.client().run_all("REPLICAOF NO ONE; CONFIG REWRITE");
    server.restart();
    assert_eq!(server.client().info("role").unwrap(), "master");
}
