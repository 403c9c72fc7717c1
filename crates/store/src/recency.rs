//! The 16 bits in each entry that say how recently, or how often, its key was used.

use crate::adaptive::{STRIDE, Tally, Wait};
use crate::time::UnixMillis;

/// ```text
/// 0   tick:15               LRU
/// 100 tick / 512:13         LRU, for a key that has not been used for an era
/// 101 tick / 16384:13       LRU, for one that has not been used for 256 eras
/// 11  period:6 counter:8    LFU, with Redis's logarithmic counter
/// ```
///
/// After a change between LRU and LFU, a stamp of the other kind counts as new.
///
/// The adaptive policies use LRU's stamps, rounded up until the last three bits are the key's habit. So whichever policy
/// reads a stamp, its age is never overstated.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Stamp(pub(crate) u16);

impl Stamp {
    #[inline]
    pub(crate) fn habit(self) -> u64 {
        u64::from(self.0) % STRIDE
    }
}

const COARSE: u16 = 0x8000;
const ANCIENT: u16 = 0xa000;
const COUNTED: u16 = 0xc000;
const TICK_MASK: u64 = 0x7fff;
const STEP_MASK: u64 = 0x1fff;
const PERIOD_MASK: u64 = 0x3f;
const COARSE_SHIFT: u32 = 9;
const ANCIENT_SHIFT: u32 = 14;
const ERA_SHIFT: u32 = 13;
/// A stamp is ancient from this age, which is half of what a coarse one can tell.
const ANCIENT_AGE: u64 = 0x1000 << COARSE_SHIFT;
/// Ages are clamped here, in ancient steps. When only time moves the clock that is three years, or 145 days in strides.
const MAX_STEPS: u64 = 0x1800;
/// Sets the adaptive policies' eras apart, so that leaving them starts the pass that drops the ghosts.
const FIRST_ADAPTIVE_ERA: u64 = 1 << 60;
/// The counter of a new key, which keeps it from being the first to go.
const NEW_COUNT: u8 = 5;

/// The present, as stamps tell it.
#[derive(Clone, Copy, Debug)]
pub enum Recency {
    Lru { tick: u64 },
    Lfu { period: u64, log_factor: u32 },
    Adaptive { tick: u64, tally: &'static Tally },
}

impl Recency {
    /// Where the LRU clock starts, so that a restored key can be older than the server.
    pub const FIRST_TICK: u64 = (STEP_MASK + 1) << ANCIENT_SHIFT;

    /// `None` under LFU.
    #[inline]
    pub fn tick(self) -> Option<u64> {
        match self {
            Recency::Lru { tick } | Recency::Adaptive { tick, .. } => Some(tick),
            Recency::Lfu { .. } => None,
        }
    }

    #[inline(always)]
    pub fn is_adaptive(self) -> bool {
        matches!(self, Recency::Adaptive { .. })
    }

    /// Changes whenever every stamp is due to be passed through [`Self::aged`], well before any would wrap.
    pub fn era(self) -> u64 {
        match self {
            Recency::Lru { tick } => tick >> ERA_SHIFT,
            Recency::Lfu { period, .. } => period >> 4,
            Recency::Adaptive { tick, .. } => FIRST_ADAPTIVE_ERA + (tick >> ERA_SHIFT),
        }
    }

    #[inline]
    pub fn fresh(self) -> Stamp {
        match self {
            Recency::Lru { tick } => fine(tick),
            Recency::Lfu { .. } => self.with_count(NEW_COUNT),
            Recency::Adaptive { tick, .. } => fine(round_up(tick, 0)),
        }
    }

    #[inline(always)]
    pub fn touched(&self, stamp: Stamp, random: &mut fastrand::Rng) -> Stamp {
        if let Recency::Lru { tick } = *self { fine(tick) } else { self.counted(stamp, random) }
    }

    #[inline(never)]
    fn counted(&self, stamp: Stamp, random: &mut fastrand::Rng) -> Stamp {
        match *self {
            Recency::Lru { tick } => fine(tick),
            Recency::Lfu { log_factor, .. } => {
                let count = self.count(stamp);
                let odds = u64::from(count.saturating_sub(NEW_COUNT)) * u64::from(log_factor);
                self.with_count(count.saturating_add(u8::from(random.u64(..=odds) == 0)))
            }
            Recency::Adaptive { tick, tally } => {
                let wait = self.wait(stamp);
                tally.note_use(wait);
                fine(round_up(tick, wait.next_habit()))
            }
        }
    }

    /// Tells the adaptive policies that they will not see a key's next use.
    #[inline(always)]
    pub fn note_loss(&self, stamp: impl FnOnce() -> Stamp) {
        if let Recency::Adaptive { tally, .. } = self {
            tally.note_loss(self.wait(stamp()));
        }
    }

    #[inline]
    pub(crate) fn wait(self, stamp: Stamp) -> Wait {
        Wait { habit: stamp.habit(), strides: self.coldness(stamp).div_ceil(STRIDE) }
    }

    /// The greater this is, the sooner the key should go by LRU or LFU. Except under LFU it is the key's age in ticks.
    #[inline]
    pub fn coldness(self, stamp: Stamp) -> u64 {
        match self {
            Recency::Lru { tick } | Recency::Adaptive { tick, .. } => age(tick, stamp),
            Recency::Lfu { .. } => u64::from(u8::MAX - self.count(stamp)),
        }
    }

    /// The same use, spelt so that it stays true for another era.
    pub fn aged(self, stamp: Stamp) -> Stamp {
        match self {
            Recency::Lru { tick } => spell(tick, tick - age(tick, stamp), stamp, |at| at),
            Recency::Lfu { .. } => self.with_count(self.count(stamp)),
            Recency::Adaptive { tick, .. } => {
                spell(tick, tick - age(tick, stamp), stamp, |at| round_up(at, stamp.habit()))
            }
        }
    }

    /// Except under LFU, the stamp of a key last used at tick `used`. Its habit is whatever keeps that exact.
    pub fn with_tick(self, used: u64) -> Stamp {
        self.tick().map_or_else(|| self.fresh(), |tick| spell(tick, used, Stamp::default(), |at| at))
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

#[inline(always)]
fn fine(tick: u64) -> Stamp {
    Stamp((tick & TICK_MASK) as u16)
}

/// The first tick or step from `at` on that tells this habit.
#[inline]
fn round_up(at: u64, habit: u64) -> u64 {
    at + habit.wrapping_sub(at) % STRIDE
}

/// The finest stamp for a use at tick `used` that will last for an era from `tick`. It is no finer than the one
/// that it replaces, since each change between kinds loses a little of the age.
fn spell(tick: u64, used: u64, old: Stamp, round: impl Fn(u64) -> u64) -> Stamp {
    let (kind, step) = match (tick.saturating_sub(used), old.0) {
        (age, ..COARSE | COUNTED..) if age < 1 << ERA_SHIFT => return fine(round(used)),
        (..ANCIENT_AGE, ..ANCIENT) => (COARSE, used >> COARSE_SHIFT),
        _ => (ANCIENT, (used >> ANCIENT_SHIFT).max((tick >> ANCIENT_SHIFT) - MAX_STEPS)),
    };
    Stamp(kind | (round(step) & STEP_MASK) as u16)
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
            let shift = if stamp.0 < ANCIENT { COARSE_SHIFT } else { ANCIENT_SHIFT };
            let step = (tick >> shift) - since(tick >> shift, stamp.0, STEP_MASK);
            tick.saturating_sub(((step + 1) << shift) - 1)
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
        for elapsed in (0..300_000_000).step_by(4000) {
            let now = Recency::Lru { tick: born + elapsed };
            if std::mem::replace(&mut era, now.era()) != era {
                stamp = now.aged(stamp);
            }
            assert!((least_age(elapsed, 1)..=elapsed).contains(&now.coldness(stamp)), "after {elapsed} ticks");
        }
    }

    /// What an age may be told as, if each respelling of the stamp loses up to so many steps.
    fn least_age(elapsed: u64, steps: u64) -> u64 {
        let step = (1 << COARSE_SHIFT) + if elapsed < ANCIENT_AGE { 0 } else { 1 << ANCIENT_SHIFT };
        elapsed.min(MAX_STEPS << ANCIENT_SHIFT).saturating_sub(steps * step)
    }

    #[test]
    fn a_habit_lasts_as_its_stamp_ages_and_no_policy_overstates_the_age() {
        let (born, tally) = (Recency::FIRST_TICK + 12_345, &*Box::leak(Box::default()));
        for habit in 0..STRIDE {
            let mut stamp = fine(round_up(born, habit));
            for elapsed in (0..300_000_000).step_by(2 << ERA_SHIFT) {
                let tick = born + elapsed;
                stamp = Recency::Adaptive { tick, tally }.aged(stamp);
                assert_eq!(stamp.habit(), habit);
                assert!((least_age(elapsed, STRIDE)..=elapsed).contains(&Recency::Lru { tick }.coldness(stamp)));
            }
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
