//! What has been denied lately.

use std::collections::VecDeque;

use store::UnixMillis;

use super::Place;
use crate::client::Client;
use crate::keyspace::Keyspace;

/// Anybody can cause an entry, so it keeps only this much of a name, and of the description of a client.
const MAX_NAME: usize = 256;
const MAX_CLIENT_INFO: usize = 2048;
/// As in Redis, a denial is counted into one of this many newest entries, if that one is alike and not older than this.
const GROUPED_ENTRIES: usize = 10;
const GROUPED_MILLIS: i64 = 60_000;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Reason {
    Auth,
    Command,
    Key,
    Channel,
    Certificate,
}

impl Reason {
    pub fn name(self) -> &'static str {
        match self {
            Reason::Auth => "auth",
            Reason::Command => "command",
            Reason::Key => "key",
            Reason::Channel => "channel",
            Reason::Certificate => "tls-cert",
        }
    }
}

#[derive(PartialEq, Eq)]
pub(crate) struct Event {
    pub reason: Reason,
    pub context: &'static str,
    pub object: Box<[u8]>,
    pub user: Box<[u8]>,
}

impl Event {
    pub(super) fn new(reason: Reason, place: Place, object: &[u8], user: &[u8]) -> Event {
        let context = match place {
            Place::TopLevel => "toplevel",
            Place::Queue | Place::Transaction => "multi",
            Place::Script => "lua",
        };
        Event { reason, context, object: start_of(object, MAX_NAME), user: start_of(user, MAX_NAME) }
    }
}

fn start_of(text: &[u8], most: usize) -> Box<[u8]> {
    text[..text.len().min(most)].into()
}

pub(crate) struct Entry {
    pub id: usize,
    pub event: Event,
    pub count: usize,
    pub created: UnixMillis,
    pub updated: UnixMillis,
    /// Of the client that was last denied.
    pub client_info: Box<[u8]>,
}

#[derive(Default)]
pub(crate) struct Log {
    /// Newest first.
    pub entries: VecDeque<Entry>,
    next_id: usize,
    denials: [u64; Reason::Certificate as usize + 1],
}

impl Log {
    /// How many there have been, whether or not their entries are kept.
    pub fn denials(&self, reason: Reason) -> u64 {
        self.denials[reason as usize]
    }

    fn add(&mut self, event: Event, client_info: Box<[u8]>, now: UnixMillis) {
        self.denials[event.reason as usize] += 1;
        let is_alike = |entry: &Entry| entry.event == event && now.since(entry.updated) <= GROUPED_MILLIS;
        let alike = self.entries.iter().take(GROUPED_ENTRIES).position(is_alike);
        let entry = match alike.and_then(|at| self.entries.remove(at)) {
            Some(entry) => Entry { count: entry.count + 1, updated: now, client_info, ..entry },
            None => {
                self.next_id += 1;
                Entry { id: self.next_id - 1, event, count: 1, created: now, updated: now, client_info }
            }
        };
        self.entries.push_front(entry);
    }
}

impl Keyspace {
    pub(super) fn log_denial(&self, client: &Client, event: Event) {
        let mut description = String::new();
        client.describe(self.now, &mut description);
        let mut log = self.engine.acl.log.lock();
        log.add(event, start_of(description.trim_end().as_bytes(), MAX_CLIENT_INFO), self.now);
        log.entries.truncate(self.settings.acllog_max_len as usize);
    }
}
