//! Keyspace notifications, compared with Redis's and under several workers.

use crate::differential::run_sequences;
use crate::support::{Server, Value, args};

#[test]
fn random_commands_are_announced_as_in_redis_on_one_thread() {
    run_sequences(2, 1, true);
}

#[test]
fn random_commands_are_announced_as_in_redis_on_four_threads() {
    run_sequences(3, 4, true);
}

#[test]
fn the_events_of_a_key_come_in_the_order_of_its_changes_whichever_workers_make_them() {
    const WRITERS: usize = 4;
    const ROUNDS: usize = 2000;
    let server = Server::with("--threads 4 --notify-keyspace-events Kgln");
    let mut listener = server.client();
    listener.run("SUBSCRIBE __keyspace@0__:list");
    let round = [args!["RPUSH", "list", "x"], args!["LPOP", "list"]];
    server.crowd(WRITERS, |_, client| (0..ROUNDS).for_each(|_| _ = client.pipeline(&round)), |own| _ = own.run("PING"));

    // The events alone must tell a possible story of the list.
    let (mut len, mut pops) = (None, 0);
    while pops < WRITERS * ROUNDS || len.is_some() {
        len = match (listener.read().items()[2].text(), len) {
            ("new", None) => Some(0),
            ("rpush", Some(len)) => Some(len + 1),
            ("lpop", Some(len @ 1..)) => {
                pops += 1;
                Some(len - 1)
            }
            ("del", Some(0)) => None,
            (event, len) => panic!("{event} came while the length was {len:?}"),
        };
    }
    assert_eq!(listener.run("PING").items()[0], Value::bulk("pong"));
}
