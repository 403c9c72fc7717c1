//! Established connections, on each way of doing I/O.

use std::io::Write;
use std::net::Shutdown;
use std::thread;

use rustls::version::{TLS12, TLS13};

use super::Site;
use super::client::bulk;
use crate::connections::{Backend, on_each_backend};
use crate::support::{Value, args, pattern, wait_until};

on_each_backend!(
    pipelines_are_answered_in_order_beside_plain_ones,
    values_of_every_size_go_both_ways,
    a_record_may_arrive_a_byte_at_a_time,
    a_client_may_write_all_before_it_reads_any,
    slow_readers_hold_little_and_lose_nothing,
    long_replies_stream,
    quit_and_protocol_errors_flush_and_say_goodbye,
    commands_sent_before_a_half_close_are_answered,
    a_blocked_client_is_served_and_a_killed_one_told,
    keys_may_be_changed_between_commands,
    a_damaged_record_closes_its_connection,
    a_half_received_record_is_in_the_clients_account,
    a_password_may_be_followed_at_once_by_a_long_pipeline,
    a_guest_that_reads_nothing_holds_little,
    redis_cli_is_served,
);

/// More than the kernel's buffers hold.
const LARGE: usize = 16 << 20;

fn site(backend: Backend) -> Site {
    Site::with(&format!("{} --loglevel verbose", backend.0))
}

fn store(site: &Site, size: usize) -> Vec<u8> {
    let value = pattern(7, size);
    assert_eq!(site.server.client().call(&args!["SET", "k", value]), Value::ok());
    bulk(&value)
}

fn counting(count: usize) -> String {
    (1..=count).map(|number| format!(":{number}\r\n")).collect()
}

/// The most that any connection holds, but for the one that asks.
fn largest_client(site: &Site) -> usize {
    largest_in(&site.server.client().run("CLIENT LIST"))
}

fn largest_in(list: &Value) -> usize {
    let pairs = list.text().lines().filter(|line| !line.contains("cmd=client|list")).flat_map(|line| line.split(' '));
    pairs.filter_map(|pair| pair.strip_prefix("tot-mem=")?.parse().ok()).max().unwrap()
}

fn pipelines_are_answered_in_order_beside_plain_ones(backend: Backend) {
    let site = site(backend);
    let mut clients: Vec<_> = [&TLS12, &TLS13].repeat(4).into_iter().map(|version| site.client_on(version)).collect();
    let mut plain = site.server.client();
    for (number, client) in clients.iter_mut().enumerate() {
        client.send(format!("INCR n{number}\r\n").repeat(5000));
        plain.send(vec![args!["INCR", "plain"]; 1000]).unwrap();
    }
    clients.iter_mut().for_each(|client| client.expect(counting(5000)));
    (1..=8000).for_each(|number| assert_eq!(plain.read(), Value::Int(number)));
}

fn values_of_every_size_go_both_ways(backend: Backend) {
    let site = site(backend);
    let mut client = site.client();
    for size in [0, 1, 16_373, 16_374, 16_375, 16_384, 40_000, 81_909, 81_910, 81_911, 300_000, LARGE] {
        let value = bulk(&pattern(size, size));
        client.send([b"*3\r\n$3\r\nSET\r\n$1\r\nk\r\n", &value[..]].concat());
        client.expect("+OK\r\n");
        client.send("GET k\r\nPING\r\nGET k\r\n");
        client.expect([&value[..], b"+PONG\r\n", &value].concat());
    }
}

fn a_record_may_arrive_a_byte_at_a_time(backend: Backend) {
    let site = site(backend);
    let (mut client, mut other) = (site.client(), site.server.client());
    assert!(client.is_served());
    for byte in [client.encrypt(b"INCR n\r\nIN"), client.encrypt(b"CR n\r\n")].concat() {
        client.socket().write_all(&[byte]).unwrap();
        other.run("PING");
    }
    client.expect(counting(2));
}

fn a_client_may_write_all_before_it_reads_any(backend: Backend) {
    let site = site(backend);
    let (mut client, word) = (site.client(), "w".repeat(1000));
    client.send(format!("ECHO {word}\r\n").repeat(LARGE / 1000));
    client.expect(bulk(word.as_bytes()).repeat(LARGE / 1000));
}

fn slow_readers_hold_little_and_lose_nothing(backend: Backend) {
    let site = site(backend);
    let (value, mut clients) = (store(&site, 20_000), [(); 4].map(|()| site.client()));
    clients.iter_mut().for_each(|client| client.send("GET k\r\n".repeat(1000)));
    wait_until("all have replies waiting", || site.server.client().count_clients_with("omem") == clients.len());
    for _ in 0..10 {
        assert!(largest_client(&site) < 512 << 10);
        clients.iter_mut().for_each(|client| client.expect(value.repeat(100)));
    }
}

fn long_replies_stream(backend: Backend) {
    let site = site(backend);
    let items: Vec<_> = (0..20_000).map(|number| pattern(number, 500)).collect();
    site.server.client().call(&[args!["RPUSH", "list"], items.clone()].concat());
    let mut client = site.client();
    client.send("LRANGE list 0 -1\r\n");
    client.expect("*20000\r\n");
    assert!(largest_client(&site) < 512 << 10);
    items.iter().for_each(|item| client.expect(bulk(item)));
}

fn quit_and_protocol_errors_flush_and_say_goodbye(backend: Backend) {
    let site = site(backend);
    let value = store(&site, LARGE);
    for (last, reply) in [("QUIT\r\n", "+OK\r\n"), ("*1\r\n$x\r\n", "-ERR Protocol error: invalid bulk length\r\n")] {
        let mut client = site.client();
        client.send(format!("GET k\r\n{last}"));
        client.expect(&value);
        assert_eq!(client.rest(), reply.as_bytes());
    }
}

fn commands_sent_before_a_half_close_are_answered(backend: Backend) {
    let site = site(backend);
    let value = store(&site, LARGE);
    for (notifies, shuts_down) in [(true, true), (true, false), (false, true)] {
        let mut client = site.client();
        client.send("GET k\r\n");
        if notifies {
            client.tls().send_close_notify();
            client.send("");
        }
        if shuts_down {
            client.socket().shutdown(Shutdown::Write).unwrap();
        }
        assert!(client.rest() == value);
    }
}

fn a_blocked_client_is_served_and_a_killed_one_told(backend: Backend) {
    let site = site(backend);
    let (mut client, mut plain) = (site.client(), site.server.client());
    let id = client.try_run("CLIENT ID").unwrap();
    client.send("BLPOP q 0\r\n");
    wait_until("it blocks", || plain.info_number("blocked_clients") == 1);
    plain.run("RPUSH q x");
    client.expect("*2\r\n$1\r\nq\r\n$1\r\nx\r\n");
    assert_eq!(plain.run(&format!("CLIENT KILL ID {}", &id[1..])).int(), 1);
    assert_eq!(client.rest(), b"");
}

fn keys_may_be_changed_between_commands(backend: Backend) {
    let site = site(backend);
    let mut client = site.client();
    for _ in 0..4 {
        assert!(client.is_served());
        client.tls().refresh_traffic_keys().unwrap();
    }
}

fn a_damaged_record_closes_its_connection(backend: Backend) {
    let site = site(backend);
    let mut client = site.client();
    assert!(client.is_served());
    let mut record = client.encrypt(b"SET k v\r\n");
    record[8] ^= 1;
    client.socket().write_all(&record).unwrap();
    assert!(!client.is_served());
    assert_eq!(site.server.logged("Closing the TLS connection"), 1);
    assert_eq!(site.server.client().run("EXISTS k").int(), 0);
}

fn a_half_received_record_is_in_the_clients_account(backend: Backend) {
    let site = site(backend);
    let mut client = site.client();
    assert!(client.is_served());
    wait_until("it is idle", || (3000..8000).contains(&largest_client(&site)));
    let word = "w".repeat(16_000);
    let record = client.encrypt(format!("ECHO {word}\r\n").as_bytes());
    client.socket().write_all(&record[..15_000]).unwrap();
    wait_until("the record is counted", || largest_client(&site) > 18_000);
    client.socket().write_all(&record[15_000..]).unwrap();
    client.expect(bulk(word.as_bytes()));
    wait_until("it is idle again", || largest_client(&site) < 8000);
}

fn a_password_may_be_followed_at_once_by_a_long_pipeline(backend: Backend) {
    let site = site(backend);
    assert_eq!(site.set("requirepass secret"), Value::ok());
    let mut client = site.client();
    for _ in 0..2 {
        client.send("PING\r\n".repeat(2000) + "AUTH secret\r\n" + &"INCR n\r\n".repeat(50_000) + "DEL n\r\n");
        client.expect("-NOAUTH Authentication required.\r\n".repeat(2000) + "+OK\r\n" + &counting(50_000) + ":1\r\n");
        assert_eq!(client.try_run("RESET").unwrap(), "+RESET");
    }
}

fn a_guest_that_reads_nothing_holds_little(backend: Backend) {
    let site = site(backend);
    let mut observer = site.server.client();
    observer.ok("CONFIG SET requirepass secret");
    let mut guest = site.client();
    guest.send("");
    thread::scope(|scope| {
        // The writing ends when the connection is closed.
        scope.spawn(|| while guest.0.get_mut().write_all(&b"HELLO\r\n".repeat(10_000)).is_ok() {});
        wait_until("its replies are held up", || observer.count_clients_with("obl") > 0);
        let held = largest_in(&observer.run("CLIENT LIST"));
        observer.run("CLIENT KILL TYPE normal");
        assert!(held < 160 << 10, "{held}");
    });
}

fn redis_cli_is_served(backend: Backend) {
    let site = site(backend);
    assert_eq!(site.cli("--cert @/client.crt --key @/client.key SET k v"), "OK");
    assert_eq!(site.cli("--cert @/client.crt --key @/client.key GET k"), "v");
    assert!(site.cli("GET k").contains("Error"));
}
