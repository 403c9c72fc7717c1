//! Wall-clock time, which is what deadlines are made of.

/// Milliseconds since the Unix epoch. A key is alive at its deadline and dead after it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct UnixMillis(pub i64);

impl UnixMillis {
    pub const NEVER: UnixMillis = UnixMillis(i64::MAX);

    /// Milliseconds from `earlier` to this time.
    #[inline]
    pub fn since(self, earlier: UnixMillis) -> i64 {
        self.0.saturating_sub(earlier.0)
    }

    #[inline]
    pub fn plus(self, millis: i64) -> UnixMillis {
        UnixMillis(self.0.saturating_add(millis))
    }

    #[inline]
    pub fn seconds(self) -> i64 {
        self.0 / 1000
    }
}
