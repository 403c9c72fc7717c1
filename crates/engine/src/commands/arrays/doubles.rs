//! The values that Redis holds as doubles. They show in its payloads, and in the last digits of its sums.

use arrayvec::ArrayVec;
use resp::DoubleText;

/// Redis takes the last two bits of a double for a tag.
fn narrowed(double: f64) -> f64 {
    f64::from_bits(double.to_bits() & !0b11)
}

/// The value that a double stands for.
pub(in crate::commands) fn double_text(double: f64) -> ArrayVec<u8, 40> {
    if double.is_nan() {
        return b"nan".iter().copied().collect();
    }
    let digits = DoubleText::new(narrowed(double));
    let is_whole = digits.iter().all(|byte| matches!(byte, b'-' | b'0'..=b'9'));
    digits.iter().chain(if is_whole { &b".0"[..] } else { &[] }).copied().collect()
}
