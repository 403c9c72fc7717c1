//! Redis's serialisation format, as `DUMP` writes it and `RESTORE` reads it.
//!
//! A value is a sequence of [`Item`]s, whatever its encoding. Both directions go an item at a time, and no call does
//! more than a few tens of kilobytes of work, so a job can stop after any of them.
//!
//! - [`Encoder`] is told a [`Shape`], is fed the items, and appends to a buffer that may be drained between calls.
//! - [`Verifier`] checks a payload's version and checksum.
//! - [`Decoder`] then tells its [`Kind`] and yields its items. Neither borrows the payload between calls.
//! - [`dump_string`] writes a string at once.
//! - [`Scanner`] reads a whole file, as [`Batch`]es of keys.
//!
//! ```
//! use plimsoll_rdb::{Decoder, Encoder, Item, Kind, Shape, Verifier};
//!
//! let mut payload = Vec::new();
//! let mut encoder = Encoder::new(Shape::List { len: 1 }, &mut payload);
//! while !encoder.push(Item::Element(b"job"), &mut payload) {}
//! encoder.finish(&mut payload);
//!
//! let mut verifier = Verifier::default();
//! while !verifier.step(&payload)? {}
//! let mut decoder = Decoder::new(&payload, 1024)?;
//! assert_eq!(decoder.kind(), Kind::List);
//! assert_eq!(decoder.next(&payload)?, Some(Item::Element(&b"job"[..])));
//! assert_eq!(decoder.next(&payload)?, None);
//! # Ok::<(), plimsoll_rdb::PayloadError>(())
//! ```
//!
//! The layers, from the bottom: `lzf` compresses; `encoding` holds the lengths and strings that everything else is
//! made of; `listpack` and `decode::packed` are the containers that lie inside strings; `decode` and `encode` know
//! the body of each type in `types`; `payload` wraps one value in a footer.

#![forbid(unsafe_code)]

mod decode;
mod encode;
mod encoding;
mod error;
mod file;
mod item;
mod libraries;
mod listpack;
mod lzf;
mod opcodes;
mod payload;
mod types;
mod writer;

pub use decode::Decoder;
pub use encode::{Encoder, Shape, StreamFormat};
pub use error::PayloadError;
pub use file::{Batch, FileError, Piece, REPLICATION_FIELDS, Record, Scanner};
pub use item::{Item, Kind, StreamId, StreamMeta};
pub use libraries::{dump_libraries, restore_libraries};
pub use payload::{Verifier, WRITTEN_VERSION, dump_string, is_portable};
pub use writer::*;

/// About the most bytes that one call copies, compresses or decompresses.
const STEP_BYTES: usize = 32 * 1024;

/// Property tests draw the same cases on every run.
#[cfg(test)]
fn seeded() -> proptest::test_runner::Config {
    use proptest::test_runner::{Config, RngSeed};
    Config { cases: 2000, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() }
}
