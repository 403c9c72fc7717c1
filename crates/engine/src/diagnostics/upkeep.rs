//! A worker's part in keeping the record: its reports, and now and then a census.

use std::mem;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use nix::sys::resource::{UsageWho, getrusage};
use nix::sys::time::{TimeVal, TimeValLike};
use store::UnixMillis;

use super::hot_keys::Totals;
use super::{Census, Observation, Outlook, Point, Queueing, Viewer};
use crate::context::Step;
use crate::engine::Engine;
use crate::executor::Executor;
use crate::keyspace::Keyspace;
use crate::stats::{Counter, Meter};

/// A worker that takes this long over a round, or a command that waits this long for a script, is a stall.
const STALL_MILLIS: i64 = 25;
const PARKED_STALL_MILLIS: i64 = 100;
/// Censuses are a quarter of the server's age apart, within these bounds.
const CENSUS_MILLIS: std::ops::RangeInclusive<i64> = 2000..=10_000;

/// What commands have waited for. Of several, the last here counts.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Awaited {
    Turn,
    Script,
    Reader,
}

/// When a census is due. Whichever worker finds that it is takes it.
#[derive(Default)]
pub(super) struct Schedule {
    /// When the last began, and a count that has changed if any key has been used or has gone since.
    last: (UnixMillis, u64),
    has_loaded: bool,
}

impl Schedule {
    fn claim(&mut self, engine: &Engine, now: UnixMillis) -> bool {
        let interval = (now.since(engine.started) / 4).clamp(*CENSUS_MILLIS.start(), *CENSUS_MILLIS.end());
        if engine.loading.is_underway() {
            *self = Schedule { has_loaded: true, ..Schedule::default() };
            return false;
        }
        if (now.0.abs_diff(self.last.0.0) as i64) < interval {
            return false;
        }
        let counters = engine.stats.counters();
        let uses = [Counter::Changes, Counter::Hits, Counter::Misses, Counter::ExpiredKeys, Counter::EvictedKeys];
        let (_, before) = mem::replace(&mut self.last, (now, uses.map(|counter| counters[counter]).iter().sum()));
        self.last.1 != before || self.has_loaded
    }
}

impl Engine {
    /// For what happens away from a worker's own connections.
    pub(crate) fn observe(&self, observation: &Observation) {
        let budget = crate::memory::Limits::new(&self.settings(), self).diagnostics;
        self.diagnostics.record.lock().add(observation, self.host.now(), budget);
    }

    pub(crate) fn hot_key_totals(&self) -> Totals {
        let (counters, usage) = (self.stats.counters(), getrusage(UsageWho::RUSAGE_SELF).expect("a valid call"));
        let duration = |time: TimeVal| Duration::from_micros(time.num_microseconds() as u64);
        let [user, system] = [usage.user_time(), usage.system_time()].map(duration);
        let net_bytes = counters[Counter::InputBytes] + counters[Counter::OutputBytes];
        Totals { commands: self.stats.command_time(), user, system, net_bytes }
    }
}

impl Keyspace {
    #[inline]
    pub fn hand_in_observations(&mut self) {
        let pending = &mut self.books.observer.pending;
        if !pending.is_empty() {
            let mut record = self.engine.diagnostics.record.lock();
            pending.drain(..).for_each(|observation| record.add(&observation, self.now, self.limits.diagnostics));
            pending.shrink_to(64);
        }
    }

    /// Notes that a connection's commands have waited so long.
    pub fn note_queueing(&mut self, millis: i64, awaited: Awaited) {
        let sum = if awaited == Awaited::Reader { &mut self.vitals.own_queueing } else { &mut self.vitals.queueing };
        *sum += Queueing { total_millis: millis as u64, longest_millis: millis as u64 };
        if awaited == Awaited::Script && millis >= PARKED_STALL_MILLIS {
            self.note_stall(millis);
        }
    }

    /// Ends a round that gave so many connections a turn, and the chores after it. True means that it was a stall.
    #[inline]
    pub fn note_round(&mut self, began: UnixMillis, connections: usize) -> bool {
        let millis = self.engine.host.now().since(began);
        if millis >= STALL_MILLIS {
            // The first of them was served at once, unless it was the cause.
            let waiting = connections.saturating_sub(1) as u64;
            self.vitals.queueing +=
                Queueing { total_millis: millis as u64 * waiting, longest_millis: millis as u64 * waiting.min(1) };
            self.note_stall(millis);
        }
        millis >= STALL_MILLIS
    }

    pub fn outlook(&mut self) -> Outlook {
        self.books.publish();
        let (data, limit) = (self.engine.statement().data, self.limits.data as usize);
        self.engine.diagnostics.record.lock().timeline.outlook(self.now, data, limit)
    }

    fn note_stall(&mut self, millis: i64) {
        self.vitals.stalls += 1;
        self.vitals.longest_stall_millis = self.vitals.longest_stall_millis.max(millis as u64);
    }

    /// Brings the record up to date with what this worker has seen.
    pub fn report_vitals(&mut self, meter: &mut Meter) {
        meter.publish(self);
        let (engine, mut vitals) = (self.engine, mem::take(&mut self.vitals));
        let present = Point::new(self.now, self.limits.data, &engine.statement());
        vitals.peaks.absorb(&present);
        let mut record = engine.diagnostics.record.lock();
        // Under the lock, so that no worker's reading is older than the last.
        let counters = engine.stats.counters();
        record.incidents.review(&vitals, counters, self.settings.maxmemory_policy, self.limits.diagnostics);
        record.timeline.add(&vitals.peaks);
        if engine.loading.is_underway() {
            record.timeline.settled = self.now.plus(1000);
        }
        if let Some(tracking) = record.hot_keys.tracking.as_mut().filter(|tracking| tracking.deadline <= self.now) {
            tracking.result = Some(tracking.progress(self.now, || engine.hot_key_totals()));
        }
        engine.diagnostics.record_memory.store(record.memory(), Relaxed);
    }
}

impl Executor {
    /// At each beat.
    pub(crate) fn tend_diagnostics(&mut self) {
        self.keys.report_vitals(&mut self.meter);
        if self.census.is_none() && self.engine.diagnostics.record.lock().schedule.claim(self.engine, self.keys.now) {
            self.census = Some(Box::new(Census::new(&mut self.keys, Viewer::default())));
        }
    }

    pub(crate) fn take_census(&mut self) -> Step {
        let Some(census) = &mut self.census else { return Step::Done };
        let step = census.step(&mut self.keys);
        if step == Step::Done {
            let mut record = self.engine.diagnostics.record.lock();
            if mem::take(&mut record.schedule.has_loaded) {
                record.prefixes.begin_at(&census.findings);
            } else {
                record.prefixes.remember(&census.findings);
            }
            self.census = None;
        }
        step
    }
}
