//! The load generator: one thread that keeps a batch of commands in flight on each of many connections.

use std::collections::VecDeque;
use std::io::{self, ErrorKind, Read, Write};
use std::net::{Ipv4Addr, TcpStream};
use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use hdrhistogram::Histogram;
use mio::event::Source;
use mio::{Events, Interest, Poll, Registry, Token};

use crate::audience::Audience;
use crate::replies::ReplyCounter;
use crate::template::Template;
use crate::tls::Endpoint;

/// How long any one step may take before the server is taken to be stuck.
pub const PATIENCE: Duration = Duration::from_secs(60);

/// Large enough for few reads of a big value, small enough to stay in the CPU's cache.
const READ_BUFFER: usize = 256 * 1024;

/// Where a server listens. There is no way to name another machine.
pub enum Address {
    Loopback(u16),
    Unix(PathBuf),
    Tls(Endpoint),
}

/// A blocking connection to a port of this machine.
pub fn connect_loopback(port: u16) -> io::Result<TcpStream> {
    let stream = TcpStream::connect_timeout(&(Ipv4Addr::LOCALHOST, port).into(), PATIENCE)?;
    stream.set_nodelay(true)?;
    Ok(stream)
}

trait Socket: Read + Write + Source {}
impl<T: Read + Write + Source> Socket for T {}

fn connect(address: &Address) -> io::Result<Box<dyn Socket>> {
    Ok(match address {
        Address::Loopback(port) => {
            let stream = connect_loopback(*port)?;
            stream.set_nonblocking(true)?;
            Box::new(mio::net::TcpStream::from_std(stream))
        }
        Address::Unix(path) => {
            let stream = UnixStream::connect(path)?;
            stream.set_nonblocking(true)?;
            Box::new(mio::net::UnixStream::from_std(stream))
        }
        Address::Tls(endpoint) => Box::new(endpoint.connect()?),
    })
}

/// Some of what has arrived on a socket that does not block, or `None` if all has been read.
pub fn read_ready<'a>(socket: &mut impl Read, buffer: &'a mut [u8]) -> Result<Option<&'a [u8]>> {
    match socket.read(buffer) {
        Ok(0) => bail!("the server closed a connection"),
        Ok(length) => Ok(Some(&buffer[..length])),
        Err(error) if error.kind() == ErrorKind::WouldBlock => Ok(None),
        Err(error) => Err(error).context("reading from the server"),
    }
}

struct Connection {
    socket: Box<dyn Socket>,
    token: Token,
    interest: Interest,
    batch: Vec<u8>,
    written: usize,
    began: Instant,
    awaited: u64,
    counter: ReplyCounter,
}

impl Connection {
    /// Encodes requests until the batch has `depth` commands, and returns how many it has.
    fn prepare(&mut self, template: &mut Template, depth: u64) -> u64 {
        self.batch.clear();
        self.written = 0;
        while self.awaited < depth {
            self.awaited += template.write(&mut self.batch);
        }
        self.began = Instant::now();
        self.awaited
    }

    /// Writes as much of the batch as the socket takes.
    fn send(&mut self, registry: &Registry) -> Result<()> {
        // Room to write is asked about only when it is lacking, or each read by the server would pay to wake us.
        let interest = match self.write_batch() {
            Ok(()) => Interest::READABLE,
            Err(error) if error.kind() == ErrorKind::WouldBlock => Interest::READABLE | Interest::WRITABLE,
            Err(error) => return Err(error).context("writing to the server"),
        };
        if interest != self.interest {
            self.interest = interest;
            registry.reregister(&mut self.socket, self.token, interest)?;
        }
        Ok(())
    }

    fn write_batch(&mut self) -> io::Result<()> {
        while self.written < self.batch.len() {
            self.written += self.socket.write(&self.batch[self.written..])?;
        }
        self.socket.flush()
    }

    /// Reads what has arrived, and tells whether that ended the batch.
    fn receive(&mut self, buffer: &mut [u8], deadline: Instant) -> Result<bool> {
        loop {
            let Some(arrived) = read_ready(&mut self.socket, buffer)? else { return Ok(false) };
            let replies = self.counter.feed(arrived)?;
            self.awaited = self.awaited.checked_sub(replies).context("more replies than commands")?;
            if replies > 0 && self.awaited == 0 {
                return Ok(true);
            }
            ensure!(Instant::now() < deadline, "a reply did not end in time");
        }
    }
}

/// What one run did. Every command in it was answered without an error, and every message was read.
pub struct Run {
    pub commands: u64,
    pub elapsed: Duration,
    /// Nanoseconds from sending a batch to reading its last reply.
    pub round_trips: Histogram<u64>,
}

pub struct Load {
    poll: Poll,
    connections: Vec<Connection>,
    depth: u64,
    /// Its tokens follow those of the connections.
    audience: Audience,
}

impl Load {
    pub fn connect(address: &Address, connections: usize, depth: u64) -> Result<Load> {
        let mut load = Load { poll: Poll::new()?, connections: Vec::new(), depth, audience: Audience::default() };
        for token in (0..connections).map(Token) {
            let mut socket = connect(address).context("connecting to the server")?;
            load.poll.registry().register(&mut socket, token, Interest::READABLE)?;
            load.connections.push(Connection {
                socket,
                token,
                interest: Interest::READABLE,
                batch: Vec::new(),
                written: 0,
                began: Instant::now(),
                awaited: 0,
                counter: ReplyCounter::default(),
            });
        }
        Ok(load)
    }

    /// Sends one command on each connection.
    pub fn greet(&mut self, command: &str) -> Result<()> {
        let depth = std::mem::replace(&mut self.depth, 1);
        self.run(&mut Template::plain(command)?, self.connections.len() as u64, PATIENCE)?;
        self.depth = depth;
        Ok(())
    }

    /// Makes every later run read what `audience` is sent, and last until all of that has arrived.
    pub fn heard_by(&mut self, mut audience: Audience) -> Result<()> {
        audience.register(self.poll.registry(), self.connections.len())?;
        self.audience = audience;
        Ok(())
    }

    /// Sends batches until `commands` are sent or `time` is up, then waits for the replies that are still due.
    pub fn run(&mut self, template: &mut Template, commands: u64, time: Duration) -> Result<Run> {
        let mut events = Events::with_capacity(self.connections.len() + self.audience.size());
        let mut buffer = vec![0; READ_BUFFER];
        let mut round_trips = Histogram::new(3)?;
        let start = Instant::now();
        let (stop, deadline) = (start + time, start + time + PATIENCE);
        let (mut sent, mut in_flight) = (0, 0);
        for connection in &mut self.connections {
            if sent < commands {
                sent += connection.prepare(template, self.depth.min(commands - sent));
                connection.send(self.poll.registry())?;
                in_flight += 1;
            }
        }
        while in_flight > 0 || !self.audience.has_heard(sent) {
            let left = deadline.checked_duration_since(Instant::now()).context("a reply or a message did not come")?;
            match self.poll.poll(&mut events, Some(left)) {
                Err(error) if error.kind() == ErrorKind::Interrupted => continue,
                polled => polled?,
            }
            for event in &events {
                let Token(number) = event.token();
                if let Some(subscriber) = number.checked_sub(self.connections.len()) {
                    self.audience.listen(subscriber, &mut buffer)?;
                    continue;
                }
                let connection = &mut self.connections[number];
                if connection.receive(&mut buffer, deadline)? {
                    let now = Instant::now();
                    round_trips.record((now - connection.began).as_nanos() as u64)?;
                    if sent < commands && now < stop {
                        sent += connection.prepare(template, self.depth.min(commands - sent));
                    } else {
                        in_flight -= 1;
                    }
                }
                connection.send(self.poll.registry())?;
            }
        }
        self.audience.settle(sent)?;
        Ok(Run { commands: sent, elapsed: start.elapsed(), round_trips })
    }

    /// Sends `rate` commands a second, evenly, on whichever connection has been free longest. Returns the nanoseconds
    /// from when each batch was due to its reply, so a stall counts against all that it held up. It never sleeps.
    pub fn run_paced(&mut self, template: &mut Template, rate: u64, time: Duration) -> Result<Histogram<u64>> {
        let (mut events, mut buffer) = (Events::with_capacity(self.connections.len()), vec![0; READ_BUFFER]);
        let (mut free, mut waits) = (VecDeque::from_iter(0..self.connections.len()), Histogram::new(3)?);
        let mut due = Instant::now();
        let (stop, deadline) = (due + time, due + time + PATIENCE);
        while due < stop || free.len() < self.connections.len() {
            let now = Instant::now();
            ensure!(now < deadline, "a reply did not come");
            if let Some(number) = free.pop_front_if(|_| due <= now && due < stop) {
                let connection = &mut self.connections[number];
                let commands = connection.prepare(template, self.depth);
                connection.began = due;
                connection.send(self.poll.registry())?;
                due += Duration::from_nanos(commands * 1_000_000_000 / rate);
            }
            self.poll.poll(&mut events, Some(Duration::ZERO))?;
            for Token(number) in events.iter().map(|event| event.token()) {
                let connection = &mut self.connections[number];
                if connection.receive(&mut buffer, deadline)? {
                    waits.record(connection.began.elapsed().as_nanos() as u64)?;
                    free.push_back(number);
                }
                connection.send(self.poll.registry())?;
            }
        }
        Ok(waits)
    }
}

/// Sends all of `commands` commands, over one connection so that its buffers hardly show in the server's memory.
pub fn send_all(address: &Address, template: &mut Template, commands: u64) -> Result<()> {
    let run = Load::connect(address, 1, 64)?.run(template, commands, PATIENCE)?;
    ensure!(run.commands >= commands, "only {} of {commands} commands were answered in time", run.commands);
    Ok(())
}

#[cfg(test)]
mod tests {
    use std::net::TcpListener;
    use std::thread::{self, JoinHandle};

    use super::*;
    use crate::template::Sizes;

    /// Answers each `request_length` bytes with `reply`, at most `limit` times, and returns how often it did.
    fn mock(request_length: usize, reply: Vec<u8>, limit: usize) -> (Address, JoinHandle<usize>) {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).unwrap();
        let address = Address::Loopback(listener.local_addr().unwrap().port());
        let server = thread::spawn(move || {
            let (mut stream, _) = listener.accept().unwrap();
            let mut request = vec![0; request_length];
            (0..limit)
                .take_while(|_| stream.read_exact(&mut request).and_then(|()| stream.write_all(&reply)).is_ok())
                .count()
        });
        (address, server)
    }

    const PING: usize = b"*1\r\n$4\r\nPING\r\n".len();

    #[test]
    fn exactly_the_asked_number_of_commands_is_sent() {
        let (address, server) = mock(PING, b"+PONG\r\n".to_vec(), 1000);
        let run =
            Load::connect(&address, 1, 16).unwrap().run(&mut Template::plain("PING").unwrap(), 37, PATIENCE).unwrap();
        assert_eq!((run.commands, run.round_trips.len(), server.join().unwrap()), (37, 3, 37));
    }

    #[test]
    fn a_paced_run_sends_all_that_falls_due_however_slow_the_server() {
        let (address, server) = mock(PING, b"+PONG\r\n".to_vec(), 1000);
        let mut template = Template::plain("PING").unwrap();
        let waits = Load::connect(&address, 1, 1).unwrap().run_paced(&mut template, 1000, Duration::from_millis(20));
        assert_eq!((waits.unwrap().len(), server.join().unwrap()), (20, 20));
    }

    #[test]
    fn a_batch_larger_than_the_socket_buffers_completes() {
        let mut template = Template::new("ECHO {value}", 1, Sizes::Fixed(1 << 20)).unwrap();
        let mut request = Vec::new();
        template.write(&mut request);
        let (address, server) = mock(request.len(), request[b"*2\r\n$4\r\nECHO\r\n".len()..].to_vec(), 1000);
        send_all(&address, &mut template, 40).unwrap();
        assert_eq!(server.join().unwrap(), 40);
    }

    #[test]
    fn an_error_reply_fails_the_run() {
        let (address, _) = mock(PING, b"-ERR no\r\n".to_vec(), 1000);
        let error = send_all(&address, &mut Template::plain("PING").unwrap(), 5).unwrap_err();
        assert_eq!(error.to_string(), "error reply: ERR no");
    }

    #[test]
    fn a_server_that_hangs_up_fails_the_run() {
        let (address, _) = mock(PING, b"+PONG\r\n".to_vec(), 2);
        assert!(send_all(&address, &mut Template::plain("PING").unwrap(), 5).is_err());
    }
}
