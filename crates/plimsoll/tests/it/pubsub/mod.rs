//! Messages between connections: pub/sub and `MONITOR`.

mod differential;
mod monitor;
mod order;
mod slow;

use crate::support::{Client, Server};

fn subscriber(server: &Server, protocol: usize, channel: &str) -> Client {
    let mut client = server.client();
    client.run(&format!("HELLO {protocol}"));
    assert_eq!(client.run(&format!("SUBSCRIBE {channel}")).items()[2].int(), 1);
    client
}
