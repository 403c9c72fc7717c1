//! Redis's wire protocol and text syntax: bytes to commands, replies to bytes, numbers, globs and quoting.

#![forbid(unsafe_code)]

mod args;
mod double;
mod glob;
mod grisu;
mod long_double;
mod number;
mod reply;
mod request;
mod words;

pub use args::{Arena, Args, LARGE_ARG, LargeArgs, OwnedArgs, Request};
pub use double::{DoubleText, parse_f64, parse_f64_bound};
pub use glob::{GlobMatch, glob_matches, glob_step};
pub use long_double::LongDouble;
pub use number::parse_i64;
pub use reply::{Later, PART, Protocol, Reply, SharedBytes};
pub use request::{Frame, Limits, Progress, ProtocolError, parse};
pub use words::{quote, split_words};
