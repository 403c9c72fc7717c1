//! The limits on what waits to be sent to a connection.

use std::sync::atomic::Ordering::Relaxed;

use config::{OutputLimit, OutputLimits};
use store::UnixMillis;
use tracing::warn;

use super::{Client, Connection, REPLY_FLOOR, Status};
use crate::engine::Engine;
use crate::executor::Executor;
use crate::stats::Counter;

/// Which limit a connection's replies and messages have passed.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Excess {
    Output,
    Memory,
}

impl Excess {
    fn describe(self) -> (Counter, &'static str) {
        match self {
            Excess::Output => (Counter::OutputLimitDisconnections, "its replies passed client-output-buffer-limit"),
            Excess::Memory => {
                (Counter::EvictedClients, "its replies passed the memory for clients (maxmemory-clients)")
            }
        }
    }
}

/// Whether so many unsent bytes break a limit. `since` remembers when they went over its soft part.
pub(crate) fn is_past(limit: OutputLimit, unsent: usize, since: &mut Option<UnixMillis>, now: UnixMillis) -> bool {
    *since = (limit.soft > 0 && unsent as u64 >= limit.soft).then(|| since.unwrap_or(now));
    limit.hard > 0 && unsent as u64 >= limit.hard
        || since.is_some_and(|since| now.since(since).max(0) as u64 > limit.soft_seconds.saturating_mul(1000))
}

impl Client {
    pub fn output_limit(&self, limits: &OutputLimits) -> OutputLimit {
        if self.is_subscribed() { limits.pubsub } else { limits.normal }
    }

    pub fn warn_of_closing(&self, why: &str) {
        let name = resp::quote(&self.labels.lock().name);
        warn!("Closing client id={} addr={} name={name}: {why}", self.id, self.peer.address);
    }
}

impl Engine {
    /// Tells the log and the flight recorder that a client is closed for holding too much.
    pub(super) fn tell_of_closing(&self, client: &Client, why: &str) {
        client.warn_of_closing(why);
        self.observe(&crate::diagnostics::Observation::of_client(client));
    }

    /// Has a connection of any worker closed.
    #[cold]
    pub(crate) fn expel(&self, client: &Client, excess: Excess) {
        if !client.killed.swap(true, Relaxed) {
            let (counter, why) = excess.describe();
            self.stats.count(counter);
            self.tell_of_closing(client, why);
            self.kill(client);
        }
    }
}

impl Executor {
    #[inline]
    fn output_limit(&self, connection: &Connection) -> OutputLimit {
        let limits = &self.keys.settings.client_output_buffer_limit;
        match &connection.session {
            // A replica's limit is on what the journal keeps for it.
            session if session.replica.is_some() | self.keys.standing.is_replaying => OutputLimit::default(),
            session if session.subscriptions.is_empty() => limits.normal,
            _ => limits.pubsub,
        }
    }

    /// Follows whatever a connection has run. Closes it if its replies have outgrown their limits, and holds it back if
    /// it causes messages faster than they can be sent.
    #[inline]
    pub(crate) fn check_output(&mut self, connection: &mut Connection) {
        if self.keys.books.post.has_outrun_a_receiver() {
            self.hold_back(connection);
        }
        if connection.reply.memory() > 2 * REPLY_FLOOR {
            self.book(connection);
            self.publish_client_memory();
        }
        let (limit, overflowed) = (self.output_limit(connection), connection.reply.overflowed());
        if limit.hard | limit.soft == 0 && !overflowed {
            return;
        }
        let unsent = connection.reply.len() + connection.session.client.inbox.len();
        let excess = if is_past(limit, unsent, &mut connection.tenancy.over_soft_limit, self.keys.now)
            || overflowed && (1..=self.keys.limits.clients as u64).contains(&limit.hard)
        {
            Excess::Output
        } else if overflowed {
            Excess::Memory
        } else {
            return;
        };
        if !connection.session.client.killed.load(Relaxed) {
            let (counter, why) = excess.describe();
            self.expel(connection, counter, why);
        }
    }

    #[cold]
    fn hold_back(&mut self, connection: &mut Connection) {
        let (wait, session) = (self.keys.books.post.wait_for_receiver(), &mut connection.session);
        // A job may hold shards, or be what the receiver waits for.
        if wait.is_some() && session.serving.is_none() && session.job.is_none() {
            session.serving = wait;
            if connection.status == Status::Runnable {
                connection.status = Status::Parked;
            }
        }
    }

    /// Sets the most memory that a connection's replies may grow to, just before its commands run.
    #[inline]
    pub(crate) fn limit_replies(&self, connection: &mut Connection) {
        let (limits, hard) = (&self.keys.limits, self.output_limit(connection).hard as usize);
        let own = if connection.session.client.no_evict.load(Relaxed) { limits.spare } else { limits.clients };
        // All replies together must leave the process within its bound, even before the largest can be closed.
        let left = (limits.dire() + connection.booked).saturating_sub(self.held_by_clients());
        let limit = own.min(left.max(if connection.session.replica.is_some() { usize::MAX } else { 2 * REPLY_FLOOR }));
        // A piece is allocated whole, so the ceiling on memory leaves room above the limit on bytes.
        connection.reply.set_ceiling(if hard == 0 { limit } else { limit.min(hard.saturating_add(2 * REPLY_FLOOR)) });
    }
}
