//! Scripts and functions, where other connections and workers matter.

use std::thread;

use crate::support::{Client, MB, Server, Value, args, wait_for_fall, wait_until};

fn is_error(reply: &Value, start: &str) -> bool {
    matches!(reply, Value::Error(text) if text.starts_with(start))
}

fn eval(client: &mut Client, source: &str) -> Value {
    client.call(&args!["EVAL", source, 0])
}

#[test]
fn a_runaway_script_gets_busy_and_is_killed_from_any_worker() {
    let runaways =
        ["while true do end", "while true do pcall(function() while true do redis.call('get', 'k') end end) end"];
    for threads in [1, 8] {
        let server = Server::with(&format!("--threads {threads} --busy-reply-threshold 20"));
        // One more than there are workers, so that some share the script's.
        for (mut killer, source) in
            (0..9).map(|_| server.client()).collect::<Vec<_>>().into_iter().zip(runaways.iter().cycle())
        {
            let mut runner = server.client();
            runner.send([args!["EVAL", source, 0]]).unwrap();
            wait_until("the server is busy", || is_error(&killer.run("GET k"), "BUSY"));
            assert!(is_error(&server.client().run("PING"), "BUSY"));
            killer.ok("SCRIPT KILL");
            assert!(is_error(&runner.read(), "ERR Script killed by user"));
            assert_eq!(killer.run("GET k"), Value::NilBulk);
        }
    }
}

#[test]
fn only_shutdown_nosave_ends_a_runaway_that_has_written() {
    let mut server = Server::with("--threads 1 --busy-reply-threshold 20");
    let (mut runner, mut operator) = (server.client(), server.client());
    runner.send([args!["EVAL", "redis.call('set', 'k', 'v') while true do end", 0]]).unwrap();
    drop(runner);
    wait_until("the server is busy", || is_error(&operator.run("PING"), "BUSY"));
    assert!(is_error(&operator.run("SCRIPT KILL"), "UNKILLABLE"));
    assert!(is_error(&operator.run("SHUTDOWN"), "BUSY"));
    operator.send([args!["SHUTDOWN", "NOSAVE"]]).unwrap();
    assert!(server.wait_for_exit().success());
}

#[test]
fn a_running_function_is_described_and_killed() {
    let server = Server::with("--busy-reply-threshold 20");
    let (mut runner, mut operator) = (server.client(), server.client());
    runner.call(&args![
        "FUNCTION",
        "LOAD",
        "#!lua name=l\nredis.register_function('spin', function() while true do end end)"
    ]);
    runner.send([args!["FCALL", "spin", 0, "x"]]).unwrap();
    wait_until("the server is busy", || is_error(&operator.run("PING"), "BUSY"));
    let stats = operator.run("FUNCTION STATS");
    assert_eq!(stats.items()[1].items()[3].items(), ["FCALL", "spin", "0", "x"].map(Value::bulk));
    assert!(is_error(&operator.run("SCRIPT KILL"), "BUSY"));
    operator.ok("FUNCTION KILL");
    assert!(is_error(&runner.read(), "ERR Script killed by user"));
}

#[test]
fn scripts_are_atomic_on_keys_that_they_never_declare() {
    // Some take long enough to be suspended between their two writes.
    const TRANSFER: &str =
        "redis.call('decr', 'n' .. ARGV[1]) for i = 1, ARGV[3] do end redis.call('incr', 'n' .. ARGV[2])";
    for threads in [1, 4] {
        let server = Server::with(&format!("--threads {threads}"));
        let read_all: Vec<_> = args!["MGET"].into_iter().chain((0..20).map(|key| format!("n{key}").into())).collect();
        thread::scope(|scope| {
            let writers: Vec<_> = (0..4)
                .map(|seed| {
                    let (mut client, mut random) = (server.client(), fastrand::Rng::with_seed(seed));
                    scope.spawn(move || {
                        for round in 0..500 {
                            let work = if round % 50 == 0 { 2_000_000 } else { 0 };
                            let script = args!["EVAL", TRANSFER, 0, random.usize(..20), random.usize(..20), work];
                            let commands =
                                if seed == 0 { vec![args!["MULTI"], script, args!["EXEC"]] } else { vec![script] };
                            assert!(!client.pipeline(commands).iter().any(|reply| is_error(reply, "")));
                        }
                    })
                })
                .collect();
            let mut reader = server.client();
            while !writers.iter().all(|writer| writer.is_finished()) {
                let counters = reader.call(&read_all);
                let present = counters.items().iter().filter(|&counter| *counter != Value::NilBulk);
                assert_eq!(present.map(|counter| counter.text().parse::<i64>().unwrap()).sum::<i64>(), 0);
            }
        });
    }
}

#[test]
fn a_script_that_hoards_memory_fails_alone() {
    let server = Server::with("--maxmemory 2mb --maxmemory-policy allkeys-lru");
    let mut client = server.client();
    client.ok("SET k v");
    let reply = eval(&mut client, "local t, s = {}, ('x'):rep(2 ^ 24) for i = 1, 1e9 do t[i] = s .. i end");
    assert!(reply.error().contains("memory"), "{reply:?}");
    assert_eq!(eval(&mut client, "return redis.call('get', 'k')"), Value::bulk("v"));
    assert!(client.info_number("used_memory") < 64 * MB);
    wait_for_fall("resident memory", 256 * MB, || server.rss());
}

#[test]
fn a_script_cannot_forge_a_line_of_the_log() {
    let server = Server::with("");
    eval(&mut server.client(), "redis.log(redis.LOG_WARNING, 'first\\nsecond')");
    assert_eq!(server.logged("first\\nsecond"), 1);
}
