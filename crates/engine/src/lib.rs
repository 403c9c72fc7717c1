//! Runs Redis's commands on a sharded keyspace. It knows connections as buffers, and nothing of sockets.
//!
//! One [`Engine`] is shared by all workers. Each worker has an [`Executor`], to which it gives the [`Connection`]s
//! that have input.

#![forbid(unsafe_code)]

mod acl;
mod appending;
mod blocking;
mod client;
mod clock;
mod command;
mod commands;
mod context;
mod diagnostics;
mod engine;
mod errand;
mod error;
mod events;
mod executor;
mod journal;
mod keyspace;
mod loading;
mod locks;
mod memory;
mod monitor;
mod post;
mod pubsub;
mod replay;
mod replication;
mod rules;
mod saving;
mod scripting;
mod snapshot;
mod stats;
#[cfg(test)]
mod testing;
mod tracking;
mod whatif;
mod wire;

pub use client::{Connection, Peer, Pulled, Status};
pub use engine::{Engine, Host, Machine};
pub use executor::Executor;
pub use loading::LoadError;
pub use memory::Admission;
pub use saving::Signal;
pub use wire::Wire;

pub use store::UnixMillis;

/// The version of Redis whose commands clients may count on.
pub const REDIS_VERSION: &str = "8.8.0";
pub const PLIMSOLL_VERSION: &str = env!("CARGO_PKG_VERSION");
