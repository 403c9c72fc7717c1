//! The tape's rate and memory, on traffic that no test could give a real cache.

use fastrand::Rng;

use super::*;
use crate::{Hasher, Position, UnixMillis};

const MEMORY: usize = 128 << 10;
const BYTES: usize = 128;

/// A real cache that has every key, and its one worker.
struct Recorder {
    tape: Tape,
    batch: Batch,
    hasher: Hasher,
    random: Rng,
    now: UnixMillis,
}

impl Recorder {
    fn new() -> Recorder {
        let (now, hasher, random) = (UnixMillis(0), Hasher::seeded(1), Rng::with_seed(1));
        Recorder { tape: Tape::new(now, MEMORY), batch: Batch::default(), hasher, random, now }
    }

    /// Reads keys for some milliseconds, at fifty to each. Returns how many reads were sampled.
    fn read(&mut self, keys: usize, millis: usize, mut pick: impl FnMut(&mut Rng) -> usize) -> usize {
        (0..millis).map(|_| self.read_batch(keys, &mut pick, 1)).sum()
    }

    fn read_batch(&mut self, keys: usize, mut pick: impl FnMut(&mut Rng) -> usize, millis: i64) -> usize {
        self.now = self.now.plus(millis);
        self.tape.suit(keys, MEMORY, self.now);
        let (rate, mut sampled) = (self.tape.rate(), 0);
        for _ in 0..50 {
            let hash = self.hasher.key(&pick(&mut self.random).to_le_bytes()).hash;
            self.batch.totals.hits += 1;
            if hash.position() < rate.end() {
                self.batch.push(Access::new(0, hash, Act::Hit, BYTES, 0));
                sampled += 1;
            }
        }
        self.tape.record(&mut self.batch, rate, self.now);
        assert!(self.tape.memory() <= MEMORY + MEMORY / 16, "{} bytes", self.tape.memory());
        sampled
    }

    fn sampled(&self, keys: usize, end: Position) -> u64 {
        (0..keys).filter(|key| self.hasher.key(&key.to_le_bytes()).hash.position() < end).count() as u64
    }

    /// About LRU at a quarter of the size.
    fn ask(&self, keys: usize) -> Estimate {
        let policy = Policy { order: Order::Lru, volatile_only: false, per_victim: [3; 2] };
        let bytes = (keys * BYTES) as u64;
        let mut replay =
            Replay::new(&self.tape, vec![Question { policy, bytes: bytes / 4 }], Box::leak(Box::default()));
        let end = std::iter::repeat_with(|| replay.rate()).find_map(|rate| rate).unwrap().end();
        let real = Holdings { bytes, overhead: 0, keys: keys as u64, sampled_keys: self.sampled(keys, end) };
        std::iter::repeat_with(|| replay.step(real)).find_map(|estimate| estimate).unwrap()
    }

    #[track_caller]
    fn assert_quarter_gets(&self, keys: usize, hit_rate: f64) {
        let estimate = self.ask(keys);
        assert!((estimate.hit_rates[0] - hit_rate).abs() < 0.03, "{estimate:?}");
    }
}

#[test]
fn a_quarter_of_the_cache_hits_a_quarter_of_even_traffic_whatever_the_keys_and_the_time() {
    for (keys, millis) in [(100, 100), (100, 5000), (4000, 200), (4000, 60_000), (200_000, 40_000)] {
        let mut recorder = Recorder::new();
        recorder.read(keys, millis, |random| random.usize(..keys));
        recorder.assert_quarter_gets(keys, 0.25);
    }
}

#[test]
fn hundreds_of_millions_of_keys_are_sampled_thinly_from_the_start() {
    let (mut recorder, keys) = (Recorder::new(), 500_000_000);
    assert!(recorder.read(keys, 20_000, |random| random.usize(..keys)) < 20);
    assert!(recorder.tape.memory() < 1024);
}

#[test]
fn old_traffic_is_forgotten() {
    let (mut recorder, keys) = (Recorder::new(), 1000);
    recorder.read(keys, 20_000, |random| random.usize(..keys));
    let changed = recorder.now;
    recorder.read(keys, 20_000, |random| random.usize(..keys / 8));
    recorder.assert_quarter_gets(keys, 1.0);
    assert!(recorder.ask(keys).since > changed);
}

#[test]
fn slow_traffic_is_judged_by_its_latest_part() {
    let (mut recorder, keys) = (Recorder::new(), 1000);
    (0..200).for_each(|_| _ = recorder.read_batch(keys, |random| random.usize(..keys), 60_000));
    (0..200).for_each(|_| _ = recorder.read_batch(keys, |random| random.usize(..keys / 8), 60_000));
    recorder.assert_quarter_gets(keys, 1.0);
}

#[test]
fn the_rate_rises_again_when_most_keys_have_gone() {
    let mut recorder = Recorder::new();
    recorder.read(1_000_000, 100, |random| random.usize(..1_000_000));
    recorder.read(100, 100, |random| random.usize(..100));
    recorder.assert_quarter_gets(100, 0.25);
}

#[test]
fn a_hot_key_does_not_fill_the_tape() {
    let mut recorder = Recorder::new();
    assert_eq!(recorder.read(1, 2000, |_| 0), 100_000);
    assert!(recorder.tape.memory() < 1024);
}

#[test]
fn fast_traffic_on_few_keys_is_recorded_in_spells() {
    let (mut recorder, keys) = (Recorder::new(), 100);
    // Two million reads in a second.
    let read = |number| recorder.read_batch(keys, |random| random.usize(..keys), i64::from(number % 40 == 0));
    let sampled: usize = (0..40_000).map(read).sum();
    assert!((80_000..140_000).contains(&sampled), "{sampled}");
    recorder.assert_quarter_gets(keys, 0.25);
}
