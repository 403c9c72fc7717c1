//! Commands that work on whole databases.

use super::{Draw, Session, attempt};
use crate::support::args;

pub fn step(session: &mut Session, draw: &mut Draw) {
    let command = match draw.below(30) {
        0..10 => args!["SELECT", draw.database()],
        10..16 => args!["SWAPDB", draw.database(), draw.database()],
        16..29 => args!["DBSIZE"],
        // Rare, so that the keyspace has time to fill.
        _ => {
            let flush = args![draw.pick(&["FLUSHDB", "FLUSHDB", "FLUSHALL"])];
            draw.extend(flush, 0..=2, |draw| args![draw.pick(&["SYNC", "ASYNC"])])
        }
    };
    attempt(session, draw, command);
}
