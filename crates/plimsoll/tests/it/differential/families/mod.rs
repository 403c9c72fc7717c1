//! What to send: a file for each family of commands, whose `step` sends one command or plays one short scene.

mod arrays;
mod bitmaps;
mod collections;
mod connection;
mod databases;
mod expiry;
mod geo;
mod hashes;
mod hyperloglog;
mod keys;
mod lists;
mod scans;
mod server;
mod sets;
mod settings;
mod sort;
mod sorted_sets;
mod streams;
mod strings;
mod transactions;

use std::iter::repeat_n;
use std::sync::LazyLock;

pub use collections::read_whole;

use super::draw::Draw;
use super::session::Session;
use crate::support::{Args, args};

type Step = fn(&mut Session, &mut Draw);

/// A name, a share of the steps, and what takes one.
type Family = (&'static str, usize, Step);

const FAMILIES: &[Family] = &[
    ("strings", 38, strings::step),
    ("bitmaps", 16, bitmaps::step),
    ("hyperloglog", 5, hyperloglog::step),
    ("expiry", 15, expiry::step),
    ("keys", 17, keys::step),
    ("databases", 3, databases::step),
    ("transactions", 6, transactions::step),
    ("connection", 4, connection::step),
    ("settings", 1, settings::step),
    ("server", 3, server::step),
];

/// The families of collections, which transactions draw on too.
const COLLECTIONS: &[Family] = &[
    ("hashes", 14, hashes::step),
    ("sets", 12, sets::step),
    ("lists", 12, lists::step),
    ("sorted_sets", 14, sorted_sets::step),
    ("streams", 12, streams::step),
    ("arrays", 12, arrays::step),
    ("geo", 3, geo::step),
    ("sort", 2, sort::step),
];

/// The families that `PLIMSOLL_FAMILIES` names. They get equal shares, and the others none.
static CHOSEN: LazyLock<Option<Vec<String>>> = LazyLock::new(|| {
    let names: Vec<String> = std::env::var("PLIMSOLL_FAMILIES").ok()?.split(',').map(String::from).collect();
    for name in &names {
        assert!(FAMILIES.iter().chain(COLLECTIONS).any(|family| family.0 == name), "no family is named {name:?}");
    }
    Some(names)
});

pub fn step(session: &mut Session, draw: &mut Draw) {
    step_among(FAMILIES.iter().chain(COLLECTIONS), session, draw);
}

fn step_on_a_collection(session: &mut Session, draw: &mut Draw) {
    step_among(COLLECTIONS.iter(), session, draw);
}

fn step_among<'a>(families: impl Iterator<Item = &'a Family>, session: &mut Session, draw: &mut Draw) {
    let tickets = families.flat_map(|&(name, share, step)| {
        repeat_n(step, CHOSEN.as_ref().map_or(share, |names| names.iter().filter(|chosen| *chosen == name).count()))
    });
    let tickets: Vec<Step> = tickets.collect();
    if !tickets.is_empty() {
        draw.pick(&tickets)(session, draw);
    }
}

/// Sends a command, usually as it is, and sometimes asks what its keys are too.
fn attempt(session: &mut Session, draw: &mut Draw, command: Args) {
    let command = draw.garble(command);
    if draw.one_in(40) {
        session.send([args!["COMMAND", draw.pick(&["GETKEYS", "GETKEYSANDFLAGS"])], command.clone()].concat());
    }
    session.send(command);
}
