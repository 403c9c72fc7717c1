//! An engine on a clock that tests turn by hand.

use std::ffi::OsString;
use std::io;
use std::sync::Arc;
use std::sync::atomic::AtomicI64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use config::{Address, Settings};
use slab::Slab;
use store::UnixMillis;

use crate::context::Step;
use crate::journal::{Log, Targets};
use crate::replay::{Chunk, Feeder};
use crate::{Connection, Engine, Executor, Host, Machine, Peer, Status, Wire};

struct TestHost(AtomicI64);

impl Host for TestHost {
    fn now(&self) -> UnixMillis {
        UnixMillis(self.0.load(Relaxed))
    }

    fn resident(&self) -> usize {
        0
    }

    fn socket_memory(&self, _: &Peer) -> usize {
        0
    }

    fn abort_on_close(&self, _: &Peer) {}

    fn poke(&self, _: usize, _: usize) {}

    fn apply(&self, _: &Settings, _: &Settings) -> Result<(), String> {
        Ok(())
    }

    fn wake_workers(&self) {}

    fn purge(&self) {}

    fn dial(&self, _: &Address, _: bool, _: &Settings, _: Duration) -> io::Result<Box<dyn Wire>> {
        Err(io::ErrorKind::ConnectionRefused.into())
    }

    fn shut_down(&self) {}
}

/// One worker with two connections, numbered 0 and 1.
pub(crate) struct Rig {
    pub executor: Executor,
    pub connections: Slab<Connection>,
    host: Arc<TestHost>,
}

impl Rig {
    /// `flags` are as on the command line, with no save points by default. The process may use a gibibyte.
    pub fn new(flags: &str) -> Rig {
        Rig::with(flags, 1 << 30)
    }

    pub fn with(flags: &str, process_bound: u64) -> Rig {
        let words: Vec<_> = format!("--save --threads 2 {flags}").split_whitespace().map(Into::into).collect();
        Rig::launched(&words, process_bound)
    }

    /// With exactly this command line.
    pub fn launched(words: &[OsString], process_bound: u64) -> Rig {
        let machine = Machine { memory: 1 << 30, process_bound, reserve: 0, startup_memory: 0, io_backend: "none" };
        let host = Arc::new(TestHost(1_800_000_000_000.into()));
        let engine =
            Engine::start(config::load(words).expect("valid flags"), machine, host.clone()).expect("valid users");
        let (mut executor, mut connections) = (Executor::new(engine, 0), Slab::new());
        for _ in 0..2 {
            connections.insert(executor.connect(Peer { is_local: true, ..Peer::default() }));
        }
        Rig { executor, connections, host }
    }

    /// Moves the clock on. No background work is done.
    pub fn advance(&mut self, millis: i64) {
        self.host.0.fetch_add(millis, Relaxed);
    }

    /// Moves the clock on by tenths of a second, and does the background work of each.
    pub fn idle(&mut self, millis: i64) {
        for _ in 0..millis / 100 {
            self.advance(100);
            self.executor.run(&mut self.connections, &[]);
            while self.executor.do_chores() == Duration::ZERO {}
        }
    }

    /// Sends inline commands on connection 0, and returns the replies with each line ending as a space, trimmed.
    pub fn call(&mut self, commands: &str) -> String {
        self.call_on(0, commands)
    }

    pub fn call_on(&mut self, token: usize, commands: &str) -> String {
        let replies = self.send(token, format!("{commands}\n").as_bytes());
        String::from_utf8_lossy(&replies).replace("\r\n", " ").trim_end().into()
    }

    /// Sends a command on connection 1, and calls `meanwhile` after each turn that leaves it unanswered.
    pub fn call_while(&mut self, command: &str, mut meanwhile: impl FnMut(&mut Rig)) -> String {
        self.executor.receive(&mut self.connections[1], format!("{command}\n").as_bytes());
        loop {
            self.connections[1].wake();
            self.executor.run(&mut self.connections, &[1]);
            if !self.connections[1].reply().is_empty() {
                return self.call_on(1, "");
            }
            meanwhile(self);
        }
    }

    /// Repeats a command such as `SADD key` until it has been given the words that `item` makes of each number.
    pub fn fill(&mut self, command: &str, numbers: std::ops::Range<usize>, item: impl Fn(usize) -> String) {
        for chunk in numbers.map(item).collect::<Vec<_>>().chunks(500) {
            let reply = self.call(&format!("{command} {}", chunk.join(" ")));
            assert!(!reply.starts_with('-'), "{reply}");
        }
    }

    /// Opens another connection and sends it a command that blocks.
    pub fn wait(&mut self, command: &str) -> usize {
        let token = self.connections.insert(self.executor.connect(Peer::default()));
        self.connections[token].settle_at(0, token);
        self.call_on(token, command);
        assert_eq!(self.connections[token].status(), Status::Blocked);
        token
    }

    /// What a blocked connection replies when it is next given a turn.
    pub fn answer(&mut self, token: usize) -> String {
        self.executor.run(&mut self.connections, &[token]);
        self.call_on(token, "")
    }

    /// Gives a connection turns until it has to wait, and returns what it replied.
    pub fn send(&mut self, token: usize, bytes: &[u8]) -> Vec<u8> {
        let mut replies = Vec::new();
        self.executor.receive(&mut self.connections[token], bytes);
        self.connections[token].wake();
        while self.connections[token].status() == Status::Runnable || !self.connections[token].reply().is_empty() {
            let was_pinned = self.connections[token].session.is_pinned;
            self.executor.run(&mut self.connections, &[token]);
            let connection = &mut self.connections[token];
            let before = replies.len();
            connection.reply().unsent().for_each(|bytes| replies.extend_from_slice(bytes));
            self.executor.sent(connection, replies.len() - before);
            self.executor.review(connection);
            // Whether a script or the serving of waiters outlasts a turn depends on the machine, and must not decide a test.
            if was_pinned && !connection.session.is_pinned {
                connection.wake();
            }
            if connection.session.serving.is_some() {
                while self.executor.keys.run_errands(&mut self.executor.meter) == Step::More {}
                if connection.session.serving.take_if(|serving| serving.strong_count() == 0).is_some() {
                    connection.wake();
                }
            }
        }
        replies
    }
}

/// Commands whose words are any bytes.
impl Rig {
    /// Sends one on connection 0, and returns the replies as [`Self::call`] does.
    pub fn call_with(&mut self, words: &[&[u8]]) -> String {
        self.submit(0, words);
        self.call("")
    }

    /// Sends a long one, and gives it turns only until it has begun.
    pub fn begin(&mut self, token: usize, words: &[&[u8]]) {
        self.submit(token, words);
        while self.connections[token].session.job.is_none() {
            assert!(self.connections[token].reply().is_empty(), "it was done in one turn");
            self.executor.run(&mut self.connections, &[token]);
        }
    }

    /// Sends one, and gives it no turn.
    pub fn submit(&mut self, token: usize, words: &[&[u8]]) {
        let mut request = resp::Reply::default();
        request.array(words.len());
        words.iter().for_each(|word| request.bulk(word));
        request.unsent().for_each(|bytes| self.executor.receive(&mut self.connections[token], bytes));
        self.connections[token].wake();
    }
}

/// The journal's stream for replicas.
impl Rig {
    pub fn journaled(flags: &str) -> Rig {
        let rig = Rig::new(flags);
        rig.executor.engine.journal.with(|streams| streams.replicas.is_open = true);
        rig.executor.engine.set_target(Targets::REPLICAS, true);
        rig
    }

    /// What has been added since the last call.
    pub fn take_journal(&mut self) -> Vec<u8> {
        let (mut bytes, log) =
            (Vec::new(), self.executor.engine.journal.with(|streams| std::mem::take(&mut streams.replicas.log)));
        Log::read(&log, 0, usize::MAX, |part| bytes.extend(part));
        bytes
    }

    /// The same as words, with a semicolon between commands.
    pub fn take_journal_text(&mut self) -> String {
        let journal = String::from_utf8_lossy(&self.take_journal()).into_owned();
        let words = journal.split_terminator("\r\n").filter(|line| !line.starts_with('$')).skip(1);
        words
            .map(|word| if word.starts_with('*') { ";" } else { word })
            .collect::<Vec<_>>()
            .join(" ")
            .replace(" ;", ";")
    }

    /// Runs another's journal, none of which may fail.
    pub fn replay(&mut self, bytes: Vec<u8>) {
        let (engine, feeder) = (self.executor.engine, Feeder::unlisted(self.executor.engine));
        feeder.send(Chunk { bytes, ..Chunk::default() });
        while !feeder.wait(true, Duration::ZERO).unwrap() {
            self.executor.replay();
        }
        assert_eq!(engine.stats.counters()[crate::stats::Counter::ErrorReplies], 0);
    }
}
