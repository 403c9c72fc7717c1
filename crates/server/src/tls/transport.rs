//! A driver, with TLS on those of its sockets that have a session. Its user sees only plaintext.

use std::collections::BTreeSet;
use std::io::{self, ErrorKind, IoSliceMut};
use std::ops::Range;
use std::time::{Duration, Instant};
use std::{iter, mem};

use resp::Reply;
use socket2::Socket;

use super::Session;
use super::session::Outbox;
use crate::driver::{Driver, Event, Intake, place_for};

/// Ciphertext is sent once there is this much, while it is still in the processor's cache.
const BATCH: usize = 128 * 1024;
/// How long a connection that has not authenticated may leave a record unfinished.
const GUEST_PATIENCE: Duration = Duration::from_secs(5);

type Outcomes = Vec<(usize, io::Result<usize>)>;

struct Secured {
    session: Box<Session>,
    /// Its ciphertext in the outbox, while that is being sent.
    staged: Range<usize>,
    /// When it fails, unless it has finished its record or authenticated.
    deadline: Option<Instant>,
}

pub struct Transport<D> {
    driver: D,
    /// By token.
    secured: Vec<Option<Secured>>,
    secured_count: usize,
    outbox: Outbox,
    /// The tokens whose ciphertext is about to be sent.
    batch: Vec<usize>,
    /// Tokens that may have messages of TLS's own to send, with no reply to carry them.
    talkative: Vec<usize>,
    /// Each deadline, with its token.
    deadlines: BTreeSet<(Instant, usize)>,
}

impl<D: Driver> Transport<D> {
    pub fn new(driver: D) -> Self {
        let (secured, batch, talkative, deadlines) = Default::default();
        Transport { driver, secured, secured_count: 0, outbox: Outbox::default(), batch, talkative, deadlines }
    }

    #[inline]
    pub fn session(&self, token: usize) -> Option<&Session> {
        Some(&self.secured.get(token)?.as_ref()?.session)
    }

    pub fn add(&mut self, token: usize, socket: Socket, session: Option<Box<Session>>) -> io::Result<()> {
        self.driver.add(token, socket)?;
        if let Some(mut session) = session {
            session.blocked = false;
            *place_for(&mut self.secured, token) = Some(Secured { session, staged: 0..0, deadline: None });
            self.secured_count += 1;
            self.talkative.push(token);
            self.send_own_messages();
        }
        Ok(())
    }

    fn take_session(&mut self, token: usize) -> Option<Box<Session>> {
        self.set_deadline(token, false);
        let secured = self.secured.get_mut(token)?.take()?;
        self.secured_count -= 1;
        Some(secured.session)
    }

    pub fn close(&mut self, token: usize) {
        if let Some(mut session) = self.take_session(token).filter(|session| !session.blocked) {
            session.say_goodbye();
            // It is closed whether or not the socket takes this.
            self.driver.send(iter::once((token, &session.unsent[..])), &mut Vec::new());
        }
        self.driver.close(token);
    }

    /// See [`Driver::release`].
    pub fn release(&mut self, token: usize) -> Option<(Socket, Option<Box<Session>>)> {
        Some((self.driver.release(token)?, self.take_session(token)))
    }

    /// A limit counts ciphertext. Whole records are decrypted as they arrive, so none waits here for reading to resume.
    pub fn set_intake(&mut self, token: usize, intake: Intake) {
        self.driver.set_intake(token, intake);
        if let Some(session) = self.session(token) {
            // Only a guest is read from by measure. A handshake has a deadline of its own.
            let is_guest = matches!(intake, Intake::Once(_)) && session.is_established();
            self.set_deadline(token, is_guest && session.is_within_a_record());
        }
    }

    /// See [`Driver::read`]. The socket must have no session.
    pub fn read(&mut self, token: usize, room: &mut [IoSliceMut<'_>]) -> io::Result<usize> {
        self.driver.read(token, room)
    }

    /// A deadline that is already set stays, so that a trickle of bytes does not put it off.
    fn set_deadline(&mut self, token: usize, is_wanted: bool) {
        let Some(Some(Secured { deadline, .. })) = self.secured.get_mut(token) else { return };
        if is_wanted {
            self.deadlines.insert((*deadline.get_or_insert_with(|| Instant::now() + GUEST_PATIENCE), token));
        } else if let Some(deadline) = deadline.take() {
            self.deadlines.remove(&(deadline, token));
        }
    }

    /// Fails the first guest whose time is up. Returns how long polling may wait.
    #[cold]
    fn enforce_deadlines(&mut self, report: &mut dyn FnMut(usize, Event<&[u8]>)) -> Duration {
        let Some(&(deadline, token)) = self.deadlines.first() else { return Duration::MAX };
        let left = deadline.saturating_duration_since(Instant::now());
        if left.is_zero() {
            self.set_deadline(token, false);
            report(token, Event::Failed);
        }
        left
    }

    /// See [`Driver::send`]. Bytes of a reply that were not reported as sent must be offered again as they were.
    #[inline]
    pub fn send<'a>(&mut self, replies: impl Iterator<Item = (usize, &'a Reply)> + Clone, outcomes: &mut Outcomes) {
        if self.secured_count == 0 { self.driver.send(replies, outcomes) } else { self.send_mixed(replies, outcomes) }
    }

    #[inline(never)]
    fn send_mixed<'a>(&mut self, replies: impl Iterator<Item = (usize, &'a Reply)> + Clone, outcomes: &mut Outcomes) {
        let plain = replies.clone().filter(|&(token, _)| self.secured.get(token).is_none_or(Option::is_none));
        self.driver.send(plain, outcomes);
        for (token, reply) in replies {
            let Some(Some(Secured { session, staged, .. })) = self.secured.get_mut(token) else { continue };
            let start = self.outbox.len;
            let prepared = if session.blocked {
                Err(ErrorKind::WouldBlock.into())
            } else if session.unsent.is_empty() {
                session.encrypt(reply, &mut self.outbox)
            } else {
                Ok(())
            };
            match prepared {
                Ok(()) => {
                    *staged = start..self.outbox.len;
                    self.batch.push(token);
                }
                Err(error) => outcomes.push((token, Err(error))),
            }
            if self.outbox.len >= BATCH {
                self.send_batch(outcomes);
            }
        }
        self.send_batch(outcomes);
    }

    /// Sends each token's staged ciphertext, or else what it has unsent. The outcomes count plaintext.
    fn send_batch(&mut self, outcomes: &mut Outcomes) {
        let ciphertexts = self.batch.drain(..).filter_map(|token| {
            let Secured { session, staged, .. } = self.secured[token].as_ref()?;
            Some((token, if staged.start < staged.end { &self.outbox.bytes[staged.clone()] } else { &session.unsent }))
        });
        let first = outcomes.len();
        self.driver.send(ciphertexts, outcomes);
        for (token, outcome) in &mut outcomes[first..] {
            let Secured { session, staged, .. } = self.secured[*token].as_mut().expect("it was in the batch");
            let (staged, taken) = (&self.outbox.bytes[mem::take(staged)], *outcome.as_ref().unwrap_or(&0));
            if !staged.is_empty() {
                session.unsent.extend_from_slice(&staged[taken..]);
            } else if taken > 0 {
                session.unsent = session.unsent[taken..].to_vec();
            }
            match outcome {
                Ok(count) => *count = if session.unsent.is_empty() { mem::take(&mut session.encrypted) } else { 0 },
                Err(error) => session.blocked = error.kind() == ErrorKind::WouldBlock,
            }
        }
        self.outbox.len = 0;
    }

    #[cold]
    fn send_own_messages(&mut self) {
        let mut tokens = mem::take(&mut self.talkative);
        tokens.sort_unstable();
        tokens.dedup();
        while !tokens.is_empty() {
            let is_due = |session: &Session| !session.blocked && session.encrypted == 0 && !session.unsent.is_empty();
            self.batch = tokens.into_iter().filter(|&token| self.session(token).is_some_and(is_due)).collect();
            let mut outcomes = Vec::new();
            self.send_batch(&mut outcomes);
            // A socket that has failed says so when it is read.
            tokens = outcomes.into_iter().filter(|(_, outcome)| outcome.is_ok()).map(|(token, _)| token).collect();
        }
    }

    /// See [`Driver::poll`].
    #[inline]
    pub fn poll(&mut self, mut timeout: Duration, mut report: impl FnMut(usize, Event<&[u8]>)) -> bool {
        if !self.deadlines.is_empty() {
            timeout = timeout.min(self.enforce_deadlines(&mut report));
        }
        let rang = self.driver.poll(timeout, |token, event| match self.secured.get_mut(token) {
            Some(Some(Secured { session, .. })) => {
                interpret(session, event, &mut |event| report(token, event));
                if session.encrypted == 0 && !session.unsent.is_empty() {
                    self.talkative.push(token);
                }
            }
            _ => report(token, event.map(|bytes| &*bytes)),
        });
        if !self.talkative.is_empty() {
            self.send_own_messages();
        }
        rang
    }
}

/// Reports what an event on a session's socket means.
#[inline(never)]
fn interpret(session: &mut Session, event: Event<&mut [u8]>, report: &mut dyn FnMut(Event<&[u8]>)) {
    let Event::Received(bytes) = event else {
        session.blocked &= matches!(event, Event::Ended);
        return report(event.map(|bytes| &*bytes));
    };
    let mut is_silent = true;
    session.receive(bytes, |plain| {
        is_silent = false;
        report(Event::Received(plain));
    });
    if session.has_failed() {
        report(Event::Failed);
    } else if session.has_ended() {
        report(Event::Ended);
    } else if is_silent {
        report(Event::Progress);
    }
}
