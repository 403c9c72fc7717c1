//! The globals that scripts see. Whatever is not named here is out of their reach.

mod base;
pub(crate) mod frozen;
mod patterns;
mod random;
mod sort;
mod strings;
mod tables;

pub(crate) use base::describe;

use crate::fault::{Fault, Outcome};
use crate::lua::{Kind, Lua, TOP, Table};
use crate::{Options, api, dialect, libraries};

const BASE: &str = "_VERSION assert collectgarbage error gcinfo ipairs next rawequal rawset select tonumber type \
                    unpack xpcall";
const DEPRECATED: &str = "getfenv setfenv";
const COROUTINE: &str = "create resume running status wrap yield";
const STRING: &str = "char dump format len lower rep reverse upper";
const TABLE: &str = "concat foreach foreachi getn insert maxn remove sort";
const MATH: &str = "abs acos asin atan atan2 ceil cos cosh deg exp floor fmod frexp huge ldexp log10 modf \
                    pi pow rad sin sinh sqrt tan tanh";
const BIT: &str = "arshift band bnot bor bswap bxor lshift rol ror rshift tobit";

/// Builds the sandbox, and pushes the table that holds its globals.
pub(crate) fn push_globals(lua: &mut Lua<'_>, options: Options, is_for_functions: bool) {
    lua.open_libraries();
    let globals = push_selection(lua, Table::GLOBALS, BASE);
    base::define(lua, globals);
    frozen::define(lua, globals);
    lua.push_field(globals, "next");
    lua.define_closure(globals, "pairs", tables::pairs);
    if options.deprecated_api {
        copy_fields(lua, Table::GLOBALS, globals, DEPRECATED);
        lua.guard(globals, "setfenv", base::setfenv);
    }
    add_standard_libraries(lua, globals);
    libraries::add(lua, globals);
    api::push_for_running(lua, options, is_for_functions);
    add_api(lua, globals);
    lua.push_copy(Table::GLOBALS.slot());
    lua.set_field(globals, "_G");
    forbid_missing_fields(lua, globals);

    // LuaJIT's own functions have the first table of globals as their environment, so it is the one to be the front.
    lua.push_nil();
    while lua.next(Table::GLOBALS) {
        lua.pop(1);
        lua.push_copy(TOP);
        lua.push_nil();
        lua.set(Table::GLOBALS).expect("the key came from a table");
    }
    lua.push_record(0);
    frozen::freeze(lua);
    frozen::make_front(lua, Table::GLOBALS, globals);
}

/// Pushes the few globals that a library has while it loads.
pub(crate) fn push_loading_globals(lua: &mut Lua<'_>, options: Options) {
    let globals = lua.push_record(0);
    let api = api::push_for_loading(lua, options);
    forbid_missing_fields(lua, api);
    add_api(lua, globals);
    forbid_missing_fields(lua, globals);
}

/// Makes the table in this slot the one in which all functions look up globals.
pub(crate) fn expose(lua: &mut Lua<'_>, globals: i32) {
    let metatable = lua.push_metatable(Table::GLOBALS.slot()).expect("the globals are frozen");
    lua.push_copy(globals);
    lua.set_field(metatable, "__index");
    lua.pop(1);
}

/// Pops the table that is to be `redis`.
fn add_api(lua: &mut Lua<'_>, globals: Table) {
    frozen::freeze(lua);
    lua.push_copy(TOP);
    lua.set_field(globals, "redis");
    lua.set_field(globals, "server");
}

fn add_standard_libraries(lua: &mut Lua<'_>, globals: Table) {
    add_library(lua, globals, "os", "clock", |_, _| {});
    add_library(lua, globals, "bit", BIT, |lua, bit| lua.define(bit, "tohex", base::tohex));
    add_library(lua, globals, "coroutine", COROUTINE, |lua, coroutine| {
        lua.guard(coroutine, "create", base::new_coroutine);
        lua.guard(coroutine, "wrap", base::new_coroutine);
    });
    add_library(lua, globals, "math", MATH, |lua, math| {
        alias(lua, math, "mod", "fmod");
        lua.define(math, "log", base::log);
        lua.define(math, "max", |lua: &mut Lua<'_>| base::extreme(lua, f64::gt));
        lua.define(math, "min", |lua: &mut Lua<'_>| base::extreme(lua, f64::lt));
        random::define(lua, math);
    });
    add_library(lua, globals, "table", TABLE, |lua, table| {
        lua.guard(table, "insert", tables::insert);
        lua.guard(table, "sort", sort::sort);
        lua.define(table, "setn", |_: &mut Lua<'_>| Err(Fault::message("'setn' is obsolete")));
    });
    add_library(lua, globals, "string", STRING, |lua, string| {
        strings::define(lua, string);
        patterns::define(lua, string);
        alias(lua, string, "gfind", "gmatch");
        add_dialect_helpers(lua, string);
    });
    protect_string_metatable(lua, globals);
}

/// Every string leads to these, whatever a function's environment, and `pairs` does not show them.
fn add_dialect_helpers(lua: &mut Lua<'_>, string: Table) {
    let metatable = lua.push_record(1);
    let helpers = lua.push_record(2);
    lua.define(helpers, dialect::LIST, tables::list);
    lua.push_field(Table::GLOBALS, "select");
    lua.set_field(helpers, dialect::SELECT);
    lua.set_field(metatable, "__index");
    lua.set_metatable(string);
}

fn add_library(lua: &mut Lua<'_>, globals: Table, name: &str, fields: &str, amend: fn(&mut Lua<'_>, Table)) {
    lua.push_field(Table::GLOBALS, name);
    let library = push_selection(lua, lua.table(TOP).expect("the library is open"), fields);
    amend(lua, library);
    frozen::freeze(lua);
    lua.set_field(globals, name);
    lua.pop(1);
}

/// Methods are looked up straight in the library's contents. Scripts are shown a metatable that leads to its front.
fn protect_string_metatable(lua: &mut Lua<'_>, globals: Table) {
    lua.push_name("");
    let metatable = lua.push_metatable(TOP).expect("strings have a metatable");
    let shown = lua.push_record(1);
    lua.push_field(globals, "string");
    frozen::push_contents(lua, lua.top()).expect("the library is frozen");
    lua.set_field(metatable, "__index");
    lua.set_field(shown, "__index");
    frozen::freeze(lua);
    lua.set_field(metatable, "__metatable");
    lua.pop(2);
}

fn push_selection(lua: &mut Lua<'_>, from: Table, fields: &str) -> Table {
    let selection = lua.push_record(0);
    copy_fields(lua, from, selection, fields);
    selection
}

fn copy_fields(lua: &mut Lua<'_>, from: Table, to: Table, fields: &str) {
    for field in fields.split(' ') {
        assert!(lua.push_field(from, field) != Kind::Nil, "LuaJIT has no {field}");
        lua.set_field(to, field);
    }
}

fn alias(lua: &mut Lua<'_>, table: Table, new: &str, old: &str) {
    lua.push_field(table, old);
    lua.set_field(table, new);
}

fn forbid_missing_fields(lua: &mut Lua<'_>, table: Table) {
    let metatable = lua.push_record(1);
    lua.define(metatable, "__index", missing_field);
    lua.set_metatable(table);
}

fn missing_field(lua: &mut Lua<'_>) -> Outcome<i32> {
    Err(match lua.bytes_argument(2) {
        Ok(name) => Fault::message([b"Script attempted to access nonexistent global variable '", name, b"'"].concat()),
        Err(_) => Fault::message("Second argument to luaProtectedTableError must be a string or number"),
    })
}
