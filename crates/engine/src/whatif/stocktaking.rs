//! Counting the sampled keys that the real cache holds. They come first in each table, so the rest are not looked at.

use store::shadow::{Holdings, Rate};
use store::{Db, Entry, Hasher, Position, Shard};

use crate::context::Step;
use crate::keyspace::{Keyspace, TABLE_BYTES_PER_KEY};

pub(super) struct Stocktaking {
    holdings: Holdings,
    shard: usize,
    db: Db,
    from: Position,
}

impl Stocktaking {
    pub fn new(bytes: u64) -> Stocktaking {
        Stocktaking { holdings: Holdings { bytes, ..Holdings::default() }, shard: 0, db: 0, from: Position(0) }
    }

    /// Counts a few more keys. An error says whether another step can follow at once.
    pub fn step(&mut self, keys: &mut Keyspace, rate: Rate) -> Result<Holdings, Step> {
        if self.shard == keys.shard_count() {
            return Ok(self.holdings);
        }
        let hasher = &keys.engine.hasher;
        Err(keys
            .visit(self.shard, |shard, _| self.count(shard.store(), hasher, rate))
            .map_or(Step::Blocked, |()| Step::More))
    }

    fn count(&mut self, shard: &Shard, hasher: &Hasher, rate: Rate) {
        // Where every key is sampled there is nothing to learn, however many there are.
        let next_db = shard.databases().map(|(db, _)| db).find(|&db| db >= self.db && rate < Rate::ALL);
        if let Some(db) = next_db {
            let sampled = &mut self.holdings.sampled_keys;
            let count = |entry: Entry<'_>| *sampled += u64::from(hasher.key(entry.key()).hash.position() < rate.end());
            let next = shard.scan(db, self.from, count).filter(|&next| next < rate.end());
            if let Some(cursor) = next.map(|next| (db, next)).or(db.checked_add(1).map(|db| (db, Position(0)))) {
                (self.db, self.from) = cursor;
                return;
            }
        }
        self.holdings.keys += shard.key_count() as u64;
        self.holdings.overhead += shard.table_bytes() as i64 - (shard.key_count() * TABLE_BYTES_PER_KEY) as i64;
        (self.shard, self.db, self.from) = (self.shard + 1, 0, Position(0));
    }
}
