//! `MEMORY WHATIF`.

use resp::Args;

use super::report::{Report, report};
use crate::command::{Command, Scope, flags, tips};
use crate::context::{Context, Job, Step};
use crate::error::Outcome;
use crate::whatif::{Answer, Asking, SIZES};

/// A transaction or script would hold its shards through the whole replay.
pub(super) const COMMAND: Command = Command::new("memory|whatif", 2, whatif)
    .flags(flags!(Flags: NOSCRIPT NO_MULTI))
    .tips(tips::REPORT_OF_EACH_SHARD)
    .scope(Scope::Roaming)
    .docs("", "Estimates the hit rate that the latest traffic would get at other sizes and under other policies.");

fn whatif(cx: &mut Context<'_>, _: Args<'_>) -> Outcome {
    cx.meter.publish(cx.keys);
    cx.defer(Asking::default());
    Ok(())
}

impl Job for Asking {
    fn step(&mut self, cx: &mut Context<'_>) -> Step {
        self.ask(cx.keys).map(|answer| report_of(&answer).write(cx.reply)).err().unwrap_or(Step::Done)
    }
}

fn report_of(Answer { policies, bytes, estimate, .. }: &Answer) -> Report {
    let point = |(size, &hit_rate): (&u64, &f64)| {
        report! { "bytes" => bytes * size / 4, "hit-rate" => Report::share(hit_rate, 1.0) }
    };
    let curves = policies.iter().zip(estimate.hit_rates.chunks(SIZES.len())).map(|(policy, hit_rates)| {
        report! { "policy" => policy.name(), "points" => SIZES.iter().zip(hit_rates).map(point).collect::<Report>() }
    });
    report! {
        "estimated" => true,
        "since" => estimate.since,
        "lookups" => estimate.totals.lookups(),
        "sampled-lookups" => estimate.sampled_lookups,
        "hit-rate" => Report::share(estimate.totals.hits as f64, estimate.totals.lookups() as f64),
        "policy" => policies[0].name(),
        "bytes" => *bytes,
        "curves" => curves.collect::<Report>(),
    }
}
