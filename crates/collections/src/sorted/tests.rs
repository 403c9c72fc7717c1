//! Sorted sets against a sorted vector.

use std::ops::RangeBounds;

use super::*;
use crate::Owned;
use crate::testing::{Trial, accounts, arena};

type Model = Vec<(f64, Vec<u8>)>;

fn plain(view: View<'_, Sorted>) -> Model {
    let (mut scanned, mut cursor) = (Model::new(), None);
    while cursor != Some(0) {
        cursor = Some(view.scan(cursor.unwrap_or(0), 50, |(member, score)| scanned.push((score, member.to_vec()))));
    }
    scanned.sort_by(|a, b| a.partial_cmp(b).unwrap());
    assert!(view.iter().map(|(member, score)| (score, member.to_vec())).eq(scanned.iter().cloned()));
    scanned
}

fn score(random: &mut fastrand::Rng) -> f64 {
    let choices = [
        f64::INFINITY,
        f64::NEG_INFINITY,
        -0.0,
        random.f64() - 0.5,
        random.i8(..).into(),
        (random.i64(..) >> random.u8(..64)) as f64,
        random.u32(..).into(),
    ];
    choices[random.usize(..choices.len())]
}

fn bound<T>(random: &mut fastrand::Rng, value: T) -> Bound<T> {
    match random.u8(..5) {
        0 => Bound::Unbounded,
        1 | 2 => Bound::Included(value),
        _ => Bound::Excluded(value),
    }
}

#[test]
fn a_sorted_set_agrees_with_a_sorted_vector() {
    Trial::run(plain, |draft, model: &mut Model, trial| {
        let (member, random) = (trial.name(), &mut trial.random);
        let rank = model.iter().position(|(_, other)| *other == member);
        assert_eq!(draft.view().rank(&member), rank.map(|rank| (rank, model[rank].0)));
        match random.u8(..) {
            0 => {
                let start = random.usize(..=model.len());
                let ranks = start..model.len().min(start + random.usize(..200));
                draft.remove_ranks(ranks.clone());
                model.drain(ranks);
            }
            1..4 => _ = Sorted::tend(draft, 0, 30),
            4..20 => {
                let range = [(); 2].map(|()| score(random)).map(|score| bound(random, score));
                let inside = (0..model.len()).filter(|&rank| (range[0], range[1]).contains(&model[rank].0));
                assert!(draft.view().ranks_by_score(range[0], range[1]).eq(inside));
            }
            20..60 => assert_eq!(draft.remove(&member), rank.map(|rank| model.remove(rank)).is_some()),
            _ => {
                let new = (score(random), member);
                assert_eq!(draft.insert(&new.1, new.0), rank.map(|rank| model.remove(rank)).is_none());
                model.insert(model.partition_point(|old| *old < new), new);
            }
        }
    });
}

#[test]
fn members_with_one_score_are_found_by_name() {
    let (arena, mut set, random) = (arena(), Owned::<Sorted>::default(), &mut fastrand::Rng::with_seed(1));
    for _ in 0..600 {
        (0..5).for_each(|_| _ = set.draft(&arena).insert(&word(random.u16(..5000)), 0.0));
        let names = [(); 2].map(|()| word(random.u16(..5000)));
        let (min, max) = (bound(random, &names[0][..]), bound(random, &names[1][..]));
        let is_inside = |name: &[u8]| RangeBounds::<[u8]>::contains(&(min, max), name);
        let inside = set.view().iter().enumerate().filter(|(_, (name, _))| is_inside(name)).map(|(rank, _)| rank);
        assert!(set.view().ranks_by_name(min, max).eq(inside));
    }
}

#[test]
fn a_removed_range_gives_its_memory_back_once_it_is_tended() {
    let (arena, mut set) = (arena(), Owned::<Sorted>::default());
    (0..20_000).for_each(|n| _ = set.draft(&arena).insert(format!("{n:0100}").as_bytes(), n.into()));
    let full = set.memory();
    assert!(full < 20_000 * 180 && accounts(&arena) == (full, 0), "a long member is stored once");
    set.draft(&arena).remove_ranks(100..19_900);
    while Sorted::due(set.view()).is_some() {
        assert!(Sorted::tend(&mut set.draft(&arena), 0, 100) <= 100);
    }
    assert!(set.memory() < full / 50 && accounts(&arena) == (set.memory(), 0));
}
