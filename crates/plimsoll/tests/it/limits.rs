//! The limits of `docs/limits.md` that are cheap to reach, each tried at its value and just past it.

use crate::support::{Args, Client, Server, Value, args, words};

/// The command for `limit` succeeds, and that for one more gets an error which says `why`.
#[track_caller]
fn assert_limit(client: &mut Client, limit: usize, why: &str, command: impl Fn(usize) -> Args) {
    let at = client.call(&command(limit));
    assert!(!matches!(at, Value::Error(_)), "{at:?}");
    let past = client.call(&command(limit + 1));
    assert!(past.error().contains(why), "{past:?}");
}

fn text(len: usize) -> String {
    "a".repeat(len)
}

/// The words of `line`, and then those of `item` with each number below `count` for its `N`.
fn listing(line: &str, item: &str, count: usize) -> Args {
    words(line).into_iter().chain((0..count).flat_map(|n| words(&item.replace('N', &n.to_string())))).collect()
}

#[test]
fn of_requests() {
    let server = Server::with("--proto-max-bulk-len 1mb");
    let mut client = server.client();
    assert_eq!(client.call(&args!["SET", "k", text(1 << 20)]), Value::ok());
    client.send_raw(format!("SET k {}\r\n", text(65_536 - 7)).as_bytes()).unwrap();
    assert_eq!(client.read(), Value::ok());
    for (request, why) in [
        ("*1\r\n$1048577\r\n", "invalid bulk length"),
        ("*2147483648\r\n", "invalid multibulk length"),
        (&text(65_537), "too big inline request"),
    ] {
        let mut client = server.client();
        client.send_raw(request.as_bytes()).unwrap();
        assert!(client.read().error().contains(why));
        assert_eq!(client.try_read().unwrap(), None);
    }
}

#[test]
fn of_values() {
    let server = Server::with("--proto-max-bulk-len 1mb");
    let client = &mut server.client();
    assert_limit(client, 1 << 20, "maximum allowed size", |len| args!["SETRANGE", "s", len - 1, "x"]);
    assert_limit(client, 8 << 20, "out of range", |bits| args!["SETBIT", "s", bits - 1, 1]);
    assert_limit(client, 5119, "not a valid float", |len| args!["INCRBYFLOAT", "n", "0".repeat(len)]);
    assert_limit(client, 127, "Invalid stream ID", |len| args!["XADD", "x", format!("{:0len$}", 1), "a", "b"]);
    assert_limit(client, 86_400, "between 1 and", |seconds| args!["XCFGSET", "x", "IDMP-DURATION", seconds]);
    assert_limit(client, 10_000, "between 1 and", |count| args!["XCFGSET", "x", "IDMP-MAXSIZE", count]);
    assert_limit(client, usize::MAX - 1, "invalid array index", |index| args!["ARSET", "far", index, "x"]);
    client.run("HSET h f v");
    assert_limit(client, (1 << 46) - 1, "invalid expire time", |at| args!["HPEXPIREAT", "h", at, "FIELDS", 1, "f"]);
    client.call(&args!["MSET", 511, text(511), 512, text(512)]);
    assert_limit(client, 511, "Insufficient memory", |len| args!["LCS", 511, len, "LEN"]);
}

#[test]
fn of_commands() {
    let server = Server::with("");
    let client = &mut server.client();
    assert_limit(client, 4096, "longer than 4096", |len| args!["CLIENT", "SETNAME", text(len)]);
    assert_limit(client, 4096, "4096", |bits| args!["ACL", "GENPASS", bits]);
    assert_limit(client, 1000, "between 1 and 1000", |count| args!["MEMORY", "TOP", "COUNT", count]);
    assert_limit(client, 15, "out of range", |db| args!["SELECT", db]);
    client.run("ARSET a 0 x");
    let regex = |pattern: String| args!["ARGREP", "a", 0, 9, "RE", pattern];
    assert_limit(client, 250, "250", |count| listing("ARGREP a 0 9", "EXACT x", count));
    assert_limit(client, 2048, "2048", |len| regex(text(len)));
    assert_limit(client, 255, "regular expression", |count| regex(format!("a{{{count}}}")));
    assert_limit(client, 100, "regular expression", |depth| regex("(".repeat(depth) + "a" + &")".repeat(depth)));
    assert!(client.run("ARGETRANGE a 0 1000000").error().contains("1000000"));
}

#[test]
fn of_users() {
    let server = Server::with("");
    let client = &mut server.client();
    for rule in ["~N", "&N", ">N", "+select|N", "(~N)"] {
        assert_eq!(client.call(&listing("ACL SETUSER u reset", rule, 10_000)), Value::ok());
        let past = client.call(&args!["ACL", "SETUSER", "u", rule]);
        assert!(past.error().ends_with("at most 10000 rules of this kind"), "{past:?}");
    }
}

#[test]
fn of_key_rules() {
    let server = Server::with(&(0..999).map(|n| format!("--key-rule {n} protect ")).collect::<String>());
    let client = &mut server.client();
    let rule = |option: &str, value: usize| args!["KEYRULE", "SET", 0, option, value];
    assert_limit(client, 3_153_600_000, "between 1 and", |seconds| rule("max-ttl", seconds));
    assert_limit(client, 1000, "between 0 and 1000", |percent| rule("ttl-jitter", percent));
    assert_limit(client, 512, "from 1 to 512 bytes", |len| args!["KEYRULE", "SET", text(len), "protect"]);
    assert!(client.run("KEYRULE SET another protect").error().contains("at most 1000 key rules"));
}

#[test]
fn of_scripts() {
    let server = Server::with("");
    let client = &mut server.client();
    let nest = "local t = 1 for i = 1, n do t = {t} end";
    for (limit, why, body) in [
        (1000, "too many nested", "cjson.decode(('['):rep(n) .. (']'):rep(n))"),
        (1000, "excessive nesting", &format!("{nest} cjson.encode(t)")),
        (16, "cut", &format!("{nest} assert(cmsgpack.pack(t):byte(-1) == 1, 'cut')")),
        (32, "too many captures", "('a'):find(('()'):rep(n))"),
        (32, "larger than limit", "struct.pack('i' .. n, 1)"),
        (7997, "too many results", "unpack({}, 1, n)"),
    ] {
        assert_limit(client, limit, why, |n| args!["EVAL", format!("local n = {n}; {body}"), 0]);
    }
    client.ok("SCRIPT FLUSH");
    client.pipeline((0..500).map(|n| args!["EVAL", format!("return {n}"), 0]));
    assert_eq!(client.info_number("evicted_scripts"), 0);
    client.call(&args!["EVAL", "return 500", 0]);
    assert_eq!(client.info_number("evicted_scripts"), 1);
}
