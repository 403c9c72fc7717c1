//! When keys will expire, and the times at which many will together.

use insight::{ByPattern, MAX_NAME, Patterns, Reservoir};
use smallvec::SmallVec;
use store::{Entry, UnixMillis};

/// The spans for which all that expires is added up.
const HORIZONS: [i64; 4] = [60, 600, 3600, 86_400];
const SAMPLED: usize = 1024;
/// A wave has at least so many keys, and one part in so many of all.
const LEAST_KEYS: f64 = 1000.0;
const LEAST_SHARE: f64 = 20.0;
/// Its keys expire this many times as fast as those before it. Keys that are written steadily never do.
const STEEPNESS: f64 = 4.0;
/// A wave is looked for in a twentieth of the time until it, within these bounds.
const WIDTH_MILLIS: std::ops::RangeInclusive<i64> = 500..=60_000;

struct Timed {
    deadline: UnixMillis,
    bytes: f64,
    name: SmallVec<[u8; 24]>,
}

pub(crate) struct Wave {
    pub began: UnixMillis,
    pub ended: UnixMillis,
    pub keys: f64,
    pub bytes: f64,
    /// The one that most of its keys have.
    pub pattern: Box<[u8]>,
}

pub(crate) struct Expiries {
    now: UnixMillis,
    /// For some numbers of seconds, the keys and bytes that expire within them.
    pub within: [(i64, f64, f64); HORIZONS.len()],
    all_keys: f64,
    sample: Reservoir<Timed>,
}

impl Expiries {
    pub(super) fn new(now: UnixMillis) -> Expiries {
        let within = HORIZONS.map(|seconds| (seconds, 0.0, 0.0));
        Expiries { now, within, all_keys: 0.0, sample: Reservoir::new(SAMPLED) }
    }

    /// Takes a key that stands for `weight`.
    pub(super) fn add(&mut self, entry: Entry<'_>, weight: f64) {
        self.all_keys += weight;
        let (Some(deadline), size, name) = (entry.deadline(), entry.footprint() as f64, entry.key()) else { return };
        for (_, keys, bytes) in self.within.iter_mut().filter(|it| deadline.since(self.now) <= it.0 * 1000) {
            (*keys, *bytes) = (*keys + weight, *bytes + weight * size);
        }
        let timed = || Timed { deadline, bytes: size, name: name[..name.len().min(MAX_NAME)].into() };
        self.sample.offer(weight, 1.0 + size / 65_536.0, timed);
    }

    /// The soonest first. They are estimates.
    pub fn waves(&self, patterns: &Patterns) -> Vec<Wave> {
        let mut timed: Vec<_> = self.sample.iter().collect();
        timed.sort_unstable_by_key(|(timed, _)| timed.deadline);
        // The keys before each, and all at the end.
        let mut sums = vec![0.0];
        timed.iter().for_each(|(_, weight)| sums.push(sums[sums.len() - 1] + weight));
        let (least, mut spans) = (LEAST_KEYS.max(self.all_keys / LEAST_SHARE), Vec::<(usize, usize)>::new());
        for (first, (start, _)) in timed.iter().enumerate() {
            let distance = start.deadline.since(self.now);
            let width = (distance / 20).clamp(*WIDTH_MILLIS.start(), *WIDTH_MILLIS.end());
            let end = timed.partition_point(|(timed, _)| timed.deadline.since(start.deadline) <= width);
            let (keys, usual) = (sums[end] - sums[first], sums[first] * width as f64 / distance as f64);
            if distance >= 2 * width && keys >= least && keys >= STEEPNESS * usual {
                match spans.last_mut() {
                    Some((_, earlier_end)) if *earlier_end >= first => *earlier_end = end,
                    _ => spans.push((first, end)),
                }
            }
        }
        let wave = |(first, end): (usize, usize)| {
            let mut by_pattern = ByPattern::default();
            timed[first..end].iter().for_each(|(timed, weight)| by_pattern.add(patterns, &timed.name, *weight));
            Wave {
                began: timed[first].0.deadline,
                ended: timed[end - 1].0.deadline,
                keys: sums[end] - sums[first],
                bytes: timed[first..end].iter().map(|(timed, weight)| timed.bytes * weight).sum(),
                pattern: by_pattern.ranked(usize::MAX, |keys| *keys).swap_remove(0).0,
            }
        };
        spans.into_iter().map(wave).collect()
    }

    pub(super) fn memory(&self) -> usize {
        self.sample.memory()
    }
}
