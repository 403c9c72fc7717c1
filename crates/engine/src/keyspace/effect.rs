//! Effects: the deterministic form of every change to the data.

use collections::{Contents, Edit};
use store::{Db, Lifetime};

/// Why a key went.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Cause {
    Deleted,
    Expired,
    Evicted,
}

/// Applying a keyspace's effects in order rebuilds it, with no clock, policy or random choice involved.
#[derive(Clone, Copy)]
pub(crate) enum Effect<'a> {
    Set {
        db: Db,
        key: &'a [u8],
        value: &'a [u8],
        lifetime: Lifetime,
        is_new: bool,
    },
    /// Gives a key a whole collection.
    Put {
        db: Db,
        key: &'a [u8],
        value: Contents<'a>,
        lifetime: Lifetime,
    },
    /// Changes a collection, or starts one. If that empties it, a removal follows.
    Edit {
        db: Db,
        key: &'a [u8],
        edit: &'a Edit,
    },
    /// Overwrites part of a string, which is first padded with zeros if it is too short.
    Patch {
        db: Db,
        key: &'a [u8],
        offset: usize,
        bytes: &'a [u8],
    },
    Retime {
        db: Db,
        key: &'a [u8],
        lifetime: Lifetime,
    },
    /// Sets or clears the mark, which no other effect on a key that exists does.
    Bless {
        db: Db,
        key: &'a [u8],
        is_blessed: bool,
    },
    Remove {
        db: Db,
        key: &'a [u8],
        cause: Cause,
    },
    /// Empties one database, or all.
    Flush {
        db: Option<Db>,
    },
    Swap {
        a: Db,
        b: Db,
    },
}

impl<'a> Effect<'a> {
    /// The one key that it changes, if it changes one.
    pub fn key(self) -> Option<(Db, &'a [u8])> {
        match self {
            Effect::Set { db, key, .. }
            | Effect::Put { db, key, .. }
            | Effect::Edit { db, key, .. }
            | Effect::Patch { db, key, .. }
            | Effect::Retime { db, key, .. }
            | Effect::Bless { db, key, .. }
            | Effect::Remove { db, key, .. } => Some((db, key)),
            Effect::Flush { .. } | Effect::Swap { .. } => None,
        }
    }
}
