//! `INCREX`: counting within bounds, and for a time.

use resp::{Args, LongDouble, Protocol, Reply, parse_i64};

use super::deadline;
use crate::commands::arguments::{TimeUnit, is, keyword};
use crate::context::Context;
use crate::error::{Error, Outcome};
use crate::events::{Event, Events};
use crate::keyspace::Expiry;

/// What a call counts in.
trait Number: Copy + PartialOrd {
    const ZERO: Self;
    /// What a word is not, if it cannot be read.
    const KIND: &str;
    /// What becomes of a difference that is too great.
    const EXCESS: &str;
    const EVENT: Event;

    fn parse(word: &[u8]) -> Option<Self>;
    /// The least and the greatest.
    fn limits() -> [Self; 2];
    fn is_finite(self) -> bool;
    fn plus(self, other: Self) -> Option<Self>;
    fn minus(self, other: Self) -> Option<Self>;
    /// Shows it as it is stored.
    fn spell<T>(self, show: impl FnOnce(&[u8]) -> T) -> T;
    fn reply(self, reply: &mut Reply);
}

impl Number for i64 {
    const ZERO: i64 = 0;
    const KIND: &str = "an integer or out of range";
    const EXCESS: &str = "overflow";
    const EVENT: Event = Event::Incrby;

    fn parse(word: &[u8]) -> Option<i64> {
        parse_i64(word)
    }

    fn limits() -> [i64; 2] {
        [i64::MIN, i64::MAX]
    }

    fn is_finite(self) -> bool {
        true
    }

    fn plus(self, other: i64) -> Option<i64> {
        self.checked_add(other)
    }

    fn minus(self, other: i64) -> Option<i64> {
        self.checked_sub(other)
    }

    fn spell<T>(self, show: impl FnOnce(&[u8]) -> T) -> T {
        show(itoa::Buffer::new().format(self).as_bytes())
    }

    fn reply(self, reply: &mut Reply) {
        reply.integer(self);
    }
}

impl Number for LongDouble {
    const ZERO: LongDouble = LongDouble::ZERO;
    const KIND: &str = "a valid float";
    const EXCESS: &str = "be Infinity";
    const EVENT: Event = Event::Incrbyfloat;

    fn parse(word: &[u8]) -> Option<LongDouble> {
        LongDouble::parse(word)
    }

    fn limits() -> [LongDouble; 2] {
        [-LongDouble::largest(), LongDouble::largest()]
    }

    fn is_finite(self) -> bool {
        LongDouble::is_finite(self)
    }

    fn plus(self, other: LongDouble) -> Option<LongDouble> {
        self.checked_add(other)
    }

    fn minus(self, other: LongDouble) -> Option<LongDouble> {
        self.checked_add(-other)
    }

    fn spell<T>(self, show: impl FnOnce(&[u8]) -> T) -> T {
        show(self.to_string().as_bytes())
    }

    fn reply(self, reply: &mut Reply) {
        self.spell(|text| if reply.protocol == Protocol::Resp2 { reply.bulk(text) } else { reply.line(b',', text) });
    }
}

fn read<N: Number>(word: &[u8], what: &str) -> Outcome<N> {
    N::parse(word).ok_or_else(|| Error::other(format_args!("{what} is not {}", N::KIND)))
}

#[derive(Clone, Copy)]
enum Amount {
    Integer(i64),
    Float(LongDouble),
}

/// No option may be repeated.
#[derive(Default)]
struct Options<'a> {
    amount: Option<Amount>,
    lower: Option<&'a [u8]>,
    upper: Option<&'a [u8]>,
    saturates: bool,
    timing: Option<(TimeUnit, &'a [u8])>,
    persists: bool,
    /// The timing is only for a key that has no deadline.
    spares_deadline: bool,
}

impl<'a> Options<'a> {
    fn parse(words: Args<'a>) -> Outcome<Options<'a>> {
        let (mut options, mut words) = (Options::default(), words.iter());
        while let Some(word) = words.next() {
            let (mut value, is_timed) =
                (|| words.next().ok_or(Error::Syntax), options.timing.is_some() || options.persists);
            if is(word, "BYINT") && options.amount.is_none() {
                options.amount = Some(Amount::Integer(read(value()?, "Increment")?));
            } else if is(word, "BYFLOAT") && options.amount.is_none() {
                let amount = Some(read(value()?, "Increment")?).filter(|&amount| LongDouble::is_finite(amount));
                options.amount =
                    Some(Amount::Float(amount.ok_or(Error::Said("ERR BYFLOAT increment cannot be Infinity"))?));
            } else if is(word, "LBOUND") && options.lower.is_none() {
                options.lower = Some(value()?);
            } else if is(word, "UBOUND") && options.upper.is_none() {
                options.upper = Some(value()?);
            } else if is(word, "SATURATE") && !options.saturates {
                options.saturates = true;
            } else if is(word, "ENX") && !options.spares_deadline && !options.persists {
                options.spares_deadline = true;
            } else if is(word, "PERSIST") && !options.spares_deadline && !is_timed {
                options.persists = true;
            } else {
                let unit = keyword(word, &TimeUnit::OPTIONS).filter(|_| !is_timed).ok_or(Error::Syntax)?;
                options.timing = Some((unit, value()?));
            }
        }
        Ok(options)
    }

    fn bounds<N: Number>(&self) -> Outcome<[N; 2]> {
        let [least, greatest] = N::limits();
        let lower = self.lower.map_or(Ok(least), |word| read(word, "LBOUND"))?;
        let upper = self.upper.map_or(Ok(greatest), |word| read(word, "UBOUND"))?;
        if lower > upper { Err(Error::Said("ERR LBOUND can't be greater than UBOUND")) } else { Ok([lower, upper]) }
    }
}

pub(in crate::commands) fn increx(cx: &mut Context<'_>, args: Args<'_>) -> Outcome {
    let options = Options::parse(args.skip(2))?;
    match options.amount.unwrap_or(Amount::Integer(1)) {
        Amount::Integer(amount) => add(cx, &args[1], amount, &options),
        Amount::Float(amount) => add(cx, &args[1], amount, &options),
    }
}

fn add<N: Number>(cx: &mut Context<'_>, key: &[u8], amount: N, options: &Options<'_>) -> Outcome {
    let [lower, upper] = options.bounds::<N>()?;
    if options.spares_deadline && options.timing.is_none() {
        return Err(Error::Said("ERR ENX flag requires an expiration"));
    }
    let deadline = options
        .timing
        .map(|(unit, word)| deadline(unit, word, cx.keys.now, "increx").map(|at| unit.expiry(at, false)))
        .transpose()?;
    let mut slot = cx.keys.slot(key);
    let old = slot.string()?.map_or(Ok(N::ZERO), |text| read(text.bytes(), "value"))?;
    if !old.is_finite() {
        return Err(Error::Said("ERR value cannot be Infinity"));
    }
    let new = match old.plus(amount) {
        Some(sum) if lower <= sum && sum <= upper => Some(sum),
        _ if !options.saturates => None,
        Some(sum) => Some(if sum < lower { lower } else { upper }),
        None => Some(if amount < N::ZERO { lower } else { upper }),
    };
    let applied = new.map_or(Some(N::ZERO), |new| new.minus(old));
    let applied = applied.ok_or_else(|| Error::other(format_args!("applied increment would {}", N::EXCESS)))?;
    let had_deadline = slot.entry().is_some_and(|entry| entry.deadline().is_some());
    let (expiry, retiming) = match deadline.filter(|_| !(options.spares_deadline && had_deadline)) {
        Some(expiry) => (expiry, Some(Event::Expire)),
        None if options.persists && had_deadline => (Expiry::Never, Some(Event::Persist)),
        None => (Expiry::Keep, None),
    };
    match new {
        Some(new) => {
            new.spell(|text| slot.set(text, expiry))?;
            if slot.exists() {
                cx.keys.announce(Events(Some(N::EVENT), retiming), key);
            }
        }
        None => slot.touch_as_read(),
    }
    cx.reply.array(2);
    new.unwrap_or(old).reply(cx.reply);
    applied.reply(cx.reply);
    Ok(())
}

#[cfg(test)]
mod tests {
    use crate::testing::Rig;

    #[test]
    fn a_rate_limit_refuses_at_its_bound_and_starts_afresh_when_its_first_deadline_passes() {
        let (mut rig, hit) = (Rig::new(""), "INCREX hits UBOUND 2 PX 100 ENX");
        assert_eq!(rig.call(hit), "*2 :1 :1");
        rig.advance(60);
        assert_eq!(rig.call(&format!("{hit}\n{hit}\nPTTL hits")), "*2 :2 :1 *2 :2 :0 :40");
        rig.advance(41);
        assert_eq!(rig.call(&format!("{hit}\nPTTL hits")), "*2 :1 :1 :100");
    }
}
