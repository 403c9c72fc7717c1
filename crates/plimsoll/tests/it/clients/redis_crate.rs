//! The `redis` crate's blocking client.

use std::collections::HashMap;
use std::sync::mpsc;
use std::thread;
use std::time::Duration;

use redis::{Commands, Connection, PushKind, Script, Value};

use crate::support::Server;

const PROTOCOLS: [&str; 2] = ["resp2", "resp3"];

fn connect(server: &Server, protocol: &str) -> Connection {
    let url = format!("redis://127.0.0.1:{}/2?protocol={protocol}", server.port());
    let connection = redis::Client::open(url).unwrap().get_connection().unwrap();
    // This turns a hung server into a failed test.
    connection.set_read_timeout(Some(Duration::from_secs(60))).unwrap();
    connection
}

#[test]
fn a_pipeline_gives_typed_replies() {
    for protocol in PROTOCOLS {
        let server = Server::with("");
        let mut pipeline = redis::pipe();
        pipeline.hset_multiple("user", &[("age", 36), ("visits", 2)]).ignore().hgetall("user");
        pipeline.zadd("board", "ada", 1.5).ignore().zrange_withscores("board", 0, -1).get("missing");
        let (user, board, missing): (HashMap<String, u8>, Vec<(String, f64)>, Value) =
            pipeline.query(&mut connect(&server, protocol)).unwrap();
        assert_eq!(user, HashMap::from([("age".into(), 36), ("visits".into(), 2)]));
        assert_eq!((board, missing), (vec![("ada".into(), 1.5)], Value::Nil));
    }
}

#[test]
fn racing_transactions_lose_no_update() {
    let server = Server::with("");
    thread::scope(|scope| {
        for protocol in PROTOCOLS.repeat(2) {
            let mut connection = connect(&server, protocol);
            scope.spawn(move || {
                for _ in 0..100 {
                    let () = redis::transaction(&mut connection, &["n"], |connection, pipeline| {
                        let count: Option<u32> = connection.get("n")?;
                        pipeline.set("n", count.unwrap_or(0) + 1).ignore().query(connection)
                    })
                    .unwrap();
                }
            });
        }
    });
    assert_eq!(connect(&server, "resp2").get("n"), Ok(400));
}

#[test]
fn a_script_is_loaded_on_first_use() {
    for protocol in PROTOCOLS {
        let server = Server::with("");
        let mut connection = connect(&server, protocol);
        let script = Script::new("return {redis.call('INCRBY', KEYS[1], ARGV[1]), ARGV[2]}");
        for total in [5, 10] {
            assert_eq!(script.key("n").arg(5).arg("echo").invoke(&mut connection), Ok((total, "echo".to_owned())));
        }
        let refusal = Script::new("return redis.call('LPOP', KEYS[1])").key("n").invoke::<()>(&mut connection);
        assert_eq!(refusal.unwrap_err().code(), Some("WRONGTYPE"));
    }
}

#[test]
fn a_subscriber_gets_messages_and_then_runs_commands_again() {
    for protocol in PROTOCOLS {
        let server = Server::with("");
        let mut connection = connect(&server, protocol);
        let mut subscriber = connection.as_pubsub();
        subscriber.subscribe("news").unwrap();
        subscriber.psubscribe("n*").unwrap();
        assert_eq!(connect(&server, protocol).publish("news", "hello"), Ok(2));
        for pattern in [None, Some("n*".to_owned())] {
            let message = subscriber.get_message().unwrap();
            assert_eq!((message.get_channel_name(), message.get_payload()), ("news", Ok("hello".to_owned())));
            assert_eq!(message.get_pattern(), Ok(pattern));
        }
        drop(subscriber);
        assert_eq!(connection.publish("news", "nobody hears"), Ok(0));
    }
}

#[test]
fn an_invalidation_arrives_as_a_push() {
    let server = Server::with("");
    let (mut connection, (sender, pushes)) = (connect(&server, "resp3"), mpsc::channel());
    connection.set_push_sender(sender);
    redis::cmd("CLIENT").arg("TRACKING").arg("ON").exec(&mut connection).unwrap();
    assert_eq!(connection.get("k"), Ok(None::<u8>));
    let () = connect(&server, "resp3").set("k", 1).unwrap();
    assert_eq!(connection.get("k"), Ok(1));
    let push = pushes.try_recv().expect("the invalidation comes before the new value");
    assert_eq!(
        (push.kind, push.data),
        (PushKind::Invalidate, vec![Value::Array(vec![Value::BulkString(b"k".into())])])
    );
}
