//! The append-only file. The real Redis reads ours, and we read its.

mod contents;
mod crashes;
mod damage;
mod disk;
mod faults;
mod fixtures;
mod rewriting;

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use tempfile::TempDir;

use crate::support::{Make, Server, Value, output_of, redis_program, wait_until};

pub const ALWAYS: &str = "--appendonly yes --appendfsync always";
const MANIFEST: &str = "appendonlydir/appendonly.aof.manifest";

/// The files that hold a server's data, by their paths from its directory.
#[derive(Clone, Default, PartialEq)]
pub struct Files(BTreeMap<PathBuf, Vec<u8>>);

impl Files {
    pub fn of(server: &Server) -> Self {
        Self::under(server.dir())
    }

    fn under(dir: &Path) -> Self {
        let entries = [dir, &dir.join("appendonlydir")].map(fs::read_dir).into_iter().flatten().flatten();
        let paths = entries.map(|entry| entry.unwrap().path()).filter(|path| !path.ends_with("output.log"));
        // A file that has been replaced may be removed at any moment.
        Self(paths.filter_map(|path| Some((path.strip_prefix(dir).unwrap().into(), fs::read(path).ok()?))).collect())
    }

    fn with(mut self, path: impl AsRef<Path>, bytes: impl Into<Vec<u8>>) -> Self {
        self.0.insert(path.as_ref().into(), bytes.into());
        self
    }

    /// The paths that the manifest lists: the base, and then the increments.
    fn listed(&self) -> Vec<PathBuf> {
        let lines = str::from_utf8(&self.0[Path::new(MANIFEST)]).unwrap().lines();
        let current = lines.filter(|line| !line.contains("type h"));
        current.map(|line| Path::new("appendonlydir").join(line.split(' ').nth(1).unwrap())).collect()
    }

    fn last_increment(&self) -> PathBuf {
        self.listed().pop().unwrap()
    }

    fn written_out(&self) -> TempDir {
        let dir = TempDir::new().unwrap();
        for (path, bytes) in &self.0 {
            let path = dir.path().join(path);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, bytes).unwrap();
        }
        dir
    }

    /// Starts a server on a copy. If it will not start, gives its log, and the copy must be as it was.
    #[track_caller]
    fn try_open(&self, make: Make, flags: &str) -> Result<Opened, String> {
        let dir = self.written_out();
        match make.try_start(&format!("{ALWAYS} --dir {} {flags}", dir.path().display())) {
            Ok(server) => Ok(Opened { server, dir }),
            Err(log) => {
                assert!(!log.contains("panicked"), "{log}");
                assert!(Self::under(dir.path()) == *self, "a start that failed has changed the files:\n{log}");
                Err(log)
            }
        }
    }

    #[track_caller]
    pub fn open(&self, make: Make) -> Opened {
        self.try_open(make, "").unwrap_or_else(|log| panic!("{make:?} does not start:\n{log}"))
    }

    #[track_caller]
    fn assert_valid_for_redis(&self) {
        let dir = self.written_out();
        let report = output_of(Command::new(redis_program("redis-check-aof")).arg(dir.path().join(MANIFEST)));
        assert!(report.contains("All AOF files and manifest are valid"), "{report}");
    }
}

/// A server that works on a copy of some files.
pub struct Opened {
    pub server: Server,
    dir: TempDir,
}

impl Opened {
    fn files(&self) -> Files {
        Files::under(self.dir.path())
    }
}

#[track_caller]
fn await_rewrite(server: &Server) {
    let mut client = server.client();
    wait_until("no rewrite is left to do", || {
        let info = client.run("INFO persistence");
        ["aof_rewrite_in_progress:0", "aof_rewrite_scheduled:0"].iter().all(|line| info.text().contains(line))
    });
}

#[track_caller]
pub fn rewrite(server: &Server) {
    assert_eq!(server.client().run("BGREWRITEAOF"), Value::status("Background append only file rewriting started"));
    await_rewrite(server);
    assert_eq!(server.client().info("aof_last_bgrewrite_status").unwrap(), "ok");
}
