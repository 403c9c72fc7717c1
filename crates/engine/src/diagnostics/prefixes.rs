//! What is known of each key pattern beyond the keys that it has now: its recent traffic, and its earlier size.

use std::collections::VecDeque;
use std::ops::AddAssign;

use insight::{ByPattern, Reservoir};
use store::UnixMillis;

use super::observer::KeyName;
use super::{Budget, Cost, Findings, Observation, Viewer};

/// Traffic and growth are over between one and two of these.
const GENERATION_MILLIS: i64 = 5 * 60_000;
/// The rate of growth is over about this long.
const RATE_MILLIS: i64 = 60_000;
/// The patterns that are remembered, of a generation's traffic and of each earlier size.
const REMEMBERED: usize = 64;
const MAX_MARKS: usize = 8;

#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Figures {
    pub keys: f64,
    pub bytes: f64,
    pub keys_without_ttl: f64,
    pub bytes_without_ttl: f64,
    pub hits: f64,
    pub misses: f64,
    pub evictions: f64,
}

impl Figures {
    pub(super) fn of_traffic(cost: Cost) -> Figures {
        let [hits, misses, evictions] = [cost.hits, cost.misses, cost.evictions].map(f64::from);
        Figures { hits, misses, evictions, ..Figures::default() }
    }

    fn traffic(&self) -> f64 {
        self.hits + self.misses + self.evictions
    }
}

impl AddAssign for Figures {
    fn add_assign(&mut self, other: Figures) {
        self.keys += other.keys;
        self.bytes += other.bytes;
        self.keys_without_ttl += other.keys_without_ttl;
        self.bytes_without_ttl += other.bytes_without_ttl;
        self.hits += other.hits;
        self.misses += other.misses;
        self.evictions += other.evictions;
    }
}

pub(crate) struct Prefix {
    pub pattern: Box<[u8]>,
    pub figures: Figures,
    /// Bytes since the start of the window, and in each recent second. `None` if the viewer may not know.
    pub growth: Option<(f64, f64)>,
}

type Listed<T> = Vec<(Box<[u8]>, T)>;

/// The bytes of the largest patterns at some time.
#[derive(Clone)]
struct Mark {
    at: UnixMillis,
    bytes: Listed<f64>,
}

impl Mark {
    fn growth_of(&self, pattern: &[u8], bytes: f64) -> f64 {
        // One that was too small to be listed may have been as large as the last that was.
        let unlisted = self.bytes.get(REMEMBERED - 1).map_or(0.0, |(_, least)| least.min(bytes));
        bytes - self.bytes.iter().find(|(other, _)| **other == *pattern).map_or(unlisted, |(_, bytes)| *bytes)
    }
}

struct Generation {
    start: Mark,
    traffic: Listed<Figures>,
    is_drawn: bool,
}

pub(super) type Sample = Reservoir<(KeyName, Cost)>;

pub(crate) struct Prefixes {
    /// Lookups and evictions that no census has yet put into patterns.
    sample: Option<Sample>,
    generations: [Generation; 2],
    /// Oldest first.
    marks: VecDeque<Mark>,
}

impl Prefixes {
    pub fn new(now: UnixMillis) -> Prefixes {
        let mark = Mark { at: now, bytes: Vec::new() };
        let generation = |start| Generation { start, traffic: Vec::new(), is_drawn: false };
        Prefixes { sample: None, generations: [mark.clone(), mark.clone()].map(generation), marks: [mark].into() }
    }

    pub(super) fn add(&mut self, observation: &Observation, budget: Budget) {
        let (cost, traffic) = (observation.cost, Figures::of_traffic(observation.cost).traffic());
        if let Some(key) = observation.key.as_ref().filter(|_| traffic > 0.0) {
            let sample = self.sample.get_or_insert_with(|| Reservoir::new(budget.sample));
            sample.offer(1.0, traffic, || (key.clone(), cost));
            self.generations[1].is_drawn |= observation.is_drawn || !sample.is_whole();
        }
    }

    pub(super) fn sample(&self) -> Option<&Sample> {
        self.sample.as_ref()
    }

    /// Forgets growth so far, as after a file has been loaded.
    pub(super) fn begin_at(&mut self, findings: &Findings) {
        *self = Prefixes::new(findings.at);
        self.marks[0] = Self::mark(findings);
        self.generations.iter_mut().for_each(|generation| generation.start = Self::mark(findings));
    }

    fn mark(findings: &Findings) -> Mark {
        let ranked = findings.by_pattern.clone().ranked(REMEMBERED, |figures| figures.bytes);
        Mark { at: findings.at, bytes: ranked.into_iter().map(|(pattern, figures)| (pattern, figures.bytes)).collect() }
    }

    /// Adds the sample's traffic by a census's patterns.
    fn add_sample(&self, findings: &Findings, viewer: &Viewer, sums: &mut ByPattern<Figures>) {
        for ((key, cost), weight) in self.sample.iter().flat_map(Sample::iter).filter(|it| viewer.sees_name(&it.0.0)) {
            sums.add(&findings.patterns, &key.bytes, Figures::of_traffic(cost.times(weight as f32)));
        }
    }

    /// Takes in a census of all keys.
    pub(super) fn remember(&mut self, findings: &Findings) {
        let mut sums = ByPattern::default();
        self.generations[1].traffic.iter().for_each(|(pattern, figures)| sums.add_to(pattern, *figures));
        self.add_sample(findings, &Viewer::default(), &mut sums);
        self.generations[1].traffic = sums.ranked(REMEMBERED, Figures::traffic);
        self.sample = None;

        let mark = Self::mark(findings);
        if mark.at.since(self.generations[1].start.at) >= GENERATION_MILLIS {
            let next = Generation { start: mark.clone(), traffic: Vec::new(), is_drawn: false };
            self.generations[0] = std::mem::replace(&mut self.generations[1], next);
        }
        self.marks.drain(..(self.marks.len() + 1).saturating_sub(MAX_MARKS));
        self.marks.push_back(mark);
    }

    /// The `most` largest patterns of a census, the start of the window, and whether any figure is an estimate.
    pub fn report(&self, findings: &Findings, viewer: &Viewer, most: usize) -> (Vec<Prefix>, UnixMillis, bool) {
        let mut sums = findings.by_pattern.clone();
        self.add_sample(findings, viewer, &mut sums);
        let earlier = self.generations.iter().flat_map(|generation| &generation.traffic);
        earlier.filter(|it| viewer.sees_pattern(&it.0)).for_each(|(pattern, figures)| sums.add_to(pattern, *figures));

        let (start, now) = (&self.generations[0].start, findings.at);
        let wanted = now.plus(-(now.since(start.at) / 2).min(RATE_MILLIS));
        let recent = self.marks.iter().rfind(|mark| mark.at <= wanted).unwrap_or(&self.marks[0]);
        // While the server sleeps no marks are made, so a far older one held until recently.
        let seconds = now.since(recent.at).clamp(1000, 2 * RATE_MILLIS) as f64 / 1000.0;
        let describe = |(pattern, figures): (Box<[u8]>, Figures)| {
            let growth = |mark: &Mark| mark.growth_of(&pattern, figures.bytes);
            let growth = viewer.sees_pattern(&pattern).then(|| (growth(start), growth(recent) / seconds));
            Prefix { pattern, figures, growth }
        };
        // A pattern that has been evicted whole, or is only ever missed, has no bytes and still matters.
        let ranked = sums.ranked(most, |figures| figures.bytes + figures.traffic() / (figures.traffic() + 1.0));
        let is_estimate = !findings.is_exact || self.generations.iter().any(|generation| generation.is_drawn);
        (ranked.into_iter().map(describe).collect(), start.at, is_estimate)
    }

    pub(super) fn memory(&self) -> usize {
        fn of<T>(listed: &Listed<T>) -> usize {
            listed.iter().map(|(pattern, _)| pattern.len() + size_of::<(Box<[u8]>, T)>()).sum()
        }
        let of_sample = |it: &Sample| it.memory() + it.iter().map(|((key, _), _)| key.memory()).sum::<usize>();
        self.sample.as_ref().map_or(0, of_sample)
            + self.generations.iter().map(|it| of(&it.traffic) + of(&it.start.bytes)).sum::<usize>()
            + self.marks.iter().map(|mark| of(&mark.bytes)).sum::<usize>()
    }
}
