//! `cjson`. As in Redis, a setting lasts beyond the script that changed it.

mod decode;
mod encode;
mod tokens;

use super::set_identity;
use crate::fault::{Fault, Outcome};
use crate::lua::{Cells, Kind, Lua, Table};
use crate::number::LUA_PRECISION;
use crate::sandbox::frozen;

/// The metatable field that makes a table an array, even an empty one.
const ARRAY_MARK: &str = "__is_cjson_array";
/// The most that one level has on the stack.
const SLOTS_PER_LEVEL: i32 = 6;

/// The settings, as places among the cells that the library's functions share.
const SPARSE_CONVERT: usize = 0;
const SPARSE_RATIO: usize = 1;
const SPARSE_SAFE: usize = 2;
const ENCODE_MAX_DEPTH: usize = 3;
const DECODE_MAX_DEPTH: usize = 4;
const PRECISION: usize = 5;
const KEEP_BUFFER: usize = 6;
const ENCODE_INVALID_NUMBERS: usize = 7;
const DECODE_INVALID_NUMBERS: usize = 8;
const MARK_ARRAYS: usize = 9;
const DEFAULTS: [i32; 10] = [OFF, 2, 10, 1_000, 1_000, LUA_PRECISION as i32, ON, OFF, ON, OFF];

const OFF: i32 = 0;
const ON: i32 = 1;
const CHOICES: [&str; 3] = ["off", "on", "null"];

pub(super) fn push_library(lua: &mut Lua<'_>) {
    let metatable = lua.push_record(1);
    lua.push_boolean(true);
    lua.set_field(metatable, ARRAY_MARK);
    frozen::freeze(lua);
    lua.set_field(Table::REGISTRY, ARRAY_MARK);
    push_instance(lua);
}

fn push_instance(lua: &mut Lua<'_>) {
    let json = lua.push_record(16);
    set_identity(lua, json, "cjson", "2.1.0");
    lua.push_null();
    lua.set_field(json, "null");
    lua.define(json, "new", new);
    lua.push_cells(DEFAULTS.map(Into::into));
    macro_rules! define {
        ($($name:literal => $native:expr,)*) => {$(
            lua.push_copy(lua.top());
            lua.define_closure(json, $name, $native);
        )*};
    }
    define! {
        "encode" => encode::encode,
        "decode" => decode::decode,
        "encode_sparse_array" => encode_sparse_array,
        "encode_max_depth" => count_setting::<ENCODE_MAX_DEPTH, { i32::MAX }>,
        "decode_max_depth" => count_setting::<DECODE_MAX_DEPTH, { i32::MAX }>,
        "encode_number_precision" => count_setting::<PRECISION, { LUA_PRECISION as i32 }>,
        "encode_keep_buffer" => choice_setting::<KEEP_BUFFER, 2>,
        "encode_invalid_numbers" => choice_setting::<ENCODE_INVALID_NUMBERS, 3>,
        "decode_invalid_numbers" => choice_setting::<DECODE_INVALID_NUMBERS, 2>,
        "decode_array_with_array_mt" => choice_setting::<MARK_ARRAYS, 2>,
    }
    lua.pop(1);
}

/// A copy of the library with settings of its own.
fn new(lua: &mut Lua<'_>) -> Outcome<i32> {
    lua.afford(0)?;
    push_instance(lua);
    Ok(1)
}

fn expect_one_argument(lua: &Lua<'_>) -> Outcome {
    if lua.arguments() == 1 { Ok(()) } else { Err(Fault::argument(1, "expected 1 argument")) }
}

fn expect_at_most(lua: &Lua<'_>, most: i32) -> Outcome {
    if lua.arguments() <= most { Ok(()) } else { Err(Fault::argument(most + 1, "found too many arguments")) }
}

/// Whether a table may be opened at this depth, where the outermost is 1.
#[inline]
fn may_nest(lua: &mut Lua<'_>, settings: &Cells, setting: usize, depth: i32) -> bool {
    depth <= settings[setting].get() && lua.has_room(SLOTS_PER_LEVEL) && lua.context.check_depth().is_ok()
}

fn count_setting<const SETTING: usize, const MOST: i32>(lua: &mut Lua<'_>) -> Outcome<i32> {
    expect_at_most(lua, 1)?;
    update_count(lua, 1, SETTING, 1, MOST)?;
    Ok(1)
}

fn choice_setting<const SETTING: usize, const COUNT: usize>(lua: &mut Lua<'_>) -> Outcome<i32> {
    expect_at_most(lua, 1)?;
    update_choice(lua, SETTING, &CHOICES[..COUNT])?;
    Ok(1)
}

fn encode_sparse_array(lua: &mut Lua<'_>) -> Outcome<i32> {
    expect_at_most(lua, 3)?;
    update_choice(lua, SPARSE_CONVERT, &CHOICES[..2])?;
    update_count(lua, 2, SPARSE_RATIO, 0, i32::MAX)?;
    update_count(lua, 3, SPARSE_SAFE, 0, i32::MAX)?;
    Ok(3)
}

/// Takes the setting from an argument, if that is given, and pushes what it then is.
fn update_count(lua: &mut Lua<'_>, argument: i32, setting: usize, least: i32, most: i32) -> Outcome {
    let cell = &lua.cells()[setting];
    if let Some(value) = lua.optional_integer(argument)? {
        let value = i32::try_from(value).ok().filter(|value| (least..=most).contains(value));
        cell.set(value.ok_or_else(|| Fault::argument(1, format!("expected integer between {least} and {most}")))?);
    }
    lua.push_number(cell.get().into());
    Ok(())
}

/// The same for the first argument, which is a boolean or one of `choices`.
fn update_choice(lua: &mut Lua<'_>, setting: usize, choices: &[&str]) -> Outcome {
    let cell = &lua.cells()[setting];
    if lua.argument_kind(1) == Some(Kind::Boolean) {
        cell.set(lua.is_true(1).into());
    } else if lua.is_given(1) {
        let word = lua.bytes_argument(1)?;
        let invalid = || Fault::argument(1, format!("invalid option '{}'", String::from_utf8_lossy(word)));
        cell.set(choices.iter().position(|choice| choice.as_bytes() == word).ok_or_else(invalid)? as i32);
    }
    match cell.get() {
        OFF | ON => lua.push_boolean(cell.get() == ON),
        other => lua.push_name(CHOICES[other as usize]),
    }
    Ok(())
}
