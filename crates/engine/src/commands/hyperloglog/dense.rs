//! The dense encoding: six bits to a register, lowest bits first, so that a group of three bytes holds four.

use std::ops::Range;

use multiversion::multiversion;

use super::registers::{Mark, REGISTERS, Registers};

pub(super) const LEN: usize = REGISTERS / 4 * 3;
/// The registers that are unpacked at a time.
const BLOCK: usize = 512;

/// The bytes of the group that holds a register.
#[inline]
pub(super) fn group_of(index: usize) -> Range<usize> {
    index / 4 * 3..index / 4 * 3 + 3
}

#[inline]
fn word(group: &[u8]) -> u32 {
    u32::from_le_bytes([group[0], group[1], group[2], 0])
}

#[inline]
pub(super) fn get(body: &[u8], index: usize) -> u8 {
    (word(&body[group_of(index)]) >> (index % 4 * 6)) as u8 & 63
}

/// Writes a register, given its group.
#[inline]
pub(super) fn put(group: &mut [u8], mark: Mark) {
    let shift = mark.index % 4 * 6;
    let word = word(group) & !(63 << shift) | u32::from(mark.rank) << shift;
    group.copy_from_slice(&word.to_le_bytes()[..3]);
}

#[inline(always)]
fn unpacked([a, b, c]: [u8; 3]) -> [u8; 4] {
    [a & 63, (a >> 6 | b << 2) & 63, (b >> 4 | c << 4) & 63, c >> 2]
}

#[inline(always)]
fn packed([a, b, c, d]: [u8; 4]) -> [u8; 3] {
    [a | b << 6, b >> 2 | c << 4, c >> 4 | d << 2]
}

/// Raises each register of `into` to its value in `body`.
#[multiversion(targets("x86_64+avx2"))]
pub(super) fn merge_packed(body: &[u8], into: &mut [u8]) {
    for (&[a, b, c], [x, y, z]) in body.as_chunks().0.iter().zip(into.as_chunks_mut().0) {
        let (theirs, own) = (unpacked([a, b, c]), unpacked([*x, *y, *z]));
        [*x, *y, *z] = packed(std::array::from_fn(|at| theirs[at].max(own[at])));
    }
}

/// Raises each of `registers` to its value in `body`.
#[multiversion(targets("x86_64+avx2"))]
pub(super) fn merge(body: &[u8], registers: &mut Registers) {
    let mut values = [[0; 4]; BLOCK / 4];
    for (groups, block) in body.as_chunks::<{ BLOCK / 4 * 3 }>().0.iter().zip(registers.as_chunks_mut::<BLOCK>().0) {
        for (&[a, b, c], four) in groups.as_chunks().0.iter().zip(&mut values) {
            *four = unpacked([a, b, c]);
        }
        for (register, &value) in block.iter_mut().zip(values.as_flattened()) {
            *register = value.max(*register);
        }
    }
}

#[multiversion(targets("x86_64+avx2"))]
pub(super) fn pack(registers: &Registers, body: &mut [u8]) {
    for (&[a, b, c, d], group) in registers.as_chunks().0.iter().zip(body.as_chunks_mut().0) {
        *group = packed([a, b, c, d]);
    }
}
