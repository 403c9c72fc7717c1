//! The sparse encoding: runs of equal registers, each length and value stored less one.
//!
//! ```text
//! 00llllll             up to 64 zeros
//! 01llllll llllllll    up to 16,384 zeros
//! 1vvvvvll             up to 4 registers with a value of up to 32
//! ```
//!
//! The same registers have many spellings. Runs are split and joined just where Redis does so, to get its bytes.

use std::iter;

use super::registers::{Mark, REGISTERS};
use crate::error::{Error, Outcome};

pub(super) const CORRUPT: Error = Error::Said("INVALIDOBJ Corrupted HLL object detected");
/// No sound body is longer.
pub(super) const MAX_LEN: usize = 2 * REGISTERS;
const MAX_VALUE: u8 = 32;
const MAX_VALUE_RUN: usize = 4;
const MAX_SHORT_ZERO_RUN: usize = 64;
/// After a change, this many attempts are made to join a run to the next.
const JOIN_ATTEMPTS: usize = 5;
/// The bytes that a search passes over at a time.
const BLOCK: usize = 32;

#[derive(Clone, Copy)]
pub(super) struct Run {
    pub value: u8,
    pub len: usize,
    /// Its bytes.
    pub size: usize,
}

#[inline]
fn is_long(code: u8) -> bool {
    code >> 6 == 1
}

#[inline]
fn short_len(code: u8) -> u8 {
    (code & if code < 0x80 { 63 } else { 3 }) + 1
}

fn value_code(value: u8, len: usize) -> u8 {
    0x80 | (value - 1) << 2 | (len - 1) as u8
}

#[inline]
fn run_at(body: &[u8], at: usize) -> Option<Run> {
    let code = *body.get(at)?;
    Some(if is_long(code) {
        let low = body.get(at + 1).copied().unwrap_or(0);
        Run { value: 0, len: usize::from(u16::from_be_bytes([code & 63, low])) + 1, size: 2 }
    } else {
        Run { value: if code < 0x80 { 0 } else { (code >> 2 & 31) + 1 }, len: short_len(code).into(), size: 1 }
    })
}

pub(super) fn runs(body: &[u8]) -> impl Iterator<Item = Run> {
    let mut at = 0;
    iter::from_fn(move || run_at(body, at).inspect(|run| at += run.size))
}

/// Shows each run with its first register, and checks that they cover the registers exactly.
#[inline]
pub(super) fn walk(body: &[u8], mut visit: impl FnMut(usize, Run)) -> Outcome {
    let mut first = 0;
    for run in runs(body) {
        if first + run.len > REGISTERS {
            return Err(CORRUPT);
        }
        visit(first, run);
        first += run.len;
    }
    if first == REGISTERS { Ok(()) } else { Err(CORRUPT) }
}

/// The run that holds a register.
pub(super) struct Found {
    pub run: Run,
    at: usize,
    /// Where the run before it starts, or zero.
    previous: usize,
    first: usize,
}

/// The registers in a block, if all of its runs are of one byte.
#[inline]
fn registers_in(block: &[u8; BLOCK]) -> Option<usize> {
    let has_long = block.iter().fold(false, |seen, &code| seen | is_long(code));
    (!has_long).then(|| block.iter().map(|&code| u16::from(short_len(code))).sum::<u16>().into())
}

pub(super) fn find(body: &[u8], index: usize) -> Outcome<Found> {
    let (mut at, mut previous, mut first) = (0, 0, 0);
    loop {
        let end = at + BLOCK;
        match body.get(at..).and_then(<[u8]>::first_chunk).and_then(registers_in) {
            Some(len) if first + len <= index => (previous, at, first) = (end - 1, end, first + len),
            _ => {
                while at < end {
                    let run = run_at(body, at).ok_or(CORRUPT)?;
                    if index < first + run.len {
                        return Ok(Found { run, at, previous, first });
                    }
                    (previous, at, first) = (at, at + run.size, first + run.len);
                }
            }
        }
    }
}

/// Raises a register that was found to be lower. The body is `bytes[start..]`. Returns false, and changes nothing, if
/// the rank has no spelling or the bytes would grow past `limit`.
pub(super) fn raise(bytes: &mut Vec<u8>, start: usize, found: &Found, mark: Mark, limit: usize) -> bool {
    if mark.rank > MAX_VALUE {
        return false;
    }
    let Found { run, at, previous, first } = *found;
    let before = mark.index - first;
    let (mut codes, mut size) = ([0; 5], 0);
    for (value, len) in [(run.value, before), (mark.rank, 1), (run.value, run.len - before - 1)] {
        let spelling: &[u8] = match (value, len) {
            (_, 0) => &[],
            (0, ..=MAX_SHORT_ZERO_RUN) => &[len as u8 - 1],
            (0, _) => &(0x4000 | (len as u16 - 1)).to_be_bytes(),
            _ => &[value_code(value, len)],
        };
        codes[size..][..spelling.len()].copy_from_slice(spelling);
        size += spelling.len();
    }
    if size > run.size && bytes.len() + size - run.size > limit {
        return false;
    }
    // A long run at the very end may lack its second byte.
    bytes.splice(start + at..bytes.len().min(start + at + run.size), codes[..size].iter().copied());
    join(bytes, start + previous);
    true
}

fn join(bytes: &mut Vec<u8>, mut at: usize) {
    for _ in 0..JOIN_ATTEMPTS {
        let Some(run) = run_at(bytes, at) else { return };
        match run_at(bytes, at + run.size) {
            Some(next) if run.value != 0 && next.value == run.value && run.len + next.len <= MAX_VALUE_RUN => {
                bytes.remove(at);
                bytes[at] = value_code(run.value, run.len + next.len);
            }
            _ => at += run.size,
        }
    }
}
