//! `cmsgpack`: MessagePack without its binary and extension types.

mod pack;
mod unpack;

use super::set_identity;
use crate::lua::Lua;

const NIL: u8 = 0xc0;
const FALSE: u8 = 0xc2;
const TRUE: u8 = 0xc3;
const FLOAT_32: u8 = 0xca;
const FLOAT_64: u8 = 0xcb;
/// Each is the first of a run of markers, after each of which the number takes twice as many bytes.
const UINT_8: u8 = 0xcc;
const INT_8: u8 = 0xd0;
const STR_8: u8 = 0xd9;
const ARRAY_16: u8 = 0xdc;
const MAP_16: u8 = 0xde;
/// These hold a short length in their low bits.
const FIX_MAP: u8 = 0x80;
const FIX_ARRAY: u8 = 0x90;
const FIX_STR: u8 = 0xa0;

/// The most that one level has on the stack.
const SLOTS_PER_LEVEL: i32 = 4;

pub(super) fn push_library(lua: &mut Lua<'_>) {
    let library = lua.push_record(0);
    set_identity(lua, library, "cmsgpack", "lua-cmsgpack 0.4.0");
    lua.define(library, "pack", pack::pack);
    lua.define(library, "unpack", unpack::unpack);
    lua.define(library, "unpack_one", unpack::unpack_one);
    lua.define(library, "unpack_limit", unpack::unpack_limit);
}
