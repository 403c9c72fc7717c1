//! No command escapes the comparison with Redis, and none is absent without the documentation saying so.

use std::collections::BTreeSet;

use super::draw::Draw;
use super::session::{Both, Session};
use super::{run_sequence, tour};
use crate::support::{Client, args};

const COMPATIBILITY: &str = include_str!("../../../../../docs/compatibility.md");

/// Random sequences run until every command has come up, which takes far fewer than this.
const MOST_SEQUENCES: u64 = 25;

/// The commands whose success is not compared, besides those that can only fail and those that Redis lacks.
const EXEMPT: &[(&str, &str)] = &[
    ("shutdown", "it has no reply when it succeeds; its refusals are compared"),
    ("sync", "its reply is a snapshot; the tests of replication use it with Redis's own programs"),
    ("psync", "its reply is a snapshot; the tests of replication use it with Redis's own programs"),
    ("failover", "it needs a replica, and the tests of replication give it one; its refusals are compared"),
    ("script|kill", "a session cannot leave a script running; its refusal is compared"),
    ("function|kill", "a session cannot leave a function running; its refusal is compared"),
];

fn listed(client: &mut Client) -> BTreeSet<String> {
    client.run("COMMAND LIST").items().iter().map(|name| name.text().to_lowercase()).collect()
}

fn only_fails(plimsoll: &mut Client, name: &str) -> bool {
    let docs = plimsoll.call(&args!["COMMAND", "DOCS", name]);
    let summary = docs.items()[1].items().chunks(2).find(|field| field[0].text() == "summary");
    summary.expect("a command has a summary")[1].text().starts_with("Fails")
}

#[test]
fn every_command_is_carried_out_by_both_servers_and_compared() {
    let servers = Both::start(1);
    let Both { mut redis, mut plimsoll } = servers.clients();
    let mut missing = &listed(&mut plimsoll) & &listed(&mut redis);
    for (name, reason) in EXEMPT {
        assert!(missing.remove(*name), "{name} is exempt because {reason}, but there is no such command");
    }
    // A container that needs a subcommand does nothing itself.
    let containers: BTreeSet<_> = missing.iter().filter_map(|name| Some(name.split_once('|')?.0.to_owned())).collect();
    missing.retain(|name| (name == "command" || !containers.contains(name)) && !only_fails(&mut plimsoll, name));

    for protocol in [2, 3] {
        missing = &missing - &tour::take(protocol);
    }
    for seed in 0..MOST_SEQUENCES {
        if missing.is_empty() {
            break;
        }
        let mut session = Session::over(Both::start(2), 3, &format!("sequence {seed} of the coverage test"));
        run_sequence(&mut session, &mut Draw::new(seed));
        missing = &missing - &session.compared;
    }
    assert!(missing.is_empty(), "never compared with Redis, unless as a refusal: {missing:?}");
}

#[test]
fn every_command_of_redis_is_known_and_each_absence_or_addition_is_documented() {
    let servers = Both::start(1);
    let Both { mut redis, mut plimsoll } = servers.clients();
    let (theirs, ours) = (listed(&mut redis), listed(&mut plimsoll));
    assert_eq!(&theirs - &ours, BTreeSet::new(), "commands that only Redis lists");

    let (opening, _) = COMPATIBILITY.split_once("\n## ").expect("the page has sections");
    let is_named = |name: &str| opening.contains(&format!("`{}`", name.replace('|', " ").to_uppercase()));
    let is_documented = |name: &str| is_named(name) || name.split_once('|').is_some_and(|(outer, _)| is_named(outer));
    let unusual = ours.iter().filter(|name| !theirs.contains(*name) || only_fails(&mut plimsoll, name));
    let (documented, undocumented): (Vec<_>, Vec<_>) = unusual.partition(|name| is_documented(name));
    assert!(undocumented.is_empty(), "the opening of docs/compatibility.md does not name {undocumented:?}");
    assert!(["vadd", "cluster|info", "delifeq"].iter().all(|name| documented.iter().any(|other| other == name)));
}
