//! One worker's share of the engine: it gives connections their turns, and does chores between them.

mod aims;
mod batch;
mod chores;
mod dispatch;
mod nested;
mod observed;
mod screen;

use std::mem;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use self::batch::Batch;
use self::chores::Chores;
use crate::blocking::Timers;
use crate::client::Spares;
use crate::command::Table;
use crate::diagnostics::Census;
use crate::engine::Engine;
use crate::keyspace::Keyspace;
use crate::memory::Watch;
use crate::replay::Replayer;
use crate::stats::{Counter, Meter};

/// How long one piece of long work may keep a worker from its other connections.
/// Unit tests take one step in each, so that the machine's speed does not decide them.
pub(crate) const SLICE: Duration = if cfg!(test) { Duration::from_nanos(1) } else { Duration::from_micros(250) };

pub struct Executor {
    pub(crate) engine: &'static Engine,
    worker: usize,
    /// Its rounds since another worker last had one.
    rounds_alone: usize,
    pub(crate) keys: Keyspace,
    pub(crate) meter: Meter,
    pub(crate) chores: Chores,
    /// The periodic one, if this worker is taking it.
    pub(crate) census: Option<Box<Census>>,
    pub(crate) timers: Timers,
    pub(crate) table: &'static Table,
    pub(crate) replayer: Option<Box<Replayer>>,
    batch: Batch,
    pub(crate) input_spares: Spares,
    pub(crate) reply_spares: Spares,
    /// The change to the clients' account that has not been published.
    pub(crate) client_memory: i64,
    pub(crate) watch: Watch,
}

impl Executor {
    /// There is one for each `worker` below the `threads` setting.
    pub fn new(engine: &'static Engine, worker: usize) -> Executor {
        engine.confirm(worker, 0);
        let mut keys = Keyspace::new(engine, worker);
        // So that rules hold from the first write on.
        keys.tend_ledgers();
        let mut chores = Chores::default();
        chores.stir(keys.now);
        Executor {
            engine,
            worker,
            rounds_alone: 0,
            keys,
            meter: Meter::new(engine, worker),
            chores,
            census: None,
            timers: Timers::new(),
            table: engine.table,
            replayer: None,
            batch: Batch::default(),
            input_spares: Spares::default(),
            reply_spares: Spares::default(),
            client_memory: 0,
            watch: Watch::default(),
        }
    }

    #[inline]
    pub(crate) fn count(&mut self, counter: Counter, count: u64) {
        self.keys.books.counters[counter] += count;
    }

    /// Lets other workers see what this one has done.
    fn publish(&mut self) {
        self.meter.publish(&mut self.keys);
        self.publish_client_memory();
    }

    pub(crate) fn publish_client_memory(&mut self) {
        if self.client_memory != 0 {
            self.engine.accounts.clients.0.fetch_add(mem::take(&mut self.client_memory), Relaxed);
        }
    }
}
