//! Reading and setting whole strings.

pub(super) mod bounded;
mod compared;
pub(super) mod frozen;
#[cfg(test)]
mod large_tests;
pub(super) mod painting;

use pages::Text;
use resp::{Args, Reply, parse_i64};
use store::UnixMillis;

pub(super) use self::frozen::reply_shared;
use super::arguments::{TimeUnit, integer, invalid_expire_time, is, keyword};
use crate::command::{Command, KeySpec, Search, flags};
use crate::context::Context;
use crate::error::{Error, Outcome};
use crate::events::{Event, Events};
use crate::keyspace::{Expiry, Slot, string_of};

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
            "key value [NX|XX|IFEQ value|IFNE value|IFDEQ digest|IFDNE digest] [GET] \
             [EX seconds|PX milliseconds|EXAT unix-seconds|PXAT unix-milliseconds|KEEPTTL]",
            "Gives a key a string, whatever it held.",
        ),
    Command::new("setnx", 3, setnx)
        .flags(flags!(Flags: WRITE DENYOOM FAST STEADY))
        .categories(flags!(Categories: STRING))
        .keys(&[KeySpec::at(1, flags!(KeyUse: OW INSERT))])
        .docs("key value", "Creates a string, unless the key is taken."),
    Command::new("setex", 4, |cx, args| set_for(cx, args, TimeUnit::Seconds, "setex"))
        .flags(flags!(Flags: WRITE DENYOOM STEADY))
        .categories(flags!(Categories: STRING))
        .keys(&[KeySpec::at(1, flags!(KeyUse: OW UPDATE))])
        .docs("key seconds value", "Gives a key a string for so many seconds."),
    Command::new("psetex", 4, |cx, args| set_for(cx, args, TimeUnit::Millis, "psetex"))
        .flags(flags!(Flags: WRITE DENYOOM STEADY))
        .categories(flags!(Categories: STRING))
        .keys(&[KeySpec::at(1, flags!(KeyUse: OW UPDATE))])
        .docs("key milliseconds value", "Gives a key a string for so many milliseconds."),
    Command::new("getset", 3, getset)
        .flags(flags!(Flags: WRITE DENYOOM FAST STEADY))
        .categories(flags!(Categories: STRING))
        .keys(&[KeySpec::at(1, flags!(KeyUse: RW ACCESS UPDATE))])
        .docs("key value", "Exchanges a key's string for another."),
    Command::new("getdel", 2, getdel)
        .flags(flags!(Flags: WRITE FAST STEADY))
        .categories(flags!(Categories: STRING))
        .keys(&[KeySpec::at(1, flags!(KeyUse: RW ACCESS DELETE))])
        .docs("key", "Reads a string and removes its key."),
    Command::new("getex", -2, getex)
        .flags(flags!(Flags: WRITE FAST STEADY))
        .categories(flags!(Categories: STRING))
        .keys(&[KeySpec::at(1, flags!(KeyUse: RW ACCESS UPDATE))])
        .docs(
            "key [EX seconds|PX milliseconds|EXAT unix-seconds|PXAT unix-milliseconds|PERSIST]",
            "Reads a string and changes its lifetime.",
        ),
    Command::new("mget", -2, mget)
        .flags(flags!(Flags: READONLY FAST STEADY))
        .categories(flags!(Categories: STRING))
        .keys(&[KeySpec::from(1, 1, flags!(KeyUse: RO ACCESS))])
        .tips(&["request_policy:multi_shard"])
        .docs("key [key ...]", "Reads several strings at one instant."),
    Command::new("mset", -3, mset)
        .flags(flags!(Flags: WRITE DENYOOM STEADY))
        .categories(flags!(Categories: STRING))
        .keys(&[KeySpec::from(1, 2, flags!(KeyUse: OW UPDATE))])
        .tips(&["request_policy:multi_shard", "response_policy:all_succeeded"])
        .docs("key value [key value ...]", "Gives several keys their strings at one instant."),
    Command::new("msetnx", -3, msetnx)
        .flags(flags!(Flags: WRITE DENYOOM STEADY))
        .categories(flags!(Categories: STRING))
        .keys(&[KeySpec::from(1, 2, flags!(KeyUse: OW INSERT))])
        .docs("key value [key value ...]", "Creates several strings, or none if any of the keys is taken."),
    Command::new("msetex", -4, msetex)
        .flags(flags!(Flags: WRITE DENYOOM STEADY))
        .categories(flags!(Categories: STRING))
        .keys(&[KeySpec::new(1, Search::CountedPairs, flags!(KeyUse: OW UPDATE))])
        .tips(&["request_policy:multi_shard", "response_policy:all_succeeded"])
        .docs(
            "numkeys key value [key value ...] [NX|XX] \
             [EX seconds|PX milliseconds|EXAT unix-seconds|PXAT unix-milliseconds|KEEPTTL]",
            "Gives several keys their strings and one lifetime, or none if any of them fails the condition.",
        ),
    Command::new("delex", -2, compared::delex)
        .flags(flags!(Flags: WRITE FAST))
        .categories(flags!(Categories: STRING))
        .keys(&[KeySpec::at(1, flags!(KeyUse: RW DELETE VARIABLE_FLAGS))])
        .docs("key [IFEQ value|IFNE value|IFDEQ digest|IFDNE digest]", "Removes a key, if its string passes a test."),
    Command::new("delifeq", 3, compared::delifeq)
        .flags(flags!(Flags: WRITE FAST STEADY))
        .categories(flags!(Categories: STRING))
        .keys(&[KeySpec::at(1, flags!(KeyUse: RM DELETE))])
        .docs("key value", "Removes a key, if it holds this string. This is Valkey's command."),
    Command::new("digest", 2, compared::digest)
        .flags(flags!(Flags: READONLY FAST))
        .categories(flags!(Categories: STRING))
        .keys(&[KeySpec::at(1, flags!(KeyUse: RO ACCESS))])
        .docs("key", "Gives a string's XXH3 hash, in 16 hexadecimal digits."),
];

/// Replies with a string, or nil. A large one is sent from where it lies.
#[inline(always)]
pub(super) fn reply_text(reply: &mut Reply, text: Option<Text<'_>>) {
    match text {
        Some(Text::Bytes(bytes)) => reply.bulk(bytes),
        Some(Text::Blob(blob)) => reply_shared(reply, blob, 0..blob.bytes().len()),
        None => reply.null(),
    }
}

fn get(cx: &mut Context<'_>, args: Args<'_>) -> Outcome {
    reply_text(cx.reply, cx.keys.read_string(&args[1])?);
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
        Options::parse_with(words, timing_keyword, |_, _, _| false)
    }

    /// `takes` is offered any other option with its value, and the options that came before.
    #[inline]
    fn parse_with(
        words: Args<'a>,
        timing_keyword: &str,
        mut takes: impl FnMut(&[u8], &'a [u8], &Options<'a>) -> bool,
    ) -> Outcome<Options<'a>> {
        let (mut options, mut words) = (Options::default(), words.iter());
        while let Some(word) = words.next() {
            if let Some(unit) = keyword(word, &TimeUnit::OPTIONS) {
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
            } else if !words.next().is_some_and(|value| takes(word, value, &options)) {
                return Err(Error::Syntax);
            }
        }
        Ok(options)
    }

    /// What a write with these options does to its key's lifetime.
    #[inline(always)]
    fn expiry(&self, now: UnixMillis, command: &str) -> Outcome<Expiry> {
        Ok(match self.timing {
            None => Expiry::Never,
            Some(Timing::Keyword) => Expiry::Keep,
            Some(Timing::Number(unit, word)) => {
                let deadline = deadline(unit, word, now, command)?;
                unit.expiry(deadline, self.condition == Some(Condition::Absent))
            }
        })
    }
}

/// The deadline of a string command, whose number must be positive.
#[inline]
fn deadline(unit: TimeUnit, word: &[u8], now: UnixMillis, command: &str) -> Outcome<UnixMillis> {
    let number = integer(word)?;
    unit.deadline(number, now).filter(|_| number > 0).ok_or_else(|| invalid_expire_time(command))
}

fn set(cx: &mut Context<'_>, args: Args<'_>) -> Outcome {
    if args.len() > 3 {
        return set_with_options(cx, args);
    }
    cx.keys.slot(&args[1]).replace(&args[2])?;
    cx.reply.ok();
    Ok(())
}

#[inline(never)]
fn set_with_options(cx: &mut Context<'_>, args: Args<'_>) -> Outcome {
    // Comparisons are read only after the common options have failed, so that those pay nothing for them.
    let Ok(options) = Options::parse(args.skip(3), "KEEPTTL") else { return compared::set(cx, args) };
    let expiry = options.expiry(cx.keys.now, "set")?;
    set_with(cx, &args[1], &args[2], expiry, &options)
}

#[inline(always)]
fn set_with(cx: &mut Context<'_>, key: &[u8], value: &[u8], expiry: Expiry, options: &Options<'_>) -> Outcome {
    let allowed = write(cx, key, value, expiry, options)?;
    match (options.get, allowed) {
        (true, _) => {}
        (false, true) => cx.reply.ok(),
        (false, false) => cx.reply.null(),
    }
    Ok(())
}

/// Sets a key if the options' condition allows, and returns whether it did. The only reply is that of their `GET`.
#[inline(always)]
fn write(cx: &mut Context<'_>, key: &[u8], value: &[u8], expiry: Expiry, options: &Options<'_>) -> Outcome<bool> {
    #[inline(never)]
    fn reply_with_old(mut slot: Slot<'_, '_>, new_len: Option<usize>, reply: &mut Reply) -> Outcome {
        slot.string_len()?;
        new_len.map_or(Ok(()), |len| slot.reserve(len))?;
        slot.count_read();
        reply_text(reply, slot.string()?);
        Ok(())
    }
    let mut slot = cx.keys.slot(key);
    let allowed = options.condition.is_none_or(|condition| slot.exists() == (condition == Condition::Present));
    if options.get {
        reply_with_old(slot.lend(), allowed.then_some(value.len()), cx.reply)?;
    }
    if allowed {
        slot.assign(value, expiry)?;
    } else {
        slot.touch_as_read();
    }
    Ok(allowed)
}

fn setnx(cx: &mut Context<'_>, args: Args<'_>) -> Outcome {
    let options = Options { condition: Some(Condition::Absent), ..Options::default() };
    let created = write(cx, &args[1], &args[2], Expiry::Never, &options)?;
    cx.reply.count(created.into());
    Ok(())
}

fn set_for(cx: &mut Context<'_>, args: Args<'_>, unit: TimeUnit, command: &str) -> Outcome {
    let deadline = deadline(unit, &args[2], cx.keys.now, command)?;
    cx.keys.slot(&args[1]).assign(&args[3], unit.expiry(deadline, false))?;
    cx.reply.ok();
    Ok(())
}

fn getset(cx: &mut Context<'_>, args: Args<'_>) -> Outcome {
    write(cx, &args[1], &args[2], Expiry::Never, &Options { get: true, ..Options::default() }).map(drop)
}

fn getdel(cx: &mut Context<'_>, args: Args<'_>) -> Outcome {
    let mut slot = cx.keys.slot(&args[1]);
    slot.count_read();
    reply_text(cx.reply, slot.string()?);
    slot.remove();
    Ok(())
}

fn getex(cx: &mut Context<'_>, args: Args<'_>) -> Outcome {
    let Options { condition: None, get: false, timing } = Options::parse(args.skip(2), "PERSIST")? else {
        return Err(Error::Syntax);
    };
    let now = cx.keys.now;
    let found = cx.keys.read_fully(&args[1]);
    let entry = found.as_ref().map(|(entry, _)| *entry);
    let text = string_of(found)?;
    // Redis does not look at the number unless the key exists.
    let expiry = match (entry, timing) {
        (Some(_), Some(Timing::Number(unit, word))) => Some(unit.expiry(deadline(unit, word, now, "getex")?, false)),
        (Some(entry), Some(Timing::Keyword)) => entry.deadline().map(|_| Expiry::Never),
        _ => None,
    };
    reply_text(cx.reply, text);
    if let Some(expiry) = expiry {
        cx.keys.slot(&args[1]).expire(expiry);
    }
    Ok(())
}

fn mget(cx: &mut Context<'_>, args: Args<'_>) -> Outcome {
    cx.reply.array(args.len() - 1);
    args.skip(1).iter().for_each(|key| reply_text(cx.reply, cx.keys.read_string(key).ok().flatten()));
    Ok(())
}

/// The words after the name, which must be keys and values by turns.
fn pairs<'a>(args: Args<'a>, command: &'static str) -> Outcome<Args<'a>> {
    Some(args.skip(1)).filter(|pairs| pairs.len().is_multiple_of(2)).ok_or(Error::Arity(command))
}

/// Sets the keys of the first `count` pairs.
fn set_all(cx: &mut Context<'_>, pairs: Args<'_>, count: usize, expiry: Expiry) -> Outcome {
    cx.keys.reserve(pairs.iter().zip(pairs.skip(1).iter().map(<[u8]>::len)).step_by(2).take(count))?;
    // Here Redis announces the lifetime before the value.
    let events = Events(expiry.is_timed().then_some(Event::Expire), Some(Event::Set));
    (0..count).try_for_each(|pair| cx.keys.slot(&pairs[2 * pair]).assign_as(events, &pairs[2 * pair + 1], expiry))
}

fn mset(cx: &mut Context<'_>, args: Args<'_>) -> Outcome {
    set_all(cx, pairs(args, "mset")?, args.len() / 2, Expiry::Never)?;
    cx.reply.ok();
    Ok(())
}

/// The same if all of them meet the condition. It replies whether they did.
fn set_all_if(
    cx: &mut Context<'_>,
    pairs: Args<'_>,
    count: usize,
    expiry: Expiry,
    condition: Option<Condition>,
) -> Outcome {
    let mut keys = pairs.iter().step_by(2).take(count);
    let unfit = condition.and_then(|it| keys.find(|key| cx.keys.slot(key).exists() != (it == Condition::Present)));
    match unfit {
        None => set_all(cx, pairs, count, expiry)?,
        Some(key) => cx.keys.slot(key).touch_as_read(),
    }
    cx.reply.count(unfit.is_none().into());
    Ok(())
}

fn msetnx(cx: &mut Context<'_>, args: Args<'_>) -> Outcome {
    set_all_if(cx, pairs(args, "msetnx")?, args.len() / 2, Expiry::Never, Some(Condition::Absent))
}

fn msetex(cx: &mut Context<'_>, args: Args<'_>) -> Outcome {
    let count = parse_i64(&args[1]).filter(|count| (1..=i32::MAX.into()).contains(count));
    let (count, pairs) = (count.ok_or(Error::Said("ERR invalid numkeys value"))? as usize, args.skip(2));
    if pairs.len() < 2 * count {
        return Err(Error::Said("ERR wrong number of key-value pairs"));
    }
    let options @ Options { get: false, .. } = Options::parse(pairs.skip(2 * count), "KEEPTTL")? else {
        return Err(Error::Syntax);
    };
    set_all_if(cx, pairs, count, options.expiry(cx.keys.now, "msetex")?, options.condition)
}

#[cfg(test)]
mod tests {
    use crate::testing::Rig;

    #[test]
    fn getex_judges_its_number_only_if_the_key_exists() {
        let mut rig = Rig::new("");
        assert_eq!(rig.call("GETEX k EX 0\nGETEX k NX"), "$-1 -ERR syntax error");
        assert_eq!(rig.call("SETEX k 9 v\nGETEX k EX 0"), "+OK -ERR invalid expire time in 'getex' command");
        assert_eq!(rig.call("TTL k\nGETEX k PERSIST\nTTL k"), ":9 $1 v :-1");
        assert_eq!(rig.call("GETEX k PXAT 1\nEXISTS k"), "$1 v :0");
    }

    #[test]
    fn msetnx_takes_a_dead_key_for_a_free_one() {
        let mut rig = Rig::new("");
        assert_eq!(rig.call("PSETEX b 5 old\nMSETNX a 1 b 2\nEXISTS a"), "+OK :0 :0");
        rig.advance(6);
        assert_eq!(rig.call("MSETNX a 1 b 2\nMGET a b c"), ":1 *3 $1 1 $1 2 $-1");
    }

    #[test]
    fn msetex_with_a_deadline_that_has_passed_leaves_no_key() {
        assert_eq!(Rig::new("").call("SET a old\nMSETEX 2 a 1 b 2 PXAT 1\nDBSIZE"), "+OK :1 :0");
    }

    #[test]
    fn an_mset_that_does_not_fit_writes_nothing() {
        let mut rig = Rig::new("--maxmemory 2mb");
        assert_eq!(rig.call("SETRANGE filler 2030000 x"), ":2030001");
        let value = "v".repeat(25_000);
        assert!(rig.call(&format!("MSET a 1 b {value} c {value}")).starts_with("+OK"));
        assert!(rig.call(&format!("MSET d 1 e {value} f {value}")).starts_with("-OOM"));
        assert_eq!(rig.call("EXISTS d e f"), ":0");
    }
}
