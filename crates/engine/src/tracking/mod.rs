//! `CLIENT TRACKING`: telling clients when keys that they may have cached change.

use resp::Args;

use crate::client::Session;
use crate::command::Command;
use crate::context::Context;

/// What all workers share.
#[derive(Default)]
pub(crate) struct Tracking;

impl Tracking {
    /// Turns a connection's tracking off.
    pub fn leave(&self, _session: &mut Session) {}
}

/// A connection's tracking, as every worker can see it.
#[derive(Default)]
pub(crate) struct Tracked;

impl Tracked {
    pub fn is_on(&self) -> bool {
        false
    }

    /// Its letters among the flags of `CLIENT LIST`.
    pub fn flags(&self) -> &'static str {
        ""
    }

    /// As `CLIENT GETREDIR` gives it.
    pub fn redirection(&self) -> i64 {
        -1
    }
}

/// A connection's tracking, as its own worker knows it.
#[derive(Default)]
pub(crate) struct Tracker;

impl Tracker {
    #[inline(always)]
    pub fn is_on(&self) -> bool {
        false
    }
}

/// These are called only for a connection whose tracking is on.
impl Context<'_> {
    /// Comes before each command that the client sent runs.
    pub fn begin_tracked(&mut self) {}

    /// Comes after each handler, those inside transactions and scripts too, while its shards are locked.
    pub fn track(&mut self, _command: &Command, _args: Args<'_>) {}

    /// Closes what [`Self::begin_tracked`] opened. A command that has not run is going to be tried again.
    pub fn end_tracked(&mut self, _command: &Command, _has_run: bool) {}
}
