//! Clients that hold memory, and clients that are kept waiting.

use super::Severity::{Critical, Notice, Warning};
use super::{Evidence, Finding, MAX_NAMED, MB, Make, phrases, remedy};
use crate::text::{human, share, shown, word};

/// A few dozen idle connections take a megabyte in Redis, and any server can spare that.
const NOTABLE: u64 = 4 * MB;
/// One client that holds this much is at fault, whatever the limits.
const OUTSIZED: u64 = 256 * MB;
/// The share of Redis's limit that clients may take from the data unremarked, and what a remedy leaves them.
const REDIS_SHARE: f64 = 0.2;
const REMEDY_PERCENT: u64 = 10;
/// About where applications begin to time out.
const LONG_WAIT_MILLIS: u64 = 100;

fn holders(evidence: &Evidence) -> impl Iterator<Item = String> {
    let least = evidence.clients.first().map_or(0, |largest| largest.bytes / 10);
    evidence.clients.iter().filter(move |client| client.bytes >= least).take(MAX_NAMED).map(phrases::client)
}

pub fn client_memory(evidence: &Evidence) -> Option<Finding> {
    let (memory, recent) = (&evidence.memory, &evidence.recent);
    let has_outsized = evidence.clients.first().is_some_and(|largest| largest.bytes >= OUTSIZED);
    let held = memory.clients.max(memory.clients_peak);
    let takes_from_data = !evidence.is_plimsoll() && held >= NOTABLE && evidence.of_limit(held) >= REDIS_SHARE;
    let is_near_limit = memory.clients_limit > 0 && memory.clients > memory.clients_limit / 2;
    let (severity, summary) = if takes_from_data && recent.evictions.count > 0 {
        (Critical, "Clients' buffers count against maxmemory, and keys are being evicted to make room for them.")
    } else if takes_from_data && recent.refused_writes.count > 0 {
        (Critical, "Clients' buffers count against maxmemory, and writes fail for lack of the room that they take.")
    } else if takes_from_data {
        (Warning, "Clients' buffers count against maxmemory, and take room from the data.")
    } else if recent.closed_clients.count > 0 {
        (Warning, "Clients have just been closed for holding too much memory.")
    } else if is_near_limit || has_outsized {
        (Warning, "Clients hold much memory in unread replies or unfinished requests.")
    } else if recent.paused_clients.count > 0 {
        (Notice, "Clients that ask for more than they read have been made to wait. No key was evicted for them.")
    } else {
        return None;
    };
    let mut finding = Finding::new(severity, "client-memory", summary).say(match memory.clients_limit {
        0 => format!("Clients hold {}.", human(memory.clients)),
        limit => format!("Clients hold {} of their limit of {}.", human(memory.clients), human(limit)),
    });
    if memory.clients_peak > memory.clients {
        finding = finding.say(format!("A moment ago they held at least {}.", human(memory.clients_peak)));
    }
    if takes_from_data {
        finding = finding.say(phrases::fullness(evidence));
    }
    let spells = [("Keys evicted", &recent.evictions), ("Clients closed", &recent.closed_clients)];
    let spells = spells.into_iter().skip(usize::from(!takes_from_data)).filter(|(_, spell)| spell.count > 0);
    finding = finding.say_all(spells.map(|(what, spell)| format!("{what} of late: {}.", spell.count)));
    let behind = [&recent.closed_clients, &recent.paused_clients].into_iter().find(|spell| spell.count > 0);
    finding = finding.say_all(behind.map(phrases::culprits).unwrap_or_default());
    if behind.is_none_or(|spell| spell.clients.is_empty()) {
        finding = finding.say_all(holders(evidence));
    }
    Some(mend_client_memory(finding, evidence, takes_from_data))
}

fn mend_client_memory(finding: Finding, evidence: &Evidence, takes_from_data: bool) -> Finding {
    const CUTS_OFF: &str = "This closes the clients that hold the most. Smaller pipelines and replies are the cure.";
    let (memory, held) = (&evidence.memory, evidence.memory.clients.max(evidence.memory.clients_peak));
    match evidence.make {
        Make::Redis { major_version: 7.., .. } if takes_from_data => {
            finding.say(CUTS_OFF).run([format!("CONFIG SET maxmemory-clients {REMEDY_PERCENT}%")])
        }
        Make::Redis { .. } if takes_from_data => {
            let each = remedy::size(memory.limit / 100 * REMEDY_PERCENT / evidence.clients.len().clamp(1, 8) as u64);
            finding.say(CUTS_OFF).run([format!("CONFIG SET client-output-buffer-limit \"normal {each} 0 0\"")])
        }
        Make::Plimsoll if memory.clients_limit < memory.clients_ceiling && held > memory.clients_limit / 2 => {
            let raised = memory.clients_limit.max(held).saturating_mul(4).min(memory.clients_ceiling);
            finding.run([format!("CONFIG SET maxmemory-clients {}", remedy::size(raised))])
        }
        _ => match evidence.clients.first().filter(|it| it.bytes >= NOTABLE && share(it.bytes, memory.clients) >= 0.25)
        {
            Some(largest) => finding.say(CUTS_OFF).run([format!("CLIENT KILL ID {}", largest.id)]),
            None => finding.say("Smaller pipelines and replies are the cure."),
        },
    }
}

pub fn queueing(evidence: &Evidence) -> Option<Finding> {
    let spell = &evidence.recent.queueing;
    let is_explained = evidence.recent.slow_commands.first().is_some_and(|it| it.micros / 1000 >= spell.count / 2);
    (spell.count >= LONG_WAIT_MILLIS && !is_explained).then(|| {
        let summary = format!("Commands have just waited up to {} ms for their turn.", spell.count);
        Finding::new(Warning, "queueing", summary)
            .say_all(phrases::culprits(spell))
            .say("SLOWLOG does not count that wait. Have those clients send less at once, or give the server more CPU.")
            .estimated(true)
    })
}

/// The command that reads a collection of this type in batches.
fn scan_of(kind: &str) -> Option<&'static str> {
    [("hash", "HSCAN"), ("set", "SSCAN"), ("zset", "ZSCAN")].into_iter().find(|it| it.0 == kind).map(|it| it.1)
}

pub fn slow_commands(evidence: &Evidence) -> Option<Finding> {
    let is_long = |micros| micros / 1000 >= LONG_WAIT_MILLIS;
    let big_key = |name: &Option<Vec<u8>>| {
        evidence.big_keys.iter().find(|key| Some(&key.name) == name.as_ref() && super::keys::is_big(key))
    };
    let all = evidence.recent.slow_commands.iter();
    let slow: Vec<_> = all.filter(|it| is_long(it.micros) || big_key(&it.key).is_some()).take(MAX_NAMED).collect();
    let slowest = slow.first()?;
    let summary = format!("A command has just held up every client for {} ms.", slowest.micros / 1000);
    let mut finding = Finding::new(if is_long(slowest.micros) { Warning } else { Notice }, "slow-commands", summary);
    for it in &slow {
        let (command, address) = (phrases::plain(&it.command), phrases::plain(&it.address));
        let key = it.key.as_ref().map_or(String::new(), |key| format!(" {}", shown(key)));
        finding = finding.say(format!("{command}{key} from {address} took {} ms.", it.micros / 1000));
    }
    let key = big_key(&slowest.key);
    let finding = finding.say_all(key.map(phrases::key));
    Some(match (&slowest.command[..], key.and_then(|key| Some((key, scan_of(key.kind)?)))) {
        ("del", _) => finding.say("UNLINK frees a key on another thread.").run(remedy::free_lazily(evidence)),
        ("keys", _) => finding.say("Have the application list keys in batches.").run(["SCAN 0 COUNT 100".into()]),
        (_, Some((key, scan))) if key.name.len() <= crate::census::MAX_WHOLE_NAME => {
            let select = (key.db != 0).then(|| format!("SELECT {}", key.db));
            let batch = format!("{scan} {} 0 COUNT 100", word(&key.name));
            finding.say("Have the application read it in batches.").run(select).run([batch])
        }
        _ => finding.say("Have the application do that work in batches."),
    })
}
