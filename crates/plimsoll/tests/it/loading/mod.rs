//! Starting from a file.

mod by_hand;
pub mod contents;
mod fixtures;
mod from_redis;
mod refusals;

use std::fs;
use std::path::Path;

use tempfile::TempDir;

use crate::support::{PLIMSOLL, Server};

/// Starts Plimsoll from a file, or gives its log if it will not start. The file must be left as it was.
#[track_caller]
fn try_start(file: &[u8], flags: &str) -> Result<Server, String> {
    let dir = TempDir::new().unwrap();
    let path = dir.path().join("dump.rdb");
    fs::write(&path, file).unwrap();
    let flags: Vec<_> = ["--dir", dir.path().to_str().unwrap()].into_iter().chain(flags.split_whitespace()).collect();
    let started = Server::try_start(Path::new(PLIMSOLL), &flags);
    assert!(fs::read(path).unwrap() == file, "the file has changed");
    started
}

#[track_caller]
fn start(file: &[u8], flags: &str) -> Server {
    try_start(file, flags).unwrap()
}

/// The file that a server writes.
#[track_caller]
fn saved(server: &Server) -> Vec<u8> {
    server.client().ok("SAVE");
    fs::read(server.dir().join("dump.rdb")).unwrap()
}
