//! Keys whose time has come.

use std::thread;
use std::time::Duration;

use super::cache;
use crate::support::{Client, Keys, MB, wait_for_fall, wait_until, words};

/// Makes all the keys die at one moment, and returns just after it.
fn expire_together(client: &mut Client, keys: &Keys) {
    client.pipeline([words("MULTI")].into_iter().chain(keys.each("PEXPIRE", "1")).chain([words("EXEC")]));
    thread::sleep(Duration::from_millis(3));
}

#[test]
fn a_few_expired_keys_among_many_live_ones_go_without_being_read() {
    let (_server, mut client) = cache(64, "noeviction");
    Keys::new("live", 100_000, 20).write(&mut client, "EX 3600");
    Keys::new("brief", 1000, 20).write(&mut client, "PX 300");
    wait_until("they have all expired", || client.info_number("expired_keys") == 1000);
    assert_eq!(client.run("DBSIZE").int(), 100_000);
}

#[test]
fn keys_that_expire_together_give_their_memory_back_and_spare_the_rest() {
    let (_server, mut client) = cache(64, "noeviction");
    let (live, doomed) = (Keys::new("live", 1000, 100), Keys::new("doomed", 100_000, 100));
    live.write(&mut client, "EX 3600");
    doomed.write(&mut client, "");
    expire_together(&mut client, &doomed);
    wait_until("they have all expired", || {
        live.assert_intact(&mut client);
        client.info_number("expired_keys") == 100_000
    });
    wait_for_fall("the data", MB, || client.data_bytes());
}

#[test]
fn no_key_is_evicted_and_no_write_refused_while_dead_keys_hold_memory() {
    for policy in ["allkeys-lru", "volatile-ttl", "noeviction"] {
        let (_server, mut client) = cache(8, policy);
        let [live, doomed, new] = ["live", "dead", "next"].map(|prefix| Keys::new(prefix, 3700, 1000));
        live.write(&mut client, "EX 3600");
        doomed.write(&mut client, "");
        expire_together(&mut client, &doomed);
        new.write(&mut client, "");
        assert_eq!(client.info_number("evicted_keys"), 0, "{policy}");
        live.assert_intact(&mut client);
        new.assert_intact(&mut client);
    }
}
