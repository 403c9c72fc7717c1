//! The program: the server, or one of its tools.

mod cli;
mod doctor;
mod inspect;
mod log;
mod output;
mod serve;
mod system;

use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::{env, io};

use clap::Parser;

use self::cli::{CommandLine, Tool};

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

impl Failure {
    fn at(path: &Path) -> impl FnOnce(io::Error) -> Failure {
        |cause| Failure::Path { path: path.into(), cause }
    }
}

fn main() -> ExitCode {
    system::map_code_sparingly();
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
    let outcome = match (line.tool, line.write_help) {
        (Some(Tool::Doctor(options)), _) => return doctor::run(options),
        (Some(Tool::Inspect(options)), _) => inspect::run(&options).map_err(Failure::from),
        (None, Some(share)) => cli::write_help(&share).map_err(Failure::at(&share)),
        (None, None) => config::load(&line.words).map_err(Failure::from).and_then(serve::run),
    };
    match outcome {
        Ok(()) => ExitCode::SUCCESS,
        Err(failure) => {
            eprintln!("plimsoll: {failure}");
            ExitCode::FAILURE
        }
    }
}
