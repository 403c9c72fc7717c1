//! Lines of evidence that several findings share.

use super::{Client, Evidence, MAX_NAMED, Prefix, Spell};
use crate::census::Key;
use crate::text::{human, percent, shown};

/// A name that the server chose, such as a policy's or a command's, needs no quotes.
pub fn plain(name: &str) -> String {
    let is_plain = name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_.:|/[]".contains(&byte));
    if is_plain { name.into() } else { shown(name.as_bytes()) }
}

pub fn pattern(pattern: &[u8]) -> String {
    if pattern == b"*" { "keys of no common pattern".into() } else { shown(pattern) }
}

pub fn fullness(evidence: &Evidence) -> String {
    let [counted, limit] = [evidence.memory.counted, evidence.memory.limit].map(human);
    let (share, policy) = (percent(evidence.fullness()), plain(&evidence.policy));
    format!("In use: {counted} of {limit} ({share}), under maxmemory-policy {policy}.")
}

pub fn prefix(prefix: &Prefix) -> String {
    let (name, keys, bytes) = (pattern(&prefix.pattern), prefix.tally.keys, human(prefix.tally.bytes));
    let keys = if keys == 1 { "1 key".into() } else { format!("{keys} keys") };
    let mut line = format!("{name}: {keys}, {bytes}, {} without a TTL", percent(prefix.share_without_ttl()));
    if prefix.growth_per_second >= 1.0 {
        line += &format!(", growing by {} a second", human(prefix.growth_per_second as u64));
    }
    if let Some(evictions @ 1..) = prefix.evictions {
        line += &format!(", {evictions} evicted of late");
    }
    line + "."
}

/// Those that hold a tenth of the data or more.
pub fn largest_prefixes(evidence: &Evidence) -> impl Iterator<Item = String> {
    let least = (evidence.total().bytes / 10).max(1);
    evidence.prefixes.iter().filter(move |it| it.tally.bytes >= least).take(MAX_NAMED).map(prefix)
}

pub fn key(key: &Key) -> String {
    let elements = key.elements.map_or(String::new(), |count| format!(" in {count} elements"));
    format!("{} in database {}: {} of {}{elements}.", shown(&key.name), key.db, key.kind, human(key.bytes))
}

pub fn client(client: &Client) -> String {
    let mut line = format!("Client id={}", client.id);
    line.extend(client.address.iter().map(|address| format!(" addr={}", plain(address))));
    for (field, text) in [("name", &client.name), ("user", &client.user)] {
        line.extend((!text.is_empty()).then(|| format!(" {field}={}", shown(text))));
    }
    line.extend(client.command.iter().map(|command| format!(" cmd={}", plain(command))));
    line.extend((client.bytes > 0).then(|| format!(" with {}", human(client.bytes))));
    line + "."
}

/// The prefixes, commands and clients behind some trouble.
pub fn culprits(spell: &Spell) -> Vec<String> {
    let written = spell.written.iter().filter(|(_, bytes)| *bytes > 0).take(MAX_NAMED);
    let written = written.map(|(name, bytes)| format!("Written meanwhile: {} to {}.", human(*bytes), pattern(name)));
    let commands =
        spell.commands.iter().take(MAX_NAMED).map(|load| {
            format!("Command {}: {} calls in {} ms.", plain(&load.command), load.calls, load.micros / 1000)
        });
    written.chain(commands).chain(spell.clients.iter().take(MAX_NAMED).map(client)).collect()
}
