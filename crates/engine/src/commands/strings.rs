//! Reading and setting whole strings.

use std::sync::Arc;

use resp::{Args, Reply, SharedBytes};
use store::{Blob, Entry, UnixMillis, Value};

use super::arguments::{TimeUnit, integer, invalid_expire_time, is};
use crate::command::{Command, KeySpec, flags};
use crate::context::Context;
use crate::error::{Error, Outcome};
use crate::keyspace::Expiry;

pub(super) const COMMANDS: &[Command] = &[
    Command::new("get", 2, get)
        .flags(flags!(Flags: READONLY FAST STEADY))
        .categories(flags!(Categories: STRING))
        .keys(&[KeySpec::at(1, flags!(KeyUse: RO ACCESS))])
        .docs("key", "Reads a string."),
    Command::new("set", -3, set)
        .flags(flags!(Flags: WRITE DENYOOM STEADY))
        .categories(flags!(Categories: STRING))
        .keys(&[KeySpec::at(1, flags!(KeyUse: RW ACCESS UPDATE VARIABLE_FLAGS))])
        .docs(
            "key value [NX|XX] [GET] [EX seconds|PX milliseconds|EXAT unix-seconds|PXAT unix-milliseconds|KEEPTTL]",
            "Gives a key a string, whatever it held.",
        ),
];

struct SharedValue(Arc<Blob>);

impl SharedBytes for SharedValue {
    fn bytes(&self) -> &[u8] {
        self.0.bytes()
    }

    fn kept_for_replies(&self) -> usize {
        if self.0.is_held_by_a_key() { 0 } else { self.0.memory() }
    }
}

/// Replies with a key's string, or nil. A large one is sent from where it lies.
#[inline(always)]
pub(super) fn reply_string(reply: &mut Reply, entry: Option<Entry<'_>>) {
    match entry.map(Entry::value) {
        Some(Value::Bytes(bytes)) => reply.bulk(bytes),
        Some(Value::Blob(blob)) => reply.shared_bulk(Arc::new(SharedValue(blob.clone()))),
        None => reply.null(),
    }
}

fn get(cx: &mut Context<'_>, args: Args<'_>) -> Outcome {
    reply_string(cx.reply, cx.keys.read(&args[1]));
    Ok(())
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Condition {
    Absent,
    Present,
}

/// The option that says what becomes of the lifetime.
#[derive(Clone, Copy)]
enum Timing<'a> {
    /// `KEEPTTL` for `SET`, and `PERSIST` for `GETEX`.
    Keyword,
    Number(TimeUnit, &'a [u8]),
}

#[derive(Default)]
struct Options<'a> {
    condition: Option<Condition>,
    get: bool,
    timing: Option<Timing<'a>>,
}

impl<'a> Options<'a> {
    /// An option may be repeated, but not contradicted.
    #[inline]
    fn parse(words: Args<'a>, timing_keyword: &str) -> Outcome<Options<'a>> {
        const UNITS: [(&str, TimeUnit); 4] = [
            ("EX", TimeUnit::Seconds),
            ("PX", TimeUnit::Millis),
            ("EXAT", TimeUnit::UnixSeconds),
            ("PXAT", TimeUnit::UnixMillis),
        ];
        let (mut options, mut words) = (Options::default(), words.iter());
        while let Some(word) = words.next() {
            if let Some(&(_, unit)) = UNITS.iter().find(|(name, _)| is(word, name)) {
                match options.timing.replace(Timing::Number(unit, words.next().ok_or(Error::Syntax)?)) {
                    Some(Timing::Number(earlier, _)) if earlier == unit => {}
                    Some(_) => return Err(Error::Syntax),
                    None => {}
                }
            } else if is(word, "NX") && options.condition != Some(Condition::Present) {
                options.condition = Some(Condition::Absent);
            } else if is(word, "XX") && options.condition != Some(Condition::Absent) {
                options.condition = Some(Condition::Present);
            } else if is(word, "GET") {
                options.get = true;
            } else if is(word, timing_keyword) && !matches!(options.timing, Some(Timing::Number(..))) {
                options.timing = Some(Timing::Keyword);
            } else {
                return Err(Error::Syntax);
            }
        }
        Ok(options)
    }
}

/// The deadline of a string command, whose number must be positive.
#[inline]
fn deadline(unit: TimeUnit, word: &[u8], now: UnixMillis, command: &str) -> Outcome<UnixMillis> {
    let number = integer(word)?;
    unit.deadline(number, now).filter(|_| number > 0).ok_or_else(|| invalid_expire_time(command))
}

fn set(cx: &mut Context<'_>, args: Args<'_>) -> Outcome {
    let (key, value) = (&args[1], &args[2]);
    let options = if args.len() == 3 { Options::default() } else { Options::parse(args.skip(3), "KEEPTTL")? };
    let expiry = match options.timing {
        None => Expiry::Never,
        Some(Timing::Keyword) => Expiry::Keep,
        Some(Timing::Number(unit, word)) => {
            let deadline = deadline(unit, word, cx.keys.now, "set")?;
            if options.condition == Some(Condition::Absent) { Expiry::Lease(deadline) } else { Expiry::At(deadline) }
        }
    };
    let mut slot = cx.keys.slot(key);
    let allowed = options.condition.is_none_or(|condition| slot.exists() == (condition == Condition::Present));
    if options.get {
        if allowed {
            slot.reserve(value.len())?;
        }
        slot.count_read();
        reply_string(cx.reply, slot.entry());
    }
    if allowed {
        slot.set(value, expiry)?;
    } else {
        slot.touch();
    }
    match (options.get, allowed) {
        (true, _) => {}
        (false, true) => cx.reply.ok(),
        (false, false) => cx.reply.null(),
    }
    Ok(())
}
