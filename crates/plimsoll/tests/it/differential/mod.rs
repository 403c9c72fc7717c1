//! Sends the same bytes to Plimsoll and to a real Redis, and expects the same replies.
//!
//! `PLIMSOLL_SEEDS=500` runs that many random sequences in each configuration, and `PLIMSOLL_SEED=17` runs just that
//! one. `PLIMSOLL_FAMILIES=hashes,keys` draws commands from those families alone, in equal shares.
//!
//! A new command joins by getting an arm in its file under `families`, and an entry in `compare` only if its replies
//! cannot be equal. One that does not suit random sequences goes in `tour`. Until then, `coverage` fails.

mod command_table;
mod compare;
mod coverage;
mod draw;
mod families;
mod frames;
mod listeners;
mod reports;
mod scripts;
mod session;
mod tour;

use std::ops::Range;

use draw::Draw;
use session::Session;

use crate::support::{Args, Value, args};

const DEFAULT_SEEDS: u64 = 25;
/// Sequences whose events are compared take longer, as nothing is pipelined, so only one in so many is run.
const SEED_STRIDE_WITH_EVENTS: usize = 8;
const STEPS_PER_SEED: usize = 2500;
const DATABASES: usize = 16;

#[test]
fn random_commands_agree_in_resp2_on_one_thread() {
    run_sequences(2, 1, false);
}

#[test]
fn random_commands_agree_in_resp3_on_one_thread() {
    run_sequences(3, 1, false);
}

#[test]
fn random_commands_agree_in_resp2_on_four_threads() {
    run_sequences(2, 4, false);
}

#[test]
fn random_commands_agree_in_resp3_on_four_threads() {
    run_sequences(3, 4, false);
}

/// The seeds that the environment asks for, or else the first `count`.
pub fn seeds(count: u64) -> Range<u64> {
    let number = |name| std::env::var(name).ok().map(|text| text.parse::<u64>().expect(name));
    match number("PLIMSOLL_SEED") {
        Some(seed) => seed..seed + 1,
        None => 0..number("PLIMSOLL_SEEDS").unwrap_or(count),
    }
}

/// With `events`, the keyspace notifications are compared too.
pub fn run_sequences(protocol: u32, threads: u32, events: bool) {
    for seed in seeds(DEFAULT_SEEDS).step_by(if events { SEED_STRIDE_WITH_EVENTS } else { 1 }) {
        // Each configuration gets sequences of its own, which covers more for the same time.
        let mut draw = Draw::new(seed << 16 | u64::from(u32::from(events) << 15 | threads << 8 | protocol));
        let mut session = Session::start(seed, protocol, threads);
        if events {
            session.compare_events();
        }
        run_sequence(&mut session, &mut draw);
    }
}

/// What each of two connections sends in a random sequence, less what manages a connection or a server. The generators
/// look at replies, so the sequence is run to find out.
pub fn data_commands(seed: u64) -> [Vec<Args>; 2] {
    const OTHERS: &str = "auth client config failover hello replicaof shutdown slaveof sync wait waitaof bgrewriteaof";
    let (mut session, mut draw) = (Session::start(seed, 2, 1), Draw::new(seed << 16));
    (0..STEPS_PER_SEED).for_each(|_| families::step(&mut session, &mut draw));
    session.flush();
    let is_other = |command: &Args| OTHERS.split(' ').any(|name| command[0].eq_ignore_ascii_case(name.as_bytes()));
    session.sent.map(|commands| commands.into_iter().filter(|command| !is_other(command)).collect())
}

fn run_sequence(session: &mut Session, draw: &mut Draw) {
    for _ in 0..STEPS_PER_SEED {
        families::step(session, draw);
        if draw.one_in(6) {
            session.flush();
        }
    }
    compare_keyspaces(session);
}

fn compare_keyspaces(session: &mut Session) {
    session.send(args!["DISCARD"]);
    for database in 0..DATABASES {
        session.send(args!["SELECT", database]);
        session.send(args!["DBSIZE"]);
        for key in session.ask(args!["KEYS", "*"]).redis.items().iter().map(Value::bytes) {
            for command in ["DUMP", "PEXPIRETIME"] {
                session.send(args![command, key]);
            }
            families::read_whole(session, key);
        }
    }
    session.flush();
}
