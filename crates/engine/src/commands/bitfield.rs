//! Integers of any width, at any bit of a string.

use std::ops::Range;

use resp::{Args, parse_i64};

use super::arguments::{integer, is, keyword};
use super::bitmaps::bit_offset;
use super::substrings::contents;
use crate::command::{Command, KeySpec, flags};
use crate::context::Context;
use crate::error::{Error, Outcome};
use crate::events::Event;

pub(super) const COMMANDS: &[Command] = &[
    Command::new("bitfield", -2, |cx, args| bitfield(cx, args, true))
        .flags(flags!(Flags: WRITE DENYOOM))
        .categories(flags!(Categories: BITMAP))
        .keys(&[KeySpec::at(1, flags!(KeyUse: RW ACCESS UPDATE VARIABLE_FLAGS))])
        .docs(
            "key [GET type offset|SET type offset value|INCRBY type offset increment|OVERFLOW WRAP|SAT|FAIL ...]",
            "Reads, writes and adds to integers that are packed into a string.",
        ),
    Command::new("bitfield_ro", -2, |cx, args| bitfield(cx, args, false))
        .flags(flags!(Flags: READONLY FAST STEADY))
        .categories(flags!(Categories: BITMAP))
        .keys(&[KeySpec::at(1, flags!(KeyUse: RO ACCESS))])
        .docs("key [GET type offset ...]", "Reads integers that are packed into a string."),
];

#[derive(Clone, Copy)]
struct Field {
    signed: bool,
    width: usize,
    offset: usize,
}

impl Field {
    fn parse(cx: &Context<'_>, kind: &[u8], offset: &[u8]) -> Outcome<Field> {
        let (signed, width) = match kind.split_first().map(|(letter, width)| (letter, parse_i64(width))) {
            Some((b'i', Some(width @ 1..=64))) => (true, width as usize),
            Some((b'u', Some(width @ 1..=63))) => (false, width as usize),
            _ => {
                return Err(Error::Said(
                    "ERR Invalid bitfield type. Use something like i16 u8. Note that u64 is not supported but i64 is.",
                ));
            }
        };
        let (number, scale) = offset.strip_prefix(b"#").map_or((offset, 1), |number| (number, width));
        Ok(Field { signed, width, offset: bit_offset(cx, number, scale)? })
    }

    /// The bytes that it lies in: nine at most.
    fn bytes(self) -> Range<usize> {
        self.offset / 8..(self.offset + self.width).div_ceil(8)
    }

    fn least(self) -> i64 {
        if self.signed { -1 << (self.width - 1) } else { 0 }
    }

    fn greatest(self) -> i64 {
        i64::MAX >> (63 + usize::from(self.signed) - self.width)
    }

    /// The number that the low bits of `bits` spell.
    fn wrap(self, bits: u64) -> i64 {
        let unused = 64 - self.width;
        if self.signed { (bits << unused).cast_signed() >> unused } else { (bits << unused >> unused).cast_signed() }
    }

    /// How far it is from the low end of a [`window`] on its bytes.
    fn shift(self) -> usize {
        128 - self.offset % 8 - self.width
    }

    fn read(self, string: &[u8]) -> i64 {
        self.wrap((window(string.get(self.bytes().start..).unwrap_or_default()) >> self.shift()) as u64)
    }

    /// `own` is just its [`Self::bytes`].
    fn write(self, own: &mut [u8], value: i64) {
        let mask = ((1 << self.width) - 1) << self.shift();
        let bits = window(own) & !mask | u128::from(value.cast_unsigned()) << self.shift() & mask;
        own.copy_from_slice(&bits.to_be_bytes()[..own.len()]);
    }

    /// The number that `SET` is taken to ask for. Redis reads a negative one as a large positive one if the field is
    /// unsigned, or if its distance from the field's greatest value does not fit 64 bits.
    fn asked(self, value: i64) -> i128 {
        let is_large = !self.signed || self.width < 64 && self.greatest().checked_sub(value).is_none();
        if is_large { value.cast_unsigned().into() } else { value.into() }
    }

    fn fit(self, value: i128, overflow: Overflow) -> Option<i64> {
        let nearest = value.clamp(self.least().into(), self.greatest().into());
        match overflow {
            Overflow::Wrap => Some(self.wrap(value as u64)),
            Overflow::Fail if nearest != value => None,
            Overflow::Fail | Overflow::Saturate => Some(nearest as i64),
        }
    }
}

/// The first sixteen bytes, padded with zeros, as one big-endian number.
fn window(bytes: &[u8]) -> u128 {
    let (mut window, len) = ([0; 16], bytes.len().min(16));
    window[..len].copy_from_slice(&bytes[..len]);
    u128::from_be_bytes(window)
}

#[derive(Clone, Copy)]
enum Overflow {
    Wrap,
    Saturate,
    Fail,
}

#[derive(Clone, Copy)]
enum Action {
    Get,
    Set(i64),
    Add(i64),
}

/// A command's operations. They are parsed twice, to check them all and then to run them, so as to need no list.
struct Operations<'a> {
    words: Args<'a>,
    overflow: Overflow,
}

impl<'a> Operations<'a> {
    fn of(args: Args<'a>) -> Operations<'a> {
        Operations { words: args.skip(2), overflow: Overflow::Wrap }
    }

    fn next(&mut self, cx: &Context<'_>) -> Outcome<Option<(Field, Action)>> {
        const OVERFLOWS: [(&str, Overflow); 3] =
            [("WRAP", Overflow::Wrap), ("SAT", Overflow::Saturate), ("FAIL", Overflow::Fail)];
        while self.words.len() >= 2 && is(&self.words[0], "OVERFLOW") {
            self.overflow =
                keyword(&self.words[1], &OVERFLOWS).ok_or(Error::Said("ERR Invalid OVERFLOW type specified"))?;
            self.words = self.words.skip(2);
        }
        let words = self.words;
        let Some(name) = words.get(0) else { return Ok(None) };
        let len = keyword(name, &[("GET", 3), ("SET", 4), ("INCRBY", 4)]);
        self.words = words.skip(len.filter(|&len| len <= words.len()).ok_or(Error::Syntax)?);
        let field = Field::parse(cx, &words[1], &words[2])?;
        let action = if is(name, "GET") {
            Action::Get
        } else if is(name, "SET") {
            Action::Set(integer(&words[3])?)
        } else {
            Action::Add(integer(&words[3])?)
        };
        Ok(Some((field, action)))
    }
}

fn bitfield(cx: &mut Context<'_>, args: Args<'_>, may_write: bool) -> Outcome {
    let (key, mut operations) = (&args[1], Operations::of(args));
    let (mut count, mut written_len) = (0, 0);
    while let Some((field, action)) = operations.next(cx)? {
        count += 1;
        if !matches!(action, Action::Get) {
            written_len = written_len.max(field.bytes().end);
        }
    }
    let (mut has_grown, mut has_changed) = (false, false);
    if written_len == 0 {
        cx.keys.read_string(key)?;
    } else if may_write {
        has_grown = prepare(cx, key, written_len)?;
    } else {
        return Err(Error::Said("ERR BITFIELD_RO only supports the GET subcommand"));
    }

    cx.reply.array(count);
    let mut operations = Operations::of(args);
    while let Some((field, action)) = operations.next(cx)? {
        let mut slot = cx.keys.slot(key);
        let old = field.read(contents(slot.string()?));
        let new = match action {
            Action::Get => Some(old),
            Action::Set(value) => field.fit(field.asked(value), operations.overflow),
            Action::Add(amount) => field.fit(i128::from(old) + i128::from(amount), operations.overflow),
        };
        let Some(new) = new else {
            cx.reply.null();
            continue;
        };
        if new != old {
            slot.edit(field.bytes(), |own| field.write(own, new))?;
        }
        has_changed |= new != old || has_grown && !matches!(action, Action::Get);
        cx.reply.integer(if matches!(action, Action::Set(_)) { old } else { new });
    }
    if has_changed {
        cx.keys.announce(Event::Setbit, key);
    }
    Ok(())
}

/// Makes sure that no write to the first `len` bytes can fail. The string grows even if every write then overflows.
/// Returns whether it has grown.
fn prepare(cx: &mut Context<'_>, key: &[u8], len: usize) -> Outcome<bool> {
    let mut slot = cx.keys.slot(key);
    let old_len = slot.string_len()?.unwrap_or(0);
    if old_len < len {
        return slot.edit(len - 1..len, |_| true);
    }
    slot.prepare_edit(old_len)?;
    slot.touch_as_read();
    Ok(false)
}

#[cfg(test)]
mod tests {
    use crate::testing::Rig;

    #[test]
    fn a_field_across_nine_bytes_leaves_its_neighbours_alone() {
        assert_eq!(
            Rig::new("").call("BITFIELD k SET u3 0 5 SET u5 67 9 SET i64 3 -2 GET u3 0 GET i64 3 GET u5 67 GET u8 999"),
            "*7 :0 :0 :0 :5 :-2 :9 :0"
        );
    }

    #[test]
    fn an_overflow_mode_holds_until_the_next() {
        let mut rig = Rig::new("");
        assert_eq!(rig.call("BITFIELD k INCRBY i4 #1 9 OVERFLOW SAT INCRBY i4 4 -9 INCRBY u4 0 99"), "*3 :-7 :-8 :15");
        assert_eq!(rig.call("BITFIELD k OVERFLOW FAIL INCRBY u4 0 1 SET u2 80 9\nSTRLEN k"), "*2 $-1 $-1 :11");
    }

    #[test]
    fn a_bad_or_unaffordable_operation_stops_those_before_it() {
        let mut rig = Rig::new("--maxmemory 2mb");
        assert_eq!(rig.call("BITFIELD k SET u8 0 1 GET u8"), "-ERR syntax error");
        assert!(rig.call("BITFIELD k SET u8 0 1 SET u8 #9999999 1").starts_with("-OOM"));
        assert_eq!(rig.call("EXISTS k"), ":0");
    }
}
