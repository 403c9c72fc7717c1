//! The commands that name their fields after `FIELDS`, most of which are about those fields' deadlines.

use collections::{Draft, Hash};
use resp::Args;
use store::UnixMillis;

use super::options::{Change, Expire, Extended, Presence, only_fields};
use super::{GROWS, READ, READ_AND_UPDATED, READS, UPDATED, WRITES, command};
use crate::command::{Aim, Command, Handler, KeySpec, flags, tips};
use crate::commands::arguments::TimeUnit;
use crate::commands::items::reply_cell;
use crate::context::Context;
use crate::error::Outcome;
use crate::events::{Event, Events};

const NO_FIELD: i64 = -2;
const NO_DEADLINE: i64 = -1;
const REFUSED: i64 = 0;
const CHANGED: i64 = 1;
const DELETED: i64 = 2;

const FIELDS: &str = "key FIELDS numfields field [field ...]";

pub(in crate::commands) const COMMANDS: &[Command] = &[
    writer("hexpire", -6, |cx, args| expire(cx, args, TimeUnit::Seconds, "hexpire"))
        .docs("key seconds [NX|XX|GT|LT] FIELDS numfields field [field ...]", "Gives fields so many seconds to live."),
    writer("hpexpire", -6, |cx, args| expire(cx, args, TimeUnit::Millis, "hpexpire")).docs(
        "key milliseconds [NX|XX|GT|LT] FIELDS numfields field [field ...]",
        "Gives fields so many milliseconds to live.",
    ),
    writer("hexpireat", -6, |cx, args| expire(cx, args, TimeUnit::UnixSeconds, "hexpireat")).docs(
        "key unix-seconds [NX|XX|GT|LT] FIELDS numfields field [field ...]",
        "Gives fields a deadline in Unix seconds.",
    ),
    writer("hpexpireat", -6, |cx, args| expire(cx, args, TimeUnit::UnixMillis, "hpexpireat")).docs(
        "key unix-milliseconds [NX|XX|GT|LT] FIELDS numfields field [field ...]",
        "Gives fields a deadline in Unix milliseconds.",
    ),
    writer("hpersist", -5, hpersist).docs(FIELDS, "Takes fields' deadlines away."),
    reader("httl", |cx, args| tell(cx, args, TimeUnit::Seconds))
        .tips(tips::VARYING)
        .docs(FIELDS, "Tells how many seconds fields have left."),
    reader("hpttl", |cx, args| tell(cx, args, TimeUnit::Millis))
        .tips(tips::VARYING)
        .docs(FIELDS, "Tells how many milliseconds fields have left."),
    reader("hexpiretime", |cx, args| tell(cx, args, TimeUnit::UnixSeconds))
        .docs(FIELDS, "Tells fields' deadlines in Unix seconds."),
    reader("hpexpiretime", |cx, args| tell(cx, args, TimeUnit::UnixMillis))
        .docs(FIELDS, "Tells fields' deadlines in Unix milliseconds."),
    command("hgetex", -5, WRITES, READ_AND_UPDATED, hgetex).aim(Aim::LastName).docs(
        "key [EX seconds|PX milliseconds|EXAT unix-seconds|PXAT unix-milliseconds|PERSIST] \
         FIELDS numfields field [field ...]",
        "Reads fields and changes their lifetimes.",
    ),
    command("hsetex", -6, GROWS, UPDATED, hsetex).docs(
        "key [FNX|FXX] [EX seconds|PX milliseconds|EXAT unix-seconds|PXAT unix-milliseconds|KEEPTTL] \
         FIELDS numfields field value [field value ...]",
        "Gives fields their values and a lifetime.",
    ),
    command("hgetdel", -5, WRITES, &[KeySpec::at(1, flags!(KeyUse: RW ACCESS DELETE))], hgetdel)
        .aim(Aim::Names(4, 1))
        .docs(FIELDS, "Reads fields and removes them."),
];

const fn writer(name: &'static str, arity: i32, handler: Handler) -> Command {
    command(name, arity, WRITES, UPDATED, handler).aim(Aim::LastDeadline)
}

const fn reader(name: &'static str, handler: Handler) -> Command {
    command(name, -5, READS, READ, handler).aim(Aim::Deadlines(4))
}

/// Gives a field a deadline, or removes it if that has come.
fn retime(hash: &mut Draft<'_, Hash>, field: &[u8], deadline: UnixMillis, now: UnixMillis) {
    if deadline <= now {
        hash.remove(field);
    } else {
        hash.set_deadline(field, Some(deadline.0));
    }
}

fn retiming(deadline: UnixMillis, now: UnixMillis) -> Event {
    if deadline <= now { Event::Hdel } else { Event::Hexpire }
}

// Redis checks the key's type before the arguments, so these handlers refuse theirs only with the hash in hand.

fn expire(cx: &mut Context<'_>, args: Args<'_>, unit: TimeUnit, command: &str) -> Outcome {
    let (parsed, now) = (Expire::parse(args, unit, cx.keys, command), cx.keys.horizon);
    let is_future = parsed.as_ref().is_ok_and(|parsed| parsed.deadline > now);
    if is_future {
        cx.keys.admit_overdraft()?;
    }
    cx.keys.change_as::<Hash, _>(if is_future { Event::Hexpire } else { Event::Hdel }, &args[1], |hash| {
        let Expire { deadline, conditions, fields } = parsed?;
        let allows = |old: Option<i64>| conditions.allow(old.map(UnixMillis), deadline);
        cx.reply.array(fields.len());
        for field in fields.map(|at| &args[at]) {
            let outcome = if deadline > now {
                hash.set_deadline_if(field, deadline.0, allows).map(|is_set| if is_set { CHANGED } else { REFUSED })
            } else {
                let is_allowed = hash.view().get(field).map(|_| allows(hash.view().deadline(field)));
                is_allowed.map(|is_allowed| if is_allowed && hash.remove(field) { DELETED } else { REFUSED })
            };
            cx.reply.integer(outcome.unwrap_or(NO_FIELD));
        }
        Ok(())
    })
}

fn hpersist(cx: &mut Context<'_>, args: Args<'_>) -> Outcome {
    cx.keys.change_as::<Hash, _>(Event::Hpersist, &args[1], |hash| {
        let fields = only_fields(args)?;
        cx.reply.array(fields.len());
        for field in fields.iter() {
            let unchanged = hash.view().get(field).map_or(NO_FIELD, |_| NO_DEADLINE);
            cx.reply.integer(if hash.set_deadline(field, None) { CHANGED } else { unchanged });
        }
        Ok(())
    })
}

fn tell(cx: &mut Context<'_>, args: Args<'_>, unit: TimeUnit) -> Outcome {
    let now = cx.keys.now;
    let (hash, fields) = (cx.keys.view::<Hash>(&args[1])?, only_fields(args)?);
    cx.reply.array(fields.len());
    for field in fields.iter() {
        cx.reply.integer(match hash.deadline(field) {
            Some(deadline) => unit.number_rounded_up(UnixMillis(deadline), now),
            None => hash.get(field).map_or(NO_FIELD, |_| NO_DEADLINE),
        });
    }
    Ok(())
}

fn hgetdel(cx: &mut Context<'_>, args: Args<'_>) -> Outcome {
    cx.keys.change_as::<Hash, _>(Event::Hdel, &args[1], |hash| {
        let fields = only_fields(args)?;
        cx.reply.array(fields.len());
        for field in fields.iter() {
            reply_cell(cx.reply, hash.view().get(field));
            hash.remove(field);
        }
        Ok(())
    })
}

fn hgetex(cx: &mut Context<'_>, args: Args<'_>) -> Outcome {
    let (parsed, now) = (Extended::of_hgetex(args, cx.keys), cx.keys.horizon);
    let event = match parsed {
        Ok(Extended { change: Some(Change::At(deadline)), .. }) => retiming(deadline, now),
        _ => Event::Hpersist,
    };
    if event == Event::Hexpire {
        cx.keys.admit_overdraft()?;
    }
    cx.keys.change_as::<Hash, _>(event, &args[1], |hash| {
        let Extended { change, fields, .. } = parsed?;
        cx.reply.array(fields.len());
        for field in fields.map(|at| &args[at]) {
            reply_cell(cx.reply, hash.view().get(field));
            match change {
                Some(Change::At(deadline)) => retime(hash, field, deadline, now),
                Some(Change::Keyword) => _ = hash.set_deadline(field, None),
                None => {}
            }
        }
        Ok(())
    })
}

fn hsetex(cx: &mut Context<'_>, args: Args<'_>) -> Outcome {
    let (Extended { change, presence, fields }, now) = (Extended::of_hsetex(args, cx.keys)?, cx.keys.horizon);
    let pairs = fields.step_by(2).map(|at| (&args[at], &args[at + 1]));
    let then = if let Some(Change::At(deadline)) = change { Some(retiming(deadline, now)) } else { None };
    let allowed = cx.keys.change_as::<Hash, _>(Events(Some(Event::Hset), then), &args[1], |hash| {
        let allowed = presence.is_none_or(|presence| {
            pairs.clone().all(|(field, _)| hash.view().get(field).is_some() == (presence == Presence::All))
        });
        for (field, value) in pairs.take_while(|_| allowed) {
            match change {
                None => _ = hash.insert(field, value),
                Some(_) => _ = hash.update(field, value),
            }
            if let Some(Change::At(deadline)) = change {
                retime(hash, field, deadline, now);
            }
        }
        Ok(allowed)
    })?;
    cx.reply.count(allowed.into());
    Ok(())
}
