//! A snapshot on its way to the replicas that were waiting at its instant.
//!
//! It is written no faster than the slowest of them reads, unless that would hold the server's writers back. Then it
//! gathers here, until that replica passes its output limit.

use std::io::{self, Write};
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::sync::{Arc, Weak};
use std::thread;
use std::time::Duration;

use config::Settings;
use parking_lot::Mutex;
use resp::Reply;
use store::UnixMillis;
use tracing::{info, warn};

use super::downstream::Stage;
use super::{Position, Replica, State, Wanted};
use crate::engine::{Engine, random_id};
use crate::journal::Log;

/// How far writing runs ahead of the slowest replica.
const LEAD: usize = 4 << 20;
const DOZE: Duration = Duration::from_millis(1);

pub(crate) struct Transfer {
    engine: &'static Engine,
    pub(super) position: Position,
    /// A server without a history has only an id to give.
    is_in_history: bool,
    /// It is written straight from memory, and ends in a mark. Otherwise it is saved first, and begins with its length.
    pub has_mark: bool,
    pub has_keys: bool,
    readers: Vec<Weak<Replica>>,
    log: Mutex<Log>,
    /// What it has added to the replication's account.
    booked: AtomicUsize,
    is_whole: AtomicBool,
}

impl Drop for Transfer {
    fn drop(&mut self) {
        self.engine.journal.transfer_memory.fetch_sub(*self.booked.get_mut(), Relaxed);
    }
}

impl Replica {
    /// Those that are alike in this can share a transfer.
    fn needs(&self, settings: &Settings) -> (bool, bool) {
        let has_keys = self.introduction.wanted != Wanted::Functions;
        (self.introduction.takes_mark && (settings.repl_diskless_sync || !has_keys), has_keys)
    }
}

impl State {
    fn waiting(&self) -> impl Iterator<Item = &Arc<Replica>> {
        self.replicas.iter().filter(|replica| matches!(replica.progress.lock().stage, Stage::Waiting))
    }
}

impl Engine {
    /// When a transfer should begin. One from memory waits a little, since a latecomer has to wait for its end.
    pub(crate) fn next_transfer(&self, settings: &Settings) -> UnixMillis {
        let state = self.replication.state.lock();
        let Some(first) = state.waiting().next().filter(|_| state.upstream.is_none() || state.is_linked()) else {
            return UnixMillis::NEVER;
        };
        let are_enough = (1..=state.waiting().count()).contains(&(settings.repl_diskless_sync_max_replicas as usize));
        let is_delayed = first.needs(settings).0 && first.introduction.wanted == Wanted::Stream && !are_enough;
        first.since.plus(if is_delayed { i64::from(settings.repl_diskless_sync_delay) * 1000 } else { 0 })
    }

    /// Every shard must be locked. `None` means that it is too early, or that nobody waits any more.
    pub(crate) fn begin_transfer(&'static self, settings: &Settings) -> Option<Arc<Transfer>> {
        let state = self.replication.state.lock();
        let needs @ (has_mark, has_keys) =
            state.waiting().next().filter(|_| self.journal_is_complete())?.needs(settings);
        let readers: Vec<_> = state.waiting().filter(|replica| replica.needs(settings) == needs).collect();
        let position = state.position(self).unwrap_or_else(|| Position { id: state.id.clone(), offset: 0, db: 0 });
        if state.upstream.is_none() {
            self.journal.with(|streams| streams.replicas.db = None);
        }
        info!(
            "Beginning a full sync for {} replicas, {}",
            readers.len(),
            if has_mark { "from memory" } else { "by way of the disk" }
        );
        let transfer = Arc::new(Transfer {
            engine: self,
            position,
            is_in_history: state.has_history,
            has_mark,
            has_keys,
            readers: readers.iter().map(|replica| Arc::downgrade(replica)).collect(),
            log: Mutex::default(),
            booked: AtomicUsize::new(0),
            is_whole: AtomicBool::new(false),
        });
        for replica in readers {
            let mut progress = replica.progress.lock();
            progress.stage = Stage::Receiving(transfer.clone(), None);
            progress.offset = (replica.introduction.wanted == Wanted::Stream).then_some(transfer.position.offset);
            self.poke(&replica.client);
        }
        Some(transfer)
    }
}

impl Transfer {
    pub fn position(&self) -> Option<Position> {
        self.is_in_history.then(|| self.position.clone())
    }

    /// Copies up to `most` bytes from `offset`, and moves that on. Returns whether they were the last.
    pub(super) fn read(&self, offset: &mut u64, most: usize, reply: &mut Reply) -> bool {
        let (is_whole, log) = (self.is_whole.load(Acquire), self.log.lock());
        // One that is being closed may have been left behind.
        if *offset >= log.start() {
            *offset = log.read(*offset, most, |bytes| reply.encoded(bytes));
        }
        is_whole && *offset == log.end()
    }

    pub(super) fn len(&self) -> u64 {
        self.log.lock().end()
    }

    fn readers(&self) -> impl Iterator<Item = Arc<Replica>> {
        self.readers.iter().filter_map(Weak::upgrade).filter(|replica| !replica.client.killed.load(Relaxed))
    }

    /// Rouses the readers, and forgets what all have read. Returns how much is left.
    fn settle(&self) -> io::Result<usize> {
        let given = self.readers().filter_map(|replica| {
            let Stage::Receiving(_, given) = replica.progress.lock().stage else { return None };
            replica.is_idle.swap(false, Relaxed).then(|| self.engine.poke(&replica.client));
            Some(given.unwrap_or(0))
        });
        let least = given.min().ok_or_else(|| io::Error::other("no replica is left"))?;
        let mut log = self.log.lock();
        log.forget(least);
        let account = &self.engine.journal.transfer_memory;
        account.fetch_add(log.len().wrapping_sub(self.booked.swap(log.len(), Relaxed)), Relaxed);
        Ok(log.len())
    }

    /// Sends what `fill` writes, which is `len` bytes if that is known. `is_pressed` tells when it must not wait.
    pub fn send(
        &self,
        len: Option<u64>,
        is_pressed: &dyn Fn() -> bool,
        fill: impl FnOnce(&mut dyn Write) -> io::Result<()>,
    ) -> io::Result<u64> {
        let (mut pipe, mark) = (Pipe { transfer: self, is_pressed }, random_id());
        pipe.write_all(len.map_or_else(|| format!("$EOF:{mark}\r\n"), |len| format!("${len}\r\n")).as_bytes())?;
        fill(&mut pipe)?;
        self.log.lock().append(if len.is_none() { mark.as_bytes() } else { b"" });
        self.is_whole.store(true, Release);
        self.readers().for_each(|replica| self.engine.poke(&replica.client));
        Ok(self.len())
    }

    /// The replicas have to ask again.
    pub fn fail(&self, cause: &io::Error) {
        warn!("A full sync has failed: {cause}");
        self.readers().for_each(|replica| self.engine.kill(&replica.client));
    }
}

struct Pipe<'a> {
    transfer: &'a Transfer,
    is_pressed: &'a dyn Fn() -> bool,
}

impl Write for Pipe<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.transfer.log.lock().append(bytes);
        while self.transfer.settle()? > LEAD {
            if (self.is_pressed)() {
                self.transfer.engine.enforce_replica_limits();
                break;
            }
            thread::sleep(DOZE);
        }
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
