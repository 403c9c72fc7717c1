//! A primary's duties between rounds: rousing replicas, trimming the log, and whatever falls due with time.

use std::mem;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use config::{OutputLimit, Settings};
use store::UnixMillis;
use tracing::info;

use super::downstream::{Progress, Stage};
use super::{Replica, State};
use crate::client::{Client, Excess, is_past};
use crate::engine::Engine;
use crate::executor::Executor;
use crate::memory::Limits;

const TICK_MILLIS: i64 = 100;
const PING: &[u8] = b"*1\r\n$4\r\nPING\r\n";
const GETACK: &[u8] = b"*3\r\n$8\r\nREPLCONF\r\n$6\r\nGETACK\r\n$1\r\n*\r\n";

fn backlog_size(settings: &Settings, limits: &Limits) -> u64 {
    settings.repl_backlog_size.min(limits.spare as u64 / 2)
}

impl Progress {
    pub fn is_online(&self) -> bool {
        matches!(self.stage, Stage::Online)
    }

    /// What is kept for it, with the log ending at `end`.
    pub fn owed(&self, end: u64) -> u64 {
        let of_snapshot =
            if let Stage::Receiving(transfer, given) = &self.stage { transfer.len() - given.unwrap_or(0) } else { 0 };
        of_snapshot + self.offset.map_or(0, |offset| end.saturating_sub(offset))
    }
}

impl State {
    /// How many count towards `min-replicas-to-write`, if that is set.
    pub(super) fn good_replicas(&self, settings: &Settings, now: UnixMillis) -> Option<usize> {
        let is_good = |progress: &Progress| {
            progress.is_online() && now.since(progress.heard_at) / 1000 <= settings.min_replicas_max_lag.into()
        };
        let is_set = settings.min_replicas_to_write > 0 && settings.min_replicas_max_lag > 0;
        is_set.then(|| self.replicas.iter().filter(|replica| is_good(&replica.progress.lock())).count())
    }

    /// Closes the replicas for which too much is kept, and forgets what nobody needs.
    fn trim(&mut self, engine: &Engine, settings: &Settings, limits: &Limits, now: UnixMillis) {
        let (end, backlog) = (engine.journal.with(|it| it.replicas.log.end()), backlog_size(settings, limits));
        // What is in the backlog costs nothing more.
        let asked = settings.client_output_buffer_limit.replica;
        let raised = |bytes: u64| if bytes == 0 { 0 } else { bytes.max(backlog + 1) };
        let hard = Some(raised(asked.hard)).filter(|&hard| hard > 0).unwrap_or(u64::MAX).min(limits.spare as u64);
        let (limit, mut needed) =
            (OutputLimit { hard, soft: raised(asked.soft), ..asked }, end.saturating_sub(backlog));
        self.replicas.retain(|replica| {
            let mut progress = replica.progress.lock();
            let owed = progress.owed(end) as usize;
            replica.client.gauges.owed.set(owed);
            if is_past(limit, owed, &mut progress.over_soft_limit, now) {
                engine.expel(&replica.client, Excess::Output);
            }
            let stays = !replica.client.killed.load(Relaxed);
            needed = needed.min(progress.offset.filter(|_| stays).unwrap_or(u64::MAX));
            stays
        });
        engine.journal.with(|streams| streams.replicas.log.forget(needed));
    }

    fn rouse(&self, mut poke: impl FnMut(&Client)) {
        self.replicas.iter().filter(|replica| replica.is_idle.swap(false, Relaxed)).for_each(|it| poke(&it.client));
    }

    /// Adds a command that changes nothing to a primary's stream. Returns where that now ends.
    fn say(&self, engine: &Engine, command: &[u8]) -> u64 {
        let end = engine.journal.with(|streams| {
            streams.replicas.log.append(if streams.replicas.is_open && self.upstream.is_none() {
                command
            } else {
                b""
            });
            streams.replicas.log.end()
        });
        self.rouse(|client| engine.poke(client));
        end
    }

    fn tick(&mut self, engine: &Engine, settings: &Settings, is_new_second: bool, now: UnixMillis) {
        for replica in &self.replicas {
            let mut progress = replica.progress.lock();
            let is_exempt = progress.is_online() && !replica.is_modern;
            if !is_exempt && now.since(progress.heard_at) > i64::from(settings.repl_timeout) * 1000 + 1000 {
                replica.client.warn_of_closing("the replica has been silent for too long (repl-timeout)");
                engine.kill(&replica.client);
            } else if is_new_second && !progress.is_online() {
                progress.owes_newline = true;
                engine.poke(&replica.client);
            }
        }
        if !self.replicas.is_empty() || self.upstream.is_some() {
            self.needed_at = now;
        }
        // A successor has to catch up with an offset that stands still.
        let is_ping_due = now.since(self.pinged_at).abs() >= i64::from(settings.repl_ping_replica_period) * 1000;
        if is_ping_due && !self.replicas.is_empty() && self.failover.is_none() {
            self.pinged_at = now;
            self.say(engine, PING);
        }
        let lifetime = settings.repl_backlog_ttl;
        if self.has_history && lifetime > 0 && now.since(self.needed_at).max(0) as u64 / 1000 >= lifetime {
            info!("The backlog has been freed, after {lifetime} seconds without replicas");
            self.reset(engine, None);
        }
    }
}

impl Engine {
    /// Has the next worker that ends a round look at the replicas.
    pub(crate) fn prompt_replication(&self) {
        self.replication.next_tick.store(0, Relaxed);
    }

    /// Follows a change of the settings.
    pub(crate) fn count_good_replicas(&self, settings: &Settings) {
        let good = self.replication.state.lock().good_replicas(settings, self.host.now());
        let lacks = good.is_some_and(|good| good < settings.min_replicas_to_write as usize);
        self.replication.lacks_replicas.store(lacks, Relaxed);
    }

    pub(super) fn enforce_replica_limits(&self) {
        let settings = self.settings();
        self.replication.change(|state| state.trim(self, &settings, &Limits::new(&settings, self), self.host.now()));
    }

    /// Asks the replicas for their offsets, unless nothing has happened since they were last asked.
    pub(crate) fn ask_for_acks(&self) {
        let mut state = self.replication.state.lock();
        let end = self.journal.with(|streams| streams.replicas.log.end());
        if !state.replicas.is_empty() && state.failover.is_none() && state.asked_at != Some(end) {
            state.asked_at = Some(state.say(self, GETACK));
        }
    }

    /// How many replicas have acknowledged an offset: as run, or else as `synced`.
    pub(crate) fn count_acks(&self, offset: u64, synced: bool) -> usize {
        let has_acked =
            |progress: &Progress| if synced { progress.synced } else { Some(progress.acked) } >= Some(offset);
        let counts =
            |replica: &Replica| Some(replica.progress.lock()).is_some_and(|it| it.is_online() && has_acked(&it));
        self.replication.state.lock().replicas.iter().filter(|replica| counts(replica)).count()
    }

    /// How many replicas that follow the stream have yet to acknowledge an offset.
    pub(crate) fn count_lagging(&self, offset: u64) -> usize {
        let lags = |it: &Progress| matches!(it.stage, Stage::Online | Stage::Loading) && it.acked < offset;
        self.replication.state.lock().replicas.iter().filter(|it| it.is_modern && lags(&it.progress.lock())).count()
    }
}

impl Executor {
    /// Returns how long the worker may sleep.
    #[inline]
    pub(crate) fn tend_replication(&mut self) -> Duration {
        let replication = &self.engine.replication;
        if replication.has_history.load(Relaxed) || replication.has_replicas() {
            self.tend_replicas()
        } else {
            Duration::MAX
        }
    }

    #[inline(never)]
    fn tend_replicas(&mut self) -> Duration {
        let (engine, keys) = (self.engine, &mut self.keys);
        let (replication, now) = (&engine.replication, keys.now);
        let due = replication.next_tick.load(Relaxed);
        let is_due = !(1..=2 * TICK_MILLIS).contains(&(due - now.0))
            && replication.next_tick.compare_exchange(due, now.0 + TICK_MILLIS, Relaxed, Relaxed).is_ok();
        if mem::take(&mut keys.books.quill.has_news) || is_due {
            let (settings, limits) = (keys.settings.clone(), keys.limits);
            replication.change(|state| {
                if is_due {
                    state.tick(engine, &settings, due > 0 && (due - TICK_MILLIS) / 1000 != now.seconds(), now);
                }
                state.trim(engine, &settings, &limits, now);
                state.rouse(|client| keys.rouse(client));
            });
        }
        if is_due {
            engine.count_good_replicas(&engine.settings());
        }
        match keys.worker {
            0 if replication.has_replicas() => Duration::from_millis(TICK_MILLIS as u64),
            0 => Duration::from_secs(1),
            _ => Duration::MAX,
        }
    }
}
