//! Subscribers that read and count every message. They share the load's thread, so it cannot run far ahead of them.

use anyhow::{Context, Result, bail};
use mio::net::TcpStream;
use mio::{Interest, Registry, Token};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use crate::client::Client;
use crate::load::read_ready;
use crate::replies::ReplyCounter;

struct Subscriber {
    socket: TcpStream,
    counter: ReplyCounter,
    heard: u64,
}

#[derive(Default)]
pub struct Audience {
    subscribers: Vec<Subscriber>,
    /// How many messages each subscriber gets for each command of the load.
    per_command: u64,
}

impl Audience {
    /// Subscribes each client with `command`, which must have one reply.
    pub fn gather(clients: impl Iterator<Item = Result<Client>>, command: &str, per_command: u64) -> Result<Audience> {
        // The usual soft limit on open files is too low for a thousand.
        let files = getrlimit(Resource::Nofile);
        setrlimit(Resource::Nofile, Rlimit { current: files.maximum, ..files })?;
        let subscribe = |client: Result<Client>| {
            let mut client = client.context("connecting a subscriber")?;
            client.call(command)?;
            let socket = client.into_stream();
            socket.set_nonblocking(true)?;
            Ok(Subscriber { socket: TcpStream::from_std(socket), counter: ReplyCounter::default(), heard: 0 })
        };
        Ok(Audience { subscribers: clients.map(subscribe).collect::<Result<_>>()?, per_command })
    }

    pub fn size(&self) -> usize {
        self.subscribers.len()
    }

    pub fn register(&mut self, registry: &Registry, first_token: usize) -> Result<()> {
        for (subscriber, token) in self.subscribers.iter_mut().zip(first_token..) {
            registry.register(&mut subscriber.socket, Token(token), Interest::READABLE)?;
        }
        Ok(())
    }

    /// Reads all that has arrived for one subscriber.
    pub fn listen(&mut self, number: usize, buffer: &mut [u8]) -> Result<()> {
        let subscriber = &mut self.subscribers[number];
        while let Some(arrived) = read_ready(&mut subscriber.socket, buffer)? {
            subscriber.heard += subscriber.counter.feed(arrived)?;
        }
        Ok(())
    }

    pub fn has_heard(&self, commands: u64) -> bool {
        self.subscribers.iter().all(|subscriber| subscriber.heard >= commands * self.per_command)
    }

    /// Ends a run of `commands` commands. Fails unless each subscriber got just the messages that were due.
    pub fn settle(&mut self, commands: u64) -> Result<()> {
        let due = commands * self.per_command;
        for subscriber in &mut self.subscribers {
            match std::mem::take(&mut subscriber.heard) {
                heard if heard == due => {}
                heard => bail!("a subscriber got {heard} messages, and {due} were due"),
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use std::io::{Read, Write};
    use std::iter::once;
    use std::net::{Ipv4Addr, TcpListener};
    use std::thread;

    use super::*;
    use crate::load::{Address, Load, PATIENCE};
    use crate::template::Template;

    /// Publishes once to a mock that replies, sends its subscriber `messages`, and hangs up on it if there are none.
    fn publish(messages: usize) -> Result<()> {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
        let port = listener.local_addr()?.port();
        let mock = thread::spawn(move || {
            let answer = || {
                let (mut socket, _) = listener.accept().unwrap();
                socket.read_exact(&mut [0; b"*1\r\n$1\r\nX\r\n".len()]).unwrap();
                socket.write_all(b":1\r\n").unwrap();
                socket
            };
            let (mut subscriber, publisher) = (answer(), answer());
            subscriber.write_all(&b"*1\r\n+hello\r\n".repeat(messages)).unwrap();
            (publisher, (messages > 0).then_some(subscriber))
        });
        let audience = Audience::gather(once(Client::connect(port)), "S", 1)?;
        let mut load = Load::connect(&Address::Loopback(port), 1, 1)?;
        load.heard_by(audience)?;
        let run = load.run(&mut Template::plain("P")?, 1, PATIENCE);
        mock.join().unwrap();
        run.map(drop)
    }

    #[test]
    fn a_run_succeeds_only_when_each_message_arrives_once() {
        publish(1).unwrap();
        assert_eq!(publish(0).unwrap_err().to_string(), "the server closed a connection");
        assert_eq!(publish(2).unwrap_err().to_string(), "a subscriber got 2 messages, and 1 were due");
    }
}
