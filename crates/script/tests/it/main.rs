//! Scripts against a made-up server. Expected replies are those of Redis 8.8, unless a test says otherwise.

mod api;
mod functions;
mod host;
mod json;
mod limits;
mod packing;
mod sandbox;
