//! The Redis that Plimsoll is compared with, and a Valkey. Installing them takes `micromamba` on the `PATH`.

use std::path::PathBuf;
use std::process::Command;

use super::{installed, output_of};

/// The path of `redis-server`, `redis-cli` or another of Redis's programs.
pub fn redis_program(name: &str) -> PathBuf {
    programs_of("redis", "8.8").join(name)
}

pub(super) fn valkey_server() -> PathBuf {
    programs_of("valkey", "9.1").join("valkey-server")
}

fn programs_of(product: &str, version: &str) -> PathBuf {
    let prefix = installed(&format!("{product}-{version}"), |prefix| {
        let package = ["-c", "conda-forge", &format!("{product}-server={version}")];
        output_of(Command::new("micromamba").args(["create", "-y", "-p"]).arg(prefix).args(package));
    });
    prefix.join("bin")
}
