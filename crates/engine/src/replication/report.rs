//! What `INFO replication` and `ROLE` say.

use std::sync::atomic::Ordering::Relaxed;

use config::Settings;
use resp::Reply;
use store::UnixMillis;

use super::downstream::Stage;
use super::failover::Failover;
use super::{LinkPhase, Upstream};
use crate::engine::Engine;

type Fields = Vec<(String, String)>;

fn add(fields: &mut Fields, name: &str, value: impl ToString) {
    fields.push((name.into(), value.to_string()));
}

impl Engine {
    pub(crate) fn replication_fields(&self, settings: &Settings, now: UnixMillis) -> Fields {
        let (state, mut all) = (self.replication.state.lock(), Fields::new());
        let (fields, (start, end)) =
            (&mut all, self.journal.with(|it| (it.replicas.log.start(), it.replicas.log.end())));
        add(fields, "role", if state.upstream.is_some() { "slave" } else { "master" });
        if let Some(upstream) = &state.upstream {
            self.describe_link(fields, upstream, settings, now);
        }
        add(fields, "connected_slaves", state.replicas.len());
        state.good_replicas(settings, now).inspect(|good| add(fields, "min_slaves_good_slaves", good));
        for (number, replica) in state.replicas.iter().enumerate() {
            let (progress, host, port) = (replica.progress.lock(), replica.host(), replica.introduction.port);
            let (stage, lag) = match progress.stage {
                Stage::Waiting | Stage::Receiving(_, None | Some(0)) => ("wait_bgsave", 0),
                Stage::Receiving(..) => ("send_bulk", 0),
                Stage::Loading | Stage::Online => ("online", now.since(progress.heard_at).max(0) / 1000),
            };
            let (host, offset) = (host.replace([',', '='], " "), progress.acked);
            add(
                fields,
                &format!("slave{number}"),
                format!("ip={host},port={port},state={stage},offset={offset},lag={lag}"),
            );
        }
        let failover = match state.failover {
            None => "no-failover",
            Some(Failover::Waiting(_)) => "waiting-for-sync",
            Some(Failover::Handing) => "failover-in-progress",
        };
        add(fields, "master_failover_state", failover);
        add(fields, "master_replid", &state.id);
        add(fields, "master_replid2", state.former.as_ref().map_or_else(|| "0".repeat(40), |(id, _)| id.clone()));
        add(
            fields,
            "master_repl_offset",
            if state.upstream.is_some() { self.replication.applied.load(Relaxed) } else { end },
        );
        add(fields, "second_repl_offset", state.former.as_ref().map_or(-1, |(_, offset)| *offset as i64 + 1));
        add(fields, "repl_backlog_active", u8::from(state.has_history));
        add(fields, "repl_backlog_size", settings.repl_backlog_size);
        add(fields, "repl_backlog_first_byte_offset", if state.has_history { start + 1 } else { 0 });
        add(fields, "repl_backlog_histlen", end - start);
        all
    }

    fn describe_link(&self, fields: &mut Fields, upstream: &Upstream, settings: &Settings, now: UnixMillis) {
        let (is_up, seconds_since) = (upstream.phase == LinkPhase::Up, |then| now.since(then).max(0) / 1000);
        add(fields, "master_host", &upstream.address.host);
        add(fields, "master_port", upstream.address.port);
        add(fields, "master_link_status", if is_up { "up" } else { "down" });
        add(fields, "master_last_io_seconds_ago", if is_up { seconds_since(upstream.heard_at) } else { -1 });
        add(fields, "master_sync_in_progress", u8::from(upstream.phase == LinkPhase::Sync));
        let applied = self.replication.applied.load(Relaxed);
        add(fields, "slave_read_repl_offset", self.replication.received.load(Relaxed).max(applied));
        add(fields, "slave_repl_offset", applied);
        if upstream.phase == LinkPhase::Sync {
            add(fields, "master_sync_read_bytes", upstream.received);
            if let Some(expected) = upstream.expected {
                add(fields, "master_sync_total_bytes", expected);
                add(fields, "master_sync_left_bytes", expected - upstream.received);
                add(fields, "master_sync_perc", format!("{:.2}", 100.0 * upstream.received as f64 / expected as f64));
            }
            add(fields, "master_sync_last_io_seconds_ago", seconds_since(upstream.heard_at));
        }
        if !is_up {
            add(fields, "master_link_down_since_seconds", upstream.down_since.map_or(-1, seconds_since));
        }
        add(fields, "slave_priority", settings.replica_priority);
        add(fields, "slave_read_only", u8::from(settings.replica_read_only));
        add(fields, "replica_announced", u8::from(settings.replica_announced));
    }

    pub(crate) fn reply_role(&self, reply: &mut Reply) {
        let state = self.replication.state.lock();
        if let Some(upstream) = &state.upstream {
            reply.array(5);
            [b"slave", upstream.address.host.as_bytes()].iter().for_each(|word| reply.bulk(word));
            reply.count(upstream.address.port.into());
            reply.bulk(match upstream.phase {
                LinkPhase::Down => b"connect",
                LinkPhase::Connecting => b"connecting",
                LinkPhase::Handshake => b"handshake",
                LinkPhase::Sync => b"sync",
                LinkPhase::Up => b"connected",
            });
            return reply.integer(if state.is_linked() { self.applied_offset() as i64 } else { -1 });
        }
        let online = state.replicas.iter().filter_map(|replica| {
            let progress = replica.progress.lock();
            let words = [replica.host().into(), replica.introduction.port.to_string(), progress.acked.to_string()];
            matches!(progress.stage, Stage::Loading | Stage::Online).then_some(words)
        });
        let online: Vec<_> = online.collect();
        reply.array(3);
        reply.bulk(b"master");
        reply.integer(self.applied_offset() as i64);
        reply.array(online.len());
        for words in online {
            reply.array(words.len());
            words.iter().for_each(|word| reply.bulk(word.as_bytes()));
        }
    }
}
