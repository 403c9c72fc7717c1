//! Asking the shadows. All who ask meanwhile work on one replay, and its answer serves those who come soon after.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use config::{EvictionPolicy, Settings};
use parking_lot::Mutex;
use store::UnixMillis;
use store::shadow::{Estimate, Order, Policy, Question, Replay};

use super::WhatIf;
use super::stocktaking::Stocktaking;
use crate::context::Step;
use crate::keyspace::{Keyspace, compared_per_victim, evicts_only_volatile};

/// The sizes that are tried, in quarters of the present one.
pub(crate) const SIZES: [u64; 5] = [1, 2, 4, 8, 16];
/// The policies that are tried after the present one.
const POLICIES: [EvictionPolicy; 4] = [
    EvictionPolicy::AllKeysLru,
    EvictionPolicy::AllKeysLfu,
    EvictionPolicy::AllKeysRandom,
    EvictionPolicy::AllKeysAdaptive,
];
/// How long an answer is kept, and how long while the traffic since is under a sixteenth of what it is about.
const KEPT_MILLIS: i64 = 10_000;
const KEPT_QUIET_MILLIS: i64 = 60_000;
/// Data that is within one part in so many of its limit has reached it.
const NEARLY_FULL: i64 = 32;

/// When a replay began.
#[derive(Clone, Copy)]
struct Moment {
    at: UnixMillis,
    lookups: u64,
    restarts: u64,
    settings_version: u64,
}

pub(crate) struct Answer {
    moment: Moment,
    /// The present one is first.
    pub policies: Vec<EvictionPolicy>,
    /// The present size.
    pub bytes: u64,
    /// It has a hit rate for each policy at each of the [`SIZES`].
    pub estimate: Estimate,
}

impl Answer {
    fn serves(&self, now: Moment) -> bool {
        let then = self.moment;
        let is_quiet = (now.lookups - then.lookups) * 16 <= self.estimate.totals.lookups();
        (then.restarts, then.settings_version) == (now.restarts, now.settings_version)
            && !self.estimate.hit_rates.is_empty()
            && (0..if is_quiet { KEPT_QUIET_MILLIS } else { KEPT_MILLIS }).contains(&now.at.since(then.at))
    }
}

pub(super) struct Inquiry {
    what_if: &'static WhatIf,
    moment: Moment,
    policies: Vec<EvictionPolicy>,
    stocktaking: Stocktaking,
    replay: Replay,
    answer: Option<Arc<Answer>>,
}

fn shadow_policy(policy: EvictionPolicy, settings: &Settings) -> Policy {
    use EvictionPolicy::*;
    let order = match policy {
        NoEviction => Order::Never,
        AllKeysRandom | VolatileRandom => Order::Random,
        VolatileTtl => Order::Ttl,
        AllKeysLru | VolatileLru => Order::Lru,
        AllKeysLrm | VolatileLrm => Order::Lrm,
        AllKeysAdaptive | VolatileAdaptive => Order::Adaptive,
        AllKeysLfu | VolatileLfu => {
            Order::Lfu { log_factor: settings.lfu_log_factor, decay_minutes: settings.lfu_decay_time }
        }
    };
    let per_victim =
        [false, true].map(|is_hopeless| compared_per_victim(policy, settings.maxmemory_samples as usize, is_hopeless));
    Policy { order, volatile_only: evicts_only_volatile(policy), per_victim }
}

impl Inquiry {
    fn new(keys: &Keyspace, moment: Moment) -> Inquiry {
        let (what_if, present) = (&keys.engine.what_if, keys.settings.maxmemory_policy);
        let (data, limit) = (keys.usage().data, keys.limits.asked_data);
        let bytes = if data.abs_diff(limit) as i64 <= limit / NEARLY_FULL { limit } else { data }.max(0) as u64;
        let policies: Vec<_> = [present].into_iter().chain(POLICIES.into_iter().filter(|&it| it != present)).collect();
        let question = |policy, bytes| Question { policy: shadow_policy(policy, &keys.settings), bytes };
        let questions = policies.iter().flat_map(|&policy| SIZES.map(|size| question(policy, bytes * size / 4)));
        let (tally, recording) = (what_if.tally.get_or_init(Box::default), what_if.recording.lock());
        let replay = Replay::new(&recording.tape, questions.collect(), tally);
        Inquiry { what_if, moment, policies, stocktaking: Stocktaking::new(bytes), replay, answer: None }
    }

    fn step(&mut self, keys: &mut Keyspace) -> Result<Arc<Answer>, Step> {
        if let Some(answer) = &self.answer {
            return Ok(answer.clone());
        }
        self.what_if.inquiry_memory.store(self.replay.memory(), Relaxed);
        let rate = self.replay.rate().ok_or(Step::More)?;
        let real = self.stocktaking.step(keys, rate)?;
        let estimate = self.replay.step(real).ok_or(Step::More)?;
        let answer = Answer { moment: self.moment, policies: self.policies.clone(), bytes: real.bytes, estimate };
        let answer = self.answer.insert(Arc::new(answer));
        self.what_if.recording.lock().answer = Some(answer.clone());
        Ok(answer.clone())
    }
}

impl Drop for Inquiry {
    fn drop(&mut self) {
        self.what_if.inquiry_memory.store(0, Relaxed);
    }
}

/// One client's wait for an answer.
#[derive(Default)]
pub(crate) struct Asking(Option<Arc<Mutex<Inquiry>>>);

impl Asking {
    /// Takes a step. An error says whether another can follow at once.
    pub fn ask(&mut self, keys: &mut Keyspace) -> Result<Arc<Answer>, Step> {
        if let Some(inquiry) = &self.0 {
            return inquiry.try_lock().ok_or(Step::Blocked)?.step(keys);
        }
        keys.hand_in_samples();
        let what_if = &keys.engine.what_if;
        let (mut shared, recording) = (what_if.inquiry.lock(), what_if.recording.lock());
        let (lookups, restarts) = (recording.lookups, recording.restarts);
        let moment = Moment { at: keys.now, lookups, restarts, settings_version: keys.settings_version };
        if let Some(answer) = recording.answer.clone().filter(|answer| answer.serves(moment)) {
            return Ok(answer);
        }
        drop(recording);
        let inquiry = shared.upgrade().unwrap_or_else(|| Arc::new(Mutex::new(Inquiry::new(keys, moment))));
        (*shared, self.0) = (Arc::downgrade(&inquiry), Some(inquiry));
        Err(Step::More)
    }
}
