//! `MEMORY INCIDENTS`.

use resp::Args;

use super::{accounts, client, count_among};
use crate::commands::report::{Report, report};
use crate::context::{Context, Job, Step};
use crate::diagnostics::{Cost, Incident, Queueing, Viewer};
use crate::error::Outcome;

pub(super) fn incidents(cx: &mut Context<'_>, args: Args<'_>) -> Outcome {
    let count = count_among(args, 20, |_, _| false)?;
    cx.keys.report_vitals(cx.meter);
    let record = cx.engine.diagnostics.record.lock();
    let (mut incidents, queueing) = (record.incidents.all(), record.incidents.queueing);
    drop(record);
    incidents.truncate(count);
    cx.defer(Telling { incidents, queueing, viewer: Viewer::of(cx), told: Vec::new() });
    Ok(())
}

/// One incident in each step.
struct Telling {
    incidents: Vec<Incident>,
    queueing: Queueing,
    viewer: Viewer,
    told: Vec<Report>,
}

impl Job for Telling {
    fn step(&mut self, cx: &mut Context<'_>) -> Step {
        if let Some(next) = self.incidents.get(self.told.len()) {
            self.told.push(incident(next, &self.viewer));
            return Step::More;
        }
        report! { "queueing" => queueing(self.queueing), "incidents" => self.told.drain(..).collect::<Report>() }
            .write(cx.reply);
        Step::Done
    }
}

fn queueing(queueing: Queueing) -> Report {
    report! { "total-ms" => queueing.total_millis, "longest-ms" => queueing.longest_millis }
}

fn calls(cost: &Cost) -> Report {
    report! {
        "calls" => Report::rounded(cost.calls),
        "request-bytes" => Report::rounded(cost.request_bytes),
        "reply-bytes" => Report::rounded(cost.reply_bytes),
        "usec" => Report::rounded(cost.micros),
    }
}

fn incident(incident: &Incident, viewer: &Viewer) -> Report {
    let blame = incident.blame();
    let clients = blame.clients.iter().map(|(caller, cost)| {
        let held = Some(cost.held_bytes).filter(|&bytes| bytes > 0.0).map(Report::rounded);
        client(caller.id, Some(caller), viewer).and(calls(cost)).and(report! { "peak-memory" => held })
    });
    let commands = blame.commands.iter().map(|(name, cost)| report! { "command" => *name }.and(calls(cost)));
    let prefixes = blame.patterns.iter().filter(|(pattern, _)| viewer.sees_pattern(pattern)).map(|(pattern, cost)| {
        report! {
            "pattern" => &**pattern,
            "written-bytes" => Report::rounded(cost.request_bytes),
            "reply-bytes" => Report::rounded(cost.reply_bytes),
            "evictions" => Report::rounded(cost.evictions),
        }
    });
    report! {
        "id" => incident.id,
        "kind" => incident.kind.name(),
        "began" => incident.began,
        "ended" => incident.is_over().then_some(incident.latest),
        "count" => incident.count,
        "longest-stall-ms" => incident.longest_stall_millis,
        "queueing" => queueing(incident.queueing),
        "policy" => incident.policy.name(),
        "limit" => incident.peaks.limit,
        "peaks" => accounts(&incident.peaks),
        "estimated" => blame.is_estimate,
        "clients" => clients.collect::<Report>(),
        "commands" => commands.collect::<Report>(),
        "prefixes" => prefixes.collect::<Report>(),
    }
}
