//! Whether a replica keeps up with a primary that is written to at full speed.

use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::thread::{self, sleep};
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow, ensure};

use super::speed::{CONNECTIONS, DEPTH, MOST_COMMANDS, SET, TRANSACTION};
use super::wait::poll;
use super::{KB, Measure, SMALL, STRINGS, Trial, fill};
use crate::client::Client;
use crate::load::{Load, PATIENCE};
use crate::report::{Better, Figure, Layout, Reading};
use crate::server::{Server, Settings};
use crate::template::{Sizes, Template};

pub const TABLE: &[Replica] = &[
    Replica { name: "replicated-set", request: SET, keys: 1_000_000, values: SMALL },
    Replica { name: "replicated-set-1kb", request: SET, keys: 100_000, values: Sizes::Fixed(KB) },
    Replica { name: "replicated-transaction", request: TRANSACTION, keys: 1_000_000, values: SMALL },
];

pub const LAYOUT: Layout = Layout {
    title: "Replication",
    caption: "Commands per wall-clock second on a primary that has a replica. One full sync is the least.",
    better: Better::Higher,
    details: &["Greatest lag", "Catching up", "Full syncs"],
};

/// How often the lag is read under load, and after it.
const SAMPLE: Duration = Duration::from_millis(10);
const LAST_SAMPLES: Duration = Duration::from_micros(500);

#[derive(Clone, Copy)]
pub struct Replica {
    name: &'static str,
    request: &'static str,
    keys: u64,
    values: Sizes,
}

impl Measure for Replica {
    fn name(&self) -> &str {
        self.name
    }

    fn describe(&self) -> String {
        format!("{}  (key count {}, with a replica)", self.request, self.keys)
    }

    fn take(&self, trial: &Trial) -> Result<Reading> {
        let (primary, keys) = (trial.start(&Settings::default())?, trial.count(self.keys));
        fill(&primary, &mut Template::new(STRINGS, keys, self.values)?, keys)?;
        let replica = attach_replica(trial, &primary)?;
        let mut gauge = Gauge { primary: primary.client()?, replica: replica.client()? };

        let mut load = Load::connect(&primary.tcp(), CONNECTIONS, DEPTH)?;
        let (mut template, time) = (Template::new(self.request, keys, self.values)?, trial.time);
        let (done, ended) = mpsc::channel::<()>();
        let (run, end, greatest_lag) = thread::scope(|scope| {
            let watcher = scope.spawn(|| gauge.greatest_lag(ended));
            let (run, end) = (load.run(&mut template, MOST_COMMANDS, time), Instant::now());
            drop(done);
            anyhow::Ok((run?, end, watcher.join().map_err(|_| anyhow!("the watcher panicked"))??))
        })?;
        while gauge.lag()? > 0 {
            ensure!(end.elapsed() < PATIENCE, "the replica did not catch up within {PATIENCE:?}");
            sleep(LAST_SAMPLES);
        }
        let catching_up = end.elapsed();

        let [written, copied] = [gauge.primary.key_count()?, gauge.replica.key_count()?];
        ensure!(copied == written, "the replica holds {copied} keys of the primary's {written}");
        Ok(Reading {
            headline: Figure::rate(run.commands, run.elapsed),
            details: vec![
                Figure::megabytes(greatest_lag as f64),
                Figure::millis(catching_up),
                Figure::count(gauge.primary.info_number("sync_full")?),
            ],
        })
    }
}

/// Starts a replica, and waits until the stream reaches it.
fn attach_replica(trial: &Trial, primary: &Server) -> Result<Server> {
    primary.client()?.call("CONFIG SET repl-diskless-sync-delay 0")?;
    let replica = trial.start(&Settings { replica_of: Some(primary.port()), ..Settings::default() })?;
    poll(primary, "the replica did not sync", |client| {
        client.call("SET key:nudge 1")?;
        Ok(client.call("WAIT 1 100")?.trim_end() == ":1")
    })?;
    Ok(replica)
}

struct Gauge {
    primary: Client,
    replica: Client,
}

impl Gauge {
    /// The replica is asked last, so that what is written between the two questions is not taken for lag.
    fn lag(&mut self) -> Result<u64> {
        let written = self.primary.number_in("replication", "master_repl_offset")?;
        Ok(written.saturating_sub(self.replica.number_in("replication", "slave_repl_offset")?))
    }

    fn greatest_lag(&mut self, ended: Receiver<()>) -> Result<u64> {
        let mut greatest = self.lag()?;
        while ended.recv_timeout(SAMPLE) == Err(RecvTimeoutError::Timeout) {
            greatest = greatest.max(self.lag()?);
        }
        Ok(greatest)
    }
}
