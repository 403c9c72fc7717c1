//! Telling the log that memory is short, and why, without flooding it.

use std::sync::atomic::AtomicI64;
use std::sync::atomic::Ordering::Relaxed;

use config::{EvictionPolicy, Settings};
use store::UnixMillis;
use tracing::warn;

use super::Limits;

/// Each kind of trouble is logged when it begins, and this often while it lasts.
const QUIET_MILLIS: u64 = 60_000;

#[derive(Clone, Copy, Debug)]
pub(crate) enum Trouble {
    Evicting,
    Full,
    /// A write of this many bytes would not fit in an empty server.
    TooLarge(usize),
    ClientsFull,
}

#[derive(Default)]
pub(crate) struct Notices {
    last_logged: [AtomicI64; 4],
}

impl Notices {
    #[inline]
    pub fn report(&self, trouble: Trouble, now: UnixMillis, settings: &Settings, limits: &Limits) {
        let last = &self.last_logged[match trouble {
            Trouble::Evicting => 0,
            Trouble::Full => 1,
            Trouble::TooLarge(_) => 2,
            Trouble::ClientsFull => 3,
        }];
        let then = last.load(Relaxed);
        if now.0.abs_diff(then) >= QUIET_MILLIS && last.compare_exchange(then, now.0, Relaxed, Relaxed).is_ok() {
            log(trouble, settings, limits);
        }
    }
}

#[cold]
fn log(trouble: Trouble, settings: &Settings, limits: &Limits) {
    let limit = match settings.maxmemory {
        set if set == limits.data as u64 => format!("maxmemory ({set} bytes)"),
        0 => format!("the ceiling that this machine's memory allows ({} bytes; maxmemory is unset)", limits.data),
        _ => format!("the ceiling that this machine's memory allows ({} bytes; maxmemory is above it)", limits.data),
    };
    let policy = settings.maxmemory_policy.name();
    match trouble {
        Trouble::Evicting => warn!("Evicting keys by maxmemory-policy {policy}: the data has reached {limit}"),
        Trouble::Full if settings.maxmemory_policy == EvictionPolicy::NoEviction => {
            warn!("Refusing writes with OOM: the data has reached {limit}, and maxmemory-policy is {policy}");
        }
        Trouble::Full => warn!(
            "Refusing writes with OOM: the data has reached {limit}, and maxmemory-policy {policy} finds no key that it may evict"
        ),
        Trouble::TooLarge(bytes) => warn!("Refusing a write of {bytes} bytes with OOM: it is larger than {limit}"),
        Trouble::ClientsFull => warn!(
            "Pausing the clients that hold the most: together they have reached their limit of {} bytes (maxmemory-clients)",
            limits.clients
        ),
    }
}
