//! `SCAN` and its kin. Pages depend on the table, so whole walks are compared.

use std::collections::BTreeSet;

use super::{Draw, Session, attempt};
use crate::differential::compare::rows;
use crate::differential::session::Both;
use crate::support::{Args, Value, args};

/// A walk over a few thousand items that takes more pages than this is going in circles.
const MAX_PAGES: usize = 100_000;

/// `HSCAN`, `SSCAN` or `ZSCAN`: a whole walk, or one call whose arguments may be wrong.
pub fn collection(session: &mut Session, draw: &mut Draw, name: &str, key: &[u8]) {
    let mut options = draw.extend(Vec::new(), 0..=2, |draw| match draw.below(4) {
        0 => args!["MATCH", draw.pick(&["*", "m*", "m?", "*1", "[0-3]*", "-*", "", "m1", "e*b"])],
        1 => args!["MATCH", draw.pattern()],
        _ => args!["COUNT", draw.pick(&[3, 50, 1000])],
    });
    let without_values = draw.one_in(if name == "HSCAN" { 3 } else { 20 });
    options.extend(without_values.then(|| b"NOVALUES".to_vec()));
    if draw.one_in(4) || session.in_transaction() {
        let start = args![name, key, draw.pick(&["0", "0", "0", "-1", "", "1.5", "18446744073709551616"])];
        let command = draw.extend([start, options].concat(), 0..=1, |draw| match draw.below(3) {
            0 => args!["TYPE", "string"],
            _ => args!["COUNT", draw.pick(&["0", "-1", "x"])],
        });
        return attempt(session, draw, command);
    }
    walk(session, &args![name, key], &options, if name == "SSCAN" || without_values { 1 } else { 2 });
}

/// Follows each server's cursor to the end. `width` values make one item.
pub fn walk(session: &mut Session, command: &Args, options: &Args, width: usize) {
    let (mut redis, mut plimsoll) = (Walk::default(), Walk::default());
    let next = |walk: &Walk| [&command[..], &args![walk.cursor], options].concat();
    for _ in 0..MAX_PAGES {
        let mut pages = session.ask_each(Both { redis: next(&redis), plimsoll: next(&plimsoll) });
        if matches!(pages.redis, Value::Error(_)) {
            return;
        }
        if command[0] == b"ZSCAN" {
            [&mut pages.redis, &mut pages.plimsoll].into_iter().for_each(shorten_scores);
        }
        redis.take(&pages.redis, width);
        plimsoll.take(&pages.plimsoll, width);
        if redis.ended && plimsoll.ended {
            let only = |one: &Walk, other: &Walk| Value::Array(one.items.difference(&other.items).cloned().collect());
            let found = Both { redis: only(&redis, &plimsoll), plimsoll: only(&plimsoll, &redis) };
            return session.require_equal("what only one of them found in a whole walk", &found);
        }
    }
    session.fail("a walk does not end");
}

/// In a page of a large sorted set, Redis spells a score with seventeen digits.
fn shorten_scores(page: &mut Value) {
    if let Value::Array(parts) = page
        && let [_, Value::Array(items)] = &mut parts[..]
    {
        for [_, score] in items.as_chunks_mut().0 {
            *score = Value::bulk(score.text().parse::<f64>().expect("a score is a number").to_string());
        }
    }
}

/// One server's progress. Its pages are ignored once it has ended, while the other catches up.
#[derive(Default)]
struct Walk {
    cursor: u64,
    items: BTreeSet<Value>,
    ended: bool,
}

impl Walk {
    fn take(&mut self, page: &Value, width: usize) {
        if !self.ended {
            self.cursor = page.items()[0].text().parse().expect("a cursor is a number");
            self.items.extend(rows(page.items()[1].items().to_vec(), width));
            self.ended = self.cursor == 0;
        }
    }
}
