//! What each section of `INFO` says. A field of Redis's that has no meaning here is left out.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::{env, process};

use nix::sys::resource::{UsageWho, getrusage};
use nix::sys::utsname::uname;

use super::Page;
use crate::acl::Reason;
use crate::appending::Phase;
use crate::client::Tie;
use crate::command::TABLE;
use crate::commands::process::wall_clock;
use crate::commands::survey::{Footprint, Survey};
use crate::context::Context;
use crate::pubsub::Topic;
use crate::saving::Attempt;
use crate::scripting::Figures;
use crate::stats::Counter;
use crate::{PLIMSOLL_VERSION, REDIS_VERSION};

pub(super) fn server(page: &mut Page, cx: &mut Context<'_>, _: &Survey) {
    let (engine, settings) = (cx.engine, &cx.keys.settings);
    page.field("redis_version", REDIS_VERSION);
    page.field("plimsoll_version", PLIMSOLL_VERSION);
    page.field("redis_mode", "standalone");
    if let Ok(os) = uname() {
        page.text("os", [os.sysname(), os.release(), os.machine()].map(|part| part.to_string_lossy()).join(" "));
    }
    page.field("arch_bits", usize::BITS);
    page.field("multiplexing_api", engine.machine.io_backend);
    page.field("process_id", process::id());
    page.field("run_id", &engine.run_id);
    page.field("tcp_port", if settings.port == 0 { settings.tls_port } else { settings.port });
    page.field("server_time_usec", wall_clock().as_micros());
    let uptime = cx.keys.now.since(engine.started).max(0) / 1000;
    page.field("uptime_in_seconds", uptime);
    page.field("uptime_in_days", uptime / 86_400);
    page.text("executable", env::current_exe().unwrap_or_default().display());
    page.text("config_file", settings.file.clone().unwrap_or_default().display());
    if let Some(deadline) = engine.saving.shutdown_deadline() {
        page.field("shutdown_in_milliseconds", deadline.since(cx.keys.now).max(0));
    }
    page.field("threads", settings.threads);
    page.field("shards", cx.keys.shard_count());
}

pub(super) fn clients(page: &mut Page, cx: &mut Context<'_>, _: &Survey) {
    cx.session.publish(cx.reply);
    let all = cx.engine.clients.all();
    page.field("connected_clients", all.iter().filter(|client| client.tie() != Some(Tie::Replica)).count());
    page.field("maxclients", cx.keys.settings.maxclients);
    page.field(
        "client_largest_memory",
        all.iter().filter(|it| it.tie().is_none()).map(|it| it.memory()).max().unwrap_or(0),
    );
    page.field("blocked_clients", all.iter().filter(|client| client.is_held_up()).count());
    page.field("tracking_clients", cx.engine.tracking.clients());
    page.field("pubsub_clients", cx.engine.pubsub.clients());
    page.field("watching_clients", all.iter().filter(|client| client.gauges.watches.get() > 0).count());
    page.field("clients_in_timeout_table", all.iter().filter(|client| client.is_blocked_with_timeout()).count());
    page.field("total_blocking_keys", cx.engine.blocking.0.keys.load(Relaxed));
    page.field("total_blocking_keys_on_nokey", cx.engine.blocking.0.keys_minding_removal.load(Relaxed));
}

pub(super) fn memory(page: &mut Page, cx: &mut Context<'_>, survey: &Survey) {
    let footprint = Footprint::new(cx, survey);
    let (accounts, keys, machine) = (footprint.accounts, &*cx.keys, &cx.engine.machine);
    page.size("used_memory", footprint.used as u64);
    page.size("used_memory_rss", footprint.resident as u64);
    page.size("used_memory_peak", accounts.peak as u64);
    page.field("used_memory_peak_perc", format_args!("{:.2}%", footprint.peak_percent()));
    page.field("used_memory_overhead", footprint.overhead());
    page.field("used_memory_startup", accounts.startup);
    page.field("used_memory_dataset", footprint.dataset);
    page.field("used_memory_dataset_perc", format_args!("{:.2}%", footprint.dataset_percent()));
    page.size("total_system_memory", machine.memory);
    scripts(page, &cx.engine.scripts.figures);
    page.field("process_memory_bound", machine.process_bound);
    page.size("maxmemory", keys.settings.maxmemory);
    page.field("maxmemory_policy", keys.settings.maxmemory_policy.name());
    page.field("maxmemory_effective", keys.limits.data);
    page.field("maxmemory_clients_effective", keys.limits.clients);
    page.field("mem_fragmentation_ratio", format_args!("{:.2}", footprint.fragmentation_ratio()));
    page.field("mem_fragmentation_bytes", footprint.fragmentation_bytes());
    page.field("mem_not_counted_for_evict", footprint.used - accounts.data);
    let (backlog, replicas) = accounts.backlog_and_replicas(&keys.settings);
    page.field("mem_replication_backlog", backlog);
    page.field("mem_total_replication_buffers", accounts.replication);
    page.field("mem_clients_slaves", replicas);
    page.field("mem_clients_normal", accounts.clients);
    page.field("mem_snapshot", accounts.snapshot);
    page.field("mem_aof_buffer", accounts.file);
    page.field("mem_diagnostics", accounts.diagnostics);
    page.field("mem_frozen_values", accounts.frozen);
    page.field("mem_shared_values", keys.shared().max(0));
    page.field("mem_sockets", cx.engine.socket_memory());
    page.field("mem_slack", keys.slack().max(0));
    let usage = keys.usage();
    page.field("mem_leases", (usage.brief_leases + usage.long_leases).max(0));
    page.field("leases", survey.total().leases);
    page.field("lazyfree_pending_objects", survey.garbage_keys);
}

fn scripts(page: &mut Page, figures: &Figures) {
    let [script_vm, script_index, function_vm, function_code] = figures.sizes();
    page.size("used_memory_lua", script_vm as u64);
    page.field("used_memory_vm_eval", script_vm);
    page.field("used_memory_scripts_eval", script_index);
    page.field("number_of_cached_scripts", figures.scripts.load(Relaxed));
    page.field("number_of_functions", figures.functions.load(Relaxed));
    page.field("number_of_libraries", figures.libraries.load(Relaxed));
    page.field("used_memory_vm_functions", function_vm);
    page.size("used_memory_vm_total", (script_vm + function_vm) as u64);
    page.field("used_memory_functions", function_code);
    page.size("used_memory_scripts", (script_index + function_code) as u64);
}

pub(super) fn persistence(page: &mut Page, cx: &mut Context<'_>, _: &Survey) {
    cx.engine.loading.fields(cx.keys.now).into_iter().for_each(|(name, value)| page.field(name, value));
    let (history, running) = cx.engine.saving.report();
    let (written, total) = running.as_ref().map_or((0, 0), |save| (save.keys_written.load(Relaxed), save.keys));
    page.field("current_fork_perc", format_args!("{:.2}", 100.0 * written as f64 / total.max(1) as f64));
    page.field("current_save_keys_processed", written);
    page.field("current_save_keys_total", total);
    let (rewrite, running) = (running.clone().filter(|it| it.is_rewrite()), running.filter(|it| !it.is_rewrite()));
    let seconds_into = |save: Option<Arc<Attempt>>| save.map_or(-1, |it| cx.keys.now.since(it.began).max(0) / 1000);
    page.field("rdb_changes_since_last_save", history.unsaved_changes(cx.engine));
    page.field("rdb_bgsave_in_progress", u8::from(running.is_some()));
    page.field("rdb_last_save_time", history.saved_at.seconds());
    page.field("rdb_last_bgsave_status", if history.failures == 0 { "ok" } else { "err" });
    page.field("rdb_last_bgsave_time_sec", history.seconds.unwrap_or(-1));
    page.field("rdb_current_bgsave_time_sec", seconds_into(running));
    page.field("rdb_saves", cx.engine.stats.counters()[Counter::Saves]);
    page.field("rdb_saves_consecutive_failures", history.failures);
    let (file, verdict) = (cx.engine.appending.status(), |is_ok| if is_ok { "ok" } else { "err" });
    page.field("aof_enabled", u8::from(file.phase != Phase::Off));
    // As in Redis, one that is about to begin the file counts as underway.
    let is_imminent = file.phase == Phase::Starting && !file.is_rewriting;
    let is_next = is_imminent && file.failures == 0 && !cx.engine.saving.is_busy();
    page.field("aof_rewrite_in_progress", u8::from(file.is_rewriting || is_next));
    page.field("aof_rewrite_scheduled", u8::from(file.is_scheduled || is_imminent && !is_next));
    page.field("aof_last_rewrite_time_sec", file.seconds.unwrap_or(-1));
    page.field("aof_current_rewrite_time_sec", seconds_into(rewrite));
    page.field("aof_last_bgrewrite_status", verdict(file.failures == 0));
    page.field("aof_rewrites", cx.engine.stats.counters()[Counter::Rewrites]);
    page.field("aof_rewrites_consecutive_failures", file.failures);
    page.field("aof_last_write_status", verdict(file.failure.is_none()));
    if file.phase != Phase::Off {
        page.field("aof_current_size", cx.engine.appending.size.load(Relaxed));
        page.field("aof_base_size", file.base_size);
        page.field("aof_pending_rewrite", u8::from(file.is_scheduled));
        page.field("aof_buffer_length", cx.engine.journal.with(|streams| streams.file.log.len()));
    }
}

pub(super) fn stats(page: &mut Page, cx: &mut Context<'_>, survey: &Survey) {
    cx.keys.report_vitals(cx.meter);
    let (stats, now) = (&cx.engine.stats, cx.keys.now);
    let counters = stats.counters();
    for (name, counter) in [
        ("total_connections_received", Counter::Connections),
        ("total_commands_processed", Counter::Commands),
        ("total_net_input_bytes", Counter::InputBytes),
        ("total_net_output_bytes", Counter::OutputBytes),
        ("rejected_connections", Counter::RejectedConnections),
        ("total_net_repl_input_bytes", Counter::ReplicationInputBytes),
        ("total_net_repl_output_bytes", Counter::ReplicationOutputBytes),
        ("sync_full", Counter::FullSyncs),
        ("sync_partial_ok", Counter::PartialSyncs),
        ("sync_partial_err", Counter::RefusedPartialSyncs),
        ("unexpected_error_replies", Counter::UnexpectedErrors),
        ("expired_subkeys", Counter::ExpiredFields),
        ("expired_keys", Counter::ExpiredKeys),
        ("evicted_keys", Counter::EvictedKeys),
        ("evicted_clients", Counter::EvictedClients),
        ("keyspace_hits", Counter::Hits),
        ("keyspace_misses", Counter::Misses),
        ("total_error_replies", Counter::ErrorReplies),
        ("total_reads_processed", Counter::Reads),
        ("total_writes_processed", Counter::Writes),
        ("client_query_buffer_limit_disconnections", Counter::QueryLimitDisconnections),
        ("client_output_buffer_limit_disconnections", Counter::OutputLimitDisconnections),
        ("refused_writes", Counter::RefusedWrites),
        ("refused_leases", Counter::RefusedLeases),
        ("revoked_leases", Counter::RevokedLeases),
    ] {
        page.field(name, counters[counter]);
    }
    page.field("blessed_keys", survey.total().blessed);
    page.field("instantaneous_ops_per_sec", stats.rate(Counter::Commands, now).round());
    for (name, counter) in [
        ("instantaneous_input_kbps", Counter::InputBytes),
        ("instantaneous_output_kbps", Counter::OutputBytes),
        ("instantaneous_input_repl_kbps", Counter::ReplicationInputBytes),
        ("instantaneous_output_repl_kbps", Counter::ReplicationOutputBytes),
    ] {
        page.field(name, format_args!("{:.2}", stats.rate(counter, now) / 1024.0));
    }
    let (total, current) = cx.engine.accounts.exceeded_millis(now);
    page.field("total_eviction_exceeded_time", total);
    page.field("current_eviction_exceeded_time", current);
    let record = cx.engine.diagnostics.record.lock();
    page.field("incidents", record.incidents.total);
    page.field("queueing_ms", record.incidents.queueing.total_millis);
    drop(record);
    page.field("pubsub_channels", cx.engine.pubsub.count(Topic::Channel));
    page.field("pubsub_patterns", cx.engine.pubsub.count(Topic::Pattern));
    page.field("pubsubshard_channels", cx.engine.pubsub.count(Topic::ShardChannel));
    page.field("tracking_total_keys", cx.engine.tracking.total_keys());
    page.field("tracking_total_items", cx.engine.tracking.total_items());
    page.field("tracking_total_prefixes", cx.engine.tracking.total_prefixes());
    page.field("migrate_cached_sockets", cx.engine.migrations.idle_connections());
    page.field("evicted_scripts", cx.engine.scripts.figures.evicted_scripts.load(Relaxed));
    for (name, reason) in [
        ("auth", Reason::Auth),
        ("cmd", Reason::Command),
        ("key", Reason::Key),
        ("channel", Reason::Channel),
        ("tls_cert", Reason::Certificate),
    ] {
        page.field(format_args!("acl_access_denied_{name}"), cx.engine.acl.log.lock().denials(reason));
    }
}

pub(super) fn replication(page: &mut Page, cx: &mut Context<'_>, _: &Survey) {
    cx.engine
        .replication_fields(&cx.engine.settings(), cx.keys.now)
        .iter()
        .for_each(|(name, value)| page.text(name, value));
}

pub(super) fn hot_keys(page: &mut Page, cx: &mut Context<'_>, _: &Survey) {
    if let Some(session) = &cx.engine.diagnostics.record.lock().hot_keys.tracking {
        page.field("hotkeys-tracking-active", u8::from(session.is_active() && cx.keys.now < session.deadline));
    }
}

pub(super) fn cpu(page: &mut Page, _: &mut Context<'_>, _: &Survey) {
    for (suffix, who) in [("", UsageWho::RUSAGE_SELF), ("_children", UsageWho::RUSAGE_CHILDREN)] {
        let Ok(usage) = getrusage(who) else { continue };
        for (mode, time) in [("sys", usage.system_time()), ("user", usage.user_time())] {
            page.field(
                format_args!("used_cpu_{mode}{suffix}"),
                format_args!("{}.{:06}", time.tv_sec(), time.tv_usec()),
            );
        }
    }
}

pub(super) fn commandstats(page: &mut Page, cx: &mut Context<'_>, _: &Survey) {
    for (command, stats) in TABLE.all.iter().zip(cx.engine.stats.total().commands) {
        let (calls, rejected, failed, micros) = (stats.calls, stats.rejected, stats.failed, stats.nanos / 1000);
        if calls + rejected + failed > 0 {
            let each = stats.nanos as f64 / 1000.0 / calls.max(1) as f64;
            page.field(
                format_args!("cmdstat_{}", command.name),
                format_args!(
                    "calls={calls},usec={micros},usec_per_call={each:.2},rejected_calls={rejected},failed_calls={failed}"
                ),
            );
        }
    }
}

pub(super) fn errorstats(page: &mut Page, cx: &mut Context<'_>, _: &Survey) {
    for (code, count) in cx.engine.stats.total().errors {
        page.field(format_args!("errorstat_{code}"), format_args!("count={count}"));
    }
}

pub(super) fn latencystats(page: &mut Page, cx: &mut Context<'_>, _: &Survey) {
    let percentiles = &cx.keys.settings.latency_tracking_info_percentiles;
    if !cx.keys.settings.latency_tracking || percentiles.is_empty() {
        return;
    }
    for (command, stats) in TABLE.all.iter().zip(cx.engine.stats.total().commands) {
        let Some(latencies) = stats.latencies else { continue };
        let show = |&share: &f64| format!("p{share}={:.3}", latencies.value_at_percentile(share) as f64 / 1000.0);
        let shown: Vec<_> = percentiles.iter().map(show).collect();
        page.field(format_args!("latency_percentiles_usec_{}", command.name), shown.join(","));
    }
}

pub(super) fn cluster(page: &mut Page, _: &mut Context<'_>, _: &Survey) {
    page.field("cluster_enabled", 0);
}

pub(super) fn keyspace(page: &mut Page, cx: &mut Context<'_>, survey: &Survey) {
    for (db, census) in &survey.databases {
        let mean_deadline = census.sum_of_deadlines.checked_div(census.volatile as i128);
        let ttl = mean_deadline.map_or(0, |deadline| (deadline - i128::from(cx.keys.now.0)).max(0));
        page.field(
            format_args!("db{db}"),
            format_args!("keys={},expires={},avg_ttl={ttl}", census.keys, census.volatile),
        );
    }
}
