//! The latest sampled accesses, in a fixed amount of memory.
//!
//! A full tape has two ways to make room. It lowers its rate, and so covers a longer time, for as long as that leaves
//! enough sampled keys in the cache. After that it forgets its oldest accesses.

use std::collections::VecDeque;
use std::mem;
use std::ops::AddAssign;
use std::sync::Arc;

use super::access::{Access, Rate, Rough};
use crate::time::UnixMillis;

/// The accesses of a reel, which is the most that is thinned or forgotten at a time.
const REEL: usize = 512;
/// The rate is lowered until the tape has this many accesses for each sampled key in the cache. That is the number of
/// lookups that it covers for each real one, at least, which a cache four times as large needs to fill and turn over.
const MOST_ACCESSES_PER_KEY: f32 = 320.0;
/// With fewer it could not even show each key in use, so the rate is lowered before the tape is full.
const LEAST_ACCESSES_PER_KEY: f32 = 16.0;
/// What one thinning leaves.
const THINNED: f32 = 0.85;
/// Where a high rate cannot be lowered, the tape rests after each length of it, to take no more acts than this.
const MOST_ACTS_PER_MILLI: u64 = 200;
/// Below this rate, recording costs too little for that.
const CHEAP: Rate = Rate(1.0 / 32.0);

/// Of all keys, sampled or not.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Totals {
    pub hits: u64,
    pub misses: u64,
}

impl Totals {
    pub fn lookups(self) -> u64 {
        self.hits + self.misses
    }
}

impl AddAssign for Totals {
    fn add_assign(&mut self, other: Totals) {
        (self.hits, self.misses) = (self.hits + other.hits, self.misses + other.misses);
    }
}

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

#[derive(Clone)]
pub(super) struct Reel {
    pub accesses: Vec<Access>,
    pub totals: Totals,
    /// It has every access that this takes.
    pub rate: Rate,
    pub began: UnixMillis,
    /// What its gaps add up to. Each is rounded down, and the next makes up for that.
    pub ended: UnixMillis,
}

impl Reel {
    fn new(rate: Rate, began: UnixMillis) -> Reel {
        Reel { accesses: Vec::new(), totals: Totals::default(), rate, began, ended: began }
    }

    fn push(&mut self, access: Access, at: UnixMillis) {
        let millis = at.since(self.ended).max(0) as u64;
        if self.rate.takes(&access) && !access.merge_into(&mut self.accesses, millis) {
            let mut access = access;
            access.gap = Rough::at_most(millis);
            self.ended = self.ended.plus(access.gap.get() as i64);
            self.accesses.push(access);
        }
    }

    /// Goes on with as much of a later reel as this one's rate takes.
    fn append(&mut self, later: &Reel) {
        self.totals += later.totals;
        later.accesses.iter().fold(later.began, |before, &access| {
            let at = before.plus(access.gap.get() as i64);
            self.push(access, at);
            at
        });
    }

    fn memory(&self) -> usize {
        size_of::<Reel>() + 4 * size_of::<usize>() + self.accesses.capacity() * size_of::<Access>()
    }
}

pub struct Tape {
    /// Oldest first. They are shared with a replay, which so needs no copy.
    reels: VecDeque<Arc<Reel>>,
    open: Reel,
    /// Of the closed reels.
    memory: usize,
    most_memory: usize,
    /// In the real cache.
    keys: usize,
    /// Whether the real cache had been at work before the first access here.
    pub(super) begins_midway: bool,
    /// When the present length of tape was begun, and its acts.
    lap: (UnixMillis, u64),
    is_resting: bool,
}

impl Tape {
    pub fn new(now: UnixMillis, most_memory: usize) -> Tape {
        Tape {
            reels: VecDeque::new(),
            open: Reel::new(Rate::ALL, now),
            memory: 0,
            most_memory,
            keys: 0,
            begins_midway: false,
            lap: (now, 0),
            is_resting: false,
        }
    }

    pub fn memory(&self) -> usize {
        self.memory + self.open.memory()
    }

    /// The rate at which to sample now.
    pub fn rate(&self) -> Rate {
        if self.is_resting { Rate::NONE } else { self.open.rate }
    }

    /// Starts again, with a real cache that is empty or not.
    pub fn clear(&mut self, now: UnixMillis, is_empty: bool) {
        *self = Tape { begins_midway: !is_empty, ..Tape::new(now, self.most_memory) };
    }

    /// Follows the real cache's number of keys, and the memory that the tape may have.
    pub fn suit(&mut self, keys: usize, most_memory: usize, now: UnixMillis) {
        (self.keys, self.most_memory) = (keys, most_memory);
        // What was not sampled cannot be had back, so a higher rate needs a new tape.
        if self.open.rate.0 * 4.0 < self.rate_for(MOST_ACCESSES_PER_KEY).0 {
            *self = Tape { keys, begins_midway: true, ..Tape::new(now, most_memory) };
        }
        let highest = self.rate_for(LEAST_ACCESSES_PER_KEY);
        if self.open.rate > highest {
            self.open.rate = Rate(highest.0 * THINNED);
        }
    }

    /// Takes what was sampled at some rate, and empties the batch. A worker that was behind a rise has seen too little.
    pub fn record(&mut self, batch: &mut Batch, rate: Rate, now: UnixMillis) {
        if !self.is_resting && rate >= self.open.rate {
            self.open.totals += batch.totals;
            self.lap.1 += batch.acts;
            for &access in &batch.accesses {
                self.open.push(access, now);
                if self.open.accesses.len() == REEL {
                    self.close_reel();
                }
            }
        }
        batch.clear();
        self.make_room();
        self.pace(now);
    }

    pub(super) fn reels(&self) -> Vec<Arc<Reel>> {
        self.reels.iter().cloned().chain([Arc::new(self.open.clone())]).collect()
    }

    fn length(&self) -> usize {
        self.most_memory / size_of::<Access>()
    }

    fn rate_for(&self, accesses_per_key: f32) -> Rate {
        Rate((self.length() as f32 / accesses_per_key / self.keys as f32).min(1.0))
    }

    fn can_thin(&self) -> bool {
        self.open.rate.0 * THINNED >= self.rate_for(MOST_ACCESSES_PER_KEY).0
    }

    fn close_reel(&mut self) {
        let next = Reel::new(self.open.rate, self.open.ended);
        let reel = mem::replace(&mut self.open, next);
        self.insert(self.reels.len(), reel);
    }

    fn insert(&mut self, number: usize, mut reel: Reel) {
        reel.accesses.shrink_to_fit();
        self.memory += reel.memory();
        self.reels.insert(number, Arc::new(reel));
    }

    fn remove(&mut self, number: usize) -> Option<Arc<Reel>> {
        self.reels.remove(number).inspect(|reel| self.memory -= reel.memory())
    }

    /// Works on a few reels at most, which frees more than a batch adds.
    fn make_room(&mut self) {
        for _ in 0..4 {
            if self.memory + REEL * size_of::<Access>() <= self.most_memory {
                return;
            }
            match self.reels.iter().position(|reel| reel.rate > self.open.rate) {
                Some(number) => self.thin(number),
                None if self.can_thin() => self.open.rate.0 *= THINNED,
                None => self.begins_midway |= self.remove(0).is_some(),
            }
        }
    }

    /// Brings a reel down to the present rate, and the next with it if both fit in one.
    fn thin(&mut self, number: usize) {
        let Some(old) = self.remove(number) else { return };
        let mut reel = Reel::new(self.open.rate, old.began);
        reel.append(&old);
        if self.reels.get(number).is_some_and(|next| reel.accesses.len() + next.accesses.len() <= REEL) {
            self.remove(number).inspect(|next| reel.append(next));
        }
        self.insert(number, reel);
    }

    fn pace(&mut self, now: UnixMillis) {
        let (began, acts) = self.lap;
        if acts >= self.length() as u64 {
            let is_hasty = (0..(acts / MOST_ACTS_PER_MILLI) as i64).contains(&now.since(began));
            self.is_resting = is_hasty && self.open.rate > CHEAP && !self.can_thin();
            if !self.is_resting {
                self.lap = (now, 0);
            }
        }
    }
}
