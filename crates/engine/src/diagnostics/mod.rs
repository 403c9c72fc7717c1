//! What the server remembers in order to explain its memory, in a small share of the limit.
//!
//! Each shard keeps the [`Fates`] of its keys. Each worker samples its calls and evictions, and hands the
//! [`Observation`]s to the shared [`Record`], where they feed the hot keys, the traffic of each key pattern and the
//! incidents. A [`Census`] samples the keyspace, now and then and on request.

mod census;
mod fates;
mod hot_keys;
mod incidents;
mod largest;
mod observer;
mod prefixes;
mod timeline;
mod upkeep;
mod viewer;

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

pub(crate) use insight::{Expiries, Wave};
use parking_lot::Mutex;
use store::UnixMillis;

pub(crate) use self::census::{Census, Findings};
pub(crate) use self::fates::{Actor, Culprits, Fate, Fates, Ledger as FateLedger, Moment, Verdict};
pub(crate) use self::hot_keys::{HotKey, HotKeys, Load, Tracking};
pub(crate) use self::incidents::{Incident, Incidents, Kind, Queueing, Vitals};
pub(crate) use self::largest::Largest;
pub(crate) use self::observer::{Caller, Cost, Observation, Observer};
pub(crate) use self::prefixes::{Figures, Prefix, Prefixes};
pub(crate) use self::timeline::{Outlook, Point, Timeline};
pub(crate) use self::upkeep::Awaited;
use self::upkeep::Schedule;
pub(crate) use self::viewer::Viewer;

/// Bounds on what all of this may take. Between them it is one part in [`SHARE`] of the limit on the data.
const LEAST: usize = 512 << 10;
const MOST: usize = 4 << 20;
const SHARE: usize = 256;

/// The sizes of its parts.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Budget {
    /// Bytes for the fates of one shard.
    pub fates: usize,
    /// Observations in a sample of traffic.
    pub sample: usize,
    pub hot_keys: usize,
}

impl Budget {
    pub fn new(limit: usize, shards: usize) -> Budget {
        let bytes = (limit / SHARE).clamp(LEAST, MOST);
        Budget { fates: bytes / 4 * 3 / shards, sample: bytes.min(2 << 20) / 1024, hot_keys: bytes.min(2 << 20) / 4096 }
    }
}

#[repr(align(128))]
pub(crate) struct Diagnostics {
    pub record: Mutex<Record>,
    pub culprits: Mutex<Culprits>,
    /// The bytes of all shards' fates, and of the record when it was last reviewed.
    pub(crate) fate_memory: AtomicUsize,
    record_memory: AtomicUsize,
}

/// What all workers have observed.
pub(crate) struct Record {
    pub hot_keys: HotKeys,
    pub prefixes: Prefixes,
    pub incidents: Incidents,
    pub timeline: Timeline,
    schedule: Schedule,
}

impl Diagnostics {
    pub fn new(now: UnixMillis) -> Diagnostics {
        let record = Record {
            hot_keys: HotKeys::new(now),
            prefixes: Prefixes::new(now),
            incidents: Incidents::new(now),
            timeline: Timeline::default(),
            schedule: Schedule::default(),
        };
        let (culprits, fate_memory, record_memory) = Default::default();
        Diagnostics { record: Mutex::new(record), culprits, fate_memory, record_memory }
    }

    pub fn memory(&self) -> usize {
        self.fate_memory.load(Relaxed) + self.record_memory.load(Relaxed)
    }
}

impl Record {
    pub fn add(&mut self, observation: &Observation, now: UnixMillis, budget: Budget) {
        self.hot_keys.add(observation, now, budget);
        self.prefixes.add(observation, budget);
        self.incidents.add(observation, now, budget);
    }

    fn memory(&self) -> usize {
        self.hot_keys.memory() + self.prefixes.memory() + self.incidents.memory() + self.timeline.memory()
    }
}
