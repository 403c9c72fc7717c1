//! Commands that a transaction or a script calls, with their shards locked already.

use std::time::Duration;
use std::{mem, vec};

use resp::{Args, OwnedArgs};

use crate::acl::Place;
use crate::command::{Command, Flags};
use crate::context::{Context, Job, Step};

type Queued = (&'static Command, OwnedArgs);

impl Context<'_> {
    /// Runs a transaction's commands.
    pub fn call_queued(&mut self, queue: Vec<Queued>) {
        let mut queue = Queue { rest: queue.into_iter(), script: None };
        if self.within_transaction(|cx| queue.step(cx)) != Step::Done {
            self.go_on_later(queue);
        }
    }

    /// Does work that makes calls of its own. They move the stopwatch, which still gives the whole time afterwards.
    #[inline]
    pub fn within_transaction(&mut self, work: impl FnOnce(&mut Self) -> Step) -> Step {
        let (outer, is_nested) = (self.meter.mark(), mem::replace(&mut self.keys.in_transaction, true));
        let step = work(self);
        self.keys.in_transaction = is_nested;
        self.meter.interrupt();
        self.meter.rewind(outer);
        step
    }

    /// Leaves the rest of a script, or of the transaction around it, to a job that keeps its shards to the end.
    #[cold]
    pub fn go_on_later(&mut self, job: impl Job + 'static) {
        self.session.is_pinned = true;
        if self.keys.in_transaction {
            self.defer(job);
        } else {
            self.keys.suspend();
            self.defer(Suspendable(job));
        }
    }

    /// Runs one of a script's calls, which has been checked.
    #[inline]
    pub fn call_scripted(&mut self, command: &'static Command, args: Args<'_>) {
        let bytes = if command.is(Flags::ADDS_DATA) { args.iter().map(<[u8]>::len).sum() } else { 0 };
        let is_timed = !self.meter.assume(command, bytes);
        // The interpreter's time is no part of the call's.
        let in_run = is_timed && {
            self.meter.lap();
            self.meter.begin(command, bytes)
        };
        self.session.is_in_script = true;
        self.handle_nested(command, args, bytes);
        if in_run {
            self.meter.stop();
        } else if is_timed {
            self.finish_nested(command, args);
        }
        self.session.is_in_script = false;
    }

    #[inline]
    fn handle_nested(&mut self, command: &'static Command, args: Args<'_>, bytes: usize) {
        let admitted = if command.is(Flags::ADDS_DATA) { self.keys.admit_overdraft() } else { Ok(()) };
        self.keys.books.begin(command);
        let drawn = (!self.keys.books.observer.calls.skips()).then(|| self.begin_observing());
        if let Err(error) = admitted.and_then(|()| self.handle(command, args, bytes)) {
            self.meter.fail(Some(command), true, error, self.reply);
        }
        self.keys.books.conclude(command, self.keys.db, || args);
        self.witness(command, args);
        if let Some(before) = drawn {
            self.end_observing(before, command, Some(args), bytes);
        }
        self.keys.end_grant();
        self.session.commands += 1;
    }

    /// Ends a call that is timed alone.
    #[inline]
    fn finish_nested(&mut self, command: &'static Command, args: Args<'_>) {
        self.work_on_job(command, args, Duration::MAX);
        let took = self.meter.lap();
        self.record(command, args, took);
        if !command.is(Flags::READONLY | Flags::WRITE) {
            self.after_administration();
        }
    }
}

struct Suspendable<J>(J);

impl<J: Job> Job for Suspendable<J> {
    fn step(&mut self, cx: &mut Context<'_>) -> Step {
        cx.keys.resume();
        let step = cx.within_transaction(|cx| self.0.step(cx));
        if step == Step::Done {
            cx.session.is_pinned = false;
            cx.keys.unlock();
            cx.keys.drop_token();
        } else {
            cx.keys.suspend();
        }
        cx.keys.refresh();
        step
    }

    fn memory(&self) -> usize {
        self.0.memory()
    }
}

/// What is left of a transaction. Only a script can make it stop early.
struct Queue {
    rest: vec::IntoIter<Queued>,
    script: Option<(Box<dyn Job>, Queued, Duration)>,
}

impl Job for Queue {
    fn step(&mut self, cx: &mut Context<'_>) -> Step {
        if let Some((script, (command, args), took)) = &mut self.script {
            let step = cx.within_transaction(|cx| script.step(cx));
            *took += cx.meter.lap();
            if step != Step::Done {
                return step;
            }
            cx.record(command, args.args(), *took);
            self.script = None;
        }
        for (command, args) in self.rest.by_ref() {
            if let Err(error) = cx.authorize_if_restricted(command, args.args(), Place::Transaction) {
                cx.meter.fail(Some(command), false, error, cx.reply);
                continue;
            }
            cx.session.is_pinned = false;
            let in_run = cx.meter.begin(command, args.memory());
            cx.handle_nested(command, args.args(), args.memory());
            if cx.session.is_pinned {
                self.script = cx.session.job.take().map(|script| (script, (command, args), cx.meter.lap()));
                return Step::More;
            }
            if !in_run {
                cx.finish_nested(command, args.args());
            }
        }
        Step::Done
    }

    fn memory(&self) -> usize {
        self.rest.as_slice().iter().map(|(_, args)| args.memory() - args.large_bytes()).sum()
    }
}
