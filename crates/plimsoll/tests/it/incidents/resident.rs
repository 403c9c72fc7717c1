//! Resident memory, by the kernel's count, follows the data.

use super::cache;
use crate::support::{Client, Keys, MB, Server, args, wait_for_fall};

/// What a server that has done some work keeps beyond its data: its code's pages, stacks and the allocator's own.
const WORKING_MEMORY: u64 = 4 * MB;

/// Writes about 50 MB, lets `shrink` remove some, and waits for resident memory to fall to `percent` of what it took.
#[track_caller]
fn assert_memory_returns(keys: &Keys, percent: u64, shrink: impl FnOnce(&mut Client)) -> Server {
    let (server, mut client) = cache(64, "allkeys-lru");
    let empty = server.rss();
    keys.write(&mut client, "");
    let taken = server.rss() - empty;
    assert!(taken > 40 * MB, "the keys took only {taken} bytes");
    shrink(&mut client);
    // Nothing more is sent, so the server must do this unprompted.
    wait_for_fall("resident memory", empty + WORKING_MEMORY + taken * percent / 100, || server.rss());
    server
}

#[test]
fn most_code_has_not_run_and_is_not_resident() {
    let server = Server::with("");
    let (resident, mapped) = (server.program_bytes("Rss:"), server.program_bytes("Size:"));
    assert!(resident < mapped / 2, "{resident} of {mapped} bytes are resident");
}

#[test]
fn memory_returns_after_four_keys_in_five_are_deleted() {
    let keys = Keys::new("key", 200_000, 240);
    let server = assert_memory_returns(&keys, 22, |client| {
        let doomed = keys.numbers.clone().filter(|number| number % 5 != 0);
        client.pipeline(doomed.map(|number| args!["DEL", keys.name(number)]));
    });
    assert_eq!(keys.survivors(&mut server.client()), 40_000);
}

#[test]
fn memory_returns_after_flushall() {
    for command in ["FLUSHALL", "FLUSHALL ASYNC"] {
        let server = assert_memory_returns(&Keys::new("key", 200_000, 240), 0, |client| {
            client.ok(command);
            assert_eq!(client.run("DBSIZE").int(), 0);
        });
        assert_eq!(server.client().info_number("lazyfree_pending_objects"), 0);
    }
}

#[test]
fn memory_returns_after_a_big_key_is_deleted_expired_or_evicted() {
    for command in ["DEL big:0", "UNLINK big:0", "PEXPIRE big:0 1", "CONFIG SET maxmemory 1mb"] {
        let server = assert_memory_returns(&Keys::new("big", 1, 48 << 20), 0, |client| _ = client.run(command));
        assert_eq!(server.client().run("DBSIZE").int(), 0, "{command}");
    }
}

#[test]
fn memory_follows_maxmemory_while_the_sizes_of_values_shift() {
    const LIMIT: u64 = 48 * MB;
    let (server, mut client) = cache(LIMIT / MB, "allkeys-lru");
    let (empty, allowance) = (server.rss(), LIMIT + LIMIT / 20 + WORKING_MEMORY);
    for (phase, size) in [100, 1000, 10_000, 100_000, 300].into_iter().enumerate() {
        Keys::new(&format!("phase-{phase}"), LIMIT as usize / size, size).write(&mut client, "");
        assert!(client.data_bytes() > LIMIT * 9 / 10, "the cache is not full of values of {size} bytes");
        server.assert_growth_within(empty, allowance);
    }
}
