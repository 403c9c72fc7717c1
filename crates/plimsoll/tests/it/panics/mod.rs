//! A panic ends the process before anything half done is served or saved, and no command's arguments can cause one.

mod extremes;
mod grammar;
mod vocabulary;

use std::os::unix::process::ExitStatusExt;
use std::{fs, iter};

use rustix::process::Signal;

use crate::appending::ALWAYS;
use crate::support::{Args, Keys, Ledger, Server, Value, args, commands, repeat_during, wait_until, words};

const FLAGS: &str = "--threads 4 --enable-debug-command yes";

/// Sends a transaction that panics after the commands of `first_half`, and waits for the end.
#[track_caller]
fn panic_after(server: &Server, first_half: impl IntoIterator<Item = Args>) {
    let mut client = server.client();
    client.pipeline(iter::once(words("MULTI")).chain(first_half).chain(commands("DEBUG PANIC; SET b new")));
    assert_eq!(client.try_call(&words("EXEC")), None);
}

/// The tests' build unwinds, so only the panic hook can have raised this signal.
#[track_caller]
fn assert_aborted(server: &mut Server) {
    assert_eq!(server.wait_for_exit().signal(), Some(Signal::ABORT.as_raw()));
    assert_eq!(server.logged("DEBUG PANIC was called"), 1);
}

#[test]
fn a_panic_needs_permission() {
    Server::with("").client().refused("DEBUG PANIC", "ERR DEBUG command not allowed");
}

#[test]
fn no_reader_is_served_the_half_of_a_transaction_that_a_panic_leaves() {
    let mut server = Server::with(FLAGS);
    server.client().ok("MSET a old b old");
    let mut waiter = server.client();
    waiter.send([words("BLPOP list 0")]).unwrap();
    server.await_info("blocked_clients", "1");
    let readers = server.clients(8).into_iter().map(|mut reader| {
        move || reader.try_call(&words("MGET a b")).map(|it| assert_eq!(it.items(), ["old", "old"].map(Value::bulk)))
    });
    repeat_during(readers, || {
        panic_after(&server, commands("SET a new; RPUSH list new; DEBUG SLEEP 0.02"));
    });
    assert_eq!(waiter.try_read().unwrap(), None);
    assert_aborted(&mut server);
}

#[test]
fn neither_the_file_nor_a_replica_gets_the_half_of_a_transaction_that_a_panic_leaves() {
    // The first is too large for any buffer, and the second lets its worker do other things before it ends.
    let large = Keys::new("large", 40, 100_000).sets("").collect();
    let long = vec![args!["EVAL", "redis.call('SET', 'c', 'new') for _ = 1, 3e6 do end", 0]];
    for more in [large, long] {
        let mut primary = Server::with(&format!("{FLAGS} {ALWAYS} --repl-diskless-sync-delay 0"));
        let replica = Server::with(&format!("--replicaof 127.0.0.1 {}", primary.port()));
        let ledger = Ledger::open(&primary);
        replica.await_info("master_link_status", "up");
        assert_eq!(primary.client().run_all("MSET a old b old; WAIT 1 0")[1], Value::Int(1));
        let keys = primary.client().run("DBSIZE");
        ledger.during(&primary, 1, || panic_after(&primary, [args!["SET", "a", "new"]].into_iter().chain(more)));
        assert_aborted(&mut primary);
        replica.await_info("master_link_status", "down");
        replica.client().ok("REPLICAOF NO ONE");
        primary.restart();
        ledger.assert_complete(&primary);
        ledger.assert_balanced(&replica);
        for server in [&primary, &replica] {
            assert_eq!(server.client().run("MGET a b").items(), ["old", "old"].map(Value::bulk));
            assert_eq!(server.client().run("DBSIZE"), keys);
        }
    }
}

#[test]
fn a_panic_during_a_save_or_a_rewrite_leaves_the_last_good_files() {
    for (flags, save) in [("", "BGSAVE"), (ALWAYS, "BGREWRITEAOF")] {
        let (mut server, keys) = (Server::with(&format!("{FLAGS} {flags}")), Keys::new("key", 2000, 1000));
        let mut client = server.client();
        keys.write(&mut client, "");
        // A save point would make an orderly end save. The delay keeps the next save from ending.
        client.run_all("MSET a old b old; SAVE; CONFIG SET rdb-key-save-delay 100000");
        assert_eq!(client.call(&args!["CONFIG", "SET", "save", "3600 1"]), Value::ok());
        let (dump, temporary) = (server.dir().join("dump.rdb"), format!("temp-{}.rdb", server.pid()));
        let saved = fs::read(&dump).unwrap();
        client.run(save);
        wait_until("the save has begun to write", || server.dir().join(&temporary).exists());
        panic_after(&server, commands("SET a new"));
        assert_aborted(&mut server);
        assert!(fs::read(&dump).unwrap() == saved, "the snapshot was replaced");
        server.restart();
        keys.assert_intact(&mut server.client());
        assert_eq!(server.client().run("MGET a b").items(), ["old", "old"].map(Value::bulk));
    }
}
