//! Putting keys from a file into the keyspace. That is no change to the data: it has no effects, is not announced, and
//! does not answer to `maxmemory`.

use arrayvec::ArrayVec;
use pages::Address;
use rdb::KeyUsage;
use store::{Db, Guess, Key, Lease, Lifetime, Record, UnixMillis, Value};

use super::Keyspace;
use super::slot::MAX_LEASE_VALUE;
use crate::commands::dump::file_version_of;

/// How many keys' buckets are fetched together.
const FETCHED: usize = 32;

/// A key from a file.
#[derive(Clone, Copy)]
pub(crate) struct Arrival<'a> {
    pub key: Key<'a>,
    pub value: Value<'a>,
    /// Its database must exist.
    pub record: &'a rdb::Record,
}

/// Fetches what adding these keys will read: their buckets, and then what those lead to.
fn fetch(store: &store::Shard, arrivals: &ArrayVec<Arrival<'_>, FETCHED>) {
    let keys = arrivals.iter().map(|arrival| (arrival.record.db as Db, arrival.key.hash));
    let mut addresses: ArrayVec<Address, FETCHED> =
        keys.clone().map(|(db, hash)| store.bucket_address(db, hash).unwrap_or_default()).collect();
    addresses.iter().for_each(|bucket| bucket.prefetch());
    addresses.iter().for_each(|bucket| bucket.prefetch_further());
    keys.zip(&mut addresses).for_each(|((db, hash), address)| store.guess(db, hash, &mut Guess::default(), address));
    addresses.iter().for_each(|address| address.prefetch());
}

impl Keyspace {
    /// What a load may still add, by the process bound alone.
    pub fn room_to_load(&self) -> i64 {
        self.limits.loadable - self.data()
    }

    /// Locks one of these shards, and waits only if all are busy. `None` means that the wait was in vain.
    pub fn lock_any(&mut self, mut numbers: impl Iterator<Item = usize> + Clone) -> Option<usize> {
        let free = numbers.clone().find(|&number| {
            self.held.hold_if_free(number);
            self.held.get_if_held(number).is_some()
        });
        free.or_else(|| numbers.next().filter(|&number| self.held.lock_one(|| number)))
    }

    /// Adds keys to their shard, which is locked. It stops at one that is there already, and returns that.
    pub fn load<'a>(&mut self, shard: usize, mut arrivals: impl Iterator<Item = Arrival<'a>>) -> Option<Arrival<'a>> {
        loop {
            let some: ArrayVec<_, FETCHED> = arrivals.by_ref().take(FETCHED).collect();
            fetch(&self.held.get(shard).store, &some);
            let duplicate = some.iter().find(|arrival| !self.load_one(shard, arrival));
            self.books.settle(shard, self.held.get_mut(shard));
            if duplicate.is_some() || !some.is_full() {
                return duplicate.copied();
            }
        }
    }

    #[inline(always)]
    fn load_one(&mut self, shard: usize, &Arrival { key, value, record }: &Arrival<'_>) -> bool {
        let (db, deadline) = (record.db as Db, record.deadline.map(UnixMillis));
        let lease = match (value, deadline) {
            _ if record.is_blessed => Lease::Blessed,
            (Value::String(text), Some(deadline)) if record.is_lease && text.len() <= MAX_LEASE_VALUE => {
                self.books.settle(shard, self.held.get_mut(shard));
                self.admit_lease(deadline, key.bytes.len() + text.len())
            }
            _ => Lease::None,
        };
        let stamp = match record.usage {
            KeyUsage::Unknown => self.recency.fresh(),
            KeyUsage::IdleSeconds(seconds) => self.idle_stamp(seconds.min(u32::MAX.into()) as i64),
            KeyUsage::Frequency(count) => self.recency.with_count(count),
        };
        if self.held.get(shard).store.find(db, key).is_some() {
            return false;
        }
        let record = Record { value, lifetime: Lifetime { deadline, lease }, stamp, edited: false };
        let old = self.held.get_mut(shard).weigh(None, &mut self.books);
        let insert = |keys: &mut Keyspace, value: Value<'_>| {
            keys.held.get_mut(shard).store.insert(db, key, &Record { value, ..record })
        };
        let place = match value {
            Value::String(text) if self.compresses(key.bytes, text.len()) => self.with_compressed(&text, insert),
            _ => insert(self, value),
        };
        let shard = self.held.get_mut(shard);
        if let Value::Collection(contents) = value {
            self.engine.note_format(file_version_of(contents));
            contents.due().into_iter().for_each(|due| shard.store.remind(place, UnixMillis(due)));
        }
        if let Some(old) = old {
            shard.reweigh(db, key, old, Some(place), &mut self.books);
        }
        true
    }
}
