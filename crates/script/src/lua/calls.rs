//! Compiling and calling Lua functions, and asking where they are.

use std::ffi::{CStr, CString, c_char, c_void};
use std::mem;
use std::time::{Duration, Instant};

use mlua_sys as ffi;

use super::stack::api;
use super::{Kind, Lua, TOP};
use crate::fault::{Fault, Outcome};

/// How many callers are searched for one that is a script's own.
const LEVELS_SEARCHED: i32 = 8;

/// The compiler takes quadratic time over a long chain of jumps, such as `a or b or …`, and cannot be suspended.
const COMPILE_TIME_LIMIT: Duration = Duration::from_secs(2);
/// The clock is consulted after each part of a source, so a script of one part is never refused for its time.
const SOURCE_PART: usize = 16 * 1024;

/// A line of a script.
pub(crate) struct Position {
    /// As it was given to the compiler, such as `@user_script`.
    pub source: Vec<u8>,
    /// As messages show it.
    pub short_source: Vec<u8>,
    pub line: i32,
}

impl Lua<'_> {
    /// Pushes the function that `source` spells, or else an error message. It must not be bytecode.
    pub fn compile(&mut self, source: &[u8], name: &[u8]) -> bool {
        assert!(!source.starts_with(b"\x1b"));
        let mut feed = Feed { rest: source, deadline: None };
        let name = CString::new(name.split(|&byte| byte == 0).next().unwrap_or_default()).unwrap_or_default();
        self.context.enter_lua();
        let status = api!(self, 1, lua_load(read_part, (&raw mut feed).cast(), name.as_ptr()));
        self.context.leave_lua();
        if !feed.rest.is_empty() && feed.is_late() {
            self.pop(1);
            self.push_name("the script takes too long to compile");
            return false;
        }
        status == ffi::LUA_OK
    }

    /// Replaces a function and the arguments above it with its results, or else with its error. That is first shown
    /// to the function in the slot `handler`, if any.
    #[inline]
    pub fn call(&mut self, arguments: i32, results: Option<i32>, handler: Option<i32>) -> Outcome {
        self.context.check_depth()?;
        self.grow(-arguments - 1);
        self.context.enter_lua();
        let status = api!(self, lua_pcall(arguments, results.unwrap_or(ffi::LUA_MULTRET), handler.unwrap_or(0)));
        self.context.leave_lua();
        self.top = api!(self, lua_gettop());
        self.context.check_alive()?;
        if status == ffi::LUA_OK { Ok(()) } else { Err(Fault::Thrown) }
    }

    /// Calls the first argument with the others, which must not have been borrowed. Leaves true and the results, and
    /// returns how many values that is, or else leaves the error on top.
    pub fn call_arguments(&mut self) -> Outcome<i32> {
        let passed = mem::take(&mut self.arguments) - 1;
        self.pop_to(passed + 1);
        self.push_boolean(true);
        self.sink(passed + 1);
        self.call(passed, None, None)?;
        Ok(self.top)
    }

    /// Puts those of LuaJIT's libraries that the sandbox draws on among the globals.
    pub fn open_libraries(&mut self) {
        let openers: [ffi::lua_CFunction; 6] = [
            ffi::luaopen_base,
            ffi::luaopen_table,
            ffi::luaopen_string,
            ffi::luaopen_math,
            ffi::luaopen_os,
            ffi::luaopen_bit,
        ];
        for opener in openers {
            api!(self, lua_pushcclosure(opener, 0));
            api!(self, lua_call(0, 0));
        }
    }

    /// Gives the function on top the usual globals.
    pub fn reset_environment(&mut self) {
        assert!(self.kind(TOP) == Kind::Function);
        api!(self, lua_pushvalue(ffi::LUA_GLOBALSINDEX));
        api!(self, lua_setfenv(-2));
    }

    /// Where the function at this level is, if it is a script's. Level 0 is the running one, and 1 its caller.
    pub fn position(&self, level: i32) -> Option<Position> {
        let frame = self.frame(level, c"Sl").filter(|frame| frame.currentline > 0)?;
        // SAFETY: `S` has made both C strings, and the function that owns them is running.
        let (source, short) = unsafe { (CStr::from_ptr(frame.source), CStr::from_ptr(frame.short_src.as_ptr())) };
        Some(Position {
            source: source.to_bytes().into(),
            short_source: short.to_bytes().into(),
            line: frame.currentline,
        })
    }

    pub fn nearest_position(&self) -> Option<Position> {
        (0..LEVELS_SEARCHED).find_map(|level| self.position(level))
    }

    /// The name by which the running function was called.
    pub(super) fn called_name(&self) -> String {
        let name = self.frame(0, c"n").map(|frame| frame.name).filter(|name| !name.is_null());
        // SAFETY: `n` has made it a C string, which the caller owns.
        name.map_or("?".into(), |name| unsafe { CStr::from_ptr(name) }.to_string_lossy().into())
    }

    /// Whether the slot holds a function that a script defined. Some of LuaJIT's own are written in Lua too.
    pub fn is_script_function(&mut self, slot: i32) -> bool {
        if self.kind(slot) != Kind::Function {
            return false;
        }
        let mut frame = blank_frame();
        self.push_copy(slot);
        api!(self, -1, lua_getinfo(c">S".as_ptr(), &mut frame));
        frame.linedefined >= 0
    }

    fn frame(&self, level: i32, wanted: &CStr) -> Option<ffi::lua_Debug> {
        let mut frame = blank_frame();
        let exists = level >= 0 && api!(self, lua_getstack(level, &mut frame)) != 0;
        (exists && api!(self, lua_getinfo(wanted.as_ptr(), &mut frame)) != 0).then_some(frame)
    }
}

/// A source on its way to the compiler.
struct Feed<'a> {
    rest: &'a [u8],
    deadline: Option<Instant>,
}

impl Feed<'_> {
    fn is_late(&self) -> bool {
        self.deadline.is_some_and(|deadline| Instant::now() > deadline)
    }
}

/// Once it is late, the source seems to end.
///
/// # Safety
/// `feed` is a [`Feed`] that nothing else is using, and `len` may be written.
unsafe extern "C-unwind" fn read_part(_: *mut ffi::lua_State, feed: *mut c_void, len: *mut usize) -> *const c_char {
    // SAFETY: as the caller promises.
    let (feed, len) = unsafe { (&mut *feed.cast::<Feed<'_>>(), &mut *len) };
    *len = if feed.is_late() { 0 } else { feed.rest.len().min(SOURCE_PART) };
    feed.deadline.get_or_insert_with(|| Instant::now() + COMPILE_TIME_LIMIT);
    let part;
    (part, feed.rest) = feed.rest.split_at(*len);
    part.as_ptr().cast()
}

fn blank_frame() -> ffi::lua_Debug {
    // SAFETY: it is all integers and raw pointers.
    unsafe { mem::zeroed() }
}
