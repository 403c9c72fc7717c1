//! A connection's line in `CLIENT LIST`.

use std::fmt::Write;
use std::sync::atomic::Ordering::Relaxed;

use store::UnixMillis;

use super::{Client, Tie};
use crate::command::TABLE;
use crate::pubsub::Topic;

fn seconds_since(then: UnixMillis, now: UnixMillis) -> i64 {
    now.since(then).max(0) / 1000
}

impl Client {
    /// In seconds.
    pub fn age(&self, now: UnixMillis) -> i64 {
        seconds_since(self.created, now)
    }

    fn flags(&self) -> String {
        let letters = [
            (self.is_monitor.load(Relaxed), "O"),
            (self.tie() == Some(Tie::Replica), "S"),
            (self.tie() == Some(Tie::Primary), "M"),
            (self.is_subscribed(), "P"),
            (self.gauges.queued.get() > 0, "x"),
            (self.is_held_up(), "b"),
            (true, self.tracked.flags()),
            (self.watches_broken.lock().as_ref().is_some_and(|broken| broken.load(Relaxed)), "d"),
            (self.is_closing.load(Relaxed), "c"),
            (self.killed.load(Relaxed), "A"),
            (self.peer.is_unix, "U"),
            (self.no_evict.load(Relaxed) && self.tie().is_none(), "e"),
            (self.no_touch.load(Relaxed), "T"),
        ];
        let flags: String = letters.into_iter().filter_map(|(is_set, letter)| is_set.then_some(letter)).collect();
        if flags.is_empty() { "N".into() } else { flags }
    }

    /// Appends a line of Redis's fields, in its order. `argv-mem` is zero because arguments stay in the input buffer.
    pub fn describe(&self, now: UnixMillis, text: &mut String) {
        let (Client { id, peer, gauges, .. }, labels) = (self, self.labels.lock().clone());
        let user = self.login.user_name();
        let [name, lib_name, lib_version, user] =
            [&labels.name[..], &labels.lib_name, &labels.lib_version, &user].map(String::from_utf8_lossy);
        let [channels, patterns, shard_channels] =
            [Topic::Channel, Topic::Pattern, Topic::ShardChannel].map(|topic| self.subscription_count(topic));
        let (input, unsent) = (gauges.input_bytes.get(), gauges.reply_bytes.get());
        let tail = gauges.reply_tail.get().min(unsent);
        let in_pieces = unsent - tail + self.inbox.len() + gauges.owed.get();
        writeln!(
            text,
            "id={id} addr={address} laddr={local_address} fd={descriptor} name={name} age={age} idle={idle} \
             flags={flags} db={db} sub={channels} psub={patterns} ssub={shard_channels} multi={queued} \
             watch={watches} qbuf={input} qbuf-free={input_free} argv-mem=0 multi-mem={queued_bytes} \
             rbs={tail_capacity} rbp={tail_peak} obl={tail} oll={pieces} omem={in_pieces} omem-shared={shared} \
             omem-unshared={kept} tot-mem={memory} events={events} cmd={command} user={user} redir={redirection} \
             resp={protocol} lib-name={lib_name} lib-ver={lib_version} io-thread={worker} tot-net-in={received} \
             tot-net-out={sent} tot-cmds={commands} read-events={reads} avg-pipeline-len-sum={commands} \
             avg-pipeline-len-cnt={pipelines}",
            address = peer.address,
            local_address = peer.local_address,
            descriptor = peer.descriptor,
            age = self.age(now),
            idle = seconds_since(UnixMillis(gauges.active_at.get() as i64), now),
            flags = self.flags(),
            db = gauges.db.get(),
            queued = gauges.queued.get() as i64 - 1,
            watches = gauges.watches.get(),
            input_free = gauges.input_capacity.get().saturating_sub(input),
            queued_bytes = gauges.queued_bytes.get(),
            tail_capacity = gauges.reply_capacity.get(),
            tail_peak = gauges.reply_tail.get(),
            pieces = gauges.reply_pieces.get(),
            shared = gauges.reply_shared.get().min(in_pieces),
            kept = gauges.reply_kept.get().min(in_pieces),
            memory = self.memory(),
            events = if unsent > 0 { "rw" } else { "r" },
            command = gauges.last_command.get().checked_sub(1).map_or("NULL", |id| TABLE.all[id].name),
            redirection = self.tracked.redirection(),
            protocol = gauges.protocol.get(),
            worker = self.home().0,
            received = gauges.received.get(),
            sent = gauges.sent.get(),
            commands = gauges.commands.get(),
            reads = gauges.reads.get(),
            pipelines = gauges.pipelines.get(),
        )
        .expect("a string takes any text");
    }
}
