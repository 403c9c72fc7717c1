//! The link's connection. Every wait on it ends soon after the link is given up.

use std::io::{self, BufRead, BufReader, ErrorKind, Read};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use super::Link;
use crate::client::{Client, Peer};
use crate::stats::Counter;
use crate::wire::{Wire, read_line, send_command};

pub(super) const POLL: Duration = Duration::from_millis(20);

struct Source {
    link: Link,
    wire: Box<dyn Wire>,
    heard_at: Instant,
    /// Whether a read waits for longer than one poll.
    is_patient: bool,
}

impl Read for Source {
    fn read(&mut self, bytes: &mut [u8]) -> io::Result<usize> {
        let engine = self.link.engine;
        loop {
            let outcome = self.wire.read(bytes);
            self.link.note(|upstream| outcome.is_ok().then(|| upstream.heard_at = engine.host.now()))?;
            match outcome {
                Ok(count) => {
                    self.heard_at = Instant::now();
                    engine.stats.add(Counter::ReplicationInputBytes, count as u64);
                    return Ok(count);
                }
                Err(error) if !matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::Interrupted) => {
                    return Err(error);
                }
                Err(_) if self.heard_at.elapsed().as_secs() >= engine.settings().repl_timeout.into() => {
                    return Err(io::Error::other("it has been silent for too long (repl-timeout)"));
                }
                Err(_) if self.is_patient => {}
                Err(_) => return Err(ErrorKind::WouldBlock.into()),
            }
        }
    }
}

pub(super) struct Line {
    reader: BufReader<Source>,
    /// How it is listed, once the link is up.
    pub client: Option<Arc<Client>>,
}

impl Line {
    pub fn new(link: Link, mut wire: Box<dyn Wire>, timeout: Duration) -> io::Result<Line> {
        wire.set_timeouts(POLL, timeout)?;
        Ok(Line {
            reader: BufReader::new(Source { link, wire, heard_at: Instant::now(), is_patient: true }),
            client: None,
        })
    }

    pub fn peer(&self) -> Peer {
        self.reader.get_ref().wire.peer()
    }

    pub fn patiently(&mut self) -> &mut impl BufRead {
        self.reader.get_mut().is_patient = true;
        &mut self.reader
    }

    /// A read fails with `WouldBlock` after one poll.
    pub fn briefly(&mut self) -> &mut impl Read {
        self.reader.get_mut().is_patient = false;
        &mut self.reader
    }

    pub fn check_alive(&self) -> io::Result<()> {
        let is_killed = self.client.as_ref().is_some_and(|client| client.killed.load(Relaxed));
        if is_killed { Err(io::Error::other("its connection was killed")) } else { Ok(()) }
    }

    /// Notes that it has not been listened to, so that its silence does not count.
    pub fn excuse(&mut self) {
        self.reader.get_mut().heard_at = Instant::now();
    }

    pub fn send(&mut self, words: &[&[u8]]) -> io::Result<()> {
        send_command(&mut self.reader.get_mut().wire, words)
    }

    /// Shows the primary that this server is alive. If it has gone, the next read says so.
    pub fn send_newline(&mut self) {
        let wire = &mut self.reader.get_mut().wire;
        _ = wire.write_all(b"\n").and_then(|()| wire.flush());
        self.excuse();
    }

    /// The next line that is not empty. A primary that is busy sends empty ones.
    pub fn read_reply(&mut self) -> io::Result<Vec<u8>> {
        self.patiently();
        std::iter::repeat_with(|| read_line(&mut self.reader))
            .find(|line| !matches!(line.as_deref(), Ok([])))
            .expect("endless")
    }

    pub fn call(&mut self, words: &[&[u8]]) -> io::Result<Vec<u8>> {
        self.send(words).and_then(|()| self.read_reply())
    }
}
