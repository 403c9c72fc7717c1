//! What is left when the server stops.

use fastrand::Rng;
use rustix::process::Signal;

use super::{ALWAYS, Files, await_rewrite};
use crate::differential::seeds;
use crate::support::{Keys, Ledger, Make, Server, Value, words};

/// Each run kills the server a few times over the same directory, so that it meets what the last crash left.
#[test]
fn no_acknowledged_transfer_is_lost_or_halved_by_kills_amid_saves_and_rewrites() {
    for seed in seeds(3) {
        let threads = [2, 1, 4][seed as usize % 3];
        let mut server = Server::with(&format!("{ALWAYS} --threads {threads} --rdb-key-save-delay -50"));
        let (mut random, padding) = (Rng::with_seed(seed), Keys::new("padding", 1000, 3000));
        padding.write(&mut server.client(), "");
        let ledger = Ledger::open(&server);
        for _ in 0..4 {
            ledger.during(&server, random.u64(..1 << 32), || {
                for _ in 0..random.usize(..4) {
                    if random.bool() {
                        await_rewrite(&server);
                    }
                    server.client().run(["BGREWRITEAOF", "BGREWRITEAOF", "BGSAVE SCHEDULE"][random.usize(..3)]);
                    ledger.await_transfers(random.i64(0..100));
                }
                server.signal(Signal::KILL);
            });
            server.restart();
            ledger.assert_complete(&server);
        }
        padding.assert_intact(&mut server.client());
        ledger.assert_complete(&Files::of(&server).open(Make::Redis).server);
    }
}

#[test]
fn no_transfer_is_halved_by_a_kill_under_the_looser_policies() {
    for policy in ["everysec", "no"] {
        let mut server = Server::with(ALWAYS);
        let ledger = Ledger::open(&server);
        server.client().ok(&format!("CONFIG SET appendfsync {policy}"));
        ledger.during(&server, 1, || {
            ledger.await_transfers(500);
            server.signal(Signal::KILL);
        });
        server.restart();
        ledger.assert_balanced(&server);
    }
}

#[test]
fn a_shutdown_leaves_every_acknowledged_write_under_any_policy() {
    for (policy, by_signal) in [("everysec", true), ("no", false), ("always", false)] {
        let mut server = Server::with(&format!("--appendonly yes --appendfsync {policy}"));
        let ledger = Ledger::open(&server);
        ledger.during(&server, 1, || match by_signal {
            true => server.signal(Signal::TERM),
            false => assert_eq!(server.client().try_call(&words("SHUTDOWN NOSAVE")), None),
        });
        assert!(server.wait_for_exit().success());
        Files::of(&server).assert_valid_for_redis();
        server.restart();
        ledger.assert_complete(&server);
    }
}

#[test]
fn a_write_that_waitaof_has_counted_survives_a_kill() {
    let mut server = Server::with("--appendonly yes --appendfsync everysec");
    assert_eq!(server.client().run_all("SET k v; WAITAOF 1 0 0")[1].items(), [1, 0].map(Value::Int));
    server.restart();
    assert_eq!(server.client().run("GET k"), Value::bulk("v"));
}

#[test]
fn the_pop_of_a_client_that_was_blocked_survives_a_kill() {
    let mut server = Server::with(ALWAYS);
    let mut waiter = server.client();
    waiter.send([words("BLMOVE jobs taken LEFT LEFT 0")]).unwrap();
    server.await_info("blocked_clients", "1");
    server.client().send([words("RPUSH jobs a b")]).unwrap();
    assert_eq!(waiter.read(), Value::bulk("a"));
    server.restart();
    assert_eq!(server.client().run_all("LPOP jobs; LPOP taken"), ["b", "a"].map(Value::bulk));
}
