//! Stopping, with a last save that holds every write that was ever acknowledged.
//!
//! Writes are paused first. Each worker confirms between two rounds that it has seen the pause, and only then is the
//! snapshot taken, once replicas have caught up. A script that is still running holds the token, which the snapshot waits for.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, OnceLock};

use store::UnixMillis;
use tracing::{info, warn};

use super::{Attempt, Purpose, Saving, State, disk};
use crate::appending::Phase;
use crate::engine::Engine;
use crate::keyspace::Keyspace;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Signal {
    Interrupt,
    Terminate,
}

#[derive(Clone, Copy)]
pub(crate) struct Manner {
    /// `None` saves if there are save points.
    save: Option<bool>,
    /// Stops even if the save fails.
    force: bool,
    /// Does not wait for replicas.
    now: bool,
}

impl Manner {
    pub fn from_flags(has: impl Fn(&str) -> bool) -> Manner {
        Manner {
            save: if has("nosave") { Some(false) } else { has("save").then_some(true) },
            force: has("force"),
            now: has("now"),
        }
    }
}

/// Set if the server goes on running after all.
pub(crate) type Refused = Arc<OnceLock<()>>;

pub(super) struct Stopping {
    force: bool,
    saves: bool,
    /// The version of the settings from which workers have seen the pause.
    paused_from: u64,
    /// What replicas are waited for to acknowledge, once writes have paused, and until when.
    offset: Option<u64>,
    deadline: UnixMillis,
    attempt: Option<Arc<Attempt>>,
    is_final: bool,
    refused: Refused,
}

impl Engine {
    /// Stops as `shutdown-on-sigint` or `shutdown-on-sigterm` says. False means that this is a second interrupt, after
    /// which the process should end at once.
    pub fn take_signal(&self, signal: Signal) -> bool {
        let was_interrupted = signal == Signal::Interrupt && self.saving.is_interrupted.swap(true, Relaxed);
        if was_interrupted && self.saving.is_stopping() {
            self.saving.abandon(self, &self.saving.state.lock());
            return false;
        }
        let settings = self.settings();
        let (name, flags) = match signal {
            Signal::Interrupt => ("SIGINT", &settings.shutdown_on_sigint),
            Signal::Terminate => ("SIGTERM", &settings.shutdown_on_sigterm),
        };
        info!("Received {name}, scheduling shutdown");
        self.saving.shut_down(self, Manner::from_flags(|flag| flags.split(' ').any(|word| word == flag)));
        true
    }
}

impl Saving {
    #[inline]
    pub fn is_stopping(&self) -> bool {
        self.is_stopping.load(Relaxed)
    }

    /// Until when a shutdown that is underway waits for replicas.
    pub fn shutdown_deadline(&self) -> Option<UnixMillis> {
        self.state.lock().stopping.as_ref().map(|stopping| stopping.deadline)
    }

    /// `None` means that there is nothing to save, and the process is ending.
    pub fn shut_down(&self, engine: &Engine, manner: Manner) -> Option<Refused> {
        let (settings, mut state) = (engine.settings(), self.state.lock());
        let is_saving = state.stopping.as_ref().map(|stopping| stopping.saves);
        let saves = manner.save.or(is_saving).unwrap_or(!settings.save.is_empty());
        let is_followed = engine.replication.has_replicas() || settings.appendonly;
        // A part of the data must not replace the file that holds all of it. A script that is busy would never pause.
        if engine.loading.is_underway() || !saves && (!is_followed || engine.scripts.watchdog.0.is_busy()) {
            self.abandon(engine, &state);
            engine.host.shut_down();
            return None;
        }
        self.is_stopping.store(true, Relaxed);
        let deadline = engine.host.now().plus(if manner.now { 0 } else { i64::from(settings.shutdown_timeout) * 1000 });
        let stopping = state.stopping.get_or_insert_with(|| Stopping {
            force: false,
            saves,
            paused_from: engine.announce_change(),
            offset: None,
            deadline,
            attempt: None,
            is_final: false,
            refused: Refused::default(),
        });
        (stopping.force, stopping.saves) = (stopping.force | manner.force, saves);
        stopping.deadline = stopping.deadline.min(deadline);
        engine.prompt_saving();
        Some(stopping.refused.clone())
    }

    /// Returns whether there was a shutdown that could still be called off.
    pub fn abort_shutdown(&self, engine: &Engine) -> bool {
        let mut state = self.state.lock();
        let is_in_time = state.stopping.as_ref().is_some_and(|stopping| !stopping.is_final);
        if is_in_time {
            info!("Shutdown manually aborted");
            state.cancel_if(|purpose| purpose == Purpose::Shutdown);
            self.carry_on(engine, &mut state);
        }
        is_in_time
    }

    /// For a process that is about to end. The save's thread may be waiting for a shard, and never get to tidy up.
    fn abandon(&self, engine: &Engine, state: &State) {
        if state.running.is_some() {
            state.cancel_if(|_| true);
            disk::remove_temporary(&engine.settings());
        }
    }

    fn carry_on(&self, engine: &Engine, state: &mut State) {
        if let Some(stopping) = state.stopping.take() {
            stopping.refused.get_or_init(|| ());
        }
        self.is_stopping.store(false, Relaxed);
        self.is_interrupted.store(false, Relaxed);
        engine.host.wake_workers();
    }

    /// Takes the next step, between a worker's rounds. Returns when to come back unless prompted.
    pub(super) fn go_on_stopping(&self, state: &mut State, keys: &mut Keyspace) -> UnixMillis {
        let Some(mut stopping) = state.stopping.take() else { return UnixMillis::NEVER };
        let (engine, is_ready) = (keys.engine, stopping.attempt.is_some() || stopping.is_ready(keys));
        let is_file_incomplete = engine.appending.status().phase == Phase::Starting && !engine.replication.is_replica();
        if is_ready && is_file_incomplete && !stopping.force {
            warn!("Writing initial AOF, can't exit. SHUTDOWN FORCE stops the server without it");
            state.stopping = Some(stopping);
            self.carry_on(engine, state);
            return keys.now;
        }
        if is_ready && stopping.saves && stopping.attempt.is_none() {
            state.cancel_if(|_| true);
            stopping.attempt = self.launch(state, keys, Purpose::Shutdown);
            stopping.attempt.as_ref().inspect(|_| info!("Saving the final RDB snapshot before exiting"));
        }
        let succeeded = stopping.attempt.as_ref().and_then(|attempt| attempt.succeeded.get().copied());
        let is_final = is_ready && !stopping.saves || succeeded.is_some_and(|succeeded| succeeded || stopping.force);
        let alarm = if stopping.attempt.is_none() { keys.now.plus(1) } else { UnixMillis::NEVER };
        state.stopping = Some(Stopping { is_final, ..stopping });
        if is_final {
            self.abandon(engine, state);
            engine.host.shut_down();
        } else if succeeded.is_some() {
            warn!("Error trying to save the DB, can't exit. SHUTDOWN NOSAVE stops the server without saving");
            self.carry_on(engine, state);
        }
        alarm
    }
}

impl Stopping {
    /// Whether writes have paused, and replicas have them all or have had their time.
    fn is_ready(&mut self, keys: &Keyspace) -> bool {
        let engine = keys.engine;
        if !engine.has_settled(self.paused_from) {
            // A script that does not end keeps everybody else from writing.
            return !self.saves && (engine.scripts.watchdog.0.is_busy() || keys.now > self.deadline.plus(1000));
        }
        let is_first = self.offset.is_none();
        let lagging = engine.count_lagging(*self.offset.get_or_insert_with(|| engine.applied_offset()));
        if is_first && lagging > 0 {
            info!("Waiting for replicas before shutting down");
            engine.ask_for_acks();
        }
        if lagging > 0 && keys.now >= self.deadline {
            warn!("{lagging} replicas have not acknowledged the last writes");
            self.offset = Some(0);
        }
        lagging == 0
    }
}
