//! A program that works beside a test.

use std::fs;
use std::process::{Child, Command, Stdio};
use std::thread;

use tempfile::NamedTempFile;

use super::{spawn, wait_until};

/// A program that runs until it is dropped. A failing test prints its output.
pub struct Background {
    process: Child,
    output: NamedTempFile,
}

impl Background {
    #[track_caller]
    pub fn start(command: &mut Command) -> Self {
        let output = NamedTempFile::new().unwrap();
        Self { process: spawn(command.stdin(Stdio::null()), output.reopen().unwrap()), output }
    }

    pub fn output(&self) -> String {
        String::from_utf8_lossy(&fs::read(&self.output).unwrap_or_default()).into_owned()
    }

    #[track_caller]
    pub fn wait_for(&self, text: &str) {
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
