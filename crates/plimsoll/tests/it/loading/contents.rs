//! Data of every type, and all that a client can see of it.

use std::collections::BTreeMap;

use crate::support::{Args, Client, Server, Value, args, words};

/// A time in the year 2500, in seconds.
pub const FAR: u64 = 16_725_225_600;

const LIBRARY: &str = "#!lua name=greetings\nredis.register_function('greet', function() return 'hello' end)";

#[track_caller]
fn run_all(client: &mut Client, lines: impl IntoIterator<Item = String>) {
    let replies = client.pipeline(lines.into_iter().map(|line| words(&line)));
    assert_eq!(replies.iter().find(|reply| matches!(reply, Value::Error(_))), None);
}

/// Adds a key of each type, with `size` items.
pub fn add_every_type(client: &mut Client, size: usize) {
    let each = |n: usize| {
        let (item, id) = (format!("item-{}", n * 7919), n + 1);
        [
            format!("RPUSH list:{size} {item} {n}"),
            format!("SADD set:{size} {item}"),
            format!("SADD integers:{size} {}", n * n * n),
            format!("ZADD sorted:{size} {n}.25 {item}"),
            format!("HSET hash:{size} {item} {n}"),
            format!("HSET timed:{size} {item} {n} lasting {n}"),
            format!("HEXPIREAT timed:{size} {} FIELDS 1 {item}", FAR + n as u64),
            format!("ARSET array:{size} {} {item} {n} {n}.5 tiny", n * 100),
            format!("XADD stream:{size} {id}-1 name {item} field{} {n}", n % 3),
        ]
    };
    run_all(client, (0..size).flat_map(each));
    let rest = [
        format!("SET string:{size} {}", "text".repeat(size)),
        format!("SET {size} -{size} EXAT {FAR}"),
        format!("SET {}:{size} {}", "long-key".repeat(9), i64::MAX),
        format!("PFADD sketch:{size} a b c"),
        format!("ZADD sorted:{size} inf highest -inf lowest"),
        format!("EXPIREAT list:{size} {FAR}"),
        format!("ARINSERT array:{size} inserted"),
        format!("XDEL stream:{size} 2-1"),
        format!("XGROUP CREATE stream:{size} readers 0"),
        format!("XGROUP CREATE stream:{size} idle $"),
        format!("XGROUP CREATECONSUMER stream:{size} idle nobody"),
        format!("XREADGROUP GROUP readers ann COUNT 2 STREAMS stream:{size} >"),
        format!("XREADGROUP GROUP readers bob COUNT {size} STREAMS stream:{size} >"),
        format!("XNACK stream:{size} readers FAIL IDS 1 3-1"),
        format!("XGROUP CREATE hollow:{size} readers $ MKSTREAM"),
    ];
    run_all(client, rest);
}

/// Small keys of every type in two databases, and a library.
pub fn add_small_things(server: &Server) {
    let mut client = server.client();
    add_every_type(&mut client, 5);
    client.call(&args!["FUNCTION", "LOAD", LIBRARY]).text();
    client.ok("SELECT 15");
    assert_eq!(client.call(&args!["SET", "", ""]), Value::ok());
    client.ok("SET string:5 other");
}

/// Keys that fill many blocks of a file, and values that each span several.
pub fn add_large_things(server: &Server) {
    let (mut client, mut random) = (server.client(), fastrand::Rng::with_seed(1));
    add_every_type(&mut client, 3000);
    run_all(&mut client, (0..20_000).map(|n| format!("SET key:{n} value:{n} EXAT {}", FAR + n)));
    let mut noise = |len| (0..len).map(|_| random.alphanumeric()).collect::<String>();
    run_all(&mut client, (0..2000).map(|n| format!("HSET wide {n} {}", noise(400))));
    let rest = [
        format!("SET noise {}", noise(700_000)),
        format!("SET plain {}", "a".repeat(3_000_000)),
        format!("SET {} long-key", noise(40_000)),
        format!("RPUSH long-items {} {} short", noise(300_000), "b".repeat(300_000)),
        "XADD tokens IDMP producer token * name value".into(),
    ];
    run_all(&mut client, rest);
}

/// What is read of each key, by database and name, and the libraries.
pub type Contents = BTreeMap<(u32, Value), Vec<Value>>;

pub fn contents(server: &Server) -> Contents {
    let mut client = server.client();
    let mut all = BTreeMap::from([((0, Value::Null), sorted(client.run("FUNCTION LIST WITHCODE")))]);
    for db in 0..16 {
        client.ok(&format!("SELECT {db}"));
        let keys = client.run("KEYS *").items().to_vec();
        let mut ask = |name: &str| client.pipeline(keys.iter().map(|key| args![name, key.bytes()]));
        let (kinds, deadlines, strings) = (ask("TYPE"), ask("PEXPIRETIME"), ask("GET"));
        for (((key, kind), deadline), string) in keys.into_iter().zip(kinds).zip(deadlines).zip(strings) {
            // A hash whose fields have all expired may be swept at any moment.
            if kind.text() == "none" {
                continue;
            }
            let mut seen = if kind.text() == "string" { vec![string] } else { read(&mut client, &key, kind.text()) };
            seen.extend([kind, deadline]);
            all.insert((db, key), seen);
        }
    }
    all
}

fn sorted(reply: Value) -> Vec<Value> {
    let mut items = reply.items().to_vec();
    items.sort();
    items
}

fn read(client: &mut Client, key: &Value, kind: &str) -> Vec<Value> {
    let spell = |line: &str| -> Args {
        line.split(' ').map(|word| if word == "%" { key.bytes().to_vec() } else { word.into() }).collect()
    };
    let mut run = |line: &str| client.call(&spell(line));
    match kind {
        "list" => vec![run("LRANGE % 0 -1")],
        "set" => sorted(run("SMEMBERS %")),
        "zset" => vec![run("ZRANGE % 0 -1 WITHSCORES")],
        "array" => vec![run("ARSCAN % 0 18446744073709551614"), run("ARNEXT %")],
        "hash" => {
            let fields = sorted(run("HKEYS %"));
            let names: Args = fields.iter().map(|field| field.bytes().to_vec()).collect();
            let questions = ["HMGET %", &format!("HPEXPIRETIME % FIELDS {}", names.len())];
            let mut seen = client.pipeline(questions.map(|line| [spell(line), names.clone()].concat()));
            seen.push(Value::Array(fields));
            seen
        }
        "stream" => {
            let info = run("XINFO STREAM % FULL COUNT 0");
            let is_about_storage = |pair: &[Value]| pair[0].text().starts_with("radix-tree");
            info.items().chunks(2).filter(|pair| !is_about_storage(pair)).flatten().cloned().collect()
        }
        _ => panic!("{key:?} has the type {kind}"),
    }
}

#[track_caller]
pub fn assert_same(server: &Server, expected: &Contents) {
    let found = contents(server);
    expected.iter().for_each(|(key, seen)| assert_eq!(found.get(key), Some(seen), "{key:?}"));
    assert_eq!(found.len(), expected.len());
}
