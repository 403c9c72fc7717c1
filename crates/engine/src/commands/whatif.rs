//! `MEMORY WHATIF`.

use resp::{Args, Reply};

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
        self.ask(cx.keys).map(|answer| reply_answer(cx.reply, &answer)).err().unwrap_or(Step::Done)
    }
}

fn field<'a>(reply: &'a mut Reply, name: &str) -> &'a mut Reply {
    reply.bulk(name.as_bytes());
    reply
}

/// To a hundredth of a point, which is finer than any estimate here is good for.
fn reply_share(reply: &mut Reply, share: f64) {
    reply.double((share * 1e4).round() / 1e4);
}

fn reply_answer(reply: &mut Reply, Answer { policies, bytes, estimate, .. }: &Answer) {
    reply.map(8);
    field(reply, "estimated").boolean(true);
    field(reply, "since").integer(estimate.since.0);
    field(reply, "lookups").integer(estimate.totals.lookups() as i64);
    field(reply, "sampled-lookups").integer(estimate.sampled_lookups as i64);
    match estimate.totals.lookups() {
        0 => field(reply, "hit-rate").null(),
        lookups => reply_share(field(reply, "hit-rate"), estimate.totals.hits as f64 / lookups as f64),
    }
    field(reply, "policy").bulk(policies[0].name().as_bytes());
    field(reply, "bytes").integer(*bytes as i64);
    let curves = policies.iter().zip(estimate.hit_rates.chunks(SIZES.len()));
    field(reply, "curves").array(curves.len());
    for (policy, hit_rates) in curves {
        reply.map(2);
        field(reply, "policy").bulk(policy.name().as_bytes());
        field(reply, "points").array(SIZES.len());
        for (size, &hit_rate) in SIZES.iter().zip(hit_rates) {
            reply.map(2);
            field(reply, "bytes").integer((bytes * size / 4) as i64);
            reply_share(field(reply, "hit-rate"), hit_rate);
        }
    }
}
