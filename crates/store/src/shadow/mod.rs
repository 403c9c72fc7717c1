//! The hit rate that some traffic would get in other caches.
//!
//! Keys are sampled by their hashes, so a key is seen either always or never. A share of the keys does about as well in
//! that share of a cache as all of them do in the whole (Waldspurger et al., FAST 2015 and ATC 2017). The sampled
//! [`Access`]es are kept on a [`Tape`] of a fixed size. Only when somebody asks does a [`Replay`] play it to one small
//! shadow cache after another.

mod access;
mod cache;
mod lanes;
mod ranking;
mod reel;
mod replay;
mod tape;
#[cfg(test)]
mod tests;

pub use self::access::{Access, Act, Rate};
pub use self::ranking::{Order, Policy};
pub use self::reel::Totals;
pub use self::replay::{Estimate, Holdings, Question, Replay};
pub use self::tape::{Batch, Tape};
