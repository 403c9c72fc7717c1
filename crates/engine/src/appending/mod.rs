//! The append-only file.
//!
//! A worker writes what the journal has before it sends a round's replies, and with `appendfsync always` syncs it too:
//! one sync covers all that any worker has done by then. A thread does the other syncs, and takes over the writing
//! whenever the disk is slow or has failed.

mod manifest;
mod restore;
mod rewrite;
mod writer;

use std::io;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::{Arc, OnceLock};
use std::thread::{self, Thread};
use std::time::{Duration, Instant};

use config::{Settings, SyncPolicy};
use parking_lot::Mutex;
use store::UnixMillis;
use tracing::{info, warn};

use self::manifest::Directory;
pub(crate) use self::rewrite::Rewrite;
use self::writer::Writer;
use crate::engine::Engine;
use crate::journal::Targets;
use crate::memory::Limits;

/// How often the thread looks for work.
const TICK: Duration = Duration::from_millis(100);
const SYNC_PERIOD: Duration = Duration::from_secs(1);
/// How long a worker waits for another's write.
const PATIENCE: Duration = Duration::from_millis(5);
/// The most that waits for the disk before writers do, unless the process has little to spare.
const MAX_UNWRITTEN: usize = 256 << 20;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Phase {
    #[default]
    Off,
    /// The files do not hold the data until a rewrite has succeeded.
    Starting,
    On,
}

/// What is known without asking the disk.
#[derive(Clone, Default)]
pub(crate) struct Status {
    pub phase: Phase,
    pub is_scheduled: bool,
    pub is_rewriting: bool,
    /// Rises whenever the phase is set, which spoils a rewrite that is underway.
    epoch: u64,
    pub failure: Option<Arc<str>>,
    /// Only a rewrite mends the failure.
    needs_rewrite: bool,
    /// The size after the last rewrite, or at the start.
    pub base_size: u64,
    /// The seconds that the last rewrite took.
    pub seconds: Option<i64>,
    /// Rewrites that have failed since the last success, and when the next may begin by itself.
    pub failures: u32,
    retry_at: UnixMillis,
}

pub(crate) struct Appending {
    status: Mutex<Status>,
    /// It is held while the disk is waited for.
    writer: Mutex<Writer>,
    /// Its holder is going to take long.
    is_busy: AtomicBool,
    is_failing: AtomicBool,
    /// The offset in the journal up to which workers have nothing left to do.
    settled: AtomicU64,
    /// The offset up to which changes would outlast the machine, and the same in the replication stream.
    durable: AtomicU64,
    durable_replicated: AtomicU64,
    pub size: AtomicU64,
    thread: OnceLock<Thread>,
}

impl Appending {
    pub fn new(settings: &Settings) -> Appending {
        Appending {
            status: Mutex::default(),
            writer: Mutex::new(Writer::new(Directory::new(settings), 0)),
            is_busy: AtomicBool::new(false),
            is_failing: AtomicBool::new(false),
            settled: AtomicU64::new(0),
            durable: AtomicU64::new(0),
            durable_replicated: AtomicU64::new(0),
            size: AtomicU64::new(0),
            thread: OnceLock::new(),
        }
    }

    pub fn status(&self) -> Status {
        self.status.lock().clone()
    }

    #[inline(always)]
    pub fn is_failing(&self) -> bool {
        self.is_failing.load(Relaxed)
    }

    pub fn failure(&self) -> Option<Arc<str>> {
        self.is_failing().then(|| self.status.lock().failure.clone()).flatten()
    }

    /// `None` unless the files hold the data.
    pub fn durable(&self) -> Option<u64> {
        (self.status.lock().phase == Phase::On).then(|| self.durable.load(Acquire))
    }

    pub fn durable_replicated(&self) -> Option<u64> {
        self.durable().map(|_| self.durable_replicated.load(Acquire))
    }

    /// For a replication stream whose offsets begin afresh.
    pub fn forget_replicated(&self) {
        self.durable_replicated.store(0, Release);
    }

    /// Works with the files for long, while workers leave them alone if they may.
    fn at_length<T>(&self, work: impl FnOnce(&mut Writer) -> T) -> T {
        let mut writer = self.writer.lock();
        self.is_busy.store(true, Relaxed);
        let result = work(&mut writer);
        self.is_busy.store(false, Relaxed);
        result
    }

    fn rouse(&self) {
        self.thread.get().into_iter().for_each(Thread::unpark);
    }
}

impl Engine {
    #[inline]
    pub(crate) fn file_holds_writers_back(&self, limits: &Limits) -> bool {
        self.journal.file_end().saturating_sub(self.appending.settled.load(Relaxed))
            > MAX_UNWRITTEN.min(limits.spare / 2) as u64
    }

    /// A worker's part. Returns the offset past which changes must not be acknowledged, if there is one.
    #[inline]
    pub(crate) fn write_changes(&self, settings: &Settings) -> Option<u64> {
        let is_settled =
            self.journal.file_end() == self.appending.settled.load(Acquire) && !self.appending.is_failing();
        if is_settled { None } else { self.write_some_changes(settings) }
    }

    #[inline(never)]
    fn write_some_changes(&self, settings: &Settings) -> Option<u64> {
        let (appending, is_always) = (&self.appending, settings.appendfsync == SyncPolicy::Always);
        let is_left_to_thread = appending.is_failing() || !is_always && appending.is_busy.load(Relaxed);
        if !is_left_to_thread {
            let writer =
                if is_always { Some(appending.writer.lock()) } else { appending.writer.try_lock_for(PATIENCE) };
            if let Some(mut writer) = writer {
                _ = self.flush(&mut writer, is_always && self.may_sync(settings), is_always);
            }
        }
        (is_always && appending.is_failing()).then(|| appending.durable.load(Acquire))
    }

    fn may_sync(&self, settings: &Settings) -> bool {
        !settings.no_appendfsync_on_rewrite || !self.snapshots.is_underway()
    }

    /// Writes what the journal has, and takes note of how that went.
    fn flush(&self, writer: &mut Writer, syncs: bool, may_wait: bool) -> io::Result<()> {
        let (appending, replicated) = (&self.appending, syncs.then(|| self.applied_offset()));
        let outcome = writer.write(&self.journal, may_wait).and_then(|()| if syncs { writer.sync() } else { Ok(()) });
        appending.size.store(writer.size(), Relaxed);
        let is_sound = outcome.is_ok() && !writer.is_doubtful();
        if let Some(replicated) = replicated.filter(|_| is_sound && writer.is_complete()) {
            appending.durable.store(writer.synced, Release);
            appending.durable_replicated.store(replicated, Release);
            self.review_goals();
        }
        if is_sound == appending.is_failing() || writer.is_doubtful() {
            self.note_health(&outcome, writer.is_doubtful());
        }
        // Last, so that another worker does not take these changes to be safe before a failure shows.
        appending.settled.store(writer.written, Release);
        outcome
    }

    #[cold]
    fn note_health(&self, outcome: &io::Result<()>, is_doubtful: bool) {
        let mut status = self.appending.status.lock();
        let failure = outcome.as_ref().err().map(ToString::to_string).or(is_doubtful.then(|| "a sync failed".into()));
        match (&status.failure, &failure) {
            (None, Some(cause)) => warn!("Cannot write to the append-only file, so writes are refused: {cause}"),
            (Some(_), None) => info!("The append-only file can be written again"),
            _ => {}
        }
        status.failure = failure.map(|cause| status.failure.take().unwrap_or_else(|| cause.into()));
        status.needs_rewrite = is_doubtful;
        self.appending.is_failing.store(status.failure.is_some(), Release);
        drop(status);
        self.prompt_saving();
    }

    /// Puts all that has been journaled on the disk, for a process that is about to end.
    pub fn close(&self) -> io::Result<()> {
        if self.appending.thread.get().is_none() {
            return Ok(());
        }
        self.appending.at_length(|writer| self.flush(writer, true, true))
    }

    /// Starts or stops the file, as the settings and any load now ask. Whatever starts it leaves a gap in it.
    pub(crate) fn follow_appendonly(&'static self) {
        let mut status = self.appending.status.lock();
        let is_wanted = self.settings().appendonly && !self.loading.is_underway();
        if is_wanted != (status.phase != Phase::Off) {
            self.enter(&mut status, if is_wanted { Phase::Starting } else { Phase::Off });
            drop(status);
            self.saving.cancel_rewrite();
            self.prompt_saving();
        }
    }

    fn enter(&'static self, status: &mut Status, phase: Phase) {
        (status.phase, status.epoch, status.retry_at) = (phase, status.epoch + 1, UnixMillis(0));
        self.journal.with(|streams| (streams.file.is_open, streams.file.db) = (phase == Phase::On, None));
        self.set_target(Targets::FILE, phase != Phase::Off);
        self.appending.thread.get_or_init(|| self.spawn("append", || self.tend_file()));
        self.appending.rouse();
    }

    fn tend_file(&self) {
        let (appending, mut synced_at) = (&self.appending, Instant::now());
        loop {
            let settings = self.settings();
            let is_due = match settings.appendfsync {
                SyncPolicy::Always => true,
                SyncPolicy::EverySecond => synced_at.elapsed() >= SYNC_PERIOD || appending.is_failing(),
                SyncPolicy::Never => false,
            };
            let (is_open, end, has_cut) =
                self.journal.with(|it| (it.file.is_open, it.file.log.end(), it.cut.is_some()));
            let syncs = is_due && self.may_sync(&settings);
            if !is_open {
                appending.at_length(|writer| self.leave_files(writer));
            } else if syncs || has_cut || appending.is_failing() || end > appending.settled.load(Relaxed) {
                synced_at = if syncs { Instant::now() } else { synced_at };
                // What has gathered during a sync is written before workers take over again.
                _ = appending.at_length(|writer| {
                    self.flush(writer, syncs, true).and_then(|()| match settings.appendfsync {
                        SyncPolicy::EverySecond if syncs => self.flush(writer, false, true),
                        _ => Ok(()),
                    })
                });
            }
            let until_sync = SYNC_PERIOD.checked_sub(synced_at.elapsed()).unwrap_or(TICK);
            if is_open { thread::park_timeout(TICK.min(until_sync)) } else { thread::park() }
        }
    }

    /// Finishes the files as far as it can, unless the journal has been opened for them again.
    fn leave_files(&self, writer: &mut Writer) {
        if writer.is_complete() {
            _ = self.flush(writer, true, true);
        }
        let end = self.journal.with(|streams| {
            let end = (!streams.file.is_open).then(|| streams.file.log.end())?;
            (streams.file.log, streams.cut) = (crate::journal::Log::starting_at(end), None);
            Some(end)
        });
        if let Some(end) = end {
            writer.close(end);
            self.note_health(&Ok(()), false);
            self.appending.settled.store(end, Release);
        }
    }
}
