//! Locking for scripts, which find out as they run which keys they need.

pub(crate) struct Suspended;
