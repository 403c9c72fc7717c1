//! One shard of the keyspace: its tables, its heap, its expiry index and what they cost.
//!
//! Nothing here knows of the protocol or of locks, and nothing reads a clock: the time is passed in.

mod adaptive;
mod bucket;
mod compression;
mod entries;
mod entry;
mod heap;
mod key;

mod recency;
mod segment;
pub mod shadow;
mod shard;
mod table;
mod time;
mod value;

pub use adaptive::{Forecast, History, STRIDE, STRIDES_PER_TURNOVER, Tally, WATCHFUL_SHARDS};
pub use compression::{Compressed, Compressor, Inflater};
pub use entry::{Lease, Lifetime};
pub use key::{Db, Hash, Hasher, Key, MAX_SHARDS, Position};
pub use recency::{Recency, Stamp, TickLog};
pub use shard::{Census, Guess, Measure, Pass, Place, Relocation, Sample, Shard, Sink, Usage, Walk};
pub use time::UnixMillis;
pub use value::{Entry, Record, Value};
