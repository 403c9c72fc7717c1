//! How many workers are given connections.
//!
//! All are, while each can have a core. When other programs take cores, workers that share what is left only preempt
//! each other, locks and all, and fewer do the same work sooner. So connections are then moved onto as many workers as
//! the server is really getting cores, until a core falls idle.

use std::fs;
use std::time::{Duration, Instant};

use rustix::thread::{CpuSet, Pid};

const PERIOD: Duration = Duration::from_millis(50);
/// Workers are crowded if they wait for a core this long for each second that they run.
const CROWDED: f64 = 0.1;
/// This much of a core, left idle for several periods running, is room for another worker.
const ROOM: f64 = 0.75;
const PERIODS_OF_ROOM: u32 = 4;
/// A narrowed server tries all its workers again after this many periods, as the crowd may have changed.
const PERIODS_NARROWED: u32 = 600;
/// A busy server that has widened stays so for this many, or it might swing to and fro.
const PERIODS_SETTLING: u32 = 100;

/// Over some time: cores that workers used, workers that waited for one, and cores that nobody used.
#[derive(Clone, Copy, Debug, Default)]
struct Load {
    running: f64,
    waiting: f64,
    idle: f64,
}

impl Load {
    fn is_crowded(self) -> bool {
        self.running > 0.25 && self.waiting > self.running * CROWDED
    }
}

#[derive(Debug, Default)]
struct Policy {
    workers: usize,
    active: usize,
    /// Periods until it may narrow, or must widen.
    countdown: u32,
    periods_of_room: u32,
}

impl Policy {
    fn observe(&mut self, load: Load) {
        self.countdown = self.countdown.saturating_sub(1);
        if self.active == self.workers {
            let needed = (load.running - 0.2).ceil().max(1.0) as usize;
            if self.countdown == 0 && load.is_crowded() && load.idle < 1.0 && needed < self.workers {
                (self.active, self.countdown, self.periods_of_room) = (needed, PERIODS_NARROWED, 0);
            }
            return;
        }
        self.periods_of_room = if load.idle >= ROOM { self.periods_of_room + 1 } else { 0 };
        if self.countdown == 0 || self.periods_of_room >= PERIODS_OF_ROOM {
            let is_busy = self.countdown > 0 && load.running > 0.75 * self.active as f64;
            (self.active, self.countdown) = (self.workers, if is_busy { PERIODS_SETTLING } else { 0 });
        }
    }
}

/// It runs on the first worker, which always has connections.
pub struct Balancer {
    policy: Policy,
    threads: Vec<Pid>,
    cores: CpuSet,
    looked: Instant,
    /// Totals in seconds at the last look: the first worker's, and if it was crowded or narrowed, everybody's.
    own: Load,
    all: Option<Load>,
}

impl Balancer {
    /// `threads` are the workers'. Whoever asks for more workers than there are cores gets them all.
    pub fn new(threads: Vec<Pid>) -> Option<Balancer> {
        let (cores, workers) = (rustix::thread::sched_getaffinity(None).ok()?, threads.len());
        let policy = Policy { workers, active: workers, ..Policy::default() };
        let balancer = Balancer { policy, threads, cores, looked: Instant::now(), own: Load::default(), all: None };
        (2..=cores.count() as usize).contains(&workers).then_some(balancer)
    }

    /// Returns the number of workers to use, if that has changed.
    #[inline]
    pub fn look(&mut self) -> Option<usize> {
        let elapsed = self.looked.elapsed();
        if elapsed < PERIOD {
            return None;
        }
        self.looked += elapsed;
        let rate = |now: Load, then: Load| Load {
            running: (now.running - then.running) / elapsed.as_secs_f64(),
            waiting: (now.waiting - then.waiting) / elapsed.as_secs_f64(),
            idle: (now.idle - then.idle) / elapsed.as_secs_f64(),
        };
        let (own, before) = (scheduled(&self.threads[..1]), self.policy.active);
        let is_in_doubt = rate(own, std::mem::replace(&mut self.own, own)).is_crowded() || before < self.policy.workers;
        let all = is_in_doubt.then(|| Load { idle: idle_seconds(&self.cores), ..scheduled(&self.threads) });
        let load = all.zip(std::mem::replace(&mut self.all, all)).map(|(now, then)| rate(now, then));
        self.policy.observe(load.unwrap_or_default());
        Some(self.policy.active).filter(|&active| active != before)
    }
}

/// Seconds that these threads have spent running and waiting to run. A kernel that does not count them gives zeros.
fn scheduled(threads: &[Pid]) -> Load {
    threads.iter().fold(Load::default(), |sum, thread| {
        let text =
            fs::read_to_string(format!("/proc/self/task/{}/schedstat", thread.as_raw_nonzero())).unwrap_or_default();
        let seconds = |field| text.split(' ').nth(field).and_then(|nanos| nanos.parse().ok()).unwrap_or(0.0) / 1e9;
        Load { running: sum.running + seconds(0), waiting: sum.waiting + seconds(1), idle: 0.0 }
    })
}

fn idle_seconds(cores: &CpuSet) -> f64 {
    let text = fs::read_to_string("/proc/stat").unwrap_or_default();
    let idle_ticks = |line: &str| {
        let mut fields = line.strip_prefix("cpu")?.split(' ');
        let core = fields.next()?.parse().ok().filter(|&core| core < CpuSet::MAX_CPU)?;
        fields.nth(3)?.parse::<f64>().ok().filter(|_| cores.is_set(core))
    };
    text.lines().filter_map(idle_ticks).sum::<f64>() / rustix::param::clock_ticks_per_second() as f64
}

#[cfg(test)]
mod tests {
    use super::*;

    const CROWD: Load = Load { running: 3.1, waiting: 2.0, idle: 0.1 };

    fn active_after(loads: &[(Load, u32)]) -> usize {
        let mut policy = Policy { workers: 8, active: 8, ..Policy::default() };
        loads.iter().for_each(|&(load, periods)| (0..periods).for_each(|_| policy.observe(load)));
        policy.active
    }

    #[test]
    fn workers_that_have_their_cores_all_stay() {
        assert_eq!(active_after(&[(Load { running: 7.9, waiting: 0.2, idle: 0.0 }, 100)]), 8);
        // Waiting beside idle cores is a quota's doing, which fewer workers would meet just the same.
        assert_eq!(active_after(&[(Load { idle: 3.0, ..CROWD }, 100)]), 8);
    }

    #[test]
    fn a_crowd_narrows_the_server_once_to_the_cores_that_it_gets() {
        assert_eq!(active_after(&[(CROWD, 1), (Load { running: 1.5, ..CROWD }, 100)]), 3);
        assert_eq!(active_after(&[(CROWD, 1 + PERIODS_NARROWED)]), 8);
    }

    #[test]
    fn an_idle_core_widens_it_again_and_it_does_not_swing_back() {
        let room = Load { running: 3.0, waiting: 0.0, idle: 1.0 };
        assert_eq!(active_after(&[(CROWD, 1), (room, PERIODS_OF_ROOM - 1)]), 3);
        assert_eq!(active_after(&[(CROWD, 1), (room, PERIODS_OF_ROOM), (CROWD, PERIODS_SETTLING - 1)]), 8);
    }
}
