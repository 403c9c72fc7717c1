//! What a tree holds.

use std::ops::Deref;

use pages::{Arena, Page, Text};

/// A string that is longer has a page of its own, so that a length takes one byte.
pub const MAX_INLINE: usize = 254;

/// One of a row's strings.
#[derive(Clone, Copy)]
pub enum Cell<'a> {
    Bytes(&'a [u8]),
    /// One that has a page of its own. Storing it elsewhere shares that page.
    Page(&'a Page),
}

impl<'a> Cell<'a> {
    #[inline(always)]
    pub fn text(self) -> Text<'a> {
        match self {
            Cell::Bytes(bytes) => Text::Bytes(bytes),
            Cell::Page(page) => page.text(),
        }
    }

    #[inline(always)]
    pub fn bytes(self) -> &'a [u8] {
        self.text().bytes()
    }

    /// Its bytes, if they go into a leaf or a packed value.
    #[inline(always)]
    pub(crate) fn inline(self) -> Option<&'a [u8]> {
        match self {
            Cell::Bytes(bytes) if bytes.len() <= MAX_INLINE => Some(bytes),
            _ => None,
        }
    }

    pub(crate) fn to_page(self, arena: &Arena) -> Page {
        match self {
            Cell::Bytes(bytes) => Page::string(arena, Text::Bytes(bytes)),
            Cell::Page(page) => page.clone(),
        }
    }
}

impl Deref for Cell<'_> {
    type Target = [u8];

    #[inline(always)]
    fn deref(&self) -> &[u8] {
        self.bytes()
    }
}

impl<'a> From<&'a [u8]> for Cell<'a> {
    #[inline(always)]
    fn from(bytes: &'a [u8]) -> Cell<'a> {
        Cell::Bytes(bytes)
    }
}

/// A number and `N` strings. Where order matters, it is that of the key and then of the first string, the *name*.
#[derive(Clone, Copy)]
pub(crate) struct Row<'a, const N: usize> {
    pub key: u64,
    pub cells: [Cell<'a>; N],
}

impl<'a, const N: usize> Row<'a, N> {
    #[inline(always)]
    pub fn name(&self) -> &'a [u8] {
        self.cells.first().map_or(&[], |cell| cell.bytes())
    }
}

/// Either end of a sequence.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum End {
    Front,
    Back,
}

/// The way from a tree's root to a row: a byte for each height, with the row's place in its leaf lowest.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Spot(u64);

impl Spot {
    pub(crate) const FIRST: Spot = Spot(0);
    /// No leaf has a row there.
    pub const NOWHERE: Spot = Spot(u8::MAX as u64);

    #[inline(always)]
    pub(crate) fn index(self, height: u8) -> usize {
        usize::from((self.0 >> (8 * height)) as u8)
    }

    /// Sets the byte for a height, which must be zero.
    #[inline(always)]
    pub(crate) fn with(self, height: u8, index: usize) -> Spot {
        Spot(self.0 | (index as u64) << (8 * height))
    }

    /// The row before, in the same leaf.
    #[inline(always)]
    pub(crate) fn before(self) -> Spot {
        Spot(self.0 - 1)
    }
}

impl Default for Spot {
    fn default() -> Spot {
        Spot::NOWHERE
    }
}
