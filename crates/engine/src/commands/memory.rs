//! `MEMORY`.

use resp::Args;

use super::arguments::{integer, is};
use super::introspect::{help_for, reply_help};
use super::survey::{Footprint, Survey};
use crate::command::{Command, KeySpec, Scope, flags, tips};
use crate::context::{Context, Job, Step};
use crate::error::{Error, Outcome};

/// The least share of waste, in 1/1024ths, for which a purge compacts a chunk.
const WORTH_PURGING: usize = 8;
/// A purge takes at most one step for each this many resident bytes, so that writers cannot keep it going for ever.
const BYTES_PER_PURGE_STEP: usize = 512;

pub(super) const COMMANDS: &[Command] =
    &[Command::container("memory", SUBCOMMANDS).docs("", "Shows where memory goes, and gives some back.")];

const SUBCOMMANDS: &[Command] = &[
    Command::new("memory|usage", -3, usage)
        .flags(flags!(Flags: READONLY))
        .keys(&[KeySpec::at(2, flags!(KeyUse: RO))])
        .docs("key [SAMPLES count]", "Gives the bytes that a key takes. The figure is exact, whatever the count."),
    Command::new("memory|stats", 2, stats)
        .tips(tips::REPORT_OF_EACH_SHARD)
        .scope(Scope::Roaming)
        .docs("", "Breaks the memory in use down by purpose."),
    Command::new("memory|purge", 2, purge)
        .tips(tips::ON_ALL_SHARDS)
        .scope(Scope::Roaming)
        .docs("", "Compacts the data now, and gives the free pages to the kernel."),
    super::doctor::COMMAND,
    Command::new("memory|malloc-stats", 2, malloc_stats)
        .tips(tips::REPORT_OF_EACH_SHARD)
        .docs("", "Says that the allocator has no report to give."),
    super::explain::WHY,
    super::explain::TOP,
    super::explain::PREFIXES,
    super::explain::INCIDENTS,
    super::explain::FORECAST,
    super::explain::HISTORY,
    super::whatif::COMMAND,
    help_for("memory|help", |cx, _| reply_help(cx, "memory")),
];

fn usage(cx: &mut Context<'_>, args: Args<'_>) -> Outcome {
    let mut options = args.skip(3).iter();
    while let Some(option) = options.next() {
        let samples = options.next().filter(|_| is(option, "samples")).ok_or(Error::Syntax)?;
        if integer(samples)? < 0 {
            return Err(Error::Syntax);
        }
    }
    match cx.keys.slot(&args[2]).entry() {
        Some(entry) => cx.reply.count(entry.footprint()),
        None => cx.reply.null(),
    }
    Ok(())
}

fn stats(cx: &mut Context<'_>, _: Args<'_>) -> Outcome {
    Survey::defer(cx, |cx, survey| {
        let (footprint, keys) = (Footprint::new(cx, survey), survey.total().keys);
        let (backlog, replicas) = footprint.accounts.backlog_and_replicas(&cx.keys.settings);
        let counts = [
            ("peak.allocated", footprint.accounts.peak),
            ("total.allocated", footprint.used),
            ("startup.allocated", footprint.accounts.startup),
            ("replication.backlog", backlog),
            ("clients.slaves", replicas),
            ("clients.normal", footprint.accounts.clients),
            ("aof.buffer", footprint.accounts.file),
            ("overhead.db.hashtable.lut", survey.table_bytes),
            ("overhead.total", footprint.overhead()),
            ("keys.count", keys),
            ("keys.bytes-per-key", footprint.grown().checked_div(keys).unwrap_or(0)),
            ("dataset.bytes", footprint.dataset),
        ];
        let ratios = [
            ("dataset.percentage", footprint.dataset_percent()),
            ("peak.percentage", footprint.peak_percent()),
            ("fragmentation", footprint.fragmentation_ratio()),
        ];
        cx.reply.map(counts.len() + ratios.len() + 1);
        for (name, count) in counts {
            cx.reply.bulk(name.as_bytes());
            cx.reply.count(count);
        }
        for (name, ratio) in ratios {
            cx.reply.bulk(name.as_bytes());
            cx.reply.double(ratio);
        }
        cx.reply.bulk(b"fragmentation.bytes");
        cx.reply.integer(footprint.fragmentation_bytes());
    });
    Ok(())
}

fn purge(cx: &mut Context<'_>, _: Args<'_>) -> Outcome {
    cx.engine.pool.retry_compaction(1);
    cx.defer(Purge { steps_left: cx.engine.pool.resident() / BYTES_PER_PURGE_STEP });
    Ok(())
}

struct Purge {
    steps_left: usize,
}

impl Job for Purge {
    fn step(&mut self, cx: &mut Context<'_>) -> Step {
        let step = if self.steps_left == 0 { Step::Done } else { cx.keys.tighten(WORTH_PURGING) };
        match step {
            Step::More => self.steps_left -= 1,
            Step::Blocked => {}
            Step::Done => {
                cx.engine.purge_allocators();
                cx.reply.ok();
            }
        }
        step
    }
}

fn malloc_stats(cx: &mut Context<'_>, _: Args<'_>) -> Outcome {
    cx.reply.bulk(b"Stats not supported for the current allocator");
    Ok(())
}

#[cfg(test)]
mod tests {
    use crate::testing::Rig;

    #[test]
    fn usage_follows_the_value_and_is_neither_a_hit_nor_a_miss() {
        let mut rig = Rig::new("");
        rig.call(&format!("SET k {}", "x".repeat(1000)));
        let bytes: usize = rig.call("MEMORY USAGE k SAMPLES 0")[1..].parse().unwrap();
        assert!((1006..1040).contains(&bytes), "{bytes}");
        assert_eq!(rig.call("MEMORY USAGE other\nMEMORY USAGE k SAMPLES -1"), "$-1 -ERR syntax error");
        assert!(rig.call("INFO stats").contains("keyspace_hits:0 keyspace_misses:0"));
        assert!(rig.call("MEMORY STATS").contains("keys.count :1 "));
    }

    #[test]
    fn purge_gives_back_the_holes_between_living_keys() {
        let (mut rig, value) = (Rig::new(""), "x".repeat(200));
        let each = |line: &dyn Fn(usize) -> String| (0..40_000).map(line).collect::<String>();
        rig.call(&each(&|n| format!("SET key{n} {value}\n")));
        rig.call(&each(&|n| if n % 4 == 0 { String::new() } else { format!("DEL key{n}\n") }));
        let before = rig.executor.keys.slack();
        assert_eq!(rig.call("MEMORY PURGE"), "+OK");
        let after = rig.executor.keys.slack();
        assert!(before > 4 << 20 && after < before / 10, "from {before} to {after}");
        assert_eq!(rig.call("GET key39996"), format!("$200 {value}"));
    }
}
