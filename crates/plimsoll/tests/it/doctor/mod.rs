//! Incidents are staged, and the report must name their cause. Its remedy is then pasted into the real `redis-cli`.

mod command_line;
mod healthy;
mod on_either;
mod on_plimsoll;
mod on_redis;

use std::fs::{self, File};
use std::process::Command;

use serde_json::Value as Json;

use crate::support::{Args, Client, Keys, PLIMSOLL, Server, Value, args, output_of, redis_program, run, wait_until};

/// Whatever a terminal, a shell, `redis-cli` or a glob would act on.
const HOSTILE: &[u8] = b"\x1b[2J\"$(x)'\xff\r\n*[a";

fn command(url: &str, flags: &str) -> Command {
    let mut command = Command::new(PLIMSOLL);
    command
        .args(["doctor", url])
        .args(flags.split_whitespace())
        .env_remove("PLIMSOLL_USER")
        .env_remove("REDISCLI_AUTH");
    if !flags.contains("--watch") {
        command.args(["--watch", "0.05"]);
    }
    if !flags.contains("--scan-time") {
        command.args(["--scan-time", "60"]);
    }
    if !flags.contains("--timeout") {
        command.args(["--timeout", "60"]);
    }
    command
}

fn url_of(server: &Server) -> String {
    format!("redis://127.0.0.1:{}", server.port())
}

/// What `plimsoll doctor --json` prints.
struct Report(Json);

impl Report {
    /// The exit status must be the one that goes with the report's.
    #[track_caller]
    fn of(command: &mut Command) -> Report {
        let (status, output) = run(command.arg("--json"));
        let json: Json = serde_json::from_str(&output).unwrap_or_else(|_| panic!("not JSON: {output}"));
        assert_eq!(json["status"], ["ok", "warning", "critical", "unknown"][status.code().unwrap() as usize]);
        assert!(output.bytes().all(|byte| byte == b'\n' || (b' '..=b'~').contains(&byte)), "{output:?}");
        Report(json)
    }

    #[track_caller]
    fn find(&self, id: &str) -> Option<Finding> {
        let findings = self.0["findings"].as_array().unwrap_or_else(|| panic!("no report: {:#}", self.0));
        findings.iter().find(|finding| finding["id"] == id).cloned().map(Finding)
    }

    #[track_caller]
    fn has(&self, severity: &str, id: &str) -> Finding {
        let finding = self.find(id).filter(|finding| finding.0["severity"] == severity);
        finding.unwrap_or_else(|| panic!("no {severity} {id} in {:#}", self.0))
    }

    #[track_caller]
    fn lacks(&self, id: &str) {
        assert!(self.find(id).is_none(), "{id} is in {:#}", self.0);
    }

    /// A machine that is busy with other tests can truly keep any server waiting.
    #[track_caller]
    fn is_quiet(&self) {
        let of_time = ["queueing", "slow-commands"].into_iter().filter(|id| self.find(id).is_some()).count();
        assert_eq!(self.0["findings"].as_array().unwrap().len(), of_time, "{:#}", self.0);
    }
}

#[track_caller]
fn examine_with(server: &Server, flags: &str) -> Report {
    Report::of(&mut command(&url_of(server), flags))
}

#[track_caller]
fn examine(server: &Server) -> Report {
    examine_with(server, "")
}

/// For a finding that rests on what a server does in its own time.
#[track_caller]
fn await_finding(server: &Server, flags: &str, severity: &str, id: &str) -> Finding {
    let mut report = Report(Json::Null);
    let patience = std::time::Instant::now() + std::time::Duration::from_secs(30);
    wait_until(id, || {
        report = examine_with(server, flags);
        report.find(id).is_some_and(|it| it.0["severity"] == severity) || std::time::Instant::now() > patience
    });
    report.has(severity, id)
}

struct Finding(Json);

impl Finding {
    fn lines(&self, field: &str) -> Vec<&str> {
        self.0[field].as_array().unwrap().iter().map(|line| line.as_str().unwrap()).collect()
    }

    #[track_caller]
    fn names(&self, cause: &str) -> &Finding {
        let mut lines = self.lines("evidence").into_iter().chain(self.0["summary"].as_str());
        assert!(lines.any(|line| line.contains(cause)), "{cause} is not in {:#}", self.0);
        self
    }

    /// Runs the remedy, which must have this command and be accepted whole.
    #[track_caller]
    fn mend(&self, server: &Server, command: &str) -> String {
        let (remedy, path) = (self.lines("remedy").join("\n"), server.dir().join("remedy"));
        assert!(remedy.contains(command), "{command} is not the remedy in {:#}", self.0);
        fs::write(&path, remedy + "\n").unwrap();
        let mut cli = Command::new(redis_program("redis-cli"));
        let output =
            output_of(cli.args(["--no-raw", "-p", &server.port().to_string()]).stdin(File::open(path).unwrap()));
        assert!(!output.contains("(error)") && !output.contains("Invalid argument"), "{output}\n{:#}", self.0);
        output
    }
}

/// Writes keys of a kilobyte with this prefix until one is refused.
fn fill(client: &mut Client, prefix: &[u8]) {
    let set = |number: usize| args!["SET", [prefix, format!(":{number}").as_bytes()].concat(), [b'v'; 1000]];
    let mut batches = (0..10_000).map(|batch| client.pipeline((10 * batch..10 * batch + 10).map(set)));
    assert!(batches.any(|replies| matches!(&replies[0], Value::Error(text) if text.starts_with("OOM"))));
}

/// Writes keys whose TTLs are spread over an hour or so, as those of a cache that has run for a while are.
fn write_spread(client: &mut Client, keys: &Keys) {
    let with_ttl = |(set, number): (Args, usize)| [set, args!["EX", 600 + number * 7 % 3000]].concat();
    let sets: Vec<_> = keys.sets("").zip(keys.numbers.clone()).map(with_ttl).collect();
    for batch in sets.chunks(50) {
        assert!(client.pipeline(batch).iter().all(|reply| *reply == Value::ok()));
    }
}

/// Makes a collection of so many small elements.
fn grow(client: &mut Client, command: &str, key: &[u8], count: usize) {
    let words_each = if command == "HSET" { 2 } else { 1 };
    let element = |number: usize| vec![format!("m{number}").into_bytes(); words_each];
    let add =
        |batch: usize| args![command, key].into_iter().chain((1000 * batch..1000 * batch + 1000).flat_map(element));
    (0..count / 1000).for_each(|batch| _ = client.call(&add(batch).collect::<Args>()).int());
}

fn named(server: &Server, name: &str) -> Client {
    let mut client = server.client();
    client.ok(&format!("CLIENT SETNAME {name}"));
    client
}
