use std::time::Duration;

use crate::testing::Rig;
use crate::{Executor, Status};

fn chores(rig: &mut Rig) -> (Duration, Vec<usize>) {
    rig.executor.run(&mut rig.connections, &[]);
    (rig.executor.do_chores(), rig.executor.woken().collect())
}

#[test]
fn a_waiter_is_served_before_the_writers_next_command() {
    let mut rig = Rig::new("");
    let waiter = rig.wait("BLPOP other q 0\nECHO behind");
    assert_eq!(rig.call("RPUSH q x\nLPOP q"), ":1 $-1");
    assert_eq!(chores(&mut rig).1, [waiter]);
    assert_eq!(rig.answer(waiter), "*2 $1 q $1 x $6 behind");
    assert!(rig.call("INFO clients").contains("total_blocking_keys:0"));
}

#[test]
fn a_waiter_keeps_its_own_database_and_protocol() {
    let mut rig = Rig::new("");
    let waiter = rig.wait("HELLO 3\nSELECT 2\nBLPOP q 1\nBLPOP q 1");
    assert_eq!(rig.call("RPUSH q x\nCOPY q q DB 2\nLLEN q"), ":1 :1 :1");
    assert_eq!(rig.answer(waiter), "*2 $1 q $1 x");
    rig.advance(1001);
    assert_eq!(rig.answer(waiter), "_");
}

#[test]
fn every_way_for_a_list_to_arrive_wakes_a_waiter() {
    for arrival in [
        "RPUSH a x\nRENAME a q",
        "RPUSH a x\nRPOPLPUSH a q",
        "SELECT 1\nRPUSH q x\nMOVE q 0",
        "SELECT 1\nRPUSH q x\nSWAPDB 0 1",
        "SET q string\nDEL q\nFLUSHALL\nRPUSH q x",
        "MULTI\nRPUSH q y\nDEL q\nEXEC\nMULTI\nRPUSH q y\nSET q string\nEXEC\nDEL q\nRPUSH q x",
    ] {
        let mut rig = Rig::new("");
        let waiter = rig.wait("BLPOP q q 0");
        rig.call(arrival);
        assert_eq!(rig.answer(waiter), "*2 $1 q $1 x", "{arrival}");
    }
}

#[test]
fn a_move_that_fails_leaves_the_element_to_the_next_waiter() {
    let mut rig = Rig::new("");
    let [failing, mover, last] = ["BRPOPLPUSH a s 0", "BRPOPLPUSH a b 0", "BLMPOP 0 1 b LEFT"].map(|it| rig.wait(it));
    assert_eq!(rig.call("SET s v\nRPUSH a x\nEXISTS a b"), "+OK :1 :0");
    assert!(rig.answer(failing).starts_with("-WRONGTYPE"));
    assert_eq!(rig.answer(mover), "$1 x");
    assert_eq!(rig.answer(last), "*2 $1 b *1 $1 x");
}

#[test]
fn a_worker_sleeps_until_the_first_deadline_has_passed() {
    let mut rig = Rig::new("--timeout 1");
    let (timed, patient) = (rig.wait("BLPOP q 30.05"), rig.wait("BLPOP q 0"));
    rig.idle(5000);
    assert_eq!(chores(&mut rig), (Duration::from_millis(25_051), vec![]));
    rig.advance(25_050);
    assert_eq!(chores(&mut rig).1, []);
    rig.advance(1);
    assert_eq!(chores(&mut rig).1, [timed]);
    assert_eq!(rig.answer(timed), "*-1");
    rig.executor.patrol(&mut rig.connections[patient]);
    assert_eq!(rig.connections[patient].status(), Status::Blocked);
}

#[test]
fn a_deadline_follows_its_connection_to_another_worker() {
    let mut rig = Rig::new("");
    let waiter = rig.wait("BLPOP q 1");
    rig.executor.release(&rig.connections[waiter]);
    assert!(rig.executor.timers.is_empty());
    rig.executor = Executor::new(rig.executor.engine, 1);
    assert_eq!(rig.answer(waiter), "");
    rig.advance(1001);
    assert_eq!(chores(&mut rig).1, [waiter]);
}

#[test]
fn those_who_have_gone_take_nothing() {
    let mut rig = Rig::new("");
    let [ended, _killed, closed, _unblocked] = [(); 4].map(|()| rig.wait("BLPOP q 0"));
    rig.connections[ended].end_input();
    rig.executor.disconnect(rig.connections.remove(closed));
    assert_eq!(rig.call("CLIENT KILL ID 4\nCLIENT UNBLOCK 6\nCLIENT UNBLOCK 6\nRPUSH q x\nLLEN q"), ":1 :1 :0 :1 :1");
}

#[test]
fn a_muted_waiter_takes_its_element_in_silence() {
    let mut rig = Rig::new("");
    let waiter = rig.wait("CLIENT REPLY SKIP\nBLPOP q 0\nLLEN q");
    rig.call("RPUSH q x");
    assert_eq!(rig.answer(waiter), ":0");
}

#[test]
fn a_crowd_is_served_in_order_and_in_slices_while_the_writer_waits() {
    let mut rig = Rig::new("");
    let waiters: Vec<_> = (0..5000).map(|_| rig.wait("BLPOP q 0")).collect();
    let elements: Vec<_> = (1000..6001).map(|number| number.to_string()).collect();
    rig.executor.receive(&mut rig.connections[0], format!("RPUSH q {}\nLLEN q\n", elements.join(" ")).as_bytes());
    (0..3).for_each(|_| rig.executor.run(&mut rig.connections, &[0]));
    assert_eq!(rig.connections[0].reply().contiguous(), Some(&b":5001\r\n"[..]));
    while chores(&mut rig).0 == Duration::ZERO {}
    assert_eq!(rig.call(""), ":5001 :1");
    for (waiter, element) in waiters.into_iter().zip(elements) {
        assert_eq!(rig.answer(waiter), format!("*2 $1 q $4 {element}"));
    }
}

#[test]
fn a_busy_shard_only_delays_a_wake_up() {
    let mut rig = Rig::new("");
    let shard_of = |name: &str| rig.executor.keys.shard_of(name.as_bytes());
    let far = (0..).map(|number| format!("k{number}")).find(|name| shard_of(name) != shard_of("q")).unwrap();
    let shard = &rig.executor.engine.shards[shard_of(&far)].0;
    let waiter = rig.wait(&format!("BLPOP {far} q 0"));
    let busy = shard.lock();
    assert_eq!(rig.call("RPUSH q x\nLLEN q"), ":1");
    assert_eq!(chores(&mut rig).1, []);
    drop(busy);
    while chores(&mut rig).0 == Duration::ZERO {}
    assert_eq!(rig.answer(waiter), "*2 $1 q $1 x");
    assert_eq!(rig.call(""), ":0");
}

#[test]
fn info_counts_the_keys_whose_removal_would_wake_somebody() {
    let mut rig = Rig::new("");
    rig.call("XGROUP CREATE s g $ MKSTREAM");
    rig.wait("BLPOP q q 0");
    rig.wait("XREAD BLOCK 0 STREAMS s $");
    rig.wait("XREADGROUP GROUP g c BLOCK 0 STREAMS s >");
    assert!(rig.call("INFO clients").contains("total_blocking_keys:2 total_blocking_keys_on_nokey:1"));
    assert!(rig.call("DEL s\nINFO clients").contains("total_blocking_keys:2 total_blocking_keys_on_nokey:0"));
}

#[test]
fn a_push_and_the_pop_that_empties_the_list_are_two_changes() {
    let mut rig = Rig::new("");
    rig.wait("BLPOP q 0");
    assert!(rig.call("LPUSH q a\nINFO persistence").contains("rdb_changes_since_last_save:2 "));
}
