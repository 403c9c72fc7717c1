//! The decimal digits of a double, by Grisu2 (Loitsch, PLDI 2010).
//!
//! The digits always read back as the same double, but now and then they are not the shortest or the nearest that do:
//! 1e23 gets sixteen nines. Redis prints these digits and clients compare scores as text, so an exact algorithm such as
//! Ryū will not do.

use std::sync::LazyLock;

use rustc_apfloat::Float;
use rustc_apfloat::ieee::X87DoubleExtended;

const LEAST_POWER: i32 = -348;
const POWER_STEP: i32 = 8;
/// A scaled number has at most this many bits after its point, so that its fraction can be multiplied by ten.
const MAX_FRACTION_BITS: i32 = 60;

/// Every eighth power of ten, as a 64-bit significand and the power of two of its last bit.
static POWERS: LazyLock<[(u64, i32); 87]> = LazyLock::new(|| {
    std::array::from_fn(|index| {
        let text = format!("1e{}", LEAST_POWER + POWER_STEP * index as i32);
        let power: X87DoubleExtended = text.parse().expect("a valid number");
        (power.to_bits() as u64, power.ilogb() - 63)
    })
});

/// Digits, and the power of ten of the last one, for the magnitude of a finite number other than zero.
pub(crate) fn digits(value: f64) -> (u64, i32) {
    let (field, fraction) = ((value.to_bits() >> 52 & 0x7ff) as i32, value.to_bits() & ((1 << 52) - 1));
    let (significand, exponent) = if field == 0 { (fraction, -1074) } else { (fraction | 1 << 52, field - 1075) };
    // In quarters of the last bit: the number, and the points halfway to its neighbours.
    let exact = significand << 2;
    let (low, high) = (exact - if significand == 1 << 52 { 1 } else { 2 }, exact + 2);
    let shift = high.leading_zeros();
    let exponent = exponent - 2 - shift as i32;

    let powers = &*POWERS;
    let fraction_bits = |power: &(u64, i32)| -(exponent + power.1 + 64);
    let index = powers.partition_point(|power| fraction_bits(power) > MAX_FRACTION_BITS);
    let scaled = |number: u64| ((u128::from(number << shift) * u128::from(powers[index].0) + (1 << 63)) >> 64) as u64;
    // Scaling may be out by one, so the interval is narrowed by as much.
    let (digits, scale) = cut(scaled(low) + 1, scaled(exact), scaled(high) - 1, fraction_bits(&powers[index]));
    (digits, scale - LEAST_POWER - POWER_STEP * index as i32)
}

/// The fewest leading digits of `high` that are not below `low`, moved towards `exact`. All three are fixed-point.
fn cut(low: u64, exact: u64, high: u64, point: i32) -> (u64, i32) {
    let one = 1u64 << point;
    let (mut width, mut excess) = (high - low, high - exact);
    let (mut digits, mut rest, mut unit, mut scale) = (high >> point, high & (one - 1), one, 0);
    if rest <= width {
        while digits >= 10 && rest + digits % 10 * unit <= width {
            (digits, rest, unit, scale) = (digits / 10, rest + digits % 10 * unit, unit * 10, scale + 1);
        }
    } else {
        while rest >= width {
            (rest, width, excess, scale) = (rest * 10, width * 10, excess * 10, scale - 1);
            (digits, rest) = (digits * 10 + (rest >> point), rest & (one - 1));
        }
    }
    while rest < excess && width - rest >= unit && (rest + unit < excess || excess - rest > rest + unit - excess) {
        (digits, rest) = (digits - 1, rest + unit);
    }
    (digits, scale)
}
