//! Eviction that learns which keys will be used again.
//!
//! A key is known by its *habit*, which sums up its uses so far, and by its age since the last of them. A *wait* runs
//! from one use until the next, or until the key is lost from sight. Workers tally how waits end, by habit and age, and
//! a [`Forecast`] turns that into the time for which such a key must be held to earn a hit. Time multiplied by size is
//! the price of the hit, and the dearest keys go. The idea of ranking so is from Beckmann et al., NSDI 2018.
//!
//! [`Ghosts`] keep evicted keys in sight for a while. So what is learnt does not depend on what was evicted, and a key
//! that comes back keeps its habit.

mod forecast;
mod ghosts;

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

pub use self::forecast::{Forecast, History};
pub(crate) use self::ghosts::Ghosts;

/// The clock makes this many strides while the data is replaced once. Uses within one stride count once.
pub const STRIDES_PER_TURNOVER: i64 = 64;
/// The ticks in a stride. A stamp tells its key's habit by which of them it names.
pub const STRIDE: u64 = 8;
/// While the forecast is hopeless, one shard in this many keeps ghosts. That is enough to notice a change.
pub const WATCHFUL_SHARDS: usize = 8;

const HABITS: usize = STRIDE as usize;
/// Two to each doubling, up to the greatest age that a stamp can tell.
const AGES: usize = 48;

type Grid<T> = [[T; AGES]; HABITS];

/// How far a key has got in waiting for its next use.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Wait {
    /// 0 for a key that has been used once. Then a pair each for two uses, three and four, of which the first means that
    /// the last wait was short. The last of all is for a short wait after more than that.
    pub habit: u64,
    pub strides: u64,
}

impl Wait {
    /// The key's habit if it is used now.
    #[inline]
    pub fn next_habit(self) -> u64 {
        const AFTER_SHORT: [u8; HABITS] = [1, 3, 3, 5, 5, 7, 7, 7];
        const AFTER_LONG: [u8; HABITS] = [2, 4, 4, 6, 6, 6, 6, 6];
        match self.strides {
            0 => self.habit,
            strides if strides < STRIDES_PER_TURNOVER as u64 / 4 => AFTER_SHORT[self.habit as usize % HABITS].into(),
            _ => AFTER_LONG[self.habit as usize % HABITS].into(),
        }
    }

    #[inline]
    fn cell<T>(self, grid: &Grid<T>) -> &T {
        let shift = (self.strides | 2).ilog2() - 1;
        let age = 2 * shift as usize + (self.strides >> shift) as usize;
        &grid[self.habit as usize % HABITS][age.min(AGES - 1)]
    }
}

/// The first stride of an age.
fn start_of(age: usize) -> f32 {
    if age < 2 { age as f32 } else { ((2 + age % 2) << (age / 2 - 1)) as f32 }
}

/// How the waits that one worker has seen have ended. Only that worker writes it.
#[derive(Debug)]
#[repr(align(128))]
pub struct Tally {
    used: Grid<AtomicU64>,
    lost: Grid<AtomicU64>,
}

impl Default for Tally {
    fn default() -> Tally {
        let grid = || [const { [const { AtomicU64::new(0) }; AGES] }; HABITS];
        Tally { used: grid(), lost: grid() }
    }
}

impl Tally {
    #[inline]
    pub(crate) fn note_use(&self, wait: Wait) {
        increment(wait.cell(&self.used));
    }

    #[inline]
    pub(crate) fn note_loss(&self, wait: Wait) {
        increment(wait.cell(&self.lost));
    }
}

#[inline]
fn increment(count: &AtomicU64) {
    count.store(count.load(Relaxed) + 1, Relaxed);
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_age_runs_from_its_start_to_the_next() {
        let ages: Grid<usize> = [std::array::from_fn(|age| age); HABITS];
        for age in 0..AGES {
            for strides in [start_of(age) as u64, start_of(age + 1) as u64 - 1] {
                assert_eq!(*Wait { habit: 0, strides }.cell(&ages), age);
            }
        }
    }
}
