//! The way of a command that is not plain: it may be refused, held back, queued, muted or watched.

use std::time::Instant;

use resp::{Args, OwnedArgs};

use super::dispatch::{Call, Halt};
use crate::acl::Place;
use crate::client::{Pause, Replies, Transaction};
use crate::command::{Command, Flags, Scope, Table};
use crate::context::Context;
use crate::error::{Error, Outcome, excerpt};
use crate::keyspace::Room;

/// How much of a client's words an error quotes.
const QUOTED: usize = 128;

impl Context<'_> {
    #[inline(never)]
    pub(super) fn dispatch_with_care(&mut self, call: Call<'_>, turn_began: Instant) -> Option<Halt> {
        let halt = if self.session.replies == Replies::On {
            self.screen(call, turn_began)
        } else {
            self.muted(call, turn_began)
        };
        self.deliver_after_reply();
        self.review_plainness();
        halt.or_else(|| self.session.must_send_first(self.reply).then_some(Halt::Yield))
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
        let is_pushed = |command: &Command| {
            command.name.ends_with("subscribe") && matches!(draft.unsent().next(), Some([b'*' | b'>', ..]))
        };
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

    pub(super) fn with_reply<T>(&mut self, reply: &mut resp::Reply, work: impl FnOnce(&mut Context<'_>) -> T) -> T {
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
            return self.reject(None, unknown(self.engine.table, call.args()));
        };
        self.session.last_command = Some(command);
        if !command.accepts(call.args().len()) {
            return self.reject(Some(command), Error::Arity(command.name));
        }
        if let Err(error) = self.check_admission(command, call.args()) {
            return self.reject(Some(command), error);
        }
        let is_harmless = command.is(Flags::ALLOW_BUSY) || command.is(Flags::FAST) && command.scope == Scope::Nothing;
        if self.engine.scripts.watchdog.0.is_watching() && !is_harmless {
            return Some(Halt::Park);
        }
        // Whether a script writes is for its handler, or that of `EXEC`, to find out.
        let is_write = |it: &Command| it.is(Flags::WRITE) || it.is(Flags::MAY_REPLICATE) && it.scope != Scope::Script;

        let is_paused =
            self.keys.pause == Pause::All || self.keys.pause == Pause::Writes && self.runs_any(command, is_write);
        if is_paused && self.session.replica.is_none() {
            return Some(Halt::Park);
        }
        let runs_writes =
            |queued: &&Transaction| command.scope == Scope::Transaction && !queued.doomed && queued.written_bytes > 0;
        if let Some(queued) = self.session.transaction.as_deref().filter(runs_writes) {
            let calls = queued.queue.iter().map(|(command, args)| (*command, args.args()));
            let room = self
                .keys
                .admit_to_quotas(calls, |keys| keys.admit_transaction(queued.written_bytes, &mut self.session.claim));
            if room != Ok(Room::Made) {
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
                self.end_tracked(command, !matches!(halt, Some(Halt::Retry | Halt::Park)) && !self.session.is_pinned);
            }
            return halt;
        }
        if command.is(Flags::NO_MULTI) {
            return self.reject(Some(command), Error::Said("ERR Command not allowed inside a transaction"));
        }
        if command.is(Flags::ADDS_DATA) && self.keys.is_exhausted() {
            return self.without_room(command, Ok(Room::Refused));
        }
        let (transaction, args) = (self.session.transaction.as_mut()?, OwnedArgs::from(call.args()));
        transaction.bytes += args.memory();
        transaction.written_bytes += if command.is(Flags::ADDS_DATA) { args.memory() } else { 0 };
        transaction.large_bytes += args.large_bytes();
        transaction.queue.push((command, args));
        self.reply.status("QUEUED");
        None
    }

    fn check_admission(&mut self, command: &Command, args: Args<'_>) -> Outcome {
        if !self.session.identity.is_authenticated() && !command.is(Flags::NO_AUTH) {
            return Err(Error::NoAuth);
        }
        let place = if self.session.transaction.is_some() { Place::Queue } else { Place::TopLevel };
        self.authorize_if_restricted(command, args, place)?;
        if self.session.is_monitor || !self.session.subscriptions.is_empty() {
            self.check_listener(command)?;
        }
        if self.session.replica.is_some() && command.is(Flags::READONLY | Flags::WRITE | Flags::MAY_REPLICATE) {
            return Err(Error::Said("ERR Replica can't interact with the keyspace"));
        }
        self.check_data(command)?;
        let is_exempt = command.is(Flags::ALLOW_BUSY) || self.keys.standing.is_replaying;
        if is_exempt { Ok(()) } else { self.engine.scripts.watchdog.0.check_not_busy() }
    }

    #[inline]
    pub fn authorize_if_restricted(&mut self, command: &Command, args: Args<'_>, place: Place) -> Outcome {
        let is_free = self.session.identity.is_unrestricted() || command.is(Flags::NO_AUTH);
        if is_free { Ok(()) } else { self.authorize(command, args, place) }
    }

    /// The open transaction, if the command is the one that runs it.
    fn queue_run_by(&self, command: &Command) -> Option<&Transaction> {
        self.session.transaction.as_deref().filter(|_| command.scope == Scope::Transaction)
    }

    /// Whether a command, or any that it would run as `EXEC`, is of some kind.
    fn runs_any(&self, command: &Command, is_of_kind: impl Fn(&Command) -> bool) -> bool {
        let queued = self.queue_run_by(command);
        is_of_kind(command) || queued.is_some_and(|queued| queued.queue.iter().any(|(command, _)| is_of_kind(command)))
    }

    /// Refuses what needs the data while that is being loaded or is stale, and what would change it while it must not.
    fn check_data(&self, command: &Command) -> Outcome {
        if !self.keys.may_refuse() {
            return Ok(());
        }
        if self.engine.loading.is_underway() && self.runs_any(command, |it| !it.is(Flags::LOADING)) {
            return Err(Error::Loading);
        }
        if self.runs_any(command, |it| it.is(Flags::WRITE)) {
            self.keys.check_writable()?;
        } else if command.name == "ping" {
            // Health checks use it, and should notice.
            self.keys.check_disk()?;
        }
        if self.runs_any(command, |it| !it.is(Flags::STALE)) { self.keys.check_fresh() } else { Ok(()) }
    }

    #[cold]
    pub(super) fn reject(&mut self, command: Option<&Command>, mut error: Error) -> Option<Halt> {
        if command.is_some_and(|command| command.scope == Scope::Transaction) {
            self.end_transaction();
            error = error.aborting();
        } else if let Some(transaction) = &mut self.session.transaction {
            transaction.doomed = true;
        }
        self.session.claim = None;
        self.spend_caching();
        self.meter.fail(command, false, error, self.reply);
        None
    }
}

fn unknown(table: &Table, args: Args<'_>) -> Error {
    if let Some(container) = table.named(&args[0]) {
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
