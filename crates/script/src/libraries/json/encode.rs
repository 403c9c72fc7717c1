//! Lua values to JSON.

use super::{
    ARRAY_MARK, ENCODE_INVALID_NUMBERS, ENCODE_MAX_DEPTH, OFF, ON, PRECISION, SPARSE_CONVERT, SPARSE_RATIO,
    SPARSE_SAFE, expect_one_argument, may_nest,
};
use crate::fault::{Fault, Outcome};
use crate::libraries::BYTES_PER_STEP;
use crate::libraries::charge_for_slots;
use crate::libraries::members::{Members, Rank};
use crate::lua::{Cells, Kind, Lua, TOP, Table};
use crate::number::write_general;
use crate::sandbox::frozen;

/// A long string is escaped this much at a time, since that may make it six times as long.
const STRING_PART: usize = 16 * 1024;

/// For each byte, the letter that follows its backslash, or zero if it needs none.
static ESCAPES: [u8; 256] = {
    let (mut letters, mut byte) = ([0; 256], 0);
    while byte < 128 {
        letters[byte as usize] = match byte {
            b'"' | b'\\' | b'/' => byte,
            8..=10 | 12 | 13 => b"btn.fr"[byte as usize - 8],
            0..32 | 127 => b'u',
            _ => 0,
        };
        byte += 1;
    }
    letters
};

pub(super) fn encode(lua: &mut Lua<'_>) -> Outcome<i32> {
    expect_one_argument(lua)?;
    lua.context.run.with_scratch(|out| {
        lua.push_copy(1);
        Encoder { settings: lua.cells(), lua, out, members: Members::default(), depth: 0 }.pop_value()?;
        lua.push_bytes(out)
    })?;
    Ok(1)
}

fn refusal(kind: Kind, reason: &str) -> Fault {
    Fault::message(format!("Cannot serialise {}: {reason}", kind.name()))
}

struct Encoder<'a, 'lua> {
    lua: &'a mut Lua<'lua>,
    settings: &'a Cells,
    out: &'a mut Vec<u8>,
    members: Members,
    depth: i32,
}

impl Encoder<'_, '_> {
    /// Writes the value on top, and pops it.
    fn pop_value(&mut self) -> Outcome {
        match self.lua.kind(TOP) {
            Kind::String => self.string(TOP)?,
            Kind::Number => self.number(self.lua.number(TOP))?,
            Kind::Boolean => self.out.extend_from_slice(if self.lua.is_true(TOP) { b"true" } else { b"false" }),
            Kind::Nil | Kind::Userdata => self.out.extend_from_slice(b"null"),
            kind => self.table(self.lua.table(TOP).ok_or_else(|| refusal(kind, "type not supported"))?)?,
        }
        self.lua.pop(1);
        self.lua.afford(self.out.len())?;
        self.lua.context.work(1)
    }

    fn string(&mut self, slot: i32) -> Outcome {
        self.out.push(b'"');
        for start in (0..).step_by(STRING_PART) {
            let rest = &self.lua.bytes(slot)[start..];
            escape(&rest[..rest.len().min(STRING_PART)], self.out);
            if rest.len() <= STRING_PART {
                break;
            }
            self.lua.afford(self.out.len())?;
            self.lua.context.work(STRING_PART / BYTES_PER_STEP)?;
        }
        self.out.push(b'"');
        Ok(())
    }

    fn number(&mut self, number: f64) -> Outcome {
        match self.settings[ENCODE_INVALID_NUMBERS].get() {
            _ if number.is_finite() => write_general(self.out, number, self.settings[PRECISION].get() as usize),
            OFF => return Err(refusal(Kind::Number, "must not be NaN or Inf")),
            ON => write_general(self.out, if number.is_nan() { number.abs() } else { number }, 1),
            _ => self.out.extend_from_slice(b"null"),
        }
        Ok(())
    }

    fn table(&mut self, table: Table) -> Outcome {
        self.depth += 1;
        if !may_nest(self.lua, self.settings, ENCODE_MAX_DEPTH, self.depth) {
            return Err(Fault::message(format!("Cannot serialise, excessive nesting ({})", self.depth)));
        }
        charge_for_slots(self.lua)?;
        let len = if self.is_marked_array(table) { Some(self.lua.length(table)) } else { self.array_len(table)? };
        match len {
            Some(len) => self.array(table, len)?,
            None => self.object(table)?,
        }
        self.depth -= 1;
        Ok(())
    }

    fn is_marked_array(&mut self, table: Table) -> bool {
        let Some(metatable) = self.lua.push_metatable(table.slot()) else { return false };
        let fields = frozen::push_contents(self.lua, metatable.slot()).unwrap_or(metatable);
        self.lua.push_field(fields, ARRAY_MARK);
        let is_marked = self.lua.is_true(TOP);
        self.lua.pop_to(metatable.slot() - 1);
        is_marked
    }

    /// The highest key, if there are keys and all are positive integers.
    fn array_len(&mut self, table: Table) -> Outcome<Option<usize>> {
        let (mut highest, mut entries) = (0, 0);
        self.lua.push_nil();
        while self.lua.next(table) {
            let key = if self.lua.kind(-2) == Kind::Number { self.lua.number(-2) } else { 0.0 };
            if key < 1.0 || f64::from(key as i32) != key {
                self.lua.pop(2);
                return Ok(None);
            }
            (highest, entries) = (highest.max(key as usize), entries + 1);
            self.lua.pop(1);
        }
        let [ratio, safe] = [SPARSE_RATIO, SPARSE_SAFE].map(|setting| self.settings[setting].get() as usize);
        let is_sparse = ratio > 0 && highest > entries * ratio && highest > safe;
        if is_sparse && self.settings[SPARSE_CONVERT].get() == OFF {
            return Err(refusal(Kind::Table, "excessively sparse array"));
        }
        Ok((highest > 0 && !is_sparse).then_some(highest))
    }

    fn array(&mut self, table: Table, len: usize) -> Outcome {
        self.out.push(b'[');
        for index in 1..=len {
            self.lua.push_element(table, index);
            self.pop_value()?;
            self.out.push(b',');
        }
        self.close(b']');
        Ok(())
    }

    fn object(&mut self, table: Table) -> Outcome {
        self.out.push(b'{');
        let mark = self.members.open();
        self.lua.push_nil();
        while self.lua.next(table) {
            let (rank, start) = (Rank::of_key(self.lua), self.out.len());
            match self.lua.kind(-2) {
                Kind::String => self.string(-2)?,
                Kind::Number => {
                    self.out.push(b'"');
                    self.number(self.lua.number(-2))?;
                    self.out.push(b'"');
                }
                kind => return Err(refusal(kind, "table key must be a number or string")),
            }
            self.out.push(b':');
            self.pop_value()?;
            self.out.push(b',');
            self.members.add(rank, start..self.out.len());
        }
        self.members.close(self.lua, mark, self.out)?;
        self.close(b'}');
        Ok(())
    }

    /// The bracket takes the place of the last comma.
    fn close(&mut self, bracket: u8) {
        self.out.pop_if(|last| *last == b',');
        self.out.push(bracket);
    }
}

#[inline]
fn escape(mut text: &[u8], out: &mut Vec<u8>) {
    while let Some(at) = text.iter().position(|&byte| ESCAPES[usize::from(byte)] != 0) {
        let (byte, letter) = (text[at], ESCAPES[usize::from(text[at])]);
        out.extend_from_slice(&text[..at]);
        out.extend_from_slice(&[b'\\', letter]);
        if letter == b'u' {
            out.extend([0, 0, byte >> 4, byte & 15].map(|digit| b"0123456789abcdef"[usize::from(digit)]));
        }
        text = &text[at + 1..];
    }
    out.extend_from_slice(text);
}
