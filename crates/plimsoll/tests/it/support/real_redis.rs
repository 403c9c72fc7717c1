//! The Redis that Plimsoll is compared with. Installing it takes `micromamba` on the `PATH`.

use std::path::PathBuf;
use std::process::Command;

use super::{installed, output_of};

const VERSION: &str = "8.8";

/// The path of `redis-server`, `redis-cli` or `redis-benchmark`.
pub fn redis_program(name: &str) -> PathBuf {
    let prefix = installed(&format!("redis-{VERSION}"), |prefix| {
        let package = ["-c", "conda-forge", &format!("redis-server={VERSION}")];
        output_of(Command::new("micromamba").args(["create", "-y", "-p"]).arg(prefix).args(package));
    });
    prefix.join("bin").join(name)
}
