//! Setting, reading and removing lifetimes.

use resp::Args;
use store::UnixMillis;

use super::arguments::{TimeUnit, integer, invalid_expire_time, is};
use crate::command::{Command, Handler, KeySpec, flags};
use crate::context::Context;
use crate::error::{Error, Outcome, quoting_last};
use crate::keyspace::Expiry;

pub(super) const COMMANDS: &[Command] = &[
    writer("expire", -3, |cx, args| expire(cx, args, TimeUnit::Seconds, "expire"))
        .docs("key seconds [NX|XX|GT|LT]", "Gives a key so many seconds to live."),
    writer("pexpire", -3, |cx, args| expire(cx, args, TimeUnit::Millis, "pexpire"))
        .docs("key milliseconds [NX|XX|GT|LT]", "Gives a key so many milliseconds to live."),
    writer("expireat", -3, |cx, args| expire(cx, args, TimeUnit::UnixSeconds, "expireat"))
        .docs("key unix-seconds [NX|XX|GT|LT]", "Gives a key a deadline in Unix seconds."),
    writer("pexpireat", -3, |cx, args| expire(cx, args, TimeUnit::UnixMillis, "pexpireat"))
        .docs("key unix-milliseconds [NX|XX|GT|LT]", "Gives a key a deadline in Unix milliseconds."),
    writer("persist", 2, persist).docs("key", "Takes a key's deadline away."),
    reader("ttl", |cx, args| tell(cx, args, TimeUnit::Seconds))
        .tips(&["nondeterministic_output"])
        .docs("key", "Tells how many seconds a key has left."),
    reader("pttl", |cx, args| tell(cx, args, TimeUnit::Millis))
        .tips(&["nondeterministic_output"])
        .docs("key", "Tells how many milliseconds a key has left."),
    reader("expiretime", |cx, args| tell(cx, args, TimeUnit::UnixSeconds))
        .docs("key", "Tells a key's deadline in Unix seconds."),
    reader("pexpiretime", |cx, args| tell(cx, args, TimeUnit::UnixMillis))
        .docs("key", "Tells a key's deadline in Unix milliseconds."),
];

const fn writer(name: &'static str, arity: i32, handler: Handler) -> Command {
    Command::new(name, arity, handler)
        .flags(flags!(Flags: WRITE FAST STEADY))
        .categories(flags!(Categories: KEYSPACE))
        .keys(const { &[KeySpec::at(1, flags!(KeyUse: RW UPDATE))] })
}

const fn reader(name: &'static str, handler: Handler) -> Command {
    Command::new(name, 2, handler)
        .flags(flags!(Flags: READONLY FAST STEADY))
        .categories(flags!(Categories: KEYSPACE))
        .keys(const { &[KeySpec::at(1, flags!(KeyUse: RO ACCESS))] })
}

#[derive(Default)]
pub(super) struct Conditions {
    endless: bool,
    volatile: bool,
    later: bool,
    sooner: bool,
}

impl Conditions {
    fn parse(words: Args<'_>) -> Outcome<Conditions> {
        let mut given = Conditions::default();
        if let Some(word) = words.iter().find(|word| !given.add(word)) {
            return Err(quoting_last("ERR Unsupported option ", word));
        }
        if given.endless && (given.volatile || given.later || given.sooner) {
            return Err(Error::Said("ERR NX and XX, GT or LT options at the same time are not compatible"));
        }
        if given.later && given.sooner {
            return Err(Error::Said("ERR GT and LT options at the same time are not compatible"));
        }
        Ok(given)
    }

    /// False means that the word is no condition.
    pub fn add(&mut self, word: &[u8]) -> bool {
        match word {
            _ if is(word, "NX") => self.endless = true,
            _ if is(word, "XX") => self.volatile = true,
            _ if is(word, "GT") => self.later = true,
            _ if is(word, "LT") => self.sooner = true,
            _ => return false,
        }
        true
    }

    pub fn count(&self) -> usize {
        [self.endless, self.volatile, self.later, self.sooner].into_iter().map(usize::from).sum()
    }

    pub fn allow(&self, old: Option<UnixMillis>, new: UnixMillis) -> bool {
        match old {
            None => !self.volatile && !self.later,
            Some(old) => !self.endless && (!self.later || new > old) && (!self.sooner || new < old),
        }
    }
}

fn expire(cx: &mut Context<'_>, args: Args<'_>, unit: TimeUnit, command: &str) -> Outcome {
    let conditions = Conditions::parse(args.skip(3))?;
    let new = unit.deadline(integer(&args[2])?, cx.keys.now).ok_or_else(|| invalid_expire_time(command))?;
    change_if(cx, &args[1], unit.expiry(new, false), |old| conditions.allow(old, new))
}

fn persist(cx: &mut Context<'_>, args: Args<'_>) -> Outcome {
    change_if(cx, &args[1], Expiry::Never, |old| old.is_some())
}

fn change_if(cx: &mut Context<'_>, key: &[u8], expiry: Expiry, allow: impl Fn(Option<UnixMillis>) -> bool) -> Outcome {
    let mut slot = cx.keys.slot(key);
    let allowed = slot.entry().is_some_and(|entry| allow(entry.deadline()));
    if allowed {
        slot.expire(expiry);
    } else {
        slot.touch_as_read();
    }
    cx.reply.count(allowed.into());
    Ok(())
}

fn tell(cx: &mut Context<'_>, args: Args<'_>, unit: TimeUnit) -> Outcome {
    let now = cx.keys.now;
    cx.reply.integer(match cx.keys.peek(&args[1]).map(|entry| entry.deadline()) {
        None => -2,
        Some(None) => -1,
        Some(Some(deadline)) => unit.number(deadline, now),
    });
    Ok(())
}

#[cfg(test)]
mod tests {
    use crate::testing::Rig;

    #[test]
    fn a_key_without_a_deadline_counts_as_endless() {
        let mut rig = Rig::new("");
        assert_eq!(rig.call("SET k v\nEXPIRE k 50 GT\nEXPIRE k 50 LT XX\nEXPIRE k 50 LT"), "+OK :0 :0 :1");
        assert_eq!(rig.call("EXPIRE k 50 GT\nEXPIRE k -1 NX\nPERSIST k\nPERSIST k"), ":0 :0 :1 :0");
        assert_eq!(rig.call("EXPIRE k 0 LT\nTTL k"), ":1 :-2");
    }

    #[test]
    fn seconds_are_rounded_to_the_nearest() {
        let mut rig = Rig::new("");
        assert_eq!(rig.call("PSETEX k 1500 v\nTTL k"), "+OK :2");
        rig.advance(1);
        assert_eq!(rig.call("TTL k\nPTTL k"), ":1 :1499");
    }

    #[test]
    fn the_last_representable_deadline_is_kept_and_a_later_one_refused() {
        let mut rig = Rig::new("");
        assert_eq!(rig.call("SET k v\nPEXPIREAT k 9223372036854775807\nEXPIRETIME k"), "+OK :1 :9223372036854776");
        assert_eq!(rig.call("PEXPIRE k 9223372036854775807"), "-ERR invalid expire time in 'pexpire' command");
    }
}
