//! Whether an item costs the same time and memory at ten times the usual size.

use anyhow::Result;

use super::bytes::settled_bytes;
use super::datasets::{HASH, LIST, SET, SORTED_SET, STREAM, Shape};
use super::speed::{CONNECTIONS, DEPTH, MOST_COMMANDS};
use super::{Measure, Trial};
use crate::load::{Load, send_all};
use crate::report::{Better, Figure, Layout, Reading};
use crate::server::Settings;

pub const TABLE: &[Scale] = &[
    Scale { name: "keys", add: "SET key:{next} {value}", read: "GET key:{item}" },
    Scale { name: "keys-ttl", add: "SET key:{next} {value} EX {small}{small}", read: "GET key:{item}" },
    Scale { name: "hash", add: HASH.request, read: "HGET key:{key} f:{item}" },
    Scale { name: "set", add: SET.request, read: "SISMEMBER key:{key} m:{item}" },
    Scale { name: "list", add: LIST.request, read: "LINDEX key:{key} {half}" },
    Scale { name: "sorted-set", add: SORTED_SET.request, read: "ZSCORE key:{key} m:{item}" },
    Scale { name: "stream", add: STREAM.request, read: "XRANGE key:{key} 1{item} + COUNT 1" },
];

pub const LAYOUT: Layout = Layout {
    title: "Ten times the size",
    caption: "With 30 million keys or elements of one key, against 3 million: the greatest ratio among the CPU time \
              to add an item, the CPU time to read a random one, and the resident bytes of one.",
    better: Better::Lower,
    details: &["Add, 3M", "Add, 30M", "Read, 3M", "Read, 30M", "Bytes, 3M", "Bytes, 30M"],
};

const USUAL: u64 = 3_000_000;
const GROWTH: u64 = 10;

#[derive(Clone, Copy)]
pub struct Scale {
    name: &'static str,
    add: &'static str,
    read: &'static str,
}

impl Measure for Scale {
    fn name(&self) -> &str {
        self.name
    }

    fn describe(&self) -> String {
        format!("{}, then {}  ({USUAL} items and {GROWTH} times as many)", self.add, self.read)
    }

    fn take(&self, trial: &Trial) -> Result<Reading> {
        let (usual, large) = (self.costs(trial, 1)?, self.costs(trial, GROWTH)?);
        let units = [Figure::micros, Figure::micros, Figure::bytes];
        Ok(Reading {
            headline: Figure::times((0..3).map(|at| large[at] / usual[at]).fold(0.0, f64::max)),
            details: (0..3).flat_map(|at| [usual[at], large[at]].map(units[at])).collect(),
        })
    }
}

impl Scale {
    /// Microseconds to add an item and to read one, and its bytes, at so many `times` the usual size.
    fn costs(&self, trial: &Trial, times: u64) -> Result<[f64; 3]> {
        let (server, usual) = (trial.start(&Settings::default())?, trial.count(USUAL));
        let (shape, empty) = (Shape { keys: 1, items: usual * times }, settled_bytes(&server, trial.time / 4)?);
        let (mut add, started) = (shape.template(self.add)?, server.cpu_time()?);
        for _ in 0..times {
            send_all(&server.tcp(), &mut add, usual)?;
        }
        let adding = (server.cpu_time()? - started).as_secs_f64();
        let bytes = settled_bytes(&server, trial.time / 4)? - empty;

        let (mut load, started) = (Load::connect(&server.tcp(), CONNECTIONS, DEPTH)?, server.cpu_time()?);
        let reads = load.run(&mut shape.template(self.read)?, MOST_COMMANDS, trial.time)?.commands;
        let (reading, items) = ((server.cpu_time()? - started).as_secs_f64(), shape.items as f64);
        Ok([adding * 1e6 / items, reading * 1e6 / reads as f64, bytes / items])
    }
}
