//! Subscribers that fall behind.

use std::iter::repeat_n;

use super::subscriber;
use crate::support::{Client, MB, Server, Value, args, pattern, wait_for_fall, wait_until, words};

const CLOSINGS: &str = "client_output_buffer_limit_disconnections";

fn publish_a_megabyte(publisher: &mut Client) {
    publisher.pipeline(repeat_n(args!["PUBLISH", "a", pattern(0, 10_000)], 100));
}

#[test]
fn a_subscriber_that_reads_nothing_is_closed_and_costs_no_key_and_no_other_subscriber() {
    for threads in [1, 4] {
        let limits = "--maxmemory 4mb --maxmemory-policy allkeys-lru --client-output-buffer-limit pubsub 8mb 0 0";
        let server = Server::with(&format!("--threads {threads} {limits}"));
        let (mut publisher, mut slow, mut quick) =
            (server.client(), subscriber(&server, 2, "a"), subscriber(&server, 3, "a"));
        publisher.ok("SET kept 1");
        for _ in 0..30 {
            publish_a_megabyte(&mut publisher);
            assert!((0..100).all(|_| quick.read().items()[2].bytes().len() == 10_000));
        }
        assert_eq!((publisher.info_number(CLOSINGS), publisher.info_number("evicted_keys")), (1, 0));
        assert!((slow.read_until_closed() as u64) < 20 * MB);
        wait_for_fall("mem_clients_normal", MB, || publisher.info_number("mem_clients_normal"));
    }
}

#[test]
fn the_soft_limit_closes_a_subscriber_with_no_further_message() {
    let server = Server::with("--client-output-buffer-limit pubsub 0 1mb 1");
    let (mut publisher, _slow) = (server.client(), subscriber(&server, 2, "a"));
    publisher.call(&args!["PUBLISH", "a", pattern(0, 16 << 20)]);
    wait_until("it is closed", || publisher.info_number(CLOSINGS) == 1);
}

/// The kernel's buffers take any one subscriber's share, so the subscribers keep up however they are scheduled.
#[test]
fn a_pipelining_publisher_waits_for_the_server_rather_than_cut_a_subscriber_off() {
    for threads in [1, 4] {
        let server = Server::with(&format!("--threads {threads} --client-output-buffer-limit pubsub 400kb 0 0"));
        let (mut publisher, mut listener) = (server.client(), subscriber(&server, 2, "a"));
        assert_eq!(
            publisher.pipeline(repeat_n(args!["PUBLISH", "a", pattern(0, 1000)], 900)),
            vec![Value::Int(1); 900]
        );
        listener.send([words("PING")]).unwrap();
        assert!((0..900).all(|_| listener.read().items().len() == 3));
    }
}
