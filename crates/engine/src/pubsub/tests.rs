use std::collections::BTreeSet;
use std::thread;

use resp::glob_matches;

use super::Topic;
use crate::client::Session;
use crate::testing::Rig;
use crate::{Peer, Status};

#[test]
fn a_message_reaches_its_channel_and_each_matching_pattern() {
    let mut rig = Rig::new("");
    rig.call_on(1, "SUBSCRIBE news\nPSUBSCRIBE n* *s x* news?\nSSUBSCRIBE news");
    assert_eq!(rig.call("PUBLISH news hi\nSPUBLISH news ho\nPUBLISH other hi"), ":3 :1 :0");
    let expected = "*3 $7 message $4 news $2 hi *4 $8 pmessage $2 *s $4 news $2 hi *4 $8 pmessage $2 n* $4 news $2 hi \
                    *3 $8 smessage $4 news $2 ho *2 $4 pong $0";
    assert_eq!(rig.call_on(1, "PING"), expected);
}

#[test]
fn only_a_resp2_subscriber_is_restricted() {
    let mut rig = Rig::new("");
    assert!(rig.call("SUBSCRIBE a\nGET k").contains("-ERR Can't execute 'get': only (P|S)SUBSCRIBE"));
    assert_eq!(rig.call("UNSUBSCRIBE\nGET k"), "*3 $11 unsubscribe $1 a :0 $-1");
    rig.call("HELLO 3");
    assert_eq!(rig.call("SUBSCRIBE a\nGET k"), ">3 $9 subscribe $1 a :1 _");
}

#[test]
fn a_clients_own_message_follows_its_reply() {
    let mut rig = Rig::new("");
    rig.call("HELLO 3\nSUBSCRIBE a");
    assert_eq!(rig.call("PUBLISH a x\nPING"), ":1 >3 $7 message $1 a $1 x +PONG");
    assert_eq!(rig.call("MULTI\nPUBLISH a x\nPING\nEXEC"), "+OK +QUEUED +QUEUED *2 :1 +PONG >3 $7 message $1 a $1 x");
}

#[test]
fn what_was_published_goes_before_the_end_of_its_subscription() {
    let mut rig = Rig::new("");
    rig.call_on(1, "SUBSCRIBE a");
    rig.submit(0, &[b"PUBLISH", b"a", b"x"]);
    rig.submit(1, &[b"UNSUBSCRIBE"]);
    rig.executor.run(&mut rig.connections, &[0, 1]);
    assert_eq!(rig.call_on(1, ""), "*3 $7 message $1 a $1 x *3 $11 unsubscribe $1 a :0");
    assert_eq!(rig.call("PUBLISH a y"), ":1 :0");
}

#[test]
fn muting_drops_neither_confirmations_nor_messages() {
    let mut rig = Rig::new("");
    rig.call("HELLO 3\nCLIENT REPLY OFF");
    let expected = ">3 $9 subscribe $1 a :1 >3 $7 message $1 a $1 x >3 $9 subscribe $1 b :2";
    assert_eq!(rig.call("SUBSCRIBE a\nPUBLISH a x\nMULTI\nSUBSCRIBE b\nEXEC"), expected);
}

#[test]
fn a_search_in_steps_finds_each_matching_pattern_once() {
    let mut random = fastrand::Rng::with_seed(1);
    let mut word = |letters: &[u8], most| -> String {
        (0..random.usize(1..=most)).map(|_| char::from(letters[random.usize(..letters.len())])).collect()
    };
    let mut patterns: BTreeSet<_> = (0..10_000).map(|_| word(b"aaabb**?[]", 9)).collect();
    patterns.extend(["*".repeat(5000), "a".repeat(100) + "*", "a".repeat(70) + "b*", "*".repeat(40_000) + "b"]);
    let (mut rig, patterns) = (Rig::new(""), Vec::from_iter(patterns));
    rig.fill("PSUBSCRIBE", 0..patterns.len(), |number| patterns[number].clone());
    for channel in (0..20).map(|_| word(b"ab", 40)).chain(["a".repeat(120)]) {
        let matching = patterns.iter().filter(|pattern| glob_matches(pattern.as_bytes(), channel.as_bytes(), false));
        let count = matching.count();
        assert_eq!(rig.call_on(1, &format!("PUBLISH {channel} x")), format!(":{count}"));
        assert_eq!(rig.call("PING").matches("pmessage").count(), count);
    }
}

#[test]
fn a_costly_pattern_holds_up_only_the_publisher() {
    let mut rig = Rig::new("");
    let (pattern, channel) = (format!("*{}b", "?".repeat(1000)), "a".repeat(2000) + "b");
    rig.call(&format!("PSUBSCRIBE {pattern} z*"));
    rig.begin(1, &[b"PUBLISH", channel.as_bytes(), b"x"]);
    assert_eq!(rig.call("PING"), "*2 $4 pong $0");
    assert_eq!(rig.call_on(1, ""), ":1");
    assert!(rig.call("").starts_with("*4 $8 pmessage"));
}

#[test]
fn a_long_list_of_channels_has_each_once() {
    let mut rig = Rig::new("");
    rig.fill("SUBSCRIBE", 0..1000, |number| format!("c{number}"));
    assert!(rig.call_on(1, "PUBSUB CHANNELS").starts_with("*1000 "));
    assert_eq!(rig.call_on(1, "PUBSUB CHANNELS c?00").matches(" c").count(), 9);
    assert_eq!(rig.call_on(1, "PUBSUB SHARDCHANNELS\nPUBSUB NUMSUB c7 d"), "*0 *4 $2 c7 :1 $1 d :0");
}

#[test]
fn a_subscriber_that_leaves_leaves_nothing_behind() {
    let mut rig = Rig::new("");
    let engine = rig.executor.engine;
    rig.call_on(1, "PING");
    rig.idle(100);
    let before = engine.client_memory();
    let token = rig.connections.insert(rig.executor.connect(Peer::default()));
    rig.call_on(token, &format!("SUBSCRIBE a {}\nPSUBSCRIBE a*\nSSUBSCRIBE a", "n".repeat(10_000)));
    rig.call_with(&[b"PUBLISH", b"a", &[b'x'; 20_000]]);
    rig.idle(100);
    assert!(engine.client_memory() > before + 50_000);
    assert_eq!((engine.pubsub.clients(), engine.statement().data), (1, 0));

    rig.executor.disconnect(rig.connections.remove(token));
    rig.idle(100);
    assert_eq!((engine.client_memory(), engine.pubsub.clients()), (before, 0));
    assert!(!engine.pubsub.has_listeners() && engine.pubsub.directory.0.read().patterns.is_empty());
}

#[test]
fn subscribers_and_monitors_never_time_out() {
    for (command, is_closed) in [("SUBSCRIBE a", false), ("MONITOR", false), ("SUBSCRIBE a\nUNSUBSCRIBE", true)] {
        let mut rig = Rig::new("--timeout 1");
        rig.call(command);
        rig.idle(2000);
        rig.executor.patrol(&mut rig.connections[0]);
        assert_eq!(rig.connections[0].status() == Status::Closed, is_closed, "{command}");
    }
}

#[test]
fn subscriptions_can_be_inspected_while_a_new_one_waits_for_a_publisher() {
    let rig = Rig::new("");
    let (pubsub, client) = (&rig.executor.engine.pubsub, &rig.connections[1].session.client);
    thread::scope(|scope| {
        let _publishing = pubsub.directory.0.read();
        scope.spawn(|| pubsub.join(&mut Session::new(client.clone()), Topic::Channel, b"a"));
        while !client.has_subscription(|_, name| name == b"a") {
            thread::yield_now();
        }
        assert_eq!(pubsub.count(Topic::Channel), 0);
    });
}

#[test]
fn subscriptions_that_would_not_fit_are_refused_before_any_is_made() {
    let mut rig = Rig::new("--maxmemory-clients 1mb");
    let names = |batch, count| (0..count).map(|n| format!(" {batch}.{n}")).collect::<String>();
    for command in ["SUBSCRIBE", "PSUBSCRIBE", "SSUBSCRIBE"] {
        assert!(rig.call(&format!("{command}{}", names(0, 5000))).starts_with("-OOM"));
    }
    assert_eq!(rig.executor.engine.pubsub.clients(), 0);
    let queued: String = (0..10).map(|batch| format!("SUBSCRIBE{}\n", names(batch, 1000))).collect();
    assert!(rig.call(&format!("MULTI\n{queued}EXEC")).contains("-OOM"));
    assert_eq!(rig.executor.engine.pubsub.count(Topic::Channel), 2000);
}
