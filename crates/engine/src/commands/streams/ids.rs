//! Reading the ids of entries.

use std::ops::RangeInclusive;

use collections::StreamId;
use resp::{Args, parse_i64};

use crate::error::{Error, Outcome};

pub(super) const INVALID: Error = Error::Said("ERR Invalid stream ID specified as stream command argument");
/// Redis refuses a longer id, however many of its digits are leading zeros.
const LONGEST: usize = 127;

/// Half of an id. Like Redis, this lets spaces and a plus sign come first.
#[inline]
fn number(word: &[u8]) -> Outcome<u64> {
    str::from_utf8(word.trim_ascii_start()).ok().and_then(|digits| digits.parse().ok()).ok_or(INVALID)
}

/// The milliseconds, and what follows the dash.
#[inline]
fn halves(word: &[u8]) -> Outcome<(u64, Option<&[u8]>)> {
    let mut parts = Some(word).filter(|word| word.len() <= LONGEST).ok_or(INVALID)?.splitn(2, |&byte| byte == b'-');
    Ok((number(parts.next().unwrap_or_default())?, parts.next()))
}

fn with_default(word: &[u8], sequence: u64) -> Outcome<StreamId> {
    let (millis, rest) = halves(word)?;
    Ok(StreamId { millis, sequence: rest.map_or(Ok(sequence), number)? })
}

/// An id whose sequence, if it is left out, is zero.
pub(super) fn id(word: &[u8]) -> Outcome<StreamId> {
    with_default(word, 0)
}

/// The same, or `-` or `+` for the least and the greatest.
pub(super) fn position(word: &[u8], sequence: u64) -> Outcome<StreamId> {
    match word {
        b"-" => Ok(StreamId::MIN),
        b"+" => Ok(StreamId::MAX),
        _ => with_default(word, sequence),
    }
}

/// The first id of a range. After `(` the range starts past it.
pub(super) fn start(word: &[u8]) -> Outcome<StreamId> {
    match word {
        [b'(', word @ ..] => id(word)?.next().ok_or(Error::Said("ERR invalid start ID for the interval")),
        _ => position(word, 0),
    }
}

pub(super) fn range(first: &[u8], last: &[u8]) -> Outcome<RangeInclusive<StreamId>> {
    let first = start(first)?;
    let last = match last {
        [b'(', word @ ..] => {
            with_default(word, u64::MAX)?.previous().ok_or(Error::Said("ERR invalid end ID for the interval"))?
        }
        _ => position(last, u64::MAX)?,
    };
    Ok(first..=last)
}

/// Checks all of these ids before any is acted on.
pub(super) fn all<'a>(words: impl Iterator<Item = &'a [u8]> + Clone) -> Outcome<impl Iterator<Item = StreamId>> {
    words.clone().try_for_each(|word| id(word).map(drop))?;
    Ok(words.flat_map(id))
}

/// Takes `IDS`, a count and so many words off the front of some. The errors are for a bad count and for too few words.
pub(super) fn counted<'a>(
    words: &mut Args<'a>,
    [bad, short]: [&'static str; 2],
) -> Outcome<impl ExactSizeIterator<Item = &'a [u8]> + Clone + use<'a>> {
    let (count, listed) =
        (parse_i64(&words[1]).filter(|&count| count > 0).ok_or(Error::Said(bad))? as usize, words.skip(2));
    if count > listed.len() {
        return Err(Error::Said(short));
    }
    *words = listed.skip(count);
    Ok(listed.iter().take(count))
}

/// The id that `XADD` is asked for.
#[derive(Clone, Copy)]
pub(super) enum NewId {
    Automatic,
    /// The next one in this millisecond.
    Within(u64),
    Given(StreamId),
}

impl NewId {
    #[inline]
    pub fn parse(word: &[u8]) -> Outcome<NewId> {
        if word == b"*" {
            return Ok(NewId::Automatic);
        }
        Ok(match halves(word)? {
            (millis, Some(b"*")) => NewId::Within(millis),
            _ => NewId::Given(id(word)?),
        })
    }

    #[inline]
    pub fn after(self, last: StreamId, now: u64) -> Outcome<StreamId> {
        let exhausted = Error::Said("ERR The stream has exhausted the last possible ID, unable to add more items");
        let next = last.next().ok_or(exhausted)?;
        let first_of = |millis| next.max(StreamId { millis, sequence: 0 });
        let id = match self {
            NewId::Automatic => Some(first_of(now)),
            NewId::Within(millis) => Some(first_of(millis)).filter(|id| id.millis == millis),
            NewId::Given(id) => (id > last).then_some(id),
        };
        id.ok_or(Error::Said("ERR The ID specified in XADD is equal or smaller than the target stream top item"))
    }
}
