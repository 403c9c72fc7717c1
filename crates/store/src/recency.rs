//! The 16 bits in each entry that say how recently, or how often, its key was used.

use crate::time::UnixMillis;

/// ```text
/// 0  tick:15               LRU
/// 10 tick / 512:14         LRU, for a key that has not been used for an era
/// 11 period:6 counter:8    LFU, with Redis's logarithmic counter
/// ```
///
/// After a change of policy, a stamp of the other kind counts as new.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Stamp(pub(crate) u16);

const COARSE: u16 = 0x8000;
const COUNTED: u16 = 0xc000;
const TICK_MASK: u64 = 0x7fff;
const STEP_MASK: u64 = 0x3fff;
const PERIOD_MASK: u64 = 0x3f;
const STEP_SHIFT: u32 = 9;
const ERA_SHIFT: u32 = 13;
/// Ages are clamped here, in coarse steps. That is over 72 days when only time moves the clock.
const MAX_STEPS: u64 = 0x3000;
/// The counter of a new key, which keeps it from being the first to go.
const NEW_COUNT: u8 = 5;

/// The present, as stamps tell it.
#[derive(Clone, Copy, Debug)]
pub enum Recency {
    Lru { tick: u64 },
    Lfu { period: u64, log_factor: u32 },
}

impl Recency {
    /// Where the LRU clock starts, so that a restored key can be older than the server.
    pub const FIRST_TICK: u64 = (STEP_MASK + 1) << STEP_SHIFT;

    /// Changes whenever every stamp is due to be passed through [`Self::aged`], well before any would wrap.
    pub fn era(self) -> u64 {
        match self {
            Recency::Lru { tick } => tick >> ERA_SHIFT,
            Recency::Lfu { period, .. } => period >> 4,
        }
    }

    #[inline]
    pub fn fresh(self) -> Stamp {
        match self {
            Recency::Lru { tick } => Stamp((tick & TICK_MASK) as u16),
            Recency::Lfu { .. } => self.with_count(NEW_COUNT),
        }
    }

    #[inline(always)]
    pub fn touched(self, stamp: Stamp, random: &mut fastrand::Rng) -> Stamp {
        if let Recency::Lfu { log_factor, .. } = self { self.counted(stamp, log_factor, random) } else { self.fresh() }
    }

    fn counted(self, stamp: Stamp, log_factor: u32, random: &mut fastrand::Rng) -> Stamp {
        let count = self.count(stamp);
        let odds = u64::from(count.saturating_sub(NEW_COUNT)) * u64::from(log_factor);
        self.with_count(count.saturating_add(u8::from(random.u64(..=odds) == 0)))
    }

    /// The greater this is, the sooner the key should go.
    #[inline]
    pub fn coldness(self, stamp: Stamp) -> u64 {
        match self {
            Recency::Lru { tick } => age(tick, stamp),
            Recency::Lfu { .. } => u64::from(u8::MAX - self.count(stamp)),
        }
    }

    /// The same use, spelt so that it stays true for another era.
    pub fn aged(self, stamp: Stamp) -> Stamp {
        match self {
            Recency::Lru { tick } => self.with_tick(tick - age(tick, stamp)),
            Recency::Lfu { .. } => self.with_count(self.count(stamp)),
        }
    }

    /// Under LRU, the stamp of a key last used at tick `used`.
    pub fn with_tick(self, used: u64) -> Stamp {
        let Recency::Lru { tick } = self else { return self.fresh() };
        if tick.saturating_sub(used) < 1 << ERA_SHIFT {
            return Stamp((used & TICK_MASK) as u16);
        }
        let step = (used >> STEP_SHIFT).max((tick >> STEP_SHIFT) - MAX_STEPS);
        Stamp(COARSE | (step & STEP_MASK) as u16)
    }

    /// Under LFU, the stamp of a key with this counter.
    #[inline]
    pub fn with_count(self, count: u8) -> Stamp {
        let Recency::Lfu { period, .. } = self else { return self.fresh() };
        Stamp(COUNTED | u16::from_be_bytes([(period & PERIOD_MASK) as u8, count]))
    }

    /// Under LFU, the counter less what it has decayed.
    #[inline]
    pub fn count(self, stamp: Stamp) -> u8 {
        let Recency::Lfu { period, .. } = self else { return 0 };
        if stamp.0 < COUNTED {
            NEW_COUNT
        } else {
            (stamp.0 as u8).saturating_sub(since(period, stamp.0 >> 8, PERIOD_MASK) as u8)
        }
    }
}

/// How far a counter that wraps at `mask` has come since `then`. Nearly a whole turn is really no way at all: it is
/// the stamp of a worker whose clock is a little ahead.
#[inline]
fn since(now: u64, then: u16, mask: u64) -> u64 {
    Some(now.wrapping_sub(then.into()) & mask).filter(|&age| age < mask - mask / 16).unwrap_or(0)
}

/// Ticks since the latest moment that the stamp can stand for.
#[inline]
fn age(tick: u64, stamp: Stamp) -> u64 {
    match stamp.0 {
        ..COARSE => since(tick, stamp.0, TICK_MASK),
        COARSE..COUNTED => {
            let step = (tick >> STEP_SHIFT) - since(tick >> STEP_SHIFT, stamp.0, STEP_MASK);
            tick.saturating_sub(((step + 1) << STEP_SHIFT) - 1)
        }
        COUNTED.. => 0,
    }
}

/// Maps the LRU clock's ticks to the seconds in which they fell.
pub struct TickLog {
    /// The first tick of each second in which the server was used. Older ones are thinned out.
    marks: Vec<Mark>,
}

#[derive(Clone, Copy)]
struct Mark {
    tick: u64,
    second: i64,
    /// The last second that is lumped together with this one.
    until: i64,
}

impl TickLog {
    const THIN_AT: usize = 4096;

    pub fn new(now: UnixMillis) -> TickLog {
        TickLog { marks: vec![Mark { tick: Recency::FIRST_TICK, second: now.seconds(), until: now.seconds() }] }
    }

    /// Notes that `tick` is the first of a new second.
    pub fn record(&mut self, tick: u64, now: UnixMillis) {
        // The marks stay in order even if the wall clock is set back.
        let second = self.marks.last().map_or(0, |last| last.until).max(now.seconds());
        self.marks.push(Mark { tick, second, until: second });
        if self.marks.len() >= Self::THIN_AT {
            // An idle time stays within 1% of the truth.
            self.marks.dedup_by(|later, earlier| {
                let close = (later.until - earlier.second) * 100 < second - later.until;
                if close {
                    earlier.until = later.until;
                }
                close
            });
        }
    }

    /// The latest second in which `tick` can have fallen. Before the start, ticks are seconds.
    pub fn second_of(&self, tick: u64) -> i64 {
        match self.marks.partition_point(|mark| mark.tick <= tick) {
            0 => self.marks[0].second - (self.marks[0].tick - tick) as i64,
            after => self.marks[after - 1].until,
        }
    }

    /// The last tick that had come by the end of `second`, given that the clock stands at `current`.
    pub fn tick_at(&self, second: i64, current: u64) -> u64 {
        match self.marks.partition_point(|mark| mark.second <= second) {
            0 => self.marks[0].tick.saturating_sub(self.marks[0].second.abs_diff(second)),
            after => self.marks.get(after).map_or(current, |next| next.tick - 1),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_age_never_wraps_and_is_never_overstated() {
        let born = Recency::FIRST_TICK + 12_345;
        let (mut stamp, mut era) = (Recency::Lru { tick: born }.fresh(), 0);
        for elapsed in (0..20_000_000).step_by(1000) {
            let now = Recency::Lru { tick: born + elapsed };
            if std::mem::replace(&mut era, now.era()) != era {
                stamp = now.aged(stamp);
            }
            let least = elapsed.min(MAX_STEPS << STEP_SHIFT).saturating_sub(1 << STEP_SHIFT);
            assert!((least..=elapsed).contains(&now.coldness(stamp)), "after {elapsed} ticks");
        }
    }

    #[test]
    fn a_stamp_from_a_clock_that_is_ahead_is_new() {
        let stamp = Recency::Lru { tick: Recency::FIRST_TICK + 3 }.fresh();
        assert_eq!(Recency::Lru { tick: Recency::FIRST_TICK }.coldness(stamp), 0);
    }

    #[test]
    fn the_counter_grows_with_the_logarithm_of_use_and_decays_with_time() {
        let (now, mut random) = (Recency::Lfu { period: 250, log_factor: 10 }, fastrand::Rng::with_seed(1));
        let stamp = (0..1000).fold(now.fresh(), |stamp, _| now.touched(stamp, &mut random));
        assert!((15..25).contains(&now.count(stamp)));
        assert_eq!(Recency::Lfu { period: 260, log_factor: 10 }.count(stamp), now.count(stamp) - 10);
    }

    #[test]
    fn a_change_of_policy_makes_every_key_new() {
        let (lru, lfu) = (Recency::Lru { tick: Recency::FIRST_TICK + 250 }, Recency::Lfu { period: 7, log_factor: 10 });
        assert_eq!(lfu.aged(lru.fresh()), lfu.fresh());
        assert_eq!(lru.aged(lfu.with_count(200)), lru.fresh());
    }

    #[test]
    fn the_log_stays_small_and_close_to_the_truth() {
        let mut log = TickLog::new(UnixMillis(0));
        let last = 1_000_000;
        (1..=last).for_each(|second| log.record(Recency::FIRST_TICK + 3 * second as u64, UnixMillis(second * 1000)));
        assert!(log.marks.len() < TickLog::THIN_AT);
        for idle in [0, 1, 59, 3600, 86_400, last] {
            let told = last - log.second_of(Recency::FIRST_TICK + 3 * (last - idle) as u64 + 2);
            assert!((idle - idle / 100..=idle).contains(&told), "{told} for {idle}");
        }
        assert_eq!(log.second_of(log.tick_at(-500, 0)), -500);
    }
}
