//! Software that was written for Redis, unchanged, against Plimsoll. Each program is installed on first use.

mod applications;
mod exporter;
mod redis_crate;
mod tools;

use std::fs;
use std::process::{Child, Command, Stdio};
use std::thread;

use tempfile::NamedTempFile;

use crate::support::{spawn, wait_until};

/// A program that runs until it is dropped. A failing test prints its output.
struct Background {
    process: Child,
    output: NamedTempFile,
}

impl Background {
    #[track_caller]
    fn start(command: &mut Command) -> Self {
        let output = NamedTempFile::new().unwrap();
        Self { process: spawn(command.stdin(Stdio::null()), output.reopen().unwrap()), output }
    }

    fn output(&self) -> String {
        String::from_utf8_lossy(&fs::read(&self.output).unwrap_or_default()).into_owned()
    }

    #[track_caller]
    fn wait_for(&self, text: &str) {
        wait_until(&format!("{text:?} is printed"), || self.output().contains(text));
    }
}

impl Drop for Background {
    fn drop(&mut self) {
        // Both fail only if the process is already gone.
        let _ = self.process.kill();
        let _ = self.process.wait();
        if thread::panicking() {
            eprintln!("The program printed:\n{}", self.output());
        }
    }
}
