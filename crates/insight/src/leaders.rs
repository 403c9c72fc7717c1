//! The heaviest of an unbounded number of things.

use std::cmp::Reverse;
use std::hash::Hash;

use ahash::AHashMap;

/// Sums by key, for at most so many keys. When it is full the lighter half is forgotten, so a sum is never too high, and
/// is exact for a key that has stayed among the heavier half.
#[derive(Clone)]
pub struct Leaders<K, V> {
    sums: AHashMap<K, (u64, V)>,
    capacity: usize,
    has_forgotten: bool,
}

impl<K: Hash + Eq, V> Leaders<K, V> {
    pub fn new(capacity: usize) -> Self {
        Leaders { sums: AHashMap::new(), capacity: capacity.max(2), has_forgotten: false }
    }

    /// `describe` is called if the key is new.
    pub fn add(&mut self, key: K, amount: u64, describe: impl FnOnce() -> V) {
        if amount == 0 {
            return;
        }
        if self.sums.len() >= self.capacity && !self.sums.contains_key(&key) {
            let mut all: Vec<_> = self.sums.drain().collect();
            all.select_nth_unstable_by_key(self.capacity / 2, |(_, (sum, _))| Reverse(*sum));
            all.truncate(self.capacity / 2);
            self.sums.extend(all);
            self.has_forgotten = true;
        }
        self.sums.entry(key).or_insert_with(|| (0, describe())).0 += amount;
    }

    /// The heaviest first.
    pub fn ranked(&self) -> Vec<(&K, u64, &V)> {
        let mut all: Vec<_> = self.sums.iter().map(|(key, (sum, value))| (key, *sum, value)).collect();
        all.sort_unstable_by_key(|&(_, sum, _)| Reverse(sum));
        all
    }

    /// Whether nothing has been forgotten.
    pub fn is_exact(&self) -> bool {
        !self.has_forgotten
    }

    /// The bytes of its table, without what its keys and values point to.
    pub fn memory(&self) -> usize {
        self.sums.capacity() * (size_of::<(K, (u64, V))>() + 1)
    }

    pub fn keys(&self) -> impl Iterator<Item = &K> {
        self.sums.keys()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn heavy_keys_outlast_a_flood_of_light_ones() {
        let (mut leaders, mut random) = (Leaders::new(64), fastrand::Rng::with_seed(1));
        let mut truth = [0; 3];
        for light in 100..100_000 {
            let key = [0, 0, 0, 1, 1, 2].get(random.usize(..30)).copied().unwrap_or(light);
            truth.get_mut(key).into_iter().for_each(|count| *count += 1);
            leaders.add(key, 1, || ());
        }
        let ranked = leaders.ranked();
        assert!(ranked.len() <= 64 && !leaders.is_exact());
        for (number, (key, sum, ())) in ranked.into_iter().take(3).enumerate() {
            assert_eq!(*key, number);
            assert!((truth[number] - 10..=truth[number]).contains(&sum));
        }
    }
}
