//! `MULTI` and `WATCH`, with a second connection that gets in the way.

use super::{Draw, Session, attempt, bitmaps, databases, expiry, keys, strings};
use crate::support::args;

pub fn step(session: &mut Session, draw: &mut Draw) {
    if !draw.one_in(5) {
        return transaction(session, draw);
    }
    let command = match draw.below(3) {
        0 => args!["WATCH", draw.key()],
        _ => args![draw.pick(&["MULTI", "EXEC", "DISCARD", "UNWATCH"])],
    };
    attempt(session, draw, command);
}

fn transaction(session: &mut Session, draw: &mut Draw) {
    if !draw.one_in(3) {
        session.send(draw.extend(args!["WATCH"], 1..=6, |draw| {
            args![if draw.one_in(3) { draw.collection_key() } else { draw.key() }]
        }));
        match draw.below(8) {
            0 => change_data(session, draw),
            1..5 => interfere(session, draw),
            _ => {}
        }
        if draw.one_in(12) {
            session.send(args!["UNWATCH"]);
        }
    }
    session.send(args!["MULTI"]);
    for _ in 0..draw.below(6) {
        match draw.below(8) {
            0 => interfere(session, draw),
            1 => super::step(session, draw),
            _ => change_data(session, draw),
        }
    }
    let end = if draw.one_in(8) { "DISCARD" } else { "EXEC" };
    attempt(session, draw, args![end]);
}

fn interfere(session: &mut Session, draw: &mut Draw) {
    session.on_other_connection(|session| change_data(session, draw));
}

fn change_data(session: &mut Session, draw: &mut Draw) {
    if draw.one_in(3) {
        return super::step_on_a_collection(session, draw);
    }
    let families =
        [strings::step, strings::step, strings::step, bitmaps::step, expiry::step, keys::step, databases::step];
    draw.pick(&families)(session, draw);
}
