//! Every command is called with extreme arguments, on keys of every type. The tests' build checks for overflow, so
//! arithmetic that would give a wrong answer in a release panics here.
//!
//! `PLIMSOLL_SEEDS` and `PLIMSOLL_SEED` work as in the differential test.

use std::collections::BTreeSet;
use std::io::{self, ErrorKind, Read, Write};
use std::net::Shutdown;
use std::os::unix::net::UnixStream;

use super::grammar::Syntax;
use super::vocabulary::{self, TYPES, Vocabulary};
use crate::appending::ALWAYS;
use crate::differential::seeds;
use crate::support::{Args, Escaped, MB, PATIENCE, Server, Value, args, commands, encode, words};

const FLAGS: &str = "--unixsocket socket --maxmemory 64mb --proto-max-bulk-len 1mb --appendonly yes --appendfsync no \
    --auto-aof-rewrite-percentage 0 --notify-keyspace-events KEA --repl-diskless-sync-delay 0";
/// A group's commands are each called this often on the same data, and that for so many rounds.
const CALLS: usize = 10;
const ROUNDS: usize = 4;
/// A reply is abandoned after this much. `SRANDMEMBER` can be asked for one without end.
const MOST_READ: u64 = MB / 8;
/// Undoes what would keep later calls from their handlers.
const RECOVERY: &str = "CLIENT UNPAUSE; REPLICAOF NO ONE";

/// Sends commands on a connection of their own. Its end ends any wait or subscription.
fn exchange(server: &Server, commands: &[Args]) -> io::Result<()> {
    let mut socket = UnixStream::connect(server.dir().join("socket"))?;
    socket.set_read_timeout(Some(PATIENCE))?;
    let sent = socket.write_all(&encode(commands)).and_then(|()| socket.shutdown(Shutdown::Write));
    match sent.and_then(|()| io::copy(&mut socket.take(MOST_READ), &mut io::sink())) {
        Err(error) if !matches!(error.kind(), ErrorKind::ConnectionReset | ErrorKind::BrokenPipe) => Err(error),
        _ => Ok(()),
    }
}

/// A call, alone or in one of the settings in which its handler or its keys take another path.
fn scene(syntax: &Syntax, vocabulary: &mut Vocabulary) -> Vec<Args> {
    let mut call = syntax.draw(vocabulary);
    match &syntax.name[..] {
        // Nothing can lift a pause of all commands.
        "client|pause" => call = [&call[..call.len().min(3)], &args!["WRITE"]].concat(),
        "shutdown" => call.extend(args!["ABORT"]),
        _ => {}
    }
    match vocabulary.random.usize(..16) {
        0 | 1 => vec![words("MULTI"), call, words("EXEC")],
        2 => vec![[args!["EVAL", "return redis.pcall(unpack(ARGV))", 0], call].concat()],
        3 => vec![[words("COMMAND GETKEYSANDFLAGS"), call].concat()],
        4 | 5 => vec![words("HELLO 3"), words("CLIENT TRACKING ON"), call],
        _ => vec![call],
    }
}

/// Whatever the calls have made of the keys can be saved and loaded.
fn dump_and_restore(server: &Server) -> Args {
    let mut client = server.client();
    let dumps = client.pipeline(vocabulary::keys().map(|key| args!["DUMP", key]));
    let mut payloads = vec![Vec::new()];
    for (key, dump) in vocabulary::keys().zip(dumps) {
        // A longer one is no argument.
        if let Value::Bulk(payload) = dump
            && payload.len() < MB as usize
        {
            assert_eq!(client.call(&args!["RESTORE", "copy", 0, payload, "REPLACE"]), Value::ok(), "{key}");
            payloads.push(payload);
        }
    }
    payloads
}

/// Calls one group's commands, with a few on keys of other types among them.
fn try_group(server: &Server, group: &str, all: &[Syntax], vocabulary: &mut Vocabulary) -> Result<(), String> {
    let has_keys = |syntax: &&Syntax| TYPES.contains(&&syntax.group[..]) || syntax.group == "generic";
    let (others, own): (Vec<_>, Vec<_>) =
        (all.iter().filter(has_keys).collect(), all.iter().filter(|it| it.group == group).collect());
    let is_about_keys = has_keys(&own[0]);
    for _ in 0..ROUNDS {
        exchange(server, &vocabulary::data()).unwrap();
        let mut order = own.repeat(if is_about_keys { CALLS } else { CALLS / 5 });
        order.extend((0..order.len() / 8).map(|_| *vocabulary.random.choice(&others).unwrap()).collect::<Vec<_>>());
        vocabulary.random.shuffle(&mut order);
        let mut recent = Vec::new();
        for syntax in order {
            recent.push(scene(syntax, vocabulary));
            let mut outcome = exchange(server, recent.last().unwrap());
            if !is_about_keys {
                outcome = outcome.and_then(|()| exchange(server, &commands(RECOVERY).collect::<Vec<_>>()));
            }
            outcome.map_err(|error| report(server, &recent, &error))?;
        }
        if is_about_keys {
            vocabulary.payloads = dump_and_restore(server);
        }
    }
    Ok(())
}

fn report(server: &Server, scenes: &[Vec<Args>], error: &io::Error) -> String {
    let show = |call: &Args| format!("  {:?}\n", Vec::from_iter(call.iter().map(|word| Escaped(word))));
    let last: String = scenes[scenes.len().saturating_sub(3)..].iter().flatten().map(show).collect();
    let log = server.log();
    format!("{error}, after:\n{last}{:.400}", log.find("panicked").map_or("", |at| &log[at..]))
}

/// The commands that have at some time run to their end.
fn successes(server: &Server) -> BTreeSet<String> {
    let stats = server.client().run("INFO commandstats");
    let success = |line: &str| {
        let (name, counts) = line.strip_prefix("cmdstat_")?.split_once(":calls=")?;
        (counts.split(',').next() != counts.rsplit('=').next()).then(|| name.to_owned())
    };
    stats.text().lines().filter_map(success).collect()
}

#[test]
fn no_command_panics_or_hangs_on_extreme_arguments() {
    let all = Syntax::of_all(&mut Server::with("").client());
    let (mut failures, mut succeeded) = (Vec::new(), BTreeSet::new());
    for seed in seeds(1) {
        for (number, group) in (0..).zip(all.iter().map(|it| &it.group).collect::<BTreeSet<_>>()) {
            let (mut server, mut vocabulary) = (Server::with(FLAGS), Vocabulary::new(seed << 8 | number));
            let replies = server.client().pipeline(vocabulary::data());
            assert_eq!(replies.iter().find(|reply| matches!(reply, Value::Error(_))), None);
            if let Err(failure) = try_group(&server, group, &all, &mut vocabulary) {
                failures.push(format!("In {group} with PLIMSOLL_SEED={seed}: {failure}"));
                continue;
            }
            succeeded.extend(successes(&server));
            // The file has the calls that succeeded, or their effects.
            server.restart();
            assert_eq!(server.client().info_number("unexpected_error_replies"), 0, "{group}, PLIMSOLL_SEED={seed}");
        }
    }
    assert!(failures.is_empty(), "{}", failures.join("\n"));
    let on_keys = all.iter().filter(|it| TYPES.contains(&&it.group[..])).map(|it| &it.name);
    let missed: Vec<_> = on_keys.filter(|name| !succeeded.contains(*name)).collect();
    assert!(missed.len() < 10, "these never got past their checks: {missed:?}");
}

#[test]
fn a_streams_counts_stop_at_the_most_that_the_append_only_file_can_set() {
    let (mut server, most) = (Server::with(ALWAYS), i64::MAX);
    server.client().run_all(&format!(
        "XADD s 1-1 f v; XSETID s 1-1 ENTRIESADDED {most}; XGROUP CREATE s g 1-1 ENTRIESREAD {most}; XADD s 2-1 f v; \
         XREADGROUP GROUP g c NOACK STREAMS s >"
    ));
    server.restart();
    let info = format!("{:?}", server.client().run("XINFO STREAM s FULL"));
    for expected in [format!(r#""entries-added", :{most}"#), format!(r#""2-1", "entries-read", :{most}"#)] {
        assert!(info.contains(&expected), "{info}");
    }
}
