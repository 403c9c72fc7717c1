//! What every worker can see of every connection.

use std::collections::BTreeMap;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicI64, AtomicU64, AtomicUsize};
use std::sync::{Arc, OnceLock};

use parking_lot::Mutex;
use resp::Reply;
use store::UnixMillis;

use crate::acl::Login;
use crate::blocking::Wait;
use crate::engine::Engine;
use crate::post::Inbox;
use crate::pubsub::Subscribed;
use crate::tracking::Tracked;

/// Who is at the other end of a connection.
#[derive(Clone, Debug, Default)]
pub struct Peer {
    pub address: String,
    pub local_address: String,
    pub descriptor: i32,
    pub is_unix: bool,
    /// On a Unix socket or the loopback interface.
    pub is_local: bool,
}

#[derive(Clone, Default)]
pub(crate) struct Labels {
    pub name: Vec<u8>,
    pub lib_name: Vec<u8>,
    pub lib_version: Vec<u8>,
}

/// A figure that a connection's worker writes at the end of each turn, and anybody reads.
#[derive(Default)]
pub(crate) struct Gauge(AtomicUsize);

impl Gauge {
    #[inline]
    pub fn get(&self) -> usize {
        self.0.load(Relaxed)
    }

    #[inline]
    pub fn set(&self, value: usize) {
        self.0.store(value, Relaxed);
    }
}

#[derive(Default)]
pub(crate) struct Gauges {
    /// Unix milliseconds of the last command or bytes received.
    pub active_at: Gauge,
    /// One more than the id of the last command, or zero.
    pub last_command: Gauge,
    pub db: Gauge,
    /// 2 or 3.
    pub protocol: Gauge,
    /// One more than the number of queued commands inside `MULTI`, and otherwise zero.
    pub queued: Gauge,
    pub queued_bytes: Gauge,
    pub watches: Gauge,
    pub input_bytes: Gauge,
    pub input_capacity: Gauge,
    /// Unsent replies: bytes in the piece being filled, full pieces, and bytes in all.
    pub reply_tail: Gauge,
    pub reply_pieces: Gauge,
    pub reply_bytes: Gauge,
    pub reply_capacity: Gauge,
    /// What is kept for a replica, and has yet to become its replies.
    pub owed: Gauge,
    /// When it was last patrolled: bytes that are sent from where they lie, and the memory that only they keep.
    pub reply_shared: Gauge,
    pub reply_kept: Gauge,
    /// The unsent bytes if its socket took some when it was last offered them, and otherwise zero.
    pub draining: Gauge,
    pub has_job: Gauge,
    /// Its next command waits for the end of `CLIENT PAUSE`.
    pub is_paused: Gauge,
    /// All that it holds but its inbox and its prefixes.
    pub memory: Gauge,
    pub commands: Gauge,
    pub received: Gauge,
    /// How often bytes have arrived, and how often they found no input waiting.
    pub reads: Gauge,
    pub pipelines: Gauge,
    pub sent: Gauge,
}

impl Gauges {
    #[inline]
    pub fn set_reply(&self, reply: &Reply) {
        self.reply_pieces.set(reply.shape().0);
        self.reply_tail.set(reply.shape().1);
        self.reply_bytes.set(reply.len());
        self.reply_capacity.set(reply.shape().2);
    }
}

/// What the other end of a connection is to this server.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Tie {
    Primary,
    Replica,
}

#[derive(Default)]
pub(crate) struct Client {
    pub id: u64,
    pub peer: Peer,
    pub created: UnixMillis,
    /// The worker that serves it, and its token there.
    pub(super) home: Mutex<(usize, usize)>,
    pub labels: Mutex<Labels>,
    pub gauges: Gauges,
    pub no_evict: AtomicBool,
    pub no_touch: AtomicBool,
    pub killed: AtomicBool,
    /// It is closed once its replies have been sent.
    pub is_closing: AtomicBool,
    pub is_monitor: AtomicBool,
    pub(super) tie: OnceLock<Tie>,
    pub wait: Mutex<Wait>,
    /// Set when a key that it watches changes.
    pub(super) watches_broken: Mutex<Option<Arc<AtomicBool>>>,
    pub subscribed: Subscribed,
    pub inbox: Inbox,
    pub login: Login,
    pub tracked: Tracked,
}

impl Client {
    pub fn tie(&self) -> Option<Tie> {
        self.tie.get().copied()
    }

    /// Replication has limits of its own, so the connection is never closed for the clients' sake.
    pub fn set_tie(&self, tie: Tie) {
        self.tie.get_or_init(|| tie);
        self.no_evict.store(true, Relaxed);
    }

    pub fn home(&self) -> (usize, usize) {
        *self.home.lock()
    }

    /// Whether it counts as blocked, as one that a pause holds back does too.
    pub fn is_held_up(&self) -> bool {
        self.is_blocked() || self.gauges.is_paused.get() > 0
    }

    pub fn memory(&self) -> usize {
        self.gauges.memory.get() + self.inbox.memory() + self.tracked.prefix_bytes.get()
    }
}

/// Which commands `CLIENT PAUSE` holds back.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Pause {
    Nothing,
    Writes,
    All,
}

#[derive(Default)]
pub(crate) struct Clients {
    by_id: Mutex<BTreeMap<u64, Arc<Client>>>,
    /// The same number, for reading without the lock.
    count: AtomicUsize,
    last_id: AtomicU64,
    writes_paused_until: AtomicI64,
    all_paused_until: AtomicI64,
    /// When the clients' account went over its limit, or zero if it is within it.
    pub full_since: AtomicI64,
}

impl Clients {
    pub fn register(&self, peer: Peer, created: UnixMillis) -> Arc<Client> {
        let client =
            Arc::new(Client { id: self.last_id.fetch_add(1, Relaxed) + 1, peer, created, ..Client::default() });
        self.by_id.lock().insert(client.id, client.clone());
        self.count.fetch_add(1, Relaxed);
        client
    }

    pub fn unregister(&self, client: &Client) {
        if self.by_id.lock().remove(&client.id).is_some() {
            self.count.fetch_sub(1, Relaxed);
        }
    }

    #[inline]
    pub fn count(&self) -> usize {
        self.count.load(Relaxed)
    }

    pub fn find(&self, id: u64) -> Option<Arc<Client>> {
        self.by_id.lock().get(&id).cloned()
    }

    /// In order of id.
    pub fn all(&self) -> Vec<Arc<Client>> {
        self.by_id.lock().values().cloned().collect()
    }

    /// A pause is only ever lengthened by another.
    pub fn pause(&self, what: Pause, until: UnixMillis) {
        let deadline = if what == Pause::All { &self.all_paused_until } else { &self.writes_paused_until };
        deadline.fetch_max(until.0, Relaxed);
    }

    pub fn unpause(&self) {
        self.all_paused_until.store(0, Relaxed);
        self.writes_paused_until.store(0, Relaxed);
    }

    #[inline]
    pub fn paused(&self, now: UnixMillis) -> Pause {
        if now.0 < self.all_paused_until.load(Relaxed) {
            Pause::All
        } else if now.0 < self.writes_paused_until.load(Relaxed) {
            Pause::Writes
        } else {
            Pause::Nothing
        }
    }
}

impl Engine {
    /// Has a connection closed by its worker, with its replies unsent. It is no longer listed from now on.
    pub(crate) fn kill(&self, client: &Client) {
        client.killed.store(true, Relaxed);
        self.clients.unregister(client);
        self.poke(client);
    }

    /// Has a connection given a turn.
    pub(crate) fn poke(&self, client: &Client) {
        let (worker, token) = client.home();
        self.host.poke(worker, token);
    }
}
