//! What all migrations share: threads, idle connections, and the knowledge of which keys are on their way.

use std::collections::HashSet;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::mpsc::{self, Receiver};
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};
use std::{mem, thread};

use parking_lot::Mutex;
use store::Db;
use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::delivery::{Line, Receipt, deliver};
use super::{Round, Target};
use crate::engine::Engine;

/// Rounds under way at once, besides those that a worker waits for. With the idle connections, their sockets fit among
/// the files that the server keeps for itself.
const MOST_THREADS: usize = 8;
const MOST_IDLE: usize = 8;
/// How long an idle connection is kept, as in Redis.
const IDLE_TIME: Duration = Duration::from_secs(10);

#[derive(Default)]
pub(crate) struct Migrations {
    threads: AtomicUsize,
    idle: Mutex<Idle>,
    /// Hashes of keys. Keys that are mistaken for each other only take turns.
    in_transit: Mutex<HashSet<u64>>,
}

#[derive(Default)]
struct Idle {
    /// The oldest first, each with the time at which it is closed.
    lines: Vec<(Target, Line, Instant)>,
    /// Whether a thread has stayed to close them.
    is_swept: bool,
}

/// The sole right to migrate some keys. If two migrations had one key, the later would find it gone and delete it at
/// the target.
pub(super) struct Ticket {
    migrations: &'static Migrations,
    hashes: Vec<u64>,
}

impl Drop for Ticket {
    fn drop(&mut self) {
        let mut in_transit = self.migrations.in_transit.lock();
        self.hashes.iter().for_each(|hash| _ = in_transit.remove(hash));
        if in_transit.is_empty() {
            in_transit.shrink_to_fit();
        }
    }
}

impl Migrations {
    pub fn idle_connections(&self) -> usize {
        self.idle.lock().lines.len()
    }

    /// `None` means that one of the keys is on its way already.
    pub(super) fn ticket(&'static self, db: Db, names: &[&[u8]]) -> Option<Ticket> {
        let hashes: Vec<_> = names.iter().map(|name| xxh3_64_with_seed(name, db.into())).collect();
        let mut in_transit = self.in_transit.lock();
        if hashes.iter().any(|hash| in_transit.contains(hash)) {
            return None;
        }
        in_transit.extend(&hashes);
        Some(Ticket { migrations: self, hashes })
    }

    /// Has a thread deliver a round, unless all are busy and it can wait. The channel closes if none can be started.
    pub(super) fn dispatch(
        &'static self,
        engine: &'static Engine,
        round: &Arc<Round>,
        is_urgent: bool,
    ) -> Option<Receiver<Receipt>> {
        self.threads
            .fetch_update(Relaxed, Relaxed, |count| (is_urgent || count < MOST_THREADS).then_some(count + 1))
            .ok()?;
        let ((sender, receiver), round) = (mpsc::channel(), Arc::downgrade(round));
        let courier = move || {
            let receipt = self.carry(engine, &round);
            self.threads.fetch_sub(1, Relaxed);
            _ = receipt.map(|receipt| sender.send(receipt));
            self.sweep();
        };
        if thread::Builder::new().name("migration".into()).spawn(courier).is_err() {
            self.threads.fetch_sub(1, Relaxed);
        }
        Some(receiver)
    }

    /// It lets go of the round before it returns, so the job's end is the ticket's too.
    fn carry(&self, engine: &Engine, round: &Weak<Round>) -> Option<Receipt> {
        let round = round.upgrade()?;
        let target = &round.route.target;
        let mut line = {
            let lines = &mut self.idle.lock().lines;
            lines.iter().rposition(|(other, ..)| other == target).map(|place| lines.remove(place).1)
        };
        let receipt = deliver(engine, &round, &mut line);
        if let Some(line) = line {
            let lines = &mut self.idle.lock().lines;
            lines.drain(..lines.len().saturating_sub(MOST_IDLE - 1));
            lines.push((target.clone(), line, Instant::now() + IDLE_TIME));
        }
        Some(receipt)
    }

    /// Stays until no idle connection is left, unless another thread does.
    fn sweep(&self) {
        if mem::replace(&mut self.idle.lock().is_swept, true) {
            return;
        }
        loop {
            let (mut idle, now) = (self.idle.lock(), Instant::now());
            idle.lines.retain(|&(.., end)| end > now);
            let Some(&(.., end)) = idle.lines.first() else {
                idle.is_swept = false;
                return;
            };
            drop(idle);
            thread::sleep(end - now);
        }
    }
}
