//! The standard functions that differ from LuaJIT's, to behave as Redis's do or to keep a script within bounds.

use crate::dialect;
use crate::fault::{Fault, Outcome};
use crate::lua::{Kind, Lua, ORIGINAL, TOP, Table};
use crate::number::{LUA_PRECISION, write_general};

pub(super) fn define(lua: &mut Lua<'_>, globals: Table) {
    lua.define(globals, "pcall", pcall);
    lua.define(globals, "tostring", tostring);
    lua.push_field(globals, "tonumber");
    lua.define_closure(globals, "tonumber", tonumber);
    lua.define(globals, "loadstring", loadstring);
    lua.define(globals, "load", load);
    lua.guard(globals, "collectgarbage", collectgarbage);
}

/// Of an error that is a table, such as a command's, it gives just the text.
fn pcall(lua: &mut Lua<'_>) -> Outcome<i32> {
    lua.require_argument(1)?;
    match lua.call_arguments() {
        Ok(results) => return Ok(results),
        Err(Fault::Thrown) => {}
        Err(other) => return Err(other),
    }
    let mut error = lua.top();
    if lua.table(TOP).is_some_and(|table| matches!(lua.push_field(table, "err"), Kind::String | Kind::Number)) {
        error = lua.top();
    }
    lua.push_boolean(false);
    lua.push_copy(error);
    Ok(2)
}

/// LuaJIT's would loop for ever, out of the hook's sight, if it were itself the metamethod.
fn tostring(lua: &mut Lua<'_>) -> Outcome<i32> {
    lua.require_argument(1)?;
    if lua.kind(1) == Kind::String {
        lua.push_copy(1);
    } else if lua.push_metatable(1).is_some_and(|metatable| lua.push_field(metatable, "__tostring") != Kind::Nil) {
        lua.push_copy(1);
        lua.call(1, Some(1), None)?;
    } else {
        lua.context.run.with_scratch(|text| {
            describe(lua, 1, text);
            lua.push_bytes(text)
        })?;
    }
    Ok(1)
}

/// Appends what `tostring` gives for a value that has no metamethod.
pub(crate) fn describe(lua: &Lua<'_>, slot: i32, out: &mut Vec<u8>) {
    match lua.kind(slot) {
        Kind::Nil => out.extend_from_slice(b"nil"),
        Kind::Boolean => out.extend_from_slice(if lua.is_true(slot) { b"true" } else { b"false" }),
        Kind::Number => write_general(out, lua.number(slot), LUA_PRECISION),
        Kind::String => out.extend_from_slice(lua.bytes(slot)),
        Kind::Userdata => out.extend_from_slice(b"userdata: (nil)"),
        kind => out.extend(format!("{}: {:#x}", kind.name(), lua.address(slot)).into_bytes()),
    }
}

/// LuaJIT's would take an identifier such as `0b10` for a binary number.
fn tonumber(lua: &mut Lua<'_>) -> Outcome<i32> {
    lua.require_argument(1)?;
    if lua.optional_integer(2)?.is_some_and(|base| base != 10) {
        lua.bytes_argument(1)?;
        if !(2..=36).contains(&lua.integer_argument(2)?) {
            return Err(Fault::argument(2, "base out of range"));
        }
        lua.push_upvalue(1);
        lua.push_copy(1);
        lua.push_copy(2);
        return lua.call(2, Some(1), None).map(|()| 1);
    }
    let text = if lua.kind(1) == Kind::String { lua.bytes_argument(1)? } else { b"" };
    let is_binary =
        || matches!(text.trim_ascii_start(), [b'0', b'b' | b'B', ..] | [b'+' | b'-', b'0', b'b' | b'B', ..]);
    match resp::parse_i64(text) {
        Some(integer) => lua.push_number(integer as f64),
        None if lua.is_numeric(1) && !is_binary() => lua.push_number(lua.number(1)),
        None => lua.push_nil(),
    }
    Ok(1)
}

fn loadstring(lua: &mut Lua<'_>) -> Outcome<i32> {
    let source = lua.bytes_argument(1)?;
    compile(lua, source, source)
}

fn load(lua: &mut Lua<'_>) -> Outcome<i32> {
    if lua.argument_kind(1) != Some(Kind::Function) {
        return Err(lua.wrong_type(1, "function"));
    }
    let mut source = Vec::new();
    loop {
        lua.push_copy(1);
        match lua.context.holding(source.len(), || lua.call(0, Some(1), None)) {
            Err(Fault::Thrown) => return Ok(nil_and_message(lua)),
            other => other?,
        }
        if !matches!(lua.kind(TOP), Kind::Nil | Kind::String | Kind::Number) {
            lua.push_name("reader function must return a string");
            return Ok(nil_and_message(lua));
        }
        if lua.bytes(TOP).is_empty() {
            return compile(lua, &source, b"=(load)");
        }
        lua.afford(source.len() + lua.bytes(TOP).len())?;
        lua.context.work(1)?;
        source.extend_from_slice(lua.bytes(TOP));
        lua.pop(1);
    }
}

fn compile(lua: &mut Lua<'_>, source: &[u8], usual_name: &[u8]) -> Outcome<i32> {
    let name = if lua.is_given(2) { lua.bytes_argument(2)? } else { usual_name };
    lua.context.work(source.len())?;
    Ok(if lua.compile(&dialect::respell(source), name) { 1 } else { nil_and_message(lua) })
}

fn nil_and_message(lua: &mut Lua<'_>) -> i32 {
    lua.push_nil();
    lua.push_copy(-2);
    2
}

fn collectgarbage(lua: &mut Lua<'_>) -> Outcome<i32> {
    lua.context.run.has_tuned_collector.set(true);
    lua.context.work(if lua.bytes(1) == b"count" { 1 } else { usize::MAX })?;
    Ok(ORIGINAL)
}

/// As in Lua 5.1, the body must be Lua. So coroutines cannot nest out of the hook's sight.
pub(super) fn new_coroutine(lua: &mut Lua<'_>) -> Outcome<i32> {
    if lua.is_script_function(1) { Ok(ORIGINAL) } else { Err(Fault::argument(1, "Lua function expected")) }
}

/// The environments of the main thread and of LuaJIT's own functions would outlast the script.
pub(super) fn setfenv(lua: &mut Lua<'_>) -> Outcome<i32> {
    let is_own = match lua.kind(1) {
        Kind::Function => lua.is_script_function(1),
        _ => i32::try_from(lua.integer_argument(1)?).is_ok_and(|level| lua.position(level).is_some()),
    };
    if is_own { Ok(ORIGINAL) } else { Err(Fault::message("'setfenv' cannot change environment of given object")) }
}

/// LuaJIT's would let a NaN displace an earlier argument.
#[inline]
pub(super) fn extreme(lua: &mut Lua<'_>, is_better: impl Fn(&f64, &f64) -> bool) -> Outcome<i32> {
    let mut best = lua.number_argument(1)?;
    for argument in 2..=lua.arguments() {
        let number = lua.number_argument(argument)?;
        best = if is_better(&number, &best) { number } else { best };
    }
    lua.push_number(best);
    Ok(1)
}

/// It takes no base.
pub(super) fn log(lua: &mut Lua<'_>) -> Outcome<i32> {
    lua.push_number(lua.number_argument(1)?.ln());
    Ok(1)
}

/// It gives eight digits at most.
pub(super) fn tohex(lua: &mut Lua<'_>) -> Outcome<i32> {
    let bits = |number: f64| (number.round_ties_even() % 2_f64.powi(32)) as i64 as i32;
    let value = bits(lua.number_argument(1)?);
    let width = if lua.arguments() < 2 { 8 } else { bits(lua.number_argument(2)?) };
    let alphabet = if width < 0 { b"0123456789ABCDEF" } else { b"0123456789abcdef" };
    let digits: [u8; 8] = std::array::from_fn(|at| alphabet[(value >> (28 - 4 * at) & 15) as usize]);
    lua.push_bytes(&digits[8 - width.unsigned_abs().min(8) as usize..])?;
    Ok(1)
}
