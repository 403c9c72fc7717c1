//! The command line, from which `--help`, the manual pages and the shells' completions all follow.

use std::ffi::OsString;
use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};

use clap::{Arg, CommandFactory, Parser, Subcommand, ValueHint};
use clap_complete::{Generator, Shell};
use config::Settings;

use crate::{doctor, inspect};

/// A Redis-compatible server that keeps its memory in hand
///
/// Plimsoll speaks Redis's protocol, and reads its configuration, snapshots and append-only files. Any directive of
/// redis.conf can be given as --directive value, which overrides the file.
///
/// SIGTERM and SIGINT stop it, after a last snapshot if it has save points. If that cannot be written, it logs why and
/// goes on serving.
#[derive(Parser)]
#[command(
    version,
    long_about,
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
pub struct CommandLine {
    /// A file in Redis's configuration language, or - for standard input, and directives that override it
    #[arg(value_name = "CONFIGURATION", trailing_var_arg = true, allow_hyphen_values = true)]
    #[arg(value_hint = ValueHint::FilePath)]
    pub words: Vec<OsString>,

    /// Write manual pages, and completions for bash, fish and zsh, under a directory such as ~/.local/share
    #[arg(long, value_name = "DIRECTORY", value_hint = ValueHint::DirPath, exclusive = true)]
    pub write_help: Option<PathBuf>,

    /// Print the version
    #[arg(short, long, action = clap::ArgAction::Version)]
    version: (),

    #[command(subcommand)]
    pub tool: Option<Tool>,
}

#[derive(Subcommand)]
pub enum Tool {
    /// Say what is wrong with the memory of a Plimsoll, Redis or Valkey, and what mends it
    #[command(override_usage = "plimsoll doctor [URL] [OPTIONS]")]
    Doctor(doctor::Options),
    /// List the big keys, prefixes and TTLs in an RDB file
    #[command(override_usage = "plimsoll inspect <FILE> [OPTIONS]")]
    Inspect(inspect::Options),
}

/// Where each shell looks for completions, under a `share` directory.
const COMPLETIONS: [(Shell, &str, &str); 3] = [
    (Shell::Bash, "bash-completion/completions", "plimsoll"),
    (Shell::Fish, "fish/vendor_completions.d", "plimsoll.fish"),
    (Shell::Zsh, "zsh/vendor-completions", "_plimsoll"),
];

pub fn write_help(share: &Path) -> io::Result<()> {
    let directory = |name| {
        let path = share.join(name);
        fs::create_dir_all(&path).map(|()| path)
    };
    clap_mangen::generate_to(CommandLine::command(), directory("man/man1")?)?;

    // The parser passes directives on unread, so only the shells are told of them.
    let directives = Settings::default().get(&[b"*"]).into_iter().map(|(name, _)| Arg::new(&name).long(name));
    let mut command = CommandLine::command().bin_name("plimsoll").args(directives);
    command.build();
    for (shell, place, name) in COMPLETIONS {
        shell.try_generate(&command, &mut File::create(directory(place)?.join(name))?)?;
    }
    Ok(())
}
