//! How a command is declared. Dispatch, locking and `COMMAND` all come from the declaration.

mod keys;
mod table;

use bitflags::bitflags;
use resp::Args;

pub(crate) use self::keys::{Aim, KeySpec, Search};
pub(crate) use self::table::{TABLE, Table};
use crate::context::Context;
use crate::error::{Error, Outcome};

/// It is given all of the command's words, whose number agrees with the declared arity.
pub(crate) type Handler = fn(&mut Context<'_>, Args<'_>) -> Outcome;

bitflags! {
    /// Redis's command flags, in the order in which `COMMAND` lists them, and then Plimsoll's own.
    #[derive(Clone, Copy, Debug, PartialEq, Eq)]
    pub(crate) struct Flags: u32 {
        const WRITE = 1;
        const READONLY = 1 << 1;
        const DENYOOM = 1 << 2;
        const ADMIN = 1 << 3;
        const PUBSUB = 1 << 4;
        const NOSCRIPT = 1 << 5;
        const BLOCKING = 1 << 6;
        const LOADING = 1 << 7;
        const STALE = 1 << 8;
        const SKIP_MONITOR = 1 << 9;
        const SKIP_SLOWLOG = 1 << 10;
        const ASKING = 1 << 11;
        const FAST = 1 << 12;
        const NO_AUTH = 1 << 13;
        const NO_MANDATORY_KEYS = 1 << 14;
        const NO_ASYNC_LOADING = 1 << 15;
        const NO_MULTI = 1 << 16;
        const MOVABLEKEYS = 1 << 17;
        const ALLOW_BUSY = 1 << 18;

        /// Its time is short, or depends only on the size of its arguments, and it starts no job. So
        /// a run of such calls can be timed as one.
        const STEADY = 1 << 24;
        /// It runs at once inside `MULTI`.
        const UNQUEUED = 1 << 25;
        /// Its arguments may hold a password, and are kept out of the slow log.
        const SECRET = 1 << 26;
        /// It writes no key itself, but `CLIENT PAUSE WRITE` holds it back and a read-only script may not call it.
        const MAY_REPLICATE = 1 << 27;
        /// Room is made before it runs. This follows from `DENYOOM`, unless what it adds is not data.
        const ADDS_DATA = 1 << 28;
        /// It is journaled in its own words. See [`crate::journal::is_quoted`].
        const QUOTED = 1 << 29;
    }

    /// ACL categories, in the order in which `COMMAND` lists them. Those that follow from flags need no declaring.
    #[derive(Clone, Copy, Debug, PartialEq, Eq)]
    pub(crate) struct Categories: u32 {
        const KEYSPACE = 1;
        const READ = 1 << 1;
        const WRITE = 1 << 2;
        const SET = 1 << 3;
        const SORTEDSET = 1 << 4;
        const LIST = 1 << 5;
        const HASH = 1 << 6;
        const STRING = 1 << 7;
        const ARRAY = 1 << 8;
        const BITMAP = 1 << 9;
        const HYPERLOGLOG = 1 << 10;
        const GEO = 1 << 11;
        const STREAM = 1 << 12;
        const PUBSUB = 1 << 13;
        const ADMIN = 1 << 14;
        const FAST = 1 << 15;
        const SLOW = 1 << 16;
        const BLOCKING = 1 << 17;
        const DANGEROUS = 1 << 18;
        const CONNECTION = 1 << 19;
        const TRANSACTION = 1 << 20;
        const SCRIPTING = 1 << 21;
    }

    /// What a command does with a key, in the terms and order of Redis's key specifications.
    #[derive(Clone, Copy, Debug, PartialEq, Eq)]
    pub(crate) struct KeyUse: u16 {
        const RO = 1;
        const RW = 1 << 1;
        const OW = 1 << 2;
        const RM = 1 << 3;
        const ACCESS = 1 << 4;
        const UPDATE = 1 << 5;
        const INSERT = 1 << 6;
        const DELETE = 1 << 7;
        const NOT_KEY = 1 << 8;
        const INCOMPLETE = 1 << 9;
        const VARIABLE_FLAGS = 1 << 10;
    }
}

impl Flags {
    /// Those that `COMMAND` shows.
    pub const OF_REDIS: Flags = Flags::from_bits_truncate(Flags::STEADY.bits() - 1);
    /// What most commands for administering the server have.
    pub const OPERATOR: Flags = flags!(Flags: ADMIN NOSCRIPT LOADING STALE);
}

impl Categories {
    pub const COLLECTIONS: Categories = flags!(Categories: SET SORTEDSET LIST HASH ARRAY GEO STREAM);
}

/// Lists of tips that several commands have.
pub(crate) mod tips {
    pub const VARYING: &[&str] = &["nondeterministic_output"];
    pub const ON_ALL_NODES: &[&str] = &["request_policy:all_nodes", "response_policy:all_succeeded"];
    pub const ON_ALL_SHARDS: &[&str] = &["request_policy:all_shards", "response_policy:all_succeeded"];
    pub const REPORT_OF_EACH_SHARD: &[&str] =
        &["nondeterministic_output", "request_policy:all_shards", "response_policy:special"];
}

/// Joins flags of one type in a constant: `flags!(Flags: WRITE FAST)`.
macro_rules! flags {
    ($kind:ident: $($flag:ident)*) => { $crate::command::$kind::empty()$(.union($crate::command::$kind::$flag))* };
}
pub(crate) use flags;

/// What must be locked while a command runs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Scope {
    Nothing,
    /// The shard of its only key, which stands at this position.
    Key(usize),
    Keys,
    /// Every shard.
    Everything,
    /// Nothing, as its job visits one shard at a time. Inside a transaction, every shard.
    Roaming,
    /// The token and the shards of its keys, and then any other shard that it turns out to need.
    Script,
    /// Whatever the queued commands and the watches need.
    Transaction,
}

#[derive(Clone, Debug)]
pub(crate) struct Command {
    /// In lower case. A subcommand's is spelt `config|get`.
    pub name: &'static str,
    /// The number of words, the name included. A negative number is a minimum.
    pub arity: i32,
    pub flags: Flags,
    pub categories: Categories,
    pub keys: &'static [KeySpec],
    pub scope: Scope,
    pub aim: Option<Aim>,
    pub handler: Handler,
    pub subcommands: &'static [Command],
    /// Redis's hints for proxies and cluster clients, such as `request_policy:all_shards`.
    pub tips: &'static [&'static str],
    /// What follows the name, as in `key seconds [NX|XX]`.
    pub syntax: &'static str,
    pub summary: &'static str,
    /// The family of the file that declares it. The table fills in this and the id.
    pub group: &'static str,
    pub id: usize,
}

impl Command {
    pub const fn new(name: &'static str, arity: i32, handler: Handler) -> Command {
        Command {
            name,
            arity,
            flags: Flags::empty(),
            categories: Categories::empty(),
            keys: &[],
            scope: Scope::Nothing,
            aim: None,
            handler,
            subcommands: &[],
            tips: &[],
            syntax: "",
            summary: "",
            group: "",
            id: 0,
        }
    }

    /// A command that is nothing without one of its subcommands.
    pub const fn container(name: &'static str, subcommands: &'static [Command]) -> Command {
        Command { subcommands, ..Command::new(name, -2, |_, _| Err(Error::Syntax)) }
    }

    pub const fn flags(self, flags: Flags) -> Command {
        Command { flags, ..self }
    }

    pub const fn categories(self, categories: Categories) -> Command {
        Command { categories, ..self }
    }

    pub const fn keys(self, keys: &'static [KeySpec]) -> Command {
        let scope = match keys {
            [KeySpec { first, search: Search::One, .. }] => Scope::Key(*first),
            _ => Scope::Keys,
        };
        Command { keys, scope, ..self }
    }

    pub const fn scope(self, scope: Scope) -> Command {
        Command { scope, ..self }
    }

    pub const fn aim(self, aim: Aim) -> Command {
        Command { aim: Some(aim), ..self }
    }

    pub const fn tips(self, tips: &'static [&'static str]) -> Command {
        Command { tips, ..self }
    }

    pub const fn docs(self, syntax: &'static str, summary: &'static str) -> Command {
        Command { syntax, summary, ..self }
    }

    #[inline(always)]
    pub fn is(&self, flags: Flags) -> bool {
        self.flags.intersects(flags)
    }

    #[inline(always)]
    pub fn accepts(&self, words: usize) -> bool {
        let least = self.arity.unsigned_abs() as usize;
        words == least || self.arity < 0 && words > least
    }

    /// Whether it belongs to a feature that Plimsoll lacks, and so can only fail.
    pub fn is_absent(&self) -> bool {
        self.summary.starts_with("Fails")
    }

    /// Whether a call needs every shard, where it is to be atomic.
    pub fn needs_all_shards(&self, args: Args<'_>) -> bool {
        matches!(self.scope, Scope::Everything | Scope::Roaming) || self.keys.iter().any(|it| it.reaches_any_key(args))
    }

    pub fn keys_in<'a>(&self, args: Args<'a>) -> impl Iterator<Item = &'a [u8]> + use<'a> {
        self.keys.iter().filter(|spec| spec.is_of_keys()).flat_map(move |spec| spec.keys(args))
    }

    /// How it is called, as in `CONFIG GET pattern [pattern ...]`.
    pub fn usage(&self) -> String {
        format!("{} {}", self.name.replace('|', " ").to_uppercase(), self.syntax).trim_end().into()
    }
}

impl Table {
    /// The command or subcommand with this full name, such as `config|get`, in any letter case.
    pub fn find(&self, name: &[u8]) -> Option<&'static Command> {
        match name.iter().position(|&byte| byte == b'|') {
            Some(bar) => self.named(&name[..bar])?.subcommand(&name[bar + 1..]),
            None => self.named(name),
        }
    }
}
