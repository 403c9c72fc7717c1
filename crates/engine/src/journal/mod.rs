//! Every change to the data, as the Redis commands that repeat it: one stream for the append-only file, and one for
//! replicas.
//!
//! A worker's [`Quill`] gathers the commands of one command, transaction or script, and adds them to the streams while
//! their shards are still locked. So the streams' order is one in which the changes could have been made.

mod log;
mod quill;
mod quoted;
mod sheet;
mod spelling;
#[cfg(test)]
mod tests;

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicU8, AtomicU64, AtomicUsize};

use bitflags::bitflags;
use parking_lot::Mutex;
use store::Db;

pub(crate) use self::log::Log;
pub(crate) use self::quill::{Quill, Unsent};
pub(crate) use self::quoted::is_quoted;
pub(crate) use self::spelling::BLESSINGS;
use crate::engine::Engine;
use crate::locks::Apart;

bitflags! {
    /// The bits are those of `redis.set_repl`.
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
    pub(crate) struct Targets: u8 {
        const FILE = 1;
        const REPLICAS = 2;
    }
}

/// An offset in each stream.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Mark {
    pub file: u64,
    pub replicas: u64,
}

#[derive(Default)]
pub(crate) struct Stream {
    pub log: Log,
    /// What its reader has selected at its end, if that is known.
    pub db: Option<Db>,
    /// Whether it takes this server's changes.
    pub is_open: bool,
}

/// Where the append-only file is to go on in a new part.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Cut {
    pub offset: u64,
    /// Changes are missing between the earlier parts and this one.
    pub follows_gap: bool,
}

#[derive(Default)]
pub(crate) struct Streams {
    pub file: Stream,
    pub cut: Option<Cut>,
    /// The last second that has been noted in the file.
    pub stamped: i64,
    pub replicas: Stream,
}

impl Streams {
    #[cold]
    fn stamp(&mut self, second: i64) {
        self.stamped = second;
        self.file.log.append(format!("#TS:{second}\r\n").as_bytes());
    }

    #[inline]
    pub fn ends(&self) -> Mark {
        Mark { file: self.file.log.end(), replicas: self.replicas.log.end() }
    }
}

#[derive(Default)]
struct Shared {
    streams: Mutex<Streams>,
    /// It is written under the lock.
    file_end: AtomicU64,
}

#[derive(Default)]
pub(crate) struct Journal {
    shared: Apart<Shared>,
    /// Workers read this in every round, and write the figures below with every change.
    targets: Apart<AtomicU8>,
    /// The version of the settings from which workers write for those targets.
    since: AtomicU64,
    /// The bytes in each stream, and those of them that are large strings, as of the last look at them.
    pub file_memory: AtomicUsize,
    pub replica_memory: AtomicUsize,
    pub shared_memory: AtomicUsize,
    /// The bytes of snapshots that wait for replicas.
    pub transfer_memory: AtomicUsize,
}

impl Journal {
    /// Nothing else is locked while this is.
    pub fn with<T>(&self, work: impl FnOnce(&mut Streams) -> T) -> T {
        let mut streams = self.shared.0.streams.lock();
        let result = work(&mut streams);
        let (file, replicas) = (&streams.file.log, &streams.replicas.log);
        for (figure, bytes) in [
            (&self.file_memory, file.len()),
            (&self.replica_memory, replicas.len()),
            (&self.shared_memory, file.shared_len() + replicas.shared_len()),
        ] {
            figure.store(bytes, Relaxed);
        }
        result
    }

    #[inline]
    pub fn file_end(&self) -> u64 {
        self.shared.0.file_end.load(Acquire)
    }

    #[inline]
    pub fn targets(&self) -> Targets {
        Targets::from_bits_retain(self.targets.0.load(Acquire))
    }

    #[inline(always)]
    fn commit(&self, [for_file, for_replicas]: &mut [sheet::Sheet; 2], stamp: i64) -> Mark {
        let mut streams = self.shared.0.streams.lock();
        if !for_file.is_empty() && streams.file.is_open {
            if stamp > streams.stamped {
                streams.stamp(stamp);
            }
            for_file.copy_to(&mut streams.file);
            self.shared.0.file_end.store(streams.file.log.end(), Release);
        }
        if !for_replicas.is_empty() && streams.replicas.is_open {
            for_replicas.copy_to(&mut streams.replicas);
        }
        streams.ends()
    }
}

impl Engine {
    /// Has workers write for a target, or stop. That takes until [`Self::journal_is_complete`].
    pub(crate) fn set_target(&self, target: Targets, is_on: bool) {
        let Journal { targets: Apart(targets), since, .. } = &self.journal;
        _ = if is_on { targets.fetch_or(target.bits(), Release) } else { targets.fetch_and(!target.bits(), Release) };
        since.fetch_max(self.announce_change(), Release);
    }

    /// Whether every change from now on reaches every target.
    pub(crate) fn journal_is_complete(&self) -> bool {
        self.has_settled(self.journal.since.load(Acquire))
    }
}
