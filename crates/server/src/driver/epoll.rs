//! The driver that works everywhere.

use std::io::{self, ErrorKind, IoSliceMut, Read};
use std::os::fd::{AsRawFd, BorrowedFd};
use std::time::Duration;

use mio::unix::SourceFd;
use mio::{Events, Interest, Poll, Token};
use socket2::Socket;

use super::{Driver, Event, Intake, Payload, place_for, send_now};

const BELL: Token = Token(usize::MAX);
const EVENTS: usize = 128;
const READ_SIZE: usize = 64 * 1024;

struct Source {
    socket: Socket,
    intake: Intake,
    /// Events are edge-triggered, so the driver remembers that there is more to read.
    readable: bool,
    /// The peer has shut down, so a short read is not yet the last.
    hung_up: bool,
    blocked: bool,
}

impl Source {
    fn note_outcome(&mut self, outcome: &io::Result<usize>, room: usize) {
        self.readable = matches!(*outcome, Ok(count) if count == room || count > 0 && self.hung_up);
    }
}

pub struct Epoll {
    poll: Poll,
    events: Events,
    sources: Vec<Option<Source>>,
    /// The tokens that are both reading and readable, and perhaps some that no longer are.
    to_read: Vec<usize>,
    buffer: Box<[u8]>,
}

impl Epoll {
    fn source(&mut self, token: usize) -> &mut Source {
        self.sources[token].as_mut().expect("the token is open")
    }

    fn watch(&mut self, token: usize, blocked: bool) -> io::Result<()> {
        let source = self.source(token);
        source.blocked = blocked;
        let interest = if blocked { Interest::READABLE | Interest::WRITABLE } else { Interest::READABLE };
        let descriptor = source.socket.as_raw_fd();
        self.poll.registry().reregister(&mut SourceFd(&descriptor), Token(token), interest)
    }
}

impl Driver for Epoll {
    fn new(bell: BorrowedFd<'_>) -> io::Result<Epoll> {
        let poll = Poll::new()?;
        poll.registry().register(&mut SourceFd(&bell.as_raw_fd()), BELL, Interest::READABLE)?;
        let (events, buffer) = (Events::with_capacity(EVENTS), vec![0; READ_SIZE].into());
        Ok(Epoll { poll, events, sources: Vec::new(), to_read: Vec::new(), buffer })
    }

    fn add(&mut self, token: usize, socket: Socket) -> io::Result<()> {
        self.poll.registry().register(&mut SourceFd(&socket.as_raw_fd()), Token(token), Interest::READABLE)?;
        let source = Source { socket, intake: Intake::Paused, readable: false, hung_up: false, blocked: false };
        *place_for(&mut self.sources, token) = Some(source);
        Ok(())
    }

    fn close(&mut self, token: usize) {
        self.sources[token] = None;
        self.to_read.retain(|&other| other != token);
    }

    fn release(&mut self, token: usize) -> Option<Socket> {
        let descriptor = self.source(token).socket.as_raw_fd();
        self.poll.registry().deregister(&mut SourceFd(&descriptor)).ok()?;
        let source = self.sources[token].take()?;
        self.close(token);
        Some(source.socket)
    }

    fn set_intake(&mut self, token: usize, intake: Intake) {
        let source = self.source(token);
        source.intake = intake;
        if source.readable && !self.to_read.contains(&token) {
            self.to_read.push(token);
        }
    }

    fn read(&mut self, token: usize, room: &mut [IoSliceMut<'_>]) -> io::Result<usize> {
        let source = self.source(token);
        let outcome = (&source.socket).read_vectored(room);
        source.note_outcome(&outcome, room.iter().map(|part| part.len()).sum());
        outcome
    }

    fn send<'a, P: Payload + ?Sized + 'a>(
        &mut self,
        replies: impl Iterator<Item = (usize, &'a P)>,
        outcomes: &mut Vec<(usize, io::Result<usize>)>,
    ) {
        for (token, reply) in replies {
            let outcome = match send_now(&self.source(token).socket, reply) {
                Err(error) if error.kind() == ErrorKind::WouldBlock => self.watch(token, true).and(Err(error)),
                outcome => outcome,
            };
            outcomes.push((token, outcome));
        }
    }

    fn poll(&mut self, timeout: Duration, mut report: impl FnMut(usize, Event<&mut [u8]>)) -> bool {
        let mut events = std::mem::replace(&mut self.events, Events::with_capacity(0));
        match self.poll.poll(&mut events, Some(if self.to_read.is_empty() { timeout } else { Duration::ZERO })) {
            Err(error) if error.kind() != ErrorKind::Interrupted => panic!("cannot wait for sockets: {error}"),
            _ => {}
        }
        let mut rang = false;
        for event in &events {
            let Token(token) = event.token();
            rang |= event.token() == BELL;
            let Some(Some(source)) = self.sources.get_mut(token) else { continue };
            source.hung_up |= event.is_read_closed() || event.is_error();
            if (event.is_readable() || source.hung_up) && !std::mem::replace(&mut source.readable, true) {
                self.to_read.push(token);
            }
            if source.blocked && (event.is_writable() || event.is_error()) {
                report(token, if self.watch(token, false).is_ok() { Event::Writable } else { Event::Failed });
            }
        }
        self.events = events;
        self.to_read.retain(|&token| {
            let Some(source) = &mut self.sources[token] else { return false };
            let size = match source.intake {
                Intake::Paused => return false,
                Intake::Signal => {
                    if source.readable {
                        source.intake = Intake::Paused;
                        report(token, Event::Readable);
                    }
                    return false;
                }
                Intake::Once(limit) => READ_SIZE.min(limit as usize),
                Intake::Freely => READ_SIZE,
            };
            let outcome = (&source.socket).read(&mut self.buffer[..size]);
            source.note_outcome(&outcome, size);
            match outcome {
                Ok(0) => report(token, Event::Ended),
                Ok(count) => {
                    source.intake.note_read();
                    report(token, Event::Received(&mut self.buffer[..count]));
                }
                Err(error) if error.kind() == ErrorKind::WouldBlock => {}
                Err(_) => report(token, Event::Failed),
            }
            source.readable
        });
        rang
    }
}
