//! Making sense of keys and traffic in bounded memory. It knows nothing of where they come from, so it serves the
//! server, a report on a real Redis and one on a file alike.

#![forbid(unsafe_code)]

pub mod census;
pub mod doctor;
mod leaders;
mod patterns;
mod reservoir;
pub mod text;

pub use leaders::Leaders;
pub use patterns::{ByPattern, Learner, MAX_NAME, Patterns};
pub use reservoir::Reservoir;
