//! Hashes: fields with values, and perhaps deadlines.
//!
//! A packed hash keeps its fields in the order of their writing, and gets a third column with its first deadline.

use std::ops::Range;

use either::Either;
use pages::Arena;

use crate::draft::{FormMut, word};
use crate::packed::{self, Packed};
use crate::tree::{Relocate, Row, Tree, relocate_some};
use crate::view::Form;
use crate::{Cell, Draft, End, Probe, Sorted, Spot, Target, Type, View};

const MAX_PACKED: usize = 8 * 1024;
/// How much of a value is fetched ahead with its field.
const VALUE_AHEAD: usize = 40;
const DEADLINE: usize = 2;

#[derive(Clone, Default)]
pub struct Hash {
    fields: Tree<2>,
    /// The fields that have a deadline, with that as their score.
    deadlines: Option<Box<Sorted>>,
}

fn packed_deadline(bytes: &[u8]) -> Option<i64> {
    bytes.first_chunk().map(|&bytes| i64::from_le_bytes(bytes))
}

impl Hash {
    #[inline]
    fn put(&mut self, arena: &Arena, name: &[u8], value: &[u8], hint: Spot) -> bool {
        let (spot, old) = match self.fields.find(name, hint) {
            Ok(found) => found,
            Err((spot, key)) => {
                self.fields.insert(arena, spot, &Row { key, cells: [name.into(), value.into()] });
                return true;
            }
        };
        if old.cells[1].inline().is_some_and(|old| old.len() == value.len()) {
            self.fields.value_mut(arena, spot, value.len()).copy_from_slice(value);
        } else {
            let key = old.key;
            self.fields.replace(arena, spot, &Row { key, cells: [name.into(), value.into()] });
        }
        false
    }

    /// What is left to fetch once the search for a field's deadline has ended at a spot.
    #[inline]
    pub(crate) fn probe_past_deadline(&self, name: &[u8], spot: Spot, is_placed: bool) -> Option<Probe<'_>> {
        let deadlines = self.deadlines.as_ref()?;
        match deadlines.score(name, spot) {
            Some(_) if is_placed => deadlines.probe_place(name, spot),
            Some(_) => None,
            None => self.fields.probe_name(name, 0),
        }
    }

    /// Returns whether that changed anything.
    #[inline]
    fn set_deadline(&mut self, arena: &Arena, name: &[u8], deadline: Option<i64>) -> bool {
        if let Some(deadline) = deadline {
            self.deadlines.get_or_insert_default().update(arena, name, Spot::NOWHERE, |_| Some(deadline as f64));
            return true;
        }
        let removed = self.deadlines.as_mut().is_some_and(|deadlines| deadlines.remove(arena, name, Spot::NOWHERE));
        self.deadlines.take_if(|deadlines| deadlines.is_empty());
        removed
    }
}

impl Type for Hash {
    /// A field and its value.
    type Item<'a> = [Cell<'a>; 2];

    #[inline(always)]
    fn items(view: View<'_, Hash>, ranks: Range<usize>, from: End) -> impl Iterator<Item = [Cell<'_>; 2]> {
        match view.form {
            Form::Packed(packed) => {
                Either::Left(packed.rows(ranks, from).map(|[name, value, _]| [name.into(), value.into()]))
            }
            Form::Paged(hash) => Either::Right(hash.fields.rows(ranks, from).map(|row| row.cells)),
        }
    }

    #[inline(always)]
    fn len(&self) -> usize {
        self.fields.len()
    }

    #[inline(always)]
    fn memory(&self) -> usize {
        self.fields.memory() + self.deadlines.as_ref().map_or(0, |deadlines| deadlines.memory())
    }

    fn kept(&self) -> usize {
        self.fields.kept() + self.deadlines.as_ref().map_or(0, |deadlines| deadlines.kept())
    }

    fn freeze(&self) -> Hash {
        Hash { fields: self.fields.freeze(), deadlines: self.deadlines.as_ref().map(|sorted| sorted.freeze().into()) }
    }

    fn is_still(&self, frozen: &Hash) -> bool {
        self.fields.is_still(&frozen.fields)
            && match (&self.deadlines, &frozen.deadlines) {
                (Some(own), Some(theirs)) => own.is_still(theirs),
                (own, theirs) => own.is_none() && theirs.is_none(),
            }
    }

    fn relocate(&mut self, arena: &Arena, position: usize) -> Option<usize> {
        let deadlines = self.deadlines.iter_mut().flat_map(|deadlines| deadlines.trees());
        relocate_some([&mut self.fields as &mut dyn Relocate].into_iter().chain(deadlines), arena, position)
    }

    #[inline(always)]
    fn probe(&self, target: Target<'_>) -> Option<Probe<'_>> {
        match (target, &self.deadlines) {
            (Target::Deadline(name) | Target::PlacedDeadline(name), Some(deadlines)) => {
                deadlines.probe(Target::Name(name))
            }
            (Target::Name(name) | Target::Deadline(name) | Target::PlacedDeadline(name), _) => {
                self.fields.probe_name(name, VALUE_AHEAD)
            }
            _ => None,
        }
    }

    #[inline(always)]
    fn due(view: View<'_, Hash>) -> Option<i64> {
        if view.may_have_deadlines() { view.soonest().map(|(_, deadline)| deadline) } else { None }
    }

    fn tend(draft: &mut Draft<'_, Hash>, now: i64, most: usize) -> usize {
        let mut name = Vec::new();
        let remove_one = |_: &usize| {
            let Some((field, _)) = draft.view().soonest().filter(|&(_, deadline)| deadline < now) else { return false };
            field.bytes().clone_into(&mut name);
            draft.remove(&name)
        };
        (0..most).take_while(remove_one).count()
    }
}

impl<'a> View<'a, Hash> {
    #[inline(always)]
    pub fn get(self, name: &[u8]) -> Option<Cell<'a>> {
        match self.form {
            Form::Packed(packed) => packed.find(name).map(|(_, [_, value, _])| value.into()),
            Form::Paged(hash) => hash.fields.read(name, self.hint, |row| row.cells[1]),
        }
    }

    /// A packed hash goes on saying so once its last deadline has been taken away.
    #[inline(always)]
    pub fn may_have_deadlines(self) -> bool {
        match self.form {
            Form::Packed(packed) => packed.columns() > DEADLINE,
            Form::Paged(hash) => hash.deadlines.is_some(),
        }
    }

    /// In Unix milliseconds. A field is alive at its deadline and dead after it.
    pub fn deadline(self, name: &[u8]) -> Option<i64> {
        match self.form {
            Form::Packed(packed) => packed_deadline(packed.find::<3>(name)?.1[DEADLINE]),
            Form::Paged(hash) => Some(hash.deadlines.as_ref()?.score(name, self.hint)? as i64),
        }
    }

    /// The field with the earliest deadline.
    pub fn soonest(self) -> Option<(Cell<'a>, i64)> {
        match self.form {
            Form::Packed(packed) => {
                let timed = |[name, _, deadline]: [&'a [u8]; 3]| Some((name.into(), packed_deadline(deadline)?));
                packed.rows(0..usize::MAX, End::Front).filter_map(timed).min_by_key(|&(_, deadline)| deadline)
            }
            Form::Paged(hash) => hash.deadlines.as_ref()?.first().map(|(name, deadline)| (name, deadline as i64)),
        }
    }

    /// Shows about `count` fields, and returns the cursor to go on from, or zero at the end. However the hash changes
    /// between calls, a field that is there throughout is shown exactly once.
    pub fn scan(self, cursor: u64, count: usize, mut visit: impl FnMut([Cell<'a>; 2])) -> u64 {
        let Form::Paged(hash) = self.form else {
            self.iter().for_each(visit);
            return 0;
        };
        hash.fields.scan(cursor, count, |key| key, |row| visit(row.cells)).unwrap_or(0)
    }
}

impl Draft<'_, Hash> {
    fn unpacked(&mut self) -> &mut Hash {
        self.paged(|packed, hash, arena| {
            for [name, value] in packed.iter() {
                hash.put(arena, &name, &value, Spot::NOWHERE);
                hash.set_deadline(arena, &name, packed.deadline(&name));
            }
        })
    }

    #[inline(always)]
    fn put(&mut self, name: &[u8], value: &[u8]) -> bool {
        if let FormMut::Packed(bytes) = self.value.form() {
            let index = Packed(bytes).find::<3>(name).map(|(index, _)| index);
            if Packed(bytes).has_room(index.is_none().into(), &[name, value], MAX_PACKED) {
                match index {
                    Some(index) => packed::replace(bytes, index, 1, value),
                    None => packed::insert(bytes, Packed(bytes).len(), &[name, value]),
                }
                return index.is_none();
            }
        }
        let (arena, hint) = (self.arena, self.hint);
        self.unpacked().put(arena, name, value, hint)
    }

    /// Gives a field a value and no deadline. Returns whether the field is new.
    #[inline(always)]
    pub fn insert(&mut self, name: &[u8], value: &[u8]) -> bool {
        let is_new = self.put(name, value);
        if !is_new && self.view().may_have_deadlines() {
            self.retime(name, None);
        }
        self.note(1, &["HSET"], || vec![name.into(), value.into()]);
        is_new
    }

    /// The same, but the field keeps its deadline.
    pub fn update(&mut self, name: &[u8], value: &[u8]) -> bool {
        let is_new = self.put(name, value);
        self.note(1, &["HSETEX"], || [b"KEEPTTL", &b"FIELDS"[..], b"1", name, value].map(Vec::from).into());
        is_new
    }

    /// Returns whether there was such a field.
    pub fn remove(&mut self, name: &[u8]) -> bool {
        match self.value.form() {
            FormMut::Packed(bytes) => {
                let Some((index, _)) = Packed(bytes).find::<3>(name) else { return false };
                packed::remove(bytes, index..index + 1);
            }
            FormMut::Paged(hash) => {
                let Ok((spot, _)) = hash.fields.find(name, self.hint) else { return false };
                hash.fields.remove(self.arena, spot);
                hash.set_deadline(self.arena, name, None);
            }
        }
        self.note(1, &["HDEL"], || vec![name.into()]);
        true
    }

    /// Gives a field a deadline below 2^53, or takes it away. Returns whether there was anything to change.
    pub fn set_deadline(&mut self, name: &[u8], deadline: Option<i64>) -> bool {
        let changed = self.view().get(name).is_some() && self.retime(name, deadline);
        self.note_deadline(changed, name, deadline);
        changed
    }

    /// Gives a field a deadline if `allows` accepts the one that it has, and tells whether it did. `None` means that
    /// there is no such field.
    #[inline]
    pub fn set_deadline_if(
        &mut self,
        name: &[u8],
        deadline: i64,
        allows: impl FnOnce(Option<i64>) -> bool,
    ) -> Option<bool> {
        let mut is_set = None;
        if let FormMut::Paged(Hash { fields, deadlines: Some(deadlines) }) = self.value.form() {
            deadlines.update(self.arena, name, self.hint, |old| {
                // A field that has a deadline exists.
                let exists = old.is_some() || fields.find(name, Spot::NOWHERE).is_ok();
                is_set = exists.then(|| allows(old.map(|old| old as i64)));
                is_set?.then_some(deadline as f64)
            });
        } else {
            self.view().get(name)?;
            is_set = Some(allows(self.view().deadline(name)) && self.retime(name, Some(deadline)));
        }
        self.note_deadline(is_set?, name, Some(deadline));
        is_set
    }

    fn note_deadline(&mut self, changed: bool, name: &[u8], deadline: Option<i64>) {
        let args = || deadline.map(word).into_iter().chain([&b"FIELDS"[..], b"1", name].map(Vec::from)).collect();
        self.note(changed.into(), if deadline.is_some() { &["HPEXPIREAT"] } else { &["HPERSIST"] }, args);
    }

    fn retime(&mut self, name: &[u8], deadline: Option<i64>) -> bool {
        let bytes = match self.value.form() {
            FormMut::Packed(bytes) => bytes,
            FormMut::Paged(hash) => return hash.set_deadline(self.arena, name, deadline),
        };
        let (index, [_, _, old]) = Packed(bytes).find(name).expect("the field exists");
        if old.is_empty() && deadline.is_none() {
            return false;
        }
        if Packed(bytes).columns() == DEADLINE {
            packed::add_column(bytes);
        }
        packed::replace(bytes, index, DEADLINE, deadline.map(i64::to_le_bytes).as_slice().as_flattened());
        true
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use super::*;
    use crate::Owned;
    use crate::testing::{Trial, text};

    type Model = BTreeMap<Vec<u8>, (Vec<u8>, Option<i64>)>;

    fn plain(view: View<'_, Hash>) -> Model {
        view.iter().map(|[name, value]| (name.to_vec(), (value.to_vec(), view.deadline(&name)))).collect()
    }

    #[test]
    fn a_hash_agrees_with_a_map() {
        Trial::run(plain, |draft, model: &mut Model, trial| {
            let (name, value, time) = (trial.name(), text(&mut trial.random), trial.random.i64(0..1000));
            match trial.random.u8(..12) {
                0..4 => assert_eq!(draft.insert(&name, &value), model.insert(name.clone(), (value, None)).is_none()),
                4..6 => {
                    assert_eq!(draft.update(&name, &value), !model.contains_key(&name));
                    model.entry(name.clone()).or_default().0 = value;
                }
                6..8 => assert_eq!(draft.remove(&name), model.remove(&name).is_some()),
                8 => {
                    let allows = |old: Option<i64>| old.map_or(time % 3 > 0, |old| old < time);
                    let is_set = model.get(&name).map(|field| allows(field.1));
                    assert_eq!(draft.set_deadline_if(&name, time, allows), is_set);
                    model
                        .get_mut(&name)
                        .into_iter()
                        .filter(|field| allows(field.1))
                        .for_each(|field| field.1 = Some(time));
                }
                9..11 => {
                    let deadline = (time % 4 > 0).then_some(time);
                    let old = model.get_mut(&name).map(|field| std::mem::replace(&mut field.1, deadline));
                    assert_eq!(draft.set_deadline(&name, deadline), old.is_some_and(|old| old.or(deadline).is_some()));
                }
                _ => {
                    let before = model.len();
                    model.retain(|_, (_, deadline)| deadline.is_none_or(|deadline| deadline >= time / 8));
                    assert_eq!(Hash::tend(draft, time / 8, usize::MAX), before - model.len());
                    assert_eq!(Hash::due(draft.view()), model.values().filter_map(|field| field.1).min());
                }
            }
            assert_eq!(draft.view().get(&name).as_deref(), model.get(&name).map(|field| &field.0[..]));
            assert_eq!(draft.len(), model.len());
        });
    }

    #[test]
    fn a_small_hash_keeps_the_order_of_writing() {
        let (arena, mut hash) = (crate::testing::arena(), Owned::<Hash>::default());
        (0..128).for_each(|number| assert!(hash.draft(&arena).insert(&word(number), b"value")));
        assert!(hash.view().iter().map(|[name, _]| name.to_vec()).eq((0..128).map(word)));
    }
}
