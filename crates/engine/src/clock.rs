//! The clock that LRU runs on. It ticks with insertions, since seconds are too coarse for a cache that turns over
//! quickly, and once in each second of use, so that ticks can be told as times.
//!
//! Under the adaptive policies it moves a stride at a time, which leaves room in a stamp for the key's habit. What they
//! learn is measured on this clock, and is kept with it.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicI64, AtomicU64};

use config::{EvictionPolicy, Settings};
use parking_lot::Mutex;
use store::{Forecast, History, Recency, STRIDE, STRIDES_PER_TURNOVER, Stamp, Tally, TickLog, UnixMillis};

use crate::engine::Host;
use crate::locks::Apart;

/// The clock ticks this many times while the data is replaced once.
const TICKS_PER_TURNOVER: i64 = 256;
/// Nor does it move more often than once in this many bytes, which keeps workers off its cache line.
const MIN_TICK_BYTES: i64 = 2048;

pub(crate) struct Clock {
    /// The time of day, as a worker last read it.
    latest: Apart<AtomicI64>,
    tick: AtomicU64,
    second: AtomicI64,
    pub log: Mutex<TickLog>,
    /// One for each worker.
    tallies: Box<[Tally]>,
    history: Mutex<Box<History>>,
}

impl Clock {
    pub fn new(now: UnixMillis, workers: usize) -> Clock {
        Clock {
            latest: Apart(now.0.into()),
            tick: Recency::FIRST_TICK.into(),
            second: now.seconds().into(),
            log: Mutex::new(TickLog::new(now)),
            tallies: (0..workers).map(|_| Tally::default()).collect(),
            history: Mutex::default(),
        }
    }

    /// Reads the time of day, and lets the other workers know of it. It is read again if one gets in between, so
    /// [`Self::latest`] goes back only if the system's clock does.
    #[inline]
    pub fn read(&self, host: &dyn Host) -> UnixMillis {
        let mut now = UnixMillis(0);
        _ = self.latest.0.fetch_update(Release, Acquire, |latest| {
            now = host.now();
            (now.0 != latest).then_some(now.0)
        });
        now
    }

    #[inline(always)]
    pub fn latest(&self) -> UnixMillis {
        UnixMillis(self.latest.0.load(Relaxed))
    }

    /// Starts a new tick if `now` is in a new second.
    #[inline]
    pub fn observe(&self, now: UnixMillis, recency: &Recency) {
        // Workers read the time at slightly different moments, so only a long step back is the wall clock's.
        let is_new = || !(-1..=0).contains(&(now.seconds() - self.second.load(Relaxed)));
        if is_new() {
            let mut log = self.log.lock();
            if is_new() {
                log.record(self.advance(recency), now);
                self.second.store(now.seconds(), Relaxed);
            }
        }
    }

    /// Whole seconds for which a key with this stamp has certainly not been used. `None` under LFU.
    pub fn idle_seconds(&self, recency: Recency, stamp: Stamp, now: UnixMillis) -> Option<i64> {
        let tick = recency.tick()?;
        let used = self.log.lock().second_of(tick - recency.coldness(stamp));
        Some((now.seconds() - used).max(0))
    }

    fn advance(&self, recency: &Recency) -> u64 {
        let next = |tick: u64| (tick + 1).next_multiple_of(if recency.is_adaptive() { STRIDE } else { 1 });
        let (Ok(before) | Err(before)) = self.tick.fetch_update(Relaxed, Relaxed, |tick| Some(next(tick)));
        next(before)
    }

    /// Moves on because of insertions into so many bytes of data. Returns how many more may be inserted until it is due
    /// to move again.
    pub fn turn(&self, recency: &mut Recency, data: i64) -> isize {
        let (present, is_adaptive) = (*recency, recency.is_adaptive());
        if let Recency::Lru { tick } | Recency::Adaptive { tick, .. } = recency {
            *tick = self.advance(&present);
        }
        (data / if is_adaptive { STRIDES_PER_TURNOVER } else { TICKS_PER_TURNOVER }).max(MIN_TICK_BYTES) as isize
    }

    /// From what all workers have seen, in a cache of so many keys.
    pub fn forecast(&self, keys: usize) -> Forecast {
        self.history.lock().forecast(&self.tallies, keys)
    }

    #[inline]
    pub fn recency(&'static self, settings: &Settings, now: UnixMillis, worker: usize) -> Recency {
        match settings.maxmemory_policy {
            EvictionPolicy::AllKeysLfu | EvictionPolicy::VolatileLfu => {
                let minutes = now.seconds() as u64 / 60;
                let period = minutes.checked_div(settings.lfu_decay_time.into()).unwrap_or(0);
                Recency::Lfu { period, log_factor: settings.lfu_log_factor }
            }
            EvictionPolicy::AllKeysAdaptive | EvictionPolicy::VolatileAdaptive => {
                Recency::Adaptive { tick: self.tick.load(Relaxed), tally: &self.tallies[worker] }
            }
            _ => Recency::Lru { tick: self.tick.load(Relaxed) },
        }
    }
}
