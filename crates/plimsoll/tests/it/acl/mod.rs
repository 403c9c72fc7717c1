//! Users and their rights.

mod against_redis;
mod connections;
mod files;
