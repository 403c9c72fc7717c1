//! One round's talk with the target. It blocks, and touches no shard.

use std::io::{self, BufReader, BufWriter, ErrorKind, Write};
use std::sync::Arc;

use rdb::{Encoder, Item};

use super::{Cargo, Round, Route};
use crate::client::Client;
use crate::commands::derived::Source;
use crate::commands::dump::Sink;
use crate::engine::Engine;
use crate::error::Error;
use crate::wire::{Wire, read_line, send_command};

/// Commands that are sent before their replies are read. So few replies never make the target stop reading.
const WINDOW: usize = 256;
/// What is gathered for one write.
const CHUNK: usize = 64 * 1024;
/// A payload begins with its length, so a longer one is made twice: to measure it, and as it is sent.
const MAX_HELD: usize = 1 << 20;

pub(super) type Line = BufReader<Box<dyn Wire>>;

pub(super) struct Receipt {
    /// Whether the target has taken each key, as far as it has answered.
    pub taken: Vec<bool>,
    /// The first.
    pub fault: Option<Fault>,
}

pub(super) enum Fault {
    Connecting,
    Writing(ErrorKind),
    Reading(ErrorKind),
    Refused(Vec<u8>),
    OwnServer,
}

impl Fault {
    pub fn into_error(self) -> Error {
        match self {
            Fault::Connecting => Error::Said("IOERR error or timeout connecting to the client"),
            Fault::Writing(_) => Error::Said("IOERR error or timeout writing to target instance"),
            Fault::Reading(_) => Error::Said("IOERR error or timeout reading to target instance"),
            Fault::Refused(error) => Error::quoting(&[b"ERR Target instance replied with error: ", &error]),
            Fault::OwnServer => Error::Said("ERR Target instance is this server"),
        }
    }
}

fn writing(error: io::Error) -> Fault {
    Fault::Writing(error.kind())
}

/// Uses the line if there is one and it is alive, and leaves one that is fit for another round.
pub(super) fn deliver(engine: &Engine, round: &Arc<Round>, line: &mut Option<Line>) -> Receipt {
    let mut receipt = Receipt { taken: Vec::with_capacity(round.cargo.len()), fault: None };
    let talk = |mut line| send_all(engine, round, &mut line, &mut receipt).map(|()| line);
    match open(engine, &round.route, line.take()).and_then(talk) {
        Ok(used) => *line = Some(used),
        Err(fault) => _ = receipt.fault.get_or_insert(fault),
    }
    receipt
}

fn open(engine: &Engine, route: &Route, idle: Option<Line>) -> Result<Line, Fault> {
    match idle.map(|line| greet(line, route)) {
        // The target has closed it meanwhile.
        Some(Err(Fault::Writing(cause) | Fault::Reading(cause))) if cause != ErrorKind::WouldBlock => {}
        Some(outcome) => return outcome,
        None => {}
    }
    let wire = engine.host.dial(&route.target.address, route.target.tls.is_some(), &engine.settings(), route.timeout);
    let line = greet(BufReader::new(wire.or(Err(Fault::Connecting))?), route)?;
    // A key that replaced itself would pass for delivered, and be deleted.
    let ends = line.get_ref().peer();
    let is_other_end =
        |client: &Arc<Client>| client.peer.address == ends.local_address && client.peer.local_address == ends.address;
    if engine.clients.all().iter().any(is_other_end) { Err(Fault::OwnServer) } else { Ok(line) }
}

/// No key is sent before this has been answered, so none lands in the wrong database or is sent twice.
fn greet(mut line: Line, route: &Route) -> Result<Line, Fault> {
    let (wire, credentials) = (line.get_mut(), &route.target.credentials);
    wire.set_timeouts(route.timeout, route.timeout).map_err(writing)?;
    if !credentials.is_empty() {
        let words: Vec<&[u8]> = [&b"AUTH"[..]].into_iter().chain(credentials.iter().map(|word| &**word)).collect();
        send_command(wire, &words).map_err(writing)?;
        expect(&mut line, b"+OK")?;
    }
    send_command(line.get_mut(), &[b"SELECT", route.db.to_string().as_bytes()]).map_err(writing)?;
    expect(&mut line, b"+OK").map(|()| line)
}

/// Reads a reply that begins so. Whatever else answers at that address is not to be trusted with a key.
fn expect(line: &mut Line, start: &[u8]) -> Result<(), Fault> {
    match &read_line(line).map_err(|error| Fault::Reading(error.kind()))?[..] {
        [b'-', error @ ..] => Err(Fault::Refused(error.into())),
        reply if reply.starts_with(start) => Ok(()),
        _ => Err(Fault::Reading(ErrorKind::InvalidData)),
    }
}

fn send_all(engine: &Engine, round: &Arc<Round>, line: &mut Line, receipt: &mut Receipt) -> Result<(), Fault> {
    for window in round.cargo.chunks(WINDOW) {
        let mut out = BufWriter::with_capacity(CHUNK, line.get_mut());
        let sent = window.iter().try_for_each(|cargo| send(engine, round, cargo, &mut out)).and_then(|()| out.flush());
        // Dropping it would wait once more for a target that takes nothing.
        _ = out.into_parts();
        sent.map_err(writing)?;
        for cargo in window {
            let answer = expect(line, if cargo.is_withdrawal() { b":" } else { b"+OK" });
            receipt.taken.push(answer.is_ok());
            match answer {
                Err(refusal @ Fault::Refused(_)) => _ = receipt.fault.get_or_insert(refusal),
                other => other?,
            }
        }
    }
    Ok(())
}

fn send(engine: &Engine, round: &Arc<Round>, cargo: &Cargo, out: &mut impl Write) -> io::Result<()> {
    if cargo.is_withdrawal() {
        return send_command(out, &[b"DEL", &cargo.name]);
    }
    // The only other holder is the job, which goes with its connection.
    let check_wanted = || if Arc::strong_count(round) > 1 { Ok(()) } else { Err(io::Error::other("abandoned")) };
    let (source, mut held, mut len) = (cargo.version.source(), Vec::new(), 0);
    encode(source, |bytes| {
        len += bytes.len();
        held.extend_from_slice(if len <= MAX_HELD { bytes } else { &[] });
        check_wanted()
    })?;
    // Zero would mean for ever.
    let ttl = cargo.deadline.map_or(0, |deadline| deadline.since(engine.host.now()).max(1)).to_string();
    write!(out, "*{}\r\n$7\r\nRESTORE\r\n${}\r\n", 4 + usize::from(round.replaces), cargo.name.len())?;
    out.write_all(&cargo.name)?;
    write!(out, "\r\n${}\r\n{ttl}\r\n${len}\r\n", ttl.len())?;
    if len <= MAX_HELD {
        out.write_all(&held)?;
    } else {
        encode(source, |bytes| check_wanted().and_then(|()| out.write_all(bytes)))?;
    }
    out.write_all(if round.replaces { b"\r\n$7\r\nREPLACE\r\n" } else { b"\r\n" })
}

/// Shows a value's payload to `emit`, a chunk at a time.
fn encode(source: Source<'_>, emit: impl FnMut(&[u8]) -> io::Result<()>) -> io::Result<()> {
    let begin = |shape| {
        let mut out = Vec::new();
        Chunks { encoder: Encoder::new(shape, &mut out), out, emit, outcome: Ok(()) }
    };
    let Some(Chunks { mut encoder, mut out, mut emit, outcome }) = source.pack(begin) else { return Ok(()) };
    outcome?;
    encoder.finish(&mut out);
    emit(&out)
}

/// Takes items until a chunk cannot be emitted.
struct Chunks<F> {
    encoder: Encoder,
    out: Vec<u8>,
    emit: F,
    outcome: io::Result<()>,
}

impl<F: FnMut(&[u8]) -> io::Result<()>> Sink for Chunks<F> {
    fn push(&mut self, item: Item<&[u8]>) -> Option<()> {
        loop {
            let is_written = self.encoder.push(item, &mut self.out);
            if self.out.len() >= CHUNK {
                (self.emit)(&self.out).map_err(|error| self.outcome = Err(error)).ok()?;
                self.out.clear();
            }
            if is_written {
                return Some(());
            }
        }
    }
}
