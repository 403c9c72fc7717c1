//! The tree against a vector.

use pages::{Arena, Page};

use super::branch::{self, Branch};
use super::leaf::Leaf;
use super::{Cell, End, Relocate, Row, Tree, rows_in};
use crate::testing::{self, assert_all_freed, text};

type Plain<const N: usize> = (u64, [Vec<u8>; N]);

fn row<const N: usize>((key, cells): &Plain<N>) -> Row<'_, N> {
    Row { key: *key, cells: cells.each_ref().map(|cell| Cell::Bytes(cell)) }
}

fn plain<const N: usize>(row: Row<'_, N>) -> Plain<N> {
    (row.key, row.cells.map(|cell| cell.to_vec()))
}

/// Checks what branches keep about their children, and returns the page's memory.
fn audit<const N: usize>(page: &Page) -> usize {
    assert!(rows_in::<N>(page) > 0);
    let below: usize = if page.height() == 0 {
        Leaf::<N>::of(page).children.iter().map(Page::memory).sum()
    } else {
        let branch = Branch::of(page);
        assert!(branch.counts().eq(branch.children.iter().map(rows_in::<N>)));
        assert_eq!(branch.rows(), branch.counts().sum());
        assert!(branch.children.iter().all(|child| child.height() + 1 == page.height()));
        branch.children.iter().map(audit::<N>).sum()
    };
    assert_eq!(branch::memory(page), page.size() + below);
    page.size() + below
}

fn assert_same<const N: usize, const LEAF: usize>(tree: &Tree<N, LEAF>, model: &[Plain<N>]) {
    assert_eq!(tree.root().map_or(0, audit::<N>), tree.memory());
    assert!(tree.rows(0..usize::MAX, End::Front).map(plain).eq(model.iter().cloned()));
    assert!(tree.rows(0..usize::MAX, End::Back).map(plain).eq(model.iter().rev().cloned()));
    assert_eq!(tree.outermost(End::Back).map(plain).as_ref(), model.last());
}

/// Grows a sorted tree and shrinks it again, by every kind of change, while versions of it are frozen and copied.
fn exercise<const N: usize, const LEAF: usize>(
    seed: u64,
    steps: usize,
    key: impl Fn(&mut fastrand::Rng, usize) -> u64,
) {
    let (arena, random) = (&testing::arena(), &mut fastrand::Rng::with_seed(seed));
    let (mut tree, mut model, mut versions) = (Tree::<N, LEAF>::default(), Vec::<Plain<N>>::new(), Vec::new());
    for step in 0..steps {
        let mut new: Plain<N> = (key(random, step), std::array::from_fn(|_| text(random)));
        let (rank, is_growing) = (random.usize(..=model.len()), step < steps * 2 / 3);
        let count = random.usize(..if is_growing { 60 } else { 600 }).min(model.len() - rank);
        match random.u8(..if is_growing { 100 } else { 14 }) {
            0..6 if rank < model.len() => {
                tree.remove(arena, tree.at(rank));
                model.remove(rank);
            }
            6 if !model.is_empty() => {
                tree.pop(arena, End::Front);
                model.remove(0);
            }
            7 if model.pop().is_some() => tree.pop(arena, End::Back),
            8 if step % 8 == 0 => {
                tree.remove_range(arena, rank..rank + count);
                model.drain(rank..rank + count);
            }
            9 if N == 2 && rank < model.len() => {
                model[rank].1[N - 1] = std::mem::take(&mut new.1[N - 1]);
                tree.replace(arena, tree.at(rank), &row(&model[rank]));
            }
            _ => {
                let (spot, found) = tree.seek(new.0, row(&new).name());
                let place = model.binary_search_by(|old| (old.0, old.1.first()).cmp(&(new.0, new.1.first())));
                assert_eq!(place, if found.is_some() { Ok(tree.rank(spot)) } else { Err(tree.rank(spot)) });
                assert_eq!(tree.rank_of_key(new.0), model.partition_point(|old| old.0 < new.0));
                if let Err(place) = place {
                    tree.insert_ordered(arena, spot, &row(&new));
                    model.insert(place, new);
                }
            }
        }
        assert_eq!(tree.get(rank).map(plain).as_ref(), model.get(rank));
        if step % (steps / 8) == 7 {
            versions.push((if random.bool() { tree.freeze() } else { tree.clone() }, model.clone()));
        }
    }
    assert_same(&tree, &model);
    versions.drain(..).for_each(|(version, model)| assert_same(&version, &model));
    assert_eq!(testing::accounts(arena), (tree.memory(), 0));
    drop(tree);
    assert_all_freed(arena);
}

#[test]
fn a_tree_agrees_with_a_sorted_vector_whatever_its_keys() {
    exercise::<2, 64>(1, 24_000, |random, _| random.u32(..).into());
    exercise::<1, 96>(2, 24_000, |random, _| random.u64(..4) << 62);
    exercise::<0, 255>(3, 60_000, |random, _| [0, u64::MAX, random.u64(..), random.u64(..) >> 40][random.usize(..4)]);
    exercise::<2, 100>(4, 24_000, |_, step| step as u64 / 3 * 1024);
    exercise::<1, 255>(5, 24_000, |_, step| u64::MAX - step as u64);
    exercise::<1, 4>(6, 40_000, |random, _| random.u64(..500));
    (0..200).for_each(|seed| exercise::<2, 64>(seed, 200, |random, _| random.u64(..) >> random.u8(..64)));
}

fn numbers(arena: &Arena, count: u64) -> Tree<1> {
    let mut tree = Tree::default();
    for number in (0..count).map(|number| number * 2_654_435_761 % (1 << 32)) {
        let name = number.to_string();
        let spot = tree.seek(number, name.as_bytes()).0;
        tree.insert(arena, spot, &Row { key: number, cells: [name.as_bytes().into()] });
    }
    tree
}

#[test]
fn a_write_to_a_frozen_tree_copies_only_its_own_path() {
    let arena = &testing::arena();
    let mut tree = numbers(arena, 100_000);
    let frozen = tree.freeze();
    tree.remove(arena, tree.at(50_000));
    assert_eq!(testing::accounts(arena).0, tree.memory());
    assert!((1..8192).contains(&testing::accounts(arena).1));
    drop(tree);
    assert_eq!(testing::accounts(arena), (0, frozen.memory()));
}

#[test]
fn a_tree_that_is_thinned_out_gives_its_memory_back() {
    let (arena, mut random) = (&testing::arena(), fastrand::Rng::with_seed(1));
    let (mut tree, pool) = (numbers(arena, 400_000), arena.pool());
    let full = tree.memory();
    while tree.len() > 40_000 {
        tree.remove(arena, tree.at(random.usize(..tree.len())));
    }
    let model: Vec<_> = tree.rows(0..usize::MAX, End::Front).map(plain).collect();
    while pool.purge() || pool.compact_pages(pool.compaction_pass(), 32) {
        let mut rank = 0;
        while rank < tree.len() {
            rank = tree.relocate(arena, rank);
        }
    }
    assert_same(&tree, &model);
    assert!(tree.memory() < full / 7 && pool.resident() < full / 5, "{} of {full}", pool.resident());
}
