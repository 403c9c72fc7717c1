//! From how waits have ended, to what a hit on each kind of key will cost.

use std::array;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use super::{AGES, Grid, HABITS, Tally, start_of};
use crate::recency::{Recency, Stamp};

/// What has been seen fades to a third over about this many turnovers.
const MEMORY: f32 = 5.0;
/// Nor does a habit remember more than this many waits for each key, or a long spell without evictions would outweigh
/// all that came after it.
const MOST_WAITS_PER_KEY: f32 = 64.0;
/// Each age is taken to have seen this many more keys, whose chance of use falls as they age. So with nothing else to go
/// by, the order is LRU's.
const IMAGINED_KEYS: f32 = 10.0;
/// With fewer uses than one to this many losses, no choice of victims can save many misses.
const HOPELESS_LOSSES: f32 = 8.0;

/// The waits that have ended in one way.
struct Endings {
    /// The sum of the tallies when they were last read.
    read: Grid<u64>,
    faded: Grid<f32>,
}

impl Endings {
    const NONE: Endings = Endings { read: [[0; AGES]; HABITS], faded: [[0.0; AGES]; HABITS] };

    /// Those since the last call.
    fn news<'a>(&mut self, tallies: impl Iterator<Item = &'a Grid<AtomicU64>>) -> Grid<f32> {
        let before = std::mem::replace(&mut self.read, Self::NONE.read);
        for tally in tallies {
            let sums = self.read.as_flattened_mut().iter_mut();
            sums.zip(tally.as_flattened()).for_each(|(sum, count)| *sum += count.load(Relaxed));
        }
        array::from_fn(|habit| array::from_fn(|age| self.read[habit][age].saturating_sub(before[habit][age]) as f32))
    }

    fn add(&mut self, habit: usize, kept: f32, news: &Grid<f32>) {
        // Cutting off a trace keeps the arithmetic out of subnormal numbers, which are slow.
        let fade = |count: f32| if count < 1e-6 { 0.0 } else { count * kept };
        self.faded[habit].iter_mut().zip(news[habit]).for_each(|(count, new)| *count = fade(*count) + new);
    }
}

/// What all workers have seen lately.
pub struct History {
    used: Endings,
    lost: Endings,
    has_begun: bool,
}

impl Default for History {
    fn default() -> History {
        History { used: Endings::NONE, lost: Endings::NONE, has_begun: false }
    }
}

impl History {
    /// Takes in what has been tallied since the last call, in a cache that holds so many keys.
    pub fn forecast(&mut self, tallies: &[Tally], keys: usize) -> Forecast {
        let used = self.used.news(tallies.iter().map(|tally| &tally.used));
        let lost = self.lost.news(tallies.iter().map(|tally| &tally.lost));
        let (keys, total) = (keys.max(1) as f32, |counts: &[f32]| counts.iter().sum::<f32>());
        let (uses, losses) = (total(used.as_flattened()), total(lost.as_flattened()));
        // While the cache first fills, waits end only in uses, which would make every old key look good.
        if std::mem::replace(&mut self.has_begun, true) {
            let kept = (-losses / (MEMORY * keys)).exp();
            for habit in 0..HABITS {
                let waits = total(&self.used.faded[habit]) + total(&self.lost.faded[habit]);
                let kept = kept.min(MOST_WAITS_PER_KEY * keys / waits);
                self.used.add(habit, kept, &used);
                self.lost.add(habit, kept, &lost);
            }
        }
        Forecast {
            strides_per_hit: array::from_fn(|habit| strides_per_hit(&self.used.faded[habit], &self.lost.faded[habit])),
            is_hopeless: uses * HOPELESS_LOSSES < losses,
        }
    }
}

/// For each age of one habit, the time that a hit takes to earn if such keys are held for the best length of time.
fn strides_per_hit(used: &[f32; AGES], lost: &[f32; AGES]) -> [f32; AGES] {
    // For a key that reaches an age: its chance of being used at that age, and the time that it spends there.
    let (mut whole, mut half, mut older) = ([(0.0, 0.0); AGES], [(0.0, 0.0); AGES], 0.0);
    for age in (0..AGES).rev() {
        let (end, ended) = (start_of(age + 1), used[age] + lost[age]);
        let width = end - start_of(age);
        let rate = (used[age] + IMAGINED_KEYS * width / end) / ((older + ended / 2.0 + IMAGINED_KEYS) * width);
        let over = |strides: f32| {
            let chance = (rate * strides / (1.0 + rate * strides / 2.0)).min(1.0);
            (chance, chance / rate)
        };
        (whole[age], half[age]) = (over(width), over(width / 2.0));
        older += ended;
    }
    array::from_fn(|age| {
        let (mut waiting, mut hits, mut held, mut best) = (1.0, 0.0, 0.0, f32::MAX);
        // On average a key is half-way through its present age.
        for &(chance, strides) in [&half[age]].into_iter().chain(&whole[age + 1..]) {
            (hits, held) = (hits + waiting * chance, held + waiting * strides);
            waiting *= 1.0 - chance;
            best = best.min(held / hits);
        }
        best
    })
}

pub struct Forecast {
    strides_per_hit: Grid<f32>,
    /// Whether so few keys are used again that care in choosing victims is wasted.
    pub is_hopeless: bool,
}

impl Forecast {
    /// The greater this is, the sooner a key of so many bytes should go. It has 48 bits.
    #[inline]
    pub fn coldness(&self, recency: Recency, stamp: Stamp, bytes: usize) -> u64 {
        let wait = recency.wait(stamp);
        // Positive numbers are in the order of their bits. Of two keys at one price, the older goes.
        let price = wait.cell(&self.strides_per_hit) * bytes as i64 as f32;
        u64::from(price.to_bits()) << 16 | wait.strides.min(u16::MAX.into())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn with_nothing_seen_the_older_key_is_dearer() {
        assert!(strides_per_hit(&[0.0; AGES], &[0.0; AGES]).is_sorted());
    }

    #[test]
    fn traffic_is_hopeless_only_while_few_keys_are_used_again() {
        let (tallies, mut history) = ([Tally::default(), Tally::default()], History::default());
        let wait = crate::adaptive::Wait { habit: 0, strides: 40 };
        for (uses, is_hopeless) in [(20, true), (500, false), (20, true)] {
            (0..uses).for_each(|_| tallies[0].note_use(wait));
            (0..1000).for_each(|_| tallies[1].note_loss(wait));
            assert_eq!(history.forecast(&tallies, 4000).is_hopeless, is_hopeless);
        }
    }

    #[test]
    fn a_key_gets_cheaper_as_its_usual_time_of_use_comes_near() {
        let used = array::from_fn(|age| if age == 14 { 1e6 } else { 0.0 });
        let prices = strides_per_hit(&used, &[0.0; AGES]);
        assert!(prices[..=14].iter().rev().is_sorted());
        assert!((start_of(14)..start_of(15)).contains(&prices[0]), "{}", prices[0]);
    }
}
