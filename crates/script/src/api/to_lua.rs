//! A command's answer to Lua values.

use super::{FROM_COMMAND, push_error, push_wrapped};
use crate::fault::{Fault, Outcome};
use crate::lua::{Lua, Table};

/// The most that one level of an answer has on the stack.
const SLOTS_PER_LEVEL: i32 = 8;

/// False means that the answer is an error.
#[inline]
pub(super) fn push_answer(lua: &mut Lua<'_>, frame: &[u8]) -> Outcome<bool> {
    Reader { rest: frame }.push_value(lua)?;
    Ok(!frame.starts_with(b"-"))
}

fn malformed() -> Fault {
    Fault::Bare("the command gave no whole reply")
}

struct Reader<'a> {
    rest: &'a [u8],
}

impl<'a> Reader<'a> {
    fn push_value(&mut self, lua: &mut Lua<'_>) -> Outcome {
        let end = self.rest.iter().position(|&byte| byte == b'\r').ok_or_else(malformed)?;
        let (&marker, line) = self.take(end)?.split_first().ok_or_else(malformed)?;
        match marker {
            b'$' | b'*' if line == b"-1" => lua.push_boolean(false),
            b'$' => lua.push_bytes(self.take(length(line)?)?)?,
            b':' => lua.push_number(integer(line)?),
            b'+' => _ = push_wrapped(lua, "ok", line)?,
            b'_' => lua.push_nil(),
            b'#' => lua.push_boolean(line == b"t"),
            b'(' => _ = push_wrapped(lua, "big_number", line)?,
            b'-' => {
                let error = push_error(lua, line)?;
                lua.push_boolean(true);
                lua.set_field(error, FROM_COMMAND);
            }
            b',' => {
                let wrapper = lua.push_record(1);
                lua.push_number(resp::parse_f64_bound(line).unwrap_or(f64::NAN));
                lua.set_field(wrapper, "double");
            }
            b'=' => push_verbatim(lua, self.take(length(line)?)?)?,
            _ => self.push_aggregate(lua, marker, length(line)?)?,
        }
        Ok(())
    }

    fn push_aggregate(&mut self, lua: &mut Lua<'_>, marker: u8, len: usize) -> Outcome {
        lua.context.check_depth()?;
        if !lua.has_room(SLOTS_PER_LEVEL) {
            return Err(Fault::Bare("reached lua stack limit"));
        }
        match marker {
            b'*' | b'>' => {
                let array = lua.push_table(len, 0)?;
                for index in 1..=len {
                    lua.afford_entry(index)?;
                    self.push_value(lua)?;
                    lua.set_element(array, index);
                }
            }
            b'%' | b'~' => {
                let wrapper = lua.push_record(1);
                self.push_entries(lua, len, marker == b'%')?;
                lua.set_field(wrapper, if marker == b'%' { "map" } else { "set" });
            }
            // Scripts do not see attributes.
            b'|' => {
                self.push_entries(lua, len, true)?;
                lua.pop(1);
                self.push_value(lua)?;
            }
            _ => return Err(malformed()),
        }
        Ok(())
    }

    fn push_entries(&mut self, lua: &mut Lua<'_>, len: usize, has_values: bool) -> Outcome<Table> {
        let table = lua.push_table(0, len)?;
        for entries in 0..len {
            lua.afford_entry(entries)?;
            self.push_value(lua)?;
            if has_values {
                self.push_value(lua)?
            } else {
                lua.push_boolean(true)
            }
            lua.set(table)?;
        }
        Ok(table)
    }

    /// So many bytes, and the line break after them.
    #[inline]
    fn take(&mut self, len: usize) -> Outcome<&'a [u8]> {
        let taken;
        (taken, self.rest) = self.rest.split_at_checked(len + 2).ok_or_else(malformed)?;
        Ok(&taken[..len])
    }
}

/// It may be too large for 64 signed bits.
#[inline]
fn integer(line: &[u8]) -> Outcome<f64> {
    resp::parse_i64(line).map(|integer| integer as f64).or_else(|| resp::parse_f64(line)).ok_or_else(malformed)
}

#[inline]
fn length(line: &[u8]) -> Outcome<usize> {
    resp::parse_i64(line).and_then(|len| usize::try_from(len).ok()).ok_or_else(malformed)
}

fn push_verbatim(lua: &mut Lua<'_>, body: &[u8]) -> Outcome {
    let (format, text) = body.split_at_checked(4).ok_or_else(malformed)?;
    let wrapper = lua.push_record(1);
    let verbatim = push_wrapped(lua, "string", text)?;
    lua.push_bytes(&format[..3])?;
    lua.set_field(verbatim, "format");
    lua.set_field(wrapper, "verbatim_string");
    Ok(())
}
