//! The accounts over time, and where the data is heading.

use store::UnixMillis;

use crate::memory::Statement;

/// When there are this many points, the older half is thinned to half. So each is about as exact as it is recent.
const MAX_POINTS: usize = 600;
const MAX_AGE_MILLIS: i64 = 7 * 86_400_000;
/// Growth is judged over half the time that is known, within these bounds.
const WINDOW_MILLIS: std::ops::RangeInclusive<i64> = 2000..=600_000;
/// Less than one part in so many of the data is no growth.
const NOISE: f64 = 1000.0;
/// A server is full with less than one part in so many of its limit free.
const FULL: f64 = 200.0;

/// The most that each account held since the point before.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Point {
    pub at: UnixMillis,
    pub limit: usize,
    pub data: usize,
    pub clients: usize,
    pub scripts: usize,
    pub snapshot: usize,
    pub file: usize,
    pub replication: usize,
    pub diagnostics: usize,
}

impl Point {
    #[inline]
    pub fn new(at: UnixMillis, limit: i64, statement: &Statement) -> Point {
        let &Statement { data, clients, scripts, snapshot, file, replication, diagnostics, .. } = statement;
        Point { at, limit: limit as usize, data, clients, scripts, snapshot, file, replication, diagnostics }
    }

    /// Takes in a later one.
    #[inline]
    pub fn absorb(&mut self, later: &Point) {
        *self = Point {
            data: self.data.max(later.data),
            clients: self.clients.max(later.clients),
            scripts: self.scripts.max(later.scripts),
            snapshot: self.snapshot.max(later.snapshot),
            file: self.file.max(later.file),
            replication: self.replication.max(later.replication),
            diagnostics: self.diagnostics.max(later.diagnostics),
            ..*later
        };
    }
}

pub(crate) struct Outlook {
    pub data: usize,
    pub limit: usize,
    /// The growth since then, or zero if it has lately stopped.
    pub since: UnixMillis,
    pub bytes_per_second: f64,
    pub seconds_until_full: Option<f64>,
}

#[derive(Default)]
pub(crate) struct Timeline {
    /// Oldest first, and at most one for each second. There are none for the time that the server has slept.
    pub points: Vec<Point>,
    /// Growth before this was the loading of a file.
    pub(super) settled: UnixMillis,
}

impl Timeline {
    pub(super) fn add(&mut self, point: &Point) {
        match self.points.last_mut() {
            Some(last) if last.at.seconds() >= point.at.seconds() && last.at.since(point.at) < 60_000 => {
                last.absorb(&Point { at: point.at.max(last.at), ..*point });
            }
            _ => {
                self.points.retain(|old| (0..MAX_AGE_MILLIS).contains(&point.at.since(old.at)));
                self.points.push(*point);
            }
        }
        if self.points.len() >= MAX_POINTS {
            let merge = |pair: &[Point]| {
                let mut first = pair[0];
                first.absorb(&pair[1]);
                first
            };
            let thinned: Vec<_> = self.points[..MAX_POINTS / 2].chunks_exact(2).map(merge).collect();
            self.points.splice(..MAX_POINTS / 2, thinned);
        }
    }

    pub(super) fn outlook(&self, now: UnixMillis, data: usize, limit: usize) -> Outlook {
        let ((since, bytes_per_second), room) = (self.growth(now, data), limit.saturating_sub(data) as f64);
        let seconds_until_full = match bytes_per_second {
            _ if room * FULL <= limit as f64 => Some(0.0),
            rate => (rate > 0.0).then(|| room / rate),
        };
        Outlook { data, limit, since, bytes_per_second, seconds_until_full }
    }

    fn growth(&self, now: UnixMillis, data: usize) -> (UnixMillis, f64) {
        let known = &self.points[self.points.partition_point(|point| point.at < self.settled)..];
        let Some(first) = known.first() else { return (now, 0.0) };
        let window = (now.since(first.at) / 2).clamp(*WINDOW_MILLIS.start(), *WINDOW_MILLIS.end());
        let grown_in = |millis: i64| {
            let since = now.plus(-millis);
            let (then, next) = match known.partition_point(|point| point.at <= since) {
                0 => (first, None),
                count => (&known[count - 1], known.get(count)),
            };
            // Across a sleep the data stood still. Otherwise the point is the nearest reading.
            let at = if next.is_some_and(|next| next.at.since(then.at) <= 2000) { then.at } else { since.max(then.at) };
            (at, data as f64 - then.data as f64)
        };
        let ((since, grown), (_, lately)) = (grown_in(window), grown_in((window / 4).max(*WINDOW_MILLIS.start())));
        let is_real = grown.abs() * NOISE > data as f64 && lately * grown > 0.0;
        (since, if is_real { grown * 1000.0 / now.since(since).max(100) as f64 } else { 0.0 })
    }

    pub(super) fn memory(&self) -> usize {
        self.points.capacity() * size_of::<Point>()
    }
}
