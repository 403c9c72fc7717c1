//! Stopping, with a last save that holds every write that was ever acknowledged.
//!
//! Writes are paused first. Each worker confirms between two rounds that it has seen the pause, and only then is the
//! snapshot taken. A script that is still running holds the token, which the snapshot waits for.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, OnceLock};

use store::UnixMillis;
use tracing::{info, warn};

use super::{Attempt, Purpose, Saving, State, disk};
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
}

impl Manner {
    pub fn from_flags(has: impl Fn(&str) -> bool) -> Manner {
        Manner { save: if has("nosave") { Some(false) } else { has("save").then_some(true) }, force: has("force") }
    }
}

/// Set if the server goes on running after all.
pub(crate) type Refused = Arc<OnceLock<()>>;

pub(super) struct Stopping {
    force: bool,
    /// By worker.
    has_paused: Vec<bool>,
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

    /// `None` means that there is nothing to save, and the process is ending.
    pub fn shut_down(&self, engine: &Engine, manner: Manner) -> Option<Refused> {
        let (settings, mut state) = (engine.settings(), self.state.lock());
        // A part of the data must not replace the file that holds all of it.
        if engine.loading.is_underway() || !manner.save.unwrap_or(state.stopping.is_some() || !settings.save.is_empty())
        {
            self.abandon(engine, &state);
            engine.host.shut_down();
            return None;
        }
        if state.stopping.is_none() {
            info!("Saving the final RDB snapshot before exiting");
            state.cancel();
        }
        let stopping = state.stopping.get_or_insert_with(|| Stopping {
            force: false,
            has_paused: vec![false; settings.threads],
            attempt: None,
            is_final: false,
            refused: Refused::default(),
        });
        stopping.force |= manner.force;
        self.is_stopping.store(true, Relaxed);
        self.next_look.store(0, Relaxed);
        engine.host.wake_workers();
        Some(stopping.refused.clone())
    }

    /// Returns whether there was a shutdown that could still be called off.
    pub fn abort_shutdown(&self, engine: &Engine) -> bool {
        let mut state = self.state.lock();
        let is_in_time = state.stopping.as_ref().is_some_and(|stopping| !stopping.is_final);
        if is_in_time {
            info!("Shutdown manually aborted");
            state.cancel();
            self.carry_on(engine, &mut state);
        }
        is_in_time
    }

    /// For a process that is about to end. The save's thread may be waiting for a shard, and never get to tidy up.
    fn abandon(&self, engine: &Engine, state: &State) {
        if state.running.is_some() {
            state.cancel();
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

    /// One worker's part, between its rounds. Returns when to come back unless woken.
    pub(super) fn go_on_stopping(&self, state: &mut State, keys: &mut Keyspace) -> UnixMillis {
        let Some(mut stopping) = state.stopping.take() else { return UnixMillis::NEVER };
        keys.refresh_settings();
        stopping.has_paused[keys.worker] = true;
        if stopping.attempt.is_none() && stopping.has_paused.iter().all(|&has| has) {
            stopping.attempt = self.launch(state, keys, Purpose::Shutdown);
        }
        let succeeded = stopping.attempt.as_ref().and_then(|attempt| attempt.succeeded.get().copied());
        let is_final = succeeded.is_some_and(|succeeded| succeeded || stopping.force);
        let alarm = if stopping.attempt.is_none() { keys.now.plus(1) } else { UnixMillis::NEVER };
        state.stopping = Some(Stopping { is_final, ..stopping });
        if is_final {
            keys.engine.host.shut_down();
        } else if succeeded.is_some() {
            warn!("Error trying to save the DB, can't exit. SHUTDOWN NOSAVE stops the server without saving");
            self.carry_on(keys.engine, state);
        }
        alarm
    }
}

impl State {
    fn cancel(&self) {
        self.running.iter().for_each(|attempt| attempt.is_cancelled.store(true, Relaxed));
    }
}
