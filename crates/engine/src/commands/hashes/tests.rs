use crate::testing::Rig;

/// Sizes of a packed hash and of a paged one.
const SIZES: [usize; 2] = [3, 1000];

/// Adds fields `f0` and so on, which live for so many milliseconds.
fn fill(rig: &mut Rig, key: &str, count: usize, millis: usize) {
    rig.call(&(0..count).map(|n| format!("HSETEX {key} PX {millis} FIELDS 1 f{n} 1\n")).collect::<String>());
}

fn expired(rig: &mut Rig) -> usize {
    let info = rig.call("INFO stats");
    info.split(' ').find_map(|word| word.strip_prefix("expired_subkeys:")).unwrap().parse().unwrap()
}

#[test]
fn a_field_is_alive_at_its_deadline_and_dead_after_it_for_every_command() {
    let calls = [
        ("HGET h f0", "$1 1", "$-1"),
        ("HMGET h f0", "*1 $1 1", "*1 $-1"),
        ("HEXISTS h f0", ":1", ":0"),
        ("HSTRLEN h f0", ":1", ":0"),
        ("HPTTL h FIELDS 1 f0", "*1 :0", "*1 :-2"),
        ("HPERSIST h FIELDS 1 f0", "*1 :1", "*1 :-2"),
        ("HEXPIRE h 9 FIELDS 1 f0", "*1 :1", "*1 :-2"),
        ("HGETEX h PERSIST FIELDS 1 f0", "*1 $1 1", "*1 $-1"),
        ("HGETDEL h FIELDS 1 f0", "*1 $1 1", "*1 $-1"),
        ("HDEL h f0", ":1", ":0"),
        ("HSET h f0 2", ":0", ":1"),
        ("HSETNX h f0 2", ":0", ":1"),
        ("HSETEX h FXX FIELDS 1 f0 2", ":1", ":0"),
        ("HINCRBY h f0 5", ":6", ":5"),
        ("HINCRBYFLOAT h f0 5", "$1 6", "$1 5"),
        ("HSCAN h 0 MATCH f0 COUNT 9999", "*2 $1 0 *2 $2 f0 $1 1", "*2 $1 0 *0"),
    ];
    let mut rig = Rig::new("");
    for size in SIZES {
        for (call, alive, dead) in calls {
            for (wait, reply) in [(50, alive), (51, dead)] {
                rig.call("DEL h");
                fill(&mut rig, "h", size, 50);
                rig.advance(wait);
                assert_eq!(rig.call(call), reply, "{call} on {size} fields after {wait} ms");
            }
        }
    }
}

#[test]
fn no_listing_shows_a_dead_field() {
    let calls = [
        ("HLEN h", ":1"),
        ("HKEYS h", "*1 $1 a"),
        ("HVALS h", "*1 $1 b"),
        ("HGETALL h", "*2 $1 a $1 b"),
        ("HRANDFIELD h -2", "*2 $1 a $1 a"),
        ("MULTI\nHLEN h\nEXEC", "+OK +QUEUED *1 :1"),
    ];
    let mut rig = Rig::new("");
    rig.call("HSET h a b");
    for size in SIZES {
        for (call, reply) in calls {
            fill(&mut rig, "h", size, 50);
            rig.advance(51);
            assert_eq!(rig.call(call), reply);
        }
    }
}

#[test]
fn fields_go_unread_and_the_key_goes_with_the_last_wherever_it_has_been() {
    let moves = [
        ("PING", 1),
        ("RENAME h other", 1),
        ("COPY h other", 2),
        ("COPY h h DB 3\nDEL h\nSELECT 3", 1),
        ("MOVE h 3\nSELECT 3", 1),
        ("SWAPDB 0 3\nSELECT 3", 1),
        ("EXPIRE h 5000", 1),
        ("EXPIRE h 5000\nPERSIST h", 1),
        ("MULTI\nRENAME h other\nRENAME other h\nEXEC", 1),
    ];
    for size in SIZES {
        for (calls, keys) in moves {
            let mut rig = Rig::new("");
            fill(&mut rig, "h", size, 1000);
            rig.call("HPEXPIRE h 3000 FIELDS 1 f0");
            assert!(!rig.call(calls).contains("-ERR"));
            rig.idle(1000);
            assert_eq!(expired(&mut rig), 0);
            rig.idle(1000);
            assert_eq!((expired(&mut rig), rig.call("DBSIZE")), (keys * (size - 1), format!(":{keys}")), "{calls}");
            rig.idle(2000);
            assert_eq!((expired(&mut rig), rig.call("DBSIZE")), (keys * size, ":0".into()), "{calls}");
        }
    }
}

#[test]
fn fields_go_unread_after_the_table_has_grown_and_shrunk() {
    let mut rig = Rig::new("");
    (0..2000).for_each(|n| fill(&mut rig, &format!("h{n}"), 2, 1000 + n % 2 * 2000));
    rig.call(&(0..60_000).map(|n| format!("PSETEX k{n} 1500 v\n")).collect::<String>());
    rig.idle(2500);
    assert_eq!((expired(&mut rig), rig.call("DBSIZE")), (2000, ":1000".into()));
    rig.idle(1500);
    assert_eq!((expired(&mut rig), rig.call("DBSIZE")), (4000, ":0".into()));
}

#[test]
fn a_deadline_that_is_months_away_is_kept() {
    const DAY: usize = 86_400_000;
    let mut rig = Rig::new("");
    fill(&mut rig, "h", 1, 200 * DAY);
    for _ in 0..19 {
        rig.advance(10 * DAY as i64);
        rig.idle(300);
    }
    assert_eq!(rig.call("DBSIZE"), ":1");
    rig.advance(10 * DAY as i64);
    rig.idle(300);
    assert_eq!(rig.call("DBSIZE"), ":0");
}

#[test]
fn a_hundred_thousand_fields_die_at_once_without_holding_up_others() {
    let mut rig = Rig::new("");
    fill(&mut rig, "read", 100_000, 500);
    rig.call("COPY read unread");
    rig.advance(501);
    rig.executor.receive(&mut rig.connections[1], b"HLEN read\n");
    rig.connections[1].wake();
    rig.executor.run(&mut rig.connections, &[1]);
    assert!(rig.connections[1].reply().is_empty() && expired(&mut rig) < 100_000);
    assert_eq!(rig.call_on(1, "DBSIZE"), ":0 :1");
    rig.idle(1000);
    assert_eq!((expired(&mut rig), rig.call("DBSIZE")), (200_000, ":0".into()));
}

#[test]
fn dead_fields_make_room_before_a_write_is_refused() {
    let mut rig = Rig::new("--maxmemory 2mb");
    fill(&mut rig, "h", 100_000, 50);
    assert!(rig.call("SETRANGE k 500000 x").starts_with("-OOM"));
    rig.advance(51);
    assert_eq!(rig.call("SETRANGE k 500000 x"), ":500001");
}

#[test]
fn a_watch_is_broken_by_a_new_deadline_or_a_death_but_not_by_a_refusal() {
    for size in SIZES {
        let mut rig = Rig::new("");
        fill(&mut rig, "h", size, 60_000);
        let calls = [
            ("HEXPIRE h 1 NX FIELDS 1 f0", "*0"),
            ("HGETEX h FIELDS 1 f0", "*0"),
            ("HPERSIST h FIELDS 1 f0", "*-1"),
            ("HPERSIST h FIELDS 1 f0", "*0"),
            ("HPEXPIRE h 50 FIELDS 1 f0", "*-1"),
        ];
        for (call, outcome) in calls {
            rig.call("WATCH h");
            rig.call_on(1, call);
            assert_eq!(rig.call("MULTI\nEXEC"), format!("+OK {outcome}"), "{call}");
        }
        rig.call("WATCH h");
        rig.idle(500);
        assert_eq!(rig.call("MULTI\nEXEC"), "+OK *-1");
    }
}

#[test]
fn counting_keeps_a_deadline_and_setting_drops_it() {
    let mut rig = Rig::new("");
    fill(&mut rig, "h", 3, 1001);
    rig.call(
        "HINCRBY h f0 1\nHINCRBYFLOAT h f0 1\nHSETEX h KEEPTTL FIELDS 1 f0 x\nHSET h f1 x\nHSETEX h FIELDS 1 f2 x",
    );
    assert_eq!(rig.call("HTTL h FIELDS 4 f0 f1 f2 f3"), "*4 :2 :-1 :-1 :-2");
}

#[test]
fn a_deadline_that_has_come_deletes_at_once() {
    let mut rig = Rig::new("");
    assert_eq!(rig.call("HSET h a 1 b 2\nHEXPIRE h 0 FIELDS 2 a a"), ":2 *2 :2 :-2");
    assert_eq!(rig.call("HGETEX h PXAT 1 FIELDS 1 b\nEXISTS h"), "*1 $1 2 :0");
    assert_eq!(rig.call("HSETEX h EX 0 FIELDS 1 a 1\nEXISTS h"), ":1 :0");
}

#[test]
fn a_long_reply_to_hmget_is_written_in_parts_from_the_hash_as_it_was() {
    let (mut rig, value) = (Rig::new(""), "v".repeat(20_000));
    rig.call(&format!("HSET h f {value}"));
    rig.executor.receive(&mut rig.connections[1], format!("HMGET h {}\n", "f none ".repeat(200)).as_bytes());
    rig.connections[1].wake();
    rig.executor.run(&mut rig.connections, &[1]);
    assert!((1..1 << 20).contains(&rig.connections[1].reply().len()));
    rig.call("HSET h f new none new");
    assert!(rig.call_on(1, "") == format!("*400{}", format!(" $20000 {value} $-1").repeat(200)));
}

#[test]
fn a_batch_finds_fields_with_and_without_deadlines() {
    let mut rig = Rig::new("");
    rig.fill("HSET h", 0..3000, |n| format!("f{n} 1"));
    fill(&mut rig, "h", 1500, 5000);
    for (command, replies) in [("HTTL h", [5, -1, -2]), ("HEXPIRE h 9 NX", [0, 1, -2]), ("HTTL h", [5, 9, -2])] {
        let batch: String = (0..4500).map(|n| format!("{command} FIELDS 1 f{n}\n")).collect();
        let expected: Vec<_> = (0..4500).map(|n| format!("*1 :{}", replies[n / 1500])).collect();
        assert!(rig.call(&batch) == expected.join(" "), "{command}");
    }
}
