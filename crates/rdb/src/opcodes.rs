//! The bytes that start a file's records other than keys.

/// A slot migration that was underway: its name, and its ranges of slots. Redis gives the number another meaning.
pub(crate) const VALKEY_SLOT_IMPORT: u8 = 243;
/// A cluster slot, and how many keys and deadlines it has.
pub(crate) const SLOT_SIZES: u8 = 244;
pub(crate) const LIBRARY: u8 = 245;
/// From Redis 7.0's release candidates. No release reads it.
pub(crate) const EARLY_LIBRARY: u8 = 246;
pub(crate) const MODULE_AUX: u8 = 247;
pub(crate) const IDLE: u8 = 248;
pub(crate) const FREQUENCY: u8 = 249;
/// A name and a value, which a reader that does not know the name passes over.
pub(crate) const AUX: u8 = 250;
/// How many keys and deadlines the database has.
pub(crate) const SIZES: u8 = 251;
pub(crate) const DEADLINE_MILLIS: u8 = 252;
pub(crate) const DEADLINE_SECONDS: u8 = 253;
pub(crate) const SELECT: u8 = 254;
pub(crate) const END: u8 = 255;

/// The name of the AUX field that marks the next key as a lease.
pub(crate) const LEASE_FIELD: &[u8] = b"plimsoll-lease";
/// The same for a blessed key.
pub(crate) const BLESSED_FIELD: &[u8] = b"plimsoll-blessed";
