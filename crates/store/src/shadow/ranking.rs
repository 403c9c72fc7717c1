//! A shadow's eviction policy, on the stamps, forecasts and ghosts of the real ones.

use crate::adaptive::{Forecast, Ghosts, History, STRIDE, STRIDES_PER_TURNOVER, Tally, WATCHFUL_SHARDS};
use crate::key::Hash;
use crate::recency::{Recency, Stamp};
use crate::time::UnixMillis;

/// A forecast costs as much as hundreds of accesses, so it lasts for at least this many evictions.
const MIN_EVICTIONS: usize = 64;
/// The keys by which it is judged how cold a victim must be.
const SEEN: usize = 64;
/// Time moves the clock at most once in so many accesses, so that no stamp wraps while nothing is evicted.
const ACCESSES_PER_SECOND: u32 = 64;

/// Which keys go first.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Order {
    /// None does, and writes are refused.
    Never,
    Random,
    Ttl,
    Lru,
    Lrm,
    Lfu {
        log_factor: u32,
        decay_minutes: u32,
    },
    Adaptive,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Policy {
    pub order: Order,
    pub volatile_only: bool,
    /// The keys that are compared for each victim, as a rule and while the forecast is hopeless.
    pub per_victim: [usize; 2],
}

pub(super) struct Ranking {
    pub policy: Policy,
    recency: Recency,
    random: fastrand::Rng,
    /// Bytes that may be inserted before the clock moves.
    until_tick: i64,
    second: i64,
    until_second: u32,
    history: Box<History>,
    forecast: Option<Box<Forecast>>,
    evictions_left: usize,
    ghosts: Ghosts,
    /// The ranks of the latest keys that the hand has passed, and the least for which a key goes.
    seen: [u64; SEEN],
    next_seen: usize,
    bar: u64,
}

impl Ranking {
    /// What the tally has counted before is passed over, as all is that comes before the first eviction.
    pub fn new(policy: Policy, tally: &'static Tally) -> Ranking {
        let recency = match policy.order {
            Order::Lfu { log_factor, .. } => Recency::Lfu { period: 0, log_factor },
            Order::Adaptive => Recency::Adaptive { tick: Recency::FIRST_TICK, tally },
            _ => Recency::Lru { tick: Recency::FIRST_TICK },
        };
        Ranking {
            policy,
            recency,
            random: fastrand::Rng::with_seed(0),
            until_tick: 0,
            second: 0,
            until_second: 0,
            history: Box::default(),
            forecast: None,
            evictions_left: 0,
            ghosts: Ghosts::default(),
            seen: [0; SEEN],
            next_seen: 0,
            bar: 0,
        }
    }

    /// Comes before each access.
    pub fn observe(&mut self, now: UnixMillis) {
        self.until_second = self.until_second.saturating_sub(1);
        if now.seconds() != self.second && self.until_second == 0 {
            (self.second, self.until_second) = (now.seconds(), ACCESSES_PER_SECOND);
            self.tick();
            if let (Recency::Lfu { period, .. }, Order::Lfu { decay_minutes, .. }) =
                (&mut self.recency, self.policy.order)
            {
                *period = (self.second as u64 / 60).checked_div(decay_minutes.into()).unwrap_or(0);
            }
        }
    }

    fn tick(&mut self) {
        match &mut self.recency {
            Recency::Lru { tick } => *tick += 1,
            Recency::Adaptive { tick, .. } => *tick += STRIDE,
            Recency::Lfu { .. } => {}
        }
    }

    /// The stamp of a key that is new among so many bytes of data.
    pub fn inserted(&mut self, hash: Hash, bytes: u64, data: u64) -> Stamp {
        let stamp = match self.ghosts.take(hash) {
            Some(ghost) => self.touched(ghost),
            None => self.recency.fresh(),
        };
        // One key of a small shadow stands for several strides' worth.
        let ticks = STRIDES_PER_TURNOVER * if self.recency.is_adaptive() { 1 } else { 4 };
        self.until_tick -= bytes as i64;
        while self.until_tick < 0 {
            self.until_tick += (data as i64 / ticks).max(bytes as i64 / 8).max(1);
            self.tick();
        }
        stamp
    }

    pub fn touched(&mut self, stamp: Stamp) -> Stamp {
        self.recency.touched(stamp, &mut self.random)
    }

    /// The hand passes every key many times in an era, and so can do the respelling.
    pub fn aged(&self, stamp: Stamp) -> Stamp {
        self.recency.aged(stamp)
    }

    pub fn removed(&mut self, stamp: Stamp) {
        self.recency.note_loss(|| stamp);
    }

    pub fn evicted(&mut self, hash: Hash, stamp: Stamp) {
        if self.recency.is_adaptive() {
            self.evictions_left = self.evictions_left.saturating_sub(1);
            let is_watched = !self.is_hopeless() || hash.shard(WATCHFUL_SHARDS) == 0;
            let lost = if is_watched { self.ghosts.add(hash, stamp, &mut self.random) } else { Some(stamp) };
            lost.inspect(|&lost| self.removed(lost));
        }
    }

    fn is_hopeless(&self) -> bool {
        self.forecast.as_ref().is_some_and(|forecast| forecast.is_hopeless)
    }

    pub fn per_victim(&self) -> usize {
        self.policy.per_victim[usize::from(self.is_hopeless())]
    }

    /// Comes before victims are chosen among so many keys.
    pub fn learn(&mut self, keys: usize) {
        let (Recency::Adaptive { tally, .. }, 0) = (self.recency, self.evictions_left) else { return };
        self.forecast = Some(Box::new(self.history.forecast(std::slice::from_ref(tally), keys)));
        self.evictions_left = (keys / 4).max(MIN_EVICTIONS);
        let keys = if self.is_hopeless() { keys / WATCHFUL_SHARDS } else { keys };
        // A few keys waver more than a shard's do, and each change of size forgets all ghosts.
        if self.ghosts.memory().abs_diff(Ghosts::most_memory(keys)) > Ghosts::most_memory(keys) / 3 {
            self.ghosts = Ghosts::suiting(keys);
        }
        self.ghosts.age(self.recency);
    }

    /// Whether the key that the hand has come to goes. The real cache takes the coldest of each few hundred keys. A shadow
    /// may not have so many, and takes those that are among the coldest that it has lately seen.
    pub fn condemns(&mut self, stamp: Stamp, bytes: u64, deadline: u32) -> bool {
        let coldness = match (self.policy.order, &self.forecast) {
            (Order::Random, _) => return true,
            (Order::Ttl, _) => (u32::MAX - deadline).into(),
            (_, Some(forecast)) => forecast.coldness(self.recency, stamp, bytes as usize),
            _ => self.recency.coldness(stamp),
        };
        // Ties are broken at random.
        let rank = coldness << 16 | u64::from(self.random.u16(..));
        self.seen[self.next_seen] = rank;
        self.next_seen += 1;
        if self.next_seen == self.seen.len() {
            let spared = self.seen.len() - self.seen.len().div_ceil(self.per_victim());
            (self.bar, self.next_seen) = (*self.seen.select_nth_unstable(spared).1, 0);
        }
        rank >= self.bar
    }
}
