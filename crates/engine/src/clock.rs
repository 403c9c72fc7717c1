//! The clock that LRU runs on. It ticks with insertions, since seconds are too coarse for a cache that turns over
//! quickly, and once in each second of use, so that ticks can be told as times.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicI64, AtomicU64};

use config::{EvictionPolicy, Settings};
use parking_lot::Mutex;
use store::{Recency, Stamp, TickLog, UnixMillis};

pub(crate) struct Clock {
    tick: AtomicU64,
    second: AtomicI64,
    pub log: Mutex<TickLog>,
}

impl Clock {
    pub fn new(now: UnixMillis) -> Clock {
        Clock { tick: Recency::FIRST_TICK.into(), second: now.seconds().into(), log: Mutex::new(TickLog::new(now)) }
    }

    /// Starts a new tick if `now` is in a new second.
    #[inline]
    pub fn observe(&self, now: UnixMillis) {
        // Workers read the time at slightly different moments, so only a long step back is the wall clock's.
        let is_new = || !(-1..=0).contains(&(now.seconds() - self.second.load(Relaxed)));
        if is_new() {
            let mut log = self.log.lock();
            if is_new() {
                log.record(self.advance(), now);
                self.second.store(now.seconds(), Relaxed);
            }
        }
    }

    /// Whole seconds for which a key with this stamp has certainly not been used. `None` under LFU.
    pub fn idle_seconds(&self, recency: Recency, stamp: Stamp, now: UnixMillis) -> Option<i64> {
        let Recency::Lru { tick } = recency else { return None };
        let used = self.log.lock().second_of(tick - recency.coldness(stamp));
        Some((now.seconds() - used).max(0))
    }

    pub fn advance(&self) -> u64 {
        self.tick.fetch_add(1, Relaxed) + 1
    }

    #[inline]
    pub fn recency(&self, settings: &Settings, now: UnixMillis) -> Recency {
        if !matches!(settings.maxmemory_policy, EvictionPolicy::AllKeysLfu | EvictionPolicy::VolatileLfu) {
            return Recency::Lru { tick: self.tick.load(Relaxed) };
        }
        let minutes = now.seconds() as u64 / 60;
        let period = minutes.checked_div(settings.lfu_decay_time.into()).unwrap_or(0);
        Recency::Lfu { period, log_factor: settings.lfu_log_factor }
    }
}
