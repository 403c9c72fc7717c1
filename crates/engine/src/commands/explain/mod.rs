//! The subcommands of `MEMORY` that explain it, and `HOTKEYS`.

mod hot_keys;
mod incidents;
mod outlook;
#[cfg(test)]
mod tests;
mod top;
mod why;

use resp::Args;

pub(super) use self::hot_keys::COMMANDS;
use super::arguments::{integer, is};
use super::report::{Report, report};
use crate::command::{Command, Flags, Handler, KeySpec, Scope, flags, tips};
use crate::diagnostics::{Caller, Point, Viewer};
use crate::error::{Error, Outcome};

const MAX_COUNT: i64 = 1000;

pub(super) const WHY: Command = Command::new("memory|why", 3, why::why)
    .flags(Flags::READONLY)
    .keys(&[KeySpec::at(2, flags!(KeyUse: RO))])
    .tips(tips::VARYING)
    .docs("key", "Tells when a key went and why.");
pub(super) const TOP: Command = of_server("memory|top", -2, top::top)
    .docs("[BY BYTES|ELEMENTS|HITS|REPLY-BYTES] [COUNT count]", "Lists the biggest or the hottest keys.");
pub(super) const PREFIXES: Command = of_server("memory|prefixes", -2, outlook::prefixes)
    .docs("[COUNT count]", "Breaks the data and its traffic down by key pattern.");
pub(super) const FORECAST: Command = of_server("memory|forecast", 2, outlook::forecast)
    .docs("", "Tells when the server will be full, and when many keys will expire together.");
pub(super) const HISTORY: Command =
    of_server("memory|history", 2, outlook::history).docs("", "Gives the accounts over time.");
pub(super) const INCIDENTS: Command = of_server("memory|incidents", -2, incidents::incidents)
    .docs("[COUNT count]", "Lists the recent spells of trouble, and what was behind each.");

const fn of_server(name: &'static str, arity: i32, handler: Handler) -> Command {
    Command::new(name, arity, handler)
        .flags(flags!(Flags: NOSCRIPT STALE))
        .scope(Scope::Roaming)
        .tips(tips::REPORT_OF_EACH_SHARD)
}

/// Reads `[COUNT count]`, and gives any other pair of words to `other`, which says whether it knows them.
fn count_among(args: Args<'_>, default: usize, mut other: impl FnMut(&[u8], &[u8]) -> bool) -> Outcome<usize> {
    let (mut words, mut count) = (args.skip(2).iter(), default);
    while let Some(word) = words.next() {
        let value = words.next().ok_or(Error::Syntax)?;
        if is(word, "COUNT") {
            let number = Some(integer(value)?).filter(|number| (1..=MAX_COUNT).contains(number));
            count = number.ok_or(Error::Said("ERR COUNT must be between 1 and 1000"))? as usize;
        } else if !other(word, value) {
            return Err(Error::Syntax);
        }
    }
    Ok(count)
}

fn client(id: u64, caller: Option<&Caller>, viewer: &Viewer) -> Report {
    let caller = caller.and_then(|caller| viewer.client(caller));
    report! {
        "id" => id,
        "addr" => caller.map(|it| &*it.address),
        "name" => caller.map(|it| &*it.name),
        "user" => caller.map(|it| &*it.user),
    }
}

fn accounts(point: &Point) -> Report {
    report! {
        "data" => point.data,
        "clients" => point.clients,
        "scripts" => point.scripts,
        "snapshot" => point.snapshot,
        "aof" => point.file,
        "replication" => point.replication,
        "diagnostics" => point.diagnostics,
    }
}
