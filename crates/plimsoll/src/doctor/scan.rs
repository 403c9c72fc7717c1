//! A paced look at a Redis's keys, which changes none and counts as a use of none.

use std::collections::HashSet;
use std::hash::BuildHasher;
use std::thread;
use std::time::Instant;

use insight::census::{Census, Key, MAX_WHOLE_NAME, Names};
use insight::doctor::{Evidence, Prefix};
use insight::text::{percent, share};
use redis::{Value, pipe};

use super::examination::read_info;
use super::link::{self, Link};
use super::{Failure, Options};

/// Keys in one round trip. They take the server a fraction of a millisecond.
const BATCH: &str = "100";
/// After each batch it rests for this many times as long, so it takes at most a fifth of the server's time.
const REST: u32 = 4;
/// A smaller key is big by no measure, and gets no closer look.
const WORTH_A_LOOK: u64 = 10 * 1024;
/// Of keys and of prefixes.
const LISTED: usize = 64;
/// Each type, with the command that counts its elements.
const KINDS: [(&str, &str); 7] = [
    ("string", ""),
    ("list", "LLEN"),
    ("set", "SCARD"),
    ("zset", "ZCARD"),
    ("hash", "HLEN"),
    ("stream", "XLEN"),
    ("array", "ARCOUNT"),
];

struct Database {
    number: u64,
    keys: u64,
    listed: u64,
    cursor: String,
}

struct Scan<'a> {
    link: &'a mut Link,
    /// The server's time at the start, and this machine's.
    began: (i64, Instant),
    db: u64,
    /// Whether the server has promised that reading a key leaves its recency alone.
    may_read: bool,
    /// Hashes of what has been looked at, since `SCAN` may repeat itself.
    seen: HashSet<u64>,
    refused: u64,
}

/// Fills in all that depends on single keys. So many expire each second with nobody looking.
pub fn examine_keys(
    link: &mut Link,
    options: &Options,
    expiry_rate: f64,
    evidence: &mut Evidence,
) -> Result<(), Failure> {
    let no_touch = ["CLIENT", "NO-TOUCH", "ON"];
    let may_read = link.ask(&no_touch, "Counts of elements, as asking would count as a use of the key")?.is_some();
    let (before, began) = (read_info(link, "all")?, (evidence.now, Instant::now()));
    let start = |(number, keys, _)| Database { number, keys, listed: 0, cursor: "0".into() };
    let mut scan = Scan { link, began, db: 0, may_read, seen: HashSet::new(), refused: 0 };
    let (keys, is_whole) = scan.sample(before.databases().map(start).collect(), options)?;
    let listed = scan.seen.len() as u64;

    // Redis frees the dead keys that a scan meets, and counts them.
    let expired = read_info(scan.link, "stats")?.number("expired_keys").saturating_sub(before.number("expired_keys"));
    let dead = expired.saturating_sub((expiry_rate * began.1.elapsed().as_secs_f64()) as u64);
    let factor = if is_whole { 1.0 } else { share(evidence.keys, listed + dead).max(1.0) };
    let mut names = Names::default();
    keys.iter().for_each(|key| names.add(&key.name, key.bytes));
    let mut census = Census::new(names.learn(), evidence.now, LISTED);
    keys.iter().for_each(|key| census.add(key));
    let prefixes = census.prefixes().into_iter();
    evidence.prefixes = prefixes
        .map(|(it, sum)| Prefix { pattern: it.into(), tally: sum.scaled(factor), ..Prefix::default() })
        .collect();
    // Even in a whole scan, Redis estimates the size of a collection from a few of its elements.
    evidence.are_prefixes_estimated = true;
    (evidence.waves, evidence.dead_keys) = (census.waves(factor), (dead as f64 * factor) as u64);
    evidence.big_keys = census.biggest().into_iter().chain(census.longest()).cloned().collect();
    scan.find_keys_of_slow_commands(evidence)?;
    evidence.big_keys.sort_by(|a, b| (a.db, &a.name).cmp(&(b.db, &b.name)));
    evidence.big_keys.dedup_by(|a, b| (a.db, &a.name) == (b.db, &b.name));
    evidence.big_keys.sort_by_key(|key| std::cmp::Reverse(key.bytes));

    if !is_whole {
        let part = percent(share(listed, evidence.keys).min(1.0));
        let line = format!(
            "Keys past the first {listed} ({part}), so a big one may be missed: see --scan-keys and --scan-time"
        );
        scan.link.miss(line);
    }
    if scan.refused > 0 {
        scan.link.miss(format!("{} keys, for which it refused TYPE, PTTL or MEMORY USAGE", scan.refused));
    }
    Ok(())
}

impl Scan<'_> {
    /// Takes about the same share of each database, and tells whether that was all of it.
    fn sample(&mut self, mut left: Vec<Database>, options: &Options) -> Result<(Vec<Key>, bool), Failure> {
        let (mut keys, mut is_whole) = (Vec::new(), true);
        while self.seen.len() < options.scan_keys as usize && self.began.1.elapsed() < options.scan_time {
            left.sort_by(|a, b| share(b.listed, b.keys).total_cmp(&share(a.listed, a.keys)));
            let (Some(mut database), began) = (left.pop(), Instant::now()) else { break };
            let command = ["SCAN", &database.cursor, "COUNT", BATCH];
            let reply = if self.select(database.number)? { self.link.ask(&command, "Its keys")? } else { None };
            let Some([cursor, Value::Array(names)]) = reply.as_ref().and_then(Value::as_sequence) else {
                is_whole = false;
                continue;
            };
            let mut names: Vec<_> = names.iter().map(link::bytes).collect();
            names.retain(|name| self.seen.insert(self.seen.hasher().hash_one((self.db, name))));
            keys.extend(self.look_at(&names)?);
            (database.cursor, database.listed) = (link::text(cursor), database.listed + names.len() as u64);
            left.extend((database.cursor != "0").then_some(database));
            thread::sleep((REST * began.elapsed()).min(options.scan_time.saturating_sub(self.began.1.elapsed())));
        }
        Ok((keys, is_whole && left.is_empty()))
    }

    fn select(&mut self, db: u64) -> Result<bool, Failure> {
        if db != self.db && self.link.ask(&["SELECT", &db.to_string()], "Other databases")?.is_some() {
            self.db = db;
        }
        Ok(db == self.db)
    }

    /// Those of the names that are keys which the user may see.
    fn look_at(&mut self, names: &[&[u8]]) -> Result<Vec<Key>, Failure> {
        let (mut questions, mut closer, mut keys) = (pipe(), pipe(), Vec::new());
        for name in names {
            questions.cmd("TYPE").arg(name).cmd("PTTL").arg(name).cmd("MEMORY").arg("USAGE").arg(name);
        }
        let replies = self.link.send(&questions)?;
        let (now, mut asked) = (self.began.0.saturating_add(self.began.1.elapsed().as_millis() as i64), Vec::new());
        for (name, replies) in names.iter().zip(replies.chunks(3)) {
            let [kind @ Value::SimpleString(_), Value::Int(ttl @ -1..), Value::Int(bytes @ 0..)] = replies else {
                self.refused += u64::from(replies.iter().any(|reply| matches!(reply, Value::ServerError(_))));
                continue;
            };
            let known = KINDS.into_iter().find(|(known, _)| known.as_bytes() == link::bytes(kind));
            if let Some((kind, counter)) = known.filter(|_| self.may_read && *bytes as u64 > WORTH_A_LOOK) {
                if kind == "string" {
                    closer.cmd("GETRANGE").arg(name).arg(0).arg(1)
                } else {
                    closer.cmd(counter).arg(name)
                };
                asked.push(keys.len());
            }
            keys.push(Key {
                name: name[..name.len().min(MAX_WHOLE_NAME + 1)].into(),
                db: self.db,
                kind: known.map_or("module", |(kind, _)| kind),
                bytes: *bytes as u64,
                deadline: (*ttl >= 0).then(|| now.saturating_add(*ttl)),
                ..Key::default()
            });
        }
        for (number, reply) in asked.into_iter().zip(self.link.send(&closer)?) {
            (keys[number].elements, keys[number].is_document) =
                (link::count(&reply), Key::begins_a_document(link::bytes(&reply)));
        }
        Ok(keys)
    }

    /// The slow log does not tell the database, so a key that the scan has missed is looked for in the first.
    fn find_keys_of_slow_commands(&mut self, evidence: &mut Evidence) -> Result<(), Failure> {
        if self.select(0)? {
            let names: Vec<_> = evidence.recent.slow_commands.iter().filter_map(|it| it.key.as_deref()).collect();
            let refused = self.refused;
            evidence.big_keys.extend(self.look_at(&names)?);
            self.refused = refused;
        }
        for slow in &mut evidence.recent.slow_commands {
            // What is deleted is gone, and these take nothing but keys.
            let takes_keys = ["del", "unlink"].contains(&&slow.command[..]);
            slow.key.take_if(|name| !takes_keys && evidence.big_keys.iter().all(|key| key.name != *name));
        }
        Ok(())
    }
}
