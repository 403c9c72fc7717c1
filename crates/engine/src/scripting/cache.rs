//! Compiled scripts, by the SHA-1 of their source.

use hashlink::LinkedHashMap;
use script::{Script, Vm};

use super::lua_error;
use crate::error::Outcome;

/// As in Redis, so that a program that builds a new script for each call does not fill the cache.
const MAX_EVALUATED: usize = 500;
/// The scripts may take this fraction of the interpreter's limit, and no more than so many bytes.
const SHARE: usize = 4;
const MAX_BYTES: usize = 64 << 20;
/// About what a script takes beyond the length of its source.
const OVERHEAD: usize = 256;

/// In lower-case hexadecimal.
pub(crate) type Sha = [u8; 40];

/// Scripts that were only evaluated are dropped before any that was loaded.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Origin {
    Evaluated,
    Loaded,
}

struct Cached {
    script: Script,
    bytes: usize,
}

pub(crate) struct Cache {
    pub(super) vm: Vm,
    /// For each origin, the least recently used first.
    scripts: [LinkedHashMap<Sha, Cached>; 2],
    bytes: usize,
    limit: usize,
}

impl Cache {
    pub(super) fn new(vm: Vm) -> Cache {
        Cache { vm, scripts: Default::default(), bytes: 0, limit: 0 }
    }

    pub(super) fn set_limit(&mut self, bytes: usize) {
        self.vm.set_memory_limit(bytes);
        self.limit = (bytes / SHARE).min(MAX_BYTES);
    }

    pub(super) fn len(&self) -> usize {
        self.scripts.iter().map(LinkedHashMap::len).sum()
    }

    pub(super) fn index_memory(&self) -> usize {
        self.len() * size_of::<(Sha, Cached, [usize; 3])>()
    }

    pub(super) fn memory(&self) -> usize {
        self.vm.memory() + self.index_memory()
    }

    pub fn contains(&self, sha: &Sha) -> bool {
        self.scripts.iter().any(|scripts| scripts.contains_key(sha))
    }

    /// Counts as a use.
    pub fn find(&mut self, sha: &Sha) -> Option<Script> {
        self.scripts.iter_mut().rev().find_map(|scripts| scripts.to_back(sha).map(|cached| cached.script))
    }

    /// Compiles a script unless it is here, and returns how many others were dropped for it.
    pub fn add(&mut self, sha: &Sha, source: &[u8], origin: Origin) -> Outcome<usize> {
        if origin == Origin::Loaded
            && let Some(cached) = self.scripts[Origin::Evaluated as usize].remove(sha)
        {
            self.scripts[Origin::Loaded as usize].insert(*sha, cached);
        }
        if self.find(sha).is_some() {
            return Ok(0);
        }
        let (script, bytes, before) =
            (self.vm.compile(source).map_err(lua_error)?, source.len() + OVERHEAD, self.len());
        self.bytes += bytes;
        while self.bytes > self.limit
            || origin == Origin::Evaluated && self.scripts[Origin::Evaluated as usize].len() >= MAX_EVALUATED
        {
            let Some((_, oldest)) = self.scripts.iter_mut().find_map(LinkedHashMap::pop_front) else { break };
            self.vm.release(oldest.script.handle);
            self.bytes -= oldest.bytes;
        }
        let dropped = before - self.len();
        self.scripts[origin as usize].insert(*sha, Cached { script, bytes });
        Ok(dropped)
    }
}
