//! Adding up figures that only the shards know, one shard at a time, so that a report holds up nobody.

use std::collections::BTreeMap;

use store::{Census, Db};

use crate::context::{Context, Job, Step};
use crate::memory::Statement;

#[derive(Default)]
pub(super) struct Survey {
    /// Those that have keys.
    pub databases: BTreeMap<Db, Census>,
    pub table_bytes: usize,
    /// Keys that have been flushed, and parts of collections that have been let go, and are not yet freed.
    pub garbage_keys: usize,
}

impl Survey {
    /// Leaves the command's reply to `report`, which is called once every shard has been visited.
    pub fn defer(cx: &mut Context<'_>, report: impl Fn(&mut Context<'_>, &Survey) + Send + 'static) {
        cx.defer(Surveying {
            survey: Survey { garbage_keys: cx.engine.pool.garbage(), ..Survey::default() },
            next_shard: 0,
            report,
        });
    }

    pub fn total(&self) -> Census {
        let mut total = Census::default();
        self.databases.values().for_each(|&census| total += census);
        total
    }

    fn add(&mut self, shard: &store::Shard) {
        shard.databases().for_each(|(db, census)| *self.databases.entry(db).or_default() += census);
        self.table_bytes += shard.table_bytes();
        self.garbage_keys += shard.garbage_keys();
    }
}

struct Surveying<F> {
    survey: Survey,
    next_shard: usize,
    report: F,
}

impl<F: Fn(&mut Context<'_>, &Survey) + Send> Job for Surveying<F> {
    fn step(&mut self, cx: &mut Context<'_>) -> Step {
        if self.next_shard == cx.keys.shard_count() {
            (self.report)(cx, &self.survey);
            return Step::Done;
        }
        if cx.keys.visit(self.next_shard, |shard, _| self.survey.add(shard.store())).is_none() {
            return Step::Blocked;
        }
        self.next_shard += 1;
        Step::More
    }

    fn memory(&self) -> usize {
        self.survey.databases.len() * size_of::<(Db, Census)>()
    }
}

/// The memory figures that `INFO` and `MEMORY STATS` have in common.
pub(super) struct Footprint {
    pub accounts: Statement,
    pub used: usize,
    /// The data without its tables.
    pub dataset: usize,
    pub resident: usize,
}

impl Footprint {
    pub fn new(cx: &mut Context<'_>, survey: &Survey) -> Footprint {
        cx.meter.publish(cx.keys);
        cx.engine.pool.settle();
        let accounts = cx.engine.statement();
        let dataset = accounts.data.saturating_sub(survey.table_bytes);
        Footprint { accounts, used: accounts.total(), dataset, resident: cx.engine.host.resident() }
    }

    pub fn overhead(&self) -> usize {
        self.used - self.dataset
    }

    /// What has been allocated since start-up.
    pub fn grown(&self) -> usize {
        self.used - self.accounts.startup
    }

    pub fn dataset_percent(&self) -> f64 {
        100.0 * ratio(self.dataset, self.grown())
    }

    pub fn peak_percent(&self) -> f64 {
        100.0 * ratio(self.used, self.accounts.peak)
    }

    pub fn fragmentation_ratio(&self) -> f64 {
        ratio(self.resident, self.used)
    }

    pub fn fragmentation_bytes(&self) -> i64 {
        self.resident as i64 - self.used as i64
    }
}

fn ratio(part: usize, whole: usize) -> f64 {
    part as f64 / whole.max(1) as f64
}
