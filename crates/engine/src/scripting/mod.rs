//! Scripts and functions.
//!
//! There is one interpreter for scripts and one for functions, as in Redis, and only the keeper of the token uses them.
//! A script that outlasts its slice takes every shard and is suspended, so its worker can still read `SCRIPT KILL`.
//! Other commands wait meanwhile, so that neither expiry nor a change of users or settings can show in it.

mod cache;
mod libraries;
mod run;
mod watchdog;

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};

use config::Settings;
use parking_lot::Mutex;
use script::{Level, Options, Vm};

pub(crate) use self::cache::{Cache, Origin, Sha};
pub(crate) use self::libraries::{Libraries, Policy};
pub(crate) use self::run::Program;
use self::watchdog::Watchdog;
use crate::REDIS_VERSION;
use crate::context::Context;
use crate::error::{Error, Outcome};
use crate::keyspace::Keyspace;
use crate::locks::Apart;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Kind {
    Script,
    Function,
}

pub(crate) fn lua_error(script::Error(text): script::Error) -> Error {
    Error::Quoting(text.into())
}

/// The text is escaped, so that a script cannot forge a line of the log.
fn log(level: Level, text: &[u8]) {
    let text = text.escape_ascii();
    match level {
        Level::Debug => tracing::trace!("{text}"),
        Level::Verbose => tracing::debug!("{text}"),
        Level::Notice => tracing::info!("{text}"),
        Level::Warning => tracing::warn!("{text}"),
    }
}

/// Each is made on first use, and a flush drops it whole.
#[derive(Default)]
pub(crate) struct Interpreters {
    pub cache: Option<Cache>,
    pub libraries: Option<Libraries>,
}

fn options(settings: &Settings) -> Options {
    Options { redis_version: REDIS_VERSION, deprecated_api: settings.lua_enable_deprecated_api }
}

/// What one interpreter may hold. A library that hoards memory for good must leave some for scripts.
fn room_beside(other: usize, keys: &Keyspace) -> usize {
    let limit = keys.engine.script_limit();
    limit.saturating_sub(other).max(limit / 4)
}

impl Interpreters {
    pub fn cache(&mut self, cx: &Context<'_>) -> &mut Cache {
        let room = room_beside(self.libraries.as_ref().map_or(0, Libraries::memory), cx.keys);
        let cache = self.cache.get_or_insert_with(|| Cache::new(Vm::for_scripts(options(&cx.keys.settings))));
        cache.set_limit(room);
        cache
    }

    pub fn libraries(&mut self, cx: &Context<'_>) -> &mut Libraries {
        self.libraries_for(cx.keys)
    }

    fn libraries_for(&mut self, keys: &Keyspace) -> &mut Libraries {
        let room = room_beside(self.cache.as_ref().map_or(0, Cache::memory), keys);
        let new = || Libraries::new(Vm::for_functions(options(&keys.settings)));
        let libraries = self.libraries.get_or_insert_with(new);
        libraries.set_limit(room);
        libraries
    }

    fn vm(&mut self, kind: Kind) -> &mut Vm {
        let vm = match kind {
            Kind::Script => self.cache.as_mut().map(|cache| &mut cache.vm),
            Kind::Function => self.libraries.as_mut().map(|libraries| &mut libraries.vm),
        };
        vm.expect("the program was found in it")
    }
}

/// What `INFO` says of the interpreters, which it cannot wait for. Sizes are in bytes.
#[derive(Default)]
pub(crate) struct Figures {
    script_vm: AtomicUsize,
    script_index: AtomicUsize,
    pub scripts: AtomicUsize,
    pub evicted_scripts: AtomicUsize,
    function_vm: AtomicUsize,
    function_code: AtomicUsize,
    pub functions: AtomicUsize,
    pub libraries: AtomicUsize,
}

impl Figures {
    /// The scripts' interpreter and index, and the functions' interpreter and source.
    pub fn sizes(&self) -> [usize; 4] {
        [&self.script_vm, &self.script_index, &self.function_vm, &self.function_code].map(|bytes| bytes.load(Relaxed))
    }

    fn take_from(&self, Interpreters { cache, libraries }: &Interpreters) {
        let (cache, libraries) = (cache.as_ref(), libraries.as_ref());
        self.script_vm.store(cache.map_or(0, |cache| cache.vm.memory()), Relaxed);
        self.script_index.store(cache.map_or(0, Cache::index_memory), Relaxed);
        self.scripts.store(cache.map_or(0, Cache::len), Relaxed);
        self.function_vm.store(libraries.map_or(0, |libraries| libraries.vm.memory()), Relaxed);
        self.function_code.store(libraries.map_or(0, Libraries::code_memory), Relaxed);
        self.functions.store(libraries.map_or(0, Libraries::function_count), Relaxed);
        self.libraries.store(libraries.map_or(0, |libraries| libraries.all().len()), Relaxed);
    }
}

/// What all workers share.
#[derive(Default)]
pub(crate) struct Scripts {
    /// The token guards them, so this lock is never waited for.
    interpreters: Apart<Mutex<Interpreters>>,
    /// Whether no room could be made before the token was last taken for a script.
    memory_is_full: AtomicBool,
    pub watchdog: Apart<Watchdog>,
    pub figures: Figures,
}

impl Scripts {
    pub fn set_memory_is_full(&self, is_full: bool) {
        self.memory_is_full.store(is_full, Relaxed);
    }

    /// For the keeper of the token.
    pub fn library_sources(&self) -> Vec<Vec<u8>> {
        let interpreters = self.interpreters.0.lock();
        interpreters.libraries.iter().flat_map(Libraries::all).map(|(_, library)| library.code.clone()).collect()
    }

    /// For a load, during which no command uses the interpreters.
    pub fn add_libraries(&self, sources: &[Vec<u8>], keys: &Keyspace) -> Outcome {
        let mut interpreters = self.interpreters.0.lock();
        let added = interpreters.libraries_for(keys).add(sources, Policy::Keep { quotes: "'" });
        self.figures.take_from(&interpreters);
        added
    }

    pub fn memory_is_full(&self) -> bool {
        self.memory_is_full.load(Relaxed)
    }
}

impl Context<'_> {
    /// For a command whose scope is `Script`.
    #[inline]
    pub fn with_interpreters<T>(&mut self, work: impl FnOnce(&mut Interpreters, &mut Context<'_>) -> T) -> T {
        let scripts = &self.engine.scripts;
        let mut interpreters = scripts.interpreters.0.lock();
        let result = work(&mut interpreters, self);
        scripts.figures.take_from(&interpreters);
        result
    }
}
