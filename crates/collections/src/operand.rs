//! Sets and sorted sets as the operands of unions, intersections and differences.
//!
//! All trees of names have one order, and all trees of integers another. So a batch of one operand's members is looked
//! up in another operand by walking beside it, with nothing hashed or parsed.

use std::cmp::Ordering;
use std::ops::Range;

use pages::Arena;

use crate::packed::MAX_ROWS;
use crate::tree::{Row, Rows, Tree};
use crate::view::Form;
use crate::{Cell, Contents, End, Member, Owned, Set, Sorted, Type, View};

/// Walking past more rows than this takes longer than a search from the root.
const MAX_WALK: usize = 12;
/// What a member is taken to add to a collection beyond its own bytes.
const MEMBER_OVERHEAD: usize = 16;

#[derive(Clone, Copy)]
pub enum Operand<'a> {
    /// Its members have a score of one.
    Set(View<'a, Set>),
    Sorted(View<'a, Sorted>),
}

/// A member, with its key in the tree that it came from.
#[derive(Clone, Copy)]
enum Name<'a> {
    Integer(u64),
    Hashed(u64, Cell<'a>),
    Plain(Member<'a>),
}

/// A member that may belong to a result.
#[derive(Clone, Copy)]
pub struct Candidate<'a> {
    name: Name<'a>,
    pub score: f64,
}

impl<'a> Candidate<'a> {
    #[inline(always)]
    pub fn member(&self) -> Member<'a> {
        match self.name {
            Name::Integer(key) => Member::of_key(key),
            Name::Hashed(_, cell) => Member::Stored(cell),
            Name::Plain(member) => member,
        }
    }
}

impl<'a> Operand<'a> {
    /// `None` for a collection of another type.
    #[inline]
    pub fn of(contents: Contents<'a>) -> Option<Operand<'a>> {
        contents.view().map(Operand::Set).or_else(|| contents.view().map(Operand::Sorted))
    }

    #[inline]
    pub fn members(self) -> usize {
        match self {
            Operand::Set(set) => set.len(),
            Operand::Sorted(set) => set.len(),
        }
    }

    /// The number of places that [`Self::gather`] goes through. Each has at most one member.
    #[inline]
    pub fn places(self) -> usize {
        match self {
            Operand::Sorted(View { form: Form::Paged(set), .. }) => set.scores.len(),
            _ => self.members(),
        }
    }

    /// Adds the members at some places to a batch, and stops early once they come to `bytes`. Returns the next place.
    pub fn gather(self, places: Range<usize>, bytes: usize, batch: &mut Vec<Candidate<'a>>) -> usize {
        let (start, end) = (places.start, places.end.min(self.places()));
        batch.reserve(end - start);
        let (mut next, mut taken) = (start, 0);
        // True means that there is no room for another.
        let mut add = |name, len: usize, score: Option<f64>| {
            batch.extend(score.map(|score| Candidate { name, score }));
            (next, taken) = (next + 1, taken + len + MEMBER_OVERHEAD);
            taken >= bytes
        };
        _ = match self {
            Operand::Set(View { form: Form::Paged(set), .. }) => {
                let later = start.saturating_sub(set.integers.len())..end.saturating_sub(set.integers.len());
                let (mut integers, mut strings) =
                    (set.integers.rows(start..end, End::Front), set.strings.rows(later, End::Front));
                integers.any(|row| add(Name::Integer(row.key), 0, Some(1.0)))
                    || strings.any(|row| add(Name::Hashed(row.key, row.cells[0]), row.name().len(), Some(1.0)))
            }
            Operand::Sorted(View { form: Form::Paged(set), .. }) => set
                .scores
                .rows(start..end, End::Front)
                .any(|row| add(Name::Hashed(row.key, row.cells[0]), row.name().len(), set.living(row))),
            Operand::Set(set) => set.items(start..end, End::Front).any(|it| add(Name::Plain(it), it.len(), Some(1.0))),
            Operand::Sorted(set) => set
                .items(start..end, End::Front)
                .any(|(it, score)| add(Name::Plain(Member::Stored(it)), it.len(), Some(score))),
        };
        next
    }

    /// Tells `keeps` the score that each of a batch has here, if any, and drops those that it does not keep. The batch
    /// must have been gathered from one operand.
    #[inline]
    pub fn sift(self, batch: &mut Vec<Candidate<'_>>, mut keeps: impl FnMut(&mut f64, Option<f64>) -> bool) {
        match self {
            Operand::Set(view @ View { form: Form::Paged(set), .. }) => {
                let (mut integers, mut strings) = (Finger::new(&set.integers), Finger::new(&set.strings));
                batch.retain_mut(|it| {
                    let is_there = match it.name {
                        Name::Integer(key) => integers.find(key, &[]).is_some(),
                        // A sorted set keeps integers among its other names.
                        Name::Hashed(key, name) if resp::parse_i64(&name).is_none() => {
                            strings.find(key, &name).is_some()
                        }
                        _ => view.contains(&it.member()),
                    };
                    keeps(&mut it.score, is_there.then_some(1.0))
                });
            }
            Operand::Sorted(view @ View { form: Form::Paged(set), .. }) => {
                let mut scores = Finger::new(&set.scores);
                batch.retain_mut(|it| {
                    let score = match it.name {
                        Name::Hashed(key, name) => scores.find(key, &name).and_then(|row| set.living(row)),
                        _ => view.score(&it.member()),
                    };
                    keeps(&mut it.score, score)
                });
            }
            Operand::Set(set) => batch.retain_mut(|it| {
                let is_there = set.contains(&it.member());
                keeps(&mut it.score, is_there.then_some(1.0))
            }),
            Operand::Sorted(set) => batch.retain_mut(|it| {
                let score = set.score(&it.member());
                keeps(&mut it.score, score)
            }),
        }
    }
}

#[inline(always)]
fn compare<const N: usize>(row: &Row<'_, N>, key: u64, name: &[u8]) -> Ordering {
    row.key.cmp(&key).then_with(|| if N == 0 { Ordering::Equal } else { row.name().cmp(name) })
}

/// Finds rows that are asked for in rising order.
struct Finger<'a, const N: usize, const LEAF: usize> {
    tree: &'a Tree<N, LEAF>,
    /// The first row that may yet be asked for, and those after it.
    ahead: Option<(Option<Row<'a, N>>, Rows<'a, N, LEAF>)>,
    /// Walks that ended too far off, less those that did not. When it is high, the tree is much the denser.
    failures: u32,
}

impl<'a, const N: usize, const LEAF: usize> Finger<'a, N, LEAF> {
    fn new(tree: &'a Tree<N, LEAF>) -> Self {
        Finger { tree, ahead: None, failures: 0 }
    }

    #[inline(always)]
    fn find(&mut self, key: u64, name: &[u8]) -> Option<Row<'a, N>> {
        if let Some((row, rest)) = &mut self.ahead {
            for _ in 0..MAX_WALK {
                match compare(row.as_ref()?, key, name) {
                    Ordering::Less => *row = rest.next(),
                    order => {
                        self.failures = self.failures.saturating_sub(1);
                        return row.filter(|_| order == Ordering::Equal);
                    }
                }
            }
            self.failures += 2;
        }
        self.search(key, name)
    }

    #[inline(never)]
    fn search(&mut self, key: u64, name: &[u8]) -> Option<Row<'a, N>> {
        let (spot, row) = self.tree.seek(key, name);
        self.ahead = (self.failures < 8 && !self.tree.is_empty()).then(|| {
            let mut rest = self.tree.rows(self.tree.rank(spot)..usize::MAX, End::Front);
            (rest.next(), rest)
        });
        row
    }
}

/// Adds a row unless it is there. Rows that come in order fill their leaves.
#[inline]
fn include<const N: usize, const LEAF: usize>(tree: &mut Tree<N, LEAF>, arena: &Arena, row: &Row<'_, N>) {
    if let (spot, None) = tree.seek(row.key, row.name()) {
        tree.insert_ordered(arena, spot, row);
    }
}

impl<T: Type> Owned<T> {
    /// Spares a new collection the packed form, if it is about to get more items than that holds.
    pub fn expect(&mut self, items: usize) {
        if items > MAX_ROWS && self.view().is_empty() {
            *self = Owned::Paged(T::default());
        }
    }
}

impl Owned<Set> {
    /// Adds a batch that has been gathered from a set to one that no key holds yet. No page is shared.
    pub fn extend(&mut self, arena: &Arena, batch: &[Candidate<'_>]) {
        self.expect(batch.len());
        for candidate in batch {
            match (&mut *self, candidate.name) {
                (Owned::Paged(set), Name::Integer(key)) => include(&mut set.integers, arena, &Row { key, cells: [] }),
                (Owned::Paged(set), Name::Hashed(key, name)) => {
                    include(&mut set.strings, arena, &Row { key, cells: [name.bytes().into()] });
                }
                _ => _ = self.draft(arena).insert(&candidate.member()),
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use super::*;
    use crate::testing::arena;

    type Model = BTreeMap<Vec<u8>, f64>;

    #[test]
    fn operands_of_any_form_and_density_find_each_others_members() {
        let (arena, mut random) = (arena(), fastrand::Rng::with_seed(1));
        let mut made: Vec<(Owned<Set>, Owned<Sorted>, Model)> = Vec::new();
        for count in [0, 5, 100, 400, 6000] {
            let (mut set, mut sorted) = (Owned::<Set>::default(), Owned::<Sorted>::default());
            for _ in 0..count {
                let name = format!("{}{}", if random.bool() { "m" } else { "" }, random.i32(-2000..2000));
                sorted.draft(&arena).insert(name.as_bytes(), f64::from(random.u8(..)));
            }
            // This leaves stale rows in the larger ones.
            sorted.draft(&arena).remove_ranks(0..count / 4);
            let model: Model = sorted.view().iter().map(|(name, score)| (name.to_vec(), score)).collect();
            model.keys().for_each(|name| assert!(set.draft(&arena).insert(name)));
            made.push((set, sorted, model));
        }
        let both = |(set, sorted, model): &'_ (Owned<Set>, Owned<Sorted>, Model)| {
            let ones: Model = model.keys().map(|name| (name.clone(), 1.0)).collect();
            [(crate::Collection::from(set.clone()), ones), (sorted.clone().into(), model.clone())]
        };
        let all: Vec<_> = made.iter().flat_map(both).collect();
        for ((first, first_model), (second, second_model)) in all.iter().flat_map(|a| all.iter().map(move |b| (a, b))) {
            let [first, second] = [first, second].map(|it| Operand::of(it.contents()).unwrap());
            let (mut place, mut found, mut copy) = (0, Model::new(), Owned::<Set>::default());
            while place < first.places() {
                let mut batch = Vec::new();
                place = first.gather(place..place + 300, random.usize(1..9000), &mut batch);
                second.sift(&mut batch, |score, other| other.map(|other| *score += other).is_some());
                batch.iter().for_each(|it| assert!(found.insert(it.member().to_vec(), it.score).is_none()));
                if let Operand::Set(_) = first {
                    copy.extend(&arena, &batch);
                    assert!(
                        copy.view().len() == found.len() && batch.iter().all(|it| copy.view().contains(&it.member()))
                    );
                }
            }
            let shared = |(name, score): (&Vec<u8>, &f64)| Some((name.clone(), score + second_model.get(name)?));
            assert_eq!(found, first_model.iter().filter_map(shared).collect());
        }
    }
}
