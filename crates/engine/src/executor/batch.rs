//! The hot path. A miss in the processor's cache costs more than the rest of a `GET`, so commands are gathered from
//! all ready connections into batches: parse each and fetch its bucket, then fetch the entries, then execute in order.

use std::mem;
use std::sync::atomic::Ordering::Relaxed;

use resp::{Arena, Args, Frame, Limits, Progress, ProtocolError, Request};
use slab::Slab;
use store::Db;

use super::dispatch::{Call, Halt};
use super::{Executor, SLICE};
use crate::client::{Connection, Input, REPLY_FLOOR, Status};
use crate::command::{Command, Flags, Scope, Table};
use crate::context::Context;
use crate::error::Error;
use crate::keyspace::{Keyspace, Targets};
use crate::stats::Counter;

/// Commands in a batch. All that is fetched for them stays in the first-level cache.
const BATCH: usize = 64;
/// The most keys that are fetched ahead for commands that have several. They stay in the second-level cache.
pub(super) const MAX_KEYS: usize = 1024;
/// A connection's turn ends after this many commands, or once it has had a slice of time for slow ones.
const TURN: usize = 256;
/// The connections of a round share this many bytes of buffers for long replies.
const PARTS_OF_A_ROUND: usize = 2 << 20;
/// While clients hold little, the connections of a round share this many bytes of replies, up to a limit for each.
/// A send of several packets costs less for each.
const REPLIES_OF_A_ROUND: usize = 1 << 20;
const MOST_REPLIES: usize = 320 * 1024;
/// Collections are searched ahead for about this many commands at a time, which is what the first-level cache holds.
const PROBED: usize = 16;
/// After this many rounds in which no other worker has had one, a worker takes itself to be the only one that is busy.
const ALONE: usize = 16;

#[derive(Clone, Copy)]
pub(super) struct Parsed {
    pub request: Request,
    pub command: Option<&'static Command>,
    /// The numbers that its keys were announced under: the first, and one past the last.
    pub keys: (u32, u32),
    /// Where it ends in the input.
    end: u32,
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
    /// A turn that has begun goes on until its replies take so much memory, or send thrice that from where it lies.
    replies: usize,
}

impl Batch {
    /// Parses up to `most` commands, and says what follows them.
    #[inline(never)]
    fn parse(&mut self, input: &mut Input, most: usize, mut limits: Limits) -> Sequel {
        let (front, first, mut at) = (&input.front[..], self.parsed.len(), input.start);
        if !input.progress.advance(&front[at..], &limits) {
            return Sequel::Partial(at, input.progress);
        }
        while at < front.len() {
            match resp::parse(front, at, &limits, &mut self.arena) {
                Ok(Frame::Command(request, end)) => {
                    self.parsed.push(Parsed { request, command: None, keys: (0, 0), end: end as u32 });
                    if self.parsed.len() - first == most && end < front.len() {
                        return Sequel::More;
                    }
                    (at, limits.large_args) = (end, 0);
                }
                Ok(Frame::Blank(end)) => at = end,
                Ok(Frame::Partial(progress)) => return Sequel::Partial(at, progress),
                // An earlier command may yet lift the limit that this one breaks.
                Err(_) if self.parsed.len() > first => return Sequel::More,
                Err(error) => return Sequel::Malformed(error),
            }
        }
        Sequel::Partial(at, Progress::default())
    }

    /// Looks up the commands of one connection, and announces their keys. Returns whether any has an aim.
    #[inline(never)]
    fn resolve(
        commands: &mut [Parsed],
        arena: &Arena,
        connection: &Connection,
        table: &Table,
        keys: &mut Keyspace,
    ) -> bool {
        let (mut any_aims, aims_at_ends) = (false, keys.has_many_trees());
        let (Input { front, large, .. }, db) = (&connection.input, connection.session.db);
        for parsed in commands {
            let (args, first) = (arena.args(parsed.request, front, large), keys.expected());
            parsed.command = table.resolve(args);
            match parsed.command.map(|command| (command, command.scope)) {
                Some((command, Scope::Key(position))) => {
                    keys.expect(db, args.get(position).unwrap_or_default());
                    any_aims |= command.aim.is_some_and(|aim| aims_at_ends || !aim.is_at_an_end());
                }
                Some((command, Scope::Keys)) if args.len() == 2 && command.begins_with_a_key() => {
                    keys.expect(db, &args[1])
                }
                Some((command, Scope::Keys | Scope::Script)) => expect_several(command, args, db, keys),
                _ => {}
            }
            parsed.keys = (first as u32, keys.expected() as u32);
        }
        any_aims
    }

    /// Fetches what the commands of the first few `shares` will look for in their keys' collections. Returns how many
    /// shares that was.
    #[inline(never)]
    fn probe(
        &self,
        shares: &[Share],
        commands: &[Parsed],
        connections: &Slab<Connection>,
        keys: &mut Keyspace,
    ) -> usize {
        let (mut targets, mut parsed, mut count) = (Targets::new(), commands.iter(), 0);
        while let Some(share) = shares.get(count).filter(|_| targets.len() < PROBED) {
            count += 1;
            let Input { front, large, .. } = &connections[share.token].input;
            for parsed in parsed.by_ref().take(share.commands) {
                let args = self.arena.args(parsed.request, front, large);
                if let Some(aim) = parsed.command.and_then(|command| command.aim) {
                    aim.targets(args, |target| targets.try_push((parsed.keys.0, target)).ok());
                }
            }
        }
        keys.probe(&targets);
        count
    }
}

#[inline(never)]
fn expect_several(command: &Command, args: Args<'_>, db: Db, keys: &mut Keyspace) {
    for spec in command.keys.iter().filter(|spec| spec.is_of_keys()) {
        for name in spec.keys(args) {
            if keys.expected() >= MAX_KEYS {
                return;
            }
            keys.expect(db, name);
        }
    }
}

impl Executor {
    /// Gives a turn to each connection in `ready` that wants one. None may be listed twice.
    pub fn run(&mut self, connections: &mut Slab<Connection>, ready: &[usize]) {
        self.keys.refresh();
        self.chores.round = (self.keys.now, ready.len());
        if !ready.is_empty() {
            // However many connections have slow work, the round stays short.
            self.keys.slice = SLICE.min(4 * SLICE / ready.len() as u32);
            self.chores.stir(self.keys.now);
            let last_worker = &self.engine.last_worker.0;
            self.rounds_alone += 1;
            if last_worker.load(Relaxed) != self.worker {
                last_worker.store(self.worker, Relaxed);
                self.rounds_alone = 0;
            }
        }
        // Clients that already hold a notable share of the limit get the smallest.
        let is_tight = self.engine.client_memory() as i64 > self.keys.limits.data / 64;
        let part = if is_tight { 0 } else { PARTS_OF_A_ROUND / ready.len().max(1) };
        self.batch.replies = if is_tight { 0 } else { MOST_REPLIES.min(REPLIES_OF_A_ROUND / ready.len().max(1)) };
        for &token in ready {
            let connection = &mut connections[token];
            if connection.status == Status::Blocked {
                self.look_in_on(token, connection);
            }
            if connection.session.client.inbox.has_mail() {
                self.deliver_between_turns(connection);
            }
            connection.reply.set_part(part);
            if !connection.reply.is_written() {
                self.refill(connection);
            }
            if connection.reply.overflowed() {
                self.check_output(connection);
            }
            if !connection.wants_turn() || !self.begin_turn(connection) {
                continue;
            }
            let mut allowance = TURN;
            loop {
                let commands = self.gather(token, &mut connections[token], allowance);
                allowance -= commands;
                if self.batch.parsed.len() < BATCH || !self.execute(connections) || allowance == 0 {
                    break;
                }
            }
        }
        self.execute(connections);
        self.publish();
    }

    #[inline(never)]
    fn deliver_between_turns(&mut self, connection: &mut Connection) {
        if connection.session.job.is_none() {
            self.lend_reply_buffer(connection);
            self.limit_replies(connection);
            let Connection { reply, session, .. } = connection;
            Context { engine: self.engine, keys: &mut self.keys, reply, session, meter: &mut self.meter }.deliver();
        }
        self.check_output(connection);
    }

    /// Goes on with the connection's job, if it has one. Returns whether its next command may run.
    #[inline]
    fn begin_turn(&mut self, connection: &mut Connection) -> bool {
        connection.session.client.gauges.active_at.set(self.keys.now.0 as usize);
        self.lend_reply_buffer(connection);
        if !connection.session.is_pinned {
            connection.session.identity.refresh(&self.keys, &connection.session.client);
            if connection.session.client.killed.load(Relaxed) && !self.keys.standing.is_replaying {
                connection.status = Status::Closed;
                return false;
            }
        }
        if let Some(serving) = &connection.session.serving {
            if serving.strong_count() > 0 {
                connection.status = Status::Parked;
                return false;
            }
            connection.session.serving = None;
        }
        if connection.session.job.is_none() {
            return true;
        }
        self.limit_replies(connection);
        let Connection { reply, session, .. } = connection;
        self.meter.start(&self.keys);
        self.keys.act_for(session);
        let mut cx = Context { engine: self.engine, keys: &mut self.keys, reply, session, meter: &mut self.meter };
        cx.keys.books.quill.mark = cx.session.mark;
        let halt = cx.resume();
        let has_served = cx.keys.books.notes.is_empty() || cx.serve_waiters();
        cx.session.mark = cx.keys.books.quill.mark;
        cx.session.has_removed |= mem::take(&mut cx.keys.books.has_removed);
        if halt == Some(Halt::Quit) {
            connection.status = Status::Closing;
        } else if halt == Some(Halt::Park) || !has_served {
            connection.status = Status::Parked;
        }
        self.check_output(connection);
        connection.session.job.is_none() && connection.wants_turn()
    }

    /// Parses up to `most` of a connection's commands into the batch, and returns how many.
    #[inline]
    fn gather(&mut self, token: usize, connection: &mut Connection, most: usize) -> usize {
        connection.input.refill();
        let limits = Limits {
            max_bulk: if self.keys.standing.is_replaying {
                u32::MAX as usize
            } else {
                self.keys.settings.proto_max_bulk_len as usize
            },
            authenticated: connection.session.identity.is_authenticated(),
            large_args: connection.input.large.count(),
        };
        let first = self.batch.parsed.len();
        let sequel = self.batch.parse(&mut connection.input, most.min(BATCH - first), limits);
        let commands = self.batch.parsed.len() - first;
        self.batch.shares.push(Share { token, commands, sequel });
        commands
    }

    /// Executes the batch. Returns whether the last connection in it could go straight on.
    fn execute(&mut self, connections: &mut Slab<Connection>) -> bool {
        if self.batch.shares.is_empty() {
            return false;
        }
        let mut batch = mem::take(&mut self.batch);
        // While no other worker is busy, locking each shard once is cheaper than locking three times for each key.
        let is_worth_it = self.rounds_alone >= ALONE && batch.parsed.len() * 2 >= self.keys.shard_count();
        let mut monopoly = is_worth_it && self.keys.monopolise();
        let (mut unresolved, mut any_aims) = (&mut batch.parsed[..], false);
        for share in &batch.shares {
            let commands = unresolved.split_off_mut(..share.commands).expect("each share's commands were parsed");
            any_aims |= Batch::resolve(commands, &batch.arena, &connections[share.token], self.table, &mut self.keys);
        }
        self.keys.prefetch();

        let is_steady = |parsed: &Parsed| parsed.command.is_some_and(|command| command.is(Flags::STEADY));
        if monopoly && !batch.parsed.iter().all(is_steady) {
            self.keys.share();
            monopoly = false;
        }
        self.meter.start(&self.keys);
        self.keys.catch_up(self.meter.mark());
        let (mut parsed, mut goes_on) = (&batch.parsed[..], false);
        let mut probed = if any_aims { 0 } else { batch.shares.len() };
        for (number, share) in batch.shares.iter().enumerate() {
            if number == probed {
                probed += batch.probe(&batch.shares[number..], parsed, connections, &mut self.keys);
            }
            let commands = parsed.split_off(..share.commands).expect("each share's commands were parsed");
            let connection = &mut connections[share.token];
            let head = connection.input.start;
            self.limit_replies(connection);
            self.keys.books.quill.mark = connection.session.mark;
            goes_on = self.execute_share(connection, commands, &batch);
            connection.session.mark = self.keys.books.quill.mark;
            connection.session.has_removed |= mem::take(&mut self.keys.books.has_removed);
            if connection.input.start != head {
                connection.input.large.clear();
            }
            if connection.status == Status::Blocked {
                self.look_in_on(share.token, connection);
            }
            goes_on = goes_on && self.conclude(connection, share.sequel);
            connection.session.publish(&connection.reply);
            self.check_output(connection);
            goes_on &= connection.wants_turn();
        }
        if monopoly {
            self.keys.share();
        }
        self.keys.drop_token();
        self.meter.stop();
        self.chores.commands += batch.parsed.len();
        batch.parsed.clear();
        batch.shares.clear();
        self.keys.forget_expected();
        batch.arena.clear();
        self.batch = batch;
        self.keep_within_limit();
        goes_on
    }

    /// Returns whether all of the commands ran. Those that did not are parsed again in a later turn.
    #[inline(never)]
    fn execute_share(&mut self, connection: &mut Connection, commands: &[Parsed], batch: &Batch) -> bool {
        let arena = &batch.arena;
        let Connection { input, reply, session, status, .. } = connection;
        self.keys.act_for(session);
        let turn_began = self.meter.mark();
        let mut cx = Context { engine: self.engine, keys: &mut self.keys, reply, session, meter: &mut self.meter };

        cx.review_plainness();
        let mut large_bytes = input.large.bytes();
        let mut has_room = cx.reply.is_below(REPLY_FLOOR);
        for parsed in commands {
            if !has_room {
                return false;
            }
            let unsent = cx.reply.len();
            let call =
                Call { parsed, arena, input, bytes: parsed.end as usize - input.start + mem::take(&mut large_bytes) };
            let halt = cx.dispatch(call, turn_began);
            has_room = cx.reply.is_below(REPLY_FLOOR);
            if !has_room && let Some(command) = parsed.command {
                cx.observe_long_reply(command, call.args(), unsent);
                has_room = cx.reply.memory() < batch.replies && cx.reply.is_below(3 * batch.replies);
            }
            if !matches!(halt, Some(Halt::Retry | Halt::Park)) {
                input.start = parsed.end as usize;
            }
            let has_served = cx.keys.books.notes.is_empty() || cx.serve_waiters();
            match halt {
                None if has_served => continue,
                Some(Halt::Block) => *status = Status::Blocked,
                None | Some(Halt::Retry | Halt::Yield) => {}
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
