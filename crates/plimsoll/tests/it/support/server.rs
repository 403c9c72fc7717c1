//! A server process that lasts as long as a test needs it.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::thread;

use rustix::process::{Pid, Signal, kill_process};
use tempfile::TempDir;

use super::real_redis::valkey_server;
use super::wait::{PATIENCE, poll};
use super::{Client, Port, Value, redis_program, spawn, wait_until, words};

pub const PLIMSOLL: &str = env!("CARGO_BIN_EXE_plimsoll");
const LOG: &str = "output.log";

/// Whose server it is.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Make {
    Plimsoll,
    Redis,
    Valkey,
}

impl Make {
    /// With the flags that `line` spells. Plimsoll has two workers on any machine, unless they say otherwise.
    #[track_caller]
    pub fn start(self, line: &str) -> Server {
        self.try_start(line).unwrap_or_else(|log| panic!("{self:?} {line} exited without serving:\n{log}"))
    }

    pub fn try_start(self, line: &str) -> Result<Server, String> {
        let (program, own_flags) = match self {
            Self::Plimsoll => (PathBuf::from(PLIMSOLL), "--threads 2"),
            Self::Redis => (redis_program("redis-server"), ""),
            Self::Valkey => (valkey_server(), ""),
        };
        Server::try_start(&program, &own_flags.split_whitespace().chain(line.split_whitespace()).collect::<Vec<_>>())
    }
}

/// A server on loopback that saves nothing and works in a temporary directory. Dropping it kills it, and a failing
/// test prints the end of its log.
#[derive(Debug)]
pub struct Server {
    process: Child,
    command: Command,
    port: Port,
    dir: TempDir,
}

impl Server {
    #[track_caller]
    pub fn plimsoll(flags: &[&str]) -> Self {
        Self::start(Path::new(PLIMSOLL), flags)
    }

    /// Plimsoll with the flags that `line` spells.
    #[track_caller]
    pub fn with(line: &str) -> Self {
        Make::Plimsoll.start(line)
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
        if !server.comes_to_serve() {
            return Err(server.log());
        }
        Ok(server)
    }

    fn comes_to_serve(&mut self) -> bool {
        let serves = poll(PATIENCE, || match self.process.try_wait().unwrap() {
            Some(_) => Some(false),
            None => self.answers().then_some(true),
        });
        serves.expect("the server either serves or exits")
    }

    /// `kill -9`, unless it has ended already.
    pub fn kill(&mut self) {
        // Both fail only if the process is already gone.
        let _ = self.process.kill();
        let _ = self.process.wait();
    }

    /// Kills it, and starts it again with the same port, directory and flags, and a new log.
    #[track_caller]
    pub fn restart(&mut self) {
        self.kill();
        let log = File::create(self.dir().join(LOG)).unwrap();
        self.process = spawn(&mut self.command, log);
        assert!(self.comes_to_serve(), "the server did not start again");
    }

    /// How it will be started next.
    pub fn command(&mut self) -> &mut Command {
        &mut self.command
    }

    pub fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.process), signal).unwrap();
    }

    /// Stops the process while `act` runs.
    pub fn while_frozen<T>(&self, act: impl FnOnce() -> T) -> T {
        self.signal(Signal::STOP);
        wait_until("every thread has stopped", || {
            let threads = fs::read_dir(format!("/proc/{}/task", self.pid())).unwrap();
            let mut states = threads.flat_map(|thread| fs::read_to_string(thread?.path().join("status")));
            states.all(|status| status.contains("(stopped)"))
        });
        let outcome = act();
        self.signal(Signal::CONT);
        outcome
    }

    /// Waits until a field of `INFO` has this value.
    #[track_caller]
    pub fn await_info(&self, field: &str, value: &str) {
        let mut client = self.client();
        let has_it = poll(PATIENCE, || (client.info(field).as_deref() == Some(value)).then_some(())).is_some();
        assert!(has_it, "{field} stays at {:?}, and not {value:?}", client.info(field));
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
        Self { process: spawn(&mut command, log), command, port, dir }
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
        bytes_after(label, &fs::read_to_string(format!("/proc/{}/status", self.pid())).unwrap())
    }

    /// The sum of one field of `smaps` over the mappings of the server's own program.
    pub fn program_bytes(&self, label: &str) -> u64 {
        let program = fs::read_link(format!("/proc/{}/exe", self.pid())).unwrap();
        let smaps = fs::read_to_string(format!("/proc/{}/smaps", self.pid())).unwrap();
        smaps.split(program.to_str().unwrap()).skip(1).map(|mapping| bytes_after(label, mapping)).sum()
    }

    #[track_caller]
    pub fn wait_for_exit(&mut self) -> ExitStatus {
        poll(PATIENCE, || self.process.try_wait().unwrap()).expect("the server exits")
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.kill();
        if thread::panicking() {
            let log = self.log();
            let lines: Vec<_> = log.lines().collect();
            eprintln!("The log of port {} ends:\n{}", self.port(), lines[lines.len().saturating_sub(8)..].join("\n"));
        }
    }
}

/// Reads a size in a file of `/proc`.
fn bytes_after(label: &str, text: &str) -> u64 {
    let field = text.lines().find_map(|line| line.strip_prefix(label)).expect("the server is running");
    field.trim_end_matches("kB").trim().parse::<u64>().unwrap() * 1024
}
