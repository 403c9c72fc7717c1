//! Finding the largest keys. The shards' rolls nearly always settle that. One that cannot is read through, in steps.

use std::cmp::Reverse;

use store::{Db, Entry, Hash, Measure, Pass, Position, UnixMillis};

use super::Viewer;
use crate::commands::type_name;
use crate::context::Step;
use crate::keyspace::Keyspace;

/// Of a longer name, only the start is given.
const MAX_NAME: usize = 4096;
/// Buckets that one step reads.
const BUCKETS: usize = 64;

pub(crate) struct BigKey {
    pub db: Db,
    pub name: Box<[u8]>,
    pub kind: &'static str,
    pub size: usize,
    hash: Hash,
}

pub(crate) struct Largest {
    /// The largest first. They are final once [`Self::step`] has said `Done`.
    pub found: Vec<BigKey>,
    measure: Measure,
    count: usize,
    viewer: Viewer,
    /// For each shard that has been asked, a size above which all its keys have been seen.
    floors: Vec<usize>,
    reading: Option<(usize, Pass, Db, Position)>,
}

impl Largest {
    pub fn new(measure: Measure, count: usize, viewer: Viewer) -> Largest {
        Largest { found: Vec::new(), measure, count, viewer, floors: Vec::new(), reading: None }
    }

    /// The size that a key must pass.
    fn bar(&self) -> usize {
        self.found.get(self.count - 1).map_or(0, |key| key.size)
    }

    fn offer(&mut self, db: Db, hash: Hash, entry: Entry<'_>, now: UnixMillis) {
        let (size, name) = (self.measure.of(entry), entry.key());
        if size > self.bar() && !entry.is_dead(now) && self.viewer.sees_key(name) {
            self.found.retain(|key| (key.db, key.hash) != (db, hash));
            let key = BigKey { db, name: name[..name.len().min(MAX_NAME)].into(), kind: type_name(entry), size, hash };
            self.found.insert(self.found.partition_point(|other| other.size >= size), key);
            self.found.truncate(self.count);
        }
    }

    pub fn step(&mut self, keys: &mut Keyspace) -> Step {
        let (now, measure, bar) = (keys.now, self.measure, self.bar());
        let visited = if self.floors.len() < keys.shard_count() {
            keys.visit(self.floors.len(), |shard, _| {
                let floor = shard.store().largest(measure, |db, hash, entry| self.offer(db, hash, entry, now));
                self.floors.push(floor);
            })
        } else {
            self.reading.take_if(|(shard, ..)| self.floors[*shard] <= bar);
            let in_doubt = (0..self.floors.len()).filter(|&shard| self.floors[shard] > bar);
            let next = self.reading.map(|(shard, ..)| shard).or(in_doubt.min_by_key(|&it| Reverse(self.floors[it])));
            let Some(shard) = next else { return Step::Done };
            let hasher = &keys.engine.hasher;
            keys.with_rolls(shard, |store| self.read_on(shard, store, hasher, now))
        };
        visited.map_or(Step::Blocked, |()| Step::More)
    }

    fn read_on(&mut self, shard: usize, store: &mut store::Shard, hasher: &store::Hasher, now: UnixMillis) {
        let begin = || (shard, store.begin_pass(self.measure), 0, Position(0));
        let (_, pass, mut db, mut from) = self.reading.take().unwrap_or_else(begin);
        let mut passed = Vec::new();
        let is_over = (0..BUCKETS).any(|_| {
            let next = store.scan(db, from, |entry| {
                let hash = hasher.key(entry.key()).hash;
                passed.push((hash, self.measure.of(entry)));
                self.offer(db, hash, entry, now);
            });
            let next_db = || store.databases().find(|(other, _)| *other > db).map(|(db, _)| (db, Position(0)));
            next.map(|next| (db, next)).or_else(next_db).map(|next| (db, from) = next).is_none()
        });
        passed.into_iter().for_each(|(hash, size)| store.pass_by(pass, hash, size));
        if is_over {
            store.end_pass(pass);
            self.floors[shard] = 0;
        } else {
            self.reading = Some((shard, pass, db, from));
        }
    }

    pub fn memory(&self) -> usize {
        self.found.iter().map(|key| size_of::<BigKey>() + key.name.len()).sum()
    }
}
