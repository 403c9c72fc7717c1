//! What a running script, its natives and the server share.

use std::cell::{Cell, RefCell};
use std::collections::HashSet;

use resp::{OwnedArgs, Protocol, Reply};

use crate::lua::{Lua, Position};
use crate::{Error, Function};

/// A buffer that has grown past this is not kept for the next script.
const KEPT_BUFFER: usize = 64 * 1024;

/// A command on its way out, and the answer on its way in.
#[derive(Default)]
pub(crate) struct Exchange {
    pub command: OwnedArgs,
    pub answer: Reply,
}

/// What the library being loaded has registered.
#[derive(Default)]
pub(crate) struct Registered {
    pub functions: Vec<Function>,
    /// In lower case, since that is how functions are looked up.
    pub names: HashSet<Vec<u8>>,
    pub bytes: usize,
}

#[derive(Default)]
pub(crate) struct Run {
    pub exchange: RefCell<Exchange>,
    /// A table that the script returned, as a reply.
    pub result: RefCell<Reply>,
    /// As `redis.setresp` chose.
    pub protocol: Cell<Protocol>,
    /// As `redis.set_repl` chose.
    pub replication: Cell<u8>,
    /// `Some` while a library is being loaded.
    pub registered: RefCell<Option<Registered>>,
    pub has_tuned_collector: Cell<bool>,
    /// What Lua held after the last full collection between two scripts.
    pub resting_memory: Cell<usize>,
    /// The state of `math.random`, which goes on from one script to the next.
    pub random: Cell<u64>,
    /// The address and length of the long list that `table.insert` last added to. It may have changed or gone.
    pub last_appended: Cell<(usize, usize)>,
    /// Why the script failed, and where.
    pub failure: RefCell<Option<Error>>,
    pub position: RefCell<Option<Position>>,
    /// Whether the failure is a command's error, passed on.
    pub is_command_error: Cell<bool>,
    killed: Cell<bool>,
    scratch: Cell<Vec<u8>>,
}

impl Run {
    pub fn kill(&self, error: Error) {
        if !self.killed.replace(true) {
            self.failure.replace(Some(error));
            self.is_command_error.set(false);
        }
    }

    #[inline]
    pub fn is_killed(&self) -> bool {
        self.killed.get()
    }

    /// Readies for the next script.
    #[inline]
    pub fn revive(&self) {
        self.killed.set(false);
    }

    /// Keeps the first position that it is shown.
    pub fn note_position(&self, lua: &Lua<'_>) {
        let mut position = self.position.borrow_mut();
        *position = position.take().or_else(|| lua.nearest_position());
    }

    /// Lends an empty buffer.
    #[inline]
    pub fn with_scratch<T>(&self, work: impl FnOnce(&mut Vec<u8>) -> T) -> T {
        let mut buffer = self.scratch.take();
        let result = work(&mut buffer);
        if buffer.capacity() <= KEPT_BUFFER {
            buffer.clear();
            self.scratch.set(buffer);
        }
        result
    }
}

impl Exchange {
    #[inline]
    pub fn clear(&mut self) {
        self.command.clear();
        if self.command.memory() > KEPT_BUFFER {
            self.command = OwnedArgs::default();
        }
        empty(&mut self.answer);
    }
}

/// Forgets what a reply holds, and keeps its buffer if that is small.
#[inline]
pub(crate) fn empty(reply: &mut Reply) {
    match reply.contiguous() {
        Some(bytes) if !reply.overflowed() && reply.memory() <= KEPT_BUFFER => reply.consume(bytes.len()),
        _ => reply.clear(),
    }
}
