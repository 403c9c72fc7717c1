//! Building and going over tables as Lua 5.1 does.

use std::ops::{Range, RangeInclusive};

use super::frozen;
use crate::fault::{Fault, Outcome};
use crate::libraries::{BYTES_PER_STEP, Rank, charge_for_slots};
use crate::lua::{Cells, Kind, Lua, ORIGINAL, TOP, Table};

/// `pairs` orders the keys of tables of these sizes. That costs several times as much as the loop, and in a larger
/// table keys nearly always collide, so that the order would not be Redis's anyway.
const ORDERED_SIZES: RangeInclusive<usize> = 2..=8;
/// More than any read-only table has, and few enough to be the upvalues of a native.
const MAX_FROZEN_KEYS: usize = 250;

/// `table.insert` moves every index above its position, present or not.
const LOWEST_POSITION: f64 = -1e6;
/// LuaJIT's cannot be interrupted, so it is left no more than this many to move that may need new keys.
const MAX_MOVED_AT_ONCE: i64 = 16;
/// The end of a list with fewer slots is found quickly enough.
const LONG_LIST: usize = 1024;
/// The bytes of Lua's memory that each entry is taken to need, which keeps a table short of LuaJIT's greatest size.
const ENTRY_BYTES: usize = 48;

/// The upvalues of the iterator over ordered keys, after its cells, of which the first counts the keys that are done.
const TABLE: i32 = 2;
const FIRST_KEY: i32 = 3;

/// A list with no room to spare. If its last element is not nil, `#` and `unpack` then see past any that are.
pub(super) fn list(lua: &mut Lua<'_>) -> Outcome<i32> {
    let list = lua.push_table(lua.arguments() as usize, 0)?;
    for argument in 1..=lua.arguments() {
        lua.push_copy(argument);
        lua.set_element(list, argument as usize);
    }
    Ok(1)
}

/// A table with a few dozen entries can have a length of a billion.
pub(super) fn insert(lua: &mut Lua<'_>) -> Outcome<i32> {
    let table = frozen::writable_argument(lua)?;
    match lua.arguments() {
        2 => return Ok(append(lua, table)),
        3 => {}
        _ => return Ok(ORIGINAL),
    }
    if !(LOWEST_POSITION..=i32::MAX.into()).contains(&lua.number_argument(2)?) {
        return Err(Fault::argument(2, "position out of bounds"));
    }
    let (position, len) = (lua.integer_argument(2)?, lua.length(table) as i64);
    if len - position < MAX_MOVED_AT_ONCE {
        return Ok(ORIGINAL);
    }
    if position > 0 && len < lua.array_slots(table) as i64 {
        lua.context.work((len - position) as usize * size_of::<f64>() / BYTES_PER_STEP)?;
        return Ok(ORIGINAL);
    }
    let mut is_vacant = true;
    for index in (position..=len + 1).rev() {
        if index == position {
            lua.push_copy(3)
        } else {
            lua.push_element(table, (index - 1) as usize)
        }
        let is_nil = lua.kind(TOP) == Kind::Nil;
        if is_vacant && !is_nil {
            // A new key may have the whole table rebuilt.
            charge_for_slots(lua)?;
            lua.afford_entry(lua.context.used() / ENTRY_BYTES)?;
        }
        if is_vacant && is_nil {
            lua.pop(1)
        } else {
            lua.set_element(table, index as usize)
        }
        is_vacant = is_nil;
        lua.context.work(1)?;
    }
    Ok(0)
}

/// The search for the end of a long list costs more than all the rest, so it is first sought where it last was.
#[inline]
fn append(lua: &mut Lua<'_>, table: Table) -> i32 {
    let slots = lua.array_slots(table);
    if slots < LONG_LIST {
        return ORIGINAL;
    }
    let (address, (last_address, last_len)) = (lua.address(1), lua.context.run.last_appended.get());
    let mut has = |index| {
        lua.push_element(table, index);
        lua.kind(TOP) != Kind::Nil
    };
    let is_as_left = address == last_address && has(last_len) && !has(last_len + 1);
    let index = 1 + if is_as_left { last_len } else { lua.length(table) };
    lua.pop_to(2);
    // Only LuaJIT's own may grow the table, since only it can be refused memory.
    if index >= slots {
        return ORIGINAL;
    }
    lua.push_copy(2);
    lua.set_element(table, index);
    lua.context.run.last_appended.set((address, index));
    0
}

/// LuaJIT's order of string keys changes from run to run, but scripts build keys and digests in such loops. So small
/// tables get the order of encoded members. Others get LuaJIT's own `next`, which its loops recognise.
pub(super) fn pairs(lua: &mut Lua<'_>) -> Outcome<i32> {
    let table = lua.table_argument(1)?;
    let contents = frozen::push_contents(lua, 1);
    let keys = match contents {
        Some(contents) => push_keys(lua, contents, MAX_FROZEN_KEYS)?,
        None => push_keys(lua, table, *ORDERED_SIZES.end() + 1)?,
    };
    let has_string = || keys.clone().any(|slot| lua.kind(slot) == Kind::String);
    if contents.is_some() || ORDERED_SIZES.contains(&keys.len()) && has_string() {
        push_iterator(lua, contents.unwrap_or(table), keys);
    } else {
        lua.push_upvalue(1);
    }
    lua.push_copy(1);
    lua.push_nil();
    Ok(3)
}

/// Pushes no more than so many of a table's keys, and returns their slots. There is room to push them all again.
#[inline]
fn push_keys(lua: &mut Lua<'_>, table: Table, most: usize) -> Outcome<Range<i32>> {
    if !lua.has_room(2 * most as i32 + FIRST_KEY) {
        return Err(Fault::message("stack overflow"));
    }
    lua.push_nil();
    let mut keys = lua.top()..lua.top();
    while keys.len() < most && lua.next(table) {
        lua.pop(1);
        lua.push_copy(TOP);
        keys.end += 1;
    }
    Ok(keys)
}

fn push_iterator(lua: &mut Lua<'_>, table: Table, keys: Range<i32>) {
    let entries = keys.len();
    let mut ranked: Vec<_> = keys.map(|slot| (Rank::of(lua, slot).among(entries), slot)).collect();
    ranked.sort_unstable_by(|&(left, left_slot), &(right, right_slot)| {
        let text = |slot| (lua.kind(slot) == Kind::String).then(|| lua.bytes(slot));
        left.cmp(&right).then_with(|| text(left_slot).cmp(&text(right_slot)))
    });
    lua.push_cells(Cells::default());
    lua.push_copy(table.slot());
    ranked.iter().for_each(|&(_, slot)| lua.push_copy(slot));
    lua.push_closure(TABLE + entries as i32, next_in_order);
}

/// Passes over the keys that the loop has removed. An upvalue past the last is nil.
fn next_in_order(lua: &mut Lua<'_>) -> Outcome<i32> {
    let done = &lua.cells()[0];
    lua.push_upvalue(TABLE);
    let table = lua.table(TOP).expect("the upvalue is a table");
    loop {
        lua.push_upvalue(FIRST_KEY + done.get());
        if lua.kind(TOP) == Kind::Nil {
            return Ok(1);
        }
        done.set(done.get() + 1);
        lua.push_copy(TOP);
        if lua.look_up(table) != Kind::Nil {
            return Ok(2);
        }
        lua.pop(2);
    }
}
