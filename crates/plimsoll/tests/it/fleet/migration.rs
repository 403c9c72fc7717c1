//! From a live Redis to Plimsoll and back, by the steps of `docs/migration.md`.

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use super::{blocks, on_loopback};
use crate::loading::contents::add_small_things;
use crate::replicating::data::{assert_data, data};
use crate::replicating::{assert_in_step, start};
use crate::support::Make::{Plimsoll, Redis};
use crate::support::{Client, Server, Value, args, repeat_during, wait_until};

const PAGE: &str = include_str!("../../../../../docs/migration.md");

/// The steps under a heading. A line is `server> command`, and may end in `# until` and what the reply comes to show.
fn take_steps(heading: &str, redis: &Server, plimsoll: &Server) {
    let section = PAGE.split("\n## ").find(|section| section.starts_with(heading)).expect("the page has the heading");
    let (mut on_redis, mut on_plimsoll) = (redis.client(), plimsoll.client());
    let steps = on_loopback(&blocks(section, "text").collect::<String>(), &[redis.port(), plimsoll.port()]);
    assert!(!steps.is_empty());
    for step in steps.lines() {
        let (client, step) = match step.split_once("> ") {
            Some(("redis", step)) => (&mut on_redis, step),
            Some(("plimsoll", step)) => (&mut on_plimsoll, step),
            _ => panic!("{step} is not a step"),
        };
        match step.split_once("# until ") {
            None => drop(client.run_all(step)),
            Some((command, "slave0 has the master_repl_offset")) => wait_until(step, || {
                let info = client.run(command);
                let offset = info.text().lines().find_map(|line| line.strip_prefix("master_repl_offset:")).unwrap();
                info.text().contains(&format!(",offset={offset},"))
            }),
            Some((command, signs)) => wait_until(step, || {
                let info = client.run(command);
                signs.split(" and ").all(|sign| info.text().contains(sign))
            }),
        }
    }
}

/// An application that adds numbered keys, and goes to the other server when it is told `READONLY`.
fn add_next_key(clients: &mut [Client; 2], written: &AtomicUsize) -> Option<()> {
    let number = written.load(Relaxed);
    match clients[0].call(&args!["INCR", format!("key:{number}")]) {
        Value::Int(1) => written.store(number + 1, Relaxed),
        Value::Error(text) if text.starts_with("READONLY ") => clients.reverse(),
        other => panic!("a write was answered with {other:?}"),
    }
    Some(())
}

/// After each section the data must be on the server that goes with it, and writes must be getting through.
fn migrate(sections: &[(&str, bool)]) {
    let (redis, plimsoll) = (start(Redis, ""), start(Plimsoll, ""));
    add_small_things(&redis);
    let (mut expected, written) = (data(&redis), AtomicUsize::new(0));
    let await_writes = || {
        let goal = written.load(Relaxed) + 200;
        wait_until("there are more writes", || written.load(Relaxed) >= goal);
    };
    let mut clients = [redis.client(), plimsoll.client()];
    let mut servers = [&redis, &plimsoll];
    repeat_during([|| add_next_key(&mut clients, &written)], || {
        await_writes();
        for &(heading, swaps) in sections {
            take_steps(heading, &redis, &plimsoll);
            if swaps {
                servers.reverse();
            }
            assert_eq!(servers.map(|server| server.client().info("role").unwrap()), ["master", "slave"]);
            await_writes();
        }
    });
    let seen = vec![Value::bulk("1"), Value::status("string"), Value::Int(-1)];
    expected.extend((0..written.into_inner()).map(|n| ((0, Value::bulk(format!("key:{n}"))), seen.clone())));
    assert_data(servers[0], &expected);
    assert_in_step(servers[1], servers[0]);
}

#[test]
fn a_live_redis_moves_to_plimsoll_and_back_with_no_key_lost() {
    migrate(&[("Copy", false), ("Switch", true), ("Go back", true)]);
}

#[test]
fn the_switch_can_be_made_without_failover() {
    migrate(&[("Copy", false), ("Without FAILOVER", true)]);
}
