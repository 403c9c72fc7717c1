//! Many workers on one keyspace behave as one.

use std::collections::HashSet;
use std::iter::repeat_n;

use crate::support::{Args, Client, Keys, Server, Value, args, wait_for_fall, wait_until, words};

const WORKERS: usize = 8;
/// Enough keys that they are sure to lie in several shards.
const NAMES: [&str; 8] = ["a", "b", "c", "d", "e", "f", "g", "h"];

fn server() -> Server {
    Server::with(&format!("--threads {WORKERS} --enable-debug-command yes"))
}

/// Many readings of all of [`NAMES`], each by one `MGET`.
fn snapshots(client: &mut Client) -> Vec<Value> {
    client.pipeline(repeat_n(words(&format!("MGET {}", NAMES.join(" "))), 100))
}

fn number(value: &Value) -> i64 {
    if *value == Value::NilBulk { 0 } else { value.text().parse().unwrap() }
}

/// Sends many commands, a few at a time, so that writers interleave.
fn send_in_bursts(client: &mut Client, bursts: usize, mut command: impl FnMut(&mut fastrand::Rng) -> Vec<Args>) {
    let mut random = fastrand::Rng::new();
    for _ in 0..bursts {
        let replies = client.pipeline((0..20).flat_map(|_| command(&mut random)));
        let is_unexpected = |reply: &&Value| matches!(reply, Value::Error(text) if text != "ERR no such key");
        assert_eq!(replies.iter().find(is_unexpected), None);
    }
}

#[test]
fn mget_never_sees_half_of_an_mset() {
    let mset = |random: &mut fastrand::Rng| {
        let (mut names, value) = (NAMES, random.u32(..));
        // Writers that name their keys in different orders are the ones that could deadlock.
        random.shuffle(&mut names);
        vec![words(&format!("MSET {}", names.map(|name| format!("{name} {value}")).join(" ")))]
    };
    server().crowd(
        6,
        |_, client| send_in_bursts(client, 200, mset),
        |client| {
            for snapshot in snapshots(client) {
                assert!(snapshot.items().iter().all(|value| *value == snapshot.items()[0]), "{snapshot:?}");
            }
        },
    );
}

#[test]
fn a_renamed_key_is_always_in_exactly_one_place() {
    let server = server();
    server.client().ok("SET a 1");
    let rename = |random: &mut fastrand::Rng| {
        vec![args!["RENAME", random.choice(NAMES).unwrap(), random.choice(NAMES).unwrap()]]
    };
    server.crowd(
        6,
        |_, client| send_in_bursts(client, 400, rename),
        |client| {
            for snapshot in snapshots(client) {
                assert_eq!(snapshot.items().iter().map(number).sum::<i64>(), 1, "{snapshot:?}");
            }
        },
    );
}

#[test]
fn transfers_in_transactions_keep_the_total() {
    let server = server();
    let transfer = |random: &mut fastrand::Rng| {
        let ([from, to], amount) = ([(); 2].map(|()| random.choice(NAMES).unwrap()), random.u32(1..100));
        vec![args!["MULTI"], args!["DECRBY", from, amount], args!["INCRBY", to, amount], args!["EXEC"]]
    };
    server.crowd(
        6,
        |_, client| send_in_bursts(client, 200, transfer),
        |client| {
            for snapshot in snapshots(client) {
                assert_eq!(snapshot.items().iter().map(number).sum::<i64>(), 0, "{snapshot:?}");
            }
        },
    );
    assert_eq!(server.client().run("DBSIZE").int(), 8);
}

/// Has each worker's client add `each` to the key `n`, while a reader checks that it never goes down.
fn assert_increments_add_up(each: usize, add: impl Fn(&mut Client) + Sync) {
    let (server, mut latest) = (server(), 0);
    server.crowd(
        WORKERS,
        |_, client| add(client),
        |client| {
            let now = number(&client.run("GET n"));
            assert!(now >= latest, "the count fell from {latest} to {now}");
            latest = now;
        },
    );
    assert_eq!(number(&server.client().run("GET n")) as usize, WORKERS * each);
}

#[test]
fn concurrent_increments_add_up() {
    assert_increments_add_up(500 * 20, |client| send_in_bursts(client, 500, |_| vec![words("INCR n")]));
}

#[test]
fn increments_guarded_by_watch_lose_nothing() {
    assert_increments_add_up(150, |client| {
        let mut done = 0;
        while done < 150 {
            let seen = number(&client.pipeline([words("WATCH n"), words("GET n")])[1]);
            let replies = client.pipeline([args!["MULTI"], args!["SET", "n", seen + 1], args!["EXEC"]]);
            done += usize::from(replies[2] != Value::NilArray);
        }
    });
}

#[test]
fn scan_sees_every_lasting_key_while_the_keyspace_grows_and_shrinks() {
    let server = server();
    let lasting = Keys::new("lasting", 3000, 8);
    lasting.write(&mut server.client(), "");
    let churn = |number, client: &mut Client| {
        let passing = Keys::new(&format!("passing-{number}"), 50_000, 8);
        for _ in 0..2 {
            passing.write(client, "");
            client.pipeline(passing.each("DEL", ""));
        }
    };
    server.crowd(2, churn, |client| {
        let (mut cursor, mut seen) = ("0".to_owned(), HashSet::new());
        loop {
            let reply = client.run(&format!("SCAN {cursor} MATCH lasting:* COUNT 100"));
            seen.extend(reply.items()[1].items().iter().map(|name| name.text().to_owned()));
            cursor = reply.items()[0].text().into();
            if cursor == "0" {
                break;
            }
        }
        assert_eq!(seen.len(), lasting.count());
    });
}

/// Makes `holder` change `k` and keep its shard, and its own worker, for `seconds`. Returns once it has them.
fn hold_shard(holder: &mut Client, observer: &mut Client, seconds: &str) {
    // The name shows others that the transaction has begun.
    for line in ["MULTI", "SET k during", "CLIENT SETNAME holder", &format!("DEBUG SLEEP {seconds}"), "SET k after"] {
        holder.run(line);
    }
    holder.send([words("EXEC")]).unwrap();
    wait_until("the shard is held", || observer.run("CLIENT LIST").text().contains("name=holder"));
}

/// `count` connections to the first worker, as many to the last, and the rest, which must stay open.
fn on_two_workers(server: &Server, count: usize) -> (Vec<Client>, Vec<Client>, Vec<Client>) {
    // Once the workers have one connection each, newcomers are dealt to them in order.
    let mut others = server.clients(1);
    wait_for_fall("connected_clients", 1, || others[0].info_number("connected_clients"));
    others.extend(server.clients(WORKERS - 1));
    let (mut first, mut last) = (Vec::new(), Vec::new());
    for _ in 0..count {
        let mut round = server.clients(WORKERS);
        first.push(round.remove(0));
        last.extend(round.pop());
        others.extend(round);
    }
    (first, last, others)
}

#[test]
fn a_busy_shard_parks_only_the_connections_that_need_it() {
    let server = server();
    let (mut first, mut last, _others) = on_two_workers(&server, 8);
    let [observer, parked, neighbours @ ..] = &mut last[..] else { unreachable!() };
    // The test ends long before the sleep does.
    hold_shard(&mut first[0], observer, "600");
    let waiting = observer.count_clients_with("qbuf");
    parked.send([words("GET k")]).unwrap();
    wait_until("the reader of k is parked", || observer.count_clients_with("qbuf") > waiting);

    for (neighbour, name) in neighbours.iter_mut().zip(NAMES) {
        neighbour.send([args!["INCR", name]]).unwrap();
    }
    // The hash is keyed, so now and then one of these keys shares the busy shard.
    wait_until("keys of other shards are served", || {
        neighbours.iter_mut().map(Client::has_reply).filter(|&served| served).count() >= 3
    });
    assert!(!parked.has_reply() && !first[0].has_reply());
}

#[test]
fn a_parked_connection_goes_on_in_order_once_the_shard_is_free() {
    let server = server();
    let (mut first, mut last, _others) = on_two_workers(&server, 1);
    hold_shard(&mut first[0], &mut last[0], "0.3");
    let replies = last[0].pipeline(["INCR n", "GET k", "INCR n"].map(words));
    assert_eq!(replies, [Value::Int(1), Value::bulk("after"), Value::Int(2)]);
    assert_eq!(first[0].read().items().len(), 4);
}
