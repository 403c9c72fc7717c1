//! Commands that wait for a key.
//!
//! A handler that finds nothing to reply with ends in `cx.block(args, keys, Want::new(kind), deadline)`. When a write
//! leaves one of those keys holding that kind of collection, the handler is called again with `args`, on the writer's
//! worker and with its keys locked. It then replies, fails, or calls `block` again and so keeps its place and deadline.
//! It must start no job. With `block_with_alarm` it is called again at a given time too.
//! [`timeout_in_seconds`] and [`timeout_in_millis`] read the deadline.
//!
//! - `lines`: each shard's queues of waiters. A write to a key that has one leaves a note with its worker.
//! - `serve`: the worker follows its notes up once the command or transaction has unlocked.
//! - `sleeper`: the waiting connection's side, which is its timer and the delivery of its answer.
//!
//! A wait ends once, under the lock of its client's [`Wait`]. That lock is taken after any shards, never before.

mod goals;
mod lines;
mod serve;
mod sleeper;
#[cfg(test)]
mod tests;
mod timeouts;

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicI64, AtomicU64, AtomicUsize};
use std::sync::{Arc, Weak};

use collections::Kind;
use parking_lot::Mutex;
use resp::{Args, OwnedArgs, Protocol, Reply};
use store::{Db, UnixMillis};

pub(crate) use self::goals::Goal;
pub(crate) use self::lines::{Lines, Notes};
pub(crate) use self::serve::Errands;
pub(crate) use self::sleeper::{Sleeper, Timers};
pub(crate) use self::timeouts::{timeout_in_millis, timeout_in_seconds};
use crate::client::Client;
use crate::command::Command;
use crate::context::Context;
use crate::error::{Error, Outcome};
use crate::journal::Mark;

/// What a key must hold for a waiter's handler to be called again.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Want(u8);

impl Want {
    /// Any change to the key, its removal too. This is for `XREADGROUP`, which fails when its group has gone.
    pub const ANY_CHANGE: Want = Want(u8::MAX);

    pub const fn new(kind: Kind) -> Want {
        Want(1 << kind as u8)
    }

    fn is_met_by(self, kind: Option<Kind>) -> bool {
        self.0 == Want::ANY_CHANGE.0 || kind.is_some_and(|kind| self.0 & Want::new(kind).0 != 0)
    }
}

/// What all workers share.
#[derive(Default)]
pub(crate) struct Blocking {
    last_ticket: AtomicU64,
    /// The number of keys that are waited for.
    pub keys: AtomicUsize,
    /// Those of them whose removal would wake a waiter.
    pub keys_minding_removal: AtomicUsize,
    goals: Mutex<Vec<Weak<Waiter>>>,
    has_goals: AtomicBool,
}

/// A blocked command, with all that another worker needs to run it.
struct Waiter {
    /// Its place in every line. Tickets start at one.
    ticket: u64,
    client: Arc<Client>,
    command: &'static Command,
    args: OwnedArgs,
    keys: OwnedArgs,
    want: Want,
    db: Db,
    protocol: Protocol,
    /// The Unix millisecond after which its handler is called again, though no key has changed.
    alarm: AtomicI64,
    /// What must be acknowledged, if it waits for that rather than for keys.
    goal: Option<(Goal, Mark)>,
}

impl Waiter {
    /// Whether its client, whose wait this is, still wants its answer.
    fn is_pending(&self, wait: &Wait) -> bool {
        matches!(*wait, Wait::Pending { ticket, .. } if ticket == self.ticket) && !self.client.killed.load(Relaxed)
    }
}

/// How far a client's blocked command has got.
#[derive(Default)]
pub(crate) enum Wait {
    #[default]
    None,
    Pending {
        ticket: u64,
        deadline: Option<UnixMillis>,
    },
    Ended(Ending),
}

pub(crate) enum Ending {
    Served(Box<Reply>),
    TimedOut,
    /// By `CLIENT UNBLOCK … ERROR`.
    Interrupted,
    /// The server has become a replica.
    Demoted,
    /// The peer has gone.
    Abandoned,
}

impl Client {
    /// Ends its wait, if it is waiting. Its worker must then look at it.
    pub fn end_wait(&self, ending: Ending) -> bool {
        let mut wait = self.wait.lock();
        let is_pending = matches!(*wait, Wait::Pending { .. });
        if is_pending {
            *wait = Wait::Ended(ending);
        }
        is_pending
    }

    pub fn is_blocked(&self) -> bool {
        matches!(*self.wait.lock(), Wait::Pending { .. })
    }

    pub fn is_blocked_with_timeout(&self) -> bool {
        matches!(*self.wait.lock(), Wait::Pending { deadline: Some(_), .. })
    }
}

impl Context<'_> {
    /// Makes the connection wait for some of the keys in `args`, which are the words to call the handler with again.
    /// The handler must return what this does. Inside a transaction, and at the deadline, the reply is a null array.
    pub fn block<'k>(
        &mut self,
        args: Args<'_>,
        keys: impl IntoIterator<Item = &'k [u8]>,
        want: Want,
        deadline: Option<UnixMillis>,
    ) -> Outcome {
        self.block_with_alarm(args, keys, want, deadline, UnixMillis::NEVER)
    }

    /// The same for a command that may have something to reply after some time. Each call replaces the last one's alarm.
    pub fn block_with_alarm<'k>(
        &mut self,
        args: Args<'_>,
        keys: impl IntoIterator<Item = &'k [u8]>,
        want: Want,
        deadline: Option<UnixMillis>,
        alarm: UnixMillis,
    ) -> Outcome {
        if self.may_not_block() && !self.session.is_stand_in {
            self.reply.null_array();
            return Ok(());
        }
        if self.session.is_stand_in {
            self.keys.errands.alarm = Some(alarm);
            return Err(Error::Blocked);
        }
        let waiter = Arc::new(Waiter { keys: keys.into_iter().collect(), ..self.waiter(args, want, alarm) });
        let outcome = self.sleep(waiter.clone(), deadline);
        self.keys.join_lines(&waiter);
        outcome
    }

    fn may_not_block(&self) -> bool {
        self.keys.in_transaction || self.keys.standing.is_replaying
    }

    /// The running command, waiting for nothing yet.
    fn waiter(&self, args: Args<'_>, want: Want, alarm: UnixMillis) -> Waiter {
        Waiter {
            ticket: self.engine.blocking.0.last_ticket.fetch_add(1, Relaxed) + 1,
            client: self.session.client.clone(),
            command: self.session.last_command.expect("a command is running"),
            args: args.into(),
            keys: OwnedArgs::default(),
            want,
            db: self.keys.db,
            protocol: self.reply.protocol,
            alarm: AtomicI64::new(alarm.0),
            goal: None,
        }
    }

    fn sleep(&mut self, waiter: Arc<Waiter>, deadline: Option<UnixMillis>) -> Outcome {
        *waiter.client.wait.lock() = Wait::Pending { ticket: waiter.ticket, deadline };
        self.session.sleeper = Some(Box::new(Sleeper::new(waiter, deadline)));
        Err(Error::Blocked)
    }
}
