//! The list commands of Redis 7.4.

use super::collections::{self, block, count, counted, crowd, element, keys, rank, read_whole, subject};
use super::{Draw, Session, attempt};
use crate::support::{Args, args};

pub fn step(session: &mut Session, draw: &mut Draw) {
    let key = subject(session, draw, "list");
    let command = match draw.below(44) {
        0..10 => {
            let push = args![draw.pick(&["LPUSH", "RPUSH", "LPUSH", "RPUSH", "LPUSHX", "RPUSHX"]), key];
            draw.extend(push, 1..=4, |draw| args![element(draw)])
        }
        10..14 => {
            let pop = args![draw.pick(&["LPOP", "RPOP"]), key];
            draw.extend(pop, 0..=1, |draw| args![count(draw)])
        }
        14 => args!["LLEN", key],
        15 | 16 => args!["LINDEX", key, rank(draw)],
        17..20 => args!["LRANGE", key, rank(draw), rank(draw)],
        20..22 => {
            let set = args!["LSET", key, rank(draw), element(draw)];
            let set = draw.garble(set);
            // In a short list, Redis drops the high half of an index and so overwrites some other element.
            let index = set.get(2).and_then(|word| str::from_utf8(word).ok()?.parse::<i64>().ok());
            if index.is_none_or(|index| i32::try_from(index).is_ok()) {
                session.send(set);
            }
            return;
        }
        22..25 => args!["LINSERT", key, draw.pick(&["BEFORE", "AFTER"]), element(draw), element(draw)],
        25..27 => args!["LREM", key, if draw.one_in(2) { rank(draw) } else { count(draw) }, element(draw)],
        27 => args!["LTRIM", key, rank(draw), rank(draw)],
        28 => args!["LTRIM", key, draw.pick(&[0, 1, 100]), draw.pick(&[-1, -2, -100])],
        29..32 => position(draw, &key),
        32 => args!["RPOPLPUSH", key, collections::key(draw, "list")],
        33 | 34 => args!["LMOVE", key, collections::key(draw, "list"), end(draw), end(draw)],
        35 | 36 => [args!["LMPOP"], pop_from_many(draw, &key)].concat(),
        37..40 => {
            let feed = args!["RPUSH", key, element(draw)];
            return block(session, draw, feed, |draw, timeout| blocking(draw, &key, timeout));
        }
        40 | 41 => [args![draw.pick(&["LPUSH", "RPUSH"]), key], crowd(draw, &key)].concat(),
        _ => return read_whole(session, &key),
    };
    attempt(session, draw, command);
}

fn end(draw: &mut Draw) -> &'static str {
    draw.pick(&["LEFT", "RIGHT"])
}

fn position(draw: &mut Draw, key: &[u8]) -> Args {
    let command = args!["LPOS", key, element(draw)];
    draw.extend(command, 0..=3, |draw| match draw.below(3) {
        0 => args!["RANK", rank(draw)],
        _ => args![draw.pick(&["COUNT", "MAXLEN"]), count(draw)],
    })
}

fn pop_from_many(draw: &mut Draw, key: &[u8]) -> Args {
    let keys = keys(draw, key, "list");
    let arguments = [counted(draw, keys, 1), args![end(draw)]].concat();
    let most = draw.pick(&[1, 1, 1, 2]);
    draw.extend(arguments, 0..=most, |draw| args!["COUNT", count(draw)])
}

fn blocking(draw: &mut Draw, key: &[u8], timeout: &str) -> Args {
    match draw.below(5) {
        0 | 1 => [args![draw.pick(&["BLPOP", "BRPOP"])], keys(draw, key, "list"), args![timeout]].concat(),
        2 => args!["BRPOPLPUSH", key, collections::key(draw, "list"), timeout],
        3 => args!["BLMOVE", key, collections::key(draw, "list"), end(draw), end(draw), timeout],
        _ => [args!["BLMPOP", timeout], pop_from_many(draw, key)].concat(),
    }
}
