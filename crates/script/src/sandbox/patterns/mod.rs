//! The string functions that take a pattern. A match can take for ever, and LuaJIT's could not be interrupted.

mod class;
mod matcher;

use std::ops::Range;

use matcher::{Capture, Matcher};

use super::strings::from_start;
use crate::fault::{Fault, Outcome};
use crate::lua::{Cells, Kind, Lua, TOP, Table};

/// The longest chain of `__index` tables that Lua follows.
const MAX_INHERITANCE: usize = 100;

/// The upvalues of `gmatch`'s iterator, after its cells, of which the first says where to go on.
const TEXT: i32 = 2;
const PATTERN: i32 = 3;

pub(super) fn define(lua: &mut Lua<'_>, string: Table) {
    lua.define(string, "find", find);
    lua.define(string, "match", first_match);
    lua.define(string, "gmatch", gmatch);
    lua.define(string, "gsub", gsub);
}

/// The text, the pattern and the offset to start at.
#[inline]
fn search_arguments<'a>(lua: &Lua<'a>) -> Outcome<(&'a [u8], &'a [u8], usize)> {
    let (text, pattern) = (lua.bytes_argument(1)?, lua.bytes_argument(2)?);
    let first = from_start(lua.optional_integer(3)?.unwrap_or(1), text);
    Ok((text, pattern, first.saturating_sub(1).min(text.len())))
}

fn find(lua: &mut Lua<'_>) -> Outcome<i32> {
    let (text, pattern, from) = search_arguments(lua)?;
    let is_special = |byte: &u8| matches!(byte, b'^' | b'$' | b'*' | b'+' | b'?' | b'.' | b'(' | b'[' | b'%' | b'-');
    if lua.is_true(4) || !pattern.iter().take_while(|&&byte| byte != 0).any(is_special) {
        let skipped = match pattern {
            [byte] => memchr::memchr(*byte, &text[from..]),
            _ => memchr::memmem::find(&text[from..], pattern),
        };
        let Some(skipped) = skipped else { return Ok(push_no_match(lua)) };
        return Ok(push_bounds(lua, &(from + skipped..from + skipped + pattern.len())));
    }
    let mut matcher = Matcher::new(lua.context, text, pattern, true);
    let Some(whole) = matcher.search(from)? else { return Ok(push_no_match(lua)) };
    Ok(push_bounds(lua, &whole) + push_captures(lua, &matcher, &whole, 0)?)
}

fn first_match(lua: &mut Lua<'_>) -> Outcome<i32> {
    let (text, pattern, from) = search_arguments(lua)?;
    let mut matcher = Matcher::new(lua.context, text, pattern, true);
    let Some(whole) = matcher.search(from)? else { return Ok(push_no_match(lua)) };
    push_captures(lua, &matcher, &whole, 1)
}

fn gmatch(lua: &mut Lua<'_>) -> Outcome<i32> {
    lua.push_cells(Cells::default());
    for argument in [1, 2] {
        lua.bytes_argument(argument)?;
        lua.push_copy(argument);
    }
    lua.push_closure(PATTERN, next_match);
    Ok(1)
}

fn next_match(lua: &mut Lua<'_>) -> Outcome<i32> {
    let from = &lua.cells()[0];
    let mut matcher = Matcher::new(lua.context, lua.upvalue_bytes(TEXT), lua.upvalue_bytes(PATTERN), false);
    let Some(whole) = matcher.search(from.get() as usize)? else { return Ok(0) };
    from.set(after(&whole) as i32);
    push_captures(lua, &matcher, &whole, 1)
}

/// Where the search for another match starts.
fn after(whole: &Range<usize>) -> usize {
    whole.end + usize::from(whole.is_empty())
}

fn gsub(lua: &mut Lua<'_>) -> Outcome<i32> {
    let (text, pattern) = (lua.bytes_argument(1)?, lua.bytes_argument(2)?);
    let most = lua.optional_integer(4)?.map_or(i32::MAX, |most| most as i32);
    let template = match lua.argument_kind(3) {
        Some(Kind::String | Kind::Number) => Some(lua.bytes_argument(3)?),
        Some(Kind::Function | Kind::Table) => None,
        // Redis names the wrong argument.
        _ => return Err(Fault::argument(2, "string/function/table expected")),
    };
    let mut matcher = Matcher::new(lua.context, text, pattern, true);
    let most = if matcher.is_anchored() { most.min(1) } else { most };
    let (mut count, mut from, mut copied) = (0, 0, 0);
    lua.context.run.with_scratch(|out| {
        while count < most
            && let Some(whole) = matcher.search(from)?
        {
            append(lua, out, &text[copied..whole.start])?;
            match template {
                Some(template) => expand(lua, &mut matcher, template, &text[whole.clone()], &whole, out)?,
                None => ask_replacement(lua, &matcher, &text[whole.clone()], &whole, out)?,
            }
            (count, from, copied) = (count + 1, after(&whole), whole.end);
        }
        if count == 0 {
            lua.push_copy(1);
            return Ok(());
        }
        append(lua, out, &text[copied..])?;
        lua.push_bytes(out)
    })?;
    lua.push_number(count.into());
    Ok(2)
}

#[inline]
fn append(lua: &mut Lua<'_>, out: &mut Vec<u8>, bytes: &[u8]) -> Outcome {
    lua.afford(out.len() + bytes.len()).map(|()| out.extend_from_slice(bytes))
}

fn expand(
    lua: &mut Lua<'_>,
    matcher: &mut Matcher<'_>,
    mut template: &[u8],
    matched: &[u8],
    whole: &Range<usize>,
    out: &mut Vec<u8>,
) -> Outcome {
    matcher.spend(template.len())?;
    while let Some(at) = template.iter().position(|&byte| byte == b'%') {
        append(lua, out, &template[..at])?;
        // In Redis, a percent sign at the very end escapes the string's terminator.
        match template.get(at + 1).copied().unwrap_or(0) {
            b'0' => append(lua, out, matched)?,
            digit @ b'1'..=b'9' => match matcher.capture(usize::from(digit - b'1'), whole)? {
                Capture::Text(text) => append(lua, out, text)?,
                Capture::Position(at) => append(lua, out, itoa::Buffer::new().format(at).as_bytes())?,
            },
            byte => out.push(byte),
        }
        template = template.get(at + 2..).unwrap_or_default();
    }
    append(lua, out, template)
}

/// Appends what the function or table that is the third argument gives for a match.
fn ask_replacement(
    lua: &mut Lua<'_>,
    matcher: &Matcher<'_>,
    matched: &[u8],
    whole: &Range<usize>,
    out: &mut Vec<u8>,
) -> Outcome {
    let context = lua.context;
    if lua.kind(3) == Kind::Function {
        lua.push_copy(3);
        let captures = push_captures(lua, matcher, whole, 1)?;
        context.holding(out.len(), || lua.call(captures, Some(1), None))?;
    } else {
        push_capture(lua, matcher.capture(0, whole)?)?;
        context.holding(out.len(), || push_indexed(lua, 3))?;
    }
    match lua.kind(TOP) {
        Kind::String | Kind::Number => {
            lua.afford(out.len() + lua.bytes(TOP).len())?;
            out.extend_from_slice(lua.bytes(TOP));
        }
        _ if !lua.is_true(TOP) => append(lua, out, matched)?,
        kind => return Err(Fault::message(format!("invalid replacement value (a {})", kind.name()))),
    }
    lua.pop_to(lua.arguments());
    Ok(())
}

/// Pushes, above other things, what the value in `slot` has for the key on top, heeding `__index`.
fn push_indexed(lua: &mut Lua<'_>, slot: i32) -> Outcome {
    let key = lua.top();
    lua.push_copy(slot);
    let holder = lua.top();
    for _ in 0..MAX_INHERITANCE {
        lua.push_copy(key);
        if lua.table(holder).is_some_and(|table| lua.look_up(table) != Kind::Nil) {
            return Ok(());
        }
        match lua.push_metatable(holder).map(|metatable| lua.push_field(metatable, "__index")) {
            None | Some(Kind::Nil) => {
                lua.push_nil();
                return Ok(());
            }
            Some(Kind::Function) => {
                lua.push_copy(holder);
                lua.push_copy(key);
                return lua.call(2, Some(1), None);
            }
            Some(_) => {
                lua.sink(lua.top() - holder);
                lua.pop_to(holder);
            }
        }
    }
    Err(Fault::Bare("loop in gettable"))
}

fn push_no_match(lua: &mut Lua<'_>) -> i32 {
    lua.push_nil();
    1
}

fn push_bounds(lua: &mut Lua<'_>, whole: &Range<usize>) -> i32 {
    lua.push_number((whole.start + 1) as f64);
    lua.push_number(whole.end as f64);
    2
}

#[inline]
fn push_captures(lua: &mut Lua<'_>, matcher: &Matcher<'_>, whole: &Range<usize>, at_least: usize) -> Outcome<i32> {
    let count = matcher.captures().max(at_least);
    if !lua.has_room(count as i32) {
        return Err(Fault::message("stack overflow (too many captures)"));
    }
    (0..count).try_for_each(|index| push_capture(lua, matcher.capture(index, whole)?))?;
    Ok(count as i32)
}

#[inline]
fn push_capture(lua: &mut Lua<'_>, capture: Capture<'_>) -> Outcome {
    match capture {
        Capture::Text(text) => lua.push_bytes(text)?,
        Capture::Position(at) => lua.push_number(at as f64),
    }
    Ok(())
}
