//! A server process that lasts as long as a test needs it.

use std::fs::{self, File};
use std::path::Path;
use std::process::{Child, Command, ExitStatus, Stdio};
use std::thread;

use tempfile::TempDir;

use super::wait::{PATIENCE, poll};
use super::{Client, Port, Value, redis_program, spawn, words};

pub const PLIMSOLL: &str = env!("CARGO_BIN_EXE_plimsoll");
const LOG: &str = "output.log";

/// A server on loopback that saves nothing and works in a temporary directory. Dropping it kills it, and a failing
/// test prints the end of its log.
#[derive(Debug)]
pub struct Server {
    process: Child,
    port: Port,
    dir: TempDir,
}

impl Server {
    #[track_caller]
    pub fn plimsoll(flags: &[&str]) -> Self {
        Self::start(Path::new(PLIMSOLL), flags)
    }

    /// Plimsoll with the flags that `line` spells. It has two workers on any machine, unless they say otherwise.
    #[track_caller]
    pub fn with(line: &str) -> Self {
        Self::plimsoll(&["--threads", "2"].into_iter().chain(line.split_whitespace()).collect::<Vec<_>>())
    }

    #[track_caller]
    pub fn redis(flags: &[&str]) -> Self {
        Self::start(&redis_program("redis-server"), flags)
    }

    #[track_caller]
    fn start(program: &Path, flags: &[&str]) -> Self {
        match Self::try_start(program, flags) {
            Ok(server) => server,
            Err(log) => panic!("{} {flags:?} exited without serving:\n{log}", program.display()),
        }
    }

    /// Waits until `program` answers, or gives its log if it exits first. `flags` may begin with a configuration file.
    pub fn try_start(program: &Path, flags: &[&str]) -> Result<Self, String> {
        let mut server = Self::spawn(program, flags);
        let serves = poll(PATIENCE, || match server.process.try_wait().unwrap() {
            Some(_) => Some(false),
            None => server.answers().then_some(true),
        });
        if serves.expect("the server either serves or exits") { Ok(server) } else { Err(server.log()) }
    }

    fn spawn(program: &Path, flags: &[&str]) -> Self {
        let (config_file, flags) =
            flags.split_at(flags.first().map_or(0, |first| usize::from(!first.starts_with('-'))));
        let dir = TempDir::new().unwrap();
        let log = File::create(dir.path().join(LOG)).unwrap();
        let port = Port::claim();
        let mut command = Command::new(program);
        command
            .args(config_file)
            .args(["--port", &port.number.to_string(), "--bind", "127.0.0.1", "--dir"])
            .arg(dir.path())
            .args(["--save", ""])
            .args(flags)
            .current_dir(dir.path())
            .stdin(Stdio::null());
        Self { process: spawn(&mut command, log), port, dir }
    }

    /// Any reply but `LOADING` will do, since the server may want a password.
    fn answers(&self) -> bool {
        Client::tcp(self.port())
            .and_then(|mut client| client.send([words("PING")]).and_then(|_| client.try_read()))
            .is_ok_and(|reply| reply.is_some_and(|it| !matches!(it, Value::Error(text) if text.starts_with("LOADING"))))
    }

    #[track_caller]
    pub fn client(&self) -> Client {
        Client::tcp(self.port()).expect("the server accepts a connection")
    }

    pub fn port(&self) -> u16 {
        self.port.number
    }

    pub fn pid(&self) -> u32 {
        self.process.id()
    }

    /// The working directory, which relative paths in flags start from.
    pub fn dir(&self) -> &Path {
        self.dir.path()
    }

    /// All that the server has written to its standard output and standard error.
    pub fn log(&self) -> String {
        String::from_utf8_lossy(&fs::read(self.dir().join(LOG)).unwrap_or_default()).into_owned()
    }

    /// Resident memory in bytes, by the kernel's count.
    pub fn rss(&self) -> u64 {
        self.status_bytes("VmRSS:")
    }

    /// The most that [`Self::rss`] has ever been.
    pub fn peak_rss(&self) -> u64 {
        self.status_bytes("VmHWM:")
    }

    /// Requires that resident memory has never been more than `allowance` above `before`.
    #[track_caller]
    pub fn assert_growth_within(&self, before: u64, allowance: u64) {
        let growth = self.peak_rss().saturating_sub(before);
        assert!(growth <= allowance, "resident memory grew by {growth} bytes, and {allowance} are allowed");
    }

    /// How many lines of the log hold `text`.
    pub fn logged(&self, text: &str) -> usize {
        self.log().lines().filter(|line| line.contains(text)).count()
    }

    fn status_bytes(&self, label: &str) -> u64 {
        let status = fs::read_to_string(format!("/proc/{}/status", self.pid())).unwrap();
        let field = status.lines().find_map(|line| line.strip_prefix(label)).expect("the server is running");
        field.trim_end_matches("kB").trim().parse::<u64>().unwrap() * 1024
    }

    #[track_caller]
    pub fn wait_for_exit(&mut self) -> ExitStatus {
        poll(PATIENCE, || self.process.try_wait().unwrap()).expect("the server exits")
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        // Both fail only if the process is already gone.
        let _ = self.process.kill();
        let _ = self.process.wait();
        if thread::panicking() {
            let log = self.log();
            let lines: Vec<_> = log.lines().collect();
            eprintln!("The log of port {} ends:\n{}", self.port(), lines[lines.len().saturating_sub(8)..].join("\n"));
        }
    }
}
