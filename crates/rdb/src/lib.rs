//! Redis's serialisation format, as `DUMP` writes it and `RESTORE` reads it.
//!
//! The layers, from the bottom: `lzf` compresses; `encoding` holds the lengths and strings that everything else is
//! made of; `value` has a type byte and a body for each kind of value; `payload` wraps one value in a footer.

#![forbid(unsafe_code)]

mod encoding;
mod error;
mod lzf;
mod payload;
mod value;

pub use error::PayloadError;
pub use payload::{dump_string, restore};
pub use value::Value;

/// Property tests draw the same cases on every run.
#[cfg(test)]
fn seeded() -> proptest::test_runner::Config {
    use proptest::test_runner::{Config, RngSeed};
    Config { cases: 2000, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() }
}
