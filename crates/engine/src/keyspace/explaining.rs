//! What diagnostics need of a shard's insides.

use store::UnixMillis;

use super::Keyspace;
use crate::diagnostics::Verdict;

impl Keyspace {
    /// For a key whose shard is locked. With the verdict comes its deadline, if it is dead and not yet removed.
    pub fn investigate(&self, name: &[u8]) -> (Verdict, Option<UnixMillis>) {
        let key = self.engine.hasher.key(name);
        let shard = self.held.get(key.hash.shard(self.shard_count()));
        let deadline = shard.store.find(self.db, key).and_then(|place| shard.store.entry(place).deadline());
        (shard.fates.judge(self.db, key.hash), deadline.filter(|&deadline| deadline < self.horizon))
    }

    /// Lends a shard's store for a pass over its largest keys, which changes no key. `None` means that it is busy.
    pub fn with_rolls<T>(&mut self, number: usize, work: impl FnOnce(&mut store::Shard) -> T) -> Option<T> {
        self.visit(number, |shard, _| work(&mut shard.store))
    }
}
