//! What is still free of the process bound.
//!
//! The accounts beside the data may each take much of what it leaves, so together they could pass the bound. Their limits
//! therefore shrink with the headroom. The kernel's count goes into that too, which catches what no account knows of.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicI64, AtomicUsize};

use store::UnixMillis;

use super::{Limits, PROGRAM_MEMORY};
use crate::engine::Engine;
use crate::executor::Executor;

/// One part in so many of the bound is left for page tables, files that are being written and the like.
const KERNEL_SHARE: usize = 64;
/// About what the kernel keeps for a connection whose buffers are empty.
pub(super) const EMPTY_SOCKET: usize = 4096;
/// The kernel is asked before the headroom could be gone at this many bytes in a millisecond, and at least this often.
const FASTEST_GROWTH: usize = 8 << 20;
const MAX_UNMEASURED_MILLIS: usize = 1000;
/// How often a worker may have the allocator give back what is free: when memory is short, and otherwise.
const URGENT_PURGE_MILLIS: u64 = 10;
const PURGE_MILLIS: u64 = 1000;

#[derive(Default)]
pub(crate) struct Headroom {
    /// Bytes in the sockets' buffers, when each was last looked at.
    pub sockets: AtomicUsize,
    /// Resident bytes that were in no account when the kernel was last asked.
    uncounted: AtomicUsize,
    measured_at: AtomicI64,
    /// How many times all workers have been asked to purge their allocators.
    purges: AtomicUsize,
}

impl Engine {
    #[inline]
    fn counted_memory(&self) -> usize {
        let journal = &self.journal;
        let logs = [&journal.file_memory, &journal.replica_memory, &journal.transfer_memory].map(|it| it.load(Relaxed));
        self.pool.resident()
            + self.accounts.clients.0.load(Relaxed).max(0) as usize
            + self.script_memory()
            + logs.iter().sum::<usize>().saturating_sub(journal.shared_memory.load(Relaxed))
    }

    /// What the kernel holds for the connections.
    pub(crate) fn socket_memory(&self) -> usize {
        self.accounts.headroom.sockets.load(Relaxed) + self.clients.count() * EMPTY_SOCKET
    }

    #[inline]
    pub(crate) fn headroom(&self) -> usize {
        let (bound, uncounted) = (self.machine.process_bound as usize, self.accounts.headroom.uncounted.load(Relaxed));
        bound.saturating_sub(bound / KERNEL_SHARE + self.counted_memory() + uncounted + self.socket_memory())
    }

    /// Has each worker give back its spare buffers and what its allocator keeps, after its round.
    pub(crate) fn purge_allocators(&self) {
        self.accounts.headroom.purges.fetch_add(1, Relaxed);
        self.host.wake_workers();
    }

    pub(crate) fn measured_headroom(&self) -> usize {
        self.measure_headroom();
        self.headroom()
    }

    fn measure_headroom(&self) {
        let uncounted = self.host.resident().saturating_sub(self.counted_memory());
        self.accounts.headroom.uncounted.store(uncounted, Relaxed);
    }
}

impl Executor {
    /// Each spare buffer would keep a whole page of the allocator's.
    pub(crate) fn purge_allocator(&mut self) {
        (self.input_spares, self.reply_spares) = Default::default();
        self.engine.host.purge();
    }

    /// Until the end of the round. What a primary has accepted must not fail for what this server's clients hold.
    pub(crate) fn ignore_headroom(&mut self) {
        if self.keys.limits.spare < self.keys.limits.full_spare {
            self.keys.limits = Limits::within(usize::MAX, &self.keys.settings, self.engine);
        }
    }

    /// Fits this worker's limits to the headroom, between rounds.
    #[inline]
    pub(crate) fn follow_headroom(&mut self, now: UnixMillis) {
        let (engine, limits) = (self.engine, &mut self.keys.limits);
        let (headroom, measured_at) = (engine.headroom(), &engine.accounts.headroom.measured_at);
        let (then, period) = (measured_at.load(Relaxed), (headroom / FASTEST_GROWTH).clamp(1, MAX_UNMEASURED_MILLIS));
        let is_due = now.0.abs_diff(then) >= period as u64;
        if is_due && measured_at.compare_exchange(then, now.0, Relaxed, Relaxed).is_ok() {
            engine.measure_headroom();
        }
        if limits.spare != Limits::squeezed(limits.full_spare, headroom) {
            *limits = Limits::new(&self.keys.settings, engine);
            self.keys.books.post.follow(&self.keys.settings);
        }
        // What another thread has freed, as a snapshot's does, stays until this one allocates again, which may be never.
        let waste = (engine.accounts.headroom.uncounted.load(Relaxed) as u64).saturating_sub(PROGRAM_MEMORY);
        let (pause, tolerated) = if limits.spare <= limits.full_spare / 2 {
            (URGENT_PURGE_MILLIS, 0)
        } else {
            (PURGE_MILLIS, limits.asked_data / 64)
        };
        let purges = engine.accounts.headroom.purges.load(Relaxed);
        if purges != self.watch.purges || waste > tolerated as u64 && now.0.abs_diff(self.watch.purged_at.0) >= pause {
            (self.watch.purged_at, self.watch.purges) = (now, purges);
            self.purge_allocator();
            engine.measure_headroom();
        }
        self.pace_sockets();
    }
}

/// A worker's own part in this.
pub(crate) struct Watch {
    purged_at: UnixMillis,
    purges: usize,
    /// A socket is looked at whenever so many bytes have gone through it.
    pub socket_stride: usize,
}

impl Default for Watch {
    fn default() -> Watch {
        Watch { purged_at: UnixMillis::default(), purges: 0, socket_stride: usize::MAX }
    }
}
