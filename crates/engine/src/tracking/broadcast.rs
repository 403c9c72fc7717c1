//! `BCAST`: telling clients of every change to keys with some prefixes, whether or not they have read them.

use std::collections::BTreeMap;
use std::ops::{Bound, Range};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use smallvec::SmallVec;

use super::{SHARE_OF_CLIENTS, invalidate};
use crate::client::Client;
use crate::engine::Engine;
use crate::error::{Error, Outcome};
use crate::memory::Limits;
use crate::post::Post;

/// About what a client's prefix takes in the trees that list it, beyond two copies of its bytes.
const PREFIX_BYTES: usize = 256;
/// A bulletin is sent before its command has ended once it has this many keys, or bytes of their names.
const MAX_KEYS: usize = 1024;
const MAX_BYTES: usize = 32 * 1024;

pub(super) type ByPrefix<T> = BTreeMap<Box<[u8]>, T>;

/// The entries whose prefixes a name starts with, longest first.
fn matching<'a, T>(map: &'a ByPrefix<T>, name: &[u8]) -> impl Iterator<Item = (&'a [u8], &'a T)> {
    let mut bound = Bound::Included(name);
    std::iter::from_fn(move || {
        loop {
            let (prefix, value) = map.range::<[u8], _>((Bound::Unbounded, bound)).next_back()?;
            let common = &name[..prefix.iter().zip(name).take_while(|(a, b)| a == b).count()];
            if common.len() == prefix.len() {
                bound = Bound::Excluded(common);
                return Some((&**prefix, value));
            }
            // Whatever else matches is a prefix of what these two share.
            bound = Bound::Included(common);
        }
    })
}

/// A prefix that starts with this one, or with which this one starts.
fn overlap<'a>(prefixes: &'a ByPrefix<()>, new: &[u8]) -> Option<&'a [u8]> {
    let next = prefixes.range::<[u8], _>((Bound::Included(new), Bound::Unbounded)).next().map(|(next, ())| &**next);
    matching(prefixes, new).last().map(|(shorter, ())| shorter).or(next.filter(|next| next.starts_with(new)))
}

/// Refuses new prefixes for a client if they would have it told twice of one key.
pub(super) fn check_overlaps(old: &ByPrefix<()>, new: &[&[u8]]) -> Outcome {
    let refusal = |first: &[u8], which: &str, second: &[u8]| {
        let (overlaps, rule) = (b"' overlaps with ", b"'. Prefixes for a single client must not overlap.");
        Err(Error::quoting(&[b"ERR Prefix '", first, overlaps, which.as_bytes(), b" prefix '", second, rule]))
    };
    let mut earlier = ByPrefix::new();
    for &prefix in new {
        if let Some(other) = overlap(&earlier, prefix) {
            return refusal(other, "another provided", prefix);
        }
        if let Some(other) = overlap(old, prefix) {
            return refusal(prefix, "an existing", other);
        }
        earlier.insert(prefix.into(), ());
    }
    Ok(())
}

fn bytes_of(prefix: &[u8]) -> usize {
    PREFIX_BYTES + 2 * prefix.len()
}

/// The clients that follow each prefix, by id.
#[derive(Default)]
pub(super) struct Followers {
    by_prefix: ByPrefix<BTreeMap<u64, Arc<Client>>>,
    bytes: usize,
}

impl Followers {
    pub fn check_room(&self, prefixes: &[&[u8]], limits: &Limits) -> Outcome {
        let bytes: usize = prefixes.iter().copied().map(bytes_of).sum();
        if self.bytes + bytes > limits.clients / SHARE_OF_CLIENTS {
            return Err(Error::Said("OOM tracking prefixes would pass their share of 'maxmemory-clients'."));
        }
        Ok(())
    }

    pub fn add(&mut self, engine: &Engine, prefix: &[u8], client: &Arc<Client>) {
        self.by_prefix.entry(prefix.into()).or_default().insert(client.id, client.clone());
        self.book(engine, client, bytes_of(prefix) as isize);
    }

    pub fn remove(&mut self, engine: &Engine, prefix: &[u8], client: &Client) {
        let clients = self.by_prefix.get_mut(prefix).expect("the client follows the prefix");
        clients.remove(&client.id);
        if clients.is_empty() {
            self.by_prefix.remove(prefix);
        }
        self.book(engine, client, -(bytes_of(prefix) as isize));
    }

    fn book(&mut self, engine: &Engine, client: &Client, bytes: isize) {
        let own = &client.tracked.prefix_bytes;
        own.set(own.get().saturating_add_signed(bytes));
        self.bytes = self.bytes.saturating_add_signed(bytes);
        engine.accounts.clients.0.fetch_add(bytes as i64, Relaxed);
        engine.tracking.prefixes.store(self.by_prefix.len(), Relaxed);
    }
}

/// The keys that a worker's running command has changed, so that each prefix gets one message for all of them.
#[derive(Default)]
pub(crate) struct Bulletin {
    names: Vec<u8>,
    /// Where each name is, and the client whose command changed that key.
    keys: Vec<(Range<usize>, Option<u64>)>,
}

impl Bulletin {
    pub fn add(&mut self, engine: &Engine, name: &[u8], writer: Option<u64>, post: &mut Post) {
        self.keys.push((self.names.len()..self.names.len() + name.len(), writer));
        self.names.extend_from_slice(name);
        if self.keys.len() == MAX_KEYS || self.names.len() > MAX_BYTES {
            self.send(engine, post);
        }
    }

    pub fn send(&mut self, engine: &Engine, post: &mut Post) {
        if self.keys.is_empty() {
            return;
        }
        let followers = engine.tracking.followers.0.read();
        let mut news = Vec::new();
        for (range, writer) in self.keys.drain(..) {
            let name = &self.names[range];
            news.extend(matching(&followers.by_prefix, name).map(|(prefix, _)| (prefix, name, writer)));
        }
        // Of several changes to a key, one that no client made comes first and stays, so that NOLOOP cannot hide it.
        news.sort_unstable();
        news.dedup_by_key(|&mut (prefix, name, _)| (prefix, name));
        for news in news.chunk_by(|a, b| a.0 == b.0) {
            for client in followers.by_prefix[news[0].0].values() {
                let heard = news.iter().filter(|&&(.., writer)| client.hears_of_writes_by(writer));
                let names: SmallVec<[_; 8]> = heard.map(|&(_, name, _)| name).collect();
                if !names.is_empty() {
                    invalidate(engine, post, client, |reply| {
                        reply.array(names.len());
                        names.iter().for_each(|name| reply.bulk(name));
                    });
                }
            }
        }
        self.names.clear();
        self.names.shrink_to(MAX_BYTES);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_walk_finds_the_prefixes_that_a_plain_search_does() {
        let mut random = fastrand::Rng::with_seed(1);
        let mut word = || -> Box<[u8]> { (0..random.usize(..6)).map(|_| random.u8(b'a'..=b'c')).collect() };
        for size in 0..200 {
            let (map, name): (ByPrefix<()>, _) = ((0..size).map(|_| (word(), ())).collect(), word());
            let expected = map.keys().rev().map(|prefix| &**prefix).filter(|prefix| name.starts_with(prefix));
            assert!(matching(&map, &name).map(|(prefix, ())| prefix).eq(expected));
            let overlaps = map.keys().any(|prefix| name.starts_with(prefix) || prefix.starts_with(&name));
            assert_eq!(overlap(&map, &name).is_some(), overlaps);
        }
    }
}
