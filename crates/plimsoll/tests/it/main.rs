//! Tests that talk to a running server. They share one binary, so that they are linked once and run in parallel.

mod differential;
mod support;
