//! A connection's buffers and state.

mod description;
mod input;
mod limits;
mod output;
mod pulling;
mod registry;
mod socket;
mod waits;

use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Weak};
use std::time::Duration;

use resp::{Limits, OwnedArgs, Protocol, Reply};
use store::{Db, UnixMillis};

pub(crate) use self::input::Input;
use self::limits::Tenancy;
pub(crate) use self::limits::{BASE_MEMORY, Spares};
pub(crate) use self::output::{Excess, is_past};
pub use self::pulling::Pulled;
pub use self::registry::Peer;
pub(crate) use self::registry::{Client, Clients, Gauge, Pause, Tie};
use self::socket::Buffers;
use self::waits::Backlog;
use crate::acl::Identity;
use crate::blocking::{Ending, Sleeper};
use crate::command::Command;
use crate::context::Job;
use crate::diagnostics::{Caller, Observation};
use crate::engine::Engine;
use crate::journal::Mark;
use crate::keyspace::{Claim, Watches};
use crate::pubsub::Subscriptions;
use crate::replication::{Introduction, Replica};
use crate::tracking::Tracker;

/// A connection's commands are not executed while it has this many bytes of replies unsent.
pub(crate) const REPLY_FLOOR: usize = 64 * 1024;

/// One that has not authenticated stops at this many, and goes on when all have been sent.
const GUEST_REPLIES: usize = 1024;

/// What a connection is waiting for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Status {
    /// More input.
    Idle,
    /// Another turn, once its replies are under the floor.
    Runnable,
    /// A busy shard, or the end of a pause. It should be given a turn now and then.
    Parked,
    /// A key. It should be given a turn when it is poked or listed by [`crate::Executor::woken`].
    Blocked,
    /// Its replies to be sent, after which it is closed.
    Closing,
    /// Nothing: it is closed at once.
    Closed,
}

/// `CLIENT REPLY`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Replies {
    On,
    Off,
    /// Off for the next command only.
    Skip,
}

/// Commands queued by `MULTI`.
#[derive(Default)]
pub(crate) struct Transaction {
    pub queue: Vec<(&'static Command, OwnedArgs)>,
    /// Bytes of all the queued commands, and of those that may add data.
    pub bytes: usize,
    pub written_bytes: usize,
    /// The part of `bytes` that is large arguments, which the pool counts against clients.
    pub large_bytes: usize,
    /// A command could not be queued.
    pub doomed: bool,
}

/// A command whose job outlasted its turn.
pub(crate) struct Unfinished {
    pub command: &'static Command,
    pub args: OwnedArgs,
    pub took: Duration,
    /// It was sent under `CLIENT REPLY OFF` or `SKIP`.
    pub muted: bool,
}

/// What a connection's commands have made of it.
pub(crate) struct Session {
    pub client: Arc<Client>,
    pub db: Db,
    pub identity: Identity,
    pub subscriptions: Subscriptions,
    pub tracker: Tracker,
    pub is_monitor: bool,
    /// Its commands need no checking but for their arity, and nobody watches them. The executor keeps this true.
    pub is_plain: bool,
    /// Its job is a script that holds shards, so it must stay with its worker and have turns until that ends.
    pub is_pinned: bool,
    /// The running command was called by a script.
    pub is_in_script: bool,
    pub replies: Replies,
    /// Set by a command to close the connection once its reply is sent.
    pub quitting: bool,
    pub transaction: Option<Box<Transaction>>,
    pub watches: Option<Box<Watches>>,
    pub job: Option<Box<dyn Job>>,
    pub unfinished: Option<Box<Unfinished>>,
    pub sleeper: Option<Box<Sleeper>>,
    /// Alive while the worker has yet to serve clients that waited for this one's last write, or to send on the
    /// messages that it has caused.
    pub serving: Option<Weak<()>>,
    /// It stands for a blocked client whose command is being run again.
    pub is_stand_in: bool,
    pub claim: Option<Claim>,
    pub last_command: Option<&'static Command>,
    pub commands: usize,
    /// Where its last change ends in the journal.
    pub mark: Mark,
    pub introduction: Option<Box<Introduction>>,
    pub replica: Option<Arc<Replica>>,
    /// Who it is, as observations tell it.
    pub caller: Option<Arc<Caller>>,
    /// The call whose long reply is being written.
    pub streaming: Option<Box<Observation>>,
    /// The record of some key's fate may name it.
    pub has_removed: bool,
}

impl Session {
    pub fn new(client: Arc<Client>) -> Session {
        Session {
            client,
            db: 0,
            identity: Identity::default(),
            subscriptions: Subscriptions::default(),
            tracker: Tracker::default(),
            is_monitor: false,
            is_plain: false,
            is_pinned: false,
            is_in_script: false,
            replies: Replies::On,
            quitting: false,
            transaction: None,
            watches: None,
            job: None,
            unfinished: None,
            sleeper: None,
            serving: None,
            is_stand_in: false,
            claim: None,
            last_command: None,
            commands: 0,
            mark: Mark::default(),
            introduction: None,
            replica: None,
            caller: None,
            streaming: None,
            has_removed: false,
        }
    }

    /// Ends all that would send it messages, and drops those that wait.
    pub fn stop_listening(&mut self, engine: &Engine) {
        engine.pubsub.leave(self);
        engine.monitors.leave(self);
        engine.tracking.leave(self);
        self.client.inbox.discard(engine);
    }

    /// Whether it has not authenticated, and has as many replies as it may then hold.
    pub fn must_send_first(&self, reply: &Reply) -> bool {
        !self.identity.is_authenticated() && !reply.is_below(GUEST_REPLIES)
    }

    pub fn no_touch(&self) -> bool {
        self.client.no_touch.load(Relaxed)
    }

    #[inline]
    fn memory(&self) -> usize {
        let queue = |queued: &Transaction| {
            queued.bytes - queued.large_bytes + queued.queue.capacity() * size_of::<(&Command, OwnedArgs)>()
        };
        self.transaction.as_deref().map_or(0, queue)
            + self.watches.as_ref().map_or(0, |watches| watches.memory())
            + self.job.as_ref().map_or(0, |job| job.memory())
            + self.sleeper.as_ref().map_or(0, |sleeper| sleeper.memory())
            + self.subscriptions.memory()
    }

    /// Lets other connections see this one's state.
    #[inline]
    pub fn publish(&self, reply: &Reply) {
        let (gauges, transaction) = (&self.client.gauges, self.transaction.as_deref());
        gauges.last_command.set(self.last_command.map_or(0, |command| command.id + 1));
        gauges.commands.set(self.commands);
        gauges.db.set(self.db.into());
        let protocol = if reply.protocol == Protocol::Resp2 { 2 } else { 3 };
        if gauges.protocol.get() != protocol {
            gauges.protocol.set(protocol);
            self.client.inbox.set_protocol(reply.protocol);
        }
        gauges.queued.set(transaction.map_or(0, |transaction| transaction.queue.len() + 1));
        gauges.queued_bytes.set(transaction.map_or(0, |transaction| transaction.bytes));
        if self.watches.is_some() || gauges.watches.get() > 0 {
            gauges.watches.set(self.watches.as_ref().map_or(0, |watches| watches.keys().len()));
            *self.client.watches_broken.lock() = self.watches.as_ref().map(|watches| watches.flag().clone());
        }
        gauges.set_reply(reply);
    }
}

pub struct Connection {
    pub(crate) input: Input,
    pub(crate) reply: Reply,
    pub(crate) session: Session,
    pub(crate) status: Status,
    /// The peer will send no more. What it has sent still runs.
    pub(crate) ended: bool,
    /// Its replies acknowledge a write that has yet to reach the disk.
    pub(crate) is_withheld: bool,
    tenancy: Tenancy,
    backlog: Option<Backlog>,
    /// Bytes in the clients' account for this connection.
    booked: usize,
    transport_memory: usize,
    buffers: Buffers,
}

impl Connection {
    fn new(session: Session) -> Connection {
        Connection {
            input: Input::default(),
            reply: Reply::default(),
            session,
            status: Status::Idle,
            ended: false,
            is_withheld: false,
            tenancy: Tenancy::default(),
            backlog: None,
            booked: 0,
            transport_memory: 0,
            buffers: Buffers::default(),
        }
    }

    /// One for commands that are replayed.
    pub(crate) fn trusted(client: Arc<Client>, db: Db) -> Connection {
        client.no_evict.store(true, Relaxed);
        Connection::new(Session { db, identity: Identity::trusted(), ..Session::new(client) })
    }

    /// Whether it has replies that may be sent.
    #[inline]
    pub fn has_reply(&self) -> bool {
        !self.reply.is_empty() && !self.is_withheld
    }

    /// Whether it should be given a turn now and then, though nothing happens to it.
    #[inline]
    pub fn is_parked(&self) -> bool {
        self.status == Status::Parked || self.is_withheld
    }

    #[inline]
    pub fn status(&self) -> Status {
        self.status
    }

    /// Whether giving it a turn now can get anything done.
    #[inline]
    pub fn wants_turn(&self) -> bool {
        let floor = if self.is_guest() { 1 } else { REPLY_FLOOR };
        self.status == Status::Runnable && (self.reply.is_below(floor) || self.session.is_pinned)
    }

    #[inline]
    fn is_guest(&self) -> bool {
        !self.session.identity.is_authenticated()
    }

    /// How many more bytes it should be given before its next turn, if it has not authenticated.
    #[inline]
    pub fn read_limit(&self) -> Option<usize> {
        self.is_guest().then(|| Limits::GUEST_MAX_COMMAND.saturating_sub(self.input.len()))
    }

    /// Whether it may go to another worker now.
    pub fn is_movable(&self) -> bool {
        !self.session.is_pinned
    }

    #[inline]
    pub fn reply(&self) -> &Reply {
        &self.reply
    }

    /// Notes that the peer has shut its side down.
    pub fn end_input(&mut self) {
        self.ended = true;
        // At once, so that not even a command of this round gives it an element.
        self.session.client.end_wait(Ending::Abandoned);
        self.wake();
    }

    #[inline]
    pub fn wake(&mut self) {
        if matches!(self.status, Status::Idle | Status::Parked) {
            self.status = Status::Runnable;
        }
    }

    /// Notes what is held for it outside the engine, such as its TLS state. It is booked at the next review.
    #[inline]
    pub fn set_transport_memory(&mut self, bytes: usize) {
        self.transport_memory = bytes;
    }

    /// For a peer that can no longer be sent anything.
    pub fn drop_replies(&mut self) {
        self.reply.clear();
    }

    /// Notes which worker serves it from now on, and under which token. That worker must then review it.
    pub fn settle_at(&self, worker: usize, token: usize) {
        *self.session.client.home.lock() = (worker, token);
    }

    fn active_at(&self) -> UnixMillis {
        UnixMillis(self.session.client.gauges.active_at.get() as i64)
    }
}
