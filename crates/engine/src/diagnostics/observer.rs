//! A worker's samples of its calls and evictions.
//!
//! Every one is taken up to some thousands a second. Beyond that they are drawn at random, and each stands for many. A
//! call that is slow or large is too rare to leave to chance, so that part of its cost is always observed, and never drawn.

use std::ops::AddAssign;
use std::sync::Arc;
use std::time::Duration;

use resp::Args;
use smallvec::SmallVec;
use store::{Db, UnixMillis};

use crate::client::Client;
use crate::command::{Command, Flags, Scope};

/// Samples a second, for all workers together and at least for each.
const RATE: usize = 4096;
const LEAST_RATE: usize = 512;
/// A call's keys past this many are drawn from.
const MAX_KEYS: usize = 8;
/// Of a longer key or client name, only the start is kept.
const MAX_KEY_NAME: usize = 512;
const MAX_CLIENT_NAME: usize = 64;

const SLOW: Duration = Duration::from_micros(500);
const LARGE_REQUEST: usize = 32 * 1024;
/// A call that moves this much is never left to chance.
const HUGE: f32 = (4 << 20) as f32;

/// Who a client was.
#[derive(Debug, Default)]
pub(crate) struct Caller {
    pub id: u64,
    pub address: Box<str>,
    pub name: Box<[u8]>,
    pub user: Box<[u8]>,
}

impl Caller {
    pub fn of(client: &Client) -> Arc<Caller> {
        let start = |name: &[u8]| name[..name.len().min(MAX_CLIENT_NAME)].into();
        let (name, user) = (start(&client.labels.lock().name), start(&client.login.user_name()));
        Arc::new(Caller { id: client.id, address: client.peer.address.as_str().into(), name, user })
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct Cost {
    pub calls: f32,
    pub hits: f32,
    pub misses: f32,
    pub evictions: f32,
    pub request_bytes: f32,
    pub reply_bytes: f32,
    pub micros: f32,
    /// What its client held when it was paused or closed. Of several, the greatest counts.
    pub held_bytes: f32,
}

impl Cost {
    pub fn times(self, factor: f32) -> Cost {
        Cost {
            calls: self.calls * factor,
            hits: self.hits * factor,
            misses: self.misses * factor,
            evictions: self.evictions * factor,
            request_bytes: self.request_bytes * factor,
            reply_bytes: self.reply_bytes * factor,
            micros: self.micros * factor,
            held_bytes: self.held_bytes,
        }
    }

    /// What a drawn call may claim.
    pub fn of_drawn_call(request_bytes: usize, reply_bytes: Option<usize>, took: Duration) -> Cost {
        Cost {
            calls: 1.0,
            request_bytes: if request_bytes < LARGE_REQUEST { request_bytes as f32 } else { 0.0 },
            reply_bytes: reply_bytes.unwrap_or(0) as f32,
            micros: if took < SLOW { took.as_secs_f32() * 1e6 } else { 0.0 },
            ..Cost::default()
        }
    }

    /// The rest of a call's time and request, if there is any.
    #[inline]
    pub fn of_heavy_call(request_bytes: usize, took: Duration) -> Option<Cost> {
        (request_bytes >= LARGE_REQUEST || took >= SLOW).then(|| Cost {
            request_bytes: if request_bytes < LARGE_REQUEST { 0.0 } else { request_bytes as f32 },
            micros: if took < SLOW { 0.0 } else { took.as_secs_f32() * 1e6 },
            ..Cost::default()
        })
    }

    pub fn of_reply(bytes: usize) -> Cost {
        Cost { reply_bytes: bytes as f32, ..Cost::default() }
    }

    /// On one scale, on which an everyday call has about one.
    pub fn importance(&self) -> f64 {
        let bytes = self.request_bytes + self.reply_bytes + self.held_bytes;
        f64::from(self.calls + self.evictions + bytes / 1024.0 + self.micros / 10.0).max(1e-3)
    }
}

impl AddAssign for Cost {
    fn add_assign(&mut self, other: Cost) {
        self.calls += other.calls;
        self.hits += other.hits;
        self.misses += other.misses;
        self.evictions += other.evictions;
        self.request_bytes += other.request_bytes;
        self.reply_bytes += other.reply_bytes;
        self.micros += other.micros;
        self.held_bytes = self.held_bytes.max(other.held_bytes);
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct KeyName {
    pub db: Db,
    pub bytes: SmallVec<[u8; 24]>,
    /// For a name that has been cut short, a hash of the whole. Otherwise zero.
    pub rest: u32,
}

impl KeyName {
    pub fn new(db: Db, name: &[u8]) -> KeyName {
        let rest = if name.len() > MAX_KEY_NAME { hash_of_ends(name) | 1 } else { 0 };
        KeyName { db, bytes: name[..name.len().min(MAX_KEY_NAME)].into(), rest }
    }

    pub fn is_whole(&self) -> bool {
        self.rest == 0
    }

    /// The bytes that it has outside itself.
    pub fn memory(&self) -> usize {
        if self.bytes.spilled() { self.bytes.capacity() } else { 0 }
    }
}

/// A name may have hundreds of megabytes.
fn hash_of_ends(name: &[u8]) -> u32 {
    xxhash_rust::xxh3::xxh3_64_with_seed(&name[name.len().saturating_sub(4096)..], name.len() as u64) as u32
}

/// A cost, with whatever it is to be put down to.
#[derive(Clone)]
pub(crate) struct Observation {
    pub key: Option<KeyName>,
    /// A call inside a transaction or script has no caller, as the one around it has that cost too.
    pub caller: Option<Arc<Caller>>,
    pub command: Option<&'static Command>,
    /// It includes all that the sample stands for.
    pub cost: Cost,
    /// Of a call's several keys, each has its own observation with this share of the call.
    pub share: f32,
    pub is_drawn: bool,
}

impl Observation {
    pub fn of_client(client: &Client) -> Observation {
        let cost = Cost { held_bytes: client.memory() as f32, ..Cost::default() };
        Observation { key: None, caller: Some(Caller::of(client)), command: None, cost, share: 1.0, is_drawn: false }
    }

    pub fn written_bytes(&self) -> f32 {
        if self.command.is_some_and(|command| command.is(Flags::ADDS_DATA)) { self.cost.request_bytes } else { 0.0 }
    }

    pub fn memory(&self) -> usize {
        self.key.as_ref().map_or(0, KeyName::memory)
    }
}

/// Decides which of a run of events are sampled.
pub(crate) struct Pace {
    /// The events until the next sample, that one included.
    left: u32,
    /// What a sample stands for.
    period: u32,
    rate: u32,
    /// In the second that began then: the samples since the period last changed, and all the events.
    began: UnixMillis,
    taken: u32,
    events: u64,
}

impl Pace {
    fn new(rate: usize) -> Pace {
        Pace { left: 1, period: 1, rate: rate as u32, began: UnixMillis(0), taken: 0, events: 0 }
    }

    /// Counts an event. False means that [`Self::take`] must follow.
    #[inline(always)]
    pub fn skips(&mut self) -> bool {
        self.left -= 1;
        self.left != 0
    }

    /// Returns how many events the sample stands for.
    pub fn take(&mut self, random: &mut fastrand::Rng) -> u32 {
        let weight = self.period;
        (self.taken, self.events) = (self.taken + 1, self.events + u64::from(weight));
        if self.taken >= self.rate {
            (self.period, self.taken) = (self.period.saturating_mul(4).min(1 << 20), self.rate / 4 * 3);
        }
        self.left = random.u32(1..2 * self.period);
        weight
    }

    /// Fits the period to the last second's events.
    fn adapt(&mut self, now: UnixMillis, random: &mut fastrand::Rng) {
        let millis = now.0.abs_diff(self.began.0);
        if millis >= 1000 {
            self.period = (self.events * 1000 / millis / u64::from(self.rate / 2)).clamp(1, 1 << 20) as u32;
            (self.began, self.taken, self.events, self.left) = (now, 0, 0, random.u32(1..=self.period));
        }
    }
}

pub(crate) struct Observer {
    pub calls: Pace,
    large_calls: Pace,
    pub evictions: Pace,
    pub random: fastrand::Rng,
    /// They have yet to be handed to the record.
    pub pending: Vec<Observation>,
}

impl Observer {
    pub fn new(workers: usize) -> Observer {
        let rate = (RATE / workers).max(LEAST_RATE);
        Observer {
            calls: Pace::new(rate),
            large_calls: Pace::new(rate / 4),
            evictions: Pace::new(rate / 4),
            random: fastrand::Rng::new(),
            pending: Vec::new(),
        }
    }

    #[inline]
    pub fn adapt(&mut self, now: UnixMillis) {
        self.calls.adapt(now, &mut self.random);
        self.large_calls.adapt(now, &mut self.random);
        self.evictions.adapt(now, &mut self.random);
    }

    /// How many calls a costly one stands for, if any. They are drawn from only while they are frequent.
    pub fn weigh(&mut self, cost: &Cost) -> Option<u32> {
        if cost.micros > 0.0 || cost.request_bytes + cost.reply_bytes >= HUGE {
            return Some(1);
        }
        (!self.large_calls.skips()).then(|| self.large_calls.take(&mut self.random))
    }

    /// Shares an observation that has no key out between those of its call. Those of a script are told by its own calls.
    pub fn add_call(&mut self, whole: Observation, db: Db, args: Args<'_>) {
        let command = whole.command.filter(|command| command.scope != Scope::Script && command.accepts(args.len()));
        let names = || command.into_iter().flat_map(|command| command.keys_in(args));
        let count = names().count();
        if count == 0 {
            return self.pending.push(whole);
        }
        let step = count.div_ceil(MAX_KEYS);
        for name in names().skip(self.random.usize(..step)).step_by(step) {
            let (key, part) = (Some(KeyName::new(db, name)), step as f32 / count as f32);
            let (cost, is_drawn) = (whole.cost.times(part), whole.is_drawn || step > 1);
            self.pending.push(Observation { key, cost, share: 1.0 / count as f32, is_drawn, ..whole.clone() });
        }
    }

    #[inline(always)]
    pub fn note_eviction<'a>(&mut self, key: impl FnOnce() -> (Db, &'a [u8])) {
        if !self.evictions.skips() {
            let (db, name) = key();
            self.add_eviction(db, name);
        }
    }

    #[cold]
    #[inline(never)]
    fn add_eviction(&mut self, db: Db, name: &[u8]) {
        let weight = self.evictions.take(&mut self.random);
        let (key, cost) = (Some(KeyName::new(db, name)), Cost { evictions: weight as f32, ..Cost::default() });
        self.pending.push(Observation { key, caller: None, command: None, cost, share: 1.0, is_drawn: weight > 1 });
    }
}
