//! Lua values to MessagePack.

use super::{
    ARRAY_16, FALSE, FIX_ARRAY, FIX_MAP, FIX_STR, FLOAT_32, FLOAT_64, INT_8, MAP_16, NIL, SLOTS_PER_LEVEL, STR_8, TRUE,
    UINT_8,
};
use crate::fault::{Fault, Outcome};
use crate::libraries::charge_for_slots;
use crate::libraries::members::{Members, Rank};
use crate::lua::{Kind, Lua, TOP, Table};
use crate::number::truncate;

/// A table nested deeper than this is packed as nil, which is what ends a cycle.
const MAX_DEPTH: usize = 16;

pub(super) fn pack(lua: &mut Lua<'_>) -> Outcome<i32> {
    if lua.arguments() == 0 {
        return Err(Fault::argument(0, "MessagePack pack needs input."));
    }
    lua.context.run.with_scratch(|out| {
        let mut packer = Packer { lua, out, members: Members::default(), depth: 0 };
        for argument in 1..=packer.lua.arguments() {
            packer.lua.push_copy(argument);
            packer.pop_value()?;
        }
        lua.push_bytes(out)
    })?;
    Ok(1)
}

struct Packer<'a, 'lua> {
    lua: &'a mut Lua<'lua>,
    out: &'a mut Vec<u8>,
    members: Members,
    depth: usize,
}

impl Packer<'_, '_> {
    /// Writes the value on top, and pops it.
    fn pop_value(&mut self) -> Outcome {
        match self.lua.kind(TOP) {
            Kind::String => write_string(self.out, self.lua.bytes(TOP)),
            Kind::Number => write_number(self.out, self.lua.number(TOP)),
            Kind::Boolean => self.out.push(if self.lua.is_true(TOP) { TRUE } else { FALSE }),
            _ => match self.lua.table(TOP) {
                Some(table) if self.depth < MAX_DEPTH => self.table(table)?,
                _ => self.out.push(NIL),
            },
        }
        self.lua.pop(1);
        self.lua.afford(self.out.len())?;
        self.lua.context.work(1)
    }

    fn table(&mut self, table: Table) -> Outcome {
        if !self.lua.has_room(SLOTS_PER_LEVEL) {
            return Err(Fault::message("stack overflow"));
        }
        charge_for_slots(self.lua)?;
        self.depth += 1;
        let (entries, is_array) = self.survey(table);
        if is_array {
            write_count(self.out, FIX_ARRAY, ARRAY_16, entries);
            for index in 1..=entries {
                self.lua.push_element(table, index);
                self.pop_value()?;
            }
        } else {
            self.map(table, entries)?;
        }
        self.depth -= 1;
        Ok(())
    }

    /// The number of entries, and whether their keys are just those from 1 to that.
    fn survey(&mut self, table: Table) -> (usize, bool) {
        let (mut entries, mut highest) = (0, 0);
        self.lua.push_nil();
        while self.lua.next(table) {
            self.lua.pop(1);
            let key = if self.lua.kind(TOP) == Kind::Number { self.lua.number(TOP) } else { 0.0 };
            let index = if key >= 1.0 && f64::from(key as i32) == key { key as usize } else { usize::MAX };
            (entries, highest) = (entries + 1, highest.max(index));
        }
        (entries, highest == entries)
    }

    fn map(&mut self, table: Table, entries: usize) -> Outcome {
        let start = self.out.len();
        write_count(self.out, FIX_MAP, MAP_16, entries);
        let (header, mark) = (start..self.out.len(), self.members.open());
        self.lua.push_nil();
        while self.lua.next(table) {
            let (rank, start) = (Rank::of_key(self.lua), self.out.len());
            self.lua.push_copy(-2);
            self.pop_value()?;
            self.pop_value()?;
            self.members.add(rank, start..self.out.len());
        }
        let written = self.members.open() - mark;
        self.members.close(self.lua, mark, self.out)?;
        // A weak table may have lost entries since they were counted.
        if written != entries {
            let mut count = Vec::new();
            write_count(&mut count, FIX_MAP, MAP_16, written);
            self.out.splice(header, count);
        }
        Ok(())
    }
}

/// Writes the marker that comes `order` after `first`, and the lowest `2^order` bytes of `value`.
fn write_sized(out: &mut Vec<u8>, first: u8, order: u8, value: u64) {
    out.push(first + order);
    out.extend_from_slice(&value.to_be_bytes()[8 - (1 << order)..]);
}

/// The power of two of the bytes that `value` needs.
fn order_of(value: u64) -> u8 {
    [8, 16, 32].into_iter().filter(|bits| value >> bits != 0).count() as u8
}

fn write_count(out: &mut Vec<u8>, fixed: u8, wide: u8, count: usize) {
    match count {
        0..16 => out.push(fixed | count as u8),
        _ => write_sized(out, wide - 1, order_of(count as u64).max(1), count as u64),
    }
}

fn write_string(out: &mut Vec<u8>, text: &[u8]) {
    match text.len() as u64 {
        len @ 0..32 => out.push(FIX_STR | len as u8),
        len => write_sized(out, STR_8, order_of(len), len),
    }
    out.extend_from_slice(text);
}

fn write_number(out: &mut Vec<u8>, number: f64) {
    match truncate(number) {
        integer if integer as f64 != number => write_float(out, number),
        integer @ -32..128 => out.push(integer as u8),
        integer @ 0.. => write_sized(out, UINT_8, order_of(integer as u64), integer as u64),
        integer => write_sized(out, INT_8, order_of((!integer as u64) << 1), integer as u64),
    }
}

fn write_float(out: &mut Vec<u8>, number: f64) {
    if f64::from(number as f32) == number {
        out.push(FLOAT_32);
        out.extend_from_slice(&(number as f32).to_be_bytes());
    } else {
        out.push(FLOAT_64);
        out.extend_from_slice(&number.to_be_bytes());
    }
}
