//! Waiting for what a server does in its own time.

use std::thread;
use std::time::{Duration, Instant};

/// Turns a hung server into a failed test. No healthy wait comes near it.
pub const PATIENCE: Duration = Duration::from_secs(60);
const POLL: Duration = Duration::from_millis(5);

/// Calls `attempt` until it gives something or `patience` runs out.
pub(super) fn poll<T>(patience: Duration, mut attempt: impl FnMut() -> Option<T>) -> Option<T> {
    let deadline = Instant::now() + patience;
    loop {
        let outcome = attempt();
        if outcome.is_some() || Instant::now() > deadline {
            return outcome;
        }
        thread::sleep(POLL);
    }
}

#[track_caller]
pub fn wait_until(what: &str, mut holds: impl FnMut() -> bool) {
    assert!(poll(PATIENCE, || holds().then_some(())).is_some(), "gave up waiting until {what}");
}

#[track_caller]
pub fn wait_for_fall(what: &str, most: u64, mut measure: impl FnMut() -> u64) {
    let fell = poll(PATIENCE, || (measure() <= most).then_some(())).is_some();
    assert!(fell, "{what} stays at {}, above {most}", measure());
}
