//! What the server's state means for one worker's commands: whether they may write, and what becomes of the dead.

use store::UnixMillis;

use super::Keyspace;
use crate::client::Pause;
use crate::command::Flags;
use crate::error::{Error, Outcome};
use crate::journal::Targets;

/// Nothing has died before this.
pub(super) const DAWN: UnixMillis = UnixMillis(0);

#[derive(Clone, Copy, Default)]
pub(crate) struct Standing {
    pub is_replica: bool,
    /// The running commands come from the primary or from the append-only file. They were accepted once already, and a
    /// later one may renew any key, so for them nothing is refused and nothing expires.
    pub is_replaying: bool,
    /// Dead keys and fields are hidden, and only a write to them removes them.
    pub keeps_dead: bool,
}

impl Keyspace {
    /// It must follow every change of the time.
    #[inline]
    pub(super) fn refresh_standing(&mut self) {
        let (engine, is_replaying) = (self.engine, self.standing.is_replaying);
        let is_backed_up =
            engine.snapshot_holds_writers_back(&self.limits) || engine.file_holds_writers_back(&self.limits);
        // What has begun to be replayed is finished first.
        self.pause = match if is_replaying { Pause::Nothing } else { engine.clients.paused(self.now) } {
            Pause::Nothing if is_backed_up => Pause::Writes,
            Pause::Nothing if !is_replaying && (engine.saving.is_stopping() || engine.replication.holds_writers()) => {
                Pause::Writes
            }
            pause => pause,
        };
        let (is_replica, is_loading) = (engine.replication.is_replica(), engine.loading.is_underway());
        let keeps_dead = is_replica | is_loading | is_replaying | (self.pause != Pause::Nothing);
        self.standing = Standing { is_replica, is_replaying, keeps_dead };
        self.books.fates.is_loading = is_loading;
        self.horizon = if is_replaying { DAWN } else { self.now };
        self.books.quill.stamp = if self.settings.aof_timestamp_enabled { self.now.seconds() } else { 0 };
        // A replica passes its primary's stream on as it came.
        let own = if is_replica | is_replaying { Targets::FILE } else { Targets::all() };
        self.books.quill.serve(if is_loading { Targets::empty() } else { engine.journal.targets() & own });
    }

    /// Says, between commands, that this worker has nothing underway from before its present settings.
    #[inline]
    pub fn confirm_settings(&self) {
        if self.suspended.is_none() {
            self.engine.confirm(self.worker, self.settings_version);
        }
    }

    pub fn set_replaying(&mut self, is_replaying: bool) {
        self.standing.is_replaying = is_replaying;
        self.refresh_standing();
    }

    /// For loading a file whose keys may all be renewed by what follows it. It lasts until the next round.
    pub fn admit_dead(&mut self) {
        self.horizon = DAWN;
    }

    /// Whether the running command removes the dead that it meets.
    #[inline]
    pub(super) fn buries(&self) -> bool {
        !self.standing.keeps_dead || self.books.quill.flags.contains(Flags::WRITE)
    }

    /// False means that [`Self::check_writable`] and [`Self::check_fresh`] would pass.
    #[inline(always)]
    pub fn may_refuse(&self) -> bool {
        let engine = self.engine;
        (self.standing.is_replica
            | engine.loading.is_underway()
            | engine.saving.refuses_writes()
            | engine.appending.is_failing()
            | engine.replication.lacks_replicas())
            & !self.standing.is_replaying
    }

    /// Whether changes can be stored as the settings ask.
    pub fn check_disk(&self) -> Outcome {
        match self.engine.appending.failure() {
            _ if self.standing.is_replaying => Ok(()),
            _ if self.engine.saving.refuses_writes() => Err(Error::CannotSave),
            Some(cause) => Err(Error::quoting(&[b"MISCONF Errors writing to the AOF file: ", cause.as_bytes()])),
            None => Ok(()),
        }
    }

    #[inline]
    pub fn check_writable(&self) -> Outcome {
        if !self.may_refuse() {
            return Ok(());
        }
        self.check_disk()?;
        match self.standing.is_replica {
            _ if self.engine.loading.is_underway() => Err(Error::Loading),
            true if self.settings.replica_read_only => Err(Error::ReadOnly),
            false if self.engine.replication.lacks_replicas() => {
                Err(Error::Said("NOREPLICAS Not enough good replicas to write."))
            }
            _ => Ok(()),
        }
    }

    /// Whether the data may be read.
    #[inline]
    pub fn check_fresh(&self) -> Outcome {
        let minds = self.standing.is_replica && !self.standing.is_replaying && !self.settings.replica_serve_stale_data;
        if minds && !self.engine.replication.is_linked() {
            return Err(Error::Said(
                "MASTERDOWN Link with MASTER is down and replica-serve-stale-data is set to 'no'.",
            ));
        }
        Ok(())
    }

    /// For a job that has yet to write. False means that it must wait.
    pub fn may_write_now(&self) -> Outcome<bool> {
        if self.in_transaction { Ok(true) } else { self.check_writable().map(|()| self.pause == Pause::Nothing) }
    }
}
