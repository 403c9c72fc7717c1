//! Redis's integer syntax.

/// Reads a decimal integer in its one canonical spelling: no plus sign, spaces, leading zeros or `-0`.
#[inline(always)]
pub fn parse_i64(text: &[u8]) -> Option<i64> {
    let (negative, digits) = match text {
        [b'0'] => return Some(0),
        [b'-', digits @ ..] => (true, digits),
        _ => (false, text),
    };
    // Nineteen digits cannot overflow a u64.
    if !matches!(digits, [b'1'..=b'9', ..]) || digits.len() > 19 {
        return None;
    }
    let mut magnitude = 0u64;
    for byte in digits {
        let digit = byte.wrapping_sub(b'0');
        if digit > 9 {
            return None;
        }
        magnitude = magnitude * 10 + u64::from(digit);
    }
    if negative { 0i64.checked_sub_unsigned(magnitude) } else { i64::try_from(magnitude).ok() }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn canonical_integers_are_read() {
        for number in [0, 7, -7, 10, 1_000_000_007, i64::MAX, i64::MIN] {
            assert_eq!(parse_i64(number.to_string().as_bytes()), Some(number));
        }
    }

    #[test]
    fn other_spellings_are_refused() {
        let too_large = ["9223372036854775808", "-9223372036854775809", "99999999999999999999"];
        for text in ["", "-", "-0", "+1", "01", " 1", "1 ", "1.0", "1e3", "--1"].into_iter().chain(too_large) {
            assert_eq!(parse_i64(text.as_bytes()), None, "{text:?}");
        }
    }
}
