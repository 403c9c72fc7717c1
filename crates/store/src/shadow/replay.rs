//! Playing a tape to shadow caches, in steps, and scaling their misses up to the whole traffic.

use std::sync::Arc;

use super::access::{Access, Rate};
use super::cache::{Known, Shadow, Stage};
use super::ranking::Policy;
use super::tape::{Reel, Tape, Totals};
use crate::adaptive::Tally;
use crate::time::UnixMillis;

/// Accesses and evictions in a step.
const STEP: usize = 128;
/// Places of the table that are emptied in a step. The first time, each page of them is a fault.
const EMPTIED_AT_ONCE: usize = 4096;
/// Nothing is told until the sample's share of the lookups is this many.
const MIN_LOOKUPS: f64 = 500.0;
/// Older traffic only warms the shadows, unless that would leave under a quarter of the tape to judge them by.
const RECENT_MILLIS: i64 = 15 * 60 * 1000;

/// A cache to try.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Question {
    pub policy: Policy,
    pub bytes: u64,
}

#[derive(Clone, Debug)]
pub struct Estimate {
    pub since: UnixMillis,
    pub totals: Totals,
    /// Of those that the tape holds. It leaves out quick repeats.
    pub sampled_lookups: u64,
    /// One for each question, or none if there has been too little traffic.
    pub hit_rates: Vec<f64>,
}

/// Where a shadow has got to on the tape.
struct Head {
    shadow: Shadow,
    reel: usize,
    access: usize,
    at: UnixMillis,
    misses: f64,
}

pub struct Replay {
    reels: Vec<Arc<Reel>>,
    /// Those before this only warm the shadows.
    first_counted: usize,
    stage: Stage,
    real: Question,
    questions: Vec<Question>,
    /// The reels that have been surveyed, and what the sample has of them.
    surveyed: usize,
    accesses: usize,
    sampled: Totals,
    totals: Totals,
    table: Vec<Known>,
    head: Option<Head>,
    /// Of each shadow so far.
    misses: Vec<f64>,
}

impl Replay {
    /// `real` is the cache that the tape was made in. Nothing else may use the tally meanwhile.
    pub fn new(tape: &Tape, real: Question, questions: Vec<Question>, tally: &'static Tally) -> Replay {
        let reels = tape.reels();
        let (began, last) = (reels[0].began, &reels[reels.len() - 1]);
        let warming = if tape.begins_midway { reels.len() / 3 } else { 0 };
        let old = reels.partition_point(|reel| last.ended.since(reel.ended) > RECENT_MILLIS);
        let shift = (last.ended.since(began).max(1).ilog2()).saturating_sub(30);
        Replay {
            first_counted: warming.max(old.min(reels.len() * 3 / 4)),
            stage: Stage { rate: last.rate, real_bytes: 0, began, shift, tally },
            reels,
            real,
            questions,
            surveyed: 0,
            accesses: 0,
            sampled: Totals::default(),
            totals: Totals::default(),
            table: Vec::new(),
            head: None,
            misses: Vec::new(),
        }
    }

    /// Apart from the tape.
    pub fn memory(&self) -> usize {
        self.table.capacity() * size_of::<Known>() + self.head.as_ref().map_or(0, |head| head.shadow.memory())
    }

    /// Works for some microseconds, and in the end gives the answer.
    pub fn step(&mut self) -> Option<Estimate> {
        if self.surveyed < self.reels.len() {
            self.survey();
        } else if self.head.is_some() {
            self.play();
        } else if self.misses.len() < self.questions.len() && self.lookups() * self.nominal_share() >= MIN_LOOKUPS {
            self.prepare();
        } else {
            return Some(self.estimate());
        }
        None
    }

    fn survey(&mut self) {
        let (reel, is_counted) = (&self.reels[self.surveyed], self.surveyed >= self.first_counted);
        for access in reel.accesses.iter().filter(|access| self.stage.rate.takes(access)) {
            self.accesses += 1;
            if is_counted {
                self.sampled += Totals { hits: access.is_hit().into(), misses: access.misses().into() };
            }
        }
        if is_counted {
            self.totals += reel.totals;
        }
        self.surveyed += 1;
    }

    fn prepare(&mut self) {
        let (places, done) = (self.accesses + self.accesses / 8 + 1, self.table.len());
        self.table.reserve_exact(places - done);
        self.table.resize(places.min(done + EMPTIED_AT_ONCE), Known::default());
        if self.table.len() == places {
            let (question, scaled) = (self.questions[self.misses.len()], |bytes| (bytes as f64 * self.share()) as u64);
            let (stage, capacity) =
                (Stage { real_bytes: scaled(self.real.bytes), ..self.stage }, scaled(question.bytes));
            let shadow = Shadow::new(stage, question.policy, capacity, std::mem::take(&mut self.table));
            self.head = Some(Head { shadow, reel: 0, access: 0, at: stage.began, misses: 0.0 });
        }
    }

    fn play(&mut self) {
        let Some(head) = &mut self.head else { return };
        for _ in 0..STEP {
            let Some(reel) = self.reels.get(head.reel) else { break };
            if head.shadow.make_room() {
                continue;
            }
            let Some(&access): Option<&Access> = reel.accesses.get(head.access) else {
                (head.reel, head.access) = (head.reel + 1, 0);
                continue;
            };
            head.at = if head.access == 0 { reel.began } else { head.at }.plus(access.gap.get() as i64);
            head.access += 1;
            if self.stage.rate.takes(&access) {
                let misses = head.shadow.play(access, head.at);
                head.misses += if head.reel >= self.first_counted { misses } else { 0.0 };
            }
        }
        if let Some(head) = self.head.take_if(|head| head.reel == self.reels.len()) {
            self.misses.push(head.misses);
            self.table = head.shadow.into_table();
            self.table.clear();
        }
    }

    fn lookups(&self) -> f64 {
        (self.totals.hits + self.totals.misses) as f64
    }

    fn nominal_share(&self) -> f64 {
        let Rate(rate) = self.stage.rate;
        rate.into()
    }

    /// The share of the traffic that the sample stands for.
    fn share(&self) -> f64 {
        let (rate, seen) = (self.nominal_share(), self.sampled.misses as f64 / self.totals.misses.max(1) as f64);
        if knob("CTL", 0.0) > 1.0 {
            knob("SHARE", 0.0)
        } else if knob("CTL", 0.0) > 0.0 {
            seen
        } else {
            rate
        }
    }

    fn estimate(&self) -> Estimate {
        let real = self.questions.iter().zip(&self.misses).find(|(question, _)| **question == self.real);
        let sampled = self.sampled.misses as f64;
        let bias = real.map_or(0.0, |(_, misses)| misses - sampled) * knob("ANCHOR", 0.0);
        let hit_rate = |misses: &f64| {
            let gain = (sampled - (misses - bias)) / self.share();
            ((self.totals.hits as f64 + gain) / self.lookups()).clamp(0.0, 1.0)
        };
        Estimate {
            since: self.reels[self.first_counted].began,
            totals: self.totals,
            sampled_lookups: self.sampled.hits + self.sampled.misses,
            hit_rates: self.misses.iter().map(hit_rate).collect(),
        }
    }
}

pub(super) fn knob(name: &str, default: f64) -> f64 {
    std::env::var(name).map_or(default, |text| text.parse().unwrap())
}
pub(super) fn kn(n: usize) -> f64 {
    static K: std::sync::LazyLock<[f64; 3]> =
        std::sync::LazyLock::new(|| [knob("WIN", 64.0), knob("MERGE", 4.0), knob("EV", 64.0)]);
    K[n]
}
