//! The estimates against real replays of generated traffic. Each engine samples other keys, so the points that are
//! compared are those where chance stays well within the bound.

use std::fmt::Write;

use fastrand::Rng;

use crate::testing::Rig;

/// About as many keys as the cache holds, when their values are of the usual size.
const KEYS: usize = 2000;
const VALUE: usize = 200;
const LIMIT: usize = KEYS * (VALUE + 24);
const REQUESTS: usize = 30 * KEYS;
/// So small a cache has the least tape.
const BOUND: f64 = 0.04;
/// So many clients ask together, and then those that missed fill.
const CLIENTS: usize = 50;

#[derive(Clone, Copy)]
enum Request {
    /// A key, and the size and seconds with which it is filled.
    Get(usize, usize, Option<usize>),
    Delete(usize),
}

fn generate(mut request: impl FnMut(usize, &mut Rng) -> Request) -> Vec<Request> {
    let mut random = Rng::with_seed(7);
    (0..REQUESTS).map(|number| request(number, &mut random)).collect()
}

/// Below `keys`, by Zipf's law with an exponent of 0.9.
fn popular(keys: usize, random: &mut Rng) -> usize {
    (random.f64() * ((keys as f64).powf(0.1) - 1.0) + 1.0).powi(10) as usize
}

fn zipf() -> Vec<Request> {
    generate(|_, random| Request::Get(popular(20 * KEYS, random), VALUE, None))
}

fn cache(policy: &str, limit: usize) -> Rig {
    let mut rig = Rig::new(&format!("--maxmemory-policy {policy} --maxmemory {limit}"));
    rig.executor.keys.random = Rng::with_seed(1);
    rig
}

/// Returns the hit rate. The requests take half a minute.
fn replay(rig: &mut Rig, requests: &[Request]) -> f64 {
    let (mut hits, mut lookups, value) = (0, 0, "v".repeat(10 * VALUE));
    for (number, batch) in requests.chunks(CLIENTS).enumerate() {
        let ask = |request: &Request| match request {
            Request::Get(key, ..) => format!("GETRANGE {key} 0 0\n"),
            Request::Delete(key) => format!("DEL {key}\n"),
        };
        let (replies, mut fills) = (rig.call(&batch.iter().map(ask).collect::<String>()), String::new());
        for (request, reply) in batch.iter().zip(replies.split([':', '$']).skip(1)) {
            let &Request::Get(key, size, seconds) = request else { continue };
            (hits, lookups) = (hits + usize::from(reply.starts_with('1')), lookups + 1);
            if reply.starts_with('0') {
                let options = seconds.map_or(String::new(), |seconds| format!("EX {seconds}"));
                writeln!(fills, "SET {key} {} {options}", &value[..size]).unwrap();
            }
        }
        rig.call(&fills);
        if number % 4 == 3 {
            rig.idle(100);
        }
    }
    hits as f64 / lookups as f64
}

/// The values of a field, wherever the reply has it.
fn values<'a>(reply: &'a str, field: &'a str) -> impl Iterator<Item = &'a str> {
    reply.match_indices(field).filter(move |(at, _)| reply[..*at].ends_with(' ')).map(move |(at, _)| {
        let mut words = reply[at + field.len()..].split_whitespace();
        words.next().and_then(|word| word.strip_prefix(':').or_else(|| words.next())).expect("it has a value")
    })
}

/// A policy, a size in quarters of the present one, and its hit rate.
fn points(reply: &str) -> Vec<(&str, usize, f64)> {
    let settings = values(reply, "policy").skip(1).flat_map(|policy| super::SIZES.map(|size| (policy, size as usize)));
    let hit_rates = values(reply, "hit-rate").skip(1).map(|share| share.parse().unwrap());
    settings.zip(hit_rates).map(|((policy, size), hit_rate)| (policy, size, hit_rate)).collect()
}

#[track_caller]
fn assert_foretells(present: &str, others: &[(&str, usize)], requests: &[Request]) {
    let mut rig = cache(present, LIMIT);
    let observed = replay(&mut rig, requests);
    let reply = rig.call("MEMORY WHATIF");
    assert!((values(&reply, "hit-rate").next().unwrap().parse::<f64>().unwrap() - observed).abs() < 1e-4, "{reply}");
    for &(policy, size) in others {
        let (.., told) = points(&reply).into_iter().find(|point| (point.0, point.1) == (policy, size)).unwrap();
        let real = replay(&mut cache(policy, LIMIT * size / 4), requests);
        assert!((told - real).abs() < BOUND, "{told} for {real} under {policy} at {size} quarters");
    }
}

#[test]
fn each_policy_is_foretold_on_popular_keys() {
    let others = [("allkeys-lru", 8), ("allkeys-lfu", 2), ("allkeys-random", 4), ("allkeys-adaptive", 16)];
    assert_foretells("allkeys-lru", &others, &zipf());
}

#[test]
fn a_loop_that_defeats_lru_is_seen_to_suit_other_caches() {
    let requests = generate(|number, _| Request::Get(number % (3 * KEYS), VALUE, None));
    assert_foretells("allkeys-lru", &[("allkeys-lru", 16), ("allkeys-random", 8)], &requests);
}

#[test]
fn the_adaptive_policy_is_seen_to_keep_small_keys_rather_than_large() {
    let requests = generate(|_, random| {
        let key = random.usize(..2 * KEYS);
        Request::Get(key, if key.is_multiple_of(2) { 4 * VALUE } else { VALUE / 4 }, None)
    });
    assert_foretells("allkeys-lru", &[("allkeys-adaptive", 4)], &requests[..REQUESTS / 3]);
}

#[test]
fn sizes_are_weighed() {
    let requests = generate(|_, random| {
        let key = random.usize(..4 * KEYS);
        Request::Get(key, if key.is_multiple_of(5) { 8 * VALUE } else { VALUE / 4 }, None)
    });
    assert_foretells(
        "allkeys-lru",
        &[("allkeys-lru", 1), ("allkeys-lru", 8), ("allkeys-lfu", 4)],
        &requests[..REQUESTS / 2],
    );
}

#[test]
fn more_room_does_not_save_keys_that_expire() {
    let requests = generate(|_, random| {
        let key = random.usize(..3 * KEYS);
        Request::Get(key, VALUE, Some(1 + key % 3 * 5))
    });
    assert_foretells("volatile-ttl", &[("volatile-ttl", 1), ("allkeys-lru", 2), ("allkeys-lru", 16)], &requests);
}

#[test]
fn more_room_does_not_save_keys_that_are_deleted() {
    let requests = generate(|number, random| match (number % 4, random.usize(..2 * KEYS)) {
        (0, key) => Request::Delete(key),
        (_, key) => Request::Get(key, VALUE, None),
    });
    assert_foretells("allkeys-lfu", &[("allkeys-lru", 2), ("allkeys-lru", 16)], &requests);
}

#[test]
fn a_cache_that_refuses_writes_is_told_what_eviction_would_do() {
    let requests = generate(|number, random| {
        Request::Get(number / (3 * KEYS) * 1_000_000 + random.usize(..KEYS / 2), VALUE, None)
    });
    assert_foretells("noeviction", &[("noeviction", 16), ("allkeys-lru", 8)], &requests[..REQUESTS / 2]);
}

#[test]
fn a_key_that_is_always_missing_misleads_no_shadow() {
    let mut rig = cache("allkeys-lru", LIMIT);
    let requests = zipf();
    for part in requests.chunks(KEYS) {
        replay(&mut rig, part);
        rig.call(&"GET absent\n".repeat(KEYS));
    }
    let (told, real) =
        (points(&rig.call("MEMORY WHATIF"))[4].2, replay(&mut cache("allkeys-lru", 4 * LIMIT), &requests));
    assert!((told - real / 2.0).abs() < BOUND, "{told} for half of {real}");
}

#[test]
fn a_cache_with_room_to_spare_is_measured_by_its_data_and_promised_nothing_more() {
    let mut rig = cache("noeviction", 0);
    (0..KEYS).for_each(|key| drop(rig.call(&format!("HSET {key} field {}", "v".repeat(VALUE)))));
    let mut random = Rng::with_seed(1);
    rig.call(&(0..10 * KEYS).map(|_| format!("HLEN {}\n", random.usize(..KEYS))).collect::<String>());
    let (reply, data) = (rig.call("MEMORY WHATIF"), rig.executor.keys.usage().data.to_string());
    assert_eq!(values(&reply, "bytes").next(), Some(&*data));
    assert_eq!(points(&reply).len(), 25);
    for (policy, size, told) in points(&reply) {
        let expected = (size as f64 / 4.0).min(1.0);
        assert!(
            (told - expected).abs() <= if size < 4 { 0.05 } else { 0.0 },
            "{told} under {policy} at {size} quarters"
        );
    }
}

#[test]
fn little_traffic_gives_no_curves() {
    let mut rig = Rig::new("");
    let reply = rig.call("MEMORY WHATIF");
    assert!(reply.starts_with("*16 $9 estimated :1 $5 since :1800000000000 $7 lookups :0"), "{reply}");
    assert!(reply.contains("hit-rate $-1 $6 policy $10 noeviction") && reply.ends_with("curves *0"), "{reply}");
    let reply = rig.call("SET a 1\nGET a\nGET b\nMEMORY WHATIF");
    assert!(reply.contains("lookups :2 ") && reply.contains("hit-rate $3 0.5 ") && reply.ends_with("*0"), "{reply}");
    assert!(rig.call("MEMORY WHATIF NOW").starts_with("-ERR wrong number"));
    assert!(rig.call("MULTI\nMEMORY WHATIF\nDISCARD").contains("not allowed inside a transaction"));
}

#[test]
fn an_answer_is_kept_until_the_traffic_or_the_settings_have_moved_on() {
    let (mut rig, requests) = (cache("allkeys-lru", LIMIT), zipf());
    replay(&mut rig, &requests[..KEYS]);
    let first = rig.call("MEMORY WHATIF");
    replay(&mut rig, &requests[..KEYS]);
    assert_eq!(rig.call("MEMORY WHATIF"), first);
    rig.idle(10_000);
    assert_eq!(values(&rig.call("MEMORY WHATIF"), "lookups").next(), Some("4000"));
    rig.call("CONFIG SET maxmemory-policy volatile-lfu");
    assert_eq!(points(&rig.call("MEMORY WHATIF"))[0].0, "volatile-lfu");
    for restart in ["CONFIG RESETSTAT", "FLUSHALL"] {
        replay(&mut rig, &requests[..KEYS]);
        assert!(!points(&rig.call("MEMORY WHATIF")).is_empty());
        rig.call(restart);
        assert_eq!(values(&rig.call("MEMORY WHATIF"), "lookups").next(), Some("0"));
    }
}

#[test]
fn memory_is_taken_as_needed_and_those_who_ask_together_share_one_replay() {
    let mut rig = cache("allkeys-lru", LIMIT);
    let what_if = &rig.executor.engine.what_if;
    assert_eq!(what_if.memory(), 0);
    replay(&mut rig, &zipf());
    let tape = what_if.memory();
    assert!((super::LEAST / 2..=super::LEAST).contains(&tape), "{tape}");
    rig.begin(1, &[b"MEMORY", b"WHATIF"]);
    while what_if.memory() <= tape {
        assert!(!rig.connections[1].has_reply(), "the replay took no memory");
        rig.executor.run(&mut rig.connections, &[1]);
    }
    let reply = rig.call("MEMORY WHATIF");
    assert_eq!(rig.call_on(1, ""), reply);
    assert!(what_if.memory() <= super::LEAST);
}
