//! `redis-cli` in each of its modes, and `redis-benchmark`.

use std::collections::HashSet;
use std::fs::{self, File};
use std::iter::repeat_n;
use std::process::Command;

use crate::support::{Background, Keys, MB, Server, Value, output_of, redis_program, wait_for_fall, wait_until, words};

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
fn redis_cli_follows_the_statistics() {
    let server = stocked("");
    let stat = Background::start(&mut tool("redis-cli", &server, "--stat -i 0.01"));
    let counts = |keys| stat.output().lines().any(|line| line.starts_with(keys));
    wait_until("the keys are counted", || counts("1001 "));
    server.client().run("DEL big:0");
    wait_until("the deletion shows", || counts("1000 "));
}

#[test]
fn redis_cli_samples_the_latency() {
    let server = Server::with("");
    let report = cli(&server, "--latency -i 0.2");
    let [_least, _most, _mean, samples] = report.split_whitespace().collect::<Vec<_>>()[..] else { panic!("{report}") };
    let pings = server.client().info("cmdstat_ping").unwrap();
    // One more found that the server had started.
    assert!(pings.starts_with(&format!("calls={},", samples.parse::<u64>().unwrap() + 1)), "{report}{pings}");
}

#[test]
fn redis_cli_runs_a_script_from_a_file() {
    let server = Server::with("");
    fs::write(server.dir().join("add.lua"), "return {redis.call('INCRBY', KEYS[1], ARGV[1]), ARGV[2]}").unwrap();
    let report = output_of(tool("redis-cli", &server, "--eval add.lua n , 5 done").current_dir(server.dir()));
    assert_eq!(report, "5\ndone\n");
    assert_eq!(server.client().run("GET n"), Value::bulk("5"));
}

#[test]
fn redis_cli_prints_the_messages_of_a_channel() {
    let server = Server::with("");
    for protocol in ["-2", "-3"] {
        let subscriber =
            Background::start(&mut tool("redis-cli", &server, &format!("{protocol} SUBSCRIBE c{protocol}")));
        subscriber.wait_for(&format!("subscribe\nc{protocol}\n1\n"));
        assert_eq!(cli(&server, &format!("PUBLISH c{protocol} hello")), "1\n");
        subscriber.wait_for(&format!("message\nc{protocol}\nhello\n"));
    }
}

#[test]
fn redis_cli_monitors_other_clients() {
    let server = Server::with("");
    let monitor = Background::start(&mut tool("redis-cli", &server, "MONITOR"));
    monitor.wait_for("OK\n");
    cli(&server, "-n 3 SET k v");
    monitor.wait_for("\"v\"\n");
    assert_has_line(&monitor.output(), &["[3 127.0.0.1:", r#"] "SET" "k" "v""#]);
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
