//! A replica's link to its primary: a thread that connects, syncs, and feeds the stream to the first worker.

mod full_sync;
mod line;

use std::io;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::thread;
use std::time::{Duration, Instant};

use config::{Address, Settings};
use tracing::{info, warn};

use self::line::{Line, POLL};
use super::failover::Failover;
use super::{LinkPhase, Position, State, Upstream};
use crate::client::Tie;
use crate::engine::Engine;
use crate::replay::{Feeder, Origin};

/// Attempts to connect begin at least this far apart.
const RETRY: Duration = Duration::from_secs(1);
const ACK_PERIOD: Duration = Duration::from_secs(1);
/// Valkey sends its own format, which alone has field deadlines, only to a replica that claims this version.
const VALKEY_VERSION: &[u8] = b"9.0.0";

#[derive(Clone, Copy)]
struct Link {
    engine: &'static Engine,
    number: u64,
}

pub(super) fn start(engine: &'static Engine, number: u64) {
    engine.spawn("link", move || Link { engine, number }.run());
}

fn refusal(what: &str, reply: &[u8]) -> io::Error {
    io::Error::other(format!("it answered {what} with {}", reply.escape_ascii()))
}

impl Link {
    /// Works on the state, unless the link has been given up.
    fn change<T>(self, work: impl FnOnce(&mut State) -> T) -> io::Result<T> {
        let result = self.engine.replication.change(|state| (state.link == self.number).then(|| work(state)));
        result.ok_or_else(|| io::Error::other("the link has been given up"))
    }

    fn note<T>(self, work: impl FnOnce(&mut Upstream) -> T) -> io::Result<T> {
        self.change(|state| work(state.upstream.as_mut().expect("a link has its primary")))
    }

    fn run(self) -> io::Result<()> {
        // Writes that were accepted as a primary still belong to the history.
        self.engine.settle();
        self.change(|_| self.engine.journal.with(|streams| streams.replicas.is_open = false))?;
        if self.number > 0 {
            self.engine.unblock_all();
        }
        loop {
            let (began, address) = (Instant::now(), self.note(|upstream| upstream.address.clone())?);
            let offset = self.engine.applied_offset();
            let Err(cause) = self.session(&address);
            let was_up = self.change(|state| {
                warn!("The link with the primary at {address} is down: {cause}");
                let (was_up, upstream) = (state.is_linked(), state.upstream.as_mut().expect("a link has its primary"));
                upstream.client.take().inspect(|client| self.engine.clients.unregister(client));
                upstream.phase = LinkPhase::Down;
                upstream.down_since = if was_up { Some(self.engine.host.now()) } else { upstream.down_since };
                if state.failover.is_some() {
                    state.abort_failover(self.engine, "the replica did not take over");
                }
                was_up
            })?;
            // A link that has got anywhere is tried again at once.
            while began.elapsed() < RETRY && !(was_up && self.engine.applied_offset() != offset) {
                thread::sleep(POLL);
                self.change(|_| ())?;
            }
        }
    }

    fn session(self, address: &Address) -> io::Result<std::convert::Infallible> {
        let (engine, settings) = (self.engine, self.engine.settings());
        self.note(|upstream| upstream.phase = LinkPhase::Connecting)?;
        let timeout = Duration::from_secs(settings.repl_timeout.into());
        let mut line =
            Line::new(self, engine.host.dial(address, settings.tls_replication, &settings, timeout)?, timeout)?;
        self.note(|upstream| upstream.phase = LinkPhase::Handshake)?;
        introduce(&mut line, &settings)?;

        let (reached, is_handing) =
            self.change(|state| (state.position(engine), matches!(state.failover, Some(Failover::Handing))))?;
        let (id, next) = reached.as_ref().map_or(("?", "-1".into()), |it| (&it.id, (it.offset + 1).to_string()));
        let request: [&[u8]; _] = [b"PSYNC", id.as_bytes(), next.as_bytes(), b"FAILOVER"];
        let reply = line.call(&request[..3 + usize::from(is_handing)])?;
        let text = String::from_utf8_lossy(&reply);
        let is_id = |id: &str| id.len() == 40 && id.bytes().all(|byte| byte.is_ascii_alphanumeric());
        let position = match (&text.split(' ').collect::<Vec<_>>()[..], reached) {
            (["+CONTINUE", named @ ..], Some(reached)) => {
                let id = named.first().filter(|id| is_id(id)).map_or(reached.id.clone(), |id| id.to_string());
                self.change(|state| {
                    state.failover = None;
                    (state.id != id).then(|| state.branch(engine, id));
                    engine.replication.applied.store(reached.offset, Release);
                })?;
                info!("Successful partial resynchronization with the primary, from offset {}", reached.offset);
                reached
            }
            (["+FULLRESYNC", id, offset], _) if is_id(id) => {
                let offset =
                    offset.parse::<u64>().ok().filter(|&it| it < 1 << 62).ok_or_else(|| refusal("PSYNC", &reply))?;
                self.change(|state| state.failover = None)?;
                full_sync::run(self, &mut line, Position { id: id.to_string(), offset, db: 0 })?
            }
            _ => return Err(refusal("PSYNC", &reply)),
        };
        self.stream(&mut line, &position)
    }

    fn stream(self, line: &mut Line, position: &Position) -> io::Result<std::convert::Infallible> {
        let engine = self.engine;
        let client = engine.clients.register(line.peer(), engine.host.now());
        client.set_tie(Tie::Primary);
        let noted = self.note(|upstream| (upstream.phase, upstream.client) = (LinkPhase::Up, Some(client.clone())));
        noted.inspect_err(|_| engine.clients.unregister(&client))?;
        line.client = Some(client.clone());
        engine.replication.received.store(position.offset, Relaxed);
        let feeder = Feeder::new(engine, Origin::Primary(self.number), client, position.db);
        let outcome = self.relay(line, &feeder, position);
        // The next attempt asks for what follows all of this.
        _ = feeder.wait_long(true);
        outcome
    }

    fn relay(self, line: &mut Line, feeder: &Feeder, position: &Position) -> io::Result<std::convert::Infallible> {
        let (engine, replication) = (self.engine, &self.engine.replication);
        let mut framer = engine.framer(position.offset, position.db, false);
        let (mut acks, mut is_asked) = (Acks::default(), true);
        loop {
            line.check_alive()?;
            if !feeder.wait(is_asked, POLL).map_err(io::Error::other)? {
                line.excuse();
                acks.send(engine, line, false)?;
                continue;
            }
            if std::mem::take(&mut is_asked) {
                acks.sent = None;
            }
            acks.send(engine, line, false)?;
            let count = match framer.fill(&mut line.briefly()) {
                Ok(0) => return Err(io::Error::other("the primary has closed the connection")),
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => {
                    acks.send(engine, line, true)?;
                    continue;
                }
                count => count?,
            };
            replication.received.fetch_add(count as u64, Relaxed);
            let scanned = framer.scan();
            if let Some(chunk) = framer.take() {
                is_asked = chunk.wants_ack;
                feeder.send(chunk);
            }
            let afforded = feeder.afford(&framer, count);
            if afforded.is_err() {
                // The same write would come again, but a snapshot brings its result in pieces.
                self.change(|state| state.reset(engine, None))?;
            }
            scanned.and(afforded).map_err(|flaw| io::Error::other(format!("its stream cannot be followed: {flaw}")))?;
        }
    }
}

/// What the primary was last told, and when.
#[derive(Default)]
struct Acks {
    sent: Option<(Instant, u64, Option<u64>)>,
}

impl Acks {
    /// Reports the offsets if that is due, as any news is when the link `is_quiet`.
    fn send(&mut self, engine: &Engine, line: &mut Line, is_quiet: bool) -> io::Result<()> {
        let (applied, synced) = (engine.replication.applied.load(Acquire), engine.appending.durable_replicated());
        let is_due = |(then, old, old_synced): (Instant, _, _)| {
            then.elapsed() >= ACK_PERIOD || is_quiet && (old, old_synced) != (applied, synced)
        };
        if self.sent.is_none_or(is_due) {
            self.sent = Some((Instant::now(), applied, synced));
            let [applied, synced_text] = [applied, synced.unwrap_or(0)].map(|offset| offset.to_string());
            let words: [&[u8]; _] = [b"REPLCONF", b"ACK", applied.as_bytes(), b"FACK", synced_text.as_bytes()];
            line.send(&words[..if synced.is_some() { 5 } else { 3 }])?;
        }
        Ok(())
    }
}

/// A primary may not know every option, so only a refused password is an error.
fn introduce(line: &mut Line, settings: &Settings) -> io::Result<()> {
    if let Some(password) = &settings.masterauth {
        let words: Vec<&[u8]> =
            [&b"AUTH"[..]].into_iter().chain(settings.masteruser.as_deref()).chain([&password[..]]).collect();
        Some(line.call(&words)?)
            .filter(|reply| reply.starts_with(b"-"))
            .map_or(Ok(()), |it| Err(refusal("AUTH", &it)))?;
    }
    let port = match settings.replica_announce_port {
        0 if settings.tls_replication && settings.tls_port != 0 => settings.tls_port,
        0 => settings.port,
        announced => announced,
    };
    line.call(&[b"REPLCONF", b"listening-port", port.to_string().as_bytes()])?;
    if !settings.replica_announce_ip.is_empty() {
        line.call(&[b"REPLCONF", b"ip-address", settings.replica_announce_ip.as_bytes()])?;
    }
    line.call(&[b"REPLCONF", b"capa", b"eof", b"capa", b"psync2"])?;
    line.call(&[b"REPLCONF", b"version", VALKEY_VERSION]).map(drop)
}
