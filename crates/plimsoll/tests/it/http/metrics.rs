//! `/metrics`, and the alerts and the board that read it, as Prometheus's own tool judges them.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::path::PathBuf;
use std::process::Command;

use super::{Response, Site};
use crate::support::{Keys, MB, Port, Server, args, debian_program_in, output_of, wait_until};

fn promtool(line: &str) -> Command {
    let mut command = debian_program_in(&["prometheus"], "promtool");
    command.args(line.split(' '));
    command
}

fn shipped(name: &str) -> PathBuf {
    PathBuf::from(env!("CARGO_MANIFEST_DIR")).join("../../monitoring").join(name)
}

/// A scrape of a server that has something for every metric, under names that need escaping.
fn full_scrape() -> (Site, Response) {
    let (site, nobody) = (Site::with(""), Port::claim());
    let mut client = site.server.client();
    let named = |number: usize| [b"a\"}\nforged{b=\"\\\xff:", number.to_string().as_bytes()].concat();
    client.pipeline((0..2000).map(|number| args!["SET", named(number), "v"]));
    client.call(&args!["EVAL", r#"return redis.error_reply('A"B\\ c')"#, 0]).error();
    client.ok(&format!("REPLICAOF 127.0.0.1 {}", nobody.number));
    wait_until("the pattern is learnt", || site.get("/metrics").body.contains("forged"));
    let scrape = site.get("/metrics");
    (site, scrape)
}

#[test]
fn promtool_accepts_the_metrics_whatever_keys_are_called() {
    let (site, scrape) = full_scrape();
    assert!(scrape.head.contains("text/plain; version=0.0.4"), "{}", scrape.head);
    assert!(scrape.body.lines().all(|line| line.starts_with("# ") || line.starts_with("plimsoll_")), "{}", scrape.body);
    let file = site.server.dir().join("metrics.txt");
    fs::write(&file, &scrape.body).unwrap();
    assert_eq!(output_of(promtool("check metrics").stdin(File::open(file).unwrap())), "");
}

#[test]
fn the_alerts_the_board_and_the_manual_name_only_metrics_that_are_served() {
    fn names(text: &str) -> BTreeSet<&str> {
        let words = text.split(|letter: char| !letter.is_ascii_alphanumeric() && letter != '_');
        words.filter_map(|word| word.strip_prefix("plimsoll_")).filter(|name| !name.is_empty()).collect()
    }
    let (_site, scrape) = full_scrape();
    let served = names(&scrape.body);
    for file in ["alerts.yml", "grafana.json"] {
        let text = fs::read_to_string(shipped(file)).unwrap();
        assert!(names(&text).len() > 7);
        assert_eq!(&names(&text) - &served, BTreeSet::new(), "{file}");
    }
    let manual = include_str!("../../../../../docs/monitoring.md");
    assert_eq!(&names(manual) - &served, BTreeSet::new());
    let is_missing = |name: &&&str| !manual.contains(&format!("`{name}`")) && !manual.contains(&format!("`{name}{{"));
    assert_eq!(served.iter().filter(is_missing).collect::<Vec<_>>(), [&""; 0]);
}

#[test]
fn the_alerts_fire_when_they_should_and_only_then() {
    output_of(promtool("test rules").arg(shipped("alerts.test.yml")));
}

#[test]
fn the_boards_queries_are_valid() {
    let board = fs::read_to_string(shipped("grafana.json")).unwrap().replace("$__rate_interval", "1m");
    // A string of JSON is one of YAML too.
    let queries = board.lines().filter_map(|line| line.trim().strip_prefix(r#""expr": "#));
    let rule = |(number, query): (usize, &str)| format!("{{record: r{number}, expr: {}}}", query.trim_end_matches(','));
    let (rules, file): (Vec<_>, _) = (queries.enumerate().map(rule).collect(), tempfile::NamedTempFile::new().unwrap());
    assert_eq!(rules.len(), board.matches(r#""expr""#).count());
    fs::write(&file, format!("groups: [{{name: board, rules: [{}]}}]", rules.join(", "))).unwrap();
    assert!(output_of(promtool("check rules").arg(file.path())).contains(&format!("{} rules found", rules.len())));
}

#[test]
fn the_metrics_report_what_happened() {
    let site = Site::with("--maxmemory 4mb --maxmemory-policy allkeys-lru");
    let (mut client, mut hoarder) = (site.server.client(), site.server.client());
    Keys::new("k", 6000, 1000).write(&mut client, "");
    client.run_all("GET k:5999; GET nosuch; GET nosuch; CONFIG SET maxmemory-policy noeviction maxmemory 1mb");
    client.refused("SET k v", "OOM");
    hoarder.ok("MULTI");
    hoarder.pipeline((0..16).map(|_| args!["ECHO", "x".repeat(MB as usize / 16)]));
    hoarder.run("PING");

    let scrape = site.get("/metrics");
    for (series, value) in [
        ("memory_limit_bytes", MB),
        (r#"memory_account_bytes{account="data"}"#, client.data_bytes()),
        ("evicted_keys_total", 6000 - client.run("DBSIZE").int() as u64),
        ("refused_writes_total", 1),
        ("misses_total", 2),
        (r#"commands_total{command="get"}"#, 3),
        (r#"errors_total{code="OOM"}"#, 1),
        (r#"config_drift{kind="settings"}"#, 2),
    ] {
        assert_eq!(scrape.series(series), Some(value as f64), "{series}");
    }
    assert!((MB..2 * MB).contains(&(scrape.series("largest_client_bytes").unwrap() as u64)), "{}", scrape.body);
}

#[test]
fn drift_ends_with_a_rewrite_and_a_spoilt_file_is_reported() {
    let (file, port) = (tempfile::NamedTempFile::new().unwrap(), Port::claim());
    let server = Server::plimsoll(&[file.path().to_str().unwrap(), "--http-port", &port.number.to_string()]);
    let (mut client, site) = (server.client(), Site { server, port });
    let drift = || {
        let scrape = site.get("/metrics");
        [r#"config_drift{kind="settings"}"#, r#"config_drift{kind="rules"}"#, "config_loads"]
            .map(|it| scrape.series(it))
    };
    client.run_all("CONFIG SET maxmemory 1gb; KEYRULE SET a* protect");
    assert_eq!(drift(), [Some(1.0); 3]);
    client.ok("CONFIG REWRITE");
    assert_eq!(drift(), [Some(0.0), Some(0.0), Some(1.0)]);
    fs::write(&file, "maxmemroy 1gb\n").unwrap();
    assert_eq!(drift(), [None, None, Some(0.0)]);
}
