//! What is measured. Each kind has a file that begins with its table, where a measure is one line.

mod big_keys;
mod bytes;
mod collection_speed;
mod datasets;
mod feature_speed;
mod idle;
mod replica;
mod scale;
pub mod soak;
mod speed;
mod wait;
mod wide;

use std::cell::Cell;
use std::time::Duration;

use anyhow::{Result, ensure};

use crate::load::send_all;
use crate::machine::Cores;
use crate::report::{Layout, Reading};
use crate::server::{Binary, Server, Settings};
use crate::template::{Sizes, Template};

const KB: usize = 1 << 10;
const MB: usize = 1 << 20;

const SMALL: Sizes = Sizes::Fixed(32);
const MIXED: Sizes = Sizes::Between(16, 4 * KB);
const LRU: &str = "allkeys-lru";
const LFU: &str = "allkeys-lfu";

/// Writes the keys that `key:{key}` draws from.
const STRINGS: &str = "SET key:{next} {value}";

/// Below this, what an empty server and its connections use would leave no room for keys.
const LEAST_MAXMEMORY: u64 = 16 * MB as u64;

pub trait Measure {
    fn name(&self) -> &str;

    /// One line for `--list`.
    fn describe(&self) -> String;

    /// Takes one reading from a server of its own, or from the one that the trial has kept.
    fn take(&self, trial: &Trial) -> Result<Reading>;
}

/// Measures that share a table.
pub struct Kind {
    pub name: &'static str,
    pub layout: Layout,
    pub measures: Vec<Box<dyn Measure>>,
}

impl Kind {
    fn new(name: &'static str, layout: Layout) -> Kind {
        Kind { name, layout, measures: Vec::new() }
    }

    fn with(mut self, table: impl Iterator<Item = impl Measure + 'static>) -> Kind {
        self.measures.extend(table.map(|measure| Box::new(measure) as Box<dyn Measure>));
        self
    }
}

pub fn all() -> Vec<Kind> {
    vec![
        Kind::new("speed", speed::LAYOUT)
            .with(speed::TABLE.iter().copied())
            .with(feature_speed::TABLE.iter().copied())
            .with(collection_speed::table()),
        Kind::new("wide", speed::LAYOUT).with(wide::table()),
        Kind::new("latency", wide::LATENCY).with(wide::paced()),
        Kind::new("bytes", bytes::LAYOUT).with(bytes::TABLE.iter().copied()).with(bytes::of_collections()),
        Kind::new("wait", wait::LAYOUT).with(wait::TABLE.iter().copied()).with(big_keys::table()),
        Kind::new("replica", replica::LAYOUT).with(replica::TABLE.iter().copied()),
        Kind::new("idle", idle::LAYOUT).with(idle::TABLE.iter().copied()),
        Kind::new("scale", scale::LAYOUT).with(scale::TABLE.iter().copied()),
    ]
}

/// A server that the next measure may use again, with the name and shape of the dataset that it holds.
pub type Kept = Cell<Option<((&'static str, datasets::Shape), Server)>>;

/// One server's turn at a measure.
pub struct Trial<'a> {
    pub binary: &'a Binary,
    pub cores: &'a Cores,
    pub time: Duration,
    pub scale_down: u64,
    pub kept: &'a Kept,
}

impl Trial<'_> {
    fn start(&self, settings: &Settings) -> Result<Server> {
        self.kept.set(None);
        Server::start(self.binary, settings, self.cores)
    }

    fn count(&self, full_size: u64) -> u64 {
        full_size.div_ceil(self.scale_down)
    }

    fn maxmemory(&self, full_size: usize) -> u64 {
        self.count(full_size as u64).max(LEAST_MAXMEMORY)
    }
}

/// Sends `template` until the server has `keys` keys, and fails if any is missing.
fn fill(server: &Server, template: &mut Template, keys: u64) -> Result<()> {
    let mut client = server.client()?;
    send_all(&server.tcp(), template, keys.saturating_sub(client.key_count()?))?;
    let held = client.key_count()?;
    ensure!(held == keys, "the server holds {held} keys of the {keys} written");
    Ok(())
}

/// Writes new keys, numbered from `first`, whose values alone come to `bytes`. Fails unless some keys were evicted.
/// Returns the first unused number.
fn overflow(server: &Server, sizes: Sizes, bytes: u64, first: u64) -> Result<u64> {
    let keys = bytes / sizes.mean();
    send_all(&server.tcp(), &mut Template::new(STRINGS, 1, sizes)?.starting_at(first), keys)?;
    ensure!(server.client()?.info_number("evicted_keys")? > 0, "the server evicted nothing from a full cache");
    Ok(first + keys)
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;

    use super::*;

    #[test]
    fn no_two_measures_of_a_kind_share_a_name() {
        for kind in all() {
            let mut names = HashSet::new();
            for measure in &kind.measures {
                assert!(names.insert(measure.name()), "{}/{}", kind.name, measure.name());
            }
        }
    }
}
