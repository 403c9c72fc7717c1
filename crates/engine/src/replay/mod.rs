//! Running commands that come from the append-only file or from the primary.
//!
//! A thread reads them and cuts them into chunks, which queue in a [`Feed`]. The first worker runs each chunk to its
//! end, on a connection that has no socket.

mod framer;
mod replayer;

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Release;
use std::time::Duration;

use parking_lot::{Condvar, Mutex};
use store::Db;

use self::framer::Rules;
pub(crate) use self::framer::{Chunk, Flaw, Framer};
pub(crate) use self::replayer::Replayer;
use crate::client::Client;
use crate::engine::Engine;

/// How far reading runs ahead.
const MAX_QUEUED: usize = 512 * 1024;
/// A command of less than one part in so many of the process bound fits in what data leaves. For a longer one, the kernel is
/// asked each time that it has grown by a step.
const ALWAYS_AFFORDED_SHARE: usize = 64;
const AFFORDING_STEP: usize = 1 << 20;

/// The feeds that the first worker has yet to take up, in order.
#[derive(Default)]
pub(crate) struct Feeds {
    waiting: Mutex<VecDeque<Arc<Feed>>>,
    any_waiting: AtomicBool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Origin {
    File,
    /// By the link with this number.
    Primary(u64),
}

#[derive(Default)]
struct Queue {
    chunks: VecDeque<Chunk>,
    /// Those of the chunk that is being run too.
    bytes: usize,
    is_closed: bool,
    /// Nothing more is run after one.
    failure: Option<String>,
}

struct Feed {
    origin: Origin,
    client: Arc<Client>,
    db: Db,
    queue: Mutex<Queue>,
    shrunk: Condvar,
}

/// The reading thread's end. What it has sent is still run after it is dropped.
pub(crate) struct Feeder {
    engine: &'static Engine,
    feed: Arc<Feed>,
}

impl Feeder {
    pub fn new(engine: &'static Engine, origin: Origin, client: Arc<Client>, db: Db) -> Feeder {
        let feed = Arc::new(Feed { origin, client, db, queue: Mutex::default(), shrunk: Condvar::new() });
        engine.feeds.waiting.lock().push_back(feed.clone());
        engine.feeds.any_waiting.store(true, Release);
        Feeder { engine, feed }
    }

    /// For commands that no client is to be listed for.
    pub fn unlisted(engine: &'static Engine) -> Feeder {
        Feeder::new(engine, Origin::File, Arc::default(), 0)
    }

    pub fn send(&self, chunk: Chunk) {
        let mut queue = self.feed.queue.lock();
        let was_idle = queue.bytes == 0;
        queue.bytes += chunk.bytes.len();
        queue.chunks.push_back(chunk);
        drop(queue);
        if was_idle {
            self.rouse();
        }
    }

    fn rouse(&self) {
        self.engine.host.poke(0, usize::MAX);
    }

    /// Waits until it is worth reading more, or with `for_all` until all has been run. False means that time ran out.
    pub fn wait(&self, for_all: bool, timeout: Duration) -> Result<bool, String> {
        let (mut queue, most) = (self.feed.queue.lock(), if for_all { 0 } else { MAX_QUEUED });
        if queue.bytes > most {
            // Waking for each chunk would cost more than running it.
            let is_busy = |queue: &mut Queue| queue.bytes > most / 2 && queue.failure.is_none();
            self.feed.shrunk.wait_while_for(&mut queue, is_busy, timeout);
        }
        queue.failure.clone().map_or(Ok(queue.bytes <= most), Err)
    }

    pub fn wait_long(&self, for_all: bool) -> Result<(), String> {
        while !self.wait(for_all, Duration::from_secs(60))? {}
        Ok(())
    }

    /// Checks that there is memory to run the command or transaction that the framer is gathering, after a read of `count`
    /// bytes. If there is not, all that came before it has been run.
    pub fn afford(&self, framer: &Framer, count: usize) -> Result<(), Flaw> {
        let (engine, gathered) = (self.engine, framer.gathered());
        let is_short = gathered < engine.machine.process_bound as usize / ALWAYS_AFFORDED_SHARE;
        if is_short || gathered < AFFORDING_STEP || gathered % AFFORDING_STEP >= count {
            return Ok(());
        }
        // It is copied to the connection's input. From a primary it also goes to the backlog, and perhaps to a file.
        let copies = if self.feed.origin == Origin::File { 1 } else { 3 };
        let fits = || engine.measured_headroom() >= copies * gathered;
        // What came before it may be the evictions that make its room. A failure among those is for the next wait to report.
        if fits() || self.wait_long(true).is_err() {
            return Ok(());
        }
        while engine.pool.purge() {}
        if fits() { Ok(()) } else { Err(Flaw::TooLarge(framer.offset())) }
    }
}

impl Drop for Feeder {
    fn drop(&mut self) {
        self.feed.queue.lock().is_closed = true;
        self.rouse();
    }
}

impl Engine {
    /// For a stream that goes on from an offset, with a database selected.
    pub(crate) fn framer(&self, offset: u64, db: Db, is_file: bool) -> Framer {
        // What it holds is copied once more to be run.
        let most = self.machine.process_bound as usize / 2;
        Framer::new(
            offset,
            db,
            Rules { table: self.replayed_table, databases: self.settings().databases, most, is_file },
        )
    }
}
