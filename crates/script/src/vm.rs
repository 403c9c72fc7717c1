//! Compiling scripts, loading libraries and running what they define.

use std::mem;
use std::time::{Duration, Instant};

use resp::{Args, Protocol, Reply};

use crate::api::{self, REPLICATE_ALL};
use crate::fault::{Fault, NO_MEMORY, Outcome};
use crate::lua::{Kind, Lua, Machine, TOP, Table};
use crate::run::{self, Registered};
use crate::{Error, Event, Handle, Level, Library, Options, Script, dialect, header, sandbox};

const LOAD_TIME_LIMIT: Duration = Duration::from_millis(500);
/// The most lines that one library may log while it loads.
const MAX_LOAD_LOGS: usize = 100;
/// Less garbage than this is left to Lua's own gradual collector.
const TOLERATED_GARBAGE: usize = 4 << 20;

/// The slots at the bottom of the main stack. The function to call goes above them, and its result takes its place.
const GLOBALS: i32 = 1;
const LOADING_GLOBALS: i32 = 2;
const ERROR_HANDLER: i32 = 3;
const RESULT: i32 = 4;

/// One Lua state, which runs one script at a time: [`Self::begin`], [`Self::resume`] until it is done, and then
/// [`Self::finish`]. In between, nothing may be compiled, loaded or released.
pub struct Vm {
    machine: Machine,
    /// Whether keys and arguments are passed as parameters, rather than as `KEYS` and `ARGV`.
    is_for_functions: bool,
    has_setfenv: bool,
    name: Vec<u8>,
    is_done: bool,
    load_logs: Vec<(Level, Vec<u8>)>,
}

impl Vm {
    pub fn for_scripts(options: Options) -> Vm {
        Vm::new(options, false)
    }

    pub fn for_functions(options: Options) -> Vm {
        Vm::new(options, true)
    }

    fn new(options: Options, is_for_functions: bool) -> Vm {
        let mut machine = Machine::new();
        let mut lua = machine.lua();
        sandbox::push_globals(&mut lua, options, is_for_functions);
        sandbox::push_loading_globals(&mut lua, options);
        lua.push_native(note_position);
        lua.collect();
        let has_setfenv = options.deprecated_api;
        Vm { machine, is_for_functions, has_setfenv, name: Vec::new(), is_done: true, load_logs: Vec::new() }
    }

    pub fn compile(&mut self, body: &[u8]) -> Result<Script, Error> {
        let flags = header::shebang_flags(body)?;
        let mut lua = self.machine.lua();
        push_compiled(&mut lua, body, b"@user_script", "ERR Error compiling script (new function): ")?;
        Ok(Script { handle: lua.retain(), flags })
    }

    /// Runs a library's code, to learn which functions it registers.
    pub fn load_library(&mut self, code: &[u8]) -> Result<Library, Error> {
        let name = header::library_name(code)?;
        let mut lua = self.machine.lua();
        push_compiled(&mut lua, code, b"@user_function", "ERR Error compiling function: ")?;
        sandbox::expose(&mut lua, LOADING_GLOBALS);
        lua.context.run.registered.replace(Some(Registered::default()));
        self.run_library();

        let mut lua = self.machine.lua();
        sandbox::expose(&mut lua, GLOBALS);
        let functions = lua.context.run.registered.take().unwrap_or_default().functions;
        let failure = lua.context.run.failure.take();
        if failure.is_some() {
            functions.iter().for_each(|function| lua.release(function.handle));
        }
        tidy(&mut lua, true);
        match failure {
            Some(error) => Err(Error::quoting("ERR Error registering functions: ", &error.0, "")),
            None if functions.is_empty() => Err(Error::new("ERR No functions registered")),
            None => Ok(Library { name, functions }),
        }
    }

    fn run_library(&mut self) {
        let started = Instant::now();
        self.load_logs.clear();
        loop {
            match self.machine.resume(|lua| _ = call_function(lua)) {
                Event::Done => return,
                Event::Log(level, line) if self.load_logs.len() < MAX_LOAD_LOGS => self.load_logs.push((level, line)),
                _ => {}
            }
            if started.elapsed() > LOAD_TIME_LIMIT {
                self.kill(Error::new("ERR FUNCTION LOAD timeout"));
            }
        }
    }

    /// What the last library to be loaded logged meanwhile.
    pub fn take_load_logs(&mut self) -> Vec<(Level, Vec<u8>)> {
        mem::take(&mut self.load_logs)
    }

    /// Each handle is released at most once, and not used afterwards.
    pub fn release(&mut self, handle: Handle) {
        self.machine.lua().release(handle);
    }

    /// The bytes that Lua holds.
    pub fn memory(&self) -> usize {
        self.machine.context().used()
    }

    /// Bounds [`Self::memory`], together with any one command, answer or result.
    pub fn set_memory_limit(&mut self, bytes: usize) {
        self.machine.context().limit.set(bytes);
    }

    /// `words` are so many keys and then the arguments. `name` is for error texts.
    pub fn begin(&mut self, handle: Handle, name: &[u8], words: Args<'_>, keys: usize) {
        self.name.clear();
        self.name.extend_from_slice(name);
        self.is_done = false;
        let mut lua = self.machine.lua();
        let run = &lua.context.run;
        run.protocol.set(Protocol::Resp2);
        run.replication.set(REPLICATE_ALL);
        run.is_command_error.set(false);
        lua.push_retained(handle);
        if self.has_setfenv && !self.is_for_functions {
            lua.reset_environment();
        }
        let globals = (!self.is_for_functions).then(|| lua.table(GLOBALS)).flatten();
        let passed = pass_list(&mut lua, globals, "KEYS", words.iter().take(keys))
            .and_then(|()| pass_list(&mut lua, globals, "ARGV", words.skip(keys).iter()));
        if passed.is_err() {
            run.kill(Error::no_memory());
        }
    }

    #[inline]
    pub fn resume(&mut self) -> Event {
        if self.is_done {
            return Event::Done;
        }
        let event = self.machine.resume(run_script);
        self.is_done = matches!(event, Event::Done);
        event
    }

    /// After [`Event::Call`] or [`Event::Permits`]: the command, and an empty reply to answer in.
    #[inline]
    pub fn call(&mut self) -> (Args<'_>, &mut Reply) {
        let exchange = self.machine.lend(|context| &context.run.exchange);
        (exchange.command.args(), &mut exchange.answer)
    }

    /// Where the script wants its writes to go: 1 for the append-only file, plus 2 for replicas.
    pub fn replication(&self) -> u8 {
        self.machine.context().run.replication.get()
    }

    /// Makes the next [`Self::resume`] end the script with this error, whatever the script does.
    pub fn kill(&mut self, error: Error) {
        self.machine.context().run.kill(error);
    }

    /// Writes the script's value, or else writes nothing and returns its error.
    pub fn finish(&mut self, reply: &mut Reply) -> Result<(), Error> {
        let outcome = match self.take_failure() {
            Some(error) => Err(error),
            None => self.write_result(reply),
        };
        tidy(&mut self.machine.lua(), outcome.is_err());
        outcome
    }

    /// Whether the error that [`Self::finish`] returned is one that a command was answered with.
    pub fn error_came_from_command(&self) -> bool {
        self.machine.context().run.is_command_error.get()
    }

    #[inline]
    fn take_failure(&mut self) -> Option<Error> {
        let run = &self.machine.context().run;
        let Error(mut text) = run.failure.take()?;
        text.extend([b" script: ", &self.name[..]].concat());
        if let Some(position) = run.position.take() {
            text.extend([b", on ", &position.source[..], format!(":{}", position.line).as_bytes()].concat());
        }
        text.push(b'.');
        Some(Error(text))
    }

    fn write_result(&mut self, reply: &mut Reply) -> Result<(), Error> {
        let mut lua = self.machine.lua();
        let Some(table) = lua.table(RESULT) else {
            api::write_scalar(&lua, lua.kind(RESULT), reply);
            return Ok(());
        };
        // The table was written in the protocol of the script before, which is nearly always right.
        let mut result = lua.context.run.result.borrow_mut();
        if result.is_empty() {
            return Err(error_in(&mut lua, table));
        }
        if result.protocol != reply.protocol {
            run::empty(&mut result);
            result.protocol = reply.protocol;
            drop(result);
            while self.machine.resume(render_table) != Event::Done {}
            return self.take_failure().map_or_else(|| self.write_result(reply), Err);
        }
        match result.contiguous() {
            Some(frames) => reply.encoded(frames),
            None => reply.append(mem::replace(&mut result, reply.draft())),
        }
        Ok(())
    }
}

fn push_compiled(lua: &mut Lua<'_>, text: &[u8], name: &[u8], complaint: &str) -> Result<(), Error> {
    lua.afford(text.len()).map_err(|_| Error::quoting(complaint, NO_MEMORY.as_bytes(), ""))?;
    let source = dialect::respell(header::split(text).1);
    let mut is_compiled = lua.compile(&source, name);
    // LuaJIT does not collect garbage when it is refused memory.
    if !is_compiled && lua.bytes(TOP) == NO_MEMORY.as_bytes() {
        lua.pop(1);
        lua.collect();
        is_compiled = lua.compile(&source, name);
    }
    if is_compiled {
        return Ok(());
    }
    let error = Error::quoting(complaint, lua.bytes(TOP), "");
    tidy(lua, true);
    Err(error)
}

/// Makes a list a global, or leaves it on the stack.
#[inline]
fn pass_list<'a>(
    lua: &mut Lua<'_>,
    globals: Option<Table>,
    name: &str,
    words: impl ExactSizeIterator<Item = &'a [u8]>,
) -> Outcome {
    let list = lua.push_table(words.len(), 0)?;
    for (index, word) in words.enumerate() {
        lua.push_bytes(word)?;
        lua.set_element(list, index + 1);
    }
    if let Some(globals) = globals {
        lua.set_field(globals, name);
    }
    Ok(())
}

/// Sees an error that nothing will catch, while the functions that led to it are still there.
fn note_position(lua: &mut Lua<'_>) -> Outcome<i32> {
    lua.context.run.note_position(lua);
    Ok(1)
}

fn run_script(lua: &mut Lua<'_>) {
    if call_function(lua) {
        render_table(lua);
    }
}

/// False means that the run's failure has been set.
#[inline]
fn call_function(lua: &mut Lua<'_>) -> bool {
    match lua.context.check_alive().and_then(|()| lua.call(lua.top() - RESULT, Some(1), Some(ERROR_HANDLER))) {
        Ok(()) => return true,
        Err(Fault::Stopped) => {}
        Err(_) => _ = lua.context.run.failure.replace(Some(raised_error(lua))),
    }
    false
}

/// A table may hold itself, or another many times over. So it is written as part of the run, which can be killed, and
/// to a reply that can be thrown away. That stays empty for anything else, and for a table that stands for an error.
fn render_table(lua: &mut Lua<'_>) {
    let Some(table) = lua.table(RESULT) else { return };
    let run = &lua.context.run;
    if api::write_unless_error(lua, table, &mut run.result.borrow_mut()).is_err() {
        run.kill(Error::no_memory());
    }
}

fn raised_error(lua: &mut Lua<'_>) -> Error {
    match (lua.table(RESULT), lua.kind(RESULT)) {
        (Some(table), _) => error_in(lua, table),
        (_, Kind::String) => Error::quoting("ERR ", api::until_nul(lua.bytes(RESULT)), ""),
        _ => {
            let mut text = b"ERR ".to_vec();
            sandbox::describe(lua, RESULT, &mut text);
            Error(text)
        }
    }
}

fn error_in(lua: &mut Lua<'_>, table: Table) -> Error {
    lua.push_field(table, api::FROM_COMMAND);
    lua.context.run.is_command_error.set(lua.is_true(TOP));
    match lua.push_field(table, "err") {
        Kind::String | Kind::Number => Error(api::until_nul(lua.bytes(TOP)).to_vec()),
        _ => Error::new("ERR unknown error"),
    }
}

/// Leaves nothing of a run behind, and gives back its memory if it took much.
#[inline]
fn tidy(lua: &mut Lua<'_>, has_failed: bool) {
    let (context, run) = (lua.context, &lua.context.run);
    lua.pop_to(RESULT - 1);
    run::empty(&mut run.result.borrow_mut());
    run.position.take();
    if has_failed {
        run.exchange.borrow_mut().clear();
    }
    run.revive();
    if run.has_tuned_collector.take() {
        lua.reset_collector();
    }
    let used = context.used();
    if used > 2 * run.resting_memory.get() + TOLERATED_GARBAGE || has_failed && used > context.limit.get() / 2 {
        forget_words(lua);
        lua.collect();
        run.resting_memory.set(context.used());
    }
    context.relax_pace();
}

fn forget_words(lua: &mut Lua<'_>) {
    let globals = lua.table(GLOBALS).expect("the globals stay in their slot");
    for name in ["KEYS", "ARGV"] {
        lua.push_nil();
        lua.set_field(globals, name);
    }
}
