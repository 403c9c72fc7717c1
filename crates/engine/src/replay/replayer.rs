//! The first worker's side of a feed.

use std::mem;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Relaxed};
use std::time::{Duration, Instant};

use slab::Slab;
use tracing::warn;

use super::{Chunk, Feed, MAX_QUEUED, Origin};
use crate::client::{Connection, Pause, Status};
use crate::context::Step;
use crate::error::{Error, excerpt};
use crate::executor::Executor;
use crate::stats::Counter;

/// How long the worker replays before it looks at its sockets.
const SLICE: Duration = Duration::from_micros(750);
/// The most that is copied to the connection's input in one step.
const PIECE: usize = 256 * 1024;
const NO_ROOM: &str = "the data has reached the memory that the process may use";

pub(crate) struct Replayer {
    feed: Arc<Feed>,
    /// It has one.
    connections: Slab<Connection>,
    /// The chunk that is being run, and how much of it the connection has been given.
    current: Option<(Chunk, usize)>,
}

impl Executor {
    /// Runs what a feed has for a slice of time.
    #[inline]
    pub(crate) fn replay(&mut self) -> Step {
        let has_feed = self.replayer.is_some() || self.keys.worker == 0 && self.engine.feeds.any_waiting.load(Acquire);
        if has_feed { self.replay_some() } else { Step::Done }
    }

    #[inline(never)]
    fn replay_some(&mut self) -> Step {
        let Some(mut replayer) = self.replayer.take().or_else(|| self.take_up_feed()) else { return Step::Done };
        let began = Instant::now();
        let mut step = self.replay_step(&mut replayer);
        while step == Step::More && (began.elapsed() < SLICE || replayer.is_nearly_through(began)) {
            step = self.replay_step(&mut replayer);
        }
        self.engine.write_changes(&self.keys.settings);
        let queue = replayer.feed.queue.lock();
        let is_over = queue.is_closed && queue.chunks.is_empty() && replayer.current.is_none();
        drop(queue);
        if is_over {
            self.disconnect(replayer.connections.remove(0));
            return Step::More;
        }
        self.replayer = Some(replayer);
        step
    }

    fn take_up_feed(&mut self) -> Option<Box<Replayer>> {
        let mut waiting = self.engine.feeds.waiting.lock();
        let feed = waiting.pop_front();
        self.engine.feeds.any_waiting.store(!waiting.is_empty(), Relaxed);
        let (feed, mut connections) = (feed?, Slab::new());
        connections.insert(Connection::trusted(feed.client.clone(), feed.db));
        Some(Box::new(Replayer { feed, connections, current: None }))
    }

    fn replay_step(&mut self, replayer: &mut Replayer) -> Step {
        if replayer.current.is_none() {
            let step = self.begin_chunk(replayer);
            if replayer.current.is_none() {
                return step;
            }
        }
        let Replayer { feed, connections, current: Some((chunk, given)) } = replayer else { return Step::Done };
        let connection = &mut connections[0];
        if connection.status == Status::Idle {
            let piece = &chunk.bytes[*given..chunk.bytes.len().min(*given + PIECE)];
            connection.input.push(piece);
            *given += piece.len();
        }
        connection.wake();
        let (table, errors) = (mem::replace(&mut self.table, self.engine.replayed_table), self.meter.errors());
        self.ignore_headroom();
        self.keys.set_replaying(true);
        self.run(connections, &[0]);
        self.keys.set_replaying(false);
        self.table = table;

        let connection = &mut connections[0];
        let mut failure = None;
        if self.meter.errors() != errors {
            failure = self.judge_errors(feed, connection);
        }
        while !connection.reply.is_empty() {
            connection.reply.consume(connection.reply.unsent().map(<[u8]>::len).sum());
            connection.reply.refill();
        }
        match connection.status {
            Status::Closing | Status::Closed => failure = Some("it has a command that ends a connection".into()),
            Status::Parked if failure.is_none() || connection.session.is_pinned => return Step::Blocked,
            _ if connection.session.is_pinned => return Step::More,
            Status::Idle if *given == chunk.bytes.len() => {}
            _ if failure.is_none() => return Step::More,
            _ => {}
        }
        if let Origin::Primary(_) = feed.origin {
            // A primary that waits for the sync must not hear of the chunk before it.
            if chunk.wants_ack {
                self.engine.write_changes(&self.keys.settings);
            }
            self.engine.end_chunk(failure.is_none());
            self.keys.books.quill.has_news = true;
        }
        feed.account(chunk, failure);
        replayer.current = None;
        Step::More
    }

    fn begin_chunk(&mut self, Replayer { feed, current, .. }: &mut Replayer) -> Step {
        let mut queue = feed.queue.lock();
        if queue.failure.is_some() {
            queue.chunks.clear();
        }
        if queue.chunks.is_empty() {
            return Step::Done;
        }
        if feed.origin != Origin::File && self.keys.pause != Pause::Nothing {
            return Step::Blocked;
        }
        let chunk = queue.chunks.pop_front().expect("it is not empty");
        drop(queue);
        let failure = match feed.origin {
            Origin::File => None,
            // Stopping between chunks leaves the data as it was at some offset, from which the link can go on. A large
            // write may only replace a value, so it is left to find out what it needs.
            Origin::Primary(_) if !self.keys.has_room_for(chunk.bytes.len().min(PIECE)) => Some(NO_ROOM),
            Origin::Primary(link) => (!self.engine.begin_chunk(link, &chunk)).then_some("the link has been given up"),
        };
        match failure {
            Some(failure) => feed.account(&chunk, Some(failure.into())),
            None => *current = Some((chunk, 0)),
        }
        Step::More
    }

    /// As in Redis, an error is logged and passed over. But a write that this server cannot hold ends the feed.
    #[cold]
    fn judge_errors(&mut self, feed: &Feed, connection: &Connection) -> Option<String> {
        let replies = connection.reply.unsent().collect::<Vec<_>>().concat();
        let mut errors =
            replies.split(|&byte| byte == b'\r').filter_map(|line| line.trim_ascii_start().strip_prefix(b"-"));
        if errors.clone().any(|error| error.starts_with(b"OOM ") || error.ends_with(b"> 'maxmemory'.")) {
            return Some(NO_ROOM.into());
        }
        if errors.clone().any(|error| error == Error::NoSuchDb.to_string().as_bytes()) {
            return Some("it names a database that 'databases' does not allow".into());
        }
        self.count(Counter::UnexpectedErrors, errors.clone().count() as u64);
        let source = if feed.origin == Origin::File { "the append-only file" } else { "the primary" };
        warn!("A command from {source} has failed: {}", excerpt(errors.next()?, 256).escape_ascii());
        None
    }
}

impl Replayer {
    /// A snapshot begins only between chunks, so the worker is given a little longer to get there.
    fn is_nearly_through(&self, began: Instant) -> bool {
        self.current.is_some() && began.elapsed() < 2 * SLICE
    }
}

impl Feed {
    /// Takes a chunk off the queue's account.
    fn account(&self, chunk: &Chunk, failure: Option<String>) {
        let mut queue = self.queue.lock();
        queue.bytes -= chunk.bytes.len();
        queue.failure = queue.failure.take().or(failure);
        if queue.bytes <= MAX_QUEUED / 2 || queue.failure.is_some() {
            self.shrunk.notify_one();
        }
    }
}
