//! Sets.
//!
//! A paged set keeps its integers in a tree of their own, as keys with no strings. So a set of ids is narrow, and the
//! first member that is no integer converts nothing.

use std::ops::{Deref, Range};

use either::Either;
use pages::{Arena, Text};
use resp::parse_i64;

use crate::draft::FormMut;
use crate::hashed;
use crate::packed::{self, Packed};
use crate::tree::{Relocate, Row, Tree, relocate_some};
use crate::view::Form;
use crate::{Cell, Draft, End, Probe, Spot, Target, Type, View};

const MAX_PACKED: usize = 2048;
/// Past this many, integers take less room in a tree than as digits.
const MAX_PACKED_INTEGERS: usize = 24;
/// The significant bits of an integer that a cursor keeps, so that cursors stay below 2^53 for JavaScript.
const CURSOR_BITS: u32 = 46;
/// Where zero is among cursors, which start with those of strings.
const CURSOR_OF_ZERO: u64 = hashed::KEYS + (1 << 51);

#[derive(Clone, Default)]
pub struct Set {
    pub(crate) integers: Tree<0, 255>,
    pub(crate) strings: Tree<1>,
}

/// The bytes of a set's member, or of an array's value.
#[derive(Clone, Copy)]
pub enum Member<'a> {
    Stored(Cell<'a>),
    /// A number's, and how many of them there are.
    Digits([u8; 20], u8),
}

impl Member<'_> {
    pub(crate) fn of_key(key: u64) -> Self {
        Member::of_integer(integer_of(key))
    }

    #[inline]
    pub(crate) fn of_integer(integer: i64) -> Self {
        let (mut buffer, mut digits) = (itoa::Buffer::new(), [0; 20]);
        let text = buffer.format(integer);
        digits[..text.len()].copy_from_slice(text.as_bytes());
        Member::Digits(digits, text.len() as u8)
    }

    #[inline(always)]
    pub fn text(&self) -> Text<'_> {
        match self {
            Member::Stored(cell) => cell.text(),
            Member::Digits(digits, len) => Text::Bytes(&digits[..usize::from(*len)]),
        }
    }
}

impl Deref for Member<'_> {
    type Target = [u8];

    #[inline(always)]
    fn deref(&self) -> &[u8] {
        self.text().bytes()
    }
}

#[inline(always)]
fn key_of(integer: i64) -> u64 {
    (integer ^ i64::MIN) as u64
}

#[inline(always)]
fn integer_of(key: u64) -> i64 {
    key as i64 ^ i64::MIN
}

/// Integers are rounded down to a sign, an exponent and some bits, like floats.
fn cursor_of(key: u64) -> u64 {
    let (integer, magnitude) = (integer_of(key), integer_of(key).max(!integer_of(key)) as u64);
    let shift = (u64::BITS - magnitude.leading_zeros()).saturating_sub(CURSOR_BITS);
    let rounded = (u64::from(shift) << (CURSOR_BITS - 1)) + (magnitude >> shift);
    if integer < 0 { CURSOR_OF_ZERO - 1 - rounded } else { CURSOR_OF_ZERO + rounded }
}

/// The least key that has this cursor or a later one.
fn key_at(cursor: u64) -> u64 {
    (0..u64::BITS)
        .rev()
        .fold(0, |key, bit| if cursor_of(key | ((1 << bit) - 1)) < cursor { key | 1 << bit } else { key })
}

impl Set {
    #[inline(always)]
    fn find_integer(&self, integer: i64, hint: Spot) -> Result<Spot, Spot> {
        if hint != Spot::NOWHERE && self.integers.row(hint).is_some_and(|row| row.key == key_of(integer)) {
            return Ok(hint);
        }
        let (spot, row) = self.integers.seek(key_of(integer), &[]);
        row.map(|_| spot).ok_or(spot)
    }

    fn insert(&mut self, arena: &Arena, member: &[u8], hint: Spot) -> bool {
        if let Some(integer) = parse_i64(member) {
            let Err(spot) = self.find_integer(integer, hint) else { return false };
            self.integers.insert_ordered(arena, spot, &Row { key: key_of(integer), cells: [] });
        } else {
            let Err((spot, key)) = self.strings.find(member, hint) else { return false };
            self.strings.insert(arena, spot, &Row { key, cells: [member.into()] });
        }
        true
    }

    fn remove(&mut self, arena: &Arena, member: &[u8], hint: Spot) -> bool {
        if let Some(integer) = parse_i64(member) {
            return self.find_integer(integer, hint).map(|spot| self.integers.remove(arena, spot)).is_ok();
        }
        let Ok((spot, _)) = self.strings.find(member, hint) else { return false };
        self.strings.remove(arena, spot);
        true
    }
}

impl Type for Set {
    type Item<'a> = Member<'a>;

    /// A set that has only integers has them in order, as in Redis.
    #[inline(always)]
    fn items(view: View<'_, Set>, ranks: Range<usize>, from: End) -> impl Iterator<Item = Member<'_>> {
        let set = match view.form {
            Form::Packed(packed) => {
                return Either::Left(packed.rows(ranks, from).map(|[it]| Member::Stored(it.into())));
            }
            Form::Paged(set) => set,
        };
        let later = ranks.start.saturating_sub(set.integers.len())..ranks.end.saturating_sub(set.integers.len());
        let (mut integers, mut strings) = (set.integers.rows(ranks, from), set.strings.rows(later, from));
        Either::Right(std::iter::from_fn(move || {
            let mut integer = || integers.next().map(|row| Member::of_key(row.key));
            let mut string = || strings.next().map(|row| Member::Stored(row.cells[0]));
            if from == End::Front { integer().or_else(string) } else { string().or_else(integer) }
        }))
    }

    #[inline(always)]
    fn len(&self) -> usize {
        self.integers.len() + self.strings.len()
    }

    #[inline(always)]
    fn memory(&self) -> usize {
        self.integers.memory() + self.strings.memory()
    }

    fn kept(&self) -> usize {
        self.integers.kept() + self.strings.kept()
    }

    fn freeze(&self) -> Set {
        Set { integers: self.integers.freeze(), strings: self.strings.freeze() }
    }

    fn is_still(&self, frozen: &Set) -> bool {
        self.integers.is_still(&frozen.integers) && self.strings.is_still(&frozen.strings)
    }

    fn relocate(&mut self, arena: &Arena, position: usize) -> Option<usize> {
        relocate_some([&mut self.integers as &mut dyn Relocate, &mut self.strings], arena, position)
    }

    #[inline(always)]
    fn probe(&self, target: Target<'_>) -> Option<Probe<'_>> {
        let Target::Name(member) = target else { return None };
        match parse_i64(member) {
            Some(integer) => self.integers.probe(key_of(integer), 0),
            None => self.strings.probe_name(member, 0),
        }
    }
}

impl<'a> View<'a, Set> {
    #[inline(always)]
    pub fn contains(self, member: &[u8]) -> bool {
        match self.form {
            Form::Packed(packed) => packed.find::<1>(member).is_some(),
            Form::Paged(set) => match parse_i64(member) {
                Some(integer) => set.find_integer(integer, self.hint).is_ok(),
                None => set.strings.read(member, self.hint, drop).is_some(),
            },
        }
    }

    pub fn has_only_integers(self) -> bool {
        match self.form {
            Form::Packed(_) => self.iter().all(|member| parse_i64(&member).is_some()),
            Form::Paged(set) => set.strings.is_empty(),
        }
    }

    /// As for a hash.
    pub fn scan(self, cursor: u64, count: usize, mut visit: impl FnMut(Member<'a>)) -> u64 {
        let Form::Paged(set) = self.form else {
            self.iter().for_each(visit);
            return 0;
        };
        let next = set.strings.scan(cursor, count, |key| key, |row| visit(Member::Stored(row.cells[0])));
        let integers = || set.integers.scan(key_at(cursor), count, cursor_of, |row| visit(Member::of_key(row.key)));
        next.or_else(integers).unwrap_or(0)
    }
}

impl Draft<'_, Set> {
    #[inline(always)]
    fn unpacked(&mut self) -> &mut Set {
        self.paged(|packed, set, arena| packed.iter().for_each(|member| _ = set.insert(arena, &member, Spot::NOWHERE)))
    }
    /// Returns whether the member is new.
    #[inline]
    pub fn insert(&mut self, member: &[u8]) -> bool {
        let is_new = self.insert_packed(member).unwrap_or_else(|| {
            let (arena, hint) = (self.arena, self.hint);
            self.unpacked().insert(arena, member, hint)
        });
        self.note(is_new.into(), &["SADD"], || vec![member.into()]);
        is_new
    }

    /// `None` means that the set is paged, or has to be.
    #[inline]
    fn insert_packed(&mut self, member: &[u8]) -> Option<bool> {
        let FormMut::Packed(bytes) = self.value.form() else { return None };
        let packed = Packed(bytes);
        if packed.find::<1>(member).is_some() {
            return Some(false);
        }
        let count_lesser =
            |new| packed.rows(0..usize::MAX, End::Front).map(|[old]| Some(usize::from(parse_i64(old)? < new))).sum();
        let index = match parse_i64(member).and_then(count_lesser) {
            Some(_) if packed.len() >= MAX_PACKED_INTEGERS => return None,
            place => place.unwrap_or(packed.len()),
        };
        packed.has_room(1, &[member], MAX_PACKED).then(|| packed::insert(bytes, index, &[member]))?;
        Some(true)
    }

    /// Returns whether there was such a member.
    #[inline]
    pub fn remove(&mut self, member: &[u8]) -> bool {
        let removed = match self.value.form() {
            FormMut::Packed(bytes) => {
                let index = Packed(bytes).find::<1>(member).map(|(index, _)| index);
                index.map(|index| packed::remove(bytes, index..index + 1)).is_some()
            }
            FormMut::Paged(set) => set.remove(self.arena, member, self.hint),
        };
        self.note(removed.into(), &["SREM"], || vec![member.into()]);
        removed
    }

    /// Removes all but these of its members. Unless there is a log, that takes no time for those that go.
    pub fn keep_only<'m>(&mut self, members: impl Iterator<Item = Member<'m>>) {
        let (mut rest, arena) = (Set::default(), self.arena);
        members.for_each(|member| _ = rest.insert(arena, &member, Spot::NOWHERE));
        let old = std::mem::replace(self.unpacked(), rest.clone());
        let [old, rest] = [&old, &rest].map(|set| View { form: Form::Paged(set), hint: Spot::NOWHERE });
        let gone = old.iter().filter(|member| !rest.contains(member));
        self.note(old.len() - rest.len(), &["SREM"], || gone.map(|member| member.to_vec()).collect());
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;
    use crate::Owned;
    use crate::draft::word;
    use crate::testing::{Trial, arena};

    type Model = BTreeSet<Vec<u8>>;

    fn integer(random: &mut fastrand::Rng) -> Vec<u8> {
        word(random.i64(..) >> random.u8(..64))
    }

    #[test]
    fn a_set_agrees_with_a_plain_one() {
        let plain = |view: View<'_, Set>| view.iter().map(|member| member.to_vec()).collect();
        Trial::run(plain, |draft, model: &mut Model, trial| {
            let member = if trial.random.bool() { trial.name() } else { integer(&mut trial.random) };
            assert_eq!(draft.view().contains(&member), model.contains(&member));
            if trial.random.u8(..3) == 0 {
                assert_eq!(draft.remove(&member), model.remove(&member));
            } else {
                assert_eq!(draft.insert(&member), model.insert(member));
            }
        });
    }

    #[test]
    fn a_set_of_integers_is_in_order_at_any_size() {
        let (arena, mut set, mut random) = (arena(), Owned::<Set>::default(), fastrand::Rng::with_seed(1));
        for _ in 0..600 {
            set.draft(&arena).insert(&integer(&mut random));
            assert!(set.view().iter().map(|member| parse_i64(&member)).is_sorted());
        }
    }

    #[test]
    fn a_scan_shows_each_lasting_member_once_with_cursors_that_javascript_keeps() {
        let (arena, mut set, mut random) = (arena(), Owned::<Set>::default(), fastrand::Rng::with_seed(2));
        let ends = (0..50).flat_map(|step| [i64::MIN + step, i64::MAX - step]).map(word);
        let lasting: Model =
            (0..3000).flat_map(|n| [integer(&mut random), format!("m{n}").into()]).chain(ends).collect();
        lasting.iter().for_each(|member| assert!(set.draft(&arena).insert(member)));
        let (mut cursor, mut seen) = (None, Vec::new());
        while cursor != Some(0) {
            cursor = Some(set.view().scan(cursor.unwrap_or(0), 10, |member| seen.push(member.to_vec())));
            assert!(cursor < Some(1 << 53));
            set.draft(&arena).insert(&integer(&mut random));
            set.draft(&arena).insert(format!("new{}", seen.len()).as_bytes());
        }
        seen.retain(|member| lasting.contains(member));
        seen.sort();
        assert!(seen.iter().eq(&lasting));
    }
}
