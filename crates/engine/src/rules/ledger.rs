//! What one shard holds of each rule's keys.
//!
//! A new ledger counts the shard's keys in the order of their hashes. Meanwhile it takes note only of changes to those
//! that it has passed.

use std::collections::BTreeSet;
use std::ops::Bound::{Excluded, Unbounded};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use pages::Address;
use store::{Db, Entry, Hash, Key, Lease, Lifetime, Place, Position, Sample, Usage};

use super::{Group, Matcher, Number, Rules};
use crate::engine::Engine;

/// About how many keys one step counts.
const COUNTED: usize = 512;
/// A group with less than one part in so many of a shard's keys is indexed there, since a sweep would meet too few.
const SPARSE: usize = 16;
/// What an index takes for each key.
const INDEX_BYTES: usize = 28;
/// The most keys that one sweep looks at.
const MAX_SWEPT: usize = 1024;

/// What a ledger needs to know of an entry.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct Weight {
    bytes: usize,
    is_timed: bool,
    /// It is neither a lease nor blessed.
    is_ordinary: bool,
}

impl Weight {
    #[inline]
    pub fn of(entry: Entry<'_>) -> Weight {
        let Lifetime { deadline, lease } = entry.lifetime();
        Weight { bytes: entry.footprint(), is_timed: deadline.is_some(), is_ordinary: lease == Lease::None }
    }

    pub fn ordinary(self) -> Weight {
        Weight { is_ordinary: true, ..self }
    }
}

#[derive(Clone, Copy, Default)]
pub(crate) struct Count {
    pub keys: i64,
    pub bytes: i64,
}

/// The keys of a group that may be evicted, as far as they have been met.
#[derive(Default)]
struct Index {
    keys: BTreeSet<(Db, Hash)>,
    hand: (Db, Hash),
    /// Past this many it is given up.
    most: usize,
}

#[derive(Default)]
struct Members {
    bytes: i64,
    evictable: Count,
    /// What has been added to the quota's bytes, and to its fixed ones.
    published: [i64; 2],
    index: Option<Box<Index>>,
}

pub(crate) struct Ledger {
    engine: &'static Engine,
    pub rules: Arc<Rules>,
    /// By rule.
    matched: Vec<Count>,
    /// By rule, and last those of no quota.
    groups: Vec<Members>,
    /// The first position that has not been counted.
    uncounted: Option<Position>,
    /// The memory of the indexes, as the data account has it.
    booked: i64,
    indexed: usize,
}

impl Drop for Ledger {
    fn drop(&mut self) {
        self.engine.accounts.add(Usage { data: -self.booked, ..Usage::default() });
        for (rule, members) in self.rules.all.iter().zip(&self.groups) {
            rule.usage.0.bytes.fetch_sub(members.published[0], Relaxed);
            rule.usage.0.fixed.fetch_sub(members.published[1], Relaxed);
        }
    }
}

impl Ledger {
    /// `None` if there are no rules.
    pub fn new(engine: &'static Engine, rules: &Arc<Rules>, store: &store::Shard) -> Option<Box<Ledger>> {
        let count = Some(rules.all.len()).filter(|&count| count > 0)?;
        Some(Box::new(Ledger {
            engine,
            rules: rules.clone(),
            matched: vec![Count::default(); count],
            groups: (0..=count).map(|_| Members::default()).collect(),
            uncounted: store.databases().next().map(|_| Position(0)),
            booked: 0,
            indexed: 0,
        }))
    }

    pub fn is_complete(&self) -> bool {
        self.uncounted.is_none()
    }

    /// The keys that a rule matches, and the bytes that count against its quota.
    pub fn of_rule(&self, number: usize) -> (Count, i64) {
        (self.matched[number], self.groups[number].bytes)
    }

    fn place_of(&self, group: Group) -> usize {
        group.map_or(self.groups.len() - 1, usize::from)
    }

    pub fn evictable(&self, group: Group) -> Count {
        self.groups[self.place_of(group)].evictable
    }

    /// Follows any change to a key. The matcher must have the same rules.
    #[inline]
    pub fn note(&mut self, matcher: &mut Matcher, db: Db, key: Key<'_>, old: Option<Weight>, new: Option<Weight>) {
        if self.uncounted.is_none_or(|first| key.hash.position() < first) {
            self.book(matcher, db, key, old, new);
        }
    }

    fn book(&mut self, matcher: &mut Matcher, db: Db, key: Key<'_>, old: Option<Weight>, new: Option<Weight>) {
        let (rules, terms) = matcher.judge(key.bytes);
        let change = |old: Option<Weight>, new: Option<Weight>| {
            let bytes = |weight: Option<Weight>| weight.map_or(0, |weight| weight.bytes as i64);
            Count { keys: i64::from(new.is_some()) - i64::from(old.is_some()), bytes: bytes(new) - bytes(old) }
        };
        let may_go = |weight: Option<Weight>| {
            weight.filter(|weight| !terms.protects && weight.is_ordinary && rules.reaches(weight.is_timed))
        };
        let (all, evictable) = (change(old, new), change(may_go(old), may_go(new)));
        terms.rules.iter().for_each(|&number| self.matched[usize::from(number)] += all);
        let place = self.place_of(terms.quota);
        let members = &mut self.groups[place];
        members.bytes += all.bytes;
        members.evictable += evictable;
        if members.index.is_some() && evictable.keys != 0 {
            self.change_index(place, |index| {
                if evictable.keys > 0 { index.insert((db, key.hash)) } else { index.remove(&(db, key.hash)) }
            });
        }
        if let Some(number) = terms.quota {
            self.publish(number);
        }
    }

    /// Keeps the quota's figures at or above the truth, by no more than one part in 64 of it over all shards.
    #[inline]
    fn publish(&mut self, number: Number) {
        let (rule, members) = (self.rules.rule(number), &mut self.groups[usize::from(number)]);
        let step = (rule.quota.unwrap_or(0) >> (7 + self.engine.shards.len().ilog2())).min(16 * 1024);
        let figures =
            [(&rule.usage.0.bytes, members.bytes), (&rule.usage.0.fixed, members.bytes - members.evictable.bytes)];
        for ((shared, bytes), published) in figures.into_iter().zip(&mut members.published) {
            if !(bytes..=bytes + 2 * step).contains(published) {
                let rounded = if bytes == 0 { 0 } else { bytes + step };
                shared.fetch_add(rounded - std::mem::replace(published, rounded), Relaxed);
            }
        }
    }

    fn change_index(&mut self, place: usize, change: impl FnOnce(&mut BTreeSet<(Db, Hash)>) -> bool) {
        let slot = &mut self.groups[place].index;
        let Some(index) = slot else { return };
        self.indexed -= index.keys.len();
        change(&mut index.keys);
        slot.take_if(|index| index.keys.len() > index.most);
        self.indexed += slot.as_ref().map_or(0, |index| index.keys.len());
        let unbooked = (self.indexed * INDEX_BYTES) as i64 - self.booked;
        if unbooked.abs() > 1024 {
            self.booked += unbooked;
            self.engine.accounts.add(Usage { data: unbooked, ..Usage::default() });
        }
    }

    /// Counts some more keys. False means that all had been.
    pub fn count_some(&mut self, matcher: &mut Matcher, store: &store::Shard) -> bool {
        let Some(first) = self.uncounted else { return false };
        let span = (1 << Position::BITS) / (store.key_count() / COUNTED + 1) as u64;
        self.uncounted = Some(Position(first.0 + span)).filter(|end| end.0 >> Position::BITS == 0);
        let end = self.uncounted;
        let is_within = |position| end.is_none_or(|end| position < end);
        for (db, _) in store.databases() {
            let mut from = Some(first);
            while let Some(position) = from.filter(|&position| is_within(position)) {
                from = store.scan(db, position, |entry| {
                    let key = self.engine.hasher.key(entry.key());
                    if is_within(key.hash.position()) {
                        self.book(matcher, db, key, None, Some(Weight::of(entry)));
                    }
                });
            }
        }
        true
    }

    /// Shows about `wanted` keys of a group that may be evicted. Returns whether the shard may have any.
    pub fn sample(
        &mut self,
        matcher: &mut Matcher,
        store: &mut store::Shard,
        (group, sample, wanted): (Group, Sample, usize),
        random: &mut fastrand::Rng,
        mut visit: impl FnMut(Place, Address),
    ) -> bool {
        // The rules may have changed since the group was chosen.
        if group.is_some_and(|number| usize::from(number) >= self.matched.len()) {
            return false;
        }
        let (place, total, is_complete) = (self.place_of(group), store.key_count(), self.is_complete());
        let members = &mut self.groups[place];
        let count = members.evictable.keys as usize;
        // Leases are no part of the count.
        if is_complete && count == 0 && !sample.leases_too {
            return false;
        }
        if is_complete && count * SPARSE < total {
            members.index.get_or_insert_default().most = 2 * total / SPARSE;
        }
        if let Some(index) = members.index.as_mut().filter(|index| index.keys.len() >= count && !sample.leases_too) {
            let onward = index.keys.range((Excluded(index.hand), Unbounded)).chain(&index.keys);
            for &(db, hash) in onward.take(wanted.min(count)) {
                index.hand = (db, hash);
                store.find_by_hash(db, hash).into_iter().for_each(|place| visit(place, store.entry(place).neighbour()));
            }
            return true;
        }
        let (mut swept, mut has_found) = (Vec::new(), false);
        let breadth = if is_complete { (wanted * total / count.max(1)).min(MAX_SWEPT) } else { 4 * wanted };
        let qualifying = store.sample(sample, breadth, random, |place, address| swept.push((place, address)));
        swept.iter().for_each(|(_, address)| address.prefetch_header());
        for (found, address) in swept {
            let key = store.entry(found).key();
            if matcher.terms(key).is_evictable_in(group) {
                if self.groups[place].index.is_some() && !sample.leases_too {
                    let key = (store.db_of(found), self.engine.hasher.key(key).hash);
                    self.change_index(place, |index| index.insert(key));
                }
                has_found = true;
                visit(found, address);
            }
        }
        self.count_some(matcher, store);
        has_found || qualifying > 0 && !sample.leases_too
    }
}

impl std::ops::AddAssign for Count {
    #[inline]
    fn add_assign(&mut self, other: Count) {
        (self.keys, self.bytes) = (self.keys + other.keys, self.bytes + other.bytes);
    }
}
