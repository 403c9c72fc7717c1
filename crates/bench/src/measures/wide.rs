//! Each family of commands under each circumstance, one circumstance changed at a time.

use anyhow::Result;

use super::speed::{CONNECTIONS, DEPTH, MOST_COMMANDS, time};
use super::{KB, MB, Measure, Trial, fill};
use crate::load::Load;
use crate::report::{Better, Figure, Layout, Reading};
use crate::server::{Server, Settings, Transport};
use crate::template::{Sizes, Template};

/// A name, the command that makes each key, and the commands that are timed. Each names its key first.
type Family = (&'static str, &'static str, &'static str);

const STRING: &str = "SET key:{next} {value}";
const HASH: &str = "HSET key:{next} name {value} count 1";
const LIST: &str = "RPUSH key:{next} {value}";

const FAMILIES: &[Family] = &[
    ("get", STRING, "GET key:{key}"),
    ("set", STRING, "SET key:{key} {value}"),
    ("hash", HASH, "HSET key:{key} name {value}; HGET key:{key} name"),
    ("list", LIST, "RPUSH key:{key} {value}; LPOP key:{same}"),
    ("stream", "XADD key:{next} * field {value}", "XADD key:{key} MAXLEN 1 * field {value}"),
    ("counter", "INCR key:{next}", "INCR key:{key}"),
    ("expiry", "SET key:{next} word EX 3600", "EXPIRE key:{key} 3{small}; TTL key:{key}"),
    ("bitmap", "SETBIT key:{next} 1000 1", "SETBIT key:{key} {small} 1; GETBIT key:{key} {small}"),
    ("members", "SADD key:{next} a b c", "SADD key:{key} m; SREM key:{same} m; SISMEMBER key:{key} b"),
    ("sorted-set", "ZADD key:{next} 200 a 500 b 800 c", "ZADD key:{key} {small} b; ZRANK key:{key} b"),
    ("hyperloglog", "PFADD key:{next} a b c", "PFADD key:{key} a | PFADD key:{key} d | PFCOUNT key:{key}"),
    ("geo", "GEOADD key:{next} 13 52 a 14 53 b", "GEOADD key:{key} 13.{small} 52.{small} a; GEODIST key:{key} a b"),
];

const USUAL: Circumstance = Circumstance {
    transport: Transport::Tcp,
    wrapping: Wrapping::Bare,
    connections: CONNECTIONS,
    depth: DEPTH,
    keys: 200_000,
    value: 32,
    workers: None,
};

const CIRCUMSTANCES: &[(&str, Circumstance)] = &[
    ("tcp", USUAL),
    ("unix-socket", Circumstance { transport: Transport::UnixSocket, ..USUAL }),
    ("tls", Circumstance { transport: Transport::Tls, ..USUAL }),
    ("multi", Circumstance { wrapping: Wrapping::Transaction, ..USUAL }),
    ("lua", Circumstance { wrapping: Wrapping::Script, ..USUAL }),
    ("1-connection", Circumstance { connections: 1, ..USUAL }),
    ("5000-connections", Circumstance { connections: 5000, ..USUAL }),
    ("hot-key", Circumstance { keys: 1, ..USUAL }),
    ("2-workers", Circumstance { workers: Some(2), ..USUAL }),
    ("8b", Circumstance { value: 8, ..USUAL }),
    ("1kb", Circumstance { value: KB, keys: 100_000, ..USUAL }),
    ("16kb", Circumstance { value: 16 * KB, keys: 8000, ..USUAL }),
    ("100kb", Circumstance { value: 100 * KB, keys: 1250, ..USUAL }),
    ("1mb-depth-1", Circumstance { value: MB, keys: 125, depth: 1, ..USUAL }),
    ("10mb-depth-1", Circumstance { value: 10 * MB, keys: 12, depth: 1, connections: 4, ..USUAL }),
];

/// Commands a second that every server takes with ease, and that leave a slow one no time to hide a stall.
const RATES: [u64; 2] = [10_000, 50_000];

const SCRIPT: &[u8] = b"return redis.call(ARGV[1], KEYS[1], unpack(ARGV, 2))";

pub const LATENCY: Layout = Layout {
    title: "Latency at a fixed rate",
    caption: "The 99.9th percentile of the time from when a request was due to its reply.",
    better: Better::Lower,
    details: &["p50", "p99", "Longest"],
};

#[derive(Clone, Copy)]
enum Wrapping {
    Bare,
    Transaction,
    Script,
}

#[derive(Clone, Copy)]
struct Circumstance {
    transport: Transport,
    wrapping: Wrapping,
    connections: usize,
    depth: u64,
    keys: u64,
    value: usize,
    workers: Option<u32>,
}

pub struct Wide {
    name: String,
    filler: &'static str,
    request: String,
    circumstance: Circumstance,
}

pub struct Paced(Wide, u64);

pub fn table() -> impl Iterator<Item = Wide> {
    FAMILIES.iter().flat_map(|&family| {
        let applies = move |(_, it): &&(_, Circumstance)| {
            it.value == USUAL.value || family.2.contains("{value}") || family.1 == STRING
        };
        CIRCUMSTANCES.iter().filter(applies).map(move |&(name, circumstance)| Wide::new(family, name, circumstance))
    })
}

pub fn paced() -> impl Iterator<Item = Paced> {
    let circumstance = Circumstance { depth: 1, ..USUAL };
    FAMILIES.iter().flat_map(move |&it| RATES.map(|rate| Paced(Wide::new(it, &rate.to_string(), circumstance), rate)))
}

impl Wrapping {
    fn wrap(self, commands: &str) -> String {
        let scripted = |command: &str| {
            let words: Vec<_> = command.split_whitespace().collect();
            format!("EVALSHA $sha 1 {} {} {}", words[1], words[0], words[2..].join(" "))
        };
        match self {
            Wrapping::Bare => commands.into(),
            Wrapping::Transaction => format!("MULTI; {commands}; {commands}; EXEC"),
            Wrapping::Script => commands.split(';').map(scripted).collect::<Vec<_>>().join("; "),
        }
    }
}

impl Wide {
    fn new((family, filler, request): Family, name: &str, circumstance: Circumstance) -> Wide {
        let request = request.split('|').map(|it| circumstance.wrapping.wrap(it.trim())).collect::<Vec<_>>();
        Wide { name: format!("{family}/{name}"), filler, request: request.join(" | "), circumstance }
    }

    fn prepare(&self, trial: &Trial) -> Result<(Server, Load, Template)> {
        let Circumstance { transport, workers, connections, depth, keys, value, .. } = self.circumstance;
        let (keys, sizes) = (trial.count(keys), Sizes::Fixed(value));
        let server = trial.start(&Settings { transport, workers, ..Settings::default() })?;
        fill(&server, &mut Template::new(self.filler, keys, sizes)?, keys)?;
        let sha = server.client()?.load_script(SCRIPT)?;
        let template = Template::with_literals(&self.request, keys, sizes, &[("sha", sha.as_bytes())])?;
        let load = Load::connect(server.address(), trial.count(connections as u64) as usize, depth)?;
        Ok((server, load, template))
    }
}

impl Measure for Wide {
    fn name(&self) -> &str {
        &self.name
    }

    fn describe(&self) -> String {
        self.request.clone()
    }

    fn take(&self, trial: &Trial) -> Result<Reading> {
        let (server, load, template) = self.prepare(trial)?;
        time(trial, &server, load, template, MOST_COMMANDS)
    }
}

impl Measure for Paced {
    fn name(&self) -> &str {
        self.0.name()
    }

    fn describe(&self) -> String {
        format!("{}  ({} a second)", self.0.request, self.1)
    }

    fn take(&self, trial: &Trial) -> Result<Reading> {
        let (_server, mut load, mut template) = self.0.prepare(trial)?;
        load.run_paced(&mut template, self.1, trial.time / 5)?;
        let waits = load.run_paced(&mut template, self.1, trial.time)?;
        let wait = |quantile| Figure::micros(waits.value_at_quantile(quantile) as f64 / 1e3);
        Ok(Reading { headline: wait(0.999), details: vec![wait(0.5), wait(0.99), wait(1.0)] })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_alternative_is_wrapped_by_itself() {
        let wrapped =
            |wrapping| Wide::new(("", "", "A k 1; B j | C k"), "", Circumstance { wrapping, ..USUAL }).request;
        assert_eq!(wrapped(Wrapping::Script), "EVALSHA $sha 1 k A 1; EVALSHA $sha 1 j B  | EVALSHA $sha 1 k C ");
        assert_eq!(wrapped(Wrapping::Transaction), "MULTI; A k 1; B j; A k 1; B j; EXEC | MULTI; C k; C k; EXEC");
    }
}
