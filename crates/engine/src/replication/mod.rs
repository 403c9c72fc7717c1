//! Replication, in Redis's protocol.
//!
//! The journal's stream for replicas is the backlog and every replica's buffer at once. Each replica reads it at its
//! own offset, on an ordinary connection. A replica's link to its primary is a thread, which adds the primary's stream
//! to that same log as it is run, so that chains and promoted replicas have the same offsets as the primary.
//!
//! The state's lock is taken after any shards, and before the journal's.

mod downstream;
mod failover;
mod link;
mod report;
mod roles;
mod transfer;
mod upkeep;

use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicI64, AtomicU64};

use config::{Address, Settings};
use parking_lot::Mutex;
use store::{Db, UnixMillis};

pub(crate) use self::downstream::{Introduction, Replica, Wanted};
use self::failover::Failover;
pub(crate) use self::failover::Plan;
pub(crate) use self::transfer::Transfer;
use crate::client::Client;
use crate::engine::{Engine, random_id};
use crate::journal::{Log, Targets};

/// A place in a history of changes.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Position {
    pub id: String,
    pub offset: u64,
    /// The database that is selected there.
    pub db: Db,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum LinkPhase {
    Down,
    Connecting,
    Handshake,
    Sync,
    Up,
}

/// The primary that this server follows.
struct Upstream {
    address: Address,
    phase: LinkPhase,
    /// While the link is up.
    client: Option<Arc<Client>>,
    /// `None` if it has never been up.
    down_since: Option<UnixMillis>,
    /// Of the snapshot: its size if that is known, and how much has arrived.
    expected: Option<u64>,
    received: u64,
    heard_at: UnixMillis,
}

struct State {
    /// Names the history that the log is a part of.
    id: String,
    /// The history from which that one branched, and the offset at which it did.
    former: Option<(String, u64)>,
    /// The data is that of the history at the log's end.
    has_history: bool,
    /// A chunk from the primary is in the log, and has not all been run.
    is_mid_chunk: bool,
    replicas: Vec<Arc<Replica>>,
    upstream: Option<Upstream>,
    /// The number of the link that may change the data. It rises with every change of role.
    link: u64,
    failover: Option<Failover>,
    pinged_at: UnixMillis,
    /// When it last had a replica, or was one.
    needed_at: UnixMillis,
    /// The end of the log when replicas were last asked for their offsets.
    asked_at: Option<u64>,
}

pub(crate) struct Replication {
    state: Mutex<State>,
    /// These follow from the state, and are written under its lock.
    is_replica: AtomicBool,
    is_linked: AtomicBool,
    holds_writers: AtomicBool,
    has_replicas: AtomicBool,
    has_history: AtomicBool,
    lacks_replicas: AtomicBool,
    /// On a replica, the offset up to which the primary's stream has been run and has been received.
    applied: AtomicU64,
    received: AtomicU64,
    next_tick: AtomicI64,
}

impl Replication {
    pub fn new(settings: &Settings, now: UnixMillis) -> Replication {
        let state = State {
            id: random_id(),
            former: None,
            has_history: false,
            is_mid_chunk: false,
            replicas: Vec::new(),
            upstream: settings.replicaof.clone().map(|address| Upstream::new(address, now)),
            link: 0,
            failover: None,
            pinged_at: now,
            needed_at: now,
            asked_at: None,
        };
        Replication {
            is_replica: state.upstream.is_some().into(),
            is_linked: AtomicBool::new(false),
            holds_writers: AtomicBool::new(false),
            has_replicas: AtomicBool::new(false),
            has_history: AtomicBool::new(false),
            lacks_replicas: (state.good_replicas(settings, now).is_some()).into(),
            applied: AtomicU64::new(0),
            received: AtomicU64::new(0),
            next_tick: AtomicI64::new(0),
            state: Mutex::new(state),
        }
    }

    /// Works on the state, and publishes what follows from it.
    fn change<T>(&self, work: impl FnOnce(&mut State) -> T) -> T {
        let mut state = self.state.lock();
        let result = work(&mut state);
        for (flag, is_set) in [
            (&self.is_replica, state.upstream.is_some()),
            (&self.is_linked, state.is_linked()),
            // A replica that has just been promoted finishes its primary's writes before it takes any of its own.
            (&self.holds_writers, state.is_mid_chunk && state.upstream.is_none() || state.failover.is_some()),
            (&self.has_replicas, !state.replicas.is_empty()),
            (&self.has_history, state.has_history),
        ] {
            if flag.load(Relaxed) != is_set {
                flag.store(is_set, Release);
            }
        }
        result
    }

    #[inline(always)]
    pub fn is_replica(&self) -> bool {
        self.is_replica.load(Acquire)
    }

    pub fn is_linked(&self) -> bool {
        self.is_linked.load(Relaxed)
    }

    #[inline(always)]
    pub fn holds_writers(&self) -> bool {
        self.holds_writers.load(Acquire)
    }

    #[inline(always)]
    pub fn has_replicas(&self) -> bool {
        self.has_replicas.load(Relaxed)
    }

    /// By `min-replicas-to-write`. It means nothing on a replica.
    #[inline(always)]
    pub fn lacks_replicas(&self) -> bool {
        self.lacks_replicas.load(Relaxed)
    }
}

impl Upstream {
    fn new(address: Address, now: UnixMillis) -> Upstream {
        Upstream {
            address,
            phase: LinkPhase::Down,
            client: None,
            down_since: None,
            expected: None,
            received: 0,
            heard_at: now,
        }
    }
}

impl State {
    fn is_linked(&self) -> bool {
        self.upstream.as_ref().is_some_and(|upstream| upstream.phase == LinkPhase::Up)
    }

    fn position(&self, engine: &Engine) -> Option<Position> {
        let (offset, db) = engine.journal.with(|it| (it.replicas.log.end(), it.replicas.db.unwrap_or(0)));
        self.has_history.then(|| Position { id: self.id.clone(), offset, db })
    }

    /// The data is now that of a position, or of none. No replica can go on from what it has.
    fn reset(&mut self, engine: &Engine, position: Option<Position>) {
        self.drop_replicas(engine);
        (self.has_history, self.former, self.asked_at) = (position.is_some(), None, None);
        let is_open = self.has_history && self.upstream.is_none();
        let offset = engine.journal.with(|streams| {
            let stream = &mut streams.replicas;
            stream.log = Log::starting_at(position.as_ref().map_or(stream.log.end(), |it| it.offset));
            (stream.db, stream.is_open) = (position.as_ref().map(|it| it.db), is_open);
            stream.log.end()
        });
        engine.replication.applied.store(offset, Release);
        engine.replication.received.store(offset, Relaxed);
        engine.appending.forget_replicated();
        self.id = position.map_or_else(random_id, |position| position.id);
        engine.set_target(Targets::REPLICAS, self.has_history);
    }

    /// The history goes on under another name. Replicas learn it as they connect again.
    fn branch(&mut self, engine: &Engine, id: String) {
        let offset = engine.journal.with(|streams| streams.replicas.log.end());
        self.former = Some((std::mem::replace(&mut self.id, id), offset)).filter(|_| self.has_history);
        self.drop_replicas(engine);
    }

    fn drop_replicas(&mut self, engine: &Engine) {
        self.replicas.drain(..).for_each(|replica| engine.kill(&replica.client));
    }
}

impl Engine {
    /// Where a snapshot stands in the history, if it stands anywhere. Every shard must be locked. The outer `None`
    /// means that this is no instant for one.
    pub(crate) fn position_of_instant(&self) -> Option<Option<Position>> {
        let state = self.replication.state.lock();
        (!state.is_mid_chunk).then(|| state.position(self).filter(|_| self.journal_is_complete()))
    }

    /// Takes up the position at which the loaded snapshot was saved.
    pub(crate) fn resume_history(&self, position: Position) {
        self.replication.change(|state| {
            state.reset(self, Some(position));
            // It may have gone on past that position before, with other changes than it will have now.
            if state.upstream.is_none() {
                state.branch(self, random_id());
                self.journal.with(|streams| streams.replicas.db = None);
            }
        });
    }

    /// For data that has been replaced.
    pub(crate) fn forget_history(&self) {
        self.replication.change(|state| {
            state.reset(self, None);
            state.upstream.iter().flat_map(|upstream| &upstream.client).for_each(|client| self.kill(client));
        });
    }

    /// The offset in the history up to which all changes have been journaled.
    pub(crate) fn applied_offset(&self) -> u64 {
        match self.replication.is_replica() {
            true => self.replication.applied.load(Acquire),
            false => self.journal.with(|streams| streams.replicas.log.end()),
        }
    }
}
