//! Where a snapshot goes.

use std::fs::File;
use std::io;
use std::sync::Arc;

use config::Settings;

use super::contents::Contents;
use super::{Attempt, Purpose};
use crate::appending::Rewrite;
use crate::engine::Engine;
use crate::keyspace::Keyspace;
use crate::memory::Limits;
use crate::replication::{Position, Transfer};
use crate::snapshot::Snapshot;

#[derive(Clone)]
pub(super) enum Destination {
    /// With a position, a server that starts from it needs no full sync.
    Dump(Option<Position>),
    Base(Rewrite),
    Replicas(Arc<Transfer>),
}

impl Destination {
    /// At the snapshot's instant. `None` means that this one will not do.
    pub fn choose(keys: &Keyspace, purpose: Purpose, keeps_dead: bool) -> Option<Destination> {
        let engine = keys.engine;
        let position = engine.position_of_instant().filter(|_| !engine.loading.is_underway())?;
        match purpose {
            Purpose::Rewrite => engine.begin_rewrite().map(Destination::Base),
            Purpose::Sync => engine.begin_transfer(&keys.settings).map(Destination::Replicas),
            // Replicas would never hear of the end of a key that is left out.
            _ => Some(Destination::Dump(position.filter(|_| keeps_dead || keys.next_due() >= keys.now))),
        }
    }

    pub fn is_dump(&self) -> bool {
        matches!(self, Destination::Dump(_)) || matches!(self, Destination::Replicas(transfer) if !transfer.has_mark)
    }

    /// On the save's thread. `conclude` is called once, as soon as the next save may begin.
    pub fn write(
        &self,
        engine: &'static Engine,
        settings: &Settings,
        attempt: &Attempt,
        snapshot: Snapshot,
        conclude: impl FnOnce(io::Result<u64>),
    ) {
        let (is_queue_long, limits) = (snapshot.pressure(), Limits::new(settings, engine));
        let contents = |position| Contents { engine, settings, attempt, snapshot, position };
        let dump = settings.dir.join(&settings.dbfilename);
        match self {
            Destination::Dump(position) => conclude(contents(position.clone()).save(&dump)),
            Destination::Base(rewrite) => conclude(engine.rewrite(rewrite, |path| contents(None).save(path))),
            Destination::Replicas(transfer) if transfer.has_mark => {
                let is_pressed = || is_queue_long() || engine.snapshot_holds_writers_back(&limits);
                let contents = contents(transfer.position());
                conclude(transfer.send(None, &is_pressed, |pipe| contents.stream(transfer.has_keys, pipe)));
            }
            Destination::Replicas(transfer) => {
                let saved = contents(transfer.position()).save(&dump);
                // It is opened before another save can replace it.
                let opened = saved.as_ref().ok().map(|&size| (size, File::open(&dump)));
                conclude(saved);
                let Some((size, file)) = opened else { return };
                let sent = transfer.send(Some(size), &|| false, |pipe| {
                    io::copy(&mut io::BufReader::with_capacity(1 << 18, file?), pipe).map(drop)
                });
                _ = sent.inspect_err(|cause| transfer.fail(cause));
            }
        }
    }

    pub fn conclude(&self, engine: &Engine, attempt: &Attempt, outcome: &io::Result<u64>) {
        match (self, outcome) {
            (Destination::Base(_), _) => {
                engine
                    .conclude_rewrite(Some(outcome).filter(|it| it.is_ok() || !attempt.is_cancelled()), attempt.began);
            }
            (Destination::Replicas(transfer), Err(cause)) => transfer.fail(cause),
            _ => {}
        }
    }
}
