//! `DEBUG DIGEST`, by which tests tell whether two servers hold the same data. As in Redis, everybody waits for it.
//!
//! It covers whether a key or a field has a deadline, but no time of any kind, as each server has its own clock.

use data_encoding::HEXLOWER;
use rdb::{Item, Shape, StreamId};
use resp::{Args, Reply};
use sha2::{Digest, Sha256};
use store::{Entry, Position};

use super::derived::Source;
use super::dump::Sink;
use crate::context::Context;
use crate::error::Outcome;

/// The digests of some distinct things, in no order. That of nothing is all zeros.
#[derive(Default)]
struct Sum([u8; 20]);

impl Sum {
    fn add(&mut self, part: Sha256) {
        self.0.iter_mut().zip(part.finalize()).for_each(|(sum, byte)| *sum ^= byte);
    }

    fn reply(&self, reply: &mut Reply) {
        reply.status(&HEXLOWER.encode(&self.0));
    }
}

/// Adds a row so that no other sequence of rows gives the same bytes.
fn feed(hasher: &mut Sha256, tag: &str, numbers: &[u64], strings: &[&[u8]]) {
    for string in [tag.as_bytes()].iter().chain(strings) {
        hasher.update((string.len() as u64).to_le_bytes());
        hasher.update(string);
    }
    numbers.iter().for_each(|number| hasher.update(number.to_le_bytes()));
}

/// A value's items so far.
struct Items {
    ordered: Sha256,
    /// For the types whose order depends on how they are stored.
    unordered: Option<Sum>,
}

impl Items {
    fn new(shape: Shape) -> Items {
        let (tag, cursor, has_order) = match shape {
            Shape::String => ("string", 0, true),
            Shape::List { .. } => ("list", 0, true),
            Shape::Stream { .. } => ("stream", 0, true),
            Shape::Array { cursor, .. } => ("array", cursor, true),
            Shape::Set { .. } => ("set", 0, false),
            Shape::SortedSet { .. } => ("zset", 0, false),
            Shape::Hash { .. } => ("hash", 0, false),
        };
        let mut ordered = Sha256::new();
        feed(&mut ordered, tag, &[cursor], &[]);
        Items { ordered, unordered: (!has_order).then(Sum::default) }
    }

    fn add(&mut self, tag: &str, numbers: &[u64], strings: &[&[u8]]) {
        let Some(sum) = &mut self.unordered else { return feed(&mut self.ordered, tag, numbers, strings) };
        let mut part = Sha256::new();
        feed(&mut part, tag, numbers, strings);
        sum.add(part);
    }
}

impl Sink for Items {
    fn push(&mut self, item: Item<&[u8]>) -> Option<()> {
        let parts = |id: StreamId| [id.millis, id.sequence];
        match item {
            Item::Piece { bytes, .. } | Item::Element(bytes) => self.add("element", &[], &[bytes]),
            // The addition makes one zero of the two.
            Item::Scored { member, score } => self.add("scored", &[(score + 0.0).to_bits()], &[member]),
            Item::Field { name, value, deadline } => self.add("field", &[deadline.is_some().into()], &[name, value]),
            Item::Indexed { index, value } => self.add("indexed", &[index], &[value]),
            Item::Entry { id, .. } => self.add("entry", &parts(id), &[]),
            Item::EntryField { name, value } => self.add("pair", &[], &[name, value]),
            Item::Meta(meta) => self.add("last", &parts(meta.last_id), &[]),
            Item::Group { name, last_id, .. } => self.add("group", &parts(last_id), &[name]),
            Item::Pending { id, deliveries, .. } => self.add("pending", &[id.millis, id.sequence, deliveries], &[]),
            Item::Consumer { name, .. } => self.add("consumer", &[], &[name]),
            Item::Owned(id) => self.add("owned", &parts(id), &[]),
            // The rest are counts of the above, or tokens, which expire by the clock.
            _ => {}
        }
        Some(())
    }
}

/// All of a key but its name.
fn value_of(entry: Entry<'_>) -> Sha256 {
    let Items { mut ordered, unordered } = Source::of(Some(entry)).pack(Items::new).expect("the key exists");
    feed(&mut ordered, "end", &[entry.deadline().is_some().into()], &[&unordered.unwrap_or_default().0]);
    ordered
}

pub(super) fn of_everything(cx: &mut Context<'_>, _: Args<'_>) -> Outcome {
    let mut sum = Sum::default();
    for shard in cx.keys.shards() {
        for (db, _) in shard.databases() {
            let mut next = Some(Position(0));
            while let Some(position) = next {
                next = shard.scan(db, position, |entry| {
                    let mut key = value_of(entry);
                    feed(&mut key, "key", &[db.into()], &[entry.key()]);
                    sum.add(key);
                });
            }
        }
    }
    sum.reply(cx.reply);
    Ok(())
}

pub(super) fn of_values(cx: &mut Context<'_>, args: Args<'_>) -> Outcome {
    cx.reply.array(args.len() - 2);
    for name in args.skip(2).iter() {
        // The usual ways to a key pass over one that is dead.
        let shard = cx.keys.shards().nth(cx.keys.shard_of(name)).expect("it is one of the shards");
        let mut sum = Sum::default();
        if let Some(place) = shard.find(cx.keys.db, cx.engine.hasher.key(name)) {
            sum.add(value_of(shard.entry(place)));
        }
        sum.reply(cx.reply);
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;

    use crate::testing::Rig;

    const NOTHING: &str = "+0000000000000000000000000000000000000000";

    fn rig() -> Rig {
        Rig::new("--enable-debug-command yes")
    }

    fn digest_after(commands: &str) -> String {
        let mut rig = rig();
        assert!(!rig.call(&commands.replace("; ", "\n")).contains("-ERR"), "{commands}");
        rig.call("DEBUG DIGEST")
    }

    #[test]
    fn it_needs_permission_and_is_all_zeros_for_nothing() {
        assert!(Rig::new("").call("DEBUG DIGEST").starts_with("-ERR DEBUG command not allowed"));
        assert_eq!(digest_after("SET k v; FLUSHALL"), NOTHING);
        let replies = rig().call("MULTI\nDEBUG DIGEST\nDEBUG digest-value a b\nEXEC");
        assert_eq!(replies, format!("+OK +QUEUED +QUEUED *2 {NOTHING} *2 {NOTHING} {NOTHING}"));
    }

    #[test]
    fn any_difference_in_the_data_shows() {
        const READ: &str = "XADD k 1 a b; XGROUP CREATE k g 0; XREADGROUP GROUP g ann STREAMS k >";
        let datasets = format!(
            "SET k a | SET k b | SET j a | SELECT 1; SET k a | SET k a EX 9 | MSET k a j b | MSET k b j a | RPUSH k a | \
             RPUSH k a b | RPUSH k b a | RPUSH k ab | SADD k a | SADD k a b | ZADD k 0 a | ZADD k 1 a | HSET k a b | \
             HSET k b a | HSETEX k EX 9 FIELDS 1 a b | ARSET k 0 a | ARSET k 1 a | ARINSERT k a | XADD k 1 a b | \
             XADD k 2 a b | XADD k 1 a b; XSETID k 2 | XADD k 1 a b; XGROUP CREATE k g 0 | {READ} | {READ}; XACK k g 1 | \
             {READ}; XCLAIM k g bob 0 1 JUSTID | {READ}; XGROUP CREATECONSUMER k g bob"
        );
        let mut seen = HashSet::new();
        for dataset in datasets.split(" | ") {
            let digest = digest_after(dataset);
            assert!(digest.len() == NOTHING.len() && digest != NOTHING && seen.insert(digest), "{dataset}");
        }
    }

    #[test]
    fn storage_and_order_and_times_do_not_show() {
        let long = "x".repeat(50_000);
        let groups = |[a, b]: [&str; 2]| {
            format!(
                "XGROUP CREATE k {a} 0 MKSTREAM; XGROUP CREATE k {b} 0; XGROUP CREATECONSUMER k g {a}; \
                 XGROUP CREATECONSUMER k g {b}"
            )
        };
        for (one, other) in [
            ("SADD k a 1 b".into(), format!("SADD k {long} b 1 a; SREM k {long}")),
            ("HSET k a 1 b 2".into(), format!("HSET k c {long} b 2 a 1; HDEL k c")),
            ("ZADD k 1 a 0 b".into(), format!("ZADD k 5 {long} -0 b 1 a; ZREM k {long}")),
            ("RPUSH k 1 a".into(), format!("LPUSH k {long} a 1; RPOP k")),
            ("SET k 12 EX 5; SET j v".into(), "SET j v; SET k 1 EX 99; APPEND k 2".into()),
            ("HSETEX k EX 5 FIELDS 1 a b".into(), "HSETEX k EX 99 FIELDS 1 a b".into()),
            (groups(["g", "h"]), groups(["h", "g"])),
        ] as [(String, String); 7]
        {
            assert_eq!(digest_after(&one), digest_after(&other), "{one}");
        }
    }

    #[test]
    fn a_dead_key_counts_while_it_is_stored_and_a_value_is_the_same_under_any_name() {
        let mut rig = rig();
        rig.call("SET a v PX 10\nSET b v EX 10");
        let before = rig.call("DEBUG DIGEST");
        rig.advance(50);
        assert_eq!(rig.call("DEBUG DIGEST"), before);
        assert_eq!(rig.call("DEBUG DIGEST-VALUE a"), rig.call("DEBUG DIGEST-VALUE b"));
        assert_eq!(rig.call("GET a\nDEBUG DIGEST-VALUE a"), format!("$-1 *1 {NOTHING}"));
    }
}
