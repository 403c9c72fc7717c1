//! MessagePack to Lua values.

use super::{
    ARRAY_16, FALSE, FIX_ARRAY, FIX_MAP, FIX_STR, FLOAT_32, FLOAT_64, INT_8, MAP_16, NIL, SLOTS_PER_LEVEL, STR_8, TRUE,
    UINT_8,
};
use crate::fault::{Fault, Outcome};
use crate::lua::Lua;

/// A declared length is believed only this far, until its elements have been seen.
const MAX_RESERVED: usize = 256;

pub(super) fn unpack(lua: &mut Lua<'_>) -> Outcome<i32> {
    unpack_from(lua, 0, 0)
}

pub(super) fn unpack_one(lua: &mut Lua<'_>) -> Outcome<i32> {
    unpack_from(lua, 1, lua.optional_integer(2)?.unwrap_or(0))
}

pub(super) fn unpack_limit(lua: &mut Lua<'_>) -> Outcome<i32> {
    unpack_from(lua, lua.integer_argument(2)?, lua.optional_integer(3)?.unwrap_or(0))
}

/// With neither limit nor offset, gives all the values. Otherwise the next offset, or -1 at the end, comes before them.
fn unpack_from(lua: &mut Lua<'_>, limit: i64, offset: i64) -> Outcome<i32> {
    let input = lua.bytes_argument(1)?;
    let len = input.len();
    if offset < 0 || limit < 0 {
        // Redis calls the length the limit here.
        return Err(Fault::message(format!("Invalid request to unpack with offset of {offset} and limit of {len}.")));
    }
    let past_end = || Fault::message(format!("Start offset {offset} greater than input length {len}."));
    let mut reader = Reader { rest: input.get(offset as usize..).ok_or_else(past_end)? };
    let (wants_all, mut count) = (limit == 0 && offset == 0, 0);
    while !reader.rest.is_empty() && (wants_all || i64::from(count) < limit) {
        make_room(lua)?;
        reader.push_value(lua)?;
        count += 1;
    }
    if wants_all {
        return Ok(count);
    }
    lua.push_number(if reader.rest.is_empty() { -1.0 } else { (len - reader.rest.len()) as f64 });
    lua.sink(count);
    Ok(count + 1)
}

#[inline]
fn make_room(lua: &mut Lua<'_>) -> Outcome {
    lua.context.check_depth()?;
    if lua.has_room(SLOTS_PER_LEVEL) { Ok(()) } else { Err(Fault::message("stack overflow")) }
}

struct Reader<'a> {
    rest: &'a [u8],
}

impl<'a> Reader<'a> {
    fn push_value(&mut self, lua: &mut Lua<'_>) -> Outcome {
        let marker = self.take(1)?[0];
        match marker {
            ..FIX_MAP | 0xe0.. => lua.push_number((marker as i8).into()),
            FIX_MAP..FIX_ARRAY => self.push_map(lua, (marker - FIX_MAP).into())?,
            FIX_ARRAY..FIX_STR => self.push_array(lua, (marker - FIX_ARRAY).into())?,
            FIX_STR..NIL => lua.push_bytes(self.take((marker - FIX_STR).into())?)?,
            NIL => lua.push_nil(),
            FALSE | TRUE => lua.push_boolean(marker == TRUE),
            FLOAT_32 => lua.push_number(f32::from_bits(self.unsigned(4)? as u32).into()),
            FLOAT_64 => lua.push_number(f64::from_bits(self.unsigned(8)?)),
            // As in Redis, the upper half of the widest kind comes out negative.
            UINT_8..INT_8 => lua.push_number(self.unsigned(1 << (marker - UINT_8))? as i64 as f64),
            INT_8..=0xd3 => {
                let bytes = 1 << (marker - INT_8);
                let unused = 64 - 8 * bytes;
                lua.push_number(((self.unsigned(bytes)? << unused) as i64 >> unused) as f64);
            }
            STR_8..ARRAY_16 => {
                let len = self.unsigned(1 << (marker - STR_8))?;
                lua.push_bytes(self.take(len as usize)?)?;
            }
            ARRAY_16..MAP_16 => {
                let len = self.unsigned(2 << (marker - ARRAY_16))?;
                self.push_array(lua, len as usize)?;
            }
            MAP_16..0xe0 => {
                let len = self.unsigned(2 << (marker - MAP_16))?;
                self.push_map(lua, len as usize)?;
            }
            _ => return Err(Fault::message("Bad data format in input.")),
        }
        Ok(())
    }

    fn push_array(&mut self, lua: &mut Lua<'_>, len: usize) -> Outcome {
        make_room(lua)?;
        let array = lua.push_table(len.min(MAX_RESERVED), 0)?;
        for index in 1..=len {
            lua.afford_entry(index)?;
            lua.context.work(1)?;
            self.push_value(lua)?;
            lua.set_element(array, index);
        }
        Ok(())
    }

    fn push_map(&mut self, lua: &mut Lua<'_>, len: usize) -> Outcome {
        make_room(lua)?;
        let map = lua.push_table(0, len.min(MAX_RESERVED))?;
        for entries in 0..len {
            lua.afford_entry(entries)?;
            lua.context.work(1)?;
            self.push_value(lua)?;
            self.push_value(lua)?;
            lua.set(map)?;
        }
        Ok(())
    }

    #[inline]
    fn unsigned(&mut self, bytes: usize) -> Outcome<u64> {
        Ok(self.take(bytes)?.iter().fold(0, |value, &byte| value << 8 | u64::from(byte)))
    }

    #[inline]
    fn take(&mut self, len: usize) -> Outcome<&'a [u8]> {
        self.rest.split_off(..len).ok_or_else(|| Fault::message("Missing bytes in input."))
    }
}
