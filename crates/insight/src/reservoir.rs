//! A bounded sample of a stream, from which any sum over the stream can be estimated without bias.
//!
//! An item is kept with a chance in proportion to its importance, and for certain above a threshold, which doubles
//! whenever the sample is full. The method is from Duffield, Lund and Thorup, "Learn more, sample less", 2005.

#[derive(Clone)]
struct Kept<T> {
    item: T,
    /// How many like it it stands for.
    weight: f64,
    importance: f64,
}

#[derive(Clone)]
pub struct Reservoir<T> {
    kept: Vec<Kept<T>>,
    capacity: usize,
    threshold: f64,
    random: fastrand::Rng,
}

impl<T> Reservoir<T> {
    pub fn new(capacity: usize) -> Self {
        Reservoir { kept: Vec::new(), capacity: capacity.max(2), threshold: 0.0, random: fastrand::Rng::new() }
    }

    /// Offers an item that stands for `weight` like it, each of this `importance`. Both must be above zero.
    pub fn offer(&mut self, weight: f64, importance: f64, item: impl FnOnce() -> T) {
        let Some(weight) = draw(&mut self.random, self.threshold, weight, importance) else { return };
        if self.kept.len() == self.kept.capacity() {
            self.kept.reserve_exact(if self.kept.is_empty() {
                self.capacity.min(16)
            } else {
                self.capacity - self.kept.len()
            });
        }
        self.kept.push(Kept { item: item(), weight, importance });
        while self.kept.len() >= self.capacity {
            let least = self.kept.iter().map(|kept| kept.weight * kept.importance).fold(f64::MAX, f64::min);
            self.threshold = 2.0 * self.threshold.max(least);
            self.kept.retain_mut(|kept| {
                let weight = draw(&mut self.random, self.threshold, kept.weight, kept.importance);
                weight.map(|weight| kept.weight = weight).is_some()
            });
        }
    }

    /// Each item with its weight, in the order in which they came.
    pub fn iter(&self) -> impl DoubleEndedIterator<Item = (&T, f64)> {
        self.kept.iter().map(|kept| (&kept.item, kept.weight))
    }

    /// Whether it has all that it was offered.
    pub fn is_whole(&self) -> bool {
        self.threshold == 0.0
    }

    /// The bytes that it has allocated, without what its items point to.
    pub fn memory(&self) -> usize {
        self.kept.capacity() * size_of::<Kept<T>>()
    }
}

/// The item's new weight, if it is kept.
fn draw(random: &mut fastrand::Rng, threshold: f64, weight: f64, importance: f64) -> Option<f64> {
    (weight * importance >= threshold * random.f64()).then(|| weight.max(threshold / importance))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sums_are_close_and_important_items_are_certain() {
        let mut reservoir = Reservoir { random: fastrand::Rng::with_seed(7), ..Reservoir::new(2048) };
        for number in 0..300_000 {
            reservoir.offer(2.0, if number == 1234 { 1e6 } else { 1.0 }, || number);
        }
        let sum = |has: fn(i32) -> bool| reservoir.iter().filter(|(n, _)| has(**n)).map(|(_, w)| w).sum::<f64>();
        assert!(reservoir.iter().count() < 2048);
        assert_eq!(sum(|number| number == 1234), 2.0);
        assert!((170_000.0..230_000.0).contains(&sum(|number| number < 100_000)));
    }

    #[test]
    fn a_short_stream_is_kept_whole() {
        let mut reservoir = Reservoir::new(100);
        (0..99).for_each(|number| reservoir.offer(1.0, 1.0, || number));
        assert!(reservoir.iter().map(|(number, weight)| (*number, weight)).eq((0..99).map(|number| (number, 1.0))));
    }
}
