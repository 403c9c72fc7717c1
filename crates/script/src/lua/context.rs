//! What a Lua state keeps on the Rust side: its memory account, and the way back to whoever resumed it.

use std::alloc::{self, Layout};
use std::cell::Cell;
use std::ffi::{c_int, c_void};
use std::ops::RangeInclusive;
use std::ptr;

use corosensei::Yielder;
use mlua_sys as ffi;

use super::machine::Job;
use super::native::hook;
use crate::Event;
use crate::fault::{Fault, Outcome};
use crate::run::Run;

const ALIGNMENT: usize = 8;
/// LuaJIT packs an address into this many bits of a value.
const ADDRESS_BITS: u32 = 47;
/// Refused an upvalue, LuaJIT would forget the size of the closure that it is for. So blocks this small are always
/// given, and the hook stops a script that passes the limit by them alone.
pub(super) const NEVER_REFUSED: usize = 48;
/// Lua's instructions between two ticks.
const INSTRUCTIONS_PER_TICK: RangeInclusive<usize> = 64..=25_000;
/// One instruction may go over the whole of a string or table. So ticks come sooner as the largest block grows, to
/// keep what can be gone over between two of them near this.
const BYTES_PER_TICK: usize = 1 << 30;
/// Steps of a native function, such as values encoded, between two ticks.
const STEPS_PER_TICK: usize = 2_000;
/// How much of the machine stack recursion may take before it is an error.
const STACK_ALLOWANCE: usize = 2 << 20;

pub(crate) struct Context {
    pub run: Run,
    pub limit: Cell<usize>,
    pub(super) used: Cell<usize>,
    /// What the allocator refuses to pass. It is the limit only while Lua's own code runs.
    pub(super) ceiling: Cell<usize>,
    /// What was in use after the last full collection.
    pub(super) live: Cell<usize>,
    steps_left: Cell<usize>,
    /// Null until it has been made.
    pub(super) state: Cell<*mut ffi::lua_State>,
    /// No block is larger than this.
    largest: Cell<usize>,
    /// The instructions between two ticks at present.
    pace: Cell<usize>,
    /// Null unless the script's own stack is the one in use.
    pub(super) yielder: Cell<*const Yielder<Job, Event>>,
}

impl Context {
    pub(super) fn new() -> Context {
        Context {
            run: Run::default(),
            limit: Cell::new(usize::MAX),
            used: Cell::new(0),
            ceiling: Cell::new(usize::MAX),
            live: Cell::new(0),
            steps_left: Cell::new(STEPS_PER_TICK),
            state: Cell::new(ptr::null_mut()),
            largest: Cell::new(0),
            pace: Cell::new(0),
            yielder: Cell::new(ptr::null()),
        }
    }

    pub fn used(&self) -> usize {
        self.used.get()
    }

    pub(super) fn live(&self) -> usize {
        self.live.get()
    }

    #[inline]
    pub(super) fn enter_lua(&self) {
        self.ceiling.set(self.limit.get());
    }

    #[inline]
    pub(super) fn leave_lua(&self) {
        self.ceiling.set(usize::MAX);
    }

    /// Hands `event` to the server, and returns when that resumes the script.
    #[inline]
    pub fn suspend(&self, event: Event) -> Outcome {
        self.check_alive()?;
        let yielder = self.yielder.replace(ptr::null());
        // SAFETY: it is not null only while the coroutine on whose stack it lies is running.
        unsafe { yielder.as_ref() }.expect("a script is running").suspend(event);
        self.yielder.set(yielder);
        self.check_alive()
    }

    #[inline]
    pub fn check_alive(&self) -> Outcome {
        if self.run.is_killed() { Err(Fault::Stopped) } else { Ok(()) }
    }

    /// Accounts for work outside Lua's own loop, so that it too lets the server in and can be killed.
    #[inline]
    pub fn work(&self, steps: usize) -> Outcome {
        let left = self.steps_left.get().checked_sub(steps);
        self.steps_left.set(left.unwrap_or(STEPS_PER_TICK));
        if left.is_some() { Ok(()) } else { self.suspend(Event::Tick) }
    }

    /// Counts so many bytes of a native's own as in use while it calls back into Lua, where such calls may nest.
    #[inline]
    pub fn holding<T>(&self, bytes: usize, call: impl FnOnce() -> T) -> T {
        self.used.set(self.used.get() + bytes);
        let result = call();
        self.used.set(self.used.get() - bytes);
        result
    }

    /// Between scripts, lets ticks be as far apart as what is left in memory allows.
    #[inline]
    pub fn relax_pace(&self) {
        self.pace_for(self.largest.get().min(self.used.get()));
    }

    #[inline]
    fn pace_for(&self, largest: usize) {
        self.largest.set(largest);
        let pace = BYTES_PER_TICK / largest.next_power_of_two();
        self.tick_every(pace.clamp(*INSTRUCTIONS_PER_TICK.start(), *INSTRUCTIONS_PER_TICK.end()));
    }

    #[inline]
    pub(super) fn tick_every(&self, instructions: usize) {
        if !self.state.get().is_null() && self.pace.replace(instructions) != instructions {
            // SAFETY: the state is live. LuaJIT allows this call at any moment, even from a signal handler.
            unsafe { ffi::lua_sethook(self.state.get(), Some(hook), ffi::LUA_MASKCOUNT, instructions as c_int) };
        }
    }

    /// To be called before each level of a recursion.
    #[inline]
    pub fn check_depth(&self) -> Outcome {
        if self.stack_in_use() > STACK_ALLOWANCE { Err(Fault::Bare("C stack overflow")) } else { Ok(()) }
    }

    /// Whether Lua has gone far past the allowance by ways that [`Self::check_depth`] does not see.
    pub(super) fn is_stack_exhausted(&self) -> bool {
        self.stack_in_use() > 2 * STACK_ALLOWANCE
    }

    /// The yielder lies at the base of the stack, which grows downwards.
    #[inline]
    fn stack_in_use(&self) -> usize {
        let here = 0_u8;
        self.yielder.get().addr().saturating_sub((&raw const here).addr())
    }
}

/// Lua's allocator.
///
/// # Safety
/// `context` is a live [`Context`], and `block` is null or came from here with the size `old`.
pub(super) unsafe extern "C" fn allocate(
    context: *mut c_void,
    block: *mut c_void,
    old: usize,
    new: usize,
) -> *mut c_void {
    // SAFETY: as the caller promises.
    let context = unsafe { &*context.cast::<Context>() };
    let used = context.used.get() - old + new;
    if new > old.max(NEVER_REFUSED) && used > context.ceiling.get() {
        return ptr::null_mut();
    }
    if new > context.largest.get() && !context.run.is_killed() {
        context.pace_for(new);
    }
    // SAFETY: the block has that layout, no size is zero where it is used, and LuaJIT asks for less than 2^47 bytes.
    let moved = unsafe {
        let layout = |size| Layout::from_size_align_unchecked(size, ALIGNMENT);
        match (old, new) {
            (0, 0) => ptr::null_mut(),
            (0, _) => alloc::alloc(layout(new)),
            (_, 0) => {
                alloc::dealloc(block.cast(), layout(old));
                ptr::null_mut()
            }
            _ => alloc::realloc(block.cast(), layout(old), new),
        }
    };
    assert!(moved.addr() >> ADDRESS_BITS == 0, "the allocator gave an address too high for LuaJIT");
    if !moved.is_null() || new == 0 {
        context.used.set(used);
    }
    moved.cast()
}
