//! Only data evicts data: whatever clients hold, the keys stay.

use super::cache;
use crate::support::{Client, Keys, MB, Value, args, pattern, wait_for_fall, wait_until};

/// A write is what would set off eviction, if clients' memory counted towards it.
#[track_caller]
fn assert_a_write_costs_nothing(client: &mut Client) {
    client.ok("SET bystander v");
    assert_eq!(["evicted_keys", "evicted_clients"].map(|field| client.info_number(field)), [0, 0]);
}

#[test]
fn slow_readers_lose_no_key_and_no_reply() {
    let (server, mut client) = cache(16, "allkeys-lru");
    let keys = Keys::new("key", 3600, 4000);
    keys.write(&mut client, "");
    let before = server.rss();

    let mut readers = server.clients(16);
    for reader in &mut readers {
        reader.send(keys.each("GET", "")).unwrap();
    }
    wait_until("every reader has commands held back", || client.count_clients_with("qbuf") == readers.len());
    assert_a_write_costs_nothing(&mut client);
    for reader in &mut readers {
        assert_eq!(keys.read_survivors(reader), keys.count());
    }
    server.assert_growth_within(before, 16 * MB);
    assert!(client.info_number("total_net_output_bytes") > 16 * 3600 * 4000);
}

#[test]
fn a_blind_pipeline_loses_no_key_and_no_reply() {
    const PASSES: usize = 25;
    let (server, mut client) = cache(8, "allkeys-lru");
    // Long names make the requests, 23 MB in all, more than the kernel's buffers could take.
    let keys = Keys::new(&"k".repeat(120), 6400, 1000);
    keys.write(&mut client, "");
    let before = server.rss();

    let mut blind = server.client();
    blind.send((0..PASSES).flat_map(|_| keys.each("GET", ""))).expect("the server goes on reading");
    assert_a_write_costs_nothing(&mut client);
    for _ in 0..PASSES {
        assert_eq!(keys.read_survivors(&mut blind), keys.count());
    }
    server.assert_growth_within(before, 36 * MB);
}

#[test]
fn queued_commands_evict_nothing() {
    let (server, mut client) = cache(8, "allkeys-lru");
    let keys = Keys::new("key", 7000, 1000);
    keys.write(&mut client, "");

    let mut queuer = server.client();
    queuer.ok("MULTI");
    let replies = queuer.pipeline(Keys::new("queued", 2000, 10_000).sets(""));
    assert!(replies.iter().all(|reply| *reply == Value::status("QUEUED")));
    wait_until("the queue counts against clients", || client.info_number("mem_clients_normal") > 20_000_000);
    assert_a_write_costs_nothing(&mut client);
    queuer.ok("DISCARD");
    keys.assert_intact(&mut client);
}

/// Replaces a value of 24 MB with another while a slow reader is being sent it. The data is 30 MB throughout.
fn assert_the_reader_pays_for_a_replaced_value(limit_in_megabytes: u64) {
    const SIZE: u64 = 24 * MB;
    let (server, mut client) = cache(limit_in_megabytes, "allkeys-lru");
    let (old, new) = (pattern(1, SIZE as usize), pattern(2, SIZE as usize));
    assert_eq!(client.call(&args!["SET", "large", old]), Value::ok());
    let keys = Keys::new("key", 6000, 1000);
    keys.write(&mut client, "");

    let mut reader = server.client();
    reader.send([args!["GET", "large"]]).unwrap();
    wait_until("the reply has begun", || reader.has_reply());
    assert_eq!(client.call(&args!["SET", "large", new]), Value::ok());
    assert!(client.info_number("mem_frozen_values") >= SIZE);
    assert!(client.info_number("mem_clients_normal") >= SIZE);
    assert!(client.data_bytes() <= 32 * MB);
    assert_a_write_costs_nothing(&mut client);

    assert_eq!(reader.read(), Value::Bulk(old));
    assert_eq!(reader.run("GET large"), Value::Bulk(new));
    wait_for_fall("mem_frozen_values", 0, || client.info_number("mem_frozen_values"));
    keys.assert_intact(&mut client);
}

#[test]
fn a_large_value_replaced_while_it_is_sent_arrives_whole_and_counts_against_clients() {
    assert_the_reader_pays_for_a_replaced_value(64);
}

#[test]
fn replacing_a_large_value_that_is_being_sent_evicts_nothing_from_a_full_cache() {
    assert_the_reader_pays_for_a_replaced_value(32);
}
