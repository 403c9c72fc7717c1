//! Reading a collection of a known type, now or later.

use std::ops::Range;

use pages::Arena;

use crate::packed::Packed;
use crate::{Draft, End, Spot, Subject, Type};

pub(crate) enum Form<'a, T> {
    Packed(Packed<'a>),
    Paged(&'a T),
}

/// A collection where it lies. The default is an empty one, which is what a missing key holds.
pub struct View<'a, T> {
    pub(crate) form: Form<'a, T>,
    pub(crate) hint: Spot,
}

impl<T> Clone for Form<'_, T> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<T> Copy for Form<'_, T> {}

impl<T> Clone for View<'_, T> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<T> Copy for View<'_, T> {}

impl<T> Default for View<'_, T> {
    fn default() -> Self {
        View { form: Form::Packed(Packed(&[])), hint: Spot::NOWHERE }
    }
}

impl<'a, T: Type> View<'a, T> {
    /// Tells where a [`crate::Probe`] has seen the name that will be asked for. A wrong hint costs only time.
    #[inline(always)]
    pub fn hinted(self, hint: Spot) -> Self {
        View { hint, ..self }
    }

    #[inline(always)]
    pub fn len(self) -> usize {
        match self.form {
            Form::Packed(packed) => packed.len(),
            Form::Paged(paged) => paged.len(),
        }
    }

    /// The bytes that it takes.
    #[inline]
    pub fn size(self) -> usize {
        match self.form {
            Form::Packed(packed) => packed.0.len(),
            Form::Paged(paged) => paged.memory(),
        }
    }

    #[inline(always)]
    pub fn is_packed(self) -> bool {
        matches!(self.form, Form::Packed(_))
    }

    /// Whether there is no such key, or should be none.
    #[inline(always)]
    pub fn is_empty(self) -> bool {
        match self.form {
            Form::Packed(packed) => packed.len() == 0,
            Form::Paged(paged) => paged.is_empty(),
        }
    }

    /// See [`Type::items`]. Starting takes logarithmic time. A rank means the same item for as long as the collection
    /// is unchanged, in the types that have no order too.
    #[inline(always)]
    pub fn items(self, ranks: Range<usize>, from: End) -> impl Iterator<Item = T::Item<'a>> {
        T::items(self, ranks, from)
    }

    #[inline(always)]
    pub fn iter(self) -> impl Iterator<Item = T::Item<'a>> {
        self.items(0..usize::MAX, End::Front)
    }

    #[inline]
    pub fn item(self, rank: usize) -> Option<T::Item<'a>> {
        self.items(rank..rank.saturating_add(1), End::Front).next()
    }

    /// The collection as it is now, for reading after its key has changed. This takes constant time.
    pub fn freeze(self) -> Owned<T> {
        match self.form {
            Form::Packed(packed) => Owned::Packed(packed.0.to_vec()),
            Form::Paged(paged) => Owned::Paged(paged.freeze()),
        }
    }

    /// A copy that can be changed and given to a key. The view must not be of a frozen version.
    pub fn duplicate(self) -> Owned<T> {
        match self.form {
            Form::Packed(packed) => Owned::Packed(packed.0.to_vec()),
            Form::Paged(paged) => Owned::Paged(paged.clone()),
        }
    }

    /// True only if it is the same as a frozen version. This takes constant time.
    pub fn is_still(self, frozen: &Owned<T>) -> bool {
        match (self.form, frozen) {
            (Form::Packed(packed), Owned::Packed(bytes)) => packed.0 == bytes,
            (Form::Paged(paged), Owned::Paged(frozen)) => paged.is_still(frozen),
            _ => false,
        }
    }
}

/// A collection apart from a key: a frozen version, or a new one that is being built.
#[derive(Clone)]
pub enum Owned<T> {
    Packed(Vec<u8>),
    Paged(T),
}

impl<T> Default for Owned<T> {
    fn default() -> Self {
        Owned::Packed(Vec::new())
    }
}

impl<T: Type> Owned<T> {
    #[inline(always)]
    pub fn view(&self) -> View<'_, T> {
        let form = match self {
            Owned::Packed(bytes) => Form::Packed(Packed(bytes)),
            Owned::Paged(paged) => Form::Paged(paged),
        };
        View { form, hint: Spot::NOWHERE }
    }

    /// It must not be a frozen version.
    #[inline(always)]
    pub fn draft<'a>(&'a mut self, arena: &'a Arena) -> Draft<'a, T> {
        Draft::new(Subject::Owned(self), arena, Spot::NOWHERE, None)
    }

    /// See [`Type::kept`].
    pub fn kept(&self) -> usize {
        if let Owned::Paged(paged) = self { paged.kept() } else { self.memory() }
    }

    /// The bytes that it keeps allocated, if nothing shares them.
    pub fn memory(&self) -> usize {
        match self {
            Owned::Packed(bytes) => bytes.capacity(),
            Owned::Paged(paged) => paged.memory(),
        }
    }
}
