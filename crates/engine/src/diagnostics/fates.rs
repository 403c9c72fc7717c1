//! Why each of a shard's keys went, as far back as there is room to remember.
//!
//! A key is known by its 64-bit keyed hash and its database. Each kind of fate has a ring of its own, so that a flood of
//! one does not push out the others. A record that is dropped takes the key's earlier ones with it, so the latest
//! record of a key is always of the last time that it went.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use config::EvictionPolicy;
use store::{Db, Hash, Hasher, UnixMillis};

use super::Caller;

/// The flushes and swaps that are remembered without their keys.
const MAX_BREAKS: usize = 8;
/// Clients that have deleted keys and left, and pairs of a policy and a rule.
const MAX_DEPARTED: usize = 256;
const MAX_GROUNDS: usize = 256;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Fate {
    Evicted,
    Expired,
    /// Or renamed, which its command tells.
    Deleted,
    Flushed,
}

impl Fate {
    pub const ALL: [Fate; 4] = [Fate::Evicted, Fate::Expired, Fate::Deleted, Fate::Flushed];

    /// How many records its ring holds, out of so many bytes for all four.
    fn capacity(self, bytes: usize) -> usize {
        let eighths = [3, 2, 2, 1][self as usize];
        (bytes / 8 * eighths / (size_of::<Record>() + if self.has_client() { size_of::<u64>() } else { 0 })).max(8)
    }

    #[inline(always)]
    fn has_client(self) -> bool {
        matches!(self, Fate::Deleted | Fate::Flushed)
    }
}

/// Who is changing the keyspace.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Actor {
    /// Zero for the server itself.
    pub client: u64,
    /// The command's id, or for an eviction the number of its grounds.
    pub detail: u16,
}

/// Unix milliseconds, then ten bits that put a shard's records in order, then twelve of an actor's detail.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
struct Stamp(u64);

impl Stamp {
    const DETAIL: u64 = (1 << 12) - 1;
    const TIME_SHIFT: u32 = 22;

    #[inline(always)]
    fn next(self, now: UnixMillis, detail: u16) -> Stamp {
        Stamp(((self.0 | Self::DETAIL).wrapping_add(1)).max((now.0 as u64) << Self::TIME_SHIFT) | u64::from(detail))
    }

    fn moment(self, client: u64) -> Moment {
        let actor = Actor { client, detail: (self.0 & Self::DETAIL) as u16 };
        Moment { at: UnixMillis((self.0 >> Self::TIME_SHIFT) as i64), actor }
    }
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Moment {
    pub at: UnixMillis,
    pub actor: Actor,
}

#[derive(Clone, Copy)]
struct Record {
    /// Zero once a later record of the key has been dropped.
    key: u64,
    stamp: Stamp,
}

#[inline(always)]
fn fingerprint(db: Db, hash: Hash) -> u64 {
    hash.bits() ^ u64::from(db).wrapping_mul(0x9e37_79b9_7f4a_7c15)
}

/// There are too many rings for the processor to notice that each is written in order.
#[inline(always)]
fn fetch_ahead<T>(ring: &VecDeque<T>) {
    ring.back().inspect(|&last| pages::prefetch(std::ptr::from_ref(last).wrapping_byte_add(pages::CACHE_LINE)));
}

#[derive(Default)]
struct Ring {
    records: VecDeque<Record>,
    /// Of each record, if its fate has one.
    clients: VecDeque<u64>,
    /// That of the last record to be dropped.
    dropped: Stamp,
}

impl Ring {
    fn memory(&self) -> usize {
        self.records.capacity() * size_of::<Record>() + self.clients.capacity() * size_of::<u64>()
    }
}

/// A change to a whole database, or to all, whose keys were not recorded.
struct Break {
    db: Option<Db>,
    stamp: Stamp,
    client: u64,
}

/// What recording needs of the worker.
#[derive(Clone, Copy)]
pub(crate) struct Ledger {
    pub now: UnixMillis,
    /// A file does not say when its keys went, or why.
    pub is_loading: bool,
    /// What one shard's fates may take, and what all of them do.
    pub budget: usize,
    pub memory: &'static AtomicUsize,
}

#[derive(Default)]
pub(crate) struct Fates {
    rings: [Ring; 4],
    latest: Stamp,
    breaks: VecDeque<Break>,
    /// That of the last break to be dropped.
    forgotten: Stamp,
}

/// For each fate, the time after which nothing of it has been forgotten. It is zero if nothing ever has.
pub(crate) type Reach = [UnixMillis; 4];

pub(crate) struct Verdict {
    pub fate: Option<(Fate, Moment)>,
    /// The last break, if no record of the key is later.
    pub unrecorded: Option<Moment>,
    pub reach: Reach,
}

impl Fates {
    #[inline(always)]
    pub fn record(&mut self, fate: Fate, db: Db, hash: Hash, actor: Actor, ledger: &Ledger) {
        let records = &self.rings[fate as usize].records;
        if records.len() == records.capacity() {
            self.make_room(fate, ledger);
        }
        self.latest = self.latest.next(ledger.now, actor.detail);
        let ring = &mut self.rings[fate as usize];
        ring.records.push_back(Record { key: fingerprint(db, hash), stamp: self.latest });
        fetch_ahead(&ring.records);
        if fate.has_client() {
            ring.clients.push_back(actor.client);
            fetch_ahead(&ring.clients);
        }
    }

    #[cold]
    #[inline(never)]
    fn make_room(&mut self, fate: Fate, ledger: &Ledger) {
        let (most, len) = (fate.capacity(ledger.budget), self.rings[fate as usize].records.len());
        if len >= most {
            self.drop_oldest(fate, len - most + most / 4);
        }
        let ring = &mut self.rings[fate as usize];
        // Doubling leaves freed buffers resident, so a ring that is really in use takes its whole share at once.
        let (before, capacity) = (ring.memory(), if len == 0 { most.min(32) } else { most });
        ring.records.shrink_to(capacity);
        ring.records.reserve_exact(capacity - ring.records.len());
        if fate.has_client() {
            ring.clients.shrink_to(capacity);
            ring.clients.reserve_exact(capacity - ring.clients.len());
        }
        if ring.memory() != before {
            ledger.memory.fetch_add(ring.memory().wrapping_sub(before), Relaxed);
        }
    }

    fn drop_oldest(&mut self, fate: Fate, count: usize) {
        let mut ring = std::mem::take(&mut self.rings[fate as usize]);
        ring.dropped = ring.records[count - 1].stamp;
        let is_earlier = |record: &Record| record.stamp < ring.dropped;
        if self.rings.iter().any(|other| other.records.front().is_some_and(is_earlier)) {
            // Three bits of a filter rule out nearly every record with no search.
            let bits = |key: u64| (1 << (key >> 16 & 63) | 1 << (key >> 22 & 63) | 1 << (key >> 28 & 63), key >> 54);
            let mut filter = [0u64; 1 << 10];
            ring.records
                .range(..count)
                .map(|record| bits(record.key))
                .for_each(|(bits, at)| filter[at as usize] |= bits);
            for other in &mut self.rings {
                for earlier in other.records.iter_mut().take_while(|record| is_earlier(record)) {
                    let (bits, at) = bits(earlier.key);
                    let supersedes = |record: &Record| record.key == earlier.key && record.stamp > earlier.stamp;
                    if filter[at as usize] & bits == bits
                        && earlier.key != 0
                        && ring.records.range(..count).any(supersedes)
                    {
                        earlier.key = 0;
                    }
                }
            }
        }
        ring.records.drain(..count);
        ring.clients.drain(..count.min(ring.clients.len()));
        self.rings[fate as usize] = ring;
    }

    /// Comes before one database, or all, is emptied. If its keys would not fit, only that it happened is recorded.
    pub fn record_flush(
        &mut self,
        store: &store::Shard,
        hasher: &Hasher,
        db: Option<Db>,
        actor: Actor,
        ledger: &Ledger,
    ) {
        let flushed = || store.databases().filter(|(other, _)| db.is_none_or(|db| db == *other));
        if ledger.is_loading
            || flushed().map(|(_, census)| census.keys).sum::<usize>() > Fate::Flushed.capacity(ledger.budget) / 4 * 3
        {
            return self.record_break(db, actor, ledger.now);
        }
        for (db, _) in flushed() {
            let mut from = Some(store::Position(0));
            while let Some(position) = from {
                from = store.scan(db, position, |entry| {
                    let fate = if entry.is_dead(ledger.now) { Fate::Expired } else { Fate::Flushed };
                    self.record(fate, db, hasher.key(entry.key()).hash, actor, ledger);
                });
            }
        }
    }

    pub fn record_break(&mut self, db: Option<Db>, actor: Actor, now: UnixMillis) {
        self.breaks.retain(|earlier| db.is_some() && earlier.db != db);
        if self.breaks.len() == MAX_BREAKS {
            self.forgotten = self.breaks.pop_front().expect("it is full").stamp;
        }
        self.latest = self.latest.next(now, actor.detail);
        self.breaks.push_back(Break { db, stamp: self.latest, client: actor.client });
    }

    /// For a key that is not there.
    pub fn judge(&self, db: Db, hash: Hash) -> Verdict {
        let key = fingerprint(db, hash);
        let last_in = |fate: Fate| {
            let ring = &self.rings[fate as usize];
            let at = ring.records.iter().rposition(|record| record.key == key)?;
            Some((ring.records[at].stamp, fate, ring.clients.get(at).copied().unwrap_or(0)))
        };
        let last_break = self.breaks.iter().rfind(|it| it.db.is_none_or(|broken| broken == db));
        let horizon = last_break.map_or(self.forgotten, |it| it.stamp);
        let found = Fate::ALL.into_iter().filter_map(last_in).filter(|it| it.0 > horizon).max_by_key(|it| it.0);
        Verdict {
            fate: found.map(|(stamp, fate, client)| (fate, stamp.moment(client))),
            unrecorded: last_break.filter(|_| found.is_none()).map(|it| it.stamp.moment(it.client)),
            reach: self.rings.each_ref().map(|ring| ring.dropped.max(horizon).moment(0).at),
        }
    }
}

/// A policy, and the pattern of the rule whose quota it was applied to.
type Grounds = (EvictionPolicy, Option<Box<[u8]>>);

/// What the numbers in actors stand for.
#[derive(Default)]
pub(crate) struct Culprits {
    grounds: Vec<Grounds>,
    departed: VecDeque<Arc<Caller>>,
}

impl Culprits {
    /// Past some hundreds of rules, new ones go unnamed.
    pub fn number_of(&mut self, policy: EvictionPolicy, rule: Option<&[u8]>) -> u16 {
        match self.grounds.iter().position(|grounds| (grounds.0, grounds.1.as_deref()) == (policy, rule)) {
            Some(number) => number as u16,
            None if rule.is_some() && self.grounds.len() >= MAX_GROUNDS => self.number_of(policy, None),
            None => {
                self.grounds.push((policy, rule.map(Box::from)));
                self.grounds.len() as u16 - 1
            }
        }
    }

    pub fn grounds(&self, number: u16) -> &Grounds {
        &self.grounds[usize::from(number)]
    }

    pub fn note_departure(&mut self, caller: Arc<Caller>) {
        self.departed.truncate(MAX_DEPARTED - 1);
        self.departed.push_front(caller);
    }

    pub fn departed(&self, id: u64) -> Option<Arc<Caller>> {
        self.departed.iter().find(|caller| caller.id == id).cloned()
    }
}
