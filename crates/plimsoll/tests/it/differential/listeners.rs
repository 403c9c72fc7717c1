//! A subscriber on each server, which gets every keyspace notification.

use super::session::Both;
use crate::support::{Args, Client, Server, Value, args};

/// Every class of event, on every kind of channel.
const ALL_CLASSES: &str = "AKEmnocSTIV";

pub struct Listeners(Both<Client>);

impl Listeners {
    pub fn start(servers: &Both<Server>) -> Self {
        let mut clients = servers.clients();
        for client in [&mut clients.redis, &mut clients.plimsoll] {
            client.ok(&format!("CONFIG SET notify-keyspace-events {ALL_CLASSES}"));
            client.run("PSUBSCRIBE __*");
        }
        Self(clients)
    }

    /// Whether the servers are meant to differ on a command while there are listeners.
    pub fn would_differ_on(command: &Args) -> bool {
        has(command, "CLIENT") && has(command, "pubsub")
    }

    /// The messages of a command that has just had its reply. `queued` is what it ran, if it is `EXEC`.
    pub fn heard(&mut self, command: &Args, queued: &[Args], replies: &Both<Value>) -> Both<Vec<String>> {
        let ran = |word| queued.iter().chain([command]).any(|command| has(command, word));
        let mut heard = Both { redis: heard_by(&mut self.0.redis), plimsoll: heard_by(&mut self.0.plimsoll) };
        // The exact trim that follows a rough one takes whatever that left.
        let evens_out = ran("XTRIM") && queued.is_empty() && replies.redis != replies.plimsoll;
        // Which keys a command has looked for by the time that it fails is left open, and so is what a rough trim takes.
        let open = [("keymiss", has_error(&replies.redis)), ("xtrim", ran("~") || evens_out)];
        for messages in [&mut heard.redis, &mut heard.plimsoll] {
            messages.retain(|message| !open.iter().any(|&(event, is_open)| is_open && message.contains(event)));
            // Patterns are looked up in the order of a set's members, which is each server's own.
            if ran("SORT") || ran("SORT_RO") {
                messages.chunk_by_mut(|a, b| a.contains("keymiss") && b.contains("keymiss")).for_each(<[_]>::sort);
            }
        }
        heard
    }
}

fn has(command: &Args, word: &str) -> bool {
    command.iter().any(|other| other.eq_ignore_ascii_case(word.as_bytes()))
}

fn has_error(reply: &Value) -> bool {
    matches!(reply, Value::Error(_)) || matches!(reply, Value::Array(items) if items.iter().any(has_error))
}

fn heard_by(client: &mut Client) -> Vec<String> {
    client.send([args!["PING"]]).expect("the server takes the command");
    let message = |value: Value| match value.items() {
        [_, _, channel, message] => {
            Some(format!("{} {}", channel.bytes().escape_ascii(), message.bytes().escape_ascii()))
        }
        _ => None,
    };
    std::iter::repeat_with(|| client.read()).map_while(message).collect()
}
