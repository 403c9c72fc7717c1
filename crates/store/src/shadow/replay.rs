//! Playing a tape to shadow caches, in steps, and scaling their misses up to the whole traffic.
//!
//! The real cache's hits are known exactly, so only the difference that a shadow makes to them is estimated. Hot keys,
//! which hit in every cache, then do no harm by being in the sample or out of it.

use std::mem;
use std::sync::Arc;

use super::access::Rate;
use super::cache::{Known, Shadow, Stage};
use super::lanes::Lanes;
use super::ranking::Policy;
use super::reel::{Reel, Totals};
use super::tape::Tape;
use crate::adaptive::Tally;
use crate::time::UnixMillis;

/// Accesses and evictions in a step.
const STEP: usize = 32;
/// Places of the table that are emptied in a step. The first time, each page of them is a fault.
const EMPTIED_AT_ONCE: usize = 4096;
/// With more keys on the tape, only some of them are played, which bounds a shadow's memory.
const MOST_KEYS: f64 = 32_000.0;
/// Keys are counted by how many of two to this power of bits they set.
const MARK_BITS: u32 = 17;
/// Nothing is told until there have been this many lookups, and the sample's share of them says as much as the second
/// number would of endless traffic.
const MIN_LOOKUPS: f64 = 500.0;
const MIN_SAMPLED_LOOKUPS: f64 = 2000.0;
/// Older traffic only warms the shadows, unless that would leave under a quarter of the tape to judge them by.
const RECENT_MILLIS: i64 = 15 * 60 * 1000;

/// A cache to try.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Question {
    pub policy: Policy,
    pub bytes: u64,
}

/// What the real cache holds.
#[derive(Clone, Copy, Debug, Default)]
pub struct Holdings {
    pub bytes: u64,
    /// How many more of those bytes go to tables than its accesses have allowed for.
    pub overhead: i64,
    pub keys: u64,
    /// Those that [`Replay::rate`] takes.
    pub sampled_keys: u64,
}

#[derive(Clone, Debug)]
pub struct Estimate {
    pub since: UnixMillis,
    pub totals: Totals,
    /// Quick repeats are not among them.
    pub sampled_lookups: u64,
    /// One for each question, or none if there has been too little traffic.
    pub hit_rates: Vec<f64>,
}

/// A first pass over the tape.
struct Survey {
    reel: usize,
    marks: Lanes,
    sampled: Totals,
    totals: Totals,
}

impl Survey {
    fn new() -> Survey {
        Survey { reel: 0, marks: Lanes::new(1 << MARK_BITS), sampled: Totals::default(), totals: Totals::default() }
    }

    fn keys(&self) -> f64 {
        let bits = f64::from(1 << MARK_BITS);
        bits * (bits / (bits - self.marks.len() as f64).max(1.0)).ln()
    }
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
    questions: Vec<Question>,
    survey: Survey,
    table: Vec<Known>,
    head: Option<Head>,
    /// Of each shadow so far.
    misses: Vec<f64>,
}

impl Replay {
    /// Nothing else may use the tally meanwhile.
    pub fn new(tape: &Tape, questions: Vec<Question>, tally: &'static Tally) -> Replay {
        let reels = tape.reels();
        let (began, last) = (reels[0].label.began, reels[reels.len() - 1].label);
        let warming = if tape.begins_midway { reels.len() / 3 } else { 0 };
        let old = reels.partition_point(|reel| last.ended.since(reel.label.ended) > RECENT_MILLIS);
        let shift = last.ended.since(began).max(1).ilog2().saturating_sub(30);
        Replay {
            first_counted: warming.max(old.min(reels.len() * 3 / 4)),
            stage: Stage { rate: last.rate, real_bytes: 0, began, shift, tally },
            reels,
            questions,
            survey: Survey::new(),
            table: Vec::new(),
            head: None,
            misses: Vec::new(),
        }
    }

    /// Apart from the tape.
    pub fn memory(&self) -> usize {
        let shadow = self.head.as_ref().map_or(0, |head| head.shadow.memory());
        self.survey.marks.memory() + self.table.capacity() * size_of::<Known>() + shadow
    }

    /// Takes a step of the first pass, and after that gives the rate at which the tape is played.
    pub fn rate(&mut self) -> Option<Rate> {
        let survey = &mut self.survey;
        let Some(reel) = self.reels.get(survey.reel) else {
            if survey.keys() <= MOST_KEYS {
                return Some(self.stage.rate);
            }
            self.stage.rate.0 *= (0.95 * MOST_KEYS / survey.keys()) as f32;
            *survey = Survey::new();
            return None;
        };
        let mut sampled = Totals::default();
        for access in reel.accesses().filter(|&access| self.stage.rate.takes(access)) {
            survey.marks.set(access.hash().position().prefix(MARK_BITS as u8), true);
            sampled += Totals { hits: access.is_hit().into(), misses: access.misses().into(), shortages: 0 };
        }
        if survey.reel >= self.first_counted {
            survey.sampled += sampled;
            survey.totals += reel.label.totals;
        }
        survey.reel += 1;
        None
    }

    /// Once the rate is known, works for some microseconds, and in the end gives the answer.
    pub fn step(&mut self, real: Holdings) -> Option<Estimate> {
        let (lookups, rate) = (self.survey.totals.lookups() as f64, f64::from(self.stage.rate.0));
        let is_enough = lookups >= MIN_LOOKUPS && lookups * rate >= MIN_SAMPLED_LOOKUPS * (1.0 - rate);
        match self.questions.get(self.misses.len()).filter(|_| is_enough) {
            None => return Some(self.estimate(real)),
            Some(_) if self.head.is_some() => self.play(),
            // A cache that was never short of room could not have done better with more, nor under another policy.
            Some(question) if question.bytes >= real.bytes && self.has_had_room() => {
                self.misses.push(self.survey.sampled.misses as f64);
            }
            Some(&question) => self.prepare(question, real),
        }
        None
    }

    fn has_had_room(&self) -> bool {
        self.reels.iter().all(|reel| reel.label.totals.shortages == 0)
    }

    fn prepare(&mut self, question: Question, real: Holdings) {
        let (places, done) = ((self.survey.keys() * 1.25) as usize + 64, self.table.len());
        self.table.reserve_exact(places - done);
        self.table.resize(places.min(done + EMPTIED_AT_ONCE), Known::default());
        if self.table.len() == places {
            let scale = self.share(real) * (1.0 - real.overhead as f64 / real.bytes.max(1) as f64);
            let [real_bytes, capacity] = [real.bytes, question.bytes].map(|bytes| (bytes as f64 * scale) as u64);
            let stage = Stage { real_bytes, ..self.stage };
            let shadow = Shadow::new(stage, question.policy, capacity, mem::take(&mut self.table));
            self.head = Some(Head { shadow, reel: 0, access: 0, at: stage.began, misses: 0.0 });
        }
    }

    fn play(&mut self) {
        let Some(head) = &mut self.head else { return };
        for _ in 0..STEP {
            let Some(reel) = self.reels.get(head.reel) else { break };
            if head.access == reel.len {
                (head.reel, head.access) = (head.reel + 1, 0);
            } else if !head.shadow.make_room() {
                let access = reel.access(head.access);
                head.at = if head.access == 0 { reel.label.began } else { head.at }.plus(access.gap.get() as i64);
                head.access += 1;
                if self.stage.rate.takes(access) {
                    let misses = head.shadow.play(access, head.at);
                    head.misses += if head.reel >= self.first_counted { misses } else { 0.0 };
                }
            }
        }
        if let Some(head) = self.head.take_if(|head| head.reel == self.reels.len()) {
            self.misses.push(head.misses);
            self.table = head.shadow.into_table();
            self.table.clear();
        }
    }

    /// The share of the traffic that the sample stands for. By chance it has some more or fewer keys than its rate says,
    /// which its share of the real cache's keys and misses shows. A greater difference than chance can explain is the
    /// work of a few keys that are missed again and again.
    fn share(&self, real: Holdings) -> f64 {
        let (rate, Survey { sampled, totals, .. }) = (f64::from(self.stage.rate.0), &self.survey);
        let chance = 3.0 * (rate * (1.0 - rate) / real.keys.max(1) as f64).sqrt();
        let of_keys = real.sampled_keys as f64 / real.keys as f64;
        let of_both = (real.sampled_keys + sampled.misses) as f64 / (real.keys + totals.misses) as f64;
        [of_both, of_keys].into_iter().find(|&share| share > 0.0 && (share - rate).abs() < chance).unwrap_or(rate)
    }

    fn estimate(&self, real: Holdings) -> Estimate {
        let Survey { sampled, totals, .. } = self.survey;
        let gain = |misses: f64| (sampled.misses as f64 - misses) / self.share(real);
        let hit_rate = |&misses: &f64| ((totals.hits as f64 + gain(misses)) / totals.lookups() as f64).clamp(0.0, 1.0);
        Estimate {
            since: self.reels[self.first_counted].label.began,
            totals,
            sampled_lookups: sampled.lookups(),
            hit_rates: self.misses.iter().map(hit_rate).collect(),
        }
    }
}
