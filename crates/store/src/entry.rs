//! The bytes of one entry.
//!
//! ```text
//! short  | flags | stamp:2 | key length | value length |                [deadline:5]    key  value
//! long   | flags | stamp:2 | form | key length:1|2 | value length:1|2 | [deadline:5|8]  key  value
//! ```
//!
//! Numbers are little-endian. The long form tells the kind of a collection or that a string is compressed, and its key
//! or value may lie outside the heap: the entry then has the 4-byte number of a blob or of a paged collection.

use collections::Kind;

use crate::recency::Stamp;
use crate::time::UnixMillis;

/// The two flags that belong to the heap: this block is no entry, and the block before it is none.
pub(crate) const HOLE: u8 = 0x80;
pub(crate) const AFTER_HOLE: u8 = 0x40;
const LONG: u8 = 0x20;
const VOLATILE: u8 = 0x10;
const LEASE: u8 = 0x08;
/// Without [`LEASE`] it marks a blessed key.
const LONG_LEASE: u8 = 0x04;
const EDITED: u8 = 0x02;
/// While a snapshot is being taken, this differs from the shard's in an entry that is still to be saved.
pub(crate) const EPOCH: u8 = 0x01;

/// Zero for a string, and otherwise one more than the number of the kind.
const KIND: u8 = 0x07;
/// In place of a kind, so that the test for a plain string rules this out too.
const COMPRESSED: u8 = KIND;
const _: () = assert!(Kind::ALL.len() < COMPRESSED as usize);
const KEY_IN_BLOB: u8 = 0x08;
const VALUE_IS_OUTSIDE: u8 = 0x10;
const FAR_DEADLINE: u8 = 0x40;
/// Each length takes two bytes.
const WIDE: u8 = 0x80;

const SHORT_HEADER: usize = 5;
/// An entry is padded to this, so that the hole it leaves has room for its links.
pub(crate) const MIN_SIZE: usize = 16;

/// Five bytes count milliseconds from 2025 into 2059. Any other deadline takes eight.
const NEAR_EPOCH: i64 = 1_735_689_600_000;
const NEAR_BYTES: usize = 5;

/// Whether a key is spared by eviction because it looks like a lock or has been blessed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Lease {
    #[default]
    None,
    /// Kept until it expires.
    Brief,
    /// It had long to live when last looked at, and gives way when leases fill their share of memory.
    Long,
    /// Kept whatever its size, type or deadline, and outside the leases' share of memory.
    Blessed,
}

impl Lease {
    /// Whether it is a lease proper, which has a deadline and counts against the leases' share.
    #[inline(always)]
    pub fn is_lock(self) -> bool {
        matches!(self, Lease::Brief | Lease::Long)
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Lifetime {
    pub deadline: Option<UnixMillis>,
    /// A key without a deadline can only be blessed.
    pub lease: Lease,
}

impl Lifetime {
    #[inline(always)]
    pub fn is_blessed(self) -> bool {
        self.lease == Lease::Blessed
    }

    /// Whether it has neither deadline nor mark, and so is in no total but that of all keys.
    #[inline(always)]
    pub(crate) fn is_plain(self) -> bool {
        self.deadline.is_none() && !self.is_blessed()
    }
}

/// Everything about an entry but its key and value.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Header {
    pub stamp: Stamp,
    pub lifetime: Lifetime,
    pub edited: bool,
    pub kind: Option<Kind>,
    pub is_compressed: bool,
    pub key_in_blob: bool,
    pub value_is_outside: bool,
    pub key_len: usize,
    pub value_len: usize,
}

/// Where an entry's parts lie, from its first byte.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Layout {
    pub key: usize,
    pub value: usize,
    pub end: usize,
    form: u8,
}

impl Layout {
    #[inline(always)]
    pub fn read(block: &[u8]) -> Layout {
        let head = head(block);
        let deadline = if head[0] & VOLATILE == 0 { 0 } else { NEAR_BYTES };
        if head[0] & LONG == 0 {
            return Layout::new(SHORT_HEADER + deadline, head[3].into(), head[4].into(), 0);
        }
        let deadline = if head[3] & FAR_DEADLINE == 0 { deadline } else { size_of::<i64>() };
        let wide = |at: usize| usize::from(u16::from_le_bytes([head[at], head[at + 1]]));
        let (key_len, value_len) =
            if head[3] & WIDE == 0 { (head[4].into(), head[5].into()) } else { (wide(4), wide(6)) };
        Layout::new(long_header(head[3]) + deadline, key_len, value_len, head[3] | LONG)
    }

    #[inline(always)]
    fn new(key: usize, key_len: usize, value_len: usize, form: u8) -> Layout {
        Layout { key, value: key + key_len, end: key + key_len + value_len, form }
    }

    /// The bytes that the entry takes in the heap.
    #[inline]
    pub fn size(self) -> usize {
        self.end.max(MIN_SIZE)
    }

    #[inline(always)]
    pub fn is_plain_string(self) -> bool {
        self.form & KIND == 0
    }

    #[inline(always)]
    pub fn is_compressed(self) -> bool {
        self.form & KIND == COMPRESSED
    }

    #[inline(always)]
    pub fn kind(self) -> Option<Kind> {
        Kind::ALL.get(usize::from(self.form & KIND).wrapping_sub(1)).copied()
    }

    #[inline]
    pub fn key_in_blob(self) -> bool {
        self.form & KEY_IN_BLOB != 0
    }

    #[inline]
    pub fn value_is_outside(self) -> bool {
        self.form & VALUE_IS_OUTSIDE != 0
    }
}

impl Header {
    pub fn read(block: &[u8]) -> Header {
        let layout = Layout::read(block);
        Header {
            stamp: stamp(block),
            lifetime: Lifetime { deadline: deadline(block), lease: lease(block) },
            edited: is_edited(block),
            kind: layout.kind(),
            is_compressed: layout.is_compressed(),
            key_in_blob: layout.key_in_blob(),
            value_is_outside: layout.value_is_outside(),
            key_len: layout.value - layout.key,
            value_len: layout.end - layout.value,
        }
    }

    #[inline(always)]
    pub fn layout(&self) -> Layout {
        let (deadline, far) = match self.lifetime.deadline {
            None => (0, false),
            Some(deadline) if deadline.since(UnixMillis(NEAR_EPOCH)) >> (8 * NEAR_BYTES) == 0 => (NEAR_BYTES, false),
            Some(_) => (size_of::<i64>(), true),
        };
        let form = bit(self.key_in_blob, KEY_IN_BLOB)
            | bit(self.value_is_outside, VALUE_IS_OUTSIDE)
            | bit(far, FAR_DEADLINE)
            | bit(self.is_compressed, COMPRESSED)
            | bit(self.key_len | self.value_len > usize::from(u8::MAX), WIDE)
            | kind_bits(self.kind);
        if form == 0 {
            Layout::new(SHORT_HEADER + deadline, self.key_len, self.value_len, 0)
        } else {
            Layout::new(long_header(form) + deadline, self.key_len, self.value_len, form | LONG)
        }
    }

    /// Writes all that comes before the key, in this header's `layout`. The heap's flag is left as it is.
    #[inline(always)]
    pub fn write(&self, layout: Layout, epoch: u8, block: &mut [u8]) {
        let head: &mut [u8; MIN_SIZE] = block.first_chunk_mut().expect("an entry is padded");
        let lease = match self.lifetime.lease {
            Lease::None => 0,
            Lease::Brief => LEASE,
            Lease::Long => LEASE | LONG_LEASE,
            Lease::Blessed => LONG_LEASE,
        };
        let kept = head[0] & AFTER_HOLE | layout.form & LONG;
        head[0] = kept | epoch | lease | bit(self.lifetime.deadline.is_some(), VOLATILE) | bit(self.edited, EDITED);
        head[1..3].copy_from_slice(&self.stamp.0.to_le_bytes());
        let at = if layout.form & LONG == 0 {
            (head[3], head[4]) = (self.key_len as u8, self.value_len as u8);
            SHORT_HEADER
        } else {
            head[3] = layout.form & !LONG;
            if layout.form & WIDE == 0 {
                (head[4], head[5]) = (self.key_len as u8, self.value_len as u8);
            } else {
                head[4..6].copy_from_slice(&(self.key_len as u16).to_le_bytes());
                head[6..8].copy_from_slice(&(self.value_len as u16).to_le_bytes());
            }
            long_header(layout.form)
        };
        match self.lifetime.deadline {
            None => {}
            Some(far) if layout.form & FAR_DEADLINE != 0 => head[at..][..8].copy_from_slice(&far.0.to_le_bytes()),
            Some(near) => head[at..][..NEAR_BYTES].copy_from_slice(&(near.0 - NEAR_EPOCH).to_le_bytes()[..NEAR_BYTES]),
        }
    }
}

#[inline(always)]
fn long_header(form: u8) -> usize {
    if form & WIDE == 0 { 6 } else { 8 }
}

#[inline(always)]
fn kind_bits(kind: Option<Kind>) -> u8 {
    kind.map_or(0, |kind| kind as u8 + 1)
}

#[inline(always)]
fn bit(set: bool, flag: u8) -> u8 {
    if set { flag } else { 0 }
}

#[inline(always)]
fn head(block: &[u8]) -> &[u8; MIN_SIZE] {
    block.first_chunk().expect("an entry is padded")
}

#[inline(always)]
pub(crate) fn deadline(block: &[u8]) -> Option<UnixMillis> {
    let head = head(block);
    if head[0] & VOLATILE == 0 {
        return None;
    }
    let at = if head[0] & LONG == 0 { SHORT_HEADER } else { long_header(head[3]) };
    let word = i64::from_le_bytes(*head[at..].first_chunk().expect("eight bytes follow any header"));
    let far = head[0] & LONG != 0 && head[3] & FAR_DEADLINE != 0;
    Some(UnixMillis(if far { word } else { NEAR_EPOCH + (word & ((1 << (8 * NEAR_BYTES)) - 1)) }))
}

#[inline(always)]
pub(crate) fn lease(block: &[u8]) -> Lease {
    match block[0] & (LEASE | LONG_LEASE) {
        0 => Lease::None,
        LEASE => Lease::Brief,
        LONG_LEASE => Lease::Blessed,
        _ => Lease::Long,
    }
}

#[inline(always)]
pub(crate) fn is_edited(block: &[u8]) -> bool {
    block[0] & EDITED != 0
}

#[inline(always)]
pub(crate) fn stamp(block: &[u8]) -> Stamp {
    Stamp(u16::from_le_bytes([head(block)[1], head(block)[2]]))
}

#[inline(always)]
pub(crate) fn set_stamp(block: &mut [u8], stamp: Stamp) {
    block[1..3].copy_from_slice(&stamp.0.to_le_bytes());
}

/// Replaces a value that lies in the entry by one of the same kind and length. False means that it is no such value.
#[inline(always)]
pub(crate) fn overwrite(
    block: &mut [u8],
    kind: Option<Kind>,
    value: &[u8],
    restamp: impl FnOnce(Stamp) -> Stamp,
) -> bool {
    let layout = Layout::read(block);
    let fits = layout.end - layout.value == value.len() && layout.form & (KIND | VALUE_IS_OUTSIDE) == kind_bits(kind);
    if fits {
        set_stamp(block, restamp(stamp(block)));
        block[0] &= !EDITED;
        let stored = &mut block[layout.value..layout.end];
        match value.len() {
            // A counter's digits have just been written one by one, and a wide load of them would stall.
            len @ 1..=3 => [0, len / 2, len - 1].into_iter().for_each(|at| stored[at] = value[at]),
            _ => stored.copy_from_slice(value),
        }
    }
    fits
}
