//! `SORT` and `SORT_RO`.
//!
//! Some orders are not defined: that of a set which is not sorted, and that of equal weights under `ALPHA`. So most
//! sorts are of a source that is made for them, with weights that differ.

use super::collections::{self, count, read_whole};
use super::{Draw, Session, attempt};
use crate::differential::draw::COLLECTION_TYPES;
use crate::support::{Args, args};

const SOURCE: &str = "sort:source";
const NUMBERS: &[&str] = &["1", "2", "3", "10", "-4", "2.5", "1e1", "02", "inf", "0x10"];
const WORDS: &[&str] = &["a", "b", "ab", "B", "1", "10", "9", "nan", " 1", ""];
const GET_PATTERNS: &[&str] =
    &["#", "#", "weight:*", "gap:*", "row:*->weight", "row:*->absent", "row:*->", "row:*", "weight:*->x", "fixed", "*"];

pub fn step(session: &mut Session, draw: &mut Draw) {
    let name = draw.pick(&["SORT", "SORT", "SORT_RO"]);
    if draw.one_in(5) {
        let kind = draw.pick(COLLECTION_TYPES);
        let command = args![name, collections::key(draw, kind), draw.pick(&["ASC", "DESC"]), "LIMIT", 0, count(draw)];
        return attempt(session, draw, command);
    }
    let are_words = draw.one_in(3);
    let is_set = make_source(session, draw, are_words) == "SADD";
    let stores = draw.one_in(if name == "SORT" { 3 } else { 20 });
    let by_text = draw.one_in(3) || are_words && !draw.one_in(4);
    let mut command = draw.extend(args![name, SOURCE], 0..=4, |draw| match draw.below(4) {
        0 => args![draw.pick(&["ASC", "DESC", "DESC"])],
        1 => args!["LIMIT", count(draw), count(draw)],
        _ => args!["GET", draw.pick(GET_PATTERNS)],
    });
    match draw.below(8) {
        0..3 => command.extend(args!["BY", draw.pick(&["weight:*", "row:*->weight"])]),
        3 if !by_text => command.extend(args!["BY", draw.pick(&["gap:*", "row:*", "row:*->absent"])]),
        4 if !is_set || stores => command.extend(args!["BY", "nosort"]),
        _ => {}
    }
    command.extend(by_text.then(|| "ALPHA".into()));
    let target = if draw.one_in(4) { SOURCE.into() } else { collections::key(draw, "list") };
    if stores {
        command.extend(args!["STORE", target]);
    }
    // A spoilt pattern would leave a set unsorted.
    if is_set {
        session.send(command)
    } else {
        collections::attempt_on(session, draw, SOURCE, command)
    }
    if stores {
        read_whole(session, &target);
    }
}

/// Writes the source and the keys that patterns lead to, and gives the command that it was written with.
fn make_source(session: &mut Session, draw: &mut Draw, are_words: bool) -> &'static str {
    let mut elements = draw.extend(Vec::new(), 0..=8, |draw| args![draw.pick(if are_words { WORDS } else { NUMBERS })]);
    if draw.one_in(25) {
        elements = draw.extend(elements, 130..=600, |draw| args![draw.between(-500..=500)]);
    }
    let add = draw.pick(&["RPUSH", "SADD", "ZADD"]);
    let mut fill: Args = args![add, SOURCE];
    let step = draw.pick(&[1, 37, 1008]);
    for (at, element) in elements.iter().enumerate() {
        let named = |prefix: &str| [prefix.as_bytes(), element].concat();
        let weight = (at + 1) * step % 1009;
        session.send(args!["SET", named("weight:"), weight]);
        session.send(args!["HSET", named("row:"), "weight", format!("-{weight}.5")]);
        if at < 3 {
            session.send(args!["SET", named("gap:"), draw.below(2)]);
        }
        fill.extend(if add == "ZADD" { args![draw.below(3), element] } else { args![element] });
    }
    session.send(args!["DEL", SOURCE]);
    session.send(fill);
    add
}
