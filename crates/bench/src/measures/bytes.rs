//! Resident memory, as the kernel counts it.

use std::thread::sleep;
use std::time::Duration;

use anyhow::{Result, ensure};

use super::datasets::*;
use super::{KB, LRU, MB, MIXED, Measure, SMALL, STRINGS, Trial, fill, overflow};
use crate::load::send_all;
use crate::report::{Better, Figure, Layout, Reading};
use crate::server::{Server, Settings};
use crate::template::Sizes::{self, Between, Fixed};
use crate::template::Template;

const WITH_TTL: &str = "SET key:{next} {value} EX 3600";

pub const TABLE: &[Bytes] = &[
    per_item("strings", STRINGS, SMALL, 1_000_000),
    per_item("strings-ttl", WITH_TTL, SMALL, 1_000_000),
    per_item("strings-300b-ttl", WITH_TTL, Fixed(300), 500_000),
    per_item("counters", "INCRBY key:{next} 1{small}{small}", Fixed(0), 1_000_000),
    per_item("strings-mixed-sizes", STRINGS, MIXED, 250_000),
    Bytes { name: "after-deleting-4-in-5", method: Method::AfterDeleting { value_length: 200, keys: 1_000_000 } },
    Bytes { name: "peak-changing-sizes", method: Method::PeakOfCache { maxmemory: 256 * MB } },
];

const COLLECTIONS: &[Dataset] = &[HASH, HASH_TTL, SET, INTEGER_SET, LIST, SORTED_SET, STREAM, GEO, HYPERLOGLOG];

pub const LAYOUT: Layout = Layout {
    title: "Bytes per item",
    caption: "In B, the growth of resident memory per key beyond the key's and value's own bytes, \
              or per element of a collection beyond its strings. \
              After deleting, its growth over the bytes of the remaining keys and values. \
              At the peak, all resident memory over `maxmemory`.",
    better: Better::Lower,
    details: &["With the user's bytes"],
};

/// A table's share of a key halves between one resize and the next, so any single count would flatter somebody.
const COUNTS_PER_DOUBLING: u32 = 4;

/// Each phase replaces the whole cache with values that do not fit the holes left by the one before.
const PHASES: [Sizes; 4] = [Between(64, 128), Between(KB, 2 * KB), Between(200, 400), Between(8 * KB, 16 * KB)];

/// Memory that is still falling after this many pauses is taken as it stands.
const MOST_PAUSES: u32 = 15;

#[derive(Clone, Copy)]
pub struct Bytes {
    name: &'static str,
    method: Method,
}

#[derive(Clone, Copy)]
enum Method {
    /// `template` is one command that adds one key, and its first two arguments are the user's bytes.
    PerItem {
        template: &'static str,
        values: Sizes,
        keys: u64,
    },
    AfterDeleting {
        value_length: usize,
        keys: u64,
    },
    PeakOfCache {
        maxmemory: usize,
    },
}

const fn per_item(name: &'static str, template: &'static str, values: Sizes, keys: u64) -> Bytes {
    Bytes { name, method: Method::PerItem { template, values, keys } }
}

impl Measure for Bytes {
    fn name(&self) -> &str {
        self.name
    }

    fn describe(&self) -> String {
        match self.method {
            Method::PerItem { template, keys, .. } => format!("{template}  (from {keys} keys to twice as many)"),
            Method::AfterDeleting { value_length, keys } => {
                format!("{keys} values of {value_length} B, then DEL of a random four in five")
            }
            Method::PeakOfCache { maxmemory } => {
                format!("a cache of {} MB, overwritten by {} ranges of sizes in turn", maxmemory / MB, PHASES.len())
            }
        }
    }

    fn take(&self, trial: &Trial) -> Result<Reading> {
        match self.method {
            Method::PerItem { template, values, keys } => {
                let mut template = Template::new(template, 1, values)?;
                growth_per_item(trial, trial.count(keys), |server, keys| {
                    fill(server, &mut template, keys).map(|()| template.user_bytes())
                })
            }
            Method::AfterDeleting { value_length, keys } => after_deleting(trial, value_length, trial.count(keys)),
            Method::PeakOfCache { maxmemory } => peak_of_cache(trial, trial.maxmemory(maxmemory)),
        }
    }
}

/// The bytes of an element in collections of one size. The largest size is a single collection, which grows.
pub struct CollectionBytes {
    name: String,
    dataset: Dataset,
    size: u64,
}

pub fn of_collections() -> impl Iterator<Item = CollectionBytes> {
    COLLECTIONS.iter().flat_map(|&dataset| {
        SIZES.map(|size| CollectionBytes { name: format!("{}/{size}", dataset.name), dataset, size })
    })
}

impl Measure for CollectionBytes {
    fn name(&self) -> &str {
        &self.name
    }

    fn describe(&self) -> String {
        format!("{}  (from {ELEMENTS} elements to twice as many)", self.dataset.request)
    }

    fn take(&self, trial: &Trial) -> Result<Reading> {
        let least = trial.count(ELEMENTS);
        let items = if self.size == ELEMENTS { 2 * least } else { self.size };
        let (mut template, mut held) = (Shape { keys: 1, items }.template(self.dataset.request)?, 0);
        growth_per_item(trial, least, |server, elements| {
            self.dataset.add(server, &mut template, elements - std::mem::replace(&mut held, elements))?;
            Ok(elements * self.dataset.user_bytes)
        })
    }
}

/// `grow` brings the server up to a number of items, and returns the user's bytes in all of them.
fn growth_per_item(trial: &Trial, least: u64, mut grow: impl FnMut(&Server, u64) -> Result<u64>) -> Result<Reading> {
    let server = trial.start(&Settings::default())?;
    let pause = trial.time / 4;
    let empty = settled_bytes(&server, pause)?;
    let steps = f64::from(COUNTS_PER_DOUBLING);
    let (mut whole, mut users) = (0.0, 0.0);
    for step in 0..COUNTS_PER_DOUBLING {
        let items = (least as f64 * (f64::from(step) / steps).exp2()).round();
        users += grow(&server, items as u64)? as f64 / items / steps;
        whole += (settled_bytes(&server, pause)? - empty) / items / steps;
    }
    Ok(Reading { headline: Figure::bytes(whole - users), details: vec![Figure::bytes(whole)] })
}

fn after_deleting(trial: &Trial, value_length: usize, keys: u64) -> Result<Reading> {
    let server = trial.start(&Settings::default())?;
    let empty = settled_bytes(&server, trial.time / 4)?;
    let mut template = Template::new("SET key:{next} {value} | 4: SET del:{next} {value}", 1, Fixed(value_length))?;
    fill(&server, &mut template, keys)?;
    send_all(&server.tcp(), &mut Template::plain("DEL del:{next}")?, keys)?;
    let left = server.client()?.key_count()?;
    ensure!(0 < left && left < keys, "{left} of {keys} keys are left");
    let users = (template.user_bytes() / keys * left) as f64;
    let growth = settled_bytes(&server, trial.time)? - empty;
    Ok(Reading { headline: Figure::times(growth / users), details: vec![Figure::megabytes(growth)] })
}

fn peak_of_cache(trial: &Trial, maxmemory: u64) -> Result<Reading> {
    let server = trial.start(&Settings { cache: Some((maxmemory, LRU)), ..Settings::default() })?;
    let mut next = 0;
    for sizes in PHASES {
        next = overflow(&server, sizes, maxmemory + maxmemory / 4, next)?;
    }
    let peak = server.peak_resident_bytes()? as f64;
    Ok(Reading { headline: Figure::times(peak / maxmemory as f64), details: vec![Figure::megabytes(peak)] })
}

/// Resident memory once a `pause` has passed in which it fell by under a thousandth. Servers finish resizing and
/// give pages back in the background.
pub fn settled_bytes(server: &Server, pause: Duration) -> Result<f64> {
    let mut bytes = server.resident_bytes()?;
    for _ in 0..MOST_PAUSES {
        sleep(pause);
        let before = std::mem::replace(&mut bytes, server.resident_bytes()?);
        if bytes >= before - before / 1000 {
            break;
        }
    }
    Ok(bytes as f64)
}
