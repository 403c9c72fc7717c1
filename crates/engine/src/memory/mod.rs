//! The memory accounts and their limits.

mod headroom;
mod notices;

use std::ops::Range;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicI64, AtomicUsize};

use config::{ClientsLimit, Settings};
use store::{UnixMillis, Usage};

pub(crate) use self::headroom::Watch;
use self::headroom::{EMPTY_SOCKET, Headroom};
use self::notices::Notices;
pub(crate) use self::notices::Trouble;
use crate::client::{BASE_MEMORY, REPLY_FLOOR};
use crate::diagnostics::{Budget, Point};
use crate::engine::{Engine, Machine};
use crate::locks::Apart;

/// The share of the process bound that data may take, in percent.
const CEILING_PERCENT: u64 = 85;
/// The headroom squeezes limits in steps of this fraction, and down to so many of those.
const STEPS: usize = 16;
const FEWEST_STEPS: usize = 2;
/// How far past the ceiling a transaction that has begun may go, of the process bound.
const OVERDRAFT_PERCENT: u64 = 2;
/// What a replica or a load gets beyond that, since the same keys take a little more or less each time that they are built.
const REBUILDING_PERCENT: u64 = 1;
/// So many sockets can fill their buffers in one direction before their account is full.
const FULL_SOCKETS: usize = 512;
/// Smaller buffers would not take one large packet, and the kernel's own grow little further.
const SOCKET_BUFFERS: Range<usize> = 64 * 1024..2 << 20;
/// About what is resident outside the keyspace: code, stacks, buffers and diagnostics.
const PROGRAM_MEMORY: u64 = 10 << 20;
/// The slack that is allowed where that leaves none. With less, compaction would cost too much.
const LEAST_SLACK: u64 = 3 << 20;
/// Below this, as in Redis, `maxmemory-clients` would leave no room for the client that could raise it.
const MIN_CLIENTS_LIMIT: u64 = 128 * 1024;
/// Shorter rounds would cost more system calls than they save memory.
const MIN_ROUND: usize = 8;
/// Enough for everyday scripts, and for one that handles the longest string.
const MIN_SCRIPT_LIMIT: u64 = 2 << 20;
const MAX_SCRIPT_LIMIT: u64 = 2 << 30;

/// Bytes that each account may hold under some settings.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Limits {
    pub data: i64,
    /// The same, but not lifted for a replica or a load.
    pub asked_data: i64,
    /// What a transaction that has begun may take the data to.
    pub overdraft: i64,
    /// What a snapshot may bring. A load has no clients to leave room for, so a small bound's reserve is not kept.
    pub loadable: i64,
    /// How much keys may share before it counts as data. A snapshot holds each copy in full, and must fit when loaded.
    pub free_sharing: i64,
    pub leases: i64,
    /// Past this much resident memory in the keyspace, writers stop to compact it.
    pub resident: i64,
    pub clients: usize,
    /// Half of what data leaves of the process bound.
    pub full_spare: usize,
    /// The same, or half of the [`headroom`] if that is less. It holds even for a client that must not be evicted.
    pub spare: usize,
    /// How many connections a worker may give turns before their replies are sent and booked.
    pub round: usize,
    /// What each worker may keep of empty input buffers, and again of reply buffers.
    pub spare_buffers: usize,
    /// How many arenas the workers share. Each has some pages that are partly filled.
    pub arenas: usize,
    pub diagnostics: Budget,
}

impl Limits {
    pub fn new(settings: &Settings, engine: &Engine) -> Limits {
        Limits::within(engine.headroom(), settings, engine)
    }

    fn within(headroom: usize, settings: &Settings, engine: &Engine) -> Limits {
        let (bound, shards) = (engine.machine.process_bound, engine.shards.len() as u64);
        let most = (bound / 100 * CEILING_PERCENT).min(shards * store::Shard::CAPACITY);
        let ceiling = engine.machine.ceiling().min(most);
        let asked_data = if settings.maxmemory == 0 { ceiling } else { settings.maxmemory.min(ceiling) };
        let (overdraft, margin) = (bound / 100 * OVERDRAFT_PERCENT, bound / 100 * REBUILDING_PERCENT);
        // What a server of this size has accepted is not refused, and the primary does a replica's evicting.
        let is_rebuilding = engine.replication.is_replica() || engine.loading.is_underway();
        let data = if is_rebuilding { ceiling + overdraft + margin } else { asked_data };
        let full_spare = (bound - data) as usize / 2;
        let spare = Limits::squeezed(full_spare, headroom);
        // Compaction costs less the more slack there may be. It gets what the program's own memory leaves of 4% of the
        // limit, or a little where that is nothing.
        let slack = (data / 25).saturating_sub(PROGRAM_MEMORY).max((data / 32).min(LEAST_SLACK));
        let asked = match settings.maxmemory_clients {
            ClientsLimit::Bytes(bytes) => bytes,
            ClientsLimit::Percent(percent) => asked_data * u64::from(percent) / 100,
        };
        Limits {
            data: data as i64,
            asked_data: asked_data as i64,
            overdraft: data.max(ceiling + overdraft) as i64,
            loadable: (most + overdraft + margin) as i64,
            free_sharing: ceiling.saturating_sub(data) as i64,
            leases: asked_data as i64 / 10,
            // Each shard has a page that is partly filled.
            resident: (data + slack + shards * 4096) as i64,
            // There must be room for all connections while they are idle.
            clients: spare
                .max(full_spare / 4)
                .min(if asked == 0 { u64::MAX } else { asked.max(MIN_CLIENTS_LIMIT) } as usize),
            full_spare,
            spare,
            round: (full_spare / 3 / settings.threads / (2 * REPLY_FLOOR)).max(MIN_ROUND),
            spare_buffers: (spare / 16 / settings.threads).min(2 << 20),
            arenas: (asked_data >> 26).max(1) as usize,
            diagnostics: Budget::new(asked_data as usize, shards as usize),
        }
    }

    #[inline]
    fn squeezed(spare: usize, headroom: usize) -> usize {
        let step = (spare / STEPS).max(1);
        ((headroom / 2).min(spare).div_ceil(step).max(FEWEST_STEPS) * step).min(spare)
    }

    /// Past this there is no time to wait for an account to drain.
    #[inline]
    pub fn dire(&self) -> usize {
        self.spare.max(self.clients) / 2 * 3
    }
}

impl Machine {
    /// The most data that the process bound allows.
    fn ceiling(&self) -> u64 {
        let bound = self.process_bound;
        (bound / 100 * CEILING_PERCENT).min((bound - bound / 8).saturating_sub(self.reserve)).max(bound / 2)
    }
}

/// What memory allows a new connection.
pub struct Admission {
    /// It is turned away if there are this many already.
    pub connections: usize,
    /// The size for its socket's buffers, unless the kernel may choose.
    pub buffers: Option<usize>,
}

#[derive(Default)]
struct Totals {
    data: AtomicI64,
    uncounted: AtomicI64,
    brief_leases: AtomicI64,
    long_leases: AtomicI64,
}

#[derive(Default)]
pub(crate) struct Accounts {
    totals: Apart<Totals>,
    /// Connections' buffers, queues and watches.
    pub clients: Apart<AtomicI64>,
    /// Room that is being made for large writes.
    pub claimed: AtomicI64,
    pub reviewing_leases: AtomicBool,
    peak: AtomicUsize,
    /// When the data went over its limit, or zero if it is within it.
    exceeded_since: AtomicI64,
    exceeded_millis: AtomicI64,
    pub notices: Notices,
    pub headroom: Headroom,
}

impl Accounts {
    #[inline(always)]
    pub fn data(&self) -> i64 {
        self.totals.0.data.load(Relaxed)
    }

    #[inline(always)]
    pub fn uncounted(&self) -> i64 {
        self.totals.0.uncounted.load(Relaxed)
    }

    #[inline]
    pub fn usage(&self) -> Usage {
        let Totals { data, uncounted, brief_leases, long_leases } = &self.totals.0;
        Usage {
            data: data.load(Relaxed),
            uncounted: uncounted.load(Relaxed),
            brief_leases: brief_leases.load(Relaxed),
            long_leases: long_leases.load(Relaxed),
        }
    }

    pub fn add(&self, change: Usage) {
        let Totals { data, uncounted, brief_leases, long_leases } = &self.totals.0;
        data.fetch_add(change.data, Relaxed);
        if change.uncounted != 0 {
            uncounted.fetch_add(change.uncounted, Relaxed);
        }
        if change.brief_leases | change.long_leases != 0 {
            brief_leases.fetch_add(change.brief_leases, Relaxed);
            long_leases.fetch_add(change.long_leases, Relaxed);
        }
    }

    /// Milliseconds that the data has spent over its limit: in all, and in the present spell.
    pub fn exceeded_millis(&self, now: UnixMillis) -> (i64, i64) {
        let since = self.exceeded_since.load(Relaxed);
        let current = if since == 0 { 0 } else { (now.0 - since).max(0) };
        (self.exceeded_millis.load(Relaxed) + current, current)
    }

    pub fn reset_stats(&self) {
        self.exceeded_since.store(0, Relaxed);
        self.exceeded_millis.store(0, Relaxed);
        self.peak.store(0, Relaxed);
    }
}

/// Bytes in each account.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Statement {
    pub startup: usize,
    pub data: usize,
    /// Includes `frozen`, but for the part that a snapshot or the journal keeps.
    pub clients: usize,
    /// Large values that have been changed or deleted and are still being read.
    pub frozen: usize,
    pub scripts: usize,
    pub snapshot: usize,
    pub diagnostics: usize,
    /// What waits for the append-only file, and what is kept for replicas. Large strings that keys hold too are counted
    /// in full in these, and once in the total.
    pub file: usize,
    pub replication: usize,
    counted_twice: usize,
    pub peak: usize,
}

impl Statement {
    /// The part of `replication` that is the backlog, and the rest.
    pub fn backlog_and_replicas(&self, settings: &Settings) -> (usize, usize) {
        let backlog = self.replication.min(settings.repl_backlog_size as usize);
        (backlog, self.replication - backlog)
    }

    pub fn total(&self) -> usize {
        self.startup
            + self.data
            + self.clients
            + self.scripts
            + self.snapshot
            + self.diagnostics
            + (self.file + self.replication).saturating_sub(self.counted_twice)
    }
}

impl Engine {
    /// The clients' account.
    #[inline]
    pub(crate) fn client_memory(&self) -> usize {
        self.accounts.clients.0.load(Relaxed).max(0) as usize
            + self.pool.frozen().saturating_sub(self.snapshot_memory() + self.journal.shared_memory.load(Relaxed))
    }

    pub fn admission(&self, settings: &Settings) -> Admission {
        let spare = Limits::new(settings, self).full_spare;
        let buffers = (spare / FULL_SOCKETS).max(SOCKET_BUFFERS.start);
        Admission {
            connections: spare / 2 / (EMPTY_SOCKET + BASE_MEMORY),
            buffers: (self.machine.is_confined() && SOCKET_BUFFERS.contains(&buffers)).then_some(buffers),
        }
    }

    #[inline]
    fn script_memory(&self) -> usize {
        self.scripts.figures.sizes().iter().sum()
    }

    /// What the interpreters may hold now: a quarter of what is free, as a value is copied on its way in and out.
    #[inline]
    pub(crate) fn script_limit(&self) -> usize {
        let bound = self.machine.process_bound;
        // The data may yet grow to its ceiling.
        let limit = ((self.headroom() + self.script_memory()) as u64 / 4).min((bound - self.machine.ceiling()) / 2);
        limit.clamp(MIN_SCRIPT_LIMIT, MAX_SCRIPT_LIMIT) as usize
    }

    /// The accounts as workers have published them.
    pub(crate) fn statement(&self) -> Statement {
        let mut statement = Statement {
            startup: self.machine.startup_memory,
            data: (self.accounts.data() + self.pool.paged()).max(0) as usize,
            clients: self.client_memory(),
            frozen: self.pool.frozen(),
            snapshot: self.snapshot_memory(),
            diagnostics: self.diagnostics.memory() + self.what_if.memory(),
            file: self.journal.file_memory.load(Relaxed),
            replication: self.journal.replica_memory.load(Relaxed) + self.journal.transfer_memory.load(Relaxed),
            counted_twice: self.journal.shared_memory.load(Relaxed).saturating_sub(self.pool.frozen()),
            scripts: self.script_memory(),
            peak: self.accounts.peak.load(Relaxed),
        };
        if statement.total() > statement.peak {
            statement.peak = self.accounts.peak.fetch_max(statement.total(), Relaxed).max(statement.total());
        }
        statement
    }

    /// Keeps the peak and the time spent over the limit up to date, and returns the accounts.
    pub(crate) fn observe_accounts(&self, limits: &Limits, now: UnixMillis) -> Point {
        let point = Point::new(now, limits.data, &self.statement());
        let (is_over, since) = (point.data as i64 > limits.data, &self.accounts.exceeded_since);
        match since.load(Relaxed) {
            0 if is_over => since.store(now.0, Relaxed),
            start if start != 0 && !is_over && since.compare_exchange(start, 0, Relaxed, Relaxed).is_ok() => {
                self.accounts.exceeded_millis.fetch_add((now.0 - start).max(0), Relaxed);
            }
            _ => {}
        }
        point
    }
}
