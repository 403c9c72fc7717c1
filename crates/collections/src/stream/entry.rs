//! An entry and its id.
//!
//! ```text
//! with the stream's usual names   | 0 | value | value | ...
//! with others                     | 1 | name | value | name | value | ...
//! ```
//!
//! Each string follows its length. The usual names are kept once, as such strings.

use std::ops::Deref;

use pages::Text;

use super::code;

const USUAL: u8 = 0;
const NAMED: u8 = 1;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct StreamId {
    pub millis: u64,
    pub sequence: u64,
}

impl StreamId {
    pub const MIN: StreamId = StreamId { millis: 0, sequence: 0 };
    pub const MAX: StreamId = StreamId { millis: u64::MAX, sequence: u64::MAX };

    #[inline(always)]
    fn step(self, by: i128) -> Option<StreamId> {
        let number = (u128::from(self.millis) << 64 | u128::from(self.sequence)).checked_add_signed(by)?;
        Some(StreamId { millis: (number >> 64) as u64, sequence: number as u64 })
    }

    #[inline(always)]
    pub fn next(self) -> Option<StreamId> {
        self.step(1)
    }

    pub fn previous(self) -> Option<StreamId> {
        self.step(-1)
    }

    /// As commands spell it.
    #[inline(always)]
    pub fn text(self) -> impl Deref<Target = [u8]> {
        let (mut text, mut digits) = (IdText { bytes: [b'-'; _], len: 0 }, itoa::Buffer::new());
        for (gap, number) in [(0, self.millis), (1, self.sequence)] {
            let digits = digits.format(number).as_bytes();
            text.bytes[text.len + gap..][..digits.len()].copy_from_slice(digits);
            text.len += gap + digits.len();
        }
        text
    }
}

struct IdText {
    bytes: [u8; 41],
    len: usize,
}

impl Deref for IdText {
    type Target = [u8];

    #[inline(always)]
    fn deref(&self) -> &[u8] {
        &self.bytes[..self.len]
    }
}

#[derive(Clone, Copy)]
pub struct StreamEntry<'a> {
    pub id: StreamId,
    /// The bytes that hold its values, and its names unless they are the usual ones.
    pub packed: Text<'a>,
    pub(super) usual: &'a [u8],
}

#[inline(always)]
fn take_string<'a>(bytes: &mut &'a [u8]) -> Option<&'a [u8]> {
    let len = (!bytes.is_empty()).then(|| code::take(bytes))?;
    bytes.split_off(..len as usize)
}

#[inline(always)]
fn take_field<'a>(is_named: bool, own: &mut &'a [u8], usual: &mut &'a [u8]) -> Option<[&'a [u8]; 2]> {
    Some([take_string(if is_named { &mut *own } else { usual })?, take_string(own)?])
}

/// Where one of an entry's fields begins, for a reader that stops among them.
#[derive(Clone, Copy, Default)]
pub struct FieldMark(usize, usize);

impl<'a> StreamEntry<'a> {
    /// Each name with its value, in the order of their writing.
    #[inline(always)]
    pub fn fields(self) -> impl Iterator<Item = [&'a [u8]; 2]> + Clone {
        let (is_named, mut own, mut usual) = (self.packed[0] == NAMED, &self.packed.bytes()[1..], self.usual);
        std::iter::from_fn(move || take_field(is_named, &mut own, &mut usual))
    }

    /// The field at a mark, and the mark of the next. The default mark is the first field's.
    pub fn field_at(self, FieldMark(own, usual): FieldMark) -> Option<([&'a [u8]; 2], FieldMark)> {
        let (mut own, mut usual) = (&self.packed.bytes()[1 + own..], &self.usual[usual..]);
        let field = take_field(self.packed[0] == NAMED, &mut own, &mut usual)?;
        Some((field, FieldMark(self.packed.len() - 1 - own.len(), self.usual.len() - usual.len())))
    }
}

#[inline(always)]
fn room_for(string: &[u8]) -> usize {
    code::width(string.len() as u64) + string.len()
}

#[inline(always)]
fn put_string(room: &mut &mut [u8], string: &[u8]) {
    code::put(room, string.len() as u64);
    room.split_off_mut(..string.len()).expect("room was made").copy_from_slice(string);
}

/// The names and values of an entry that is to be written.
pub trait Fields<'a>: Iterator<Item = [&'a [u8]; 2]> + Clone {}

impl<'a, T: Iterator<Item = [&'a [u8]; 2]> + Clone> Fields<'a> for T {}

/// The names of these fields as a stream's usual ones, unless that takes over `most` bytes.
pub(super) fn pack_names<'a>(fields: impl Fields<'a>, most: usize) -> Option<Vec<u8>> {
    let len = fields.clone().map(|[name, _]| room_for(name)).sum();
    let mut names = (len <= most).then(|| vec![0; len])?;
    let mut room = &mut names[..];
    fields.for_each(|[name, _]| put_string(&mut room, name));
    Some(names)
}

/// How an entry will be packed.
#[derive(Clone, Copy)]
pub(super) struct Plan {
    pub is_usual: bool,
    pub len: usize,
}

impl Plan {
    #[inline(always)]
    pub fn of<'a>(fields: impl Fields<'a>, mut usual: &[u8]) -> Plan {
        let (mut is_usual, mut names, mut values) = (true, 0, 0);
        for [name, value] in fields {
            is_usual = is_usual && take_string(&mut usual) == Some(name);
            (names, values) = (names + room_for(name), values + room_for(value));
        }
        is_usual &= usual.is_empty();
        Plan { is_usual, len: 1 + values + if is_usual { 0 } else { names } }
    }

    #[inline(always)]
    pub fn pack<'a>(self, fields: impl Fields<'a>, room: &mut [u8]) {
        room[0] = if self.is_usual { USUAL } else { NAMED };
        let mut room = &mut room[1..];
        for [name, value] in fields {
            if !self.is_usual {
                put_string(&mut room, name);
            }
            put_string(&mut room, value);
        }
    }
}
