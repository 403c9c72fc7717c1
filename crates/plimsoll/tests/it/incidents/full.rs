//! A server at its limit.

use super::cache;
use crate::support::{Client, Keys, MB, Server, Value, args, pattern, wait_for_fall};

fn is_oom(reply: &Value) -> bool {
    matches!(reply, Value::Error(text) if text.starts_with("OOM "))
}

/// Offers 4 MB of keys without a TTL to a server of 2 MB, and returns them with the number that it refused.
fn overfill(client: &mut Client) -> (Keys, usize) {
    let keys = Keys::new("key", 4000, 1000);
    let refused = client.pipeline(keys.sets("")).iter().filter(|reply| is_oom(reply)).count();
    assert!((1800..2400).contains(&refused), "{refused} writes were refused");
    assert_eq!(keys.survivors(client), keys.count() - refused);
    assert_eq!(client.info_number("refused_writes"), refused as u64);
    assert_eq!(client.info_number("evicted_keys"), 0);
    (keys, refused)
}

#[test]
fn the_machine_sets_a_ceiling_when_maxmemory_does_not() {
    let server = Server::with("");
    let mut client = server.client();
    let (ceiling, bound) = (client.info_number("maxmemory_effective"), client.info_number("process_memory_bound"));
    assert_eq!(client.info_number("maxmemory"), 0);
    assert!(bound <= client.info_number("total_system_memory"));
    assert!(ceiling > 0 && ceiling <= bound * 85 / 100, "the ceiling is {ceiling} of {bound}");

    client.ok(&format!("CONFIG SET maxmemory {}", 2 * bound));
    assert_eq!(client.info_number("maxmemory"), 2 * bound);
    assert_eq!(client.info_number("maxmemory_effective"), ceiling);
}

#[test]
fn refused_writes_are_logged_with_their_cause_and_do_not_flood_the_log() {
    for (policy, cause) in [("noeviction", "is noeviction"), ("volatile-lru", "volatile-lru finds no key")] {
        let (server, mut client) = cache(2, policy);
        overfill(&mut client);
        let counts = ["Refusing writes", "maxmemory (2097152 bytes)", cause].map(|text| server.logged(text));
        assert_eq!(counts, [1, 1, 1], "{}", server.log());
    }
}

#[test]
fn eviction_is_logged_with_its_cause_and_does_not_flood_the_log() {
    let (server, mut client) = cache(2, "allkeys-lru");
    Keys::new("key", 8000, 1000).write(&mut client, "");
    let counts = ["Evicting keys", "maxmemory (2097152 bytes)", "allkeys-lru"].map(|text| server.logged(text));
    assert_eq!(counts, [1, 1, 1], "{}", server.log());
}

#[test]
fn deleting_keys_or_raising_the_limit_ends_the_refusals() {
    let (_server, mut client) = cache(2, "noeviction");
    let (keys, refused) = overfill(&mut client);
    client.ok("CONFIG SET maxmemory 3mb");
    client.ok("SET raised v");

    client.ok("CONFIG SET maxmemory 1");
    assert!(is_oom(&client.run("SET lowered v")));
    assert_eq!(client.run("GET raised"), Value::bulk("v"));
    let deleted: i64 = client.pipeline(keys.each("DEL", "")).iter().map(Value::int).sum();
    assert_eq!(deleted as usize, keys.count() - refused);
    client.ok("CONFIG SET maxmemory 1mb");
    client.ok("SET emptied v");
}

#[test]
fn lowering_the_limit_evicts_without_waiting_for_a_write() {
    let (_server, mut client) = cache(16, "allkeys-lru");
    Keys::new("key", 12_000, 1000).write(&mut client, "");
    client.ok("CONFIG SET maxmemory 4mb");
    wait_for_fall("the data", 4 * MB, || client.data_bytes());
    assert!(client.run("DBSIZE").int() > 3500);
}

#[test]
fn a_write_that_could_never_fit_evicts_nothing() {
    let (server, mut client) = cache(4, "allkeys-lru");
    let keys = Keys::new("key", 3000, 1000);
    keys.write(&mut client, "");
    let (whole, half) = (pattern(0, 5 << 20), pattern(0, 5 << 19));
    for command in [
        args!["SET", "huge", whole],
        args!["APPEND", "key:0", whole],
        args!["MSET", "a", half, "b", half],
        args!["SETRANGE", "huge", 5 * MB, "x"],
        args!["SETBIT", "key:0", 8 * 5 * MB, 1],
    ] {
        let reply = client.call(&command);
        assert!(is_oom(&reply), "{} gave {reply:?}", command[0].escape_ascii());
    }
    keys.assert_intact(&mut client);
    assert_eq!(client.run("DBSIZE").int(), 3000);
    assert_eq!(server.logged("it is larger than maxmemory"), 1);
}

#[test]
fn a_large_write_into_a_full_cache_succeeds_among_small_writers() {
    let (server, mut client) = cache(16, "allkeys-lru");
    Keys::new("old", 80_000, 200).write(&mut client, "");
    let mut small = Keys::new("small", 500, 200);
    // The small writer goes on for as long as the large one takes, so starving it would never end.
    server.crowd(
        1,
        |_, client| Keys::new("large", 5, 6 << 20).write(client, ""),
        |client| {
            small = small.following();
            small.write(client, "");
        },
    );
    wait_for_fall("the data", 16 * MB, || client.data_bytes());
    assert_eq!(client.info_number("refused_writes"), 0);
}

#[test]
fn two_megabytes_are_a_working_cache_for_sixty_four_workers() {
    let server = Server::with("--maxmemory 2mb --maxmemory-policy allkeys-lru --threads 64");
    let mut clients = server.clients(64);
    let mut keys = Keys::new("key", 1000, 100);
    for client in &mut clients {
        keys = keys.following();
        keys.write(client, "");
    }
    let client = &mut clients[0];
    wait_for_fall("the data", 2 * MB, || client.data_bytes());
    let kept = client.run("DBSIZE").int() as u64;
    assert!(kept * 100 > MB, "only {kept} keys are kept");
    assert_eq!(kept + client.info_number("evicted_keys"), 64_000);
    assert!(keys.survivors(client) > 950);
}
