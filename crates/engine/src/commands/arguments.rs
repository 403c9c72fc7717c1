//! Reading the kinds of argument that many commands take.

use store::UnixMillis;

use crate::error::{Error, Outcome};

/// Whether a word is this keyword, in any letter case.
#[inline]
pub(super) fn is(word: &[u8], keyword: &str) -> bool {
    word.eq_ignore_ascii_case(keyword.as_bytes())
}

#[inline]
pub(super) fn integer(word: &[u8]) -> Outcome<i64> {
    resp::parse_i64(word).ok_or(Error::NotInteger)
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
    /// `None` if the deadline does not fit 64 bits.
    #[inline]
    pub fn deadline(self, number: i64, now: UnixMillis) -> Option<UnixMillis> {
        let millis =
            if matches!(self, TimeUnit::Seconds | TimeUnit::UnixSeconds) { number.checked_mul(1000)? } else { number };
        let base = if matches!(self, TimeUnit::Seconds | TimeUnit::Millis) { now.0 } else { 0 };
        millis.checked_add(base).map(UnixMillis)
    }
}

#[cold]
pub(super) fn invalid_expire_time(command: &str) -> Error {
    Error::other(format_args!("invalid expire time in '{command}' command"))
}
