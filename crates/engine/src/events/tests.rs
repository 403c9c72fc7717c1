use crate::testing::Rig;

/// Connection 1 listens to every channel.
fn listening(flags: &str) -> Rig {
    let mut rig = Rig::new(&format!("--notify-keyspace-events {flags}"));
    rig.call_on(1, "PSUBSCRIBE *");
    rig
}

/// The messages so far, each as `channel=message`. Those of events in database 0 are cut down to `event=key`.
fn heard(rig: &mut Rig) -> String {
    let replies = rig.answer(1);
    let words: Vec<_> = replies.split(' ').collect();
    let messages: Vec<_> = words.chunks_exact(9).map(|words| format!("{}={}", words[6], words[8])).collect();
    messages.join(" ").replace("__keyevent@0__:", "")
}

#[test]
fn a_key_is_announced_as_expired_by_whichever_comes_to_it_first() {
    let mut rig = listening("Exm");
    rig.call("PSETEX read 5 v\nPSETEX swept 5 v");
    rig.advance(6);
    rig.call("GET read");
    assert_eq!(heard(&mut rig), "expired=read keymiss=read");
    rig.idle(200);
    assert_eq!(heard(&mut rig), "expired=swept");
}

#[test]
fn dead_fields_are_announced_before_the_hash_that_they_empty() {
    let mut rig = listening("EghT");
    rig.call("HSETEX h PX 5 FIELDS 1 a 1\nHSETEX h PX 9 FIELDS 1 bc 1");
    heard(&mut rig);
    rig.advance(6);
    rig.call("HLEN h");
    assert_eq!(heard(&mut rig), "hexpired=h __subkeyevent@0__:hexpired=1:h|1:a");
    rig.idle(200);
    assert_eq!(heard(&mut rig), "hexpired=h __subkeyevent@0__:hexpired=1:h|2:bc del=h");
}

#[test]
fn eviction_is_announced_for_a_write_and_for_a_lowered_limit() {
    let mut rig = listening("Ege --maxmemory 3mb --maxmemory-policy allkeys-lru");
    rig.call("SETRANGE a 2000000 x\nSETRANGE b 2000000 x");
    assert_eq!(heard(&mut rig), "evicted=a");
    rig.call("CONFIG SET maxmemory 1mb");
    rig.idle(200);
    assert_eq!(heard(&mut rig), "evicted=b");
}

#[test]
fn a_served_waiter_s_pop_follows_the_push() {
    let mut rig = listening("EAn");
    rig.wait("BLMOVE from to LEFT RIGHT 0");
    rig.call("RPUSH from x");
    assert_eq!(heard(&mut rig), "new=from rpush=from new=to rpush=to lpop=from del=from");
}

#[test]
fn a_store_that_takes_several_turns_is_announced_once() {
    let mut rig = listening("Eszoc");
    rig.fill("SADD s", 0..20_000, |n| format!("m{n}"));
    rig.call("SET d v");
    heard(&mut rig);
    assert_eq!(rig.call("ZUNIONSTORE d 2 s s"), ":20000");
    assert_eq!(heard(&mut rig), "overwritten=d type_changed=d zunionstore=d");
}

#[test]
fn nothing_is_published_without_both_a_class_and_a_kind_of_channel() {
    let mut rig = listening("A");
    rig.call("RPUSH l x\nCONFIG SET notify-keyspace-events KEs\nRPUSH l x");
    assert_eq!(heard(&mut rig), "");
    rig.call("CONFIG SET notify-keyspace-events Kl\nRPUSH l x");
    assert_eq!(heard(&mut rig), "__keyspace@0__:l=rpush");
}
