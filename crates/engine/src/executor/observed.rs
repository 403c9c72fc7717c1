//! Telling the diagnostics what calls cost.

use std::sync::Arc;
use std::time::{Duration, Instant};

use resp::Args;

use super::Executor;
use super::dispatch::{Call, Halt};
use crate::client::{Connection, REPLY_FLOOR};
use crate::command::{Command, Flags};
use crate::context::Context;
use crate::diagnostics::{Caller, Cost, Observation};
use crate::stats::Counter;

/// How things stood before a call that has been drawn.
pub(super) struct Before {
    weight: u32,
    instant: Instant,
    unsent: usize,
    lookups: [u64; 2],
}

impl Context<'_> {
    #[cold]
    #[inline(never)]
    pub(super) fn dispatch_observed(&mut self, call: Call<'_>, turn_began: Instant) -> Option<Halt> {
        let (before, is_queued) = (self.begin_observing(), self.session.transaction.is_some());
        let halt = self.dispatch_with_care(call, turn_began);
        if let Some(command) = call.parsed.command.filter(|_| !matches!(halt, Some(Halt::Retry | Halt::Park))) {
            // The keys of a transaction are observed as it runs.
            let args = Some(call.args()).filter(|_| !is_queued && self.session.identity.is_authenticated());
            self.end_observing(before, command, args, call.bytes);
        }
        halt
    }

    fn lookups(&self) -> [u64; 2] {
        [Counter::Hits, Counter::Misses].map(|counter| self.keys.books.counters[counter])
    }

    #[cold]
    pub(super) fn begin_observing(&mut self) -> Before {
        let observer = &mut self.keys.books.observer;
        let weight = observer.calls.take(&mut observer.random);
        Before { weight, unsent: self.reply.len(), lookups: self.lookups(), instant: Instant::now() }
    }

    #[cold]
    pub(super) fn end_observing(
        &mut self,
        before: Before,
        command: &'static Command,
        args: Option<Args<'_>>,
        bytes: usize,
    ) {
        let (took, now) = (before.instant.elapsed(), self.lookups());
        let [hits, misses] = [0, 1].map(|number| now[number].saturating_sub(before.lookups[number]) as f32);
        let mut cost = Cost { hits, misses, ..Cost::of_drawn_call(bytes, self.short_reply(before.unsent), took) };
        // Its caller's turn does not end with it, so nothing else would tell of its long reply.
        if self.keys.in_transaction {
            cost.reply_bytes = self.reply.len().saturating_sub(before.unsent) as f32;
        }
        self.observe(command, args, cost.times(before.weight as f32), before.weight > 1);
    }

    /// The bytes of the last call's reply, unless that is long.
    fn short_reply(&self, unsent_before: usize) -> Option<usize> {
        Some(self.reply.len().saturating_sub(unsent_before)).filter(|&len| len < REPLY_FLOOR && self.reply.is_written())
    }

    /// Follows a call that has left its connection with many bytes to send.
    #[cold]
    #[inline(never)]
    pub(super) fn observe_long_reply(&mut self, command: &'static Command, args: Args<'_>, unsent_before: usize) {
        if self.short_reply(unsent_before).is_none() {
            let cost = Cost::of_reply(self.reply.len().saturating_sub(unsent_before));
            if self.reply.is_written() {
                return self.observe_costly(command, args, cost);
            }
            self.observe(command, Some(args), cost, false);
            self.session.streaming = self.keys.books.observer.pending.last().cloned().map(Box::new);
        }
    }

    /// Records a call that was timed alone.
    #[inline]
    pub(super) fn record(&mut self, command: &'static Command, args: Args<'_>, took: Duration) {
        self.meter.record(command, args, took, self.keys, &self.session.client);
        let bytes =
            if command.is(Flags::ADDS_DATA | Flags::MAY_REPLICATE) { args.iter().map(<[u8]>::len).sum() } else { 0 };
        if let Some(cost) = Cost::of_heavy_call(bytes, took) {
            self.observe_costly(command, args, cost);
        }
    }

    #[inline(never)]
    fn observe_costly(&mut self, command: &'static Command, args: Args<'_>, cost: Cost) {
        if let Some(weight) = self.keys.books.observer.weigh(&cost) {
            self.observe(command, Some(args), cost.times(weight as f32), weight > 1);
        }
    }

    #[inline(never)]
    fn observe(&mut self, command: &'static Command, args: Option<Args<'_>>, cost: Cost, is_drawn: bool) {
        let caller = (!self.keys.in_transaction).then(|| self.caller());
        let whole = Observation { key: None, caller, command: Some(command), cost, share: 1.0, is_drawn };
        let observer = &mut self.keys.books.observer;
        match args {
            Some(args) => observer.add_call(whole, self.keys.db, args),
            None => observer.pending.push(whole),
        }
        // A long script or transaction makes any number of calls in one round.
        if observer.pending.len() >= 256 {
            self.keys.hand_in_observations();
        }
    }

    fn caller(&mut self) -> Arc<Caller> {
        self.session.caller.get_or_insert_with(|| Caller::of(&self.session.client)).clone()
    }
}

impl Executor {
    /// Writes the next part of a long reply, if it is time to, and puts it down to the call that asked for it.
    #[inline(never)]
    pub(super) fn refill(&mut self, Connection { reply, session, .. }: &mut Connection) {
        let before = reply.len();
        reply.refill();
        if let Some(call) = session.streaming.as_deref().filter(|_| reply.len() > before) {
            let cost = Cost::of_reply(reply.len() - before);
            self.keys.books.observer.pending.push(Observation { cost, ..call.clone() });
        }
        session.streaming.take_if(|_| reply.is_written());
    }
}
