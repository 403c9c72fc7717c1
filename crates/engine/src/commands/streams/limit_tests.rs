//! What bounds the time and the memory of commands on large streams.

use crate::testing::Rig;

/// Makes the stream `s`, with ids from `1-0` on, and its group `g`.
fn fill(rig: &mut Rig, len: usize) {
    rig.call(&(1..=len).map(|n| format!("XADD s {n} f v\n")).collect::<String>());
    rig.call("XGROUP CREATE s g 0");
}

#[test]
fn writes_that_a_full_server_lets_in_stop_growing_it_at_the_overdraft() {
    let mut rig = Rig::with("--maxmemory-policy noeviction", 32 << 20);
    fill(&mut rig, 2);
    rig.fill("SADD set", 0..1000, |n| format!("m{n}"));
    rig.call("HSET h a 1 b 2 c 3\nXREADGROUP GROUP g c COUNT 1 STREAMS s >");
    let name = "n".repeat(30_000);
    assert!((0..1200).any(|n| rig.call(&format!("XREADGROUP GROUP g {n}{name} STREAMS s 0")).starts_with("-OOM")));
    for growing in [
        "XREADGROUP GROUP g c STREAMS s >",
        "XCLAIM s g d 0 1",
        "XAUTOCLAIM s g d 0 0",
        "HEXPIRE h 9 FIELDS 1 a",
        "HGETEX h EX 9 FIELDS 1 a",
        "SPOP set 900",
    ] {
        assert!(rig.call(growing).starts_with("-OOM"), "{growing}");
    }
    for other in [
        "XREADGROUP GROUP g c STREAMS s 0",
        "XREADGROUP GROUP g c NOACK STREAMS s >",
        "HEXPIRE h 0 FIELDS 1 a",
        "HGETEX h PERSIST FIELDS 1 b",
        "SPOP set 1000",
    ] {
        assert!(rig.call(other).starts_with('*'), "{other}");
    }
}

#[test]
fn a_reader_that_sets_no_limit_gets_ten_thousand_pending_entries_at_a_time() {
    let mut rig = Rig::new("");
    fill(&mut rig, 10_005);
    rig.call("XGROUP CREATE s other 0");
    for (words, count) in [
        ("g c STREAMS s >", 10_000),
        ("g c STREAMS s >", 5),
        ("g c STREAMS s 0", 10_000),
        ("g c COUNT 20000 STREAMS s 0", 10_005),
        ("other c NOACK STREAMS s >", 10_005),
    ] {
        assert!(
            rig.call(&format!("XREADGROUP GROUP {words}")).starts_with(&format!("*1 *2 $1 s *{count} ")),
            "{words}"
        );
    }
}

#[test]
fn a_group_counts_a_run_of_entries_as_it_does_one_at_a_time() {
    for change in ["PING", "XDEL s 1", "XDEL s 3", "XDEL s 6", "XTRIM s MAXLEN 4"] {
        for start in ["0", "0 ENTRIESREAD 0", "2", "2 ENTRIESREAD 2", "4 ENTRIESREAD 4"] {
            for count in 2..=6 {
                let [run, single] = [(count, 1), (1, count)].map(|(count, calls)| {
                    let mut rig = Rig::new("");
                    fill(&mut rig, 6);
                    rig.call(&format!("{change}\nXGROUP SETID s g {start}"));
                    rig.call(&format!("XREADGROUP GROUP g c COUNT {count} NOACK STREAMS s >\n").repeat(calls));
                    rig.call("XINFO GROUPS s")
                });
                assert_eq!(run, single, "{change}, from {start}, by {count}");
            }
        }
    }
}

#[test]
fn many_pending_entries_and_consumers_are_searched_in_steps() {
    let mut rig = Rig::new("");
    fill(&mut rig, 3000);
    rig.call("XREADGROUP GROUP g c STREAMS s >\nXCLAIM s g z 0 256 257 3000 IDLE 50 JUSTID");
    rig.call(&(0..3000).map(|n| format!("XGROUP CREATECONSUMER s g idle{n}\n")).collect::<String>());
    let row = |id: &str| format!("*4 ${} {id} $1 z :50 :1", id.len());
    assert_eq!(rig.call("XPENDING s g IDLE 9 - + 2"), format!("*2 {} {}", row("256-0"), row("257-0")));
    assert_eq!(rig.call("XPENDING s g IDLE 9 (257 + 9"), format!("*1 {}", row("3000-0")));
    assert_eq!(rig.call("XPENDING s g IDLE 9 - + 9 c"), "*0");
    let summary = "*4 :3000 $3 1-0 $6 3000-0 *2 *2 $1 c $4 2997 *2 $1 z $1 3";
    assert_eq!(rig.call("MULTI\nXPENDING s g\nDEL s\nEXEC"), format!("+OK +QUEUED +QUEUED *2 {summary} :1"));
}

#[test]
fn a_large_entry_is_sent_from_where_it_lies() {
    let (mut rig, name, value) = (Rig::new(""), "n".repeat(2000), "0123456789".repeat(100_000));
    rig.call_with(&[b"XADD", b"s", b"1", name.as_bytes(), value.as_bytes(), b"f", b"v"]);
    let places = [0, 1].map(|token| {
        rig.submit(token, &[b"XRANGE", b"s", b"-", b"+"]);
        rig.executor.run(&mut rig.connections, &[token]);
        rig.connections[token].reply().unsent().find(|bytes| bytes.len() == value.len()).unwrap().as_ptr()
    });
    assert_eq!(places[0], places[1]);
    assert!(rig.call("") == format!("*1 *2 $3 1-0 *4 $2000 {name} $1000000 {value} $1 f $1 v"));
}

#[test]
fn the_ids_that_a_claim_has_yet_to_send_count_as_part_of_its_reply() {
    let mut rig = Rig::new("");
    fill(&mut rig, 30_000);
    rig.call("XREADGROUP GROUP g c COUNT 30000 STREAMS s >");
    rig.submit(1, &[b"XAUTOCLAIM", b"s", b"g", b"d", b"0", b"0", b"COUNT", b"30000"]);
    rig.executor.run(&mut rig.connections, &[1]);
    let reply = rig.connections[1].reply();
    assert!(reply.memory() >= reply.len() + 30_000 * 16);
}

#[test]
fn a_token_or_a_consumer_needs_room_for_every_copy_of_its_names() {
    for (len, fits) in [(400_000, true), (1_200_000, false)] {
        let long = &vec![b'n'; len][..];
        for words in [
            &[b"XADD", &b"s"[..], b"IDMP", long, b"t", b"*", b"f", b"v"][..],
            &[b"XADD", b"s", b"IDMPAUTO", long, b"*", b"f", b"v"],
            &[b"XIDMPRECORD", b"s", b"p", long, b"1"],
            &[b"XGROUP", b"CREATECONSUMER", b"s", b"g", long],
            &[b"XREADGROUP", b"GROUP", b"g", long, b"STREAMS", b"s", b">"],
            &[b"XCLAIM", b"s", b"g", long, b"0", b"1"],
            &[b"XAUTOCLAIM", b"s", b"g", long, b"0", b"0"],
        ] {
            let mut rig = Rig::new("--maxmemory 2mb --maxmemory-policy allkeys-lru");
            fill(&mut rig, 1);
            let reply = rig.call_with(words);
            assert_eq!(!reply.starts_with('-'), fits, "{reply}");
            assert_eq!(rig.call("EXISTS s"), ":1");
        }
    }
}
