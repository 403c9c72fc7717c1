//! `MEMORY TOP`.

use resp::Args;
use store::{Db, Measure, UnixMillis};

use super::count_among;
use crate::commands::arguments::is;
use crate::commands::keys::type_name;
use crate::commands::report::{Report, report};
use crate::context::{Context, Job, Step};
use crate::diagnostics::{HotKey, Largest, Load, Viewer};
use crate::error::Outcome;

#[derive(Clone, Copy)]
enum Order {
    Size(Measure),
    Load(Load),
}

const ORDERS: [(&str, Order); 4] = [
    ("bytes", Order::Size(Measure::Bytes)),
    ("elements", Order::Size(Measure::Elements)),
    ("hits", Order::Load(Load::Hits)),
    ("reply-bytes", Order::Load(Load::ReplyBytes)),
];

pub(super) fn top(cx: &mut Context<'_>, args: Args<'_>) -> Outcome {
    let mut chosen = ORDERS[0];
    let count = count_among(args, 10, |word, value| {
        ORDERS.iter().find(|(name, _)| is(word, "BY") && is(value, name)).map(|order| chosen = *order).is_some()
    })?;
    let (by, viewer) = (chosen.0, Viewer::of(cx));
    match chosen.1 {
        Order::Size(measure) => cx.defer(Biggest { by, largest: Largest::new(measure, count, viewer) }),
        Order::Load(load) => {
            cx.keys.hand_in_observations();
            let (keys, since, is_estimate) = cx.engine.diagnostics.record.lock().hot_keys.lately(load, cx.keys.now);
            let keys = keys.into_iter().filter(|(key, _)| viewer.sees_name(key)).take(count).collect();
            cx.defer(Hottest { by, since, is_estimate, keys, rows: Vec::new() });
        }
    }
    Ok(())
}

fn row(name: &[u8], db: Db, kind: Option<&str>, value: impl Into<Report>) -> Report {
    report! { "key" => name, "db" => db, "type" => kind, "value" => value }
}

fn table(by: &str, is_estimate: bool, since: Option<UnixMillis>, rows: Report) -> Report {
    report! { "by" => by, "estimated" => is_estimate, "since" => since, "keys" => rows }
}

struct Biggest {
    by: &'static str,
    largest: Largest,
}

impl Job for Biggest {
    fn step(&mut self, cx: &mut Context<'_>) -> Step {
        let step = self.largest.step(cx.keys);
        if step == Step::Done {
            let rows = self.largest.found.iter().map(|key| row(&key.name, key.db, Some(key.kind), key.size));
            table(self.by, false, None, rows.collect()).write(cx.reply);
        }
        step
    }

    fn memory(&self) -> usize {
        self.largest.memory()
    }
}

/// It looks up the type of one key at a time.
struct Hottest {
    by: &'static str,
    since: UnixMillis,
    is_estimate: bool,
    keys: Vec<HotKey>,
    rows: Vec<Report>,
}

impl Job for Hottest {
    fn step(&mut self, cx: &mut Context<'_>) -> Step {
        let Some((name, value)) = self.keys.get(self.rows.len()) else {
            table(self.by, self.is_estimate, Some(self.since), self.rows.drain(..).collect()).write(cx.reply);
            return Step::Done;
        };
        let (key, now) = (cx.engine.hasher.key(&name.bytes), cx.keys.now);
        let kind = cx.keys.visit(key.hash.shard(cx.keys.shard_count()), |shard, _| {
            let entry = shard.store().entry(shard.store().find(name.db, key).filter(|_| name.is_whole())?);
            (!entry.is_dead(now)).then(|| type_name(entry))
        });
        let Some(kind) = kind else { return Step::Blocked };
        self.rows.push(row(&name.bytes, name.db, kind, *value));
        Step::More
    }
}
