//! Building, sorting and going over tables as Lua 5.1 does.

use std::ops::RangeInclusive;

use super::frozen;
use crate::fault::{Fault, Outcome};
use crate::libraries::{BYTES_PER_STEP, Rank, charge_for_slots};
use crate::lua::{Cells, Kind, Lua, ORIGINAL, TOP, Table};

/// `pairs` orders the keys of tables of these sizes. A loop may leave early, so it must not cost much to start one.
const ORDERED_SIZES: RangeInclusive<usize> = 2..=1024;

/// `table.insert` moves every index above its position, present or not.
const LOWEST_POSITION: f64 = -1e6;
/// LuaJIT's cannot be interrupted, so it is left no more than this many to move.
const MAX_MOVED_AT_ONCE: i64 = 16;
/// The bytes of Lua's memory that each entry is taken to need, which keeps a table short of LuaJIT's greatest size.
const ENTRY_BYTES: usize = 48;

/// The upvalues of the iterator over ordered keys, after its cells, of which the first counts the keys that are done.
const KEYS: i32 = 2;
const TABLE: i32 = 3;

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
    if lua.arguments() != 3 {
        return Ok(ORIGINAL);
    }
    if !(LOWEST_POSITION..=i32::MAX.into()).contains(&lua.number_argument(2)?) {
        return Err(Fault::argument(2, "position out of bounds"));
    }
    let (position, len) = (lua.integer_argument(2)?, lua.length(table) as i64);
    if len - position < MAX_MOVED_AT_ONCE {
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

/// Some lists take quadratic time, and LuaJIT's own comparisons are out of the hook's sight. So is any function
/// that is not a script's.
pub(super) fn sort(lua: &mut Lua<'_>) -> Outcome<i32> {
    lua.table_argument(1)?;
    if lua.is_given(2) && (lua.kind(2) != Kind::Function || lua.is_script_function(2)) {
        return lua.context.check_depth().map(|()| ORIGINAL);
    }
    lua.push_upvalue(1);
    lua.push_copy(1);
    if lua.is_given(2) {
        lua.push_copy(2);
        lua.push_closure(1, |lua: &mut Lua<'_>| {
            lua.push_upvalue(1);
            call_comparison(lua).map(|()| 1)
        });
    } else {
        lua.push_native(is_less);
    }
    lua.call(2, Some(0), None)?;
    Ok(0)
}

fn is_less(lua: &mut Lua<'_>) -> Outcome<i32> {
    lua.context.work(1)?;
    match (lua.kind(1), lua.kind(2)) {
        (Kind::Number, Kind::Number) => lua.push_boolean(lua.number(1) < lua.number(2)),
        (Kind::String, Kind::String) => {
            let (left, right) = (lua.bytes_argument(1)?, lua.bytes_argument(2)?);
            lua.context.work(left.len().min(right.len()) / BYTES_PER_STEP)?;
            lua.push_boolean(left < right);
        }
        (left, right) if left != right => {
            return Err(Fault::message(format!("attempt to compare {} with {}", left.name(), right.name())));
        }
        (kind, _) => {
            if !lua.push_metatable(1).is_some_and(|metatable| lua.push_field(metatable, "__lt") != Kind::Nil) {
                return Err(Fault::message(format!("attempt to compare two {} values", kind.name())));
            }
            call_comparison(lua)?;
        }
    }
    Ok(1)
}

/// Replaces the function on top with its result for the two arguments. It could be one such as `table.maxn`.
fn call_comparison(lua: &mut Lua<'_>) -> Outcome {
    charge_for_slots(lua)?;
    lua.push_copy(1);
    lua.push_copy(2);
    lua.call(2, Some(1), None)
}

/// LuaJIT's order of string keys changes from run to run, but scripts build keys and digests in such loops. So they
/// get the order of encoded members. Other tables get LuaJIT's own `next`, which its loops recognise.
pub(super) fn pairs(lua: &mut Lua<'_>) -> Outcome<i32> {
    let table = lua.table_argument(1)?;
    let contents = frozen::push_contents(lua, 1);
    if contents.is_some() || needs_ordering(lua, table) {
        let table = contents.unwrap_or(table);
        lua.push_cells(Cells::default());
        push_ordered_keys(lua, table)?;
        lua.push_copy(table.slot());
        lua.push_closure(TABLE, next_in_order);
    } else {
        lua.push_upvalue(1);
    }
    lua.push_copy(1);
    lua.push_nil();
    Ok(3)
}

fn needs_ordering(lua: &mut Lua<'_>, table: Table) -> bool {
    let (top, mut entries, mut has_string) = (lua.top(), 0, false);
    if lua.length(table) > *ORDERED_SIZES.end() {
        return false;
    }
    lua.push_nil();
    while entries <= *ORDERED_SIZES.end() && lua.next(table) {
        lua.pop(1);
        (entries, has_string) = (entries + 1, has_string || lua.kind(TOP) == Kind::String);
    }
    lua.pop_to(top);
    has_string && ORDERED_SIZES.contains(&entries)
}

fn push_ordered_keys(lua: &mut Lua<'_>, table: Table) -> Outcome {
    let (top, mut ranked) = (lua.top(), Vec::new());
    lua.push_nil();
    while lua.next(table) {
        ranked.push((Rank::of_key(lua), lua.top() - 1));
        lua.pop(1);
        if !lua.has_room(3) {
            return Err(Fault::message("stack overflow"));
        }
        lua.push_copy(TOP);
    }
    let entries = ranked.len();
    ranked.sort_unstable_by(|&(left, left_slot), &(right, right_slot)| {
        let text = |slot| (lua.kind(slot) == Kind::String).then(|| lua.bytes(slot));
        left.among(entries).cmp(&right.among(entries)).then_with(|| text(left_slot).cmp(&text(right_slot)))
    });
    let keys = lua.push_table(entries, 0)?;
    for (index, &(_, slot)) in ranked.iter().enumerate() {
        lua.push_copy(slot);
        lua.set_element(keys, index + 1);
    }
    lua.sink(entries as i32);
    lua.pop_to(top + 1);
    Ok(())
}

/// Passes over the keys that the loop has removed.
fn next_in_order(lua: &mut Lua<'_>) -> Outcome<i32> {
    let done = &lua.cells()[0];
    let [keys, table] = [KEYS, TABLE].map(|upvalue| {
        lua.push_upvalue(upvalue);
        lua.table(TOP).expect("the upvalue is a table")
    });
    loop {
        lua.push_element(keys, done.get() as usize + 1);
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
