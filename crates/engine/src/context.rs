//! What a command's handler is given.

use resp::Reply;

use crate::client::Session;
use crate::engine::Engine;
use crate::keyspace::Keyspace;
use crate::stats::Meter;

pub(crate) struct Context<'a> {
    pub engine: &'static Engine,
    /// The shards that the command declared are locked.
    pub keys: &'a mut Keyspace,
    pub reply: &'a mut Reply,
    pub session: &'a mut Session,
    pub meter: &'a mut Meter,
}

impl Context<'_> {
    /// Leaves the rest of the command, and its reply, to a job. The connection's later commands wait for it; other
    /// connections do not. Inside a transaction the job runs to its end at once.
    pub fn defer(&mut self, job: impl Job + 'static) {
        self.session.job = Some(Box::new(job));
    }
}

/// A command that works in steps. It holds no shard between them, and reaches one by [`Keyspace::visit`].
pub(crate) trait Job: Send {
    /// Works for some tens of microseconds.
    fn step(&mut self, cx: &mut Context<'_>) -> Step;

    /// Bytes to count against the client.
    fn memory(&self) -> usize {
        0
    }

    /// Its share of the frozen and scratch pages, which are in the clients' account already.
    fn kept(&self) -> usize {
        0
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Step {
    Done,
    More,
    /// A shard that it needs is busy.
    Blocked,
}
