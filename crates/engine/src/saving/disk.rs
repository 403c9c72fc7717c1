//! Replacing the file in one step, with one that is already on the disk.
//!
//! A second thread syncs what has been written so far, over and over. So the disk works while keys are encoded, and
//! little is left for the end. Unless the file is about to be read, what has been synced leaves the page cache. The
//! same pages then serve again, where a virtual machine can take milliseconds to get fresh ones.

use std::fs::{self, File};
use std::io::{self, Seek, SeekFrom, Write};
use std::path::{Path, PathBuf};
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::mpsc::{self, SyncSender, TrySendError};
use std::time::Duration;
use std::{process, thread};

use config::Settings;
use nix::fcntl::{PosixFadviseAdvice, posix_fadvise};

use super::Attempt;

/// Less than this is not worth a sync.
const MIN_SYNCED: u64 = 4 << 20;
/// While more than this is unsynced, each write waits a millisecond for each `BRAKE` of the excess. Waiting for a whole
/// sync instead would fill the snapshot's queue, and stall the clients that write.
const MAX_UNBRAKED: u64 = 48 << 20;
const BRAKE: u64 = 16 << 20;
/// A save in the background pauses for some microseconds after every so many bytes. A worker that shares its core would
/// otherwise wait for the scheduler's tick.
const STRETCH: u64 = 512 << 10;
const PAUSE_MICROS: u64 = 50;

/// The temporary file, as it is being written.
pub(super) struct Output<'a> {
    file: &'a File,
    attempt: &'a Attempt,
    written: &'a AtomicU64,
    synced: &'a AtomicU64,
    syncer: SyncSender<()>,
}

impl Write for Output<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.attempt.check_wanted()?;
        let count = self.file.write(bytes)?;
        let before = self.written.fetch_add(count as u64, Relaxed);
        let unsynced = before.saturating_sub(self.synced.load(Relaxed));
        if unsynced >= MIN_SYNCED && self.syncer.try_send(()) == Err(TrySendError::Disconnected(())) {
            return Err(io::Error::other("a sync failed"));
        }
        let pauses = !self.attempt.is_awaited() && before % STRETCH + count as u64 >= STRETCH;
        let braking = unsynced.saturating_sub(MAX_UNBRAKED) * 1000 / BRAKE;
        thread::sleep(Duration::from_micros(braking + u64::from(pauses) * PAUSE_MICROS));
        Ok(count)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Seek for Output<'_> {
    fn seek(&mut self, position: SeekFrom) -> io::Result<u64> {
        self.file.seek(position)
    }
}

fn temporary_path(settings: &Settings) -> PathBuf {
    settings.dir.join(format!("temp-{}.rdb", process::id()))
}

pub(super) fn remove_temporary(settings: &Settings) {
    // It may never have been made, and there is nothing else to try.
    let _ = fs::remove_file(temporary_path(settings));
}

/// Returns the new file's size. A failure leaves no temporary file.
pub(super) fn replace(
    settings: &Settings,
    path: &Path,
    attempt: &Attempt,
    fill: impl FnOnce(Output<'_>) -> io::Result<()>,
) -> io::Result<u64> {
    let temporary = temporary_path(settings);
    let replaced = write_synced(&temporary, attempt, fill).map_err(failure("writing", &temporary)).and_then(|size| {
        attempt.check_wanted()?;
        rename_synced(&temporary, path).map(|()| size)
    });
    replaced.inspect_err(|_| remove_temporary(settings))
}

pub(crate) fn replace_small(temporary: &Path, path: &Path, bytes: &[u8]) -> io::Result<()> {
    let write = |mut file: File| file.write_all(bytes).and_then(|()| file.sync_all());
    File::create(temporary).and_then(write).map_err(failure("writing", temporary))?;
    rename_synced(temporary, path)
}

/// The file itself must have been synced.
pub(crate) fn rename_synced(from: &Path, to: &Path) -> io::Result<()> {
    fs::rename(from, to).map_err(failure("replacing", to))?;
    sync_parent(to)
}

pub(crate) fn sync_parent(path: &Path) -> io::Result<()> {
    let dir = path.parent().unwrap_or(path);
    File::open(dir).and_then(|dir| dir.sync_all()).map_err(failure("syncing", dir))
}

pub(crate) fn failure(action: &str, path: &Path) -> impl FnOnce(io::Error) -> io::Error {
    move |cause| io::Error::new(cause.kind(), format!("{action} {}: {cause}", path.display()))
}

fn write_synced(path: &Path, attempt: &Attempt, fill: impl FnOnce(Output<'_>) -> io::Result<()>) -> io::Result<u64> {
    let (file, written, synced) = (&File::create(path)?, &AtomicU64::new(0), &AtomicU64::new(0));
    thread::scope(|scope| {
        // With no room in the channel, a request is taken only while no sync is underway.
        let (syncer, requests) = mpsc::sync_channel(0);
        let syncing = thread::Builder::new().name("sync".into()).spawn_scoped(scope, move || {
            requests.iter().try_for_each(|()| {
                let covered = written.load(Relaxed);
                file.sync_data()?;
                synced.store(covered, Relaxed);
                if !attempt.is_awaited() {
                    // It is only advice.
                    let _ = posix_fadvise(file, 0, covered as i64, PosixFadviseAdvice::POSIX_FADV_DONTNEED);
                }
                Ok(())
            })
        })?;
        let filled = fill(Output { file, attempt, written, synced, syncer });
        // The kernel reports a failed write only once, so the last sync does not speak for the earlier ones.
        syncing.join().expect("a panic ends the process").and(filled)
    })?;
    file.sync_all()?;
    Ok(file.metadata()?.len())
}
