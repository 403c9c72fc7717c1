//! The keys that a batch of commands is about to use, hashed once and fetched into the processor's cache together.

use std::ops::Range;

use arrayvec::ArrayVec;
use collections::{Contents, Probe, Spot, Target};
use pages::Address;
use store::{Db, Guess, Hash};

use super::Keyspace;
use crate::locks::ShardSet;

/// Entries up to this size are fetched whole with their heads.
const HEAD: usize = 64;
/// Past this much of a value, the processor has noticed that it is being read in order.
const MAX_BODY: usize = 2048;

/// So many paged collections in a shard are taken not to stay in the cache.
const MANY_TREES: usize = 128;

/// The most that is looked for in collections ahead of a batch.
const MAX_TARGETS: usize = 128;

/// What commands will look for, each with the number of its key.
pub(crate) type Targets<'a> = ArrayVec<(u32, Target<'a>), MAX_TARGETS>;

#[derive(Clone, Copy, Default)]
pub(super) struct Expected {
    /// The address and length of the key's name, by which it is recognised.
    name_address: usize,
    name_len: u32,
    pub shard: u8,
    pub hash: Hash,
    pub guess: Guess,
    /// Of its bucket, and later of its entry.
    address: Address,
    db: Db,
}

#[derive(Default)]
pub(super) struct Lookahead {
    keys: Vec<Expected>,
    /// Those of the running command that it has not looked up yet.
    next: Range<usize>,
    /// How much of each entry to fetch just before its command runs, if that is more than its head.
    body: usize,
    /// For each key, where its first target probably is. It is empty if none was looked for.
    hints: Vec<Spot>,
    /// Whether many keys of the last batch were missing. The search for such a key goes on through more buckets.
    expects_misses: bool,
    /// Whether, to judge by one shard at the last batch, there are too many paged collections to stay in the cache.
    has_many_trees: bool,
}

impl Lookahead {
    /// What is known of a key, if it is the next that the running command was expected to look up.
    #[inline(always)]
    pub fn peek(&self, name: &[u8]) -> Option<&Expected> {
        let expected = self.keys[..self.next.end].get(self.next.start)?;
        ((expected.name_address, expected.name_len as usize) == (name.as_ptr().addr(), name.len())).then_some(expected)
    }

    /// The same, and goes on to the key after it.
    #[inline(always)]
    pub fn take(&mut self, name: &[u8]) -> Option<&Expected> {
        self.peek(name)?;
        self.next.start += 1;
        if self.body > 0 {
            self.fetch_body(self.next.start + 1);
        }
        self.keys.get(self.next.start - 1)
    }

    /// For the next key that the running command was expected to look up.
    #[inline(always)]
    pub fn hint(&self) -> Spot {
        self.hints.get(self.next.start).copied().unwrap_or_default()
    }

    #[inline(never)]
    fn fetch_body(&self, number: usize) {
        if let Some(key) = self.keys.get(number).filter(|key| key.guess.is_found()) {
            key.address.prefetch_rest(self.body);
        }
    }

    #[inline(always)]
    pub fn end_command(&mut self) {
        self.next.end = 0;
    }

    /// A prefetch holds up the instructions behind it until its address is translated. So the addresses are worked
    /// out first and fetched in a bare loop, where many translations go on at once.
    #[inline(always)]
    fn fetch(&self) {
        self.keys.iter().for_each(|key| key.address.prefetch());
    }
}

impl Keyspace {
    /// Announces a key. Its name must stay where it is until [`Self::forget_expected`].
    #[inline(always)]
    pub fn expect(&mut self, db: Db, name: &[u8]) {
        let hash = self.engine.hasher.key(name).hash;
        let shard = hash.shard(self.shard_count());
        self.lookahead.keys.push(Expected {
            name_address: name.as_ptr().addr(),
            name_len: name.len() as u32,
            shard: shard as u8,
            hash,
            guess: Guess::default(),
            address: Address::default(),
            db,
        });
    }

    /// How many keys have been announced, which is the number that the next one gets.
    #[inline(always)]
    pub fn expected(&self) -> usize {
        self.lookahead.keys.len()
    }

    /// Fetches the announced keys' buckets, and then their entries.
    #[inline(never)]
    pub fn prefetch(&mut self) {
        for Expected { shard, db, hash, address, .. } in &mut self.lookahead.keys {
            if let Some(Some(bucket)) = self.held.glance(
                (*shard).into(),
                #[inline(always)]
                |shard| shard.store.bucket_address(*db, *hash),
            ) {
                *address = bucket;
            }
        }
        self.lookahead.fetch();
        if self.lookahead.expects_misses {
            self.lookahead.keys.iter().for_each(|key| key.address.prefetch_further());
        }
        let mut found = 0;
        for Expected { shard, db, hash, guess, address, .. } in &mut self.lookahead.keys {
            self.held.glance(
                (*shard).into(),
                #[inline(always)]
                |shard| shard.store.guess(*db, *hash, guess, address),
            );
            found += usize::from(guess.is_found());
        }
        self.lookahead.expects_misses = found < self.lookahead.keys.len() / 2;
        self.lookahead.fetch();
        let traits = |store: &store::Shard| (store.typical_entry_size(), store.paged_count());
        let first =
            self.lookahead.keys.first().and_then(|key| self.held.glance(key.shard.into(), |it| traits(&it.store)));
        let (size, trees) = first.unwrap_or_default();
        self.lookahead.body = if size > HEAD { size.min(MAX_BODY) } else { 0 };
        self.lookahead.has_many_trees = trees > MANY_TREES;
    }

    #[inline(always)]
    pub fn has_many_trees(&self) -> bool {
        self.lookahead.has_many_trees
    }

    /// After [`Self::prefetch`], goes down the trees of the keys' collections, all a level at a time.
    #[inline(never)]
    pub fn probe(&mut self, targets: &Targets<'_>) {
        let Lookahead { keys, hints, body, .. } = &mut self.lookahead;
        targets.iter().for_each(|&(number, _)| self.held.hold_if_free(keys[number as usize].shard.into()));
        let mut found = ArrayVec::<_, MAX_TARGETS>::new();
        for (number, target) in targets {
            let key = &keys[*number as usize];
            let entry = self.held.get_if_held(key.shard.into()).and_then(|shard| shard.store.guessed(&key.guess));
            if let Some(Contents::Paged(paged)) = entry.and_then(|entry| entry.collection()) {
                Address::of(paged).prefetch_span(size_of_val(paged));
                found.push((*number, paged, target));
            }
        }
        let mut probes = ArrayVec::<_, MAX_TARGETS>::new();
        found.retain(|(_, paged, target)| paged.probe(**target).map(|probe| probes.push(probe)).is_some());
        Probe::run_all(&mut probes);
        let mut further = ArrayVec::<_, MAX_TARGETS>::new();
        if !found.is_empty() {
            hints.resize(keys.len(), Spot::NOWHERE);
            *body = 0;
        }
        // Backwards, so that a key's first target is the last to leave a hint.
        for (&(number, paged, target), probe) in found.iter().zip(&probes).rev() {
            hints[number as usize] = probe.spot();
            if let Some(probe) = paged.probe_further(*target, probe.spot()) {
                further.push(probe);
            }
        }
        Probe::run_all(&mut further);
        drop((found, probes, further));
        self.held.release();
    }

    pub fn forget_expected(&mut self) {
        self.lookahead.hints.clear();
        self.lookahead.keys.clear();
    }

    /// Says which of the announced keys belong to the command that is about to run.
    #[inline(always)]
    pub fn begin_command(&mut self, keys: Range<usize>) {
        self.lookahead.next = keys;
    }

    /// Does as [`Self::lock_key`] for several.
    pub fn lock_keys(&mut self, numbers: Range<usize>) -> bool {
        let is_locked = self.held.lock_all(|| {
            let mut wanted = ShardSet::default();
            self.lookahead.keys[numbers].iter().for_each(|key| wanted.insert(key.shard.into()));
            wanted
        });
        self.keep_pace(is_locked)
    }

    /// Locks the shard of an announced key. False means that it is busy.
    #[inline(always)]
    pub fn lock_key(&mut self, number: usize) -> bool {
        let is_locked = self.held.lock_one(|| self.lookahead.keys[number].shard.into());
        self.keep_pace(is_locked)
    }
}
