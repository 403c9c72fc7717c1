//! Beginning a snapshot, and the workers' walk that feeds it.

use std::collections::BTreeMap;

use store::{Census, Db};

use super::Keyspace;
use crate::context::Step;
use crate::locks::ShardSet;
use crate::snapshot::{NotBegun, Snapshot};

impl Keyspace {
    /// No shard may be locked. The token is taken too, since it guards the functions.
    pub fn begin_snapshot(&mut self) -> Result<Snapshot, NotBegun> {
        let count = self.shard_count();
        let begun = if self.keep_token() && self.lock_shards(|| ShardSet::all(count)) {
            self.begin_pass().ok_or(NotBegun::Underway)
        } else {
            Err(NotBegun::Busy)
        };
        self.held.release();
        self.drop_token();
        begun.inspect(|_| self.engine.host.wake_workers())
    }

    fn begin_pass(&mut self) -> Option<Snapshot> {
        if self.engine.snapshots.is_underway() {
            return None;
        }
        let mut snapshot = Snapshot::begin(self.engine, &self.limits, self.now);
        let mut databases = BTreeMap::<Db, Census>::new();
        for number in 0..self.shard_count() {
            let store = &mut self.held.get_mut(number).store;
            store.databases().for_each(|(db, census)| *databases.entry(db).or_default() += census);
            store.begin_saving(snapshot.sink());
        }
        snapshot.databases = databases.into_iter().collect();
        snapshot.libraries = self.engine.scripts.library_sources();
        Some(snapshot)
    }

    /// Saves some of the keys that no writer has met.
    pub fn feed_snapshot(&mut self) -> Step {
        let mut is_full = false;
        let step = self.round(|shard, _| {
            is_full = is_full || shard.store.is_sink_full();
            let has_work = !is_full && shard.store.is_saving();
            if has_work {
                shard.store.save_some();
            }
            has_work
        });
        if is_full { Step::Blocked } else { step }
    }
}
