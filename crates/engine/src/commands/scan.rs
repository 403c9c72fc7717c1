//! Listing keys, a few at a time.
//!
//! A cursor is a shard's number above a position in that shard's table.

use resp::{Args, Reply};
use store::{Db, Entry, Position};

use super::arguments::{integer, is};
use super::keys::type_name;
use super::sieve::Sieve;
use crate::command::{Command, Scope, flags};
use crate::context::{Context, Job, Step};
use crate::error::{Error, Outcome, excerpt};

const DEFAULT_COUNT: usize = 10;
/// A page of blessed keys ends when so many keys have been examined for each that was asked for.
const EXAMINED_PER_BLESSED: usize = 1024;
/// The work of one step, in bytes handled.
pub(super) const STEP_WORK: usize = 32 * 1024;
/// What it costs to reach a key or a bucket, in the same measure.
pub(super) const REACH_WORK: usize = 96;

pub(super) const COMMANDS: &[Command] = &[
    Command::new("scan", -2, scan)
        .flags(flags!(Flags: READONLY))
        .categories(flags!(Categories: KEYSPACE))
        .scope(Scope::Roaming)
        .tips(&["nondeterministic_output", "request_policy:special", "response_policy:special"])
        .docs("cursor [MATCH pattern] [COUNT count] [TYPE type]", "Lists some keys, and tells where to go on."),
    Command::new("keys", 2, keys)
        .flags(flags!(Flags: READONLY))
        .categories(flags!(Categories: KEYSPACE DANGEROUS))
        .scope(Scope::Roaming)
        .tips(&["request_policy:all_shards", "nondeterministic_output_order"])
        .docs("pattern", "Lists every key that a glob matches, without holding up other clients."),
];

/// Redis reads a cursor as C does, which is less strict than its other numbers.
pub(super) fn cursor(word: &[u8]) -> Outcome<u64> {
    let digits = str::from_utf8(excerpt(word, usize::MAX).trim_ascii_start()).ok();
    digits.and_then(|digits| digits.parse().ok()).ok_or(Error::Said("ERR invalid cursor"))
}

/// What a scan lists.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Subject {
    Keys,
    Fields,
    Members,
}

pub(super) struct Options<'a> {
    pub pattern: &'a [u8],
    pub count: usize,
    pub kind: Option<&'a [u8]>,
    pub only_names: bool,
}

impl<'a> Options<'a> {
    pub fn parse(words: Args<'a>, subject: Subject) -> Outcome<Options<'a>> {
        let mut options = Options { pattern: b"*", count: DEFAULT_COUNT, kind: None, only_names: false };
        let mut words = words.iter();
        while let Some(word) = words.next() {
            if is(word, "NOVALUES") {
                if subject != Subject::Fields {
                    return Err(Error::Said("ERR NOVALUES option can only be used in HSCAN"));
                }
                options.only_names = true;
                continue;
            }
            match words.next() {
                Some(value) if is(word, "MATCH") => options.pattern = value,
                Some(value) if is(word, "TYPE") && subject == Subject::Keys => options.kind = Some(value),
                Some(value) if is(word, "COUNT") => match integer(value)? {
                    number @ 1.. => options.count = number as usize,
                    _ => return Err(Error::Syntax),
                },
                _ => return Err(Error::Syntax),
            }
        }
        Ok(options)
    }
}

/// Starts a page, whose `len` strings follow.
pub(super) fn reply_page(reply: &mut Reply, cursor: u64, len: usize) {
    reply.array(2);
    reply.bulk(itoa::Buffer::new().format(cursor).as_bytes());
    reply.array(len);
}

fn scan(cx: &mut Context<'_>, args: Args<'_>) -> Outcome {
    let (cursor, Options { pattern, count, kind, .. }) =
        (cursor(&args[1])?, Options::parse(args.skip(2), Subject::Keys)?);
    cx.defer(Walk { kind: kind.map(Into::into), ..Walk::new(cx, Goal::Page { count }, pattern).starting_at(cursor) });
    Ok(())
}

/// Replies with a page of about `count` blessed keys.
pub(super) fn reply_blessed_keys(cx: &mut Context<'_>, cursor: u64, count: usize) {
    cx.defer(Walk::new(cx, Goal::Blessed { count }, b"*").starting_at(cursor));
}

fn keys(cx: &mut Context<'_>, args: Args<'_>) -> Outcome {
    let pattern = &args[1];
    if pattern.iter().any(|byte| matches!(byte, b'*' | b'?' | b'[' | b'\\')) {
        cx.defer(Walk::new(cx, Goal::All, pattern));
    } else {
        cx.defer(Lookup { db: cx.keys.db, name: pattern.into() });
    }
    Ok(())
}

/// Replies with the first live key that turns up, or nil.
pub(super) fn reply_any_key(cx: &mut Context<'_>) {
    cx.defer(Walk::new(cx, Goal::Any, b"*"));
}

/// `KEYS` with a pattern that only one name can match.
struct Lookup {
    db: Db,
    name: Box<[u8]>,
}

impl Job for Lookup {
    fn step(&mut self, cx: &mut Context<'_>) -> Step {
        let (key, now) = (cx.engine.hasher.key(&self.name), cx.keys.now);
        let is_alive =
            |store: &store::Shard| store.find(self.db, key).is_some_and(|place| !store.entry(place).is_dead(now));
        let Some(found) = cx.keys.visit(key.hash.shard(cx.keys.shard_count()), |shard, _| is_alive(shard.store()))
        else {
            return Step::Blocked;
        };
        cx.reply.array(found.into());
        if found {
            cx.reply.bulk(&self.name);
        }
        Step::Done
    }

    fn memory(&self) -> usize {
        self.name.len()
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Goal {
    /// To examine more than `count` keys, so that a database of just that many is done in one page.
    Page {
        count: usize,
    },
    /// To find more than `count` blessed keys.
    Blessed {
        count: usize,
    },
    All,
    Any,
}

struct Walk {
    goal: Goal,
    db: Db,
    sieve: Sieve,
    kind: Option<Box<[u8]>>,
    shard: usize,
    position: Position,
    examined: usize,
    found: Reply,
    found_count: usize,
}

impl Walk {
    fn new(cx: &Context<'_>, goal: Goal, pattern: &[u8]) -> Walk {
        Walk {
            goal,
            db: cx.keys.db,
            sieve: Sieve::new(pattern),
            kind: None,
            shard: 0,
            position: Position(0),
            examined: 0,
            found: cx.reply.draft(),
            found_count: 0,
        }
    }

    fn starting_at(self, cursor: u64) -> Walk {
        Walk { shard: (cursor >> Position::BITS) as usize, position: Position(cursor % (1 << Position::BITS)), ..self }
    }

    fn wants_blessed(&self) -> bool {
        matches!(self.goal, Goal::Blessed { .. })
    }

    fn has_enough(&self) -> bool {
        match self.goal {
            Goal::Page { count } => self.examined > count,
            Goal::Blessed { count } => self.found_count > count || self.examined / EXAMINED_PER_BLESSED > count,
            Goal::All => false,
            Goal::Any => self.found_count > 0,
        }
    }

    /// Takes one step's keys from the current shard. `None` means that it is busy.
    fn gather(&mut self, cx: &mut Context<'_>) -> Option<()> {
        let now = cx.keys.now;
        cx.keys.visit(self.shard, |shard, _| {
            if self.wants_blessed() && shard.store().census(self.db).blessed == 0 {
                (self.shard, self.position) = (self.shard + 1, Position(0));
                return;
            }
            let mut work = 0;
            while work < STEP_WORK && !self.has_enough() {
                work += REACH_WORK;
                let next = shard.store().scan(self.db, self.position, |entry| {
                    work += REACH_WORK + entry.key().len();
                    if !entry.is_dead(now) {
                        self.consider(entry);
                    }
                    self.examined += 1;
                });
                self.position = next.unwrap_or_default();
                if next.is_none() {
                    self.shard += 1;
                    return;
                }
            }
        })
    }

    fn consider(&mut self, entry: Entry<'_>) {
        if self.kind.as_ref().is_some_and(|kind| !is(kind, type_name(entry)))
            || self.wants_blessed() && !entry.lifetime().is_blessed()
        {
            return;
        }
        if !self.sieve.passes_all() {
            self.sieve.add(entry.key());
        } else if self.goal != Goal::Any || self.found_count == 0 {
            self.found.bulk(entry.key());
            self.found_count += 1;
        }
    }

    /// Matches one step's worth of the gathered names. It may stop in the middle of one.
    fn sift(&mut self) {
        let mut fuel = STEP_WORK;
        while let Some(name) = self.sieve.next_match(&mut fuel) {
            self.found.bulk(name);
            self.found_count += 1;
            self.sieve.pop();
        }
    }

    fn finish(&mut self, reply: &mut Reply, at_end: bool) {
        match self.goal {
            Goal::Page { .. } | Goal::Blessed { .. } => {
                let cursor = if at_end { 0 } else { (self.shard as u64) << Position::BITS | self.position.0 };
                reply_page(reply, cursor, self.found_count);
            }
            Goal::All => reply.array(self.found_count),
            Goal::Any if self.found_count == 0 => reply.null(),
            Goal::Any => {}
        }
        reply.append(std::mem::take(&mut self.found));
    }
}

impl Job for Walk {
    fn step(&mut self, cx: &mut Context<'_>) -> Step {
        let at_end = self.shard >= cx.keys.shard_count();
        if self.found.overflowed() || self.sieve.is_empty() && (at_end || self.has_enough()) {
            self.finish(cx.reply, at_end);
            return Step::Done;
        }
        if self.sieve.is_empty() && self.gather(cx).is_none() {
            return Step::Blocked;
        }
        self.sift();
        Step::More
    }

    fn memory(&self) -> usize {
        self.kind.as_ref().map_or(0, |kind| kind.len()) + self.sieve.memory() + self.found.memory()
    }
}

#[cfg(test)]
mod tests {
    use crate::testing::Rig;

    fn fill(rig: &mut Rig, prefix: &str, count: usize) {
        rig.call(&(0..count).map(|n| format!("SET {prefix}{n} v\n")).collect::<String>());
    }

    #[test]
    fn a_scan_shows_each_lasting_key_once_while_the_table_grows() {
        let (mut rig, mut cursor, mut seen) = (Rig::new(""), "0".to_owned(), Vec::new());
        fill(&mut rig, "old:", 2000);
        for page in 0.. {
            let reply = rig.call(&format!("SCAN {cursor} MATCH old:* COUNT 100"));
            cursor = reply.split(' ').nth(2).unwrap().into();
            seen.extend(reply.split(' ').filter_map(|word| word.strip_prefix("old:")?.parse::<usize>().ok()));
            if cursor == "0" {
                break;
            }
            fill(&mut rig, &format!("new:{page}:"), 100);
        }
        seen.sort_unstable();
        assert_eq!(seen, (0..2000).collect::<Vec<_>>());
    }

    #[test]
    fn a_database_of_count_keys_takes_one_page() {
        let mut rig = Rig::new("");
        fill(&mut rig, "k", 10);
        assert!(rig.call("SCAN 0").starts_with("*2 $1 0 *10 "));
        assert_eq!(rig.call("SCAN 0 TYPE list"), "*2 $1 0 *0");
    }

    #[test]
    fn a_cursor_past_the_last_shard_ends_the_scan() {
        assert_eq!(Rig::new("").call("SET k v\nSCAN 18446744073709551615"), "+OK *2 $1 0 *0");
    }

    #[test]
    fn dead_keys_are_hidden_and_only_a_lone_star_lists_the_empty_key() {
        let mut rig = Rig::new("");
        assert_eq!(rig.call("SET '' v\nPSETEX k 1 v\nKEYS k"), "+OK +OK *1 $1 k");
        rig.advance(2);
        assert_eq!(rig.call("KEYS k\nKEYS **\nKEYS *"), "*0 *0 *1 $0");
    }

    #[test]
    fn one_costly_match_takes_many_turns() {
        let (mut rig, name) = (Rig::new(""), "a".repeat(20_000) + "b");
        rig.call(&format!("SET {name} v"));
        let [cheap, costly] = [1, 1000].map(|len| {
            let mut turns = 0;
            assert!(rig.call_while(&format!("KEYS *{}b", "?".repeat(len)), |_| turns += 1).ends_with(&name));
            turns
        });
        assert!(costly > cheap + 2, "{cheap} and {costly}");
    }

    #[test]
    fn a_costly_pattern_still_sees_every_key() {
        let mut rig = Rig::new("");
        fill(&mut rig, &"a".repeat(500), 300);
        assert!(rig.call(&format!("KEYS *{}*7", "?".repeat(400))).starts_with("*30 "));
    }
}
