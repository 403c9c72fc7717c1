//! The last save.

use std::fs;
use std::sync::atomic::AtomicI64;
use std::sync::atomic::Ordering::Relaxed;

use rustix::process::Signal;

use super::{STALLED, dump_of, has_temporary_file, read_by_redis};
use crate::support::{Server, Value, args, wait_until, words};

const POINTS: &str = "--save 9999 1";

/// `how` is a signal or a command.
fn stop(server: &Server, how: &str) {
    match how {
        "TERM" => server.signal(Signal::TERM),
        "INT" => server.signal(Signal::INT),
        command => _ = server.client().send([words(command)]).unwrap(),
    }
}

#[test]
fn a_shutdown_saves_if_it_is_told_to_or_there_are_save_points() {
    for (flags, how, saves) in [
        (POINTS, "SHUTDOWN", true),
        (POINTS, "SHUTDOWN NOSAVE", false),
        (POINTS, "INT", true),
        ("", "SHUTDOWN", false),
        ("--threads 1", "SHUTDOWN SAVE NOW", true),
        ("--shutdown-on-sigterm save", "TERM", true),
        ("--shutdown-on-sigterm save", "INT", false),
        ("--save 9999 1 --shutdown-on-sigint nosave", "INT", false),
    ] {
        let mut server = Server::with(flags);
        server.client().ok("SET k v");
        stop(&server, how);
        assert!(server.wait_for_exit().success());
        assert_eq!(dump_of(&server).exists(), saves, "{how} with {flags}");
    }
}

#[test]
fn every_acknowledged_write_is_in_the_last_save() {
    const SCRIPT: &str = "return redis.call('INCR', KEYS[1])";
    for how in ["TERM", "SHUTDOWN"] {
        let mut server = Server::with(&format!("{POINTS} --rdb-key-save-delay 20000"));
        let (acknowledged, mut is_stopped) = ([const { AtomicI64::new(0) }; 4], false);
        server.crowd(
            acknowledged.len(),
            |key, client| {
                let write = if key == 0 { args!["EVAL", SCRIPT, 1, key] } else { args!["INCR", key] };
                while let Ok(Some(count)) = client.send([&write]).and_then(|_| client.try_read()) {
                    acknowledged[key].store(count.int(), Relaxed);
                }
            },
            |_| {
                if !std::mem::replace(&mut is_stopped, true) {
                    wait_until("all are writing", || acknowledged.iter().all(|count| count.load(Relaxed) > 50));
                    stop(&server, how);
                }
            },
        );
        assert!(server.wait_for_exit().success());
        let redis = read_by_redis(&server);
        for (key, count) in acknowledged.iter().enumerate() {
            assert!(redis.client().call(&args!["INCRBY", key, 0]).int() >= count.load(Relaxed), "{how}");
        }
    }
}

#[test]
fn a_failed_last_save_keeps_the_server_running_unless_it_is_forced() {
    let mut server = Server::with(POINTS);
    fs::create_dir(dump_of(&server)).unwrap();
    assert_eq!(server.client().run("SHUTDOWN").error(), "ERR Errors trying to SHUTDOWN. Check logs.");
    stop(&server, "TERM");
    wait_until("the signal has been refused too", || server.logged("can't exit") == 2);
    server.client().ok("SET k v");
    stop(&server, "SHUTDOWN FORCE");
    assert!(server.wait_for_exit().success() && !has_temporary_file(&server));
}

#[test]
fn a_shutdown_replaces_a_background_save_with_a_newer_one() {
    let mut server = Server::with(&format!("{POINTS} {STALLED}"));
    server.client().pipeline(["SET k old", "BGSAVE", "SET k new", "CONFIG SET rdb-key-save-delay 0"].map(words));
    stop(&server, "SHUTDOWN");
    assert!(server.wait_for_exit().success());
    assert_eq!(read_by_redis(&server).client().run("GET k"), Value::bulk("new"));
}

#[test]
fn abort_lets_writers_go_on_and_tells_who_asked_for_the_shutdown() {
    let server = Server::with(&format!("{POINTS} {STALLED}"));
    let (mut asker, mut writer) = (server.client(), server.client());
    writer.ok("SET k v");
    asker.send([words("SHUTDOWN")]).unwrap();
    wait_until("the save is underway", || has_temporary_file(&server));
    writer.send([words("SET k w")]).unwrap();
    assert_eq!(server.client().run("GET k"), Value::bulk("v"));
    server.client().ok("SHUTDOWN ABORT");
    assert_eq!(asker.read().error(), "ERR Errors trying to SHUTDOWN. Check logs.");
    assert_eq!(writer.read(), Value::ok());
}

#[test]
fn nosave_or_a_second_interrupt_gives_up_the_last_save() {
    for (how, code) in [("SHUTDOWN NOSAVE", 0), ("INT", 1)] {
        let mut server = Server::with(&format!("{POINTS} {STALLED}"));
        server.client().ok("SET k v");
        stop(&server, "INT");
        wait_until("the save is underway", || has_temporary_file(&server));
        stop(&server, how);
        assert_eq!(server.wait_for_exit().code(), Some(code));
        assert!(!has_temporary_file(&server) && !dump_of(&server).exists());
    }
}

#[test]
fn a_signal_does_not_undo_a_shutdown_that_is_saving() {
    for how in ["TERM", "INT"] {
        let mut server = Server::with("--rdb-key-save-delay 300000");
        let mut asker = server.client();
        asker.ok("SET k v");
        asker.send([words("SHUTDOWN SAVE")]).unwrap();
        wait_until("the save has begun", || server.logged("Saving the final") > 0);
        stop(&server, how);
        assert!(server.wait_for_exit().success() && dump_of(&server).exists());
    }
}
