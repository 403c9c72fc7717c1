//! Hashes, sets, sorted sets, lists, streams and arrays. Nothing here knows of keys, connections or the clock.
//!
//! A small collection is *packed* into bytes that lie in its key's entry. A large one is *paged*: it is made of trees
//! of shared pages. Callers see neither form. They read through a [`View`], write through a [`Draft`], and keep a
//! version for later as an [`Owned`]. Each type's methods are on those, in that type's file.

#![forbid(unsafe_code)]

mod array;
mod bisect;
mod draft;
mod hash;
mod hashed;
mod kinds;
mod list;
mod operand;
mod packed;
mod set;
mod sorted;
mod stream;
#[cfg(test)]
mod testing;
mod tree;
mod view;

pub use array::{Array, Relay};
pub use draft::{Draft, Edit, Subject};
pub use hash::Hash;
pub use kinds::{Collection, Contents, Kind, Paged, Target, Type, Variant};
pub use list::List;
pub use operand::{Candidate, Operand};
pub use set::{Member, Set};
pub use sorted::{Sorted, key_of as key_of_score};
pub use stream::*;
pub use tree::{Cell, End, Probe, Spot};
pub use view::{Owned, View};
