//! Finding a message's receivers, and posting it to each.

use std::mem;
use std::ops::Bound;
use std::sync::Arc;

use pages::{Blob, MAX_UNSHARED};
use resp::{GlobMatch, SharedBytes};

use super::{Audience, Name, Topic, prefix_len};
use crate::post::Post;

/// What one step of a search may cost, in bytes of patterns read.
const STEP_COST: usize = 32 * 1024;
/// What looking at a pattern costs beside matching it, and what posting to a receiver does.
const VISIT_COST: usize = 16;
/// A message is shared once its copies would take this much, unless it is so short that sharing would save little.
const MAX_COPIED: usize = 1 << 20;
const MIN_SHARED: usize = 1024;

/// A large message, which all its receivers are sent from where it lies.
struct Parcel(Arc<Blob>);

impl SharedBytes for Parcel {
    fn bytes(&self) -> &[u8] {
        self.0.bytes()
    }

    fn kept_for_replies(&self) -> usize {
        self.0.memory()
    }
}

/// How far a message has got.
#[derive(Default)]
pub(crate) struct Search {
    pub receivers: usize,
    /// The last pattern that was tried, and how far its match has got if that is not over.
    tried: Option<Name>,
    unfinished: Option<GlobMatch>,
    parcel: Option<Arc<Parcel>>,
}

impl Post {
    /// Does as `PUBLISH` does, and returns the number of receivers.
    pub fn publish(&mut self, channel: &[u8], message: &[u8]) -> usize {
        let mut search = Search::default();
        self.publish_to_channel(Topic::Channel, channel, message, &mut search);
        while !self.publish_to_patterns(channel, message, &mut search) {}
        search.receivers
    }

    #[inline]
    pub fn publish_to_channel(&mut self, topic: Topic, channel: &[u8], message: &[u8], search: &mut Search) {
        let pubsub = &self.engine.pubsub;
        if pubsub.count(topic) > 0
            && let Some(audience) = pubsub.directory.0.read().of_channels(topic).get(channel)
        {
            let kind: &[u8] = if topic == Topic::Channel { b"message" } else { b"smessage" };
            self.broadcast(audience, &[kind, channel], message, search);
        }
    }

    /// Tries some more patterns. Returns whether all have been tried.
    pub fn publish_to_patterns(&mut self, channel: &[u8], message: &[u8], search: &mut Search) -> bool {
        let pubsub = &self.engine.pubsub;
        if pubsub.count(Topic::Pattern) == 0 {
            return true;
        }
        if search.unfinished.is_some() {
            self.go_on_matching(channel, message, search);
            return false;
        }
        let (directory, tried, mut budget) = (pubsub.directory.0.read(), search.tried.take(), STEP_COST);
        let first = tried.as_deref().map_or(0, prefix_len);
        for (&length, patterns) in directory.patterns.range(first..=channel.len()) {
            let prefix = &channel[..length];
            let start = tried.as_deref().filter(|_| length == first).map_or(Bound::Included(prefix), Bound::Excluded);
            let candidates = patterns.range::<[u8], _>((start, Bound::Unbounded));
            for (pattern, audience) in candidates.take_while(|(pattern, _)| pattern.starts_with(prefix)) {
                let (mut state, mut receivers) = (GlobMatch::default(), 0);
                let is_short = pattern.len() < STEP_COST;
                match is_short.then(|| state.advance(pattern, channel, false, &mut budget)).flatten() {
                    Some(true) => {
                        receivers = self.broadcast(audience, &[b"pmessage", pattern, channel], message, search)
                    }
                    Some(false) => {}
                    None => (search.unfinished, budget) = (Some(state), 0),
                }
                budget = budget.saturating_sub(VISIT_COST * (1 + receivers));
                if budget == 0 {
                    search.tried = Some(pattern.clone());
                    return false;
                }
            }
        }
        true
    }

    /// Works on a costly match without holding the directory, for which other workers would wait.
    #[cold]
    fn go_on_matching(&mut self, channel: &[u8], message: &[u8], search: &mut Search) {
        let (Some(pattern), Some(mut state)) = (search.tried.clone(), search.unfinished.take()) else { return };
        match state.advance(&pattern, channel, false, &mut { STEP_COST }) {
            None => search.unfinished = Some(state),
            Some(false) => {}
            Some(true) => {
                let directory = self.engine.pubsub.directory.0.read();
                let patterns = directory.patterns.get(&prefix_len(&pattern));
                if let Some(audience) = patterns.and_then(|patterns| patterns.get(&pattern)) {
                    self.broadcast(audience, &[b"pmessage", &pattern, channel], message, search);
                }
            }
        }
    }

    /// Sends each of an audience the words of `head` and then the message. Returns how many they are.
    fn broadcast(&mut self, audience: &Audience, head: &[&[u8]], message: &[u8], search: &mut Search) -> usize {
        let audience = audience.lock();
        let is_widespread =
            message.len() > MIN_SHARED && message.len() * (search.receivers + audience.len()) > MAX_COPIED;
        if !is_widespread && message.len() + head.iter().map(|word| word.len()).sum::<usize>() <= MAX_UNSHARED {
            let mut scratch = mem::take(&mut self.scratch);
            head.iter().chain([&message]).for_each(|word| scratch.bulk(word));
            let words = scratch.contiguous().expect("they are short");
            for client in audience.values() {
                self.send(client, |frames| {
                    frames.push_message(head.len() + 1);
                    frames.encoded(words);
                });
            }
            scratch.consume(scratch.len());
            self.scratch = scratch;
        } else {
            if search.parcel.is_none() && (is_widespread || message.len() > MAX_UNSHARED / 2) {
                search.parcel = Some(Arc::new(Parcel(Blob::of(&self.engine.pool, message))));
            }
            for client in audience.values() {
                self.send(client, |frames| {
                    frames.push_message(head.len() + 1);
                    head.iter().for_each(|word| frames.bulk(word));
                    match &search.parcel {
                        Some(parcel) => frames.shared_bulk(parcel.clone()),
                        None => frames.bulk(message),
                    }
                });
            }
        }
        search.receivers += audience.len();
        audience.len()
    }
}
