//! What all workers share.

use std::io;
use std::sync::Arc;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicI64, AtomicU16, AtomicU64, AtomicUsize};
use std::thread::{self, Thread};
use std::time::Duration;

use config::{Address, Settings};
use pages::Pool;
use parking_lot::Mutex;
use store::{Hasher, MAX_SHARDS, UnixMillis};

use crate::acl::Acl;
use crate::appending::Appending;
use crate::blocking::Blocking;
use crate::client::{Clients, Peer};
use crate::clock::Clock;
use crate::command::{TABLE, Table};
use crate::commands::migrate::Migrations;
use crate::diagnostics::Diagnostics;
use crate::error::{Error, Outcome};
use crate::journal::Journal;
use crate::keyspace::Shard;
use crate::loading::Loading;
use crate::locks::Apart;
use crate::memory::{Accounts, Limits};
use crate::monitor::Monitors;
use crate::pubsub::PubSub;
use crate::replay::Feeds;
use crate::replication::Replication;
use crate::rules::Rules;
use crate::saving::Saving;
use crate::scripting::Scripts;
use crate::snapshot::Snapshots;
use crate::stats::{Counter, Stats};
use crate::tracking::Tracking;
use crate::whatif::WhatIf;
use crate::wire::Wire;

/// Enough that two workers seldom want the same one.
const SHARDS_PER_WORKER: usize = 16;

/// What the engine needs of the process around it.
pub trait Host: Send + Sync {
    fn now(&self) -> UnixMillis;

    /// Resident bytes, as the kernel counts them.
    fn resident(&self) -> usize;

    /// Bytes that the kernel holds in the buffers of a connection that is open.
    fn socket_memory(&self, peer: &Peer) -> usize;

    /// Makes the kernel drop those when the connection is closed.
    fn abort_on_close(&self, peer: &Peer);

    /// Makes a worker look at one of its connections.
    fn poke(&self, worker: usize, token: usize);

    /// Makes every worker look at the settings.
    fn wake_workers(&self);

    /// Follows `CONFIG SET`. An error keeps the old settings.
    fn apply(&self, old: &Settings, new: &Settings) -> Result<(), String>;

    /// Gives memory that is free outside the keyspace back to the kernel.
    fn purge(&self);

    /// Connects to another server, with TLS if `is_tls`. Each step of that may take `timeout`.
    fn dial(
        &self,
        address: &Address,
        is_tls: bool,
        settings: &Settings,
        timeout: Duration,
    ) -> io::Result<Box<dyn Wire>>;

    fn shut_down(&self);
}

/// Facts found at start-up.
#[derive(Clone, Debug)]
pub struct Machine {
    /// The host's memory.
    pub memory: u64,
    /// The memory that the process may use: its cgroup's limit or its own, or else the host's.
    pub process_bound: u64,
    /// What data leaves of that beyond an eighth, for the program and its connections.
    pub reserve: u64,
    /// What the process had allocated before it held any data.
    pub startup_memory: usize,
    pub io_backend: &'static str,
}

impl Machine {
    #[inline]
    pub(crate) fn is_confined(&self) -> bool {
        self.process_bound < self.memory
    }
}

pub struct Engine {
    pub(crate) shards: Box<[Apart<Mutex<Shard>>]>,
    pub(crate) token: Apart<Mutex<()>>,
    /// The worker that last had commands to run.
    pub(crate) last_worker: Apart<AtomicUsize>,
    /// For each shard, a time until which it has nothing to reclaim. It is written under the shard's lock.
    dues: Box<[AtomicI64]>,
    /// By `DEBUG SET-ACTIVE-EXPIRE 0`. A writer that needs room still removes the dead.
    pub(crate) is_sweep_stopped: AtomicBool,
    pub(crate) hasher: Hasher,
    pub(crate) pool: Arc<Pool>,
    pub(crate) accounts: Accounts,
    pub(crate) clock: Clock,
    pub(crate) clients: Clients,
    pub(crate) blocking: Apart<Blocking>,
    /// The commands by the names that clients call them.
    pub(crate) table: &'static Table,
    /// The same by Redis's names too, which the journal uses.
    pub(crate) replayed_table: &'static Table,
    pub(crate) acl: Acl,
    pub(crate) pubsub: PubSub,
    pub(crate) migrations: Migrations,
    pub(crate) monitors: Monitors,
    pub(crate) tracking: Tracking,
    pub(crate) scripts: Scripts,
    pub(crate) snapshots: Snapshots,
    pub(crate) saving: Saving,
    pub(crate) loading: Loading,
    pub(crate) stats: Stats,
    pub(crate) diagnostics: Diagnostics,
    pub(crate) journal: Journal,
    pub(crate) appending: Appending,
    pub(crate) replication: Replication,
    pub(crate) feeds: Feeds,
    pub(crate) what_if: WhatIf,
    /// No value has ever needed a later version of the file format.
    pub(crate) file_version: AtomicU16,
    /// They are changed under the lock of the settings.
    rules: Mutex<Arc<Rules>>,
    /// Some shard's ledger may not be complete.
    pub(crate) is_counting: AtomicBool,
    settings: Mutex<Arc<Settings>>,
    settings_version: AtomicU64,
    /// For each worker, a version that it has taken up between two rounds.
    confirmed: Box<[Apart<AtomicU64>]>,
    pub(crate) host: Arc<dyn Host>,
    pub(crate) machine: Machine,
    pub(crate) started: UnixMillis,
    pub(crate) run_id: String,
}

/// Forty hexadecimal digits.
pub(crate) fn random_id() -> String {
    (0..40).map(|_| fastrand::digit(16)).collect()
}

impl Engine {
    /// The engine lasts as long as the process. An error says what is wrong with the users, the rules or the renamed commands.
    pub fn start(settings: Settings, machine: Machine, host: Arc<dyn Host>) -> Result<&'static Engine, String> {
        let for_memory = machine.process_bound.div_ceil(store::Shard::CAPACITY) as usize;
        let count = (settings.threads * SHARDS_PER_WORKER).max(for_memory).next_power_of_two().min(MAX_SHARDS);
        let (pool, hasher, started) = (Arc::new(Pool::default()), Hasher::default(), host.now());
        let shard = |_| Apart(Mutex::new(Shard::new(store::Shard::new(pool.clone(), hasher.clone()))));
        let table = TABLE.renamed(&settings.renames)?;
        let engine = Engine {
            shards: (0..count).map(shard).collect(),
            token: Apart::default(),
            last_worker: Apart::default(),
            dues: (0..count).map(|_| UnixMillis::NEVER.0.into()).collect(),
            is_sweep_stopped: AtomicBool::new(false),
            hasher,
            pool,
            accounts: Accounts::default(),
            clock: Clock::new(started, settings.threads),
            clients: Clients::default(),
            blocking: Apart::default(),
            table,
            replayed_table: if settings.renames.is_empty() { table } else { table.with_first_names() },
            acl: Acl::new(&settings)?,
            pubsub: PubSub::default(),
            migrations: Migrations::default(),
            monitors: Monitors::default(),
            tracking: Tracking::default(),
            scripts: Scripts::default(),
            snapshots: Snapshots::default(),
            saving: Saving::new(started, &settings),
            loading: Loading::default(),
            stats: Stats::new(settings.threads, started),
            diagnostics: Diagnostics::new(started),
            journal: Journal::default(),
            appending: Appending::new(&settings),
            replication: Replication::new(&settings, started),
            feeds: Feeds::default(),
            what_if: WhatIf::new(started),
            file_version: rdb::WRITTEN_VERSION.into(),
            confirmed: (0..settings.threads).map(|_| Apart(u64::MAX.into())).collect(),
            rules: Mutex::default(),
            is_counting: AtomicBool::new(false),
            settings: Mutex::new(Arc::new(settings)),
            settings_version: AtomicU64::new(0),
            host,
            machine,
            started,
            run_id: random_id(),
        };
        engine.follow_rules(&engine.settings())?;
        Ok(Box::leak(Box::new(engine)))
    }

    pub fn count_rejected_connection(&self) {
        self.stats.count(Counter::RejectedConnections);
    }

    pub fn settings(&self) -> Arc<Settings> {
        self.settings.lock().clone()
    }

    /// Changes whenever the settings do, so that workers can keep their own copies.
    #[inline]
    pub(crate) fn settings_version(&self) -> u64 {
        self.settings_version.load(Acquire)
    }

    pub(crate) fn change_settings(&'static self, change: impl FnOnce(&Settings) -> Outcome<Settings>) -> Outcome {
        let mut settings = self.settings.lock();
        let changed = change(&settings)?;
        self.follow_rules(&changed).map_err(Error::other)?;
        *settings = Arc::new(changed);
        self.saving.follow(&settings);
        drop(settings);
        self.count_good_replicas(&self.settings());
        if !self.loading.is_underway() {
            self.follow_appendonly();
        }
        self.review_goals();
        self.prompt_saving();
        self.announce_change();
        Ok(())
    }

    pub(crate) fn rules(&self) -> Arc<Rules> {
        self.rules.lock().clone()
    }

    fn follow_rules(&self, settings: &Settings) -> Result<(), String> {
        if let Some(rules) = self.rules().successor(settings, Limits::new(settings, self).asked_data)? {
            *self.rules.lock() = Arc::new(rules);
            self.is_counting.store(true, Relaxed);
        }
        Ok(())
    }

    /// Keeps `replicaof` true, for `CONFIG GET` and `CONFIG REWRITE`.
    pub(crate) fn note_primary(&self, primary: Option<Address>) {
        Arc::make_mut(&mut self.settings.lock()).replicaof = primary;
        self.announce_change();
    }

    /// Makes every worker take up the settings afresh, and whatever else it keeps a copy of. Returns their new version.
    pub(crate) fn announce_change(&self) -> u64 {
        let version = self.settings_version.fetch_add(1, AcqRel) + 1;
        self.host.wake_workers();
        version
    }

    /// A worker's word that it has nothing underway that began before this version.
    #[inline]
    pub(crate) fn confirm(&self, worker: usize, version: u64) {
        self.confirmed[worker].0.store(version, Release);
    }

    pub(crate) fn has_settled(&self, version: u64) -> bool {
        self.confirmed.iter().all(|confirmed| confirmed.0.load(Acquire) >= version)
    }

    /// For a thread of its own: waits until every worker goes by all that has been changed so far.
    pub(crate) fn settle(&self) {
        let version = self.announce_change();
        while !self.has_settled(version) {
            thread::sleep(Duration::from_micros(200));
        }
    }

    /// Starts a thread that the server cannot do without.
    pub(crate) fn spawn<T: Send + 'static>(&self, name: &str, work: impl FnOnce() -> T + Send + 'static) -> Thread {
        thread::Builder::new().name(name.into()).spawn(work).expect("the system allows a thread").thread().clone()
    }

    #[inline]
    pub(crate) fn note_format(&self, version: u16) {
        if version > self.file_version.load(Relaxed) {
            self.file_version.fetch_max(version, Relaxed);
        }
    }

    #[inline]
    pub(crate) fn set_due(&self, shard: usize, due: UnixMillis) {
        self.dues[shard].store(due.0, Relaxed);
    }

    /// Each shard's number and due time, starting with shard `first`.
    pub(crate) fn dues(&self, first: usize) -> impl Iterator<Item = (usize, UnixMillis)> {
        (first..self.dues.len()).chain(0..first).map(|shard| (shard, UnixMillis(self.dues[shard].load(Relaxed))))
    }
}
