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

impl History {
    pub fn latest(&self) -> Spike {
        *self.spikes.back().expect("a history starts with a spike")
    }

    /// The shortest and the longest of the spikes that are kept.
    pub fn range(&self) -> (u64, u64) {
        self.spikes.iter().fold((u64::MAX, 0), |(low, high), spike| (low.min(spike.millis), high.max(spike.millis)))
    }
}

#[derive(Default)]
pub(crate) struct LatencyLog {
    pub events: BTreeMap<&'static str, History>,
}

impl LatencyLog {
    pub fn of(&self, event: &[u8]) -> Option<&History> {
        self.events.get(str::from_utf8(event).ok()?)
    }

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
