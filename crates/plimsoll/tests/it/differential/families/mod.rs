//! What to send: a file for each family of commands, whose `step` sends one command or plays one short scene.

mod bitmaps;
mod connection;
mod databases;
mod expiry;
mod hyperloglog;
mod keys;
mod server;
mod settings;
mod strings;
mod transactions;

use super::draw::Draw;
use super::session::Session;
use crate::support::{Args, args};

type Step = fn(&mut Session, &mut Draw);

/// Each family, with its share of the steps.
const FAMILIES: &[(usize, Step)] = &[
    (38, strings::step),
    (16, bitmaps::step),
    (5, hyperloglog::step),
    (15, expiry::step),
    (17, keys::step),
    (3, databases::step),
    (6, transactions::step),
    (4, connection::step),
    (1, settings::step),
    (3, server::step),
];

pub fn step(session: &mut Session, draw: &mut Draw) {
    let mut ticket = draw.below(FAMILIES.iter().map(|(share, _)| share).sum());
    for &(share, step) in FAMILIES {
        match ticket.checked_sub(share) {
            Some(rest) => ticket = rest,
            None => return step(session, draw),
        }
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
