//! Installs the Redis that Plimsoll is compared with, once for each target directory.

use std::fs::{self, File};
use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::process::Command;

const VERSION: &str = "8.8";

/// The path of `redis-server`, `redis-cli` or `redis-benchmark`.
pub fn redis_program(name: &str) -> PathBuf {
    let home = Path::new(env!("CARGO_TARGET_TMPDIR")).join(format!("redis-{VERSION}"));
    fs::create_dir_all(&home).unwrap();
    let lock = File::create(home.join("lock")).unwrap();
    lock.lock().unwrap();
    // The marker is written last, so an interrupted installation is done again.
    let (prefix, marker) = (home.join("prefix"), home.join("prefix/installed"));
    if !marker.exists() {
        install(&prefix);
        File::create(marker).unwrap();
    }
    prefix.join("bin").join(name)
}

fn install(prefix: &Path) {
    if prefix.exists() {
        fs::remove_dir_all(prefix).unwrap();
    }
    let mut micromamba = Command::new("micromamba");
    micromamba.args(["create", "-y", "-p"]).arg(prefix).args(["-c", "conda-forge", &format!("redis-server={VERSION}")]);
    let output = match micromamba.output() {
        Err(error) if error.kind() == ErrorKind::NotFound => panic!(
            "These tests install Redis {VERSION} with micromamba, which is not on PATH. It is a single executable: get \
             it from your package manager or by following the installation page of the Mamba documentation, then run \
             the tests again."
        ),
        result => result.expect("micromamba runs"),
    };
    let said = [output.stdout, output.stderr].concat();
    assert!(output.status.success(), "{micromamba:?} failed:\n{}", String::from_utf8_lossy(&said));
}
