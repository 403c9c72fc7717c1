//! Running other programs, and installing them on first use.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus};
use std::sync::{Mutex, MutexGuard, PoisonError};

use tempfile::NamedTempFile;

use super::wait::{PATIENCE, poll};

/// A child that is being spawned holds copies of all our sockets, so it could keep a probed port busy.
pub(super) fn hold_off_spawning() -> MutexGuard<'static, ()> {
    static SPAWNING: Mutex<()> = Mutex::new(());
    SPAWNING.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Starts a program with its standard output and standard error going to `output`.
#[track_caller]
pub fn spawn(command: &mut Command, output: File) -> Child {
    let _alone = hold_off_spawning();
    match command.stdout(output.try_clone().unwrap()).stderr(output).spawn() {
        Ok(child) => child,
        Err(error) => panic!("the tests need {:?}, and cannot run it: {error}", command.get_program()),
    }
}

/// Runs a program to its end, and gives all that it printed.
#[track_caller]
pub fn run(command: &mut Command) -> (ExitStatus, String) {
    let output = NamedTempFile::new().unwrap();
    let mut child = spawn(command, output.reopen().unwrap());
    // An installer may have much to download.
    if poll(5 * PATIENCE, || child.try_wait().unwrap()).is_none() {
        child.kill().unwrap();
    }
    (child.wait().unwrap(), String::from_utf8_lossy(&fs::read(output.path()).unwrap()).into_owned())
}

/// The same for a program that must succeed.
#[track_caller]
pub fn output_of(command: &mut Command) -> String {
    let (status, output) = run(command);
    assert!(status.success(), "{command:?} ended with {status}:\n{output}");
    output
}

/// A directory that `install` has filled, once for each target directory and `name`.
pub fn installed(name: &str, install: impl FnOnce(&Path)) -> PathBuf {
    let home = Path::new(env!("CARGO_TARGET_TMPDIR")).join(name);
    fs::create_dir_all(&home).unwrap();
    let lock = File::create(home.join("lock")).unwrap();
    lock.lock().unwrap();
    // The marker is written last, so an interrupted installation is done again.
    let (prefix, marker) = (home.join("prefix"), home.join("prefix/installed"));
    if !marker.exists() {
        if prefix.exists() {
            fs::remove_dir_all(&prefix).unwrap();
        }
        install(&prefix);
        File::create(marker).unwrap();
    }
    prefix
}
