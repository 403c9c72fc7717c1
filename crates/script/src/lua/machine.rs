//! A Lua state together with the machine stack that its scripts run on.

use std::cell::RefCell;
use std::convert::Infallible;
use std::ptr::{self, NonNull};

use corosensei::stack::DefaultStack;
use corosensei::{Coroutine, CoroutineResult, Yielder};
use mlua_sys as ffi;

use super::context::allocate;
use super::{Context, Lua};
use crate::Event;

/// Only the pages that are touched cost memory. It leaves room for all that Lua can add, in the instructions between
/// two ticks, to what the hook allows.
const STACK_SIZE: usize = 32 << 20;

/// Work to be done on the script's stack.
pub(crate) type Job = fn(&mut Lua<'_>);

pub(crate) struct Machine {
    raw: *mut ffi::lua_State,
    context: NonNull<Context>,
    coroutine: Coroutine<Job, Event, Infallible>,
    is_in_job: bool,
}

// SAFETY: the state, the context and the coroutine are reached only through this. Nothing on the coroutine's stack
// belongs to a thread.
unsafe impl Send for Machine {}

impl Machine {
    pub fn new() -> Machine {
        let context = NonNull::from(Box::leak(Box::new(Context::new())));
        // SAFETY: the context outlives the state.
        let raw = unsafe { ffi::lua_newstate(allocate, context.as_ptr().cast()) };
        assert!(!raw.is_null(), "no memory for Lua");
        let stack = DefaultStack::new(STACK_SIZE).expect("no memory for Lua's stack");
        let coroutine = Coroutine::with_stack(stack, move |yielder: &Yielder<Job, Event>, mut job: Job| {
            loop {
                // SAFETY: the coroutine runs only within `resume`, which borrows the whole machine.
                let mut lua = unsafe { main_stack(raw, context.as_ref()) };
                lua.context.yielder.set(yielder);
                job(&mut lua);
                lua.context.yielder.set(ptr::null());
                job = yielder.suspend(Event::Done);
            }
        });
        let machine = Machine { raw, context, coroutine, is_in_job: false };
        machine.context().state.set(raw);
        machine.context().relax_pace();
        machine
    }

    #[inline]
    pub fn context(&self) -> &Context {
        // SAFETY: it lives until the machine is dropped.
        unsafe { self.context.as_ref() }
    }

    /// Lends out a part of the context, during which no script can run.
    #[inline]
    pub fn lend<T>(&mut self, part: impl FnOnce(&Context) -> &RefCell<T>) -> &mut T {
        let cell = part(self.context());
        drop(cell.borrow_mut());
        // SAFETY: nothing has borrowed the cell, and nothing can while the machine is borrowed.
        unsafe { &mut *cell.as_ptr() }
    }

    /// The main stack, between jobs.
    #[inline]
    pub fn lua(&mut self) -> Lua<'_> {
        assert!(!self.is_in_job, "a script is running");
        // SAFETY: no job is using the stack, and none can start while the machine is borrowed.
        unsafe { main_stack(self.raw, self.context()) }
    }

    /// Goes on with the job that is suspended, or else starts this one.
    #[inline]
    pub fn resume(&mut self, job: Job) -> Event {
        let CoroutineResult::Yield(event) = self.coroutine.resume(job);
        self.is_in_job = !matches!(event, Event::Done);
        event
    }
}

/// # Safety
/// `raw` is the live state that `context` belongs to, and nothing else uses its stack meanwhile.
#[inline]
unsafe fn main_stack(raw: *mut ffi::lua_State, context: &Context) -> Lua<'_> {
    // SAFETY: as the caller promises.
    Lua { context, raw, arguments: 0, top: unsafe { ffi::lua_gettop(raw) } }
}

impl Drop for Machine {
    fn drop(&mut self) {
        // SAFETY: the coroutine is never resumed, so forgetting its frames can at worst leak. The state has no
        // finalizers, and is closed before its context goes.
        unsafe {
            self.coroutine.force_reset();
            ffi::lua_close(self.raw);
            drop(Box::from_raw(self.context.as_ptr()));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::Machine;

    #[test]
    fn the_size_of_a_tables_array_is_where_it_is_read() {
        let mut machine = Machine::new();
        let mut lua = machine.lua();
        for (elements, slots) in [(0, 0), (5, 6), (1000, 1001)] {
            let Ok(table) = lua.push_table(elements, 64) else { panic!("there is no limit") };
            assert_eq!(lua.array_slots(table), slots);
        }
    }
}
