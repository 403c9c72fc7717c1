use std::sync::Arc;

use super::{Matcher, Rules};
use crate::stats::Counter;
use crate::testing::Rig;

fn fill(rig: &mut Rig, count: usize, command: impl Fn(usize) -> String) -> String {
    let mut replies = rig.call(&(0..count).map(command).collect::<Vec<_>>().join("\n"));
    // A script that is slow on this machine parks its connection.
    while rig.connections[0].status() == crate::Status::Parked {
        replies += &rig.call("");
    }
    replies
}

/// A figure of `KEYRULE LIST`.
fn figure(rig: &mut Rig, pattern: &str, name: &str) -> usize {
    let list = rig.call("KEYRULE LIST");
    let words = list.split(' ').skip_while(|&word| word != pattern).skip_while(|&word| word != name);
    words.into_iter().nth(1).expect(&list)[1..].parse().unwrap()
}

fn count(rig: &mut Rig, pattern: &str) -> usize {
    rig.call(&format!("KEYS {pattern}")).split(' ').next().unwrap()[1..].parse().unwrap()
}

fn ttl(rig: &mut Rig, key: &str) -> i64 {
    rig.call(&format!("PTTL {key}"))[1..].parse().unwrap()
}

#[test]
fn the_matcher_agrees_with_matching_each_pattern() {
    const PARTS: [&str; 10] = ["a", "b", "c", "a", "*", "*", "?", "[ab]", "[^a]", "\\*"];
    let mut random = fastrand::Rng::with_seed(1);
    for patterns in [1, 3, 10, 200] {
        let mut settings = config::Settings::default();
        for _ in 0..patterns {
            let pattern: String = (0..random.usize(1..9)).map(|_| PARTS[random.usize(..PARTS.len())]).collect();
            settings = settings
                .with_key_rule(pattern.as_bytes(), config::KeyRule::parse(&[&pattern, "protect"]).ok().as_ref());
        }
        let rules = Arc::new(Rules::default().successor(&settings, 0).unwrap().unwrap());
        let mut matcher = Matcher::new(rules.clone());
        for _ in 0..3000 {
            let key: Vec<u8> = (0..random.usize(1..14)).map(|_| b"abc*"[random.usize(..4)]).collect();
            let matches = |&number: &u16| resp::glob_matches(&rules.rule(number).declared.pattern, &key, false);
            assert_eq!(*matcher.terms(&key).rules, *(0..rules.all.len() as u16).filter(matches).collect::<Vec<_>>());
        }
    }
}

#[test]
fn each_option_comes_from_the_most_specific_rule_that_has_it() {
    let mut rig =
        Rig::new("--key-rule * max-ttl 100 protect --key-rule a:*:x max-ttl 5 --key-rule a:* max-ttl 50 protect no");
    assert_eq!(
        rig.call("KEYRULE EXPLAIN a:1:x"),
        "*4 $7 max-ttl *4 $5 value $1 5 $4 rule $5 a:*:x $7 protect *4 $5 value $2 no $4 rule $3 a:*"
    );
    rig.call("MSET a:1:x v a:1 v b v");
    assert_eq!(["a:1:x", "a:1", "b"].map(|key| ttl(&mut rig, key)), [5000, 50_000, 100_000]);
    assert_eq!(rig.call("KEYRULE SET a:* quota lots\nKEYRULE DEL a:*:x\nKEYRULE DEL a:*:x")[..13], *"-ERR 'quota':");
    assert!(rig.call("KEYRULE EXPLAIN a:1:x").contains("max-ttl *4 $5 value $2 50 "));
}

#[test]
fn every_kind_of_write_gets_its_lifetime_and_a_replica_gets_the_same() {
    const WRITES: [&str; 14] = [
        "SET K v",
        "MSET other v K v",
        "INCR K",
        "SET K 1 EX 1000\nPERSIST K\nINCR K",
        "APPEND K v",
        "SETBIT K 9 1",
        "PFADD K a",
        "HSET K f v",
        "XADD K * f v",
        "RPUSH l a\nLMOVE l K LEFT LEFT",
        "SET s v\nRENAME s K",
        "SADD u a\nCOPY u K",
        "SUNIONSTORE K u",
        "EVAL \"redis.call('zadd', 'K', 1, 'm')\" 0",
    ];
    let mut rig = Rig::journaled("");
    rig.call("SET d:old v\nKEYRULE SET d:* default-ttl 10 ttl-jitter 50\nKEYRULE SET m:* max-ttl 20");
    let keys = |prefix: &'static str| (0..WRITES.len()).map(move |number| format!("{prefix}:{number}"));
    for (key, write) in keys("d").chain(keys("m")).zip(WRITES.iter().cycle()) {
        assert!(
            !rig.call(&write.replace(" K", &format!(" {key}")).replace("'K'", &format!("'{key}'"))).contains("-ERR")
        );
    }
    let mut replica = Rig::new("--key-rule * max-ttl 1");
    replica.replay(rig.take_journal());
    let jittered: std::collections::HashSet<_> = keys("d").map(|key| ttl(&mut rig, &key)).collect();
    assert!(jittered.len() > 10 && jittered.iter().all(|millis| (10_000..=15_000).contains(millis)), "{jittered:?}");
    assert!(keys("m").all(|key| ttl(&mut rig, &key) == 20_000) && ttl(&mut rig, "d:old") == -1);
    assert!(keys("d").chain(keys("m")).all(|key| ttl(&mut rig, &key) == ttl(&mut replica, &key)));
}

#[test]
fn jitter_leaves_leases_and_absolute_times_alone() {
    let mut rig = Rig::new("--key-rule * ttl-jitter 100");
    rig.call("SET lock t NX PX 9000\nPEXPIRE lock 9000\nSET at v PXAT 1800000009000\nSET in v PX 9000000");
    assert_eq!([ttl(&mut rig, "lock"), ttl(&mut rig, "at")], [9000, 9000]);
    assert!((9_000_001..=18_000_000).contains(&ttl(&mut rig, "in")));
}

#[test]
fn a_write_past_a_size_limit_is_refused_whole() {
    let mut rig = Rig::journaled(
        "--key-rule s* max-size 4 --key-rule c* max-elements 2 --key-rule big max-elements 1000 --enable-debug-command yes",
    );
    rig.fill("SADD big", 0..999, |number| format!("m{number}"));
    rig.call("SET s 9999\nSET long 12345\nSADD cs a b\nSADD three a b c\nRPUSH cl a b\nRPUSH l x\nHSET ch a 1 b 2");
    let (before, _) = (rig.call("DEBUG DIGEST"), rig.take_journal());
    let refused = "SET s 12345, GETSET s 12345, APPEND s x, INCR s, SETRANGE s 4 x, SETBIT s 32 1, MSET ok v s 12345, \
                   RENAME long s, COPY three c, BITOP OR s long, SADD cs a c, SADD c a b c, SMOVE three cs c, \
                   SUNIONSTORE c three, LMOVE l cl LEFT LEFT, HSETNX ch c 3, HINCRBY ch c 1, ZADD c 1 a 2 b 3 c, SADD big x y";
    for write in refused.split(", ") {
        let reply = rig.call(write);
        assert!(reply.starts_with("-ERR the write would pass the max-") && reply.ends_with('\''), "{write}: {reply}");
    }
    assert_eq!((rig.call("DEBUG DIGEST"), rig.take_journal_text()), (before, String::new()));
    assert_eq!(["s*", "c*", "big"].map(|rule| figure(&mut rig, rule, "refusals")), [9, 9, 1]);
    assert_eq!(rig.call("SADD big m1 x\nHSET ch a 3\nLMOVE cl cl LEFT RIGHT\nSCARD big"), ":1 :0 $1 a :1000");
}

#[test]
fn a_ledger_stays_true_under_any_writes_while_it_counts() {
    const COMMANDS: [&str; 13] = [
        "SET K N",
        "SET K N PX N",
        "SET K N NX EX 900",
        "APPEND K N",
        "SETRANGE K N0 x",
        "DEL K",
        "RENAME K K",
        "PERSIST K",
        "SADD Ks N N N N",
        "SPOP Ks",
        "COPY K K",
        "SUNIONSTORE Ks Ks Ks",
        "RPUSH a:list N N N N N N",
    ];
    let (mut rig, mut random) =
        (Rig::new("--maxmemory 8mb --maxmemory-policy allkeys-lru"), fastrand::Rng::with_seed(1));
    fill(&mut rig, 60_000, |n| format!("SET {}:{n} v", ["a", "b"][n % 2]));
    let mut write = |rig: &mut Rig| {
        let mut word = |word: &str| match word {
            "K" | "Ks" => word.replace('K', &format!("{}:{}", random.char('a'..='b'), random.u16(..3000))),
            _ if word.starts_with('N') && word != "NX" => word.replace('N', &random.u16(1..5000).to_string()),
            _ => word.into(),
        };
        rig.call(&COMMANDS.map(|command| command.split(' ').map(&mut word).collect::<Vec<_>>().join(" ")).join("\n"));
    };
    rig.call_while("KEYRULE SET a:* quota 3mb", &mut write);
    for step in 0..1000 {
        write(&mut rig);
        rig.idle(if step % 50 == 0 { 200 } else { 0 });
    }
    rig.idle(6000);
    let names = rig.call("KEYS a:*");
    let usage = |name| rig.call(&format!("MEMORY USAGE {name}"))[1..].parse::<usize>().unwrap();
    let sizes: Vec<_> = names.split(' ').filter(|word| word.starts_with("a:")).map(usage).collect();
    assert_eq!([sizes.len(), sizes.iter().sum()], ["keys", "bytes"].map(|name| figure(&mut rig, "a:*", name)));
    assert!(sizes.iter().sum::<usize>() <= 3 << 20 && figure(&mut rig, "a:*", "evictions") > 0);
    rig.call("FLUSHALL");
    assert_eq!(figure(&mut rig, "a:*", "keys"), 0);
}

#[test]
fn a_quota_evicts_only_its_own_however_few_they_are() {
    let (mut rig, value) = (Rig::new("--maxmemory-policy allkeys-lru"), "x".repeat(100));
    fill(&mut rig, 50_000, |n| format!("SET other{n} v"));
    fill(&mut rig, 1000, |n| format!("SET t:old{n} {value}"));
    rig.call("KEYRULE SET t:* quota 20kb");
    rig.idle(200);
    assert!(figure(&mut rig, "t:*", "bytes") <= 20 << 10);
    assert!(
        !fill(&mut rig, 3000, |n| format!("SET t:{n} {value}\nEVAL \"redis.call('set', 't:s{n}', '{value}')\" 0"))
            .contains("OOM")
    );
    rig.idle(100);
    assert!((18 << 10..=20 << 10).contains(&figure(&mut rig, "t:*", "bytes")));
    assert_eq!(count(&mut rig, "other*"), 50_000);
}

#[test]
fn a_quota_that_may_not_evict_refuses_by_name() {
    for (policy, options) in [("noeviction", ""), ("volatile-lru", ""), ("allkeys-lru", "protect")] {
        let mut rig = Rig::new(&format!("--maxmemory-policy {policy} --key-rule t:* quota 10000 {options}"));
        let replies = fill(&mut rig, 200, |n| format!("SET t:{n} {:100}", n.to_string().repeat(30)));
        assert!(
            replies.ends_with("-OOM the write would pass the quota of 10000 bytes of the key rule 't:*'"),
            "{policy}"
        );
        assert!((9500..=10_000).contains(&figure(&mut rig, "t:*", "bytes")));
        assert!(rig.call(&format!("MULTI\nSET free v\nSET t:x {}\nEXEC", "x".repeat(500))).contains("-EXECABORT"));
        assert!(
            rig.call("SETRANGE t:far 5000 x").starts_with("-OOM")
                && rig.call("SETRANGE t:far 50000 x").starts_with("-OOM")
        );
        assert_eq!(rig.call("SET free v\nDEL t:10 t:11\nSET t:x v"), "+OK :2 +OK");
    }
}

#[test]
fn the_dead_make_room_in_a_quota() {
    let mut rig = Rig::new("--key-rule t:* quota 10000");
    fill(&mut rig, 1000, |n| format!("SET t:{n} v PX 5"));
    rig.advance(6);
    assert!(!fill(&mut rig, 300, |n| format!("SET t:new{n} v")).contains("OOM"));
}

#[test]
fn protected_keys_stay_until_they_expire_and_a_refusal_says_why() {
    let (mut rig, value) = (Rig::new("--maxmemory 2mb --maxmemory-policy allkeys-lru"), "x".repeat(200));
    fill(&mut rig, 1000, |n| format!("SET p:{n} {value} EX 5"));
    rig.call("KEYRULE SET p:* protect");
    assert!(!fill(&mut rig, 50_000, |n| format!("SET c:{n} {value}")).contains("OOM"));
    assert_eq!(count(&mut rig, "p:*"), 1000);
    assert!(fill(&mut rig, 12_000, |n| format!("SET p:more{n} {value}")).ends_with("of other quotas, are left."));
    assert_eq!(count(&mut rig, "c:*"), 0);
    rig.idle(5200);
    assert_eq!(rig.executor.engine.stats.counters()[Counter::ExpiredKeys], 1000);
}
