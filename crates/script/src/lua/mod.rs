//! LuaJIT behind safe types. All of this crate's `unsafe` is here.
//!
//! A Lua error is a jump that would skip Rust's destructors, so none may happen while a Rust function is at work. Such
//! a function uses only calls that cannot raise one, the allocator refuses nothing meanwhile, and it checks the memory
//! limit itself. Its [`Fault`](crate::fault::Fault) is raised after it has returned.

#![allow(unsafe_code)]

mod arguments;
mod calls;
mod context;
mod machine;
mod native;
mod stack;

pub(crate) use calls::Position;
pub(crate) use context::Context;
pub(crate) use machine::Machine;
pub(crate) use native::{Cells, ORIGINAL};
pub(crate) use stack::{Kind, Lua, TOP, Table};
