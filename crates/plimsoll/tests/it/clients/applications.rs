//! Python and Node libraries. The checks are scripts in `python/` and `node/`, beside the pinned versions.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::{Path, PathBuf};
use std::process::Command;

use crate::support::{Server, installed, output_of};

fn source(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/it/clients").join(path)
}

/// A name for an installation, which changes with what is pinned.
fn name_for(language: &str, pins: impl Hash) -> String {
    let mut hasher = DefaultHasher::new();
    pins.hash(&mut hasher);
    format!("{language}-{:x}", hasher.finish())
}

fn python() -> PathBuf {
    let prefix = installed(&name_for("python", include_str!("python/requirements.txt")), |prefix| {
        output_of(Command::new("python3").args(["-m", "venv"]).arg(prefix));
        let install = ["-m", "pip", "install", "--no-deps", "--no-compile", "--requirement"];
        output_of(Command::new(prefix.join("bin/python")).args(install).arg(source("python/requirements.txt")));
    });
    prefix.join("bin/python")
}

#[track_caller]
fn assert_passes(script: &mut Command, server: &Server) {
    // An inherited variable could turn assertions off, or point Celery at a real broker.
    let report = output_of(script.env_clear().env("REDIS_PORT", server.port().to_string()));
    assert!(report.contains("All checks passed"), "{report}");
}

#[track_caller]
fn assert_python_passes(line: &str) {
    assert_passes(Command::new(python()).args(line.split(' ')).current_dir(source("python")), &Server::with(""));
}

#[test]
fn redis_py_works_in_resp2() {
    assert_python_passes("redis_py.py 2");
}

#[test]
fn redis_py_works_in_resp3() {
    assert_python_passes("redis_py.py 3");
}

#[test]
fn django_caches_objects_sessions_and_pages() {
    assert_python_passes("django_cache.py");
}
