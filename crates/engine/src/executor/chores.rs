//! Background work, in slices between rounds of turns.
//!
//! It is looked for at each tenth of a second, on the same beat in all workers, so that they share one sweep. A worker
//! that has had nothing to do for a while sleeps until the next deadline.

use std::mem;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use slab::Slab;
use store::UnixMillis;

use super::{Executor, SLICE};
use crate::client::{Connection, Pause};
use crate::context::Step;

const BEAT_MILLIS: i64 = 100;
/// The longest sleep, which bounds the harm of a change to the wall clock.
const MAX_SLEEP_MILLIS: i64 = 60_000;
/// How soon work that met a busy shard is tried again.
const RETRY: Duration = Duration::from_millis(1);
/// Slack is given back once it has gone unused for this many beats. Sooner would undo what steady churn reuses.
const SLACK_BEATS: u32 = 10;
/// The least share of waste, in 1/1024ths, for which a chunk is compacted: at leisure, and at the limit.
const WORTH_COMPACTING: usize = 32;
const WORTH_COMPACTING_AT_LIMIT: usize = 12;
/// While this many commands come between its steps, a snapshot's walk takes one part in so many of a worker's time.
const LOADED_COMMANDS: usize = 16;
const WALK_SHARE: u32 = 3;

#[derive(Default)]
pub(crate) struct Chores {
    /// The start of the latest beat, and when to look for work next.
    beat: UnixMillis,
    next_beat: UnixMillis,
    /// Beats still to be taken before a long sleep.
    wakeful: u32,
    busy: bool,
    /// Some connection's replies have at some time waited for the disk.
    has_withheld: bool,
    /// The era for which all stamps have been respelt.
    era: u64,
    /// The least slack at any of the last few beats, and their number.
    least_slack: i64,
    slack_beats: u32,
    /// Compaction goes on until slack is down to this.
    slack_target: Option<i64>,
    /// Compaction at the limit has found nothing worth doing in this beat, and waits until slack is past this.
    futile_below: i64,
    /// In this beat, eviction has found nothing that it may evict.
    stuck_over_limit: bool,
    rested: Option<Instant>,
    /// The commands since the last step of a snapshot's walk, and when the next may be taken.
    pub commands: usize,
    walk_resumes: Option<Instant>,
    /// When the last round began, and its connections.
    pub round: (UnixMillis, usize),
}

fn beat_of(time: UnixMillis) -> UnixMillis {
    UnixMillis(time.0 - time.0.rem_euclid(BEAT_MILLIS))
}

impl Chores {
    /// Notes that something has happened that may leave work behind.
    #[inline]
    pub fn stir(&mut self, now: UnixMillis) {
        self.wakeful = 2 * SLACK_BEATS + 1;
        if self.next_beat.since(now) > BEAT_MILLIS {
            self.next_beat = beat_of(now).plus(BEAT_MILLIS);
        }
    }
}

impl Executor {
    /// Comes between a round's turns and the sending of its replies.
    #[inline]
    pub fn secure(&mut self, connections: &mut Slab<Connection>, round: &[usize]) {
        let doubtful_from = self.engine.write_changes(&self.keys.settings);
        if doubtful_from.is_some() || self.chores.has_withheld {
            for &token in round {
                let connection = &mut connections[token];
                connection.is_withheld = doubtful_from.is_some_and(|offset| connection.session.mark.file > offset);
                self.chores.has_withheld |= connection.is_withheld;
            }
        }
    }

    /// Does a slice of whatever background work there is, after [`Self::run`]. Returns how long the worker may sleep.
    pub fn do_chores(&mut self) -> Duration {
        let (began, connections) = self.chores.round;
        let replayed = self.replay();
        self.keys.confirm_settings();
        self.keys.books.begin_chores();
        let (now, until_saving) = (self.keys.now, self.tend_saving());
        if now >= self.chores.next_beat
            || self.engine.pool.garbage() > 0
            || self.keys.is_over_quota
            || self.engine.snapshots.is_underway()
            || self.engine.loading.is_underway()
            || self.keys.is_over_limit() && !self.chores.stuck_over_limit
        {
            self.take_beat();
        }
        let step = if self.chores.busy { self.work() } else { Step::Done };
        let errands = self.keys.run_errands(&mut self.meter);
        self.publish();
        self.keys.vitals.peaks.absorb(&self.engine.observe_accounts(&self.keys.limits, now));
        if self.keys.note_round(began, connections) {
            self.chores.stir(now);
        }
        let clients_are_full = self.police_clients();
        let sleep = match [step, errands, replayed] {
            steps if steps.contains(&Step::More) => Duration::ZERO,
            steps if steps.contains(&Step::Blocked) => RETRY,
            _ => {
                let most = if clients_are_full { BEAT_MILLIS / 10 } else { MAX_SLEEP_MILLIS };
                Duration::from_millis(self.chores.next_beat.since(now).clamp(1, most) as u64)
            }
        };
        sleep.min(until_saving).min(self.tend_replication()).min(self.ring_timers())
    }

    fn take_beat(&mut self) {
        let (chores, now) = (&mut self.chores, self.keys.now);
        chores.busy = true;
        if now < chores.next_beat {
            return;
        }
        (chores.beat, chores.next_beat) = (beat_of(now), beat_of(now).plus(BEAT_MILLIS));
        (chores.futile_below, chores.stuck_over_limit) = (0, false);
        chores.wakeful = chores.wakeful.saturating_sub(1);
        self.engine.stats.take_reading(chores.beat);
        self.engine.pool.settle();
        self.engine.pool.retry_compaction(512);
        self.tend_diagnostics();

        let (chores, slack) = (&mut self.chores, self.keys.slack());
        chores.least_slack = if chores.slack_beats == 0 { slack } else { chores.least_slack.min(slack) };
        chores.slack_beats = (chores.slack_beats + 1) % SLACK_BEATS;
        let unused = chores.least_slack - self.keys.tolerated_slack();
        if chores.slack_beats == 0 && unused > 0 {
            chores.slack_target = Some(slack - unused);
        }
        if chores.wakeful == SLACK_BEATS {
            self.purge_allocator();
        }
    }

    fn work(&mut self) -> Step {
        // Under load, chores get as much time as commands took, within bounds, so that expiry keeps up with writes.
        let began = Instant::now();
        self.keys.slice = SLICE;
        let allowed = self.chores.rested.map_or(SLICE, |rested| (began - rested).clamp(SLICE, 3 * SLICE));
        let (mut step, mut now) = (Step::More, began);
        while step == Step::More && now - began < allowed {
            step = self.step();
            now = Instant::now();
        }
        self.meter.spike("background-work", now - began, &self.keys);
        self.chores.rested = (step == Step::More).then_some(now);
        if step == Step::Done {
            self.chores.busy = false;
            self.chores.stuck_over_limit = self.keys.is_over_limit();
            if self.chores.wakeful == 0 {
                let due = self.keys.next_due().min(self.keys.now.plus(MAX_SLEEP_MILLIS));
                self.chores.next_beat = beat_of(due.max(self.keys.now)).plus(BEAT_MILLIS);
            }
        }
        step
    }

    /// One step of the most pressing kind of work that is not blocked.
    fn step(&mut self) -> Step {
        const CHORES: [fn(&mut Executor) -> Step; 12] = [
            Executor::sweep,
            |executor| executor.keys.expire_local_key(),
            |executor| if executor.keys.pause == Pause::Nothing { executor.keys.shed_excess() } else { Step::Done },
            |executor| if executor.keys.pause == Pause::Nothing { executor.keys.shed_quotas() } else { Step::Done },
            |executor| executor.keys.tend_ledgers(),
            |executor| executor.keys.review_leases(),
            |executor| if executor.keys.forget_watches() { Step::Done } else { Step::Blocked },
            |executor| executor.keys.tend_readers(),
            Executor::feed_snapshot,
            Executor::age,
            Executor::take_census,
            Executor::compact,
        ];
        if let Some(step) = self.load_some() {
            return step;
        }
        let mut result = Step::Done;
        for chore in CHORES {
            match chore(self) {
                Step::More => return Step::More,
                Step::Blocked => result = Step::Blocked,
                Step::Done => {}
            }
        }
        result
    }

    fn sweep(&mut self) -> Step {
        let cutoff = self.chores.beat.min(self.keys.now);
        let expires = self.keys.pause == Pause::Nothing && !self.engine.is_sweep_stopped.load(Relaxed);
        let step = if expires { self.keys.reclaim(cutoff) } else { self.keys.collect() };
        if step == Step::More {
            self.chores.stir(self.keys.now);
        }
        step
    }

    fn feed_snapshot(&mut self) -> Step {
        if !self.engine.snapshots.is_underway() {
            return Step::Done;
        }
        let began = Instant::now();
        if self.chores.walk_resumes.is_some_and(|resumes| began < resumes) {
            return Step::Blocked;
        }
        let step = self.keys.feed_snapshot();
        let is_loaded = step == Step::More && mem::take(&mut self.chores.commands) >= LOADED_COMMANDS;
        self.chores.walk_resumes = is_loaded.then(|| began + began.elapsed().min(2 * SLICE) * WALK_SHARE);
        step
    }

    fn age(&mut self) -> Step {
        let era = self.keys.recency.era();
        let step = if self.chores.era == era { Step::Done } else { self.keys.age() };
        if step == Step::Done {
            self.chores.era = era;
        }
        step
    }

    #[inline]
    fn must_compact(&self) -> bool {
        self.keys.is_too_resident() && self.keys.slack() > self.chores.futile_below
    }

    fn compact(&mut self) -> Step {
        if self.must_compact() {
            let step = self.keys.tighten(WORTH_COMPACTING_AT_LIMIT);
            if step == Step::Done {
                self.chores.futile_below = self.keys.slack() + self.keys.limits.data / 1024;
            }
            return step;
        }
        let is_wanted = self.chores.slack_target.is_some_and(|target| self.keys.slack() > target);
        let step = if is_wanted { self.keys.tighten(WORTH_COMPACTING) } else { Step::Done };
        if step == Step::Done {
            self.chores.slack_target = None;
        }
        step
    }

    /// Makes writers pay for the slack that they cause at the limit, and for passing a quota, so that they cannot outrun the background.
    #[inline]
    pub(super) fn keep_within_limit(&mut self) {
        if self.keys.is_over_quota && self.keys.pause == Pause::Nothing {
            self.keys.is_over_quota = self.keys.shed_quotas() != Step::Done;
        }
        if self.must_compact() {
            let (began, limits) = (Instant::now(), self.keys.limits);
            let is_behind = self.keys.slack() > (limits.resident - limits.data) * 5 / 4;
            let allowed = if is_behind { 4 * SLICE } else { SLICE };
            while self.must_compact() && self.compact() == Step::More && began.elapsed() < allowed {}
            self.chores.busy = true;
        }
    }
}
