//! The longest that a bystander waits for a `GET` while the server does something big for somebody else.

use std::thread::{self, sleep};
use std::time::{Duration, Instant, SystemTime, UNIX_EPOCH};

use anyhow::{Context, Result, anyhow, ensure};
use rustix::process::setpriority_process;
use rustix::thread::gettid;

use super::{LRU, MB, Measure, SMALL, STRINGS, Trial, fill, overflow};
use crate::client::Client;
use crate::load::{PATIENCE, send_all};
use crate::report::{Better, Figure, Layout, Reading};
use crate::server::{Server, Settings};
use crate::template::{Sizes, Template};

pub const TABLE: &[Wait] = &[
    wait("idle", Event::Nothing),
    wait("keys", Event::Once("KEYS *")),
    wait("flushall", Event::Once("FLUSHALL")),
    wait("mass-expiry", Event::Expiry),
    wait("growth", Event::PerKey("SET new:{next} {value}; SET also:{same} {value}")),
    wait("mass-deletion", Event::PerKey("DEL key:{next}")),
    wait("lower-maxmemory", Event::LowerMaxmemory),
];

pub const LAYOUT: Layout = Layout {
    title: "Longest wait",
    caption: "The longest round trip of a bystander's `GET`s. `idle` is what the machine adds by itself.",
    better: Better::Lower,
    details: &["Whole event"],
};

const KEYS: u64 = 2_000_000;
const CACHE_SIZE: usize = 256 * MB;

/// The bystander's rest between a reply and its next `GET`, and so the most by which it can understate a stall.
const PACE: Duration = Duration::from_micros(500);

/// How often the server is asked whether background work has ended.
const POLL: Duration = Duration::from_millis(20);

/// The bystander shares the load's core. At this niceness the load gives way to it.
const LOAD_NICENESS: i32 = 10;

#[derive(Clone, Copy)]
pub struct Wait {
    name: &'static str,
    event: Event,
}

#[derive(Clone, Copy)]
enum Event {
    Nothing,
    Once(&'static str),
    /// A request sent as many times as there are keys.
    PerKey(&'static str),
    /// Every key expires in the same millisecond.
    Expiry,
    /// A full cache loses three quarters of its limit.
    LowerMaxmemory,
}

const fn wait(name: &'static str, event: Event) -> Wait {
    Wait { name, event }
}

impl Measure for Wait {
    fn name(&self) -> &str {
        self.name
    }

    fn describe(&self) -> String {
        match self.event {
            Event::Nothing => format!("nothing, with {KEYS} keys"),
            Event::Once(command) => format!("{command}  (once, with {KEYS} keys)"),
            Event::PerKey(request) => format!("{request}  (once for each of {KEYS} keys)"),
            Event::Expiry => format!("{KEYS} keys expire in the same millisecond"),
            Event::LowerMaxmemory => format!("a full cache of {} MB is cut to a quarter", CACHE_SIZE / MB),
        }
    }

    fn take(&self, trial: &Trial) -> Result<Reading> {
        let keys = trial.count(KEYS);
        let filled = || {
            let server = trial.start(&Settings::default())?;
            fill(&server, &mut Template::new(STRINGS, 1, SMALL)?, keys)?;
            anyhow::Ok(server)
        };
        match self.event {
            Event::Nothing => {
                let time = trial.time;
                watch(trial, &filled()?, |_| {
                    sleep(time);
                    Ok(())
                })
            }
            Event::Once(command) => {
                watch(trial, &filled()?, |server| send_all(&server.tcp(), &mut Template::plain(command)?, 1))
            }
            Event::PerKey(request) => {
                let mut template = Template::new(request, keys, SMALL)?;
                let commands = keys * request.split(';').count() as u64;
                watch(trial, &filled()?, |server| send_all(&server.tcp(), &mut template, commands))
            }
            Event::Expiry => {
                let start = Instant::now();
                mass_expiry(trial, &filled()?, keys, start.elapsed())
            }
            Event::LowerMaxmemory => lower_maxmemory(trial),
        }
    }
}

fn mass_expiry(trial: &Trial, server: &Server, keys: u64, time_to_fill: Duration) -> Result<Reading> {
    // Giving every key its deadline takes about as long as writing it did, and has to end before that deadline.
    let deadline = SystemTime::now() + time_to_fill * 3 + Duration::from_millis(500);
    let request = format!("PEXPIREAT key:{{next}} {}", deadline.duration_since(UNIX_EPOCH)?.as_millis());
    send_all(&server.tcp(), &mut Template::plain(&request)?, keys)?;
    let until = |time: SystemTime| time.duration_since(SystemTime::now());
    sleep(until(deadline - POLL).ok().context("the keys expired before all had their deadline")?);
    watch(trial, server, |server| {
        sleep(until(deadline).unwrap_or_default());
        poll(server, "expired keys were not reclaimed", |client| Ok(client.key_count()? == 0))
    })
}

fn lower_maxmemory(trial: &Trial) -> Result<Reading> {
    let lowered = trial.maxmemory(CACHE_SIZE / 4);
    let server = trial.start(&Settings { cache: Some((lowered * 4, LRU)), ..Settings::default() })?;
    overflow(&server, Sizes::Fixed(100), lowered * 5, 0)?;
    let full = server.client()?.key_count()?;
    watch(trial, &server, |server| {
        server.client()?.call(&format!("CONFIG SET maxmemory {lowered}"))?;
        let mut held = full;
        poll(server, "the cache did not shrink", |client| {
            // A server may evict only on behalf of a write, and may refuse that write until it has made room.
            let writable = client.call("SET key:nudge 1").is_ok();
            let before = std::mem::replace(&mut held, client.key_count()?);
            Ok(writable && held < full / 2 && held >= before)
        })
    })
}

/// Asks until `done` says so.
pub fn poll(server: &Server, failure: &str, mut done: impl FnMut(&mut Client) -> Result<bool>) -> Result<()> {
    let mut client = server.client()?;
    let deadline = Instant::now() + PATIENCE;
    while !done(&mut client)? {
        ensure!(Instant::now() < deadline, "{failure} within {PATIENCE:?}");
        sleep(POLL);
    }
    Ok(())
}

/// Times `GET`s from before `event` begins until a while after it ends, since a server may put work off.
pub fn watch(trial: &Trial, server: &Server, event: impl FnOnce(&Server) -> Result<()> + Send) -> Result<Reading> {
    let mut bystander = server.client()?;
    bystander.call("GET bystander")?;
    let afterwards = trial.time / 4;
    thread::scope(|scope| {
        let event = scope.spawn(move || {
            // This fails only if the whole process is nicer than that already, which costs precision and no more.
            let _ = setpriority_process(Some(gettid()), LOAD_NICENESS);
            let start = Instant::now();
            event(server)?;
            let duration = start.elapsed();
            sleep(afterwards);
            anyhow::Ok(duration)
        });
        let mut longest = Duration::ZERO;
        loop {
            let start = Instant::now();
            bystander.call("GET bystander")?;
            longest = longest.max(start.elapsed());
            if event.is_finished() {
                break;
            }
            sleep(PACE);
        }
        let duration = event.join().map_err(|_| anyhow!("the load panicked"))??;
        Ok(Reading { headline: Figure::millis(longest), details: vec![Figure::millis(duration)] })
    })
}
