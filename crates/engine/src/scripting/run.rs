//! One run of a script or function: the checks before it, and the commands that it calls.

use std::time::Duration;

use resp::{Args, OwnedArgs, Reply};
use script::{Event, Handle, Vm};
use store::Db;

use super::watchdog::Running;
use super::{Interpreters, Kind, log, lua_error};
use crate::acl::Place;
use crate::client::Pause;
use crate::command::{Command, Flags};
use crate::context::{Context, Job, Step};
use crate::error::{Error, Outcome};
use crate::journal::Targets;

/// How long a script keeps its worker at a time. Suspending costs those who need its shards up to a millisecond more.
const SLICE: Duration = Duration::from_millis(1);

const KILLED: &[u8] = b"ERR Script killed by user with SCRIPT KILL...";

/// A script or function that has been found, and how it was called.
pub(crate) struct Program<'a> {
    pub command: &'static Command,
    pub kind: Kind,
    pub name: &'a [u8],
    pub handle: Handle,
    /// A script without a shebang has none, and is judged call by call.
    pub flags: Option<script::Flags>,
    /// How many of the words after the count are keys.
    pub keys: usize,
}

impl Program<'_> {
    /// `args` are the command's words.
    pub fn run(self, interpreters: &mut Interpreters, cx: &mut Context<'_>, args: Args<'_>) -> Outcome {
        let declares = |flag| self.flags.is_some_and(|flags| flags.contains(flag));
        let only_reads = self.command.is(Flags::READONLY) || declares(script::Flags::NO_WRITES);
        if !only_reads && cx.keys.pause != Pause::Nothing && !cx.keys.in_transaction {
            return Err(Error::HeldBack);
        }
        if cx.engine.monitors.any() {
            cx.show_to_monitors(self.command, args);
        }
        let is_full = cx.engine.scripts.memory_is_full() && !declares(script::Flags::ALLOW_OOM);
        if self.flags.is_some() && !declares(script::Flags::NO_WRITES) {
            if only_reads {
                return Err(Error::Said("ERR Can not execute a script with write flag using *_ro command."));
            }
            cx.keys.check_writable()?;
            if is_full {
                return Err(cx.keys.refuse_script());
            }
        }
        if !declares(script::Flags::ALLOW_STALE) {
            cx.keys.check_fresh()?;
        }
        let (command, kind, began) = (self.command, self.kind, cx.meter.mark());
        let mut run = Run {
            command,
            kind,
            only_reads,
            is_full,
            db: cx.session.db,
            // One that is replayed must not be killed.
            has_written: cx.keys.standing.is_replaying,
            is_watched: false,
            has_call: false,
        };
        let vm = interpreters.vm(kind);
        vm.begin(self.handle, self.name, args.skip(3), self.keys);
        if cx.within_transaction(|cx| run.proceed(vm, cx)) != Step::Done {
            let call = if kind == Kind::Function { args.into() } else { OwnedArgs::default() };
            let (name, has_written) = (self.name.into(), run.has_written);
            cx.engine.scripts.watchdog.0.watch(Running { kind, name, call, began, has_written, is_killed: false });
            cx.keys.lock_everything();
            cx.go_on_later(Run { is_watched: true, ..run });
        }
        Ok(())
    }
}

struct Run {
    command: &'static Command,
    kind: Kind,
    only_reads: bool,
    /// Its first write is refused if that would add data.
    is_full: bool,
    /// The caller's database, which `SELECT` in a script does not change.
    db: Db,
    has_written: bool,
    /// The watchdog knows of it.
    is_watched: bool,
    /// A call is waiting for a shard.
    has_call: bool,
}

impl Job for Run {
    fn step(&mut self, cx: &mut Context<'_>) -> Step {
        cx.with_interpreters(|interpreters, cx| {
            let (vm, watchdog) = (interpreters.vm(self.kind), &cx.engine.scripts.watchdog.0);
            if !watchdog.allows_more(Duration::from_millis(cx.keys.settings.busy_reply_threshold)) {
                vm.kill(script::Error(KILLED.into()));
                self.has_call = false;
            }
            if !self.only_reads && cx.engine.snapshots.is_backed_up() {
                return Step::Blocked;
            }
            cx.keys.lock_everything();
            let step = self.proceed(vm, cx);
            if step == Step::Done {
                watchdog.stop_watching();
            }
            step
        })
    }
}

impl Run {
    #[inline]
    fn proceed(&mut self, vm: &mut Vm, cx: &mut Context<'_>) -> Step {
        let began = cx.meter.mark();
        loop {
            let event = if self.has_call { Event::Call } else { vm.resume() };
            match event {
                Event::Call => {
                    self.has_call = !self.call(vm, cx);
                    if self.has_call {
                        return Step::Blocked;
                    }
                }
                Event::Permits => {
                    let (args, reply) = vm.call();
                    answer_permits(cx, args, reply);
                }
                Event::Log(level, text) => log(level, &text),
                Event::Tick => drop(cx.meter.lap()),
                Event::Done => {
                    self.finish(vm, cx);
                    return Step::Done;
                }
            }
            if cx.meter.mark() - began > SLICE {
                return Step::More;
            }
        }
    }

    /// Answers the script's call. False means that a shard is busy.
    #[inline]
    fn call(&mut self, vm: &mut Vm, cx: &mut Context<'_>) -> bool {
        let targets = Targets::from_bits_truncate(vm.replication());
        let (args, reply) = vm.call();
        let mut cx = Context { engine: cx.engine, keys: cx.keys, reply, session: cx.session, meter: cx.meter };
        let command = cx.engine.table.resolve(args);
        match self.check(command, args, &mut cx) {
            Err(error) => cx.meter.fail(command, false, error, cx.reply),
            Ok(command) if !cx.keys.lock_for(command, args) => return false,
            Ok(command) => {
                if command.is(Flags::WRITE) && !self.has_written {
                    if self.is_watched && !cx.engine.scripts.watchdog.0.allows_write() {
                        vm.kill(script::Error(KILLED.into()));
                        return true;
                    }
                    self.has_written = true;
                }
                cx.keys.books.quill.restrict(targets);
                cx.call_scripted(command, args);
                cx.keys.books.quill.restrict(Targets::all());
            }
        }
        true
    }

    #[inline]
    fn check(
        &self,
        command: Option<&'static Command>,
        args: Args<'_>,
        cx: &mut Context<'_>,
    ) -> Outcome<&'static Command> {
        let Some(command) = command else { return Err(Error::Said("ERR Unknown Redis command called from script")) };
        if !command.accepts(args.len()) {
            return Err(Error::Said("ERR Wrong number of args calling Redis command from script"));
        }
        if command.is(Flags::NOSCRIPT) {
            return Err(Error::Said("ERR This Redis command is not allowed from script"));
        }
        if !command.is(Flags::STALE) && cx.keys.check_fresh().is_err() {
            return Err(Error::Said("ERR Can not execute the command on a stale replica"));
        }
        cx.authorize_if_restricted(command, args, Place::Script)?;
        if self.only_reads && command.is(Flags::WRITE | Flags::MAY_REPLICATE) {
            return Err(Error::Said("ERR Write commands are not allowed from read-only scripts."));
        }
        if !self.has_written && command.is(Flags::WRITE) {
            cx.keys.check_writable()?;
        }
        if cx.keys.has_quotas() {
            cx.keys.check_quotas(command, args)?;
        }
        if self.is_full && !self.has_written && command.is(Flags::ADDS_DATA) {
            return Err(cx.keys.refuse_script());
        }
        Ok(command)
    }

    #[inline]
    fn finish(&mut self, vm: &mut Vm, cx: &mut Context<'_>) {
        cx.session.db = self.db;
        cx.keys.db = self.db;
        match vm.finish(cx.reply) {
            Ok(()) => {}
            Err(script::Error(text)) if vm.error_came_from_command() => {
                cx.meter.pass_on(self.command, &text, cx.reply);
            }
            Err(error) => cx.meter.fail(Some(self.command), true, lua_error(error), cx.reply),
        }
    }
}

fn answer_permits(cx: &Context<'_>, args: Args<'_>, reply: &mut Reply) {
    match cx.engine.table.resolve(args) {
        None => reply.error(b"ERR Invalid command passed to redis.acl_check_cmd()"),
        Some(command) if !command.accepts(args.len()) => {
            reply.error(b"ERR Wrong number of args for redis.acl_check_cmd()")
        }
        Some(command) => reply.count(cx.session.identity.permits(command, args).into()),
    }
}
