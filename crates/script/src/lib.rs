//! The Lua sandbox and its libraries.
//!
//! A script runs on a stack of its own. Whenever it needs the server, or has run for a while, it is suspended and
//! [`Vm::resume`] returns an [`Event`]. So this crate never calls the server, and knows nothing of its commands.

mod api;
mod dialect;
mod fault;
mod header;
mod libraries;
mod lua;
mod number;
mod run;
mod sandbox;
mod vm;

pub use header::{Flags, library_name, shebang_flags};
pub use vm::Vm;

/// The whole text of an error reply, starting with its code.
#[derive(Clone, PartialEq, Eq)]
pub struct Error(pub Vec<u8>);

impl Error {
    fn new(text: &str) -> Error {
        Error(text.into())
    }

    fn no_memory() -> Error {
        Error::quoting("ERR ", fault::NO_MEMORY.as_bytes(), "")
    }

    fn quoting(before: &str, quoted: &[u8], after: &str) -> Error {
        Error([before.as_bytes(), quoted, after.as_bytes()].concat())
    }
}

impl std::fmt::Debug for Error {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(formatter, "{}", self.0.escape_ascii())
    }
}

/// A compiled script or function, which stays in the [`Vm`] that made it until it is released.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Handle(i32);

#[derive(Clone, Copy, Debug)]
pub struct Script {
    pub handle: Handle,
    /// `None` if the script has no shebang.
    pub flags: Option<Flags>,
}

#[derive(Clone, Debug)]
pub struct Function {
    pub name: Vec<u8>,
    pub description: Option<Vec<u8>>,
    pub flags: Flags,
    pub handle: Handle,
}

#[derive(Clone, Debug)]
pub struct Library {
    pub name: Vec<u8>,
    pub functions: Vec<Function>,
}

#[derive(Clone, Copy, Debug)]
pub struct Options {
    pub redis_version: &'static str,
    /// Whether scripts have `getfenv` and `setfenv`.
    pub deprecated_api: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Level {
    Debug,
    Verbose,
    Notice,
    Warning,
}

/// Why a script was suspended.
#[derive(Debug, PartialEq, Eq)]
pub enum Event {
    /// It wants the command in [`Vm::call`] to be run.
    Call,
    /// It asks whether its user may run the command in [`Vm::call`]. The answer is 1, 0 or an error to raise.
    Permits,
    Log(Level, Vec<u8>),
    /// It has been running for some tens of microseconds.
    Tick,
    /// It has ended, and awaits [`Vm::finish`].
    Done,
}

pub fn sha1_hex(bytes: &[u8]) -> [u8; 40] {
    let digest = sha1_smol::Sha1::from(bytes).digest().bytes();
    std::array::from_fn(|at| b"0123456789abcdef"[usize::from(digest[at / 2] >> (4 - at % 2 * 4) & 15)])
}
