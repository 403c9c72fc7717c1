use crate::testing::Rig;

/// What follows each mention of a field, as a word without its type's mark.
fn all(reply: &str, field: &str) -> Vec<String> {
    let words: Vec<_> = reply.split(' ').collect();
    let value = |at: usize| match words[at + 1] {
        "$-1" => "null",
        length if length.starts_with('$') => words[at + 2],
        number => &number[1..],
    };
    (0..words.len() - 1)
        .filter(|&at| words[at] == field && words[at - 1].starts_with('$'))
        .map(|at| value(at).into())
        .collect()
}

fn first(reply: &str, field: &str) -> String {
    all(reply, field).into_iter().next().unwrap_or_else(|| panic!("no {field} in {reply}"))
}

fn number(reply: &str, field: &str) -> f64 {
    first(reply, field).parse().unwrap()
}

#[track_caller]
fn assert_near(found: f64, truth: f64, tolerance: f64) {
    assert!((found - truth).abs() <= truth * tolerance, "{found} is not near {truth}");
}

/// The part of a reply from a pattern on.
fn from<'a>(reply: &'a str, pattern: &str) -> &'a str {
    &reply[reply.find(&format!(" {pattern} ")).unwrap_or_else(|| panic!("no {pattern} in {reply}")) + 1..]
}

fn repeat(rig: &mut Rig, token: usize, numbers: std::ops::Range<usize>, command: &str) {
    rig.call_on(token, &numbers.map(|number| command.replace('#', &number.to_string()) + "\n").collect::<String>());
}

fn fate(rig: &mut Rig, key: &str) -> String {
    first(&rig.call(&format!("MEMORY WHY {key}")), "fate")
}

#[test]
fn each_way_of_going_is_told_with_its_time_and_author() {
    let mut rig = Rig::new("");
    rig.call("MSET here v gone v old v moved v\nPSETEX brief 5 v\nRPUSH list a\nHSETEX hash PX 5 FIELDS 1 f v");
    rig.call("SET scripted v\nSELECT 1\nSET flushed v\nSELECT 0");
    rig.advance(10);
    assert!(rig.call("MEMORY WHY brief").contains("expired $2 at :1800000000005"));
    rig.call_on(1, "CLIENT SETNAME cleaner\nUNLINK gone\nRENAME old new\nMOVE moved 2\nLPOP list");
    rig.call_on(1, "EVAL \"redis.call('getdel', 'scripted')\" 0\nSELECT 1\nFLUSHDB");
    rig.idle(200);
    for (key, expected) in [
        ("here", "present null null"),
        ("never", "unknown null null"),
        ("flushed", "unknown null null"),
        ("brief", "expired null null"),
        ("hash", "expired null null"),
        ("gone", "deleted unlink 1800000000010"),
        ("list", "deleted lpop 1800000000010"),
        ("scripted", "deleted getdel 1800000000010"),
        ("old", "renamed rename 1800000000010"),
        ("moved", "renamed move 1800000000010"),
    ] {
        let reply = rig.call(&format!("MEMORY WHY {key}"));
        let at = if expected.starts_with("expired") { "null".into() } else { first(&reply, "at") };
        assert_eq!([first(&reply, "fate"), first(&reply, "command"), at].join(" "), expected, "{key}");
    }
    let leaving = rig.connections.remove(1);
    rig.executor.disconnect(leaving);
    let reply = rig.call("SELECT 1\nMEMORY WHY flushed");
    assert_eq!(["fate", "command", "name"].map(|field| first(&reply, field)), ["flushed", "flushdb", "cleaner"]);
}

#[test]
fn a_replica_tells_expiry_from_deletion() {
    let (mut primary, mut replica) = (Rig::journaled(""), Rig::new(""));
    primary.call("PSETEX brief 5 v\nPSETEX gone 5000 v\nDEL gone");
    primary.idle(200);
    replica.advance(200);
    replica.replay(primary.take_journal());
    assert_eq!(["brief", "gone"].map(|key| fate(&mut replica, key)), ["expired", "deleted"]);
}

#[test]
fn an_eviction_names_its_policy_and_rule_and_outlasts_a_flood_of_expiries() {
    let mut rig = Rig::new("--maxmemory 8mb --maxmemory-policy allkeys-lru --key-rule page:* quota 100kb");
    repeat(&mut rig, 0, 0..2000, &format!("SET page:# {}", "x".repeat(200)));
    let evicted = (0..2000).find(|number| rig.call(&format!("EXISTS page:{number}")) == ":0").unwrap();
    for round in 0..4 {
        repeat(&mut rig, 0, round * 10_000..(round + 1) * 10_000, "PSETEX brief:# 1 v");
        rig.idle(200);
    }
    let reply = rig.call(&format!("MEMORY WHY page:{evicted}"));
    assert_eq!(["fate", "policy", "rule"].map(|field| first(&reply, field)), ["evicted", "allkeys-lru", "page:*"]);
    let reply = rig.call("MEMORY WHY brief:0");
    assert_eq!(first(&reply, "fate"), "unknown");
    assert!(number(&reply, "expired") > number(&reply, "evicted"), "{reply}");
    assert!(rig.executor.engine.diagnostics.memory() < 512 << 10);
}

#[test]
fn an_old_fate_is_never_given_for_a_later_one_that_has_been_forgotten() {
    let mut rig = Rig::new("--maxmemory 64mb");
    rig.call("MSET again v once v swapped v\nDEL again once swapped\nPSETEX again 1 v");
    rig.idle(200);
    repeat(&mut rig, 0, 0..30_000, "PSETEX brief:# 1 v");
    rig.idle(200);
    assert_eq!(["again", "once"].map(|key| fate(&mut rig, key)), ["unknown", "deleted"]);
    rig.call("SET swapped v\nSWAPDB 0 1");
    assert_eq!(fate(&mut rig, "swapped"), "unknown");

    rig.call("SET once v\nDEL once\nSET once v");
    rig.fill("MSET", 0..20_000, |number| format!("k{number} v"));
    let reply = rig.call("FLUSHALL\nMEMORY WHY once");
    assert_eq!([first(&reply, "fate"), all(&reply, "command").remove(1)], ["unknown", "flushall"]);
}

#[test]
fn the_biggest_keys_are_exact_under_any_writes() {
    let (mut rig, mut random) = (Rig::new(""), fastrand::Rng::with_seed(5));
    for round in 0..12 {
        for _ in 0..1500 {
            let (key, size) = (random.usize(..6000), 1 << random.usize(..12 - round / 2));
            rig.call(&match random.usize(..6) {
                0 => format!("SET s{key} {}", "x".repeat(random.usize(size..2 * size))),
                1 => format!("SETRANGE s{key} {size} x"),
                2 | 3 => format!("RPUSH l{} {}", key / 2, "a ".repeat(size / 8 + 1)),
                4 => format!("LTRIM l{} 0 {}", key / 2, size / 64),
                _ => format!("DEL s{key} l{key}"),
            });
        }
        if round % 3 == 2 {
            let biggest = all(&top(&mut rig, "bytes", 1000), "key");
            rig.call(&format!("DEL {}", biggest.join(" ")));
        }
        let keys: Vec<_> = rig.call("KEYS *").split(' ').skip(2).step_by(2).map(String::from).collect();
        for (by, command, count) in
            [("bytes", "MEMORY USAGE", 10), ("elements", "LLEN", 10), ("bytes", "MEMORY USAGE", 900)]
        {
            let asked = keys.iter().filter(|key| by == "bytes" || key.starts_with('l'));
            let sizes = rig.call(&asked.map(|key| format!("{command} {key}\n")).collect::<String>());
            let mut sizes: Vec<usize> = sizes.split(' ').map(|size| size[1..].parse().unwrap()).collect();
            sizes.sort_unstable_by(|a, b| b.cmp(a));
            let expected: Vec<_> = sizes.iter().take(count).map(usize::to_string).collect();
            assert_eq!(all(&top(&mut rig, by, count), "value"), expected, "round {round}, by {by}");
        }
    }
}

fn top(rig: &mut Rig, by: &str, count: usize) -> String {
    rig.call(&format!("MEMORY TOP BY {by} COUNT {count}"))
}

#[test]
fn hot_keys_are_counted_exactly_in_light_traffic_and_closely_in_heavy() {
    let mut rig = Rig::new("");
    rig.call("SET a 1\nGET a\nMULTI\nGET a\nEXEC\nEVAL \"return redis.call('get', KEYS[1])\" 1 a\nMGET a b");
    let reply = top(&mut rig, "hits", 5);
    assert_eq!(
        [all(&reply, "key"), all(&reply, "value"), all(&reply, "type")],
        [["a", "b"], ["5", "1"], ["string", "null"]]
    );
    assert_eq!(first(&reply, "estimated"), "0");

    rig.fill("SADD wide", 0..30_000, |number| format!("member:{number}"));
    repeat(&mut rig, 0, 0..40_000, "GET cold:#\nGET hot");
    let sent = rig.send(0, b"SMEMBERS wide\n").len();
    let reply = top(&mut rig, "hits", 1);
    assert_eq!([first(&reply, "key"), first(&reply, "estimated")], ["hot", "1"]);
    assert_near(number(&reply, "value"), 40_000.0, 0.15);
    let reply = top(&mut rig, "reply-bytes", 1);
    assert_eq!(first(&reply, "key"), "wide");
    assert_near(number(&reply, "value"), sent as f64, 0.01);
    rig.advance(120_000);
    assert!(all(&top(&mut rig, "hits", 5), "key").is_empty());
}

#[test]
fn a_session_of_hotkeys_counts_only_while_it_lasts() {
    let mut rig = Rig::new("");
    rig.call("GET before\nHOTKEYS START METRICS 1 NET DURATION 2\nSET a 1\nGET a");
    rig.idle(2500);
    let reply = rig.call("GET after\nHOTKEYS GET");
    assert!(reply.ends_with("by-net-bytes *2 $1 a :26"), "{reply}");
    assert_eq!(["tracking-active", "collection-duration-ms"].map(|field| first(&reply, field)), ["0", "2000"]);
}

#[test]
fn prefixes_have_their_size_lifetimes_traffic_and_growth() {
    let mut rig = Rig::new("");
    repeat(&mut rig, 0, 0..30_000, "SET user:#:cart 0123456789 EX 9999");
    rig.fill("RPUSH queue:mail", 0..100_000, |number| format!("job{number}"));
    rig.idle(3000);
    repeat(&mut rig, 0, 22_500..32_500, "GET user:#:cart");
    rig.idle(6000);
    repeat(&mut rig, 0, 0..10_000, &format!("SET session:# {}", "x".repeat(300)));
    let reply = rig.call("MEMORY PREFIXES");
    assert_eq!(all(&reply, "pattern"), ["session:*", "user:*:cart", "queue:mail"]);
    let (sessions, carts) = (from(&reply, "session:*"), from(&reply, "user:*:cart"));
    assert_near(number(sessions, "keys"), 10_000.0, 0.06);
    assert_near(number(sessions, "bytes"), 3_250_000.0, 0.08);
    assert_near(number(carts, "hit-rate"), 0.75, 0.08);
    assert_near(number(carts, "hits"), 7500.0, 0.15);
    assert_eq!([number(sessions, "share-without-ttl"), number(carts, "share-without-ttl")], [1.0, 0.0]);
    assert!(number(sessions, "growth-bytes-per-second") > 10.0 * number(carts, "growth-bytes-per-second").abs());
    assert_eq!(first(from(&reply, "queue:mail"), "bytes"), rig.call("MEMORY USAGE queue:mail")[1..]);
    assert_eq!(first(&reply, "estimated"), "1");
}

#[test]
fn prefixes_are_fair_while_eviction_is_part_of_the_way_round() {
    let mut rig = Rig::new("--maxmemory 8mb --maxmemory-policy allkeys-lru");
    rig.fill("MSET", 0..230_000, |number| format!("old:{number} 0123456789"));
    rig.fill("MSET", 0..3000, |number| format!("new:{number} {}", "x".repeat(500)));
    rig.fill("MSET", 0..40_000, |number| format!("more:{number} 0123456789"));
    let truth = rig.call("KEYS old:*")[1..].split(' ').next().unwrap().parse().unwrap();
    assert_near(number(from(&rig.call("MEMORY PREFIXES"), "old:*"), "keys"), truth, 0.025);
}

#[test]
fn a_flood_is_put_down_to_its_client_command_and_prefix() {
    let mut rig = Rig::new("--maxmemory 4mb --maxmemory-policy allkeys-lru");
    let value = "x".repeat(300);
    repeat(&mut rig, 0, 0..5000, &format!("SET page:# {value}"));
    rig.idle(3000);
    assert!(rig.call("MEMORY INCIDENTS").ends_with("incidents *0"));
    rig.call_on(1, "CLIENT SETNAME importer");
    for round in 0..10 {
        repeat(&mut rig, 1, round * 2000..(round + 1) * 2000, &format!("HSET import:# f {value}"));
        repeat(&mut rig, 0, 0..50, "GET page:#");
        rig.idle(100);
    }
    assert_eq!(first(&rig.call("MEMORY INCIDENTS"), "ended"), "null");
    rig.idle(6000);
    let (reply, evicted) =
        (rig.call("MEMORY INCIDENTS"), rig.executor.engine.stats.counters()[crate::stats::Counter::EvictedKeys]);
    let told = ["kind", "name", "command", "pattern", "count"].map(|field| first(&reply, field));
    assert_eq!(told, ["eviction", "importer", "hset", "import:*", &evicted.to_string()]);
    assert_near(number(&reply, "ended") - number(&reply, "began"), 500.0, 0.9);
    assert_near(number(&reply, "data"), f64::from(4 << 20), 0.02);
    assert_near(number(from(&rig.call("MEMORY PREFIXES"), "page:*"), "evictions"), 4950.0, 0.25);
}

#[test]
fn a_reader_that_falls_behind_is_an_incident_and_its_wait_is_measured() {
    let mut rig = Rig::new("");
    rig.call("SETRANGE blob 20000 x");
    rig.executor.receive(&mut rig.connections[1], &b"GET blob\n".repeat(50));
    for _ in 0..4 {
        rig.executor.run(&mut rig.connections, &[1]);
        rig.executor.review(&mut rig.connections[1]);
        rig.executor.patrol(&mut rig.connections[1]);
        rig.idle(100);
    }
    rig.call_on(1, "");
    let reply = rig.call("MEMORY INCIDENTS");
    assert_eq!(
        ["kind", "count", "longest-ms", "pattern"].map(|it| first(&reply, it)),
        ["paused-clients", "1", "400", "blob"]
    );
    assert!(number(&reply, "peak-memory") > 60_000.0, "{reply}");
}

#[test]
fn the_forecast_has_the_time_until_full_and_waves_but_not_steady_expiry() {
    let mut rig = Rig::new("--maxmemory 100mb");
    assert_eq!(first(&rig.call("MEMORY FORECAST"), "seconds-until-full"), "null");
    for second in 0..30 {
        repeat(
            &mut rig,
            0,
            second * 300..(second + 1) * 300,
            &format!("SET kept:# {}\nSET steady:# v EX 20", "x".repeat(980)),
        );
        rig.idle(1000);
    }
    let reply = rig.call("MEMORY FORECAST");
    assert_near(number(&reply, "seconds-until-full"), 315.0, 0.15);
    assert!(reply.ends_with("waves *0"), "{reply}");
    repeat(&mut rig, 0, 0..5000, "SET batch:# v EX 600");
    let reply = rig.call("MEMORY FORECAST");
    assert_eq!([all(&reply, "pattern"), all(&reply, "began")], [["batch:*"], ["1800000630000"]]);
    rig.idle(60_000);
    assert_eq!(first(&rig.call("MEMORY FORECAST"), "seconds-until-full"), "null");
    assert!(all(&rig.call("MEMORY HISTORY"), "data").len() >= 30);
}

#[test]
fn a_user_learns_nothing_of_other_keys_or_clients() {
    let mut rig = Rig::new("--maxmemory 3mb --maxmemory-policy allkeys-random");
    rig.call("CLIENT SETNAME secret-client\nACL SETUSER u on nopass ~own:* +memory +hotkeys +@read");
    rig.call("HOTKEYS START METRICS 2 CPU NET");
    repeat(&mut rig, 0, 0..9000, &format!("SET secret:# {} EX 99\nSET own:# v\nGET secret:1", "x".repeat(500)));
    rig.idle(3000);
    rig.call("SET own:gone v\nDEL own:gone\nSET own:big 0123456789");
    rig.call_on(1, "AUTH u x");
    for command in ["TOP", "TOP BY hits", "TOP BY reply-bytes", "PREFIXES", "INCIDENTS", "FORECAST", "WHY own:gone"] {
        assert!(command.starts_with("WHY") || rig.call(&format!("MEMORY {command}")).contains("secret"), "{command}");
        let reply = rig.call_on(1, &format!("MEMORY {command}"));
        assert!(reply.starts_with('*') && !reply.contains("secret"), "{command}: {reply}");
    }
    assert!(!rig.call_on(1, "HOTKEYS GET").contains("secret"));
    assert!(rig.call_on(1, "MEMORY WHY secret:1").starts_with("-NOPERM"));
    assert_eq!(first(&rig.call_on(1, "MEMORY TOP"), "key"), "own:big");
}

#[test]
fn bad_options_are_refused_and_transactions_may_ask() {
    let mut rig = Rig::new("");
    for call in ["TOP BY weight", "TOP COUNT", "TOP COUNT 0", "PREFIXES COUNT 1001", "INCIDENTS BY hits"] {
        assert!(rig.call(&format!("MEMORY {call}")).starts_with("-ERR"), "{call}");
    }
    let reply = rig.call("MULTI\nSET a:1 v\nMEMORY TOP\nMEMORY PREFIXES\nMEMORY FORECAST\nMEMORY INCIDENTS\nEXEC");
    assert_eq!(["key", "pattern", "estimated"].map(|field| first(&reply, field)), ["a:1", "a:*", "0"]);
}
