//! A connection's life as its worker sees it, and the limits on what it may hold.

use std::mem;
use std::sync::atomic::Ordering::Relaxed;

use store::UnixMillis;

use super::waits::Hold;
use super::{Client, Connection, Pause, Peer, Session, Status};
use crate::acl::Identity;
use crate::context::Context;
use crate::diagnostics::Caller;
use crate::error::{Error, Outcome};
use crate::executor::Executor;
use crate::memory::{Limits, Trouble};
use crate::stats::Counter;

/// What any connection takes, however idle.
pub(crate) const BASE_MEMORY: usize = size_of::<Connection>() + size_of::<Client>();
/// A connection that holds no more than this is never paused for the clients' account.
const MODEST: usize = 16 * 1024;
/// Positions in a command are 32 bits, so whatever `client-query-buffer-limit` says, input stops here.
const MAX_INPUT: usize = 3 << 30;
/// The least that `client-query-buffer-limit` can be.
const MIN_INPUT_LIMIT: usize = 1 << 20;
/// How far reading runs ahead of execution for a connection that is taking its replies.
const READ_AHEAD: usize = 256 * 1024;
/// How long a connection may sit at `client-query-buffer-limit` without taking a reply.
const DEADLOCK_MILLIS: i64 = 5000;
/// How long pausing gets to bring the clients' account under its limit before the largest are closed.
const PATIENCE_MILLIS: i64 = 200;
/// A round's commands may add this much to a full account, so that one large client does not make small ones fail.
const ALWAYS_PROMISED: usize = 64 * 1024;
/// A worker keeps this many emptied buffers for reuse.
const SPARE_BUFFERS: usize = 128;

#[derive(Default)]
pub(crate) struct Tenancy {
    /// Since when its unsent replies have been over the soft limit.
    pub(super) over_soft_limit: Option<UnixMillis>,
    /// Its socket has taken something since it was last reviewed.
    has_sent: bool,
    /// Large values that only its replies keep, when it was last patrolled.
    kept: usize,
    pub(super) hold: Option<Hold>,
}

/// Empty buffers. The last one used is the next, so it is still in the processor's cache.
#[derive(Default)]
pub(crate) struct Spares {
    buffers: Vec<Vec<u8>>,
    bytes: usize,
}

impl Spares {
    #[inline]
    pub fn take(&mut self) -> Vec<u8> {
        self.buffers.pop().inspect(|buffer| self.bytes -= buffer.capacity()).unwrap_or_default()
    }

    #[inline]
    pub fn put(&mut self, buffer: Vec<u8>, limits: &Limits) {
        if self.buffers.len() < SPARE_BUFFERS && self.bytes + buffer.capacity() <= limits.spare_buffers {
            self.bytes += buffer.capacity();
            self.buffers.push(buffer);
        }
    }
}

fn over_the_limit(memory: usize, limit: usize) -> String {
    format!("it holds {memory} bytes, and clients are over their limit of {limit} (maxmemory-clients)")
}

impl Context<'_> {
    /// Comes before a command makes its connection hold more, which is booked only after its turn.
    pub fn reserve_client_memory(&mut self, bytes: usize) -> Outcome {
        let (limits, promised) = (&self.keys.limits, self.keys.promised + bytes);
        let limit = if self.session.client.no_evict.load(Relaxed) { limits.spare } else { limits.clients };
        if promised > ALWAYS_PROMISED && self.engine.client_memory() + promised > limit {
            return Err(Error::Said("OOM command not allowed, as it would take clients past 'maxmemory-clients'."));
        }
        self.keys.promised = promised;
        Ok(())
    }
}

impl Executor {
    pub fn connect(&mut self, peer: Peer) -> Connection {
        self.keys.refresh();
        self.count(Counter::Connections, 1);
        let client = self.engine.clients.register(peer, self.keys.now);
        client.gauges.active_at.set(self.keys.now.0 as usize);
        let session = Session { identity: Identity::on_connecting(&self.keys, &client), ..Session::new(client) };
        let mut connection = Connection::new(session);
        connection.session.publish(&connection.reply);
        self.review(&mut connection);
        connection
    }

    pub fn disconnect(&mut self, mut connection: Connection) {
        self.abandon_wait(&mut connection);
        connection.session.stop_listening(self.engine);
        connection.session.client.inbox.close(self.engine);
        if connection.session.has_removed {
            self.engine.diagnostics.culprits.lock().note_departure(Caller::of(&connection.session.client));
        }
        self.engine.clients.unregister(&connection.session.client);
        self.client_memory -= connection.booked as i64;
        self.book_socket(&mut connection, 0);
        connection.session.replica.inspect(|replica| self.engine.dismiss_replica(replica));
        if let Some(watches) = connection.session.watches {
            self.keys.unwatch(*watches);
        }
        self.chores.stir(self.keys.now);
    }

    /// Takes bytes that have arrived.
    #[inline]
    pub fn receive(&mut self, connection: &mut Connection, bytes: &[u8]) {
        self.count(Counter::Reads, 1);
        self.count(Counter::InputBytes, bytes.len() as u64);
        let gauges = &connection.session.client.gauges;
        gauges.received.set(gauges.received.get() + bytes.len());
        gauges.reads.set(gauges.reads.get() + 1);
        gauges.pipelines.set(gauges.pipelines.get() + usize::from(connection.input.len() == 0));
        gauges.active_at.set(gauges.active_at.get().max(self.keys.now.0 as usize));
        if matches!(connection.status, Status::Closing | Status::Closed) {
            return;
        }
        if connection.input.memory() == 0 && !connection.is_guest() {
            connection.input.replace_buffer(self.input_spares.take());
        }
        connection.input.push(bytes);
        // A backlog is not counted here: reading pauses for it instead.
        let queued = connection.session.transaction.as_ref().map_or(0, |transaction| transaction.bytes);
        let held = connection.input.front_len() + connection.input.large_len() + queued;
        if held > MODEST {
            self.check_input(connection, held);
        }
        if connection.status == Status::Idle {
            connection.status = Status::Runnable;
        }
    }

    /// Many connections can be read, and many times, before each has a turn and can be paused.
    #[inline(never)]
    fn check_input(&mut self, connection: &mut Connection, held: usize) {
        if held > MIN_INPUT_LIMIT {
            self.keys.refresh_settings();
            if held > self.input_limit(connection) {
                return self.expel_for_input(connection);
            }
        }
        let memory = self.book(connection) + connection.input.large_len();
        if self.client_memory > self.keys.limits.spare_buffers as i64 {
            self.publish_client_memory();
        }
        let (total, limit) = (self.held_by_clients(), self.keys.limits.dire());
        let is_exempt = connection.session.client.no_evict.load(Relaxed);
        if total > limit && memory > limit / self.engine.clients.count().max(1) && !is_exempt {
            self.expel(connection, Counter::EvictedClients, &over_the_limit(memory, self.keys.limits.clients));
        }
    }

    /// The most connections that [`Self::run`] should be given at once.
    #[inline]
    pub fn round_size(&self) -> usize {
        self.keys.limits.round
    }

    /// Notes that the socket has taken `count` bytes of the connection's replies.
    #[inline]
    pub fn sent(&mut self, connection: &mut Connection, count: usize) {
        self.count(Counter::Writes, 1);
        self.count(Counter::OutputBytes, count as u64);
        let gauges = &connection.session.client.gauges;
        gauges.sent.set(gauges.sent.get() + count);
        gauges.active_at.set(self.keys.now.0 as usize);
        connection.reply.consume(count);
        connection.tenancy.has_sent = count > 0;
    }

    /// Brings a connection's status and account up to date, after its turn and the sending that follows.
    #[inline]
    pub fn review(&mut self, connection: &mut Connection) {
        self.time_backlog(connection);
        self.review_socket(connection);
        let Connection { input, reply, tenancy, .. } = connection;
        if input.len() == 0 && input.memory() > 0 {
            self.input_spares.put(input.replace_buffer(Vec::new()), &self.keys.limits);
        }
        if reply.is_empty() && reply.memory() > 0 {
            self.reply_spares.put(reply.replace_buffer(Vec::new()), &self.keys.limits);
            *tenancy = Tenancy::default();
        }
        if connection.is_guest() {
            connection.input.tighten();
        }
        let memory = self.book(connection);
        let Connection { input, reply, session, tenancy, .. } = connection;
        let gauges = &session.client.gauges;
        gauges.set_reply(reply);
        gauges.draining.set(if mem::take(&mut tenancy.has_sent) { reply.len() } else { 0 });
        gauges.has_job.set(session.job.is_some().into());
        gauges.is_paused.set((connection.status == Status::Parked && self.keys.pause != Pause::Nothing).into());
        gauges.input_bytes.set(input.len() + input.large_len());
        gauges.input_capacity.set(input.memory() + input.large_len());
        let queued_large = session.transaction.as_ref().map_or(0, |transaction| transaction.large_bytes);
        let kept = tenancy.kept + session.job.as_ref().map_or(0, |job| job.kept());
        gauges.memory.set(memory + kept + input.large_len() + queued_large);

        // A stream of messages would keep its replies from ever running out.
        if connection.status == Status::Closing && !reply.is_empty() {
            session.stop_listening(self.engine);
            session.client.is_closing.store(true, Relaxed);
        }
        let is_cut_off = session.client.killed.load(Relaxed) || connection.status == Status::Closed;
        if is_cut_off || connection.status == Status::Closing && reply.is_empty() {
            connection.status = Status::Closed;
        }
        if session.is_pinned && connection.status == Status::Closed {
            session.client.killed.store(true, Relaxed);
            connection.status = Status::Runnable;
        }
        if is_cut_off {
            self.empty_socket(connection);
        }
    }

    #[inline]
    pub(super) fn book(&mut self, connection: &mut Connection) -> usize {
        let Connection { input, reply, session, transport_memory, .. } = connection;
        let buffers = input.memory() + input.argument_memory() + reply.memory();
        let memory = BASE_MEMORY + buffers + session.memory() + *transport_memory;
        self.client_memory += memory as i64 - connection.booked as i64;
        connection.booked = memory;
        memory
    }

    /// A connection that has not authenticated gets no spare buffer, which may be large.
    #[inline]
    pub(crate) fn lend_reply_buffer(&mut self, connection: &mut Connection) {
        if connection.reply.memory() == 0 && !connection.is_guest() {
            connection.reply.replace_buffer(self.reply_spares.take());
        }
    }

    pub(crate) fn expel(&mut self, connection: &mut Connection, counter: Counter, why: &str) {
        if connection.status != Status::Closed {
            connection.status = Status::Closed;
            self.log_closing(&connection.session.client, counter, why);
        }
    }

    fn log_closing(&mut self, client: &Client, counter: Counter, why: &str) {
        self.count(counter, 1);
        self.engine.tell_of_closing(client, why);
    }

    /// The clients' account, with this worker's unpublished changes.
    #[inline]
    pub(super) fn held_by_clients(&self) -> usize {
        (self.engine.client_memory() as i64 + self.client_memory).max(0) as usize
    }

    #[inline]
    pub(super) fn clients_are_full(&self) -> bool {
        self.held_by_clients() > self.keys.limits.clients
    }

    fn input_limit(&self, connection: &Connection) -> usize {
        let limit = (self.keys.settings.client_query_buffer_limit as usize).min(MAX_INPUT);
        if connection.is_guest() { resp::Limits::GUEST_MAX_COMMAND } else { limit }
    }

    fn expel_for_input(&mut self, connection: &mut Connection) {
        let limit = self.input_limit(connection);
        let why = format!("it has sent over {limit} bytes that cannot run yet (client-query-buffer-limit)");
        self.expel(connection, Counter::QueryLimitDisconnections, &why);
    }

    /// Whether more should be read from the socket. A client that `is_not_reading` its replies is probably still
    /// writing a pipeline, and would wait for ever unless all of that is taken.
    #[inline]
    pub fn may_read(&self, connection: &Connection, is_not_reading: bool) -> bool {
        if let Some(limit) = connection.read_limit() {
            return limit > 0;
        }
        let memory = connection.session.client.gauges.memory.get();
        if memory <= MODEST {
            return true;
        }
        let is_exempt = connection.session.client.no_evict.load(Relaxed) && memory < self.keys.limits.spare;
        // Only by reading on can a worker learn that a blocked client has gone.
        let most = if is_not_reading || connection.status == Status::Blocked {
            self.input_limit(connection)
        } else {
            READ_AHEAD
        };
        (is_exempt || !self.clients_are_full()) && connection.input.backlog_len() < most
    }

    /// Whether idle connections need [`Self::patrol`], as those with unsent replies always do.
    pub fn has_idle_timeout(&self) -> bool {
        self.keys.settings.timeout > 0
    }

    /// Applies the limits that run out with time.
    pub fn patrol(&mut self, connection: &mut Connection) {
        connection.tenancy.kept = connection.reply.kept_memory();
        let gauges = &connection.session.client.gauges;
        gauges.reply_shared.set(connection.reply.shared_len());
        gauges.reply_kept.set(connection.tenancy.kept);
        connection.input.trim();
        self.time_hold(connection);
        self.check_output(connection);
        self.patrol_socket(connection);
        let timeout = i64::from(self.keys.settings.timeout) * 1000;
        let is_waiting = connection.status == Status::Parked || connection.wants_turn();
        let idle = if is_waiting { 0 } else { self.keys.now.since(connection.active_at()) };
        let session = &connection.session;
        let is_listening = connection.status == Status::Blocked
            || session.is_monitor
            || session.replica.is_some()
            || !session.subscriptions.is_empty();
        let unrun = if connection.is_guest() { connection.input.len() } else { connection.input.backlog_len() };
        if timeout > 0 && idle > timeout && !is_listening {
            connection.status = Status::Closed;
        } else if idle > DEADLOCK_MILLIS && unrun >= self.input_limit(connection) {
            self.expel_for_input(connection);
        }
    }

    /// Closes the largest clients if pausing has not brought their account under its limit. Returns whether it is over.
    pub(crate) fn police_clients(&mut self) -> bool {
        self.keys.promised = 0;
        self.follow_headroom(self.keys.now);
        let (since, now) = (&self.engine.clients.full_since, self.keys.now);
        if !self.clients_are_full() {
            if since.load(Relaxed) != 0 {
                since.store(0, Relaxed);
            }
            return false;
        }
        self.engine.accounts.notices.report(Trouble::ClientsFull, now, &self.keys.settings, &self.keys.limits);
        let is_shedding = self.keys.shed_readers();
        let (then, limit) = (since.load(Relaxed), self.keys.limits.clients);
        let is_dire = self.engine.client_memory() > self.keys.limits.dire();
        let is_time = then != 0 && (is_dire && now.0 > then || now.0.abs_diff(then) as i64 >= PATIENCE_MILLIS);
        let is_first_to_see = (then == 0 || is_time) && since.compare_exchange(then, now.0, Relaxed, Relaxed).is_ok();
        if is_time && is_first_to_see {
            let mut sizes: Vec<_> =
                self.engine.clients.all().into_iter().map(|client| (client.memory(), client)).collect();
            sizes.sort_by_key(|(memory, _)| usize::MAX - memory);
            // Clients that are being closed already are not listed, and their memory is as good as free.
            // So is the tracking table, as long as it shrinks.
            let (listed, table) =
                (sizes.iter().map(|(memory, _)| memory).sum::<usize>(), self.engine.tracking.table_bytes());
            let mut held = self.engine.client_memory().min(listed + table);
            held = held.saturating_sub(if is_shedding { table } else { 0 });
            for (memory, client) in sizes.iter().filter(|(_, client)| !client.no_evict.load(Relaxed)) {
                if held <= limit {
                    break;
                }
                held = held.saturating_sub(*memory);
                self.log_closing(client, Counter::EvictedClients, &over_the_limit(*memory, limit));
                self.engine.kill(client);
            }
        }
        true
    }
}
