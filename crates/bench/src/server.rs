//! Starts a server binary, reads its CPU time and memory from the kernel, and makes sure that it ends.

use std::ffi::OsString;
use std::fs::{self, File};
use std::net::{Ipv4Addr, TcpListener};
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use nix::time::clock_getcpuclockid;
use nix::unistd::Pid;
use rustix::process::{Signal, set_parent_process_death_signal};
use tempfile::TempDir;

use crate::client::{Client, field};
use crate::load::Address;
use crate::machine::{Cores, pin};
use crate::tls::Endpoint;

/// The first argument that makes this program [`become_server`].
pub const LAUNCH: &str = "--become-server";

const START_TIMEOUT: Duration = Duration::from_secs(10);
const LOG: &str = "log";
const SOCKET: &str = "socket";

/// A server to be measured, as the command line names it.
#[derive(Clone, Debug, PartialEq)]
pub struct Binary {
    pub name: String,
    pub path: PathBuf,
    pub flags: Vec<String>,
}

/// How the load reaches a server. Setting it up is always done over plain TCP.
#[derive(Clone, Copy, Default)]
pub enum Transport {
    #[default]
    Tcp,
    UnixSocket,
    Tls,
}

/// What a measure needs of a server.
#[derive(Default)]
pub struct Settings {
    /// `maxmemory` and `maxmemory-policy`.
    pub cache: Option<(u64, &'static str)>,
    pub transport: Transport,
    /// Run this many threads, with neither server nor load pinned.
    pub workers: Option<u32>,
    /// Follow the server on this port.
    pub replica_of: Option<u16>,
}

/// Replaces this process with a server that the kernel kills when its parent ends.
///
/// No destructor runs after a signal or an aborting panic. Asking the kernel has to happen in the child, and a
/// detour through this program does it without the `unsafe` of `pre_exec`.
pub fn become_server(mut arguments: impl Iterator<Item = OsString>) -> Result<()> {
    set_parent_process_death_signal(Some(Signal::KILL))?;
    let parent = arguments.next().context("no parent given")?;
    ensure!(parent == *std::os::unix::process::parent_id().to_string(), "the parent has already ended");
    let program = arguments.next().context("no server given")?;
    Err(Command::new(&program).args(arguments).exec()).with_context(|| format!("running {}", program.display()))
}

/// A running server, killed when dropped.
pub struct Server {
    child: Child,
    port: u16,
    address: Address,
    directory: TempDir,
}

impl Server {
    /// Starts `binary` on the server's core and moves the calling thread to the load's.
    pub fn start(binary: &Binary, settings: &Settings, cores: &Cores) -> Result<Server> {
        let directory = tempfile::Builder::new().prefix("plimsoll-bench-").tempdir()?;
        let log = File::create(directory.path().join(LOG))?;
        let mut command = Command::new("/proc/self/exe");
        command.arg(LAUNCH).arg(std::process::id().to_string()).arg(&binary.path).args(&binary.flags);
        command.stdin(Stdio::null()).stdout(log.try_clone()?).stderr(log);
        if let Some((limit, policy)) = settings.cache {
            command.args(["--maxmemory", &limit.to_string(), "--maxmemory-policy", policy]);
        }
        if let Some(port) = settings.replica_of {
            command.args(["--replicaof", "127.0.0.1", &port.to_string()]);
        }
        let (server_cores, load_cores) = match settings.workers {
            Some(workers) => {
                command.arg(threads_flag(binary, cores)?).arg(workers.to_string());
                (cores.all(), cores.all())
            }
            None if settings.replica_of.is_some() => (cores.for_replica(), cores.for_load()),
            None => (cores.for_server(), cores.for_load()),
        };
        let [port, tls_port] = free_ports()?;
        let address = match settings.transport {
            Transport::Tcp => Address::Loopback(port),
            Transport::UnixSocket => {
                let path = directory.path().join(SOCKET);
                command.arg("--unixsocket").arg(&path);
                Address::Unix(path)
            }
            Transport::Tls => Address::Tls(Endpoint::set_up(&mut command, tls_port, directory.path())?),
        };
        command.args(["--port", &port.to_string(), "--bind", "127.0.0.1", "--dir"]).arg(directory.path());
        command.args(["--save", ""]);

        // The child inherits the pin, so a server that counts its cores at start-up sees the right number.
        pin(server_cores)?;
        let mut server = Server { child: command.spawn().context("starting the server")?, port, address, directory };
        pin(load_cores)?;
        server.wait_until_ready()?;
        Ok(server)
    }

    fn wait_until_ready(&mut self) -> Result<()> {
        let deadline = Instant::now() + START_TIMEOUT;
        loop {
            if let Some(status) = self.child.try_wait()? {
                let log = fs::read_to_string(self.directory.path().join(LOG)).unwrap_or_default();
                let lines: Vec<&str> = log.lines().map(str::trim).filter(|line| !line.is_empty()).collect();
                bail!("the server ended at start-up ({status}): {}", lines[lines.len().saturating_sub(2)..].join(" "));
            }
            if let Ok(mut client) = self.client() {
                // The port was free a moment ago, but nothing may be written to a stranger that has taken it since.
                // This also catches a wrapper that forks, whose CPU time and memory would not be the server's.
                let answered_by = client.info_number("process_id")?;
                ensure!(answered_by == u64::from(self.child.id()), "another process answers on the server's port");
                return Ok(());
            }
            ensure!(Instant::now() < deadline, "the server did not start listening");
            sleep(Duration::from_micros(250));
        }
    }

    pub fn client(&self) -> Result<Client> {
        Client::connect(self.port)
    }

    pub fn port(&self) -> u16 {
        self.port
    }

    pub fn tcp(&self) -> Address {
        Address::Loopback(self.port)
    }

    /// Where the load connects, by the transport that was asked for.
    pub fn address(&self) -> &Address {
        &self.address
    }

    /// User and system time of all the server's threads, ended ones too, from its CPU clock.
    pub fn cpu_time(&self) -> Result<Duration> {
        let clock = clock_getcpuclockid(Pid::from_raw(self.child.id().try_into()?));
        Ok(clock.and_then(|clock| clock.now()).context("reading the server's CPU clock")?.into())
    }

    /// Counted from the page tables, because the figure in `status` may lag.
    pub fn resident_bytes(&self) -> Result<u64> {
        self.proc_bytes("smaps_rollup", "Rss")
    }

    /// The resident bytes that are not the program's files.
    pub fn anonymous_bytes(&self) -> Result<u64> {
        self.proc_bytes("smaps_rollup", "Anonymous")
    }

    pub fn peak_resident_bytes(&self) -> Result<u64> {
        self.proc_bytes("status", "VmHWM")
    }

    fn proc_bytes(&self, file: &str, name: &str) -> Result<u64> {
        let text =
            fs::read_to_string(format!("/proc/{}/{file}", self.child.id())).context("reading the server's memory")?;
        let kibibytes = field(&text, name).and_then(|value| value.strip_suffix(" kB")?.parse::<u64>().ok());
        Ok(kibibytes.with_context(|| format!("the server's {file} has no {name}"))? * 1024)
    }

    pub fn version(&self) -> Result<String> {
        version(&self.client()?.call("INFO server")?).context("INFO has no version")
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        // These fail only if the server has already ended.
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

/// Both are held at once, so that they differ.
fn free_ports() -> Result<[u16; 2]> {
    let bind = || TcpListener::bind((Ipv4Addr::LOCALHOST, 0));
    let (first, second) = (bind()?, bind()?);
    Ok([first.local_addr()?.port(), second.local_addr()?.port()])
}

/// Servers name their thread count differently and refuse a name that they do not know, so ask one first.
fn threads_flag(binary: &Binary, cores: &Cores) -> Result<&'static str> {
    let server = Server::start(binary, &Settings::default(), cores)?;
    let has_threads = server.client()?.call("CONFIG GET threads")?.contains("threads");
    Ok(if has_threads { "--threads" } else { "--io-threads" })
}

/// Other servers report the Redis that they imitate as `redis_version`, and their own version beside it.
fn version(info: &str) -> Option<String> {
    let versions = || info.lines().filter_map(|line| line.trim_end().split_once("_version:"));
    let own = versions().find(|(product, _)| !["redis", "gcc"].contains(product));
    let (product, number) = own.or_else(|| versions().find(|(product, _)| *product == "redis"))?;
    Some(format!("{product} {number}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_servers_own_version_is_preferred_to_the_one_it_imitates() {
        let redis = "redis_version:7.2.4\r\ngcc_version:14.3.0\r\n";
        assert_eq!(version(redis).unwrap(), "redis 7.2.4");
        assert_eq!(version(&format!("{redis}valkey_version:9.1.0\r\n")).unwrap(), "valkey 9.1.0");
        assert_eq!(version("gcc_version:14.3.0\r\n"), None);
    }
}
