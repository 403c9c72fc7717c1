//! Messages that answer no command, on their way to a connection of any worker.
//!
//! A sender writes into the receiver's [`Inbox`], and has the receiver's worker roused if that was empty. That worker
//! moves the inbox into the replies before the connection's turn and between its commands. So a message that was
//! posted before a command arrived is sent before that command's reply.
//!
//! A message cannot wait for its reader, so a receiver that falls behind is closed at its output limit. Where the one
//! behind is the server, which has yet to offer the messages to the socket, it is the sender that waits.
//!
//! Locks are taken in this order: shards, a client's wait, then one of these chains, and last those under which nothing
//! else is locked (the registry, the statistics, and a client's login, subscribed names, labels and home).
//!
//! - The settings, then the users.
//! - A list of receivers (the directory and then an audience, the followers of prefixes, or the monitors), then an
//!   inbox. So a sender never asks for the settings: it is handed what it needs of them.

mod inbox;
#[cfg(test)]
mod tests;

use std::mem;
use std::sync::{Arc, Weak};
use std::time::Duration;

use config::{OutputLimits, Settings};
use resp::Reply;

pub(crate) use self::inbox::Inbox;
use self::inbox::Mail;
use crate::client::{Client, Excess, is_past};
use crate::context::Context;
use crate::engine::Engine;
use crate::memory::Limits;

/// Senders wait for a receiver that has this much to be offered to its socket.
const CONGESTED: usize = 1 << 20;
/// They wait no longer than this for its worker to come round to it.
const PATIENCE_MILLIS: i64 = 1000;
/// A receiver with no more than this unsent stays even when the process is running out of memory.
const TRIFLE: usize = 4096;
/// Sending to a socket costs as much as a hundred messages do. So while this many receivers are about to be roused and
/// each round brings them more, they are left to gather it, for at most so many rounds and bytes.
const CROWD: usize = 64;
const MAX_GATHERING_ROUNDS: usize = 32;
const MAX_GATHERED: usize = 16 << 20;

/// What the settings mean for messages.
#[derive(Clone, Copy)]
struct Bounds {
    output: OutputLimits,
    memory: Limits,
    /// [`CONGESTED`], or less so as to be well under every limit.
    congested: usize,
}

impl Bounds {
    fn new(settings: &Settings, engine: &Engine) -> Bounds {
        let (output, memory) = (settings.client_output_buffer_limit, Limits::new(settings, engine));
        let limits = [output.normal, output.pubsub].into_iter().flat_map(|limit| [limit.hard, limit.soft]);
        let least = limits.filter(|&limit| limit > 0).fold(memory.clients as u64, u64::min);
        Bounds { output, memory, congested: CONGESTED.min(least.div_ceil(4) as usize) }
    }
}

/// One worker's means of sending. It may be used with shards locked.
pub(crate) struct Post {
    pub(crate) engine: &'static Engine,
    worker: usize,
    bounds: Bounds,
    /// Where a message for many is encoded.
    pub(crate) scratch: Reply,
    /// The workers and tokens of those whose inboxes were empty.
    to_rouse: Vec<(usize, usize)>,
    /// Bytes posted in this round, and in the earlier ones for which rousing has been put off.
    posted: usize,
    gathered: usize,
    gathering_rounds: usize,
    /// The id of a receiver that the running connection has outrun.
    outrun: Option<u64>,
    /// The receivers that senders wait for, each sender until the second part is dropped.
    awaited: Vec<(Arc<Client>, Arc<()>)>,
}

impl Post {
    pub fn new(engine: &'static Engine, worker: usize) -> Post {
        Post {
            engine,
            worker,
            bounds: Bounds::new(&engine.settings(), engine),
            scratch: Reply::default(),
            to_rouse: Vec::new(),
            posted: 0,
            gathered: 0,
            gathering_rounds: 0,
            outrun: None,
            awaited: Vec::new(),
        }
    }

    pub fn follow(&mut self, settings: &Settings) {
        self.bounds = Bounds::new(settings, self.engine);
    }

    /// Sends a client what `write` writes in that client's protocol, which may be nothing. Its inbox is locked
    /// meanwhile.
    #[inline]
    pub fn send(&mut self, client: &Client, write: impl FnOnce(&mut Reply)) {
        let mut mail = client.inbox.open();
        if mail.is_closed {
            return;
        }
        let before = mail.frames.len();
        mail.frames.set_ceiling(self.bounds.memory.spare);
        write(&mut mail.frames);
        let waiting = mail.frames.len();
        self.posted += waiting.saturating_sub(before);
        let has_grown = client.inbox.book(&mut mail, self.engine);
        let unsent = waiting + client.gauges.reply_bytes.get();
        if (has_grown || unsent >= self.bounds.congested || mail.frames.overflowed())
            && let Some(excess) = self.examine(client, &mut mail, unsent)
        {
            drop(mail);
            client.inbox.close(self.engine);
            return self.engine.expel(client, excess);
        }
        drop(mail);
        if before == 0 && waiting > 0 {
            self.to_rouse.push(client.home());
        }
    }

    /// Applies the limits here, as the receiver's own worker may be busy.
    #[inline(never)]
    fn examine(&mut self, client: &Client, mail: &mut Mail, unsent: usize) -> Option<Excess> {
        let Bounds { output, memory, congested, .. } = self.bounds;
        if mail.frames.overflowed() || unsent > TRIFLE && self.engine.client_memory() > memory.spare / 2 * 3 {
            return Some(Excess::Memory);
        }
        if unsent < congested {
            return None;
        }
        let now = self.engine.host.now();
        if is_past(client.output_limit(&output), unsent, &mut mail.over_soft_limit, now) {
            return Some(Excess::Output);
        }
        if client.is_congested(congested) && now.since(*mail.congested.get_or_insert(now)) < PATIENCE_MILLIS {
            self.outrun = Some(client.id);
        }
        None
    }

    /// Whether the connection that has just run should call [`Self::wait_for_receiver`].
    #[inline(always)]
    pub fn has_outrun_a_receiver(&self) -> bool {
        self.outrun.is_some()
    }

    /// Gives something that lives until that receiver's messages have been offered to its socket.
    #[cold]
    pub fn wait_for_receiver(&mut self) -> Option<Weak<()>> {
        let (receiver, wait) = (self.engine.clients.find(self.outrun.take()?)?, Arc::new(()));
        let awaited = Arc::downgrade(&wait);
        self.awaited.push((receiver, wait));
        Some(awaited)
    }

    /// Rouses the round's receivers, this worker's own through `woken`. Returns how long the worker may sleep.
    #[inline]
    pub fn end_round(&mut self, woken: &mut Vec<usize>) -> Duration {
        self.outrun = None;
        if self.to_rouse.is_empty() && self.awaited.is_empty() && self.posted == 0 {
            return Duration::MAX;
        }
        let posted = mem::take(&mut self.posted);
        (self.gathered, self.gathering_rounds) = (self.gathered + posted, self.gathering_rounds + 1);
        let has_room = self.gathered < MAX_GATHERED.min(self.bounds.memory.clients / 8)
            && self.gathering_rounds < MAX_GATHERING_ROUNDS;
        if posted > 0 && self.to_rouse.len() >= CROWD && has_room && self.awaited.is_empty() {
            return Duration::ZERO;
        }
        (self.gathered, self.gathering_rounds) = (0, 0);
        for (worker, token) in self.to_rouse.drain(..) {
            if worker == self.worker { woken.push(token) } else { self.engine.host.poke(worker, token) }
        }
        self.awaited.retain(|(receiver, _)| {
            let is_recent = |since| self.engine.host.now().since(since) < PATIENCE_MILLIS;
            receiver.is_congested(self.bounds.congested) && receiver.inbox.is_attended(is_recent, self.engine)
        });
        if self.awaited.is_empty() { Duration::MAX } else { Duration::from_millis(1) }
    }
}

impl Client {
    /// Whether so many bytes of its messages wait for the server, rather than for the peer or for a job of its own.
    fn is_congested(&self, bytes: usize) -> bool {
        self.gauges.has_job.get() == 0 && self.inbox.len() + self.gauges.draining.get() >= bytes
    }
}

impl Context<'_> {
    /// Moves the connection's messages into its replies, of which none is half written.
    pub fn deliver(&mut self) {
        if self.session.quitting {
            return self.session.stop_listening(self.engine);
        }
        self.session.client.inbox.empty_into(self.reply, self.engine);
    }
}
