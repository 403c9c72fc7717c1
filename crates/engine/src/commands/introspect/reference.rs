//! Keeps the reference page in step with the table.

use std::{env, fs};

use crate::command::{Command, TABLE};

const PAGE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../docs/commands.md");

const INTRODUCTION: &str = "\
# Commands

Every command that Plimsoll has, by the group that `COMMAND DOCS` gives it. Words in capitals are typed as they stand,
`[a]` is optional, `a|b` is a choice, `<a|b>` is a choice that must be made, and `...` repeats.

This page is generated from the command table. To bring it up to date:

```sh
PLIMSOLL_WRITE_DOCS=1 cargo test -p plimsoll-engine reference_page
```
";

fn heading(group: &str) -> &str {
    match group {
        "string" => "Strings",
        "bitmap" => "Bitmaps",
        "hash" => "Hashes",
        "set" => "Sets",
        "sorted-set" => "Sorted sets",
        "list" => "Lists",
        "stream" => "Streams",
        "geo" => "Places",
        "hyperloglog" => "HyperLogLog",
        "generic" => "Keys",
        "server" => "Server",
        "transactions" => "Transactions",
        "connection" => "Connections",
        "array" => "Arrays",
        "pubsub" => "Publish and subscribe",
        "scripting" => "Scripts and functions",
        "cluster" => "Cluster",
        _ => panic!("the group {group} needs a heading"),
    }
}

fn page() -> String {
    // A container that cannot be called alone is represented by its subcommands.
    let is_callable = |command: &&Command| command.subcommands.is_empty() || command.accepts(1);
    let mut commands: Vec<_> = TABLE.all.iter().copied().filter(is_callable).collect();
    commands.sort_by_key(|command| (TABLE.all.iter().position(|first| first.group == command.group), command.name));
    let mut page = String::from(INTRODUCTION);
    for group in commands.chunk_by(|a, b| a.group == b.group) {
        page += &format!("\n## {}\n\n| Command | What it does |\n|---|---|\n", heading(group[0].group));
        for command in group {
            assert!(!command.summary.is_empty(), "{} has no summary", command.name);
            page += &format!("| `{}` | {} |\n", command.usage().replace('|', "\\|"), command.summary);
        }
    }
    page
}

#[test]
fn the_reference_page_agrees_with_the_table() {
    if env::var_os("PLIMSOLL_WRITE_DOCS").is_some() {
        fs::write(PAGE, page()).unwrap();
    }
    let is_current = fs::read_to_string(PAGE).is_ok_and(|committed| committed == page());
    assert!(is_current, "docs/commands.md is stale: run this test with PLIMSOLL_WRITE_DOCS=1");
}
