//! The flight recorder: each spell of trouble, with the accounts' peaks and the traffic behind it.

use std::collections::{HashMap, VecDeque};
use std::hash::Hash;
use std::ops::AddAssign;
use std::sync::Arc;

use config::EvictionPolicy;
use insight::{ByPattern, Learner, Reservoir};
use store::UnixMillis;

use super::{Budget, Caller, Cost, Observation, Point};
use crate::stats::{Counter, Counters};

/// A spell is over once its trouble has stayed away this long.
const QUIET_MILLIS: i64 = 5000;
/// The traffic behind a spell includes between one and two of these before it.
const LEAD_MILLIS: i64 = 1000;
/// Spells that are kept of each kind, so that one kind cannot push out another.
const KEPT: usize = 16;
/// Clients, commands and patterns that are named for each.
const NAMED: usize = 8;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Kind {
    Eviction,
    RefusedWrites,
    PausedClients,
    ClosedClients,
    Stall,
}

impl Kind {
    const ALL: [Kind; 5] = [Kind::Eviction, Kind::RefusedWrites, Kind::PausedClients, Kind::ClosedClients, Kind::Stall];

    pub fn name(self) -> &'static str {
        ["eviction", "refused-writes", "paused-clients", "closed-clients", "stall"][self as usize]
    }

    /// How much something is to blame for this kind of trouble.
    pub fn blame(self, cost: &Cost) -> f64 {
        match self {
            Kind::Eviction | Kind::RefusedWrites => cost.request_bytes + cost.evictions,
            // Only those that were paused or closed are known to have held anything, and they come first.
            Kind::PausedClients | Kind::ClosedClients => cost.reply_bytes + cost.request_bytes + 1e6 * cost.held_bytes,
            Kind::Stall => cost.micros,
        }
        .into()
    }
}

/// Time for which commands that had arrived were waiting for their turn.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Queueing {
    pub total_millis: u64,
    pub longest_millis: u64,
}

impl AddAssign for Queueing {
    fn add_assign(&mut self, other: Queueing) {
        self.total_millis += other.total_millis;
        self.longest_millis = self.longest_millis.max(other.longest_millis);
    }
}

/// What one worker has seen since it last reported.
#[derive(Clone, Copy, Default)]
pub(crate) struct Vitals {
    pub peaks: Point,
    /// Apart from that for which a client's own reading is to blame, which is next.
    pub queueing: Queueing,
    pub own_queueing: Queueing,
    pub stalls: u64,
    pub longest_stall_millis: u64,
    /// Connections that have begun a pause, and whether any is still in one.
    pub paused: u64,
    pub is_pausing: bool,
}

/// Who and what had the most part in a spell, the greatest first.
#[derive(Clone, Default)]
pub(crate) struct Blame {
    pub clients: Vec<(Arc<Caller>, Cost)>,
    pub commands: Vec<(&'static str, Cost)>,
    /// Their request bytes are only those of writes.
    pub patterns: Vec<(Box<[u8]>, Cost)>,
    pub is_estimate: bool,
}

#[derive(Clone)]
pub(crate) struct Incident {
    pub id: u64,
    pub kind: Kind,
    pub began: UnixMillis,
    /// When its trouble was last seen.
    pub latest: UnixMillis,
    pub count: u64,
    pub longest_stall_millis: u64,
    pub queueing: Queueing,
    pub policy: EvictionPolicy,
    pub peaks: Point,
    /// Present while it lasts.
    sample: Option<Sample>,
    blame: Blame,
}

type Sample = Reservoir<Observation>;

fn sample_memory(sample: &Sample) -> usize {
    sample.memory() + sample.iter().map(|(observation, _)| observation.memory()).sum::<usize>()
}

fn leading<K: Hash + Eq, V>(kind: Kind, all: impl Iterator<Item = (K, V, Cost)>) -> Vec<(V, Cost)> {
    let mut sums = HashMap::new();
    for (key, value, cost) in all {
        let sum = sums.remove(&key).map_or(cost, |(_, mut sum): (V, Cost)| {
            sum += cost;
            sum
        });
        sums.insert(key, (value, sum));
    }
    let mut ranked: Vec<_> = sums.into_values().collect();
    ranked.sort_unstable_by(|a, b| kind.blame(&b.1).total_cmp(&kind.blame(&a.1)));
    ranked.truncate(NAMED);
    ranked
}

impl Incident {
    pub fn is_over(&self) -> bool {
        self.sample.is_none()
    }

    /// For one that lasts, this takes some hundreds of microseconds.
    pub fn blame(&self) -> Blame {
        let Some(sample) = &self.sample else { return self.blame.clone() };
        let seen =
            || sample.iter().map(|(observation, weight)| (observation, observation.cost.times(weight as f32), weight));
        let called = || seen().filter_map(|(it, cost, _)| Some((it.caller.as_ref()?, it.command, cost)));
        let keyed = || {
            seen().filter_map(|(it, cost, weight)| Some((it.key.as_ref()?, it.written_bytes() * weight as f32, cost)))
        };
        let (mut learner, mut by_pattern) = (Learner::default(), ByPattern::default());
        keyed().for_each(|(key, _, cost)| learner.add(&key.bytes, cost.importance()));
        let patterns = learner.finish();
        keyed().for_each(|(key, request_bytes, cost)| {
            by_pattern.add(&patterns, &key.bytes, Cost { request_bytes, ..cost })
        });
        Blame {
            clients: leading(self.kind, called().map(|(caller, _, cost)| (caller.id, caller.clone(), cost))),
            commands: leading(self.kind, called().filter_map(|(_, it, cost)| Some((it?.id, it?.name, cost)))),
            patterns: by_pattern.ranked(NAMED, |cost| self.kind.blame(cost)),
            is_estimate: !sample.is_whole() || seen().any(|(observation, ..)| observation.is_drawn),
        }
    }

    fn offer(&mut self, observation: &Observation, weight: f64) {
        if let Some(sample) = &mut self.sample {
            sample.offer(weight, observation.cost.importance(), || observation.clone());
        }
    }

    fn memory(&self) -> usize {
        let Blame { clients, commands, patterns, .. } = &self.blame;
        size_of::<Incident>()
            + self.sample.as_ref().map_or(0, sample_memory)
            + clients.len() * size_of::<(Caller, Cost)>()
            + size_of_val(&commands[..])
            + size_of_val(&patterns[..])
    }
}

pub(crate) struct Incidents {
    /// By kind, the newest first. Only that one may still last.
    kept: [VecDeque<Incident>; Kind::ALL.len()],
    /// The traffic of the last second or two: the earlier sample, and the one that was begun at `lead_began`.
    lead: [Option<Sample>; 2],
    lead_began: UnixMillis,
    /// The counters as of the last review.
    counted: Counters,
    pub total: u64,
    pub queueing: Queueing,
}

impl Incidents {
    pub fn new(now: UnixMillis) -> Incidents {
        let (kept, lead, counted, total, queueing) = Default::default();
        Incidents { kept, lead, lead_began: now, counted, total, queueing }
    }

    /// The newest first.
    pub fn all(&self) -> Vec<Incident> {
        let mut all: Vec<_> = self.kept.iter().flatten().cloned().collect();
        all.sort_unstable_by_key(|incident| std::cmp::Reverse(incident.id));
        all
    }

    fn lasting(&mut self) -> impl Iterator<Item = &mut Incident> {
        self.kept.iter_mut().filter_map(VecDeque::front_mut).filter(|incident| !incident.is_over())
    }

    pub(super) fn add(&mut self, observation: &Observation, now: UnixMillis, budget: Budget) {
        // The call that causes a stall is observed after it, so it must not be what ends the spell.
        self.lasting().filter(|it| now.since(it.latest) < QUIET_MILLIS).for_each(|it| it.offer(observation, 1.0));
        let age = now.0.abs_diff(self.lead_began.0) as i64;
        if age >= LEAD_MILLIS {
            (self.lead, self.lead_began) = ([self.lead[1].take().filter(|_| age < 2 * LEAD_MILLIS), None], now);
        }
        let lead = self.lead[1].get_or_insert_with(|| Reservoir::new(budget.sample / 8));
        lead.offer(1.0, observation.cost.importance(), || observation.clone());
    }

    /// Takes a worker's report, with the server's counters.
    pub(super) fn review(&mut self, vitals: &Vitals, counters: Counters, policy: EvictionPolicy, budget: Budget) {
        let (now, before) = (vitals.peaks.at, std::mem::replace(&mut self.counted, counters));
        // A counter that has fallen has been reset.
        let new = |counter: Counter| counters[counter].checked_sub(before[counter]).unwrap_or(counters[counter]);
        let closed = [Counter::EvictedClients, Counter::OutputLimitDisconnections, Counter::QueryLimitDisconnections];
        let counts = [
            new(Counter::EvictedKeys),
            new(Counter::RefusedWrites),
            vitals.paused,
            closed.map(new).iter().sum(),
            vitals.stalls,
        ];
        for incident in self.lasting().filter(|incident| now.0.abs_diff(incident.latest.0) as i64 >= QUIET_MILLIS) {
            (incident.blame, incident.sample) = (incident.blame(), None);
        }
        for (kind, count) in Kind::ALL.into_iter().zip(counts) {
            if count > 0 || kind == Kind::PausedClients && vitals.is_pausing {
                let began = now.plus(if kind == Kind::Stall { -(vitals.longest_stall_millis as i64) } else { 0 });
                let incident = self.lasting_or_new(kind, began, policy, budget);
                (incident.latest, incident.count) = (now, incident.count + count);
                incident.peaks.limit = vitals.peaks.limit;
            }
        }
        self.queueing += vitals.queueing;
        self.queueing += vitals.own_queueing;
        for incident in self.lasting().filter(|incident| now.since(incident.latest) <= LEAD_MILLIS) {
            // A limit that is raised in answer to the trouble is not the one that caused it.
            incident.peaks.absorb(&Point { limit: incident.peaks.limit, ..vitals.peaks });
            incident.queueing += vitals.queueing;
            if matches!(incident.kind, Kind::PausedClients | Kind::ClosedClients) {
                incident.queueing += vitals.own_queueing;
            }
            incident.longest_stall_millis = incident.longest_stall_millis.max(vitals.longest_stall_millis);
        }
    }

    fn lasting_or_new(
        &mut self,
        kind: Kind,
        began: UnixMillis,
        policy: EvictionPolicy,
        budget: Budget,
    ) -> &mut Incident {
        let kept = &mut self.kept[kind as usize];
        if kept.front().is_none_or(Incident::is_over) {
            self.total += 1;
            let (count, longest_stall_millis, queueing, peaks, blame) = Default::default();
            let (id, latest, sample) = (self.total, began, Some(Reservoir::new(budget.sample / 4)));
            let mut incident = Incident {
                id,
                kind,
                began,
                latest,
                count,
                longest_stall_millis,
                queueing,
                policy,
                peaks,
                sample,
                blame,
            };
            if began.since(self.lead_began) < 2 * LEAD_MILLIS {
                self.lead.iter().flatten().flat_map(Sample::iter).for_each(|(it, weight)| incident.offer(it, weight));
            }
            kept.truncate(KEPT - 1);
            kept.push_front(incident);
        }
        &mut kept[0]
    }

    pub(super) fn memory(&self) -> usize {
        self.lead.iter().flatten().map(sample_memory).chain(self.kept.iter().flatten().map(Incident::memory)).sum()
    }
}
