//! The command line: which servers, and which measures.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use clap::{Parser, value_parser};
use wildmatch::WildMatch;

use crate::measures::{self, Kind};
use crate::server::Binary;

const METHOD: &str = "\
Method:
  Every reading comes from a newly started server, on loopback, pinned to the last allowed core while the load runs
  on the first (choose them with taskset). Measures of several workers pin neither. Servers take each round in turn
  and are sent the same requests. A figure is the median of its rounds; only figures from one run are comparable.
  An error reply fails that measure for that server, and the exit status is then 1.

  speed/   Commands per second of the server's CPU clock: user and system time of all its threads. Unless the name
           says otherwise, 50 connections each send 16 commands and wait for the replies, with 32-byte values under
           random 12-byte keys. Mixed sizes run from 16 B to 4 KB, evenly in the logarithm. MULTI and EXEC count as
           commands; an MGET counts as one. A warm-up of a fifth of the run comes first, and measures that add data
           end early at a fixed count. A round trip is that of a whole pipeline.
           Subscribers read every message before a run ends; 1000 of them have one publisher. A script counts as one
           command. TLS is 1.3, without client certificates, and handshakes are not measured.
           TYPE/COMMAND/SIZE runs on a million elements in collections of that size, with 16-byte values. Those of one
           type and size share a server, which is filled once. A command that goes through a whole collection is not
           pipelined at 1000 elements, and has one connection at a million. So has XREADGROUP, with pipelines of 256.
  wide/    As speed/, for FAMILY/CIRCUMSTANCE. The usual one, tcp, has 200,000 keys; each other changes what it names.
           Under multi a transaction has the family's commands twice, and under lua a script calls one command.
  latency/ FAMILY/RATE sends so many commands a second, evenly and unpipelined, over 50 connections. A wait is counted
           from when its request was due.
  bytes/   Growth of resident memory per key, less the key's and value's own bytes (a counter's are its digits),
           averaged over four key counts across one doubling. Memory is read once it has stopped falling.
           TYPE/SIZE is per element, less its strings; keys, numbers, scores and ids count as overhead.
  wait/    The longest round trip of a bystander, who rests half a millisecond between GETs, during an event and for
           a quarter of --seconds after it. TYPE/EVENT is on one key of a million elements, or a string of 300 MB.
  replica/ Writes per wall-clock second that a primary takes at full speed, as under speed/, while a replica of the same
           binary follows it. The lag is the primary's offset less the replica's, read every 10 ms. The replica has a
           core of its own if three are allowed, and otherwise shares the load's. More than one full sync means that it
           fell so far behind that it was dropped.

Example:
  plimsoll-bench --server plimsoll=target/release/plimsoll --server redis=redis-server \\
      --flags 'redis=--activedefrag yes' 'speed/get*' bytes";

/// Measures Redis-compatible servers side by side, and prints Markdown tables.
#[derive(Parser)]
#[command(version, after_help = METHOD)]
pub struct Options {
    /// A server binary. The first is compared with the best of the others
    #[arg(long = "server", value_name = "NAME=PATH", value_parser = named, required_unless_present = "list")]
    servers: Vec<(String, String)>,

    /// Extra flags for one server, split at spaces. A measure's own settings override them
    #[arg(long, value_name = "NAME=FLAGS", value_parser = named)]
    flags: Vec<(String, String)>,

    /// Readings of each measure from each server
    #[arg(long, value_name = "N", default_value_t = 3, value_parser = value_parser!(u32).range(1..=100))]
    pub rounds: u32,

    /// Length of a speed run. Pauses for memory to settle are in proportion
    #[arg(long, value_name = "S", default_value = "2", value_parser = seconds)]
    pub seconds: Duration,

    /// Divide key counts and memory limits by N, to check that the measures run. The figures mean little
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = value_parser!(u64).range(1..=1000))]
    pub scale_down: u64,

    /// List the chosen measures and run nothing
    #[arg(long)]
    pub list: bool,

    /// Measures to run, with * and ?: 'speed/get*', a name without its kind, or a kind [default: all]
    #[arg(value_name = "PATTERN")]
    patterns: Vec<String>,
}

fn named(text: &str) -> Result<(String, String)> {
    let (name, value) = text.split_once('=').context("expected a name, then =")?;
    ensure!(!name.is_empty() && !value.is_empty(), "expected something on both sides of =");
    Ok((name.to_owned(), value.to_owned()))
}

fn seconds(text: &str) -> Result<Duration> {
    let seconds = text.parse()?;
    ensure!((0.01..=600.0).contains(&seconds), "expected from 0.01 to 600");
    Ok(Duration::from_secs_f64(seconds))
}

impl Options {
    pub fn binaries(&self) -> Result<Vec<Binary>> {
        let mut binaries: Vec<Binary> = Vec::new();
        for (name, path) in &self.servers {
            ensure!(binaries.iter().all(|binary| binary.name != *name), "two servers are named {name}");
            binaries.push(Binary { name: name.clone(), path: path.into(), flags: Vec::new() });
        }
        for (name, flags) in &self.flags {
            let binary = binaries.iter_mut().find(|binary| binary.name == *name);
            let binary = binary.with_context(|| format!("--flags names {name}, but no --server does"))?;
            binary.flags.extend(flags.split_whitespace().map(String::from));
        }
        Ok(binaries)
    }

    /// The measures that the patterns choose, in the order of their tables.
    pub fn kinds(&self) -> Result<Vec<Kind>> {
        let mut kinds = measures::all();
        for pattern in &self.patterns {
            let chooses = |kind: &Kind| kind.measures.iter().any(|it| matches(pattern, kind.name, it.name()));
            ensure!(kinds.iter().any(chooses), "no measure matches {pattern}; see --list");
        }
        if !self.patterns.is_empty() {
            for kind in &mut kinds {
                kind.measures.retain(|it| self.patterns.iter().any(|pattern| matches(pattern, kind.name, it.name())));
            }
        }
        kinds.retain(|kind| !kind.measures.is_empty());
        Ok(kinds)
    }
}

fn matches(pattern: &str, kind: &str, name: &str) -> bool {
    let pattern = WildMatch::new(pattern);
    [kind, name, &format!("{kind}/{name}")].into_iter().any(|text| pattern.matches(text))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(arguments: &[&str]) -> Result<Options> {
        Ok(Options::try_parse_from([&["bench"], arguments].concat())?)
    }

    #[test]
    fn flags_go_to_the_named_server_alone() {
        let options = parse(&["--server", "a=x", "--server", "b=y", "--flags", "b=--hz 100"]).unwrap();
        let flags: Vec<_> = options.binaries().unwrap().into_iter().map(|binary| binary.flags).collect();
        assert_eq!(flags, [vec![], vec!["--hz", "100"]]);
    }

    #[test]
    fn patterns_choose_by_full_name_bare_name_or_wildcard() {
        let kinds = parse(&["--list", "wait/keys", "incr*", "incr"]).unwrap().kinds().unwrap();
        let names: Vec<Vec<_>> = kinds.iter().map(|kind| kind.measures.iter().map(|it| it.name()).collect()).collect();
        assert_eq!(names, [vec!["incr", "incrbyfloat"], vec!["keys"]]);
    }

    #[test]
    fn mistakes_are_refused_before_anything_runs() {
        let mistakes: [&[&str]; 7] = [
            &[],
            &["--server", "path"],
            &["--server", "a=x", "--server", "a=y"],
            &["--server", "a=x", "--flags", "b=--hz 100"],
            &["--server", "a=x", "--seconds", "nan"],
            &["--server", "a=x", "--rounds", "0"],
            &["--server", "a=x", "get", "gte"],
        ];
        for arguments in mistakes {
            assert!(
                parse(arguments).and_then(|options| options.binaries().and(options.kinds())).is_err(),
                "{arguments:?}"
            );
        }
    }
}
