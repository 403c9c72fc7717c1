//! Read-only tables.
//!
//! Scripts hold only an empty *front*, whose metatable reads from the *contents* and refuses to write. The registry
//! maps each front to its contents. The functions that ignore metatables are replaced by ones that know of fronts.

use crate::fault::{Fault, Outcome};
use crate::lua::{Kind, Lua, ORIGINAL, TOP, Table};

const READ_ONLY: &str = "Attempt to modify a readonly table";

pub(super) fn define(lua: &mut Lua<'_>, globals: Table) {
    lua.guard(globals, "rawset", rawset);
    lua.define(globals, "rawget", rawget);
    lua.define(globals, "getmetatable", getmetatable);
    lua.define(globals, "setmetatable", setmetatable);
}

/// Replaces the table on top with a front for it.
pub(crate) fn freeze(lua: &mut Lua<'_>) {
    let contents = lua.table(TOP).expect("a table is on top");
    let front = lua.push_record(0);
    lua.push_boolean(false);
    make_front(lua, front, contents);
    lua.pop_second();
}

/// Pops what `getmetatable` is to show for the front, where false means nothing.
pub(super) fn make_front(lua: &mut Lua<'_>, front: Table, contents: Table) {
    let metatable = lua.push_record(3);
    lua.push_copy(-2);
    lua.set_field(metatable, "__metatable");
    lua.push_copy(contents.slot());
    lua.set_field(metatable, "__index");
    lua.define(metatable, "__newindex", |_: &mut Lua<'_>| Err(Fault::message(READ_ONLY)));
    lua.set_metatable(front);
    lua.pop(1);
    lua.push_copy(front.slot());
    lua.push_copy(contents.slot());
    lua.set(Table::REGISTRY).expect("a table can be a key");
}

/// Pushes the contents, if the slot holds a front. They must never be handed to a script.
#[inline]
pub(crate) fn push_contents(lua: &mut Lua<'_>, slot: i32) -> Option<Table> {
    lua.push_metatable(slot)?;
    lua.pop(1);
    lua.push_copy(slot);
    lua.look_up(Table::REGISTRY);
    lua.table(TOP).or_else(|| {
        lua.pop(1);
        None
    })
}

#[inline]
pub(super) fn writable_argument(lua: &mut Lua<'_>) -> Outcome<Table> {
    let table = lua.table_argument(1)?;
    push_contents(lua, 1).map_or(Ok(table), |_| Err(Fault::Bare(READ_ONLY)))
}

fn rawset(lua: &mut Lua<'_>) -> Outcome<i32> {
    writable_argument(lua).map(|_| ORIGINAL)
}

fn rawget(lua: &mut Lua<'_>) -> Outcome<i32> {
    let table = lua.table_argument(1)?;
    lua.require_argument(2)?;
    let table = push_contents(lua, 1).unwrap_or(table);
    lua.push_copy(2);
    lua.look_up(table);
    Ok(1)
}

fn getmetatable(lua: &mut Lua<'_>) -> Outcome<i32> {
    lua.require_argument(1)?;
    let is_front = push_contents(lua, 1).is_some();
    match lua.push_metatable(1).map(|metatable| lua.push_field(metatable, "__metatable")) {
        Some(Kind::Nil) => lua.pop(1),
        Some(Kind::Boolean) if is_front => lua.push_nil(),
        Some(_) => {}
        None => lua.push_nil(),
    }
    Ok(1)
}

fn setmetatable(lua: &mut Lua<'_>) -> Outcome<i32> {
    let table = writable_argument(lua)?;
    if !matches!(lua.argument_kind(2), Some(Kind::Nil | Kind::Table)) {
        return Err(Fault::argument(2, "nil or table expected"));
    }
    if lua.push_metatable(1).is_some_and(|metatable| lua.push_field(metatable, "__metatable") != Kind::Nil) {
        return Err(Fault::message("cannot change a protected metatable"));
    }
    lua.push_copy(2);
    lua.set_metatable(table);
    lua.push_copy(1);
    Ok(1)
}
