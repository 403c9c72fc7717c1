//! The differential test's whole mix of commands, on a primary whose replicas and files must keep equal to it.
//!
//! `PLIMSOLL_SEEDS`, `PLIMSOLL_SEED` and `PLIMSOLL_FAMILIES` work as they do there.

use std::ops::Range;
use std::thread;

use fastrand::Rng;

use super::data::{data, data_as_in_valkey, difference};
use super::{await_offset, outlive, replica_of, start, syncs};
use crate::appending::{ALWAYS, Files};
use crate::differential::{data_commands, seeds};
use crate::loading::contents::Contents;
use crate::support::Make::{self, Plimsoll, Redis, Valkey};
use crate::support::{Args, Client, Escaped, Server, Value, args, wait_until};

/// The mix has few keys and soon overwrites a wrong one, so the servers are compared this many times in a sequence.
const ROUNDS: usize = 16;
const PIPELINE: usize = 8;
const LONGEST_BRIEF_LIFE_MS: u64 = 5;

const ONCE: &str = "return redis.pcall(unpack(ARGV))";
const TWICE: &str = "redis.pcall(unpack(ARGV)) return redis.call('INCR', 'scripts') and redis.pcall(unpack(ARGV))";

/// A group that is given a wrong count can come to have read more entries than were added. As in Redis, a replica and a
/// replay then cap that count.
fn sets_counters(command: &Args) -> bool {
    command.iter().any(|word| word.eq_ignore_ascii_case(b"ENTRIESREAD") || word.eq_ignore_ascii_case(b"ENTRIESADDED"))
}

/// Redis and Valkey send such a sort to be run again. Under `ALPHA` they leave the order of equal weights to chance, and
/// the mix's brief lives take weights away. Otherwise the elements themselves settle a tie.
fn settle_ties(command: &mut Args) {
    let has = |name: &str| command.iter().any(|word| word.eq_ignore_ascii_case(name.as_bytes()));
    if ["SORT", "BY", "STORE"].into_iter().all(has) {
        command.retain(|word| !word.eq_ignore_ascii_case(b"ALPHA"));
    }
}

/// Adds what two primaries could not be compared on: brief lives, random choices, and commands run by scripts.
fn embellish(commands: Vec<Args>, random: &mut Rng) -> Vec<Args> {
    let mut mix = Vec::new();
    for command in commands.into_iter().filter(|command| !sets_counters(command)) {
        let name = String::from_utf8_lossy(&command[0]).to_uppercase();
        let (key, life) = (command.get(1).cloned().unwrap_or_default(), random.u64(1..=LONGEST_BRIEF_LIFE_MS));
        let extra = match (name.as_str(), random.usize(..60)) {
            (_, 0) => Some(args!["PEXPIRE", key, life]),
            ("HSET" | "HGET" | "HINCRBY" | "HINCRBYFLOAT", 1..25) if command.len() > 2 => {
                Some(args!["HPEXPIRE", key, life, "FIELDS", 1, command[2]])
            }
            ("SET", 1..8) => Some(args!["SET", key, 1, "PX", life]),
            ("SADD", 1..10) => Some(args!["SPOP", key, random.usize(1..4)]),
            ("XADD", 1..4) => Some(args!["XTRIM", key, "MAXLEN", "~", random.usize(..5)]),
            _ => None,
        };
        // Commands that would block for ever count on their transaction, which a script cannot begin.
        let script = [ONCE, TWICE].get(random.usize(..20)).filter(|_| name != "MULTI" && name != "EXEC");
        mix.push(script.map_or(Vec::new(), |script| args!["EVAL", script, 0]).into_iter().chain(command).collect());
        mix.extend(extra);
    }
    mix
}

/// Connections to a primary, and what each has to send.
struct Mix {
    seed: u64,
    lanes: Vec<(Client, Vec<Args>)>,
}

impl Mix {
    /// Odd seeds run two sequences side by side. They try the order of writes from several workers, but do not replay.
    fn new(primary: &Server, seed: u64) -> Self {
        let mut random = Rng::with_seed(seed);
        let sequences = (seed..=seed + seed % 2).flat_map(data_commands);
        Self { seed, lanes: sequences.map(|commands| (primary.client(), embellish(commands, &mut random))).collect() }
    }

    fn share(commands: &[Args], round: usize) -> &[Args] {
        &commands[commands.len() * round / ROUNDS..commands.len() * (round + 1) / ROUNDS]
    }

    /// Returns when the round's brief lives are over. In every other round, that is before `replica` hears of them.
    fn play(&mut self, round: usize, primary: &Server, replica: &Server) {
        let mut play = || {
            self.send(round);
            outlive(&mut primary.client(), LONGEST_BRIEF_LIFE_MS);
        };
        if round % 2 == 1 { replica.while_frozen(play) } else { play() }
    }

    fn send(&mut self, round: usize) {
        let send = |(client, commands): &mut (Client, Vec<Args>)| {
            Self::share(commands, round).chunks(PIPELINE).for_each(|pipeline| drop(client.pipeline(pipeline)));
        };
        match self.seed % 2 {
            0 => self.lanes.iter_mut().for_each(send),
            _ => thread::scope(|scope| self.lanes.iter_mut().for_each(|lane| drop(scope.spawn(move || send(lane))))),
        }
    }

    #[track_caller]
    fn assert_equal(&self, round: usize, what: &str, expected: &Contents, found: &Contents) {
        let Some((key, how)) = difference(expected, found) else { return };
        let sent = self.lanes.iter().flat_map(|(_, commands)| Self::share(commands, round));
        let about_key = sent.filter(|command| command.iter().any(|word| Value::bulk(word) == key));
        let show = |command: &Args| {
            format!("  {:.400}\n", format!("{:?}", Vec::from_iter(command.iter().map(|it| Escaped(it)))))
        };
        let history: String = about_key.map(show).collect();
        panic!("In round {round} of PLIMSOLL_SEED={}, on {what}, {how}\nThe round named it in:\n{history}", self.seed);
    }
}

/// A replica that merely hides a key would pass for equal.
fn await_same_count(replica: &Server, others: &[&Server]) {
    let counts =
        |server: &Server| server.client().pipeline((0..16).flat_map(|db| [args!["SELECT", db], args!["DBSIZE"]]));
    wait_until("the replica holds as many keys", || others.iter().any(|other| counts(other) == counts(replica)));
}

fn assert_no_errors(replica: &Server) {
    assert_eq!(replica.client().info_number("unexpected_error_replies"), 0, "{}", replica.log());
}

#[test]
fn our_replica_a_redis_replica_and_the_append_only_file_keep_equal_to_our_primary() {
    for seed in seeds(2) {
        let primary = start(Plimsoll, &format!("{ALWAYS} --threads {}", [1, 4, 2, 2][seed as usize % 4]));
        let (ours, theirs) = (replica_of(&primary, Plimsoll, ""), replica_of(&primary, Redis, ""));
        let (mut mix, mut replicas) = (Mix::new(&primary, seed), vec![("our replica", ours), ("Redis", theirs)]);
        for round in 0..ROUNDS {
            if round == ROUNDS / 2 {
                primary.client().run("BGREWRITEAOF");
            } else if round == ROUNDS * 3 / 4 {
                replicas
                    .push(("a late replica", start(Plimsoll, &format!("--replicaof 127.0.0.1 {}", primary.port()))));
            }
            mix.play(round, &primary, &replicas[0].1);
            let expected = data(&primary);
            for (what, replica) in &replicas {
                await_offset(replica, &primary);
                mix.assert_equal(round, what, &expected, &data(replica));
                assert_no_errors(replica);
            }
            if [ROUNDS / 2 - 1, ROUNDS - 1].contains(&round) {
                primary.await_info("aof_rewrite_in_progress", "0");
                for make in [Plimsoll, Redis] {
                    let opened = Files::of(&primary).open(make);
                    mix.assert_equal(round, &format!("a replay by {make:?}"), &expected, &data(&opened.server));
                }
            }
        }
        replicas.iter().for_each(|(_, replica)| await_same_count(replica, &[&primary]));
        assert_eq!(syncs(&primary), [3, 0]);
    }
}

#[test]
fn our_replica_keeps_equal_to_a_redis_primary() {
    follow_through(Redis, seeds(2), data);
}

#[test]
fn our_replica_keeps_equal_to_a_valkey_primary() {
    follow_through(Valkey, seeds(1), data_as_in_valkey);
}

/// Valkey's own replica refuses some of these.
#[test]
fn our_replica_takes_the_last_of_the_lifetimes_that_valkey_has_taken() {
    let primary = start(Valkey, "");
    let replica = replica_of(&primary, Plimsoll, "");
    let repeats = ["EX 1000 EX 2000", "PX -1 PX 2000000", "PXAT 7000000000000 PXAT 7000000000001", "KEEPTTL KEEPTTL"];
    for (field, options) in repeats.into_iter().enumerate() {
        assert_eq!(primary.client().run(&format!("HSETEX hash {options} FIELDS 1 {field} value")), Value::Int(1));
    }
    await_offset(&replica, &primary);
    assert_eq!(data_as_in_valkey(&replica), data_as_in_valkey(&primary));
    assert_no_errors(&replica);
}

/// Their own replica can differ from them: not every detail of a stream is sent, and a field may expire there early.
/// Where it does, ours may agree with either.
fn follow_through(make: Make, seeds: Range<u64>, read: fn(&Server) -> Contents) {
    for seed in seeds {
        let primary = start(make, "");
        let [ours, theirs] = [Plimsoll, make].map(|make| replica_of(&primary, make, ""));
        let mut mix = Mix::new(&primary, seed);
        mix.lanes.iter_mut().flat_map(|(_, commands)| commands).for_each(settle_ties);
        for round in 0..ROUNDS {
            mix.play(round, &primary, &ours);
            [&ours, &theirs].into_iter().for_each(|replica| await_offset(replica, &primary));
            let [mut expected, copy, found] = [&primary, &theirs, &ours].map(read);
            expected.retain(|key, _| found.contains_key(key) || copy.contains_key(key));
            expected.extend(copy.into_iter().filter(|(key, seen)| found.get(key) == Some(seen)));
            mix.assert_equal(round, "our replica", &expected, &found);
            assert_no_errors(&ours);
        }
        await_same_count(&ours, &[&primary, &theirs]);
        assert_eq!(syncs(&primary), [2, 0]);
    }
}
