//! How long a connection's commands wait: for their turn, for a script, or for their reader.

use store::UnixMillis;

use super::{Connection, Pause, REPLY_FLOOR, Status};
use crate::diagnostics::{Awaited, Observation};
use crate::executor::Executor;

/// A connection that is held back for this long counts as paused, and is observed again this often.
const PAUSE_MILLIS: i64 = 100;
const OBSERVED_MILLIS: i64 = 1000;

/// One wait at a time is measured: that of the last command that had arrived when it began.
#[derive(Clone, Copy)]
pub(crate) struct Backlog {
    since: UnixMillis,
    /// Where that command ends, in all the bytes that have been received.
    end: usize,
    awaited: Awaited,
}

/// Since when a connection has been held back, and when it was last observed.
#[derive(Clone, Copy)]
pub(crate) struct Hold(UnixMillis, Option<UnixMillis>);

impl Executor {
    /// Follows a connection's turn.
    #[inline]
    pub(super) fn time_backlog(&mut self, connection: &mut Connection) {
        if connection.backlog.is_some() || connection.status != Status::Idle {
            self.review_backlog(connection);
        }
    }

    #[inline(never)]
    fn review_backlog(&mut self, connection: &mut Connection) {
        let (received, waiting) = (connection.session.client.gauges.received.get(), connection.input.len());
        let is_waiting = matches!(connection.status, Status::Runnable | Status::Parked) && waiting > 0;
        if let Some(over) = connection.backlog.take_if(|it| !is_waiting || received.saturating_sub(waiting) >= it.end) {
            self.keys.note_queueing(self.keys.now.since(over.since).max(0), over.awaited);
        }
        if is_waiting {
            let backlog = connection.backlog.get_or_insert(Backlog {
                since: self.keys.now,
                end: received,
                awaited: Awaited::Turn,
            });
            let is_parked = connection.status == Status::Parked && self.keys.pause == Pause::Nothing;
            backlog.awaited = backlog.awaited.max(match connection.tenancy.hold {
                Some(Hold(_, Some(_))) => Awaited::Reader,
                _ if is_parked && self.engine.scripts.watchdog.0.is_watching() => Awaited::Script,
                _ => Awaited::Turn,
            });
        }
    }

    /// For a connection that cannot send, or is not being read.
    pub(super) fn time_hold(&mut self, connection: &mut Connection) {
        let awaits_reader = connection.status == Status::Runnable && !connection.reply.is_below(REPLY_FLOOR);
        let is_held = awaits_reader || self.clients_are_full() && !self.may_read(connection, true);
        let (now, hold) = (self.keys.now, &mut connection.tenancy.hold);
        if !is_held || connection.session.replica.is_some() {
            return *hold = None;
        }
        let Hold(since, observed) = hold.get_or_insert(Hold(now, None));
        if now.since(*since) >= PAUSE_MILLIS {
            self.keys.vitals.is_pausing = true;
            self.keys.vitals.paused += u64::from(observed.is_none());
            self.chores.stir(now);
            if observed.is_none_or(|then| now.since(then) >= OBSERVED_MILLIS) {
                *observed = Some(now);
                self.keys.books.observer.pending.push(Observation::of_client(&connection.session.client));
            }
        }
    }
}
