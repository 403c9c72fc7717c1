//! What each eviction policy takes and what it spares. Refusals, and so `noeviction`, are in [`super::full`].

use super::cache;
use crate::support::{Client, Keys, Server};

const GROUP: usize = 200;
/// About as many keys as the cache holds.
const CAPACITY: usize = 4000;

/// A cache with two groups of keys that a policy should tell apart, and one that has no TTL.
struct Trial {
    _server: Server,
    client: Client,
    policy: &'static str,
    /// The options of every other write: a TTL if the policy evicts only keys that have one.
    options: &'static str,
    permanent: Keys,
    favoured: Keys,
    neglected: Keys,
}

impl Trial {
    fn new(policy: &'static str) -> Self {
        let (_server, mut client) = cache(4, policy);
        let options = if policy.starts_with("volatile") { "EX 5000" } else { "" };
        let [permanent, favoured, neglected] =
            ["permanent", "favoured", "neglected"].map(|prefix| Keys::new(prefix, GROUP, 1000));
        permanent.write(&mut client, "");
        favoured.write(&mut client, options);
        neglected.write(&mut client, options);
        Self { _server, client, policy, options, permanent, favoured, neglected }
    }

    /// Writes `count` keys that are never used again, and calls `between` ten times in each turnover.
    fn flood(&mut self, count: usize, mut between: impl FnMut(&mut Self)) {
        let mut keys = Keys::new("one-off", CAPACITY / 10, 1000);
        for _ in 0..count / keys.count() {
            keys.write(&mut self.client, self.options);
            keys = keys.following();
            between(self);
        }
    }

    /// The survivors of the favoured group and the neglected one, once those without a TTL are found as they should be.
    fn survivors(&mut self) -> [usize; 2] {
        let permanent = self.permanent.survivors(&mut self.client);
        let (policy, is_volatile) = (self.policy, !self.options.is_empty());
        assert_eq!(permanent == GROUP, is_volatile, "{policy} kept {permanent} keys without a TTL");
        [&self.favoured, &self.neglected].map(|keys| keys.survivors(&mut self.client))
    }

    /// Policies sample, so a few keys may meet the wrong fate.
    fn assert_favour_told(&mut self) {
        let ([favoured, neglected], policy) = (self.survivors(), self.policy);
        assert!(favoured >= GROUP * 95 / 100, "{policy} kept only {favoured} favoured keys");
        assert!(neglected <= GROUP / 5, "{policy} kept {neglected} neglected keys");
    }
}

#[test]
fn lru_spares_the_keys_that_were_read_lately() {
    for mut trial in ["allkeys-lru", "volatile-lru"].map(Trial::new) {
        trial.flood(3 * CAPACITY, |trial| _ = trial.favoured.survivors(&mut trial.client));
        trial.assert_favour_told();
    }
}

#[test]
fn lrm_spares_the_keys_that_were_changed_lately_and_ignores_reads() {
    for mut trial in ["allkeys-lrm", "volatile-lrm"].map(Trial::new) {
        trial.flood(3 * CAPACITY, |trial| {
            trial.client.pipeline(trial.favoured.each("GETEX", "EX 5000"));
            trial.neglected.survivors(&mut trial.client);
        });
        trial.assert_favour_told();
    }
}

#[test]
fn lfu_spares_steadily_hot_keys_through_a_burst_of_one_off_keys() {
    for mut trial in ["allkeys-lfu", "volatile-lfu"].map(Trial::new) {
        for _ in 0..20 {
            trial.favoured.assert_intact(&mut trial.client);
        }
        trial.flood(6 * CAPACITY, |_| {});
        trial.assert_favour_told();
    }
}

#[test]
fn volatile_ttl_takes_the_keys_that_would_expire_first() {
    let mut trial = Trial::new("volatile-ttl");
    trial.favoured.write(&mut trial.client, "EX 9000");
    trial.neglected.write(&mut trial.client, "EX 1000");
    trial.flood(3 * CAPACITY, |trial| _ = trial.neglected.survivors(&mut trial.client));
    trial.assert_favour_told();
}

#[test]
fn random_takes_used_and_unused_keys_alike() {
    for mut trial in ["allkeys-random", "volatile-random"].map(Trial::new) {
        // This evicts about half of what was there.
        trial.flood(CAPACITY * 14 / 10, |trial| _ = trial.favoured.survivors(&mut trial.client));
        let survivors = trial.survivors();
        let some_but_not_all = GROUP / 10..GROUP * 9 / 10;
        assert!(survivors.iter().all(|count| some_but_not_all.contains(count)), "{}: {survivors:?}", trial.policy);
    }
}
