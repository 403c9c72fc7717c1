//! One worker's part in the recording. A key that is not sampled costs it one comparison, and nothing that other workers
//! read is written but once for a batch of accesses.

use std::sync::atomic::Ordering::Relaxed;

use resp::Args;
use store::shadow::{Access, Act, Batch, Rate, Totals};
use store::{Db, Entry, Hash, Position, UnixMillis};

use super::{WhatIf, tape_bytes};
use crate::command::Command;
use crate::keyspace::{Keyspace, TABLE_BYTES_PER_KEY};
use crate::stats::Counter;

/// A batch that is not full goes on the tape after this long.
const BATCH_MILLIS: i64 = 10;

pub(crate) struct Sampler {
    /// That of the rate.
    end: Position,
    rate: Rate,
    batch: Batch,
    handed_in: UnixMillis,
    /// The tape wants the keys counted, which cannot be done in the middle of a command.
    must_suit: bool,
}

impl Sampler {
    pub fn new(now: UnixMillis) -> Sampler {
        Sampler { end: Rate::ALL.end(), rate: Rate::ALL, batch: Batch::default(), handed_in: now, must_suit: false }
    }

    #[inline(always)]
    pub fn takes(&self, hash: Hash) -> bool {
        hash.position() < self.end
    }

    /// Notes an act on a key that it takes. The entry is as the act leaves it.
    pub fn note(&mut self, what_if: &WhatIf, now: UnixMillis, key: (Db, Hash), act: Act, entry: Option<Entry<'_>>) {
        let bytes = entry.map_or(0, |entry| entry.memory() + TABLE_BYTES_PER_KEY);
        let ttl = entry.and_then(Entry::deadline).map_or(0, |deadline| deadline.since(now).max(1) as u64);
        self.push(what_if, now, Access::new(key.0, key.1, act, bytes, ttl));
    }

    fn push(&mut self, what_if: &WhatIf, now: UnixMillis, access: Access) {
        if self.batch.push(access) {
            self.hand_in(what_if, now);
        }
    }

    fn hand_in(&mut self, what_if: &WhatIf, now: UnixMillis) {
        let mut recording = what_if.recording.lock();
        self.must_suit = !self.batch.is_empty() && recording.tape.wants_suiting(now);
        recording.lookups += self.batch.totals.lookups();
        recording.tape.record(&mut self.batch, self.rate, now);
        what_if.tape_memory.store(recording.tape.memory(), Relaxed);
        self.rate = recording.tape.rate();
        (self.end, self.handed_in) = (self.rate.end(), now);
    }
}

impl Keyspace {
    /// Another cache might have had room for a write that this one has refused. Its words stand for its keys' sizes.
    #[cold]
    #[inline(never)]
    pub fn note_refused(&mut self, command: &Command, args: Args<'_>) {
        let words = args.skip(1).iter().map(<[u8]>::len).sum::<usize>();
        let bytes = words / command.keys_in(args).count().max(1) + TABLE_BYTES_PER_KEY;
        for hash in command.keys_in(args).map(|name| self.engine.hasher.key(name).hash) {
            if self.sampler.takes(hash) {
                self.sampler.push(&self.engine.what_if, self.now, Access::new(self.db, hash, Act::Write, bytes, 0));
            }
        }
    }

    /// Comes just before this worker's counters are published.
    #[inline]
    pub fn tell_shadows(&mut self) {
        let counters = &self.books.counters;
        self.sampler.batch.totals += Totals {
            hits: counters[Counter::Hits],
            misses: counters[Counter::Misses],
            shortages: counters[Counter::EvictedKeys] + counters[Counter::RefusedWrites],
        };
        // The wall clock may have been set back.
        if self.sampler.must_suit || self.now.since(self.sampler.handed_in).abs() >= BATCH_MILLIS {
            self.hand_in_samples();
        }
    }

    #[inline(never)]
    pub(super) fn hand_in_samples(&mut self) {
        let (what_if, now) = (&self.engine.what_if, self.now);
        if self.sampler.must_suit
            && let Some(keys) = self.estimate_keys()
        {
            what_if.recording.lock().tape.suit(keys, tape_bytes(self.limits.asked_data), now);
        }
        self.sampler.hand_in(what_if, now);
    }

    /// Forgets the traffic so far.
    pub fn restart_shadows(&mut self, is_empty: bool) {
        let what_if = &self.engine.what_if;
        let mut recording = what_if.recording.lock();
        recording.tape.clear(self.now, is_empty);
        (recording.answer, recording.restarts) = (None, recording.restarts + 1);
        what_if.tape_memory.store(0, Relaxed);
        self.sampler = Sampler::new(self.now);
    }
}
