//! Client-side caching.

mod differential;
mod staleness;

use crate::support::{Client, Value, args};

/// Sends a command, and gives its reply. Invalidations that come first are added to `messages`.
fn call(client: &mut Client, command: &[Vec<u8>], messages: &mut Vec<Value>) -> Value {
    client.send([command]).expect("the server takes the command");
    loop {
        match client.read() {
            Value::Push(items) => messages.push(Value::Push(items)),
            Value::Array(items) if items.first() == Some(&Value::bulk("message")) => messages.push(Value::Array(items)),
            reply => return reply,
        }
    }
}

/// Takes the invalidations of all the commands that have been answered on any connection.
fn catch_up(client: &mut Client, messages: &mut Vec<Value>) {
    call(client, &args!["PING"], messages);
}
