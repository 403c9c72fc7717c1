//! Strings as numbers.

use resp::{Args, LongDouble};

use super::arguments::integer;
use super::strings::bounded;
use crate::command::{Command, Handler, KeySpec, flags};
use crate::context::Context;
use crate::error::{Error, Outcome};
use crate::events::Event;

pub(super) const COMMANDS: &[Command] = &[
    counter("incr", 2, |cx, args| add(cx, &args[1], 1)).docs("key", "Adds one to an integer."),
    counter("decr", 2, |cx, args| add(cx, &args[1], -1)).docs("key", "Takes one from an integer."),
    counter("incrby", 3, |cx, args| add(cx, &args[1], integer(&args[2])?))
        .docs("key increment", "Adds an amount to an integer."),
    counter("decrby", 3, decrby).docs("key decrement", "Takes an amount from an integer."),
    // Not steady: a few digits of exponent can stand for thousands of digits to print.
    counter("incrbyfloat", 3, incrbyfloat)
        .flags(flags!(Flags: WRITE DENYOOM FAST))
        .docs("key increment", "Adds an amount to a number that may have a fraction."),
    counter("increx", -2, bounded::increx).flags(flags!(Flags: WRITE DENYOOM FAST)).docs(
        "key [BYFLOAT increment|BYINT increment] [SATURATE] [LBOUND lowerbound] [UBOUND upperbound] \
         [EX seconds|PX milliseconds|EXAT unix-seconds|PXAT unix-milliseconds|PERSIST] [ENX]",
        "Adds an amount to a number within bounds, and may change its lifetime.",
    ),
];

const fn counter(name: &'static str, arity: i32, handler: Handler) -> Command {
    Command::new(name, arity, handler)
        .flags(flags!(Flags: WRITE DENYOOM FAST STEADY))
        .categories(flags!(Categories: STRING))
        .keys(const { &[KeySpec::at(1, flags!(KeyUse: RW ACCESS UPDATE))] })
}

#[inline(always)]
pub(super) fn sum(old: i64, amount: i64) -> Outcome<i64> {
    let Some(new) = old.checked_add(amount) else {
        return Err(Error::Said("ERR increment or decrement would overflow"));
    };
    Ok(new)
}

pub(super) fn long_float(text: &[u8]) -> Outcome<LongDouble> {
    LongDouble::parse(text).ok_or(Error::Said("ERR value is not a valid float"))
}

/// The sum, as it is stored.
pub(super) fn float_sum(old: LongDouble, amount: LongDouble) -> Outcome<String> {
    Ok(old.checked_add(amount).ok_or(Error::Said("ERR increment would produce NaN or Infinity"))?.to_string())
}

#[inline(always)]
fn add(cx: &mut Context<'_>, key: &[u8], amount: i64) -> Outcome {
    let mut slot = cx.keys.slot(key);
    let old = match slot.string()? {
        Some(text) => integer(text.bytes())?,
        None => 0,
    };
    let new = sum(old, amount)?;
    slot.update(itoa::Buffer::new().format(new).as_bytes())?;
    cx.keys.announce(Event::Incrby, key);
    cx.reply.integer(new);
    Ok(())
}

fn decrby(cx: &mut Context<'_>, args: Args<'_>) -> Outcome {
    add(cx, &args[1], integer(&args[2])?.checked_neg().ok_or(Error::Said("ERR decrement would overflow"))?)
}

fn incrbyfloat(cx: &mut Context<'_>, args: Args<'_>) -> Outcome {
    let mut slot = cx.keys.slot(&args[1]);
    let old = slot.string()?.map_or(Ok(LongDouble::ZERO), |text| long_float(text.bytes()))?;
    let new = float_sum(old, long_float(&args[2])?)?;
    slot.update(new.as_bytes())?;
    cx.keys.announce(Event::Incrbyfloat, &args[1]);
    cx.reply.bulk(new.as_bytes());
    Ok(())
}

#[cfg(test)]
mod tests {
    use crate::testing::Rig;

    #[test]
    fn counting_keeps_the_lifetime_and_starts_afresh_after_it() {
        let mut rig = Rig::new("");
        assert_eq!(rig.call("SET k 9 PX 50\nINCR k\nINCRBYFLOAT k 0.5\nPTTL k"), "+OK :10 $4 10.5 :50");
        rig.advance(51);
        assert_eq!(rig.call("DECRBY k 3\nPTTL k"), ":-3 :-1");
    }

    #[test]
    fn a_counter_is_right_across_every_change_of_length_and_sign() {
        let (mut rig, mut count) = (Rig::new(""), 0i64);
        for amount in [0, 9, 1, -1, -9, -5, 20, -25, 5, 104, -1, 1 << 62, 1 << 60, -(1 << 62)] {
            count += amount;
            assert_eq!(rig.call(&format!("INCRBY k {amount}")), format!(":{count}"));
            assert!(rig.call("GET k").ends_with(&format!(" {count}")));
        }
    }

    #[test]
    fn an_overflow_changes_nothing() {
        let mut rig = Rig::new("");
        assert_eq!(rig.call("DECRBY k -9223372036854775808\nEXISTS k"), "-ERR decrement would overflow :0");
        rig.call("SET k -9223372036854775808");
        assert_eq!(rig.call("DECR k\nINCR k"), "-ERR increment or decrement would overflow :-9223372036854775807");
    }
}
