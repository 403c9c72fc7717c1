//! Random commands on several connections, to Plimsoll and to a real Redis.

use fastrand::Rng;

use crate::support::{Args, Client, Server, Value, args, pattern, words};

const SEEDS: u64 = 8;
const STEPS: usize = 600;
const CONNECTIONS: usize = 5;
const CHANNELS: [&str; 6] = ["a", "ab", "abc", "b", "", "a*"];
const PATTERNS: [&str; 8] = ["*", "a*", "a?", "*b*", "[ab]", "a\\*", "ab", ""];
const END: &str = "end of step";

fn some_of(names: &[&str], command: &str, least: usize, random: &mut Rng) -> Args {
    let names = (0..random.usize(least..3)).map(|_| names[random.usize(..names.len())].into());
    words(command).into_iter().chain(names).collect()
}

fn command(random: &mut Rng) -> Args {
    let channel = CHANNELS[random.usize(..CHANNELS.len())];
    let message = pattern(random.usize(..1000), [0, 5, 5, 5, 5, 300, 40_000][random.usize(..7)]);
    match random.usize(..22) {
        0 | 1 => some_of(&CHANNELS, "SUBSCRIBE", 0, random),
        2 => some_of(&PATTERNS, "PSUBSCRIBE", 1, random),
        3 => some_of(&CHANNELS, "SSUBSCRIBE", 1, random),
        4 | 5 => some_of(&CHANNELS, "UNSUBSCRIBE", 0, random),
        6 => some_of(&PATTERNS, "PUNSUBSCRIBE", 0, random),
        7 => some_of(&CHANNELS, "SUNSUBSCRIBE", 0, random),
        8..=12 => args!["PUBLISH", channel, message],
        13 | 14 => args!["SPUBLISH", channel, message],
        15 => some_of(&PATTERNS, ["PUBSUB CHANNELS", "PUBSUB SHARDCHANNELS"][random.usize(..2)], 0, random),
        16 => some_of(&CHANNELS, ["PUBSUB NUMSUB", "PUBSUB SHARDNUMSUB"][random.usize(..2)], 0, random),
        17 | 18 => words(["PUBSUB NUMPAT", "PING", "GET k", "CLIENT GETNAME", "NOSUCH"][random.usize(..5)]),
        19 => words("RESET"),
        _ => words(["HELLO 2", "HELLO 3", "HELLO 3"][random.usize(..3)]),
    }
}

/// A command, alone or in a transaction or with its reply skipped.
fn step(random: &mut Rng) -> Vec<Args> {
    let command = command(random);
    // Their replies have several frames, which do not fit the count that `EXEC` announces.
    let is_subscription = command[0].ends_with(b"SUBSCRIBE");
    let is_unordered = command[0] == b"HELLO" || command[0] == b"PUBSUB" || is_subscription && command.len() != 2;
    match random.usize(..10) {
        0 if !is_unordered => vec![words("MULTI"), command, words("PING"), words("EXEC")],
        1 if command.len() > 1 => vec![words("CLIENT REPLY SKIP"), command],
        _ => vec![command],
    }
}

/// All that has been sent to a connection.
fn drain(client: &mut Client) -> Vec<Value> {
    client.send([args!["PING", END]]).unwrap();
    let is_end = |frame: &Value| match frame {
        Value::Array(items) => items.last() == Some(&Value::bulk(END)),
        other => *other == Value::bulk(END),
    };
    std::iter::repeat_with(|| client.read()).take_while(|frame| !is_end(frame)).collect()
}

/// Takes out what depends on the server, or on the order of its tables.
fn normalise(commands: &[Args], mut frames: Vec<Value>) -> Vec<Value> {
    let command = &commands[commands.len() - 1];
    let ends_all = command.len() == 1 && command[0].ends_with(b"UNSUBSCRIBE");
    let mut names = Vec::new();
    for frame in &mut frames {
        let (Value::Array(items) | Value::Push(items) | Value::Map(items)) = frame else { continue };
        if command[0] == b"HELLO" {
            items.truncate(6);
        } else if command[0] == b"PUBSUB" && command[1].ends_with(b"CHANNELS") {
            items.sort();
        } else if ends_all {
            names.push(items.remove(1));
        }
    }
    let is_by_pattern = |frame: &Value| matches!(frame, Value::Array(items) | Value::Push(items) if items.first() == Some(&Value::bulk("pmessage")));
    frames.chunk_by_mut(|a, b| is_by_pattern(a) && is_by_pattern(b)).for_each(<[Value]>::sort);
    names.sort();
    [frames, names].concat()
}

#[test]
fn random_commands_on_several_connections_agree_with_redis() {
    for seed in 0..SEEDS {
        let servers = [Server::redis(&[]), Server::with(["--threads 1", "--threads 4"][seed as usize % 2])];
        let mut clients = servers.each_ref().map(|server| server.clients(CONNECTIONS));
        let mut random = Rng::with_seed(seed);
        for number in 0..STEPS {
            let (sender, commands) = (random.usize(..CONNECTIONS), step(&mut random));
            let [expected, actual] = clients.each_mut().map(|clients| {
                clients[sender].send(&commands).unwrap();
                let in_turn = (0..CONNECTIONS).map(|offset| (sender + offset) % CONNECTIONS);
                in_turn.map(|which| normalise(&commands, drain(&mut clients[which]))).collect::<Vec<_>>()
            });
            let shown = || commands.iter().map(|command| command.iter().take(2).map(Value::bulk).collect::<Vec<_>>());
            assert_eq!(actual, expected, "seed {seed}, step {number}: {:?}", shown().collect::<Vec<_>>());
        }
    }
}
