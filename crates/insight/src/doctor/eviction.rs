//! Eviction that takes the wrong keys. Eviction as such is what a cache is for, and is no finding.

use super::Severity::{Critical, Notice, Warning};
use super::{Evidence, Finding, MAX_NAMED, Prefix, phrases, remedy};
use crate::text::{duration, percent, share};

/// Keys that take more of the limit than this are a leak, or the cache itself, and protecting them would fill it.
pub(super) const LARGE_SHARE: f64 = 0.25;
/// What another policy must add to the hit rate, to stand out from the error of the estimate.
const WORTHWHILE_GAIN: f64 = 0.05;
/// A cache that is replaced faster than this keeps nothing long enough to be hit.
const CHURN_SECONDS: f64 = 60.0;
const MIN_LOOKUPS: u64 = 1000;

/// Whether most of the data has a TTL, so that keys without one are meant to stay.
fn mostly_expires(evidence: &Evidence) -> bool {
    let total = evidence.total();
    share(total.bytes_without_ttl, total.bytes) <= 0.5
}

fn unprotected(evidence: &Evidence) -> impl Iterator<Item = &Prefix> {
    evidence.prefixes.iter().filter(|prefix| evidence.option_for(&prefix.pattern, "protect").is_none())
}

fn protect<'a>(evidence: &'a Evidence, prefixes: &'a [&Prefix]) -> impl Iterator<Item = String> {
    prefixes.iter().filter_map(|prefix| remedy::rule_for_prefix(evidence, &prefix.pattern, "protect", "yes"))
}

pub fn permanent_keys(evidence: &Evidence) -> Option<Finding> {
    let (is_mixed, has_lost) = (mostly_expires(evidence), |prefix: &Prefix| prefix.evictions > Some(0));
    let is_permanent = |prefix: &&Prefix| match prefix.tally.keys {
        0 => prefix.is_named_as_state() && has_lost(prefix),
        _ => prefix.share_without_ttl() >= 0.9 && (is_mixed && prefix.pattern != b"*" || prefix.is_named_as_state()),
    };
    let is_at_risk = |prefix: &&Prefix| evidence.is_evicting() || has_lost(prefix);
    let is_small = |prefix: &&Prefix| evidence.of_limit(prefix.tally.bytes) < LARGE_SHARE;
    let mut named: Vec<_> = unprotected(evidence).filter(is_permanent).filter(is_at_risk).filter(is_small).collect();
    named.sort_by_key(|prefix| (!has_lost(prefix), !prefix.is_named_as_state()));
    named.truncate(MAX_NAMED);
    let (severity, summary) = match named.first().filter(|_| evidence.evicts_any_key())? {
        first if has_lost(first) => {
            (if first.is_named_as_state() { Critical } else { Warning }, "Keys that look permanent have been evicted.")
        }
        first => {
            let severity = if first.is_named_as_state() { Warning } else { Notice };
            (severity, "Keys that look permanent share a full cache, and can be evicted.")
        }
    };
    let finding = Finding::new(severity, "evicting-permanent-keys", summary)
        .say(phrases::fullness(evidence))
        .say_all(named.iter().map(|prefix| phrases::prefix(prefix)))
        .say_all(phrases::culprits(&evidence.recent.evictions))
        .estimated(true);
    let rules: Vec<_> = protect(evidence, &named).collect();
    Some(if !rules.is_empty() {
        finding.say("If they can be rebuilt, a rule with `protect no` says so.").run(rules)
    } else if is_mixed {
        // Each policy for all keys has a twin for those with a TTL.
        let twin = phrases::plain(&evidence.policy.replace("allkeys", "volatile"));
        finding
            .say("A volatile- policy evicts only keys with a TTL.")
            .run([format!("CONFIG SET maxmemory-policy {twin}")])
    } else {
        finding.say("Give the cache's keys a TTL and choose a volatile- policy, or keep these on another instance.")
    })
}

pub fn locks(evidence: &Evidence) -> Option<Finding> {
    let is_lock = |prefix: &&Prefix| {
        prefix.is_named(&["lock", "redlock", "mutex", "lease", "semaphore"])
            && prefix.tally.keys > prefix.tally.keys_without_ttl
    };
    let named: Vec<_> = unprotected(evidence).filter(is_lock).take(MAX_NAMED).collect();
    if !evidence.is_evicting() || named.is_empty() || evidence.is_plimsoll() && !evidence.memory.leases_overflow {
        return None;
    }
    let summary = "Locks can be evicted while they are held, and then two holders run at once.";
    let finding = Finding::new(Warning, "evictable-locks", summary)
        .say(phrases::fullness(evidence))
        .say_all(named.iter().map(|prefix| phrases::prefix(prefix)))
        .estimated(true);
    Some(if evidence.is_plimsoll() {
        let cause = "Keys that are written with SET NX and a TTL have filled the tenth of the limit that leases get.";
        finding.say(cause).run(protect(evidence, &named))
    } else {
        let advice = "Every policy that evicts takes keys with a TTL. More room helps only until it is full; \
                      the cure is to keep locks on an instance with noeviction.";
        finding.say(advice).run(remedy::raise_limit(evidence))
    })
}

pub fn policy(evidence: &Evidence) -> Option<Finding> {
    let (recent, policy) = (&evidence.recent, phrases::plain(&evidence.policy));
    let (scope, order) = evidence.policy.split_once('-').filter(|_| evidence.is_evicting())?;
    let lookups = recent.hits.saturating_add(recent.misses);
    let turnover = recent.evictions.seconds / share(recent.evictions.count, evidence.keys);
    let (better, line) = match &evidence.better_policy {
        Some((other, own, its)) if its - own >= WORTHWHILE_GAIN => {
            let [own, its] = [*own, *its].map(percent);
            (other.clone(), format!("At this size, {policy} hits {own} of this traffic and {other} would hit {its}."))
        }
        // Without shadow caches, the sign is a cache that is replaced quickly by keys that nobody reads again.
        None if !evidence.is_plimsoll()
            && order != "lfu"
            && turnover < CHURN_SECONDS
            && lookups >= MIN_LOOKUPS
            && recent.misses > recent.hits =>
        {
            let (rate, turnover) = (percent(share(recent.hits, lookups)), duration(turnover.ceil() as u64));
            (format!("{scope}-lfu"), format!("The hit rate is {rate}, and the whole cache is replaced in {turnover}."))
        }
        _ => return None,
    };
    let finding = Finding::new(Notice, "better-policy", "Keys that are used once displace those that are used often.")
        .say(line)
        .say_all(phrases::culprits(&recent.evictions));
    Some(finding.run([format!("CONFIG SET maxmemory-policy {}", phrases::plain(&better))]).estimated(true))
}
