//! With 256 MB and no `maxmemory`, nothing that clients do gets the server killed.

mod cap;

use std::io::{ErrorKind, Write};
use std::iter::repeat_n;
use std::net::{Ipv4Addr, TcpStream};

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

pub use self::cap::after_shell_command;
use self::cap::{CAP, Capped};
use crate::connections::{Backend, on_each_backend};
use crate::support::{
    Args, Client, Keys, MB, Server, Value, args, encode, pattern, repeat_during, wait_for_fall, words,
};

on_each_backend![clients_that_hoard_cost_neither_the_server_nor_a_key];

const FLAGS: &str = "--maxmemory-policy allkeys-lru --repl-diskless-sync-delay 0";
/// The writers of a flood give up after so many passes in which the server has taken nothing from any of them.
const FUTILE_PASSES: usize = 20;

const GREEDY_SCRIPTS: [&str; 6] = [
    "local t = {} for i = 1, 1e9 do t[i] = string.rep('x', 10000) .. i end",
    "local t = {} for i = 1, 7000 do t[i] = 'read:0' end return #redis.call('MGET', unpack(t))",
    "local s, t = string.rep('x', 1e6), {} for i = 1, 1000 do t[i] = s end return #cmsgpack.pack(t)",
    "local s, t = string.rep('x', 1e6), {} for i = 1, 1000 do t[i] = s end return redis.call('DEL', unpack(t))",
    "local s, t = string.rep('x', 1e6), {} for i = 1, 1000 do t[i] = s end return t",
    "for i = 1, 1e9 do redis.call('SET', 'script:' .. i, string.rep('x', 10000)) end",
];

/// Fills the data to its ceiling, and leaves a value to read at `read:0`.
fn fill(capped: &Capped) -> Client {
    let files = getrlimit(Resource::Nofile);
    setrlimit(Resource::Nofile, Rlimit { current: files.maximum, ..files }).unwrap();
    let mut client = capped.server.client();
    assert_eq!(client.info_number("process_memory_bound"), CAP);
    let ceiling = client.info_number("maxmemory_effective");
    Keys::new("filler", (ceiling + MB) as usize / 20_000, 20_000).write(&mut client, "");
    Keys::new("read", 1, 20_000).write(&mut client, "");
    assert!(client.info_number("evicted_keys") > 0);
    client
}

/// Connections that have sent as much of `bytes` as the server would take, and read nothing.
fn flood(server: &Server, connections: usize, bytes: &[u8]) -> Vec<TcpStream> {
    let connect = |_| TcpStream::connect((Ipv4Addr::LOCALHOST, server.port())).expect("the server is alive");
    let (mut pacer, streams) = (server.client(), (0..connections).map(connect).collect::<Vec<_>>());
    streams.iter().for_each(|stream| stream.set_nonblocking(true).unwrap());
    let (mut unsent, mut futile) = (vec![bytes; connections], 0);
    while futile < FUTILE_PASSES {
        futile += 1;
        for (mut stream, unsent) in streams.iter().zip(&mut unsent).filter(|(_, unsent)| !unsent.is_empty()) {
            match stream.write(&unsent[..unsent.len().min(64 * 1024)]) {
                Ok(count) => (*unsent, futile) = (&unsent[count..], 0),
                Err(error) if error.kind() == ErrorKind::WouldBlock => {}
                Err(_) => *unsent = &[],
            }
        }
        pacer.try_call(&words("PING"));
    }
    streams
}

fn repeated(line: &str, times: usize) -> Vec<u8> {
    encode([words(line)]).repeat(times)
}

/// A command that lacks its last bytes.
fn unfinished(size: usize) -> Vec<u8> {
    let mut command = encode([args!["SET", "unfinished", pattern(0, size)]]);
    command.truncate(command.len() - 5);
    command
}

/// What each kind of client sends, and how many there are of it.
fn hoarders() -> [(&'static str, usize, Vec<u8>); 8] {
    let many_arguments = format!("*1500001\r\n$6\r\nEXISTS\r\n{}", "$0\r\n\r\n".repeat(1_500_000)).into_bytes();
    [
        ("slow readers", 100, repeated("GET read:0", 1000)),
        ("a crowd of slow readers", 1000, repeated("GET read:0", 20)),
        ("large arguments", 40, unfinished(8 << 20)),
        ("a crowd with arguments", 1000, unfinished(200_000)),
        ("a crowd with small arguments", 2500, unfinished(15_000)),
        ("many arguments", 2, many_arguments),
        ("a crowd that stalls in large arguments", 2000, unfinished(1 << 20)[..50_000].to_vec()),
        ("transactions", 20, [repeated("MULTI", 1), repeated(&format!("GET {}", "k".repeat(200)), 30_000)].concat()),
    ]
}

fn clients_that_hoard_cost_neither_the_server_nor_a_key(backend: Backend) {
    let capped = Capped::start(&format!("{FLAGS} {}", backend.0));
    let mut client = fill(&capped);
    let keys = client.run("DBSIZE");
    for (name, connections, bytes) in hoarders() {
        let streams = flood(&capped.server, connections, &bytes);
        capped.assert_within_cap(name);
        drop(streams);
        wait_for_fall("mem_sockets", MB, || client.info_number("mem_sockets"));
    }
    let _subscribers = flood(&capped.server, 200, &repeated("SUBSCRIBE news", 1));
    for _ in 0..20 {
        client.pipeline(repeat_n(args!["PUBLISH", "news", pattern(0, 1000)], 50));
    }
    capped.assert_within_cap("messages that nobody reads");
    assert_eq!(client.run("DBSIZE"), keys);
}

#[test]
fn everything_at_once_stays_within_the_cap() {
    let capped = Capped::start(FLAGS);
    let (mut client, server) = (fill(&capped), &capped.server);
    client.ok("CONFIG SET appendonly yes busy-reply-threshold 600000");
    let sync = [repeated("REPLCONF capa eof", 1), repeated("PSYNC ? -1", 1)].concat();
    let writes = |size: usize| Keys::new("flood", 8 * MB as usize / size, size).sets("").collect::<Vec<_>>();
    let transaction = [vec![words("MULTI")], writes(10_000), vec![words("EXEC")]].concat();
    let scripts = GREEDY_SCRIPTS.map(|script| args!["EVAL", script, 0]).to_vec();
    let saves = vec![words("BGSAVE"), words("BGREWRITEAOF")];
    // Any of these may be closed, and then comes back.
    let workers = [writes(2000), writes(1 << 20), transaction, scripts, saves].map(|commands| {
        move || {
            let mut client = Client::tcp(server.port()).ok()?;
            commands.iter().try_for_each(|command| client.try_call(command).map(drop));
            Some(())
        }
    });
    repeat_during(workers, || {
        for (name, connections, bytes) in hoarders().into_iter().step_by(2) {
            let _streams = [flood(server, 1, &sync), flood(server, connections.min(200), &bytes)];
            capped.assert_within_cap(name);
        }
    });
    capped.assert_within_cap("the last writes");
}

#[test]
fn a_snapshot_that_is_over_the_ceiling_but_within_85_percent_loads_whole() {
    let (roomy, keys) = (Server::with(""), Keys::new("key", (CAP / 100 * 84) as usize / 20_000, 20_000));
    keys.write(&mut roomy.client(), "");
    roomy.client().ok("SAVE");
    let capped = Capped::start(&format!("--dir {}", roomy.dir().display()));
    let mut client = capped.server.client();
    assert_eq!(keys.survivors(&mut client), keys.count());
    assert!(matches!(client.run("SET more v"), Value::Error(text) if text.starts_with("OOM")));
    capped.assert_within_cap("the load");
}

#[test]
fn what_filled_a_server_fits_its_replica_and_its_own_restart_under_the_same_cap() {
    let mut primary = Capped::start(&format!("{FLAGS} --appendonly yes --auto-aof-rewrite-percentage 0"));
    let replica = Capped::start(&format!("--replicaof 127.0.0.1 {}", primary.server.port()));
    replica.server.await_info("master_link_status", "up");
    let mut client = primary.server.client();
    let mut write_in_step = |command: Args| {
        let reply = client.call(&command);
        assert_eq!(client.run("WAIT 1 60000"), Value::Int(1), "{}", replica.server.log());
        reply
    };
    let script = "for i = 1, 50 do redis.call('SET', ARGV[1] .. ':' .. i, ARGV[2]) end";
    for round in 0..(CAP / MB) as usize {
        write_in_step(args!["EVAL", script, 0, round, pattern(round, 20_000)]);
    }
    assert_eq!(primary.server.client().info_number("sync_full"), 1);
    // The replica has no room to hold this several times over, so it may take the result from a snapshot.
    for seed in 0..2 {
        write_in_step(args!["SET", "large", pattern(seed, 18 * MB as usize)]);
    }
    // With nothing to evict, a script takes the data as far over the ceiling as it ever gets.
    write_in_step(words("CONFIG SET maxmemory-policy noeviction"));
    write_in_step(words("SWEEP 25?:* UNLINK"));
    let refusal = write_in_step(args!["EVAL", GREEDY_SCRIPTS[5], 0]);
    assert!(matches!(&refusal, Value::Error(text) if text.starts_with("OOM")), "{refusal:?}");
    assert!(client.data_bytes() > client.info_number("maxmemory_effective"));
    let keys = client.run("DBSIZE");
    assert_eq!(replica.server.client().run("DBSIZE"), keys);
    replica.assert_within_cap("the stream");
    primary.server.kill();
    let restarted = Capped::start(&format!("--appendonly yes --dir {}", primary.server.dir().display()));
    assert_eq!(restarted.server.client().run("DBSIZE"), keys);
    restarted.assert_within_cap("the replay");
}

#[test]
fn greedy_scripts_fail_alone() {
    let capped = Capped::start(FLAGS);
    let mut client = fill(&capped);
    for script in GREEDY_SCRIPTS {
        assert!(matches!(client.call(&args!["EVAL", script, 0]), Value::Error(_)), "{script}");
        capped.assert_within_cap(script);
    }
    assert_eq!(client.call(&args!["EVAL", "return #redis.call('GET', 'read:0')", 0]), Value::Int(20_000));
}

#[test]
fn newcomers_are_refused_when_memory_allows_no_more_connections() {
    let capped = Capped::start(FLAGS);
    let (mut first, mut others) = (fill(&capped), Vec::new());
    let refusal = loop {
        let mut newcomer = capped.server.client();
        match newcomer.run("PING") {
            Value::Error(text) => break text,
            _ => others.push(newcomer),
        }
    };
    assert_eq!(refusal, "ERR max number of clients reached");
    assert!(others.len() > 3000, "only {} were let in", others.len());
    assert_eq!(capped.server.logged("Refusing connections"), 1);
    assert_eq!(first.info_number("evicted_clients"), 0);
    first.ok("CONFIG SET maxmemory 150mb");
    capped.assert_within_cap("thousands of connections");
}

#[test]
fn a_limit_on_resident_memory_is_a_bound_too() {
    let capped = Capped::by_ulimit("");
    let mut client = capped.server.client();
    assert_eq!(
        [client.info_number("process_memory_bound"), client.info_number("maxmemory_effective")],
        [CAP, 176 * MB]
    );
}
