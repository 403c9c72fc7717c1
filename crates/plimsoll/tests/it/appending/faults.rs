//! A disk that lets the server down. After each fault, what is saved must be whole.

use std::fs;

use rustix::process::Signal;

use super::disk::{limit_files, syncs, while_syncs_fail, while_syncs_stall, with_steered_syncs};
use super::{ALWAYS, Files, await_rewrite, rewrite};
use crate::replicating::data::{assert_data, data};
use crate::support::{Keys, Ledger, Make, Server, Value, commands, wait_until, words};

/// Keeps the files larger than the log, which is under the same limit.
const UNCOMPRESSED: &str = "--rdbcompression no";

fn fill(server: &Server) {
    Keys::new("key", 3000, 200).write(&mut server.client(), "");
    server.client().ok("SET k old");
}

/// Leaves room for a part of the next write.
fn fill_the_disk(server: &Server) {
    let files = Files::of(server);
    limit_files(server, Some(files.0[&files.last_increment()].len() as u64 + 10));
}

#[track_caller]
fn assert_only_reads_are_served(server: &Server) {
    server.await_info("aof_last_write_status", "err");
    let mut client = server.client();
    client.refused("SET refused v", "MISCONF ");
    client.refused("EVAL return(redis.call('SET','refused','v')) 0", "MISCONF ");
    assert_eq!(client.run_all("GET k; EXISTS refused"), [Value::bulk("old"), Value::Int(0)]);
}

#[track_caller]
fn assert_snapshot_is_whole(server: &Server) {
    server.client().ok("SAVE");
    assert_data(&Make::Redis.start(&format!("--dir {}", server.dir().display())), &data(server));
}

#[track_caller]
fn assert_recovers(server: &mut Server) {
    server.await_info("aof_last_write_status", "ok");
    assert_eq!(server.client().run_all("SET after v; WAITAOF 1 0 0")[1].items()[0].int(), 1);
    await_rewrite(server);
    let (expected, files) = (data(server), Files::of(server));
    files.assert_valid_for_redis();
    assert_snapshot_is_whole(server);
    server.restart();
    assert_data(server, &expected);
}

#[test]
fn a_full_disk_refuses_writes_and_serves_reads_until_there_is_room() {
    let mut server = Server::with(&format!("{ALWAYS} {UNCOMPRESSED}"));
    fill(&server);
    server.client().ok("CONFIG SET appendfsync everysec");
    fill_the_disk(&server);
    let mut writer = server.client();
    writer.send([words("INCR once")]).unwrap();
    assert_only_reads_are_served(&server);
    limit_files(&server, None);
    assert_eq!(writer.read().int(), 1);
    assert_recovers(&mut server);
}

#[test]
fn under_always_the_write_that_met_a_full_disk_is_acknowledged_only_once_it_is_on_it() {
    let mut server = Server::with(&format!("{ALWAYS} {UNCOMPRESSED}"));
    fill(&server);
    fill_the_disk(&server);
    let mut writer = server.client();
    writer.send([words("INCR once")]).unwrap();
    assert_only_reads_are_served(&server);
    assert!(!writer.has_reply());
    limit_files(&server, None);
    assert_eq!(writer.read().int(), 1);
    assert_eq!(Files::of(&server).open(Make::Redis).server.client().run("GET once"), Value::bulk("1"));
    assert_recovers(&mut server);
}

#[test]
fn a_kill_while_the_disk_is_full_loses_no_acknowledged_transfer() {
    let mut server = Server::with(&format!("{ALWAYS} {UNCOMPRESSED}"));
    fill(&server);
    let ledger = Ledger::open(&server);
    ledger.during(&server, 1, || {
        limit_files(&server, Some(server.client().info_number("aof_current_size") + 20_000));
        server.await_info("aof_last_write_status", "err");
        server.signal(Signal::KILL);
    });
    server.restart();
    ledger.assert_complete(&server);
}

/// The kernel may have dropped the pages that it could not write, so a later sync of the same file proves nothing.
#[test]
fn a_failed_sync_refuses_writes_until_a_rewrite_has_replaced_the_file() {
    for policy in ["always", "everysec"] {
        let mut server = with_steered_syncs(ALWAYS);
        fill(&server);
        let (mut writer, suspect) = (server.client(), Files::of(&server).last_increment());
        writer.ok(&format!("CONFIG SET appendfsync {policy}"));
        while_syncs_fail(&server, || {
            writer.send([words("INCR once")]).unwrap();
            assert_only_reads_are_served(&server);
            assert!(policy != "always" || !writer.has_reply());
        });
        assert_eq!(writer.read().int(), 1);
        server.await_info("aof_last_write_status", "ok");
        assert!(!Files::of(&server).listed().contains(&suspect));
        assert_recovers(&mut server);
    }
}

#[test]
fn writers_wait_for_a_sync_and_share_the_next() {
    const WRITERS: usize = 20;
    let server = with_steered_syncs(ALWAYS);
    let (mut writers, before) = (server.clients(WRITERS), syncs(&server));
    while_syncs_stall(&server, || {
        for writer in &mut writers {
            writer.send([words("INCR count")]).unwrap();
            wait_until("a sync has begun", || syncs(&server) > before);
        }
        assert!(!writers.iter_mut().any(|writer| writer.has_reply()));
    });
    assert_eq!(writers.iter_mut().map(|writer| writer.read().int()).max(), Some(WRITERS as i64));
    assert!((1..=4).contains(&(syncs(&server) - before)), "{} syncs", syncs(&server) - before);
}

#[test]
fn waitaof_counts_a_write_only_once_it_is_synced() {
    let server = with_steered_syncs("--appendonly yes --appendfsync everysec");
    let mut client = server.client();
    while_syncs_stall(&server, || {
        assert_eq!(client.run_all("SET k v; WAITAOF 1 0 20")[1].items(), [0, 0].map(Value::Int));
        client.send([words("WAITAOF 1 0 0")]).unwrap();
        server.await_info("blocked_clients", "1");
    });
    assert_eq!(client.read().items(), [1, 0].map(Value::Int));
}

type Fault = fn(&Server, &mut dyn FnMut());

const SHORT_WRITES: Fault = |server, act| {
    limit_files(server, Some(300_000));
    act();
    limit_files(server, None);
};
const FAILED_SYNCS: Fault = |server, act| while_syncs_fail(server, act);

#[test]
fn a_snapshot_that_fails_amid_writes_leaves_the_old_one_and_the_next_is_whole() {
    for fault in [SHORT_WRITES, FAILED_SYNCS] {
        let server = with_steered_syncs(UNCOMPRESSED);
        fill(&server);
        let (mut client, ledger) = (server.client(), Ledger::open(&server));
        client.ok("SAVE");
        let old = fs::read(server.dir().join("dump.rdb")).unwrap();
        fault(&server, &mut || {
            ledger.during(&server, 1, || {
                assert_eq!(client.pipeline(commands("SAVE; BGSAVE"))[0].error(), "ERR");
                server.await_info("rdb_bgsave_in_progress", "0");
            });
        });
        assert_eq!(client.info("rdb_last_bgsave_status").unwrap(), "err");
        assert!(fs::read(server.dir().join("dump.rdb")).unwrap() == old);
        assert!(!Files::of(&server).0.keys().any(|path| path.to_string_lossy().contains("temp")));
        assert_snapshot_is_whole(&server);
    }
}

#[test]
fn a_rewrite_that_fails_loses_nothing_and_the_next_is_whole() {
    for fault in [SHORT_WRITES, FAILED_SYNCS] {
        let mut server = with_steered_syncs(&format!("{ALWAYS} {UNCOMPRESSED}"));
        fill(&server);
        rewrite(&server);
        server.client().run("INCR count");
        fault(&server, &mut || {
            server.client().run("BGREWRITEAOF");
            server.await_info("aof_last_bgrewrite_status", "err");
        });
        server.await_info("aof_last_write_status", "ok");
        assert_eq!(server.client().run("INCR count").int(), 2);
        await_rewrite(&server);
        assert_data(&Files::of(&server).open(Make::Plimsoll).server, &data(&server));
        rewrite(&server);
        assert_recovers(&mut server);
    }
}
