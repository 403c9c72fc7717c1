//! What the staged incidents cannot reach: old servers, awkward names and extreme figures.

use super::*;
use crate::census::{Key, Tally, Wave};

const REDIS: Make = Make::Redis { major_version: 8, has_jemalloc: true, has_replicas: false };

/// A server with a limit of 100 MB, and the megabytes under each pattern with the percentage that has no TTL.
fn server(make: Make, policy: &str, prefixes: &[(&str, u64, u64)]) -> Evidence {
    let prefix = |&(pattern, megabytes, endless): &(&str, u64, u64)| {
        let (keys, bytes) = (megabytes * 1000, megabytes * MB);
        let (keys_without_ttl, bytes_without_ttl) = (keys * endless / 100, bytes * endless / 100);
        let tally = Tally { keys, bytes, keys_without_ttl, bytes_without_ttl };
        Prefix { pattern: pattern.into(), tally, ..Prefix::default() }
    };
    let prefixes = prefixes.iter().map(prefix).collect();
    let evidence = Evidence { make, policy: policy.into(), prefixes, ..Evidence::default() };
    let (total, limit) = (evidence.total(), 100 * MB);
    let (counted, bound) = (total.bytes, 1000 * MB);
    let memory = Memory { maxmemory: limit, limit, counted, resident: counted, bound, ..Memory::default() };
    Evidence { memory, keys: total.keys, keys_with_ttl: total.keys - total.keys_without_ttl, ..evidence }
}

fn ids(evidence: &Evidence) -> Vec<String> {
    diagnose(evidence).into_iter().map(|finding| finding.id).collect()
}

#[track_caller]
fn remedy_of(id: &str, evidence: &Evidence) -> Vec<String> {
    diagnose(evidence).into_iter().find(|finding| finding.id == id).expect(id).remedy
}

#[test]
fn servers_that_work_as_designed_have_no_finding() {
    for make in [Make::Plimsoll, REDIS] {
        for (policy, prefixes) in [
            ("noeviction", &[][..]),
            ("noeviction", &[("user:*", 70, 100), ("session:*", 4, 0)]),
            ("noeviction", &[("user:*", 85, 100)]),
            ("allkeys-lru", &[("page:*", 60, 100), ("user:*", 40, 100)]),
            ("allkeys-lru", &[("page:*", 60, 0), ("block:*", 40, 0)]),
            ("volatile-lru", &[("page:*", 80, 0), ("config:*", 20, 100)]),
        ] {
            let mut evidence = server(make, policy, prefixes);
            evidence.recent.evictions = Spell { count: 5000, seconds: 1.0, ..Spell::default() };
            (evidence.recent.hits, evidence.recent.misses) = (45_000, 5000);
            assert_eq!(diagnose(&evidence), [], "{make:?} {policy} {prefixes:?}");
        }
    }
}

#[test]
fn a_redis_replica_is_not_judged_by_a_limit_that_it_ignores() {
    let evidence = server(REDIS, "noeviction", &[("user:*", 120, 100)]);
    assert_eq!(ids(&evidence), ["refusing-writes"]);
    assert_eq!(diagnose(&Evidence { is_replica: true, ..evidence }), []);
}

#[test]
fn no_limit_is_proposed_that_the_host_or_the_data_would_not_fit() {
    let mut evidence = server(REDIS, "noeviction", &[("user:*", 100, 100)]);
    for (bound, expected) in
        [(1000, &["CONFIG SET maxmemory 150mb"][..]), (180, &["CONFIG SET maxmemory 125mb"]), (150, &[])]
    {
        evidence.memory.bound = bound * MB;
        assert_eq!(remedy_of("refusing-writes", &evidence), expected);
    }
    evidence.memory.limit = 0;
    assert!(remedy_of("no-limit", &evidence).is_empty());
}

#[test]
fn a_ttl_is_proposed_only_for_a_pattern_of_its_own_whose_other_keys_have_one() {
    let remedy = |prefixes| remedy_of("keys-without-ttl", &server(Make::Plimsoll, "volatile-lru", prefixes));
    let dry_run = r#"SWEEP "u:*" NOTTL EXPIRE 86400 DRYRUN"#;
    assert_eq!(remedy(&[("u:*", 80, 70)]), [dry_run, r#"KEYRULE SET "u:*" default-ttl 86400"#]);
    assert_eq!(remedy(&[("u:*", 80, 100)]), [dry_run]);
    assert_eq!(remedy(&[("u:*", 80, 70), ("u:*:orders", 1, 100)]), [dry_run]);
    assert_eq!(remedy(&[("*:u", 80, 70)]).len(), 1);
    assert!(remedy(&[("*", 80, 70)]).is_empty());
}

#[test]
fn a_remedy_keeps_the_options_that_a_rule_has() {
    let mut evidence = server(Make::Plimsoll, "allkeys-lru", &[("page:*", 98, 0), ("config:*", 2, 100)]);
    let options = vec![("max-size", "9".into()), ("compress", "yes".into())];
    evidence.rules.push(Rule { pattern: "config:*".into(), options, full_quota: None });
    assert_eq!(
        remedy_of("evicting-permanent-keys", &evidence),
        [r#"KEYRULE SET "config:*" max-size 9 compress protect"#]
    );
    evidence.rules[0].options.push(("protect", "no".into()));
    assert_eq!(diagnose(&evidence), []);
}

#[test]
fn a_redis_without_maxmemory_clients_gets_the_older_setting() {
    let mut evidence =
        server(Make::Redis { major_version: 6, has_jemalloc: true, has_replicas: false }, "allkeys-lru", &[]);
    evidence.memory.clients = 50 * MB;
    assert_eq!(remedy_of("client-memory", &evidence), [r#"CONFIG SET client-output-buffer-limit "normal 10mb 0 0""#]);
}

#[test]
fn growth_is_a_finding_only_where_eviction_cannot_answer_it() {
    let growing =
        |policy| Evidence { seconds_until_full: Some(600), ..server(Make::Plimsoll, policy, &[("a:*", 60, 100)]) };
    assert_eq!(ids(&growing("noeviction")), ["filling-up"]);
    assert_eq!(diagnose(&growing("allkeys-lru")), []);
}

#[test]
fn any_names_and_figures_give_printable_findings_in_order() {
    let mut random = fastrand::Rng::with_seed(5);
    let name = || b"job:\x1b[2J\xff\"$(x)\r\n*".to_vec();
    let text = || String::from_utf8_lossy(&name()).into_owned();
    let mut seen = std::collections::BTreeSet::new();
    for _ in 0..20_000 {
        let (make, policy) = (random.choice([Make::Plimsoll, REDIS]), random.choice(["noeviction", "allkeys-lru"]));
        let mut evidence =
            server(make.unwrap(), policy.unwrap(), &[("a", random.u64(..99), 0), ("b", random.u64(..99), 100)]);
        let mut any = || random.choice([0, 0, 1, 30 * MB, 100 * MB, u64::MAX]).unwrap();
        evidence.prefixes.iter_mut().for_each(|prefix| prefix.pattern = name());
        let memory = &mut evidence.memory;
        for field in
            [&mut memory.limit, &mut memory.bound, &mut memory.waste, &mut memory.clients, &mut memory.copied_by_fork]
        {
            *field = any();
        }
        let client =
            Client { id: 1, address: Some(text()), name: name(), user: name(), command: Some(text()), bytes: any() };
        let commands = vec![Load { command: text(), calls: any(), micros: any() }];
        let spell =
            Spell { count: any(), seconds: 1.0, clients: vec![client.clone()], commands, written: vec![(name(), 1)] };
        evidence.clients = vec![client];
        evidence.big_keys =
            vec![Key { name: name(), kind: "set", bytes: any(), elements: Some(any()), ..Key::default() }];
        evidence.waves = vec![Wave { keys: any(), bytes: any(), pattern: Some(name()), ended: 1000, began: 0 }];
        evidence.drift.changes = vec![Change { name: name(), running: Some(name()), ..Change::default() }];
        evidence.recent.slow_commands =
            vec![SlowCommand { command: text(), key: Some(name()), micros: any(), address: text() }];
        (evidence.recent.refused_writes, evidence.recent.queueing) = (spell.clone(), spell);
        let findings = diagnose(&evidence);
        assert!(findings.is_sorted_by_key(|finding| Reverse(finding.severity)));
        for finding in findings {
            let mut lines = finding.evidence.iter().chain(&finding.remedy).chain([&finding.summary]);
            assert!(lines.all(|line| line.bytes().all(|byte| (b' '..=b'~').contains(&byte))), "{finding:?}");
            assert!(finding.remedy.iter().all(|line| resp::split_words(line.as_bytes()).is_some()), "{finding:?}");
            seen.insert(finding.id);
        }
    }
    assert!(seen.len() >= 14, "{seen:?}");
}
