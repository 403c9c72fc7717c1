//! Numbers, as C spells and converts them.

use std::io::Write;

/// The significant digits that Lua shows.
pub(crate) const LUA_PRECISION: usize = 14;

/// C's cast as x86 does it, where all that does not fit becomes the least integer.
#[inline]
pub(crate) fn truncate(number: f64) -> i64 {
    if number < -(i64::MIN as f64) { number as i64 } else { i64::MIN }
}

pub(crate) fn nan_text(nan: f64) -> &'static [u8] {
    if nan.is_sign_negative() { b"-nan" } else { b"nan" }
}

/// Appends what `printf("%.*g")` would. `precision` is from 1 to [`LUA_PRECISION`].
#[inline]
pub(crate) fn write_general(out: &mut Vec<u8>, number: f64, precision: usize) {
    let integer = number as i64;
    // Comparing bits leaves out -0.
    if (integer as f64).to_bits() == number.to_bits() && integer.unsigned_abs() < 10_u64.pow(precision as u32) {
        out.extend_from_slice(itoa::Buffer::new().format(integer).as_bytes());
    } else {
        write_rounded(out, number, precision);
    }
}

fn write_rounded(out: &mut Vec<u8>, number: f64, precision: usize) {
    if number.is_nan() {
        return out.extend_from_slice(nan_text(number));
    }
    out.extend(number.is_sign_negative().then_some(b'-'));
    if number.is_infinite() {
        return out.extend_from_slice(b"inf");
    }
    let mut buffer = [0; LUA_PRECISION];
    let (digits, exponent) = significant_digits(number.abs(), &mut buffer[..precision]);
    let is_plain = (-4..precision as i32).contains(&exponent);
    if is_plain && exponent < 0 {
        out.extend_from_slice(&b"0.000"[..(1 - exponent) as usize]);
        return out.extend_from_slice(without_trailing_zeros(digits));
    }
    let (whole, fraction) = digits.split_at(if is_plain { exponent as usize + 1 } else { 1 });
    let fraction = without_trailing_zeros(fraction);
    out.extend(whole.iter().chain((!fraction.is_empty()).then_some(&b'.')).chain(fraction));
    if !is_plain {
        write!(out, "e{exponent:+03}").expect("a vector grows");
    }
}

/// Fills `digits`, rounding exactly, and returns them with the power of ten of the first.
fn significant_digits(number: f64, digits: &mut [u8]) -> (&[u8], i32) {
    let mut buffer = [0; LUA_PRECISION + 10];
    write!(&mut buffer[..], "{number:.*e}", digits.len() - 1).expect("the digits and an exponent fit");
    let text = str::from_utf8(&buffer).expect("a number is ASCII").trim_end_matches('\0');
    let (mantissa, exponent) = text.split_once('e').expect("an exponent was asked for");
    digits.iter_mut().zip(mantissa.bytes().filter(u8::is_ascii_digit)).for_each(|(slot, digit)| *slot = digit);
    (digits, exponent.parse().expect("an exponent is an integer"))
}

fn without_trailing_zeros(digits: &[u8]) -> &[u8] {
    &digits[..digits.iter().rposition(|&digit| digit != b'0').map_or(0, |last| last + 1)]
}
