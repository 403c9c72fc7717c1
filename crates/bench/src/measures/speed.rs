//! Commands per second of the server's own CPU time.

use anyhow::Result;

use super::{KB, LFU, LRU, MB, MIXED, Measure, SMALL, STRINGS, Trial, fill, overflow};
use crate::load::Load;
use crate::report::{Better, Figure, Layout, Reading};
use crate::server::Transport::{Tls, UnixSocket};
use crate::server::{Server, Settings, Transport};
use crate::template::Sizes::{self, Fixed};
use crate::template::{KEY_SPACE, Template};

pub const GET: &str = "GET key:{key}";
pub const SET: &str = "SET key:{key} {value}";
const WITH_TTL: &str = "SET key:{next} {value} EX 3600";
const COUNTERS: &str = "INCR key:{next}";
const BITOP: &str = "BITOP XOR result key:{key} key:{key}";
pub const TRANSACTION: &str = "MULTI; SET key:{key} {value}; EXPIRE key:{same} 3600; INCR count:{small}; EXEC";

/// Holds every bit that `{small}` can name, and a 16-bit field that starts there.
const BITMAP: Sizes = Fixed(128);

pub const TABLE: &[Speed] = &[
    speed("get", GET),
    speed("get-depth-1", GET).depth(1),
    speed("get-depth-64", GET).depth(64),
    speed("get-one-connection-depth-1", GET).connections(1).depth(1),
    speed("get-unix-socket", GET).over(UnixSocket),
    speed("get-1kb", GET).values(Fixed(KB)).keys(200_000),
    speed("get-16kb", GET).values(Fixed(16 * KB)).keys(16_000),
    speed("get-100kb", GET).values(Fixed(100 * KB)).keys(2_500),
    speed("get-1mb-depth-1", GET).values(Fixed(MB)).keys(250).depth(1),
    speed("get-mixed-sizes", GET).values(MIXED).keys(300_000),
    speed("get-hot-key", GET).keys(1),
    speed("get-missing", "GET not:{key}"),
    speed("get-two-workers", GET).workers(2),
    speed("get-tls", GET).over(Tls),
    speed("get-tls-depth-1", GET).over(Tls).depth(1),
    speed("get-tls-16kb", GET).over(Tls).values(Fixed(16 * KB)).keys(16_000),
    speed("set", SET),
    speed("set-depth-1", SET).depth(1),
    speed("set-depth-64", SET).depth(64),
    speed("set-one-connection-depth-1", SET).connections(1).depth(1),
    speed("set-unix-socket", SET).over(UnixSocket),
    speed("set-tls", SET).over(Tls),
    speed("set-1kb", SET).values(Fixed(KB)).keys(200_000),
    speed("set-16kb", SET).values(Fixed(16 * KB)).keys(16_000),
    speed("set-100kb", SET).values(Fixed(100 * KB)).keys(2_500),
    speed("set-1mb-depth-1", SET).values(Fixed(MB)).keys(250).depth(1),
    speed("set-mixed-sizes", SET).values(MIXED).keys(300_000),
    speed("set-hot-key", SET).keys(1),
    speed("set-new-keys", "SET new:{next} {value}").empty().at_most(4_000_000),
    speed("set-ttl", "SET key:{key} {value} EX 3600").filled_by(WITH_TTL),
    speed("set-expiring", "SET new:{next} {value} PX 200").empty().at_most(20_000_000),
    speed("set-evicting-lru", SET).values(Fixed(100)).evicting(LRU),
    speed("set-evicting-lfu", SET).values(Fixed(100)).evicting(LFU),
    speed("set-evicting-lru-mixed-sizes", SET).values(MIXED).evicting(LRU),
    speed("set-evicting-lfu-mixed-sizes", SET).values(MIXED).evicting(LFU),
    speed("set-two-workers", SET).workers(2),
    speed("mix-9-get-1-set", "9: GET key:{key} | SET key:{key} {value}"),
    speed("incr", "INCR key:{key}").filled_by(COUNTERS),
    speed("incrbyfloat", "INCRBYFLOAT key:{key} 0.25").filled_by(COUNTERS),
    speed("append", "APPEND key:{key} 12345678").at_most(20_000_000),
    speed("getrange", "GETRANGE key:{key} 8 23"),
    speed("setrange", "SETRANGE key:{key} 8 12345678"),
    speed("mget-10", "MGET 10x key:{key}"),
    speed("mset-10", "MSET 10x key:{key} {value}"),
    speed("exists", "EXISTS key:{key}"),
    speed("set+del", "SET new:{key} {value}; DEL new:{same}"),
    speed("expire", "EXPIRE key:{key} 3{small}").filled_by(WITH_TTL),
    speed("ttl", "TTL key:{key}").filled_by(WITH_TTL),
    speed("set+rename", "SET new:{next} {value}; RENAME new:{same} key:{key}"),
    speed("setbit", "SETBIT key:{key} {small} 1 | SETBIT key:{key} {small} 0").values(BITMAP),
    speed("bitcount", "BITCOUNT key:{key}").values(BITMAP),
    speed("bitcount-1mb-depth-1", "BITCOUNT key:{key}").values(Fixed(MB)).keys(250).depth(1),
    speed("bitop", BITOP).values(BITMAP),
    speed("bitop-1mb-depth-1", BITOP).values(Fixed(MB)).keys(250).depth(1),
    speed("bitfield", "BITFIELD key:{key} INCRBY u16 {small} 1 GET u8 {small}").values(BITMAP),
    // A cursor means something different to each server, and only 0 is known without reading a reply.
    speed("scan-first-100", "SCAN 0 COUNT 100"),
    speed("randomkey", "RANDOMKEY"),
    speed("dump", "DUMP key:{key}"),
    speed("multi-exec", "MULTI; SET key:{key} {value}; GET key:{key}; EXEC"),
    speed("multi-exec-3-writes", TRANSACTION),
    speed("ping", "PING").empty(),
];

pub const LAYOUT: Layout = Layout {
    title: "Speed",
    caption: "Commands per second of the server's own CPU time. A round trip is that of a whole pipeline.",
    better: Better::Higher,
    details: &["Per wall-clock second", "Round trip, p50", "Round trip, p99"],
};

pub const CONNECTIONS: usize = 50;
pub const DEPTH: u64 = 16;
pub const MOST_COMMANDS: u64 = 1_000_000_000;

const CACHE_SIZE: usize = 64 * MB;

/// The share of a run's time and commands that is spent again, unmeasured, before it.
const WARM_UP_DIVISOR: u32 = 5;

/// What the server holds when the clock starts.
#[derive(Clone, Copy)]
enum Data {
    Nothing,
    FilledBy(&'static str),
    /// A full cache under this policy. Keys are drawn from so many that nearly every one is new.
    Evicting(&'static str),
}

#[derive(Clone, Copy)]
pub struct Speed {
    name: &'static str,
    request: &'static str,
    data: Data,
    keys: u64,
    values: Sizes,
    connections: usize,
    depth: u64,
    transport: Transport,
    workers: Option<u32>,
    /// Ends a run early. It bounds the memory of a measure whose commands add data.
    most_commands: u64,
}

const fn speed(name: &'static str, request: &'static str) -> Speed {
    Speed {
        name,
        request,
        data: Data::FilledBy(STRINGS),
        keys: 1_000_000,
        values: SMALL,
        connections: CONNECTIONS,
        depth: DEPTH,
        transport: Transport::Tcp,
        workers: None,
        most_commands: MOST_COMMANDS,
    }
}

impl Speed {
    const fn empty(self) -> Speed {
        Speed { data: Data::Nothing, ..self }
    }

    const fn filled_by(self, template: &'static str) -> Speed {
        Speed { data: Data::FilledBy(template), ..self }
    }

    const fn evicting(self, policy: &'static str) -> Speed {
        Speed { data: Data::Evicting(policy), keys: KEY_SPACE, ..self }
    }

    const fn keys(self, keys: u64) -> Speed {
        Speed { keys, ..self }
    }

    const fn values(self, values: Sizes) -> Speed {
        Speed { values, ..self }
    }

    const fn connections(self, connections: usize) -> Speed {
        Speed { connections, ..self }
    }

    const fn depth(self, depth: u64) -> Speed {
        Speed { depth, ..self }
    }

    const fn over(self, transport: Transport) -> Speed {
        Speed { transport, ..self }
    }

    const fn workers(self, workers: u32) -> Speed {
        Speed { workers: Some(workers), ..self }
    }

    const fn at_most(self, most_commands: u64) -> Speed {
        Speed { most_commands, ..self }
    }
}

impl Measure for Speed {
    fn name(&self) -> &str {
        self.name
    }

    fn describe(&self) -> String {
        let data = match self.data {
            Data::Nothing => "from empty".to_owned(),
            Data::FilledBy(_) => format!("key count {}", self.keys),
            Data::Evicting(policy) => format!("{} MB, {policy}", CACHE_SIZE / MB),
        };
        format!("{}  ({data})", self.request)
    }

    fn take(&self, trial: &Trial) -> Result<Reading> {
        let maxmemory = trial.maxmemory(CACHE_SIZE);
        let (cache, keys) = match self.data {
            Data::Evicting(policy) => (Some((maxmemory, policy)), self.keys),
            Data::Nothing | Data::FilledBy(_) => (None, trial.count(self.keys)),
        };
        let server =
            trial.start(&Settings { cache, transport: self.transport, workers: self.workers, replica_of: None })?;
        match self.data {
            Data::Nothing => {}
            Data::FilledBy(template) => fill(&server, &mut Template::new(template, keys, self.values)?, keys)?,
            Data::Evicting(_) => _ = overflow(&server, self.values, maxmemory + maxmemory / 4, 0)?,
        }

        let load = Load::connect(server.address(), self.connections, self.depth)?;
        time(trial, &server, load, Template::new(self.request, keys, self.values)?, self.most_commands)
    }
}

/// Warms the server up, and then measures one run.
pub fn time(
    trial: &Trial,
    server: &Server,
    mut load: Load,
    mut template: Template,
    most_commands: u64,
) -> Result<Reading> {
    let commands = trial.count(most_commands);
    load.run(&mut template, commands / u64::from(WARM_UP_DIVISOR), trial.time / WARM_UP_DIVISOR)?;

    let before = server.cpu_time()?;
    let run = load.run(&mut template, commands, trial.time)?;
    let cpu_time = server.cpu_time()? - before;

    let round_trip = |quantile| Figure::micros(run.round_trips.value_at_quantile(quantile) as f64 / 1e3);
    Ok(Reading {
        headline: Figure::rate(run.commands, cpu_time),
        details: vec![Figure::rate(run.commands, run.elapsed), round_trip(0.5), round_trip(0.99)],
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_request_is_a_valid_template() {
        for measure in TABLE {
            assert!(Template::new(measure.request, measure.keys, SMALL).is_ok(), "{}", measure.name);
        }
    }

    #[test]
    fn a_depth_other_than_the_usual_is_in_the_name() {
        for measure in TABLE.iter().filter(|measure| measure.depth != DEPTH) {
            assert!(measure.name.ends_with(&format!("-depth-{}", measure.depth)), "{}", measure.name);
        }
    }
}
