//! Lists. A paged one is a tree whose keys are all zero, and so take no room.

use std::ops::Range;

use either::Either;
use pages::Arena;

use crate::draft::{FormMut, word};
use crate::packed::{self, Packed};
use crate::tree::{Relocate, Row, Tree, relocate_some};
use crate::view::Form;
use crate::{Cell, Draft, End, Probe, Target, Type, View};

/// Every push and pop moves a packed list in the heap.
const MAX_PACKED: usize = 512;

#[derive(Clone, Default)]
pub struct List(Tree<1, 255>);

#[inline(always)]
fn row(element: Cell<'_>) -> Row<'_, 1> {
    Row { key: 0, cells: [element] }
}

impl Type for List {
    type Item<'a> = Cell<'a>;

    #[inline(always)]
    fn items(view: View<'_, List>, ranks: Range<usize>, from: End) -> impl Iterator<Item = Cell<'_>> {
        match view.form {
            Form::Packed(packed) => Either::Left(packed.rows(ranks, from).map(|[element]| element.into())),
            Form::Paged(list) => Either::Right(list.0.rows(ranks, from).map(|row| row.cells[0])),
        }
    }

    #[inline(always)]
    fn len(&self) -> usize {
        self.0.len()
    }

    #[inline(always)]
    fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    #[inline(always)]
    fn memory(&self) -> usize {
        self.0.memory()
    }

    fn kept(&self) -> usize {
        self.0.kept()
    }

    fn freeze(&self) -> List {
        List(self.0.freeze())
    }

    fn is_still(&self, frozen: &List) -> bool {
        self.0.is_still(&frozen.0)
    }

    #[inline(always)]
    fn probe(&self, target: Target<'_>) -> Option<Probe<'_>> {
        self.0.probe_end(target)
    }

    fn relocate(&mut self, arena: &Arena, position: usize) -> Option<usize> {
        relocate_some([&mut self.0 as &mut dyn Relocate], arena, position)
    }
}

impl<'a> View<'a, List> {
    /// The first element or the last.
    #[inline(always)]
    pub fn outermost(self, end: End) -> Option<Cell<'a>> {
        match self.form {
            Form::Packed(_) => self.items(0..usize::MAX, end).next(),
            Form::Paged(list) => list.0.outermost(end).map(|row| row.cells[0]),
        }
    }
}

impl Draft<'_, List> {
    /// The packed form if it has room for the element, and otherwise the paged one.
    #[inline(always)]
    fn with_room(&mut self, element: Cell<'_>) -> Either<&mut Vec<u8>, &mut Tree<1, 255>> {
        if !matches!(self.value.form(), FormMut::Packed(bytes) if Packed(bytes).has_room(1, &[&element], MAX_PACKED)) {
            self.paged(|packed, list, arena| packed.iter().for_each(|old| list.0.push(arena, End::Back, &row(old))));
        }
        match self.value.form() {
            FormMut::Packed(bytes) => Either::Left(bytes),
            FormMut::Paged(list) => Either::Right(&mut list.0),
        }
    }

    #[inline(always)]
    pub fn push(&mut self, end: End, element: Cell<'_>) {
        let arena = self.arena;
        match self.with_room(element) {
            Either::Left(bytes) => {
                packed::insert(bytes, if end == End::Front { 0 } else { Packed(bytes).len() }, &[&element])
            }
            Either::Right(tree) => tree.push(arena, end, &row(element)),
        }
        self.note(1, if end == End::Front { &["LPUSH"] } else { &["RPUSH"] }, || vec![element.to_vec()]);
    }

    /// Removes up to `count` elements from an end, in a time that does not depend on their number.
    #[inline(always)]
    pub fn pop(&mut self, end: End, count: usize) {
        let count = match self.value.form() {
            FormMut::Paged(list) if count == 1 && !list.0.is_empty() => {
                list.0.pop(self.arena, end);
                1
            }
            _ => {
                let (len, count) = (self.len(), count.min(self.len()));
                self.cut(if end == End::Front { 0..count } else { len - count..len });
                count
            }
        };
        self.note(count, if end == End::Front { &["LPOP"] } else { &["RPOP"] }, || vec![word(count)]);
    }

    fn cut(&mut self, ranks: Range<usize>) {
        match self.value.form() {
            FormMut::Packed(bytes) => packed::remove(bytes, ranks),
            FormMut::Paged(list) => list.0.remove_range(self.arena, ranks),
        }
    }

    /// Replaces an element that exists.
    pub fn set(&mut self, rank: usize, element: &[u8]) {
        let arena = self.arena;
        match self.with_room(element.into()) {
            Either::Left(bytes) => packed::replace(bytes, rank, 0, element),
            Either::Right(tree) => tree.replace(arena, tree.at(rank), &row(element.into())),
        }
        self.note(1, &["LSET"], || vec![word(rank), element.into()]);
    }

    /// Puts an element on one side of the first that equals `pivot`. Returns whether there is one.
    pub fn insert_beside(&mut self, pivot: &[u8], side: End, element: &[u8]) -> bool {
        let Some(found) = self.view().iter().position(|old| *old == *pivot) else { return false };
        let (arena, rank) = (self.arena, found + usize::from(side == End::Back));
        match self.with_room(element.into()) {
            Either::Left(bytes) => packed::insert(bytes, rank, &[element]),
            Either::Right(tree) => tree.insert(arena, tree.at(rank), &row(element.into())),
        }
        let side: &[u8] = if side == End::Front { b"BEFORE" } else { b"AFTER" };
        self.note(1, &["LINSERT"], || [side, pivot, element].map(Vec::from).into());
        true
    }

    /// Removes up to `most` elements that equal this one, the nearest to an end first. Returns how many.
    pub fn remove_equal(&mut self, element: &[u8], from: End, most: usize) -> usize {
        let (mut unseen, mut removed) = (0..self.len(), 0);
        while removed < most {
            let mut items = self.view().items(unseen.clone(), from);
            let Some(skipped) = items.position(|old| *old == *element) else { break };
            let run = 1 + items.take(most - removed - 1).take_while(|old| **old == *element).count();
            if from == End::Front {
                unseen = unseen.start + skipped..unseen.end - run;
                self.cut(unseen.start..unseen.start + run);
            } else {
                unseen.end -= skipped + run;
                self.cut(unseen.end..unseen.end + run);
            }
            removed += run;
        }
        let count = if from == End::Front { removed as i64 } else { -(removed as i64) };
        self.note(removed, &["LREM"], || vec![word(count), element.into()]);
        removed
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::Trial;

    #[test]
    fn a_list_agrees_with_a_vector() {
        let plain = |view: View<'_, List>| view.iter().map(|element| element.to_vec()).collect();
        Trial::run(plain, |draft, model: &mut Vec<Vec<u8>>, trial| {
            let (element, other, count) = (trial.name(), trial.name(), trial.random.usize(..4));
            let end = if trial.random.bool() { End::Front } else { End::Back };
            let facing = |model: &mut Vec<Vec<u8>>| {
                if end == End::Front {
                    model.reverse()
                }
            };
            match trial.random.u8(..20) {
                0..2 if !model.is_empty() => {
                    let rank = trial.random.usize(..model.len());
                    draft.set(rank, &element);
                    model[rank] = element;
                }
                2 => {
                    let found = model.iter().position(|old| *old == other);
                    assert_eq!(draft.insert_beside(&other, end, &element), found.is_some());
                    found
                        .into_iter()
                        .for_each(|rank| model.insert(rank + usize::from(end == End::Back), element.clone()));
                }
                3 => {
                    facing(model);
                    let equal = (0..model.len()).rev().filter(|&rank| model[rank] == element).take(count);
                    let equal: Vec<_> = equal.collect();
                    equal.iter().for_each(|&rank| drop(model.remove(rank)));
                    facing(model);
                    assert_eq!(draft.remove_equal(&element, end, count), equal.len());
                }
                4..8 => {
                    draft.pop(end, count);
                    facing(model);
                    model.truncate(model.len().saturating_sub(count));
                    facing(model);
                }
                _ => {
                    draft.push(end, element[..].into());
                    model.insert(if end == End::Front { 0 } else { model.len() }, element);
                }
            }
            let outermost = if end == End::Front { model.first() } else { model.last() };
            assert_eq!(draft.view().outermost(end).as_deref(), outermost.map(Vec::as_slice));
        });
    }
}
