//! What time decides of claiming readers and of idempotent adds.

use crate::testing::Rig;

/// The stream `s`, with entries from `1-0` on that `ann` of the group `g` has pending.
fn delivered(count: usize) -> Rig {
    let mut rig = Rig::new("");
    rig.call(&(1..=count).map(|millis| format!("XADD s {millis} f v\n")).collect::<String>());
    rig.call(&format!("XGROUP CREATE s g 0 MKSTREAM\nXREADGROUP GROUP g ann COUNT {count} STREAMS s >"));
    rig
}

fn claimed(id: &str, idle: u64, deliveries: u64) -> String {
    format!("*1 *2 $1 s *1 *4 ${} {id} *2 $1 f $1 v :{idle} :{deliveries}", id.len())
}

/// Lets time pass, and gives blocked connections the turns that their worker would.
fn pass(rig: &mut Rig, millis: i64) {
    rig.advance(millis);
    for _ in 0..3 {
        let woken: Vec<_> = rig.executor.woken().collect();
        rig.executor.run(&mut rig.connections, &woken);
        while rig.executor.do_chores().is_zero() {}
    }
}

#[test]
fn a_blocked_reader_is_served_when_an_entry_has_been_idle_for_long_enough() {
    let mut rig = delivered(1);
    let reader = rig.wait("XREADGROUP GROUP g bob BLOCK 0 CLAIM 100 STREAMS s >");
    pass(&mut rig, 99);
    assert_eq!(rig.answer(reader), "");
    pass(&mut rig, 2);
    assert_eq!(rig.answer(reader), claimed("1-0", 101, 1));
}

#[test]
fn a_blocked_reader_watches_entries_that_others_get_while_it_waits() {
    let mut rig = delivered(0);
    let first = rig.wait("XREADGROUP GROUP g ann BLOCK 0 STREAMS s >");
    let second = rig.wait("XREADGROUP GROUP g bob BLOCK 500 CLAIM 100 STREAMS s >");
    rig.call("XADD s 1 f v");
    pass(&mut rig, 0);
    pass(&mut rig, 50);
    assert!(rig.answer(first).contains("1-0") && rig.answer(second).is_empty());
    rig.call("XCLAIM s g ann 0 1 JUSTID");
    pass(&mut rig, 0);
    pass(&mut rig, 60);
    assert_eq!(rig.answer(second), "");
    pass(&mut rig, 41);
    assert_eq!(rig.answer(second), claimed("1-0", 101, 1));
}

#[test]
fn a_blocked_reader_gets_a_released_entry_at_once_and_otherwise_keeps_its_deadline() {
    let mut rig = delivered(2);
    let readers = [(); 2].map(|()| rig.wait("XREADGROUP GROUP g bob BLOCK 200 CLAIM 100 STREAMS s >"));
    rig.call("XACK s g 1\nXNACK s g SILENT IDS 1 2");
    pass(&mut rig, 0);
    assert_eq!(rig.call("XACK s g 2"), ":1");
    assert_eq!(rig.answer(readers[0]), claimed("2-0", 1_800_000_000_000, 0));
    pass(&mut rig, 150);
    assert_eq!(rig.answer(readers[1]), "");
    pass(&mut rig, 51);
    assert_eq!(rig.answer(readers[1]), "*-1");
}

#[test]
fn a_long_backlog_is_lined_up_and_cleared_of_deleted_entries_in_batches() {
    let mut rig = delivered(7000);
    rig.call("XTRIM s MAXLEN 1");
    let reader = rig.wait("XREADGROUP GROUP g bob BLOCK 0 CLAIM 0 STREAMS s >");
    (0..5).for_each(|_| pass(&mut rig, 1));
    assert!(rig.answer(reader).starts_with("*1 *2 $1 s *1 *4 $6 7000-0 "));
    assert!(rig.call("XPENDING s g").starts_with("*4 :7000 "));
}

fn figure(rig: &mut Rig, name: &str) -> u64 {
    let report = rig.call("XINFO STREAM s");
    report.split(' ').skip_while(|&word| word != name).nth(1).unwrap()[1..].parse().unwrap()
}

#[test]
fn tokens_expire_unasked_and_give_their_memory_back() {
    let mut rig = Rig::new("--stream-idmp-duration 2");
    let size = |rig: &mut Rig| rig.call("MEMORY USAGE s")[1..].parse::<usize>().unwrap();
    rig.call(&(0..1000).map(|n| format!("XADD s MAXLEN 1 IDMP producer{n} token * f v\n")).collect::<String>());
    let full = size(&mut rig);
    rig.idle(1900);
    assert_eq!(
        rig.call("XADD s IDMP producer0 token * f v\nXADD s IDMP late token * f v"),
        "$15 1800000000000-0 $15 1800000001900-0"
    );
    rig.idle(1500);
    assert_eq!(["pids-tracked", "iids-tracked", "iids-duplicates"].map(|name| figure(&mut rig, name)), [1, 1, 1]);
    assert!(size(&mut rig) < full / 10);
    assert_eq!(rig.call("XADD s IDMP producer0 token * f v"), "$15 1800000003400-0");
}

#[test]
fn a_stream_keeps_the_window_that_it_was_made_with() {
    let mut rig = Rig::new("--stream-idmp-maxsize 2");
    rig.call("XGROUP CREATE s g 0 MKSTREAM\nCONFIG SET stream-idmp-maxsize 9");
    (0..5).for_each(|token| drop(rig.call(&format!("XADD s IDMP p {token} * f v"))));
    assert_eq!(["idmp-maxsize", "iids-tracked", "iids-added"].map(|name| figure(&mut rig, name)), [2, 2, 5]);
}

#[test]
fn a_payload_has_the_oldest_format_that_holds_the_stream() {
    let mut rig = delivered(1);
    for (command, format) in
        [("PING", [21, 11]), ("XIDMPRECORD s p t 1", [26, 13]), ("XNACK s g FAIL IDS 1 1", [27, 14])]
    {
        rig.call(command);
        let reply = rig.send(0, b"DUMP s\n");
        let payload = &reply[reply.iter().position(|&byte| byte == b'\n').unwrap() + 1..reply.len() - 2];
        assert_eq!([payload[0], payload[payload.len() - 10]], format);
    }
}

#[test]
fn many_tokens_and_released_entries_survive_a_dump_in_steps() {
    let mut rig = delivered(3000);
    rig.call(
        &(0..3000)
            .map(|n| format!("XADD s IDMP p{} t{n} * f v\nXNACK s g FAIL IDS 1 {}\n", n % 70, 3000 - n))
            .collect::<String>(),
    );
    let reply = rig.send(0, b"DUMP s\n");
    let payload = &reply[reply.iter().position(|&byte| byte == b'\n').unwrap() + 1..reply.len() - 2];
    assert_eq!(rig.call_with(&[b"RESTORE", b"twin", b"0", payload]), "+OK");
    assert!(rig.send(0, b"DUMP twin\n") == reply);
    assert!(rig.call("XREADGROUP GROUP g bob COUNT 1 CLAIM 5 STREAMS twin >").contains(" 3000-0 "));
}

#[test]
fn a_replayed_token_takes_the_place_of_one_that_had_expired() {
    let mut rig = Rig::new("--stream-idmp-duration 1");
    let [first, soon, late] = [0, 1000, 1001].map(|millis| 1_800_000_000_000_u64 + millis);
    [1, 2, first, soon, late].iter().for_each(|id| _ = rig.call(&format!("XADD s {id} f v")));
    let mut record = |id: u64| rig.call(&format!("XIDMPRECORD s p t {id}")) == "+OK";
    assert_eq!([1, 2, first, soon, late].map(&mut record), [true, true, true, false, true]);
    assert_eq!(["pids-tracked", "iids-tracked"].map(|name| figure(&mut rig, name)), [1, 1]);
    assert_eq!(rig.call("XADD s IDMP p t * f v"), format!("$15 {late}-0"));
}
