//! One call or more of each command that the random families leave out or seldom draw. Those of scripts, users, pub/sub
//! and tracking are compared in depth by tests of their own.

use std::collections::BTreeSet;
use std::fs;

use tempfile::TempDir;

use super::session::{Both, Session};
use crate::support::{Server, Value, args, commands, words};

const LIBRARY: &str = "#!lua name=shelf
    redis.register_function{function_name = 'one', flags = {'no-writes'}, callback = function() return 1 end}";

/// Calls with equal replies. `#` is the SHA-1 of a script.
const EQUAL: &str = "EVAL return(1) 0; EVAL_RO return(1) 0; EVALSHA # 0; EVALSHA_RO # 0; SCRIPT EXISTS # x; \
    SCRIPT DEBUG NO; SCRIPT FLUSH; FCALL one 0; FCALL_RO one 0; FUNCTION LIST; FUNCTION STATS; FUNCTION DELETE shelf; \
    FUNCTION FLUSH; \
    ACL CAT; ACL SETUSER app on >secret ~a* +get; ACL SAVE; ACL DELUSER app; ACL USERS; ACL LOAD; ACL LIST; \
    ACL GETUSER app; ACL DRYRUN app GET b; ACL WHOAMI; ACL LOG; ACL LOG RESET; \
    CLIENT TRACKING ON OPTIN; CLIENT CACHING YES; CLIENT TRACKINGINFO; CLIENT TRACKING OFF; CLIENT REPLY ON; \
    CONFIG REWRITE; DEBUG SLEEP 0; PFSELFTEST; SLOWLOG RESET; SLOWLOG LEN; MEMORY PURGE; \
    CLIENT PAUSE 0; CLIENT UNBLOCK 0; WAIT 0 0; WAITAOF 0 0 0; COMMAND DOCS nosuch; \
    MIGRATE 127.0.0.1 0 nosuch 0 0; \
    CLIENT UNPAUSE; CLIENT GETREDIR; CONFIG RESETSTAT; LATENCY LATEST; LATENCY RESET; SLAVEOF NO ONE; FLUSHDB; \
    REPLCONF listening-port 1; SAVE; BGSAVE NOW; BGSAVE";

const HOT_KEYS: &str = "HOTKEYS GET; HOTKEYS STOP; HOTKEYS START; HOTKEYS START METRICS 0 CPU; \
    HOTKEYS START METRICS 2 CPU; HOTKEYS START METRICS 2 NET NET; HOTKEYS START METRICS 1 x; \
    HOTKEYS START METRICS 1 CPU COUNT 65; HOTKEYS START METRICS 1 CPU COUNT; HOTKEYS START METRICS 1 CPU DURATION 0; \
    HOTKEYS START METRICS 1 CPU SAMPLE 0; HOTKEYS START METRICS 1 CPU SLOTS 1 1; HOTKEYS START METRICS 1 CPU x y; \
    HOTKEYS START METRICS 2 NET CPU COUNT 3; HOTKEYS START x; HOTKEYS RESET; HOTKEYS STOP; HOTKEYS STOP";

const SUBSCRIPTIONS: &str = "SUBSCRIBE a; PSUBSCRIBE b*; SSUBSCRIBE c";
const ABOUT_SUBSCRIPTIONS: &str = "PUBSUB CHANNELS; PUBSUB NUMSUB a b; PUBSUB NUMPAT; PUBSUB SHARDCHANNELS; \
    PUBSUB SHARDNUMSUB c d; PUBLISH c x; SPUBLISH a x";
const UNSUBSCRIPTIONS: &str = "UNSUBSCRIBE a; PUNSUBSCRIBE b*; SUNSUBSCRIBE c";

/// Calls whose replies are each server's own, but of one type.
const OF_ONE_TYPE: &str = "ACL GENPASS; CLIENT INFO; COMMAND; COMMAND COUNT; LASTSAVE; LATENCY DOCTOR; LOLWUT; \
    MEMORY STATS; MODULE LIST; TIME; LATENCY GRAPH command; CLIENT LIST; COMMAND LIST; INFO; \
    BGREWRITEAOF";

const WITH_HELP: &str =
    "ACL CLIENT COMMAND CONFIG FUNCTION HOTKEYS LATENCY MEMORY MODULE OBJECT PUBSUB SCRIPT SLOWLOG XGROUP XINFO";

/// Gives the names of the commands that were compared.
pub fn take(protocol: u32) -> BTreeSet<String> {
    let files = TempDir::new().unwrap();
    let servers =
        Both { redis: start(Server::redis, &files, "redis"), plimsoll: start(Server::plimsoll, &files, "own") };
    let mut session = Session::over(servers, protocol, "the tour");
    let ask_all = |session: &mut Session, lines: &str| commands(lines).for_each(|call| drop(session.ask(call)));

    let sha = session.ask(words("SCRIPT LOAD return(1)")).redis;
    session.ask(args!["FUNCTION", "LOAD", LIBRARY]);
    let dump = session.ask_through(words("FUNCTION DUMP"), type_of).plimsoll;
    session.ask(args!["FUNCTION", "RESTORE", dump.bytes(), "REPLACE"]);
    ask_all(&mut session, &EQUAL.replace('#', sha.text()));
    session.ask(args!["RESTORE-ASKING", "restored", 0, rdb::dump_string(b"value")]);

    ask_all(&mut session, HOT_KEYS);
    session.ask_through(words("HOTKEYS GET"), |reply| Value::Array(names_in(&reply.items()[0])));
    ask_all(&mut session, "HOTKEYS RESET; HOTKEYS GET");

    session.on_other_connection(|other| ask_all(other, SUBSCRIPTIONS));
    ask_all(&mut session, ABOUT_SUBSCRIPTIONS);
    session.on_other_connection(|other| ask_all(other, UNSUBSCRIPTIONS));

    // The graph needs a spike.
    ask_all(&mut session, "CONFIG SET latency-monitor-threshold 1; DEBUG SLEEP 0.005");
    let helps = WITH_HELP.split(' ').map(|container| args![container, "HELP"]);
    commands(OF_ONE_TYPE).chain(helps).for_each(|call| drop(session.ask_through(call, type_of)));
    // Redis's is prose, and Plimsoll's a map.
    session.ask_through(words("MEMORY DOCTOR"), |report| Value::Bool(matches!(report, Value::Error(_))));
    // Which kind of string this is depends on the allocator that Redis was built with.
    session.ask_through(words("MEMORY MALLOC-STATS"), |report| Value::Bool(report.bytes().is_empty()));

    session.on_other_connection(|other| ask_all(other, "QUIT"));
    ask_all(&mut session, "MONITOR");
    session.compared
}

/// A server with files of its own to rewrite, which allows `DEBUG`.
fn start(server: fn(&[&str]) -> Server, files: &TempDir, name: &str) -> Server {
    let [config, users] = ["conf", "acl"].map(|extension| files.path().join(name).with_extension(extension));
    fs::write(&users, "").unwrap();
    fs::write(&config, format!("aclfile {users:?}\nenable-debug-command yes\n")).unwrap();
    server(&[config.to_str().unwrap()])
}

/// An error stays as it is, so that it is not taken for a success.
fn type_of(reply: &Value) -> Value {
    match reply {
        Value::Error(_) => reply.clone(),
        _ => Value::bulk(format!("{:?}", std::mem::discriminant(reply))),
    }
}

fn names_in(map: &Value) -> Vec<Value> {
    map.items().iter().step_by(2).cloned().collect()
}
