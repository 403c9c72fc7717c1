//! Numbers in few bytes. Their bytes sort as they do, and so do those of several in a row.
//!
//! A number below 248 is one byte. Any other is 247 plus its length, and then its bytes from the highest down.

use std::ops::Deref;

const SMALL: u8 = 248;
/// The longest that a number gets.
const WIDEST: usize = 9;

#[inline(always)]
pub(super) fn width(number: u64) -> usize {
    if number < SMALL.into() { 1 } else { WIDEST - number.leading_zeros() as usize / 8 }
}

/// Writes a number at the start of `room`, and moves that past it.
#[inline(always)]
pub(super) fn put(room: &mut &mut [u8], number: u64) {
    match room.split_off_mut(..width(number)).expect("room was made") {
        [only] => *only = number as u8,
        bytes => {
            let len = bytes.len() - 1;
            bytes[0] = SMALL - 1 + len as u8;
            bytes[1..].iter_mut().rev().zip(number.to_le_bytes()).for_each(|(to, byte)| *to = byte);
        }
    }
}

/// Reads a number, and moves `bytes` past it. Past the end, all are zero.
#[inline(always)]
pub(super) fn take(bytes: &mut &[u8]) -> u64 {
    match bytes.split_off_first().map_or(0, |&first| first) {
        small @ ..SMALL => small.into(),
        first => {
            let digits = bytes.split_off(..usize::from(first - (SMALL - 1))).expect("a whole number");
            digits.iter().fold(0, |number, &byte| number << 8 | u64::from(byte))
        }
    }
}

#[inline(always)]
pub(super) fn decode<const N: usize>(mut bytes: &[u8]) -> [u64; N] {
    std::array::from_fn(|_| take(&mut bytes))
}

/// Up to five numbers.
pub(super) struct Code {
    bytes: [u8; 5 * WIDEST],
    len: usize,
}

#[inline(always)]
pub(super) fn encode<const N: usize>(numbers: [u64; N]) -> Code {
    let mut code = Code { bytes: [0; _], len: numbers.into_iter().map(width).sum() };
    let mut room = &mut code.bytes[..];
    numbers.into_iter().for_each(|number| put(&mut room, number));
    code
}

impl Deref for Code {
    type Target = [u8];

    #[inline(always)]
    fn deref(&self) -> &[u8] {
        &self.bytes[..self.len]
    }
}

/// A number that may be missing, as one that is zero if it is. It must not be the greatest there is.
pub(super) fn from_optional(number: Option<u64>) -> u64 {
    number.map_or(0, |number| number.saturating_add(1))
}

pub(super) fn to_optional(number: u64) -> Option<u64> {
    number.checked_sub(1)
}
