//! What pages the people who run Redis, replayed against Plimsoll and judged by counts of keys and bytes.

mod big_keys;
mod expiry;
mod full;
mod greedy_clients;
mod locks;
mod policies;
mod resident;
mod tenants;

use crate::support::{Client, Server};

/// A server that holds `megabytes` of data, and a connection to it.
fn cache(megabytes: u64, policy: &str) -> (Server, Client) {
    // Use counts that decayed would depend on when the minute turns.
    let server = Server::with(&format!("--maxmemory {megabytes}mb --maxmemory-policy {policy} --lfu-decay-time 0"));
    let client = server.client();
    (server, client)
}
