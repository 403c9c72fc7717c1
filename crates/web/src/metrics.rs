//! `/metrics`, for Prometheus.

use std::fmt;

use prometheus_client::collector::Collector;
use prometheus_client::encoding::{DescriptorEncoder, EncodeMetric, MetricEncoder, prometheus_text};
use prometheus_client::metrics::MetricType::{self, Counter, Gauge};
use prometheus_client::metrics::counter::ConstCounter;
use prometheus_client::registry::Registry;

use crate::link::{Answer, Failure, Link};
use crate::text;
use crate::value::{Info, Value, numeric_part};

/// How many of the largest key patterns get series.
const PREFIXES: &str = "MEMORY PREFIXES COUNT 16";

/// Fields of `INFO`, each with its metric's name and meaning.
const GAUGES: &[(&str, &str, &str)] = &[
    ("uptime_in_seconds", "uptime_seconds", "Time since the start."),
    ("loading", "loading", "Whether the data is being loaded."),
    ("maxmemory_effective", "memory_limit_bytes", "The limit on the data account."),
    ("maxmemory_clients_effective", "memory_clients_limit_bytes", "The limit on the clients account."),
    ("process_memory_bound", "memory_process_bound_bytes", "The memory of the cgroup or the host."),
    ("used_memory", "memory_used_bytes", "All accounts, and what the process took to start."),
    ("used_memory_peak", "memory_peak_bytes", "The most memory that has been in use."),
    ("used_memory_rss", "memory_resident_bytes", "Resident memory, as the kernel counts it."),
    ("mem_slack", "memory_slack_bytes", "Resident memory that freed keys have left behind."),
    ("client_largest_memory", "largest_client_bytes", "The memory of the client that holds the most."),
    ("connected_clients", "clients", "Connections, without replicas."),
    ("maxclients", "clients_limit", "The most connections that are accepted."),
    ("blocked_clients", "blocked_clients", "Clients that are waiting."),
    ("leases", "leases", "Locks that eviction spares."),
    ("connected_slaves", "replicas", "Connected replicas."),
    ("rdb_changes_since_last_save", "unsaved_changes", "Changes since the last snapshot."),
    ("rdb_last_save_time", "last_save_timestamp_seconds", "When the last snapshot was taken."),
];

const COUNTERS: &[(&str, &str, &str)] = &[
    ("keyspace_hits", "hits", "Reads that found their key."),
    ("keyspace_misses", "misses", "Reads that did not find their key."),
    ("evicted_keys", "evicted_keys", "Keys removed to make room."),
    ("expired_keys", "expired_keys", "Keys whose time ran out."),
    ("refused_writes", "refused_writes", "Writes refused for want of memory."),
    ("evicted_clients", "evicted_clients", "Clients closed for their memory."),
    ("incidents", "incidents", "Incidents recorded for MEMORY INCIDENTS."),
    ("total_connections_received", "connections", "Connections accepted."),
    ("rejected_connections", "rejected_connections", "Connections turned away."),
    ("total_net_input_bytes", "received_bytes", "Bytes read from clients."),
    ("total_net_output_bytes", "sent_bytes", "Bytes sent to clients."),
];

/// The accounts other than the data, each with the fields that add up to it.
const ACCOUNTS: &[(&str, &[&str])] = &[
    ("clients", &["mem_clients_normal"]),
    ("scripts", &["used_memory_vm_total", "used_memory_scripts"]),
    ("snapshot", &["mem_snapshot"]),
    ("aof", &["mem_aof_buffer"]),
    ("replication", &["mem_total_replication_buffers"]),
    ("diagnostics", &["mem_diagnostics"]),
];

/// Fails without `INFO`. The series of any other command are left out if that is refused.
pub fn scrape(link: &mut Link<'_>) -> Answer<String> {
    let (mut metrics, info) = (Metrics::default(), link.call("INFO default commandstats")?.into());
    metrics.add_state(&info);
    metrics.add_work(&info);
    metrics.add_drift(link.call("CONFIG DIFF"));
    if let Ok(reply) = link.call(PREFIXES) {
        metrics.add_prefixes(reply["prefixes"].items());
    }
    let (mut registry, mut text) = (Registry::with_prefix("plimsoll"), String::new());
    registry.register_collector(Box::new(metrics));
    prometheus_text::encode(&mut text, &registry).expect("a string takes any text");
    Ok(text)
}

type Labels = Vec<(&'static str, String)>;

#[derive(Debug)]
struct Metric {
    kind: MetricType,
    name: &'static str,
    help: &'static str,
    series: Vec<(Labels, f64)>,
}

#[derive(Debug, Default)]
struct Metrics(Vec<Metric>);

impl Metrics {
    fn add(&mut self, kind: MetricType, name: &'static str, help: &'static str, value: impl Into<Option<f64>>) {
        let series = value.into().map(|value| (Labels::new(), value)).into_iter().collect();
        self.0.push(Metric { kind, name, help, series });
    }

    fn add_by<'a>(
        &mut self,
        (kind, name, label): (MetricType, &'static str, &'static str),
        help: &'static str,
        values: impl IntoIterator<Item = (&'a [u8], f64)>,
    ) {
        let mut series: Vec<_> = values.into_iter().map(|(of, value)| (vec![(label, text::name(of))], value)).collect();
        // Long names that begin alike are shown alike, and a scrape must not repeat a series.
        series.sort_by(|one, other| one.0.cmp(&other.0));
        series.dedup_by(|next, kept| {
            kept.1 += if next.0 == kept.0 { next.1 } else { 0.0 };
            next.0 == kept.0
        });
        self.0.push(Metric { kind, name, help, series });
    }

    fn add_state(&mut self, info: &Info) {
        let labels = [("version", "plimsoll_version"), ("role", "role"), ("policy", "maxmemory_policy")];
        let series = vec![(labels.map(|(label, field)| (label, info.text(field).into())).into(), 1.0)];
        self.0.push(Metric { kind: Gauge, name: "server_info", help: "What the server is. Always 1.", series });
        GAUGES.iter().for_each(|&(field, name, help)| self.add(Gauge, name, help, info.number(field)));
        let sum = |fields: &[&str]| fields.iter().map(|field| info.figure(field)).sum();
        let others = ACCOUNTS.iter().map(|(account, fields)| (account.as_bytes(), sum(fields)));
        let accounts = others.chain([(&b"data"[..], info.data())]);
        self.add_by((Gauge, "memory_account_bytes", "account"), "Memory by what it is used for.", accounts);
        self.add(Gauge, "keys", "Keys in all databases.", info.total("keys"));
        self.add(Gauge, "expiring_keys", "Keys that have a TTL.", info.total("expires"));
        let is = |field, good| Some(info.text(field)).filter(|it| !it.is_empty()).map(|it| f64::from(it == good));
        self.add(Gauge, "last_save_ok", "Whether the last snapshot succeeded.", is("rdb_last_bgsave_status", "ok"));
        self.add(Gauge, "aof_ok", "Whether the append-only file can be written.", is("aof_last_write_status", "ok"));
        self.add(Gauge, "primary_link_up", "On a replica, whether it follows.", is("master_link_status", "up"));
    }

    fn add_work(&mut self, info: &Info) {
        COUNTERS.iter().for_each(|&(field, name, help)| self.add(Counter, name, help, info.number(field)));
        let queueing = info.number("queueing_ms").map(|millis| millis / 1e3);
        self.add(Counter, "queueing_seconds", "Time that commands waited for their turn.", queueing);
        let modes = [("user", "used_cpu_user"), ("system", "used_cpu_sys")];
        let modes = modes.map(|(mode, field)| (mode.as_bytes(), info.figure(field)));
        self.add_by((Counter, "cpu_seconds", "mode"), "Processor time.", modes);
        let each = |family, part, unit: f64| {
            info.family(family).map(move |(name, parts)| (name.as_bytes(), numeric_part(parts, ',', part) / unit))
        };
        self.add_by((Counter, "commands", "command"), "Calls of each command.", each("cmdstat_", "calls", 1.0));
        self.add_by((Counter, "command_seconds", "command"), "Time in each command.", each("cmdstat_", "usec", 1e6));
        self.add_by(
            (Counter, "errors", "code"),
            "Error replies by their first word.",
            each("errorstat_", "count", 1.0),
        );
    }

    fn add_drift(&mut self, diff: Answer) {
        if let Ok(diff) = &diff {
            let counts = ["settings", "rules"].map(|kind| (kind.as_bytes(), diff[kind].items().len() as f64));
            self.add_by((Gauge, "config_drift", "kind"), "Settings and key rules that a restart would change.", counts);
        }
        let loads = match diff {
            Ok(_) => Some(1.0),
            Err(Failure::Refused(why)) if why.starts_with("ERR A restart would fail") => Some(0.0),
            Err(_) => None,
        };
        self.add(Gauge, "config_loads", "Whether the configuration would load at a restart.", loads);
    }

    fn add_prefixes(&mut self, prefixes: &[Value]) {
        for (field, name, help) in [
            ("bytes", "prefix_bytes", "Estimated memory of each of the largest key patterns."),
            ("bytes-without-ttl", "prefix_without_ttl_bytes", "The part of it in keys that have no TTL."),
            ("keys", "prefix_keys", "Estimated keys of each of those patterns."),
        ] {
            let present = prefixes.iter().filter(|prefix| prefix["bytes"].figure() > 0.0);
            let values = present.map(|prefix| (prefix["pattern"].bytes(), prefix[field].figure()));
            self.add_by((Gauge, name, "pattern"), help, values);
        }
    }
}

impl Collector for Metrics {
    fn encode(&self, mut encoder: DescriptorEncoder<'_>) -> fmt::Result {
        for Metric { kind, name, help, series } in self.0.iter().filter(|metric| !metric.series.is_empty()) {
            let mut family = encoder.encode_descriptor(name, help, None, *kind)?;
            let write = |mut encoder: MetricEncoder<'_>, value: f64| match kind {
                Counter => ConstCounter::new(value).encode(encoder),
                _ => encoder.encode_gauge(&value),
            };
            match &series[..] {
                [(labels, value)] if labels.is_empty() => write(family, *value)?,
                _ => series.iter().try_for_each(|(labels, value)| write(family.encode_family(labels)?, *value))?,
            }
        }
        Ok(())
    }
}
