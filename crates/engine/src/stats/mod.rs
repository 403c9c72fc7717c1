//! What the server counts about itself. Each worker counts on its own, and a reader adds them up.

mod latency;
mod meter;
mod slowlog;

use std::collections::BTreeMap;
use std::ops::{Index, IndexMut};
use std::time::Duration;

use hdrhistogram::Histogram;
use parking_lot::Mutex;
use store::UnixMillis;

pub(crate) use self::latency::LatencyLog;
pub(crate) use self::meter::Meter;
pub(crate) use self::slowlog::SlowLog;
use crate::locks::Apart;

/// Rates are taken over about this long.
const RATE_MILLIS: i64 = 1600;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Counter {
    Commands,
    Hits,
    Misses,
    Changes,
    Saves,
    Rewrites,
    FullSyncs,
    PartialSyncs,
    RefusedPartialSyncs,
    ReplicationInputBytes,
    ReplicationOutputBytes,
    /// Of commands that were replayed.
    UnexpectedErrors,
    ExpiredKeys,
    ExpiredFields,
    EvictedKeys,
    RefusedWrites,
    RefusedLeases,
    RevokedLeases,
    ErrorReplies,
    Connections,
    RejectedConnections,
    EvictedClients,
    QueryLimitDisconnections,
    OutputLimitDisconnections,
    InputBytes,
    OutputBytes,
    Reads,
    Writes,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Counters([u64; Counter::Writes as usize + 1]);

impl Counters {
    fn add(&mut self, other: &Counters) {
        self.0.iter_mut().zip(other.0).for_each(|(sum, count)| *sum += count);
    }
}

impl Index<Counter> for Counters {
    type Output = u64;

    #[inline(always)]
    fn index(&self, counter: Counter) -> &u64 {
        &self.0[counter as usize]
    }
}

impl IndexMut<Counter> for Counters {
    #[inline(always)]
    fn index_mut(&mut self, counter: Counter) -> &mut u64 {
        &mut self.0[counter as usize]
    }
}

#[derive(Clone, Default)]
pub(crate) struct CommandStats {
    pub calls: u64,
    pub nanos: u64,
    /// Refused before its handler ran.
    pub rejected: u64,
    pub failed: u64,
    /// Nanoseconds for each call, while `latency-tracking` is on.
    pub latencies: Option<Box<Histogram<u64>>>,
}

#[derive(Default)]
pub(crate) struct Tally {
    pub counters: Counters,
    /// By command id. Commands past the end have not been called.
    pub commands: Vec<CommandStats>,
    /// Error replies by their code.
    pub errors: BTreeMap<String, u64>,
}

impl Tally {
    fn command(&mut self, id: usize) -> &mut CommandStats {
        if id >= self.commands.len() {
            self.commands.resize_with(id + 1, CommandStats::default);
        }
        &mut self.commands[id]
    }

    fn add(&mut self, other: &Tally) {
        self.counters.add(&other.counters);
        other.errors.iter().for_each(|(code, count)| *self.errors.entry(code.clone()).or_default() += count);
        for (id, theirs) in other.commands.iter().enumerate() {
            let ours = self.command(id);
            ours.calls += theirs.calls;
            ours.nanos += theirs.nanos;
            ours.rejected += theirs.rejected;
            ours.failed += theirs.failed;
            match (&mut ours.latencies, &theirs.latencies) {
                (Some(sum), Some(more)) => sum.add(&**more).expect("the histograms resize"),
                (sum @ None, more) => sum.clone_from(more),
                (Some(_), None) => {}
            }
        }
    }
}

pub(crate) struct Stats {
    workers: Box<[Apart<Mutex<Tally>>]>,
    /// Recent readings of the counters, oldest first.
    readings: Mutex<Vec<(UnixMillis, Counters)>>,
    pub slowlog: Mutex<SlowLog>,
    pub latency: Mutex<LatencyLog>,
}

impl Stats {
    pub fn new(workers: usize, now: UnixMillis) -> Stats {
        Stats {
            workers: (0..workers).map(|_| Apart::default()).collect(),
            readings: Mutex::new(vec![(now, Counters::default())]),
            slowlog: Mutex::default(),
            latency: Mutex::default(),
        }
    }

    /// Counts something that no worker did.
    pub fn count(&self, counter: Counter) {
        self.add(counter, 1);
    }

    pub fn add(&self, counter: Counter, count: u64) {
        self.workers[0].0.lock().counters[counter] += count;
    }

    /// All that the workers have published. See [`Meter::publish`].
    pub fn total(&self) -> Tally {
        let mut total = Tally::default();
        self.workers.iter().for_each(|worker| total.add(&worker.0.lock()));
        total
    }

    pub fn counters(&self) -> Counters {
        let mut total = Counters::default();
        self.workers.iter().for_each(|worker| total.add(&worker.0.lock().counters));
        total
    }

    /// What all commands have taken.
    pub fn command_time(&self) -> Duration {
        let of_worker = |worker: &Apart<Mutex<Tally>>| worker.0.lock().commands.iter().map(|it| it.nanos).sum::<u64>();
        Duration::from_nanos(self.workers.iter().map(of_worker).sum())
    }

    /// Notes the counters for [`Self::rate`], unless that has been done for this `tick`.
    pub fn take_reading(&self, tick: UnixMillis) {
        let mut readings = self.readings.lock();
        if readings.last().is_none_or(|(then, _)| *then != tick) {
            // The newest of the old readings stays, since nothing was counted between it and the next.
            let old = readings.iter().take_while(|(then, _)| tick.since(*then) > RATE_MILLIS).count();
            readings.drain(..old.saturating_sub(1));
            readings.retain(|(then, _)| *then < tick);
            readings.push((tick, self.counters()));
        }
    }

    /// How much a counter has grown in each recent second.
    pub fn rate(&self, counter: Counter, now: UnixMillis) -> f64 {
        let readings = self.readings.lock();
        let old = readings.iter().take_while(|(then, _)| now.since(*then) >= RATE_MILLIS).count();
        let Some((then, before)) = readings.get(old.saturating_sub(1)) else { return 0.0 };
        let grown = self.counters()[counter].saturating_sub(before[counter]);
        grown as f64 * 1000.0 / now.since(*then).clamp(100, RATE_MILLIS) as f64
    }

    /// `CONFIG RESETSTAT`. The number of changes is not a statistic, and stays.
    pub fn reset(&self, now: UnixMillis) {
        for worker in &self.workers {
            let mut tally = worker.0.lock();
            let changes = tally.counters[Counter::Changes];
            *tally = Tally::default();
            tally.counters[Counter::Changes] = changes;
        }
        *self.readings.lock() = vec![(now, Counters::default())];
    }
}
