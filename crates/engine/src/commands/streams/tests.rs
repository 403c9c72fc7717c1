//! What comparing with Redis cannot show: clocks, effects, waiting and long replies.

use crate::testing::Rig;

/// All about the stream `s`, but for its consumers' times, which no command can set.
fn report(rig: &mut Rig) -> String {
    let report = rig.call("XINFO STREAM s FULL COUNT 0");
    let words: Vec<_> = report.split(' ').collect();
    let kept = words.windows(2).filter(|pair| !matches!(pair[0], "seen-time" | "active-time"));
    kept.map(|pair| pair[1]).collect::<Vec<_>>().join(" ")
}

fn filled(count: usize) -> Rig {
    let mut rig = Rig::new("");
    (1..=count).for_each(|millis| drop(rig.call(&format!("XADD s {millis} field value"))));
    rig
}

#[test]
fn replaying_the_effects_later_rebuilds_the_stream() {
    for seed in 0..10 {
        let mut random = fastrand::Rng::with_seed(seed);
        let mut rig = Rig::journaled("");
        for step in 0..1000 {
            let id = format!("{}-0", 1_800_000_000_000 + random.u64(step.max(30) - 30..=step));
            let (group, who) = (random.char('f'..='g'), random.char('a'..='c'));
            let policy = ["KEEPREF", "DELREF", "ACKED"][random.usize(..3)];
            let command = match random.u8(..50) {
                0..12 => format!("XADD s MAXLEN ~ 50 * field {step}"),
                12 => format!("XDEL s {id}"),
                13 if step % 8 == 0 => format!("XTRIM s MINID {id}"),
                14 => format!("XSETID s {id} ENTRIESADDED {}", step * 2),
                15..18 => format!("XGROUP CREATE s {group} $ MKSTREAM"),
                18 => format!("XGROUP SETID s {group} {id} ENTRIESREAD 3"),
                19 if step % 4 == 0 => format!("XGROUP DESTROY s {group}"),
                20 => format!("XGROUP DELCONSUMER s {group} {who}"),
                21..24 => format!("XACK s {group} {id}"),
                24 => format!("XCLAIM s {group} {who} 5 {id} IDLE 7 FORCE LASTID {id}"),
                25 | 26 => format!("XAUTOCLAIM s {group} {who} 5 - COUNT 3"),
                27 => format!("XREADGROUP GROUP {group} {who} COUNT 2 NOACK STREAMS s >"),
                28 | 29 => format!("XREADGROUP GROUP {group} {who} COUNT 2 STREAMS s 0"),
                30 => format!("XNACK s {group} SILENT IDS 1 {id} FORCE"),
                31 => format!("XDELEX s {policy} IDS 1 {id}"),
                32 => format!("XACKDEL s {group} {policy} IDS 1 {id}"),
                33 => format!("XTRIM s MAXLEN ~ 20 LIMIT 3 {policy}"),
                34 | 35 => format!("XREADGROUP GROUP {group} {who} COUNT 3 CLAIM 9 STREAMS s >"),
                36..39 => format!("XADD s MAXLEN 1000 IDMP {who} {step} * field {step}"),
                39 if step % 4 == 0 => format!("XCFGSET s IDMP-MAXSIZE {}", 1 + step % 7),
                _ => format!("XREADGROUP GROUP {group} {who} COUNT 2 STREAMS s >"),
            };
            rig.call(&command);
            rig.advance(1);
        }
        let mut replica = Rig::new("");
        replica.advance(60_000);
        replica.replay(rig.take_journal());
        assert_eq!(report(&mut replica), report(&mut rig), "seed {seed}");
    }
}

#[test]
fn automatic_ids_rise_when_the_clock_goes_back() {
    let mut rig = Rig::new("");
    assert_eq!(rig.call("XADD s * a b"), "$15 1800000000000-0");
    rig.advance(-5);
    assert_eq!(rig.call("XADD s * a b"), "$15 1800000000000-1");
    rig.advance(6);
    assert_eq!(rig.call("XADD s * a b"), "$15 1800000000001-0");
}

#[test]
fn an_entry_can_be_claimed_once_it_has_been_idle_for_long_enough() {
    let mut rig = filled(1);
    rig.call("XGROUP CREATE s g 0\nXREADGROUP GROUP g ann STREAMS s >");
    rig.advance(99);
    assert_eq!(rig.call("XCLAIM s g bob 100 1 JUSTID\nXPENDING s g IDLE 100 - + 9"), "*0 *0");
    rig.advance(1);
    assert_eq!(rig.call("XPENDING s g IDLE 100 - + 9"), "*1 *4 $3 1-0 $3 ann :100 :1");
    assert_eq!(rig.call("XAUTOCLAIM s g bob 100 - JUSTID"), "*3 $3 0-0 *1 $3 1-0 *0");
    assert_eq!(rig.call("XPENDING s g - + 9"), "*1 *4 $3 1-0 $3 bob :0 :1");
}

#[test]
fn a_rough_trim_removes_whole_batches() {
    let mut rig = filled(1000);
    assert_eq!(rig.call("XTRIM s MAXLEN ~ 901\nXTRIM s MAXLEN ~ 555\nXTRIM s MINID ~ 999 LIMIT 250"), ":0 :400 :200");
}

#[test]
fn long_replies_show_the_stream_as_it_was_when_they_were_asked_for() {
    let ids =
        |reply: &str| reply.split(' ').filter_map(|word| word.strip_suffix("-0")?.parse().ok()).collect::<Vec<usize>>();
    for (command, before, runs) in [
        ("XRANGE s - +", 0, 1),
        ("XREAD STREAMS s s 0 0", 0, 2),
        ("XREADGROUP GROUP g ann STREAMS s 0", 0, 1),
        ("XPENDING s g - + 9999", 0, 1),
        ("XPENDING s g - + 9999 ann", 0, 1),
        ("XAUTOCLAIM s g bob 0 - COUNT 9999", 1, 1),
    ] {
        let mut rig = filled(5000);
        rig.call("XGROUP CREATE s g 0\nXREADGROUP GROUP g ann STREAMS s >");
        let reply = rig.call(&format!("MULTI\n{command}\nXGROUP DESTROY s g\nXTRIM s MAXLEN 0\nEXEC"));
        assert!(ids(&reply)[before..].iter().copied().eq((0..runs).flat_map(|_| 1..=5000)), "{command}");
        assert!(reply.ends_with(" :1 :5000"), "{command}");
    }
}

#[test]
fn a_long_full_report_has_every_list_in_its_place() {
    let mut rig = filled(4000);
    for group in ["g", "h"] {
        rig.call(&format!("XGROUP CREATE s {group} 0\nXREADGROUP GROUP {group} ann COUNT 3000 STREAMS s >"));
        (1000..2000).for_each(|who| drop(rig.call(&format!("XREADGROUP GROUP {group} c{who} COUNT 1 STREAMS s >"))));
    }
    let report = report(&mut rig);
    let ids = report.split(' ').filter_map(|word| word.strip_suffix("-0")?.parse::<usize>().ok());
    let of_group = [4000].into_iter().chain(1..=4000).chain(1..=4000);
    assert!(ids.eq([4000, 0, 1].into_iter().chain(1..=4000).chain(of_group.clone()).chain(of_group)));
}

#[test]
fn one_entry_wakes_every_plain_reader_and_the_first_of_each_group() {
    let mut rig = filled(1);
    rig.call("XGROUP CREATE s g $\nXGROUP CREATE s h $");
    let readers = ["XREAD", "XREADGROUP GROUP g ann", "XREADGROUP GROUP g bob", "XREADGROUP GROUP h cy", "XREAD"];
    let tokens = readers
        .map(|reader| rig.wait(&format!("{reader} BLOCK 0 STREAMS s {}", if reader == "XREAD" { "$" } else { ">" })));
    let entry = |millis| format!("*1 *2 $1 s *1 *2 $3 {millis}-0 *2 $1 a $1 b");
    rig.call("XADD s 2 a b");
    assert_eq!(tokens.map(|token| rig.answer(token)), [entry(2), entry(2), String::new(), entry(2), entry(2)]);
    rig.call("XADD s 3 a b");
    assert_eq!(rig.answer(tokens[2]), entry(3));
    assert_eq!(rig.call("XPENDING s g"), "*4 :2 $3 2-0 $3 3-0 *2 *2 $3 ann $1 1 *2 $3 bob $1 1");
}

#[test]
fn the_last_id_is_the_one_when_the_wait_began() {
    let mut rig = filled(5);
    let reader = rig.wait("XREAD BLOCK 0 STREAMS missing s $ $");
    rig.call("DEL s\nSET s text\nDEL s\nXADD s 4 a b");
    assert_eq!(rig.answer(reader), "");
    rig.call("MULTI\nXADD s 6 a b\nXADD s 7 c d\nEXEC");
    assert_eq!(rig.answer(reader), "*1 *2 $1 s *2 *2 $3 6-0 *2 $1 a $1 b *2 $3 7-0 *2 $1 c $1 d");
}

#[test]
fn a_waiting_consumer_fails_when_its_group_goes() {
    for (loss, error) in [
        ("XGROUP DESTROY s g", "-NOGROUP"),
        ("DEL s", "-NOGROUP"),
        ("RENAME s t", "-NOGROUP"),
        ("FLUSHALL", "-NOGROUP"),
        ("SWAPDB 0 1", "-NOGROUP"),
        ("SET s text", "-WRONGTYPE"),
    ] {
        let mut rig = Rig::new("");
        rig.call("XGROUP CREATE s g $ MKSTREAM");
        let reader = rig.wait("XREADGROUP GROUP g ann BLOCK 0 STREAMS s >");
        rig.call(loss);
        assert!(rig.answer(reader).starts_with(error), "{loss}");
    }
}

#[test]
fn a_consumer_that_is_deleted_while_it_waits_comes_back_with_the_next_entry() {
    let mut rig = Rig::new("");
    rig.call("XGROUP CREATE s g $ MKSTREAM");
    let reader = rig.wait("XREADGROUP GROUP g ann BLOCK 0 STREAMS s >");
    assert_eq!(rig.call("XGROUP DELCONSUMER s g ann\nXINFO CONSUMERS s g"), ":0 *0");
    assert_eq!(rig.call("XADD s 1 a b\nXPENDING s g - + 9"), "$3 1-0 *1 *4 $3 1-0 $3 ann :0 :1");
    assert!(rig.answer(reader).contains("1-0"));
}

#[test]
fn a_reader_that_is_woken_for_nothing_keeps_its_deadline() {
    let mut rig = Rig::new("");
    let reader = rig.wait("XREAD BLOCK 100 STREAMS s 9");
    rig.advance(60);
    rig.call("XADD s 1 a b");
    assert_eq!(rig.answer(reader), "");
    rig.advance(41);
    assert_eq!(rig.answer(reader), "*-1");
}

#[test]
fn only_changes_to_entries_break_a_watch() {
    for (change, outcome) in [
        ("XGROUP CREATE s g 0 MKSTREAM\nXREADGROUP GROUP g ann STREAMS s >\nXACK s g 1\nXSETID s 9", "*0"),
        ("XGROUP CREATE missing g 0 MKSTREAM", "*-1"),
        ("XDEL s 1", "*-1"),
    ] {
        let mut rig = filled(1);
        rig.call("WATCH s missing\nMULTI");
        rig.call_on(1, change);
        assert_eq!(rig.call("EXEC"), outcome, "{change}");
    }
}
