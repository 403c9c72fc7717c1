//! The command line.

mod doctor;
mod inspect;
mod log;
mod output;
mod system;

use std::ffi::OsString;
use std::path::PathBuf;
use std::process::ExitCode;
use std::{env, fs, io};

use clap::{Parser, Subcommand};
use config::{Settings, Supervised};
use server::{Hooks, Server};
use tracing::{error, warn};

/// A Redis-compatible server that keeps its memory in hand.
#[derive(Parser)]
#[command(
    version,
    disable_version_flag = true,
    disable_help_subcommand = true,
    args_conflicts_with_subcommands = true,
    override_usage = "plimsoll [redis.conf | -] [--directive value...]
       plimsoll doctor [URL] [OPTIONS]
       plimsoll inspect <FILE> [OPTIONS]",
    after_help = "Examples:
  plimsoll --maxmemory 1gb --maxmemory-policy allkeys-lru
  plimsoll /etc/redis/redis.conf --port 7000 --threads 4
  plimsoll doctor redis://localhost:6379
  plimsoll inspect dump.rdb"
)]
struct CommandLine {
    /// A file in Redis's configuration language, or - for standard input, and directives that override it
    #[arg(value_name = "CONFIGURATION", trailing_var_arg = true, allow_hyphen_values = true)]
    words: Vec<OsString>,

    /// Print the version
    #[arg(short, long, action = clap::ArgAction::Version)]
    version: (),

    #[command(subcommand)]
    tool: Option<Tool>,
}

#[derive(Subcommand)]
enum Tool {
    /// Say what is wrong with the memory of a Plimsoll, Redis or Valkey, and what mends it
    #[command(override_usage = "plimsoll doctor [URL] [OPTIONS]")]
    Doctor(doctor::Options),
    /// List the big keys, prefixes and TTLs in an RDB file
    #[command(override_usage = "plimsoll inspect <FILE> [OPTIONS]")]
    Inspect(inspect::Options),
}

#[derive(Debug, thiserror::Error)]
enum Failure {
    #[error(transparent)]
    Configuration(#[from] config::LoadError),
    #[error(transparent)]
    Start(#[from] server::StartError),
    #[error("cannot use {}: {cause}", path.display())]
    Path { path: PathBuf, cause: io::Error },
    #[error(transparent)]
    Inspection(#[from] inspect::Failure),
    #[error(transparent)]
    System(#[from] io::Error),
}

fn main() -> ExitCode {
    // A panic may leave a shard half changed, so it ends the process before unwinding could unlock that shard.
    let report = std::panic::take_hook();
    std::panic::set_hook(Box::new(move |panic| {
        report(panic);
        std::process::abort();
    }));
    let line = match CommandLine::try_parse() {
        Ok(line) => line,
        Err(error) if error.use_stderr() && env::args_os().nth(1).is_some_and(|word| word == "doctor") => {
            return doctor::refuse(&error);
        }
        Err(error) => error.exit(),
    };
    let outcome = match line.tool {
        Some(Tool::Doctor(options)) => return doctor::run(options),
        Some(Tool::Inspect(options)) => inspect::run(&options).map_err(Failure::from),
        None => config::load(&line.words).map_err(Failure::from).and_then(run),
    };
    match outcome {
        Ok(()) => ExitCode::SUCCESS,
        Err(failure) => {
            eprintln!("plimsoll: {failure}");
            ExitCode::FAILURE
        }
    }
}

fn run(settings: Settings) -> Result<(), Failure> {
    let at = |path: &PathBuf| {
        let path = path.clone();
        move |cause| Failure::Path { path, cause }
    };
    env::set_current_dir(&settings.dir).map_err(at(&settings.dir))?;
    if let Some(path) = &settings.logfile {
        log::open(path).map_err(at(path))?;
    }
    let is_supervised = settings.supervised != Supervised::No && env::var_os("NOTIFY_SOCKET").is_some();
    if settings.daemonize && !is_supervised {
        system::daemonize()?;
    }
    log::start(&settings);

    let (pidfile, has_logfile) = (settings.pidfile.clone(), settings.logfile.is_some());
    let hooks = Hooks {
        set_log_level: log::set_level,
        purge_allocator: system::purge_allocator,
        release_code: system::release_code,
    };
    let server = Server::start(settings, hooks).inspect_err(|failure| {
        if has_logfile {
            error!("Cannot start: {failure}");
        }
    })?;
    // As in Redis, a pid file that cannot be written does not stop the server: the stock files name one in /var/run.
    let pidfile = pidfile.filter(|path| {
        let written = fs::write(path, format!("{}\n", std::process::id()));
        written.inspect_err(|cause| warn!("Cannot write {}: {cause}", path.display())).is_ok()
    });
    let on_ready = || if is_supervised { sd_notify::notify(false, &[sd_notify::NotifyState::Ready]) } else { Ok(()) };
    let served = server.serve(on_ready).map_err(Failure::from);
    served.and(pidfile.map_or(Ok(()), |path| fs::remove_file(&path).map_err(at(&path))))
}
