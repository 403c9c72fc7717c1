//! Python and Node libraries. The checks are scripts in `python/` and `node/`, beside the pinned versions.

use std::fs;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::os::unix::fs::symlink;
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

/// A directory with `bin/node` and `node_modules`.
fn node() -> PathBuf {
    let version = include_str!("node/.node-version").trim();
    installed(&name_for("node", (version, include_str!("node/package-lock.json"))), |prefix| {
        let package = ["-c", "conda-forge", &format!("nodejs={version}")];
        output_of(Command::new("micromamba").args(["create", "-y", "-p"]).arg(prefix).args(package));
        for file in ["package.json", "package-lock.json"] {
            fs::copy(source("node").join(file), prefix.join(file)).unwrap();
        }
        let install = ["bin/npm", "ci", "--omit=dev", "--ignore-scripts", "--no-audit", "--no-update-notifier"];
        output_of(Command::new(prefix.join("bin/node")).args(install).current_dir(prefix));
    })
}

/// The script of this name in `node/`. It runs in the server's directory.
pub fn node_script(name: &str, server: &Server) -> Command {
    let (prefix, script) = (node(), server.dir().join(format!("{name}.mjs")));
    // Node looks for packages beside a script.
    symlink(prefix.join("node_modules"), server.dir().join("node_modules")).unwrap();
    fs::copy(source(&format!("node/{name}.js")), &script).unwrap();
    let mut command = Command::new(prefix.join("bin/node"));
    command.arg(script).current_dir(server.dir());
    command
}

#[track_caller]
pub fn assert_passes(script: &mut Command, server: &Server) {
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
fn redis_py_locks_have_one_holder() {
    assert_python_passes("redis_py_lock.py");
}

#[test]
fn redis_py_keeps_its_local_cache_fresh() {
    assert_python_passes("redis_py_caching.py");
}

#[test]
fn django_caches_objects_sessions_and_pages() {
    assert_python_passes("django_cache.py");
}

#[test]
fn a_celery_worker_runs_its_tasks() {
    assert_python_passes("celery_app.py");
}

#[test]
fn an_rq_worker_runs_its_jobs() {
    assert_python_passes("rq_jobs.py");
}

#[test]
fn bullmq_workers_run_their_jobs() {
    let server = Server::with("");
    assert_passes(&mut node_script("bullmq", &server), &server);
}
