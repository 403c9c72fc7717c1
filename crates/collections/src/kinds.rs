//! The types of collection, and values of any of them.

use std::ops::Range;

use pages::Arena;

use crate::packed::Packed;
use crate::view::Form;
use crate::{Array, Draft, End, Hash, List, Owned, Probe, Set, Sorted, Spot, Stream, View};

/// What a command is about to look for in a collection.
#[derive(Clone, Copy)]
pub enum Target<'a> {
    /// A field or a member.
    Name(&'a [u8]),
    /// A member of a sorted set, and then its place in the order.
    Placed(&'a [u8]),
    /// A field's deadline, or the field if it has none.
    Deadline(&'a [u8]),
    /// The same, and then the deadline's place in the order.
    PlacedDeadline(&'a [u8]),
    /// The start of a range.
    Score(f64),
    /// The place where a member with this score is to go.
    Insertion(f64),
    /// An element of an array.
    Index(u64),
    /// The first or last item of a list or stream.
    Outermost(End),
    /// The place beyond it, where another is to go.
    Beyond(End),
}

/// The paged form of a type of collection. Cloning one shares its pages.
pub trait Type: Variant + Clone + Default + Send + Sync + 'static {
    type Item<'a>;

    /// The items of some ranks, from one end of that range to the other. The range may reach past the last.
    fn items(view: View<'_, Self>, ranks: Range<usize>, from: End) -> impl Iterator<Item = Self::Item<'_>>;

    fn len(&self) -> usize;

    /// Whether a key that holds it should go.
    fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// The bytes of all its pages, shared or not.
    fn memory(&self) -> usize;

    /// For a frozen version or a scratch value: no less than what it adds to the clients' account.
    fn kept(&self) -> usize {
        self.memory()
    }

    /// A version that is only for reading, and does not count as data.
    fn freeze(&self) -> Self;

    /// Whether nothing has been written to it since `frozen` was taken from it.
    fn is_still(&self, frozen: &Self) -> bool;

    /// Takes a step of compaction. Starting from zero, each step tells where the next goes on.
    fn relocate(&mut self, arena: &Arena, position: usize) -> Option<usize>;

    fn probe(&self, _: Target<'_>) -> Option<Probe<'_>> {
        None
    }

    /// The Unix millisecond after which it needs [`Self::tend`].
    fn due(_: View<'_, Self>) -> Option<i64> {
        None
    }

    /// Removes up to `most` items that are dead at `now`, or that were removed only in appearance. Returns how many.
    fn tend(_: &mut Draft<'_, Self>, _now: i64, _most: usize) -> usize {
        0
    }
}

/// A type's place in [`Paged`].
pub trait Variant: Sized {
    const KIND: Kind;

    fn of(paged: &Paged) -> Option<&Self>;
    fn of_mut(paged: &mut Paged) -> Option<&mut Self>;
    fn into_paged(self) -> Paged;
}

macro_rules! kinds {
    ($($type:ident $name:literal),*) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum Kind {
            $($type),*
        }

        impl Kind {
            /// In the order of their numbers.
            pub const ALL: &[Kind] = &[$(Kind::$type),*];

            /// As `TYPE` spells it.
            pub fn name(self) -> &'static str {
                match self { $(Kind::$type => $name),* }
            }
        }

        #[derive(Clone)]
        pub enum Paged {
            $($type($type)),*
        }

        impl Paged {
            #[inline]
            pub fn kind(&self) -> Kind {
                match self { $(Paged::$type(_) => Kind::$type),* }
            }

            /// With its own bytes, wherever it is kept.
            #[inline]
            pub fn memory(&self) -> usize {
                size_of::<Paged>() + match self { $(Paged::$type(value) => value.memory()),* }
            }

            /// See [`Type::kept`].
            pub fn kept(&self) -> usize {
                match self { $(Paged::$type(value) => value.kept()),* }
            }

            pub fn freeze(&self) -> Paged {
                match self { $(Paged::$type(value) => Paged::$type(value.freeze())),* }
            }

            pub fn relocate(&mut self, arena: &Arena, position: usize) -> Option<usize> {
                match self { $(Paged::$type(value) => value.relocate(arena, position)),* }
            }

            #[inline(always)]
            pub fn probe(&self, target: Target<'_>) -> Option<Probe<'_>> {
                match self { $(Paged::$type(value) => value.probe(target)),* }
            }
        }

        impl Contents<'_> {
            #[inline]
            pub fn len(self) -> usize {
                match self {
                    Contents::Packed(_, bytes) => Packed(bytes).len(),
                    $(Contents::Paged(Paged::$type(value)) => value.len()),*
                }
            }

            /// See [`View::size`].
            pub fn size(self) -> usize {
                match self {
                    Contents::Packed(_, bytes) => bytes.len(),
                    $(Contents::Paged(Paged::$type(value)) => value.memory()),*
                }
            }

            /// See [`Type::is_empty`].
            pub fn is_empty(self) -> bool {
                match self {
                    Contents::Packed(..) => self.len() == 0,
                    $(Contents::Paged(Paged::$type(value)) => value.is_empty()),*
                }
            }

            /// See [`View::is_still`].
            pub fn is_still(self, frozen: Contents<'_>) -> bool {
                match (self, frozen) {
                    (Contents::Packed(kind, now), Contents::Packed(was, then)) => (kind, now) == (was, then),
                    $((Contents::Paged(Paged::$type(now)), Contents::Paged(Paged::$type(then))) => now.is_still(then),)*
                    _ => false,
                }
            }

            /// See [`Type::due`].
            #[inline]
            pub fn due(self) -> Option<i64> {
                match self.kind() { $(Kind::$type => $type::due(self.view()?)),* }
            }
        }

        $(impl Variant for $type {
            const KIND: Kind = Kind::$type;

            #[inline(always)]
            fn of(paged: &Paged) -> Option<&Self> {
                if let Paged::$type(value) = paged { Some(value) } else { None }
            }

            #[inline(always)]
            fn of_mut(paged: &mut Paged) -> Option<&mut Self> {
                if let Paged::$type(value) = paged { Some(value) } else { None }
            }

            #[inline(always)]
            fn into_paged(self) -> Paged {
                Paged::$type(self)
            }
        })*
    };
}

kinds!(Hash "hash", Set "set", Sorted "zset", List "list", Stream "stream", Array "array");

impl Paged {
    /// What is left to fetch for a target, once its first probe has ended at a spot.
    #[inline(always)]
    pub fn probe_further(&self, target: Target<'_>, spot: Spot) -> Option<Probe<'_>> {
        match (self, target) {
            (Paged::Sorted(set), Target::Placed(member)) => set.probe_place(member, spot),
            (Paged::Hash(hash), Target::Deadline(name)) => hash.probe_past_deadline(name, spot, false),
            (Paged::Hash(hash), Target::PlacedDeadline(name)) => hash.probe_past_deadline(name, spot, true),
            (Paged::Array(array), Target::Index(index)) => array.probe_elsewhere(index, spot),
            _ => None,
        }
    }
}

/// A collection of any type, where it lies.
#[derive(Clone, Copy)]
pub enum Contents<'a> {
    Packed(Kind, &'a [u8]),
    Paged(&'a Paged),
}

impl<'a> Contents<'a> {
    #[inline(always)]
    pub fn kind(self) -> Kind {
        match self {
            Contents::Packed(kind, _) => kind,
            Contents::Paged(paged) => paged.kind(),
        }
    }

    /// `None` if it is of another type.
    #[inline(always)]
    pub fn view<T: Type>(self) -> Option<View<'a, T>> {
        let form = match self {
            Contents::Packed(kind, bytes) => (kind == T::KIND).then_some(Form::Packed(Packed(bytes)))?,
            Contents::Paged(paged) => Form::Paged(T::of(paged)?),
        };
        Some(View { form, hint: Spot::NOWHERE })
    }

    /// A copy for another key. It shares the pages.
    pub fn duplicate(self) -> Collection {
        self.with_pages(Paged::clone)
    }

    /// See [`Type::freeze`].
    pub fn freeze(self) -> Collection {
        self.with_pages(Paged::freeze)
    }

    fn with_pages(self, share: fn(&Paged) -> Paged) -> Collection {
        match self {
            Contents::Packed(kind, bytes) => Collection::Packed(kind, bytes.to_vec()),
            Contents::Paged(paged) => Collection::Paged(share(paged)),
        }
    }
}

/// A collection of any type, apart from a key.
#[derive(Clone)]
pub enum Collection {
    Packed(Kind, Vec<u8>),
    Paged(Paged),
}

impl Collection {
    pub fn contents(&self) -> Contents<'_> {
        match self {
            Collection::Packed(kind, bytes) => Contents::Packed(*kind, bytes),
            Collection::Paged(paged) => Contents::Paged(paged),
        }
    }
}

impl<T: Type> From<Owned<T>> for Collection {
    fn from(owned: Owned<T>) -> Collection {
        match owned {
            Owned::Packed(bytes) => Collection::Packed(T::KIND, bytes),
            Owned::Paged(value) => Collection::Paged(value.into_paged()),
        }
    }
}
