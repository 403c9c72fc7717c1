//! Key rules: which of them apply to a key, and how much memory the keys of each take.
//!
//! The rules in force are one immutable [`Rules`], which any change replaces. Each worker has a [`Matcher`] for them, and
//! each shard a [`Ledger`]. Whichever of the two is the older when they meet takes up the other's rules.

mod ledger;
mod matcher;
#[cfg(test)]
mod tests;

use std::cmp::Reverse;
use std::sync::Arc;
use std::sync::atomic::{AtomicI64, AtomicU64};

use config::{EvictionPolicy, KeyRule, Quota, Settings};
use store::Compressor;

pub(crate) use self::ledger::{Count, Ledger, Weight};
pub(crate) use self::matcher::Matcher;
use crate::error::Error;
use crate::keyspace::evicts_only_volatile;
use crate::locks::Apart;

/// A rule's place in [`Rules::all`].
pub(crate) type Number = u16;

/// The keys that evict each other: those of one quota, or else those of none.
pub(crate) type Group = Option<Number>;

/// They last for as long as there is a rule for their pattern.
#[derive(Default)]
pub(crate) struct Counters {
    pub evictions: AtomicU64,
    pub refusals: AtomicU64,
}

/// What a quota's keys take. Shards publish in steps, and round up.
#[derive(Default)]
pub(crate) struct Usage {
    pub bytes: AtomicI64,
    /// The part that may not be evicted.
    pub fixed: AtomicI64,
}

pub(crate) struct Rule {
    pub declared: KeyRule,
    /// In bytes.
    pub quota: Option<i64>,
    pub usage: Apart<Usage>,
    pub counters: Arc<Counters>,
}

/// Which keys a policy may evict.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum Reach {
    #[default]
    Nothing,
    Volatile,
    All,
}

#[derive(Default)]
pub(crate) struct Rules {
    pub version: u64,
    /// The most specific first.
    pub all: Vec<Rule>,
    reach: Reach,
    /// Whether any has an option that bears on eviction, a quota, and an option that bears on what is written.
    pub divides: bool,
    pub has_quotas: bool,
    pub governs: bool,
}

/// What the rules say of some key. A limit comes with the rule that sets it.
#[derive(Clone, Default)]
pub(crate) struct Terms {
    /// All that match.
    pub rules: Box<[Number]>,
    pub protects: bool,
    pub compresses: bool,
    pub quota: Group,
    /// Milliseconds.
    pub default_ttl: Option<i64>,
    pub max_ttl: Option<i64>,
    pub jitter_percent: u64,
    pub max_size: Option<(usize, Number)>,
    pub max_elements: Option<(usize, Number)>,
    /// Whether any of these bears on a lifetime.
    pub retimes: bool,
    /// A string that is shorter than this may simply take the place of one as long.
    pub untouched_below: usize,
}

/// The greater, the more specific: by the bytes that a key must have as written, then by those that it must have at
/// all, and then by how early they come.
fn specificity(pattern: &[u8]) -> impl Ord + use<> {
    let (mut rest, mut literals, mut singles, mut wildcards) = (pattern, 0, 0, Vec::new());
    while let Some(&first) = rest.first() {
        if b"*?[".contains(&first) {
            wildcards.push(literals + singles);
            singles += usize::from(first != b'*');
        } else {
            literals += 1;
        }
        rest = resp::glob_step(rest, first).1;
    }
    wildcards.push(usize::MAX);
    (literals, singles, wildcards, Reverse(pattern.to_vec()))
}

impl Rules {
    /// Those that the settings give, for a limit of `data` bytes. `None` means that they are the same as these.
    pub fn successor(&self, settings: &Settings, data: i64) -> Result<Option<Rules>, String> {
        let mut declared = settings.key_rules()?;
        declared.sort_by_cached_key(|rule| Reverse(specificity(&rule.pattern)));
        let build = |declared: KeyRule| Rule {
            quota: declared.quota.map(|quota| match quota {
                Quota::Bytes(bytes) => bytes as i64,
                Quota::Percent(percent) => (i128::from(data) * i128::from(percent) / 100) as i64,
            }),
            usage: Apart::default(),
            counters: self.find(&declared.pattern).map(|old| old.counters.clone()).unwrap_or_default(),
            declared,
        };
        let all: Vec<_> = declared.into_iter().map(build).collect();
        let reach = match settings.maxmemory_policy {
            _ if all.is_empty() => Reach::default(),
            EvictionPolicy::NoEviction => Reach::Nothing,
            policy if evicts_only_volatile(policy) => Reach::Volatile,
            _ => Reach::All,
        };
        let is_same = reach == self.reach && all.iter().map(Rule::identity).eq(self.all.iter().map(Rule::identity));
        let any = |has: fn(&KeyRule) -> bool| all.iter().any(|rule| has(&rule.declared));
        let divides = any(|rule| rule.protect == Some(true) || rule.quota.is_some());
        let has_quotas = any(|rule| rule.quota.is_some());
        let governs =
            any(|it| it.default_ttl.or(it.max_ttl).or(it.ttl_jitter).or(it.max_size).or(it.max_elements).is_some())
                || any(|rule| rule.compress == Some(true));
        Ok((!is_same).then(|| Rules { version: self.version + 1, all, reach, divides, has_quotas, governs }))
    }

    pub fn find(&self, pattern: &[u8]) -> Option<&Rule> {
        self.all.iter().find(|rule| rule.declared.pattern == pattern)
    }

    #[inline]
    pub fn rule(&self, number: Number) -> &Rule {
        &self.all[usize::from(number)]
    }

    /// The first of some rules that sets an option, and its value.
    fn winner<T>(&self, numbers: &[Number], option: impl Fn(&KeyRule) -> Option<T>) -> Option<(T, Number)> {
        numbers.iter().find_map(|&number| Some((option(&self.rule(number).declared)?, number)))
    }

    /// Those of a key that these rules match, in order.
    fn terms(&self, rules: Box<[Number]>) -> Terms {
        let value = |option: fn(&KeyRule) -> Option<u64>| self.winner(&rules, option).map(|(value, _)| value);
        let limit =
            |option: fn(&KeyRule) -> Option<u64>| self.winner(&rules, option).map(|(most, by)| (most as usize, by));
        let is_on = |option: fn(&KeyRule) -> Option<bool>| self.winner(&rules, option).is_some_and(|(is_on, _)| is_on);
        let mut terms = Terms {
            protects: is_on(|rule| rule.protect),
            compresses: is_on(|rule| rule.compress),
            quota: self.winner(&rules, |rule| rule.quota).map(|(_, number)| number),
            default_ttl: value(|rule| rule.default_ttl).map(|seconds| seconds as i64 * 1000),
            max_ttl: value(|rule| rule.max_ttl).map(|seconds| seconds as i64 * 1000),
            jitter_percent: value(|rule| rule.ttl_jitter).unwrap_or(0),
            max_size: limit(|rule| rule.max_size),
            max_elements: limit(|rule| rule.max_elements),
            rules,
            ..Terms::default()
        };
        let gives_ttl = terms.default_ttl.or(terms.max_ttl).is_some();
        let bounds = [
            gives_ttl.then_some(0),
            terms.compresses.then_some(*Compressor::LENGTHS.start()),
            terms.max_size.map(|(most, _)| most.saturating_add(1)),
        ];
        terms.untouched_below = bounds.into_iter().flatten().min().unwrap_or(usize::MAX);
        terms.retimes = gives_ttl || terms.jitter_percent > 0;
        terms
    }

    /// Whether the policy may evict an ordinary key that no rule protects.
    #[inline]
    fn reaches(&self, is_timed: bool) -> bool {
        self.reach == Reach::All || self.reach == Reach::Volatile && is_timed
    }
}

impl Terms {
    #[inline]
    pub fn is_evictable_in(&self, group: Group) -> bool {
        !self.protects && self.quota == group
    }
}

impl Rule {
    fn identity(&self) -> (&KeyRule, Option<i64>) {
        (&self.declared, self.quota)
    }

    /// Counts a refusal, and makes its error: `code`, what would be passed, and this rule's pattern.
    #[cold]
    pub fn refuse(&self, code: &str, limit: std::fmt::Arguments<'_>) -> Error {
        self.counters.refusals.fetch_add(1, std::sync::atomic::Ordering::Relaxed);
        let text = format!("{code} the write would pass {limit} of the key rule '");
        Error::quoting(&[text.as_bytes(), &self.declared.pattern, b"'"])
    }
}
