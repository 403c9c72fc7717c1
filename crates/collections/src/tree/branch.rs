//! A branch: up to 64 pages of the height below.
//!
//! ```text
//! | memory below:8 | rows:8 | a key for each child | rows in each child | ... | children |
//! ```
//!
//! A child's key is no more than any in it, and no less than any in the children before it. The first is zero, and
//! those of unused places are the greatest there is, so a search needs no count.

use std::ops::Range;

use pages::{Arena, Page, PageMut};

pub(super) const FANOUT: usize = 64;
/// Places come in groups of a cache line of keys.
const GROUP: usize = 8;
const BELOW: usize = 0;
const ROWS: usize = 1;
const KEYS: usize = 2;
const WORD: usize = size_of::<u64>();
const PLACE: usize = 2 * WORD + Page::CHILD;

type Word = [u8; WORD];

#[inline(always)]
fn read(word: Word) -> u64 {
    u64::from_ne_bytes(word)
}

#[inline(always)]
fn add(word: &mut Word, change: i64) {
    *word = read(*word).wrapping_add_signed(change).to_ne_bytes();
}

#[inline(always)]
fn capacity(page: &Page) -> usize {
    (page.size() - Page::OVERHEAD - KEYS * WORD) / (PLACE * GROUP) * GROUP
}

/// The memory of a leaf or branch, with all that is below it.
#[inline(always)]
pub(super) fn memory(page: &Page) -> usize {
    page.size() + read(*page.bytes().first_chunk().expect("a node has a head")) as usize
}

#[derive(Clone, Copy)]
pub(super) struct Branch<'a> {
    words: &'a [Word],
    capacity: usize,
    pub children: &'a [Page],
}

impl<'a> Branch<'a> {
    #[inline(always)]
    pub fn of(page: &'a Page) -> Self {
        Branch { words: page.bytes().as_chunks().0, capacity: capacity(page), children: page.children() }
    }

    #[inline(always)]
    pub fn rows(self) -> usize {
        read(self.words[ROWS]) as usize
    }

    #[inline(always)]
    pub fn key(self, index: usize) -> u64 {
        read(self.words[KEYS + index])
    }

    #[inline(always)]
    pub fn counts(self) -> impl DoubleEndedIterator<Item = usize> + ExactSizeIterator {
        self.words[KEYS + self.capacity..][..self.children.len()].iter().map(|&word| read(word) as usize)
    }

    #[inline(always)]
    pub fn count(self, index: usize) -> usize {
        read(self.words[KEYS + self.capacity + index]) as usize
    }

    /// The last child whose key is less, or else the first. Each round's loads are independent of each other, and no
    /// jump depends on them.
    #[inline(always)]
    pub fn child_before(self, key: u64) -> usize {
        let groups = self.words[KEYS..][..self.capacity].as_chunks::<GROUP>().0;
        let group = groups[1..].iter().map(|group| usize::from(read(group[0]) < key)).sum::<usize>();
        group * GROUP + groups[group][1..].iter().map(|&word| usize::from(read(word) < key)).sum::<usize>()
    }

    /// The child that has the row of this rank, and the row's rank in it. One past the last row is in the last child.
    #[inline(always)]
    pub fn child_at(self, mut rank: usize) -> (usize, usize) {
        if rank > self.rows() / 2 {
            let mut start = self.rows();
            let index = self.counts().rposition(|count| {
                start -= count;
                start <= rank
            });
            return (index.unwrap_or(0), rank - start);
        }
        let index = self.counts().position(|count| rank.checked_sub(count).map(|rest| rank = rest).is_none());
        (index.expect("no child is empty"), rank)
    }
}

/// A child, with what its parent keeps about it.
pub(super) struct Link {
    pub key: u64,
    pub rows: usize,
    pub page: Page,
}

pub(super) struct BranchMut<'a>(pub PageMut<'a>);

impl BranchMut<'_> {
    #[inline(always)]
    fn words(&mut self) -> &mut [Word] {
        self.0.bytes().as_chunks_mut().0
    }

    /// Notes that a child has gained or lost rows and memory.
    #[inline(always)]
    pub fn adjust(&mut self, index: usize, rows: i64, memory: i64) {
        let capacity = capacity(&self.0);
        let words = self.words();
        add(&mut words[BELOW], memory);
        add(&mut words[ROWS], rows);
        add(&mut words[KEYS + capacity + index], rows);
    }

    #[inline(always)]
    pub fn child(&mut self, index: usize) -> &mut Page {
        &mut self.0.parts().1[index]
    }

    /// There must be room.
    fn insert(&mut self, index: usize, Link { key, rows, page }: Link) {
        let (len, capacity) = (self.0.children().len(), capacity(&self.0));
        for (column, value) in [(KEYS, if index == 0 { 0 } else { key }), (KEYS + capacity, 0)] {
            let words = &mut self.words()[column..];
            words.copy_within(index..len, index + 1);
            words[index] = value.to_ne_bytes();
        }
        self.adjust(index, rows as i64, memory(&page) as i64);
        self.0.insert_child(index, page);
    }

    /// Takes a child out. What comes next to the front keeps its key only in the result.
    pub fn remove(&mut self, index: usize) -> Link {
        let branch = Branch::of(&self.0);
        let (key, rows, len, capacity) =
            (branch.key(index), branch.count(index), branch.children.len(), branch.capacity);
        let page = self.0.remove_child(index);
        self.adjust(index, -(rows as i64), -(memory(&page) as i64));
        let words = self.words();
        words[KEYS + capacity..].copy_within(index + 1..len, index);
        words[KEYS..].copy_within(index + 1..len, index);
        words[KEYS + len - 1] = [u8::MAX; WORD];
        words[KEYS] = [0; WORD];
        Link { key, rows, page }
    }

    pub fn take(&mut self, range: Range<usize>) -> Vec<Link> {
        let mut links: Vec<_> = range.rev().map(|index| self.remove(index)).collect();
        links.reverse();
        links
    }
}

/// A branch of these children, with little room for more.
pub(super) fn build(arena: &Arena, links: Vec<Link>) -> Page {
    let capacity = (links.len() + 1).next_power_of_two().clamp(GROUP, FANOUT);
    let mut page = Page::new(arena, KEYS * WORD + capacity * PLACE, links[0].page.height() + 1);
    let mut branch = BranchMut(page.make_mut(arena));
    branch.words()[..KEYS].fill([0; WORD]);
    branch.words()[KEYS..][..capacity].fill([u8::MAX; WORD]);
    links.into_iter().enumerate().for_each(|(index, link)| branch.insert(index, link));
    page
}

/// Adds a child after the first. If that splits the branch, the later half is returned. A tree that only grows at its
/// back leaves full branches behind.
pub(super) fn insert(arena: &Arena, page: &mut Page, index: usize, link: Link, at_back: bool) -> Option<Link> {
    let (len, has_room) = (page.children().len(), page.children().len() < capacity(page));
    let mut branch = BranchMut(page.make_mut(arena));
    if has_room {
        branch.insert(index, link);
        return None;
    }
    let mut links = branch.take(0..len);
    links.insert(index, link);
    let later = (len == FANOUT).then(|| links.split_off(if at_back { FANOUT } else { FANOUT / 2 }));
    *page = build(arena, links);
    let later = later?;
    Some(Link { key: later[0].key, rows: later.iter().map(|link| link.rows).sum(), page: build(arena, later) })
}

pub(super) fn merge(arena: &Arena, left: &mut Page, mut right: Link) {
    let take_all = |page: &mut Page| {
        let len = page.children().len();
        BranchMut(page.make_mut(arena)).take(0..len)
    };
    let (mut links, mut later) = (take_all(left), take_all(&mut right.page));
    later[0].key = right.key;
    links.append(&mut later);
    *left = build(arena, links);
}
