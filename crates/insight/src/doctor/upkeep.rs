//! Expiry, fragmentation, saving and the configuration.

use super::Severity::{Notice, Warning};
use super::{Change, Evidence, Finding, MB, Make, phrases, remedy};
use crate::text::{duration, human, percent, share, shown};

/// Fewer keys than this expire unnoticed.
const MANY_KEYS: u64 = 10_000;
const SOON_SECONDS: u64 = 3600;
/// A wave is at least this share of all keys.
const WAVE_SHARE: f64 = 0.1;
/// Keys that take longer than this to expire were written steadily, and are rebuilt at the same pace.
const WAVE_MILLIS: u64 = 180_000;
/// Redis lets this share of the keys with a TTL be dead, by design.
const DEAD_SHARE: f64 = 0.1;
/// A small server's code and buffers alone give it a high ratio of resident to used memory.
const NOTABLE_BYTES: u64 = 32 * MB;
/// What is commonly kept free for a fork, as a share of resident memory.
const FORK_SHARE: f64 = 0.3;
const MAX_CHANGES: usize = 10;

pub fn expiry_wave(evidence: &Evidence) -> Option<Finding> {
    let seconds_to = |time: i64| time.saturating_sub(evidence.now).max(0) as u64 / 1000;
    let mut waves = evidence
        .waves
        .iter()
        .filter(|wave| seconds_to(wave.began) <= 24 * SOON_SECONDS && wave.ended.abs_diff(wave.began) <= WAVE_MILLIS);
    // A cache that turns over quickly holds only recent keys, whose deadlines lie close together and never come.
    let wave = waves.find(|wave| wave.keys >= MANY_KEYS && share(wave.keys, evidence.keys) >= WAVE_SHARE);
    let wave = wave.filter(|_| !evidence.is_evicting())?;
    let (wait, span) = (seconds_to(wave.began), (wave.ended.abs_diff(wave.began) / 1000).max(1));
    let summary = format!("In {}, {} keys expire within {}.", duration(wait), wave.keys, duration(span));
    let (bytes, part) = (human(wave.bytes), percent(share(wave.keys, evidence.keys).min(1.0)));
    let finding = Finding::new(if wait <= SOON_SECONDS { Warning } else { Notice }, "expiry-wave", summary)
        .say(format!("They take {bytes} and are {part} of all keys. Whatever rebuilds them gets those misses at once."))
        .say_all(wave.pattern.iter().map(|pattern| format!("Most are {}.", phrases::pattern(pattern))))
        .estimated(true);
    let pattern = wave.pattern.as_deref().unwrap_or(b"*");
    if evidence.option_for(pattern, "ttl-jitter").is_some() {
        let finding = finding.say("They were written before their ttl-jitter rule, or with an absolute deadline.");
        return Some(Finding { severity: Notice, ..finding });
    }
    Some(match remedy::rule_for_prefix(evidence, pattern, "ttl-jitter", "10") {
        Some(rule) => finding.say("The rule spreads their TTLs from their next write on.").run([rule]),
        None => finding.say("Add a random part to their TTLs where they are written."),
    })
}

pub fn dead_keys(evidence: &Evidence) -> Option<Finding> {
    let dead = share(evidence.dead_keys, evidence.keys_with_ttl);
    (evidence.dead_keys >= MANY_KEYS && dead > DEAD_SHARE && !evidence.is_replica).then(|| {
        let raise = |(name, to)| (evidence.number(name)? < to).then(|| format!("CONFIG SET {name} {to}"));
        let (count, dead) = (evidence.dead_keys, percent(dead.min(1.0)));
        let severity = if evidence.is_evicting() { Warning } else { Notice };
        Finding::new(
            severity,
            "dead-keys",
            "Expired keys still hold memory, so live keys can be evicted in their place.",
        )
        .say(format!("{count} keys had expired and not been freed: {dead} of those with a TTL."))
        .say("Redis looks for them by sampling. These settings have it look harder, at some cost in CPU.")
        .run([("active-expire-effort", 5), ("hz", 50)].into_iter().filter_map(raise))
        .estimated(true)
    })
}

pub fn fragmentation(evidence: &Evidence) -> Option<Finding> {
    let memory = &evidence.memory;
    if memory.waste < NOTABLE_BYTES || share(memory.waste, memory.resident) < 1.0 / 3.0 {
        return None;
    }
    // Plimsoll reuses its slack before it grows, and gives it back by itself.
    let is_grave =
        !evidence.is_plimsoll() && (memory.waste >= 8 * NOTABLE_BYTES || evidence.of_limit(memory.resident) > 1.0);
    let summary = format!("{} of resident memory holds no data.", human(memory.waste));
    let finding = Finding::new(if is_grave { Warning } else { Notice }, "fragmentation", summary).say(format!(
        "Resident: {}, for {} in use.",
        human(memory.resident),
        human(memory.counted)
    ));
    Some(match evidence.make {
        Make::Plimsoll => finding.say("Compaction gives it back in time, or at once.").run(["MEMORY PURGE".into()]),
        Make::Redis { has_jemalloc: true, .. } => {
            let is_ignored = evidence.number("active-defrag-ignore-bytes") > Some(memory.waste / 2);
            let heed =
                is_ignored.then(|| format!("CONFIG SET active-defrag-ignore-bytes {}", remedy::size(memory.waste / 4)));
            let start = (evidence.setting("activedefrag") == Some("no")).then(|| "CONFIG SET activedefrag yes".into());
            let advice = "A build without Redis's own jemalloc refuses activedefrag, and then only a restart helps.";
            finding.say(advice).run(["MEMORY PURGE".into()]).run(heed).run(start)
        }
        Make::Redis { .. } => {
            finding.say("Without jemalloc there is no activedefrag, and only a restart gives it back.")
        }
    })
}

pub fn fork_headroom(evidence: &Evidence) -> Option<Finding> {
    let (Make::Redis { has_replicas, .. }, memory) = (evidence.make, &evidence.memory) else { return None };
    let has_save_points = evidence.setting("save").is_some_and(|points| !points.is_empty());
    let forks =
        has_replicas || has_save_points || evidence.setting("appendonly") == Some("yes") || memory.copied_by_fork > 0;
    let (needed, free) = (
        memory.copied_by_fork.max((memory.resident as f64 * FORK_SHARE) as u64),
        memory.bound.saturating_sub(memory.resident),
    );
    (forks && memory.bound > 0 && needed > free).then(|| {
        let [resident, bound, free] = [memory.resident, memory.bound, free].map(human);
        let copied =
            (memory.copied_by_fork > 0).then(|| format!("The latest copied {}.", human(memory.copied_by_fork)));
        let lower = (memory.limit == 0 || memory.limit > remedy::safe_limit(evidence))
            .then(|| remedy::set_limit(evidence, remedy::safe_limit(evidence)));
        Finding::new(Warning, "fork-headroom", "The next save, rewrite or full sync can run the host out of memory.")
            .say(format!("Resident: {resident} of {bound}, which leaves {free}."))
            .say("Each of those forks, and every page that is written meanwhile is copied, up to the whole.")
            .say_all(copied)
            .say("Add memory, hold less data, or save on a replica.")
            .run(lower.flatten())
            .estimated(true)
    })
}

pub fn config_drift(evidence: &Evidence) -> Option<Finding> {
    let (drift, rewrite) = (&evidence.drift, ["CONFIG REWRITE".to_owned()]);
    if drift.has_file && drift.unsaved_calls > 0 {
        let line = format!("CONFIG SET has been called {} times, and CONFIG REWRITE never.", drift.unsaved_calls);
        let finding = Finding::new(Notice, "config-drift", "A restart may bring old settings back.");
        return Some(finding.say(line).run(rewrite).estimated(true));
    }
    if drift.is_broken {
        let finding =
            Finding::new(Warning, "config-drift", "The server would not start again with its files as they are.");
        return Some(finding.say("CONFIG DIFF says why."));
    }
    let describe = |change: &Change| {
        let [running, restart] =
            [&change.running, &change.restart].map(|it| it.as_deref().map_or("unset".into(), shown));
        let flag = if change.is_overridden { " by the command line, which must be changed" } else { "" };
        format!("{} is {running}, and would be {restart}{flag}.", shown(&change.name))
    };
    let more = drift.changes.len().saturating_sub(MAX_CHANGES);
    let finding = Finding::new(Warning, "config-drift", "A restart would lose settings or rules that are in force.")
        .say_all(drift.changes.iter().take(MAX_CHANGES).map(describe))
        .say_all((more > 0).then(|| format!("CONFIG DIFF lists {more} more.")));
    match drift.has_file {
        _ if drift.changes.is_empty() => None,
        true if drift.changes.iter().all(|change| change.is_overridden) => Some(finding),
        true => Some(finding.run(rewrite)),
        false => {
            Some(Finding { severity: Notice, ..finding }.say("There is no file, so add them to the command line."))
        }
    }
}
