use std::collections::{BTreeMap, BTreeSet};

use crate::testing::Rig;

/// Enough members for a command to take many turns.
const MANY: usize = 60_000;

/// The strings of a reply.
fn strings(reply: &str) -> Vec<&str> {
    reply.split(' ').skip(2).step_by(2).collect()
}

/// Two sets that share half their members.
fn overlapping(flags: &str) -> Rig {
    let mut rig = Rig::new(flags);
    rig.fill("SADD a", 0..MANY, |n| format!("m{n}"));
    rig.fill("SADD b", MANY / 2..MANY * 3 / 2, |n| format!("m{n}"));
    rig
}

#[test]
fn results_agree_with_plain_maps_for_few_sources_and_for_many() {
    let mut random = fastrand::Rng::with_seed(1);
    for (count, most) in [(1_usize, 3000), (2, 20), (3, 3000), (5, 600), (40, 900), (300, 30)] {
        let (mut rig, mut models) = (Rig::new(""), Vec::new());
        for key in 0..count {
            let name = |n| if n % 3 == 0 { format!("{n}") } else { format!("m{n}") };
            let (len, range) = (if key == 0 { most } else { random.usize(1..most) }, most * count.div_ceil(2));
            let mut model: BTreeMap<_, _> =
                (0..len).map(|_| (name(random.usize(..range)), random.i64(1..50))).collect();
            model.extend((key > 0 || count < 5).then(|| ("shared".into(), 7)));
            let items: Vec<_> = model.iter().collect();
            rig.fill(&format!("SADD s{key}"), 0..items.len(), |at| items[at].0.clone());
            rig.fill(&format!("ZADD z{key}"), 0..items.len(), |at| format!("{} {}", items[at].1, items[at].0));
            models.push(model);
        }
        let keys = |prefix: &str| (0..count).map(|key| format!("{prefix}{key} ")).collect::<String>();
        let names: BTreeSet<_> = models.iter().flat_map(BTreeMap::keys).collect();
        for operation in ["UNION", "INTER", "DIFF"] {
            let scored = names.iter().filter_map(|&name| {
                let scores: Vec<i64> = models.iter().filter_map(|model| model.get(name).copied()).collect();
                let belongs = match operation {
                    "INTER" => scores.len() == count,
                    "DIFF" => scores.len() == 1 && models[0].contains_key(name),
                    _ => true,
                };
                belongs.then(|| (scores.iter().sum::<i64>(), name.as_str()))
            });
            let ranking: BTreeSet<_> = scored.collect();
            let mut members: Vec<_> = ranking.iter().map(|&(_, name)| name).collect();
            members.sort_unstable();
            let pairs: Vec<_> =
                ranking.iter().flat_map(|(score, name)| [name.to_string(), score.to_string()]).collect();
            let stored = format!(":{}", members.len());
            assert_eq!(rig.call(&format!("S{operation}STORE set {}", keys("s"))), stored);
            assert_eq!(rig.call(&format!("Z{operation}STORE sorted {count} {}", keys("z"))), stored);
            for command in [format!("S{operation} {}", keys("s")), "SMEMBERS set".into()] {
                let reply = rig.call(&command);
                let mut listed = strings(&reply);
                listed.sort_unstable();
                assert_eq!(listed, members, "{command}");
            }
            for command in [format!("Z{operation} {count} {}", keys("z")), "ZRANGE sorted 0 -1".into()] {
                assert_eq!(strings(&rig.call(&format!("{command} WITHSCORES"))), pairs, "{command}");
            }
        }
    }
}

#[test]
fn a_count_stops_at_its_limit() {
    let mut rig = overlapping("");
    assert_eq!(rig.call("SINTERCARD 2 a b LIMIT 0"), format!(":{}", MANY / 2));
    assert_eq!(rig.call("ZINTERCARD 2 a b LIMIT 777"), ":777");
}

#[test]
fn a_small_result_of_integers_is_in_order() {
    let mut rig = Rig::new("");
    rig.call("SADD a 30 -1 7\nSADD b 8 2");
    assert_eq!(strings(&rig.call("SUNION a b")), ["-1", "2", "7", "8", "30"]);
}

#[test]
fn a_long_read_is_of_the_instant_at_which_it_began() {
    let (mut rig, mut turns) = (overlapping(""), 0);
    let reply = rig.call_while("SUNION a b", |rig| {
        rig.call(&format!("DEL b\nSREM a m{turns}\nSADD a new{turns}"));
        turns += 1;
    });
    let expected: BTreeSet<_> = (0..MANY * 3 / 2).map(|n| format!("m{n}")).collect();
    let mut listed = strings(&reply);
    listed.sort_unstable();
    assert!(turns > 0 && listed.iter().eq(&expected));
}

#[test]
fn a_store_starts_again_when_a_source_has_changed() {
    for (change, len) in [("SADD a new", MANY / 2 + 1), ("DEL b", MANY), ("SADD c m1", MANY / 2 - 1)] {
        let (mut rig, mut change) = (overlapping(""), Some(change));
        let reply = rig.call_while("SDIFFSTORE result a b c", |rig| {
            change.take().into_iter().for_each(|change| assert_eq!(rig.call(change), ":1"));
            assert_eq!(rig.call("EXISTS result"), ":0");
        });
        assert_eq!([reply, rig.call("SCARD result")], [format!(":{len}"), format!(":{len}")]);
    }
}

#[test]
fn a_store_ends_though_a_source_never_rests() {
    let (mut rig, mut added) = (overlapping(""), 0);
    let reply = rig.call_while("SUNIONSTORE a a b", |rig| {
        rig.call(&format!("SADD a new{added}"));
        added += 1;
    });
    assert!(added > 0);
    assert_eq!(reply, format!(":{}", MANY * 3 / 2 + added));
}

#[test]
fn a_store_fails_if_a_source_changes_its_type_meanwhile() {
    let mut rig = overlapping("");
    assert!(rig.call_while("SUNIONSTORE result a b", |rig| _ = rig.call("SET b text")).starts_with("-WRONGTYPE"));
    assert_eq!(rig.call("EXISTS result"), ":0");
}

#[test]
fn a_long_store_runs_inside_a_transaction() {
    let reply = overlapping("").call("MULTI\nSINTERSTORE c a b\nSINTERCARD 2 a c\nEXEC");
    assert!(reply.ends_with(&format!("*2 :{0} :{0}", MANY / 2)), "{reply}");
}

#[test]
fn a_result_that_cannot_fit_is_refused_and_changes_nothing() {
    let mut rig = overlapping("--maxmemory 3mb");
    rig.call("SET result old");
    assert!(rig.call("ZUNIONSTORE result 2 a b").starts_with("-OOM"));
    assert_eq!(rig.call("GET result\nSET other value"), "$3 old +OK");
}

#[test]
fn a_long_read_evicts_no_key() {
    let mut rig = overlapping("--maxmemory 3mb --maxmemory-policy allkeys-lru");
    let command = format!("ZUNION 20 {}", "a b ".repeat(10));
    let reply = rig.call_while(&command, |rig| assert_eq!(rig.call("SET bystander value"), "+OK"));
    assert_eq!(strings(&reply).len(), MANY * 3 / 2);
    assert!(rig.call("INFO stats").contains("evicted_keys:0 "));
}

#[test]
fn a_store_that_cannot_fit_beside_its_source_does_not_evict_it() {
    for command in ["ZUNIONSTORE z 1 z WEIGHTS 0.5", "ZINTERSTORE z 1 z WEIGHTS 0.5"] {
        let mut rig = Rig::new("--maxmemory-policy allkeys-lru");
        rig.fill("ZADD z", 0..MANY, |n| format!("{n} m{n}"));
        let size: usize = rig.call("MEMORY USAGE z")[1..].parse().unwrap();
        rig.call(&format!("CONFIG SET maxmemory {}\nSET bystander value", size * 3 / 2));
        assert!(rig.call(command).starts_with("-OOM"));
        assert_eq!(rig.call("ZCARD z\nEXISTS bystander"), format!(":{MANY} :1"));
    }
}

#[test]
fn a_store_does_not_start_again_without_a_source_that_it_has_evicted() {
    for (change, expected) in [("PING", format!(":{}", MANY + 1)), ("SADD a new", "-OOM".into())] {
        let mut rig = Rig::new("--maxmemory-policy volatile-ttl");
        rig.fill("SADD a", 0..MANY, |n| format!("m{n}"));
        rig.call("SADD small other\nEXPIRE small 10");
        for key in 0..500 {
            rig.call(&format!("SETRANGE filler{key} 9000 x\nEXPIRE filler{key} 1000"));
        }
        let size = rig.executor.keys.usage().data;
        rig.call(&format!("CONFIG SET maxmemory {}", size + 100_000));
        // The policy samples, so the source is removed by hand once the store has begun to evict.
        let reply = rig.call_while("SUNIONSTORE result a small", |rig| {
            if !rig.call("INFO stats").contains("evicted_keys:0 ") {
                rig.call(&format!("DEL small\n{change}"));
            }
        });
        assert!(reply.starts_with(&expected) && rig.call("EXISTS small") == ":0", "{reply}");
    }
}

#[test]
fn a_read_inside_a_transaction_takes_no_more_than_the_spare_memory() {
    let mut rig = Rig::with("", 8 << 20);
    rig.fill("SADD integers", 0..150_000, |n| n.to_string());
    assert!(rig.call("MULTI\nSUNION integers\nEXEC").starts_with("+OK +QUEUED *1 -OOM"));
}
