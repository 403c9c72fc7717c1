//! A blocked connection, as its own worker sees it.

use std::collections::BTreeMap;
use std::mem;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use store::UnixMillis;

use super::lines::LINE_MEMORY;
use super::{Ending, Wait, Waiter};
use crate::client::{Connection, Status};
use crate::error::Error;
use crate::executor::Executor;

/// One worker's deadlines, each with its waiter's ticket, and the tokens of their connections.
pub(crate) type Timers = BTreeMap<(UnixMillis, u64), usize>;

pub(crate) struct Sleeper {
    waiter: Arc<Waiter>,
    deadline: Option<UnixMillis>,
    /// What its timer was last set for: the deadline, or the waiter's alarm if that was earlier.
    rings_at: Option<UnixMillis>,
    /// Its command was sent under `CLIENT REPLY OFF` or `SKIP`.
    pub muted: bool,
}

impl Sleeper {
    pub(super) fn new(waiter: Arc<Waiter>, deadline: Option<UnixMillis>) -> Sleeper {
        Sleeper { waiter, deadline, rings_at: None, muted: false }
    }

    pub fn memory(&self) -> usize {
        let Waiter { args, keys, .. } = &*self.waiter;
        // Each line has a copy of its key. The pool counts large arguments.
        size_of::<Waiter>() + args.memory() - args.large_bytes() + 2 * keys.memory() + keys.args().len() * LINE_MEMORY
    }

    fn timer(&self) -> Option<(UnixMillis, u64)> {
        self.rings_at.map(|time| (time, self.waiter.ticket))
    }
}

impl Executor {
    /// Lets a blocked connection go on if its wait is over, and otherwise sees that its timer is set on this worker.
    #[cold]
    pub(crate) fn look_in_on(&mut self, token: usize, connection: &mut Connection) {
        self.release(connection);
        let sleeper = connection.session.sleeper.as_mut().expect("a blocked connection has a waiter");
        let client = &connection.session.client;
        if connection.ended {
            client.end_wait(Ending::Abandoned);
        } else if sleeper.deadline.is_some_and(|deadline| deadline < self.keys.now) {
            client.end_wait(Ending::TimedOut);
        }
        let mut wait = client.wait.lock();
        let ending = match mem::take(&mut *wait) {
            Wait::Ended(ending) => ending,
            pending => {
                *wait = pending;
                let alarm = &sleeper.waiter.alarm;
                if alarm.load(Relaxed) < self.keys.now.0 {
                    alarm.store(UnixMillis::NEVER.0, Relaxed);
                    sleeper.waiter.note_alarm(&mut self.keys.books.notes);
                }
                let alarm = Some(UnixMillis(alarm.load(Relaxed))).filter(|&time| time != UnixMillis::NEVER);
                sleeper.rings_at = sleeper.deadline.into_iter().chain(alarm).min();
                return self.timers.extend(sleeper.timer().map(|timer| (timer, token)));
            }
        };
        drop(wait);
        let Sleeper { waiter, muted, .. } = *connection.session.sleeper.take().expect("it was there just now");
        if !matches!(ending, Ending::Served(_)) {
            self.keys.dismiss(waiter.clone());
        }
        connection.status = Status::Runnable;
        let mut answer = connection.reply.draft();
        match ending {
            Ending::Served(reply) => {
                answer = *reply;
                if self.keys.books.quill.is_serving() {
                    connection.session.mark = self.engine.journal.with(|streams| streams.ends());
                }
            }
            Ending::TimedOut => match waiter.goal {
                Some((goal, mark)) => {
                    if let Err(error) = goal.reply(self.engine, mark, &mut answer) {
                        self.meter.fail(Some(waiter.command), true, error, &mut answer);
                    }
                }
                None => answer.null_array(),
            },
            Ending::Demoted => {
                let text =
                    "UNBLOCKED force unblock from blocking operation, instance state changed (master -> replica?)";
                self.meter.fail(Some(waiter.command), true, Error::Said(text), &mut answer);
                connection.status = Status::Closing;
            }
            Ending::Interrupted => {
                let error = Error::Said("UNBLOCKED client unblocked via CLIENT UNBLOCK");
                self.meter.fail(Some(waiter.command), true, error, &mut answer);
            }
            Ending::Abandoned => connection.status = Status::Closing,
        }
        if !muted {
            self.lend_reply_buffer(connection);
            self.limit_replies(connection);
            connection.reply.append(answer);
            self.check_output(connection);
        }
    }

    /// Forgets a connection that goes to another worker.
    pub fn release(&mut self, connection: &Connection) {
        if let Some(timer) = connection.session.sleeper.as_ref().and_then(|sleeper| sleeper.timer()) {
            self.timers.remove(&timer);
        }
    }

    /// Ends the wait of a connection that is closed.
    pub(crate) fn abandon_wait(&mut self, connection: &mut Connection) {
        self.release(connection);
        if let Some(sleeper) = connection.session.sleeper.take() {
            *connection.session.client.wait.lock() = Wait::None;
            self.keys.dismiss(sleeper.waiter);
        }
    }

    /// Wakes the connections that have messages, or whose deadlines have passed. Returns how soon to do so again.
    pub(crate) fn ring_timers(&mut self) -> Duration {
        let sleep = self.keys.books.post.end_round(&mut self.keys.errands.woken);
        while let Some(timer) = self.timers.first_entry() {
            match u64::try_from(timer.key().0.since(self.keys.now)) {
                Ok(millis) => return sleep.min(Duration::from_millis(millis + 1)),
                Err(_) => self.keys.errands.woken.push(timer.remove()),
            }
        }
        sleep
    }

    /// The tokens of waiting connections that should be given a turn. Some may have been closed since.
    pub fn woken(&mut self) -> impl Iterator<Item = usize> {
        self.keys.errands.woken.drain(..)
    }
}
