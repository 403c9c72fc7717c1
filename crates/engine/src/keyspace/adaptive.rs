//! A worker's part in the adaptive policies: it renews its forecast as it evicts, and leaves ghosts of its victims.

use store::{Entry, Forecast, Hash, Place, Recency, Stamp, WATCHFUL_SHARDS};

use super::Keyspace;

/// What a key takes beyond its entry, about.
pub(crate) const TABLE_BYTES_PER_KEY: usize = 8;
/// The workers together renew their forecasts this often while the keys are replaced once.
const FORECASTS_PER_TURNOVER: usize = 4;
/// A forecast costs as much as some dozens of evictions, so it lasts for at least this many.
const MIN_EVICTIONS: usize = 512;

#[derive(Default)]
pub(super) struct Learner {
    /// Present only under an adaptive policy.
    forecast: Option<Box<Forecast>>,
    evictions_left: usize,
    keys_per_shard: usize,
}

impl Learner {
    /// The greater this is, the sooner the key should go.
    #[inline(always)]
    pub fn coldness(&self, recency: Recency, entry: Entry<'_>) -> u64 {
        match &self.forecast {
            Some(forecast) => forecast.coldness(recency, entry.stamp(), entry.memory() + TABLE_BYTES_PER_KEY),
            None => recency.coldness(entry.stamp()),
        }
    }

    #[inline]
    pub fn is_hopeless(&self) -> bool {
        self.forecast.as_ref().is_some_and(|forecast| forecast.is_hopeless)
    }
}

impl Keyspace {
    /// Gives a new key the habit of its ghost, if it has one.
    #[inline(never)]
    pub(super) fn recall(&mut self, shard: usize, place: Place, hash: Hash) {
        self.held.get_mut(shard).store.recall(place, hash, self.recency, &mut self.random);
    }

    /// Follows the eviction of a key, whose shard is still held.
    #[inline(never)]
    pub(super) fn leave_ghost(&mut self, shard: usize, hash: Hash, stamp: Stamp) {
        let learner = &mut self.learner;
        learner.evictions_left = learner.evictions_left.saturating_sub(1);
        let is_watchful = !learner.is_hopeless() || shard.is_multiple_of(WATCHFUL_SHARDS);
        let keys = if is_watchful { learner.keys_per_shard } else { 0 };
        if let Some(lost) = self.held.get_mut(shard).store.add_ghost(hash, stamp, keys, &mut self.random) {
            self.recency.note_loss(|| lost);
        }
    }

    /// Keys are spread evenly, so the shards that are free speak for those that are busy. `None` if all are busy.
    pub fn estimate_keys(&self) -> Option<usize> {
        let counts =
            (0..self.shard_count()).filter_map(|number| self.held.glance(number, |shard| shard.store.key_count()));
        let (shards, keys) = counts.fold((0, 0), |(shards, keys), count| (shards + 1, keys + count));
        usize::checked_div(keys * self.shard_count(), shards)
    }

    /// Renews the forecast if that is due.
    pub(super) fn learn(&mut self) {
        if !self.recency.is_adaptive() {
            self.learner = Learner::default();
        }
        if !self.recency.is_adaptive() || self.learner.evictions_left > 0 {
            return;
        }
        let keys_per_shard = self.estimate_keys().map_or(self.learner.keys_per_shard, |keys| keys / self.shard_count());
        let keys = keys_per_shard * self.shard_count();
        self.learner = Learner {
            forecast: Some(Box::new(self.engine.clock.forecast(keys))),
            evictions_left: (keys / FORECASTS_PER_TURNOVER / self.settings.threads).max(MIN_EVICTIONS),
            keys_per_shard,
        };
    }
}
