//! `CLIENT TRACKING`: telling clients when keys that they may have cached change.
//!
//! A read is noted in its key's shard before that is unlocked, and a change looks there under the same lock. So no
//! change falls between a read and its noting, whichever workers make them. As in Redis, keys are told apart by name
//! alone, whatever their databases.

mod broadcast;
mod readers;
#[cfg(test)]
mod tests;
mod tracker;

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicIsize, AtomicUsize};

use config::Settings;
use parking_lot::{Mutex, MutexGuard, RwLock};
use resp::{Protocol, Reply};
use store::Hash;

pub(crate) use self::broadcast::Bulletin;
use self::broadcast::Followers;
pub(crate) use self::readers::Readers;
pub(crate) use self::tracker::{Mode, Tracked, Tracker};
use crate::client::Client;
use crate::engine::Engine;
use crate::locks::Apart;
use crate::memory::Limits;
use crate::post::Post;

/// The table may take one part in so many of the clients' account, and so may the prefixes.
const SHARE_OF_CLIENTS: usize = 4;
/// The table is swept once one of its items in so many may be of a client that has left.
const STALE_SHARE: isize = 8;

/// A size of the table, or a change to it. An item is one client's interest in one key.
#[derive(Clone, Copy, Default)]
pub(crate) struct Tally {
    keys: isize,
    items: isize,
    bytes: isize,
}

impl Tally {
    /// While clients are over their limit, the table gives way to them.
    pub fn most(settings: &Settings, limits: &Limits, engine: &Engine) -> Tally {
        let keys = isize::try_from(settings.tracking_table_max_keys).ok().filter(|&keys| keys > 0);
        let is_full = engine.client_memory() > limits.clients;
        let bytes = if is_full { 0 } else { (limits.clients / SHARE_OF_CLIENTS) as isize };
        Tally { keys: keys.unwrap_or(isize::MAX), items: isize::MAX, bytes }
    }
}

#[derive(Default)]
struct Totals {
    keys: AtomicIsize,
    items: AtomicIsize,
    /// With those of discarded tables.
    bytes: AtomicIsize,
}

/// What all workers share.
#[derive(Default)]
pub(crate) struct Tracking {
    totals: Apart<Totals>,
    clients: AtomicUsize,
    followers: Apart<RwLock<Followers>>,
    /// How many prefixes have followers.
    prefixes: AtomicUsize,
    /// At most this many items are of clients that have left since the last sweep began.
    stale: AtomicIsize,
    /// The shard and the key at which a sweep goes on.
    sweep: Mutex<Option<(usize, Hash)>>,
    /// The shards' tables that flushes have left to be freed.
    discarded: Mutex<Vec<Readers>>,
}

impl Tracking {
    pub fn clients(&self) -> usize {
        self.clients.load(Relaxed)
    }

    pub fn total_keys(&self) -> usize {
        self.totals.0.keys.load(Relaxed) as usize
    }

    pub fn total_items(&self) -> usize {
        self.totals.0.items.load(Relaxed) as usize
    }

    pub fn table_bytes(&self) -> usize {
        self.totals.0.bytes.load(Relaxed).max(0) as usize
    }

    pub fn total_prefixes(&self) -> usize {
        self.prefixes.load(Relaxed)
    }

    pub fn exceeds(&self, most: Tally) -> bool {
        self.totals.0.keys.load(Relaxed) > most.keys || self.totals.0.bytes.load(Relaxed) > most.bytes
    }

    /// The right to tend the table, with the place of the sweep, if there is any tending to do.
    pub fn upkeep_if_due(&self, most: Tally) -> Option<MutexGuard<'_, Option<(usize, Hash)>>> {
        // This is asked between all steps of background work, most often of a table that is empty.
        let mut sweep = (self.totals.0.bytes.load(Relaxed) > 0).then(|| self.sweep.try_lock())??;
        if sweep.is_none() && self.stale.load(Relaxed) * STALE_SHARE > self.totals.0.items.load(Relaxed) {
            self.stale.store(0, Relaxed);
            *sweep = Some((0, Hash::default()));
        }
        (sweep.is_some() || self.exceeds(most) || !self.discarded.lock().is_empty()).then_some(sweep)
    }

    /// Frees up to `most` keys of discarded tables. False means that there were none.
    pub fn free_discarded(&self, engine: &Engine, most: usize) -> bool {
        let mut discarded = self.discarded.lock();
        let Some(readers) = discarded.last_mut() else { return false };
        readers.free(engine, most);
        discarded.pop_if(|readers| readers.is_empty());
        true
    }

    pub fn invalidate_all(&self, engine: &Engine, post: &mut Post) {
        if self.clients() > 0 {
            let clients = engine.clients.all();
            clients.iter().filter(|it| it.tracked.is_on()).for_each(|it| invalidate(engine, post, it, Reply::null));
        }
    }
}

/// Enters a change to the table in the totals and in the clients' account.
fn book(engine: &Engine, change: Tally) {
    let Totals { keys, items, bytes } = &engine.tracking.totals.0;
    keys.fetch_add(change.keys, Relaxed);
    items.fetch_add(change.items, Relaxed);
    bytes.fetch_add(change.bytes, Relaxed);
    engine.accounts.clients.0.fetch_add(change.bytes as i64, Relaxed);
}

/// Tells a client, or the one that it redirects to, to forget the keys that `write_keys` lists.
fn invalidate(engine: &Engine, post: &mut Post, client: &Client, write_keys: impl FnOnce(&mut Reply)) {
    let redirect = client.tracked.redirect();
    let other = redirect.map(|id| engine.clients.find(id).ok_or(id)).transpose();
    let target = match &other {
        Ok(other) => other.as_deref().unwrap_or(client),
        Err(id) => return report_broken_redirect(post, client, *id),
    };
    post.send(target, |reply| {
        // Asked under the inbox's lock, which `UNSUBSCRIBE` takes before it confirms.
        let listens = || redirect.is_some() && target.is_subscribed();
        if reply.protocol == Protocol::Resp3 {
            reply.push_message(2);
            reply.bulk(b"invalidate");
        } else if listens() {
            reply.push_message(3);
            reply.bulk(b"message");
            reply.bulk(b"__redis__:invalidate");
        } else {
            return;
        }
        write_keys(reply);
    });
}

fn report_broken_redirect(post: &mut Post, client: &Client, id: u64) {
    client.tracked.note_broken_redirect();
    post.send(client, |reply| {
        if reply.protocol == Protocol::Resp3 {
            reply.push_message(2);
            reply.bulk(b"tracking-redir-broken");
            reply.integer(id as i64);
        }
    });
}
