//! The adaptive policies against LRU, on generated traffic.

use std::fmt::Write;

use fastrand::Rng;

use crate::testing::Rig;

/// About as many keys as the cache holds, when their values are of the usual size.
const KEYS: usize = 2000;
const VALUE: usize = 100;

fn cache(policy: &str) -> Rig {
    let mut rig = Rig::new(&format!("--maxmemory-policy {policy}"));
    rig.executor.keys.random = Rng::with_seed(1);
    let limit = rig.executor.keys.usage().data as usize + KEYS * (VALUE + 24);
    assert_eq!(rig.call(&format!("CONFIG SET maxmemory {limit}")), "+OK");
    rig
}

/// Asks for each key, sets it to a value of its size if it is missing, and counts those that were. A tenth of a second
/// passes for each hundred.
fn misses(rig: &mut Rig, requests: &[(usize, usize)], options: &str) -> usize {
    let (mut misses, value) = (0, "v".repeat(20 * VALUE));
    for batch in requests.chunks(100) {
        let mut commands = String::new();
        batch.iter().for_each(|&(key, size)| writeln!(commands, "SET {key} {} NX {options}", &value[..size]).unwrap());
        let replies = rig.call(&commands);
        assert!(!replies.contains("-OOM"));
        misses += replies.matches("+OK").count();
        rig.idle(100);
    }
    misses
}

fn generate(count: usize, mut request: impl FnMut(usize, &mut Rng) -> (usize, usize)) -> Vec<(usize, usize)> {
    let mut random = Rng::with_seed(6);
    (0..count).map(|number| request(number, &mut random)).collect()
}

/// Below `keys`, by Zipf's law with an exponent of 0.9.
fn popular(keys: usize, random: &mut Rng) -> usize {
    (random.f64() * ((keys as f64).powf(0.1) - 1.0) + 1.0).powi(10) as usize
}

#[track_caller]
fn assert_misses_over_lru(most: f64, keys: &str, options: &str, requests: &[(usize, usize)]) {
    let [adaptive, lru] = ["adaptive", "lru"].map(|by| misses(&mut cache(&format!("{keys}-{by}")), requests, options));
    assert!(adaptive as f64 <= most * lru as f64, "{adaptive} misses against {lru}");
}

#[test]
fn scans_do_not_flush_the_popular_keys() {
    let requests = generate(24 * KEYS, |number, random| match number / (2 * KEYS) % 3 {
        2 => (1_000_000 + number, VALUE),
        _ => (popular(2 * KEYS, random), VALUE),
    });
    assert_misses_over_lru(0.95, "allkeys", "", &requests);
}

#[test]
fn a_loop_that_is_too_long_is_partly_kept() {
    assert_misses_over_lru(0.65, "allkeys", "", &generate(20 * KEYS, |number, _| (number % (3 * KEYS / 2), VALUE)));
}

#[test]
fn a_loop_is_noticed_after_traffic_that_nothing_could_help() {
    let key = |number| if number < 4 * KEYS { 1_000_000 + number } else { number % (3 * KEYS / 2) };
    assert_misses_over_lru(0.8, "allkeys", "", &generate(24 * KEYS, |number, _| (key(number), VALUE)));
}

#[test]
fn keys_that_were_popular_give_way_to_those_that_are() {
    let requests =
        generate(32 * KEYS, |number, random| (number / (8 * KEYS) * 1_000_000 + popular(4 * KEYS, random), VALUE));
    assert_misses_over_lru(1.04, "allkeys", "", &requests);
}

#[test]
fn little_is_lost_where_only_recency_matters() {
    let requests = generate(24 * KEYS, |number, random| (number / 5 + random.usize(..KEYS * 3 / 4), VALUE));
    assert_misses_over_lru(1.04, "allkeys", "", &requests);
}

#[test]
fn many_small_keys_are_kept_rather_than_a_few_large_ones() {
    let requests = generate(20 * KEYS, |_, random| {
        let key = popular(4 * KEYS, random);
        (key, if key.is_multiple_of(10) { 20 * VALUE } else { VALUE / 2 })
    });
    assert_misses_over_lru(0.75, "allkeys", "", &requests);
}

#[test]
fn keys_that_expire_unused_are_not_thought_worth_keeping() {
    let requests = generate(24 * KEYS, |_, random| (popular(20 * KEYS, random), VALUE + 200));
    assert_misses_over_lru(0.98, "volatile", "EX 6", &requests);
}

#[test]
fn volatile_adaptive_spares_keys_without_a_deadline() {
    let mut rig = cache("volatile-adaptive");
    let kept = generate(KEYS / 4, |number, _| (number, VALUE));
    misses(&mut rig, &kept, "");
    misses(&mut rig, &generate(2 * KEYS, |number, _| (KEYS + number, 3 * VALUE)), "EX 1000");
    assert_eq!(misses(&mut rig, &kept, ""), 0);
}

#[test]
fn uses_of_keys_that_cannot_be_evicted_do_not_mislead() {
    let kept = generate(KEYS / 2, |number, _| (number, 1));
    let requests = generate(32 * KEYS, |number, random| match number % 2 {
        0 => kept[popular(kept.len(), random)],
        _ => (KEYS + number / 10 + random.usize(..KEYS / 2), VALUE),
    });
    let [adaptive, lru] = ["volatile-adaptive", "volatile-lru"].map(|policy| {
        let mut rig = cache(policy);
        misses(&mut rig, &kept, "");
        misses(&mut rig, &requests, "EX 1000")
    });
    assert!(adaptive <= lru + lru / 20, "{adaptive} misses against {lru}");
}

#[test]
fn ghosts_are_counted_as_data_and_go_with_their_policy() {
    let mut rig = cache("allkeys-adaptive");
    misses(&mut rig, &generate(6 * KEYS, |_, random| (popular(20 * KEYS, random), VALUE)), "");
    let (data, keys) = (rig.executor.keys.usage().data, rig.call("DBSIZE")[1..].parse::<i64>().unwrap());
    rig.call("CONFIG SET maxmemory-policy allkeys-lru");
    rig.idle(200);
    let freed = data - rig.executor.keys.usage().data;
    assert!((keys..=2 * keys).contains(&freed), "{freed} bytes for {keys} keys");
}

#[test]
fn idle_time_is_told_to_the_second_whatever_the_habit() {
    let mut rig = Rig::new("--maxmemory-policy allkeys-adaptive");
    rig.idle(1000);
    for _ in 0..6 {
        assert_eq!(rig.call("SET k v\nOBJECT IDLETIME k"), "+OK :0");
        rig.idle(3000);
        assert_eq!(rig.call("OBJECT IDLETIME k"), ":3");
    }
    let dump = rig.send(0, b"DUMP k\n");
    let payload = &dump[dump.iter().position(|&byte| byte == b'\n').unwrap() + 1..dump.len() - 2];
    for idle in ["5", "1000"] {
        assert_eq!(rig.call_with(&[b"RESTORE", idle.as_bytes(), b"0", payload, b"IDLETIME", idle.as_bytes()]), "+OK");
        assert_eq!(rig.call(&format!("OBJECT IDLETIME {idle}")), format!(":{idle}"));
    }
}

#[test]
fn idle_time_is_never_overstated_through_eras_and_changes_of_policy() {
    let (mut rig, mut random, mut used) = (Rig::new(""), Rng::with_seed(3), [0; 12]);
    (0..used.len()).for_each(|key| drop(rig.call(&format!("SET {key} v"))));
    for second in 1..=9000 {
        rig.advance(900);
        rig.idle(100);
        if random.usize(..200) == 0 {
            let policy = ["allkeys-adaptive", "volatile-adaptive", "allkeys-lru"][random.usize(..3)];
            rig.call(&format!("CONFIG SET maxmemory-policy {policy}"));
        }
        let key = random.usize(..used.len());
        let (told, idle) = (rig.call(&format!("OBJECT IDLETIME {key}"))[1..].parse().unwrap(), second - used[key]);
        assert!((idle / 2 - 8..=idle).contains(&told), "{told} for {idle}");
        if random.usize(..1 << key) == 0 {
            rig.call(&format!("GET {key}"));
            used[key] = second;
        }
    }
}
