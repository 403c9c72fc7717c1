//! Sorted sets.
//!
//! A paged one has two trees: one in order of score, and one that finds a member's score. A range leaves the first at
//! once, but its members are scattered over the second. They stay there as *stale* rows until they are tended, and
//! meanwhile a row there counts only if the first tree has it too.

use std::ops::{Bound, Range};

use either::Either;
use pages::{Arena, Page};
use resp::DoubleText;

use crate::bisect::bisect;
use crate::draft::{FormMut, word};
use crate::packed::{self, Packed};
use crate::tree::{Relocate, Row, Tree, WHOLE_LEAF, relocate_some};
use crate::view::Form;
use crate::{Cell, Draft, End, Probe, Spot, Target, Type, View};

const MAX_PACKED: usize = 1024;
/// A longer member has a page of its own, which both trees share.
const MAX_REPEATED: usize = 64;
/// A range of up to this many is removed from both trees at once.
const MAX_EAGER: usize = 64;
/// How much of a range is fetched ahead.
const RANGE_AHEAD: u16 = 192;

/// Its rows are short, so more of them share a leaf's head.
type Order = Tree<1, 96>;

#[derive(Clone, Default)]
pub struct Sorted {
    order: Order,
    pub(crate) scores: Tree<2>,
    /// The memory of the pages of long members in `scores`, which `order` or `stale` counts too.
    shared: usize,
    stale: Option<Box<Stale>>,
}

/// Ranges that have left the order.
#[derive(Clone, Default)]
struct Stale {
    ranges: Vec<Order>,
    memory: usize,
}

/// Keys are in the order of scores. Zero has no sign.
#[inline(always)]
pub fn key_of(score: f64) -> u64 {
    let bits = (score + 0.0).to_bits();
    if bits >> 63 == 0 { bits | 1 << 63 } else { !bits }
}

#[inline(always)]
fn score_of(key: u64) -> f64 {
    f64::from_bits(if key >> 63 == 1 { key & !(1 << 63) } else { !key })
}

/// A score as a string: a whole number in as few bytes as hold it, or else the eight of a double.
struct Stored([u8; 8], usize);

impl Stored {
    #[inline(always)]
    fn new(score: f64) -> Stored {
        let whole = score as i64;
        let len = (i64::BITS + 1 - whole.max(!whole).leading_zeros()).div_ceil(8) as usize;
        if whole as f64 == score && len < 8 { Stored(whole.to_le_bytes(), len) } else { Stored(score.to_le_bytes(), 8) }
    }

    #[inline(always)]
    fn bytes(&self) -> &[u8] {
        &self.0[..self.1]
    }

    #[inline(always)]
    fn read(bytes: &[u8]) -> f64 {
        match bytes.split_last() {
            Some((&top, rest)) if bytes.len() < 8 => {
                rest.iter().rfold(i64::from(top as i8), |whole, &byte| whole << 8 | i64::from(byte)) as f64
            }
            _ => f64::from_le_bytes(*bytes.first_chunk().expect("a score has one to eight bytes")),
        }
    }
}

fn page_of(cell: Cell<'_>) -> Option<&Page> {
    if let Cell::Page(page) = cell { Some(page) } else { None }
}

impl Sorted {
    /// The score in a row of `scores`, unless the row is stale.
    #[inline(always)]
    pub(crate) fn living(&self, row: Row<'_, 2>) -> Option<f64> {
        let score = Stored::read(&row.cells[1]);
        (self.stale.is_none() || self.order.seek(key_of(score), row.name()).1.is_some()).then_some(score)
    }

    #[inline(always)]
    pub(crate) fn score(&self, member: &[u8], hint: Spot) -> Option<f64> {
        self.scores.read(member, hint, |row| self.living(row))?
    }

    #[inline]
    pub(crate) fn probe_place(&self, member: &[u8], hint: Spot) -> Option<Probe<'_>> {
        let row = self.scores.row(hint).filter(|row| row.name().len() == member.len())?;
        self.order.probe(key_of(Stored::read(&row.cells[1])), WHOLE_LEAF)
    }

    pub(crate) fn first(&self) -> Option<(Cell<'_>, f64)> {
        self.order.outermost(End::Front).map(|row| (row.cells[0], score_of(row.key)))
    }

    pub(crate) fn trees(&mut self) -> [&mut dyn Relocate; 2] {
        [&mut self.order, &mut self.scores]
    }

    /// Returns the old score, and the new one if it differs.
    #[inline(always)]
    pub(crate) fn update(
        &mut self,
        arena: &Arena,
        member: &[u8],
        hint: Spot,
        decide: impl FnOnce(Option<f64>) -> Option<f64>,
    ) -> (Option<f64>, Option<f64>) {
        let found = self.scores.find(member, hint);
        let old = found.ok().and_then(|(_, row)| self.living(row));
        let Some(new) = decide(old).filter(|&new| old != Some(new)) else { return (old, None) };
        let page = match found {
            Ok((_, row)) => page_of(row.cells[0]).cloned(),
            Err(_) => (member.len() > MAX_REPEATED).then(|| Cell::Bytes(member).to_page(arena)),
        };
        let (name, stored) = (page.as_ref().map_or(member.into(), Cell::Page), Stored::new(new));
        let cells = [name, stored.bytes().into()];
        match found.map(|(spot, row)| (spot, row.key, row.cells[1].len())) {
            Ok((spot, _, len)) if len == stored.1 => self.scores.value_mut(arena, spot, len).copy_from_slice(&cells[1]),
            Ok((spot, key, _)) => self.scores.replace(arena, spot, &Row { key, cells }),
            Err((spot, key)) => {
                self.shared += page.as_ref().map_or(0, Page::memory);
                // The members of a union or an intersection come in the order of their hashes.
                self.scores.insert_ordered(arena, spot, &Row { key, cells });
            }
        }
        if let Some(old) = old {
            self.order.remove(arena, self.order.seek(key_of(old), member).0);
        }
        let spot = self.order.seek(key_of(new), member).0;
        self.order.insert_ordered(arena, spot, &Row { key: key_of(new), cells: [name] });
        (old, Some(new))
    }

    pub(crate) fn remove(&mut self, arena: &Arena, member: &[u8], hint: Spot) -> bool {
        let Some(score) = self.score(member, hint) else { return false };
        self.order.remove(arena, self.order.seek(key_of(score), member).0);
        forget(&mut self.scores, &mut self.shared, arena, member, |_| true);
        true
    }

    fn remove_ranks(&mut self, arena: &Arena, ranks: Range<usize>) {
        if ranks.len() == self.len() {
            return *self = Sorted::default();
        }
        if ranks.len() <= MAX_EAGER {
            for row in self.order.rows(ranks.clone(), End::Front) {
                forget(&mut self.scores, &mut self.shared, arena, row.name(), |_| true);
            }
        } else {
            let mut removed = self.order.clone();
            removed.remove_range(arena, ranks.end..removed.len());
            removed.remove_range(arena, 0..ranks.start);
            let stale = self.stale.get_or_insert_default();
            stale.memory += removed.memory();
            stale.ranges.push(removed);
        }
        self.order.remove_range(arena, ranks);
    }

    fn forget_stale(&mut self, arena: &Arena, most: usize) -> usize {
        let Some(Stale { ranges, memory }) = self.stale.as_deref_mut() else { return 0 };
        let mut removed = ranges.pop().expect("there is a range while any row is stale");
        let count = most.min(removed.len());
        for row in removed.rows(0..count, End::Front) {
            // The member may have been added again since.
            let is_stale = |score| key_of(score) == row.key && self.order.seek(row.key, row.name()).1.is_none();
            forget(&mut self.scores, &mut self.shared, arena, row.name(), is_stale);
        }
        *memory -= removed.memory();
        removed.remove_range(arena, 0..count);
        *memory += removed.memory();
        ranges.extend(Some(removed).filter(|rest| !rest.is_empty()));
        self.stale.take_if(|stale| stale.ranges.is_empty());
        count
    }
}

/// Removes a member's row from the tree of scores, if it has one whose score is to go.
fn forget(scores: &mut Tree<2>, shared: &mut usize, arena: &Arena, member: &[u8], goes: impl FnOnce(f64) -> bool) {
    if let Ok((spot, row)) = scores.find(member, Spot::NOWHERE)
        && goes(Stored::read(&row.cells[1]))
    {
        *shared -= page_of(row.cells[0]).map_or(0, Page::memory);
        scores.remove(arena, spot);
    }
}

impl Type for Sorted {
    /// A member and its score.
    type Item<'a> = (Cell<'a>, f64);

    #[inline(always)]
    fn items(view: View<'_, Sorted>, ranks: Range<usize>, from: End) -> impl Iterator<Item = (Cell<'_>, f64)> {
        match view.form {
            Form::Packed(packed) => {
                Either::Left(packed.rows(ranks, from).map(|[it, score]| (it.into(), Stored::read(score))))
            }
            Form::Paged(set) => Either::Right(set.order.rows(ranks, from).map(|row| (row.cells[0], score_of(row.key)))),
        }
    }

    #[inline(always)]
    fn len(&self) -> usize {
        self.order.len()
    }

    #[inline(always)]
    fn memory(&self) -> usize {
        let stale = self.stale.as_ref().map_or(0, |stale| stale.memory);
        self.order.memory() + self.scores.memory() + stale - self.shared
    }

    fn kept(&self) -> usize {
        self.order.kept() + self.scores.kept()
    }

    fn freeze(&self) -> Sorted {
        // A reader needs to know only whether any row is stale.
        let stale = self.stale.as_ref().map(|_| Box::default());
        Sorted { order: self.order.freeze(), scores: self.scores.freeze(), shared: self.shared, stale }
    }

    fn is_still(&self, frozen: &Sorted) -> bool {
        self.order.is_still(&frozen.order)
    }

    fn relocate(&mut self, arena: &Arena, position: usize) -> Option<usize> {
        relocate_some(self.trees(), arena, position)
    }

    #[inline(always)]
    fn probe(&self, target: Target<'_>) -> Option<Probe<'_>> {
        match target {
            Target::Name(member) | Target::Placed(member) => self.scores.probe_name(member, size_of::<f64>()),
            Target::Score(score) => self.order.probe(key_of(score), RANGE_AHEAD),
            Target::Insertion(score) => self.order.probe(key_of(score), WHOLE_LEAF),
            _ => None,
        }
    }

    #[inline(always)]
    fn due(view: View<'_, Sorted>) -> Option<i64> {
        matches!(view.form, Form::Paged(Sorted { stale: Some(_), .. })).then_some(0)
    }

    fn tend(draft: &mut Draft<'_, Sorted>, _: i64, most: usize) -> usize {
        if let FormMut::Paged(set) = draft.value.form() { set.forget_stale(draft.arena, most) } else { 0 }
    }
}

impl<'a> View<'a, Sorted> {
    #[inline(always)]
    pub fn score(self, member: &[u8]) -> Option<f64> {
        match self.form {
            Form::Packed(packed) => packed.find(member).map(|(_, [_, score])| Stored::read(score)),
            Form::Paged(set) => set.score(member, self.hint),
        }
    }

    /// A member's rank, with its score.
    pub fn rank(self, member: &[u8]) -> Option<(usize, f64)> {
        match self.form {
            Form::Packed(packed) => packed.find(member).map(|(rank, [_, score])| (rank, Stored::read(score))),
            Form::Paged(_) => self.score(member).map(|score| (self.place(score, member).0, score)),
        }
    }

    /// How many items come before this one, and whether it is there.
    fn place(self, score: f64, member: &[u8]) -> (usize, bool) {
        let Form::Paged(set) = self.form else {
            let rank = self.iter().take_while(|(name, other)| (*other, name.bytes()) < (score, member)).count();
            return (rank, self.item(rank).is_some_and(|(name, other)| (other, name.bytes()) == (score, member)));
        };
        let (spot, row) = set.order.seek(key_of(score), member);
        (set.order.rank(spot), row.is_some())
    }

    /// The ranks of the members whose scores are in a range.
    #[inline]
    pub fn ranks_by_score(self, min: Bound<f64>, max: Bound<f64>) -> Range<usize> {
        self.ranks_between(min, max, |score, past| match self.form {
            _ if past && score == f64::INFINITY => self.len(),
            _ if !past && score == f64::NEG_INFINITY => 0,
            Form::Packed(_) => self.iter().take_while(|&(_, other)| other < score || past && other == score).count(),
            Form::Paged(set) => set.order.rank_of_key(key_of(score) + u64::from(past)),
        })
    }

    /// The ranks of the members in a range, if all have one score or their names rise with their scores.
    pub fn ranks_by_name(self, min: Bound<&[u8]>, max: Bound<&[u8]>) -> Range<usize> {
        let Some((_, score)) = self.item(0) else { return 0..0 };
        if self.item(self.len() - 1).is_some_and(|(_, last)| last != score) {
            return self.ranks_between(min, max, |name, past| self.bisect_by_name(name, past));
        }
        self.ranks_between(min, max, |name, past| {
            let (rank, is_there) = self.place(score, name);
            rank + usize::from(past && is_there)
        })
    }

    #[cold]
    fn bisect_by_name(self, name: &[u8], past: bool) -> usize {
        bisect(0..self.len(), |rank| {
            let order = self.item(rank).map(|(member, _)| member.bytes().cmp(name));
            order.is_some_and(|order| order.is_lt() || past && order.is_eq())
        })
    }

    /// `rank` counts the members before a bound, or those up to it if it is told to go past.
    #[inline(always)]
    fn ranks_between<B>(self, min: Bound<B>, max: Bound<B>, rank: impl Fn(B, bool) -> usize) -> Range<usize> {
        let at = |bound, is_max| match bound {
            Bound::Included(bound) => rank(bound, is_max),
            Bound::Excluded(bound) => rank(bound, !is_max),
            Bound::Unbounded => usize::from(is_max) * self.len(),
        };
        let start = at(min, false);
        start..at(max, true).max(start)
    }

    /// As for a hash.
    pub fn scan(self, cursor: u64, count: usize, mut visit: impl FnMut((Cell<'a>, f64))) -> u64 {
        let Form::Paged(set) = self.form else {
            self.iter().for_each(visit);
            return 0;
        };
        let show = |row: Row<'a, 2>| set.living(row).into_iter().for_each(|score| visit((row.cells[0], score)));
        set.scores.scan(cursor, count, |key| key, show).unwrap_or(0)
    }
}

impl Draft<'_, Sorted> {
    /// Gives a member the score that `decide` makes of its present one, if any. No score is NaN. Returns the old one.
    #[inline(always)]
    pub fn update(&mut self, member: &[u8], decide: impl FnOnce(Option<f64>) -> Option<f64>) -> Option<f64> {
        let (old, new) = match self.value.form() {
            FormMut::Paged(set) => set.update(self.arena, member, self.hint, decide),
            FormMut::Packed(_) => {
                let old = self.view().rank(member);
                let new = decide(old.map(|(_, score)| score)).filter(|&new| old.is_none_or(|(_, old)| old != new));
                new.into_iter().for_each(|new| self.move_packed(member, old.map(|(rank, _)| rank), new));
                (old.map(|(_, score)| score), new)
            }
        };
        if let Some(new) = new {
            self.note(1, &["ZADD"], || vec![DoubleText::new(new).to_vec(), member.into()]);
        }
        old
    }

    /// Returns whether the member is new.
    pub fn insert(&mut self, member: &[u8], score: f64) -> bool {
        self.update(member, |_| Some(score)).is_none()
    }

    fn move_packed(&mut self, member: &[u8], from: Option<usize>, score: f64) {
        let (rank, stored, arena) = (self.view().place(score, member).0, Stored::new(score), self.arena);
        match self.value.form() {
            FormMut::Packed(bytes) if Packed(bytes).has_room(1, &[member, stored.bytes()], MAX_PACKED) => {
                packed::insert(bytes, rank, &[member, stored.bytes()]);
                if let Some(old) = from.map(|old| old + usize::from(old >= rank)) {
                    packed::remove(bytes, old..old + 1);
                }
            }
            _ => {
                let add = |set: &mut Sorted, member: &[u8], score| {
                    _ = set.update(arena, member, Spot::NOWHERE, |_| Some(score))
                };
                add(
                    self.paged(|packed, set, _| packed.iter().for_each(|(it, score)| add(set, &it, score))),
                    member,
                    score,
                );
            }
        }
    }

    /// Returns whether there was such a member.
    pub fn remove(&mut self, member: &[u8]) -> bool {
        let removed = match self.value.form() {
            FormMut::Packed(bytes) => {
                let rank = Packed(bytes).find::<2>(member).map(|(rank, _)| rank);
                rank.map(|rank| packed::remove(bytes, rank..rank + 1)).is_some()
            }
            FormMut::Paged(set) => set.remove(self.arena, member, self.hint),
        };
        self.note(removed.into(), &["ZREM"], || vec![member.into()]);
        removed
    }

    /// Removes the members of ranks that exist, in a time that does not depend on their number.
    pub fn remove_ranks(&mut self, ranks: Range<usize>) {
        match self.value.form() {
            _ if ranks.is_empty() => return,
            FormMut::Packed(bytes) => packed::remove(bytes, ranks.clone()),
            FormMut::Paged(set) => set.remove_ranks(self.arena, ranks.clone()),
        }
        self.note(ranks.len(), &["ZREMRANGEBYRANK"], || vec![word(ranks.start), word(ranks.end - 1)]);
    }
}

#[cfg(test)]
mod tests;
