//! Locks outlive floods of cache writes, even those that are written the way locks are.

use super::cache;
use crate::support::{Client, Keys, MB, wait_until};

/// The locks are never read, and expire sooner than most of the flood, so each of these would take them first.
const POLICIES: [&str; 3] = ["allkeys-lru", "volatile-lfu", "volatile-ttl"];
const LOCK: &str = "NX PX 240000";

/// Writes until the cache has been replaced twice over.
fn flood(client: &mut Client, prefix: &str, options: &str) {
    let (mut keys, goal) = (Keys::new(prefix, 5000, 200), client.info_number("evicted_keys") + 20_000);
    wait_until("the flood has turned the cache over", || {
        keys = keys.following();
        keys.write(client, options);
        client.info_number("evicted_keys") > goal
    });
}

fn assert_early_and_late_locks_survive(options: &str) {
    for policy in POLICIES {
        let (_server, mut client) = cache(2, policy);
        let (early, late) = (Keys::new("early", 100, 20), Keys::new("late", 100, 20));
        early.write(&mut client, LOCK);
        flood(&mut client, "first", options);
        late.write(&mut client, LOCK);
        flood(&mut client, "second", options);
        assert_eq!([early.survivors(&mut client), late.survivors(&mut client)], [100, 100], "{policy}");
    }
}

#[test]
fn locks_survive_a_flood_of_cache_writes() {
    assert_early_and_late_locks_survive("EX 600");
}

#[test]
fn locks_survive_a_flood_of_long_lived_look_alikes() {
    assert_early_and_late_locks_survive("NX EX 3600");
}

#[test]
fn held_locks_survive_a_flood_of_brief_look_alikes_and_the_overflow_is_counted() {
    for policy in POLICIES {
        let (_server, mut client) = cache(2, policy);
        let locks = Keys::new("lock", 100, 20);
        locks.write(&mut client, LOCK);
        flood(&mut client, "seen", "NX EX 5");
        assert_eq!(locks.survivors(&mut client), 100, "{policy}");
        assert!(client.info_number("refused_leases") > 0);
        assert!(client.info_number("mem_leases") < 2 * MB / 8);
    }
}

#[test]
fn a_renewed_lock_is_still_a_lock() {
    let (_server, mut client) = cache(2, "allkeys-lru");
    let locks = Keys::new("lock", 100, 20);
    locks.write(&mut client, LOCK);
    client.pipeline(locks.each("PEXPIRE", "250000"));
    locks.write(&mut client, "XX PX 260000");
    flood(&mut client, "page", "EX 600");
    locks.assert_intact(&mut client);
    assert_eq!(client.info_number("leases"), 100);
}
