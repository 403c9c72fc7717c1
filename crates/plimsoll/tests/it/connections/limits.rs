//! The memory that connections hold, and what becomes of those that hold too much.

use std::iter::repeat_n;

use super::Backend;
use crate::support::{Client, Keys, MB, Server, Value, args, pattern, wait_for_fall, wait_until, words};

on_each_backend![
    a_declared_length_reserves_no_memory,
    the_hard_output_limit_closes_a_client_at_once,
    the_soft_output_limit_closes_a_client_only_after_its_time,
    the_query_buffer_limit_closes_a_client_whose_command_is_longer,
    maxmemory_clients_closes_the_largest_client_that_may_be_evicted,
    a_reply_of_gigabytes_closes_its_client_and_not_the_server,
    clients_that_leave_give_all_their_memory_back,
];

/// More than the kernel's buffers take of a reply that is not being read.
const LARGE: usize = 16 << 20;
const OUTPUT_CLOSINGS: &str = "client_output_buffer_limit_disconnections";

/// A server that has a value of [`LARGE`] bytes at `large:0`.
fn with_large_value(backend: Backend, flags: &str) -> (Server, Client) {
    let server = backend.server(flags);
    let mut client = server.client();
    Keys::new("large", 1, LARGE).write(&mut client, "");
    (server, client)
}

fn asking_for_large_value(server: &Server) -> Client {
    let mut client = server.client();
    client.send([words("GET large:0")]).unwrap();
    client
}

/// Makes a connection hold `keys` in a transaction's queue.
fn queue(client: &mut Client, keys: &Keys) {
    client.ok("MULTI");
    assert!(client.pipeline(keys.sets("")).iter().all(|reply| *reply == Value::status("QUEUED")));
}

fn a_declared_length_reserves_no_memory(backend: Backend) {
    let server = backend.server("");
    let (mut observer, mut clients) = (server.client(), server.clients(20));
    let before = server.rss();
    let frames = ["*3\r\n$3\r\nSET\r\n$1\r\nk\r\n$500000000\r\nabc", "*100000000\r\n$3\r\nDEL\r\n"];
    for (client, frame) in clients.iter_mut().zip(frames.iter().cycle()) {
        client.send_raw(frame.as_bytes()).unwrap();
    }
    wait_until("every frame has arrived", || observer.count_clients_with("qbuf") == clients.len());
    assert!(observer.info_number("mem_clients_normal") < 2 * MB);
    server.assert_growth_within(before, 8 * MB);
}

fn the_hard_output_limit_closes_a_client_at_once(backend: Backend) {
    let (server, mut client) = with_large_value(backend, "--client-output-buffer-limit normal 1mb 0 0");
    assert!(asking_for_large_value(&server).read_until_closed() < LARGE);
    assert_eq!(client.info_number(OUTPUT_CLOSINGS), 1);
    assert_eq!(server.logged("client-output-buffer-limit"), 1);

    // Back-pressure keeps a pipeline of small replies under the limit, however much they come to.
    let small = Keys::new("small", 4000, 4000);
    small.write(&mut client, "");
    small.assert_intact(&mut client);
}

fn the_soft_output_limit_closes_a_client_only_after_its_time(backend: Backend) {
    let (server, mut client) = with_large_value(backend, "--client-output-buffer-limit normal 0 1mb 3600");
    let mut in_time = asking_for_large_value(&server);
    wait_until("the reply is held up", || client.count_clients_with("omem") == 1);
    assert_eq!(in_time.read().bytes().len(), LARGE);

    assert_eq!(client.call(&args!["CONFIG", "SET", "client-output-buffer-limit", "normal 0 1mb 1"]), Value::ok());
    let mut too_slow = asking_for_large_value(&server);
    wait_until("the slow client is closed", || client.info_number(OUTPUT_CLOSINGS) == 1);
    assert!(too_slow.read_until_closed() < LARGE);
    assert_eq!(in_time.run("PING"), Value::status("PONG"));
}

fn the_query_buffer_limit_closes_a_client_whose_command_is_longer(backend: Backend) {
    let server = backend.server("--client-query-buffer-limit 1mb");
    let (mut client, mut offender) = (server.client(), server.client());
    // The server may close the connection before all of this is written.
    let _ = offender.send([args!["SET", "long", pattern(0, 4 << 20)]]);
    assert_eq!(offender.read_until_closed(), 0);
    wait_until("it is counted", || client.info_number("client_query_buffer_limit_disconnections") == 1);
    assert_eq!(client.run("EXISTS long"), Value::Int(0));

    let replies = client.pipeline(Keys::new("shorter", 10, 600_000).sets(""));
    assert_eq!(replies, vec![Value::ok(); 10]);
}

fn maxmemory_clients_closes_the_largest_client_that_may_be_evicted(backend: Backend) {
    let server = backend.server("--maxmemory-clients 16mb");
    let [mut exempt, mut modest, mut greedy] = [(); 3].map(|()| server.client());
    let (many, few) = (Keys::new("many", 1000, 10_000), Keys::new("few", 50, 10_000));
    exempt.ok("CLIENT NO-EVICT on");
    queue(&mut exempt, &many);
    queue(&mut modest, &few);
    greedy.ok("MULTI");
    // The server may close the connection before all of this is written.
    let _ = greedy.send(many.sets(""));
    greedy.read_until_closed();

    assert_eq!(exempt.run("EXEC").items().len(), many.count());
    assert_eq!(modest.run("EXEC").items().len(), few.count());
    wait_until("it is counted", || modest.info_number("evicted_clients") == 1);
}

fn a_reply_of_gigabytes_closes_its_client_and_not_the_server(backend: Backend) {
    let server = backend.server("--maxmemory-clients 32mb");
    let (mut client, mut greedy) = (server.client(), server.client());
    let key = Keys::new("k", 1, 8000);
    key.write(&mut client, "");
    let before = server.rss();
    let mget: Vec<_> = [b"MGET".to_vec()].into_iter().chain(repeat_n(b"k:0".to_vec(), 400_000)).collect();
    greedy.send([mget]).unwrap();
    assert!((greedy.read_until_closed() as u64) < 32 * MB);
    wait_until("it is counted", || client.info_number("evicted_clients") == 1);
    key.assert_intact(&mut client);
    server.assert_growth_within(before, 64 * MB);
}

fn clients_that_leave_give_all_their_memory_back(backend: Backend) {
    let (server, mut observer) = with_large_value(backend, "");
    wait_for_fall("connected_clients", 1, || observer.info_number("connected_clients"));
    // The observer's own buffers are counted too, and vary a little.
    wait_for_fall("mem_clients_normal", 128 * 1024, || observer.info_number("mem_clients_normal"));
    let idle = observer.info_number("mem_clients_normal");

    let keys = Keys::new("key", 100, 10_000);
    let mut leavers = server.clients(200);
    queue(&mut leavers[0], &keys);
    leavers[1].pipeline(keys.each("WATCH", ""));
    leavers[2].send_raw(&[&b"*2\r\n$4\r\nECHO\r\n$9000000\r\n"[..], &pattern(0, 1 << 20)].concat()).unwrap();
    leavers[3].send(repeat_n(words("GET large:0"), 3)).unwrap();
    wait_until("the reply has begun", || leavers[3].has_reply());
    assert_eq!(observer.run("DEL large:0"), Value::Int(1));
    wait_until("they are counted", || observer.info_number("mem_clients_normal") > idle + LARGE as u64);

    drop(leavers);
    wait_for_fall("mem_clients_normal", idle, || observer.info_number("mem_clients_normal"));
}
