//! Gathering evidence from a Redis or a Valkey. Its counters run from start-up, so they are read twice, a while apart.

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashMap};
use std::thread;
use std::time::{Duration, Instant, SystemTime, UNIX_EPOCH};

use insight::doctor::{
    Client, Drift, Evidence, Load, Make, Memory, RECENT_MILLIS, REDIS_SETTINGS, Recent, SlowCommand, Spell,
};
use redis::Value;

use super::info::{self, Info};
use super::link::{self, Link, OWN_NAME};
use super::{Failure, Options, scan};

const PING_INTERVAL: Duration = Duration::from_millis(20);
/// Redis's default for the length of its slow log.
const SLOW_ENTRIES: &str = "128";
const OWN_COMMANDS: [&str; 4] = ["ping", "info", "client", "client|list"];

/// The server at one moment.
struct Reading {
    at: Instant,
    info: Info,
    clients: Vec<(Client, u64)>,
}

pub fn read_info(link: &mut Link, section: &str) -> Result<Info, Failure> {
    link.call(&["INFO", section])?.map(|reply| Info::new(&reply)).map_err(Failure::Said)
}

impl Reading {
    fn take(link: &mut Link) -> Result<Reading, Failure> {
        let (info, at) = (read_info(link, "all")?, Instant::now());
        if info.text("used_memory").is_none() {
            return Err(Failure::Said("its INFO says nothing of memory; is it a Sentinel or a proxy?".into()));
        } else if info.number("loading") == 1 {
            return Err(Failure::Said("it is loading its data".into()));
        }
        let clients = link.ask(&["CLIENT", "LIST"], "Which clients hold memory")?;
        Ok(Reading { at, info, clients: clients.as_ref().map(info::clients).unwrap_or_default() })
    }

    fn client_memory(&self) -> u64 {
        // The figure in INFO can be a second old.
        let listed = self.clients.iter().map(|(client, _)| client.bytes).fold(0, u64::saturating_add);
        listed.max(self.info.number("mem_clients_normal"))
    }
}

pub fn examine(link: &mut Link, options: &Options) -> Result<Evidence, Failure> {
    _ = link.call(&["CLIENT", "SETNAME", OWN_NAME])?;
    let before = Reading::take(link)?;
    let longest_wait = longest_wait(link, options.watch)?;
    let after = Reading::take(link)?;

    let (info, heavier) = (&after.info, if before.client_memory() > after.client_memory() { &before } else { &after });
    let own_time = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default().as_millis() as i64;
    let now = info.text("server_time_usec").and_then(|it| it.parse::<i64>().ok()).map_or(own_time, |it| it / 1000);
    let version = info.text("redis_version").and_then(|version| version.split('.').next()?.parse().ok());
    let mut evidence = Evidence {
        make: Make::Redis {
            major_version: version.unwrap_or(0),
            has_jemalloc: info.text("mem_allocator").is_some_and(|name| name.starts_with("jemalloc")),
            has_replicas: info.number("connected_slaves") > 0,
        },
        now,
        is_replica: info.text("role") == Some("slave"),
        policy: info.text("maxmemory_policy").unwrap_or("noeviction").into(),
        memory: Memory { clients: heavier.client_memory(), ..memory(info, options) },
        keys: info.databases().map(|(_, keys, _)| keys).fold(0, u64::saturating_add),
        keys_with_ttl: info.databases().map(|(_, _, keys)| keys).fold(0, u64::saturating_add),
        clients: heavier.clients.iter().map(|(client, _)| client.clone()).collect(),
        recent: Recent { slow_commands: slow_commands(link, now)?, ..recent(&before, &after, longest_wait) },
        settings: settings(link)?,
        drift: drift(info),
        ..Evidence::default()
    };
    let expired = info.number("expired_keys").saturating_sub(before.info.number("expired_keys"));
    scan::examine_keys(link, options, expired as f64 / (after.at - before.at).as_secs_f64(), &mut evidence)?;
    if options.container_mb.is_none() {
        link.miss("Any container's memory limit: give it with --container-mb".into());
    }
    if info.number("cluster_enabled") == 1 {
        link.miss("The other nodes of its cluster".into());
    }
    Ok(evidence)
}

/// How much longer than the quickest the slowest `PING` takes, which leaves the network's own delay out.
fn longest_wait(link: &mut Link, watch: Duration) -> Result<Duration, Failure> {
    let (end, mut least, mut most) = (Instant::now() + watch, Duration::MAX, Duration::ZERO);
    loop {
        let sent = Instant::now();
        // A refusal waits for its turn just as long.
        _ = link.call(&["PING"])?;
        (least, most) = (least.min(sent.elapsed()), most.max(sent.elapsed()));
        let Some(left) = end.checked_duration_since(Instant::now()) else { return Ok(most.saturating_sub(least)) };
        thread::sleep(left.min(PING_INTERVAL));
    }
}

fn memory(info: &Info, options: &Options) -> Memory {
    let [used, resident, limit] = ["used_memory", "used_memory_rss", "maxmemory"].map(|name| info.number(name));
    let copies = ["rdb_last_cow_size", "aof_last_cow_size", "current_cow_size"].map(|name| info.number(name));
    Memory {
        maxmemory: limit,
        limit,
        counted: used.saturating_sub(info.number("mem_not_counted_for_evict")),
        resident,
        bound: options.container_mb.map_or(info.number("total_system_memory"), |mb| u64::from(mb) << 20),
        // Redis measures resident memory ten times a second, and takes this difference at the same moment.
        waste: info.number("mem_fragmentation_bytes").min(resident.saturating_sub(used)),
        clients_peak: info.number("client_recent_max_output_buffer"),
        copied_by_fork: copies.into_iter().max().unwrap_or(0),
        ..Memory::default()
    }
}

fn recent(before: &Reading, after: &Reading, longest_wait: Duration) -> Recent {
    let rise = |name| after.info.number(name).saturating_sub(before.info.number(name));
    let rise_in = |field: &str, name| after.info.part(field, name).saturating_sub(before.info.part(field, name));
    let load = |command: &str| {
        let field = format!("cmdstat_{command}");
        Load { command: command.into(), calls: rise_in(&field, "calls"), micros: rise_in(&field, "usec") }
    };
    let commands = after.info.names_after("cmdstat_").filter(|name| !OWN_COMMANDS.contains(name));
    let mut commands: Vec<_> = commands.map(load).filter(|load| load.calls > 0).collect();
    commands.sort_by_key(|load| Reverse(load.micros));
    let earlier: HashMap<_, _> = before.clients.iter().map(|(client, calls)| (client.id, *calls)).collect();
    let calls = |(client, calls): &&(Client, u64)| calls.saturating_sub(earlier.get(&client.id).copied().unwrap_or(0));
    let mut clients: Vec<_> = after.clients.iter().filter(|client| calls(client) > 0).collect();
    clients.sort_by_key(|client| Reverse(calls(client)));
    let clients = clients.into_iter().map(|(client, _)| client.clone()).collect();

    // A wait that the server's own work does not account for lies in the network, or on this machine.
    let busy = Duration::from_micros(commands.iter().map(|load| load.micros).fold(0, u64::saturating_add));
    let wait = if busy >= longest_wait / 2 { longest_wait.as_millis() as u64 } else { 0 };
    let seconds = (after.at - before.at).as_secs_f64();
    let busiest = Spell { seconds, commands, clients, ..Spell::default() };
    let closed = rise("evicted_clients") + rise("client_output_buffer_limit_disconnections");
    Recent {
        evictions: Spell { count: rise("evicted_keys"), ..busiest.clone() },
        refused_writes: Spell { count: rise_in("errorstat_OOM", "count"), ..Spell::default() },
        closed_clients: Spell { count: closed, ..Spell::default() },
        queueing: Spell { count: wait, ..busiest },
        hits: rise("keyspace_hits"),
        misses: rise("keyspace_misses"),
        ..Recent::default()
    }
}

/// Each has its first argument for its key. The scan then finds out whether it is one.
fn slow_commands(link: &mut Link, now: i64) -> Result<Vec<SlowCommand>, Failure> {
    let slow = |entry: &Value| {
        let [_, at, micros, words, client @ ..] = entry.as_sequence()? else { return None };
        let (words, at) = (words.as_sequence()?, i64::try_from(link::count(at)?).ok()?.saturating_mul(1000));
        let is_own = client.get(1).is_some_and(|name| link::bytes(name) == OWN_NAME.as_bytes());
        (now.saturating_sub(at) <= RECENT_MILLIS && !is_own).then_some(SlowCommand {
            command: link::text(words.first()?).to_lowercase(),
            key: words.get(1).map(|key| link::bytes(key).into()),
            micros: link::count(micros)?,
            address: client.first().map_or("?".into(), link::text),
        })
    };
    let log = link.ask(&["SLOWLOG", "GET", SLOW_ENTRIES], "Slow commands")?.unwrap_or_default();
    let mut all: Vec<_> = log.as_sequence().unwrap_or_default().iter().filter_map(slow).collect();
    all.sort_by_key(|command| Reverse(command.micros));
    Ok(all)
}

/// Each is asked for by name, since a wildcard would fetch passwords too.
fn settings(link: &mut Link) -> Result<BTreeMap<String, String>, Failure> {
    let mut settings = BTreeMap::new();
    for name in REDIS_SETTINGS {
        let Some(reply) = link.ask(&["CONFIG", "GET", name], "Its settings")? else { break };
        settings.extend(link::field(&reply, name).map(|value| (name.into(), link::text(value))));
    }
    Ok(settings)
}

fn drift(info: &Info) -> Drift {
    let successes = |field| info.part(field, "calls").saturating_sub(info.part(field, "failed_calls"));
    let unsaved_calls = if successes("cmdstat_config|rewrite") == 0 { successes("cmdstat_config|set") } else { 0 };
    Drift { has_file: info.text("config_file").is_some_and(|path| !path.is_empty()), unsaved_calls, ..Drift::default() }
}
