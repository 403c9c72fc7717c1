//! Snapshots on disk. The real Redis reads them.

mod commands;
mod contents;
mod stopping;

use std::fs;
use std::path::PathBuf;
use std::process::Command;

use crate::support::{Client, Server, Value, output_of, redis_program, wait_until};

/// A save that has a key to write does not end by itself.
const STALLED: &str = "--rdb-key-save-delay 2000000000";

fn dump_of(server: &Server) -> PathBuf {
    server.dir().join("dump.rdb")
}

/// A Redis that has loaded the server's file, which has also passed Redis's checker.
#[track_caller]
fn read_by_redis(server: &Server) -> Server {
    let report = output_of(Command::new(redis_program("redis-check-rdb")).arg(dump_of(server)));
    assert!(report.contains("RDB looks OK"), "{report}");
    let redis = Server::redis(&["--dir", server.dir().to_str().unwrap()]);
    let mut client = redis.client();
    wait_until("Redis has loaded the file", || client.info_number("loading") == 0);
    redis
}

#[track_caller]
fn await_save(client: &mut Client) {
    wait_until("the save has ended", || client.info_number("rdb_bgsave_in_progress") == 0);
}

#[track_caller]
fn save_in_background(client: &mut Client) {
    assert_eq!(client.run("BGSAVE"), Value::status("Background saving started"));
    await_save(client);
}

fn has_temporary_file(server: &Server) -> bool {
    fs::read_dir(server.dir()).unwrap().any(|entry| entry.unwrap().file_name().to_string_lossy().starts_with("temp-"))
}
