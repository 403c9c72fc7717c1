//! The form of a small collection: rows of one to three short strings.
//!
//! ```text
//! | rows | columns | a byte for the length of each string | the strings | a trailer, in an array |
//! ```
//!
//! No bytes at all are no rows.

use std::ops::Range;

use crate::End;
use crate::tree::MAX_INLINE;

const HEAD: usize = 2;
/// Redis keeps a hash of this many fields in the order of their writing, and programs come to rely on that.
pub(crate) const MAX_ROWS: usize = 128;

#[derive(Clone, Copy)]
pub(crate) struct Packed<'a>(pub &'a [u8]);

#[inline(always)]
fn sum(lengths: &[u8]) -> usize {
    lengths.iter().map(|&length| usize::from(length)).sum()
}

impl<'a> Packed<'a> {
    #[inline(always)]
    pub fn len(self) -> usize {
        self.0.first().map_or(0, |&rows| rows.into())
    }

    #[inline(always)]
    pub fn columns(self) -> usize {
        self.0.get(1).map_or(1, |&columns| columns.into())
    }

    /// The lengths and the strings.
    #[inline(always)]
    fn parts(self) -> (&'a [u8], &'a [u8]) {
        self.0.get(HEAD..).unwrap_or_default().split_at(self.len() * self.columns())
    }

    /// Whether it can take these strings, and `rows` more rows, without passing `most` bytes.
    #[inline(always)]
    pub fn has_room(self, rows: usize, strings: &[&[u8]], most: usize) -> bool {
        self.len() + rows <= MAX_ROWS
            && strings.iter().all(|string| string.len() <= MAX_INLINE)
            && self.0.len() + strings.iter().map(|string| string.len()).sum::<usize>() <= most
    }

    /// `N` is at least the number of columns. Those that it lacks are empty.
    #[inline(always)]
    pub fn rows<const N: usize>(self, ranks: Range<usize>, from: End) -> impl Iterator<Item = [&'a [u8]; N]> {
        let ((lengths, strings), columns, end) = (self.parts(), self.columns(), ranks.end.min(self.len()));
        let (before, mut lengths) = lengths[..end * columns].split_at(ranks.start.min(end) * columns);
        let mut strings = &strings[sum(before)..];
        if from == End::Back {
            strings = &strings[..sum(lengths)];
        }
        std::iter::from_fn(move || {
            if from == End::Front {
                return Some(take_row(lengths.split_off(..columns)?, &mut strings));
            }
            let row = lengths.split_off(lengths.len().checked_sub(columns)?..)?;
            Some(take_row(row, &mut strings.split_off(strings.len() - sum(row)..)?))
        })
    }

    /// The row whose first string is `name`, and its number.
    #[inline(always)]
    pub fn find<const N: usize>(self, name: &[u8]) -> Option<(usize, [&'a [u8]; N])> {
        let ((lengths, strings), columns, mut offset) = (self.parts(), self.columns(), 0);
        for index in 0..self.len() {
            let row = &lengths[index * columns..][..columns];
            if pages::equal(&strings[offset..][..row[0].into()], name) {
                return Some((index, take_row(row, &mut &strings[offset..])));
            }
            offset += (0..N).map(|column| row.get(column).map_or(0, |&length| usize::from(length))).sum::<usize>();
        }
        None
    }

    /// What follows the last string.
    #[inline]
    pub fn trailer(self) -> &'a [u8] {
        let (lengths, strings) = self.parts();
        &strings[sum(lengths)..]
    }

    /// Where a string starts, given its number among all of them.
    #[inline(always)]
    fn offset(self, string: usize) -> usize {
        let lengths = self.parts().0;
        HEAD + lengths.len() + sum(&lengths[..string])
    }
}

#[inline(always)]
fn take_row<'a, const N: usize>(lengths: &[u8], strings: &mut &'a [u8]) -> [&'a [u8]; N] {
    let mut row = [&[][..]; N];
    for (column, string) in row.iter_mut().enumerate() {
        if let Some(&length) = lengths.get(column) {
            (*string, *strings) = strings.split_at(length.into());
        }
    }
    row
}

/// Makes a range of the bytes `len` long, and returns it for filling in.
#[inline(always)]
fn reshape(bytes: &mut Vec<u8>, range: Range<usize>, len: usize) -> &mut [u8] {
    if len != range.len() {
        let (old, new) = (bytes.len(), bytes.len() + len - range.len());
        bytes.resize(old.max(new), 0);
        bytes.copy_within(range.end..old, range.start + len);
        bytes.truncate(new);
    }
    &mut bytes[range.start..][..len]
}

/// Puts a row before the one at `index`. Columns that it lacks are empty.
#[inline]
pub(crate) fn insert(bytes: &mut Vec<u8>, index: usize, row: &[&[u8]]) {
    if bytes.is_empty() {
        bytes.extend([0, row.len() as u8]);
    }
    let columns = Packed(bytes).columns();
    let (offset, at) = (Packed(bytes).offset(index * columns), HEAD + index * columns);
    let mut gap = reshape(bytes, offset..offset, row.iter().map(|string| string.len()).sum());
    for string in row {
        gap.split_off_mut(..string.len()).expect("room was made").copy_from_slice(string);
    }
    for (column, length) in reshape(bytes, at..at, columns).iter_mut().enumerate() {
        *length = row.get(column).map_or(0, |string| string.len() as u8);
    }
    bytes[0] += 1;
}

#[inline]
pub(crate) fn remove(bytes: &mut Vec<u8>, rows: Range<usize>) {
    if rows.len() == Packed(bytes).len() {
        return bytes.clear();
    }
    let strings = rows.start * Packed(bytes).columns()..rows.end * Packed(bytes).columns();
    bytes.drain(Packed(bytes).offset(strings.start)..Packed(bytes).offset(strings.end));
    bytes.drain(HEAD + strings.start..HEAD + strings.end);
    bytes[0] -= rows.len() as u8;
}

#[inline]
pub(crate) fn replace(bytes: &mut Vec<u8>, index: usize, column: usize, string: &[u8]) {
    let number = index * Packed(bytes).columns() + column;
    let (offset, old) =
        (Packed(bytes).offset(number), std::mem::replace(&mut bytes[HEAD + number], string.len() as u8));
    reshape(bytes, offset..offset + usize::from(old), string.len()).copy_from_slice(string);
}

/// There must be a row.
#[inline]
pub(crate) fn set_trailer(bytes: &mut Vec<u8>, trailer: &[u8]) {
    bytes.truncate(bytes.len() - Packed(bytes).trailer().len());
    bytes.extend_from_slice(trailer);
}

/// Gives each row one more string, an empty one.
pub(crate) fn add_column(bytes: &mut Vec<u8>) {
    let (lengths, columns) = (Packed(bytes).parts().0, Packed(bytes).columns());
    let wider: Vec<u8> = lengths.chunks(columns).flat_map(|row| row.iter().copied().chain([0])).collect();
    bytes.splice(HEAD..HEAD + lengths.len(), wider);
    bytes[1] += 1;
}
