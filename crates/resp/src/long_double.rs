//! The 80-bit floats of `INCRBYFLOAT`: read like C's `strtold`, written like its `%.17Lf`.
//!
//! `rustc_apfloat` adds, and converts unusual decimals with big integers. Everyday numbers fit in 128-bit integer
//! arithmetic, which gives the same bits far sooner.

use std::fmt;
use std::ops::Neg;

use rustc_apfloat::ieee::{Double, X87DoubleExtended};
use rustc_apfloat::{Float, FloatConvert, Status};

/// The longest text that Redis reads as a float.
pub(crate) const MAX_TEXT_LEN: usize = 5119;
/// Digits written after the point, before trailing zeros are dropped.
const DECIMALS: usize = 17;
/// `10^DECIMALS`.
const DECIMAL_UNIT: u64 = 10u64.pow(DECIMALS as u32);
/// An exponent this large is out of range whatever the digits before it are, so larger ones are read as this.
const EXPONENT_CLAMP: i32 = 100_000;
/// The largest power of five below 2^63. Dividing 128 bits by it leaves a significand and a rounding bit.
const MAX_FAST_DECIMALS: u32 = 27;

/// The power of two of the significand's last bit, in the subnormal numbers and the least normal ones.
const MIN_SCALE: i32 = -16_445;
/// The exponent field of infinities.
const EXPONENT_FIELD_MAX: u128 = 0x7fff;

/// An x87 extended-precision number. It may be infinite, and is never NaN.
#[derive(Clone, Copy, Debug, PartialEq, PartialOrd)]
pub struct LongDouble(X87DoubleExtended);

impl LongDouble {
    pub const ZERO: Self = Self(X87DoubleExtended::ZERO);

    /// Reads a decimal or hexadecimal float, or an infinity. Spaces, NaN, and numbers that would round to infinity or
    /// from something to zero are refused.
    pub fn parse(text: &[u8]) -> Option<Self> {
        if text.len() > MAX_TEXT_LEN {
            return None;
        }
        let (negative, text) = split_sign(text);
        let magnitude = match text {
            [b'0', b'x' | b'X', rest @ ..] => Numeral::split(rest, u8::is_ascii_hexdigit, b'p')?.hexadecimal()?,
            _ if text.eq_ignore_ascii_case(b"inf") || text.eq_ignore_ascii_case(b"infinity") => {
                X87DoubleExtended::INFINITY
            }
            _ => {
                let numeral = Numeral::split(text, u8::is_ascii_digit, b'e')?;
                numeral.short_decimal().or_else(|| numeral.any_decimal())?
            }
        };
        Some(Self(if negative { -magnitude } else { magnitude }))
    }

    pub fn largest() -> Self {
        Self(X87DoubleExtended::largest())
    }

    pub fn is_finite(self) -> bool {
        self.0.is_finite()
    }

    /// The sum, unless it is infinite or NaN.
    pub fn checked_add(self, other: Self) -> Option<Self> {
        self.plus(other).filter(|sum| sum.0.is_finite())
    }

    /// The sum, unless it is NaN.
    pub fn plus(self, other: Self) -> Option<Self> {
        let sum = (self.0 + other.0).value;
        (!sum.is_nan()).then_some(Self(sum))
    }

    pub fn from_i64(integer: i64) -> Self {
        Self(X87DoubleExtended::from_i128(integer.into()).value)
    }

    /// `None` for NaN.
    pub fn from_f64(double: f64) -> Option<Self> {
        (!double.is_nan()).then(|| Self(Double::from_bits(double.to_bits().into()).convert(&mut false).value))
    }

    /// Without its fraction, if that fits.
    pub fn truncated(self) -> Option<i64> {
        let whole = self.0.to_i128(64);
        (!whole.status.contains(Status::INVALID_OP)).then_some(whole.value as i64)
    }

    /// A finite magnitude as `significand * 2^scale`.
    fn parts(self) -> (u64, i32) {
        let bits = self.0.to_bits();
        (bits as u64, ((bits >> 64 & EXPONENT_FIELD_MAX) as i32 - 1).max(0) + MIN_SCALE)
    }

    /// As C's `%.17Lg` writes it: seventeen significant digits, and an exponent if it is very large or small.
    pub fn to_general(self) -> String {
        let sign = if self.0.is_negative() { "-" } else { "" };
        if self.0.is_infinite() || self.0.is_zero() {
            return format!("{sign}{}", if self.0.is_zero() { "0" } else { "inf" });
        }
        // Halving is multiplying by five and moving the point.
        let ((significand, scale), mut exact) = (self.parts(), String::new());
        _ = write_product(&mut exact, significand, if scale < 0 { 5 } else { 2 }, scale.unsigned_abs());
        let exact = exact.trim_start_matches('0');
        let kept = exact.bytes().chain([b'0'; DECIMALS]).take(DECIMALS);
        let kept = kept.fold(0, |kept, digit| kept * 10 + u64::from(digit - b'0'));
        let dropped = exact.get(DECIMALS..).unwrap_or("").trim_end_matches('0');
        let digits = (kept + u64::from(dropped > "5" || dropped == "5" && kept % 2 == 1)).to_string();
        let exponent = (exact.len() + digits.len() - DECIMALS) as i32 - 1 + scale.min(0);
        let pointed = |whole: usize| {
            let fraction = digits[whole..].trim_end_matches('0');
            format!("{sign}{}{}{fraction}", &digits[..whole], if fraction.is_empty() { "" } else { "." })
        };
        match exponent {
            -4..0 => format!("{sign}0.{}{}", "0".repeat((-1 - exponent) as usize), digits.trim_end_matches('0')),
            0..17 => pointed(exponent as usize + 1),
            _ => format!("{}e{exponent:+03}", pointed(1)),
        }
    }
}

impl Neg for LongDouble {
    type Output = Self;

    fn neg(self) -> Self {
        Self(-self.0)
    }
}

pub(crate) fn split_sign(text: &[u8]) -> (bool, &[u8]) {
    match text {
        [sign @ (b'+' | b'-'), rest @ ..] => (*sign == b'-', rest),
        _ => (false, text),
    }
}

/// An unsigned number as it was written: `whole.fraction`, then an exponent.
pub(crate) struct Numeral<'a> {
    pub whole: &'a [u8],
    pub fraction: &'a [u8],
    pub exponent: i32,
}

impl<'a> Numeral<'a> {
    pub fn split(text: &'a [u8], is_digit: impl Fn(&u8) -> bool, exponent_letter: u8) -> Option<Self> {
        let take_digits = |text: &'a [u8]| text.split_at(text.iter().take_while(|byte| is_digit(byte)).count());
        let (whole, rest) = take_digits(text);
        let (fraction, rest) = rest.strip_prefix(b".").map_or((&[][..], rest), take_digits);
        let exponent = match rest {
            [] => 0,
            [letter, rest @ ..] if letter.to_ascii_lowercase() == exponent_letter => parse_exponent(rest)?,
            _ => return None,
        };
        (whole.len() + fraction.len() > 0).then_some(Self { whole, fraction, exponent })
    }

    pub fn digits(&self) -> impl Iterator<Item = u8> {
        self.whole.iter().chain(self.fraction).copied()
    }

    /// The power of ten of the last digit.
    pub fn decimal_scale(&self) -> i32 {
        self.exponent - self.fraction.len() as i32
    }

    /// The value of a decimal, if 128 bits are enough to work it out.
    fn short_decimal(&self) -> Option<X87DoubleExtended> {
        let digits =
            self.digits().try_fold(0u128, |sum, digit| sum.checked_mul(10)?.checked_add(u128::from(digit - b'0')))?;
        if digits == 0 {
            return Some(X87DoubleExtended::ZERO);
        }
        // 10^n is 5^n * 2^n, and the twos only move the exponent.
        let scale = self.decimal_scale();
        if scale >= 0 {
            return nearest(digits.checked_mul(5u128.checked_pow(scale.unsigned_abs())?)?, scale, false);
        }
        if scale.unsigned_abs() > MAX_FAST_DECIMALS {
            return None;
        }
        let shift = digits.leading_zeros();
        let (dividend, divisor) = (digits << shift, u128::from(5u64.pow(scale.unsigned_abs())));
        nearest(dividend / divisor, scale - shift as i32, dividend % divisor != 0)
    }

    /// The value of a decimal of any length, if it is in range.
    fn any_decimal(&self) -> Option<X87DoubleExtended> {
        let digits: String = self.digits().map(char::from).collect();
        let value: X87DoubleExtended = format!("{digits}e{}", self.decimal_scale()).parse().ok()?;
        let underflowed = value.is_zero() && self.digits().any(|digit| digit != b'0');
        (value.is_finite() && !underflowed).then_some(value)
    }

    /// The value of a hexadecimal float, if it is in range.
    fn hexadecimal(&self) -> Option<X87DoubleExtended> {
        let (mut bits, mut inexact) = (0u128, false);
        let mut scale = self.exponent - 4 * self.fraction.len() as i32;
        for digit in self.digits() {
            let digit = char::from(digit).to_digit(16)?;
            if bits.leading_zeros() >= 4 {
                bits = bits << 4 | u128::from(digit);
            } else {
                scale += 4;
                inexact |= digit != 0;
            }
        }
        if bits == 0 { Some(X87DoubleExtended::ZERO) } else { nearest(bits, scale, inexact) }
    }
}

fn parse_exponent(text: &[u8]) -> Option<i32> {
    let (negative, digits) = split_sign(text);
    if digits.is_empty() || !digits.iter().all(u8::is_ascii_digit) {
        return None;
    }
    let magnitude = digits.iter().fold(0, |sum, digit| (sum * 10 + i32::from(digit - b'0')).min(EXPONENT_CLAMP));
    Some(if negative { -magnitude } else { magnitude })
}

/// The float nearest to `bits * 2^scale`, unless that is zero or infinite. `bits` is not zero. `inexact` says that
/// the true value is a little more, and requires `bits` to be wider than a significand.
fn nearest(bits: u128, scale: i32, inexact: bool) -> Option<X87DoubleExtended> {
    let shift = bits.leading_zeros();
    let (bits, scale) = ((bits << shift) | u128::from(inexact), scale - shift as i32);
    let mut last_bit = (scale + 64).max(MIN_SCALE);
    let mut significand = shift_right_rounding(bits, (last_bit - scale).unsigned_abs());
    if significand >> 64 != 0 {
        significand >>= 1;
        last_bit += 1;
    }
    // The field is 0 for subnormal numbers and 1 for the least normal ones, though they share a scale.
    let field = u128::from((last_bit - MIN_SCALE).unsigned_abs()) + (significand >> 63);
    (significand != 0 && field < EXPONENT_FIELD_MAX).then(|| X87DoubleExtended::from_bits(field << 64 | significand))
}

/// `value / 2^shift` for a positive shift, with ties going to the even neighbour.
fn shift_right_rounding(value: u128, shift: u32) -> u128 {
    let Some(half) = 1u128.checked_shl(shift - 1) else { return 0 };
    let kept = value.unbounded_shr(shift);
    let dropped = value - kept.unbounded_shl(shift);
    kept + u128::from(dropped > half || (dropped == half && kept & 1 == 1))
}

/// Seventeen decimals without their trailing zeros, no exponent, and no sign on zero.
impl fmt::Display for LongDouble {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let sign = if self.0.is_negative() { "-" } else { "" };
        if self.0.is_infinite() {
            return write!(out, "{sign}inf");
        }
        let (significand, scale) = self.parts();
        if scale >= 0 {
            out.write_str(sign)?;
            return write_product(out, significand, 2, scale.unsigned_abs());
        }

        let units = shift_right_rounding(u128::from(significand) * u128::from(DECIMAL_UNIT), scale.unsigned_abs());
        if units == 0 {
            return out.write_str("0");
        }
        let mut buffer = itoa::Buffer::new();
        let digits = buffer.format(units);
        let (whole, fraction) = digits.split_at(digits.len().saturating_sub(DECIMALS));
        out.write_str(sign)?;
        out.write_str(if whole.is_empty() { "0" } else { whole })?;
        let significant = fraction.trim_end_matches('0');
        if !significant.is_empty() {
            out.write_str(&".0000000000000000"[..1 + DECIMALS - fraction.len()])?;
            out.write_str(significant)?;
        }
        Ok(())
    }
}

/// Writes every digit of `significand * base^power`.
fn write_product(out: &mut impl fmt::Write, significand: u64, base: u128, mut power: u32) -> fmt::Result {
    const LIMB_DIGITS: usize = 18;
    const LIMB: u128 = 10u128.pow(LIMB_DIGITS as u32);

    let mut limbs = vec![u128::from(significand) % LIMB, u128::from(significand) / LIMB];
    while power > 0 {
        let step = power.min((1u128 << 64).ilog(base));
        power -= step;
        let (factor, mut carry) = (base.pow(step), 0);
        for limb in &mut limbs {
            let wide = *limb * factor + carry;
            (*limb, carry) = (wide % LIMB, wide / LIMB);
        }
        while carry > 0 {
            limbs.push(carry % LIMB);
            carry /= LIMB;
        }
    }
    let mut limbs = limbs.iter().rev();
    limbs.next().map_or(Ok(()), |first| write!(out, "{first}"))?;
    limbs.try_for_each(|limb| write!(out, "{limb:0LIMB_DIGITS$}"))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn parse(text: &str) -> Option<LongDouble> {
        LongDouble::parse(text.as_bytes())
    }

    fn shown(text: &str) -> String {
        parse(text).unwrap().to_string()
    }

    fn sum(left: &str, right: &str) -> Option<String> {
        parse(left).unwrap().checked_add(parse(right).unwrap()).map(|sum| sum.to_string())
    }

    #[test]
    fn sums_carry_the_precision_of_eighty_bits() {
        assert_eq!(sum("0.1", "0.2").unwrap(), "0.3");
        assert_eq!(sum("6.25", "0.75").unwrap(), "7");
        assert_eq!(sum("5000", "5.6").unwrap(), "5005.60000000000000009");
        assert_eq!(sum("9223372036854775807", "1").unwrap(), "9223372036854775808");
    }

    #[test]
    fn the_general_form_has_seventeen_significant_digits() {
        let same = ["0", "-0", "-inf", "1.5", "1000", "0.0001", "1e-05", "1e+17", "1e+400", "-1e-4000"];
        let rounded = [
            ("123456789012345678", "1.2345678901234568e+17"),
            ("99999999999999999.5", "1e+17"),
            ("10000000000000000.5", "10000000000000000"),
            ("10000000000000001.5", "10000000000000002"),
        ];
        for (text, general) in same.map(|text| (text, text)).into_iter().chain(rounded) {
            assert_eq!(parse(text).unwrap().to_general(), general);
        }
        assert_eq!(LongDouble::from_f64(0.7).unwrap().to_general(), "0.69999999999999996");
    }

    #[test]
    fn truncating_goes_towards_zero_and_stays_in_range() {
        let truncated = ["-1.9", "9223372036854775808", "inf"].map(|text| parse(text).unwrap().truncated());
        assert_eq!(truncated, [Some(-1), None, None]);
        assert_eq!(LongDouble::from_i64(i64::MIN).truncated(), Some(i64::MIN));
    }

    #[test]
    fn a_sum_must_be_finite() {
        assert_eq!(sum("1", "inf"), None);
        assert_eq!(sum("INFINITY", "-Inf"), None);
        assert_eq!(sum("1e4932", "1e4932"), None);
    }

    #[test]
    fn every_spelling_of_strtold_is_read() {
        for text in ["+1.5", "01.50", ".15e1", "15.E-1", "0.015e+02", "0x1.8", "0X.Cp1", "0x18P-4"] {
            assert_eq!(shown(text), "1.5", "{text}");
        }
    }

    #[test]
    fn anything_but_one_whole_number_is_refused() {
        for text in ["", " 1", "1 ", "1\0", ".", "-", "+-1", "e5", "1e", "1e+", "1.2.3", "0x", "0x1p", "nan", "infi"] {
            assert_eq!(parse(text), None, "{text:?}");
        }
    }

    #[test]
    fn text_has_a_length_limit() {
        assert_eq!(parse(&"0".repeat(5119)), Some(LongDouble::ZERO));
        assert_eq!(parse(&"0".repeat(5120)), None);
    }

    #[test]
    fn overflow_and_underflow_to_zero_are_refused() {
        for text in ["1.2e4932", "1e-4951", "0x1p16384", "0x1p-16446", "1e99999999999999999999", "1e-99999999999"] {
            assert_eq!(parse(text), None, "{text}");
        }
        for text in ["1.1e4932", "2e-4951", "0x1p16383", "0x1.1p-16446", "0e99999999999999999999", "0x0p-99999"] {
            assert!(parse(text).is_some(), "{text}");
        }
    }

    #[test]
    fn output_rounds_half_to_even_and_zero_has_no_sign() {
        assert_eq!(shown("0x1p-18"), "0.00000381469726562");
        assert_eq!(shown("0x3p-18"), "0.00001144409179688");
        assert_eq!(shown("-1e-17"), "-0.00000000000000001");
        assert_eq!(shown("-1e-18"), "0");
        assert_eq!(shown("-0"), "0");
    }

    #[test]
    fn large_numbers_are_written_in_full() {
        assert_eq!(shown("-0x1p130"), "-1361129467683753853853498429727072845824");
        assert_eq!(shown("1.1e4932").len(), 4933);
    }

    proptest! {
        #[test]
        fn the_fast_route_gives_the_bits_of_the_general_one(text in r"[0-9]{1,20}\.[0-9]{0,17}(e-[0-9]|e0)?") {
            let numeral = Numeral::split(text.as_bytes(), u8::is_ascii_digit, b'e').unwrap();
            prop_assert_eq!(numeral.short_decimal(), numeral.any_decimal());
        }

        #[test]
        fn hexadecimal_agrees_with_the_library(text in r"0x[0-9a-f]{1,20}\.[08f]{0,30}p-?[0-9]{1,3}") {
            prop_assert_eq!(parse(&text).unwrap().0, text.parse::<X87DoubleExtended>().unwrap());
        }

        #[test]
        fn numbers_of_four_digits_or_more_survive_being_written(text in r"-?[1-9]\.[0-9]{0,25}e[1-9][0-9]{1,2}") {
            prop_assert_eq!(parse(&shown(&text)), parse(&text));
        }

        #[test]
        fn whatever_is_read_can_be_written_and_read_again(text in r"(0x)?[0-9a-fp.+-]{0,12}") {
            prop_assert!(parse(&text).is_none_or(|number| parse(&number.to_string()).is_some()));
        }
    }
}
