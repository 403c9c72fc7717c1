//! The libraries that Redis adds to Lua.

mod binary;
mod json;
mod members;
mod msgpack;

pub(crate) use members::Rank;

use crate::lua::{Lua, Table};
use crate::sandbox::frozen;

/// Copying so many bytes counts as one step of work.
pub(crate) const BYTES_PER_STEP: usize = 64;

pub(crate) fn add(lua: &mut Lua<'_>, globals: Table) {
    let mut add = |name, push: fn(&mut Lua<'_>)| {
        push(lua);
        frozen::freeze(lua);
        lua.set_field(globals, name);
    };
    add("cjson", json::push_library);
    add("cmsgpack", msgpack::push_library);
    add("struct", binary::push_library);
}

fn set_identity(lua: &mut Lua<'_>, library: Table, name: &str, version: &str) {
    for (field, text) in [("_NAME", name), ("_VERSION", version)] {
        lua.push_name(text);
        lua.set_field(library, field);
    }
}
