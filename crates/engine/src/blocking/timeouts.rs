//! Reading how long a command may wait. Zero means for ever, which is no deadline.

use store::UnixMillis;

use crate::error::{Error, Outcome};

const OUT_OF_RANGE: Error = Error::Said("ERR timeout is out of range");

/// Seconds, which may have a fraction.
pub(crate) fn timeout_in_seconds(word: &[u8], now: UnixMillis) -> Outcome<Option<UnixMillis>> {
    let seconds = resp::parse_f64(word).ok_or(Error::Said("ERR timeout is not a float or out of range"))?;
    // The conversion saturates, and the sum with the time then overflows.
    deadline((seconds * 1000.0).ceil() as i64, now)
}

pub(crate) fn timeout_in_millis(word: &[u8], now: UnixMillis) -> Outcome<Option<UnixMillis>> {
    deadline(resp::parse_i64(word).ok_or(Error::Said("ERR timeout is not an integer or out of range"))?, now)
}

fn deadline(millis: i64, now: UnixMillis) -> Outcome<Option<UnixMillis>> {
    match millis {
        ..0 => Err(Error::Said("ERR timeout is negative")),
        0 => Ok(None),
        _ => Ok(Some(UnixMillis(now.0.checked_add(millis).ok_or(OUT_OF_RANGE)?))),
    }
}
