//! `MEMORY PREFIXES`, `FORECAST` and `HISTORY`.

use resp::Args;

use super::{accounts, count_among};
use crate::commands::report::{Report, report};
use crate::context::{Context, Job, Step};
use crate::diagnostics::{Census, Prefix, Viewer, Wave};
use crate::error::Outcome;

/// Takes a census, and replies with what `report` makes of it.
struct Counting<F> {
    census: Box<Census>,
    report: F,
}

fn after_census(cx: &mut Context<'_>, report: impl Fn(&mut Context<'_>, &Census) -> Report + Send + 'static) {
    let viewer = Viewer::of(cx);
    let census = Box::new(Census::new(cx.keys, viewer));
    cx.defer(Counting { census, report });
}

impl<F: Fn(&mut Context<'_>, &Census) -> Report + Send> Job for Counting<F> {
    fn step(&mut self, cx: &mut Context<'_>) -> Step {
        let step = self.census.step(cx.keys);
        if step == Step::Done {
            (self.report)(cx, &self.census).write(cx.reply);
        }
        step
    }

    fn memory(&self) -> usize {
        self.census.memory()
    }
}

pub(super) fn prefixes(cx: &mut Context<'_>, args: Args<'_>) -> Outcome {
    let count = count_among(args, 20, |_, _| false)?;
    after_census(cx, move |cx, Census { findings, viewer, .. }| {
        let (prefixes, since, is_estimate) =
            cx.engine.diagnostics.record.lock().prefixes.report(findings, viewer, count);
        report! {
            "estimated" => is_estimate,
            "keys" => Report::rounded(prefixes.iter().map(|prefix| prefix.figures.keys).sum::<f64>()),
            "sampled-keys" => findings.sampled_keys,
            "since" => since,
            "prefixes" => prefixes.iter().map(prefix).collect::<Report>(),
        }
    });
    Ok(())
}

fn prefix(Prefix { pattern, figures, growth }: &Prefix) -> Report {
    report! {
        "pattern" => &**pattern,
        "keys" => Report::rounded(figures.keys),
        "bytes" => Report::rounded(figures.bytes),
        "keys-without-ttl" => Report::rounded(figures.keys_without_ttl),
        "bytes-without-ttl" => Report::rounded(figures.bytes_without_ttl),
        "share-without-ttl" => Report::share(figures.keys_without_ttl, figures.keys),
        "hits" => Report::rounded(figures.hits),
        "misses" => Report::rounded(figures.misses),
        "hit-rate" => Report::share(figures.hits, figures.hits + figures.misses),
        "evictions" => Report::rounded(figures.evictions),
        "growth-bytes" => growth.map(|(bytes, _)| Report::rounded(bytes)),
        "growth-bytes-per-second" => growth.map(|(_, rate)| Report::rounded(rate)),
    }
}

pub(super) fn forecast(cx: &mut Context<'_>, _: Args<'_>) -> Outcome {
    after_census(cx, |cx, Census { findings, .. }| {
        let outlook = cx.keys.outlook();
        let expiring = findings.expiries.within.iter().map(|&(seconds, keys, bytes)| {
            report! { "within-seconds" => seconds, "keys" => Report::rounded(keys), "bytes" => Report::rounded(bytes) }
        });
        report! {
            "estimated" => true,
            "data" => outlook.data,
            "limit" => outlook.limit,
            "since" => outlook.since,
            "growth-bytes-per-second" => Report::rounded(outlook.bytes_per_second),
            "seconds-until-full" => outlook.seconds_until_full.map(Report::rounded),
            "expiring" => expiring.collect::<Report>(),
            "waves" => findings.expiries.waves(&findings.patterns).iter().map(wave).collect::<Report>(),
        }
    });
    Ok(())
}

fn wave(wave: &Wave) -> Report {
    report! {
        "began" => wave.began,
        "ended" => wave.ended,
        "keys" => Report::rounded(wave.keys),
        "bytes" => Report::rounded(wave.bytes),
        "pattern" => &*wave.pattern,
    }
}

pub(super) fn history(cx: &mut Context<'_>, _: Args<'_>) -> Outcome {
    cx.keys.report_vitals(cx.meter);
    let points = cx.engine.diagnostics.record.lock().timeline.points.clone();
    let points = points.iter().map(|point| report! { "at" => point.at, "limit" => point.limit }.and(accounts(point)));
    report! { "points" => points.collect::<Report>() }.write(cx.reply);
    Ok(())
}
