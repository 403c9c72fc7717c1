//! The names in `INFO`, `CLIENT INFO` and `MEMORY STATS`, whose values are each server's own.

use super::session::Both;
use crate::support::{Client, Value};

/// The fields of `INFO` that Redis does not have.
const OWN_FIELDS: &[&str] = &[
    "plimsoll_version",
    "threads",
    "shards",
    "client_largest_memory",
    "process_memory_bound",
    "maxmemory_effective",
    "maxmemory_clients_effective",
    "mem_snapshot",
    "mem_diagnostics",
    "mem_frozen_values",
    "mem_shared_values",
    "mem_sockets",
    "mem_slack",
    "mem_leases",
    "leases",
    "refused_writes",
    "refused_leases",
    "revoked_leases",
    "blessed_keys",
    "incidents",
    "queueing_ms",
];

fn on_both<T>(ask: impl Fn(&mut Client) -> T) -> Both<T> {
    let servers = Both::start(2);
    let Both { mut redis, mut plimsoll } = servers.clients();
    Both { redis: ask(&mut redis), plimsoll: ask(&mut plimsoll) }
}

#[test]
fn info_has_redis_s_fields_in_their_sections_and_only_known_additions() {
    let Both { redis, plimsoll } = on_both(|client| {
        ["SET k v", "GET", "GET k"].iter().for_each(|command| drop(client.run(command)));
        let (info, mut section, mut fields) = (client.run("INFO everything"), "", Vec::new());
        for line in info.text().lines() {
            match line.split_once(':') {
                Some((name, _)) => fields.push((section.to_owned(), name.to_owned())),
                None => section = line,
            }
        }
        fields
    });
    let own: Vec<_> = plimsoll.iter().filter(|field| !redis.contains(field)).map(|(_, name)| name).collect();
    assert_eq!(own, OWN_FIELDS);
}

#[test]
fn client_info_and_memory_stats_have_redis_s_names_in_its_order() {
    let Both { redis, plimsoll } = on_both(|client| {
        let (line, stats) = (client.run("CLIENT INFO"), client.run("MEMORY STATS"));
        let of_client = line.text().split(' ').filter_map(|field| field.split('=').next());
        of_client.chain(stats.items().iter().step_by(2).map(Value::text)).map(String::from).collect::<Vec<_>>()
    });
    assert!(plimsoll.iter().any(|name| name == "tot-mem"), "{plimsoll:?}");
    let mut theirs = redis.iter();
    for name in &plimsoll {
        assert!(theirs.any(|other| other == name), "{name} is unknown to Redis, or out of place");
    }
}
