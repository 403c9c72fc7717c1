//! What can still happen on Plimsoll, and what its own commands then say.

use std::fs;

use tempfile::NamedTempFile;

use super::{await_finding, examine, fill, grow, named, write_spread};
use crate::support::{Client, Keys, Server, Value, args, wait_until, words};

/// Follows a path of field names and list places.
#[track_caller]
fn at<'a>(reply: &'a Value, path: &str) -> &'a Value {
    path.split(' ').fold(reply, |value, step| {
        let field = || value.items().chunks(2).find(|pair| pair[0] == Value::bulk(step)).map(|pair| &pair[1]);
        step.parse()
            .map_or_else(|_| field(), |place: usize| value.items().get(place))
            .unwrap_or_else(|| panic!("no {path} in {reply:?}"))
    })
}

/// The item of a list that has this field.
fn row<'a>(list: &'a Value, field: &str, value: &str) -> Option<&'a Value> {
    list.items().iter().find(|item| *at(item, field) == Value::bulk(value))
}

/// The latest of its kind.
#[track_caller]
fn incident(client: &mut Client, kind: &str) -> Value {
    let mut found = None;
    wait_until(kind, || {
        found = row(at(&client.run("MEMORY INCIDENTS"), "incidents"), "kind", kind).cloned();
        found.is_some()
    });
    found.unwrap()
}

#[test]
fn the_incident_of_a_full_server_names_the_writer_after_the_data_has_gone() {
    let server = Server::with("--maxmemory 4mb");
    let mut client = server.client();
    Keys::new("user", 200, 100).write(&mut client, "");
    fill(&mut named(&server, "importer"), b"report");
    examine(&server).has("critical", "refusing-writes").names("name=\"importer\"").names("Writes refused of late");
    client.run_all("CONFIG SET maxmemory 8mb; FLUSHALL");
    let incident = incident(&mut client, "refused-writes");
    let causes = ["policy", "clients 0 name", "commands 0 command", "prefixes 0 pattern"];
    assert_eq!(causes.map(|path| at(&incident, path).text()), ["noeviction", "importer", "set", "report:*"]);
    assert!(at(&incident, "limit").int() == 4 << 20 && at(&incident, "peaks data").int() >= 4_000_000, "{incident:?}");
}

#[test]
fn a_quota_that_refuses_writes_is_named_and_raised_with_its_other_options_kept() {
    let server = Server::with("--maxmemory 64mb --maxmemory-policy allkeys-lru");
    let mut client = server.client();
    client.ok("KEYRULE SET queue:* protect quota 2mb");
    fill(&mut client, b"queue");
    let report = examine(&server);
    report.lacks("refusing-writes");
    report.has("critical", "full-quota").names("\"queue:*\" allows 2.00M").mend(&server, "protect quota 3145728");
    Keys::new("queue:more", 100, 1000).write(&mut client, "");
    examine(&server).lacks("full-quota");
}

#[test]
fn readers_that_do_not_read_are_named_and_cost_no_key() {
    let server = Server::with("--maxmemory 4mb --maxmemory-policy allkeys-lru");
    let (mut client, mut reader) = (server.client(), named(&server, "greedy"));
    grow(&mut client, "SADD", b"members", 2000);
    reader.send(vec![words("SMEMBERS members"); 2000]).unwrap();
    let incident = incident(&mut client, "paused-clients");
    let causes = ["clients 0 name", "commands 0 command"].map(|path| at(&incident, path).text());
    assert_eq!(causes, ["greedy", "smembers"]);
    examine(&server).has("notice", "client-memory").names("name=\"greedy\"").names("Command smembers");
    assert_eq!(at(&client.run("MEMORY TOP BY reply-bytes"), "keys 0 key").text(), "members");
    (0..2000).for_each(|_| assert_eq!(reader.read().items().len(), 2000));
    // Its commands were quick, and waited long. Another worker than this client's may have to report that.
    wait_until("the wait is counted", || at(&client.run("MEMORY INCIDENTS"), "queueing longest-ms").int() >= 100);
    assert_eq!(client.info_number("evicted_keys"), 0);
}

#[test]
fn a_client_that_is_closed_for_its_memory_is_named_after_it_has_gone() {
    let server = Server::with("--maxmemory-clients 2mb");
    let hoard = |client: &mut Client| {
        client.ok("MULTI");
        Keys::new("queued", 300, 10_000).sets("").all(|set| client.try_call(&set).is_some())
    };
    let mut hoarder = named(&server, "hoarder");
    wait_until("it is closed", || !hoard(&mut hoarder) || hoarder.try_call(&words("DISCARD")).is_none());
    let finding = await_finding(&server, "", "warning", "client-memory");
    finding.names("name=\"hoarder\"").mend(&server, "CONFIG SET maxmemory-clients");
    assert!(hoard(&mut server.client()));
}

#[test]
fn a_stall_is_traced_to_its_command_and_client() {
    let server = Server::with("--enable-debug-command yes --slowlog-log-slower-than 60000000");
    named(&server, "sleeper").ok("DEBUG SLEEP 0.5");
    let finding = await_finding(&server, "", "warning", "queueing");
    finding.names("Command debug").names("name=\"sleeper\"");
    assert_eq!(server.client().run("SLOWLOG LEN").int(), 0);
}

#[test]
fn locks_that_have_lost_their_share_to_look_alikes_are_protected() {
    let server = Server::with("--maxmemory 4mb --maxmemory-policy allkeys-lru");
    let (mut client, locks) = (server.client(), Keys::new("lock", 100, 20));
    write_spread(&mut client, &Keys::new("page", 5000, 1000));
    locks.write(&mut client, "NX PX 240000");
    examine(&server).lacks("evictable-locks");
    Keys::new("seen", 4000, 200).write(&mut client, "NX EX 200");
    let late = locks.following();
    late.write(&mut client, "NX PX 240000");
    examine(&server)
        .has("warning", "evictable-locks")
        .names("\"lock:*\"")
        .mend(&server, "KEYRULE SET \"lock:*\" protect");
    write_spread(&mut client, &Keys::new("later", 10_000, 1000));
    late.assert_intact(&mut client);
    examine(&server).lacks("evictable-locks");
}

#[test]
fn configuration_that_a_spike_has_evicted_is_named_and_then_survives_the_next() {
    let server = Server::with("--maxmemory 4mb --maxmemory-policy allkeys-lru");
    let (mut client, config) = (server.client(), Keys::new("config", 500, 50));
    config.write(&mut client, "");
    let mut spike = Keys::new("page", 1000, 1000);
    let mut flood = |thousands| {
        let mut crawler = named(&server, "crawler");
        for _ in 0..thousands {
            spike = spike.following();
            write_spread(&mut crawler, &spike);
        }
    };
    flood(8);
    let why = client.run("MEMORY WHY config:7");
    assert_eq!(["fate", "policy"].map(|field| at(&why, field).text()), ["evicted", "allkeys-lru"]);
    let incident = incident(&mut client, "eviction");
    assert_eq!(["clients 0 name", "prefixes 0 pattern"].map(|path| at(&incident, path).text()), ["crawler", "page:*"]);
    let finding = examine(&server).has("critical", "evicting-permanent-keys");
    finding.names("\"config:*\"").names("to \"page:*\"").mend(&server, "KEYRULE SET \"config:*\" protect");
    config.write(&mut client, "");
    flood(8);
    config.assert_intact(&mut client);
    examine(&server).lacks("evicting-permanent-keys");
}

#[test]
fn one_off_keys_that_displace_the_hot_ones_are_answered_with_a_policy_that_keeps_them() {
    let server = Server::with("--maxmemory 4mb --maxmemory-policy allkeys-lru --lfu-decay-time 0");
    let (mut client, hot, mut once) = (server.client(), Keys::new("hot", 1000, 1000), Keys::new("once", 5000, 1000));
    // Gives the hot keys that outlast the burst.
    let mut round = || {
        let missing = client.pipeline(hot.sets("NX GET")).iter().filter(|old| **old == Value::NilBulk).count();
        (0..2).for_each(|_| _ = hot.survivors(&mut client));
        once = once.following();
        once.write(&mut client, "");
        hot.count() - missing
    };
    assert!((0..8).all(|_| round() < 100));
    examine(&server)
        .has("notice", "better-policy")
        .names("allkeys-lru hits")
        .mend(&server, "maxmemory-policy allkeys-");
    assert!((0..20).any(|_| round() > 800));
}

#[test]
fn the_biggest_keys_of_one_type_are_listed_with_no_scan() {
    let server = Server::with("");
    let mut client = server.client();
    Keys::new("small", 5000, 100).write(&mut client, "");
    for (name, size) in [("second", 20_000), ("first", 30_000), ("third", 11_000)] {
        grow(&mut client, "HSET", name.as_bytes(), size);
    }
    let top = client.run("MEMORY TOP BY elements COUNT 3");
    assert_eq!(
        ["keys 0 key", "keys 1 key", "keys 2 key"].map(|path| at(&top, path).text()),
        ["first", "second", "third"]
    );
    assert_eq!(at(&top, "keys 0 value").int(), 30_000);
    examine(&server).is_quiet();
}

#[test]
fn a_caller_that_forgets_the_ttl_is_found_by_its_prefix_and_stopped_by_a_rule() {
    let server = Server::with("--maxmemory 8mb --maxmemory-policy volatile-lru");
    let (mut client, timed) = (server.client(), Keys::new("cart", 2000, 1000));
    write_spread(&mut client, &timed);
    let endless = [timed.following(), timed.following().following()];
    endless.iter().for_each(|keys| keys.write(&mut client, ""));
    write_spread(&mut client, &Keys::new("page", 1000, 1000));
    let prefixes = client.run("MEMORY PREFIXES");
    assert_eq!(at(&prefixes, "prefixes 0 pattern").text(), "cart:*");
    assert_eq!(at(&prefixes, "prefixes 0 keys-without-ttl").int(), 4000);
    examine(&server).has("warning", "keys-without-ttl").mend(&server, "KEYRULE SET \"cart:*\" default-ttl 86400");
    client.ok("SET cart:new v");
    assert!(client.run("TTL cart:new").int() > 86_000);
    assert_eq!(at(&client.run("SWEEP cart:* NOTTL EXPIRE 86400"), "keys").int(), 4000);
    examine(&server).lacks("keys-without-ttl");
}

#[test]
fn the_forecast_names_a_wave_of_expiry() {
    let server = Server::with("");
    let mut client = server.client();
    Keys::new("user", 5000, 20).write(&mut client, "");
    Keys::new("price", 5000, 20).write(&mut client, "EX 600");
    let (forecast, deadline) = (client.run("MEMORY FORECAST"), client.run("PEXPIRETIME price:2500").int());
    assert_eq!(at(&forecast, "waves 0 pattern").text(), "price:*");
    assert!((4000..6000).contains(&at(&forecast, "waves 0 keys").int()), "{forecast:?}");
    assert!((at(&forecast, "waves 0 began").int()..=at(&forecast, "waves 0 ended").int() + 1000).contains(&deadline));
}

#[test]
fn a_policy_that_a_restart_would_lose_is_named_until_it_is_written() {
    let file = NamedTempFile::new().unwrap();
    let mut server = Server::plimsoll(&[file.path().to_str().unwrap(), "--timeout", "600"]);
    examine(&server).is_quiet();
    server.client().run_all("CONFIG SET maxmemory-policy allkeys-lfu masterauth hunter2; KEYRULE SET config:* protect");
    let finding = examine(&server).has("warning", "config-drift");
    finding.names(r#""maxmemory-policy" is "allkeys-lfu", and would be "noeviction""#).names("\"config:*\"");
    assert!(!finding.0.to_string().contains("hunter2"));
    finding.mend(&server, "CONFIG REWRITE");
    examine(&server).is_quiet();
    server.restart();
    assert_eq!(server.client().info("maxmemory_policy").unwrap(), "allkeys-lfu");

    server.client().ok("CONFIG SET timeout 900");
    assert!(examine(&server).has("warning", "config-drift").names("by the command line").lines("remedy").is_empty());
    fs::write(&file, "no-such-directive 1\n").unwrap();
    examine(&server).has("warning", "config-drift").names("would not start again");
}

#[test]
fn keys_whose_ttl_says_minus_two_are_told_apart() {
    let server = Server::with("--maxmemory 4mb --maxmemory-policy volatile-ttl");
    let mut client = server.client();
    client.run_all("SET expired v PX 1; SET deleted v; SET renamed v; SET evicted v EX 300");
    named(&server, "cleaner").run_all("DEL deleted; RENAME renamed other");
    write_spread(&mut client, &Keys::new("page", 8000, 1000));
    for fate in ["expired", "deleted", "renamed", "evicted", "unknown"] {
        wait_until("it has gone", || client.call(&args!["TTL", fate]).int() == -2);
        assert_eq!(at(&client.call(&args!["MEMORY", "WHY", fate]), "fate").text(), fate);
    }
    assert_eq!(at(&client.run("MEMORY WHY deleted"), "client name").text(), "cleaner");
}
