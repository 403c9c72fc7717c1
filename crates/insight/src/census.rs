//! Summing up keys that come one at a time, from a file or a scan, in bounded memory.

use std::collections::BTreeMap;
use std::ops::AddAssign;

use crate::{ByPattern, Leaders, Learner, MAX_NAME, Patterns, Reservoir};

/// The longest pattern that a rule may have. A census keeps one byte more of a name, which tells that it is longer.
pub const MAX_WHOLE_NAME: usize = 512;
/// The upper ends of the bands of lifetimes, in seconds.
pub const BANDS: [u64; 6] = [60, 3600, 86_400, 7 * 86_400, 30 * 86_400, u64::MAX];

/// Of names and of deadlines.
const SAMPLE: usize = 16_384;
/// Any further database is counted with the last of these.
const MAX_DATABASES: u64 = 65_535;
/// A wave lasts no longer than this, and has two thirds of the deadlines from a calm before it to a calm after it.
const WAVE_MILLIS: i64 = 10_000;
const CALM_MILLIS: i64 = 60_000;
/// It also has this many keys, and a tenth of those that expire.
const MIN_WAVE_KEYS: f64 = 1000.0;
/// What a key weighs in a sample beyond its bytes, so that small keys in great numbers are seen too.
const KEY_WEIGHT: u64 = 64;

#[derive(Clone, Debug, Default)]
pub struct Key {
    pub name: Vec<u8>,
    pub db: u64,
    /// As `TYPE` spells it.
    pub kind: &'static str,
    pub bytes: u64,
    /// `None` for a string, or if they were not counted.
    pub elements: Option<u64>,
    /// In Unix milliseconds.
    pub deadline: Option<i64>,
    /// Whether it is a string that begins as JSON or markup does.
    pub is_document: bool,
}

impl Key {
    /// Whether a string that begins with these bytes is likely to be text that compresses well.
    pub fn begins_a_document(start: &[u8]) -> bool {
        matches!(start, [b'{' | b'[' | b'<', b'\t'..=b'~', ..])
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Tally {
    pub keys: u64,
    pub bytes: u64,
    pub keys_without_ttl: u64,
    pub bytes_without_ttl: u64,
}

impl AddAssign for Tally {
    fn add_assign(&mut self, other: Tally) {
        self.keys += other.keys;
        self.keys_without_ttl += other.keys_without_ttl;
        self.bytes = self.bytes.saturating_add(other.bytes);
        self.bytes_without_ttl = self.bytes_without_ttl.saturating_add(other.bytes_without_ttl);
    }
}

impl Tally {
    pub fn scaled(self, factor: f64) -> Tally {
        let Tally { keys, bytes, keys_without_ttl, bytes_without_ttl } = self;
        let [keys, bytes, keys_without_ttl, bytes_without_ttl] =
            [keys, bytes, keys_without_ttl, bytes_without_ttl].map(|sum| (sum as f64 * factor).round() as u64);
        Tally { keys, bytes, keys_without_ttl, bytes_without_ttl }
    }
}

/// Many keys that expire together.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Wave {
    /// In Unix milliseconds.
    pub began: i64,
    pub ended: i64,
    pub keys: u64,
    pub bytes: u64,
    /// That of most of them.
    pub pattern: Option<Vec<u8>>,
}

/// The first of two passes over the keys, which finds their patterns.
pub struct Names(Reservoir<(Box<[u8]>, u64)>);

impl Default for Names {
    fn default() -> Names {
        Names(Reservoir::new(SAMPLE))
    }
}

impl Names {
    pub fn add(&mut self, name: &[u8], bytes: u64) {
        let weight = bytes.saturating_add(KEY_WEIGHT);
        self.0.offer(1.0, weight as f64, || (name[..name.len().min(MAX_NAME)].into(), weight));
    }

    pub fn learn(self) -> Patterns {
        let mut learner = Learner::default();
        self.0.iter().for_each(|((name, weight), count)| learner.add(name, *weight as f64 * count));
        learner.finish()
    }
}

struct Mortal {
    deadline: i64,
    bytes: u64,
    name: Box<[u8]>,
}

/// The second pass. Its sums are exact; only its waves come from a sample.
pub struct Census {
    pub total: Tally,
    pub by_kind: BTreeMap<&'static str, Tally>,
    pub by_database: BTreeMap<u64, Tally>,
    /// Keys whose deadline has passed. They are in every other sum too.
    pub expired: Tally,
    /// For each of [`BANDS`].
    pub by_lifetime: [Tally; BANDS.len()],
    now: i64,
    most: usize,
    patterns: Patterns,
    by_pattern: ByPattern<Tally>,
    by_bytes: Leaders<u64, Key>,
    by_elements: Leaders<u64, Key>,
    mortals: Reservoir<Mortal>,
}

impl Census {
    /// Lifetimes count from `now`. It will list the `most` greatest keys and prefixes.
    pub fn new(patterns: Patterns, now: i64, most: usize) -> Census {
        Census {
            total: Tally::default(),
            by_kind: BTreeMap::new(),
            by_database: BTreeMap::new(),
            expired: Tally::default(),
            by_lifetime: Default::default(),
            now,
            most,
            patterns,
            by_pattern: ByPattern::default(),
            // A key is added once, so the heavier half is exact.
            by_bytes: Leaders::new(2 * most),
            by_elements: Leaders::new(2 * most),
            mortals: Reservoir::new(SAMPLE),
        }
    }

    pub fn add(&mut self, key: &Key) {
        let endless = u64::from(key.deadline.is_none());
        let tally =
            Tally { keys: 1, bytes: key.bytes, keys_without_ttl: endless, bytes_without_ttl: endless * key.bytes };
        self.total += tally;
        *self.by_kind.entry(key.kind).or_default() += tally;
        *self.by_database.entry(key.db.min(MAX_DATABASES)).or_default() += tally;
        self.by_pattern.add(&self.patterns, &key.name, tally);
        let start = |most: usize| &key.name[..key.name.len().min(most)];
        let copy = || Key { name: start(MAX_WHOLE_NAME + 1).into(), ..*key };
        self.by_bytes.add(self.total.keys, key.bytes, copy);
        self.by_elements.add(self.total.keys, key.elements.unwrap_or(0), copy);
        match key.deadline {
            None => {}
            Some(deadline) if deadline < self.now => self.expired += tally,
            Some(deadline) => {
                self.by_lifetime[BANDS.partition_point(|&end| end < deadline.abs_diff(self.now) / 1000)] += tally;
                self.mortals.offer(1.0, 1.0, || Mortal { deadline, bytes: key.bytes, name: start(MAX_NAME).into() });
            }
        }
    }

    /// Largest first. The pattern `*` is everything else.
    pub fn prefixes(&self) -> Vec<(Box<[u8]>, Tally)> {
        self.by_pattern.clone().ranked(self.most, |tally| tally.bytes as f64)
    }

    pub fn biggest(&self) -> Vec<&Key> {
        self.greatest(&self.by_bytes)
    }

    /// Those with the most elements.
    pub fn longest(&self) -> Vec<&Key> {
        self.greatest(&self.by_elements)
    }

    fn greatest<'a>(&self, leaders: &'a Leaders<u64, Key>) -> Vec<&'a Key> {
        leaders.ranked().into_iter().take(self.most).map(|(_, _, key)| key).collect()
    }

    /// Soonest first, if each key that was added stands for `factor` like it.
    pub fn waves(&self, factor: f64) -> Vec<Wave> {
        let mut mortals: Vec<_> = self.mortals.iter().map(|(mortal, weight)| (mortal, weight * factor)).collect();
        mortals.sort_by_key(|(mortal, _)| mortal.deadline);
        let mut sums = vec![0.0];
        mortals.iter().for_each(|(_, weight)| sums.push(sums[sums.len() - 1] + weight));
        let place = |time: i64| mortals.partition_point(|(mortal, _)| mortal.deadline < time);
        let least = MIN_WAVE_KEYS.max(sums[mortals.len()] / 10.0);
        // Keys that all live for a few seconds are a steady stream, though their deadlines lie close together.
        let (mut waves, mut first) = (Vec::new(), place(self.now.saturating_add(WAVE_MILLIS)));
        while let Some((Mortal { deadline, .. }, _)) = mortals.get(first) {
            let [before, end, after] = [-CALM_MILLIS, WAVE_MILLIS, WAVE_MILLIS + CALM_MILLIS]
                .map(|millis| place(deadline.saturating_add(millis)));
            let keys = sums[end] - sums[first];
            if keys >= least && 3.0 * keys >= 2.0 * (sums[after] - sums[before]) {
                waves.push(self.wave(&mortals[first..end], keys));
                first = end;
            } else {
                first += 1;
            }
        }
        waves
    }

    fn wave(&self, mortals: &[(&Mortal, f64)], keys: f64) -> Wave {
        let mut counts = ByPattern::default();
        mortals.iter().for_each(|(mortal, weight)| counts.add(&self.patterns, &mortal.name, *weight));
        Wave {
            began: mortals[0].0.deadline,
            ended: mortals[mortals.len() - 1].0.deadline,
            keys: keys.round() as u64,
            bytes: mortals.iter().map(|(mortal, weight)| mortal.bytes as f64 * weight).sum::<f64>() as u64,
            pattern: counts.iter().max_by(|a, b| a.1.total_cmp(b.1)).map(|(pattern, _)| pattern.into()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn census(keys: impl Iterator<Item = Key> + Clone) -> Census {
        let mut names = Names::default();
        keys.clone().for_each(|key| names.add(&key.name, key.bytes));
        let mut census = Census::new(names.learn(), 0, 3);
        keys.for_each(|key| census.add(&key));
        census
    }

    fn family(prefix: &str, count: i64, deadline: fn(i64) -> Option<i64>) -> impl Iterator<Item = Key> + Clone {
        (0..count).map(move |number| Key {
            name: format!("{prefix}:{number}").into(),
            bytes: 100,
            deadline: deadline(number),
            ..Key::default()
        })
    }

    #[test]
    fn sums_and_the_biggest_keys_are_exact_among_more_keys_than_the_sample_holds() {
        let sized = family("page", 50_000, |_| Some(90_000)).zip(0..);
        let pages = sized.map(|(key, number)| Key { bytes: 1 + number * 7919 % 50_000, ..key });
        let census = census(pages.chain(family("job", 30_000, |number| (number < 5).then_some(-1))));
        let jobs = Tally { keys: 30_000, bytes: 3_000_000, keys_without_ttl: 29_995, bytes_without_ttl: 2_999_500 };
        assert_eq!(census.prefixes()[1], (b"job:*"[..].into(), jobs));
        assert!(census.biggest().iter().map(|key| key.bytes).eq([50_000, 49_999, 49_998]));
        assert_eq!((census.expired.keys, census.by_lifetime.map(|band| band.keys)), (5, [0, 50_000, 0, 0, 0, 0]));
    }

    #[test]
    fn a_burst_of_deadlines_is_a_wave_and_a_steady_stream_is_none() {
        let steady = family("steady", 9000, |number| Some(number * 400));
        let waves = census(steady.clone().chain(family("burst", 3000, |_| Some(600_000)))).waves(2.0);
        let [wave] = &waves[..] else { panic!("{waves:?}") };
        assert!((6000..6100).contains(&wave.keys) && wave.pattern.as_deref() == Some(b"burst:*"), "{wave:?}");
        assert_eq!(census(steady).waves(1.0), []);
        assert_eq!(census(family("brief", 9000, Some)).waves(1.0), []);
        assert_eq!(census(family("last", 9000, |_| Some(i64::MAX))).by_lifetime[5].keys, 9000);
    }
}
