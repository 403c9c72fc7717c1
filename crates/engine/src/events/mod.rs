//! Keyspace notifications.
//!
//! The write path announces what is true of any key: that it is new, missed, deleted, expired or evicted. A handler
//! names only its own event. All are published under the key's lock, so their order is that of the changes.

mod herald;
#[cfg(test)]
mod tests;

use collections::Edit;
use config::EventClasses;

pub(crate) use self::herald::Herald;

macro_rules! events {
    ($($class:ident: $($event:ident $name:literal),*;)*) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub(crate) enum Event {
            $($($event,)*)*
        }

        impl Event {
            fn name(self) -> &'static [u8] {
                match self { $($(Event::$event => $name.as_bytes(),)*)* }
            }

            fn class(self) -> EventClasses {
                match self { $($(Event::$event => EventClasses::$class,)*)* }
            }
        }
    };
}

events! {
    NEW: New "new";
    OVERWRITTEN: Overwritten "overwritten";
    TYPE_CHANGED: TypeChanged "type_changed";
    KEY_MISS: KeyMiss "keymiss";
    EXPIRED: Expired "expired";
    EVICTED: Evicted "evicted";
    GENERIC: Del "del", Expire "expire", Persist "persist", RenameFrom "rename_from", RenameTo "rename_to",
        MoveFrom "move_from", MoveTo "move_to", CopyTo "copy_to", Restore "restore", Bless "bless", Unbless "unbless";
    STRING: Set "set", Incrby "incrby", Incrbyfloat "incrbyfloat", Append "append", Setrange "setrange",
        Setbit "setbit", Pfadd "pfadd";
    LIST: Lpush "lpush", Rpush "rpush", Lpop "lpop", Rpop "rpop", Lset "lset", Linsert "linsert", Lrem "lrem",
        Ltrim "ltrim", Sortstore "sortstore";
    SET: Sadd "sadd", Srem "srem", Spop "spop", Sinterstore "sinterstore", Sunionstore "sunionstore",
        Sdiffstore "sdiffstore";
    HASH: Hset "hset", Hincrby "hincrby", Hincrbyfloat "hincrbyfloat", Hdel "hdel", Hexpire "hexpire",
        Hpersist "hpersist", Hexpired "hexpired";
    SORTED_SET: Zadd "zadd", Zincr "zincr", Zrem "zrem", Zpopmin "zpopmin", Zpopmax "zpopmax",
        Zremrangebyrank "zremrangebyrank", Zremrangebyscore "zremrangebyscore", Zremrangebylex "zremrangebylex",
        Zinterstore "zinterstore", Zunionstore "zunionstore", Zdiffstore "zdiffstore", Zrangestore "zrangestore",
        Georadiusstore "georadiusstore", Geosearchstore "geosearchstore";
    STREAM: Xadd "xadd", Xtrim "xtrim", Xdel "xdel", Xsetid "xsetid", XgroupCreate "xgroup-create",
        XgroupDestroy "xgroup-destroy", XgroupSetid "xgroup-setid", XgroupCreateconsumer "xgroup-createconsumer",
        XgroupDelconsumer "xgroup-delconsumer";
    ARRAY: Arset "arset", Armset "armset", Ardel "ardel", Ardelrange "ardelrange", Arinsert "arinsert",
        Arring "arring", Arseek "arseek";
}

impl Event {
    /// The field of a hash that an edit changes, if this event tells of that kind of edit.
    fn field(self, edit: &Edit) -> Option<&[u8]> {
        let at = match (self, edit.command) {
            (Event::Hset, ["HSET"]) | (Event::Hdel | Event::Hexpired, ["HDEL"]) => 0,
            (Event::Hpersist, ["HPERSIST"]) => 2,
            (Event::Hset | Event::Hincrby | Event::Hincrbyfloat, ["HSETEX"]) | (Event::Hexpire, ["HPEXPIREAT"]) => 3,
            _ => return None,
        };
        Some(&edit.args[at])
    }
}

/// What one change is announced as: up to two events, in order.
#[derive(Clone, Copy, Default)]
pub(crate) struct Events(pub Option<Event>, pub Option<Event>);

impl Events {
    pub fn iter(self) -> impl Iterator<Item = Event> {
        self.0.into_iter().chain(self.1)
    }
}

impl From<Event> for Events {
    #[inline(always)]
    fn from(event: Event) -> Events {
        Events(Some(event), None)
    }
}
