//! Places on the Earth, kept as the scores of a sorted set.

#![allow(dead_code)]

mod geometry;
#[cfg(test)]
mod tests;
