//! Beginning a snapshot, and the workers' walk that feeds it.

use std::collections::BTreeMap;

use store::{Census, Db};

use super::Keyspace;
use super::standing::DAWN;
use crate::context::Step;
use crate::locks::ShardSet;
use crate::snapshot::Snapshot;

impl Keyspace {
    /// No shard may be locked. The token is taken too, since it guards the functions. `at_instant` is called once all
    /// is held, and may still call the snapshot off. `None` means that it is worth trying again.
    pub fn begin_snapshot<T>(
        &mut self,
        keeps_dead: bool,
        at_instant: impl FnOnce(&Keyspace) -> Option<T>,
    ) -> Option<(Snapshot, T)> {
        let count = self.shard_count();
        let is_held = self.keep_token() && self.lock_shards(|| ShardSet::all(count));
        let noted = (is_held && !self.engine.snapshots.is_underway()).then(|| at_instant(self)).flatten();
        let begun = noted.map(|noted| (self.begin_pass(keeps_dead), noted));
        self.held.release();
        self.drop_token();
        begun.inspect(|_| self.engine.host.wake_workers())
    }

    fn begin_pass(&mut self, keeps_dead: bool) -> Snapshot {
        let mut snapshot = Snapshot::begin(self.engine, &self.limits, self.now);
        let mut databases = BTreeMap::<Db, Census>::new();
        for number in 0..self.shard_count() {
            let store = &mut self.held.get_mut(number).store;
            store.databases().for_each(|(db, census)| *databases.entry(db).or_default() += census);
            store.begin_saving(snapshot.sink(if keeps_dead { DAWN } else { self.now }));
        }
        snapshot.databases = databases.into_iter().collect();
        snapshot.libraries = self.engine.scripts.library_sources();
        snapshot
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
