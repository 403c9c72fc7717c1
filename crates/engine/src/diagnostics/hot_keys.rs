//! The keys that bear the most load: lately, and during a `HOTKEYS` session.

use std::collections::HashMap;
use std::time::Duration;

use insight::Leaders;
use store::UnixMillis;

use super::observer::KeyName;
use super::{Budget, Observation};

/// Lately is between one and two of these.
const GENERATION_MILLIS: i64 = 60_000;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Load {
    /// Calls that name the key, whether they read or write it.
    Hits,
    ReplyBytes,
    Nanos,
    NetBytes,
}

impl Load {
    fn of(self, Observation { cost, share, .. }: &Observation) -> u64 {
        match self {
            Load::Hits => cost.calls / share,
            Load::ReplyBytes => cost.reply_bytes,
            Load::Nanos => cost.micros * 1000.0,
            Load::NetBytes => cost.request_bytes + cost.reply_bytes,
        }
        .round() as u64
    }
}

pub(crate) type HotKey = (KeyName, u64);

/// The leading keys by two loads, since some time.
struct Board {
    since: UnixMillis,
    leaders: [(Load, Option<Leaders<KeyName, ()>>); 2],
    is_drawn: bool,
}

impl Board {
    fn new(loads: [Load; 2], since: UnixMillis) -> Board {
        Board { since, leaders: loads.map(|load| (load, None)), is_drawn: false }
    }

    fn add(&mut self, observation: &Observation, budget: Budget) {
        let Some(key) = observation.key.as_ref().filter(|_| observation.command.is_some()) else { return };
        self.is_drawn |= observation.is_drawn;
        for (load, leaders) in &mut self.leaders {
            leaders.get_or_insert_with(|| Leaders::new(budget.hot_keys)).add(key.clone(), load.of(observation), || ());
        }
    }

    fn by(&self, wanted: Load) -> Option<&Leaders<KeyName, ()>> {
        self.leaders.iter().find(|(load, _)| *load == wanted)?.1.as_ref()
    }

    fn memory(&self) -> usize {
        let memory = |it: &Leaders<KeyName, ()>| it.memory() + it.keys().map(KeyName::memory).sum::<usize>();
        self.leaders.iter().filter_map(|(_, leaders)| leaders.as_ref()).map(memory).sum()
    }
}

/// The heaviest first.
fn ranked<'a>(boards: impl IntoIterator<Item = &'a Board>, load: Load) -> Vec<HotKey> {
    let mut sums = HashMap::new();
    for (key, sum, ()) in boards.into_iter().filter_map(|board| board.by(load)).flat_map(Leaders::ranked) {
        *sums.entry(key.clone()).or_default() += sum;
    }
    let mut all: Vec<HotKey> = sums.into_iter().collect();
    all.sort_unstable_by(|a, b| b.1.cmp(&a.1).then_with(|| a.0.bytes.cmp(&b.0.bytes)));
    all
}

/// A `HOTKEYS` session.
pub(crate) struct Tracking {
    board: Board,
    pub loads: Vec<Load>,
    pub count: usize,
    pub sample_ratio: i64,
    pub deadline: UnixMillis,
    /// The server's totals at its start, and once it has stopped, how they grew and when that was.
    pub first: Totals,
    pub result: Option<(UnixMillis, Totals)>,
}

#[derive(Clone, Copy, Default)]
pub(crate) struct Totals {
    pub commands: Duration,
    pub user: Duration,
    pub system: Duration,
    pub net_bytes: u64,
}

impl Tracking {
    pub fn new(now: UnixMillis, first: Totals) -> Tracking {
        let board = Board::new([Load::Nanos, Load::NetBytes], now);
        Tracking {
            board,
            loads: Vec::new(),
            count: 10,
            sample_ratio: 1,
            deadline: UnixMillis::NEVER,
            first,
            result: None,
        }
    }

    pub fn began(&self) -> UnixMillis {
        self.board.since
    }

    pub fn is_active(&self) -> bool {
        self.result.is_none()
    }

    /// When it ended, or the present, and how the totals had grown by then.
    pub fn progress(&self, now: UnixMillis, totals: impl FnOnce() -> Totals) -> (UnixMillis, Totals) {
        self.result.unwrap_or_else(|| {
            let (first, last) = (self.first, totals());
            let grown = Totals {
                commands: last.commands.saturating_sub(first.commands),
                user: last.user.saturating_sub(first.user),
                system: last.system.saturating_sub(first.system),
                net_bytes: last.net_bytes.saturating_sub(first.net_bytes),
            };
            (now.min(self.deadline), grown)
        })
    }

    pub fn ranked(&self, load: Load) -> Vec<HotKey> {
        ranked([&self.board], load)
    }
}

pub(crate) struct HotKeys {
    /// The earlier and the present one.
    generations: [Board; 2],
    pub tracking: Option<Box<Tracking>>,
}

impl HotKeys {
    pub fn new(now: UnixMillis) -> HotKeys {
        HotKeys { generations: [now; 2].map(Self::generation), tracking: None }
    }

    fn generation(since: UnixMillis) -> Board {
        Board::new([Load::Hits, Load::ReplyBytes], since)
    }

    fn age(&mut self, now: UnixMillis) {
        let age = now.since(self.generations[1].since);
        if age >= 2 * GENERATION_MILLIS {
            self.generations = [now.plus(-GENERATION_MILLIS), now].map(Self::generation);
        } else if age >= GENERATION_MILLIS {
            self.generations[0] = std::mem::replace(&mut self.generations[1], Self::generation(now));
        }
    }

    pub(super) fn add(&mut self, observation: &Observation, now: UnixMillis, budget: Budget) {
        self.age(now);
        self.generations[1].add(observation, budget);
        if let Some(tracking) = self.tracking.as_mut().filter(|it| it.is_active() && now <= it.deadline) {
            tracking.board.add(observation, budget);
        }
    }

    /// The keys by hits or reply bytes, since when they have been counted, and whether the counts are estimates.
    pub fn lately(&mut self, load: Load, now: UnixMillis) -> (Vec<HotKey>, UnixMillis, bool) {
        self.age(now);
        let is_rough = |board: &Board| board.is_drawn || board.by(load).is_some_and(|leaders| !leaders.is_exact());
        (ranked(&self.generations, load), self.generations[0].since, self.generations.iter().any(is_rough))
    }

    pub(super) fn memory(&self) -> usize {
        self.generations.iter().chain(self.tracking.as_ref().map(|it| &it.board)).map(Board::memory).sum()
    }
}
