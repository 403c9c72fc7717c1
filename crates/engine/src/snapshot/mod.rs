//! One point in time of the whole keyspace, without a fork.
//!
//! All shards are held for an instant, to begin a *pass* in each. From then on the shards save their keys into chunks,
//! which queue for one reader. The workers' walk waits while that queue is half full, and writers while it is full.

mod chunk;
#[cfg(test)]
mod tests;

use std::collections::VecDeque;
use std::mem;
use std::sync::Arc;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed};
use std::sync::atomic::{AtomicBool, AtomicUsize};

use parking_lot::{Condvar, Mutex};
use store::{Census, Db, Entry, Sink, UnixMillis};

pub(crate) use self::chunk::{Chunk, Saved};
use crate::engine::Engine;
use crate::locks::Apart;
use crate::memory::Limits;

/// The most that is queued, unless the process has little to spare. It covers some milliseconds of a stalled disk.
const MAX_QUEUED: usize = 8 << 20;
const MAX_CHUNK: usize = 64 * 1024;

/// What all workers share.
#[derive(Default)]
pub(crate) struct Snapshots {
    /// The shards that have not finished the pass.
    unfinished: AtomicUsize,
    /// The queue is full.
    is_backed_up: AtomicBool,
    /// The size of the large values that have been frozen and not yet read. Most are still shared with their keys.
    frozen: AtomicUsize,
}

impl Snapshots {
    #[inline(always)]
    pub fn is_underway(&self) -> bool {
        self.unfinished.load(Acquire) > 0
    }

    #[inline(always)]
    pub fn is_backed_up(&self) -> bool {
        self.is_backed_up.load(Relaxed)
    }
}

impl Engine {
    /// At most this much of what keys have let go is kept by a snapshot, rather than by clients.
    #[inline]
    pub(crate) fn snapshot_memory(&self) -> usize {
        self.snapshots.frozen.load(Relaxed).min(self.pool.frozen())
    }

    #[inline]
    pub(crate) fn snapshot_holds_writers_back(&self, limits: &Limits) -> bool {
        self.snapshots.is_backed_up() || self.snapshot_memory() > limits.spare / 2
    }
}

struct Waiting {
    chunks: VecDeque<Chunk>,
    /// The shards that may yet add some.
    feeders: usize,
}

struct Queue {
    engine: &'static Engine,
    waiting: Mutex<Waiting>,
    arrived: Condvar,
    /// The size of the chunks. It is written under the lock.
    bytes: Apart<AtomicUsize>,
    capacity: usize,
    is_abandoned: AtomicBool,
}

impl Queue {
    /// Follows any change to the queue, under its lock. Once the pass is over, writers add nothing, and the flag may be
    /// the next pass's.
    fn account(&self, waiting: &Waiting, bytes: usize) {
        self.bytes.0.store(bytes, Relaxed);
        let (flag, is_full) = (&self.engine.snapshots.is_backed_up, bytes >= self.capacity);
        if waiting.feeders > 0 && flag.load(Relaxed) != is_full {
            flag.store(is_full, Relaxed);
        }
    }

    fn push(&self, chunk: Chunk, is_last: bool) {
        let mut waiting = self.waiting.lock();
        if !self.is_abandoned.load(Relaxed) {
            self.account(&waiting, self.bytes.0.load(Relaxed) + chunk.size());
            waiting.chunks.push_back(chunk);
        }
        waiting.feeders -= usize::from(is_last);
        if waiting.feeders == 0 {
            self.engine.snapshots.is_backed_up.store(false, Relaxed);
        }
        drop(waiting);
        self.arrived.notify_one();
    }
}

/// One shard's way into the queue.
struct Feeder {
    queue: Arc<Queue>,
    horizon: UnixMillis,
    chunk: Chunk,
    chunk_size: usize,
}

impl Sink for Feeder {
    fn save(&mut self, db: Db, entry: Entry<'_>) {
        if entry.is_dead(self.horizon) || self.queue.is_abandoned.load(Relaxed) {
            return;
        }
        self.chunk.push(db, entry);
        if self.chunk.size() + self.chunk.frozen() >= self.chunk_size {
            let next = self.chunk.successor();
            self.queue.push(mem::replace(&mut self.chunk, next), false);
        }
    }

    fn is_full(&self) -> bool {
        self.queue.bytes.0.load(Relaxed) + self.queue.engine.snapshots.frozen.load(Relaxed) >= self.queue.capacity / 2
    }
}

impl Drop for Feeder {
    fn drop(&mut self) {
        self.queue.push(mem::replace(&mut self.chunk, Chunk::new(&self.queue.engine.snapshots.frozen)), true);
        self.queue.engine.snapshots.unfinished.fetch_sub(1, AcqRel);
    }
}

/// The reader's end. If it is dropped early, the pass still goes on to its end, and saves nothing.
pub(crate) struct Snapshot {
    pub instant: UnixMillis,
    /// Those that have keys. Dead keys are counted.
    pub databases: Vec<(Db, Census)>,
    /// The source of each library of functions.
    pub libraries: Vec<Vec<u8>>,
    queue: Arc<Queue>,
}

impl Snapshot {
    /// Every shard must be locked, and must then be given a [`Self::sink`].
    pub fn begin(engine: &'static Engine, limits: &Limits, instant: UnixMillis) -> Snapshot {
        let feeders = engine.shards.len();
        engine.snapshots.unfinished.store(feeders, Relaxed);
        let queue = Queue {
            engine,
            waiting: Mutex::new(Waiting { chunks: VecDeque::new(), feeders }),
            arrived: Condvar::new(),
            bytes: Apart::default(),
            capacity: MAX_QUEUED.min(limits.spare / 4),
            is_abandoned: AtomicBool::new(false),
        };
        Snapshot { instant, databases: Vec::new(), libraries: Vec::new(), queue: Arc::new(queue) }
    }

    /// Keys that died before `horizon` are left out.
    pub fn sink(&self, horizon: UnixMillis) -> Box<dyn Sink> {
        // The chunks that are being filled take half as much again as the queue.
        let chunk_size = (self.queue.capacity / 2 / self.queue.engine.shards.len()).min(MAX_CHUNK);
        Box::new(Feeder {
            queue: self.queue.clone(),
            horizon,
            chunk: Chunk::new(&self.queue.engine.snapshots.frozen),
            chunk_size,
        })
    }

    /// Gives a way to tell whether writers are about to be held back, as only they fill the queue past its half.
    pub fn pressure(&self) -> impl Fn() -> bool + use<> {
        let queue = self.queue.clone();
        move || queue.bytes.0.load(Relaxed) >= queue.capacity / 4 * 3
    }

    /// Waits for some keys. `None` means that all have been given.
    pub fn next_chunk(&mut self) -> Option<Chunk> {
        let mut waiting = self.queue.waiting.lock();
        self.queue.arrived.wait_while(&mut waiting, |waiting| waiting.chunks.is_empty() && waiting.feeders > 0);
        let chunk = waiting.chunks.pop_front()?;
        self.queue.account(&waiting, self.queue.bytes.0.load(Relaxed) - chunk.size());
        Some(chunk)
    }
}

impl Drop for Snapshot {
    fn drop(&mut self) {
        let mut waiting = self.queue.waiting.lock();
        self.queue.is_abandoned.store(true, Relaxed);
        waiting.chunks.clear();
        self.queue.account(&waiting, 0);
    }
}
