//! Summing up keys that come one at a time, from a file or a scan, in bounded memory.

use std::collections::BTreeMap;
use std::ops::AddAssign;

use crate::{ByPattern, Expiries, Leaders, Learner, MAX_NAME, Patterns, Reservoir, Wave};

/// The longest pattern that a rule may have. A census keeps one byte more of a name, which tells that it is longer.
pub const MAX_WHOLE_NAME: usize = 512;
/// The upper ends of the bands of lifetimes, in seconds.
pub const BANDS: [u64; 6] = [60, 3600, 86_400, 7 * 86_400, 30 * 86_400, u64::MAX];

/// The names that patterns are learnt from.
const SAMPLE: usize = 16_384;
/// Any further database is counted with the last of these.
const MAX_DATABASES: u64 = 65_535;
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
    expiries: Expiries,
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
            expiries: Expiries::new(now),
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
        self.expiries.add(&key.name, key.bytes as f64, key.deadline.filter(|&deadline| deadline >= self.now), 1.0);
        let copy = || Key { name: key.name[..key.name.len().min(MAX_WHOLE_NAME + 1)].into(), ..*key };
        self.by_bytes.add(self.total.keys, key.bytes, copy);
        self.by_elements.add(self.total.keys, key.elements.unwrap_or(0), copy);
        match key.deadline {
            None => {}
            Some(deadline) if deadline < self.now => self.expired += tally,
            Some(deadline) => {
                self.by_lifetime[BANDS.partition_point(|&end| end < deadline.abs_diff(self.now) / 1000)] += tally;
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
        let scale = |wave: Wave| Wave { keys: wave.keys * factor, bytes: wave.bytes * factor, ..wave };
        self.expiries.waves(&self.patterns).into_iter().map(scale).collect()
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
    fn a_wave_in_part_of_the_keys_is_scaled_to_the_whole() {
        let waves = census(family("burst", 1000, |_| Some(600_000))).waves(2.0);
        let pattern = b"burst:*"[..].into();
        assert_eq!(waves, [Wave { began: 600_000, ended: 600_000, keys: 2000.0, bytes: 200_000.0, pattern }]);
    }

    #[test]
    fn the_furthest_deadlines_are_counted() {
        let census = census(family("far", 3000, |number| Some(if number < 1000 { i64::MIN } else { i64::MAX })));
        assert_eq!((census.expired.keys, census.by_lifetime[5].keys, census.waves(1.0).len()), (1000, 2000, 1));
    }
}
