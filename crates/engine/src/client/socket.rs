//! What the kernel holds in a connection's buffers. A cgroup is charged for that, and cannot reclaim it.

use std::mem;
use std::sync::atomic::Ordering::Relaxed;

use super::{Connection, Status};
use crate::executor::Executor;
use crate::stats::Counter;

/// What can gather unseen in all sockets is one part in so many of their limit.
const UNSEEN_SHARE: usize = 4;
const MIN_STRIDE: usize = 2048;

#[derive(Default)]
pub(super) struct Buffers {
    /// Bytes in the sockets' account.
    held: usize,
    /// How many bytes had been received and sent when that was measured.
    traffic: usize,
}

impl Connection {
    /// Whether it needs [`Executor::patrol`] until the kernel has let go of its bytes.
    #[inline]
    pub fn has_bytes_in_kernel(&self) -> bool {
        self.buffers.held > 0
    }

    #[inline]
    fn traffic(&self) -> usize {
        let gauges = &self.session.client.gauges;
        gauges.received.get() + gauges.sent.get()
    }
}

impl Executor {
    /// Without a bound of the process's own, the kernel's limit on all sockets is enough.
    #[inline]
    pub(crate) fn pace_sockets(&mut self) {
        if self.engine.machine.is_confined() {
            let share = self.keys.limits.spare / UNSEEN_SHARE / self.engine.clients.count().max(1);
            self.watch.socket_stride = share.max(MIN_STRIDE);
        }
    }

    /// Follows a turn. Bytes that have only just been sent are probably on their way, so the limit is higher.
    #[inline]
    pub(super) fn review_socket(&mut self, connection: &mut Connection) {
        if connection.traffic() - connection.buffers.traffic >= self.watch.socket_stride {
            self.weigh_socket(connection, self.keys.limits.dire());
        }
    }

    pub(super) fn patrol_socket(&mut self, connection: &mut Connection) {
        if self.engine.machine.is_confined() {
            self.weigh_socket(connection, self.keys.limits.spare);
        }
    }

    /// Closes a connection that holds more than an even share of an account that is past `limit`.
    #[inline(never)]
    fn weigh_socket(&mut self, connection: &mut Connection, limit: usize) {
        let (engine, client) = (self.engine, &connection.session.client);
        let (held, may_close) = (engine.host.socket_memory(&client.peer), !client.no_evict.load(Relaxed));
        let total = self.book_socket(connection, held);
        if total > limit && held > limit / engine.clients.count().max(1) && may_close {
            let why = format!("its socket holds {held} bytes, and sockets are over their limit of {limit}");
            self.expel(connection, Counter::EvictedClients, &why);
        }
        if connection.status == Status::Closed {
            self.empty_socket(connection);
        }
    }

    /// For a connection that is closed against its will. The kernel would keep trying to send for minutes.
    pub(super) fn empty_socket(&mut self, connection: &mut Connection) {
        if connection.has_bytes_in_kernel() {
            self.engine.host.abort_on_close(&connection.session.client.peer);
            self.book_socket(connection, 0);
        }
    }

    /// Returns the account's new total.
    pub(super) fn book_socket(&mut self, connection: &mut Connection, held: usize) -> usize {
        connection.buffers.traffic = connection.traffic();
        let growth = held.wrapping_sub(mem::replace(&mut connection.buffers.held, held));
        self.engine.accounts.headroom.sockets.fetch_add(growth, Relaxed).wrapping_add(growth)
    }
}
