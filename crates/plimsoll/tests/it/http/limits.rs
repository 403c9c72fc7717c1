//! Slow and odd clients, and a server in trouble.

use std::io::{Read, Write};
use std::{fs, iter};

use super::{Site, exchange};
use crate::support::{Port, wait_until};
use crate::tls::client::socket_to;

#[test]
fn those_who_linger_make_way_and_keep_nobody_out() {
    let site = Site::with("");
    let files = || fs::read_dir(format!("/proc/{}/fd", site.server.pid())).unwrap().count();
    let before = files();
    let mut idle: Vec<_> = iter::repeat_with(|| socket_to(site.port.number)).take(200).collect();
    idle.last_mut().unwrap().write_all(b"GET /healthz HTTP/1.1\r\nHo").unwrap();
    site.get("/metrics").has(200, "plimsoll_keys");
    assert!(files() <= before + 140, "{} descriptors, from {before}", files());
    assert_eq!(idle[0].read(&mut [0]).unwrap(), 0);
    exchange(idle.pop().unwrap(), "st: localhost\r\n\r\n").unwrap().has(200, "ok");
}

#[test]
fn what_is_not_a_short_request_is_refused() {
    let site = Site::with("");
    site.send("SET k v\r\n\r\n").has(400, "");
    let long = format!("GET / HTTP/1.1\r\nHost: localhost\r\nCookie: {}\r\n\r\n", "x".repeat(100_000));
    // The rest of the request is not read, so the refusal may be lost to a reset.
    assert!(exchange(socket_to(site.port.number), &long).ok().is_none_or(|response| response.status == 431));
    site.get("/healthz").has(200, "ok");
}

#[test]
fn a_server_that_is_full_of_clients_can_still_be_looked_at() {
    let site = Site::with("");
    let mut client = site.server.client();
    client.ok("CONFIG SET maxclients 1");
    assert!(site.server.client().read().error().contains("max number of clients"));
    assert_eq!(site.get("/metrics").series("rejected_connections_total"), Some(1.0));
    wait_until("the scrape's connection has gone", || client.info_number("connected_clients") == 1);
}

#[test]
fn the_health_check_fails_while_the_server_cannot_serve() {
    let site = Site::with("--replica-serve-stale-data no");
    let (mut client, nobody) = (site.server.client(), Port::claim());
    client.ok(&format!("REPLICAOF 127.0.0.1 {}", nobody.number));
    site.get("/healthz").has(503, "MASTERDOWN");
    assert_eq!(site.get("/metrics").series("primary_link_up"), Some(0.0));
    site.get("/").has(200, "replica");
    client.ok("REPLICAOF NO ONE");
    site.get("/healthz").has(200, "ok");
    client.ok("CLIENT PAUSE 600000 ALL");
    site.get("/healthz").has(503, "paused or busy");
}
