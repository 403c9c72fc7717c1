//! The keyspace's memory: spans straight from the kernel, large strings, and the pages that collections are made of.
//!
//! All of the `unsafe` code that data passes through is here.

mod arena;
mod blob;
mod blob_draft;
mod bytes;
mod extent;
mod fetch;
mod memcheck;
mod page;
mod pool;
#[cfg(test)]
mod tests;

pub use arena::Arena;
pub use blob::{Arrival, Blob, MAX_COPIED_AT_ONCE, MAX_UNSHARED, Successor, Text};
pub use blob_draft::{Account, BlobDraft};
pub use bytes::equal;
pub use fetch::{Address, CACHE_LINE, prefetch};
pub use page::{FrozenPage, Page, PageMut};
pub use pool::{Pool, Span};
