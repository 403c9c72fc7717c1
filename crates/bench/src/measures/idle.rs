//! What a server costs while nobody asks anything of it.

use std::thread::sleep;
use std::time::Instant;

use anyhow::Result;

use super::bytes::settled_bytes;
use super::{KB, Measure, SMALL, Trial, fill};
use crate::report::{Better, Figure, Layout, Reading};
use crate::server::{Server, Settings};
use crate::template::Sizes::{self, Fixed};
use crate::template::Template;

pub const TABLE: &[Idle] = &[
    Idle("start-up", Method::StartUp),
    Idle("resident", Method::Resident),
    Idle("cpu", Method::Cpu { keys: 0 }),
    Idle("cpu-10m-keys-with-ttl", Method::Cpu { keys: 10_000_000 }),
    Idle("connection", Method::Connection { echoed: SMALL }),
    Idle("connection-after-100kb", Method::Connection { echoed: Fixed(100 * KB) }),
];

pub const LAYOUT: Layout = Layout {
    title: "Idle",
    caption: "The time from starting the program to its first reply; its resident memory; its CPU time in a second; \
              and the growth of resident memory for each of 10,000 connections that have had one `ECHO`.",
    better: Better::Lower,
    details: &[],
};

const CONNECTIONS: u64 = 10_000;

#[derive(Clone, Copy)]
pub struct Idle(&'static str, Method);

#[derive(Clone, Copy)]
enum Method {
    StartUp,
    Resident,
    Cpu { keys: u64 },
    Connection { echoed: Sizes },
}

impl Measure for Idle {
    fn name(&self) -> &str {
        self.0
    }

    fn describe(&self) -> String {
        match self.1 {
            Method::StartUp => "from starting the program to its first reply".into(),
            Method::Resident => "resident memory with no keys".into(),
            Method::Cpu { keys } => format!("CPU time in a second, with {keys} keys that expire in 1 to 12 days"),
            Method::Connection { echoed } => format!("{CONNECTIONS} connections after an ECHO of {} B", echoed.mean()),
        }
    }

    fn take(&self, trial: &Trial) -> Result<Reading> {
        trial.kept.set(None);
        let (began, server) = (Instant::now(), trial.start(&Settings::default())?);
        let headline = match self.1 {
            Method::StartUp => Figure::millis(began.elapsed()),
            Method::Resident => Figure::megabytes(settled_bytes(&server, trial.time)?),
            Method::Cpu { keys } => cpu(trial, &server, trial.count(keys))?,
            Method::Connection { echoed } => per_connection(trial, &server, echoed)?,
        };
        Ok(Reading { headline, details: Vec::new() })
    }
}

fn cpu(trial: &Trial, server: &Server, keys: u64) -> Result<Figure> {
    fill(server, &mut Template::new("SET key:{next} {value} EX {small}{small}", 1, SMALL)?, keys)?;
    sleep(2 * trial.time);
    let (before, time) = (server.cpu_time()?, 5 * trial.time);
    sleep(time);
    Ok(Figure::micros((server.cpu_time()? - before).div_duration_f64(time) * 1e6))
}

fn per_connection(trial: &Trial, server: &Server, echoed: Sizes) -> Result<Figure> {
    let count = trial.count(CONNECTIONS);
    server.client()?.call(&format!("CONFIG SET maxclients {}", CONNECTIONS + 10))?;
    let mut request = Vec::new();
    Template::new("ECHO {value}", 1, echoed)?.write(&mut request);
    let connect = |_| server.client().and_then(|mut client| client.exchange(&request).map(|_| client));
    // The first brings in the code that all of them run.
    let (_first, before) = (connect(0)?, settled_bytes(server, trial.time)?);
    let _others = (0..count).map(connect).collect::<Result<Vec<_>>>()?;
    sleep(trial.time);
    Ok(Figure::bytes((settled_bytes(server, trial.time)? - before) / count as f64))
}
