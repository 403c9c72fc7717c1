//! Keys that take more room than they should.

use super::Severity::{Notice, Warning};
use super::eviction::LARGE_SHARE;
use super::{Evidence, Finding, MAX_NAMED, MB, Prefix, phrases, remedy};
use crate::census::Key;
use crate::text::{human, share, word};

/// By custom, a key is big past these.
const BIG_STRING: u64 = 10 * 1024;
const BIG_COLLECTION: u64 = MB;
const BIG_ELEMENTS: u64 = 10_000;
/// Past this many times the custom, one command on a key holds Redis up for long enough to be felt.
const HUGE: u64 = 100;
/// Less than this is not worth anybody's time, unless the limit is near.
const NOTABLE: u64 = 64 * MB;
const NEAR: f64 = 0.75;
/// Elements that take no more than this in Redis's large encodings are in good part overhead.
const SMALL_ELEMENT: u64 = 100;
/// What a remedy proposes. Only the keys' owner knows better.
const TTL_SECONDS: &str = "86400";

fn exceeds(key: &Key, times: u64) -> bool {
    key.bytes > times * BIG_COLLECTION || key.elements > Some(times * BIG_ELEMENTS)
}

/// A string costs only its copying, so it is judged as a collection is.
pub(super) fn is_big(key: &Key) -> bool {
    exceeds(key, 1)
}

/// Whether these bytes are a good part of the data, on a server where that matters.
fn is_weighty(evidence: &Evidence, bytes: u64) -> bool {
    share(bytes, evidence.memory.counted) >= LARGE_SHARE && (bytes >= NOTABLE || evidence.fullness() >= NEAR)
}

pub fn keys_without_ttl(evidence: &Evidence) -> Option<Finding> {
    let total = evidence.total();
    let is_leak = |prefix: &&Prefix| {
        let (tally, is_near) = (prefix.tally, evidence.fullness() >= NEAR);
        let others_expire = total.keys - total.keys_without_ttl >= (total.keys - tally.keys_without_ttl).div_ceil(2);
        // A database has no TTLs, nor has a cache that leaves all to eviction. A leak stands out from its neighbours.
        let stands_out = total.keys > total.keys_without_ttl && others_expire;
        let is_suspect =
            if evidence.evicts_any_key() { stands_out } else { evidence.evicts_keys_with_ttl() || stands_out };
        is_weighty(evidence, tally.bytes_without_ttl)
            && tally.keys_without_ttl >= 100
            && (is_near && is_suspect || prefix.share_without_ttl() <= 0.9)
            && evidence.option_for(&prefix.pattern, "protect").is_none()
    };
    let leak = evidence.prefixes.iter().filter(is_leak).max_by_key(|prefix| prefix.tally.bytes_without_ttl)?;
    let (pattern, bytes) = (&leak.pattern, human(leak.tally.bytes_without_ttl));
    let severity = if evidence.fullness() >= NEAR && !evidence.evicts_any_key() { Warning } else { Notice };
    let summary = format!("{bytes} of keys without a TTL have piled up among {}.", phrases::pattern(pattern));
    let finding = Finding::new(severity, "keys-without-ttl", summary)
        .say(phrases::prefix(leak))
        .estimated(evidence.are_prefixes_estimated);
    if pattern == b"*" {
        return Some(
            finding.say("No pattern picks them out from the rest, so give them a TTL where they are written."),
        );
    } else if !evidence.is_plimsoll() || evidence.is_replica {
        let advice = "List them, EXPIRE those that can be rebuilt, and give new ones a TTL where they are written.";
        return Some(finding.say(advice).run([format!("SCAN 0 MATCH {} COUNT 1000", word(pattern))]));
    }
    let has_rule = ["default-ttl", "max-ttl"].iter().any(|option| evidence.option_for(pattern, option).is_some());
    let rule = remedy::rule_for_prefix(evidence, pattern, "default-ttl", TTL_SECONDS).filter(|_| !has_rule);
    // A TTL loses data in the end. So the rule is a remedy only where the keys' own kin show that they are meant to go.
    let (rule, mention) =
        if leak.share_without_ttl() <= 0.9 && !leak.is_named_as_state() { (rule, None) } else { (None, rule) };
    Some(
        finding
            .say("If the keys that SWEEP lists can be rebuilt, run it without DRYRUN, in each database that has them.")
            .say_all(mention.map(|rule| format!("Then {rule} gives new ones a TTL.")))
            .run([format!("SWEEP {} NOTTL EXPIRE {TTL_SECONDS} DRYRUN", word(pattern))])
            .run(rule),
    )
}

pub fn big_keys(evidence: &Evidence) -> Option<Finding> {
    let crowds = |key: &Key| is_big(key) && evidence.of_limit(key.bytes) >= LARGE_SHARE;
    // In Plimsoll a big key stalls nobody, so it matters only for its room.
    let is_of_note = |key: &&Key| match evidence.is_plimsoll() {
        true => {
            (crowds(key) || key.bytes > HUGE * BIG_COLLECTION) && evidence.option_for(&key.name, "max-size").is_none()
        }
        false => is_big(key),
    };
    let named: Vec<_> = evidence.big_keys.iter().filter(is_of_note).take(MAX_NAMED).collect();
    let is_grave = named.iter().any(|key| crowds(key) || !evidence.is_plimsoll() && exceeds(key, HUGE));
    let finding = |summary| {
        let finding = Finding::new(if is_grave { Warning } else { Notice }, "big-keys", summary);
        (!named.is_empty()).then(|| finding.say_all(named.iter().map(|key| phrases::key(key))))
    };
    Some(if evidence.is_plimsoll() {
        let cap = |key: &&Key| {
            let size = remedy::size(key.bytes.saturating_mul(2));
            remedy::amend_rule(evidence, &remedy::literal(&key.name), "max-size", &size)
        };
        finding("Single keys take a large part of memory.")?
            .say("The rule refuses any write that would take such a key past twice its size.")
            .run(named.iter().filter_map(cap))
    } else {
        finding("Reading, deleting, expiring or evicting a big key holds up every client.")?
            .say("Split them, read them in batches, and have them freed on another thread.")
            .run(remedy::free_lazily(evidence))
            .estimated(true)
    })
}

pub fn bulky_collections(evidence: &Evidence) -> Option<Finding> {
    let each = |key: &Key| key.bytes / key.elements.unwrap_or(0).max(1);
    let is_bulky =
        |key: &&Key| ["set", "hash", "zset"].contains(&key.kind) && is_big(key) && each(key) <= SMALL_ELEMENT;
    let bulky: Vec<_> = evidence.big_keys.iter().filter(is_bulky).collect();
    let bytes = bulky.iter().map(|key| key.bytes).fold(0, u64::saturating_add);
    (!evidence.is_plimsoll() && is_weighty(evidence, bytes)).then(|| {
        let summary = format!("Large collections of small elements take {}, much of it overhead.", human(bytes));
        let line = |key: &&Key| format!("{} That is {} bytes for each.", phrases::key(key), each(key));
        Finding::new(Notice, "bulky-collections", summary)
            .say_all(bulky.iter().take(MAX_NAMED).map(line))
            .say("Past its listpack limits, Redis gives each element an allocation and pointers of its own.")
            .say("Split each into keys of up to 128 elements, which stay packed.")
            .estimated(true)
    })
}

pub fn large_documents(evidence: &Evidence) -> Option<Finding> {
    let holds_documents = |prefix: &&Prefix| {
        let is_its_document = |key: &Key| key.is_document && resp::glob_matches(&prefix.pattern, &key.name, false);
        prefix.tally.bytes / prefix.tally.keys.max(1) > BIG_STRING
            && is_weighty(evidence, prefix.tally.bytes)
            && evidence.option_for(&prefix.pattern, "compress").is_none()
            && evidence.big_keys.iter().any(is_its_document)
    };
    let prefix = evidence.prefixes.iter().find(holds_documents)?;
    let summary = format!("Large JSON or markup values take {} uncompressed.", human(prefix.tally.bytes));
    let finding = Finding::new(Notice, "large-documents", summary).say(phrases::prefix(prefix)).estimated(true);
    // Every command sees the original, so this rule does no harm to any other key that it matches.
    Some(match remedy::amend_rule(evidence, &prefix.pattern, "compress", "yes") {
        Some(rule) => finding.say("The rule compresses each key at its next write.").run([rule]),
        None => finding.say("Compress them in the application."),
    })
}
