//! Handshakes. One can take milliseconds of arithmetic, which no worker's connections should wait for.

use std::os::fd::AsFd;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};
use std::{io, iter, thread};

use config::Settings;
use engine::Peer;
use resp::Reply;
use slab::Slab;
use socket2::Socket;
use tracing::{debug, warn};

use super::{Session, Setup, Transport};
use crate::driver::{Driver, Epoll, Event, Intake};
use crate::host::Process;
use crate::mailbox::{Bell, Letter};

/// How long a handshake may take, unless `timeout` is shorter.
const PATIENCE: Duration = Duration::from_secs(10);
/// How often handshakes are checked for that.
const PATROL: Duration = Duration::from_millis(500);
const IDLE_SLEEP: Duration = Duration::from_secs(3600);
/// Reads are small, as commands may follow the handshake before anybody has authenticated.
const INTAKE: Intake = Intake::Once(4096);
const WORKERS_PER_GREETER: usize = 4;
const MAX_GREETERS: usize = 4;
/// The most handshakes at once that are done only to say why the client is turned away. Others are just closed.
const MAX_REFUSALS: usize = 32;
/// The descriptors that TLS needs beyond its clients': those, and each greeter's bell and poller.
pub const FILES: u64 = (MAX_REFUSALS + 2 * MAX_GREETERS) as u64;

/// How many handshakes are under way.
#[derive(Default)]
pub struct Handshakes {
    /// These count towards `maxclients`.
    pub welcome: AtomicUsize,
    refused: AtomicUsize,
}

impl Handshakes {
    fn like(&self, arrival: &Arrival) -> &AtomicUsize {
        if arrival.refusal.is_some() { &self.refused } else { &self.welcome }
    }
}

/// A connection whose handshake is done.
pub struct Greeted {
    pub peer: Peer,
    pub session: Box<Session>,
    /// Whom its certificate names.
    pub user: Option<Vec<u8>>,
    /// What came along with the end of the handshake.
    pub input: Vec<u8>,
}

struct Arrival {
    peer: Peer,
    deadline: Instant,
    refusal: Option<&'static [u8]>,
    input: Vec<u8>,
    is_gone: bool,
}

type Delivery = (Socket, Setup, Arrival);

/// The acceptor's way to the greeters.
pub struct Greeters {
    doors: Vec<(mpsc::Sender<Delivery>, Arc<Bell>)>,
    next: usize,
    process: Arc<Process>,
}

impl Greeters {
    /// Starts none unless there is a TLS port.
    pub fn start(settings: &Settings, process: Arc<Process>) -> io::Result<Greeters> {
        let count = if settings.tls_port == 0 { 0 } else { settings.threads.div_ceil(WORKERS_PER_GREETER) };
        let mut doors = Vec::new();
        for number in 0..count.min(MAX_GREETERS) {
            let ((sender, deliveries), bell) = (mpsc::channel(), Arc::new(Bell::new()?));
            let transport = Transport::new(Epoll::new(bell.as_fd())?);
            doors.push((sender, bell.clone()));
            let greeter = Greeter { transport, arrivals: Slab::new(), deliveries, bell, process: process.clone() };
            thread::Builder::new().name(format!("greeter-{number}")).spawn(move || greeter.run())?;
        }
        Ok(Greeters { doors, next: 0, process })
    }

    /// After its handshake, the connection goes to a worker, or is sent the refusal and closed.
    pub fn greet(&mut self, socket: Socket, peer: Peer, refusal: Option<&'static [u8]>, settings: &Settings) {
        let handshakes = &self.process.handshakes;
        if refusal.is_some() && handshakes.refused.load(Relaxed) >= MAX_REFUSALS {
            return;
        }
        let timeout = Duration::from_secs(settings.timeout.into());
        let deadline = Instant::now() + if timeout.is_zero() { PATIENCE } else { timeout.min(PATIENCE) };
        let arrival = Arrival { peer, deadline, refusal, input: Vec::new(), is_gone: false };
        handshakes.like(&arrival).fetch_add(1, Relaxed);
        let setup = self.process.tls.lock().clone().expect("a TLS port has a setup");
        self.next = (self.next + 1) % self.doors.len();
        let (sender, bell) = &self.doors[self.next];
        sender.send((socket, setup, arrival)).expect("a greeter runs for ever");
        bell.ring();
    }
}

struct Greeter {
    transport: Transport<Epoll>,
    arrivals: Slab<Arrival>,
    deliveries: mpsc::Receiver<Delivery>,
    bell: Arc<Bell>,
    process: Arc<Process>,
}

impl Greeter {
    fn run(mut self) {
        let (mut stirred, mut patrolled) = (Vec::new(), Instant::now());
        loop {
            let rang =
                self.transport.poll(if self.arrivals.is_empty() { IDLE_SLEEP } else { PATROL }, |token, event| {
                    match event {
                        Event::Received(bytes) => self.arrivals[token].input.extend_from_slice(bytes),
                        Event::Ended | Event::Failed => self.arrivals[token].is_gone = true,
                        Event::Writable | Event::Readable | Event::Progress => {}
                    }
                    stirred.push(token);
                });
            stirred.drain(..).for_each(|token| self.review(token));
            if rang {
                self.bell.silence();
                while let Ok(delivery) = self.deliveries.try_recv() {
                    self.begin(delivery);
                }
            }
            if patrolled.elapsed() >= PATROL {
                patrolled = Instant::now();
                self.expire(patrolled);
            }
        }
    }

    fn begin(&mut self, (socket, setup, arrival): Delivery) {
        let session = Session::new(setup, arrival.peer.address.clone()).map_err(io::Error::other);
        let token = self.arrivals.insert(arrival);
        if let Err(error) = session.and_then(|session| self.transport.add(token, socket, Some(Box::new(session)))) {
            warn!("Cannot serve a connection: {error}");
            return self.forget(token);
        }
        self.transport.set_intake(token, INTAKE);
    }

    fn review(&mut self, token: usize) {
        let (Some(arrival), Some(session)) = (self.arrivals.get(token), self.transport.session(token)) else { return };
        if !session.is_established() {
            if arrival.is_gone {
                self.close(token);
            } else {
                self.transport.set_intake(token, INTAKE);
            }
        } else if let Some(refusal) = arrival.refusal {
            let mut reply = Reply::default();
            reply.encoded(refusal);
            // It fits an empty socket, and a peer that has gone needs none.
            self.transport.send(iter::once((token, &reply)), &mut Vec::new());
            self.close(token);
        } else if let Some((socket, Some(session))) = self.transport.release(token) {
            let Arrival { peer, input, .. } = self.arrivals.remove(token);
            let greeted = Greeted { peer, user: session.user(), session, input };
            self.process.assign(Letter::Greeted(socket, Box::new(greeted)));
            self.process.handshakes.welcome.fetch_sub(1, Relaxed);
        } else {
            self.close(token);
        }
    }

    fn expire(&mut self, now: Instant) {
        let late = self.arrivals.iter().filter(|(_, arrival)| arrival.deadline <= now);
        for token in late.map(|(token, _)| token).collect::<Vec<_>>() {
            debug!(
                "Closing the TLS connection from {}: its handshake took too long",
                self.arrivals[token].peer.address
            );
            self.close(token);
        }
    }

    fn close(&mut self, token: usize) {
        self.forget(token);
        self.transport.close(token);
    }

    fn forget(&mut self, token: usize) {
        self.process.handshakes.like(&self.arrivals.remove(token)).fetch_sub(1, Relaxed);
    }
}
