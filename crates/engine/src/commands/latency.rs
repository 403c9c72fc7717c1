//! `SLOWLOG` and `LATENCY`.

use std::collections::BTreeMap;

use resp::Args;

use super::introspect::{help_for, misused, reply_help};
use crate::command::{Command, Flags, Handler, TABLE, flags, tips};
use crate::context::Context;
use crate::error::{Error, Outcome, excerpt};

/// How many entries `SLOWLOG GET` gives unless it is told.
const DEFAULT_ENTRIES: usize = 10;

pub(super) const COMMANDS: &[Command] = &[
    Command::container("slowlog", SLOWLOG).docs("", "Reads the log of commands that took long."),
    Command::container("latency", LATENCY).docs("", "Reads the record of delays."),
];

const OF_SLOWLOG: Flags = flags!(Flags: ADMIN LOADING STALE);

const SLOWLOG: &[Command] = &[
    Command::new("slowlog|get", -2, slowlog_get)
        .flags(OF_SLOWLOG)
        .tips(&["request_policy:all_nodes", "nondeterministic_output"])
        .docs("[count]", "Gives the newest slow commands: ten, or this many, or all for -1."),
    Command::new("slowlog|len", 2, slowlog_len)
        .flags(OF_SLOWLOG)
        .tips(&["request_policy:all_nodes", "response_policy:agg_sum", "nondeterministic_output"])
        .docs("", "Counts the slow commands that are kept."),
    Command::new("slowlog|reset", 2, slowlog_reset)
        .flags(OF_SLOWLOG)
        .tips(tips::ON_ALL_NODES)
        .docs("", "Forgets the slow commands."),
    help_for("slowlog|help", |cx, _| reply_help(cx, "slowlog")),
];

const fn report(name: &'static str, arity: i32, handler: Handler) -> Command {
    const TIPS: &[&str] = &["nondeterministic_output", "request_policy:all_nodes", "response_policy:special"];
    Command::new(name, arity, handler).flags(Flags::OPERATOR).tips(TIPS)
}

const LATENCY: &[Command] = &[
    report("latency|latest", 2, latest).docs("", "Gives each event's last spike and its worst."),
    report("latency|history", 3, history).docs("event", "Gives the time and length of an event's recent spikes."),
    report("latency|graph", 3, graph).docs("event", "Draws an event's recent spikes."),
    report("latency|doctor", 2, doctor).docs("", "Sums up the spikes, and says where to look next."),
    report("latency|histogram", -2, histogram)
        .docs("[command ...]", "Counts calls by the power of two of microseconds within which they ended."),
    Command::new("latency|reset", -2, reset)
        .flags(Flags::OPERATOR)
        .tips(&["request_policy:all_nodes", "response_policy:agg_sum"])
        .docs("[event ...]", "Forgets the spikes of these events, or of all."),
    help_for("latency|help", |cx, _| reply_help(cx, "latency")),
];

fn slowlog_get(cx: &mut Context<'_>, args: Args<'_>) -> Outcome {
    let most = match args.get(2).map(resp::parse_i64) {
        _ if args.len() > 3 => return Err(misused("slowlog", &args[1])),
        None => DEFAULT_ENTRIES,
        Some(Some(count @ -1..)) => usize::try_from(count).unwrap_or(usize::MAX),
        Some(_) => return Err(Error::Said("ERR count should be greater than or equal to -1")),
    };
    let log = cx.engine.stats.slowlog.lock();
    cx.reply.array(log.entries.len().min(most));
    for entry in log.entries.iter().take(most) {
        cx.reply.array(6);
        cx.reply.count(entry.id as usize);
        cx.reply.integer(entry.at.seconds());
        cx.reply.count(entry.took.as_micros() as usize);
        cx.reply.array(entry.words.len());
        entry.words.iter().for_each(|word| cx.reply.bulk(word));
        cx.reply.bulk(entry.address.as_bytes());
        cx.reply.bulk(&entry.client_name);
    }
    Ok(())
}

fn slowlog_len(cx: &mut Context<'_>, _: Args<'_>) -> Outcome {
    cx.reply.count(cx.engine.stats.slowlog.lock().entries.len());
    Ok(())
}

fn slowlog_reset(cx: &mut Context<'_>, _: Args<'_>) -> Outcome {
    cx.engine.stats.slowlog.lock().entries.clear();
    cx.reply.ok();
    Ok(())
}

fn latest(cx: &mut Context<'_>, _: Args<'_>) -> Outcome {
    let log = cx.engine.stats.latency.lock();
    cx.reply.array(log.events.len());
    for (event, history) in &log.events {
        cx.reply.array(4);
        cx.reply.bulk(event.as_bytes());
        cx.reply.integer(history.latest().second);
        cx.reply.count(history.latest().millis as usize);
        cx.reply.count(history.worst_millis as usize);
    }
    Ok(())
}

fn history(cx: &mut Context<'_>, args: Args<'_>) -> Outcome {
    let spikes = cx.engine.stats.latency.lock().of(&args[2]).map(|history| history.spikes.clone()).unwrap_or_default();
    cx.reply.array(spikes.len());
    for spike in spikes {
        cx.reply.array(2);
        cx.reply.integer(spike.second);
        cx.reply.count(spike.millis as usize);
    }
    Ok(())
}

fn graph(cx: &mut Context<'_>, args: Args<'_>) -> Outcome {
    const WIDTH: u64 = 50;
    let log = cx.engine.stats.latency.lock();
    let unknown = || Error::quoting(&[b"ERR No samples available for event '", excerpt(&args[2], usize::MAX), b"'"]);
    let history = log.of(&args[2]).ok_or_else(unknown)?;
    let (low, high) = history.range();
    let event = String::from_utf8_lossy(&args[2]);
    let mut text = format!("{event} - high {high} ms, low {low} ms (all time high {} ms)\n", history.worst_millis);
    for spike in &history.spikes {
        let ago = (cx.keys.now.seconds() - spike.second).max(0);
        let bar = "#".repeat((spike.millis * WIDTH).div_ceil(high.max(1)) as usize);
        text += &format!("{ago:>7} s ago {:>6} ms {bar}\n", spike.millis);
    }
    cx.reply.text(text.as_bytes());
    Ok(())
}

fn doctor(cx: &mut Context<'_>, _: Args<'_>) -> Outcome {
    let mut text = String::new();
    for (event, history) in &cx.engine.stats.latency.lock().events {
        let (count, (low, high)) = (history.spikes.len(), history.range());
        let ago = (cx.keys.now.seconds() - history.latest().second).max(0);
        let advice = match *event {
            "command" => "SLOWLOG GET names the commands that took longer than slowlog-log-slower-than.",
            _ => "This work is brief by design, so check whether the host is short of CPU or is swapping.",
        };
        text +=
            &format!("{event}: spikes of {low} to {high} ms in {count} second(s), the last {ago} s ago. {advice}\n");
    }
    match cx.keys.settings.latency_monitor_threshold {
        0 => text += "The latency monitor is off. CONFIG SET latency-monitor-threshold <milliseconds> turns it on.\n",
        threshold if text.is_empty() => text = format!("No spike of {threshold} ms or more is on record.\n"),
        _ => {}
    }
    cx.reply.text(text.as_bytes());
    Ok(())
}

fn reset(cx: &mut Context<'_>, args: Args<'_>) -> Outcome {
    let (events, names) = (&mut cx.engine.stats.latency.lock().events, args.skip(2));
    let before = events.len();
    events.retain(|event, _| !names.is_empty() && names.iter().all(|name| name != event.as_bytes()));
    cx.reply.count(before - events.len());
    Ok(())
}

fn histogram(cx: &mut Context<'_>, args: Args<'_>) -> Outcome {
    let mut is_chosen = vec![args.len() == 2; TABLE.all.len()];
    for command in args.skip(2).iter().filter_map(|name| TABLE.find(name)) {
        command.subcommands.iter().chain([command]).for_each(|command| is_chosen[command.id] = true);
    }
    cx.meter.publish(cx.keys);
    let all = TABLE.all.iter().zip(cx.engine.stats.total().commands);
    let chosen = all.filter(|(command, _)| is_chosen[command.id]);
    let timed: Vec<_> = chosen.filter_map(|(command, stats)| Some((command.name, stats.latencies?))).collect();
    cx.reply.map(timed.len());
    for (name, latencies) in timed {
        // Each bucket counts the calls of all quicker buckets too.
        let (mut buckets, mut calls) = (BTreeMap::new(), 0);
        for nanos in latencies.iter_recorded() {
            calls += nanos.count_at_value() as usize;
            buckets.insert(nanos.value_iterated_to().div_ceil(1000).next_power_of_two() as usize, calls);
        }
        cx.reply.bulk(name.as_bytes());
        cx.reply.map(2);
        cx.reply.bulk(b"calls");
        cx.reply.count(calls);
        cx.reply.bulk(b"histogram_usec");
        cx.reply.map(buckets.len());
        buckets.into_iter().flat_map(<[_; 2]>::from).for_each(|figure| cx.reply.count(figure));
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use crate::testing::Rig;

    #[test]
    fn the_slow_log_keeps_the_newest_commands_and_gives_them_first() {
        let mut rig = Rig::new("--slowlog-log-slower-than 0 --slowlog-max-len 2");
        rig.call("ECHO a\nECHO b\nECHO c");
        let log = rig.call("SLOWLOG GET -1");
        assert!(log.starts_with("*2 *6 :2 :1800000000 ") && log.contains("$1 b") && !log.contains("$1 a"), "{log}");
    }

    #[test]
    fn no_password_reaches_the_slow_log() {
        let mut rig = Rig::new("--slowlog-log-slower-than 0");
        rig.call("AUTH default hunter2\nHELLO 2 SETNAME auth AUTH default hunter2");
        rig.call("CONFIG SET dbfilename bypass requirepass hunter2\nCONFIG SET masterauth hunter2");
        let log = rig.call("SLOWLOG GET");
        assert!(log.starts_with("*4 ") && !log.contains("hunter2"), "{log}");
    }

    #[test]
    fn spikes_are_kept_by_the_second_until_they_are_reset() {
        let mut rig = Rig::new("--latency-monitor-threshold 10000");
        for (pause, millis) in [(0, 20_000), (0, 40_000), (0, 5), (1000, 10_000)] {
            rig.advance(pause);
            rig.executor.keys.refresh();
            rig.executor.meter.spike("command", Duration::from_millis(millis), &rig.executor.keys);
        }
        assert_eq!(rig.call("LATENCY LATEST"), "*1 *4 $7 command :1800000001 :10000 :40000");
        assert_eq!(rig.call("LATENCY HISTORY command"), "*2 *2 :1800000000 :40000 *2 :1800000001 :10000");
        assert!(rig.call("LATENCY GRAPH command").contains("high 40000 ms, low 10000 ms"));
        assert!(rig.call("LATENCY DOCTOR").contains("SLOWLOG GET"));
        assert_eq!(rig.call("LATENCY RESET other\nLATENCY RESET\nLATENCY LATEST"), ":0 :1 *0");
    }

    #[test]
    fn a_histogram_is_cumulative_and_a_container_stands_for_its_subcommands() {
        let reply = Rig::new("").call("PING\nCLIENT ID\nCLIENT ID\nCLIENT ID\nLATENCY HISTOGRAM client nosuch");
        assert!(reply.contains("*2 $9 client|id *4 $5 calls :3 ") && reply.ends_with(":3"), "{reply}");
    }
}
