//! What the keyspace does for collections of every type.

use crate::testing::Rig;

fn data(rig: &Rig) -> usize {
    rig.executor.engine.pool.settle();
    rig.executor.engine.statement().data
}

#[test]
fn replaying_the_edits_rebuilds_each_collection() {
    const COMMANDS: [&str; 20] = [
        "HSET h N N N N",
        "HINCRBY h N 1",
        "HINCRBYFLOAT h N 0.1",
        "HDEL h N",
        "HPEXPIRE h N0 FIELDS 2 N N",
        "HPERSIST h FIELDS 1 N",
        "SADD s N mN N",
        "SREM s N",
        "SPOP s",
        "ZADD z N mN N mN N mN",
        "ZINCRBY z 0.1 mN",
        "ZPOPMAX z",
        "ZREM z mN",
        "RPUSH l N N N",
        "LPOP l",
        "LSET l 0 N",
        "LINSERT l AFTER N N",
        "LREM l -1 N",
        "LMOVE l l LEFT RIGHT",
        "LTRIM l 0 N00",
    ];
    let mut random = fastrand::Rng::with_seed(1);
    let (mut rig, mut replica) = (Rig::journaled(""), Rig::new(""));
    for step in 1..20_000 {
        let words = COMMANDS[random.usize(..COMMANDS.len())]
            .split(' ')
            .enumerate()
            .map(|(at, word)| if at == 0 { word.into() } else { word.replace('N', &random.u16(1..400).to_string()) });
        rig.call(&words.collect::<Vec<_>>().join(" "));
        match step % 5000 {
            2000 => drop(rig.call("ZREMRANGEBYSCORE z 50 300\nSPOP s 200")),
            _ if step % 100 == 0 => rig.idle(100),
            _ => {}
        }
    }
    replica.replay(rig.take_journal());
    let fields: Vec<_> = (1..400).map(|field| field.to_string()).collect();
    let of_fields = |command| format!("{command} h FIELDS 399 {}", fields.join(" "));
    for read in
        [&of_fields("HGETEX"), &of_fields("HPEXPIRETIME"), "SORT s ALPHA", "ZRANGE z 0 -1 WITHSCORES", "LRANGE l 0 -1"]
    {
        let expected = rig.call(read);
        assert!(expected.len() > 500 && replica.call(read) == expected, "{read:.20}");
    }
}

#[test]
fn tending_copies_does_not_take_the_data_far_past_its_limit_or_show_dead_fields() {
    let mut rig = Rig::new("--maxmemory 4mb");
    for field in 0..20_000 {
        rig.call(&format!("HSET h {field} {:040}", 0));
        if field % 20 == 0 {
            rig.call(&format!("HPEXPIRE h 50 FIELDS 1 {field}"));
        }
    }
    (0..10).for_each(|copy| assert_eq!(rig.call(&format!("COPY h copy{copy}")), ":1"));
    rig.idle(100);
    assert!(data(&rig) < 7 << 20, "{}", data(&rig));
    (0..10).for_each(|copy| assert_eq!(rig.call(&format!("HLEN copy{copy}")), ":19000"));
}

#[test]
fn fields_of_many_hashes_that_die_together_go_unread() {
    let mut rig = Rig::new("");
    (0..5000).for_each(|key| drop(rig.call(&format!("HSETEX h{key} PX 50 FIELDS 2 a 1 b 2"))));
    rig.idle(100);
    assert_eq!(rig.call("DBSIZE"), ":0");
}

#[test]
fn only_copies_count_as_shared() {
    let mut rig = Rig::new("");
    let text = |number: usize| format!("{number:0width$}", width = [5, 100, 300][number % 3]);
    rig.fill("HSET h", 0..3000, |number| format!("f{number} {}", text(number)));
    rig.fill("ZADD z", 0..3000, |number| format!("{number} {}", text(number)));
    rig.fill("ARMSET a", 0..3000, |number| format!("{number} {}", text(number)));
    ["SADD s", "RPUSH l"].into_iter().for_each(|command| rig.fill(command, 0..3000, text));
    (0..3000).for_each(|number| _ = rig.call(&format!("XADD x * f {}", text(number))));
    let shared = |rig: &mut Rig| {
        rig.idle(1000);
        rig.executor.engine.pool.settle();
        rig.executor.keys.shared()
    };
    assert_eq!(shared(&mut rig), 0);
    rig.call("HPEXPIRE h 1 FIELDS 2 f1 f2\nZREMRANGEBYRANK z 10 2000\nSPOP s 900\nLTRIM l 5 900\nXTRIM x MAXLEN 900");
    rig.call("RENAME a b\nSETRANGE string 100000 x\nAPPEND string more");
    assert_eq!(shared(&mut rig), 0);
    for key in ["h", "z", "b", "s", "l", "x", "string"] {
        let size: i64 = rig.call(&format!("MEMORY USAGE {key}"))[1..].parse().unwrap();
        rig.call(&format!("COPY {key} twin REPLACE"));
        assert!((size - 200..=size).contains(&shared(&mut rig)), "{key}");
    }
    rig.call("FLUSHALL ASYNC");
    assert_eq!(shared(&mut rig), 0);
}
