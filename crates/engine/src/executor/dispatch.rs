//! One command's way to its handler: checks, room, locks, the call, and the clock.

use std::mem;
use std::time::{Duration, Instant};

use resp::{Arena, Args, OwnedArgs};

use super::batch::Parsed;
use crate::acl::Place;
use crate::client::{Input, Pause, Replies, Session, Unfinished};
use crate::command::{Categories, Command, Flags, Scope, TABLE};
use crate::context::{Context, Step};
use crate::error::{Error, Outcome, excerpt};
use crate::keyspace::Room;
use crate::locks::ShardSet;

/// How much of a client's words an error quotes.
const QUOTED: usize = 128;

/// A command on its way. It holds only references, because a processor stalls on copying what it has just written.
#[derive(Clone, Copy)]
pub(super) struct Call<'a> {
    pub parsed: &'a Parsed,

    pub arena: &'a Arena,
    pub input: &'a Input,
    /// What it took to send.
    pub bytes: usize,
}

impl<'a> Call<'a> {
    #[inline(always)]
    fn args(self) -> Args<'a> {
        self.arena.args(self.parsed.request, &self.input.front, &self.input.large)
    }
}

/// Why a connection's turn ends early.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Halt {
    /// The command has not run, and is tried again in the next turn.
    Retry,
    /// The command has not run, and is tried again shortly.
    Park,
    /// The command has run or started its job, and others should have a turn.
    Yield,
    /// The command waits for a key.
    Block,
    Quit,
}

impl Context<'_> {
    #[inline(always)]
    pub(super) fn dispatch(&mut self, call: Call<'_>, turn_began: Instant) -> Option<Halt> {
        match call.parsed.command {
            Some(command) if self.session.is_plain && command.accepts(call.args().len()) => {
                self.call::<false>(command, call, turn_began)
            }
            _ => self.dispatch_with_care(call, turn_began),
        }
    }

    #[inline(always)]
    pub(super) fn review_plainness(&mut self) {
        let session = &*self.session;
        self.session.is_plain = (session.replies == Replies::On)
            & session.transaction.is_none()
            & session.subscriptions.is_empty()
            & (self.keys.pause == Pause::Nothing)
            & !self.is_overseen();
    }

    /// Whether each call must be checked against its user's rights, or shown to somebody.
    #[inline(always)]
    fn is_overseen(&self) -> bool {
        !self.session.identity.is_unrestricted() | self.session.tracker.is_on() | self.engine.monitors.any()
    }

    #[inline(never)]
    fn dispatch_with_care(&mut self, call: Call<'_>, turn_began: Instant) -> Option<Halt> {
        let halt = if self.session.replies == Replies::On {
            self.screen(call, turn_began)
        } else {
            self.muted(call, turn_began)
        };
        self.deliver_after_reply();
        self.review_plainness();
        halt
    }

    #[inline(always)]
    fn deliver_after_reply(&mut self) {
        if self.session.client.inbox.has_mail() && self.session.job.is_none() {
            self.deliver();
        }
    }

    /// Shows a call that has just been handled to those who want to know. Its shards are still locked.
    #[inline]
    fn witness(&mut self, command: &Command, args: Args<'_>, is_scripted: bool) {
        if self.session.tracker.is_on() {
            self.track(command, args);
        }
        if self.engine.monitors.any() && !command.is(Flags::SKIP_MONITOR) {
            self.show_to_monitors(command, args, is_scripted);
        }
    }

    /// Runs a command under `CLIENT REPLY OFF` or `SKIP`.
    #[cold]
    fn muted(&mut self, call: Call<'_>, turn_began: Instant) -> Option<Halt> {
        let (mode, mut draft) = (self.session.replies, self.reply.draft());
        let halt = self.with_reply(&mut draft, |cx| cx.screen(call, turn_began));
        if let Some(unfinished) = &mut self.session.unfinished {
            unfinished.muted = true;
        }
        if let Some(sleeper) = &mut self.session.sleeper {
            sleeper.muted = true;
        }
        self.reply.protocol = draft.protocol;
        let skips_again = call.parsed.command.is_some_and(|command| command.name == "client|reply");
        // A subscription is confirmed by messages rather than by a reply.
        let is_pushed = |command: &Command| command.name.ends_with("subscribe") && self.session.transaction.is_none();
        if self.session.replies == Replies::On || call.parsed.command.is_some_and(is_pushed) {
            self.reply.append(draft);
        }
        if self.session.replies == Replies::Skip
            && mode == Replies::Skip
            && !skips_again
            && !matches!(halt, Some(Halt::Retry | Halt::Park))
        {
            self.session.replies = Replies::On;
        }
        halt
    }

    fn with_reply<T>(&mut self, reply: &mut resp::Reply, work: impl FnOnce(&mut Context<'_>) -> T) -> T {
        work(&mut Context { engine: self.engine, keys: self.keys, reply, session: self.session, meter: self.meter })
    }

    /// Refuses, holds back or queues a command, or else calls it.
    #[inline(never)]
    fn screen(&mut self, call: Call<'_>, turn_began: Instant) -> Option<Halt> {
        let Some(command) = call.parsed.command else {
            // A web page can make a browser send an HTTP request here, with commands in its body.
            if [&b"post"[..], b"host:"].iter().any(|word| call.args()[0].eq_ignore_ascii_case(word)) {
                return Some(Halt::Quit);
            }
            self.session.last_command = None;
            return self.reject(None, unknown(call.args()));
        };
        self.session.last_command = Some(command);
        if !command.accepts(call.args().len()) {
            return self.reject(Some(command), Error::Arity(command.name));
        }
        if let Err(error) = self.check_rights(command, call.args()) {
            return self.reject(Some(command), error);
        }
        let runs_queue = self.session.transaction.as_ref().filter(|_| command.scope == Scope::Transaction);
        const WRITES: Flags = Flags::WRITE.union(Flags::MAY_REPLICATE);
        let writes = || command.is(WRITES) || runs_queue.is_some_and(|queued| queued.has(WRITES));
        if self.keys.pause == Pause::All || self.keys.pause == Pause::Writes && writes() {
            return Some(Halt::Park);
        }
        if let Some(bytes) = runs_queue.filter(|queued| !queued.doomed).map(|queued| queued.written_bytes) {
            let room =
                if bytes == 0 { Room::Made } else { self.keys.admit_transaction(bytes, &mut self.session.claim) };
            if room != Room::Made {
                return self.without_room(command, room);
            }
        }
        if self.session.transaction.is_none() || command.is(Flags::UNQUEUED) {
            let is_tracked = self.session.tracker.is_on();
            if is_tracked {
                self.begin_tracked();
            }
            let halt = self.call::<true>(command, call, turn_began);
            if is_tracked {
                self.end_tracked(command, !matches!(halt, Some(Halt::Retry | Halt::Park)));
            }
            return halt;
        }
        if command.is(Flags::NO_MULTI) {
            return self.reject(Some(command), Error::Said("ERR Command not allowed inside a transaction"));
        }
        if command.is(Flags::DENYOOM) && self.keys.is_exhausted() {
            return self.reject(Some(command), Error::OutOfMemory);
        }
        let (transaction, args) = (self.session.transaction.as_mut()?, OwnedArgs::from(call.args()));
        transaction.bytes += args.memory();
        transaction.written_bytes += if command.is(Flags::DENYOOM) { args.memory() } else { 0 };
        transaction.large_bytes += args.large_bytes();
        transaction.queue.push((command, args));
        self.reply.status("QUEUED");
        None
    }

    fn check_rights(&mut self, command: &Command, args: Args<'_>) -> Outcome {
        let identity = &self.session.identity;
        if !identity.is_unrestricted() && !command.is(Flags::NO_AUTH) {
            if !identity.is_authenticated() {
                return Err(Error::NoAuth);
            }
            self.authorize(
                command,
                args,
                if self.session.transaction.is_some() { Place::Queue } else { Place::TopLevel },
            )?;
        }
        if self.session.is_monitor || !self.session.subscriptions.is_empty() {
            self.check_listener(command)?;
        }
        Ok(())
    }

    #[cold]
    fn reject(&mut self, command: Option<&Command>, mut error: Error) -> Option<Halt> {
        if command.is_some_and(|command| command.scope == Scope::Transaction) {
            self.end_transaction();
            let text = error.into_bytes();
            let reason = text.strip_prefix(b"ERR ").unwrap_or(&text);
            error = Error::quoting(&[b"EXECABORT Transaction discarded because of: ", reason]);
        } else if let Some(transaction) = &mut self.session.transaction {
            transaction.doomed = true;
        }
        self.session.claim = None;
        self.meter.fail(command, false, error, self.reply);
        None
    }

    #[cold]
    fn without_room(&mut self, command: &Command, room: Room) -> Option<Halt> {
        match room {
            Room::Made | Room::Coming => Some(Halt::Retry),
            Room::Blocked => Some(Halt::Park),
            Room::Refused => self.reject(Some(command), Error::OutOfMemory),
        }
    }

    #[inline(always)]
    fn call<const WITNESSED: bool>(
        &mut self,
        command: &'static Command,
        call: Call<'_>,
        turn_began: Instant,
    ) -> Option<Halt> {
        self.session.last_command = Some(command);
        if command.is(Flags::DENYOOM) || self.session.claim.is_some() {
            let room = self.keys.admit(call.bytes, self.session.claim.as_ref());
            if room != Room::Made {
                return self.without_room(command, room);
            }
        }
        let locked = match command.scope {
            Scope::Key(_) => self.keys.lock_key(call.parsed.keys.0 as usize),
            Scope::Nothing | Scope::Roaming => true,
            _ => self.lock_several(command, call.args()),
        };
        if !locked {
            self.keys.end_grant();
            return Some(Halt::Park);
        }
        let in_run = self.meter.begin(command, call.bytes);
        self.keys.begin_command(call.parsed.keys.0 as usize..call.parsed.keys.1 as usize);
        let outcome =
            if in_run { (command.handler)(self, call.args()) } else { self.handle(command, call.args(), call.bytes) };
        if WITNESSED && !matches!(outcome, Err(Error::NeedsRoom(_) | Error::NotYet)) {
            self.witness(command, call.args(), false);
        }
        self.keys.unlock();
        if let Err(error) = outcome {
            if let Error::NeedsRoom(_) | Error::NotYet = error {
                self.meter.retract(in_run);
                self.session.claim = self.keys.claim_after(&error);
                return Some(Halt::Retry);
            }
            if error == Error::Blocked {
                return self.finish_blocked(command, call.args(), in_run, turn_began);
            }
            self.meter.fail(Some(command), true, error, self.reply);
        }
        self.session.commands += 1;
        self.session.claim = None;
        if in_run { None } else { self.finish_alone(command, call.args(), turn_began) }
    }

    /// A blocked command is counted and timed now, so its wait is no part of its time.
    #[cold]
    fn finish_blocked(
        &mut self,
        command: &'static Command,
        args: Args<'_>,
        in_run: bool,
        began: Instant,
    ) -> Option<Halt> {
        self.session.commands += 1;
        self.session.claim = None;
        if !in_run {
            self.finish_alone(command, args, began);
        }
        Some(Halt::Block)
    }

    /// Calls the handler of a command that may have taken many bytes to send.
    fn handle(&mut self, command: &Command, args: Args<'_>, bytes: usize) -> Outcome {
        if command.is(Flags::DENYOOM) && command.categories.intersects(Categories::COLLECTIONS) {
            self.keys.reserve_arguments(bytes)?;
        }
        (command.handler)(self, args)
    }

    /// Ends a call that is timed alone. Only such a call can start a job or change the session.
    fn finish_alone(&mut self, command: &'static Command, args: Args<'_>, turn_began: Instant) -> Option<Halt> {
        self.work_on_job(self.keys.slice);
        let took = self.meter.lap();
        self.keys.catch_up(self.meter.mark());
        if self.session.job.is_some() {
            self.session.unfinished = Some(Box::new(Unfinished { command, args: args.into(), took, muted: false }));
            return Some(Halt::Yield);
        }
        self.meter.record(command, args, took, self.keys, &self.session.client);
        if !command.is(Flags::READONLY | Flags::WRITE) {
            self.after_administration();
            self.meter.adopt_settings(self.keys);
        }
        self.review_plainness();
        if self.session.quitting {
            return Some(Halt::Quit);
        }
        (self.meter.mark() - turn_began > self.keys.slice).then_some(Halt::Yield)
    }

    /// Takes up whatever a command has changed of the settings or the session.
    fn after_administration(&mut self) {
        self.keys.refresh_settings();
        self.session.identity.refresh(self.keys, &self.session.client);
        self.keys.act_for(self.session.db, self.session.no_touch());
    }

    /// Gives an unfinished command another slice.
    pub(super) fn resume(&mut self) -> Option<Halt> {
        let mut unfinished = self.session.unfinished.take().expect("a job has its command");
        let step = if unfinished.muted {
            self.with_reply(&mut self.reply.draft(), |cx| cx.work_on_job(cx.keys.slice))
        } else {
            self.work_on_job(self.keys.slice)
        };
        unfinished.took += self.meter.lap();
        if step == Step::Done {
            let Unfinished { command, args, took, .. } = *unfinished;
            self.meter.record(command, args.args(), took, self.keys, &self.session.client);
            self.deliver_after_reply();
            return None;
        }
        self.session.unfinished = Some(unfinished);
        Some(if step == Step::Blocked { Halt::Park } else { Halt::Yield })
    }

    fn work_on_job(&mut self, time: Duration) -> Step {
        let Some(mut job) = self.session.job.take() else { return Step::Done };
        let mut step = job.step(self);
        while step == Step::More && self.meter.mark().elapsed() < time {
            step = job.step(self);
        }
        self.session.job = (step != Step::Done).then_some(job);
        step
    }

    fn lock_several(&mut self, command: &Command, args: Args<'_>) -> bool {
        let (hasher, count, session) = (&self.engine.hasher, self.keys.shard_count(), &*self.session);
        self.keys.lock_shards(|| {
            let mut wanted = ShardSet::default();
            let mut add = |name: &[u8]| wanted.insert(hasher.key(name).hash.shard(count));
            match &session.transaction {
                _ if command.needs_all_shards(args) => return ShardSet::all(count),
                Some(transaction) if command.scope == Scope::Transaction => {
                    if transaction.queue.iter().any(|(command, args)| command.needs_all_shards(args.args())) {
                        return ShardSet::all(count);
                    }
                    transaction
                        .queue
                        .iter()
                        .flat_map(|(command, args)| command.keys_in(args.args()))
                        .for_each(&mut add);
                    session.watches.iter().flat_map(|watches| watches.keys()).for_each(add);
                }
                _ => command.keys_in(args).for_each(add),
            }
            wanted
        })
    }

    /// Forgets the queued commands and the watches.
    pub fn end_transaction(&mut self) {
        let Session { transaction, watches, .. } = self.session;
        *transaction = None;
        if let Some(watches) = watches.take() {
            self.keys.unwatch(*watches);
        }
    }
}

/// Runs a transaction's commands, whose shards are locked, and returns when the last has replied.
pub(crate) fn call_queued(cx: &mut Context<'_>, queue: &[(&'static Command, OwnedArgs)]) {
    let outer = cx.meter.mark();
    let was_in_transaction = mem::replace(&mut cx.keys.in_transaction, true);
    for (command, args) in queue {
        let is_overseen = cx.is_overseen();
        if is_overseen && let Err(error) = cx.authorize(command, args.args(), Place::Transaction) {
            cx.meter.fail(Some(command), false, error, cx.reply);
            continue;
        }
        let in_run = cx.meter.begin(command, args.memory());
        let admitted = if command.is(Flags::DENYOOM) { cx.keys.admit_overdraft() } else { Ok(()) };
        if let Err(error) = admitted.and_then(|()| cx.handle(command, args.args(), args.memory())) {
            cx.meter.fail(Some(command), true, error, cx.reply);
        }
        if is_overseen {
            cx.witness(command, args.args(), false);
        }
        cx.keys.end_grant();
        cx.session.commands += 1;
        if !in_run {
            cx.work_on_job(Duration::MAX);
            let took = cx.meter.lap();
            cx.meter.record(command, args.args(), took, cx.keys, &cx.session.client);
            cx.after_administration();
        }
    }
    cx.keys.in_transaction = was_in_transaction;
    cx.meter.stop();
    cx.meter.rewind(outer);
}

fn unknown(args: Args<'_>) -> Error {
    if let Some(container) = TABLE.named(&args[0]) {
        let name = container.name.to_uppercase();
        return Error::quoting(&[
            b"ERR unknown subcommand '",
            excerpt(&args[1], QUOTED),
            b"'. Try ",
            name.as_bytes(),
            b" HELP.",
        ]);
    }
    let mut quoted = Vec::new();
    for word in args.skip(1).iter() {
        if quoted.len() >= QUOTED {
            break;
        }
        quoted.extend([b"'", excerpt(word, QUOTED - quoted.len()), b"' "].concat());
    }
    let preamble: &[u8] = if quoted.is_empty() { b"'" } else { b"', with args beginning with: " };
    Error::quoting(&[b"ERR unknown command '", excerpt(&args[0], QUOTED), preamble, &quoted])
}
