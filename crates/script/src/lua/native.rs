//! The ways from Lua into Rust: native functions and the instruction hook.

use std::cell::Cell;
use std::ffi::c_int;
use std::{mem, ptr};

use mlua_sys as ffi;

use super::context::NEVER_REFUSED;
use super::stack::api;
use super::{Context, Lua, Table};
use crate::fault::{Fault, NO_MEMORY, Outcome};
use crate::{Error, Event};

const UPVALUE: c_int = ffi::lua_upvalueindex(1);

/// In place of a number of results: passes the call on to the library function that this one guards.
pub(crate) const ORIGINAL: i32 = -1;

/// A function that Lua can call. It returns how many values on top of the stack are its results.
pub(crate) trait Native: Fn(&mut Lua<'_>) -> Outcome<i32> + Copy + 'static {}
impl<F: Fn(&mut Lua<'_>) -> Outcome<i32> + Copy + 'static> Native for F {}

/// Numbers that a group of natives share.
pub(crate) type Cells = [Cell<i32>; 10];

impl<'a> Lua<'a> {
    /// # Safety
    /// `raw` is a thread of a live [`Machine`](super::Machine), and nothing else uses its stack during `'a`.
    #[inline]
    unsafe fn enter(raw: *mut ffi::lua_State) -> Lua<'a> {
        let mut context = ptr::null_mut();
        // SAFETY: the allocator of a machine's state is given its context.
        let (context, top) = unsafe {
            ffi::lua_getallocf(raw, &mut context);
            (&*context.cast::<Context>(), ffi::lua_gettop(raw))
        };
        context.leave_lua();
        Lua { context, raw, arguments: top, top }
    }

    pub fn push_native<F: Native>(&mut self, _: F) {
        api!(self, 1, lua_pushcclosure(trampoline::<F>, 0));
    }

    pub fn define(&mut self, table: Table, name: &str, native: impl Native) {
        self.push_native(native);
        self.set_field(table, name);
    }

    /// Pops a value, which the native can get back with [`Self::push_upvalue`] or [`Self::cells`].
    pub fn define_closure(&mut self, table: Table, name: &str, native: impl Native) {
        self.push_closure(1, native);
        self.set_field(table, name);
    }

    /// Replaces so many values with a native that has them as its upvalues, numbered from 1.
    pub fn push_closure<F: Native>(&mut self, upvalues: i32, _: F) {
        assert!(self.top - upvalues >= self.arguments);
        api!(self, 1 - upvalues, lua_pushcclosure(trampoline::<F>, upvalues));
    }

    /// Puts a native in front of a library function that is plain C and has no upvalues. See [`ORIGINAL`].
    pub fn guard(&mut self, table: Table, name: &str, native: impl Native) {
        self.push_field(table, name);
        assert!(api!(self, lua_tocfunction(-1)).is_some());
        self.define_closure(table, name, native);
    }

    #[inline]
    pub fn push_upvalue(&mut self, number: i32) {
        self.push_copy(ffi::lua_upvalueindex(number));
    }

    /// Nothing changes an upvalue, and the running function keeps it alive.
    #[inline]
    pub fn upvalue_bytes(&self, number: i32) -> &'a [u8] {
        self.unbound_bytes(ffi::lua_upvalueindex(number)).expect("the upvalue is a string")
    }

    pub fn push_cells(&mut self, cells: Cells) {
        let block = api!(self, 1, lua_newuserdata(size_of::<Cells>()));
        // SAFETY: the block has that size, and is aligned for any number.
        unsafe { block.cast::<Cells>().write(cells) };
    }

    /// The cells that the running native was defined with.
    pub fn cells(&self) -> &'a Cells {
        let block = api!(self, lua_touserdata(UPVALUE));
        // SAFETY: only `push_cells` makes userdata that is not null, and the running function keeps it alive.
        unsafe { block.cast::<Cells>().as_ref() }.expect("the native was defined with cells")
    }

    /// Leaves the value to raise on top of the stack. False means that the script must stop instead.
    #[cold]
    fn push_fault(&mut self, fault: Fault) -> bool {
        let message = match fault {
            Fault::Stopped => return false,
            Fault::Thrown => return true,
            Fault::Reply(text) => return self.instead_of_all(|lua| crate::api::push_own_error(lua, text)),
            Fault::Bare(text) => return self.instead_of_all(|lua| lua.push_bytes(text.as_bytes())),
            Fault::Message(text) => text,
            Fault::Argument(number, text) => {
                format!("bad argument #{number} to '{}' ({text})", self.called_name()).into()
            }
        };
        let prefix = self.position(1).map(|at| [at.short_source, format!(":{}: ", at.line).into()].concat());
        self.instead_of_all(|lua| lua.push_bytes(&[prefix.unwrap_or_default(), message].concat()))
    }

    /// Drops what a failed native has pushed, which may fill the stack or the memory, and pushes its error.
    fn instead_of_all(&mut self, push: impl FnOnce(&mut Self) -> Outcome) -> bool {
        self.pop_to(self.arguments);
        if push(self).is_err() {
            self.push_name(NO_MEMORY);
        }
        true
    }

    /// Raises a memory error, which is the one kind that no handler sees: a handler called from the hook would run
    /// without it. Whatever catches the error meets another at its next instruction.
    ///
    /// # Safety
    /// No frame between here and Lua has a destructor.
    unsafe fn stop(&mut self) -> c_int {
        self.context.run.note_position(self);
        self.context.tick_every(1);
        self.context.ceiling.set(0);
        api!(self, lua_newuserdata(NEVER_REFUSED + 1));
        unreachable!("the allocator refuses that")
    }

    /// LuaJIT does not collect when it is refused memory, so garbage is cleared before it comes to that.
    fn keep_within_limit(&mut self) {
        let (used, limit) = (self.context.used(), self.context.limit.get());
        if used > limit / 2 && used > self.context.live() + limit / 8 {
            self.collect();
        }
        if self.afford(0).is_err() {
            self.context.run.kill(Error::no_memory());
        }
    }
}

unsafe extern "C-unwind" fn trampoline<F: Native>(raw: *mut ffi::lua_State) -> c_int {
    const { assert!(size_of::<F>() == 0, "a native captures nothing") };
    // SAFETY: Lua has called this with a new frame. `F` has no bytes, and is a copy of the one that was defined.
    let (mut lua, native) = unsafe { (Lua::enter(raw), mem::zeroed::<F>()) };
    let ending = native(&mut lua).map_err(|fault| lua.push_fault(fault));
    lua.context.enter_lua();
    // SAFETY: nothing that is left has a destructor, so an error may jump over this frame.
    unsafe {
        match ending {
            Ok(ORIGINAL) => {
                assert!(lua.top == lua.arguments);
                ffi::lua_tocfunction(raw, UPVALUE).expect("the native is a guard")(raw)
            }
            Ok(results) => {
                assert!(results <= lua.top);
                results
            }
            Err(true) => ffi::lua_error(raw),
            Err(false) => lua.stop(),
        }
    }
}

pub(super) unsafe extern "C-unwind" fn hook(raw: *mut ffi::lua_State, _: *mut ffi::lua_Debug) {
    // SAFETY: Lua has called this, and waits for it.
    let mut lua = unsafe { Lua::enter(raw) };
    if lua.context.is_stack_exhausted() {
        lua.context.run.kill(Error::new("ERR C stack overflow"));
    }
    lua.keep_within_limit();
    let is_stopped = lua.context.suspend(Event::Tick).is_err();
    if is_stopped {
        // SAFETY: nothing that is left has a destructor.
        unsafe { lua.stop() };
    }
    lua.context.enter_lua();
}
