//! An engine with one worker, one connection, no network and a directory of its own. An engine lasts as long as its
//! process, so one serves all inputs.

use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicI64};
use std::time::Duration;
use std::{fs, io, thread};

use config::{Address, Settings};
use engine::{Connection, Engine, Executor, Host, Machine, Peer, Status, UnixMillis, Wire};
use slab::Slab;
use tempfile::TempDir;

/// A few words can ask for an endless reply.
const MAX_REPLY: usize = 1 << 20;
const PROCESS_BOUND: u64 = 32 << 20;
const FLAGS: &str = "--save --threads 1 --enable-debug-command yes --proto-max-bulk-len 1mb";

struct Surroundings {
    now: AtomicI64,
    has_failed: AtomicBool,
}

impl Host for Surroundings {
    fn now(&self) -> UnixMillis {
        UnixMillis(self.now.load(Relaxed))
    }

    fn resident(&self) -> usize {
        0
    }

    fn socket_memory(&self, _: &Peer) -> usize {
        0
    }

    fn abort_on_close(&self, _: &Peer) {}

    fn poke(&self, _: usize, _: usize) {}

    fn wake_workers(&self) {}

    fn apply(&self, _: &Settings, _: &Settings) -> Result<(), String> {
        Ok(())
    }

    fn purge(&self) {}

    fn dial(&self, _: &Address, _: bool, _: &Settings, _: Duration) -> io::Result<Box<dyn Wire>> {
        Err(io::ErrorKind::ConnectionRefused.into())
    }

    fn shut_down(&self) {
        self.has_failed.store(true, Relaxed);
    }
}

pub struct Node {
    engine: &'static Engine,
    executor: Executor,
    connections: Slab<Connection>,
    host: Arc<Surroundings>,
    dir: TempDir,
}

impl Node {
    /// It has an empty ACL file, `users`.
    pub fn new(flags: &str) -> Node {
        let dir = TempDir::new().unwrap();
        fs::write(dir.path().join("users"), "").unwrap();
        let flags = format!("{FLAGS} {flags} --aclfile users --dir");
        let args: Vec<_> = flags.split_whitespace().map(Into::into).chain([dir.path().into()]).collect();
        let machine = Machine {
            memory: PROCESS_BOUND,
            process_bound: PROCESS_BOUND,
            reserve: 0,
            startup_memory: 0,
            io_backend: "none",
        };
        let host = Arc::new(Surroundings { now: 1_800_000_000_000.into(), has_failed: false.into() });
        let engine = Engine::start(config::load(&args).unwrap(), machine, host.clone()).unwrap();
        let mut node = Node { engine, executor: Executor::new(engine, 0), connections: Slab::new(), host, dir };
        node.reconnect();
        assert!(node.load());
        node
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.dir.path().join(name)
    }

    pub fn reconnect(&mut self) {
        self.connections.drain().for_each(|connection| self.executor.disconnect(connection));
        let token = self.connections.insert(self.executor.connect(Peer::default()));
        self.connections[token].settle_at(0, token);
    }

    pub fn advance(&mut self, millis: i64) {
        self.host.now.fetch_add(millis, Relaxed);
        while self.work() == Duration::ZERO {}
    }

    fn work(&mut self) -> Duration {
        self.executor.run(&mut self.connections, &[]);
        self.executor.do_chores()
    }

    /// Loads the directory's files as a start does, and tells whether that succeeded.
    pub fn load(&mut self) -> bool {
        self.host.has_failed.store(false, Relaxed);
        if self.engine.restore().is_err() {
            return false;
        }
        while self.engine.is_loading() && !self.host.has_failed.load(Relaxed) {
            self.work();
        }
        !self.engine.is_loading()
    }

    /// The reply. If the command blocks, ends the connection, fails a load or has too long a reply, it is left behind
    /// with its connection.
    pub fn call(&mut self, words: &[impl AsRef<[u8]>]) -> Option<Vec<u8>> {
        let mut reply = Vec::new();
        self.executor.receive(&mut self.connections[0], &crate::encode(words));
        loop {
            self.connections[0].wake();
            self.executor.run(&mut self.connections, &[0]);
            let (connection, before) = (&mut self.connections[0], reply.len());
            connection.reply().unsent().for_each(|bytes| reply.extend_from_slice(bytes));
            self.executor.sent(connection, reply.len() - before);
            self.executor.review(connection);
            match connection.status() {
                _ if reply.len() > MAX_REPLY || self.host.has_failed.load(Relaxed) => break,
                Status::Idle if connection.reply().is_empty() => return Some(reply),
                Status::Idle | Status::Runnable => {}
                Status::Parked => {
                    self.work();
                    thread::yield_now();
                }
                Status::Blocked | Status::Closing | Status::Closed => break,
            }
        }
        self.reconnect();
        None
    }

    /// The same for words with spaces between them.
    pub fn run(&mut self, line: &str) -> Option<Vec<u8>> {
        self.call(&line.split(' ').collect::<Vec<_>>())
    }

    /// The reply to a command that must not fail.
    #[track_caller]
    pub fn ask(&mut self, line: &str) -> String {
        let reply = String::from_utf8_lossy(&self.run(line).expect(line)).into_owned();
        assert!(!reply.starts_with('-'), "{line}: {reply}");
        reply
    }

    /// The contents of a reply that is a string.
    pub fn bulk(&mut self, words: &[&[u8]]) -> Option<Vec<u8>> {
        let reply = self.call(words).filter(|reply| reply.starts_with(b"$"))?;
        let start = reply.iter().position(|&byte| byte == b'\n')? + 1;
        reply.get(start..reply.len() - 2).map(Vec::from)
    }

    /// Removes all data, which must give all of its memory back.
    pub fn clear(&mut self) {
        self.reconnect();
        self.ask("FUNCTION FLUSH");
        self.ask("FLUSHALL SYNC");
        while self.work() == Duration::ZERO {}
        let info = self.ask("INFO memory");
        let field = |name| info.lines().find_map(|line| line.strip_prefix(name)).expect(name);
        assert_eq!(field("used_memory:"), field("mem_not_counted_for_evict:"), "{info}");
    }
}
