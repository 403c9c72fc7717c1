//! Channels, and who listens to them.
//!
//! A publisher holds the directory for reading while it posts, so nothing is posted for a subscription once that has
//! been taken out. It also locks each audience, all of whose members therefore get its messages in one order.

mod publishing;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Bound;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use parking_lot::{Mutex, RwLock};
use resp::Protocol;

pub(crate) use self::publishing::Search;
use crate::client::{Client, Session};
use crate::command::{Command, Flags, Scope};
use crate::context::Context;
use crate::error::{Error, Outcome};
use crate::locks::Apart;

/// About what a subscription takes beside its name. Most of it is the smallest node of a B-tree.
const SUBSCRIPTION_MEMORY: usize = 350;
/// Patterns are filed under at most this much of their literal beginning.
const MAX_PREFIX: usize = 64;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Topic {
    Channel,
    Pattern,
    ShardChannel,
}

const TOPICS: [Topic; 3] = [Topic::Channel, Topic::Pattern, Topic::ShardChannel];

pub(crate) type Name = Arc<[u8]>;
/// Subscribers by id.
type Audience = Mutex<BTreeMap<u64, Arc<Client>>>;
/// A tree never stops to grow, and a long search can go on from a name.
type Audiences = BTreeMap<Name, Audience>;

#[derive(Default)]
struct Directory {
    channels: Audiences,
    shard_channels: Audiences,
    /// By the length of their literal beginning. Those of one length that can match a channel lie together.
    patterns: BTreeMap<usize, Audiences>,
}

impl Directory {
    fn of_channels(&self, topic: Topic) -> &Audiences {
        if topic == Topic::ShardChannel { &self.shard_channels } else { &self.channels }
    }

    fn place_for(&mut self, topic: Topic, name: &[u8]) -> &mut Audiences {
        match topic {
            Topic::Channel => &mut self.channels,
            Topic::ShardChannel => &mut self.shard_channels,
            Topic::Pattern => self.patterns.entry(prefix_len(name)).or_default(),
        }
    }
}

fn prefix_len(pattern: &[u8]) -> usize {
    pattern.iter().take(MAX_PREFIX).take_while(|byte| !b"*?[\\".contains(byte)).count()
}

/// What all workers share.
#[derive(Default)]
pub(crate) struct PubSub {
    directory: Apart<RwLock<Directory>>,
    /// For each kind of topic, how many have a subscriber.
    topics: [AtomicUsize; 3],
    clients: AtomicUsize,
}

impl PubSub {
    /// Subscribes a connection, unless it is subscribed already.
    pub fn join(&self, session: &mut Session, topic: Topic, name: &[u8]) {
        let client = &session.client;
        let mut names = client.subscribed.names.lock();
        if names[topic as usize].contains(name) {
            return;
        }
        let name = Name::from(name);
        names[topic as usize].insert(name.clone());
        drop(names);
        client.subscribed.counts[topic as usize].fetch_add(1, Relaxed);
        self.clients.fetch_add(session.subscriptions.is_empty().into(), Relaxed);
        session.subscriptions.memory += memory_for(&name);

        let mut directory = self.directory.0.write();
        let audience = directory.place_for(topic, &name).entry(name).or_default().get_mut();
        self.topics[topic as usize].fetch_add(audience.is_empty().into(), Relaxed);
        audience.insert(client.id, client.clone());
    }

    /// Ends a subscription, if there is one.
    pub fn part(&self, session: &mut Session, topic: Topic, name: &[u8]) {
        let client = &session.client;
        if !client.subscribed.names.lock()[topic as usize].remove(name) {
            return;
        }
        client.subscribed.counts[topic as usize].fetch_sub(1, Relaxed);
        session.subscriptions.memory -= memory_for(name);
        self.clients.fetch_sub(session.subscriptions.is_empty().into(), Relaxed);

        let mut directory = self.directory.0.write();
        let audiences = directory.place_for(topic, name);
        let audience = audiences.get_mut(name).expect("a subscription is in the directory").get_mut();
        audience.remove(&client.id);
        if audience.is_empty() {
            audiences.remove(name);
            directory.patterns.retain(|_, patterns| !patterns.is_empty());
            self.topics[topic as usize].fetch_sub(1, Relaxed);
        }
    }

    /// Ends all of a connection's subscriptions, without a word.
    pub fn leave(&self, session: &mut Session) {
        for topic in TOPICS {
            while let Some(name) = session.client.first_subscription(topic) {
                self.part(session, topic, &name);
            }
        }
    }

    /// Whether anything published might have a receiver.
    #[inline]
    pub fn has_listeners(&self) -> bool {
        self.count(Topic::Channel) + self.count(Topic::Pattern) > 0
    }

    /// How many channels, patterns or shard channels have a subscriber.
    #[inline]
    pub fn count(&self, topic: Topic) -> usize {
        self.topics[topic as usize].load(Relaxed)
    }

    /// How many connections have a subscription.
    pub fn clients(&self) -> usize {
        self.clients.load(Relaxed)
    }

    /// The number of subscribers to a channel of this kind.
    pub fn subscribers(&self, topic: Topic, channel: &[u8]) -> usize {
        self.directory.0.read().of_channels(topic).get(channel).map_or(0, |audience| audience.lock().len())
    }

    /// The next channel of this kind, in the order of their names.
    pub fn channel_after(&self, topic: Topic, after: Option<&[u8]>) -> Option<Name> {
        let range = (after.map_or(Bound::Unbounded, Bound::Excluded), Bound::Unbounded);
        let directory = self.directory.0.read();
        directory.of_channels(topic).range::<[u8], _>(range).next().map(|(name, _)| name.clone())
    }
}

pub(crate) fn memory_for(name: &[u8]) -> usize {
    SUBSCRIPTION_MEMORY + name.len()
}

/// A connection's subscriptions, as its own worker knows them.
#[derive(Default)]
pub(crate) struct Subscriptions {
    memory: usize,
}

impl Subscriptions {
    #[inline(always)]
    pub fn is_empty(&self) -> bool {
        self.memory == 0
    }

    #[inline(always)]
    pub fn memory(&self) -> usize {
        self.memory
    }
}

/// A connection's subscriptions, as every worker can see them.
#[derive(Default)]
pub(crate) struct Subscribed {
    counts: [AtomicUsize; 3],
    names: Mutex<[BTreeSet<Name>; 3]>,
}

impl Client {
    pub fn is_subscribed(&self) -> bool {
        TOPICS.into_iter().any(|topic| self.subscription_count(topic) > 0)
    }

    pub fn subscription_count(&self, topic: Topic) -> usize {
        self.subscribed.counts[topic as usize].load(Relaxed)
    }

    pub fn first_subscription(&self, topic: Topic) -> Option<Name> {
        self.subscribed.names.lock()[topic as usize].first().cloned()
    }

    /// Whether `is_wanted` holds for any of its subscriptions.
    pub fn has_subscription(&self, mut is_wanted: impl FnMut(Topic, &[u8]) -> bool) -> bool {
        let names = self.subscribed.names.lock();
        TOPICS.into_iter().any(|topic| names[topic as usize].iter().any(|name| is_wanted(topic, name)))
    }
}

impl Context<'_> {
    /// Refuses what a subscriber or a monitor may not call.
    pub fn check_listener(&self, command: &Command) -> Outcome {
        let is_for_subscribers =
            || command.name.ends_with("subscribe") || ["ping", "quit", "reset"].contains(&command.name);
        if self.reply.protocol == Protocol::Resp2 && !self.session.subscriptions.is_empty() && !is_for_subscribers() {
            return Err(Error::other(format_args!(
                "Can't execute '{}': only (P|S)SUBSCRIBE / (P|S)UNSUBSCRIBE / PING / QUIT / RESET are allowed in this \
                 context",
                command.name
            )));
        }
        let is_script = command.scope == Scope::Script;
        if self.session.is_monitor && (is_script || command.is(Flags::READONLY | Flags::WRITE | Flags::MAY_REPLICATE)) {
            return Err(Error::Said("ERR Replica can't interact with the keyspace"));
        }
        Ok(())
    }
}
