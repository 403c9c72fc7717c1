//! The commands that run and manage scripts and functions.

use super::{Both, Session, args, in_both_protocols, send_lines};

const FLAGS: &[&str] = &["", "no-writes", "allow-oom", "allow-stale", "no-cluster", "no-writes,allow-oom", "unknown"];
const BODIES: &[&str] = &[
    "return 1",
    "return redis.call('get', 'k')",
    "return redis.call('set', 'k', 'v')",
    "return redis.pcall('set', 'k', 'v')",
    "redis.call('del', 'other') return redis.call('set', 'k', 'v')",
    "return redis.call('publish', 'channel', 'message')",
];
const LIBRARY: &str = "#!lua name=shelf
    redis.register_function{function_name = 'echo', description = 'Repeats', flags = {'no-writes'},
        callback = function(keys, words) return {keys, words} end}";

fn run_under_every_flag(session: &mut Session, limit: usize) {
    // A script that may write has two faults under `_RO` when memory is full, and the servers name different ones.
    let suffixes = |flags: &str| if limit == 0 || flags.contains("no-writes") { &["", "_RO"][..] } else { &[""] };
    for body in BODIES {
        let headers = FLAGS.iter().map(|flags| format!("#!lua flags={flags}\n"));
        for header in headers.chain([String::new()]) {
            session.send(args!["CONFIG", "SET", "maxmemory", limit]);
            for suffix in suffixes(&header) {
                session.send(args![format!("EVAL{suffix}"), format!("{header}{body}"), 0]);
            }
        }
        for flags in FLAGS {
            let list = flags.split_terminator(',').map(|flag| format!("'{flag}',")).collect::<String>();
            let fields = format!("function_name = 'f', flags = {{{list}}}, callback = function() {body} end");
            send_lines(session, "CONFIG SET maxmemory 0");
            session.send(args![
                "FUNCTION",
                "LOAD",
                "REPLACE",
                format!("#!lua name=l\nredis.register_function{{{fields}}}")
            ]);
            session.send(args!["CONFIG", "SET", "maxmemory", limit]);
            suffixes(flags).iter().for_each(|suffix| session.send(args![format!("FCALL{suffix}"), "f", 0]));
        }
        session.flush();
    }
}

#[test]
fn flags_decide_alike_what_may_run() {
    in_both_protocols(|session| run_under_every_flag(session, 0));
}

#[test]
fn flags_decide_alike_what_may_run_when_memory_is_full() {
    in_both_protocols(|session| {
        session.send(args!["SET", "ballast", vec![b'x'; 100_000]]);
        run_under_every_flag(session, 1);
    });
}

#[test]
fn scripts_are_kept_and_forgotten_alike() {
    in_both_protocols(|session| {
        let sha = session.ask(args!["SCRIPT", "LOAD", "return {KEYS, ARGV}"]).redis.text().to_owned();
        let lines = "EVALSHA # 1 k a; EVALSHA_RO # 0 a; EVALSHA ^ 0; EVALSHA # 2 k; EVALSHA # -1; EVALSHA # x; \
            EVALSHA short 0; SCRIPT EXISTS # ^ other; SCRIPT KILL; SCRIPT FLUSH never; SCRIPT NOTHING; SCRIPT LOAD (; \
            MULTI; EVALSHA # 0; SCRIPT FLUSH ASYNC; EVALSHA # 0; EXEC; SCRIPT EXISTS #; SCRIPT FLUSH SYNC; EVAL x";
        send_lines(session, &lines.replace('#', &sha).replace('^', &sha.to_uppercase()));
        for header in ["#!lua", "#!lua\n", "#!other\n", "#!lua name=x\n", "#!lua flags\n", "#!\n", " #!lua\n"] {
            session.send(args!["EVAL", format!("{header}return 1"), 0]);
        }
    });
}

#[test]
fn libraries_are_kept_and_refused_alike() {
    in_both_protocols(|session| {
        for code in [
            LIBRARY,
            LIBRARY,
            &LIBRARY.replace("shelf", "other"),
            "return 1",
            "#!lua\nreturn 1",
            "#!other name=x\nreturn 1",
            "#!lua name=x-y\nreturn 1",
            "#!lua name=x\nreturn 1",
            "#!lua name=x\nreturn (",
            "#!lua name=x\nredis.call('ping')",
            "#!lua name=x\nglobal = 1",
            "#!lua name=x\nredis.register_function('f')",
            "#!lua name=x\nredis.register_function('f g', function() end)",
            "#!lua name=x\nredis.register_function{function_name = 'f'}",
        ] {
            session.send(args!["FUNCTION", "LOAD", code]);
        }
        send_lines(
            session,
            "FCALL echo 1 k a; FCALL_RO ECHO 0; FCALL echo 2 k; FCALL echo -1; FCALL echo x; FCALL absent 0; \
             FUNCTION LIST; FUNCTION LIST WITHCODE LIBRARYNAME sh*; FUNCTION LIST LIBRARYNAME x; FUNCTION LIST x; \
             FUNCTION STATS; FUNCTION KILL; FUNCTION DELETE absent; FUNCTION FLUSH never; FUNCTION RESTORE x; \
             FUNCTION DELETE shelf; FCALL echo 0; FUNCTION FLUSH ASYNC; FUNCTION LIST",
        );
    });
}

#[test]
fn each_server_restores_the_libraries_of_the_other() {
    in_both_protocols(|session| {
        session.send(args!["FUNCTION", "LOAD", LIBRARY]);
        let dumps = session.ask_apart(args!["FUNCTION", "DUMP"]);
        send_lines(session, "FUNCTION FLUSH");
        for policy in ["APPEND", "APPEND", "REPLACE", "FLUSH", "OTHER"] {
            let [redis, plimsoll] =
                [&dumps.plimsoll, &dumps.redis].map(|dump| args!["FUNCTION", "RESTORE", dump.bytes(), policy]);
            session.send_each(Both { redis, plimsoll });
            send_lines(session, "FUNCTION LIST WITHCODE; FCALL echo 1 k a");
        }
    });
}
