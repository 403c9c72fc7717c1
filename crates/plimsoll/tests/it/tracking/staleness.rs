//! Clients that cache what they read, while other workers change it.

use std::collections::HashMap;
use std::sync::{Barrier, Mutex};

use fastrand::Rng;

use super::{call, catch_up};
use crate::support::{Args, Client, Server, Value, args};

const READERS: usize = 3;
const WRITERS: usize = 3;
const ROUNDS: usize = 60;
const KEYS: usize = 12;

#[derive(Default)]
struct Cache {
    values: HashMap<Vec<u8>, Value>,
    messages: Vec<Value>,
}

impl Cache {
    fn read(&mut self, client: &mut Client, key: &[u8]) {
        if self.values.contains_key(key) {
            catch_up(client, &mut self.messages);
            self.obey();
        } else {
            let value = call(client, &args!["GET", key], &mut self.messages);
            self.obey();
            self.values.insert(key.into(), value);
        }
    }

    fn obey(&mut self) {
        for message in self.messages.drain(..) {
            match &message.items()[1] {
                Value::Null => self.values.clear(),
                keys => keys.items().iter().for_each(|key| _ = self.values.remove(key.bytes())),
            }
        }
    }
}

fn key(random: &mut Rng) -> Vec<u8> {
    format!("key{}", random.usize(..KEYS)).into()
}

fn writes(random: &mut Rng) -> Vec<Args> {
    let (first, second, value) = (key(random), key(random), random.u32(100_000..200_000));
    match random.usize(..100) {
        0 => vec![args!["FLUSHALL"]],
        1..10 => vec![args!["DEL", first]],
        10..20 => vec![args!["RENAME", first, second]],
        20..30 => vec![args!["MULTI"], args!["INCR", first], args!["SET", second, value], args!["EXEC"]],
        30..40 => vec![args!["MSET", first, value, second, value]],
        40..50 => vec![args!["EVAL", "redis.call('INCR', ARGV[1])", 0, first]],
        50..70 => vec![args!["INCR", first]],
        _ => vec![args!["SET", first, value]],
    }
}

/// In each round all work at once, and then the writers wait while the caches are checked.
fn check_caches(flags: &str, mode: &str) {
    let (server, barrier) = (Server::with(&format!("--threads 4 {flags}")), &Barrier::new(READERS + WRITERS));
    let stale = Mutex::new((0, Vec::new()));
    let work = |number: usize, client: &mut Client| {
        let (mut random, mut cache, mut plain) = (Rng::with_seed(number as u64), Cache::default(), server.client());
        if number < READERS {
            client.run("HELLO 3");
            plain.run("HELLO 3");
            client.ok(&format!("CLIENT TRACKING ON {mode}"));
        }
        for _ in 0..ROUNDS {
            barrier.wait();
            for _ in 0..20 {
                if number < READERS {
                    cache.read(client, &key(&mut random));
                } else {
                    client.pipeline(writes(&mut random));
                }
            }
            barrier.wait();
            catch_up(client, &mut cache.messages);
            cache.obey();
            let wrong = cache.values.iter().filter(|(key, value)| plain.call(&args!["GET", key]) != **value);
            let wrong: Vec<_> = wrong.map(|(key, _)| String::from_utf8_lossy(key).into_owned()).collect();
            let (checked, stale) = &mut *stale.lock().unwrap();
            *checked += cache.values.len();
            stale.extend(wrong);
        }
    };
    server.crowd(READERS + WRITERS, work, |own| _ = own.run("PING"));
    let (checked, stale) = stale.into_inner().unwrap();
    assert!(checked > 0 && stale.is_empty(), "of {checked} cached values, these were stale: {stale:?}");
}

#[test]
fn a_cache_of_keys_that_were_read_is_never_left_stale() {
    check_caches("", "");
}

#[test]
fn a_cache_is_never_left_stale_by_a_table_that_is_too_small() {
    check_caches("--tracking-table-max-keys 5", "");
}

#[test]
fn a_cache_that_follows_a_prefix_is_never_left_stale() {
    check_caches("", "BCAST PREFIX key");
}
