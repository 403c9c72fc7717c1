//! `HOTKEYS`.

use std::ops::RangeInclusive;

use resp::Args;

use crate::command::{Command, Handler, flags};
use crate::commands::arguments::is;
use crate::commands::introspect::{help_for, reply_help};
use crate::commands::report::{Report, report};
use crate::context::Context;
use crate::diagnostics::{Load, Tracking, Viewer};
use crate::error::{Error, Outcome};

pub(in crate::commands) const COMMANDS: &[Command] =
    &[Command::container("hotkeys", SUBCOMMANDS).docs("", "Finds the keys that take the most time and traffic.")];

const SUBCOMMANDS: &[Command] = &[
    subcommand("hotkeys|start", -2, start).docs(
        "METRICS count [CPU] [NET] [COUNT count] [DURATION seconds] [SAMPLE ratio]",
        "Begins a session of tracking.",
    ),
    subcommand("hotkeys|stop", 2, stop).docs("", "Ends the session, and keeps its results."),
    subcommand("hotkeys|get", 2, get)
        .tips(&["nondeterministic_output", "request_policy:special", "response_policy:special"])
        .docs("", "Gives the session's results."),
    subcommand("hotkeys|reset", 2, reset).docs("", "Forgets a session that has ended."),
    help_for("hotkeys|help", |cx, _| reply_help(cx, "hotkeys")),
];

const fn subcommand(name: &'static str, arity: i32, handler: Handler) -> Command {
    Command::new(name, arity, handler).flags(flags!(Flags: ADMIN NOSCRIPT)).tips(&["request_policy:special"])
}

/// Works on the session, once that has all that this worker has seen.
fn with_session<T>(cx: &mut Context<'_>, work: impl FnOnce(&mut Option<Box<Tracking>>) -> T) -> T {
    cx.keys.report_vitals(cx.meter);
    work(&mut cx.engine.diagnostics.record.lock().hot_keys.tracking)
}

fn is_active(session: &Option<Box<Tracking>>) -> bool {
    session.as_ref().is_some_and(|session| session.is_active())
}

fn number_in(word: &[u8], range: RangeInclusive<i64>, error: &'static str) -> Outcome<i64> {
    resp::parse_i64(word).filter(|number| range.contains(number)).ok_or(Error::Said(error))
}

fn configure(session: &mut Tracking, args: Args<'_>) -> Outcome {
    if args.len() < 4 || !is(&args[2], "METRICS") {
        return Err(Error::Said("ERR METRICS parameter is required"));
    }
    let count = number_in(&args[3], 1..=2, "ERR METRICS count must be > 0 and <= 2")? as usize;
    if args.len() < 4 + count {
        return Err(Error::Said("ERR METRICS count does not match number of metric types provided"));
    }
    for (name, load) in [("CPU", Load::Nanos), ("NET", Load::NetBytes)] {
        match args.skip(4).iter().take(count).filter(|word| is(word, name)).count() {
            0 => {}
            1 => session.loads.push(load),
            _ => return Err(Error::other(format!("METRICS {name} defined more than once!"))),
        }
    }
    if session.loads.is_empty() {
        return Err(Error::Said("ERR METRICS no valid metrics passed. Supported: CPU|NET"));
    }
    let mut words = args.skip(4 + count).iter();
    while let Some(word) = words.next() {
        let value = words.next().ok_or(Error::Syntax)?;
        if is(word, "COUNT") {
            session.count = number_in(value, 1..=64, "ERR COUNT must be between 1 and 64")? as usize;
        } else if is(word, "DURATION") {
            let seconds = number_in(value, 1..=1_000_000, "ERR DURATION must be between 1 and 1000000")?;
            session.deadline = session.began().plus(seconds * 1000);
        } else if is(word, "SAMPLE") {
            session.sample_ratio = number_in(value, 1..=i32::MAX.into(), "ERR SAMPLE ratio must be positive")?;
        } else if is(word, "SLOTS") {
            return Err(Error::Said("ERR SLOTS parameter cannot be used in non-cluster mode"));
        } else {
            return Err(Error::Syntax);
        }
    }
    Ok(())
}

fn start(cx: &mut Context<'_>, args: Args<'_>) -> Outcome {
    let (engine, now) = (cx.engine, cx.keys.now);
    with_session(cx, |session| {
        if is_active(session) {
            return Err(Error::Said("ERR hotkey tracking session already in progress"));
        }
        let mut new = Box::new(Tracking::new(now, engine.hot_key_totals()));
        configure(&mut new, args).map(|()| *session = Some(new))
    })?;
    cx.reply.ok();
    Ok(())
}

fn stop(cx: &mut Context<'_>, _: Args<'_>) -> Outcome {
    let (engine, now) = (cx.engine, cx.keys.now);
    let stop = |session: &mut Box<Tracking>| session.result = Some(session.progress(now, || engine.hot_key_totals()));
    match with_session(cx, |session| session.as_mut().filter(|session| session.is_active()).map(stop)) {
        Some(()) => cx.reply.ok(),
        None => cx.reply.null(),
    }
    Ok(())
}

fn reset(cx: &mut Context<'_>, _: Args<'_>) -> Outcome {
    with_session(cx, |session| {
        if is_active(session) {
            return Err(Error::Said("ERR hotkey tracking session in progress, stop tracking first"));
        }
        *session = None;
        Ok(())
    })?;
    cx.reply.ok();
    Ok(())
}

fn get(cx: &mut Context<'_>, _: Args<'_>) -> Outcome {
    let (engine, now, viewer) = (cx.engine, cx.keys.now, Viewer::of(cx));
    let describe = |session: &Tracking| {
        let (until, totals) = session.progress(now, || engine.hot_key_totals());
        let only_for = |load, fields| {
            if session.loads.contains(&load) {
                fields
            } else {
                report! {}
            }
        };
        let keys = |load, unit: u64| {
            let shown = session.ranked(load).into_iter().filter(|(key, _)| viewer.sees_name(key)).take(session.count);
            shown.flat_map(|(key, sum)| [key.bytes[..].into(), sum.div_ceil(unit).into()]).collect::<Report>()
        };
        let head = report! {
            "tracking-active" => u64::from(session.is_active()),
            "sample-ratio" => session.sample_ratio,
            "selected-slots" => Report::List(vec![Report::List(vec![0u64.into(), 16_383u64.into()])]),
            "all-commands-all-slots-us" => totals.commands.as_micros() as u64,
            "net-bytes-all-commands-all-slots" => totals.net_bytes,
            "collection-start-time-unix-ms" => session.began(),
            "collection-duration-ms" => until.since(session.began()),
        };
        let [user, system] = [totals.user, totals.system].map(|time| time.as_millis() as u64);
        let whole = head
            .and(only_for(Load::Nanos, report! { "total-cpu-time-user-ms" => user, "total-cpu-time-sys-ms" => system }))
            .and(only_for(Load::NetBytes, report! { "total-net-bytes" => totals.net_bytes }))
            .and(only_for(Load::Nanos, report! { "by-cpu-time-us" => keys(Load::Nanos, 1000) }))
            .and(only_for(Load::NetBytes, report! { "by-net-bytes" => keys(Load::NetBytes, 1) }));
        Report::List(vec![whole])
    };
    Report::from(with_session(cx, |session| session.as_deref().map(describe))).write(cx.reply);
    Ok(())
}
