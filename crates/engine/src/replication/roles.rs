//! Becoming a replica or a primary, and a replica's taking of its primary's stream.

use std::sync::atomic::Ordering::Release;

use config::Address;
use tracing::{info, warn};

use super::{State, Upstream, link};
use crate::blocking::Ending;
use crate::engine::{Engine, random_id};
use crate::replay::Chunk;

impl State {
    fn change_role(&mut self, engine: &'static Engine, primary: Option<Address>) {
        self.link += 1;
        self.upstream.take().and_then(|upstream| upstream.client).inspect(|client| engine.kill(client));
        self.upstream = primary.clone().map(|address| Upstream::new(address, engine.host.now()));
        self.needed_at = engine.host.now();
        // Published first, so that a worker which takes up the new settings takes up the role with them.
        engine.replication.is_replica.store(primary.is_some(), Release);
        engine.replication.holds_writers.fetch_or(self.is_mid_chunk && primary.is_none(), Release);
        engine.note_primary(primary);
    }

    pub(super) fn follow(&mut self, engine: &'static Engine, primary: Address) {
        info!("Following the primary at {primary}");
        self.change_role(engine, Some(primary));
        link::start(engine, self.link);
    }

    pub(super) fn lead(&mut self, engine: &'static Engine) {
        info!("This server is now a primary");
        self.branch(engine, random_id());
        engine.journal.with(|streams| (streams.replicas.is_open, streams.replicas.db) = (self.has_history, None));
        self.change_role(engine, None);
    }
}

impl Engine {
    /// False means that it follows that primary already.
    pub(crate) fn follow(&'static self, primary: Address) -> bool {
        let is_same =
            |it: &Upstream| it.address.port == primary.port && it.address.host.eq_ignore_ascii_case(&primary.host);
        self.replication.change(|state| {
            let is_new = !state.upstream.as_ref().is_some_and(is_same);
            if is_new {
                state.follow(self, primary.clone());
            }
            is_new
        })
    }

    pub(crate) fn lead(&'static self) {
        self.replication.change(|state| state.upstream.is_some().then(|| state.lead(self)));
    }

    /// Connects to the primary that the settings name, once the data has been loaded.
    pub(crate) fn begin_following(&'static self) {
        self.replication.change(|state| state.upstream.is_some().then(|| link::start(self, state.link)));
    }

    /// What they wait for may be a write, or the replicas of a primary.
    pub(super) fn unblock_all(&self) {
        for client in self.clients.all().iter().filter(|client| client.end_wait(Ending::Demoted)) {
            self.poke(client);
        }
    }

    /// Adds a chunk to the history just before it is run. False means that its link has been given up.
    pub(crate) fn begin_chunk(&self, link: u64, chunk: &Chunk) -> bool {
        self.replication.change(|state| {
            state.is_mid_chunk = state.link == link && state.has_history && !self.loading.is_underway();
            if state.is_mid_chunk {
                self.journal.with(|streams| {
                    streams.replicas.log.append(&chunk.bytes);
                    streams.replicas.db = Some(chunk.db);
                });
            }
            state.is_mid_chunk
        })
    }

    pub(crate) fn end_chunk(&self, is_whole: bool) {
        self.replication.change(|state| {
            state.is_mid_chunk = false;
            if !is_whole {
                warn!("Some of the primary's writes could not be made, so the next sync has to be a full one");
                return state.reset(self, None);
            }
            self.replication.applied.store(self.journal.with(|streams| streams.replicas.log.end()), Release);
        });
    }
}
