//! What other connections can learn of a script that is taking long, and how they stop it.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use resp::OwnedArgs;

use super::Kind;
use crate::error::{Error, Outcome};

#[derive(Clone)]
pub(crate) struct Running {
    pub kind: Kind,
    pub name: Vec<u8>,
    /// The words that called a function.
    pub call: OwnedArgs,
    pub began: Instant,
    pub(super) has_written: bool,
    pub(super) is_killed: bool,
}

#[derive(Default)]
pub(crate) struct Watchdog {
    /// Whether `running` holds a script, and whether that has run for `busy-reply-threshold`.
    is_watching: AtomicBool,
    is_busy: AtomicBool,
    /// The script that has outlasted a slice, if there is one.
    running: Mutex<Option<Running>>,
}

fn busy(kind: Kind) -> Error {
    Error::Said(match kind {
        Kind::Script => "BUSY Redis is busy running a script. You can only call SCRIPT KILL or SHUTDOWN NOSAVE.",
        Kind::Function => "BUSY Redis is busy running a script. You can only call FUNCTION KILL or SHUTDOWN NOSAVE.",
    })
}

impl Watchdog {
    #[inline(always)]
    pub fn is_watching(&self) -> bool {
        self.is_watching.load(Relaxed)
    }

    pub fn is_busy(&self) -> bool {
        self.is_busy.load(Relaxed)
    }

    #[inline]
    pub fn check_not_busy(&self) -> Outcome {
        let kind = self.is_busy().then(|| self.running.lock().as_ref().map(|running| running.kind));
        kind.flatten().map_or(Ok(()), |kind| Err(busy(kind)))
    }

    /// The function that is running. While a script of the other kind is, that is an error.
    pub fn function(&self) -> Outcome<Option<Running>> {
        match &*self.running.lock() {
            Some(Running { kind: Kind::Script, .. }) if self.is_busy() => Err(busy(Kind::Script)),
            running => Ok(running.clone().filter(|running| running.kind == Kind::Function)),
        }
    }

    pub fn kill(&self, kind: Kind) -> Outcome {
        let mut running = self.running.lock();
        let running = running.as_mut().ok_or(Error::Said("NOTBUSY No scripts in execution right now."))?;
        if running.has_written {
            return Err(Error::Said(
                "UNKILLABLE Sorry the script already executed write commands against the dataset. You can either wait \
                 the script termination or kill the server in a hard way using the SHUTDOWN NOSAVE command.",
            ));
        }
        if running.kind != kind {
            return Err(busy(running.kind));
        }
        running.is_killed = true;
        Ok(())
    }

    pub(super) fn watch(&self, running: Running) {
        *self.running.lock() = Some(running);
        self.is_watching.store(true, Relaxed);
    }

    /// Notes that the watched script is about to write, unless it has been killed. False means that it has.
    pub(super) fn allows_write(&self) -> bool {
        self.running.lock().as_mut().is_none_or(|running| {
            running.has_written = !running.is_killed;
            running.has_written
        })
    }

    /// Starts to answer `BUSY` if it is time to. A threshold of zero means never. False means that it has been killed.
    pub(super) fn allows_more(&self, threshold: Duration) -> bool {
        let Some(running) = &*self.running.lock() else { return true };
        let took = running.began.elapsed();
        if !threshold.is_zero() && took >= threshold && !self.is_busy.swap(true, Relaxed) {
            let command = if running.kind == Kind::Script { "SCRIPT" } else { "FUNCTION" };
            tracing::warn!(
                "Slow script detected: {} is still running after {} milliseconds. {command} KILL may stop it",
                resp::quote(&running.name),
                took.as_millis()
            );
        }
        !running.is_killed
    }

    pub(super) fn stop_watching(&self) {
        *self.running.lock() = None;
        self.is_busy.store(false, Relaxed);
        self.is_watching.store(false, Relaxed);
    }
}
