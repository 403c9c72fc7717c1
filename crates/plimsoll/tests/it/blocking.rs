//! Clients that wait for keys, on many workers.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::thread;

use crate::support::{Client, Server, Value, args, wait_until, words};

fn server() -> Server {
    Server::with("--threads 8")
}

fn wait_for_blocked(client: &mut Client, count: u64) {
    wait_until("the clients are blocked", || client.info_number("blocked_clients") == count);
}

/// Connects a client, and returns it with its id once its command has blocked.
fn waiter(server: &Server, admin: &mut Client, command: &str) -> (Client, i64) {
    let (mut client, before) = (server.client(), admin.info_number("blocked_clients"));
    let id = client.run("CLIENT ID").int();
    client.send([words(command)]).unwrap();
    wait_for_blocked(admin, before + 1);
    (client, id)
}

fn popped(key: &str, element: impl ToString) -> Value {
    Value::Array(vec![Value::bulk(key), Value::bulk(element.to_string())])
}

#[test]
fn waiters_on_different_workers_are_served_in_order_of_arrival() {
    let server = server();
    let mut admin = server.client();
    let waiters: Vec<_> = (0..24).map(|own| waiter(&server, &mut admin, &format!("BLPOP own{own} q 0")).0).collect();
    assert_eq!(admin.info_number("total_blocking_keys"), 25);
    assert_eq!(admin.run("CLIENT LIST").text().matches("flags=b").count(), 24);
    let pushes = (0..8).map(|third| args!["RPUSH", "q", 3 * third, 3 * third + 1, 3 * third + 2]);
    assert_eq!(admin.pipeline(pushes), vec![Value::Int(3); 8]);
    for (number, mut client) in waiters.into_iter().enumerate() {
        assert_eq!(client.read(), popped("q", number));
    }
    assert_eq!(admin.info_number("total_blocking_keys"), 0);
}

#[test]
fn a_waiter_sees_only_the_end_of_a_transaction() {
    let server = server();
    let mut admin = server.client();
    let (mut client, _) = waiter(&server, &mut admin, "BLPOP q 0");
    let replies =
        admin.pipeline(["MULTI", "LPUSH q a", "LPUSH q b", "LLEN q", "BLPOP no 0", "EXEC", "LLEN q"].map(words));
    assert_eq!(replies[5].items(), [Value::Int(1), Value::Int(2), Value::Int(2), Value::NilArray]);
    assert_eq!(replies[6], Value::Int(1));
    assert_eq!(client.read(), popped("q", "b"));
}

#[test]
fn a_wait_ends_by_timeout_or_on_request() {
    let server = server();
    let mut admin = server.client();
    assert_eq!(admin.run("BLPOP q 0.01"), Value::NilArray);
    let [(mut first, first_id), (mut second, second_id)] =
        ["BLPOP q 0", "BLMOVE q r LEFT LEFT 1000"].map(|command| waiter(&server, &mut admin, command));
    assert_eq!(admin.info_number("clients_in_timeout_table"), 1);
    assert_eq!(admin.call(&args!["CLIENT", "UNBLOCK", first_id, "ERROR"]).int(), 1);
    assert_eq!(admin.call(&args!["CLIENT", "UNBLOCK", second_id]).int(), 1);
    assert!(first.read().error().starts_with("UNBLOCKED"));
    assert_eq!(second.read(), Value::NilArray);
    assert_eq!(admin.info_number("total_blocking_keys"), 0);
}

#[test]
fn a_client_that_has_gone_takes_no_element() {
    let server = server();
    let mut admin = server.client();
    let [(closed, _), (mut behind, _), (_killed, id), (mut last, _)] =
        [(); 4].map(|()| waiter(&server, &mut admin, "BLPOP q 0"));
    // The end of its input lies behind more than is read ahead for a client that is running.
    behind.send_raw(&b"PING\r\n".repeat(200_000)).unwrap();
    drop((closed, behind));
    assert_eq!(admin.call(&args!["CLIENT", "KILL", "ID", id]).int(), 1);
    wait_for_blocked(&mut admin, 1);
    assert_eq!(admin.pipeline(["RPUSH q a b", "LLEN q"].map(words)), [Value::Int(2), Value::Int(1)]);
    assert_eq!(last.read(), popped("q", "a"));
}

#[test]
fn no_element_is_lost_or_repeated_among_timeouts_and_unblocks() {
    const PRODUCERS: usize = 4;
    const EACH: usize = 1500;
    const WAITS: [&str; 4] = ["BLPOP a b c 0.001", "BRPOP c b a 0", "BLPOP b 0.002", "BRPOP c a 0"];
    let (server, is_over) = (server(), AtomicBool::new(false));
    let mut admin = server.client();
    let consume = |number: usize| {
        let (mut client, mut taken) = (server.client(), Vec::new());
        while !is_over.load(Relaxed) {
            if number >= 8 {
                client.run("BLMOVE relay c LEFT RIGHT 0.003");
            } else if let Value::Array(pair) = client.run(WAITS[number % 4]) {
                taken.push(pair[1].text().parse::<usize>().unwrap());
            }
        }
        taken
    };
    let produce = |number: usize| {
        let mut client = server.client();
        for element in number * EACH..(number + 1) * EACH {
            client.call(&args!["RPUSH", ["a", "b", "c", "relay"][element % 4], element]).int();
        }
    };
    let unblock_any = |admin: &mut Client| {
        admin.call(&args![
            "CLIENT",
            "UNBLOCK",
            fastrand::usize(..20),
            if fastrand::bool() { "ERROR" } else { "TIMEOUT" }
        ])
    };
    let mut taken: Vec<_> = thread::scope(|scope| {
        let consumers: Vec<_> = (0..10).map(|number| scope.spawn(move || consume(number))).collect();
        let producers: Vec<_> = (0..PRODUCERS).map(|number| scope.spawn(move || produce(number))).collect();
        while !producers.iter().all(|producer| producer.is_finished()) {
            unblock_any(&mut admin);
        }
        wait_until("the lists are drained", || admin.run("DBSIZE").int() == 0);
        is_over.store(true, Relaxed);
        while !consumers.iter().all(|consumer| consumer.is_finished()) {
            unblock_any(&mut admin);
        }
        consumers.into_iter().flat_map(|consumer| consumer.join().unwrap()).collect()
    });
    taken.sort_unstable();
    assert!(taken.into_iter().eq(0..PRODUCERS * EACH));
    wait_until("no key is waited for", || admin.info_number("total_blocking_keys") == 0);
}

#[test]
fn an_element_passed_round_a_ring_of_waiters_never_gets_stuck() {
    const SEATS: usize = 8;
    let server = server();
    let mut clients: Vec<_> = (0..SEATS).map(|_| server.client()).collect();
    for (seat, client) in clients.iter_mut().enumerate() {
        client.send(vec![args!["BRPOPLPUSH", seat, (seat + 1) % SEATS, 0]; 300]).unwrap();
    }
    let mut admin = server.client();
    admin.run("RPUSH 0 baton");
    for client in &mut clients {
        (0..300).for_each(|_| assert_eq!(client.read(), Value::bulk("baton")));
    }
    assert_eq!(admin.run("LLEN 0").int(), 1);
}
