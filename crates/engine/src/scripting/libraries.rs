//! The libraries that `FUNCTION LOAD` has been given, and their functions by name.

use std::collections::{BTreeMap, HashMap, HashSet};

use script::{Function, Vm};
use smallvec::SmallVec;

use super::{log, lua_error};
use crate::error::{Error, Outcome};

pub(crate) struct Library {
    pub code: Vec<u8>,
    pub functions: Vec<Function>,
}

/// What becomes of the libraries that are there when others are added.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Policy {
    /// They stay, and a clash of names is an error, which is spelt with or without quotes.
    Keep { quotes: &'static str },
    /// Those of the same names go.
    Replace,
    /// All go.
    Flush,
}

pub(crate) struct Libraries {
    pub(super) vm: Vm,
    by_name: BTreeMap<Vec<u8>, Library>,
    /// By name in lower case.
    functions: HashMap<Vec<u8>, Function>,
    code_bytes: usize,
}

impl Libraries {
    pub(super) fn new(vm: Vm) -> Libraries {
        Libraries { vm, by_name: BTreeMap::new(), functions: HashMap::new(), code_bytes: 0 }
    }

    pub(super) fn set_limit(&mut self, bytes: usize) {
        self.vm.set_memory_limit(bytes.saturating_sub(self.code_bytes));
    }

    pub(super) fn code_memory(&self) -> usize {
        self.code_bytes
    }

    pub(super) fn memory(&self) -> usize {
        self.vm.memory() + self.code_bytes
    }

    pub(super) fn function_count(&self) -> usize {
        self.functions.len()
    }

    pub fn all(&self) -> impl ExactSizeIterator<Item = (&[u8], &Library)> {
        self.by_name.iter().map(|(name, library)| (&name[..], library))
    }

    /// The name may be in any letter case.
    pub fn find(&self, name: &[u8]) -> Option<&Function> {
        self.functions.get(&name.iter().map(u8::to_ascii_lowercase).collect::<SmallVec<[u8; 64]>>()[..])
    }

    /// Adds all of these libraries or none.
    pub fn add(&mut self, codes: &[impl AsRef<[u8]>], policy: Policy) -> Outcome {
        let mut added = BTreeMap::new();
        let loaded = codes.iter().try_for_each(|code| self.load(code.as_ref(), policy, &mut added));
        if let Err(error) = loaded.and_then(|()| self.check_functions(&added, policy)) {
            added.into_values().flat_map(|library| library.functions).for_each(|it| self.vm.release(it.handle));
            return Err(error);
        }
        let going: Vec<_> = if policy == Policy::Flush { &self.by_name } else { &added }.keys().cloned().collect();
        for name in going {
            self.remove(&name);
        }
        for (name, library) in added {
            self.code_bytes += library.code.len();
            self.functions.extend(library.functions.iter().map(|it| (it.name.to_ascii_lowercase(), it.clone())));
            self.by_name.insert(name, library);
        }
        Ok(())
    }

    fn load(&mut self, code: &[u8], policy: Policy, added: &mut BTreeMap<Vec<u8>, Library>) -> Outcome {
        let name = script::library_name(code).map_err(lua_error)?;
        let quotes = match policy {
            Policy::Keep { quotes } if self.by_name.contains_key(&name) => Some(quotes.as_bytes()),
            _ => added.contains_key(&name).then_some(&b"'"[..]),
        };
        if let Some(quotes) = quotes {
            return Err(Error::quoting(&[b"ERR Library ", quotes, &name, quotes, b" already exists"]));
        }
        let loaded = self.vm.load_library(code);
        self.vm.take_load_logs().iter().for_each(|(level, text)| log(*level, text));
        let functions = loaded.map_err(lua_error)?.functions;
        added.insert(name, Library { code: code.into(), functions });
        Ok(())
    }

    /// No two functions may have one name, once the libraries that are to go have gone.
    fn check_functions(&self, added: &BTreeMap<Vec<u8>, Library>, policy: Policy) -> Outcome {
        let lower = |function: &Function| function.name.to_ascii_lowercase();
        let replaced = added.keys().filter_map(|name| self.by_name.get(name));
        let freed: HashSet<_> = replaced.flat_map(|library| &library.functions).map(lower).collect();
        let mut new = HashSet::new();
        for function in added.values().flat_map(|library| &library.functions) {
            let name = lower(function);
            if policy != Policy::Flush && self.functions.contains_key(&name) && !freed.contains(&name)
                || !new.insert(name)
            {
                return Err(Error::quoting(&[b"ERR Function ", &function.name, b" already exists"]));
            }
        }
        Ok(())
    }

    /// Returns whether there was such a library.
    pub fn remove(&mut self, name: &[u8]) -> bool {
        let Some(library) = self.by_name.remove(name) else { return false };
        self.code_bytes -= library.code.len();
        for function in library.functions {
            self.functions.remove(&function.name.to_ascii_lowercase());
            self.vm.release(function.handle);
        }
        true
    }
}
