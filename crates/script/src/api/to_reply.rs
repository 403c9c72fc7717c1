//! A script's value to a reply.

use resp::{Protocol, Reply};

use super::until_nul;
use crate::fault::Outcome;
use crate::libraries::charge_for_slots;
use crate::lua::{Kind, Lua, TOP, Table};
use crate::number;

/// Tables nested deeper than this, as those in a cycle are, give way to an error.
const MAX_DEPTH: usize = 1_000;
/// The most that one level has on the stack.
const SLOTS_PER_LEVEL: i32 = 8;

/// Writes the value on top, which is of this kind and no table.
#[inline]
pub(crate) fn write_scalar(lua: &Lua<'_>, kind: Kind, reply: &mut Reply) {
    match kind {
        Kind::String => reply.bulk(lua.bytes(TOP)),
        Kind::Number => reply.integer(number::truncate(lua.number(TOP))),
        Kind::Boolean if lua.context.run.protocol.get() == Protocol::Resp3 => reply.boolean(lua.is_true(TOP)),
        Kind::Boolean if lua.is_true(TOP) => reply.integer(1),
        _ => reply.null(),
    }
}

/// Writes a table, or nothing if it stands for an error.
pub(crate) fn write_unless_error(lua: &mut Lua<'_>, table: Table, reply: &mut Reply) -> Outcome {
    reply.set_ceiling(usize::MAX);
    Writer { lua, reply, depth: 0 }.table(table)
}

struct Writer<'a, 'lua> {
    lua: &'a mut Lua<'lua>,
    reply: &'a mut Reply,
    depth: usize,
}

impl Writer<'_, '_> {
    /// Writes the value on top, and pops it.
    #[inline]
    fn pop_value(&mut self) -> Outcome {
        match self.lua.kind(TOP) {
            Kind::Table => self.nested_table()?,
            kind => write_scalar(self.lua, kind, self.reply),
        }
        self.lua.pop(1);
        self.lua.afford(self.reply.len())?;
        self.lua.context.work(1)
    }

    fn nested_table(&mut self) -> Outcome {
        match self.lua.table(TOP) {
            Some(table) if self.depth + 1 < MAX_DEPTH && self.lua.has_room(SLOTS_PER_LEVEL) => {
                self.depth += 1;
                self.table(table)?;
                self.depth -= 1;
            }
            _ => self.reply.error(b"ERR reached lua stack limit"),
        }
        Ok(())
    }

    fn table(&mut self, table: Table) -> Outcome {
        charge_for_slots(self.lua)?;
        let top = self.lua.top();
        let len = match self.sequence_len(table) {
            Some(len) => len,
            None => {
                let is_special = self.special(table)?;
                self.lua.pop_to(top);
                if is_special {
                    return Ok(());
                }
                self.len_before_nil(table)
            }
        };
        self.reply.array(len);
        for index in 1..=len {
            self.lua.push_element(table, index);
            self.pop_value()?;
        }
        Ok(())
    }

    /// The length of a table whose keys are plainly 1, 2, 3 and so on, which saves looking for each special field.
    fn sequence_len(&mut self, table: Table) -> Option<usize> {
        let mut len = 0;
        self.lua.push_nil();
        while self.lua.next(table) {
            len += 1;
            if self.lua.kind(-2) != Kind::Number || self.lua.number(-2) != len as f64 {
                self.lua.pop(2);
                return None;
            }
            self.lua.pop(1);
        }
        Some(len)
    }

    fn len_before_nil(&mut self, table: Table) -> usize {
        let is_present = |&index: &usize| {
            self.lua.push_element(table, index);
            let kind = self.lua.kind(TOP);
            self.lua.pop(1);
            kind != Kind::Nil
        };
        (1..).take_while(is_present).count()
    }

    /// Pushes a field if it is of this kind.
    fn has(&mut self, table: Table, field: &str, kind: Kind) -> bool {
        let is_found = self.lua.push_field(table, field) == kind;
        if !is_found {
            self.lua.pop(1);
        }
        is_found
    }

    fn inner_table(&mut self, table: Table, field: &str) -> Option<Table> {
        self.has(table, field, Kind::Table).then(|| self.lua.table(TOP)).flatten()
    }

    /// Writes a table that has a field with a meaning. It may leave values on the stack.
    fn special(&mut self, table: Table) -> Outcome<bool> {
        if self.has(table, "err", Kind::String) {
            if self.depth > 0 {
                self.reply.error(until_nul(self.lua.bytes(TOP)));
            }
        } else if self.has(table, "ok", Kind::String) {
            self.reply.line(b'+', until_nul(self.lua.bytes(TOP)));
        } else if self.has(table, "double", Kind::Number) {
            self.reply.double(self.lua.number(TOP));
        } else if self.has(table, "big_number", Kind::String) {
            write_big_number(self.reply, self.lua.bytes(TOP));
        } else if let Some(verbatim) = self.inner_table(table, "verbatim_string")
            && self.has(verbatim, "format", Kind::String)
            && self.has(verbatim, "string", Kind::String)
        {
            let format = until_nul(self.lua.bytes(-2));
            self.reply.verbatim(std::array::from_fn(|at| *format.get(at).unwrap_or(&b' ')), self.lua.bytes(TOP));
        } else if let Some(map) = self.inner_table(table, "map") {
            self.entries(map, true)?;
        } else if let Some(set) = self.inner_table(table, "set") {
            self.entries(set, false)?;
        } else {
            return Ok(false);
        }
        Ok(true)
    }

    fn entries(&mut self, table: Table, with_values: bool) -> Outcome {
        let (list, len) = self.push_flattened(table)?;
        if with_values {
            self.reply.map(len)
        } else {
            self.reply.set(len)
        }
        for index in (1..=2 * len).step_by(if with_values { 1 } else { 2 }) {
            self.lua.push_element(list, index);
            self.pop_value()?;
        }
        Ok(())
    }

    /// A list of keys and values in turn, and the number of pairs. A weak table may lose entries after they have been
    /// counted, and the list cannot.
    fn push_flattened(&mut self, table: Table) -> Outcome<(Table, usize)> {
        let (list, mut len) = (self.lua.push_table(0, 0)?, 0);
        self.lua.push_nil();
        while self.lua.next(table) {
            self.lua.afford_entry(2 * len)?;
            self.lua.push_copy(-2);
            self.lua.set_element(list, 2 * len + 1);
            self.lua.set_element(list, 2 * len + 2);
            len += 1;
        }
        Ok((list, len))
    }
}

fn write_big_number(reply: &mut Reply, digits: &[u8]) {
    if reply.protocol == Protocol::Resp3 {
        return reply.line(b'(', digits);
    }
    let on_one_line = digits.iter().map(|&byte| if matches!(byte, b'\r' | b'\n') { b' ' } else { byte });
    reply.bulk(&on_one_line.collect::<Vec<u8>>());
}
