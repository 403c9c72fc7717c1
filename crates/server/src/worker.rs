//! A worker's loop: wait, give the ready connections a turn each, send their replies, do a slice of chores.

use std::io::{self, ErrorKind};
use std::mem;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use engine::{Connection, Executor, Peer, Status};
use slab::Slab;
use socket2::Socket;
use tracing::{debug, warn};

use crate::balance::Balancer;
use crate::driver::{Driver, Event, Intake};
use crate::host::Process;
use crate::mailbox::Letter;
use crate::queue::{HEAVY_BYTES, Link, Queue};
use crate::sockets;
use crate::tls::{Greeted, Session, Transport};

/// The most connections in one round. Replies go out and chores are done between rounds.
const ROUND: usize = 128;
/// The most sends to a replica in one round.
const FEEDINGS: usize = 8;
/// How soon a parked connection gets another turn.
const RETRY: Duration = Duration::from_millis(1);
/// How often connections that cannot send or may not read are looked at, and all others for the idle timeout.
const PATROL: Duration = Duration::from_millis(20);
const FULL_PATROL: Duration = Duration::from_secs(1);

/// A connection with a partial command of this size is pulled from, until it has had so many turns with less input.
const BULK: usize = 8 * 1024;
const PULLS: u8 = 4;
/// The most input that is let gather before a pull.
const LOW_WATER: usize = 256 * 1024;
/// The most that one pull reads, beside a large argument.
const SCRATCH: usize = 128 * 1024;

/// Tokens to come back to when a time has come.
struct Waiting {
    tokens: Vec<usize>,
    period: Duration,
    due: Option<Instant>,
}

impl Waiting {
    fn every(period: Duration) -> Waiting {
        Waiting { tokens: Vec::new(), period, due: None }
    }

    fn arm(&mut self) {
        self.due.get_or_insert_with(|| Instant::now() + self.period);
    }

    fn push(&mut self, token: usize) {
        self.tokens.push(token);
        self.arm();
    }

    /// The tokens if their time has come. Otherwise shortens `sleep` to end when it does.
    #[inline]
    fn take_due(&mut self, sleep: &mut Duration) -> Option<Vec<usize>> {
        let left = self.due?.saturating_duration_since(Instant::now());
        *sleep = left.min(*sleep);
        self.due.take_if(|_| left.is_zero()).map(|_| mem::take(&mut self.tokens))
    }
}

pub struct Worker<D> {
    number: usize,
    transport: Transport<D>,
    executor: Executor,
    process: Arc<Process>,
    connections: Slab<Connection>,
    queue: Queue,
    parked: Waiting,
    stalled: Waiting,
    idle: Waiting,
    leaving: Waiting,
    balancer: Option<Box<Balancer>>,
    round: Vec<usize>,
    outcomes: Vec<(usize, io::Result<usize>)>,
    scratch: Vec<u8>,
}

impl<D: Driver> Worker<D> {
    pub fn new(number: usize, driver: D, executor: Executor, process: Arc<Process>) -> Self {
        Worker {
            number,
            transport: Transport::new(driver),
            executor,
            process,
            connections: Slab::new(),
            queue: Queue::default(),
            parked: Waiting::every(RETRY),
            stalled: Waiting::every(PATROL),
            idle: Waiting::every(FULL_PATROL),
            leaving: Waiting::every(RETRY),
            balancer: None,
            round: Vec::new(),
            outcomes: Vec::new(),
            scratch: Vec::new(),
        }
    }

    pub fn run(mut self) {
        let mut sleep = Duration::ZERO;
        loop {
            if self.poll(if self.queue.is_empty() { sleep } else { Duration::ZERO }) {
                self.read_mail();
            }
            self.play_round();
            sleep = self.executor.do_chores();
            let woken = self.executor.woken().filter(|&token| self.connections.contains(token));
            woken.for_each(|token| self.queue.push(token));
            self.revisit(&mut sleep);
            if let Some(count) = self.balancer.as_mut().and_then(|balancer| balancer.look()) {
                self.process.use_workers(count);
            }
        }
    }

    fn poll(&mut self, timeout: Duration) -> bool {
        self.transport.poll(timeout, |token, event| {
            let (connection, link) = (&mut self.connections[token], &mut self.queue.links[token]);
            match event {
                Event::Received(bytes) => self.executor.receive(connection, bytes),
                Event::Readable => link.readable = true,
                Event::Progress => {}
                Event::Ended => connection.end_input(),
                Event::Failed => {
                    (link.broken, link.blocked) = (true, false);
                    connection.end_input();
                }
                Event::Writable => link.blocked = false,
            }
            self.queue.push(token);
        })
    }

    fn read_mail(&mut self) {
        for letter in self.process.mailboxes[self.number].collect() {
            match letter {
                Letter::Accepted(socket, peer, user) => {
                    debug!("Accepted {}", peer.address);
                    let connection = self.connect(peer, user);
                    self.adopt(socket, None, connection);
                }
                Letter::Greeted(socket, greeted) => self.welcome(socket, *greeted),
                Letter::Moved(socket, session, connection) => self.adopt(socket, session, *connection),
                Letter::Rebalance => self.shed_connections(),
                Letter::Balance(balancer) => self.balancer = Some(balancer),
                Letter::Poke(token) if self.connections.contains(token) => self.queue.push(token),
                Letter::Poke(_) | Letter::Wake => {}
            }
        }
    }

    fn connect(&mut self, peer: Peer, user: Option<Vec<u8>>) -> Connection {
        let mut connection = self.executor.connect(peer);
        if let Some(user) = user {
            self.executor.identify(&mut connection, &user);
        }
        connection
    }

    fn welcome(&mut self, socket: Socket, Greeted { peer, session, user, input }: Greeted) {
        debug!("Accepted {} with TLS", peer.address);
        let mut connection = self.connect(peer, user);
        if !input.is_empty() {
            self.executor.receive(&mut connection, &input);
        }
        if session.has_ended() {
            connection.end_input();
        }
        self.adopt(socket, Some(session), connection);
    }

    fn adopt(&mut self, socket: Socket, session: Option<Box<Session>>, connection: Connection) {
        connection.settle_at(self.number, self.connections.vacant_key());
        let token = self.connections.insert(connection);
        self.queue.links.resize(self.queue.links.len().max(token + 1), Link::default());
        self.queue.links[token] = Link::default();
        match self.transport.add(token, socket, session) {
            Ok(()) => self.queue.push(token),
            Err(error) => {
                warn!("Cannot serve a connection: {error}");
                self.forget(token);
            }
        }
    }

    fn shed_connections(&mut self) {
        let keep = self.process.fair_share(self.number);
        for (rank, (token, _)) in self.connections.iter().enumerate() {
            self.queue.links[token].leaving = rank >= keep;
            self.queue.push(token);
            if rank >= keep {
                self.leaving.push(token);
            }
        }
    }

    /// Passes a leaving connection to another worker, or comes back to it later.
    fn hand_over(&mut self, token: usize) {
        let link = self.queue.links[token];
        if !self.connections.contains(token) || !link.leaving || link.broken {
            return;
        }
        let Some((socket, session)) = (link.intake == Intake::Paused && self.connections[token].is_movable())
            .then(|| self.transport.release(token))
            .flatten()
        else {
            return self.leaving.push(token);
        };
        self.executor.release(&self.connections[token]);
        self.queue.remove(token);
        self.process.mailboxes[self.number].connections.fetch_sub(1, Relaxed);
        self.process.assign(Letter::Moved(socket, session, Box::new(self.connections.remove(token))));
    }

    fn forget(&mut self, token: usize) {
        self.executor.disconnect(self.connections.remove(token));
        self.process.mailboxes[self.number].connections.fetch_sub(1, Relaxed);
    }

    fn play_round(&mut self) {
        let mut round = mem::take(&mut self.round);
        self.queue.deal(ROUND.min(self.executor.round_size()), &mut round);
        for &token in &round {
            if self.queue.links[token].readable {
                self.pull(token);
            }
        }
        self.executor.run(&mut self.connections, &round);
        self.executor.secure(&mut self.connections, &round);
        self.send(&round);
        if self.executor.has_replicas() {
            self.feed_replicas(&round);
        }
        round.drain(..).for_each(|token| self.schedule(token));
        self.round = round;
    }

    /// Reads a connection's large commands and runs each at once, while it is in the processor's cache.
    #[inline(never)]
    fn pull(&mut self, token: usize) {
        self.scratch.resize(SCRATCH, 0);
        let link = &mut self.queue.links[token];
        while link.readable && self.connections[token].status() == Status::Idle && (link.weight as usize) < HEAVY_BYTES
        {
            let connection = &mut self.connections[token];
            match self
                .executor
                .pull(connection, link.pulled, &mut self.scratch, |room| self.transport.read(token, room))
            {
                Ok(pulled) if pulled.bytes > 0 => {
                    (link.pulled, link.readable) = (pulled, pulled.is_full);
                    link.weight += pulled.bytes as u32;
                    self.executor.run(&mut self.connections, &[token]);
                }
                Err(error) if error.kind() == ErrorKind::WouldBlock => link.readable = false,
                outcome => {
                    (link.readable, link.broken) = (false, outcome.is_err());
                    connection.end_input();
                }
            }
        }
        link.pulls = if link.weight as usize >= BULK { PULLS } else { link.pulls.saturating_sub(1) };
    }

    /// A replica gets all that a round's clients have written, which is far more than one turn sends.
    #[inline(never)]
    fn feed_replicas(&mut self, round: &[usize]) {
        let mut hungry = round.to_vec();
        for _ in 0..FEEDINGS {
            hungry.retain(|&token| {
                !self.queue.links[token].blocked && self.executor.top_up(&mut self.connections[token])
            });
            if hungry.is_empty() {
                break;
            }
            self.send(&hungry);
        }
    }

    #[inline]
    fn send(&mut self, round: &[usize]) {
        let can_send = |&&token: &&usize| {
            let (connection, link) = (&self.connections[token], self.queue.links[token]);
            connection.has_reply() && !(link.blocked || link.broken || connection.status() == Status::Closed)
        };
        let replies = round.iter().filter(can_send).map(|&token| (token, self.connections[token].reply()));
        self.transport.send(replies, &mut self.outcomes);
        for (token, outcome) in self.outcomes.drain(..) {
            match outcome {
                Ok(count) => {
                    self.executor.sent(&mut self.connections[token], count);
                    self.queue.links[token].weight += count as u32;
                }
                Err(error) if error.kind() == ErrorKind::WouldBlock => self.queue.links[token].blocked = true,
                Err(_) => self.queue.links[token].broken = true,
            }
        }
    }

    /// Decides what becomes of a connection after its turn.
    #[inline]
    fn schedule(&mut self, token: usize) {
        let (connection, link) = (&mut self.connections[token], &mut self.queue.links[token]);
        link.ready = false;
        if link.broken {
            link.leaving = false;
            connection.drop_replies();
        }
        if let Some(session) = self.transport.session(token) {
            connection.set_transport_memory(session.memory());
        }
        self.executor.review(connection);
        if connection.status() == Status::Closed {
            self.transport.close(token);
            return self.forget(token);
        }
        let intake = if !link.leaving && self.executor.may_read(connection, link.blocked) {
            if connection.awaited() >= BULK && self.transport.session(token).is_none() {
                link.pulls = PULLS;
            }
            // One that gets nowhere is read ahead, which only the driver does.
            let pulls = link.pulls > 0 && !link.blocked && connection.is_getting_on();
            let freely = if pulls { Intake::Signal } else { Intake::Freely };
            connection.read_limit().map_or(freely, |limit| Intake::Once(limit as u32))
        } else {
            Intake::Paused
        };
        link.readable &= intake == Intake::Signal;
        let is_spent = matches!(intake, Intake::Once(_) | Intake::Signal) && !link.readable;
        if mem::replace(&mut link.intake, intake) != intake || is_spent {
            // Waking for each packet of a large argument costs more than reading it, but a trickle must not look idle.
            let can_wait = intake == Intake::Signal && !self.executor.has_idle_timeout();
            let least = if can_wait && connection.missing() >= BULK { connection.missing().min(LOW_WATER) } else { 0 };
            if mem::replace(&mut link.low_water, least as u32) != least as u32 {
                sockets::set_low_water(connection.descriptor(), least);
            }
            self.transport.set_intake(token, intake);
        }
        if connection.is_replica() {
            link.weight = 0;
        }
        let is_stalled = link.blocked || intake == Intake::Paused || connection.has_bytes_in_kernel();
        if is_stalled && !mem::replace(&mut link.stalled, true) {
            self.stalled.push(token);
        }
        if connection.is_parked() && !mem::replace(&mut link.parked, true) {
            self.parked.push(token);
        }
        let can_pull = link.readable && connection.status() == Status::Idle;
        if connection.wants_turn() || can_pull || !link.blocked && connection.has_reply() {
            self.queue.push(token);
        }
    }

    /// Comes back to the connections whose time has come, and shortens `sleep` for the others.
    #[inline]
    fn revisit(&mut self, sleep: &mut Duration) {
        for token in self.parked.take_due(sleep).into_iter().flatten() {
            if let Some(connection) = self.connections.get_mut(token) {
                self.queue.links[token].parked = false;
                connection.wake();
                self.queue.push(token);
            }
        }
        for token in self.stalled.take_due(sleep).into_iter().flatten() {
            if let Some(connection) = self.connections.get_mut(token) {
                self.queue.links[token].stalled = false;
                self.executor.patrol(connection);
                self.queue.push(token);
            }
        }
        self.leaving.take_due(sleep).into_iter().flatten().for_each(|token| self.hand_over(token));
        if self.executor.has_idle_timeout() && !self.connections.is_empty() {
            self.idle.arm();
        }
        if self.idle.take_due(sleep).is_some() {
            for (token, connection) in &mut self.connections {
                self.executor.patrol(connection);
                if connection.status() == Status::Closed {
                    self.queue.push(token);
                }
            }
        }
    }
}
