//! Who must hear of a shard's changes, and how caching clients come to be among them.

use std::sync::Arc;

use resp::Args;
use store::Hash;

use super::Keyspace;
use super::watch::Watchers;
use crate::client::Client;
use crate::command::{Command, Flags, Scope};
use crate::context::Step;
use crate::tracking::{Readers, Tally};

/// How many keys of the tracking table one step of background work deals with.
const TENDED: usize = 64;
/// How many such steps are taken at once to make room for clients.
const SHEDDING_STEPS: usize = 32;

#[derive(Default)]
pub(super) struct Audience {
    /// Whether any client may watch or cache the shard's keys.
    pub is_present: bool,
    pub watchers: Watchers,
    pub readers: Readers,
    /// Whether any client may follow prefixes. It is found out to be false at the first change after the last has left.
    pub broadcasts: bool,
}

impl Audience {
    /// Follows anybody's leaving.
    pub fn review(&mut self) {
        self.is_present = self.broadcasts || !self.watchers.is_empty() || !self.readers.is_empty();
    }
}

impl Keyspace {
    /// Has a client told when the keys that a call has just read next change. Their shards must still be locked.
    pub fn remember_reads(&mut self, client: &Arc<Client>, command: &Command, args: Args<'_>) {
        // The calls of a script are tracked one by one.
        if !command.is(Flags::READONLY) || command.scope == Scope::Script {
            return;
        }
        let (engine, most) = (self.engine, self.most_tracked());
        for name in command.keys_in(args) {
            let key = engine.hasher.key(name);
            let audience = &mut self.held.get_mut(key.hash.shard(self.held.count())).audience;
            audience.is_present = true;
            // Each key makes more room than it takes, so that readers cannot outrun the background.
            let mut owed = 2 * audience.readers.add(engine, key, client, &mut self.books.post);
            while owed > 0 && engine.tracking.exceeds(most) && !audience.readers.is_empty() {
                owed -= audience.readers.evict(engine, key.hash, &mut self.books.post);
            }
        }
    }

    /// The same for a blocked client that has just been served. Whether it meant to cache that reply is not known here.
    pub fn track_served(&mut self, client: &Arc<Client>, command: &Command, args: Args<'_>) {
        if client.tracked.follows_reads() {
            self.remember_reads(client, command, args);
        }
    }

    /// Has a shard's changes broadcast from now on. False means that it is busy.
    pub fn broadcast_from(&mut self, number: usize) -> bool {
        self.visit(number, |shard, _| (shard.audience.broadcasts, shard.audience.is_present) = (true, true)).is_some()
    }

    /// Tells every caching client to forget all that it has. Every shard must be locked.
    pub(super) fn invalidate_all(&mut self) {
        for number in 0..self.shard_count() {
            let audience = &mut self.held.get_mut(number).audience;
            audience.readers.discard(self.engine);
            audience.review();
        }
        self.engine.tracking.invalidate_all(self.engine, &mut self.books.post);
    }

    fn most_tracked(&self) -> Tally {
        Tally::most(&self.settings, &self.limits, self.engine)
    }

    /// Frees some of what a flush left of the tracking table, trims it towards its limits, or rids it of clients that
    /// have left.
    pub fn tend_readers(&mut self) -> Step {
        self.tend_readers_towards(self.most_tracked())
    }

    /// Gives up some of the table for clients that are over their limit. Returns whether it is shrinking.
    pub fn shed_readers(&mut self) -> bool {
        let most = self.most_tracked();
        let first = self.tend_readers_towards(most);
        let mut step = first;
        for _ in 1..SHEDDING_STEPS {
            if step == Step::More {
                step = self.tend_readers_towards(most);
            }
        }
        // With nothing to do here, another worker is at it or the table is empty.
        first != Step::Blocked
    }

    fn tend_readers_towards(&mut self, most: Tally) -> Step {
        let engine = self.engine;
        // One worker at a time, or they would trim too much between them.
        let Some(mut upkeep) = engine.tracking.upkeep_if_due(most) else { return Step::Done };
        if engine.tracking.free_discarded(engine, TENDED) {
            return Step::More;
        }
        if engine.tracking.exceeds(most) {
            return self.round(|shard, books| {
                let readers = &mut shard.audience.readers;
                let may_go_on = |_: &usize| engine.tracking.exceeds(most);
                let evict = |_: &usize| readers.evict(engine, Hash::default(), &mut books.post) > 0;
                (0..TENDED).take_while(may_go_on).take_while(evict).count() > 0
            });
        }
        let Some((number, from)) = *upkeep else { return Step::Done };
        let swept = self.visit(number, |shard, _| {
            let next = shard.audience.readers.sweep(engine, from, TENDED);
            shard.audience.review();
            next
        });
        *upkeep = match swept {
            None => return Step::Blocked,
            Some(Some(next)) => Some((number, next)),
            Some(None) => Some((number + 1, Hash::default())).filter(|_| number + 1 < self.shard_count()),
        };
        Step::More
    }
}
