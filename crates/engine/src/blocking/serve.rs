//! Running blocked commands again, on the worker that changed their keys.

use std::collections::VecDeque;
use std::mem;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Weak};
use std::time::Instant;

use resp::Reply;
use store::{Entry, UnixMillis};

use super::lines::{Note, Notes};
use super::{Ending, Wait, Waiter};
use crate::client::{Client, Pause, REPLY_FLOOR, Session};
use crate::command::Flags;
use crate::context::{Context, Step};
use crate::error::Error;
use crate::keyspace::Keyspace;
use crate::stats::Meter;

/// What one worker has yet to do for blocked clients.
#[derive(Default)]
pub(crate) struct Errands {
    /// Notes that outlasted their writer's turn. The writer's next command waits until the second part is dropped.
    backlog: VecDeque<(Notes, Arc<()>)>,
    /// Those whose wait is over, and who still stand in the lines of a busy shard.
    departed: Vec<Arc<Waiter>>,
    /// The tokens of this worker's own connections whose wait has ended, or that have messages.
    pub(super) woken: Vec<usize>,
    /// What the handler that has just been called again has asked for, in going on waiting.
    pub(super) alarm: Option<UnixMillis>,
}

impl Context<'_> {
    /// Serves those who wait for the keys that the last command changed. False means that the rest is left to the
    /// background, and that the connection's next command must wait for it.
    #[cold]
    pub fn serve_waiters(&mut self) -> bool {
        self.meter.stop();
        let is_done = self.keys.follow_notes(self.meter, self.meter.mark()) == Step::Done;
        if !is_done {
            self.session.serving = Some(self.keys.postpone_notes());
        }
        self.keys.act_for(self.session);
        self.meter.lap();
        is_done
    }
}

impl Keyspace {
    /// Has a client's worker look at it.
    pub fn rouse(&mut self, client: &Client) {
        let (worker, token) = client.home();
        if worker == self.worker { self.errands.woken.push(token) } else { self.engine.host.poke(worker, token) }
    }

    /// Takes a waiter whose wait is over out of its lines, now or soon.
    pub(super) fn dismiss(&mut self, waiter: Arc<Waiter>) {
        if !self.try_to_dismiss(&waiter) {
            self.errands.departed.push(waiter);
        }
    }

    fn try_to_dismiss(&mut self, waiter: &Waiter) -> bool {
        self.with_keys(waiter.keys.args().iter(), |keys| keys.leave_lines(waiter)).is_some()
    }

    /// Does a slice of what was left for later, and of what expiry and eviction have noted.
    pub fn run_errands(&mut self, meter: &mut Meter) -> Step {
        if !self.books.notes.is_empty() {
            self.postpone_notes();
        }
        if self.errands.backlog.is_empty() && self.errands.departed.is_empty() {
            return Step::Done;
        }
        let (began, mut result) = (Instant::now(), Step::Done);
        for _ in 0..self.errands.backlog.len() {
            let (notes, writer) = self.errands.backlog.pop_front().expect("they were counted");
            self.books.notes = notes;
            let step = self.follow_notes(meter, began);
            if step != Step::Done {
                self.errands.backlog.push_back((mem::take(&mut self.books.notes), writer));
                result = step;
            }
            if step == Step::More {
                break;
            }
        }
        while let Some(waiter) = self.errands.departed.pop() {
            if !self.try_to_dismiss(&waiter) {
                self.errands.departed.push(waiter);
                return if result == Step::More { result } else { Step::Blocked };
            }
            if began.elapsed() > self.slice {
                return Step::More;
            }
        }
        result
    }

    fn postpone_notes(&mut self) -> Weak<()> {
        let writer = Arc::new(());
        let awaited = Arc::downgrade(&writer);
        self.errands.backlog.push_back((mem::take(&mut self.books.notes), writer));
        awaited
    }

    /// Works on the notes for a slice of time. Those that it serves may add more, as `BLMOVE` does.
    fn follow_notes(&mut self, meter: &mut Meter, began: Instant) -> Step {
        while let Some(mut note) = self.books.notes.pop_front() {
            let mut step = self.offer(&mut note, meter);
            while step == Step::More && began.elapsed() < self.slice {
                step = self.offer(&mut note, meter);
            }
            if step != Step::Done {
                self.books.notes.push_front(note);
                return step;
            }
            if !self.books.notes.is_empty() && began.elapsed() > self.slice {
                return Step::More;
            }
        }
        self.books.notes.shrink_to(64);
        Step::Done
    }

    /// Gives the next waiter for a key its chance.
    fn offer(&mut self, note: &mut Note, meter: &mut Meter) -> Step {
        self.db = note.db;
        let next = |keys: &mut Keyspace| {
            let holds = keys.find(&note.name).and_then(Entry::kind);
            let waiter = keys.with_lines(&note.name, |lines, key| lines.next(note.db, key, holds, note.last_ticket));
            waiter.map(|waiter| (waiter.want.is_met_by(holds), waiter))
        };
        let Some(first) = self.with_keys([&*note.name], next) else { return Step::Blocked };
        let Some((_, waiter)) = first else { return Step::Done };
        // It is about to be told that the server has become a replica.
        if waiter.command.is(Flags::WRITE) && self.standing.is_replica && self.settings.replica_read_only {
            note.last_ticket = waiter.ticket;
            return Step::More;
        }
        if self.pause == Pause::All || self.pause == Pause::Writes && waiter.command.is(Flags::WRITE) {
            return Step::Blocked;
        }
        // The key was unlocked for a moment, in which another worker may have changed it or its line.
        let attempt = |keys: &mut Keyspace| {
            let (is_wanted, _) = next(keys).filter(|(_, still)| still.ticket == waiter.ticket)?;
            Some(is_wanted && keys.run_again(&waiter, meter))
        };
        let Some(outcome) = self.with_keys(waiter.command.keys_in(waiter.args.args()), attempt) else {
            return Step::Blocked;
        };
        if let Some(is_served) = outcome {
            note.last_ticket = waiter.ticket;
            if is_served {
                self.rouse(&waiter.client);
            }
        }
        Step::More
    }

    /// Calls a waiter's handler, with its keys locked. Returns whether that has ended its wait.
    fn run_again(&mut self, waiter: &Waiter, meter: &mut Meter) -> bool {
        if !waiter.is_pending(&waiter.client.wait.lock()) {
            return false;
        }
        // Logging a denial describes the client, which needs its wait.
        let rights = self.authorize_waiter(&waiter.client, waiter.command, waiter.args.args());
        let mut wait = waiter.client.wait.lock();
        if !waiter.is_pending(&wait) {
            return false;
        }
        let mut session = Session { db: waiter.db, is_stand_in: true, ..Session::new(waiter.client.clone()) };
        let (mut reply, earlier_notes) = (Reply::default(), self.books.notes.len());
        reply.protocol = waiter.protocol;
        reply.set_ceiling(self.limits.clients.saturating_sub(self.engine.client_memory()).max(2 * REPLY_FLOOR));
        self.act_for(&session);
        self.books.begin(waiter.command);
        let mut cx = Context { engine: self.engine, keys: self, reply: &mut reply, session: &mut session, meter };
        let is_allowed = rights.is_ok();
        match rights.and_then(|()| (waiter.command.handler)(&mut cx, waiter.args.args())) {
            Ok(()) => {
                debug_assert!(session.job.is_none());
                self.track_served(&waiter.client, waiter.command, waiter.args.args());
            }
            Err(Error::Blocked) => {
                // What it wrote in finding nothing, such as when a consumer was last seen, must not wake it again.
                let own_notes = self.books.notes.split_off(earlier_notes);
                self.books.notes.extend(own_notes.into_iter().filter(|note| note.is_removal));
                // Its worker's timer can stay for a later alarm, and will be set again when it rings.
                if self.errands.alarm.take().is_some_and(|alarm| alarm.0 < waiter.alarm.swap(alarm.0, Relaxed)) {
                    self.rouse(&waiter.client);
                }
                return false;
            }
            Err(Error::NeedsRoom(_)) => meter.fail(Some(waiter.command), true, Error::OutOfMemory, &mut reply),
            Err(error) => meter.fail(Some(waiter.command), is_allowed, error, &mut reply),
        }
        // Its worker may send the reply at any moment, and must find the change in the journal.
        self.books.commit();
        *wait = Wait::Ended(Ending::Served(Box::new(reply)));
        drop(wait);
        self.leave_lines(waiter);
        true
    }
}
