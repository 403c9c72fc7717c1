//! `WATCH`: who is to be told when a key changes.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use store::Db;

use super::Keyspace;

/// One connection's watches.
#[derive(Default)]
pub(crate) struct Watches {
    /// Set, under a watched key's lock, when that key changes.
    broken: Arc<AtomicBool>,
    keys: Vec<(Db, Arc<[u8]>)>,
    memory: usize,
}

impl Watches {
    pub fn keys(&self) -> impl ExactSizeIterator<Item = &[u8]> {
        self.keys.iter().map(|(_, key)| &**key)
    }

    pub fn is_broken(&self) -> bool {
        self.broken.load(Relaxed)
    }

    /// What [`Self::is_broken`] reads, for other workers to see.
    pub fn flag(&self) -> &Arc<AtomicBool> {
        &self.broken
    }

    pub fn memory_for(name: &[u8]) -> usize {
        name.len() + size_of::<((Db, Arc<[u8]>), (Arc<[u8]>, Vec<Watcher>), Watcher)>()
    }

    pub fn memory(&self) -> usize {
        self.memory
    }
}

type Watcher = (Db, Arc<AtomicBool>);

/// One shard's watched keys.
#[derive(Default)]
pub(super) struct Watchers(HashMap<Arc<[u8]>, Vec<Watcher>>);

impl Watchers {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn touch(&self, db: Db, key: &[u8]) {
        let watchers = self.0.get(key).into_iter().flatten();
        watchers.filter(|(watched, _)| *watched == db).for_each(|(_, broken)| broken.store(true, Relaxed));
    }

    pub fn touch_where(&self, changes: impl Fn(Db, &[u8]) -> bool) {
        for (key, watchers) in &self.0 {
            watchers.iter().filter(|(db, _)| changes(*db, key)).for_each(|(_, broken)| broken.store(true, Relaxed));
        }
    }
}

impl Keyspace {
    pub fn watch(&mut self, watches: &mut Watches, name: &[u8]) {
        // A key that is dead already must not break the watch when it is removed.
        self.slot(name);
        let (db, number) = (self.db, self.shard_of(name));
        let shard = self.held.get_mut(number);
        let key = shard.audience.watchers.0.get_key_value(name).map_or_else(|| name.into(), |(key, _)| key.clone());
        let watchers = shard.audience.watchers.0.entry(key.clone()).or_default();
        if !watchers.iter().any(|(watched, broken)| *watched == db && Arc::ptr_eq(broken, &watches.broken)) {
            watchers.push((db, watches.broken.clone()));
            watches.keys.push((db, key));
            watches.memory += Watches::memory_for(name);
        }
        shard.audience.is_present = true;
    }

    /// Whether a watched key has changed or run out. Their shards must be locked.
    pub fn is_broken(&mut self, watches: &Watches) -> bool {
        for (db, key) in &watches.keys {
            self.slot_in(*db, key);
        }
        watches.is_broken()
    }

    /// Ends the watches. Those in busy shards are left for [`Self::forget_watches`].
    pub fn unwatch(&mut self, watches: Watches) {
        self.unwatched.push(watches);
        self.forget_watches();
    }

    /// False means that some are left.
    pub fn forget_watches(&mut self) -> bool {
        while let Some(mut watches) = self.unwatched.pop() {
            while let Some((db, key)) = watches.keys.last() {
                let forgotten = self.visit(self.shard_of(key), |shard, _| {
                    let watchers = shard.audience.watchers.0.get_mut(key).expect("the key is watched");
                    watchers.retain(|(watched, broken)| watched != db || !Arc::ptr_eq(broken, &watches.broken));
                    if watchers.is_empty() {
                        shard.audience.watchers.0.remove(key);
                    }
                    if shard.audience.watchers.is_empty() {
                        shard.audience.watchers.0.shrink_to(16);
                        shard.audience.review();
                    }
                });
                if forgotten.is_none() {
                    self.unwatched.push(watches);
                    return false;
                }
                watches.keys.pop();
            }
        }
        true
    }
}
