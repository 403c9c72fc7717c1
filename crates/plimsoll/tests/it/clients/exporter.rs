//! Debian's `prometheus-redis-exporter`, which is what most dashboards read.

use std::collections::HashMap;
use std::io::{Read, Write};
use std::net::{Ipv4Addr, SocketAddr, TcpStream};

use crate::support::{Background, Keys, MB, Server, debian_program, wait_until};

const EXPORTER: &str = "prometheus-redis-exporter";

/// What the exporter makes of the fields that runbooks read, where the value is not the test's to choose.
const ON_DASHBOARDS: &[&str] = &[
    "redis_memory_used_bytes",
    "redis_memory_used_peak_bytes",
    "redis_memory_used_rss_bytes",
    "redis_memory_used_dataset_bytes",
    "redis_mem_fragmentation_ratio",
    "redis_mem_clients_normal",
    "redis_mem_not_counted_for_eviction_bytes",
    "redis_lazyfree_pending_objects",
    "redis_net_input_bytes_total",
    "redis_net_output_bytes_total",
    "redis_connected_clients",
    "redis_commands_processed_total",
    "redis_uptime_in_seconds",
    "redis_slowlog_length",
    r#"redis_db_avg_ttl_seconds{db="db0"}"#,
    r#"redis_commands_duration_seconds_total{cmd="get"}"#,
    r#"redis_latency_percentiles_usec{cmd="get",quantile="99"}"#,
];

/// Each series with its labels, and its value.
fn scrape(server: &Server, flags: &str) -> HashMap<String, f64> {
    // The server's claim on its port number holds for every loopback address.
    let address = SocketAddr::from((Ipv4Addr::new(127, 0, 0, 2), server.port()));
    let addresses = [format!("-redis.addr=127.0.0.1:{}", server.port()), format!("-web.listen-address={address}")];
    let exporter = Background::start(debian_program(EXPORTER, &[]).args(addresses).args(flags.split(' ')));
    wait_until("the exporter listens", || TcpStream::connect(address).is_ok());

    let (mut socket, mut response) = (TcpStream::connect(address).unwrap(), String::new());
    socket.write_all(b"GET /metrics HTTP/1.0\r\n\r\n").unwrap();
    socket.read_to_string(&mut response).unwrap();
    assert!(!exporter.output().contains("level=error"), "the exporter logged an error");
    let samples = response.lines().filter(|line| line.starts_with("redis_")).filter_map(|line| line.rsplit_once(' '));
    samples.map(|(series, value)| (series.to_owned(), value.parse().unwrap())).collect()
}

#[test]
fn the_exporter_reports_what_happened() {
    let server = Server::with("--maxmemory 64mb --maxmemory-policy allkeys-lru");
    let mut client = server.client();
    Keys::new("lasting", 30, 10).write(&mut client, "");
    Keys::new("leased", 20, 10).write(&mut client, "EX 1000");
    Keys::new("brief", 5, 10).write(&mut client, "PX 1");
    wait_until("the brief keys expire", || client.info_number("expired_keys") == 5);
    assert_eq!(Keys::new("lasting", 37, 10).survivors(&mut client), 30);
    client.run("LPUSH lasting:0 x").error();
    client.ok("SELECT 2");
    client.run("RPUSH queue a b c");

    let metrics = scrape(&server, "-check-single-keys=db2=queue -include-config-metrics -export-client-list");
    let missing: Vec<_> = ON_DASHBOARDS.iter().filter(|&&series| !metrics.contains_key(series)).collect();
    assert!(missing.is_empty(), "the exporter has no {missing:?}");
    for (series, value) in [
        ("redis_up", 1),
        (r#"redis_exporter_last_scrape_error{err=""}"#, 0),
        ("redis_memory_max_bytes", 64 * MB),
        ("redis_config_maxmemory", 64 * MB),
        ("redis_evicted_keys_total", 0),
        ("redis_expired_keys_total", 5),
        ("redis_keyspace_hits_total", 30),
        ("redis_keyspace_misses_total", 7),
        (r#"redis_db_keys{db="db0"}"#, 50),
        (r#"redis_db_keys_expiring{db="db0"}"#, 20),
        (r#"redis_key_size{db="db2",key="queue"}"#, 3),
        (r#"redis_commands_total{cmd="set"}"#, 55),
        (r#"redis_commands_failed_calls_total{cmd="lpush"}"#, 1),
        (r#"redis_errors_total{err="WRONGTYPE"}"#, 1),
    ] {
        assert_eq!(metrics.get(series), Some(&(value as f64)), "{series}");
    }
    let instance = metrics.keys().find(|series| series.starts_with("redis_instance_info{")).unwrap();
    for label in [r#"maxmemory_policy="allkeys-lru""#, r#"role="master""#, r#"redis_mode="standalone""#] {
        assert!(instance.contains(label), "{instance}");
    }
}
