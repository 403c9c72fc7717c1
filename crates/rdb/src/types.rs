//! The byte that names a value's type and encoding. A file puts the key between it and the body.

pub(crate) const STRING: u8 = 0;
pub(crate) const LIST: u8 = 1;
pub(crate) const SET: u8 = 2;
pub(crate) const ZSET_TEXT: u8 = 3;
pub(crate) const HASH: u8 = 4;
pub(crate) const ZSET: u8 = 5;
pub(crate) const MODULE_1: u8 = 6;
pub(crate) const MODULE_2: u8 = 7;
pub(crate) const HASH_ZIPMAP: u8 = 9;
pub(crate) const LIST_ZIPLIST: u8 = 10;
pub(crate) const SET_INTSET: u8 = 11;
pub(crate) const ZSET_ZIPLIST: u8 = 12;
pub(crate) const HASH_ZIPLIST: u8 = 13;
pub(crate) const LIST_QUICKLIST_1: u8 = 14;
pub(crate) const STREAM_1: u8 = 15;
pub(crate) const HASH_LISTPACK: u8 = 16;
pub(crate) const ZSET_LISTPACK: u8 = 17;
pub(crate) const LIST_QUICKLIST_2: u8 = 18;
/// Adds the first id, the greatest deleted id, the entries added and each group's entries read.
pub(crate) const STREAM_2: u8 = 19;
pub(crate) const SET_LISTPACK: u8 = 20;
/// Adds each consumer's active time.
pub(crate) const STREAM_3: u8 = 21;
/// From here on Redis and Valkey give the numbers different meanings, and the format version tells whose they are.
pub(crate) const VALKEY_HASH_TTL: u8 = 22;
/// This and the next are from Redis 7.4's release candidates, and lack the earliest deadline at the start.
pub(crate) const HASH_TTL_RC: u8 = 22;
pub(crate) const HASH_LISTPACK_TTL_RC: u8 = 23;
pub(crate) const HASH_TTL: u8 = 24;
pub(crate) const HASH_LISTPACK_TTL: u8 = 25;
/// Adds the ids by which producers make `XADD` idempotent.
pub(crate) const STREAM_4: u8 = 26;
/// Adds each group's entries that `XNACK` released.
pub(crate) const STREAM_5: u8 = 27;
pub(crate) const ARRAY: u8 = 28;
/// Not a type: what modules have attached to the key comes first.
pub(crate) const MODULE_KEY_DATA: u8 = 243;

/// The flags of a stream's entry.
pub(crate) const ENTRY_DELETED: i64 = 1;
pub(crate) const ENTRY_SAME_FIELDS: i64 = 2;

/// The forms of an array's value.
pub(crate) const VALUE_STRING: u64 = 0;
pub(crate) const VALUE_INTEGER: u64 = 1;
pub(crate) const VALUE_DOUBLE: u64 = 2;
pub(crate) const VALUE_SHORT_STRING: u64 = 3;
pub(crate) const MAX_SHORT_STRING: usize = 7;
