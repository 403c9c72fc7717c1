//! Changing a collection of a known type.

use pages::Arena;

use crate::view::Form;
use crate::{Owned, Spot, Type, View};

/// A change, as the Redis command that makes it with no clock or random choice involved. The key is left out.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Edit {
    /// The words before the key.
    pub command: &'static [&'static str],
    pub args: Vec<Vec<u8>>,
}

/// What a draft changes.
pub enum Subject<'a, T> {
    Owned(&'a mut Owned<T>),
    /// A key's paged collection, where it lies.
    Paged(&'a mut T),
}

pub(crate) enum FormMut<'a, T> {
    Packed(&'a mut Vec<u8>),
    Paged(&'a mut T),
}

impl<T> Subject<'_, T> {
    #[inline(always)]
    pub(crate) fn form(&mut self) -> FormMut<'_, T> {
        match self {
            Subject::Owned(Owned::Packed(bytes)) => FormMut::Packed(bytes),
            Subject::Owned(Owned::Paged(paged)) => FormMut::Paged(paged),
            Subject::Paged(paged) => FormMut::Paged(paged),
        }
    }
}

/// A collection that is being changed. It counts its changes, and spells them out if it has a log.
pub struct Draft<'a, T> {
    pub(crate) value: Subject<'a, T>,
    pub(crate) arena: &'a Arena,
    pub(crate) hint: Spot,
    changes: usize,
    /// Whether any of them is to its items.
    has_changed_items: bool,
    log: Option<&'a mut Vec<Edit>>,
}

impl<'a, T: Type> Draft<'a, T> {
    /// See [`View::hinted`] for the hint.
    #[inline(always)]
    pub fn new(value: Subject<'a, T>, arena: &'a Arena, hint: Spot, log: Option<&'a mut Vec<Edit>>) -> Self {
        Draft { value, arena, hint, changes: 0, has_changed_items: false, log }
    }

    #[inline(always)]
    pub fn view(&self) -> View<'_, T> {
        match &self.value {
            Subject::Owned(owned) => owned.view().hinted(self.hint),
            Subject::Paged(paged) => View { form: Form::Paged(paged), hint: self.hint },
        }
    }

    #[inline(always)]
    pub fn len(&self) -> usize {
        self.view().len()
    }

    #[inline(always)]
    pub fn is_empty(&self) -> bool {
        self.view().is_empty()
    }

    /// How many items have been added, changed or removed.
    #[inline(always)]
    pub fn changes(&self) -> usize {
        self.changes
    }

    /// False if it has only changed a stream's groups or counts. As in Redis, that breaks no `WATCH`.
    #[inline(always)]
    pub fn has_changed_items(&self) -> bool {
        self.has_changed_items
    }

    /// Every change is followed by this.
    #[inline(always)]
    pub(crate) fn note(&mut self, count: usize, command: &'static [&'static str], args: impl FnOnce() -> Vec<Vec<u8>>) {
        self.changes += count;
        self.has_changed_items |= count > 0
            && !matches!(command, ["XGROUP", _] | ["XACK" | "XNACK" | "XCFGSET" | "XIDMPRECORD" | "XCLAIM" | "XSETID"]);
        if let Some(log) = self.log.as_mut().filter(|_| count > 0) {
            log.push(Edit { command, args: args() });
        }
    }

    /// The paged form, which `fill` makes from the packed one if need be.
    #[inline(always)]
    pub(crate) fn paged(&mut self, fill: impl FnOnce(View<'_, T>, &mut T, &Arena)) -> &mut T {
        #[cold]
        fn unpack<T: Type>(value: &mut Owned<T>, arena: &Arena, fill: impl FnOnce(View<'_, T>, &mut T, &Arena)) {
            let mut paged = T::default();
            fill(value.view(), &mut paged, arena);
            *value = Owned::Paged(paged);
        }
        if let Subject::Owned(value @ Owned::Packed(_)) = &mut self.value {
            unpack(value, self.arena, fill);
        }
        let FormMut::Paged(paged) = self.value.form() else { unreachable!("it has just been unpacked") };
        paged
    }
}

/// A number as a command's argument.
pub(crate) fn word(number: impl itoa::Integer) -> Vec<u8> {
    itoa::Buffer::new().format(number).into()
}
