//! Strings as rows of bits. Bit 0 is the highest of the first byte.

use std::borrow::Cow;
use std::ops::Range;

use multiversion::multiversion;
use pages::{BlobDraft, MAX_COPIED_AT_ONCE};
use resp::{Args, parse_i64};
use smallvec::SmallVec;
use store::{Compressed, Entry, Value};

use super::arguments::{Bounds, integer, is, keyword, longest_string};
use super::derived::Sources;
use super::strings::frozen::read_in_steps;
use super::strings::painting::{self, Painter, excerpt, len_in, string_in};
use super::substrings::contents;
use crate::command::{Command, KeySpec, flags};
use crate::context::{Context, Step};
use crate::error::{Error, Outcome};
use crate::events::Event;
use crate::keyspace::{Expiry, Slot};

/// The bits that are read in one step.
const STEP_BITS: usize = 8 * 256 * 1024;
/// Up to this many are read at once, in about half a millisecond. A job would make a writer copy the whole string.
const MAX_BITS_AT_ONCE: usize = 16 * STEP_BITS;

pub(super) const COMMANDS: &[Command] = &[
    Command::new("setbit", 4, setbit)
        .flags(flags!(Flags: WRITE DENYOOM))
        .categories(flags!(Categories: BITMAP))
        .keys(&[KeySpec::at(1, flags!(KeyUse: RW ACCESS UPDATE))])
        .docs("key offset value", "Writes one bit, and tells what it was."),
    Command::new("getbit", 3, getbit)
        .flags(flags!(Flags: READONLY FAST STEADY))
        .categories(flags!(Categories: BITMAP))
        .keys(&[KeySpec::at(1, flags!(KeyUse: RO ACCESS))])
        .docs("key offset", "Reads one bit."),
    Command::new("bitcount", -2, bitcount)
        .flags(flags!(Flags: READONLY))
        .categories(flags!(Categories: BITMAP))
        .keys(&[KeySpec::at(1, flags!(KeyUse: RO ACCESS))])
        .docs("key [start end [BYTE|BIT]]", "Tells how many bits are ones."),
    Command::new("bitpos", -3, bitpos)
        .flags(flags!(Flags: READONLY))
        .categories(flags!(Categories: BITMAP))
        .keys(&[KeySpec::at(1, flags!(KeyUse: RO ACCESS))])
        .docs("key bit [start [end [BYTE|BIT]]]", "Tells where the first one, or the first zero, is."),
    Command::new("bitop", -4, bitop)
        .flags(flags!(Flags: WRITE DENYOOM))
        .categories(flags!(Categories: BITMAP))
        .keys(&[KeySpec::at(2, flags!(KeyUse: OW UPDATE)), KeySpec::from(3, 1, flags!(KeyUse: RO ACCESS))])
        .docs(
            "AND|OR|XOR|NOT|DIFF|DIFF1|ANDOR|ONE destkey key [key ...]",
            "Combines strings bit by bit into another key.",
        ),
];

/// The offset of a bit, which `word` gives in units of `scale` bits.
pub(super) fn bit_offset(cx: &Context<'_>, word: &[u8], scale: usize) -> Outcome<usize> {
    let offset = parse_i64(word).and_then(|number| usize::try_from(number).ok()?.checked_mul(scale));
    offset
        .filter(|offset| offset / 8 < longest_string(cx))
        .ok_or(Error::Said("ERR bit offset is not an integer or out of range"))
}

/// `None` past the end of the string.
fn bit_at(bytes: &[u8], offset: usize) -> Option<bool> {
    bytes.get(offset / 8).map(|byte| byte & 0x80 >> (offset % 8) != 0)
}

fn setbit(cx: &mut Context<'_>, args: Args<'_>) -> Outcome {
    let offset = bit_offset(cx, &args[2], 1)?;
    let new = match &args[3] {
        b"0" => false,
        b"1" => true,
        _ => return Err(Error::Said("ERR bit is not an integer or out of range")),
    };
    let mut slot = cx.keys.slot(&args[1]);
    let old = bit_at(contents(slot.string()?), offset);
    let was_set = old == Some(true);
    if old != Some(new) {
        slot.edit(offset / 8..offset / 8 + 1, |byte| byte[0] ^= u8::from(was_set != new) << (7 - offset % 8))?;
        slot.announce(Event::Setbit);
    } else {
        slot.touch_as_read();
    }
    cx.reply.count(was_set.into());
    Ok(())
}

fn getbit(cx: &mut Context<'_>, args: Args<'_>) -> Outcome {
    let offset = bit_offset(cx, &args[2], 1)?;
    cx.reply.count((bit_at(contents(cx.keys.read_string(&args[1])?), offset) == Some(true)).into());
    Ok(())
}

/// The bits in the unit that a range's last word names.
fn unit(word: Option<&[u8]>) -> Outcome<usize> {
    match word {
        Some(word) if is(word, "BIT") => Ok(1),
        Some(word) if !is(word, "BYTE") => Err(Error::Syntax),
        _ => Ok(8),
    }
}

fn scaled(range: Range<usize>, unit: usize) -> Range<usize> {
    range.start * unit..range.end * unit
}

/// Splits off the bits for one step.
fn next_step(bits: &mut Range<usize>) -> Range<usize> {
    let start = bits.start;
    bits.start = bits.end.min(start + STEP_BITS);
    start..bits.start
}

/// Some bits as those before their whole bytes, the numbers of those bytes, and the bits after them.
fn split(bits: Range<usize>) -> [Range<usize>; 3] {
    let start = bits.start.next_multiple_of(8).min(bits.end);
    let end = (bits.end / 8 * 8).max(start);
    [bits.start..start, start / 8..end / 8, end..bits.end]
}

#[multiversion(targets("x86_64+avx2+popcnt", "x86_64+popcnt"))]
fn ones_in_bytes(bytes: &[u8]) -> usize {
    let (words, rest) = bytes.as_chunks();
    let mut ones = 0;
    for word in words {
        ones += u64::from_ne_bytes(*word).count_ones() as usize;
    }
    ones + rest.iter().map(|byte| byte.count_ones() as usize).sum::<usize>()
}

fn count_ones(bytes: &[u8], bits: Range<usize>) -> usize {
    let [before, whole, after] = split(bits);
    ones_in_bytes(&bytes[whole]) + before.chain(after).filter(|&at| bit_at(bytes, at) == Some(true)).count()
}

fn find_bit(bytes: &[u8], bits: Range<usize>, wanted: bool) -> Option<usize> {
    let other = if wanted { 0 } else { u8::MAX };
    let end = bits.end;
    let [before, whole, _] = split(bits);
    let lacking = |block: &&[u8; 64]| block.iter().fold(0, |seen, byte| seen | byte ^ other) == 0;
    let whole = &bytes[whole];
    let in_blocks = whole.as_chunks().0.iter().take_while(lacking).count() * 64;
    let skipped = in_blocks + whole[in_blocks..].iter().take_while(|&&byte| byte == other).count();
    let rest = before.end + skipped * 8..end;
    before.chain(rest).find(|&at| bit_at(bytes, at) == Some(wanted))
}

fn bitcount(cx: &mut Context<'_>, args: Args<'_>) -> Outcome {
    let bounds = match args.len() {
        2 => Bounds::ALL,
        4 | 5 => Bounds::parse(&args[2], &args[3])?,
        _ => return Err(Error::Syntax),
    };
    let unit = unit(args.get(4))?;
    let Some(text) = cx.keys.read_string(&args[1])? else {
        cx.reply.count(0);
        return Ok(());
    };
    let (mut bits, mut ones) = (scaled(bounds.within(text.len() * 8 / unit), unit), 0);
    let job = read_in_steps(text, cx.reply, bits.len() > MAX_BITS_AT_ONCE, move |bytes, reply| {
        ones += count_ones(bytes, next_step(&mut bits));
        if !bits.is_empty() {
            return Step::More;
        }
        reply.count(ones);
        Step::Done
    });
    job.into_iter().for_each(|job| cx.defer(job));
    Ok(())
}

fn bitpos(cx: &mut Context<'_>, args: Args<'_>) -> Outcome {
    let wanted = match integer(&args[2])? {
        0 => false,
        1 => true,
        _ => return Err(Error::Said("ERR The bit argument must be 1 or 0.")),
    };
    if args.len() > 6 {
        return Err(Error::Syntax);
    }
    let first = args.get(3).map_or(Ok(0), integer)?;
    let unit = unit(args.get(5))?;
    let last = args.get(4).map(integer).transpose()?;
    let Some(text) = cx.keys.read_string(&args[1])? else {
        cx.reply.integer(if wanted { -1 } else { 0 });
        return Ok(());
    };
    let mut bits = scaled(Bounds { first, last: last.unwrap_or(-1) }.clamped(text.len() * 8 / unit), unit);
    // A search with no end runs on into the zeros that follow the string.
    let fallback = if !wanted && last.is_none() && !bits.is_empty() { bits.end as i64 } else { -1 };
    let job = read_in_steps(text, cx.reply, bits.len() > MAX_BITS_AT_ONCE, move |bytes, reply| {
        match find_bit(bytes, next_step(&mut bits), wanted) {
            Some(offset) => reply.count(offset),
            None if bits.is_empty() => reply.integer(fallback),
            None => return Step::More,
        }
        Step::Done
    });
    job.into_iter().for_each(|job| cx.defer(job));
    Ok(())
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Operator {
    And,
    Or,
    Xor,
    Not,
    /// In the first source and in no other.
    Diff,
    /// In some other source and not in the first.
    Diff1,
    /// In the first source and in some other.
    AndOr,
    /// In exactly one source.
    One,
}

/// Works a source into a result. The source counts as padded with zeros.
#[inline(always)]
fn merge(result: &mut [u8], source: &[u8], combine: impl Fn(u8, u8) -> u8) {
    let (covered, rest) = result.split_at_mut(source.len());
    covered.iter_mut().zip(source).for_each(|(byte, &other)| *byte = combine(*byte, other));
    rest.iter_mut().for_each(|byte| *byte = combine(*byte, 0));
}

impl Operator {
    /// Writes every byte of `result`. No source is longer than that.
    fn combine(self, result: &mut [u8], sources: &[&[u8]]) {
        let (first, others) = (sources[0], &sources[1..]);
        result.fill(if matches!(self, Operator::And | Operator::Not) { u8::MAX } else { 0 });
        match self {
            Operator::And => sources.iter().for_each(|source| merge(result, source, |a, b| a & b)),
            Operator::Or => sources.iter().for_each(|source| merge(result, source, |a, b| a | b)),
            Operator::Xor | Operator::Not => sources.iter().for_each(|source| merge(result, source, |a, b| a ^ b)),
            Operator::Diff | Operator::Diff1 | Operator::AndOr => {
                others.iter().for_each(|source| merge(result, source, |a, b| a | b));
                match self {
                    Operator::Diff => merge(result, first, |others, first| first & !others),
                    Operator::Diff1 => merge(result, first, |others, first| !first & others),
                    _ => merge(result, first, |others, first| first & others),
                }
            }
            Operator::One => {
                const BLOCK: usize = 4096;
                for (number, block) in result.chunks_mut(BLOCK).enumerate() {
                    let mut repeated = [0; BLOCK];
                    for source in sources {
                        for ((seen, twice), byte) in
                            block.iter_mut().zip(&mut repeated).zip(excerpt(source, number * BLOCK, BLOCK))
                        {
                            (*seen, *twice) = (*seen | byte, *twice | *seen & byte);
                        }
                    }
                    block.iter_mut().zip(repeated).for_each(|(seen, twice)| *seen &= !twice);
                }
            }
        }
    }
}

impl Painter for Operator {
    fn len(&self, sources: Sources<'_>) -> Outcome<usize> {
        (0..sources.len()).try_fold(0, |len, index| Ok(len_in(sources, index)?.max(len)))
    }

    fn paint(&self, sources: Sources<'_>, start: usize, part: &mut [u8]) -> Outcome {
        let excerpts = (0..sources.len()).map(|index| Ok(excerpt(string_in(sources, index)?, start, part.len())));
        let excerpts: SmallVec<[_; 8]> = excerpts.collect::<Outcome<_>>()?;
        self.combine(part, &excerpts);
        Ok(())
    }

    fn write(&self, destination: Slot<'_, '_>, result: &[u8]) -> Outcome {
        destination.assign(result, Expiry::Never)
    }
}

fn bitop(cx: &mut Context<'_>, args: Args<'_>) -> Outcome {
    const OPERATORS: [(&str, Operator); 8] = [
        ("AND", Operator::And),
        ("OR", Operator::Or),
        ("XOR", Operator::Xor),
        ("NOT", Operator::Not),
        ("DIFF", Operator::Diff),
        ("DIFF1", Operator::Diff1),
        ("ANDOR", Operator::AndOr),
        ("ONE", Operator::One),
    ];
    let operator = keyword(&args[1], &OPERATORS).ok_or(Error::Syntax)?;
    let (target, sources) = (&args[2], args.skip(3));
    if operator == Operator::Not && sources.len() > 1 {
        return Err(Error::Said("ERR BITOP NOT must be called with a single source key."));
    }
    if matches!(operator, Operator::Diff | Operator::Diff1 | Operator::AndOr) && sources.len() == 1 {
        let name = String::from_utf8_lossy(&args[1]).to_uppercase();
        return Err(Error::other(format_args!("BITOP {name} must be called with at least two source keys.")));
    }
    let (mut len, mut inflated) = (0, 0);
    for key in sources.iter() {
        let slot = cx.keys.slot(key);
        len = len.max(slot.string_len()?.unwrap_or(0));
        inflated += slot.entry().and_then(Entry::compressed).map_or(0, Compressed::original_len);
    }
    // Compressed sources are all inflated at once.
    if inflated > cx.keys.limits.spare {
        return Err(Error::OutOfMemory);
    }
    let is_long = len > BlobDraft::SLICE && len * sources.len() > MAX_COPIED_AT_ONCE;
    if is_long && let Some(account) = painting::make_room(&mut cx.keys.slot(target), len)? {
        return painting::store(cx, target, sources.iter(), account, operator);
    }
    // The result and the key's copy of it are both allocated before the old value goes.
    if 2 * len > cx.keys.limits.spare {
        return Err(Error::OutOfMemory);
    }
    cx.keys.slot(target).reserve(len)?;
    sources.iter().for_each(|key| _ = cx.keys.read(key));
    let mut result = vec![0; len];
    cx.keys.with_inflater(|keys, inflater| {
        let string = |key| match keys.find(key).map(Entry::value) {
            Some(Value::String(text)) => Cow::Borrowed(text.bytes()),
            Some(Value::Compressed(compressed)) => Cow::Owned(inflater.inflate(compressed).to_vec()),
            _ => Cow::default(),
        };
        let strings: SmallVec<[_; 8]> = sources.iter().map(string).collect();
        operator.combine(&mut result, &strings.iter().map(|string| &**string).collect::<SmallVec<[_; 8]>>());
    });
    if result.is_empty() {
        cx.keys.slot(target).remove();
    } else {
        operator.write(cx.keys.slot(target), &result)?;
    }
    cx.reply.count(len);
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::Rig;

    #[test]
    fn counting_and_searching_agree_with_going_bit_by_bit() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..2000 {
            let mut bytes = vec![if random.bool() { 0 } else { u8::MAX }; random.usize(1..300)];
            for _ in 0..random.usize(..3) {
                let at = random.usize(..bytes.len());
                bytes[at] = random.u8(..);
            }
            let end = random.usize(..=bytes.len() * 8);
            let bits = random.usize(..=end)..end;
            let places = |wanted| bits.clone().filter(|&at| bit_at(&bytes, at) == Some(wanted)).collect::<Vec<_>>();
            assert_eq!(count_ones(&bytes, bits.clone()), places(true).len());
            for wanted in [false, true] {
                assert_eq!(find_bit(&bytes, bits.clone(), wanted), places(wanted).first().copied());
            }
        }
    }

    #[test]
    fn a_bitmap_too_large_to_read_at_once_gives_the_same_answers() {
        let mut rig = Rig::new("");
        rig.call(&format!("SETBIT k 2 1\nSETBIT k {STEP_BITS} 1\nSETBIT k 80000001 1"));
        assert_eq!(rig.call("BITCOUNT k\nBITCOUNT k 3 -8 BIT\nBITPOS k 1 300000\nBITPOS k 0"), ":3 :1 :80000001 :0");
    }

    #[test]
    fn a_zero_is_found_past_the_string_only_if_no_end_is_given() {
        assert_eq!(Rig::new("").call("SET k \"\\xff\"\nBITPOS k 0\nBITPOS k 0 0 -1\nBITPOS k 0 1"), "+OK :8 :-1 :-1");
    }

    #[test]
    fn bitop_pads_short_sources_and_removes_an_empty_result() {
        let mut rig = Rig::new("");
        assert_eq!(rig.call("MSET a cc b a\nBITOP AND a a b\nGET a"), "+OK :2 $2 a\0");
        assert_eq!(rig.call("BITOP NOT a absent\nEXISTS a"), ":0 :0");
    }

    #[test]
    fn bitop_is_refused_if_there_is_no_memory_to_work_in() {
        let mut rig = Rig::with("", 32 << 20);
        assert_eq!(rig.call("SETRANGE k 15000000 x"), ":15000001");
        assert!(rig.call("BITOP NOT k k").starts_with("-OOM"));
        assert_eq!(rig.call("GETRANGE k -1 -1"), "$1 x");
    }
}
