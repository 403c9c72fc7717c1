//! What is known of a server. Whatever could not be seen is left at its default, and then leads to no finding.

use std::collections::BTreeMap;

use crate::census::{Key, Tally, Wave};
use crate::text::share;

/// Trouble that ended longer ago than this is no longer the doctor's business.
pub const RECENT_MILLIS: i64 = 5 * 60_000;

#[derive(Clone, Debug, Default)]
pub struct Evidence {
    pub make: Make,
    /// In Unix milliseconds.
    pub now: i64,
    pub is_replica: bool,
    pub policy: String,
    pub memory: Memory,
    pub keys: u64,
    pub keys_with_ttl: u64,
    /// Keys that have expired and still hold memory.
    pub dead_keys: u64,
    /// Largest first.
    pub prefixes: Vec<Prefix>,
    pub are_prefixes_estimated: bool,
    /// Largest first.
    pub big_keys: Vec<Key>,
    pub waves: Vec<Wave>,
    pub seconds_until_full: Option<u64>,
    /// Those that hold the most come first.
    pub clients: Vec<Client>,
    pub recent: Recent,
    /// Another policy, and the hit rates that the present one and that one would get.
    pub better_policy: Option<(String, f64, f64)>,
    /// The most specific first. Those that bear on nothing above may be left out.
    pub rules: Vec<Rule>,
    /// Those of [`REDIS_SETTINGS`] that the server has and shows.
    pub settings: BTreeMap<String, String>,
    pub drift: Drift,
}

/// The settings of Redis's that findings read.
pub const REDIS_SETTINGS: [&str; 11] = [
    "active-defrag-ignore-bytes",
    "active-expire-effort",
    "activedefrag",
    "appendonly",
    "hz",
    "lazyfree-lazy-eviction",
    "lazyfree-lazy-expire",
    "lazyfree-lazy-server-del",
    "lazyfree-lazy-user-del",
    "maxmemory-clients",
    "save",
];

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Make {
    #[default]
    Plimsoll,
    /// Or Valkey.
    Redis { major_version: u64, has_jemalloc: bool, has_replicas: bool },
}

/// In bytes.
#[derive(Clone, Copy, Debug, Default)]
pub struct Memory {
    /// As it was set.
    pub maxmemory: u64,
    /// In force. Zero is none.
    pub limit: u64,
    /// What counts against the limit. In Redis that includes the clients.
    pub counted: u64,
    pub resident: u64,
    /// What the host or the container has.
    pub bound: u64,
    /// Resident, and holding nothing.
    pub waste: u64,
    pub clients: u64,
    /// Plimsoll's limit on them, and the highest that it could be.
    pub clients_limit: u64,
    pub clients_ceiling: u64,
    /// The most that they are known to have held of late.
    pub clients_peak: u64,
    /// What the latest fork had to copy.
    pub copied_by_fork: u64,
    /// Whether Plimsoll's leases have filled their share, so that some have been stored as evictable keys.
    pub leases_overflow: bool,
}

#[derive(Clone, Debug, Default)]
pub struct Prefix {
    /// A glob. `*` is everything else.
    pub pattern: Vec<u8>,
    pub tally: Tally,
    /// Of late. Redis does not tell.
    pub evictions: Option<u64>,
    pub growth_per_second: f64,
}

/// Only the id is known of a client that is gone, or that the user may not list.
#[derive(Clone, Debug, Default)]
pub struct Client {
    pub id: u64,
    pub address: Option<String>,
    pub name: Vec<u8>,
    pub user: Vec<u8>,
    /// Its latest.
    pub command: Option<String>,
    pub bytes: u64,
}

#[derive(Clone, Debug, Default)]
pub struct Recent {
    /// Each counts keys, writes or clients, as its name says.
    pub evictions: Spell,
    pub refused_writes: Spell,
    pub paused_clients: Spell,
    pub closed_clients: Spell,
    /// This counts the milliseconds of the longest wait for a turn.
    pub queueing: Spell,
    pub hits: u64,
    pub misses: u64,
    /// From Redis's slow log, the slowest first.
    pub slow_commands: Vec<SlowCommand>,
}

/// Some trouble, and what was behind it, the heaviest first.
#[derive(Clone, Debug, Default)]
pub struct Spell {
    pub count: u64,
    pub seconds: f64,
    pub clients: Vec<Client>,
    pub commands: Vec<Load>,
    /// Patterns, and the bytes that were written under each.
    pub written: Vec<(Vec<u8>, u64)>,
}

#[derive(Clone, Debug, Default)]
pub struct Load {
    pub command: String,
    pub calls: u64,
    pub micros: u64,
}

#[derive(Clone, Debug, Default)]
pub struct SlowCommand {
    pub command: String,
    /// Its first argument, if that is known to be a key. Any other might be a value.
    pub key: Option<Vec<u8>>,
    pub micros: u64,
    pub address: String,
}

#[derive(Clone, Debug, Default)]
pub struct Rule {
    pub pattern: Vec<u8>,
    pub options: Vec<(&'static str, String)>,
    /// The bytes of its quota, if that is full and has refused writes.
    pub full_quota: Option<u64>,
}

#[derive(Clone, Debug, Default)]
pub struct Drift {
    pub has_file: bool,
    pub changes: Vec<Change>,
    /// Whether the files have become such that the server would not start.
    pub is_broken: bool,
    /// Redis does not show its file. These are its calls of `CONFIG SET`, if it has had none of `CONFIG REWRITE`.
    pub unsaved_calls: u64,
}

/// A setting or a rule that a restart would lose.
#[derive(Clone, Debug, Default)]
pub struct Change {
    pub name: Vec<u8>,
    pub running: Option<Vec<u8>>,
    pub restart: Option<Vec<u8>>,
    /// Whether the command line sets it, and so overrides the file.
    pub is_overridden: bool,
}

impl Evidence {
    pub(super) fn is_plimsoll(&self) -> bool {
        self.make == Make::Plimsoll
    }

    /// The share of the limit that these bytes are. It is zero if there is none, and a Redis replica ignores its own.
    pub(super) fn of_limit(&self, bytes: u64) -> f64 {
        let has_limit = self.memory.limit > 0 && (self.is_plimsoll() || !self.is_replica);
        if has_limit { share(bytes, self.memory.limit) } else { 0.0 }
    }

    pub(super) fn fullness(&self) -> f64 {
        self.of_limit(self.memory.counted)
    }

    pub(super) fn evicts_any_key(&self) -> bool {
        self.policy.starts_with("allkeys") && !self.is_replica
    }

    pub(super) fn evicts_keys_with_ttl(&self) -> bool {
        self.policy != "noeviction" && !self.is_replica
    }

    /// Whether the next writes will cost keys.
    pub(super) fn is_evicting(&self) -> bool {
        self.evicts_keys_with_ttl() && self.fullness() >= 0.9
    }

    pub(super) fn total(&self) -> Tally {
        let mut total = Tally::default();
        self.prefixes.iter().for_each(|prefix| total += prefix.tally);
        total
    }

    /// The counted bytes that the policy cannot evict.
    pub(super) fn fixed_bytes(&self) -> u64 {
        let total = self.total();
        let fixed_in = |prefix: &Prefix| match self.option_for(&prefix.pattern, "protect") {
            Some("yes") => prefix.tally.bytes,
            _ if self.evicts_any_key() => 0,
            _ => prefix.tally.bytes_without_ttl,
        };
        let fixed = if !self.evicts_keys_with_ttl() {
            1.0
        } else if total.bytes > 0 {
            share(self.prefixes.iter().map(fixed_in).fold(0, u64::saturating_add), total.bytes)
        } else if self.evicts_any_key() {
            0.0
        } else {
            share(self.keys.saturating_sub(self.keys_with_ttl), self.keys)
        };
        (self.memory.counted as f64 * fixed) as u64
    }

    /// What the most specific rule that covers a name, or all of a pattern, says of an option.
    pub(super) fn option_for(&self, name: &[u8], option: &str) -> Option<&str> {
        let covering =
            self.rules.iter().filter(|it| it.pattern == name || resp::glob_matches(&it.pattern, name, false));
        covering.flat_map(|rule| &rule.options).find(|(other, _)| *other == option).map(|(_, value)| &value[..])
    }

    pub(super) fn setting(&self, name: &str) -> Option<&str> {
        debug_assert!(REDIS_SETTINGS.contains(&name));
        self.settings.get(name).map(String::as_str)
    }

    pub(super) fn number(&self, setting: &str) -> Option<u64> {
        self.setting(setting)?.parse().ok()
    }
}

impl Prefix {
    /// Whether any word of the pattern is one of these, or its plural.
    pub(super) fn is_named(&self, words: &[&str]) -> bool {
        let own = self.pattern.to_ascii_lowercase();
        let mut own = own.split(|byte| !byte.is_ascii_alphabetic());
        own.any(|own| words.iter().any(|word| matches!(own.strip_prefix(word.as_bytes()), Some(b"" | b"s"))))
    }

    /// Whether its name says that it holds what cannot be rebuilt.
    pub(super) fn is_named_as_state(&self) -> bool {
        self.is_named(&["config", "configuration", "setting", "flag", "queue", "job"]) && !self.is_named(&["cache"])
    }

    pub(super) fn share_without_ttl(&self) -> f64 {
        share(self.tally.keys_without_ttl, self.tally.keys)
    }
}
