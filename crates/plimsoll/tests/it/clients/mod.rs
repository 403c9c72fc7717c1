//! Software that was written for Redis, unchanged, against Plimsoll. Each program is installed on first use.

pub mod applications;
mod exporter;
mod redis_crate;
mod tools;
