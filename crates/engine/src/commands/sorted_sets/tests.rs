use crate::testing::Rig;

#[test]
fn a_bad_score_changes_nothing() {
    let mut rig = Rig::new("");
    assert_eq!(rig.call("ZADD z 1 a nan b\nEXISTS z"), "-ERR value is not a valid float :0");
    assert_eq!(rig.call("ZADD z inf a\nZINCRBY z -inf a"), ":1 -ERR resulting score is not a number (NaN)");
    assert_eq!(rig.call("ZRANGE z 0 -1 WITHSCORES"), "*2 $1 a $3 inf");
}

const MEMBERS: usize = 20_000;

/// Gives a key the members `m0`, `m1` and so on, each with its number as its score.
fn fill(rig: &mut Rig, key: &str, count: usize) {
    rig.call(&(0..count).map(|at| format!("ZADD {key} {at} m{at}\n")).collect::<String>());
}

fn data(rig: &Rig) -> usize {
    rig.executor.engine.statement().data
}

/// A rig whose key `z` is big, and the bytes of that.
fn with_big_key() -> (Rig, usize) {
    let mut rig = Rig::new("");
    fill(&mut rig, "z", MEMBERS);
    rig.idle(100);
    let full = data(&rig);
    (rig, full)
}

#[test]
fn a_removed_range_is_freed_with_no_further_command_wherever_its_key_goes() {
    for (then, key) in [
        ("", "z"),
        ("RENAME z other", "other"),
        ("COPY z other\nDEL z", "other"),
        ("COPY z other", "other"),
        ("MOVE z 1\nSELECT 1", "z"),
        ("SWAPDB 0 1\nSELECT 1", "z"),
        ("EXPIRE z 1000", "z"),
        ("EXPIRE z 1000\nPERSIST z", "z"),
        ("ZRANGESTORE other z 0 -1\nDEL z", "other"),
    ] {
        let (mut rig, full) = with_big_key();
        assert!(rig.call(&format!("ZREMRANGEBYSCORE z 100 +inf\n{then}")).starts_with(":19900"));
        assert!(data(&rig) > full / 2);
        rig.idle(1000);
        assert!(data(&rig) < full / 10, "{} of {full} bytes are left after {then:?}", data(&rig));
        assert_eq!(rig.call(&format!("ZCARD {key}\nZSCORE {key} m99\nZSCORE {key} m100")), ":100 $2 99 $-1");
    }
}

#[test]
fn removed_members_are_gone_for_every_command_before_they_are_freed() {
    let (mut rig, _) = with_big_key();
    assert_eq!(rig.call("ZREMRANGEBYRANK z 1 -2"), ":19998");
    for (command, reply) in [
        ("ZMSCORE z m0 m5", "*2 $1 0 $-1"),
        ("ZRANK z m5", "$-1"),
        ("ZCOUNT z -inf +inf", ":2"),
        ("ZRANGE z 0 -1", "*2 $2 m0 $6 m19999"),
        ("GEOHASH z m5", "*1 $-1"),
        ("ZREM z m5", ":0"),
        ("ZADD z XX CH 1 m5", ":0"),
        ("ZADD z NX 6 m6", ":1"),
        ("ZINCRBY z 1 m7", "$1 1"),
    ] {
        assert_eq!(rig.call(command), reply, "{command}");
    }
    rig.idle(1000);
    assert_eq!(rig.call("ZMSCORE z m5 m6 m7\nZCARD z"), "*3 $-1 $1 6 $1 1 :4");
}

#[test]
fn a_big_stored_range_shares_its_pages_and_outlives_its_source() {
    let (mut rig, full) = with_big_key();
    assert_eq!(rig.call("ZRANGESTORE part z (999 6000 BYSCORE LIMIT 0 5000"), ":5000");
    assert!(data(&rig) < full + full / 10);
    assert_eq!(rig.call("ZMSCORE part m999 m1000 m5999 m6000\nDEL z"), "*4 $-1 $4 1000 $4 5999 $-1 :1");
    rig.idle(1000);
    assert!(data(&rig) < full / 2);
}

#[test]
fn a_stored_range_is_the_range_that_is_read_whatever_its_size() {
    let (mut rig, _) = with_big_key();
    for range in ["5 4", "0 9 REV", "100 2000", "9000 -inf BYSCORE REV LIMIT 7 1500", "1 -2"] {
        let order = if range.contains("REV") { "REV" } else { "" };
        rig.call(&format!("ZRANGESTORE part z {range}"));
        let stored = rig.call(&format!("ZRANGE part 0 -1 {order} WITHSCORES"));
        assert!(stored == rig.call(&format!("ZRANGE z {range} WITHSCORES")), "{range}");
    }
}

#[test]
fn a_big_pop_is_streamed_from_before_the_commands_that_follow_it() {
    let (mut rig, _) = with_big_key();
    let expected = rig.call("ZRANGE z 0 14999 REV WITHSCORES");
    let replies = rig.call("MULTI\nZPOPMAX z 15000\nZCARD z\nEXEC");
    assert!(replies == format!("+OK +QUEUED +QUEUED *2 {expected} :5000"));
}

#[test]
fn a_waiter_is_served_by_whatever_gives_its_key_members() {
    for arrival in ["ZADD q 1 a 2 b", "ZRANGESTORE q z 0 -1", "RENAME z q"] {
        let mut rig = Rig::new("");
        rig.call("ZADD z 1 a 2 b");
        rig.connections[1].settle_at(0, 1);
        assert_eq!(rig.call_on(1, "BZPOPMAX other q 0"), "");
        assert!(rig.call(&format!("{arrival}\nZRANGE q 0 -1")).ends_with(" *1 $1 a"), "{arrival}");
        rig.executor.run(&mut rig.connections, &[1]);
        assert_eq!(rig.call_on(1, ""), "*3 $1 q $1 b $1 2");
    }
}

#[test]
fn stored_ranges_are_refused_once_their_own_pages_would_not_fit() {
    let mut rig = Rig::new("--maxmemory-policy noeviction");
    rig.fill("ZADD z", 0..20_000, |n| format!("{n} member{n}"));
    let size: usize = rig.call("MEMORY USAGE z")[1..].parse().unwrap();
    rig.call(&format!("CONFIG SET maxmemory {}", size * 3 / 2));
    assert_eq!(rig.call("ZRANGESTORE whole z 0 -1\nDEL whole"), ":20000 :1");
    assert!(rig.call("ZRANGESTORE most z 1000 -1").starts_with("-OOM"));
    assert_eq!(rig.call("ZRANGESTORE some z 0 2999"), ":3000");
}

#[test]
fn names_that_rise_with_their_scores_are_found_by_name() {
    for count in [3, 3000] {
        let mut rig = Rig::new("");
        rig.fill("ZADD z", 0..count, |number| format!("{number} m{number:04}"));
        assert_eq!(rig.call("ZRANGE z [m0001 (m0002 BYLEX\nZLEXCOUNT z (m0000 [m0002"), "*1 $5 m0001 :2");
    }
}
