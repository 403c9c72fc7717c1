//! What the property tests share.

use std::sync::Arc;

use pages::{Arena, Pool};

use crate::{Draft, End, Owned, Type, View};

pub(crate) fn arena() -> Arena {
    Arena::new(&Arc::new(Pool::default()), 0)
}

/// Bytes that are data, and bytes that only frozen versions keep, once all garbage is freed.
pub(crate) fn accounts(arena: &Arena) -> (usize, usize) {
    while arena.pool().collect() {}
    arena.pool().settle();
    (arena.pool().paged() as usize, arena.pool().frozen())
}

pub(crate) fn assert_all_freed(arena: &Arena) {
    assert_eq!(accounts(arena), (0, 0));
}

/// A string that is usually short, and now and then on either side of a limit.
pub(crate) fn text(random: &mut fastrand::Rng) -> Vec<u8> {
    let len = match random.u16(..2000) {
        0 => 40_000,
        1..20 => random.usize(250..260),
        20..60 => random.usize(..600),
        _ => random.usize(..12),
    };
    let mut text = vec![b'-'; len];
    text.iter_mut().take(12).for_each(|byte| *byte = random.u8(b'a'..=b'e'));
    text
}

/// A run of random changes to one collection and to its plain model.
pub(crate) struct Trial {
    pub random: fastrand::Rng,
    /// How many names there are, which bounds the collection's size.
    names: u64,
}

impl Trial {
    /// One of a fixed stock, so that names recur.
    pub fn name(&mut self) -> Vec<u8> {
        text(&mut fastrand::Rng::with_seed(self.number()))
    }

    /// The same for a number.
    pub fn number(&mut self) -> u64 {
        self.random.u64(..self.names)
    }

    /// Calls `step` on collections that stay small, and on ones that grow large. Versions that are frozen and copied
    /// on the way must stay as they were, and all memory must come back.
    pub fn run<T: Type, M: Clone + Default + PartialEq>(
        plain: impl Fn(View<'_, T>) -> M,
        step: impl Fn(&mut Draft<'_, T>, &mut M, &mut Trial),
    ) {
        let small = (0..100).map(|seed| (seed, 3 + seed * 2, 300));
        for (seed, names, steps) in small.chain([(1, 5000, 12_000), (2, 1000, 12_000)]) {
            let (arena, mut trial) = (arena(), Trial { random: fastrand::Rng::with_seed(seed), names });
            let (mut value, mut model, mut versions) = (Owned::default(), M::default(), Vec::new());
            for number in 0..steps {
                step(&mut value.draft(&arena), &mut model, &mut trial);
                if number % (steps / 6) == 0 {
                    let version = if trial.random.bool() { value.view().freeze() } else { value.view().duplicate() };
                    assert!(value.view().is_still(&version));
                    versions.push((version, model.clone()));
                }
            }
            versions.push((value, model));
            for (version, model) in versions {
                assert!(plain(version.view()) == model, "seed {seed}");
                assert_eq!(version.view().items(1..usize::MAX, End::Back).count(), version.view().len().max(1) - 1);
            }
            assert_all_freed(&arena);
        }
    }
}
