//! The order of messages between connections of different workers.

use std::thread;

use super::subscriber;
use crate::support::{Client, Server, Value, args, words};

#[test]
fn an_acknowledged_message_comes_before_the_reply_to_any_later_command() {
    let server = Server::with("--threads 4");
    let mut subscribers: Vec<_> = (0..4).map(|number| subscriber(&server, 2 + number % 2, "a")).collect();
    let mut publishers = server.clients(4);
    for number in 0..500 {
        assert_eq!(publishers[number % 4].call(&args!["PUBLISH", "a", number]).int(), 4);
        for subscriber in &mut subscribers {
            assert_eq!(subscriber.run("PING").items()[2].text(), number.to_string());
            subscriber.read();
        }
    }
}

#[test]
fn a_channels_subscribers_see_one_order_that_keeps_each_publishers() {
    const EACH: usize = 2000;
    let server = Server::with("--threads 4");
    let mut subscribers: Vec<_> = (0..4).map(|number| subscriber(&server, 2 + number % 2, "a")).collect();
    let publish = |publisher: usize, client: &mut Client| {
        client.pipeline((0..EACH).map(|number| args!["PUBLISH", "a", publisher * EACH + number]));
    };
    server.crowd(4, publish, |_| thread::yield_now());
    let read_all = |client: &mut Client| -> Vec<usize> {
        (0..4 * EACH).map(|_| client.read().items()[2].text().parse().unwrap()).collect()
    };
    let seen: Vec<_> = subscribers.iter_mut().map(read_all).collect();
    assert!(seen.iter().all(|order| *order == seen[0]));
    for publisher in 0..4 {
        let own = seen[0].iter().copied().filter(|number| number / EACH == publisher);
        assert!(own.eq(publisher * EACH..(publisher + 1) * EACH));
    }
}

#[test]
fn messages_come_only_between_the_confirmations_and_in_the_present_protocol() {
    let server = Server::with("--threads 4");
    let listen = |_, client: &mut Client| {
        for round in 0..200 {
            let ending = ["UNSUBSCRIBE", "RESET"][round % 2];
            client.send(["HELLO 3", "SUBSCRIBE a", "HELLO 2", ending, "PING"].map(words)).unwrap();
            let past_messages = |client: &mut Client, is_resp3: bool| loop {
                match client.read() {
                    Value::Push(items) if is_resp3 && items[0].text() == "message" => {}
                    Value::Array(items) if !is_resp3 && items[0].text() == "message" => {}
                    other => return other,
                }
            };
            assert!(matches!(client.read(), Value::Map(_)));
            assert_eq!(client.read().items()[0].text(), "subscribe");
            assert!(matches!(past_messages(client, true), Value::Array(items) if items[0].text() == "server"));
            let end = past_messages(client, false);
            assert!(end == Value::status("RESET") || end.items()[0].text() == "unsubscribe");
            assert_eq!(client.read(), Value::status("PONG"));
        }
    };
    server.crowd(3, listen, |publisher| drop(publisher.pipeline(vec![words("PUBLISH a x"); 200])));
}

#[test]
fn a_message_reaches_a_blocked_client_and_a_crowd_unasked() {
    let server = Server::with("--threads 4");
    let mut subscribers: Vec<_> = (0..300).map(|_| subscriber(&server, 3, "a")).collect();
    subscribers[0].send([words("BLPOP k 0")]).unwrap();
    assert_eq!(server.client().run("PUBLISH a x").int(), 300);
    assert!(subscribers.iter_mut().all(|subscriber| subscriber.read().items()[2].text() == "x"));
}
