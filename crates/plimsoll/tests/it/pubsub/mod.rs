//! Pub/sub and `MONITOR`.
