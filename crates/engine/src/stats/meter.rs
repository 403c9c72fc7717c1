//! One worker's stopwatch.
//!
//! Reading the clock costs about as much as a `GET`. So a run of calls to steady commands is timed as a whole. A run of
//! one command gives that command's mean. In most batches a run may mix commands whose means are known, and its time
//! is shared out in proportion to those. In those batches, a few steady calls that no run can hold, as in a script, are
//! put down at their means. Any other call is timed alone.

use std::mem;
use std::time::{Duration, Instant};

use hdrhistogram::Histogram;
use resp::{Args, Reply};

use super::latency::Spike;
use super::{Counter, Counters};
use crate::client::Client;
use crate::command::{Command, Flags, TABLE};
use crate::engine::Engine;
use crate::error::Error;
use crate::keyspace::Keyspace;

/// No steady command takes this many microseconds. Under a lower slow-log threshold, every call is timed alone.
const MIN_THRESHOLD_FOR_RUNS: u64 = 1000;
/// A steady command that took more bytes than this to send is timed alone.
const MAX_STEADY_BYTES: usize = 16 * 1024;

/// In one of so many batches no run is mixed, which keeps the means up to date.
const BATCHES_PER_SAMPLE: u32 = 16;
/// The most nanoseconds that are put down at the means between two readings of the clock.
const MAX_ASSUMED: u64 = 2000;

/// Scripts make up error codes of their own, each of which becomes a field of `INFO`.
const MAX_ERROR_CODES: usize = 128;
const MAX_CODE_LENGTH: usize = 32;

fn code_of(error: &[u8]) -> String {
    let Some(end) = error.iter().take(MAX_CODE_LENGTH).position(|&byte| byte == b' ') else { return "ERR".into() };
    let tame = |&byte: &u8| if byte.is_ascii_graphic() && !b"#:".contains(&byte) { byte.into() } else { '_' };
    error[..end].iter().map(tame).collect()
}

#[inline]
fn add_calls(list: &mut Vec<(usize, u64)>, command: usize, calls: u64) {
    match list.iter_mut().find(|(listed, _)| *listed == command) {
        Some((_, earlier)) => *earlier += calls,
        None if calls > 0 => list.push((command, calls)),
        None => {}
    }
}

#[derive(Clone, Copy)]
struct Run {
    command: usize,
    calls: u64,
    took: Duration,
}

pub(crate) struct Meter {
    engine: &'static Engine,
    worker: usize,
    /// When the open run, or the call that is timed alone, began.
    mark: Instant,
    open: Run,
    /// The open run's calls of other commands than its latest.
    mixed: Vec<(usize, u64)>,
    /// Calls that count at their commands' means, and the nanoseconds of those since the last lap.
    assumed: Vec<(usize, u64)>,
    unclocked: u64,
    /// For each command, the nanoseconds that a call has lately taken in runs of its own, or zero.
    means: Box<[u32]>,
    batches: u32,
    finished: Vec<Run>,
    max_steady_bytes: usize,
}

impl Meter {
    pub fn new(engine: &'static Engine, worker: usize) -> Meter {
        let open = Run { command: 0, calls: 0, took: Duration::ZERO };
        Meter {
            engine,
            worker,
            mark: Instant::now(),
            open,
            mixed: Vec::new(),
            assumed: Vec::new(),
            unclocked: 0,
            means: vec![0; TABLE.all.len()].into(),
            batches: 0,
            finished: Vec::new(),
            max_steady_bytes: 0,
        }
    }

    /// Starts the stopwatch for the calls that follow.
    pub fn start(&mut self, keys: &Keyspace) {
        self.adopt_settings(keys);
        self.batches = (self.batches + 1) % BATCHES_PER_SAMPLE;
        (self.mark, self.unclocked) = (Instant::now(), 0);
    }

    pub fn adopt_settings(&mut self, keys: &Keyspace) {
        // A negative threshold turns the slow log off, and counts as a very high one.
        let allows_runs = keys.settings.slowlog_log_slower_than as u64 >= MIN_THRESHOLD_FOR_RUNS;
        self.max_steady_bytes = if allows_runs { MAX_STEADY_BYTES } else { 0 };
    }

    /// Announces a call. True means that it has joined a run, and false that [`Self::lap`] must follow it.
    #[inline(always)]
    pub fn begin(&mut self, command: &Command, bytes: usize) -> bool {
        let joins = self.is_steady(command, bytes);
        if !joins || self.open.command != command.id {
            self.switch_to(command.id, joins);
        }
        self.open.calls += u64::from(joins);
        joins
    }

    #[inline(always)]
    fn is_steady(&self, command: &Command, bytes: usize) -> bool {
        command.is(Flags::STEADY) && bytes < self.max_steady_bytes
    }

    /// Puts a call down at its command's mean, if that will do. Otherwise it must be announced.
    #[inline]
    pub fn assume(&mut self, command: &Command, bytes: usize) -> bool {
        let is_assumed = self.is_steady(command, bytes) && self.admits(self.means[command.id].into());
        if is_assumed {
            add_calls(&mut self.assumed, command.id, 1);
        }
        is_assumed
    }

    /// Counts so many nanoseconds as passed without a look at the clock, if they may. Zero is an unknown mean.
    #[inline]
    fn admits(&mut self, nanos: u64) -> bool {
        let may = self.batches > 0 && nanos > 0 && self.unclocked + nanos <= MAX_ASSUMED;
        self.unclocked += if may { nanos } else { 0 };
        may
    }

    #[inline(never)]
    fn switch_to(&mut self, command: usize, joins: bool) {
        if !joins {
            self.interrupt();
        } else if self.batches > 0 && self.means[command] > 0 && self.means[self.open.command] > 0 {
            self.set_aside();
        } else {
            self.stop();
        }
        self.open.command = command;
    }

    fn set_aside(&mut self) {
        add_calls(&mut self.mixed, self.open.command, mem::take(&mut self.open.calls));
    }

    /// Ends the open run, if there is one, where a lap is about to follow. A short one needs no lap of its own.
    #[inline]
    pub fn interrupt(&mut self) {
        if self.open.calls == 0 && self.mixed.is_empty() {
            return;
        }
        let part = |&(command, calls): &(usize, u64)| calls * u64::from(self.means[command]);
        let nanos = part(&(self.open.command, self.open.calls)) + self.mixed.iter().map(part).sum::<u64>();
        if !self.admits(nanos) {
            return self.stop();
        }
        self.set_aside();
        self.mixed.drain(..).for_each(|(command, calls)| add_calls(&mut self.assumed, command, calls));
        self.mark += Duration::from_nanos(nanos);
    }

    /// Takes back a call that will be made again.
    pub fn retract(&mut self, joined: bool) {
        self.open.calls -= u64::from(joined);
    }

    /// Goes back to timing a call that has made calls of its own.
    pub fn rewind(&mut self, mark: Instant) {
        self.mark = mark;
    }

    /// Ends the open run, if there is one.
    #[inline]
    pub fn stop(&mut self) {
        if !self.mixed.is_empty() {
            self.share_out();
        } else if self.open.calls > 0 {
            let took = self.lap();
            self.finished.push(Run { took, ..self.open });
            // A thread that was preempted must not skew the mean for long.
            let (mean, nanos) = (
                &mut self.means[self.open.command],
                (took.as_nanos() as u64 / mem::take(&mut self.open.calls)).min(1 << 24) as u32,
            );
            *mean = if *mean == 0 { nanos.max(1) } else { (*mean * 7 + nanos.min(*mean * 4)).div_ceil(8) };
        }
    }

    fn share_out(&mut self) {
        self.set_aside();
        let (took, weight) = (self.lap(), |&(command, calls): &(usize, u64)| calls * u64::from(self.means[command]));
        let per_weight = took.as_nanos() as f64 / self.mixed.iter().map(weight).sum::<u64>() as f64;
        for part @ (command, calls) in self.mixed.drain(..) {
            self.finished.push(Run {
                command,
                calls,
                took: Duration::from_nanos((weight(&part) as f64 * per_weight) as u64),
            });
        }
    }

    /// The time since the last lap.
    #[inline]
    pub fn lap(&mut self) -> Duration {
        let then = mem::replace(&mut self.mark, Instant::now());
        self.unclocked = 0;
        self.mark - then
    }

    pub fn mark(&self) -> Instant {
        self.mark
    }

    /// Records a call that was timed alone.
    pub fn record(&mut self, command: &Command, args: Args<'_>, took: Duration, keys: &Keyspace, client: &Client) {
        self.finished.push(Run { command: command.id, calls: 1, took });
        let settings = &keys.settings;
        if took.as_micros() as u64 >= settings.slowlog_log_slower_than as u64 && !command.is(Flags::SKIP_SLOWLOG) {
            let mut slowlog = self.engine.stats.slowlog.lock();
            slowlog.push(command, args, took, keys.now, client);
            slowlog.entries.truncate(settings.slowlog_max_len as usize);
        }
        self.spike(if command.is(Flags::FAST) { "fast-command" } else { "command" }, took, keys);
    }

    /// Tells the latency monitor of an event, if it took long enough.
    #[inline]
    pub fn spike(&self, event: &'static str, took: Duration, keys: &Keyspace) {
        let (threshold, millis) = (keys.settings.latency_monitor_threshold, took.as_millis() as u64);
        if threshold > 0 && millis >= threshold {
            self.engine.stats.latency.lock().push(event, Spike { second: keys.now.seconds(), millis });
        }
    }

    /// Replies with an error, and counts it. `ran` says whether the command got as far as its handler.
    #[cold]
    pub fn fail(&self, command: Option<&Command>, ran: bool, error: Error, reply: &mut Reply) {
        let text = error.into_bytes();
        reply.error(&text);
        let mut tally = self.engine.stats.workers[self.worker].0.lock();
        tally.counters[Counter::ErrorReplies] += 1;
        let mut code = code_of(&text);
        if tally.errors.len() >= MAX_ERROR_CODES && !tally.errors.contains_key(&code) {
            code = "ERRORSTATS_OVERFLOW".into();
        }
        *tally.errors.entry(code).or_default() += 1;
        if let Some(stats) = command.map(|command| tally.command(command.id)) {
            *(if ran { &mut stats.failed } else { &mut stats.rejected }) += 1;
        }
    }

    /// It changes whenever this worker replies with an error.
    pub fn errors(&self) -> u64 {
        self.engine.stats.workers[self.worker].0.lock().counters[Counter::ErrorReplies]
    }

    /// Replies with an error that was counted when a call inside this command met it.
    pub fn pass_on(&self, command: &Command, text: &[u8], reply: &mut Reply) {
        reply.error(text);
        self.engine.stats.workers[self.worker].0.lock().command(command.id).failed += 1;
    }

    /// Lets other workers, and `INFO`, see all that this one has counted.
    pub fn publish(&mut self, keys: &mut Keyspace) {
        keys.books.publish();
        keys.tell_shadows();
        keys.hand_in_observations();
        for (command, calls) in self.assumed.drain(..) {
            let took = Duration::from_nanos(calls * u64::from(self.means[command]));
            self.finished.push(Run { command, calls, took });
        }
        if self.finished.is_empty() && keys.books.counters == Counters::default() {
            return;
        }
        let mut tally = self.engine.stats.workers[self.worker].0.lock();
        tally.counters.add(&mem::take(&mut keys.books.counters));
        for Run { command, calls, took } in self.finished.drain(..) {
            tally.counters[Counter::Commands] += calls;
            let (stats, nanos) = (tally.command(command), took.as_nanos() as u64);
            stats.calls += calls;
            stats.nanos += nanos;
            if keys.settings.latency_tracking {
                let latencies = stats.latencies.get_or_insert_with(|| Histogram::new(2).expect("two digits").into());
                latencies.record_n(nanos / calls, calls).expect("the histogram resizes");
            }
        }
        self.finished.shrink_to(1024);
    }
}
