//! `MIGRATE`, with real servers at the other end, or with the test playing the target where the order of events matters.

use std::io::{BufReader, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::thread;

use crate::loading::contents::{FAR, add_every_type, add_large_things, contents};
use crate::support::{Args, Client, Keys, MB, Port, Server, Value, args, pattern, wait_until, words};

/// The command for the keys that follow, in database 0.
fn migration(port: u16, options: &str) -> Args {
    [args!["MIGRATE", "127.0.0.1", u32::from(port), "", 0, 60_000], words(options)].concat()
}

fn migrate(client: &mut Client, target: &Server, options: &str) -> Value {
    client.call(&migration(target.port(), options))
}

fn migrate_all(source: &Server, target: &Server) {
    let mut client = source.client();
    let keys = client.run("KEYS *").items().iter().map(|key| key.bytes().to_vec()).collect();
    assert_eq!(client.call(&[migration(target.port(), "KEYS"), keys].concat()), Value::ok());
    assert_eq!(client.run("DBSIZE").int(), 0);
}

#[test]
fn every_type_and_size_goes_to_redis_and_comes_back() {
    let (first, redis, second) = (Server::with(""), Server::redis(&[]), Server::with(""));
    add_every_type(&mut first.client(), 5);
    add_large_things(&first);
    // Libraries stay behind.
    let contents = |server| {
        let mut all = contents(server);
        all.remove(&(0, Value::Null));
        all
    };
    let mut expected = contents(&first);
    let deadlines: Vec<_> = expected.values_mut().map(|seen| seen.pop().unwrap()).collect();
    for (source, target) in [(&first, &redis), (&redis, &second)] {
        migrate_all(source, target);
        let mut found = contents(target);
        // A lifetime travels as a length of time, so the journey is added to it.
        for (seen, deadline) in found.values_mut().zip(&deadlines) {
            match (seen.pop().unwrap(), deadline) {
                (Value::Int(found), &Value::Int(sent @ 0..)) => assert!((sent - 5..sent + 120_000).contains(&found)),
                (found, sent) => assert_eq!(found, *sent),
            }
        }
        expected.iter().for_each(|(key, seen)| assert_eq!(found.get(key), Some(seen), "{key:?}"));
        assert_eq!(found.len(), expected.len());
    }
}

#[test]
fn a_large_value_is_not_copied_on_its_way() {
    let (source, target) = (Server::with(""), Server::redis(&[]));
    let (mut client, value) = (source.client(), pattern(1, 64 * MB as usize));
    assert_eq!(client.call(&args!["SET", "k", value]), Value::ok());
    let before = source.peak_rss();
    assert_eq!(migrate(&mut client, &target, "KEYS k"), Value::ok());
    source.assert_growth_within(before, 16 << 20);
    assert!(target.client().run("GET k").bytes() == value);
}

#[test]
fn options_and_refusals_have_the_outcome_that_they_have_on_redis() {
    let outcomes = |source: Server| {
        let target = Server::redis(&["--user", "app", "on", ">own", "~*", "+@all", "--requirepass", "secret"]);
        let (mut client, mut other) = (source.client(), target.client());
        other.ok("AUTH secret");
        other.ok("MSET b theirs d theirs");
        client.ok("MSET a 1 b 2 c 3 d 4 e 5");
        let mut seen = Vec::new();
        for options in [
            "KEYS a",
            "AUTH wrong KEYS a",
            "AUTH secret KEYS absent",
            "AUTH secret COPY KEYS a",
            "AUTH secret KEYS a",
            "AUTH secret KEYS b absent c d",
            "AUTH2 app own COPY REPLACE KEYS b",
            "AUTH2 app own REPLACE KEYS a d",
        ] {
            let reply = migrate(&mut client, &target, options);
            // Which error a stranger gets depends on how much it has sent.
            seen.push(if options == "KEYS a" { Value::status(&reply.error()[..40]) } else { reply });
            seen.extend([&mut client, &mut other].map(|it| it.run("MGET a b c d e")));
        }
        for db in [99, 3] {
            seen.push(client.run(&format!("MIGRATE 127.0.0.1 {} e {db} -1 REPLACE AUTH secret", target.port())));
        }
        other.ok("SELECT 3");
        seen.extend([client.run("GET e"), other.run("GET e")]);
        seen
    };
    assert_eq!(outcomes(Server::with("")), outcomes(Server::redis(&[])));
}

#[test]
fn a_key_is_not_lost_to_being_named_twice_or_sent_to_its_own_server() {
    let (source, target) = (Server::with(""), Server::with(""));
    let mut client = source.client();
    client.ok("SET k v");
    assert_eq!(migrate(&mut client, &source, "REPLACE KEYS k").error(), "ERR Target instance is this server");
    assert_eq!(migrate(&mut client, &target, "REPLACE KEYS k k"), Value::ok());
    assert_eq!([client.run("GET k"), target.client().run("GET k")], [Value::NilBulk, Value::bulk("v")]);
}

#[test]
fn transactions_and_scripts_migrate_too() {
    let (source, target) = (Server::with(""), Server::redis(&[]));
    let (mut client, keys) = (source.client(), Keys::new("k", 40, 10));
    keys.write(&mut client, "");
    let [queued, scripted] = [0..20, 20..40].map(|numbers| {
        migration(target.port(), &numbers.fold("KEYS".into(), |all: String, n| all + " " + &keys.name(n)))
    });
    let replies = client.pipeline([words("MULTI"), queued, words("DBSIZE"), words("EXEC")]);
    assert_eq!(replies[3].items(), [Value::ok(), Value::Int(20)]);
    assert_eq!(client.call(&[args!["EVAL", "return redis.call(unpack(ARGV))", 0], scripted].concat()), Value::ok());
    assert_eq!(client.run("DBSIZE").int(), 0);
    keys.assert_intact(&mut target.client());
}

#[test]
fn a_connection_is_used_again_and_replaced_once_the_target_has_closed_it() {
    let (source, target) = (Server::with(""), Server::redis(&["--requirepass", "secret"]));
    let (mut client, mut other) = (source.client(), target.client());
    other.ok("AUTH secret");
    client.ok("MSET a 1 b 2 c 3 d 4");
    let before = other.info_number("total_connections_received");
    assert_eq!(client.info_number("migrate_cached_sockets"), 0);
    for key in ["a", "b"] {
        assert_eq!(migrate(&mut client, &target, &format!("AUTH secret KEYS {key}")), Value::ok());
    }
    assert_eq!(other.info_number("total_connections_received"), before + 1);
    assert_eq!(client.info_number("migrate_cached_sockets"), 1);
    assert!(migrate(&mut client, &target, "KEYS d").error().contains("NOAUTH"));
    other.run("CLIENT KILL TYPE normal");
    assert_eq!(migrate(&mut client, &target, "AUTH secret KEYS c"), Value::ok());
    assert_eq!(client.info_number("migrate_cached_sockets"), 1);
}

#[test]
fn no_increment_is_lost_to_migrations_that_race_it() {
    let (source, target, is_over) = (Server::with(""), Server::with(""), AtomicBool::new(false));
    let (mut client, mut other, mut moved) = (source.client(), target.client(), 0);
    let count = |reply: Value| if reply == Value::NilBulk { 0 } else { reply.text().parse::<i64>().unwrap() };
    thread::scope(|scope| {
        scope.spawn(|| {
            let mut writer = source.client();
            for _ in 0..300 {
                writer.run("INCR n");
                writer.run("BLPOP nothing 0.002");
            }
            is_over.store(true, Relaxed);
        });
        while !is_over.load(Relaxed) {
            let reply = migrate(&mut client, &target, "KEYS n");
            let arrived = count(other.run("GETDEL n"));
            assert_eq!(reply == Value::ok(), arrived > 0, "{reply:?}");
            moved += arrived;
        }
    });
    assert_eq!(moved + count(client.run("GET n")), 300);
}

/// A migration of `k` whose target is the test. It begins with the first `RESTORE` read and not yet answered.
struct Scene {
    source: Server,
    mover: Client,
    writer: Client,
    line: BufReader<TcpStream>,
    listener: TcpListener,
}

impl Scene {
    fn after(setting: &str) -> Scene {
        let (source, listener) = (Server::with("--threads 1"), TcpListener::bind("127.0.0.1:0").unwrap());
        let (mut mover, mut writer) = (source.client(), source.client());
        writer.run(setting);
        mover.send([migration(listener.local_addr().unwrap().port(), "KEYS k")]).unwrap();
        let line = BufReader::new(listener.accept().unwrap().0);
        let mut scene = Scene { source, mover, writer, line, listener };
        let first = scene.next_round();
        assert_eq!((first[0].text(), first.len()), ("RESTORE", 4));
        scene
    }

    fn answer(&mut self, reply: &str) {
        write!(self.line.get_mut(), "{reply}\r\n").unwrap();
    }

    /// Answers the greeting, and gives the command that follows.
    fn next_round(&mut self) -> Vec<Value> {
        assert_eq!(Value::read(&mut self.line).unwrap().items()[0].text(), "SELECT");
        self.answer("+OK");
        Value::read(&mut self.line).unwrap().items().to_vec()
    }

    fn expect_withdrawal(&mut self) {
        assert_eq!(self.next_round(), ["DEL", "k"].map(Value::bulk));
        self.answer(":1");
    }
}

#[test]
fn a_key_that_changes_on_its_way_is_sent_again() {
    let many: String = (0..2000).map(|n| format!(" {n} item-{n}")).collect();
    for (setting, change) in [
        ("SET k v".into(), "APPEND k w".into()),
        ("SET k v".into(), format!("EXPIREAT k {FAR}")),
        ("SETRANGE k 100000 v".into(), "SETRANGE k 5 w".into()),
        (format!("ZADD k{many}"), "ZINCRBY k 1 item-7".into()),
        (format!("HSET k{many}"), format!("HEXPIREAT k {FAR} FIELDS 1 7")),
        ("XGROUP CREATE k g $ MKSTREAM".into(), "XGROUP CREATECONSUMER k g ann".into()),
    ] as [(String, String); 6]
    {
        let mut scene = Scene::after(&setting);
        scene.writer.run(&change);
        let (payload, is_timed) = (scene.writer.run("DUMP k"), scene.writer.run("TTL k").int() > 0);
        scene.answer("+OK");
        let again = scene.next_round();
        assert!(again[3..] == [payload, Value::bulk("REPLACE")], "{change}");
        assert_eq!(again[2].text() != "0", is_timed);
        scene.answer("+OK");
        assert_eq!([scene.mover.read(), scene.writer.run("EXISTS k")], [Value::ok(), Value::Int(0)]);
    }
}

#[test]
fn a_key_that_is_deleted_on_its_way_is_deleted_at_the_target() {
    let mut scene = Scene::after("SET k v");
    scene.writer.run("DEL k");
    scene.answer("+OK");
    scene.expect_withdrawal();
    assert_eq!(scene.mover.read(), Value::status("NOKEY"));
}

#[test]
fn a_key_that_always_changes_stays_and_leaves_no_outdated_copy() {
    let mut scene = Scene::after("SET k 0");
    for delivery in 1..=5 {
        assert!(delivery == 1 || scene.next_round()[0].text() == "RESTORE");
        scene.writer.run("INCR k");
        scene.answer("+OK");
    }
    scene.expect_withdrawal();
    assert!(scene.mover.read().error().starts_with("ERR A key changed each time"));
    assert_eq!(scene.writer.run("GET k"), Value::bulk("5"));
}

#[test]
fn a_second_migration_of_a_key_waits_for_the_first() {
    let mut scene = Scene::after("SET k v");
    let (mut second, call) = (scene.source.client(), migration(scene.listener.local_addr().unwrap().port(), "KEYS k"));
    second.send([&call]).unwrap();
    let replies = scene.writer.pipeline([words("MULTI"), call, words("EXEC")]);
    assert_eq!(replies[2].items()[0].error(), "ERR A key is being migrated by another client");
    scene.answer("+OK");
    assert_eq!([scene.mover.read(), second.read()], [Value::ok(), Value::status("NOKEY")]);
}

#[test]
fn nothing_is_deleted_while_writes_are_paused() {
    let mut scene = Scene::after("SET k v");
    scene.writer.ok("CLIENT PAUSE 600000 WRITE");
    scene.answer("+OK");
    wait_until("the round is over", || scene.writer.info_number("migrate_cached_sockets") == 1);
    for _ in 0..50 {
        assert_eq!(scene.writer.run("GET k"), Value::bulk("v"));
        scene.writer.run("INFO");
    }
    scene.writer.ok("CLIENT UNPAUSE");
    assert_eq!([scene.mover.read(), scene.writer.run("EXISTS k")], [Value::ok(), Value::Int(0)]);
}

#[test]
fn a_target_that_is_dead_or_silent_or_no_redis_leaves_the_key() {
    const UNREAD: &str = "IOERR error or timeout reading to target instance";
    let mut scene = Scene::after("SET k v");
    scene.answer("HTTP/1.1 400 Bad Request");
    assert_eq!(scene.mover.read().error(), UNREAD);
    let (silent, dead) = (scene.listener.local_addr().unwrap().port(), Port::claim());
    assert_eq!(scene.mover.run(&format!("MIGRATE 127.0.0.1 {silent} k 0 20")).error(), UNREAD);
    let refusal = scene.mover.call(&migration(dead.number, "KEYS k"));
    assert_eq!(refusal.error(), "IOERR error or timeout connecting to the client");
    assert_eq!(scene.writer.run("GET k"), Value::bulk("v"));
    assert_eq!(scene.writer.info_number("migrate_cached_sockets"), 0);
}

#[test]
fn more_migrations_than_there_are_threads_all_end() {
    let (source, target, keys) = (Server::with(""), Server::redis(&[]), Keys::new("k", 40, 100));
    let mut other = target.client();
    keys.write(&mut source.client(), "");
    other.ok("CLIENT PAUSE 600000 WRITE");
    let mut movers: Vec<_> = (0..keys.count()).map(|_| source.client()).collect();
    for (number, mover) in movers.iter_mut().enumerate() {
        mover.send([migration(target.port(), &format!("KEYS {}", keys.name(number)))]).unwrap();
    }
    wait_until("all threads are held up", || other.info_number("blocked_clients") == 8);
    other.ok("CLIENT UNPAUSE");
    movers.iter_mut().for_each(|mover| assert_eq!(mover.read(), Value::ok()));
    keys.assert_intact(&mut other);
}
