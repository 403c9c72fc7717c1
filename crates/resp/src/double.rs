//! Doubles as Redis reads and writes them, for scores and coordinates.

use std::ops::Deref;

use rustc_apfloat::Float;
use rustc_apfloat::ieee::Double;

use crate::grisu;
use crate::long_double::{MAX_TEXT_LEN, Numeral, split_sign};

/// Whole numbers up to this size are written with all their digits.
const MAX_PLAIN_INTEGER: u64 = 1 << 62;
/// The longest text has 25 bytes.
const TEXT_CAPACITY: usize = 31;

/// Reads a score: a decimal or hexadecimal float, or an infinity. Spaces, NaN, and numbers far out of range are
/// refused.
#[inline]
pub fn parse_f64(text: &[u8]) -> Option<f64> {
    match whole(text) {
        Some(value) => Some(value),
        None => nearest(text).filter(|&value| value != 0.0 && value.is_finite() || is_in_range(text)),
    }
}

/// Reads one end of a range of scores, without its `(`. Here the text ends at a NUL, may start with spaces, is zero if
/// it is empty, and may round to zero or infinity.
#[inline]
pub fn parse_f64_bound(text: &[u8]) -> Option<f64> {
    if let Some(value) = whole(text) {
        return Some(value);
    }
    let text = &text[..memchr::memchr(0, text).unwrap_or(text.len())];
    let spaces = text.iter().take_while(|byte| matches!(byte, b' ' | b'\t'..=b'\r')).count();
    if text.is_empty() { Some(0.0) } else { nearest(&text[spaces..]) }
}

/// Most scores are a few plain digits.
#[inline(always)]
fn whole(text: &[u8]) -> Option<f64> {
    let digit = |byte: u8| Some(byte.wrapping_sub(b'0')).filter(|&digit| digit < 10).map(i64::from);
    let digits = Some(text).filter(|text| (1..=18).contains(&text.len()))?;
    digits.iter().try_fold(0, |value, &byte| Some(value * 10 + digit(byte)?)).map(|value| value as f64)
}

fn nearest(text: &[u8]) -> Option<f64> {
    match split_sign(text) {
        (negative, [b'0', b'x' | b'X', rest @ ..]) => {
            hexadecimal(rest).map(|value| if negative { -value } else { value })
        }
        _ => str::from_utf8(text).ok()?.parse().ok().filter(|value: &f64| !value.is_nan()),
    }
}

#[cold]
fn hexadecimal(text: &[u8]) -> Option<f64> {
    let numeral = Numeral::split(text, u8::is_ascii_hexdigit, b'p').filter(|_| text.len() <= MAX_TEXT_LEN)?;
    let text = format!("0x0{}.{}0p{}", numeral.whole.escape_ascii(), numeral.fraction.escape_ascii(), numeral.exponent);
    Some(f64::from_bits(text.parse::<Double>().ok()?.to_bits() as u64))
}

/// Whether text that was read as zero or infinity counts as that, rather than as out of range.
fn is_in_range(text: &[u8]) -> bool {
    let is_zero = |numeral: &Numeral<'_>| numeral.digits().all(|digit| digit == b'0');
    // Redis checks no range for a decimal that its table of powers of ten can convert.
    let is_short =
        |numeral: &Numeral<'_>| numeral.digits().count() <= 19 && (-342..=308).contains(&numeral.decimal_scale());
    match split_sign(text).1 {
        [b'i' | b'I', ..] => true,
        [b'0', b'x' | b'X', rest @ ..] => {
            Numeral::split(rest, u8::is_ascii_hexdigit, b'p').is_some_and(|n| is_zero(&n))
        }
        decimal => Numeral::split(decimal, u8::is_ascii_digit, b'e').is_some_and(|n| is_zero(&n) || is_short(&n)),
    }
}

/// A double, spelt as Redis spells a score.
#[derive(Clone, Copy)]
pub struct DoubleText {
    bytes: [u8; TEXT_CAPACITY],
    len: u8,
}

impl DoubleText {
    #[inline]
    pub fn new(value: f64) -> DoubleText {
        let mut text = DoubleText { bytes: [0; TEXT_CAPACITY], len: 0 };
        let integer = value as i64;
        // Comparing bits leaves out -0.
        if (integer as f64).to_bits() == value.to_bits() && integer.unsigned_abs() <= MAX_PLAIN_INTEGER {
            text.push(itoa::Buffer::new().format(integer));
        } else {
            text.push_float(value);
        }
        text
    }

    #[inline]
    fn push(&mut self, part: &str) {
        self.bytes[usize::from(self.len)..][..part.len()].copy_from_slice(part.as_bytes());
        self.len += part.len() as u8;
    }

    fn push_all(&mut self, parts: &[&str]) {
        parts.iter().for_each(|part| self.push(part));
    }

    fn push_float(&mut self, value: f64) {
        const ZEROS: &str = "0000000";
        if value.is_nan() {
            return self.push("nan");
        }
        if value.is_sign_negative() {
            self.push("-");
        }
        if value == 0.0 || value.is_infinite() {
            return self.push(if value == 0.0 { "0" } else { "inf" });
        }
        let (digits, scale) = grisu::digits(value);
        let mut buffer = itoa::Buffer::new();
        let digits = buffer.format(digits);
        let before_point = digits.len() as i32 + scale;
        let exponent = before_point - 1;
        if (0..=7).contains(&scale) {
            self.push_all(&[digits, &ZEROS[..scale as usize]]);
        } else if scale > 0 || scale <= -7 && exponent.abs() >= 4 {
            let (first, rest) = digits.split_at(1);
            let (point, letter) = (if rest.is_empty() { "" } else { "." }, if exponent < 0 { "e" } else { "e+" });
            self.push_all(&[first, point, rest, letter, itoa::Buffer::new().format(exponent)]);
        } else if before_point > 0 {
            let (whole, fraction) = digits.split_at(before_point as usize);
            self.push_all(&[whole, ".", fraction]);
        } else {
            self.push_all(&["0.", &ZEROS[..-before_point as usize], digits]);
        }
    }
}

impl Deref for DoubleText {
    type Target = [u8];

    #[inline]
    fn deref(&self) -> &[u8] {
        &self.bytes[..usize::from(self.len)]
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    const INF: f64 = f64::INFINITY;

    fn assert_read(text: &str, score: Option<f64>, bound: Option<f64>) {
        assert_eq!(parse_f64(text.as_bytes()).map(f64::to_bits), score.map(f64::to_bits), "{text:?} as a score");
        assert_eq!(parse_f64_bound(text.as_bytes()).map(f64::to_bits), bound.map(f64::to_bits), "{text:?} as a bound");
    }

    #[test]
    fn decimals_hexadecimals_and_infinities_are_read() {
        let decimals = [("-7", -7.0), ("+01", 1.0), ("-0", -0.0), (".5", 0.5), ("5.", 5.0), ("1E3", 1e3)];
        let extremes =
            [("0e999", 0.0), ("4e-324", 5e-324), ("1e-342", 0.0), ("9e308", INF), ("+inf", INF), ("-Infinity", -INF)];
        let hexadecimals = [("0x1e", 30.0), ("-0X.8", -0.5), ("0x1P-1074", 5e-324), ("0x0.p9", 0.0)];
        for (text, value) in [&decimals[..], &extremes, &hexadecimals].concat() {
            assert_read(text, Some(value), Some(value));
        }
    }

    #[test]
    fn only_a_bound_may_be_padded_empty_or_out_of_range() {
        let padded = [("", 0.0), (" \t1", 1.0), ("1\0x", 1.0)];
        let out_of_range = [("-1e309", -INF), ("1e-400", 0.0), ("0x1p99999999", INF), ("0x0ep-2000", 0.0)];
        for (text, value) in [&padded[..], &out_of_range].concat() {
            assert_read(text, None, Some(value));
        }
    }

    #[test]
    fn other_spellings_are_refused() {
        for text in [" ", "1 ", ".", "1e", "1e+", "0x", "0x.", "0x1p", "0x-1", "infinit", "nan", "-NaN", "+-1", "(1"] {
            assert_read(text, None, None);
        }
    }

    #[test]
    fn doubles_are_spelt_as_redis_spells_them() {
        let spellings = "0 -0 inf -inf nan -12 1000000000000000000 4611686018427387904 4611686018427389000 5e+18 \
            123456789012345670000000 1.2345678901234568e+24 0.1 0.000001 1e-7 1.5e-6 1.2345678e-4 0.0012345678 \
            1234.5678901 1.2345678901234e+4 5e-324 -1.5e-100 1.7976931348623157e+308";
        let not_shortest = [(1e23, "99999999999999990000000"), (1.23456789012e19, "12345678901199999000")];
        for (value, text) in spellings.split(' ').map(|text| (text.parse().unwrap(), text)).chain(not_shortest) {
            assert_eq!(str::from_utf8(&DoubleText::new(value)), Ok(text));
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { cases: 20_000, rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn what_is_written_reads_back_the_same(bits: u64, digits: i64, shift in 0..64, scale in -30..10) {
            for value in [f64::from_bits(bits), (digits >> shift) as f64 * 10f64.powi(scale)] {
                let expected = (!value.is_nan()).then_some(value.to_bits());
                prop_assert_eq!(parse_f64(&DoubleText::new(value)).map(f64::to_bits), expected);
            }
        }
    }
}
