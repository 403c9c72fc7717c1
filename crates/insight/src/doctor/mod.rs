//! What is wrong with a server, and what mends it. The same checks judge Plimsoll and Redis.
//!
//! A check looks at the present state and at [recent](RECENT_MILLIS) trouble, never at a count since start-up alone.
//! All text is printable ASCII. No remedy deletes a key, or lowers the limit below the data.

mod clients;
mod eviction;
mod evidence;
mod keys;
mod limits;
mod phrases;
mod remedy;
#[cfg(test)]
mod tests;
mod upkeep;

use std::cmp::Reverse;

pub use evidence::*;

const MB: u64 = 1 << 20;
/// How many keys, prefixes or clients one finding names.
const MAX_NAMED: usize = 3;

/// Causes come before their effects, which is how findings of one severity are listed.
const CHECKS: [fn(&Evidence) -> Option<Finding>; 20] = [
    clients::client_memory,
    limits::refusing_writes,
    limits::full_quota,
    limits::filling_up,
    limits::no_limit,
    limits::limit_too_high,
    keys::keys_without_ttl,
    eviction::permanent_keys,
    eviction::locks,
    eviction::policy,
    clients::slow_commands,
    clients::queueing,
    keys::big_keys,
    keys::bulky_collections,
    keys::large_documents,
    upkeep::expiry_wave,
    upkeep::dead_keys,
    upkeep::fragmentation,
    upkeep::fork_headroom,
    upkeep::config_drift,
];

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Severity {
    /// Worth knowing, and no reason to wake anybody.
    Notice,
    /// Harm is near, or has just been done.
    Warning,
    /// Writes or keys are being lost.
    Critical,
}

impl Severity {
    pub const ALL: [Severity; 3] = [Severity::Notice, Severity::Warning, Severity::Critical];

    pub fn name(self) -> &'static str {
        ["notice", "warning", "critical"][self as usize]
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Finding {
    pub severity: Severity,
    /// It never changes, so that monitors can go by it.
    pub id: String,
    pub summary: String,
    /// The figures, and then any advice.
    pub evidence: Vec<String>,
    /// Commands for `redis-cli`. There are none if only the application can mend it.
    pub remedy: Vec<String>,
    pub estimated: bool,
}

impl Finding {
    fn new(severity: Severity, id: &str, summary: impl Into<String>) -> Finding {
        let (id, summary) = (id.into(), summary.into());
        Finding { severity, id, summary, evidence: Vec::new(), remedy: Vec::new(), estimated: false }
    }

    fn say(self, line: impl Into<String>) -> Finding {
        self.say_all([line.into()])
    }

    fn say_all(mut self, lines: impl IntoIterator<Item = String>) -> Finding {
        self.evidence.extend(lines);
        self
    }

    fn run(mut self, commands: impl IntoIterator<Item = String>) -> Finding {
        self.remedy.extend(commands);
        self
    }

    fn estimated(self, estimated: bool) -> Finding {
        Finding { estimated, ..self }
    }
}

/// The most severe come first. A healthy server has none.
pub fn diagnose(evidence: &Evidence) -> Vec<Finding> {
    let mut findings: Vec<_> = CHECKS.iter().filter_map(|check| check(evidence)).collect();
    findings.sort_by_key(|finding| Reverse(finding.severity));
    findings
}
