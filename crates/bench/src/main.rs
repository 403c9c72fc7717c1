//! Measures Redis-compatible servers side by side, knowing them only by their command line and protocol. Linux only.
//!
//! Every reading comes from a newly started server, on loopback, pinned to one core while the load runs on another.
//! Only the speed measures of one type and size of collection share a server, so that it is filled once.
//! Servers take each round in turn, so that a slow minute on the machine falls on all of them, and a figure is the
//! median of its rounds. An error reply gives a failure, never a figure.
//!
//! - **Speed** is commands per second of the server's own CPU clock. Unlike a wall-clock rate it charges for helper
//!   threads, and depends little on whether the load keeps the server busy.
//! - **Bytes per item** is the growth of resident memory as the kernel counts it, averaged across one doubling of
//!   the key count so that no table is caught at its best or worst.
//! - **Longest wait** is the slowest of a bystander's paced `GET`s while the server does something big.
//!
//! To add a measure, add a line to a table in [`measures`]. [`template`] has the syntax of its requests.

mod audience;
mod cli;
mod client;
mod load;
mod machine;
mod measures;
mod replies;
mod report;
mod server;
mod template;
mod tls;

use std::io::{Write, stdout};
use std::process::ExitCode;

use anyhow::{Context, Result};
use clap::Parser;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use cli::Options;
use machine::Cores;
use measures::{Kept, Kind, Measure, Trial};
use report::{Reading, Row};
use server::{Binary, Server, Settings};

fn main() -> ExitCode {
    let mut arguments = std::env::args_os().skip(1);
    let outcome = match arguments.next() {
        Some(first) if first == server::LAUNCH => server::become_server(arguments).map(|()| ExitCode::SUCCESS),
        Some(first) if first == "soak" => measures::soak::run(arguments),
        _ => run(&Options::parse()),
    };
    outcome.unwrap_or_else(|error| {
        eprintln!("error: {error:#}");
        ExitCode::from(2)
    })
}

fn run(options: &Options) -> Result<ExitCode> {
    let kinds = options.kinds()?;
    if options.list {
        list(&kinds)?;
        return Ok(ExitCode::SUCCESS);
    }
    let binaries = options.binaries()?;
    let files = getrlimit(Resource::Nofile);
    setrlimit(Resource::Nofile, Rlimit { current: files.maximum, ..files })?;
    let cores = Cores::allowed()?;
    write!(stdout(), "{}", heading(options, &binaries, &cores)?)?;

    let names: Vec<&str> = binaries.iter().map(|binary| binary.name.as_str()).collect();
    let kept: Vec<Kept> = binaries.iter().map(|_| Kept::default()).collect();
    let mut failed = false;
    for kind in &kinds {
        let mut rows = Vec::new();
        for measure in &kind.measures {
            eprintln!("measuring {}/{}", kind.name, measure.name());
            rows.push(take_rounds(measure.as_ref(), options, &binaries, &kept, &cores));
        }
        failed |= rows.iter().any(|row| row.outcomes.iter().any(Result::is_err));
        write!(stdout(), "\n{}", report::section(&kind.layout, &names, &rows))?;
    }
    Ok(if failed { ExitCode::FAILURE } else { ExitCode::SUCCESS })
}

fn list(kinds: &[Kind]) -> Result<()> {
    for kind in kinds {
        for measure in &kind.measures {
            writeln!(stdout(), "{:<48} {}", format!("{}/{}", kind.name, measure.name()), measure.describe())?;
        }
    }
    Ok(())
}

/// What a reader needs to repeat the run. Starting each server for its version also finds a wrong path early.
fn heading(options: &Options, binaries: &[Binary], cores: &Cores) -> Result<String> {
    let mut text = format!("- Machine: {}\n", machine::describe(cores));
    for binary in binaries {
        let version = Server::start(binary, &Settings::default(), cores).and_then(|server| server.version());
        text += &format!("- {}: {}", binary.name, version.with_context(|| binary.name.clone())?);
        if !binary.flags.is_empty() {
            text += &format!(", with `{}`", binary.flags.join(" "));
        }
        text.push('\n');
    }
    text += &format!("- Rounds: {}, of {} s. Figures are medians", options.rounds, options.seconds.as_secs_f64());
    text += "; several in a cell are in the servers' order.\n";
    if options.scale_down > 1 {
        text += &format!("- Scaled down {} times: these figures are not for quoting.\n", options.scale_down);
    }
    if cfg!(debug_assertions) {
        text += "- The load generator is a debug build: these figures are not for quoting.\n";
    }
    Ok(text)
}

/// A server that fails one round has failed the measure, and sits out the rest.
fn take_rounds(measure: &dyn Measure, options: &Options, binaries: &[Binary], kept: &[Kept], cores: &Cores) -> Row {
    let mut outcomes: Vec<Result<Vec<Reading>, String>> = vec![Ok(Vec::new()); binaries.len()];
    for round in 0..options.rounds as usize {
        // Each round starts with the next server, so that none always goes first.
        for turn in (0..binaries.len()).map(|turn| (turn + round) % binaries.len()) {
            let Ok(readings) = &mut outcomes[turn] else { continue };
            let trial = Trial {
                binary: &binaries[turn],
                cores,
                time: options.seconds,
                scale_down: options.scale_down,
                kept: &kept[turn],
            };
            match measure.take(&trial) {
                Ok(reading) => readings.push(reading),
                Err(error) => outcomes[turn] = Err(format!("{error:#}")),
            }
        }
    }
    let outcomes = outcomes.into_iter().map(|outcome| outcome.map(|rounds| Reading::median(&rounds))).collect();
    Row { name: measure.name().to_owned(), outcomes }
}
