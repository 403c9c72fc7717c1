//! The values that Redis holds as doubles. They show in its payloads, and in the last digits of its sums.

use arrayvec::ArrayVec;
use resp::{DoubleText, LongDouble, parse_f64};

/// No double has a longer text.
const MAX_TEXT: usize = 40;

/// Redis takes the last two bits of a double for a tag.
fn narrowed(double: f64) -> f64 {
    f64::from_bits(double.to_bits() & !0b11)
}

/// The value that a double stands for.
pub(in crate::commands) fn double_text(double: f64) -> ArrayVec<u8, MAX_TEXT> {
    if double.is_nan() {
        return b"nan".iter().copied().collect();
    }
    let digits = DoubleText::new(narrowed(double));
    let is_whole = digits.iter().all(|byte| matches!(byte, b'-' | b'0'..=b'9'));
    digits.iter().chain(if is_whole { &b".0"[..] } else { &[] }).copied().collect()
}

/// A value as a number, if it is one.
pub(super) fn number(value: &[u8]) -> Option<LongDouble> {
    let is_plain = value.len() < MAX_TEXT && value.contains(&b'.') && !value.contains(&b'e');
    match is_plain.then(|| parse_f64(value)).flatten().filter(|&double| *double_text(double) == *value) {
        Some(double) => LongDouble::from_f64(narrowed(double)),
        None => LongDouble::parse(value),
    }
}
