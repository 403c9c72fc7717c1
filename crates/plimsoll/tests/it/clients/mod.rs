//! Redis's own tools and its Python client, unchanged, against Plimsoll.

use std::collections::HashSet;
use std::fs::{self, File};
use std::iter::repeat_n;
use std::path::Path;
use std::process::Command;

use crate::support::{Keys, MB, Server, Value, installed, output_of, redis_program, wait_for_fall, words};

fn tool(name: &str, server: &Server, line: &str) -> Command {
    let mut command = Command::new(redis_program(name));
    command.args(["-h", "127.0.0.1", "-p", &server.port().to_string()]).args(line.split_whitespace());
    command
}

#[track_caller]
fn cli(server: &Server, line: &str) -> String {
    output_of(&mut tool("redis-cli", server, line))
}

/// A server with a thousand small keys, and `big:0`.
fn stocked(flags: &str) -> Server {
    let server = Server::with(flags);
    Keys::new("small", 1000, 10).write(&mut server.client(), "");
    Keys::new("big", 1, 50_000).write(&mut server.client(), "");
    server
}

#[track_caller]
fn assert_has_line(report: &str, parts: &[&str]) {
    assert!(report.lines().any(|line| parts.iter().all(|part| line.contains(part))), "no {parts:?} in:\n{report}");
}

#[test]
fn redis_cli_runs_commands_in_both_protocols() {
    let server = Server::with("");
    assert_eq!(cli(&server, "-n 3 SET k v"), "OK\n");
    assert_eq!(cli(&server, "-3 -n 3 GET k"), "v\n");
    assert_eq!(cli(&server, "-3 --no-raw CONFIG GET maxmemory"), "1# \"maxmemory\" => \"0\"\n");
}

#[test]
fn redis_cli_pipes_a_file_of_commands() {
    let server = Server::with("");
    let file = server.dir().join("commands");
    fs::write(&file, "*2\r\n$4\r\nINCR\r\n$1\r\nn\r\nINCR n\r\n".repeat(25_000)).unwrap();
    let report = output_of(tool("redis-cli", &server, "--pipe").stdin(File::open(file).unwrap()));
    assert_has_line(&report, &["errors: 0, replies: 50000"]);
    assert_eq!(server.client().run("GET n"), Value::bulk("50000"));
}

#[test]
fn redis_cli_scans_the_keys_that_match() {
    let listing = cli(&stocked(""), "--scan --pattern small:*");
    let expected = (0..1000).map(|number| format!("small:{number}")).collect::<HashSet<_>>();
    assert_eq!(listing.lines().map(String::from).collect::<HashSet<_>>(), expected);
}

#[test]
fn redis_cli_finds_the_biggest_key_by_length_and_by_memory() {
    let server = stocked("");
    for (mode, size) in [("--bigkeys", "50000 bytes"), ("--memkeys", "bytes")] {
        let report = cli(&server, mode);
        assert_has_line(&report, &["Sampled 1001 keys"]);
        assert_has_line(&report, &["Biggest string found \"big:0\" has", size]);
    }
}

#[test]
fn redis_cli_finds_the_hottest_key() {
    let server = stocked("--maxmemory-policy allkeys-lfu");
    server.client().pipeline(repeat_n(words("GET small:7"), 2000));
    let report = cli(&server, "--hotkeys");
    let hottest = report.lines().find(|line| line.starts_with("hot key found"));
    assert!(hottest.is_some_and(|line| line.contains("\"small:7\"")), "{report}");
}

#[test]
fn redis_benchmark_runs_against_a_server_that_is_evicting() {
    let server = Server::with("--maxmemory 4mb --maxmemory-policy allkeys-lru");
    let line = "-t ping,set,get,incr,mset -n 32000 -r 1000000 -d 200 -P 16 -c 20 --csv";
    let report = output_of(&mut tool("redis-benchmark", &server, line));
    for test in ["PING_INLINE", "PING_MBULK", "SET", "GET", "INCR", "MSET"] {
        assert_has_line(&report, &[&format!("\"{test}")]);
    }
    assert!(!report.contains("WARNING"), "{report}");
    let mut client = server.client();
    assert!(client.info_number("evicted_keys") > 100_000);
    assert_eq!(client.info_number("total_error_replies"), 0);
    wait_for_fall("the data", 4 * MB, || client.data_bytes());
}

fn assert_redis_py_works(protocol: &str) {
    let requirement = include_str!("requirements.txt").trim();
    let environment = installed(&format!("python-{}", requirement.replace("==", "-")), |prefix| {
        output_of(Command::new("python3").args(["-m", "venv"]).arg(prefix));
        output_of(Command::new(prefix.join("bin/python")).args(["-m", "pip", "install", requirement]));
    });
    let server = Server::with("");
    let script = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/it/clients/redis_py.py");
    // Isolation keeps PYTHONOPTIMIZE from turning the script's assertions off.
    let mut python = Command::new(environment.join("bin/python"));
    let report = output_of(python.arg("-I").arg(script).args([&server.port().to_string(), protocol]));
    assert_has_line(&report, &["All checks passed"]);
}

#[test]
fn redis_py_works_in_resp2() {
    assert_redis_py_works("2");
}

#[test]
fn redis_py_works_in_resp3() {
    assert_redis_py_works("3");
}
