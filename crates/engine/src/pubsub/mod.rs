//! Channels, and who listens to them.

use crate::client::{Client, Session};
use crate::command::Command;
use crate::context::Context;
use crate::error::Outcome;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Topic {
    Channel,
    Pattern,
    ShardChannel,
}

/// What all workers share.
#[derive(Default)]
pub(crate) struct PubSub;

impl PubSub {
    /// Ends all of a connection's subscriptions, without a word.
    pub fn leave(&self, _session: &mut Session) {}

    /// Whether anything published might have a receiver.
    pub fn has_listeners(&self) -> bool {
        false
    }
}

/// A connection's subscriptions, as its own worker knows them.
#[derive(Default)]
pub(crate) struct Subscriptions;

impl Subscriptions {
    #[inline(always)]
    pub fn is_empty(&self) -> bool {
        true
    }
}

impl Client {
    pub fn is_subscribed(&self) -> bool {
        false
    }

    /// Whether `is_wanted` holds for any of its subscriptions.
    pub fn has_subscription(&self, _is_wanted: impl FnMut(Topic, &[u8]) -> bool) -> bool {
        false
    }
}

impl Context<'_> {
    /// Refuses what a subscriber or a monitor may not call.
    pub fn check_listener(&self, _command: &Command) -> Outcome {
        Ok(())
    }
}
