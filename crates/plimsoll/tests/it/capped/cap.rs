//! A server that may have only so much memory.

use std::fs;
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use tempfile::{NamedTempFile, TempDir};

use crate::support::{Client, MB, PLIMSOLL, Server, Value};

pub const CAP: u64 = 256 * MB;

/// A memory cgroup of the test's own, inside the one that the test is in.
struct Cgroup(PathBuf);

impl Cgroup {
    fn make() -> io::Result<Cgroup> {
        let membership = fs::read_to_string("/proc/self/cgroup")?;
        let path_after = |marker| membership.lines().find_map(|line| Some(line.split_once(marker)?.1));
        let (mount, own, limit, swap) = match (path_after(":memory:/"), path_after("0::/")) {
            (Some(own), _) => ("/sys/fs/cgroup/memory", own, "memory.limit_in_bytes", "memory.swappiness"),
            (_, Some(own)) => ("/sys/fs/cgroup", own, "memory.max", "memory.swap.max"),
            _ => return Err(io::Error::other("there is no memory controller")),
        };
        let cgroup = Cgroup(TempDir::with_prefix_in("plimsoll-test-", Path::new(mount).join(own))?.keep());
        let set = |name, value: u64| {
            fs::File::options().write(true).open(cgroup.0.join(name))?.write_all(value.to_string().as_bytes())
        };
        set(limit, CAP)?;
        // A kernel that does not count swap has no such file.
        _ = set(swap, 0);
        Ok(cgroup)
    }
}

impl Drop for Cgroup {
    fn drop(&mut self) {
        if let Err(error) = fs::remove_dir(&self.0) {
            eprintln!("{} stays: {error}", self.0.display());
        }
    }
}

/// The fields are dropped in this order, as a cgroup must be empty to be removed.
pub struct Capped {
    pub server: Server,
    _cgroup: Option<Cgroup>,
}

/// Plimsoll, started by a shell once that has run `first`.
pub fn after_shell_command(first: &str, flags: &str) -> Server {
    let script = NamedTempFile::new().unwrap();
    fs::write(&script, format!("{first} && exec '{PLIMSOLL}' --threads 2 \"$@\"")).unwrap();
    let flags: Vec<_> = script.path().to_str().into_iter().chain(flags.split_whitespace()).collect();
    Server::try_start(Path::new("/bin/sh"), &flags).unwrap_or_else(|log| panic!("it exited without serving:\n{log}"))
}

impl Capped {
    /// In a cgroup if the machine allows one. Otherwise nothing enforces the cap but [`Self::assert_within_cap`].
    pub fn start(flags: &str) -> Capped {
        match Cgroup::make() {
            Ok(cgroup) => {
                let server = after_shell_command(&format!("echo $$ > '{}/cgroup.procs'", cgroup.0.display()), flags);
                Capped { server, _cgroup: Some(cgroup) }
            }
            Err(cause) => {
                #[expect(clippy::explicit_write, reason = "the test harness would hide `eprintln!`")]
                writeln!(io::stderr(), "No cgroup can be made ({cause}), so the cap is `ulimit -m`").unwrap();
                Capped::by_ulimit(flags)
            }
        }
    }

    pub fn by_ulimit(flags: &str) -> Capped {
        Capped { server: after_shell_command(&format!("ulimit -m {}", CAP / 1024), flags), _cgroup: None }
    }

    /// The first version of cgroups does not charge for TCP's buffers, so they are added up here.
    #[track_caller]
    pub fn assert_within_cap(&self, during: &str) {
        let pong = Client::tcp(self.server.port()).ok().and_then(|mut it| it.try_call(&["PING".into()]));
        assert_eq!(pong, Some(Value::status("PONG")), "the server did not outlive {during}");
        let (peak, resident, queued) = (self.server.peak_rss(), self.server.rss(), self.queued_bytes());
        assert!(peak < CAP, "resident memory reached {peak} during {during}");
        assert!(resident + queued < CAP, "{resident} bytes are resident and {queued} in sockets during {during}");
    }

    /// What waits in the server's ends of its connections, those that it has closed too.
    fn queued_bytes(&self) -> u64 {
        let (table, port) = (fs::read_to_string("/proc/net/tcp").unwrap(), format!(":{:04X}", self.server.port()));
        let rows = table.lines().map(|line| line.split_whitespace().collect::<Vec<_>>());
        let queues = |row: Vec<&str>| row[4].split(':').map(|it| u64::from_str_radix(it, 16).unwrap()).sum::<u64>();
        rows.filter(|row| row[1].ends_with(&port)).map(queues).sum()
    }
}
