//! The handlers, by family. Each file declares its commands beside them.

mod algebra;
mod arguments;
mod bitfield;
mod bitmaps;
mod client;
mod configure;
mod connection;
mod counters;
mod databases;
mod derived;
mod dump;
mod expire;
mod geo;
mod hashes;
mod hyperloglog;
mod info;
mod introspect;
mod items;
mod keys;
mod latency;
mod lcs;
mod lists;
mod memory;
mod object;
mod process;
mod scan;
mod sets;
mod sort;
mod sorted_sets;
mod sorter;
mod streams;
mod strings;
mod substrings;
mod survey;
mod transactions;

use crate::command::Command;

/// Each file's commands, with the group that `COMMAND DOCS` puts them in.
pub(crate) static FAMILIES: &[(&str, &[Command])] = &[
    ("string", strings::COMMANDS),
    ("string", substrings::COMMANDS),
    ("string", counters::COMMANDS),
    ("string", lcs::COMMANDS),
    ("hash", hashes::COMMANDS),
    ("set", sets::COMMANDS),
    ("bitmap", bitmaps::COMMANDS),
    ("bitmap", bitfield::COMMANDS),
    ("list", lists::COMMANDS),
    ("hyperloglog", hyperloglog::COMMANDS),
    ("sorted-set", sorted_sets::COMMANDS),
    ("geo", geo::COMMANDS),
    ("set", algebra::SET_COMMANDS),
    ("sorted-set", algebra::SORTED_COMMANDS),
    ("stream", streams::COMMANDS),
    ("stream", streams::read::COMMANDS),
    ("stream", streams::groups::COMMANDS),
    ("stream", streams::pending::COMMANDS),
    ("stream", streams::info::COMMANDS),
    ("generic", keys::COMMANDS),
    ("generic", expire::COMMANDS),
    ("generic", scan::COMMANDS),
    ("generic", sort::COMMANDS),
    ("generic", object::COMMANDS),
    ("generic", dump::COMMANDS),
    ("server", databases::COMMANDS),
    ("transactions", transactions::COMMANDS),
    ("connection", connection::COMMANDS),
    ("connection", client::COMMANDS),
    ("server", configure::COMMANDS),
    ("server", introspect::COMMANDS),
    ("server", info::COMMANDS),
    ("server", latency::COMMANDS),
    ("server", memory::COMMANDS),
    ("server", process::COMMANDS),
];
