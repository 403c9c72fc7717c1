//! The parts of a pattern that match one byte.

use crate::fault::{Fault, Outcome};

/// For each byte, a bit for each class that it is in. The bit's number is that of the class's letter in the alphabet.
static MEMBERSHIP: [u32; 256] = {
    let (mut bits, mut at) = ([0; 256], 0);
    while at < 256 {
        let byte = at as u8;
        bits[at] = bit(b'a', byte.is_ascii_alphabetic())
            | bit(b'c', byte.is_ascii_control())
            | bit(b'd', byte.is_ascii_digit())
            | bit(b'l', byte.is_ascii_lowercase())
            | bit(b'p', byte.is_ascii_punctuation())
            | bit(b's', matches!(byte, b' ' | b'\t'..=b'\r'))
            | bit(b'u', byte.is_ascii_uppercase())
            | bit(b'w', byte.is_ascii_alphanumeric())
            | bit(b'x', byte.is_ascii_hexdigit())
            | bit(b'z', byte == 0);
        at += 1;
    }
    bits
};

const fn bit(letter: u8, is_set: bool) -> u32 {
    (is_set as u32) << (letter - b'a')
}

/// It is laid out in whole words, since copying one that was just written a byte at a time stalls the processor.
#[derive(Clone, Copy)]
#[repr(u64)]
pub(super) enum Class<'a> {
    Any,
    Byte(&'a u8),
    /// Such as `[^,]`, by which text is split.
    AllBut(&'a u8),
    /// Such as `%d` or `%D`.
    Named {
        bit: u32,
        is_complement: bool,
    },
    /// What is between the brackets, after any `^`.
    Set {
        members: &'a [u8],
        is_complement: bool,
    },
}

impl<'a> Class<'a> {
    /// The class that `pattern` starts with, and what follows it.
    #[inline(always)]
    pub fn split(pattern: &'a [u8]) -> Outcome<(Class<'a>, &'a [u8])> {
        match pattern {
            [b'.', rest @ ..] => Ok((Class::Any, rest)),
            [b'%', escaped, rest @ ..] => Ok((Class::escaped(escaped), rest)),
            [] | [b'%'] => Err(Fault::message("malformed pattern (ends with '%')")),
            [b'[', b'^', byte, b']', rest @ ..] if *byte != b'%' => Ok((Class::AllBut(byte), rest)),
            [b'[', b'^', rest @ ..] => Class::split_set(rest, true),
            [b'[', rest @ ..] => Class::split_set(rest, false),
            [byte, rest @ ..] => Ok((Class::Byte(byte), rest)),
        }
    }

    #[inline]
    fn escaped(byte: &'a u8) -> Class<'a> {
        match byte.to_ascii_lowercase() {
            letter @ (b'a' | b'c' | b'd' | b'l' | b'p' | b's' | b'u' | b'w' | b'x' | b'z') => {
                Class::Named { bit: bit(letter, true), is_complement: *byte != letter }
            }
            _ => Class::Byte(byte),
        }
    }

    /// A set is never empty, so a bracket that comes first is a member.
    #[inline(always)]
    fn split_set(text: &'a [u8], is_complement: bool) -> Outcome<(Class<'a>, &'a [u8])> {
        let mut len = 0;
        while let Some(&byte) = text.get(len) {
            if byte == b']' && len > 0 {
                return Ok((Class::Set { members: &text[..len], is_complement }, &text[len + 1..]));
            }
            len += if byte == b'%' { 2 } else { 1 };
        }
        Err(Fault::message("malformed pattern (missing ']')"))
    }

    #[inline(always)]
    pub fn contains(self, byte: u8) -> bool {
        match self {
            Class::Any => true,
            Class::Byte(own) => *own == byte,
            Class::AllBut(other) => *other != byte,
            Class::Named { bit, is_complement } => (MEMBERSHIP[usize::from(byte)] & bit != 0) != is_complement,
            Class::Set { members, is_complement } => is_among(members, byte) != is_complement,
        }
    }

    /// How many bytes at the start of `text` are in the class, or else how many are outside it.
    #[inline(always)]
    pub fn run_in(self, text: &[u8], is_inside: bool) -> usize {
        let end = match self {
            Class::Any if is_inside => None,
            Class::Byte(stop) if !is_inside => memchr::memchr(*stop, text),
            Class::AllBut(stop) if is_inside => memchr::memchr(*stop, text),
            Class::AllBut(own) => text.iter().position(|byte| byte != own),
            Class::Named { bit, is_complement } => {
                text.iter().position(|&byte| (MEMBERSHIP[usize::from(byte)] & bit != 0) == (is_complement == is_inside))
            }
            _ => text.iter().position(|&byte| self.contains(byte) != is_inside),
        };
        end.unwrap_or(text.len())
    }

    /// The steps that testing one byte may take.
    #[inline]
    pub fn cost(self) -> usize {
        if let Class::Set { members, .. } = self { members.len() } else { 1 }
    }
}

fn is_among(mut members: &[u8], byte: u8) -> bool {
    loop {
        let is_found;
        (is_found, members) = match members {
            [] => return false,
            [b'%', escaped, rest @ ..] => (Class::escaped(escaped).contains(byte), rest),
            // A range has ended in the first of two percent signs, so in Redis the other escapes the bracket.
            [b'%'] => return byte == b']',
            [low, b'-', high, rest @ ..] => ((*low..=*high).contains(&byte), rest),
            [member, rest @ ..] => (*member == byte, rest),
        };
        if is_found {
            return true;
        }
    }
}
