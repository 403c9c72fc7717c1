//! The string functions without a pattern whose results in LuaJIT are not those of Redis.

use crate::fault::{Fault, Outcome};
use crate::lua::{Lua, ORIGINAL, Table};

pub(super) fn define(lua: &mut Lua<'_>, string: Table) {
    lua.define(string, "sub", sub);
    lua.define(string, "byte", byte);
    lua.guard(string, "format", format);
}

/// A position counted from 1, for one that may count back from the end. Before the start it is zero.
#[inline]
pub(super) fn from_start(position: i64, text: &[u8]) -> usize {
    (if position < 0 { position + text.len() as i64 + 1 } else { position }).max(0) as usize
}

/// LuaJIT would cut a position to 32 bits, but scripts write "to the end" as any huge number.
#[inline]
fn part(text: &[u8], first: i64, last: i64) -> &[u8] {
    text.get(from_start(first, text).max(1) - 1..from_start(last, text).min(text.len())).unwrap_or_default()
}

fn sub(lua: &mut Lua<'_>) -> Outcome<i32> {
    lua.push_bytes(part(lua.bytes_argument(1)?, lua.integer_argument(2)?, lua.optional_integer(3)?.unwrap_or(-1)))?;
    Ok(1)
}

fn byte(lua: &mut Lua<'_>) -> Outcome<i32> {
    let (text, first) = (lua.bytes_argument(1)?, lua.optional_integer(2)?.unwrap_or(1));
    let bytes = part(text, first, lua.optional_integer(3)?.unwrap_or(first));
    if !lua.has_room(bytes.len() as i32) {
        return Err(Fault::message("stack overflow (string slice too long)"));
    }
    bytes.iter().for_each(|&byte| lua.push_number(byte.into()));
    Ok(bytes.len() as i32)
}

/// LuaJIT's `%q` escapes more bytes, and in other ways. So each becomes a `%s` of a string that is already quoted.
fn format(lua: &mut Lua<'_>) -> Outcome<i32> {
    let template = lua.bytes_argument(1)?;
    if !template.contains(&b'q') || !options(template).any(|at| template[at] == b'q') {
        return Ok(ORIGINAL);
    }
    if !lua.has_room(lua.arguments() + 2) {
        return Err(Fault::message("stack overflow"));
    }
    lua.push_upvalue(1);
    let (mut plain, mut passed) = (template.to_vec(), 0);
    for (at, argument) in options(template).zip(2..=lua.arguments()) {
        if template[at] == b'q' {
            plain[at] = b's';
            push_quoted(lua, lua.bytes_argument(argument)?)?;
        } else {
            lua.push_copy(argument);
        }
        passed += 1;
    }
    lua.push_bytes(&plain)?;
    lua.sink(passed);
    lua.call(passed + 1, Some(1), None)?;
    Ok(1)
}

/// Where the letter lies of each option that takes an argument.
fn options(template: &[u8]) -> impl Iterator<Item = usize> {
    let mut is_inside = false;
    (0..template.len()).filter(move |&at| {
        let (was_inside, byte) = (is_inside, template[at]);
        is_inside = if was_inside { byte.is_ascii_digit() || b"-+ #.".contains(&byte) } else { byte == b'%' };
        was_inside && byte.is_ascii_alphabetic()
    })
}

fn push_quoted(lua: &mut Lua<'_>, text: &[u8]) -> Outcome {
    lua.context.run.with_scratch(|out| {
        out.push(b'"');
        for &byte in text {
            match byte {
                b'"' | b'\\' | b'\n' => out.extend([b'\\', byte]),
                b'\r' => out.extend_from_slice(b"\\r"),
                0 => out.extend_from_slice(b"\\000"),
                _ => out.push(byte),
            }
            lua.afford(out.len())?;
        }
        out.push(b'"');
        lua.push_bytes(out)
    })
}
