//! Writing snapshots to disk.

use std::time::Duration;

use store::UnixMillis;

use crate::executor::Executor;

pub(crate) struct Saving;

impl Saving {
    pub fn new(_started: UnixMillis) -> Saving {
        Saving
    }

    #[inline(always)]
    pub fn refuses_writes(&self) -> bool {
        false
    }
}

impl Executor {
    #[inline]
    pub(crate) fn tend_saving(&mut self) -> Duration {
        Duration::MAX
    }
}
