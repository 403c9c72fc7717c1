//! What clients of a primary and of a replica can do.

use super::relay::Relay;
use super::{PAIRS, assert_in_step, await_offset, follow, pair, replica_of, start};
use crate::support::Make::{Plimsoll, Redis};
use crate::support::{Server, Value, args, commands, wait_until, words};

#[test]
fn wait_counts_the_replicas_that_have_the_connections_writes() {
    for (primary, replica) in PAIRS {
        let primary = start(primary, "");
        let (slow, _quick) = (replica_of(&primary, replica, ""), replica_of(&primary, replica, ""));
        let mut client = primary.client();
        assert_eq!(client.run_all("SET k old; WAIT 2 0")[1].int(), 2);
        slow.while_frozen(|| {
            let counts = client.run_all("SET k new; WAIT 1 0; WAIT 2 20; MULTI; WAIT 2 0; EXEC");
            assert_eq!([&counts[1], &counts[2], &counts[5].items()[0]].map(Value::int), [1, 1, 1]);
            client.send([words("WAIT 2 0")]).unwrap();
            primary.await_info("blocked_clients", "1");
        });
        assert_eq!(client.read().int(), 2);
        assert_eq!(slow.client().run("GET k"), Value::bulk("new"));
    }
}

#[test]
fn waitaof_counts_the_replicas_that_have_synced() {
    for (primary, replica) in PAIRS {
        let primary = start(primary, "");
        let _replicas = ["--appendonly yes --appendfsync always", ""].map(|flags| replica_of(&primary, replica, flags));
        let counts = primary.client().run_all("SET k v; WAIT 2 0; WAITAOF 0 1 0; WAITAOF 0 2 20");
        counts[2..].iter().for_each(|count| assert_eq!(count.items(), [0, 1].map(Value::Int)));
    }
}

#[test]
fn role_info_and_client_list_describe_both_ends() {
    let (primary, replica) = pair("--repl-ping-replica-period 9999 --replica-priority 7");
    let (mut ours, mut theirs) = (primary.client(), replica.client());
    ours.run_all("SET k v; WAIT 1 0");
    let (offset, port) = (ours.info_number("master_repl_offset"), replica.port());
    let listed = ["127.0.0.1".into(), port.to_string(), offset.to_string()].map(Value::bulk);
    let role = [Value::bulk("master"), Value::Int(offset as i64), Value::Array(vec![Value::Array(listed.into())])];
    wait_until("all is acknowledged", || ours.run("ROLE").items() == role);
    let [slave, host, connected] = ["slave", "127.0.0.1", "connected"].map(Value::bulk);
    assert_eq!(
        theirs.run("ROLE").items(),
        [slave, host, Value::Int(primary.port().into()), connected, role[1].clone()]
    );

    let line = ours.info("slave0").unwrap();
    assert!(line.starts_with(&format!("ip=127.0.0.1,port={port},state=online,offset={offset},lag=")), "{line}");
    let fields = ["master_port", "slave_repl_offset", "master_repl_offset", "slave_priority", "slave_read_only"];
    assert_eq!(fields.map(|field| theirs.info_number(field)), [primary.port().into(), offset, offset, 7, 1]);
    assert!(ours.run("CLIENT LIST TYPE replica").text().contains(" flags=S "));
    assert!(theirs.run("CLIENT LIST TYPE master").text().contains(" flags=M "));
    assert!(theirs.run("HELLO").items().contains(&Value::bulk("replica")));
}

#[test]
fn a_replica_answers_as_redis_does_with_its_link_up_and_down() {
    const PROBES: &str = "GET k; SET k w; DEL absent; FLUSHALL; PING; ECHO a; DBSIZE; SELECT 0; PUBLISH news x; \
        BLPOP list 1; GETEX k; SORT list; SORT_RO list; PFCOUNT sketch; WAIT 0 0; WAITAOF 0 0 0; FAILOVER; \
        MULTI; SET k w; EXEC; MULTI; GET k; EXEC; FUNCTION FLUSH; SCRIPT FLUSH; CONFIG GET replica-read-only; \
        XREADGROUP GROUP g c STREAMS s >; WATCH k; UNWATCH";
    let primary = start(Redis, "");
    primary.client().ok("SET k v");
    let (relay, replicas) = (Relay::to(&primary), [Redis, Plimsoll].map(|make| start(make, "")));
    let headers = ["", "#!lua\n", "#!lua flags=no-writes\n", "#!lua flags=no-writes,allow-stale\n"];
    let bodies = ["return 1", "return redis.pcall('GET', 'k')", "return redis.pcall('SET', 'k', 'w')"];
    let scripts = headers.iter().flat_map(|header| bodies.map(|body| args!["EVAL", format!("{header}{body}"), 0]));
    let again = words(&format!("REPLICAOF 127.0.0.1 {}", relay.port()));
    let probes: Vec<_> = commands(PROBES).chain(scripts).chain([again]).collect();
    let mut differences = String::new();
    let mut compare = || {
        let [theirs, ours] = replicas.each_ref().map(|replica| replica.client().pipeline(&probes));
        for ((probe, theirs), ours) in probes.iter().zip(theirs).zip(ours).filter(|((_, theirs), ours)| ours != theirs)
        {
            differences += &format!("{} gives {ours:?}, not {theirs:?}\n", probe.join(&b' ').escape_ascii());
        }
    };
    replicas.iter().for_each(|replica| follow(replica, relay.port()));
    replicas.iter().for_each(|replica| await_offset(replica, &primary));
    compare();
    relay.sever();
    replicas.iter().for_each(|replica| replica.await_info("master_link_status", "down"));
    compare();
    replicas.iter().for_each(|replica| replica.client().ok("CONFIG SET replica-serve-stale-data no"));
    compare();
    assert!(differences.is_empty(), "{differences}");
    replicas[1].client().refused("GET k", "MASTERDOWN ");
    relay.set(None);
    assert_in_step(&replicas[1], &primary);
}

#[test]
fn writes_need_as_many_replicas_as_are_asked_for() {
    let primary = start(Plimsoll, "--min-replicas-to-write 1");
    let mut client = primary.client();
    client.refused("SET k v", "NOREPLICAS ");
    client.refused("EVAL return(redis.call('SET','k','v')) 0", "NOREPLICAS ");
    assert_eq!(client.run("GET k"), Value::NilBulk);
    let replica = replica_of(&primary, Plimsoll, "--min-replicas-to-write 1");
    wait_until("writes are taken", || client.run("SET k v") == Value::ok());
    assert_eq!(client.info_number("min_slaves_good_slaves"), 1);
    client.run_all("WAIT 1 0; CONFIG SET min-replicas-max-lag 1");
    replica.while_frozen(|| {
        wait_until("writes are refused", || client.run("SET k v") != Value::ok());
        client.refused("SET k w", "NOREPLICAS ");
    });
    wait_until("writes are taken again", || client.run("SET k w") == Value::ok());
    assert_in_step(&replica, &primary);
}

#[test]
fn a_writable_replica_keeps_its_own_writes_to_itself_and_expires_them() {
    let (primary, replica) = pair("--replica-read-only no");
    let (below, mut client) = (replica_of(&replica, Plimsoll, ""), replica.client());
    client.run_all("SET own v; SET brief v PX 1; SET shared own");
    primary.client().ok("SET shared v");
    assert_in_step(&below, &primary);
    assert_eq!(client.run("MGET own shared").items(), ["v", "v"].map(Value::bulk));
    wait_until("the brief key has gone", || client.run("DBSIZE").int() == 2);
}

#[test]
fn messages_reach_the_subscribers_of_replicas() {
    for (primary, replica) in PAIRS {
        let primary = start(primary, "");
        let replica = replica_of(&primary, replica, "--notify-keyspace-events K$");
        let mut subscriber = replica.client();
        subscriber.run_all("SUBSCRIBE news; SSUBSCRIBE local; SUBSCRIBE __keyspace@0__:k");
        primary.client().run_all(
            "PUBLISH news a; SPUBLISH local b; MULTI; PUBLISH news c; SET k v; EXEC; \
             EVAL return(redis.call('PUBLISH','news','d')) 0",
        );
        for message in ["a", "b", "c", "set", "d"] {
            assert_eq!(subscriber.read().items()[2].text(), message);
        }
    }
}

#[test]
fn the_stream_wakes_readers_and_breaks_watches_and_caches_on_a_replica() {
    let (primary, replica) = pair("");
    let [mut reader, mut watcher, mut cacher] = [(); 3].map(|()| replica.client());
    reader.send([words("XREAD BLOCK 0 STREAMS stream $")]).unwrap();
    replica.await_info("blocked_clients", "1");
    watcher.run_all("WATCH k; MULTI; GET k");
    cacher.run_all("HELLO 3; CLIENT TRACKING ON; GET k");
    primary.client().run_all("SET k v; XADD stream 1-1 f v");
    assert_eq!(reader.read(), primary.client().run("XREAD STREAMS stream 0"));
    assert_eq!(watcher.run("EXEC"), Value::NilArray);
    assert_eq!(cacher.read().items()[1].items(), [Value::bulk("k")]);
}

#[test]
fn what_blocked_clients_take_is_taken_on_the_replica() {
    const WAITS: [&str; 6] = [
        "BLPOP list 0",
        "BLMOVE list taken LEFT RIGHT 0",
        "BLMPOP 0 1 list RIGHT COUNT 2",
        "BZPOPMIN sorted 0",
        "BZMPOP 0 1 sorted MAX",
        "XREADGROUP GROUP g ann BLOCK 0 STREAMS stream >",
    ];
    let primary = start(Plimsoll, "");
    let replicas = [Plimsoll, Redis].map(|make| replica_of(&primary, make, ""));
    let (mut client, mut waiters) = (primary.client(), primary.clients(WAITS.len()));
    client.ok("XGROUP CREATE stream g $ MKSTREAM");
    waiters.iter_mut().zip(WAITS).for_each(|(waiter, wait)| _ = waiter.send([words(wait)]).unwrap());
    primary.await_info("blocked_clients", "6");
    client.run_all("RPUSH list a b c d e; MULTI; ZADD sorted 1 a 2 b 3 c; XADD stream * f v; EXEC");
    waiters.iter_mut().for_each(|waiter| _ = waiter.read());
    replicas.iter().for_each(|replica| assert_in_step(replica, &primary));
}

#[test]
fn counters_that_are_given_to_a_stream_and_its_groups_are_sent() {
    for (primary, replica) in PAIRS {
        let primary = start(primary, "");
        let replica = replica_of(&primary, replica, "");
        primary.client().run_all(
            "XADD s 5-1 f v; XADD s 6-1 f v; XSETID s 9-1 ENTRIESADDED 50 MAXDELETEDID 2-1; \
             XGROUP CREATE s one 5-1 ENTRIESREAD 7; XGROUP CREATE s two 0; XGROUP SETID s two 5-1 ENTRIESREAD 3; \
             XREADGROUP GROUP two ann STREAMS s >",
        );
        assert_in_step(&replica, &primary);
    }
}

#[test]
fn a_script_chooses_which_of_its_writes_are_sent() {
    let (primary, replica) = pair("");
    for choice in ["ALL", "AOF", "REPLICA", "NONE"] {
        let script = format!("redis.set_repl(redis.REPL_{choice}) return redis.call('SET', '{choice}', 'v')");
        assert_eq!(primary.client().call(&args!["EVAL", script, 0]), Value::ok());
    }
    await_offset(&replica, &primary);
    assert_eq!(replica.client().run_all("EXISTS ALL REPLICA; EXISTS AOF NONE"), [2, 0].map(Value::Int));
}

#[test]
fn libraries_follow_each_change() {
    let library = |name: &str, reply: u32| {
        format!("#!lua name={name}\nredis.register_function('{name}', function() return {reply} end)")
    };
    let names = |server: &Server| server.client().run("FUNCTION LIST").items().len();
    for (primary, replica) in PAIRS {
        let primary = start(primary, "");
        let (replica, mut client) = (replica_of(&primary, replica, ""), primary.client());
        client.call(&args!["FUNCTION", "LOAD", library("one", 1)]).text();
        let dump = client.run("FUNCTION DUMP");
        for (change, count) in [
            (args!["FUNCTION", "LOAD", "REPLACE", library("one", 2)], 1),
            (words("FUNCTION DELETE one"), 0),
            (args!["FUNCTION", "RESTORE", dump.bytes()], 1),
            (words("FUNCTION FLUSH"), 0),
        ] {
            client.call(&change).text();
            assert_in_step(&replica, &primary);
            assert_eq!(names(&replica), count);
        }
    }
}
