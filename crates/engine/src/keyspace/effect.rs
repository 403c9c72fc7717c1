//! Effects: the deterministic form of every change to the data.

use std::borrow::Cow;

use collections::{Collection, Edit};
use store::{Db, Lifetime};

/// Why a key went.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Cause {
    Deleted,
    Expired,
    Evicted,
}

/// Applying a keyspace's effects in order rebuilds it, with no clock, policy or random choice involved.
#[derive(Clone)]
pub enum Effect<'a> {
    Set {
        db: Db,
        key: Cow<'a, [u8]>,
        value: Cow<'a, [u8]>,
        lifetime: Lifetime,
    },
    /// Gives a key a whole collection, of which this is a frozen version.
    Put {
        db: Db,
        key: Cow<'a, [u8]>,
        value: Collection,
        lifetime: Lifetime,
    },
    /// Changes a collection, or starts one. If that empties it, a removal follows.
    Edit {
        db: Db,
        key: Cow<'a, [u8]>,
        edit: Edit,
    },
    /// Overwrites part of a string, which is first padded with zeros if it is too short.
    Patch {
        db: Db,
        key: Cow<'a, [u8]>,
        offset: usize,
        bytes: Cow<'a, [u8]>,
    },
    Retime {
        db: Db,
        key: Cow<'a, [u8]>,
        lifetime: Lifetime,
    },
    Remove {
        db: Db,
        key: Cow<'a, [u8]>,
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

impl Effect<'_> {
    /// The one key that it changes, if it changes one.
    pub fn key(&self) -> Option<(Db, &[u8])> {
        match self {
            Effect::Set { db, key, .. }
            | Effect::Put { db, key, .. }
            | Effect::Edit { db, key, .. }
            | Effect::Patch { db, key, .. }
            | Effect::Retime { db, key, .. }
            | Effect::Remove { db, key, .. } => Some((*db, key)),
            Effect::Flush { .. } | Effect::Swap { .. } => None,
        }
    }

    pub fn into_owned(self) -> Effect<'static> {
        let own = |bytes: Cow<'_, [u8]>| Cow::Owned(bytes.into_owned());
        match self {
            Effect::Set { db, key, value, lifetime } => Effect::Set { db, key: own(key), value: own(value), lifetime },
            Effect::Put { db, key, value, lifetime } => Effect::Put { db, key: own(key), value, lifetime },
            Effect::Edit { db, key, edit } => Effect::Edit { db, key: own(key), edit },
            Effect::Patch { db, key, offset, bytes } => Effect::Patch { db, key: own(key), offset, bytes: own(bytes) },
            Effect::Retime { db, key, lifetime } => Effect::Retime { db, key: own(key), lifetime },
            Effect::Remove { db, key, cause } => Effect::Remove { db, key: own(key), cause },
            Effect::Flush { db } => Effect::Flush { db },
            Effect::Swap { a, b } => Effect::Swap { a, b },
        }
    }
}

/// A consumer of all effects.
pub trait Journal: Send + Sync {
    /// Takes the effects of one command, transaction or step of background work, while its shards are still locked.
    /// Numbers run from zero without gaps. Workers may deliver them out of order.
    fn commit(&self, number: u64, effects: Vec<Effect<'static>>);
}
