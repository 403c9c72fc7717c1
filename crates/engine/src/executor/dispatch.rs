//! One command's way to its handler: checks, room, locks, the call, and the clock.

use std::time::{Duration, Instant};

use resp::{Arena, Args};

use super::batch::{MAX_KEYS, Parsed};
use crate::client::{Input, Pause, Replies, Session, Unfinished};
use crate::command::{Categories, Command, Flags, Scope};
use crate::context::{Context, Step};
use crate::error::{Error, Outcome};
use crate::keyspace::Room;
use crate::locks::ShardSet;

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
    pub(super) fn args(self) -> Args<'a> {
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
            _ if !self.keys.books.observer.calls.skips() => self.dispatch_observed(call, turn_began),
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
            & !self.engine.scripts.watchdog.0.is_watching()
            & !self.keys.may_refuse()
            & !self.is_overseen();
    }

    /// Whether each call must be checked against its user's rights, or shown to somebody.
    #[inline(always)]
    fn is_overseen(&self) -> bool {
        !self.session.identity.is_unrestricted() | self.session.tracker.is_on() | self.engine.monitors.any()
    }

    #[inline(always)]
    pub(super) fn deliver_after_reply(&mut self) {
        if self.session.client.inbox.has_mail() && self.session.job.is_none() {
            self.deliver();
        }
    }

    /// Shows a call that has just been handled to those who want to know. Its shards are still locked.
    #[inline]
    pub(super) fn witness(&mut self, command: &Command, args: Args<'_>) {
        if self.keys.standing.is_replica && command.is(Flags::WRITE) && !self.keys.standing.is_replaying {
            self.keys.note_local_write(command, args);
        }
        if self.session.tracker.is_on() {
            self.track(command, args);
        }
        if self.engine.monitors.any() && !command.is(Flags::SKIP_MONITOR) {
            self.show_to_monitors(command, args);
        }
    }

    #[cold]
    pub(super) fn without_room(&mut self, command: &Command, room: Outcome<Room>) -> Option<Halt> {
        let error = match room {
            Ok(Room::Made | Room::Coming) => return Some(Halt::Retry),
            Ok(Room::Blocked) => return Some(Halt::Park),
            Ok(Room::Refused) => self.keys.out_of_memory(),
            Err(error) => error,
        };
        self.reject(Some(command), error)
    }

    #[inline(always)]
    pub(super) fn call<const WITNESSED: bool>(
        &mut self,
        command: &'static Command,
        call: Call<'_>,
        turn_began: Instant,
    ) -> Option<Halt> {
        self.session.last_command = Some(command);
        if command.is(Flags::ADDS_DATA) || self.session.claim.is_some() {
            let claim = self.session.claim.as_ref();
            let room = if self.keys.books.matcher.has_rules {
                self.keys.admit_by_rules(command, call.args(), call.bytes, claim)
            } else {
                Ok(self.keys.admit(call.bytes, claim))
            };
            if !matches!(room, Ok(Room::Made)) {
                if matches!(room, Ok(Room::Refused)) {
                    self.keys.note_refused(command, call.args());
                }
                return self.without_room(command, room);
            }
        }
        let locked = match command.scope {
            Scope::Key(_) => self.keys.lock_key(call.parsed.keys.0 as usize),
            Scope::Keys if call.args().len() == 2 && command.begins_with_a_key() => {
                self.keys.lock_key(call.parsed.keys.0 as usize)
            }
            Scope::Nothing | Scope::Roaming => true,
            Scope::Keys | Scope::Everything => self.lock_several(command, call),
            Scope::Script | Scope::Transaction => match self.prepare_scripts(command) {
                Room::Made | Room::Refused => self.lock_several(command, call),
                Room::Coming => {
                    self.keys.end_grant();
                    return Some(Halt::Retry);
                }
                Room::Blocked => false,
            },
        };
        if !locked {
            self.keys.end_grant();
            return Some(Halt::Park);
        }
        let in_run = self.meter.begin(command, call.bytes);
        self.keys.begin_command(call.parsed.keys.0 as usize..call.parsed.keys.1 as usize);
        self.keys.books.begin(command);
        let outcome =
            if in_run { (command.handler)(self, call.args()) } else { self.handle(command, call.args(), call.bytes) };
        self.keys.books.conclude(command, self.keys.db, || call.args());
        if WITNESSED && !outcome.as_ref().is_err_and(Error::is_postponement) {
            self.witness(command, call.args());
        }
        self.keys.unlock();
        if let Err(error) = outcome {
            if error.is_postponement() {
                self.meter.retract(in_run);
                self.session.claim = self.keys.claim_after(&error);
                return Some(if error == Error::HeldBack { Halt::Park } else { Halt::Retry });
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
    pub(super) fn handle(&mut self, command: &Command, args: Args<'_>, bytes: usize) -> Outcome {
        if command.is(Flags::ADDS_DATA) && command.categories.intersects(Categories::COLLECTIONS) {
            self.keys.reserve_arguments(bytes)?;
        }
        (command.handler)(self, args)
    }

    /// Ends a call that is timed alone. Only such a call can start a job or change the session.
    fn finish_alone(&mut self, command: &'static Command, args: Args<'_>, turn_began: Instant) -> Option<Halt> {
        if !self.session.is_pinned {
            self.work_on_job(command, args, self.keys.slice);
        }
        let took = self.meter.lap();
        self.keys.catch_up(self.meter.mark());
        if self.session.job.is_some() {
            self.session.unfinished = Some(Box::new(Unfinished { command, args: args.into(), took, muted: false }));
            return Some(Halt::Yield);
        }
        self.record(command, args, took);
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
    pub(super) fn after_administration(&mut self) {
        self.keys.refresh_settings();
        // A change of users by another worker must not stop a script or a transaction half-way.
        if !self.keys.in_transaction {
            self.session.identity.refresh(self.keys, &self.session.client);
        }
        self.keys.act_for(self.session);
        self.session.caller = None;
    }

    /// Gives an unfinished command another slice.
    pub(super) fn resume(&mut self) -> Option<Halt> {
        let mut unfinished = self.session.unfinished.take().expect("a job has its command");
        let (was_pinned, unsent) = (self.session.is_pinned, self.reply.len());
        let is_tracked = was_pinned && self.session.tracker.is_on();
        if is_tracked {
            self.begin_tracked();
        }
        let work = |cx: &mut Context<'_>| cx.work_on_job(unfinished.command, unfinished.args.args(), cx.keys.slice);
        let step = if unfinished.muted { self.with_reply(&mut self.reply.draft(), work) } else { work(self) };
        unfinished.took += self.meter.lap();
        if is_tracked {
            self.end_tracked(unfinished.command, step == Step::Done);
        }
        if step == Step::Done {
            let Unfinished { command, args, took, .. } = *unfinished;
            self.record(command, args.args(), took);
            self.observe_long_reply(command, args.args(), unsent);
            self.deliver_after_reply();
            // Those who were parked on a long script's shards go before this connection's next.
            return if self.session.quitting { Some(Halt::Quit) } else { was_pinned.then_some(Halt::Park) };
        }
        self.session.unfinished = Some(unfinished);
        Some(if step == Step::Blocked { Halt::Park } else { Halt::Yield })
    }

    pub(super) fn work_on_job(&mut self, command: &'static Command, args: Args<'_>, time: Duration) -> Step {
        let Some(mut job) = self.session.job.take() else { return Step::Done };
        self.keys.books.begin(command);
        self.keys.books.quill.begin_job(command, self.keys.db, args);
        let mut step = job.step(self);
        while step == Step::More && self.meter.mark().elapsed() < time {
            step = job.step(self);
        }
        self.keys.books.quill.end_job();
        self.session.job = (step != Step::Done).then_some(job);
        step
    }

    /// Takes the token for a command that uses the interpreter, and makes room if it may write.
    fn prepare_scripts(&mut self, command: &Command) -> Room {
        let mut flags = (command.scope == Scope::Script).then_some(command.flags);
        if let Some(transaction) = &self.session.transaction {
            let scripts = transaction.queue.iter().filter(|(command, _)| command.scope == Scope::Script);
            flags = scripts.map(|(command, _)| command.flags).reduce(Flags::union);
        }
        let Some(flags) = flags else { return Room::Made };
        let may_write = flags.intersects(Flags::MAY_REPLICATE | Flags::DENYOOM) && self.keys.pause == Pause::Nothing;
        let room = if may_write { self.keys.admit_script() } else { Room::Made };
        if matches!(room, Room::Made | Room::Refused) {
            if !self.keys.keep_token() {
                return Room::Blocked;
            }
            self.engine.scripts.set_memory_is_full(room == Room::Refused);
        }
        room
    }

    fn lock_several(&mut self, command: &Command, call: Call<'_>) -> bool {
        let (args, announced) = (call.args(), call.parsed.keys.0 as usize..call.parsed.keys.1 as usize);
        let has_announced_all = matches!(command.scope, Scope::Keys | Scope::Script) && announced.end < MAX_KEYS;
        if has_announced_all && !command.needs_all_shards(args) {
            return self.keys.lock_keys(announced);
        }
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
