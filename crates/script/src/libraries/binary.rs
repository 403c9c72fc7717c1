//! `struct`: values to and from the layouts of C.

use super::BYTES_PER_STEP;
use crate::fault::{Fault, Outcome};
use crate::lua::{Lua, TOP};
use crate::number::truncate;

const MAX_INTEGER_SIZE: usize = 32;
/// What `!` without a number asks for.
const NATIVE_ALIGNMENT: usize = 8;

pub(super) fn push_library(lua: &mut Lua<'_>) {
    let library = lua.push_record(0);
    lua.define(library, "pack", pack);
    lua.define(library, "unpack", unpack);
    lua.define(library, "size", size);
}

#[derive(Clone, Copy, PartialEq)]
enum Field {
    Signed,
    Unsigned,
    Float,
    Padding,
    /// Of a fixed size. Zero means the whole string, or in unpacking the size that the value before gives.
    Bytes,
    /// Ended by a NUL.
    Text,
}

struct Format<'a> {
    rest: &'a [u8],
    is_big_endian: bool,
    alignment: usize,
}

impl<'a> Format<'a> {
    fn from_argument(lua: &Lua<'a>) -> Outcome<Format<'a>> {
        let rest = crate::api::until_nul(lua.bytes_argument(1)?);
        lua.context.work(rest.len())?;
        Ok(Format { rest, is_big_endian: cfg!(target_endian = "big"), alignment: 1 })
    }

    /// The next field, its size, and where it starts if the last one ended at `offset`.
    fn next(&mut self, offset: usize) -> Outcome<Option<(Field, usize, usize)>> {
        while let Some(&letter) = self.rest.split_off_first() {
            let integer = if letter.is_ascii_lowercase() { Field::Signed } else { Field::Unsigned };
            let (field, size) = match letter {
                b'b' | b'B' => (integer, 1),
                b'h' | b'H' => (integer, 2),
                b'l' | b'L' | b'T' => (integer, 8),
                b'i' | b'I' => (integer, self.integer_size()?),
                b'f' => (Field::Float, 4),
                b'd' => (Field::Float, 8),
                b'x' => (Field::Padding, 1),
                b'c' => (Field::Bytes, self.number(1)?),
                b's' => (Field::Text, 0),
                _ => {
                    self.control(letter)?;
                    continue;
                }
            };
            let mask = if field == Field::Bytes { 0 } else { size.clamp(1, self.alignment) - 1 };
            return Ok(Some((field, size, offset + ((mask + 1 - (offset & mask)) & mask))));
        }
        Ok(None)
    }

    fn control(&mut self, letter: u8) -> Outcome {
        match letter {
            b' ' => {}
            b'<' | b'>' => self.is_big_endian = letter == b'>',
            b'!' => match self.number(NATIVE_ALIGNMENT)? {
                alignment if alignment.is_power_of_two() => self.alignment = alignment,
                other => return Err(Fault::message(format!("alignment {other} is not a power of 2"))),
            },
            _ => return Err(Fault::argument(1, format!("invalid format option '{}'", char::from(letter)))),
        }
        Ok(())
    }

    fn integer_size(&mut self) -> Outcome<usize> {
        match self.number(4)? {
            size @ ..=MAX_INTEGER_SIZE => Ok(size),
            size => Err(Fault::message(format!("integral size {size} is larger than limit of {MAX_INTEGER_SIZE}"))),
        }
    }

    fn number(&mut self, default: usize) -> Outcome<usize> {
        let digits;
        (digits, self.rest) = self.rest.split_at(self.rest.iter().take_while(|byte| byte.is_ascii_digit()).count());
        let add = |number: i32, digit: &u8| number.checked_mul(10)?.checked_add((digit - b'0').into());
        let number = digits.iter().try_fold(0, add).ok_or_else(|| Fault::message("integral size overflow"))?;
        Ok(if digits.is_empty() { default } else { number as usize })
    }

    /// An integer wider than `bits` is filled with zeros, whatever its sign.
    fn write_bits(&self, out: &mut Vec<u8>, bits: u64, size: usize) {
        let start = out.len();
        out.extend(bits.to_le_bytes().into_iter().chain(std::iter::repeat(0)).take(size));
        if self.is_big_endian {
            out[start..].reverse();
        }
    }

    fn read_bits(&self, bytes: &[u8]) -> u64 {
        let add = |bits: u64, &byte: &u8| bits << 8 | u64::from(byte);
        if self.is_big_endian { bytes.iter().fold(0, add) } else { bytes.iter().rfold(0, add) }
    }
}

fn pack(lua: &mut Lua<'_>) -> Outcome<i32> {
    let mut format = Format::from_argument(lua)?;
    lua.context.run.with_scratch(|out| {
        let mut argument = 1;
        while let Some((field, size, start)) = format.next(out.len())? {
            out.resize(start, 0);
            argument += i32::from(field != Field::Padding);
            match field {
                Field::Padding => out.push(0),
                Field::Bytes | Field::Text => {
                    let text = lua.bytes_argument(argument)?;
                    let fitted = if size == 0 { Some(text) } else { text.get(..size) };
                    out.extend_from_slice(fitted.ok_or_else(|| Fault::argument(argument + 1, "string too short"))?);
                    out.extend((field == Field::Text).then_some(0));
                }
                _ => format.write_bits(out, to_bits(field, size, lua.number_argument(argument)?), size),
            }
            lua.afford(out.len())?;
        }
        lua.push_bytes(out)
    })?;
    Ok(1)
}

fn to_bits(field: Field, size: usize, number: f64) -> u64 {
    match field {
        Field::Float if size == 4 => (number as f32).to_bits().into(),
        Field::Float => number.to_bits(),
        _ if number < 0.0 => truncate(number) as u64,
        _ => number as u64,
    }
}

fn from_bits(field: Field, size: usize, bits: u64) -> f64 {
    let unused = 64 - 8 * size.clamp(1, 8);
    match field {
        Field::Float if size == 4 => f32::from_bits(bits as u32).into(),
        Field::Float => f64::from_bits(bits),
        Field::Signed => ((bits << unused) as i64 >> unused) as f64,
        _ => bits as f64,
    }
}

/// Gives the values, and then the position after them.
fn unpack(lua: &mut Lua<'_>) -> Outcome<i32> {
    let (mut format, data) = (Format::from_argument(lua)?, lua.bytes_argument(2)?);
    let too_short = || Fault::argument(2, "data string too short");
    let mut offset = match lua.optional_integer(3)?.unwrap_or(1) {
        0 => return Err(Fault::argument(3, "offset must be 1 or greater")),
        position => usize::try_from(position).map_err(|_| too_short())? - 1,
    };
    while let Some((field, mut size, start)) = format.next(offset)? {
        if !lua.has_room(2) {
            return Err(Fault::message("stack overflow (too many results)"));
        }
        let rest = data.get(start..).ok_or_else(too_short)?;
        if field == Field::Text {
            size = memchr::memchr(0, rest).ok_or_else(|| Fault::message("unfinished string in data"))?;
        } else if field == Field::Bytes && size == 0 {
            size = pop_size(lua)?;
        }
        let bytes = rest.get(..size).ok_or_else(too_short)?;
        match field {
            Field::Padding => {}
            Field::Bytes | Field::Text => lua.push_bytes(bytes)?,
            _ => lua.push_number(from_bits(field, size, format.read_bits(bytes))),
        }
        lua.context.work(size / BYTES_PER_STEP)?;
        offset = start + size + usize::from(field == Field::Text);
    }
    lua.push_number((offset + 1) as f64);
    Ok(lua.top() - lua.arguments())
}

fn pop_size(lua: &mut Lua<'_>) -> Outcome<usize> {
    if lua.top() == lua.arguments() || !lua.is_numeric(TOP) {
        return Err(Fault::message("format 'c0' needs a previous size"));
    }
    let size = truncate(lua.number(TOP)) as usize;
    lua.pop(1);
    Ok(size)
}

fn size(lua: &mut Lua<'_>) -> Outcome<i32> {
    let (mut format, mut end) = (Format::from_argument(lua)?, 0);
    while let Some((field, size, start)) = format.next(end)? {
        end = match (field, size) {
            (Field::Text, _) => return Err(Fault::argument(1, "option 's' has no fixed size")),
            (Field::Bytes, 0) => return Err(Fault::argument(1, "option 'c0' has no fixed size")),
            _ => start + size,
        };
    }
    lua.push_number(end as f64);
    Ok(1)
}
