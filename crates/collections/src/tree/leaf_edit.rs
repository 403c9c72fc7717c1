//! Changing a leaf. Its page is replaced by one of another size whenever that saves memory.

use std::ops::Range;

use pages::{Arena, Page, PageMut};

use super::leaf::{Format, HEAD, Head, Leaf, OUTSIDE};
use super::row::{End, Row};

/// The bytes that a row adds to a leaf, apart from its key: strings, and references to long strings.
#[inline(always)]
pub(super) fn needs<const N: usize>(row: &Row<'_, N>) -> (usize, usize) {
    row.cells.iter().fold((0, 0), |(strings, children), cell| match cell.inline() {
        Some(bytes) => (strings + bytes.len(), children),
        None => (strings, children + Page::CHILD),
    })
}

/// A new leaf with rows of others, and room for `spare` more bytes. It does not have their long strings yet.
fn assemble<const N: usize>(
    arena: &Arena,
    parts: &[(Leaf<'_, N>, Range<usize>)],
    format: Format,
    spare: usize,
) -> Page {
    let (mut rows, mut strings, mut children, mut spans) = (0, 0, 0, [0..0, 0..0]);
    for ((leaf, range), span) in parts.iter().zip(&mut spans) {
        let (from, to) = (leaf.cursor(range.start), leaf.cursor(range.end));
        *span = from.offset..to.offset;
        (rows, strings, children) = (rows + range.len(), strings + span.len(), children + to.child - from.child);
    }
    let lengths_at = HEAD + rows * format.width();
    let mut page = Page::new(arena, lengths_at + rows * N + strings + children * Page::CHILD + spare, 0);
    let (bytes, _) = page.make_mut(arena).into_parts();
    let end = bytes.len() - children * Page::CHILD;
    let (mut index, mut offset) = (0, end - strings);
    *Head::of_mut(bytes) = Head { below: 0, format, start: offset as u16, end: end as u16, rows: rows as u16 };
    for ((leaf, range), span) in parts.iter().zip(spans) {
        let mut copy =
            |to: usize, from: usize, len: usize| bytes[to..][..len].copy_from_slice(&leaf.bytes[from..][..len]);
        copy(lengths_at + index * N, leaf.lengths_at() + range.start * N, range.len() * N);
        copy(offset, span.start, span.len());
        if leaf.head.format == format {
            let width = format.width();
            copy(HEAD + index * width, HEAD + range.start * width, range.len() * width);
        } else {
            range.clone().zip(index..).for_each(|(from, to)| format.write(bytes, to, leaf.key(from)));
        }
        (index, offset) = (index + range.len(), offset + span.len());
    }
    page
}

/// Moves a leaf's last `count` long strings to the front of those of one that was assembled from it.
fn hand_over(arena: &Arena, from: &mut Page, count: usize, to: &mut Page) {
    if count > 0 {
        let (mut from, mut to) = (from.make_mut(arena), to.make_mut(arena));
        let moved = match from.children().split_at(from.children().len() - count) {
            ([], _) => Head::of_mut(from.bytes()).below,
            (_, moved) => moved.iter().map(|child| child.memory() as u64).sum(),
        };
        Head::of_mut(from.bytes()).below -= moved;
        Head::of_mut(to.bytes()).below += moved;
        from.give_children(count, &mut to);
    }
}

/// A leaf with no rows yet, in which this one has room, and `len` bytes in all if that is more.
pub(super) fn empty_for<const N: usize>(arena: &Arena, row: &Row<'_, N>, len: usize) -> Page {
    let (strings, children) = needs(row);
    let spare = (N + strings + children).max(len.saturating_sub(HEAD));
    assemble::<N>(arena, &[], Format::covering([row.key].into_iter()), spare)
}

/// Moves a leaf to a page that has `spare` bytes free.
pub(super) fn resize<const N: usize>(arena: &Arena, page: &mut Page, format: Format, spare: usize) {
    let leaf = Leaf::<N>::of(page);
    let (mut new, children) = (assemble(arena, &[(leaf, 0..leaf.rows())], format, spare), leaf.children.len());
    hand_over(arena, page, children, &mut new);
    *page = new;
}

/// Takes the rows from `at` on into a new leaf.
pub(super) fn split<const N: usize>(arena: &Arena, page: &mut Page, at: usize) -> Page {
    let leaf = Leaf::<N>::of(page);
    let part = |range: Range<usize>| {
        assemble(arena, &[(leaf, range.clone())], Format::covering(range.map(|index| leaf.key(index))), 0)
    };
    let (mut left, mut right, kept) = (part(0..at), part(at..leaf.rows()), leaf.cursor(at).child);
    hand_over(arena, page, page.children().len() - kept, &mut right);
    hand_over(arena, page, kept, &mut left);
    *page = left;
    right
}

pub(super) fn merge<const N: usize>(arena: &Arena, left: &mut Page, mut right: Page) {
    let parts = [&*left, &right].map(Leaf::<N>::of).map(|leaf| (leaf, 0..leaf.rows()));
    let keys = parts.iter().flat_map(|(leaf, range)| range.clone().map(|index| leaf.key(index)));
    let mut new = assemble(arena, &parts, Format::covering(keys), 0);
    for old in [&mut right, &mut *left] {
        hand_over(arena, old, old.children().len(), &mut new);
    }
    *left = new;
}

/// The next push or pop at an end of a tree will want the strings about this far on.
const AHEAD: usize = 64;

#[inline(always)]
fn fetch_beside(bytes: &[u8], offset: usize) {
    pages::prefetch(bytes.as_ptr().wrapping_add(offset));
}

#[inline(always)]
fn shift(bytes: &mut [u8], range: Range<usize>, to: usize) {
    if range.start != to && !range.is_empty() {
        bytes.copy_within(range, to);
    }
}

/// Puts a row before the one at `index`. A leaf that grows at an end of its tree gets room for more, up to `most` bytes.
#[inline(always)]
pub(super) fn insert<const N: usize>(
    arena: &Arena,
    page: &mut Page,
    index: usize,
    row: &Row<'_, N>,
    most: Option<usize>,
) {
    let (leaf, (strings, children)) = (Leaf::<N>::of(page), needs(row));
    let format = leaf.head.format;
    if !format.holds(row.key) || leaf.used() + format.width() + N + strings + children > page.size() - Page::OVERHEAD {
        grow::<N>(arena, page, row.key, N + strings + children, most);
    }
    let leaf = Leaf::<N>::of(page);
    let (head, cursor, lengths_at, rows) = (*leaf.head, leaf.cursor(index), leaf.lengths_at(), leaf.rows());
    let (start, end, width) = (usize::from(head.start), usize::from(head.end), head.format.width());
    let mut page = page.make_mut(arena);
    let bytes = page.bytes();

    // Only the strings on the shorter side of the row move, if the gap on that side has room.
    let (lowest, highest) = (lengths_at + width + (rows + 1) * N, bytes.len() - children - strings - (end - start));
    let wished = if cursor.offset - start < end - cursor.offset { start.saturating_sub(strings) } else { start };
    let new_start = match index {
        _ if (lowest..=highest).contains(&wished) => wished,
        0 => highest,
        _ if index == rows => lowest + (highest - lowest) * (width + N) / (width + N + strings + children).max(1),
        _ => wished.clamp(lowest, highest),
    };
    let mut offset = new_start + (cursor.offset - start);
    if new_start < start {
        shift(bytes, start..cursor.offset, new_start);
        shift(bytes, cursor.offset..end, offset + strings);
    } else {
        shift(bytes, cursor.offset..end, offset + strings);
        shift(bytes, start..cursor.offset, new_start);
    }
    // The later lengths make way for a key and this row's lengths, and the rest for the key.
    let (key_at, length_at) = (HEAD + index * width, lengths_at + index * N);
    shift(bytes, length_at..lengths_at + rows * N, length_at + width + N);
    shift(bytes, key_at..length_at, key_at + width);
    let new_end = new_start + (end - start) + strings;
    *Head::of_mut(bytes) = Head { start: new_start as u16, end: new_end as u16, rows: head.rows + 1, ..head };
    if width > 0 {
        head.format.write(bytes, index, row.key);
    }
    for (column, cell) in row.cells.iter().enumerate() {
        bytes[length_at + width + column] = cell.inline().map_or(OUTSIDE, |string| {
            bytes[offset..][..string.len()].copy_from_slice(string);
            offset += string.len();
            string.len() as u8
        });
    }
    if most.is_some() {
        fetch_beside(bytes, if index == 0 { new_start.wrapping_sub(AHEAD) } else { new_end + AHEAD });
    }
    if children > 0 {
        adopt(arena, page, cursor.child, row);
    }
}

fn adopt<const N: usize>(arena: &Arena, mut page: PageMut<'_>, first: usize, row: &Row<'_, N>) {
    for (number, cell) in (first..).zip(row.cells.iter().filter(|cell| cell.inline().is_none())) {
        let child = cell.to_page(arena);
        Head::of_mut(page.bytes()).below += child.memory() as u64;
        page.insert_child(number, child);
    }
}

#[inline(never)]
fn grow<const N: usize>(arena: &Arena, page: &mut Page, key: u64, needed: usize, most: Option<usize>) {
    let leaf = Leaf::<N>::of(page);
    let widened = || Format::covering((0..leaf.rows()).map(|index| leaf.key(index)).chain([key]));
    let format = Some(leaf.head.format).filter(|format| format.holds(key)).unwrap_or_else(widened);
    let roomy = most.map_or(0, |most| (leaf.used() * 3 / 2).min(most).max(leaf.bytes.len()));
    let used = leaf.used() + leaf.rows() * format.width() - leaf.rows() * leaf.head.format.width();
    resize::<N>(arena, page, format, (needed + format.width()).max(roomy.saturating_sub(used)));
}

/// Takes rows out, and leaves the page its size.
#[inline(always)]
pub(super) fn remove<const N: usize>(arena: &Arena, page: &mut Page, range: Range<usize>) {
    let leaf = Leaf::<N>::of(page);
    let to = leaf.cursor(range.end);
    let mut from = to;
    range.clone().rev().for_each(|index| leaf.retreat(index, &mut from));
    let (mut head, lengths_at, rows) = (*leaf.head, leaf.lengths_at(), leaf.rows());
    let (start, end, width) = (usize::from(head.start), usize::from(head.end), head.format.width());
    let mut page = page.make_mut(arena);
    for number in (from.child..to.child).rev() {
        head.below -= page.remove_child(number).memory() as u64;
    }
    let (bytes, strings) = (page.bytes(), to.offset - from.offset);
    if from.offset - start < end - to.offset {
        shift(bytes, start..from.offset, start + strings);
        head.start += strings as u16;
    } else {
        shift(bytes, to.offset..end, from.offset);
        head.end -= strings as u16;
    }
    let (length_at, keys) = (lengths_at + range.start * N, range.len() * width);
    shift(bytes, HEAD + range.end * width..length_at, HEAD + range.start * width);
    shift(bytes, lengths_at + range.end * N..lengths_at + rows * N, length_at - keys);
    head.rows -= range.len() as u16;
    *Head::of_mut(bytes) = head;
}

/// Gives back the room that removals have left. A leaf that is used from an end is about to refill or to go.
#[inline(always)]
pub(super) fn shrink<const N: usize>(arena: &Arena, page: &mut Page, end: Option<End>) {
    let leaf = Leaf::<N>::of(page);
    let (used, free) = (leaf.used(), page.size() - Page::OVERHEAD - leaf.used());
    let (tolerated, kept) = if end.is_some() { (256 + 3 * used, used) } else { (96 + used / 16, 0) };
    match end {
        Some(End::Front) => fetch_beside(leaf.bytes, usize::from(leaf.head.start) + AHEAD),
        Some(End::Back) => fetch_beside(leaf.bytes, usize::from(leaf.head.end).wrapping_sub(AHEAD)),
        None => {}
    }
    if free > tolerated && leaf.rows() > 0 {
        resize::<N>(arena, page, leaf.head.format, kept);
    }
}
