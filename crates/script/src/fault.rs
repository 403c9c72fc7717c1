//! Why a function that Lua called has failed.

pub(crate) type Outcome<T = ()> = Result<T, Fault>;

/// As Lua itself says it.
pub(crate) const NO_MEMORY: &str = "not enough memory";

/// It becomes a Lua error once every Rust frame has returned.
#[derive(Debug)]
pub(crate) enum Fault {
    /// The script has been killed. Nothing can catch this.
    Stopped,
    /// The error is the value on top of the stack.
    Thrown,
    /// A string, just as it is.
    Bare(&'static str),
    /// A string, after the caller's position.
    Message(Vec<u8>),
    /// A complaint about the argument with this number.
    Argument(i32, String),
    /// A table whose `err` is this, after `ERR`.
    Reply(&'static str),
}

impl Fault {
    pub const MEMORY: Fault = Fault::Bare(NO_MEMORY);

    pub fn message(text: impl Into<Vec<u8>>) -> Fault {
        Fault::Message(text.into())
    }

    pub fn argument(number: i32, text: impl Into<String>) -> Fault {
        Fault::Argument(number, text.into())
    }
}
