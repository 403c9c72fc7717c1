//! The latency monitor: events that took at least `latency-monitor-threshold`.

use std::collections::{BTreeMap, VecDeque};

/// As in Redis.
const MAX_SPIKES: usize = 160;

#[derive(Clone, Copy)]
pub(crate) struct Spike {
    pub second: i64,
    pub millis: u64,
}

#[derive(Default)]
pub(crate) struct History {
    /// Oldest first, and the worst of each second.
    pub spikes: VecDeque<Spike>,
    pub worst_millis: u64,
}

#[derive(Default)]
pub(crate) struct LatencyLog {
    pub events: BTreeMap<&'static str, History>,
}

impl LatencyLog {
    pub fn push(&mut self, event: &'static str, spike: Spike) {
        let history = self.events.entry(event).or_default();
        history.worst_millis = history.worst_millis.max(spike.millis);
        match history.spikes.back_mut() {
            Some(last) if last.second == spike.second => last.millis = last.millis.max(spike.millis),
            _ => history.spikes.push_back(spike),
        }
        if history.spikes.len() > MAX_SPIKES {
            history.spikes.pop_front();
        }
    }
}
