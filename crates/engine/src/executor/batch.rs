//! The hot path. A miss in the processor's cache costs more than the rest of a `GET`, so commands are gathered from
//! all ready connections into batches: parse each and fetch its bucket, then fetch the entries, then execute in order.

use std::mem;

use resp::{Arena, Frame, Progress, ProtocolError, Request};
use slab::Slab;
use store::{Db, Hash};

use super::Executor;
use super::dispatch::{Call, Halt};
use crate::client::{Connection, Input, REPLY_FLOOR, Status};
use crate::command::{Command, Scope};
use crate::context::Context;
use crate::error::Error;
use crate::stats::Counter;

/// Commands, and keys, in a batch. All that is fetched for them stays in the first-level cache.
const BATCH: usize = 64;
/// A connection's turn ends after this many commands, or once it has had a slice of time for slow ones.
const TURN: usize = 256;

#[derive(Clone, Copy)]
struct Parsed {
    request: Request,
    command: Option<&'static Command>,
    /// Of its key, if it has just one.
    hash: Hash,
    /// Where it ends in the input.
    end: usize,
}

/// What follows a connection's commands in the batch.
#[derive(Clone, Copy)]
enum Sequel {
    More,
    /// A partial command, or nothing, from this position on.
    Partial(usize, Progress),
    Malformed(ProtocolError),
}

/// One connection's commands in the batch.
#[derive(Clone, Copy)]
struct Share {
    token: usize,
    commands: usize,
    sequel: Sequel,
}

#[derive(Default)]
pub(super) struct Batch {
    arena: Arena,
    parsed: Vec<Parsed>,
    shares: Vec<Share>,
    keys: Vec<(Db, Hash)>,
}

impl Batch {
    #[inline]
    fn is_full(&self) -> bool {
        self.parsed.len().max(self.keys.len()) >= BATCH
    }
}

impl Executor {
    /// Gives a turn to each connection in `ready` that wants one. None may be listed twice.
    pub fn run(&mut self, connections: &mut Slab<Connection>, ready: &[usize]) {
        self.keys.refresh();
        if !ready.is_empty() {
            self.chores.stir(self.keys.now);
        }
        for &token in ready {
            let connection = &mut connections[token];
            if !connection.wants_turn() || !self.begin_turn(connection) {
                continue;
            }
            let mut allowance = TURN;
            loop {
                let commands = self.gather(token, &mut connections[token], allowance);
                allowance -= commands;
                if !self.batch.is_full() || !self.execute(connections) || allowance == 0 {
                    break;
                }
            }
        }
        self.execute(connections);
        self.publish();
    }

    /// Goes on with the connection's job, if it has one. Returns whether its next command may run.
    #[inline]
    fn begin_turn(&mut self, connection: &mut Connection) -> bool {
        connection.session.client.gauges.active_at.set(self.keys.now.0 as usize);
        if connection.reply.memory() == 0 {
            connection.reply.replace_buffer(self.reply_spares.take());
        }
        connection.reply.set_ceiling(self.reply_ceiling(&connection.session));
        if connection.session.job.is_none() {
            return true;
        }
        let Connection { reply, session, .. } = connection;
        self.meter.start(&self.keys);
        self.keys.act_for(session.db, session.no_touch());
        let mut cx = Context { engine: self.engine, keys: &mut self.keys, reply, session, meter: &mut self.meter };
        if cx.resume() == Some(Halt::Park) {
            connection.status = Status::Parked;
        }
        self.check_output(connection);
        connection.session.job.is_none() && connection.wants_turn()
    }

    /// Parses up to `most` of a connection's commands into the batch, and returns how many.
    #[inline]
    fn gather(&mut self, token: usize, connection: &mut Connection, most: usize) -> usize {
        let (batch, keys, db) = (&mut self.batch, &self.keys, connection.session.db);
        let hasher = &self.engine.hasher;
        let max_bulk = keys.settings.proto_max_bulk_len as usize;
        connection.input.refill();
        let Input { front, start, progress, large, .. } = &mut connection.input;
        let authenticated = keys.is_authenticated(&connection.session);
        let mut limits = resp::Limits { max_bulk, authenticated, large_args: large.0.len() };
        let (mut at, mut commands) = (*start, 0);
        let sequel = loop {
            if commands == most || batch.is_full() {
                break Sequel::More;
            }
            if at == front.len() {
                break Sequel::Partial(at, Progress::default());
            }
            if commands == 0 && !progress.advance(&front[at..], limits) {
                break Sequel::Partial(at, *progress);
            }
            let (request, end) = match resp::parse(front, at, limits, &mut batch.arena) {
                Ok(Frame::Command(request, end)) => (request, end),
                Ok(Frame::Blank(end)) => {
                    at = end;
                    continue;
                }
                Ok(Frame::Partial(progress)) => break Sequel::Partial(at, progress),
                // An earlier command may yet lift the limit that this one breaks.
                Err(_) if commands > 0 => break Sequel::More,
                Err(error) => break Sequel::Malformed(error),
            };
            let args = batch.arena.args(request, front, large);
            let (command, mut hash) = (self.table.resolve(args), Hash::default());

            match command.map(|command| (command, command.scope)) {
                Some((_, Scope::Key(position))) => {
                    hash = hasher.key(args.get(position).unwrap_or_default()).hash;
                    batch.keys.push((db, hash));
                }
                Some((command, Scope::Keys)) => {
                    batch.keys.extend(command.keys_in(args).take(BATCH).map(|name| (db, hasher.key(name).hash)));
                }
                _ => {}
            }
            batch.parsed.push(Parsed { request, command, hash, end });
            (at, commands, limits.large_args) = (end, commands + 1, 0);
        };
        batch.shares.push(Share { token, commands, sequel });
        commands
    }

    /// Executes the batch. Returns whether the last connection in it could go straight on.
    fn execute(&mut self, connections: &mut Slab<Connection>) -> bool {
        if self.batch.shares.is_empty() {
            return false;
        }
        let mut batch = mem::take(&mut self.batch);
        batch.keys.iter().for_each(|&(db, hash)| self.keys.prefetch_bucket(db, hash));
        batch.keys.drain(..).for_each(|(db, hash)| self.keys.prefetch_entry(db, hash));
        self.meter.start(&self.keys);
        self.keys.catch_up(self.meter.mark());
        let (mut parsed, mut goes_on) = (&batch.parsed[..], false);
        for share in batch.shares.drain(..) {
            let commands = parsed.split_off(..share.commands).expect("each share's commands were parsed");
            let connection = &mut connections[share.token];
            let head = connection.input.start;
            goes_on = self.execute_share(connection, commands, &batch.arena);
            if connection.input.start != head {
                connection.input.large.0.clear();
            }
            goes_on = goes_on && self.conclude(connection, share.sequel);
            connection.session.publish(&connection.reply);
            self.check_output(connection);
            goes_on &= connection.wants_turn();
        }
        self.meter.stop();
        batch.parsed.clear();
        batch.arena.clear();
        self.batch = batch;
        self.keep_within_limit();
        goes_on
    }

    /// Returns whether all of the commands ran. Those that did not are parsed again in a later turn.
    #[inline]
    fn execute_share(&mut self, connection: &mut Connection, commands: &[Parsed], arena: &Arena) -> bool {
        let Connection { input, reply, session, status, .. } = connection;
        self.keys.act_for(session.db, session.no_touch());
        let turn_began = self.meter.mark();
        let mut cx = Context { engine: self.engine, keys: &mut self.keys, reply, session, meter: &mut self.meter };
        for &Parsed { request, command, hash, end } in commands {
            if cx.reply.len() >= REPLY_FLOOR {
                return false;
            }
            let call =
                Call { command, args: arena.args(request, &input.front, &input.large), hash, bytes: end - input.start };
            let halt = cx.dispatch(call, turn_began);
            if !matches!(halt, Some(Halt::Retry | Halt::Park)) {
                input.start = end;
            }
            match halt {
                None => continue,
                Some(Halt::Retry | Halt::Yield) => {}
                Some(Halt::Park) => *status = Status::Parked,
                Some(Halt::Quit) => *status = Status::Closing,
            }
            return false;
        }
        true
    }

    /// Deals with what follows the commands that ran. Returns whether that is more commands.
    #[inline]
    fn conclude(&mut self, connection: &mut Connection, sequel: Sequel) -> bool {
        match sequel {
            Sequel::More => return true,
            Sequel::Partial(start, progress) => {
                if !connection.input.await_rest(start, progress, &self.engine.pool) {
                    self.expel(connection, Counter::EvictedClients, "there is no address space for its argument");
                } else if !connection.input.has_more() {
                    connection.status = if connection.ended { Status::Closing } else { Status::Idle };
                }
            }
            Sequel::Malformed(error) => {
                tracing::debug!("Protocol error from client id={}: {error:?}", connection.session.client.id);
                self.meter.fail(None, false, Error::Quoting(error.reply().into()), &mut connection.reply);
                connection.status = Status::Closing;
            }
        }
        false
    }
}
