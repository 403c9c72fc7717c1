//! Reading the kinds of argument that many commands take.

use std::ops::Range;

use collections::End;
use resp::Args;
use store::UnixMillis;

use crate::context::Context;
use crate::error::{Error, Outcome};
use crate::keyspace::Expiry;

/// Whether a word is this keyword, in any letter case.
#[inline]
pub(super) fn is(word: &[u8], keyword: &str) -> bool {
    word.eq_ignore_ascii_case(keyword.as_bytes())
}

/// What a word means, if it is one of these keywords.
#[inline]
pub(super) fn keyword<T: Copy>(word: &[u8], meanings: &[(&str, T)]) -> Option<T> {
    meanings.iter().find(|(name, _)| is(word, name)).map(|&(_, meaning)| meaning)
}

#[inline(always)]
pub(super) fn integer(word: &[u8]) -> Outcome<i64> {
    resp::parse_i64(word).ok_or(Error::NotInteger)
}

/// An integer whose sign tells a direction, and so must have an opposite.
pub(super) fn signed_count(word: &[u8]) -> Outcome<i64> {
    match integer(word)? {
        i64::MIN => Err(Error::other(format_args!("value is out of range, value must between -{0} and {0}", i64::MAX))),
        count => Ok(count),
    }
}

/// A limit for which zero stands for no limit.
pub(super) fn or_all(most: usize) -> usize {
    if most == 0 { usize::MAX } else { most }
}

#[inline(always)]
pub(super) fn float(word: &[u8]) -> Outcome<f64> {
    resp::parse_f64(word).ok_or(Error::Said("ERR value is not a valid float"))
}

/// The arguments of `LMPOP`, `ZMPOP` and their blocking forms.
#[derive(Clone, Copy)]
pub(super) struct MultiPop<'a> {
    from_keys: Args<'a>,
    key_count: usize,
    pub end: End,
    pub count: usize,
}

impl<'a> MultiPop<'a> {
    /// `words` start with the number of keys. `front` and `back` are the keywords for the two ends.
    pub fn parse(words: Args<'a>, front: &str, back: &str) -> Outcome<MultiPop<'a>> {
        let key_count = key_count(&words[0])?;
        let rest = words.skip(1).skip(key_count);
        let end = rest.get(0).and_then(|word| keyword(word, &[(front, End::Front), (back, End::Back)]));
        let mut pop = MultiPop { from_keys: words.skip(1), key_count, end: end.ok_or(Error::Syntax)?, count: 1 };
        if rest.len() >= 3 && is(&rest[1], "count") {
            pop.count = positive(&rest[2]).ok_or(Error::Said("ERR count should be greater than 0"))?;
        }
        if rest.len() == 1 || rest.len() == 3 && is(&rest[1], "count") { Ok(pop) } else { Err(Error::Syntax) }
    }

    pub fn keys(self) -> impl Iterator<Item = &'a [u8]> + Clone {
        self.from_keys.iter().take(self.key_count)
    }
}

fn positive(word: &[u8]) -> Option<usize> {
    resp::parse_i64(word).filter(|&number| number > 0).map(|number| number as usize)
}

/// How many keys follow.
pub(super) fn key_count(word: &[u8]) -> Outcome<usize> {
    positive(word).ok_or(Error::Said("ERR numkeys should be greater than 0"))
}

/// How many items a command is to pop.
pub(super) fn pop_count(word: &[u8]) -> Outcome<usize> {
    let count = resp::parse_i64(word).and_then(|count| usize::try_from(count).ok());
    count.ok_or(Error::Said("ERR value is out of range, must be positive"))
}

/// How a number stands for a deadline.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum TimeUnit {
    Seconds,
    Millis,
    UnixSeconds,
    UnixMillis,
}

impl TimeUnit {
    /// The options that take such a number.
    pub const OPTIONS: [(&str, TimeUnit); 4] = [
        ("EX", TimeUnit::Seconds),
        ("PX", TimeUnit::Millis),
        ("EXAT", TimeUnit::UnixSeconds),
        ("PXAT", TimeUnit::UnixMillis),
    ];

    /// For a deadline that was given in this unit.
    #[inline(always)]
    pub fn expiry(self, deadline: UnixMillis, is_lease: bool) -> Expiry {
        Expiry::Timed { deadline, is_relative: matches!(self, TimeUnit::Seconds | TimeUnit::Millis), is_lease }
    }

    /// `None` if the deadline does not fit 64 bits.
    #[inline]
    pub fn deadline(self, number: i64, now: UnixMillis) -> Option<UnixMillis> {
        number.checked_mul(self.millis())?.checked_add(self.origin(now).0).map(UnixMillis)
    }

    /// The nearest number that stands for a deadline still to come.
    #[inline]
    pub fn number(self, deadline: UnixMillis, now: UnixMillis) -> i64 {
        let (span, unit) = (deadline.since(self.origin(now)), self.millis());
        span / unit + i64::from(span % unit * 2 >= unit)
    }

    /// The least number that stands for that deadline or a later one.
    pub fn number_rounded_up(self, deadline: UnixMillis, now: UnixMillis) -> i64 {
        (deadline.since(self.origin(now)) + self.millis() - 1) / self.millis()
    }

    #[inline]
    fn millis(self) -> i64 {
        if matches!(self, TimeUnit::Seconds | TimeUnit::UnixSeconds) { 1000 } else { 1 }
    }

    #[inline]
    fn origin(self, now: UnixMillis) -> UnixMillis {
        if matches!(self, TimeUnit::Seconds | TimeUnit::Millis) { now } else { UnixMillis(0) }
    }
}

#[cold]
pub(super) fn invalid_expire_time(command: &str) -> Error {
    Error::other(format_args!("invalid expire time in '{command}' command"))
}

/// The length past which a string may not grow.
#[inline]
pub(super) fn longest_string(cx: &Context<'_>) -> usize {
    // More than any machine holds, and small enough that sums of lengths and counts of bits cannot overflow.
    const CAP: u64 = 1 << 48;
    cx.keys.settings.proto_max_bulk_len.min(CAP) as usize
}

/// The first and last of a run of bytes or bits. A negative one counts from the end.
#[derive(Clone, Copy)]
pub(super) struct Bounds {
    pub first: i64,
    pub last: i64,
}

impl Bounds {
    pub const ALL: Bounds = Bounds { first: 0, last: -1 };

    pub fn parse(first: &[u8], last: &[u8]) -> Outcome<Bounds> {
        Ok(Bounds { first: integer(first)?, last: integer(last)? })
    }

    /// What they take in of `len` items. As in Redis, a bound before the start stands for the first item.
    pub fn clamped(self, len: usize) -> Range<usize> {
        let place = |bound: i64| if bound < 0 { (bound + len as i64).max(0) } else { bound } as usize;
        let end = len.min(place(self.last) + 1);
        place(self.first).min(end)..end
    }

    /// The same for a collection, where a last bound before the start takes in nothing.
    #[inline]
    pub fn ranks(self, len: usize) -> Range<usize> {
        if self.last < -(len as i64) { 0..0 } else { self.clamped(len) }
    }

    /// As [`Self::clamped`], but bounds in the wrong order take in nothing even if both are before the start.
    pub fn within(self, len: usize) -> Range<usize> {
        if self.first < 0 && self.first > self.last { 0..0 } else { self.clamped(len) }
    }
}
