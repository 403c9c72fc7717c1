//! The latest sampled accesses, in a fixed amount of memory.
//!
//! A full tape has two ways to make room. It lowers its rate, and so covers a longer time, for as long as that leaves
//! enough sampled keys in the cache. After that it forgets its oldest accesses.

use std::collections::VecDeque;
use std::sync::Arc;

use super::access::{Access, Rate};
use super::reel::{Draft, Reel, Totals};
use crate::time::UnixMillis;

/// The accesses of a reel, which is the most that is thinned or forgotten at a time.
const REEL: usize = 1024;
/// What an access takes in a reel, about.
const ACCESS_BYTES: usize = 5;
/// The rate is lowered until the tape has this many accesses for each sampled key in the cache. Even where few of them
/// miss, a cache four times as large then fills and turns over.
const MOST_ACCESSES_PER_KEY: f32 = 320.0;
/// With fewer it could hardly show each key in use, so the rate is lowered before the tape is full.
const LEAST_ACCESSES_PER_KEY: f32 = 16.0;
/// What one thinning leaves.
const THINNED: f32 = 0.85;
/// Where a high rate cannot be lowered, the tape rests after each length of it, to take no more acts than this.
const MOST_ACTS_PER_MILLI: u64 = 100;
/// Below this rate, recording costs too little for that.
const CHEAP: Rate = Rate(1.0 / 64.0);
/// The tape wants to be told of the cache after this long, or after so many acts.
const SUITING_MILLIS: i64 = 100;
const SUITING_ACTS: u64 = 8192;

/// What one worker has seen and not yet put on the tape.
#[derive(Default)]
pub struct Batch {
    accesses: Vec<Access>,
    /// As many as there were before merging.
    acts: u64,
    pub totals: Totals,
}

impl Batch {
    const FULL: usize = 64;

    /// True means that it is now full.
    pub fn push(&mut self, access: Access) -> bool {
        self.acts += 1;
        if !access.merge_into(&mut self.accesses, 0) {
            self.accesses.push(access);
        }
        self.accesses.len() >= Self::FULL
    }

    pub fn is_empty(&self) -> bool {
        self.acts == 0 && self.totals == Totals::default()
    }

    pub fn clear(&mut self) {
        self.accesses.clear();
        (self.acts, self.totals) = Default::default();
    }
}

/// A moment, and the acts since.
#[derive(Clone, Copy, Default)]
struct Since {
    at: UnixMillis,
    acts: u64,
}

pub struct Tape {
    /// Oldest first. They are shared with a replay, which so needs no copy.
    reels: VecDeque<Arc<Reel>>,
    open: Draft,
    /// Of the closed reels.
    memory: usize,
    most_memory: usize,
    /// In the real cache.
    keys: usize,
    /// Whether the real cache had been at work before the first access here.
    pub(super) begins_midway: bool,
    suited: Since,
    /// The start of the present length of tape.
    lap: Since,
    is_resting: bool,
}

impl Tape {
    pub fn new(now: UnixMillis, most_memory: usize) -> Tape {
        Tape {
            reels: VecDeque::new(),
            open: Draft::new(Rate::ALL, now),
            memory: 0,
            most_memory,
            keys: 0,
            begins_midway: false,
            suited: Since::default(),
            lap: Since { at: now, acts: 0 },
            is_resting: false,
        }
    }

    pub fn memory(&self) -> usize {
        self.memory + self.open.accesses.capacity() * size_of::<Access>()
    }

    /// The rate at which to sample now.
    pub fn rate(&self) -> Rate {
        if self.is_resting { Rate::NONE } else { self.open.label.rate }
    }

    /// Starts again, with a real cache that is empty or not.
    pub fn clear(&mut self, now: UnixMillis, is_empty: bool) {
        *self = Tape { begins_midway: !is_empty, ..Tape::new(now, self.most_memory) };
    }

    /// Whether [`Self::suit`] is due.
    pub fn wants_suiting(&self, now: UnixMillis) -> bool {
        self.suited.acts >= SUITING_ACTS || now.since(self.suited.at).abs() >= SUITING_MILLIS
    }

    /// Follows the real cache's number of keys, and the memory that the tape may have.
    pub fn suit(&mut self, keys: usize, most_memory: usize, now: UnixMillis) {
        (self.keys, self.most_memory) = (keys, most_memory);
        // What was not sampled cannot be had back, so a higher rate needs a new tape.
        if self.open.label.rate.0 * 4.0 < self.rate_for(MOST_ACCESSES_PER_KEY).0 {
            self.clear(now, false);
        }
        (self.keys, self.suited) = (keys, Since { at: now, acts: 0 });
        let highest = self.rate_for(LEAST_ACCESSES_PER_KEY);
        if self.open.label.rate > highest {
            self.open.label.rate = Rate(highest.0 * THINNED);
        }
    }

    /// Takes what was sampled at some rate, and empties the batch. A worker that was behind a rise has seen too little.
    pub fn record(&mut self, batch: &mut Batch, rate: Rate, now: UnixMillis) {
        if !self.is_resting && rate >= self.open.label.rate {
            self.open.label.totals += batch.totals;
            self.lap.acts += batch.acts;
            self.suited.acts += batch.acts;
            for &access in &batch.accesses {
                self.open.push(access, now);
                if self.open.accesses.len() == REEL {
                    self.insert(self.reels.len(), Reel::new(&self.open));
                    self.open = Draft::new(self.open.label.rate, self.open.label.ended);
                }
            }
        }
        batch.clear();
        self.make_room();
        self.pace(now);
    }

    /// The last has the lowest rate.
    pub(super) fn reels(&self) -> Vec<Arc<Reel>> {
        self.reels.iter().cloned().chain([Arc::new(Reel::new(&self.open))]).collect()
    }

    fn length(&self) -> usize {
        self.most_memory / ACCESS_BYTES
    }

    fn rate_for(&self, accesses_per_key: f32) -> Rate {
        Rate((self.length() as f32 / accesses_per_key / self.keys as f32).min(1.0))
    }

    fn can_thin(&self) -> bool {
        self.open.label.rate.0 * THINNED >= self.rate_for(MOST_ACCESSES_PER_KEY).0
    }

    fn insert(&mut self, number: usize, reel: Reel) {
        self.memory += reel.memory();
        self.reels.insert(number, Arc::new(reel));
    }

    fn remove(&mut self, number: usize) -> Option<Arc<Reel>> {
        self.reels.remove(number).inspect(|reel| self.memory -= reel.memory())
    }

    /// Works on one reel, which frees more than a batch adds. It leaves room for the open one, before and after it is closed.
    fn make_room(&mut self) {
        if self.memory + 2 * REEL * size_of::<Access>() > self.most_memory {
            match self.reels.iter().position(|reel| reel.label.rate > self.open.label.rate) {
                Some(number) => self.thin(number),
                None if self.can_thin() => self.open.label.rate.0 *= THINNED,
                None => self.begins_midway |= self.remove(0).is_some(),
            }
        }
    }

    /// Brings a reel down to the present rate, and the next with it if both fit in one.
    fn thin(&mut self, number: usize) {
        let Some(old) = self.remove(number) else { return };
        let mut draft = Draft::new(self.open.label.rate, old.label.began);
        draft.append(&old);
        if self.reels.get(number).is_some_and(|next| draft.accesses.len() + next.len <= REEL) {
            self.remove(number).inspect(|next| draft.append(next));
        }
        self.insert(number, Reel::new(&draft));
    }

    fn pace(&mut self, now: UnixMillis) {
        if self.lap.acts >= self.length() as u64 {
            let is_hasty = (0..(self.lap.acts / MOST_ACTS_PER_MILLI) as i64).contains(&now.since(self.lap.at));
            self.is_resting = is_hasty && self.open.label.rate > CHEAP && !self.can_thin();
        }
        if self.lap.acts >= self.length() as u64 && !self.is_resting {
            self.lap = Since { at: now, acts: 0 };
        }
    }
}
