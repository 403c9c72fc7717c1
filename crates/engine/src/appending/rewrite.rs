//! Rewriting: a snapshot becomes the new base, and the changes since its instant go to a new part.

use std::path::Path;
use std::sync::atomic::Ordering::Relaxed;
use std::{fs, io};

use config::Settings;
use store::UnixMillis;
use tracing::{info, warn};

use super::writer::Writer;
use super::{Phase, Status};
use crate::engine::Engine;
use crate::journal::Cut;

/// The wait after a failure doubles from the first to the second. Each attempt leaves one more part behind.
const FIRST_RETRY_MILLIS: i64 = 1000;
const LAST_RETRY_MILLIS: i64 = 64_000;

/// A rewrite that has had its instant.
#[derive(Clone, Copy)]
pub(crate) struct Rewrite {
    epoch: u64,
    /// The file is off, so no changes follow the base.
    is_alone: bool,
}

impl Engine {
    pub(crate) fn schedule_rewrite(&self) {
        self.appending.status.lock().is_scheduled = true;
        self.prompt_saving();
    }

    /// When a rewrite should begin, given no more changes.
    pub(crate) fn next_rewrite(&self, settings: &Settings) -> UnixMillis {
        let (status, size) = (self.appending.status.lock(), self.appending.size.load(Relaxed));
        let percent = u128::from(settings.auto_aof_rewrite_percentage);
        let has_grown = percent > 0
            && size > settings.auto_aof_rewrite_min_size
            && u128::from(size) * 100 >= u128::from(status.base_size) * (100 + percent);
        match status.phase {
            _ if status.is_scheduled => UnixMillis(0),
            Phase::Starting => status.retry_at,
            Phase::On if has_grown || status.needs_rewrite => status.retry_at,
            _ => UnixMillis::NEVER,
        }
    }

    /// Every shard must be locked. `None` means that it is too early.
    pub(crate) fn begin_rewrite(&self) -> Option<Rewrite> {
        let mut status = self.appending.status.lock();
        if !self.journal_is_complete() {
            return None;
        }
        (status.is_scheduled, status.is_rewriting) = (false, true);
        if status.phase != Phase::Off {
            self.journal.with(|streams| {
                let follows_gap = status.phase == Phase::Starting || streams.cut.is_some_and(|cut| cut.follows_gap);
                streams.cut = Some(Cut { offset: streams.file.log.end(), follows_gap });
                (streams.file.is_open, streams.file.db, streams.stamped) = (true, None, 0);
            });
            self.appending.rouse();
        }
        Some(Rewrite { epoch: status.epoch, is_alone: status.phase == Phase::Off })
    }

    fn check_current(&self, rewrite: &Rewrite) -> io::Result<()> {
        let is_current = self.appending.status.lock().epoch == rewrite.epoch;
        if is_current { Ok(()) } else { Err(io::Error::other("appendonly was changed meanwhile")) }
    }

    /// On the save's thread. `write_base` puts the snapshot at a path, and returns its size.
    pub(crate) fn rewrite(
        &self,
        rewrite: &Rewrite,
        write_base: impl FnOnce(&Path) -> io::Result<u64>,
    ) -> io::Result<u64> {
        let appending = &self.appending;
        // The new part has to be the open one, both for the base's number and for the new manifest.
        let prepare = |writer: &mut Writer| {
            self.check_current(rewrite)?;
            if rewrite.is_alone {
                self.leave_files(writer);
                return writer.begin_part(false);
            }
            self.flush(writer, false, true)
        };
        let path = appending.at_length(|writer| prepare(writer).map(|()| writer.next_base_path()))?;
        let size = write_base(&path)?;
        let obsolete = appending.at_length(|writer| {
            prepare(writer)?;
            let obsolete = writer.adopt_base(size)?;
            let mut status = appending.status.lock();
            status.base_size = size;
            if status.epoch == rewrite.epoch && status.phase == Phase::Starting {
                status.phase = Phase::On;
            }
            drop(status);
            // A failure of this is the new part's, and no fault of the rewrite.
            _ = self.flush(writer, true, true);
            io::Result::Ok(obsolete)
        })?;
        for path in obsolete {
            _ = fs::remove_file(&path).inspect_err(|cause| warn!("Cannot remove {}: {cause}", path.display()));
        }
        Ok(size)
    }

    /// `outcome` has the size of the base, and is `None` if the rewrite was cancelled.
    pub(crate) fn conclude_rewrite(&self, outcome: Option<&io::Result<u64>>, began: UnixMillis) {
        let (status, now) = (&mut *self.appending.status.lock(), self.host.now());
        let Status { is_rewriting, seconds, failures, retry_at, .. } = status;
        (*is_rewriting, *seconds) = (false, Some(now.since(began).max(0) / 1000));
        match outcome {
            None => info!("The rewrite of the append-only file was cancelled"),
            Some(Ok(size)) => {
                info!("Background AOF rewrite finished successfully: {size} bytes, {} ms", now.since(began));
                *failures = 0;
            }
            Some(Err(cause)) => {
                warn!("Cannot rewrite the append-only file: {cause}");
                *retry_at = now.plus((FIRST_RETRY_MILLIS << (*failures).min(16)).min(LAST_RETRY_MILLIS));
                *failures += 1;
            }
        }
        if status.phase != Phase::On {
            self.journal.with(|streams| streams.file.is_open = false);
            self.appending.rouse();
        }
    }
}
