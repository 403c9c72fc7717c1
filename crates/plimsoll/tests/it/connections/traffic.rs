//! What connections send, how they end, and what one may do to another.

use std::iter::repeat_n;

use super::Backend;
use crate::support::{Keys, MB, Value, args, encode, pattern, wait_for_fall, wait_until, words};

on_each_backend![
    commands_sent_before_end_of_file_run_and_are_answered,
    commands_of_a_client_that_has_gone_still_run,
    a_malformed_frame_closes_that_connection_alone,
    a_long_pipeline_streams_through_little_memory,
    values_of_many_megabytes_come_back_whole,
    large_and_small_commands_mix_however_they_are_cut,
    a_client_that_leaves_within_a_large_argument_is_forgotten,
    client_kill_reaches_every_worker,
    client_pause_holds_writes_on_every_worker,
];

fn commands_sent_before_end_of_file_run_and_are_answered(backend: Backend) {
    let server = backend.server("");
    let mut client = server.client();
    // The replies outgrow the kernel's buffers, so end-of-file arrives while commands are held back.
    let keys = Keys::new("key", 4000, 4000);
    keys.write(&mut client, "");
    client.send(keys.each("GET", "").chain([words("INCR last")])).unwrap();
    client.send_raw(b"*2\r\n$4\r\nINCR\r\n$4\r\nla").unwrap();
    client.finish_sending();
    assert_eq!(keys.read_survivors(&mut client), keys.count());
    assert_eq!(client.read(), Value::Int(1));
    assert_eq!(client.read_until_closed(), 0);
}

fn commands_of_a_client_that_has_gone_still_run(backend: Backend) {
    let server = backend.server("");
    // With replies unread, the client's own kernel would reset the connection and drop what it had yet to send.
    server.client().send([words("CLIENT REPLY OFF")].into_iter().chain(repeat_n(words("INCR n"), 50_000))).unwrap();
    let mut client = server.client();
    wait_until("every increment has run", || client.run("GET n") == Value::bulk("50000"));
    wait_for_fall("connected_clients", 1, || client.info_number("connected_clients"));
}

fn a_malformed_frame_closes_that_connection_alone(backend: Backend) {
    let server = backend.server("--threads 1");
    let mut bystander = server.client();
    let frames = ["*x\r\n", "*1\r\n:1\r\n", "*1\r\n$-5\r\n", "*1\r\n$999999999999\r\n", "GET \"k\r\n"];
    for (count, frame) in (1..).zip(frames) {
        let mut client = server.client();
        client.send_raw(format!("INCR n\r\n{frame}INCR n\r\n").as_bytes()).unwrap();
        assert_eq!(client.read(), Value::Int(count));
        assert!(client.read().error().starts_with("ERR Protocol error: "), "{frame:?}");
        assert_eq!(client.read_until_closed(), 0);
        assert_eq!(bystander.run("GET n"), Value::bulk(count.to_string()));
    }
}

fn a_long_pipeline_streams_through_little_memory(backend: Backend) {
    const PASSES: usize = 200;
    let server = backend.server("");
    let (mut client, before) = (server.client(), server.rss());
    let keys = Keys::new("key", 100, 10_000);
    let sent: usize = (0..PASSES).map(|_| client.send(keys.sets("")).unwrap()).sum();
    assert!((0..sent).all(|_| client.read() == Value::ok()));
    keys.assert_intact(&mut client);
    server.assert_growth_within(before, 24 * MB);
}

fn values_of_many_megabytes_come_back_whole(backend: Backend) {
    let server = backend.server("");
    let value = pattern(7, (12 << 20) + 3);
    let commands = [args!["SET", "k", value], args!["GET", "k"], args!["APPEND", "k", "!"], args!["GET", "k"]];
    let longer = Value::Bulk([&value, &b"!"[..]].concat());
    let expected = [Value::ok(), Value::bulk(&value), Value::Int(value.len() as i64 + 1), longer];
    assert_eq!(server.client().pipeline(commands), expected);
}

/// A connection goes from being read by the driver to being pulled from, and back, many times.
fn large_and_small_commands_mix_however_they_are_cut(backend: Backend) {
    let server = backend.server("--threads 2");
    let converse = |seed: u64| {
        let (mut client, mut random) = (server.client(), fastrand::Rng::with_seed(seed));
        for _ in 0..60 {
            let (mut commands, mut expected, most) = (Vec::new(), Vec::new(), random.u32(2..19));
            for _ in 0..random.usize(1..8) {
                let mut value = || pattern(random.usize(..1000), (1 << most) + random.usize(..3) - 1);
                let (key, first, second) = (format!("key:{seed}"), value(), value());
                commands.extend([args!["MSET", key, first, "other", second], args!["GET", key], args!["ECHO", second]]);
                expected.extend([Value::ok(), Value::Bulk(first), Value::Bulk(second)]);
                if random.u8(..10) == 0 {
                    commands.push(words("BLPOP nothing 0.001"));
                    expected.push(client.run("BLPOP nothing 0.001"));
                }
            }
            let step = 1 << random.u32(10..22);
            encode(commands).chunks(step).for_each(|piece| client.send_raw(piece).unwrap());
            assert!(expected.into_iter().all(|reply| client.read() == reply), "seed {seed}");
        }
    };
    std::thread::scope(|scope| (0..6).for_each(|seed| drop(scope.spawn(move || converse(seed)))));
}

fn a_client_that_leaves_within_a_large_argument_is_forgotten(backend: Backend) {
    let server = backend.server("");
    let (mut observer, stream) = (server.client(), encode(repeat_n(args!["RPUSH", "k", pattern(1, 300_000)], 4)));
    for (count, cut) in [(3, 1), (6, 100_000)] {
        let mut client = server.client();
        client.send_raw(&stream[..stream.len() - cut]).unwrap();
        client.finish_sending();
        assert_eq!([(); 3].map(|()| client.read())[2], Value::Int(count));
        assert_eq!(client.read_until_closed(), 0);
    }
    assert_eq!(observer.run("LLEN k"), Value::Int(6));
    wait_for_fall("connected_clients", 1, || observer.info_number("connected_clients"));
}

fn client_kill_reaches_every_worker(backend: Backend) {
    let server = backend.server("--threads 4");
    let (mut killer, mut victims) = (server.client(), server.clients(8));
    wait_for_fall("connected_clients", 9, || killer.info_number("connected_clients"));
    for mut victim in victims.drain(..4) {
        let id = victim.run("CLIENT ID").int();
        assert_eq!(killer.call(&args!["CLIENT", "KILL", "ID", id]), Value::Int(1));
        assert_eq!(victim.read_until_closed(), 0);
    }
    assert_eq!(killer.run("CLIENT KILL TYPE normal"), Value::Int(4));
    assert!(victims.iter_mut().all(|victim| victim.read_until_closed() == 0));
    assert_eq!(killer.info_number("connected_clients"), 1);
}

fn client_pause_holds_writes_on_every_worker(backend: Backend) {
    let server = backend.server("--threads 4");
    let (mut operator, mut writers) = (server.client(), server.clients(8));
    operator.ok("CLIENT PAUSE 600000 WRITE");
    for writer in &mut writers {
        assert_eq!(writer.run("GET n"), Value::NilBulk);
        writer.send([words("INCR n")]).unwrap();
    }
    wait_until("every write is held", || operator.count_clients_with("qbuf") == writers.len());
    assert_eq!(operator.run("GET n"), Value::NilBulk);
    operator.ok("CLIENT UNPAUSE");
    let mut counts: Vec<_> = writers.iter_mut().map(|writer| writer.read().int()).collect();
    counts.sort_unstable();
    assert_eq!(counts, [1, 2, 3, 4, 5, 6, 7, 8]);
}
