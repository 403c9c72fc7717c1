//! Writing snapshots, for the dump, the append-only file and replicas: when a save begins, and what is remembered of it.
//!
//! There is one save at a time, on a thread of its own. A command that waits for it is a job, so nobody else does.

mod contents;
mod destination;
mod disk;
mod shutdown;
#[cfg(test)]
mod tests;

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicI64, AtomicU8, AtomicUsize};
use std::sync::{Arc, OnceLock};
use std::time::Duration;
use std::{io, thread};

use config::{SavePoint, Settings};
use parking_lot::Mutex;
use store::UnixMillis;
use tracing::{info, warn};

use self::destination::Destination;
pub(crate) use self::disk::{failure, rename_synced, replace_small, sync_parent};
pub use self::shutdown::Signal;
use self::shutdown::Stopping;
pub(crate) use self::shutdown::{Manner, Refused};
use crate::engine::Engine;
use crate::executor::Executor;
use crate::keyspace::Keyspace;
use crate::stats::Counter;

/// How often a worker that is awake anyway compares the changes with the save points.
const LOOK_MILLIS: i64 = 100;
/// How long save points wait after the start of a save that failed, as in Redis.
const RETRY_MILLIS: i64 = 5000;

/// Writes are refused while both hold: the last background save failed, and the settings ask for that.
const FAILED: u8 = 1;
const STRICT: u8 = 2;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Purpose {
    Background,
    /// A connection waits for it.
    Awaited,
    Shutdown,
    Rewrite,
    /// For replicas.
    Sync,
}

/// One save, from its instant to its end.
pub(crate) struct Attempt {
    purpose: Purpose,
    pub began: UnixMillis,
    /// The count of changes at its instant.
    changes: u64,
    pub keys: usize,
    pub keys_written: AtomicUsize,
    is_cancelled: AtomicBool,
    /// Set at its end.
    pub succeeded: OnceLock<bool>,
}

impl Attempt {
    pub fn is_rewrite(&self) -> bool {
        self.purpose == Purpose::Rewrite
    }

    /// Whether a restart, a copy or a replica is likely to be waiting for the file.
    fn is_awaited(&self) -> bool {
        !matches!(self.purpose, Purpose::Background | Purpose::Rewrite)
    }

    fn is_cancelled(&self) -> bool {
        self.is_cancelled.load(Relaxed)
    }

    #[inline]
    fn check_wanted(&self) -> io::Result<()> {
        if self.is_cancelled() { Err(io::Error::other("it was cancelled")) } else { Ok(()) }
    }
}

#[derive(Clone, Copy)]
pub(crate) struct History {
    /// When a save last succeeded, or else the server started.
    pub saved_at: UnixMillis,
    saved_changes: u64,
    /// When the last background save began, and the seconds that it took.
    tried_at: UnixMillis,
    pub seconds: Option<i64>,
    /// Background saves that have failed since the last success.
    pub failures: u64,
}

impl History {
    pub fn unsaved_changes(&self, engine: &Engine) -> u64 {
        engine.stats.counters()[Counter::Changes].saturating_sub(self.saved_changes)
    }

    fn record(&mut self, attempt: &Attempt, outcome: &io::Result<u64>, now: UnixMillis) {
        let (millis, is_background) =
            (now.since(attempt.began).max(0), matches!(attempt.purpose, Purpose::Background | Purpose::Sync));
        match outcome {
            Ok(bytes) => {
                info!("DB saved on disk: {} keys, {bytes} bytes, {millis} ms", attempt.keys_written.load(Relaxed));
                (self.saved_at, self.saved_changes, self.failures) = (now, attempt.changes, 0);
            }
            Err(_) if attempt.is_cancelled() => info!("The save was cancelled"),
            Err(cause) => {
                warn!("Cannot save the DB: {cause}");
                self.failures += u64::from(is_background);
            }
        }
        if is_background {
            (self.tried_at, self.seconds) = (attempt.began, Some(millis / 1000));
            if outcome.is_ok() {
                info!("Background saving terminated with success");
            }
        }
    }

    /// The point that comes first of those that have enough changes, and its time.
    fn next_point(&self, points: &[SavePoint], changes: u64) -> Option<(SavePoint, UnixMillis)> {
        let point = points.iter().filter(|point| changes >= point.changes).min_by_key(|point| point.seconds)?;
        let due = UnixMillis(self.saved_at.0.saturating_add(point.seconds.saturating_mul(1000)));
        Some((*point, if self.failures > 0 { due.max(self.tried_at.plus(RETRY_MILLIS)) } else { due }))
    }
}

struct State {
    running: Option<Arc<Attempt>>,
    /// A background save is to begin as soon as it can.
    is_scheduled: bool,
    stopping: Option<Stopping>,
    history: History,
}

pub(crate) struct Saving {
    state: Mutex<State>,
    health: AtomicU8,
    /// Writers are held back for the last save.
    is_stopping: AtomicBool,
    /// A SIGINT has come since the server last went on running.
    is_interrupted: AtomicBool,
    /// When a worker that is awake looks at the state, and when one must wake to. They are written under its lock.
    next_look: AtomicI64,
    alarm: AtomicI64,
    /// Something has happened that calls for a look at once.
    is_prompted: AtomicBool,
}

/// Why a save has not begun.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Obstacle {
    BackgroundSave,
    Rewrite,
    /// Anything else, which is worth waiting for.
    Passing,
}

impl Saving {
    pub fn new(started: UnixMillis, settings: &Settings) -> Saving {
        let history = History { saved_at: started, saved_changes: 0, tried_at: started, seconds: None, failures: 0 };
        let saving = Saving {
            state: Mutex::new(State { running: None, is_scheduled: false, stopping: None, history }),
            health: AtomicU8::new(0),
            is_stopping: AtomicBool::new(false),
            is_interrupted: AtomicBool::new(false),
            next_look: AtomicI64::new(0),
            alarm: UnixMillis::NEVER.0.into(),
            is_prompted: AtomicBool::new(false),
        };
        saving.follow(settings);
        saving
    }

    pub fn follow(&self, settings: &Settings) {
        self.set_health(STRICT, settings.stop_writes_on_bgsave_error && !settings.save.is_empty());
    }

    fn set_health(&self, bit: u8, is_set: bool) {
        _ = if is_set { self.health.fetch_or(bit, Relaxed) } else { self.health.fetch_and(!bit, Relaxed) };
    }

    #[inline(always)]
    pub fn refuses_writes(&self) -> bool {
        self.health.load(Relaxed) == FAILED | STRICT
    }

    /// What is past, and the save that is underway.
    pub fn report(&self) -> (History, Option<Arc<Attempt>>) {
        let state = self.state.lock();
        (state.history, state.running.clone().filter(|attempt| !attempt.is_cancelled()))
    }

    /// Has a background save begin once the present command or transaction is over.
    pub fn schedule(&self) {
        let mut state = self.state.lock();
        state.is_scheduled = true;
        self.next_look.store(0, Relaxed);
    }

    pub fn is_busy(&self) -> bool {
        self.state.lock().running.is_some()
    }

    /// It leaves the old file, and counts as no failure.
    pub fn cancel_background_save(&self) {
        self.state.lock().cancel_if(|purpose| purpose == Purpose::Background);
    }

    pub fn cancel_rewrite(&self) {
        self.state.lock().cancel_if(|purpose| purpose == Purpose::Rewrite);
    }

    pub fn cancel_any(&self) {
        self.state.lock().cancel_if(|_| true);
    }

    /// Saves the data as it is now. No shard may be locked.
    pub fn begin(&self, keys: &mut Keyspace, purpose: Purpose) -> Result<Arc<Attempt>, Obstacle> {
        let mut state = self.state.lock();
        match state.running.as_ref().filter(|attempt| !attempt.is_cancelled()).map(|attempt| attempt.purpose) {
            Some(Purpose::Background | Purpose::Sync) => Err(Obstacle::BackgroundSave),
            Some(Purpose::Rewrite) => Err(Obstacle::Rewrite),
            _ if state.stopping.is_some() => Err(Obstacle::Passing),
            _ => self.launch(&mut state, keys, purpose).ok_or(Obstacle::Passing),
        }
    }

    fn launch(&self, state: &mut State, keys: &mut Keyspace, purpose: Purpose) -> Option<Arc<Attempt>> {
        let engine = keys.engine;
        if state.running.is_some() || engine.loading.is_underway() {
            return None;
        }
        // Counted first, so that a change is never taken to be saved when it is not.
        let changes = engine.stats.counters()[Counter::Changes] + keys.books.counters[Counter::Changes];
        // Whoever goes on from the snapshot is told of each key's end, which may yet be put off.
        let keeps_dead = matches!(purpose, Purpose::Rewrite | Purpose::Sync) || engine.replication.is_replica();
        let (snapshot, destination) =
            keys.begin_snapshot(keeps_dead, |keys| Destination::choose(keys, purpose, keeps_dead))?;
        let attempt = Arc::new(Attempt {
            purpose,
            began: snapshot.instant,
            changes,
            keys: snapshot.databases.iter().map(|(_, census)| census.keys).sum(),
            keys_written: AtomicUsize::new(0),
            is_cancelled: AtomicBool::new(false),
            succeeded: OnceLock::new(),
        });
        state.running = Some(attempt.clone());
        if destination.is_dump() {
            state.is_scheduled = false;
            keys.books.counters[Counter::Saves] += 1;
        }
        keys.books.counters[Counter::Rewrites] += u64::from(attempt.is_rewrite());
        match purpose {
            Purpose::Background => info!("Background saving started"),
            Purpose::Rewrite => info!("Background append only file rewriting started"),
            _ => {}
        }
        let (settings, shared, goal) = (keys.settings.clone(), attempt.clone(), destination.clone());
        let spawned = thread::Builder::new().name("save".into()).spawn(move || {
            goal.write(engine, &settings, &shared, snapshot, |outcome| {
                engine.saving.conclude(engine, &mut engine.saving.state.lock(), &shared, &goal, outcome);
            });
        });
        if let Err(cause) = spawned {
            self.conclude(engine, state, &attempt, &destination, Err(cause));
        }
        Some(attempt)
    }

    /// `outcome` has the size of the file.
    fn conclude(
        &self,
        engine: &Engine,
        state: &mut State,
        attempt: &Attempt,
        destination: &Destination,
        outcome: io::Result<u64>,
    ) {
        destination.conclude(engine, attempt, &outcome);
        if destination.is_dump() {
            state.history.record(attempt, &outcome, engine.host.now());
            self.set_health(FAILED, state.history.failures > 0);
        }
        state.running = None;
        attempt.succeeded.get_or_init(|| outcome.is_ok());
        engine.prompt_saving();
    }

    /// Begins the save that has been due for longest, if any is. Returns when one may be, given no more changes.
    fn begin_if_due(&self, state: &mut State, keys: &mut Keyspace) -> UnixMillis {
        let (engine, settings) = (keys.engine, &keys.settings);
        if state.running.is_some() || engine.loading.is_underway() {
            return UnixMillis::NEVER;
        }
        let point = state.history.next_point(&settings.save, state.history.unsaved_changes(engine));
        if let Some((point, _)) = point.filter(|(_, due)| *due <= keys.now && !state.is_scheduled) {
            info!("{} changes in {} seconds. Saving...", point.changes, point.seconds);
            state.is_scheduled = true;
        }
        let save = point.map_or(UnixMillis::NEVER, |(_, due)| due).min(if state.is_scheduled {
            keys.now
        } else {
            UnixMillis::NEVER
        });
        let dues = [
            (save, Purpose::Background),
            // One that is due with every change must not keep the others from their turns.
            (engine.next_rewrite(settings).max(keys.now), Purpose::Rewrite),
            (engine.next_transfer(settings), Purpose::Sync),
        ];
        match dues.into_iter().min_by_key(|(due, _)| *due).expect("there are three") {
            (due, _) if due > keys.now => due,
            (_, purpose) => self.launch(state, keys, purpose).map_or(keys.now.plus(1), |_| UnixMillis::NEVER),
        }
    }

    #[cold]
    fn look(&self, keys: &mut Keyspace) {
        let mut state = self.state.lock();
        let alarm = match state.stopping {
            Some(_) => self.go_on_stopping(&mut state, keys),
            None => self.begin_if_due(&mut state, keys),
        };
        let next_look = alarm.min(keys.now.plus(LOOK_MILLIS)).0;
        self.alarm.store(alarm.0, Relaxed);
        self.next_look.store(next_look, Relaxed);
    }
}

impl State {
    fn cancel_if(&self, is_chosen: impl Fn(Purpose) -> bool) {
        self.running.iter().filter(|it| is_chosen(it.purpose)).for_each(|it| it.is_cancelled.store(true, Relaxed));
    }
}

impl Engine {
    /// Has a worker see whether a save is due.
    pub(crate) fn prompt_saving(&self) {
        self.saving.is_prompted.store(true, Release);
        self.host.wake_workers();
    }
}

impl Executor {
    /// Returns how long the worker may sleep. One that has made changes stays awake long enough to look at them.
    #[inline]
    pub(crate) fn tend_saving(&mut self) -> Duration {
        let (saving, now) = (&self.engine.saving, self.keys.now.0);
        // A look that is far ahead means that the clock was set back.
        let is_prompted = saving.is_prompted.load(Relaxed) && saving.is_prompted.swap(false, Acquire);
        if is_prompted || !(1..=2 * LOOK_MILLIS).contains(&(saving.next_look.load(Relaxed) - now)) {
            saving.look(&mut self.keys);
        }
        Duration::from_millis(saving.alarm.load(Relaxed).saturating_sub(now).max(1) as u64)
    }
}
