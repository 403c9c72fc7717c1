//! Huge pages, where they cost no memory.
//!
//! With small pages, nearly every lookup in a large keyspace also misses the processor's cache of address
//! translations, twice. Faulting memory in as huge pages would make unused bytes resident, so instead a frame is
//! collapsed into one once all of it is in use, and goes back to small pages when any of it is given up.

use std::collections::{BTreeSet, HashMap};
use std::ffi::c_void;
use std::sync::LazyLock;

use parking_lot::Mutex;
use rustix::mm::{self, Advice};

use super::extent::Extent;

pub(super) const FRAME: usize = 2 << 20;
/// Linux 6.1 and later.
const MADV_COLLAPSE: i32 = 25;

/// The kernel would collapse pages on request even where the administrator has turned huge pages off.
static ALLOWED: LazyLock<bool> = LazyLock::new(|| {
    let setting = std::fs::read_to_string("/sys/kernel/mm/transparent_hugepage/enabled");
    rustix::param::page_size() == 4096 && setting.is_ok_and(|setting| !setting.contains("[never]"))
});

#[derive(Default)]
pub(super) struct Frames {
    /// By a frame's address, the bytes of its extents that are wholly resident.
    filled: HashMap<usize, usize>,
    /// The full frames that have not been promoted.
    waiting: BTreeSet<usize>,
}

fn frame_of(extent: &Extent) -> Option<usize> {
    (extent.capacity < FRAME && *ALLOWED).then(|| extent.start.addr().get() & !(FRAME - 1))
}

/// A refusal, as from a kernel that has no huge page to spare, leaves the frame as it was.
fn advise(frame: usize, advice: Advice) {
    // SAFETY: The frame is mapped, and advice on huge pages leaves its contents alone.
    let _ = unsafe { mm::madvise(frame as *mut c_void, FRAME, advice) };
}

impl Frames {
    /// Notes that an extent has become wholly resident.
    pub fn fill(&mut self, extent: &Extent) {
        let Some(frame) = frame_of(extent) else { return };
        let filled = self.filled.entry(frame).or_default();
        *filled += extent.capacity;
        if *filled == FRAME {
            self.waiting.insert(frame);
        }
    }

    /// Notes that a wholly resident extent is about to lose pages, which the kernel must not then fill in again.
    pub fn thin(&mut self, extent: &Extent) {
        let Some((frame, filled)) = frame_of(extent).and_then(|frame| Some((frame, self.filled.get_mut(&frame)?)))
        else {
            return;
        };
        if *filled == FRAME && !self.waiting.remove(&frame) {
            advise(frame, Advice::LinuxNoHugepage);
        }
        *filled -= extent.capacity;
    }
}

pub(super) fn promote(frames: &Mutex<Frames>) -> bool {
    let Some(frame) = frames.lock().waiting.pop_first().inspect(|&frame| advise(frame, Advice::LinuxHugepage)) else {
        return false;
    };
    // If the frame has been thinned since the lock was released, its new advice makes the kernel refuse.
    // SAFETY: As in `advise`.
    unsafe { libc::madvise(frame as *mut c_void, FRAME, MADV_COLLAPSE) };
    true
}
