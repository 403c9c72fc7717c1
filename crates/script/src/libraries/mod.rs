//! The libraries that Redis adds to Lua.

mod binary;
mod json;
mod members;
mod msgpack;

pub(crate) use members::Rank;

use crate::fault::Outcome;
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

/// Accounts for an operation that may go over every slot of a table, such as a traversal. Lua does not tell how many
/// are empty, so the table is taken to be as large as all of its memory.
#[inline]
pub(crate) fn charge_for_slots(lua: &Lua<'_>) -> Outcome {
    /// With this, about a gigabyte can be gone over between two ticks, as by Lua's own instructions.
    const SLOT_BYTES_PER_STEP: usize = 512 * 1024;
    lua.context.work(1 + lua.context.used() / SLOT_BYTES_PER_STEP)
}
