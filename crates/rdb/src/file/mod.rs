//! Reading a file.
//!
//! ```text
//! file     REDIS and 4 digits, or VALKEY and 3 | record* | 0xff | CRC-64 of all that precedes it (8), from version 5
//! record   an opcode and its operands, or: type (1) | key | body
//! ```
//!
//! The [`Scanner`] only finds where records end, which is quick. It hands them out in [`Batch`]es, which can be decoded
//! on any number of threads.

mod batch;
mod scanner;
mod skip;

use std::io;

pub use batch::{Batch, Piece, Record};
pub use scanner::{REPLICATION_FIELDS, Scanner};

/// Why a file cannot be read. Offsets count bytes from its start.
#[derive(Debug, thiserror::Error)]
pub enum FileError {
    #[error("it is not an RDB file")]
    Signature,
    #[error("it has format version {0}, and only those of Redis up to 8.8 and of Valkey up to 9.1 are known")]
    Version(u16),
    #[error("it is cut short or damaged: the record at offset {0} runs past its end")]
    Truncated(u64),
    #[error("it is damaged in the record at offset {0}")]
    Damaged(u64),
    #[error("it is damaged: the checksum at offset {0} is not that of its contents")]
    Checksum(u64),
    #[error("it is damaged, or more than a snapshot: it goes on past its end mark, at offset {0}")]
    Trailing(u64),
    #[error("it holds module data ({name}) at offset {offset}, and modules are not supported")]
    Module { name: String, offset: u64 },
    #[error("it holds functions from a release candidate of Redis 7.0 at offset {0}")]
    EarlyFunctions(u64),
    #[error("the record at offset {0} does not fit in memory")]
    TooLarge(u64),
    #[error(transparent)]
    Io(#[from] io::Error),
}
