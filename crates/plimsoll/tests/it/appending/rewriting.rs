//! Rewrites, and turning the file on and off.

use std::fs;

use super::{ALWAYS, Files, await_rewrite, rewrite};
use crate::loading::contents::add_small_things;
use crate::replicating::data::{assert_data, data};
use crate::support::{Keys, Ledger, Make, Server, Value, wait_until};

/// A pass that has a key to write does not end by itself.
const STALL: &str = "CONFIG SET rdb-key-save-delay 2000000000";

#[test]
fn a_rewrite_shrinks_the_files_and_removes_the_old_ones() {
    let server = Server::with(ALWAYS);
    let mut client = server.client();
    client.run_all(&["INCR count"; 1000].join(";"));
    let (old, size) = (Files::of(&server).listed(), client.info_number("aof_current_size"));
    rewrite(&server);
    wait_until("the old files have gone", || old.iter().all(|path| !server.dir().join(path).exists()));
    let files = Files::of(&server);
    assert_eq!((files.listed().len(), files.0.len()), (2, 3));
    let sizes: Vec<_> = files.listed().iter().map(|path| files.0[path].len() as u64).collect();
    assert_eq!(["aof_base_size", "aof_current_size"].map(|field| client.info_number(field)), [sizes[0]; 2]);
    assert!(sizes[0] < size / 10 && sizes[1] == 0, "{sizes:?}");
    assert_eq!(client.info_number("aof_rewrites"), 1);
}

#[test]
fn a_rewrite_amid_writes_applies_each_of_them_once() {
    let mut server = Server::with(&format!("{ALWAYS} --rdb-key-save-delay -50"));
    let ledger = Ledger::open(&server);
    ledger.during(&server, 1, || (0..3).for_each(|_| rewrite(&server)));
    let expected = data(&server);
    server.restart();
    assert_data(&server, &expected);
}

#[test]
fn a_rewrite_in_a_transaction_applies_it_once() {
    let mut server = Server::with(ALWAYS);
    server.client().run_all("MULTI; INCR count; BGREWRITEAOF; INCR count; EXEC");
    await_rewrite(&server);
    server.restart();
    assert_eq!(server.client().run("GET count"), Value::bulk("2"));
}

#[test]
fn growth_starts_a_rewrite_unless_that_is_turned_off() {
    let mut server =
        Server::with(&format!("{ALWAYS} --auto-aof-rewrite-min-size 100kb --auto-aof-rewrite-percentage 0"));
    let (mut client, keys) = (server.client(), Keys::new("key", 10, 1000));
    (0..30).for_each(|_| keys.write(&mut client, ""));
    assert_eq!(client.info_number("aof_rewrites"), 0);
    client.run_all("CONFIG SET auto-aof-rewrite-percentage 100; SET last v");
    wait_until("the files have shrunk", || client.info_number("aof_current_size") < 100_000);
    assert_eq!(client.info_number("aof_rewrites"), 1);
    server.restart();
    keys.assert_intact(&mut server.client());
}

#[test]
fn a_rewrite_waits_for_a_save_and_excludes_another() {
    let server = Server::with(ALWAYS);
    let mut client = server.client();
    client.run_all(&format!("SET k v; {STALL}; BGSAVE"));
    assert_eq!(client.run("BGREWRITEAOF"), Value::status("Background append only file rewriting scheduled"));
    assert_eq!(client.info_number("aof_rewrite_scheduled"), 1);
    // This cancels the save.
    client.run_all("MULTI; FLUSHALL; SET k w; EXEC");
    server.await_info("aof_rewrite_in_progress", "1");
    client.refused("BGREWRITEAOF", "ERR Background append only file rewriting already in progress");
    client.refused("BGSAVE", "ERR Another child process is active");
    assert_eq!(client.run("BGSAVE SCHEDULE"), Value::status("Background saving scheduled"));
}

#[test]
fn a_kill_in_the_middle_of_a_rewrite_loses_nothing() {
    let mut server = Server::with(ALWAYS);
    for round in 1..=3 {
        server.client().run_all(&format!("INCR count; {STALL}; BGREWRITEAOF; INCR count"));
        server.restart();
        assert_eq!(server.client().run("GET count").text(), (2 * round).to_string());
    }
    rewrite(&server);
    let count_parts = || fs::read_dir(server.dir().join("appendonlydir")).unwrap().count();
    wait_until("only a base, an increment and the manifest are left", || count_parts() == 3);
}

#[test]
fn a_flush_in_the_middle_of_a_rewrite_is_kept() {
    let mut server = Server::with(&format!("{ALWAYS} --rdb-key-save-delay 100"));
    Keys::new("key", 1000, 10).write(&mut server.client(), "");
    server.client().run_all("BGREWRITEAOF; FLUSHALL; SET k v; SWAPDB 0 1");
    await_rewrite(&server);
    server.restart();
    assert_eq!(server.client().run_all("DBSIZE; SELECT 1; DBSIZE"), [Value::Int(0), Value::ok(), Value::Int(1)]);
}

#[test]
fn the_file_can_be_turned_on_amid_writes_and_off_again() {
    let server = Server::with("--appendfsync always");
    add_small_things(&server);
    let (mut client, ledger) = (server.client(), Ledger::open(&server));
    for round in 0..2 {
        ledger.during(&server, round, || {
            client.ok("CONFIG SET appendonly yes");
            await_rewrite(&server);
            ledger.await_transfers(20);
        });
        assert_eq!(client.info_number("aof_enabled"), 1);
        let expected = data(&server);
        client.run_all("CONFIG SET appendonly no; INCR unlogged");
        assert_eq!(client.info_number("aof_enabled"), 0);
        assert_data(&Files::of(&server).open(Make::Plimsoll).server, &expected);
    }
}

#[test]
fn a_kill_while_the_file_is_being_turned_on_leaves_the_snapshot_in_force() {
    let mut server = Server::with("--appendfsync always");
    server.client().run_all(&format!("SET saved v; SAVE; {STALL}; CONFIG SET appendonly yes"));
    let increment = server.dir().join("appendonlydir/appendonly.aof.1.incr.aof");
    wait_until("a write has followed the rewrite's instant", || {
        server.client().ok("SET later v");
        fs::metadata(&increment).is_ok_and(|file| file.len() > 0)
    });
    server.command().args(["--appendonly", "yes"]);
    // The second start reads the files that the first has begun.
    for _ in 0..2 {
        server.restart();
        assert_eq!(server.client().run("GET saved"), Value::bulk("v"));
        assert_eq!(server.client().run("DBSIZE").int(), 1);
    }
}

#[test]
fn a_rewrite_with_the_file_off_leaves_one_that_can_be_started_from() {
    let server = Server::with("");
    add_small_things(&server);
    rewrite(&server);
    assert_eq!(server.client().info_number("aof_enabled"), 0);
    assert_data(&Files::of(&server).open(Make::Plimsoll).server, &data(&server));
}
