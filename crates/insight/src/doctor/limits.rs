//! The limit: missing, too high, near or reached.

use super::Severity::{Critical, Notice, Warning};
use super::{Evidence, Finding, MAX_NAMED, MB, phrases, remedy};
use crate::text::{duration, human, percent, share, shown};

/// A server with less than this has no limit because nobody has begun to use it.
const IN_USE: u64 = 64 * MB;
const NEAR: f64 = 0.9;
/// Redis's use falls a little below its limit as the refused clients' buffers shrink.
const FULL: f64 = 0.98;
const SOON_SECONDS: u64 = 3600;

fn is_full(evidence: &Evidence) -> bool {
    let is_refusing = evidence.recent.refused_writes.count > 0 && evidence.of_limit(evidence.fixed_bytes()) >= NEAR;
    is_refusing || evidence.of_limit(evidence.fixed_bytes()) >= FULL
}

/// Why the policy is of no help, what takes the room, and how to get more.
fn explain_lack_of_room(finding: Finding, evidence: &Evidence) -> Finding {
    let fixed = human(evidence.fixed_bytes());
    let cause = if evidence.is_replica {
        "A replica evicts nothing.".into()
    } else if !evidence.evicts_keys_with_ttl() {
        "That policy evicts nothing. If all of the data can be rebuilt, an allkeys- policy would make room.".into()
    } else if evidence.evicts_any_key() {
        format!("Rules protect {fixed} from eviction.")
    } else {
        format!("That policy evicts only unprotected keys that have a TTL, which leaves {fixed} that it cannot.")
    };
    let raise = remedy::raise_limit(evidence);
    let advice = raise.is_none().then(|| "The host has no room for a higher limit: remove keys, or add memory.".into());
    let finding = finding.say(phrases::fullness(evidence)).say(cause).say_all(phrases::largest_prefixes(evidence));
    finding.say_all(advice).run(raise).estimated(evidence.are_prefixes_estimated)
}

pub fn refusing_writes(evidence: &Evidence) -> Option<Finding> {
    let refused = &evidence.recent.refused_writes;
    let count = (refused.count > 0).then(|| format!("Writes refused of late: {}.", refused.count));
    let finding = if is_full(evidence) {
        let summary = "Memory is full and nothing can be evicted, so writes fail with OOM.";
        explain_lack_of_room(Finding::new(Critical, "refusing-writes", summary), evidence)
    } else if count.is_some() && evidence.rules.iter().all(|rule| rule.full_quota.is_none()) {
        Finding::new(Warning, "refusing-writes", "Writes have just failed with OOM, though there is room for some now.")
            .say(phrases::fullness(evidence))
            .say("Either memory or a quota was full a moment ago, or those writes were too large for the room that there is.")
            .run(remedy::raise_limit(evidence))
    } else {
        return None;
    };
    Some(finding.say_all(count).say_all(phrases::culprits(refused)))
}

pub fn full_quota(evidence: &Evidence) -> Option<Finding> {
    let full = evidence.rules.iter().filter_map(|rule| Some((&rule.pattern, rule.full_quota?))).take(MAX_NAMED);
    let mut finding = Finding::new(Critical, "full-quota", "A quota is full, so writes to its keys fail with OOM.");
    let mut room = evidence.memory.limit.saturating_sub(evidence.fixed_bytes());
    for (pattern, quota) in full {
        let line = format!("The rule for {} allows {}, and cannot evict its keys.", shown(pattern), human(quota));
        let more = Some(quota / 2).filter(|&more| more <= room);
        room -= more.unwrap_or(0);
        let raise = more.and_then(|more| remedy::amend_rule(evidence, pattern, "quota", &(quota + more).to_string()));
        finding = finding.say(line).run(raise);
    }
    (!finding.evidence.is_empty()).then_some(finding)
}

pub fn filling_up(evidence: &Evidence) -> Option<Finding> {
    let fixed = evidence.of_limit(evidence.fixed_bytes());
    // A cache is meant to fill, and any server grows fast while it is first loaded.
    let is_stuck = fixed >= 0.5 && fixed >= NEAR * evidence.fullness();
    let soon = evidence.seconds_until_full.filter(|&seconds| is_stuck && (1..=SOON_SECONDS).contains(&seconds));
    let summary = match soon {
        _ if is_full(evidence) => return None,
        Some(seconds) => format!("At this rate memory is full in {}, and writes will fail.", duration(seconds)),
        None if fixed >= NEAR => "Memory is nearly full of keys that cannot be evicted, and writes will fail.".into(),
        None => return None,
    };
    let finding = explain_lack_of_room(Finding::new(Warning, "filling-up", summary), evidence);
    Some(finding.estimated(soon.is_some() || evidence.are_prefixes_estimated))
}

fn explain_lack_of_a_ceiling(finding: Finding, evidence: &Evidence) -> Finding {
    let [resident, bound] = [evidence.memory.resident, evidence.memory.bound].map(human);
    let taken = percent(share(evidence.memory.resident, evidence.memory.bound));
    let set = remedy::set_limit(evidence, remedy::safe_limit(evidence));
    let advice = set.is_none().then(|| "No safe limit holds the data: remove keys, or add memory.".into());
    let finding = finding.say(format!("Resident: {resident} of the {bound} that there is ({taken})."));
    finding.say_all(phrases::largest_prefixes(evidence)).say_all(advice).run(set)
}

pub fn no_limit(evidence: &Evidence) -> Option<Finding> {
    let severity = match share(evidence.memory.resident, evidence.memory.bound) {
        _ if evidence.memory.limit > 0 || evidence.memory.bound == 0 => return None,
        0.85.. => Critical,
        0.5.. => Warning,
        _ if evidence.memory.counted >= IN_USE => Notice,
        _ => return None,
    };
    let summary = "maxmemory is not set, so the server grows until the kernel kills it.";
    let finding = explain_lack_of_a_ceiling(Finding::new(severity, "no-limit", summary), evidence);
    Some(finding.estimated(evidence.are_prefixes_estimated))
}

pub fn limit_too_high(evidence: &Evidence) -> Option<Finding> {
    let memory = &evidence.memory;
    let [asked, limit] = [memory.maxmemory, memory.limit].map(human);
    let (severity, summary) = if evidence.is_plimsoll() && memory.maxmemory > memory.limit {
        (Notice, format!("maxmemory is {asked}, but this host or container allows only {limit}, which applies."))
    } else if memory.bound > 0 && memory.limit > memory.bound {
        (Warning, format!("maxmemory is {asked}, so the kernel kills the server before it reaches its limit."))
    } else {
        return None;
    };
    let finding = explain_lack_of_a_ceiling(Finding::new(severity, "limit-too-high", summary), evidence);
    Some(finding.estimated(evidence.are_prefixes_estimated))
}
