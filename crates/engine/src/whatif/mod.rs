//! What the traffic would get in other caches. [`store::shadow`] has the method; here workers feed its tape, and
//! those who ask share its replays.

mod inquiry;
mod sampler;
mod stocktaking;
#[cfg(test)]
mod tests;

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, OnceLock, Weak};

use parking_lot::Mutex;
use store::shadow::Tape;
use store::{Tally, UnixMillis};

use self::inquiry::Inquiry;
pub(crate) use self::inquiry::{Answer, Asking, SIZES};
pub(crate) use self::sampler::Sampler;

/// The tape has one part in 128 of the limit on the data, within these bounds. With less than the lower, the smallest
/// shadows are often several points out.
const AMPLE: usize = 512 << 10;
const MOST: usize = 768 << 10;
/// But it never has over one part in 32, down to this.
const LEAST: usize = 128 << 10;

#[repr(align(128))]
pub(crate) struct WhatIf {
    recording: Mutex<Recording>,
    /// It lasts while somebody waits for it, and there is never a second.
    inquiry: Mutex<Weak<Mutex<Inquiry>>>,
    tally: OnceLock<Box<Tally>>,
    tape_memory: AtomicUsize,
    inquiry_memory: AtomicUsize,
}

struct Recording {
    tape: Tape,
    /// Ever, by which an answer tells how stale it is.
    lookups: u64,
    restarts: u64,
    answer: Option<Arc<Answer>>,
}

impl WhatIf {
    pub fn new(now: UnixMillis) -> WhatIf {
        let recording = Recording { tape: Tape::new(now, LEAST), lookups: 0, restarts: 0, answer: None };
        let (inquiry, tally, tape_memory, inquiry_memory) = Default::default();
        WhatIf { recording: Mutex::new(recording), inquiry, tally, tape_memory, inquiry_memory }
    }

    /// Of the tape, and of the shadow while one is at work.
    pub fn memory(&self) -> usize {
        self.tape_memory.load(Relaxed) + self.inquiry_memory.load(Relaxed)
    }
}

fn tape_bytes(limit: i64) -> usize {
    (limit as usize / 128).clamp(AMPLE, MOST).min(limit as usize / 32).max(LEAST)
}
