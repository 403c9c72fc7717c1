use super::PATIENCE_MILLIS;
use crate::testing::Rig;
use crate::{Peer, Status};

const MESSAGE: [u8; 10_000] = [b'x'; 10_000];

/// Connection 1 subscribes to `a`.
fn rig_with_limit(limit: &str) -> Rig {
    let mut rig = Rig::new(&format!("--client-output-buffer-limit pubsub {limit}"));
    rig.connections[1].settle_at(0, 1);
    rig.call_on(1, "SUBSCRIBE a");
    rig
}

fn add_subscribers(rig: &mut Rig, count: usize) {
    for _ in 0..count {
        let token = rig.connections.insert(rig.executor.connect(Peer::default()));
        rig.call_on(token, "SUBSCRIBE a");
    }
}

/// Publishes until the publisher is held back, and counts the messages.
fn publish_up_to(rig: &mut Rig, most: usize) -> usize {
    (0..most).take_while(|_| rig.call_with(&[b"PUBLISH", b"a", &MESSAGE]).starts_with(':')).count()
}

/// Gives the subscriber a turn in which its socket takes nothing.
fn stall(rig: &mut Rig) {
    rig.executor.run(&mut rig.connections, &[1]);
    rig.executor.review(&mut rig.connections[1]);
    rig.executor.do_chores();
}

fn is_closed(rig: &mut Rig) -> bool {
    rig.executor.review(&mut rig.connections[1]);
    rig.connections[1].status() == Status::Closed
}

#[test]
fn a_receiver_is_roused_once_for_all_that_waits() {
    let mut rig = rig_with_limit("0 0 0");
    for _ in 0..2 {
        rig.call("PUBLISH a x\nPUBLISH a y");
        rig.executor.do_chores();
        assert_eq!(rig.executor.woken().collect::<Vec<_>>(), [1]);
        assert_eq!(rig.answer(1), "*3 $7 message $1 a $1 x *3 $7 message $1 a $1 y");
    }
}

#[test]
fn a_crowd_is_roused_once_a_round_brings_it_nothing() {
    let mut rig = Rig::new("");
    add_subscribers(&mut rig, 100);
    rig.call("PUBLISH a x");
    assert!(rig.executor.do_chores().is_zero());
    assert_eq!(rig.executor.woken().count(), 0);
    rig.executor.do_chores();
    assert_eq!(rig.executor.woken().count(), 100);
}

#[test]
fn a_blocked_client_gets_its_messages() {
    let mut rig = Rig::new("");
    let token = rig.wait("HELLO 3\nSUBSCRIBE a\nBLPOP k 0");
    rig.call("PUBLISH a x");
    assert_eq!(rig.answer(token), ">3 $7 message $1 a $1 x");
    assert_eq!(rig.connections[token].status(), Status::Blocked);
}

#[test]
fn waiting_messages_follow_a_change_of_protocol() {
    let mut rig = Rig::new("");
    rig.call("HELLO 3\nSUBSCRIBE a");
    let replies = rig.call("MULTI\nPUBLISH a \"\\r\\n>\"\nPUBLISH a y\nHELLO 2\nEXEC");
    assert!(replies.ends_with("*0 *3 $7 message $1 a $3  > *3 $7 message $1 a $1 y"), "{replies}");
}

#[test]
fn nothing_follows_the_reply_to_reset_or_quit() {
    for (command, reply) in [(&b"RESET"[..], "+RESET"), (b"QUIT", "+OK")] {
        let mut rig = rig_with_limit("0 0 0");
        rig.submit(0, &[b"PUBLISH", b"a", b"x"]);
        rig.submit(1, &[command]);
        rig.executor.run(&mut rig.connections, &[0, 1]);
        assert!(rig.answer(1).ends_with(reply));
    }
}

#[test]
fn a_large_message_is_held_once_for_all_its_receivers() {
    let mut rig = Rig::new("");
    add_subscribers(&mut rig, 50);
    rig.idle(100);
    let before = rig.executor.engine.client_memory();
    assert_eq!(rig.call_with(&[b"PUBLISH", b"a", &[b'x'; 200_000]]), ":50");
    rig.idle(100);
    let growth = rig.executor.engine.client_memory() - before;
    assert!((200_000..300_000).contains(&growth), "{growth}");
    assert_eq!(rig.answer(2), format!("*3 $7 message $1 a $200000 {}", "x".repeat(200_000)));
}

#[test]
fn a_publisher_waits_for_the_worker_of_a_receiver_that_keeps_up() {
    let mut rig = rig_with_limit("1mb 0 0");
    for _ in 0..10 {
        assert!(publish_up_to(&mut rig, 200) < 30);
        rig.executor.do_chores();
        assert_eq!(rig.call(""), "");
        assert!(rig.answer(1).len() > 250_000);
        rig.executor.do_chores();
        assert_eq!(rig.call(""), ":1");
    }
    assert!(!is_closed(&mut rig));
}

#[test]
fn a_receiver_that_reads_nothing_holds_nobody_up_and_is_closed_at_the_hard_limit() {
    let mut rig = rig_with_limit("1mb 0 0");
    for count in 1..=11 {
        assert_eq!(publish_up_to(&mut rig, 10), 10);
        stall(&mut rig);
        assert_eq!(is_closed(&mut rig), count == 11);
    }
    assert!(rig.call("INFO stats").contains("client_output_buffer_limit_disconnections:1 "));
}

#[test]
fn the_limits_hold_while_the_receivers_worker_is_busy() {
    for (limit, millis) in [("1mb 0 0", 0), ("0 1mb 5", 5001)] {
        let mut rig = rig_with_limit(limit);
        publish_up_to(&mut rig, 200);
        rig.idle(PATIENCE_MILLIS);
        assert_eq!(publish_up_to(&mut rig, 100), 100);
        assert_eq!(is_closed(&mut rig), millis == 0);
        rig.advance(millis);
        publish_up_to(&mut rig, 1);
        assert!(is_closed(&mut rig));
    }
}

#[test]
fn without_an_output_limit_a_receiver_answers_to_the_clients_account() {
    let mut rig = rig_with_limit("0 0 0 --maxmemory-clients 1mb");
    while !is_closed(&mut rig) {
        assert_eq!(publish_up_to(&mut rig, 10), 10);
        stall(&mut rig);
        assert!(rig.executor.engine.client_memory() < 2 << 20);
    }
    assert_eq!(rig.call("PING"), "+PONG");
}

#[test]
fn a_sender_does_not_wait_for_a_change_of_settings() {
    let mut rig = rig_with_limit("0 0 0");
    let engine = rig.executor.engine;
    engine.announce_change();
    let changed = engine.change_settings(|old| {
        assert_eq!(rig.executor.keys.books.post.publish(b"a", b"x"), 1);
        Ok(old.clone())
    });
    assert_eq!(changed, Ok(()));
}

#[test]
fn a_new_output_limit_holds_for_the_next_message() {
    let mut rig = rig_with_limit("0 0 0");
    rig.call("CONFIG SET client-output-buffer-limit \"pubsub 5000 0 0\"");
    publish_up_to(&mut rig, 1);
    assert!(is_closed(&mut rig));
}

#[test]
fn a_middling_message_is_held_once_for_a_crowd() {
    let mut rig = Rig::new("");
    add_subscribers(&mut rig, 900);
    let before = rig.executor.engine.client_memory();
    assert_eq!(rig.call_with(&[b"PUBLISH", b"a", &MESSAGE]), ":900");
    assert!(rig.executor.engine.client_memory() < before + (1 << 20));
    assert_eq!(rig.answer(2), format!("*3 $7 message $1 a $10000 {}", "x".repeat(10_000)));
}

#[test]
fn short_messages_for_a_crowd_cannot_outgrow_the_process() {
    let mut rig = Rig::with("", 64 << 20);
    add_subscribers(&mut rig, 900);
    for _ in 0..100 {
        rig.executor.keys.books.post.publish(b"a", &MESSAGE[..1000]);
        assert!(rig.executor.engine.client_memory() < 2 * rig.executor.keys.limits.spare + (4 << 20));
    }
}
