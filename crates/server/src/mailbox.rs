//! How other threads reach a worker.

use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::atomic::AtomicUsize;
use std::{io, mem};

use engine::{Connection, Peer};
use parking_lot::Mutex;
use rustix::event::{EventfdFlags, eventfd};
use socket2::Socket;

use crate::balance::Balancer;
use crate::tls::{Greeted, Session};

pub enum Letter {
    /// With the user whom its certificate names, if it has come by HTTP with one.
    Accepted(Socket, Peer, Option<Vec<u8>>),
    /// From a greeter.
    Greeted(Socket, Box<Greeted>),
    /// From another worker.
    Moved(Socket, Option<Box<Session>>, Box<Connection>),
    /// The number of workers in use has changed.
    Rebalance,
    /// For the first worker, once all have started.
    Balance(Box<Balancer>),
    /// Look at the connection with this token, if there still is one.
    Poke(usize),
    /// The settings have changed.
    Wake,
}

/// An event descriptor that is readable from when it is rung until it is silenced.
pub struct Bell(OwnedFd);

impl Bell {
    pub fn new() -> io::Result<Bell> {
        Ok(Bell(eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK)?))
    }

    pub fn ring(&self) {
        // It fails only if its counter is full, and then it is ringing.
        let _ = rustix::io::write(&self.0, &1u64.to_ne_bytes());
    }

    pub fn silence(&self) {
        // It fails only if it is silent.
        let _ = rustix::io::read(&self.0, &mut [0; 8]);
    }
}

impl AsFd for Bell {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

pub struct Mailbox {
    letters: Mutex<Vec<Letter>>,
    bell: Bell,
    /// Connections that the worker has, or is being sent.
    pub connections: AtomicUsize,
}

impl Mailbox {
    pub fn new() -> io::Result<Mailbox> {
        Ok(Mailbox { letters: Mutex::default(), bell: Bell::new()?, connections: AtomicUsize::new(0) })
    }

    pub fn bell(&self) -> BorrowedFd<'_> {
        self.bell.as_fd()
    }

    pub fn post(&self, letter: Letter) {
        let mut letters = self.letters.lock();
        letters.push(letter);
        // Whoever posted an earlier one rings for this too.
        let is_first = letters.len() == 1;
        drop(letters);
        if is_first {
            self.bell.ring();
        }
    }

    pub fn collect(&self) -> Vec<Letter> {
        self.bell.silence();
        mem::take(&mut self.letters.lock())
    }
}
