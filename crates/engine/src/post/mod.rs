//! Messages that answer no command, on their way to a connection of any worker.

use resp::Reply;

use crate::client::Client;
use crate::context::Context;
use crate::engine::Engine;

/// The messages that wait for one connection.
#[derive(Default)]
pub(crate) struct Inbox;

impl Inbox {
    #[inline(always)]
    pub fn has_mail(&self) -> bool {
        false
    }
}

/// One worker's means of sending. It may be used with shards locked.
pub(crate) struct Post;

impl Post {
    pub fn new(_engine: &'static Engine, _worker: usize) -> Post {
        Post
    }

    /// Sends a client what `write` writes in that client's protocol.
    pub fn send(&mut self, _client: &Client, _write: impl FnOnce(&mut Reply)) {}

    /// Does as `PUBLISH` does, and returns the number of receivers.
    pub fn publish(&mut self, _channel: &[u8], _message: &[u8]) -> usize {
        0
    }
}

impl Context<'_> {
    /// Moves the connection's messages into its replies, of which none is half written.
    pub fn deliver(&mut self) {}
}
