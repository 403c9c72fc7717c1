//! A disk that fills up, and whose syncs stall or fail.

use std::fs;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::path::PathBuf;
use std::process::Command;

use rustix::process::{Pid, Resource, Rlimit, prlimit};

use crate::support::{Server, installed, output_of};

/// No file of the server's can grow past `bytes`, and a write that would cross that is cut short.
pub fn limit_files(server: &Server, bytes: Option<u64>) {
    prlimit(Pid::from_raw(server.pid() as i32), Resource::Fsize, Rlimit { current: bytes, maximum: None }).unwrap();
}

fn library() -> PathBuf {
    const SOURCE: &str = include_str!("failing_syncs.rs");
    let name = format!("failing-syncs-{:x}", BuildHasherDefault::<DefaultHasher>::new().hash_one(SOURCE));
    let prefix = installed(&name, |prefix| {
        fs::create_dir(prefix).unwrap();
        let source = prefix.join("syncs.rs");
        fs::write(&source, SOURCE).unwrap();
        output_of(
            Command::new("rustc").args(["--edition=2024", "--crate-type=cdylib", "--out-dir"]).args([prefix, &source]),
        );
    });
    prefix.join("libsyncs.so")
}

/// A server whose syncs can be steered.
pub fn with_steered_syncs(flags: &str) -> Server {
    let mut server = Server::with(flags);
    server.command().env("LD_PRELOAD", library());
    server.restart();
    server
}

pub fn while_syncs_fail<T>(server: &Server, act: impl FnOnce() -> T) -> T {
    while_marked(server, "fail-syncs", act)
}

pub fn while_syncs_stall<T>(server: &Server, act: impl FnOnce() -> T) -> T {
    while_marked(server, "stall-syncs", act)
}

fn while_marked<T>(server: &Server, marker: &str, act: impl FnOnce() -> T) -> T {
    fs::write(server.dir().join(marker), "").unwrap();
    let outcome = act();
    fs::remove_file(server.dir().join(marker)).unwrap();
    outcome
}

/// How many syncs have begun.
pub fn syncs(server: &Server) -> u64 {
    fs::metadata(server.dir().join("syncs")).map_or(0, |file| file.len())
}
