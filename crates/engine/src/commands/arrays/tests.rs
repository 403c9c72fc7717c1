use crate::testing::Rig;

const LAST: u64 = u64::MAX - 1;

/// A rig whose array `a` holds each number below `count` at its own index.
fn counting(flags: &str, count: usize) -> Rig {
    let mut rig = Rig::new(flags);
    rig.fill("ARINSERT a", 0..count, |number| number.to_string());
    rig
}

/// Sends a command, which must take several turns, and `meanwhile` after the first of them.
fn interrupted(rig: &mut Rig, command: &str, meanwhile: &str) -> String {
    let mut turns = 0;
    let reply = rig.call_while(command, |rig| {
        turns += 1;
        assert!(turns > 1 || !rig.call(meanwhile).starts_with('-'));
    });
    assert!(turns > 0, "{command} took one turn");
    reply
}

#[test]
fn elements_stay_at_their_indexes() {
    let mut rig = Rig::new("");
    assert_eq!(rig.call("ARSET a 1 x y\nARMSET a 2 z 5 7\nARDEL a 1 3\nARLEN a\nARCOUNT a"), ":2 :1 :1 :6 :2");
    assert_eq!(rig.call("ARGETRANGE a 3 1\nARMGET a 5 0"), "*3 $-1 $1 z $-1 *2 $1 7 $-1");
    assert_eq!(rig.call("ARDELRANGE a 9 0\nEXISTS a"), ":2 :0");
}

#[test]
fn the_widest_range_costs_only_its_elements() {
    let mut rig = Rig::new("");
    assert_eq!(rig.call(&format!("ARMSET a 0 1 {LAST} 2\nARLEN a")), format!(":2 $20 {}", u64::MAX));
    assert_eq!(rig.call(&format!("ARSCAN a {LAST} 0 LIMIT 1")), format!("*1 *2 $20 {LAST} $1 2"));
    assert_eq!(rig.call(&format!("AROP a 0 {LAST} SUM\nARGREP a - + EXACT 1\nARDELRANGE a 0 {LAST}")), "$1 3 *1 :0 :2");
}

#[test]
fn a_refused_write_changes_nothing() {
    let mut rig = counting("", 2);
    rig.call(&format!("ARSEEK a {LAST}"));
    for call in ["ARMSET a 0 x no y", "ARDEL a 0 -1", "ARDELRANGE a 0 1 0 no", "ARINSERT a x y", "ARRING a 0 x"] {
        assert!(rig.call(call).starts_with("-ERR"), "{call}");
    }
    assert_eq!(rig.call(&format!("ARSET a {LAST} x y")), "-ERR array index overflow");
    assert_eq!(rig.call(&format!("ARSCAN a 0 {LAST}")), "*2 *2 :0 $1 0 *2 :1 $1 1");
}

#[test]
fn a_long_reply_is_of_the_array_as_it_was() {
    let many = format!("ARMGET a {}", "19999 ".repeat(9000));
    for read in
        ["ARGETRANGE a 30000 0", "ARSCAN a 0 30000", "ARLASTITEMS a 20000", "ARGREP a - + MATCH 1 WITHVALUES", &many]
    {
        let mut rig = counting("", 20_000);
        let expected = rig.call(read);
        let replies = rig.call(&format!("MULTI\n{read}\nARDELRANGE a 1 30000\nEXEC"));
        assert!(replies == format!("+OK +QUEUED +QUEUED *2 {expected} :19999"), "{}", &read[..12]);
    }
}

#[test]
fn long_searches_and_sums_let_others_in_and_ignore_their_writes() {
    let calls = [("AROP a 0 99999 SUM", "$10 1249975000"), ("ARGREP a - + RE ^49{4}$", "*1 :49999")];
    for (call, expected) in calls {
        assert_eq!(interrupted(&mut counting("", 50_000), call, "ARDEL a 49999"), expected);
    }
}

#[test]
fn a_search_stops_and_goes_on_inside_a_long_value() {
    let mut rig = Rig::new("");
    let value = ["x".repeat(40 * 32 * 1024 - 3), "Needle".into(), "y".repeat(100_000)].concat();
    rig.call_with(&[b"ARSET", b"a", b"7", value.as_bytes()]);
    for test in ["MATCH nEEdle NOCASE", "RE ^x+Needley+$", "GLOB *xxNeedle*y"] {
        assert_eq!(interrupted(&mut rig, &format!("ARGREP a - + {test}"), "PING"), "*1 :7");
    }
    assert_eq!(rig.call("ARGREP a - + MATCH needle RE (x|xx)+z"), "*0");
}

#[test]
fn an_expression_that_is_too_large_or_deep_is_refused() {
    let mut rig = counting("", 1);
    let deep = format!("{}a{}", "(".repeat(600), ")*".repeat(600));
    for tests in ["((a{255}){255}){255}", &deep, &["(a{200}){20}"; 9].join(" RE ")] {
        assert_eq!(rig.call(&format!("ARGREP a - + RE {tests}")), "-ERR regular expression is too complex");
    }
    let deepest = format!("{}0{}", "(".repeat(49), ")+".repeat(49));
    assert_eq!(rig.call(&format!("ARGREP a - + RE {deepest} RE {}", "a".repeat(2048))), "*1 :0");
    assert_eq!(rig.call(&format!("ARGREP a - + {}", "RE ^[0-9]+$ ".repeat(250))), "*1 :0");
}

#[test]
fn a_large_ring_is_resized_in_steps_and_loses_no_write_made_meanwhile() {
    let mut rig = counting("", 20_000);
    rig.call("EXPIRE a 1000");
    assert_eq!(interrupted(&mut rig, "ARRING a 10000 new", "ARRING a 20000 between"), ":0");
    assert_eq!(rig.call("ARLASTITEMS a 3\nARCOUNT a\nTTL a"), "*3 $5 19999 $7 between $3 new :10000 :1000");
}

#[test]
fn the_figures_of_the_layout_are_true() {
    let expected = "*24 $5 count :35 $3 len :35 $17 next-insert-index :35 $6 slices :5 $14 directory-size :5 \
        $17 super-dir-entries :0 $10 slice-size :16 $12 dense-slices :2 $13 sparse-slices :3 \
        $14 avg-dense-size $2 16 $14 avg-dense-fill $1 1 $15 avg-sparse-size $1 1";
    assert_eq!(counting("", 35).call("ARINFO a FULL"), expected);
}

#[test]
fn generic_commands_take_an_array_whole() {
    for count in [3, 5000] {
        let mut rig = counting("", count);
        assert_eq!(rig.call("COPY a b\nRENAME b c\nARSET c 0 x\nARGET a 0"), ":1 +OK :0 $1 0");
        assert_eq!(rig.call("ARNEXT c\nTYPE c\nOBJECT ENCODING c"), format!(":{count} +array $12 sliced-array"));
        assert_eq!(rig.call("DEL c\nSET s v\nSCAN 0 TYPE array COUNT 999"), ":1 +OK *2 $1 0 *1 $1 a");
        assert!(rig.call("DEBUG OBJECT a").contains("encoding:sliced-array"));
        let usage: usize = rig.call("MEMORY USAGE a")[1..].parse().unwrap();
        assert!((count..4 * count + 100).contains(&usage), "{usage}");
    }
}

#[test]
fn an_array_comes_back_from_its_payload_with_its_cursor() {
    for count in [3, 20_000] {
        let mut rig = counting("", count);
        rig.call(&format!("ARMSET a 1 1234567.125 {LAST} {}", "long".repeat(100)));
        let reply = rig.send(0, b"DUMP a\n");
        let payload = &reply[reply.iter().position(|&byte| byte == b'\n').unwrap() + 1..reply.len() - 2];
        assert_eq!(rig.call_with(&[b"RESTORE", b"b", b"0", payload]), "+OK");
        let [a, b] = ["a", "b"].map(|key| rig.call(&format!("ARNEXT {key}\nARSCAN {key} 0 {LAST}")));
        assert!(a == b);
    }
}

#[test]
fn a_payload_that_has_an_index_twice_is_refused() {
    let mut rig = Rig::new("");
    for (second, reply) in [(5, "-ERR Bad data format"), (4, "+OK")] {
        let payload = [&[28, 2, 0, 5, 3, 1, b'a', second, 2][..], &2f64.to_le_bytes(), &[14], &[0; 9]].concat();
        assert_eq!(rig.call_with(&[b"RESTORE", b"a", b"0", &payload]), reply);
    }
    assert_eq!(rig.call("ARGETRANGE a 4 5"), "*2 $3 2.0 $1 a");
}

#[test]
fn a_ring_that_is_deleted_while_its_resizing_evicts_does_not_come_back() {
    let mut rig = counting("--maxmemory 2mb --maxmemory-policy volatile-lru", 50_000);
    (0..3000).for_each(|key| _ = rig.call(&format!("SET {key} {} EX 1000", "x".repeat(1000))));
    let (keys, mut is_deleted) = (rig.call("DBSIZE"), false);
    let reply = rig.call_while("ARRING a 49999 new", |rig| {
        is_deleted = is_deleted || rig.call("DBSIZE") != keys && rig.call("DEL a") == ":1";
    });
    assert!(is_deleted && reply.starts_with("-OOM"), "{reply}");
    assert_eq!(rig.call("EXISTS a"), ":0");
}

#[test]
fn taking_blocks_apart_stops_at_the_overdraft() {
    const BOUND: usize = 32 << 20;
    let mut rig = Rig::with("--maxmemory-policy noeviction", BOUND as u64);
    rig.fill("ARINSERT a", 0..480_000, |_| "1".into());
    for size in [1_000_000, 20_000] {
        assert!((0..BOUND / size).any(|key| rig.call(&format!("SETRANGE {size}:{key} {size} x")).starts_with("-OOM")));
    }
    let cuts = |blocks: std::ops::Range<usize>| blocks.map(|block| format!(" {}", block * 16)).collect::<String>();
    assert!(rig.call(&format!("ARDEL a{}", cuts(0..9000))).starts_with("-OOM"));
    assert_eq!(rig.call("ARCOUNT a\nARDEL a 1"), ":480000 :1");
    assert!((1..2999).any(|ten| rig.call(&format!("ARDEL a{}", cuts(ten * 10..ten * 10 + 10))).starts_with("-OOM")));
    assert!(rig.call("ARDELRANGE a 479990 479991").starts_with("-OOM"));
    assert_eq!(rig.call("ARDEL a 2 480001\nARDELRANGE a 479984 490000"), ":1 :16");
}
