//! Cleaning up keys by name, age and size, in slices.

use resp::{Args, OwnedArgs, Reply};
use store::{Entry, Lease, Position, UnixMillis};

use super::arguments::{TimeUnit, integer, invalid_expire_time, is};
use super::derived::or_fail;
use super::scan::{REACH_WORK, STEP_WORK};
use super::sieve::Sieve;
use crate::command::{Command, Scope, flags};
use crate::context::{Context, Job, Step};
use crate::error::{Error, Outcome};
use crate::keyspace::{Expiry, Keyspace};

const MAX_EXAMPLES: usize = 10;
/// What it costs to lock a key and change it, in the measure of [`STEP_WORK`].
const KEY_WORK: usize = 4 * REACH_WORK;

pub(super) const COMMANDS: &[Command] = &[Command::new("sweep", -3, sweep)
    .flags(flags!(Flags: WRITE NOSCRIPT NO_MULTI))
    .categories(flags!(Categories: KEYSPACE DANGEROUS))
    .scope(Scope::Roaming)
    .tips(&["nondeterministic_output", "request_policy:all_shards", "response_policy:special"])
    .docs(
        "pattern [NOTTL] [IDLE seconds] [BIGGER bytes] UNLINK|EXPIRE seconds [DRYRUN]",
        "Removes the keys that pass every test, or limits their lives, without holding up other clients.",
    )];

#[derive(Clone, Copy, Default)]
struct Options {
    only_endless: bool,
    idle_seconds: Option<i64>,
    bigger_than: Option<usize>,
    /// `None` removes the keys.
    ttl_seconds: Option<i64>,
    is_dry: bool,
}

impl Options {
    /// Nothing may be given twice, as a slip here costs keys.
    fn parse(words: Args<'_>) -> Outcome<Options> {
        let (mut options, mut has_action, mut words) = (Options::default(), false, words.iter());
        while let Some(word) = words.next() {
            let mut number = |least: i64, error: &'static str| {
                Some(integer(words.next().ok_or(Error::Syntax)?)?)
                    .filter(|&number| number >= least)
                    .ok_or(Error::Said(error))
            };
            if is(word, "NOTTL") && !options.only_endless {
                options.only_endless = true;
            } else if is(word, "IDLE") && options.idle_seconds.is_none() {
                options.idle_seconds = Some(number(0, "ERR IDLE must not be negative")?);
            } else if is(word, "BIGGER") && options.bigger_than.is_none() {
                options.bigger_than = Some(number(0, "ERR BIGGER must not be negative")? as usize);
            } else if is(word, "DRYRUN") && !options.is_dry {
                options.is_dry = true;
            } else if is(word, "UNLINK") && !has_action {
                has_action = true;
            } else if is(word, "EXPIRE") && !has_action {
                (options.ttl_seconds, has_action) = (Some(number(1, "ERR EXPIRE must be at least one second")?), true);
            } else {
                return Err(Error::Syntax);
            }
        }
        if has_action { Ok(options) } else { Err(Error::Said("ERR SWEEP needs UNLINK or EXPIRE")) }
    }

    /// The deadline that keys get now. A change of policy or the passing of time can fail a sweep that is under way.
    fn check(&self, keys: &Keyspace) -> Outcome<Option<UnixMillis>> {
        if self.idle_seconds.is_some() && keys.idle_seconds(keys.recency.fresh()).is_none() {
            return Err(Error::Said("ERR IDLE cannot be used, as this maxmemory-policy does not track idle time"));
        }
        let deadline =
            |seconds| TimeUnit::Seconds.deadline(seconds, keys.now).ok_or_else(|| invalid_expire_time("sweep"));
        self.ttl_seconds.map(deadline).transpose()
    }

    /// The tests that need nothing but the entry.
    fn admit(&self, entry: Entry<'_>, new_deadline: Option<UnixMillis>) -> bool {
        let lifetime = entry.lifetime();
        lifetime.lease == Lease::None
            && lifetime.deadline.is_none_or(|old| !self.only_endless && new_deadline.is_none_or(|new| new < old))
            && self.bigger_than.is_none_or(|bytes| entry.footprint() > bytes)
    }

    /// Deals with a locked key, which may have changed since it was listed. Returns its size if it passes.
    fn apply(&self, keys: &mut Keyspace, name: &[u8], new_deadline: Option<UnixMillis>) -> Option<usize> {
        let entry = keys.find(name).filter(|&entry| self.admit(entry, new_deadline))?;
        let (bytes, stamp, is_endless) = (entry.footprint(), entry.stamp(), entry.deadline().is_none());
        if keys.is_protected(name) || self.idle_seconds.is_some() && keys.idle_seconds(stamp) < self.idle_seconds {
            return None;
        }
        if self.is_dry {
            return Some(bytes);
        }
        let mut slot = keys.slot(name);
        if let Some(deadline) = new_deadline {
            // Jitter could take a key past the deadline that it has.
            slot.expire(Expiry::Timed { deadline, is_relative: is_endless, is_lease: false });
            // Being swept is no use, and must not put a key ahead of those that are wanted.
            slot.set_stamp(stamp);
        } else {
            slot.remove();
        }
        if keys.standing.is_replica {
            keys.note_local_key(name);
        }
        Some(bytes)
    }
}

fn sweep(cx: &mut Context<'_>, args: Args<'_>) -> Outcome {
    let options = Options::parse(args.skip(2))?;
    options.check(cx.keys)?;
    let (sieve, examples) = (Sieve::new(&args[1]), cx.reply.draft());
    cx.defer(Sweep { args: args.into(), options, shard: 0, position: Position(0), sieve, keys: 0, bytes: 0, examples });
    Ok(())
}

struct Sweep {
    /// For checking the user's rights, which may change meanwhile.
    args: OwnedArgs,
    options: Options,
    shard: usize,
    position: Position,
    sieve: Sieve,
    keys: usize,
    bytes: usize,
    examples: Reply,
}

impl Sweep {
    fn advance(&mut self, cx: &mut Context<'_>) -> Outcome<Step> {
        if self.sieve.is_empty() && self.shard == cx.keys.shard_count() {
            self.reply(cx.reply);
            return Ok(Step::Done);
        }
        if !self.options.is_dry && !cx.keys.may_write_now()? {
            return Ok(Step::Blocked);
        }
        let deadline = self.options.check(cx.keys)?;
        let stepped = if self.sieve.is_empty() { self.gather(cx.keys, deadline) } else { self.act(cx, deadline) };
        Ok(stepped.map_or(Step::Blocked, |()| Step::More))
    }

    /// Lists one step's candidates from the current shard. `None` means that it is busy.
    fn gather(&mut self, keys: &mut Keyspace, deadline: Option<UnixMillis>) -> Option<()> {
        let (db, number) = (keys.db, self.shard);
        keys.visit(number, |shard, _| {
            let mut work = 0;
            while work < STEP_WORK && self.shard == number {
                work += REACH_WORK;
                let next = shard.store().scan(db, self.position, |entry| {
                    work += REACH_WORK + entry.key().len();
                    if self.options.admit(entry, deadline) {
                        self.sieve.add(entry.key());
                    }
                });
                (self.shard, self.position) = (number + usize::from(next.is_none()), next.unwrap_or_default());
            }
        })
    }

    /// Deals with one step's worth of them. `None` means that a shard is busy.
    fn act(&mut self, cx: &mut Context<'_>, deadline: Option<UnixMillis>) -> Option<()> {
        let (command, mut fuel) = (cx.session.last_command.expect("it is running"), STEP_WORK);
        while fuel > 0
            && let Some(name) = self.sieve.next_match(&mut fuel)
        {
            if cx.session.identity.permits_write(command, self.args.args(), name)
                && let Some(bytes) = cx.keys.with_keys([name], |keys| self.options.apply(keys, name, deadline))?
            {
                if self.options.is_dry && self.keys < MAX_EXAMPLES {
                    self.examples.bulk(name);
                }
                (self.keys, self.bytes) = (self.keys + 1, self.bytes + bytes);
            }
            fuel = fuel.saturating_sub(KEY_WORK + name.len());
            self.sieve.pop();
        }
        Some(())
    }

    fn reply(&mut self, reply: &mut Reply) {
        reply.map(2 + usize::from(self.options.is_dry));
        for (name, number) in [("keys", self.keys), ("bytes", self.bytes)] {
            reply.bulk(name.as_bytes());
            reply.count(number);
        }
        if self.options.is_dry {
            reply.bulk(b"examples");
            reply.array(self.keys.min(MAX_EXAMPLES));
            reply.append(std::mem::take(&mut self.examples));
        }
    }
}

impl Job for Sweep {
    fn step(&mut self, cx: &mut Context<'_>) -> Step {
        let outcome = self.advance(cx);
        or_fail(cx, outcome)
    }

    fn memory(&self) -> usize {
        self.args.memory() - self.args.large_bytes() + self.sieve.memory() + self.examples.memory()
    }
}

#[cfg(test)]
mod tests {
    use crate::testing::Rig;

    fn swept(rig: &mut Rig, words: &str) -> usize {
        let reply = rig.call(&format!("SWEEP {words}"));
        reply.split(' ').nth(3).and_then(|keys| keys[1..].parse().ok()).expect(&reply)
    }

    fn fill(rig: &mut Rig, count: usize) {
        rig.fill("MSET", 0..count, |number| format!("k{number} v"));
    }

    #[test]
    fn it_removes_the_matching_keys_of_its_database_and_tells_their_size() {
        let mut rig = Rig::journaled("");
        rig.call("SELECT 1\nSET a:1 v\nSELECT 0\nSET a:1 v\nSET b:1 v\nPSETEX a:dead 1 v");
        rig.advance(2);
        let (bytes, _) = (rig.call("MEMORY USAGE a:1"), rig.take_journal());
        assert_eq!(rig.call("SWEEP a:* UNLINK"), format!("*4 $4 keys :1 $5 bytes {bytes}"));
        assert!(rig.take_journal_text().ends_with("DEL a:1"));
        assert_eq!(rig.call("EXISTS a:1 b:1\nSELECT 1\nDBSIZE"), ":1 +OK :1");
    }

    #[test]
    fn a_key_must_pass_every_test() {
        let mut rig = Rig::new("");
        rig.call("SET old v\nSETRANGE old-big 999 x\nSETRANGE old-big-timed 999 x\nEXPIRE old-big-timed 999");
        rig.advance(10_000);
        rig.call("SETRANGE big 999 x");
        for (tests, count) in [("", 4), ("NOTTL", 3), ("IDLE 10", 3), ("IDLE 11", 0), ("BIGGER 999", 3)] {
            assert_eq!(swept(&mut rig, &format!("* {tests} UNLINK DRYRUN")), count, "{tests}");
        }
        assert_eq!(swept(&mut rig, "* NOTTL IDLE 5 BIGGER 999 UNLINK"), 1);
        assert_eq!(rig.call("EXISTS old-big"), ":0");
    }

    #[test]
    fn expire_never_lengthens_a_life_and_is_no_use() {
        let mut rig = Rig::new("");
        rig.call("SET endless v\nSET long v EX 999\nSET short v EX 20");
        rig.advance(5000);
        assert_eq!(swept(&mut rig, "* EXPIRE 60"), 2);
        assert_eq!(rig.call("TTL endless\nTTL long\nTTL short\nOBJECT IDLETIME long"), ":60 :60 :15 :5");
    }

    #[test]
    fn a_dry_run_shows_ten_examples_and_changes_nothing() {
        let mut rig = Rig::journaled("");
        fill(&mut rig, 30);
        rig.advance(5000);
        rig.take_journal();
        let reply = rig.call("SWEEP k* EXPIRE 9 DRYRUN");
        assert!(reply.starts_with("*6 $4 keys :30 ") && reply.contains(" examples *10 "), "{reply}");
        assert_eq!(reply.matches(" k").count(), 11);
        assert_eq!(rig.call("DBSIZE\nTTL k0\nOBJECT IDLETIME k0"), ":30 :-1 :5");
        assert!(rig.take_journal().is_empty());
    }

    #[test]
    fn locks_and_protected_and_blessed_keys_are_passed_over() {
        let mut rig = Rig::new("");
        rig.call("KEYRULE SET safe* protect\nSET lock t NX EX 999\nMSET safe v blessed v plain v\nBLESS SET blessed NO-EVICT");
        assert_eq!(["* EXPIRE 9", "* UNLINK"].map(|words| swept(&mut rig, words)), [1, 1]);
        assert_eq!(rig.call("EXISTS plain\nTTL lock\nTTL blessed\nTTL safe"), ":0 :999 :-1 :-1");
    }

    #[test]
    fn a_user_sweeps_only_what_one_selector_lets_it_both_sweep_and_write() {
        let mut rig = Rig::new("");
        rig.call("MSET own:1 v read:1 v other:1 v hidden:1 v\nACL SETUSER careful on nopass ~* +@all -@dangerous");
        rig.call("ACL SETUSER u on nopass ~own:* %R~read:* +sweep '(~other:* +del)'");
        assert!(rig.call_on(1, "AUTH careful x\nSWEEP * UNLINK").contains("-NOPERM"));
        let reply = rig.call_on(1, "AUTH u x\nSWEEP * UNLINK DRYRUN");
        assert!(reply.contains("keys :1 ") && reply.ends_with("*1 $5 own:1"), "{reply}");
        rig.call_on(1, "SWEEP * UNLINK");
        assert_eq!(rig.call("DBSIZE\nEXISTS own:1"), ":3 :0");
    }

    #[test]
    fn bad_calls_change_nothing() {
        let mut rig = Rig::new("--maxmemory-policy allkeys-lfu");
        rig.call("SET k v");
        for (call, error) in [
            ("SWEEP * NOTTL", "needs UNLINK or EXPIRE"),
            ("SWEEP * UNLINK EXPIRE 9", "syntax"),
            ("SWEEP * UNLINK DRY", "syntax"),
            ("SWEEP * BIGGER 999 BIGGER 1 UNLINK", "syntax"),
            ("SWEEP * UNLINK BIGGER", "syntax"),
            ("SWEEP * BIGGER -1 UNLINK", "BIGGER must"),
            ("SWEEP * EXPIRE 0", "at least one second"),
            ("SWEEP * EXPIRE 9223372036854775807", "invalid expire time"),
            ("SWEEP * IDLE 0 UNLINK", "does not track idle time"),
            ("MULTI\nSWEEP * UNLINK\nEXEC", "not allowed inside a transaction"),
            ("EVAL \"return redis.call('SWEEP', '*', 'UNLINK')\" 0", "not allowed from script"),
        ] {
            let reply = rig.call(call);
            assert!(reply.contains(error), "{call}: {reply}");
        }
        assert_eq!(rig.call("TTL k"), ":-1");
    }

    #[test]
    fn others_are_served_meanwhile_and_no_key_is_missed_as_the_tables_shrink() {
        let (mut rig, mut sizes) = (Rig::new(""), Vec::new());
        fill(&mut rig, 30_000);
        let reply = rig.call_while("SWEEP k* UNLINK", |rig| sizes.push(rig.call("DBSIZE")));
        assert!(reply.contains("keys :30000 ") && sizes.len() > 2 && sizes[0] != ":0", "{reply}");
        assert_eq!(rig.call("DBSIZE"), ":0");
    }

    #[test]
    fn it_waits_while_writes_are_paused() {
        let (mut rig, mut sizes) = (Rig::new(""), Vec::new());
        fill(&mut rig, 30_000);
        rig.call_while("SWEEP * UNLINK", |rig| {
            match sizes.len() {
                0 => assert_eq!(rig.call("CLIENT PAUSE 99999 WRITE"), "+OK"),
                5 => assert_eq!(rig.call("CLIENT UNPAUSE"), "+OK"),
                _ => {}
            }
            sizes.push(rig.call("DBSIZE"));
        });
        assert_eq!((&sizes[4], rig.call("DBSIZE")), (&sizes[0], ":0".into()));
    }

    #[test]
    fn watchers_and_subscribers_hear_of_it() {
        let mut rig = Rig::new("--notify-keyspace-events Eg");
        rig.call("SET k v\nWATCH k\nHELLO 3\nSUBSCRIBE __keyevent@0__:del __keyevent@0__:expire");
        rig.call_on(1, "SWEEP k EXPIRE 9\nSWEEP k UNLINK");
        let heard = rig.call("MULTI\nEXEC");
        assert!(heard.contains(":expire $1 k") && heard.contains(":del $1 k") && heard.ends_with('_'), "{heard}");
    }
}
