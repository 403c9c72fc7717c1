//! Commands that several findings share. Each is `None` where it would be unsafe, or of no use.

use super::{Evidence, MB};
use crate::census::MAX_WHOLE_NAME;
use crate::text::word;

/// The share of the host that a limit may have. Redis needs the rest for forks, clients and fragmentation.
const REDIS_PERCENT: u64 = 70;
const PLIMSOLL_PERCENT: u64 = 85;

/// A size for a setting, rounded up to a megabyte.
pub fn size(bytes: u64) -> String {
    format!("{}mb", bytes.div_ceil(MB).max(1))
}

/// The highest `maxmemory` that the host can bear, in whole megabytes.
pub fn safe_limit(evidence: &Evidence) -> u64 {
    evidence.memory.bound / 100 * if evidence.is_plimsoll() { PLIMSOLL_PERCENT } else { REDIS_PERCENT } / MB * MB
}

/// Only if the data fits with a tenth to spare, so that no key is evicted and no write refused for it.
pub fn set_limit(evidence: &Evidence, bytes: u64) -> Option<String> {
    (bytes / 10 * 9 > evidence.memory.counted).then(|| format!("CONFIG SET maxmemory {}", size(bytes)))
}

/// Half as much again as is in use, or as much of that as the host can bear.
pub fn raise_limit(evidence: &Evidence) -> Option<String> {
    let wanted = (evidence.memory.counted.max(evidence.memory.limit) / 2).saturating_mul(3).max(MB);
    set_limit(evidence, wanted.min(safe_limit(evidence))).filter(|_| safe_limit(evidence) > evidence.memory.limit)
}

/// Adds an option to a pattern's rule. `KEYRULE SET` replaces the rule, so its other options are repeated.
pub fn amend_rule(evidence: &Evidence, pattern: &[u8], option: &str, value: &str) -> Option<String> {
    if !evidence.is_plimsoll() || pattern.len() > MAX_WHOLE_NAME {
        return None;
    }
    let old = evidence.rules.iter().filter(|rule| rule.pattern == pattern).flat_map(|rule| &rule.options);
    let kept = old.filter(|(name, _)| *name != option).map(|(name, value)| (*name, &value[..]));
    let options = kept.chain([(option, value)]).flat_map(|(name, value)| [name, value]).filter(|word| *word != "yes");
    Some(format!("KEYRULE SET {} {}", word(pattern), options.collect::<Vec<_>>().join(" ")))
}

/// The same for a pattern that was found among the keys, unless it would take in the keys of other patterns too.
pub fn rule_for_prefix(evidence: &Evidence, pattern: &[u8], option: &str, value: &str) -> Option<String> {
    let mut others = evidence.prefixes.iter().filter(|other| other.pattern != pattern);
    let is_wide = pattern.starts_with(b"*") || others.any(|other| resp::glob_matches(pattern, &other.pattern, false));
    amend_rule(evidence, pattern, option, value).filter(|_| !is_wide)
}

/// The pattern that matches only this name.
pub fn literal(name: &[u8]) -> Vec<u8> {
    name.iter().flat_map(|&byte| b"*?[\\".contains(&byte).then_some(b'\\').into_iter().chain([byte])).collect()
}

/// Has Redis free big keys on another thread.
pub fn free_lazily(evidence: &Evidence) -> impl Iterator<Item = String> {
    let names = ["eviction", "expire", "server-del", "user-del"].map(|name| format!("lazyfree-lazy-{name}"));
    names.into_iter().filter(|name| evidence.setting(name) == Some("no")).map(|name| format!("CONFIG SET {name} yes"))
}
