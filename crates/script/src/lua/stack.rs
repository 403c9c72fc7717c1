//! The values on a Lua stack. No metamethod is ever consulted.

use std::slice;

use mlua_sys as ffi;

use super::Context;
use crate::Handle;
use crate::fault::{Fault, Outcome};

/// The slot of the value pushed last. Other slots count from 1 at the bottom, or from -1 at the top.
pub(crate) const TOP: i32 = -1;
/// LuaJIT raises an error at a longer string,
const MAX_STRING: usize = 0x7fff_0000;
/// and may at a table with more entries.
const MAX_ENTRIES: usize = 1 << 25;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Kind {
    Nil,
    Boolean,
    /// Scripts can reach just one, which is `cjson.null`.
    Userdata,
    Number,
    String,
    Table,
    Function,
    Thread,
}

impl Kind {
    pub fn name(self) -> &'static str {
        ["nil", "boolean", "userdata", "number", "string", "table", "function", "thread"][self as usize]
    }
}

/// A slot that holds a table. It must not be used once that has been popped, which LuaJIT asserts in a debug build.
#[derive(Clone, Copy)]
pub(crate) struct Table(i32);

impl Table {
    pub const REGISTRY: Table = Table(ffi::LUA_REGISTRYINDEX);
    pub const GLOBALS: Table = Table(ffi::LUA_GLOBALSINDEX);

    pub fn slot(self) -> i32 {
        self.0
    }
}

/// The stack of one call. Its arguments cannot be popped, so their bytes may be borrowed for as long as it lasts.
pub(crate) struct Lua<'a> {
    pub context: &'a Context,
    pub(super) raw: *mut ffi::lua_State,
    pub(super) arguments: i32,
    pub(super) top: i32,
}

/// Calls the C API with this stack's state, and notes by how much the stack grows.
macro_rules! api {
    ($lua:ident, $growth:expr, $function:ident($($argument:expr),*)) => {{
        $lua.grow($growth);
        api!($lua, $function($($argument),*))
    }};
    ($lua:ident, $function:ident($($argument:expr),*)) => {
        // SAFETY: the state is live, what is popped is there, and any slot may be read. LuaJIT grows the stack for a
        // push. Each caller rules out what would make the function raise an error.
        unsafe { ffi::$function($lua.raw $(, $argument)*) }
    };
}
pub(super) use api;

impl<'a> Lua<'a> {
    #[inline]
    pub(super) fn grow(&mut self, growth: i32) {
        self.top += growth;
        assert!(self.top >= self.arguments);
    }

    #[inline]
    pub fn top(&self) -> i32 {
        self.top
    }

    #[inline]
    pub fn pop(&mut self, count: i32) {
        api!(self, -count, lua_settop(self.top));
    }

    #[inline]
    pub fn pop_to(&mut self, top: i32) {
        self.pop(self.top - top);
    }

    /// Drops the value below the top one.
    pub fn pop_second(&mut self) {
        assert!(self.top - 1 > self.arguments);
        api!(self, -1, lua_replace(-2));
    }

    /// Moves the value on top down below so many others.
    #[inline]
    pub fn sink(&mut self, places: i32) {
        assert!(places >= 0 && self.top - places > self.arguments);
        api!(self, lua_insert(-1 - places));
    }

    /// Whether so many more values may be pushed. A call may always push twenty.
    #[inline]
    pub fn has_room(&mut self, slots: i32) -> bool {
        self.top + slots <= ffi::LUA_MINSTACK || api!(self, lua_checkstack(slots)) != 0
    }

    /// Checks that so many more bytes fit in the memory limit, collecting garbage if need be.
    #[inline]
    pub fn afford(&mut self, bytes: usize) -> Outcome {
        if bytes <= MAX_STRING && self.context.used() + bytes <= self.context.limit.get() {
            return Ok(());
        }
        self.afford_by_collecting(bytes)
    }

    #[cold]
    fn afford_by_collecting(&mut self, bytes: usize) -> Outcome {
        self.collect();
        // Without a margin, a script at the limit would spend all its time collecting.
        let allowed = self.context.limit.get() / 16 * 15;
        if bytes <= MAX_STRING && self.context.used() + bytes <= allowed { Ok(()) } else { Err(Fault::MEMORY) }
    }

    /// To be called for each entry of a table whose size the input decides, with the number that it has so far.
    #[inline]
    pub fn afford_entry(&mut self, entries: usize) -> Outcome {
        if entries < MAX_ENTRIES { self.afford(0) } else { Err(Fault::MEMORY) }
    }

    /// Frees all garbage. Each cycle only halves LuaJIT's own buffers, so there may be several.
    pub fn collect(&mut self) {
        loop {
            let before = self.context.used();
            api!(self, lua_gc(ffi::LUA_GCCOLLECT, 0));
            if self.context.used() >= before - before / 8 {
                return self.context.live.set(self.context.used());
            }
        }
    }

    /// Undoes whatever `collectgarbage` can set.
    pub fn reset_collector(&mut self) {
        const USUAL_PERCENTAGE: i32 = 200;
        api!(self, lua_gc(ffi::LUA_GCSETPAUSE, USUAL_PERCENTAGE));
        api!(self, lua_gc(ffi::LUA_GCSETSTEPMUL, USUAL_PERCENTAGE));
        api!(self, lua_gc(ffi::LUA_GCRESTART, 0));
    }

    #[inline]
    pub fn kind(&self, slot: i32) -> Kind {
        match api!(self, lua_type(slot)) {
            ffi::LUA_TNONE | ffi::LUA_TNIL => Kind::Nil,
            ffi::LUA_TBOOLEAN => Kind::Boolean,
            ffi::LUA_TNUMBER => Kind::Number,
            ffi::LUA_TSTRING => Kind::String,
            ffi::LUA_TTABLE => Kind::Table,
            ffi::LUA_TFUNCTION => Kind::Function,
            ffi::LUA_TTHREAD => Kind::Thread,
            _ => Kind::Userdata,
        }
    }

    #[inline]
    pub fn is_true(&self, slot: i32) -> bool {
        api!(self, lua_toboolean(slot)) != 0
    }

    /// Whether it is a number, or a string that spells one.
    #[inline]
    pub fn is_numeric(&self, slot: i32) -> bool {
        api!(self, lua_isnumber(slot)) != 0
    }

    /// A number, or a string that spells one. Anything else is zero.
    #[inline]
    pub fn number(&self, slot: i32) -> f64 {
        api!(self, lua_tonumber(slot))
    }

    /// A string, or a number, which becomes a string in its slot. Anything else is empty.
    #[inline]
    pub fn bytes(&self, slot: i32) -> &[u8] {
        self.unbound_bytes(slot).unwrap_or_default()
    }

    /// The bytes last only as long as the value stays in its slot.
    #[inline]
    pub(super) fn unbound_bytes(&self, slot: i32) -> Option<&'a [u8]> {
        let mut len = 0;
        let start = api!(self, lua_tolstring(slot, &mut len));
        // SAFETY: Lua's strings neither move nor change.
        (!start.is_null()).then(|| unsafe { slice::from_raw_parts(start.cast(), len) })
    }

    pub fn address(&self, slot: i32) -> usize {
        api!(self, lua_topointer(slot)).addr()
    }

    #[inline]
    pub fn table(&self, slot: i32) -> Option<Table> {
        (self.kind(slot) == Kind::Table).then_some(Table(if slot < 0 { self.top + 1 + slot } else { slot }))
    }

    #[inline]
    pub fn push_nil(&mut self) {
        api!(self, 1, lua_pushnil());
    }

    #[inline]
    pub fn push_null(&mut self) {
        api!(self, 1, lua_pushlightuserdata(std::ptr::null_mut()));
    }

    #[inline]
    pub fn push_boolean(&mut self, value: bool) {
        api!(self, 1, lua_pushboolean(value.into()));
    }

    /// LuaJIT makes every NaN the same, so that none can pass for another type.
    #[inline]
    pub fn push_number(&mut self, value: f64) {
        api!(self, 1, lua_pushnumber(value));
    }

    /// For text that is known to be short.
    #[inline]
    pub fn push_name(&mut self, name: &str) {
        api!(self, 1, lua_pushlstring_(name.as_ptr().cast(), name.len()));
    }

    #[inline]
    pub fn push_bytes(&mut self, bytes: &[u8]) -> Outcome {
        self.afford(bytes.len())?;
        api!(self, 1, lua_pushlstring_(bytes.as_ptr().cast(), bytes.len()));
        Ok(())
    }

    #[inline]
    pub fn push_copy(&mut self, slot: i32) {
        assert!(slot <= self.top);
        api!(self, 1, lua_pushvalue(slot));
    }

    /// Pushes a table with room for a few fields.
    #[inline]
    pub fn push_record(&mut self, fields: u8) -> Table {
        api!(self, 1, lua_createtable(0, fields.into()));
        Table(self.top)
    }

    #[inline]
    pub fn push_table(&mut self, elements: usize, fields: usize) -> Outcome<Table> {
        if elements.max(fields) > MAX_ENTRIES {
            return Err(Fault::MEMORY);
        }
        self.afford((elements + 3 * fields) * size_of::<f64>())?;
        api!(self, 1, lua_createtable(elements as i32, fields as i32));
        Ok(Table(self.top))
    }

    /// What `#` gives.
    #[inline]
    pub fn length(&self, table: Table) -> usize {
        api!(self, lua_objlen(table.0))
    }

    /// The indexes below this lie in the table's array, where no store can have the table rebuilt. The C API does not
    /// tell, so it is read from LuaJIT's own record. Only the time that an operation takes may depend on it.
    #[inline]
    pub fn array_slots(&self, table: Table) -> usize {
        /// The record starts with six words, of links and flags.
        const OFFSET: usize = 48;
        assert!(self.kind(table.0) == Kind::Table);
        let record = api!(self, lua_topointer(table.0));
        // SAFETY: the table is live, and its record has 64 bytes, of which these four are an aligned number.
        unsafe { record.byte_add(OFFSET).cast::<u32>().read() as usize }
    }

    /// `None` unless the element is a string. The table keeps it alive, and cannot change while this is borrowed.
    #[inline]
    pub fn element_bytes(&self, table: Table, index: usize) -> Option<&[u8]> {
        api!(self, lua_rawgeti_(table.0, index as i32));
        let bytes = (self.kind(TOP) == Kind::String).then(|| self.bytes(TOP));
        api!(self, lua_settop(self.top));
        bytes
    }

    #[inline]
    pub fn push_element(&mut self, table: Table, index: usize) {
        api!(self, 1, lua_rawgeti_(table.0, index as i32));
    }

    /// Pops a value into the table.
    #[inline]
    pub fn set_element(&mut self, table: Table, index: usize) {
        api!(self, -1, lua_rawseti_(table.0, index as i32));
    }

    /// Replaces the key on top with its value.
    #[inline]
    pub fn look_up(&mut self, table: Table) -> Kind {
        assert!(self.top > self.arguments);
        api!(self, lua_rawget_(table.0));
        self.kind(TOP)
    }

    #[inline]
    pub fn push_field(&mut self, table: Table, name: &str) -> Kind {
        self.push_name(name);
        self.look_up(table)
    }

    /// Pops a value, and the key below it, into the table.
    #[inline]
    pub fn set(&mut self, table: Table) -> Outcome {
        match self.kind(-2) {
            Kind::Nil => return Err(Fault::Bare("table index is nil")),
            Kind::Number if self.number(-2).is_nan() => return Err(Fault::Bare("table index is NaN")),
            _ => api!(self, -2, lua_rawset(table.0)),
        }
        Ok(())
    }

    /// Pops a value into the table.
    #[inline]
    pub fn set_field(&mut self, table: Table, name: &str) {
        self.push_name(name);
        self.sink(1);
        api!(self, -2, lua_rawset(table.0));
    }

    /// Replaces the key on top, which is nil at first, with the next key and its value. After the last it only pops.
    /// The key must be as this left it.
    #[inline]
    pub fn next(&mut self, table: Table) -> bool {
        assert!(self.top > self.arguments);
        let found = api!(self, lua_next(table.0)) != 0;
        self.grow(if found { 1 } else { -1 });
        found
    }

    #[inline]
    pub fn push_metatable(&mut self, slot: i32) -> Option<Table> {
        (api!(self, lua_getmetatable(slot)) != 0).then(|| {
            self.grow(1);
            Table(self.top)
        })
    }

    /// Pops a table or nil, and makes it the metatable.
    pub fn set_metatable(&mut self, table: Table) {
        assert!(matches!(self.kind(TOP), Kind::Table | Kind::Nil));
        api!(self, -1, lua_setmetatable(table.0));
    }

    /// Pops a value, and keeps it until it is released.
    pub fn retain(&mut self) -> Handle {
        Handle(api!(self, -1, luaL_ref(ffi::LUA_REGISTRYINDEX)))
    }

    pub fn release(&mut self, handle: Handle) {
        api!(self, luaL_unref(ffi::LUA_REGISTRYINDEX, handle.0));
    }

    #[inline]
    pub fn push_retained(&mut self, handle: Handle) {
        api!(self, 1, lua_rawgeti_(ffi::LUA_REGISTRYINDEX, handle.0));
    }
}
