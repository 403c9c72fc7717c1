//! A big collection is read, copied, deleted and evicted like any other key, and its memory is accounted for.

use super::cache;
use crate::support::{Args, Client, Keys, MB, Value, args, pattern, wait_for_fall, wait_until};

const FIELDS: usize = 200_000;

/// Sends `command key` with the words that `item` gives for each number, a thousand numbers at a time.
fn fill(client: &mut Client, command: &str, key: &str, count: usize, item: impl Fn(usize) -> Args) {
    for first in (0..count).step_by(1000) {
        let items = (first..count.min(first + 1000)).flat_map(&item);
        let reply = client.call(&args![command, key].into_iter().chain(items).collect::<Args>());
        assert!(matches!(reply, Value::Int(_)), "{reply:?}");
    }
}

/// A hash of about 20 MB.
fn fill_hash(client: &mut Client, key: &str) {
    fill(client, "HSET", key, FIELDS, |number| args![number, pattern(number, 90)]);
}

#[track_caller]
fn assert_is_the_hash(reply: &Value) {
    assert_eq!(reply.items().len(), 2 * FIELDS);
    for pair in reply.items().chunks(2) {
        assert_eq!(pair[1], Value::Bulk(pattern(pair[0].text().parse().unwrap(), 90)));
    }
}

#[test]
fn slow_readers_of_sets_lose_no_key_and_cost_little_in_a_transaction_too() {
    const SETS: usize = 150;
    let (server, mut client) = cache(16, "allkeys-lru");
    for set in 0..SETS {
        fill(&mut client, "SADD", &format!("set:{set}"), 1000, |number| args![pattern(number, 50)]);
    }
    let before = server.rss();
    let reads = || (0..SETS).map(|set| args!["SMEMBERS", format!("set:{set}")]);
    let (mut plain, mut atomic) = (server.clients(8), server.clients(8));
    plain.iter_mut().for_each(|reader| _ = reader.send(reads()).unwrap());
    for reader in &mut atomic {
        reader.ok("MULTI");
        reader.pipeline(reads());
        reader.send([args!["EXEC"]]).unwrap();
    }
    wait_until("every reply has begun", || plain.iter_mut().chain(&mut atomic).all(|reader| reader.has_reply()));
    client.ok("SET bystander v");
    assert_eq!(["evicted_keys", "evicted_clients"].map(|field| client.info_number(field)), [0, 0]);
    // The replies come to 130 MB. Each one that waits in a transaction takes a few kilobytes.
    server.assert_growth_within(before, 16 * MB);
    for reader in &mut plain {
        (0..SETS).for_each(|_| assert_eq!(reader.read().items().len(), 1000));
    }
    for reader in &mut atomic {
        assert!(reader.read().items().iter().map(|set| set.items().len()).eq([1000; SETS]));
    }
}

#[test]
fn a_reader_gets_one_point_in_time_and_pays_for_what_the_key_lets_go() {
    let (server, mut client) = cache(32, "allkeys-lru");
    fill_hash(&mut client, "big");
    let keys = Keys::new("key", 6000, 1000);
    keys.write(&mut client, "");

    let mut reader = server.client();
    reader.send([args!["HGETALL", "big"]]).unwrap();
    wait_until("the reply has begun", || reader.has_reply());
    assert!(client.info_number("mem_clients_normal") < MB);
    fill(&mut client, "HSET", "big", FIELDS, |number| args![number, "changed"]);
    wait_until("the old pages count against clients", || client.info_number("mem_frozen_values") > 16 * MB);
    assert_eq!(client.info_number("evicted_keys"), 0);

    assert_is_the_hash(&reader.read());
    wait_for_fall("mem_frozen_values", 0, || client.info_number("mem_frozen_values"));
    keys.assert_intact(&mut client);
}

#[test]
fn a_copy_takes_memory_only_as_it_departs_from_its_original() {
    let (_server, mut client) = cache(32, "noeviction");
    fill_hash(&mut client, "big");
    let alone = client.data_bytes();
    let Value::Int(usage) = client.run("MEMORY USAGE big") else { panic!("a number") };
    assert!(alone.abs_diff(usage as u64) < 1024, "the data is {alone} bytes, and its one key {usage}");
    client.run("COPY big twin");
    client.run("HSET twin 7 changed");
    client.run("HSET big 7 changed");
    client.run("DEL big");
    wait_for_fall("the data", alone + 4096, || client.data_bytes());
    client.call(&args!["HSET", "twin", 7, pattern(7, 90)]);
    assert_is_the_hash(&client.run("HGETALL twin"));
}

#[test]
fn every_way_of_losing_a_collection_frees_it() {
    let (server, mut client) = cache(64, "noeviction");
    let idle = server.rss();
    for command in ["DEL big", "PEXPIRE big 1", "SET big v", "SUNIONSTORE big absent", "FLUSHALL ASYNC"] {
        client.run("DEL big");
        fill_hash(&mut client, "big");
        client.run(command);
        wait_for_fall(command, 16 * 1024, || client.data_bytes());
    }
    wait_for_fall("resident memory", idle + 8 * MB, || server.rss());
}

#[test]
fn evicting_a_big_key_makes_room_for_many_and_costs_no_other_key() {
    let (_server, mut client) = cache(32, "volatile-ttl");
    fill_hash(&mut client, "big");
    client.run("EXPIRE big 1000");
    let keys = Keys::new("key", 60, 400_000);
    keys.write(&mut client, "EX 2000");
    assert_eq!(client.info_number("evicted_keys"), 1);
    keys.assert_intact(&mut client);
}

#[test]
fn a_collection_that_shrinks_gives_its_pages_back() {
    let (server, mut client) = cache(128, "noeviction");
    let idle = server.rss();
    fill(&mut client, "HSET", "big", 2 * FIELDS, |number| args![number, pattern(number, 90 + number % 3 * 100)]);
    fill(&mut client, "HDEL", "big", 2 * FIELDS, |number| args![if number % 10 == 0 { 1 } else { number }]);
    assert!(client.data_bytes() < 11 * MB);
    wait_for_fall("resident memory", idle + 20 * MB, || server.rss());
    assert_eq!(client.run("HGET big 30"), Value::Bulk(pattern(30, 90)));
}

#[test]
fn a_collection_that_outgrows_the_limit_is_refused_more() {
    let (_server, mut client) = cache(4, "noeviction");
    let replies = client.pipeline((0..8000).map(|number| args!["RPUSH", "log", pattern(number, 1000)]));
    let taken = replies.iter().take_while(|reply| matches!(reply, Value::Int(_))).count();
    assert!((3500..4200).contains(&taken) && client.data_bytes() < 4 * MB + 64 * 1024, "{taken} were taken");
    assert_eq!(client.run("LPOP log 2000").items().len(), 2000);
    assert!(matches!(client.call(&args!["RPUSH", "log", pattern(0, 3 << 20)]), Value::Error(_)));
    assert!(matches!(client.call(&args!["RPUSH", "log", pattern(0, 1 << 20)]), Value::Int(_)));
}
