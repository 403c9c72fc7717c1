//! The parts of a value, which are the same in every encoding and in both directions.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    String,
    List,
    Set,
    SortedSet,
    Hash,
    Stream,
    Array,
}

impl Kind {
    /// As `TYPE` spells it.
    pub fn name(self) -> &'static str {
        match self {
            Self::String => "string",
            Self::List => "list",
            Self::Set => "set",
            Self::SortedSet => "zset",
            Self::Hash => "hash",
            Self::Stream => "stream",
            Self::Array => "array",
        }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct StreamId {
    pub millis: u64,
    pub sequence: u64,
}

impl StreamId {
    pub(crate) fn from_bytes(bytes: [u8; 16]) -> Self {
        let id = u128::from_be_bytes(bytes);
        Self { millis: (id >> 64) as u64, sequence: id as u64 }
    }

    pub(crate) fn to_bytes(self) -> [u8; 16] {
        (u128::from(self.millis) << 64 | u128::from(self.sequence)).to_be_bytes()
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct StreamMeta {
    pub len: u64,
    pub last_id: StreamId,
    pub first_id: StreamId,
    pub max_deleted_id: StreamId,
    pub entries_added: u64,
    /// How many groups follow.
    pub groups: u64,
}

/// One part of a value. `B` holds bytes: the decoder and the encoder use `&[u8]`.
///
/// Times are Unix milliseconds, up to `i64::MAX`. A decoded count or total is only a claim until that much has
/// followed. A stream's items come in this order, with the ids of each run ascending, but for `Unowned`:
///
/// ```text
/// (Entry EntryField+)*  Meta  (Group  Pending*  Consumers  (Consumer Owned*)*  [Released Unowned*])*
///     [Window  (Producer Token*)*  TokenCounts]
/// ```
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Item<B> {
    /// No data. The decoder yields one after every 128 items or 32 KB or so: a good moment to look at the clock.
    Pause,
    /// The next bytes of a string of `total` bytes. An empty string is one empty piece.
    Piece {
        bytes: B,
        total: usize,
    },
    /// An element of a list, from its head, or a member of a set.
    Element(B),
    /// A member of a sorted set, in any order. The score is never NaN.
    Scored {
        member: B,
        score: f64,
    },
    /// A field of a hash. Its deadline may have passed.
    Field {
        name: B,
        value: B,
        deadline: Option<u64>,
    },
    /// An element of an array, in any order. The index is below `u64::MAX`.
    Indexed {
        index: u64,
        value: B,
    },
    /// The same for one that Redis held as a double. It is only ever read.
    IndexedDouble {
        index: u64,
        value: f64,
    },
    /// The index that an array is to write next, unless that is zero. It is read last, and written with the shape.
    Cursor(u64),
    /// An entry of a stream, and how many fields follow.
    Entry {
        id: StreamId,
        fields: u64,
    },
    EntryField {
        name: B,
        value: B,
    },
    Meta(StreamMeta),
    /// A consumer group, and how many pending entries follow.
    Group {
        name: B,
        last_id: StreamId,
        entries_read: Option<u64>,
        pending: u64,
    },
    Pending {
        id: StreamId,
        delivered_at: u64,
        deliveries: u64,
    },
    /// How many consumers the group has.
    Consumers(u64),
    /// A consumer, and how many of the group's pending entries it owns.
    Consumer {
        name: B,
        seen_at: u64,
        active_at: Option<u64>,
        owned: u64,
    },
    Owned(StreamId),
    /// How many of the group's pending entries `XNACK` took from their consumers.
    Released(u64),
    /// One of those, in the order of their release.
    Unowned(StreamId),
    /// How long and how many tokens of idempotent `XADD` a stream remembers, and how many producers follow.
    Window {
        seconds: u64,
        size: u64,
        producers: u64,
    },
    /// A producer, and how many tokens follow, from the oldest.
    Producer {
        name: B,
        tokens: u64,
    },
    Token {
        name: B,
        id: StreamId,
    },
    TokenCounts {
        added: u64,
        duplicates: u64,
    },
}

impl<B> Item<B> {
    /// The same item with its bytes held another way, as in `item.map(<[u8]>::to_vec)`.
    pub fn map<T>(self, mut f: impl FnMut(B) -> T) -> Item<T> {
        match self {
            Self::Pause => Item::Pause,
            Self::Piece { bytes, total } => Item::Piece { bytes: f(bytes), total },
            Self::Element(element) => Item::Element(f(element)),
            Self::Scored { member, score } => Item::Scored { member: f(member), score },
            Self::Field { name, value, deadline } => Item::Field { name: f(name), value: f(value), deadline },
            Self::Indexed { index, value } => Item::Indexed { index, value: f(value) },
            Self::IndexedDouble { index, value } => Item::IndexedDouble { index, value },
            Self::Cursor(cursor) => Item::Cursor(cursor),
            Self::Entry { id, fields } => Item::Entry { id, fields },
            Self::EntryField { name, value } => Item::EntryField { name: f(name), value: f(value) },
            Self::Meta(meta) => Item::Meta(meta),
            Self::Group { name, last_id, entries_read, pending } => {
                Item::Group { name: f(name), last_id, entries_read, pending }
            }
            Self::Pending { id, delivered_at, deliveries } => Item::Pending { id, delivered_at, deliveries },
            Self::Consumers(count) => Item::Consumers(count),
            Self::Consumer { name, seen_at, active_at, owned } => {
                Item::Consumer { name: f(name), seen_at, active_at, owned }
            }
            Self::Owned(id) => Item::Owned(id),
            Self::Released(count) => Item::Released(count),
            Self::Unowned(id) => Item::Unowned(id),
            Self::Window { seconds, size, producers } => Item::Window { seconds, size, producers },
            Self::Producer { name, tokens } => Item::Producer { name: f(name), tokens },
            Self::Token { name, id } => Item::Token { name: f(name), id },
            Self::TokenCounts { added, duplicates } => Item::TokenCounts { added, duplicates },
        }
    }
}

impl Item<&[u8]> {
    /// The total length of its strings.
    pub fn size(self) -> usize {
        let mut size = 0;
        self.map(|bytes| size += bytes.len());
        size
    }
}
