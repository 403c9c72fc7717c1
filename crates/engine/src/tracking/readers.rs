//! One shard's part of the tracking table: which clients have read each key since it last changed.

use std::collections::BTreeMap;
use std::mem;
use std::ops::Bound;
use std::sync::Arc;

use smallvec::SmallVec;
use store::{Hash, Key};

use super::{Tally, book, invalidate};
use crate::client::Client;
use crate::engine::Engine;
use crate::post::Post;

/// What a key takes beyond its name, in a tree whose nodes are about two thirds full.
const KEY_BYTES: isize = size_of::<(Hash, Read)>() as isize * 3 / 2;
/// What an item takes, in a list that doubles.
const ITEM_BYTES: isize = size_of::<Arc<Client>>() as isize * 2;

struct Read {
    name: Box<[u8]>,
    /// In order of id.
    clients: SmallVec<[Arc<Client>; 1]>,
}

impl Read {
    fn bytes(&self) -> isize {
        KEY_BYTES + self.name.len() as isize + self.clients.len() as isize * ITEM_BYTES
    }

    /// Tells its clients to forget it, now that it has left the table. Returns the bytes that this frees.
    fn end(self, engine: &Engine, writer: Option<u64>, post: &mut Post) -> isize {
        for client in self.clients.iter().filter(|it| it.tracked.follows_reads() && it.hears_of_writes_by(writer)) {
            invalidate(engine, post, client, |reply| {
                reply.array(1);
                reply.bulk(&self.name);
            });
        }
        book(engine, Tally { keys: -1, items: -(self.clients.len() as isize), bytes: -self.bytes() });
        self.bytes()
    }
}

/// A tree never stops to rehash, and can be walked in steps. Two names with one hash take turns, since invalidating a
/// key early is always safe.
#[derive(Default)]
pub(crate) struct Readers {
    keys: BTreeMap<Hash, Read>,
    items: isize,
}

impl Readers {
    pub fn is_empty(&self) -> bool {
        self.keys.is_empty()
    }

    /// Returns the bytes that this takes, which are none if the client had read the key already.
    pub fn add(&mut self, engine: &Engine, key: Key<'_>, client: &Arc<Client>, post: &mut Post) -> isize {
        let fresh = || Read { name: key.bytes.into(), clients: SmallVec::new() };
        let read = self.keys.entry(key.hash).or_insert_with(fresh);
        if *read.name != *key.bytes {
            self.items -= read.clients.len() as isize;
            mem::replace(read, fresh()).end(engine, None, post);
        }
        let Err(at) = read.clients.binary_search_by_key(&client.id, |other| other.id) else { return 0 };
        read.clients.insert(at, client.clone());
        let (keys, bytes) = if read.clients.len() == 1 { (1, read.bytes()) } else { (0, ITEM_BYTES) };
        self.items += 1;
        client.tracked.count_item();
        book(engine, Tally { keys, items: 1, bytes });
        bytes
    }

    /// Follows a change to a key. The writer is the id of the client whose command made it.
    pub fn invalidate(&mut self, engine: &Engine, hash: Hash, writer: Option<u64>, post: &mut Post) -> isize {
        let Some(read) = self.keys.remove(&hash) else { return 0 };
        self.items -= read.clients.len() as isize;
        read.end(engine, writer, post)
    }

    /// Invalidates the key that comes after a hash, going round. Returns the bytes that this frees.
    pub fn evict(&mut self, engine: &Engine, after: Hash, post: &mut Post) -> isize {
        let next = self.keys.range((Bound::Excluded(after), Bound::Unbounded)).chain(&self.keys).next();
        next.map(|(&hash, _)| hash).map_or(0, |hash| self.invalidate(engine, hash, None, post))
    }

    /// Drops clients that no longer track from about `most` items, and tells where to go on.
    pub fn sweep(&mut self, engine: &Engine, from: Hash, most: usize) -> Option<Hash> {
        let (mut seen, mut dropped, mut unread) = (0, 0, Vec::new());
        let mut keys = self.keys.range_mut(from..);
        while seen < most
            && let Some((&hash, read)) = keys.next()
        {
            let before = read.clients.len();
            read.clients.retain(|client| client.tracked.follows_reads());
            read.clients.shrink_to_fit();
            (seen, dropped) = (seen + before, dropped + (before - read.clients.len()) as isize);
            unread.extend(read.clients.is_empty().then_some(hash));
        }
        let next = keys.next().map(|(&hash, _)| hash);
        let freed: isize = unread.iter().filter_map(|hash| self.keys.remove(hash)).map(|read| read.bytes()).sum();
        self.items -= dropped;
        book(engine, Tally { keys: -(unread.len() as isize), items: -dropped, bytes: -freed - dropped * ITEM_BYTES });
        next
    }

    /// Empties it at once, and leaves its memory to be freed in the background.
    pub fn discard(&mut self, engine: &Engine) {
        if !self.is_empty() {
            book(engine, Tally { keys: -(self.keys.len() as isize), items: -self.items, bytes: 0 });
            engine.tracking.discarded.lock().push(mem::take(self));
        }
    }

    /// Frees up to `most` keys of a table that has been discarded.
    pub(super) fn free(&mut self, engine: &Engine, most: usize) {
        let freed: isize = (0..most).map_while(|_| self.keys.pop_first()).map(|(_, read)| read.bytes()).sum();
        book(engine, Tally { bytes: -freed, ..Tally::default() });
    }
}
