//! Commands that manage or describe the server, in the forms whose replies do not depend on which server it is.

use super::{Draw, Session};
use crate::support::{args, words};

/// No connection has this id or this address.
const NOBODY: &str = "999999";

/// Each `{}` stands for one of the words that follow.
const FORMS: &[(&str, &[&str])] = &[
    ("{}", &["READONLY", "READWRITE", "ASKING", "ROLE", "CLIENT GETREDIR", "CLIENT UNPAUSE", "INFO nosuch"]),
    ("{} extra", &["ROLE", "TIME", "CLIENT INFO", "COMMAND COUNT", "MEMORY STATS", "CONFIG RESETSTAT"]),
    ("{} nosuch", &["CLIENT", "COMMAND", "MEMORY", "LATENCY", "SLOWLOG", "CLIENT REPLY", "SHUTDOWN"]),
    ("CONFIG {}", &["REWRITE", "RESETSTAT", "SET timeout 0 hz"]),
    ("CLIENT LIST {}", &["TYPE", "TYPE pubsub", "TYPE Slave", "TYPE x", "TYPE master x", "ID", "ID 0 -1", "ID 0 x"]),
    ("CLIENT NO-EVICT {}", &["on", "OFF", "maybe"]),
    ("CLIENT NO-TOUCH {}", &["on", "OFF", "maybe"]),
    ("CLIENT PAUSE {} {}", &["0", "-1", "x", "9223372036854775807", "write", "ALL", "0 all"]),
    ("CLIENT UNBLOCK {} {}", &["", "0", "x", "timeout", "ERROR", "0 error"]),
    ("COMMAND LIST FILTERBY {}", &["", "MODULE x", "ACLCAT x", "PATTERN ECH?", "PATTERN *LOG|LEN", "COLOUR x"]),
    ("COMMAND {} nosuch get|x config|get|x", &["INFO", "DOCS", "GETKEYS"]),
    ("COMMAND GETKEYS {}", &["PING", "OBJECT", "OBJECT x", "OBJECT FREQ", "DEBUG OBJECT k", "MEMORY USAGE k"]),
    ("SLOWLOG {}", &["RESET", "GET 0", "GET -2", "GET x", "GET 0 0"]),
    ("LATENCY {}", &["LATEST", "HISTORY x", "GRAPH x", "RESET", "RESET x y", "HISTOGRAM nosuch"]),
    ("MEMORY USAGE absent {} {}", &["", "SAMPLES", "SAMPLES 0", "SAMPLES -1", "SAMPLES x", "x 1"]),
    ("CLUSTER {}", &["", "INFO", "HELP", "SLOTS", "KEYSLOT k", "KEYSLOT", "MYID x", "nosuch"]),
    ("{}", &["TRIMSLOTS RANGES 1 1 2", "RESTORE-ASKING absent 0 x", "FAILOVER", "FAILOVER ABORT", "LOLWUT VERSION x"]),
    ("{} no ONE", &["REPLICAOF", "SLAVEOF"]),
    ("{} nosuch", &["MODULE", "HOTKEYS", "SAVE", "LASTSAVE", "BGREWRITEAOF", "SYNC"]),
    ("WAIT {} {}", &["0", "-1", "x"]),
    ("WAITAOF {}", &["0 0 0", "1 0 0", "2 0 0", "x 0 0", "0 -1 0", "0 x 0", "1 0 -1", "0 0 x"]),
    ("SHUTDOWN {}", &["ABORT", "ABORT NOW", "SAVE NOSAVE"]),
];

const KILL_FILTERS: &[&str] = &[
    "TYPE normal",
    "TYPE replica",
    "TYPE x",
    "USER default",
    "USER x",
    "SKIPME no",
    "SKIPME x",
    "MAXAGE 1",
    "MAXAGE 0",
    "MAXAGE x",
    "LADDR x",
    "ID 0",
    "ID x",
    "ID",
    "COLOUR x",
];

pub fn step(session: &mut Session, draw: &mut Draw) {
    if draw.one_in(6) {
        let kill =
            if draw.one_in(4) { args!["CLIENT", "KILL", NOBODY] } else { args!["CLIENT", "KILL", "ADDR", NOBODY] };
        return session.send(draw.extend(kill, 0..=2, |draw| words(draw.pick(KILL_FILTERS))));
    }
    let (form, choices) = draw.pick(FORMS);
    let mut line = form.to_owned();
    while line.contains("{}") {
        line = line.replacen("{}", draw.pick(choices), 1);
    }
    session.send(words(&line));
}
