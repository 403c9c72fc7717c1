//! Files that are torn or damaged.

use std::path::Path;

use fastrand::Rng;

use super::{ALWAYS, Files, MANIFEST, await_rewrite, rewrite};
use crate::loading::contents::{add_every_type, add_small_things};
use crate::support::{Make, Server, Value, commands, encode};

const FIRST: &str = "appendonlydir/first.aof";
const LAST: &str = "appendonlydir/last.aof";
const WHOLE: &str = "SELECT 0; SET a 1; MULTI; INCR a; INCR b; EXEC";

fn log(lines: &str) -> Vec<u8> {
    encode(commands(lines))
}

/// Two increments, of which the last ends in `tail`.
fn ending_in(tail: &[u8]) -> Files {
    Files::default()
        .with(MANIFEST, "file first.aof seq 1 type i\nfile last.aof seq 2 type i\n")
        .with(FIRST, log("SET first 1"))
        .with(LAST, [&log(WHOLE), tail].concat())
}

#[track_caller]
fn assert_refused(files: &Files, flags: &str, causes: &[&str]) {
    let Err(log) = files.try_open(Make::Plimsoll, flags) else { panic!("it starts, in spite of {causes:?}") };
    assert!(causes.iter().all(|cause| log.contains(cause)), "the log lacks one of {causes:?}:\n{log}");
}

fn offset_of_tail() -> String {
    format!("offset {}", log(WHOLE).len())
}

#[test]
fn a_tail_that_is_torn_at_any_byte_is_cut_back_to_the_last_whole_write_and_logged() {
    for tail in ["SET a 9", "MULTI; DEL a; EXEC"].map(log) {
        for length in 1..tail.len() {
            let mut opened = ending_in(&tail[..length]).open(Make::Plimsoll);
            assert!(opened.server.log().contains(&offset_of_tail()), "{}", opened.server.log());
            assert_eq!(opened.files().0[Path::new(LAST)], log(WHOLE));
            assert_eq!(opened.server.client().run("INCR a").int(), 3);
            if length % 8 == 1 {
                opened.server.restart();
                assert_eq!(opened.server.client().run("MGET a b first").items(), ["3", "1", "1"].map(Value::bulk));
            }
        }
    }
}

#[test]
fn a_torn_tail_stops_the_start_if_it_may_not_be_cut() {
    for tail in [&log("SET a 9")[..20], &log("MULTI; DEL a")] {
        assert_refused(&ending_in(tail), "--aof-load-truncated no", &["last.aof", &offset_of_tail()]);
    }
}

#[test]
fn only_the_last_file_may_be_torn() {
    for tail in [&log("SET a 9")[..20], &log("MULTI; DEL a")] {
        let files = ending_in(b"").with(FIRST, [&log(WHOLE), tail].concat());
        assert_refused(&files, "", &["first.aof", &offset_of_tail()]);
    }
}

#[test]
fn damage_in_the_middle_stops_the_start_with_its_offset() {
    for damage in [
        &b"garbage\r\n"[..],
        b"\0\0\0\0\0\0\0\0",
        b"SET a 9\r\n",
        b"*0\r\n",
        b"*-1\r\n",
        b"*x\r\n",
        b"*2\r\n$3\r\nDEL\r\n:1\r\n",
        b"*2\r\n$3\r\nDEL\r\n$-1\r\n",
        b"*2\r\n$3\r\nDEL\r\n$1\r\nabc\r\n",
        &log("SET a"),
    ] {
        assert_refused(&ending_in(&[damage, &log("SET z 1")].concat()), "", &["last.aof", &offset_of_tail()]);
    }
}

#[test]
fn an_unknown_command_stops_the_start_by_its_name() {
    assert_refused(&ending_in(&log("JSON.SET k $ 1; SET z 1")), "", &["JSON.SET", &offset_of_tail()]);
}

#[test]
fn writes_that_this_server_cannot_hold_stop_the_start() {
    for lines in ["VADD vectors VALUES 2 1 2 element", "SELECT 16; SET k v"] {
        assert_refused(&ending_in(&log(lines)), "", &["last.aof", &offset_of_tail()]);
    }
}

#[test]
fn a_missing_file_or_a_bad_manifest_stops_the_start() {
    for (path, name) in [(FIRST, "first.aof"), (LAST, "last.aof")] {
        let mut files = ending_in(b"");
        files.0.remove(Path::new(path));
        assert_refused(&files, "", &[name]);
    }
    for manifest in [
        "",
        "nonsense\n",
        "file first.aof seq 1\n",
        "file first.aof seq 1 type x\n",
        "file first.aof seq 1 type b\nfile last.aof seq 2 type b\n",
        "file first.aof seq 2 type i\nfile last.aof seq 1 type i\n",
        "file ../appendonlydir/first.aof seq 1 type i\n",
    ] {
        assert_refused(&ending_in(b"").with(MANIFEST, manifest), "", &["manifest"]);
    }
}

#[test]
fn parts_that_have_lost_their_manifest_stop_the_start() {
    let server = Server::with("");
    server.client().ok("CONFIG SET appendonly yes");
    await_rewrite(&server);
    server.client().run_all("SET k v; WAITAOF 1 0 0");
    let mut files = Files::of(&server);
    files.0.remove(Path::new(MANIFEST));
    assert_refused(&files, "", &["its manifest is missing"]);
}

/// An increment has no checksum, so a flipped bit may give other data. The base has one.
#[test]
fn a_truncated_or_bit_flipped_file_is_loaded_or_refused_without_a_crash() {
    let server = Server::with(ALWAYS);
    add_small_things(&server);
    rewrite(&server);
    add_every_type(&mut server.client(), 4);
    let (whole, mut random) = (Files::of(&server), Rng::with_seed(1));
    let (base, increment) = (whole.listed().remove(0), whole.last_increment());
    for (path, rounds) in [(&*base, 10), (&*increment, 50), (Path::new(MANIFEST), 15)] {
        let bytes = &whole.0[path];
        for _ in 0..rounds {
            let mut flipped = bytes.clone();
            flipped[random.usize(..bytes.len())] ^= 1 << random.u8(..8);
            let [cut_starts, flipped_starts] = [&bytes[..random.usize(1..bytes.len())], &flipped].map(|damaged| {
                let opened = whole.clone().with(path, damaged).try_open(Make::Plimsoll, "");
                opened.map(|opened| opened.server.client().ok("SAVE")).is_ok()
            });
            assert!(path != base || !(cut_starts || flipped_starts), "a damaged base was loaded");
            assert!(path != increment || cut_starts, "a torn increment was refused");
        }
    }
}
