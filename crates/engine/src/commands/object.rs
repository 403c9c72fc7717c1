//! What is known about a key besides its value.

use collections::{Contents, Hash, Kind, List, Set, Sorted, Type, View};
use config::Settings;
use resp::{Args, parse_i64};
use store::{Entry, Recency, Stamp, Value};

use super::introspect::reply_help;
use crate::command::{Command, Handler, KeySpec, flags};
use crate::context::Context;
use crate::error::{Error, Outcome};

/// The bytes of key and value together that Redis 8 keeps in one allocation.
const MAX_EMBEDDED: usize = 41;
/// No more of a collection's items are measured to tell its encoding. Redis's own limits, as they come, are lower.
const MAX_MEASURED: usize = 4096;

pub(super) const COMMANDS: &[Command] = &[Command::container(
    "object",
    &[
        inquiry("object|encoding", object_encoding).docs("key", "Tells how Redis would hold the key's value."),
        inquiry("object|freq", freq).docs("key", "Tells the key's logarithmic count of uses, under an LFU policy."),
        inquiry("object|idletime", idletime).docs("key", "Tells for how many seconds the key has gone unused."),
        inquiry("object|refcount", |cx, args| reply_number(cx, args, |_, _| Ok(1)))
            .docs("key", "Gives 1 for any key that exists."),
        Command::new("object|help", 2, |cx, _| reply_help(cx, "object"))
            .flags(flags!(Flags: LOADING STALE))
            .categories(flags!(Categories: KEYSPACE))
            .docs("", "Lists the subcommands."),
    ],
)
.docs("", "Tells about a key without counting as a use of it.")];

const fn inquiry(name: &'static str, handler: Handler) -> Command {
    Command::new(name, 3, handler)
        .flags(flags!(Flags: READONLY))
        .categories(flags!(Categories: KEYSPACE))
        .keys(const { &[KeySpec::at(2, flags!(KeyUse: RO))] })
        .tips(&["nondeterministic_output"])
}

/// The name of the form that Redis would keep this value in.
pub(super) fn encoding(entry: Entry<'_>, settings: &Settings) -> &'static str {
    let text = match entry.value() {
        Value::String(text) => text,
        Value::Compressed(_) => return "raw",
        Value::Collection(contents) => return collection_encoding(contents, settings),
    };
    match text.bytes() {
        _ if entry.is_edited() => "raw",
        bytes if parse_i64(bytes).is_some() => "int",
        bytes if entry.key().len() + bytes.len() <= MAX_EMBEDDED => "embstr",
        _ => "raw",
    }
}

/// Redis seldom turns a collection back to its compact form. This tells what it would make of the present contents.
fn collection_encoding(contents: Contents<'_>, settings: &Settings) -> &'static str {
    fn view<T: Type>(contents: Contents<'_>) -> View<'_, T> {
        contents.view().expect("it is of this kind")
    }
    let setting = |name: &str| settings.get(&[name.as_bytes()]).first().and_then(|(_, value)| parse_i64(value));
    let is_within = |name: &str| setting(name).is_none_or(|most| contents.len() as i64 <= most);
    let fits = |kind: &str, lengths: &mut dyn Iterator<Item = usize>| {
        is_within(&format!("{kind}-max-listpack-entries"))
            && setting(&format!("{kind}-max-listpack-value"))
                .is_none_or(|most| lengths.take(MAX_MEASURED).all(|len| len as i64 <= most))
    };
    match contents.kind() {
        Kind::Hash => match view::<Hash>(contents) {
            hash if !fits("hash", &mut hash.iter().flatten().map(|cell| cell.len())) => "hashtable",
            hash if hash.may_have_deadlines() => "listpackex",
            _ => "listpack",
        },
        Kind::Set => match view::<Set>(contents) {
            set if set.has_only_integers() && is_within("set-max-intset-entries") => "intset",
            set if fits("set", &mut set.iter().map(|member| member.len())) => "listpack",
            _ => "hashtable",
        },
        Kind::Sorted if fits("zset", &mut view::<Sorted>(contents).iter().map(|(member, _)| member.len())) => {
            "listpack"
        }
        Kind::Sorted => "skiplist",
        Kind::List if is_one_node(view(contents), setting("list-max-listpack-size").unwrap_or(0)) => "listpack",
        Kind::List => "quicklist",
        Kind::Stream => "stream",
        Kind::Array => "sliced-array",
    }
}

/// A limit of -1 to -5 stands for 4 to 64 kB. Any other is a number of elements, which may take 8 kB.
fn is_one_node(list: View<'_, List>, limit: i64) -> bool {
    /// About what a listpack spends on itself, and on each element.
    const OVERHEAD: (usize, usize) = (7, 2);
    let bytes = if limit < 0 { 2048 << limit.unsigned_abs().min(5) } else { 8192 };
    let overhead = OVERHEAD.0 + OVERHEAD.1 * list.len();
    (limit < 0 || list.len() as i64 <= limit.max(1))
        && overhead <= bytes
        && overhead + list.iter().take(MAX_MEASURED).map(|element| element.len()).sum::<usize>() <= bytes
}

fn object_encoding(cx: &mut Context<'_>, args: Args<'_>) -> Outcome {
    cx.keys.examine(&args[2]);
    match cx.keys.find(&args[2]) {
        Some(entry) => cx.reply.bulk(encoding(entry, &cx.keys.settings).as_bytes()),
        None => cx.reply.null(),
    }
    Ok(())
}

fn reply_number(cx: &mut Context<'_>, args: Args<'_>, number: fn(&Context<'_>, Stamp) -> Outcome<i64>) -> Outcome {
    match cx.keys.examine(&args[2]).map(Entry::stamp) {
        Some(stamp) => cx.reply.integer(number(cx, stamp)?),
        None => cx.reply.null(),
    }
    Ok(())
}

fn freq(cx: &mut Context<'_>, args: Args<'_>) -> Outcome {
    reply_number(cx, args, |cx, stamp| match cx.keys.recency {
        Recency::Lfu { .. } => Ok(cx.keys.recency.count(stamp).into()),
        Recency::Lru { .. } | Recency::Adaptive { .. } => Err(untracked("not selected, access frequency")),
    })
}

fn idletime(cx: &mut Context<'_>, args: Args<'_>) -> Outcome {
    reply_number(cx, args, |cx, stamp| cx.keys.idle_seconds(stamp).ok_or_else(|| untracked("selected, idle time")))
}

fn untracked(what: &str) -> Error {
    Error::other(format_args!(
        "An LFU maxmemory policy is {what} not tracked. Please note that when switching between policies at runtime \
         LRU and LFU data will take some time to adjust."
    ))
}

#[cfg(test)]
mod tests {
    use crate::testing::Rig;

    #[test]
    fn an_edited_string_is_raw_until_it_is_replaced() {
        let mut rig = Rig::new("");
        assert_eq!(rig.call("APPEND k 1\nOBJECT ENCODING k"), ":1 $3 int");
        assert_eq!(rig.call("APPEND k 2\nOBJECT ENCODING k"), ":2 $3 raw");
        assert_eq!(rig.call("SET k 012\nOBJECT ENCODING k"), "+OK $6 embstr");
    }

    #[test]
    fn a_collection_is_told_by_its_contents_and_the_settings() {
        let (mut rig, long) = (Rig::new("--set-max-intset-entries 2 --set-max-listpack-entries 3"), "x".repeat(65));
        let steps = [
            ("SADD k 1 2", "intset"),
            ("SADD k 3", "listpack"),
            ("SADD k 4", "hashtable"),
            ("DEL k\nHSET k f v", "listpack"),
            ("HEXPIRE k 9 FIELDS 1 f", "listpackex"),
            (&format!("HSET k g {long}"), "hashtable"),
            ("CONFIG SET hash-max-listpack-value 65", "listpackex"),
            ("DEL k\nZADD k 1 m", "listpack"),
            (&format!("ZADD k 1 {long}"), "skiplist"),
            (&format!("DEL k\nRPUSH k {long}"), "listpack"),
            (&format!("RPUSH k {}", "x".repeat(8192)), "quicklist"),
        ];
        for (calls, encoding) in steps {
            rig.call(calls);
            assert_eq!(rig.call("OBJECT ENCODING k"), format!("${} {encoding}", encoding.len()), "{calls}");
        }
        assert_eq!(rig.call("DEBUG OBJECT k"), "+Value refcount:1 encoding:quicklist lru_seconds_idle:0");
    }

    #[test]
    fn asking_about_a_key_is_no_use_of_it() {
        let mut rig = Rig::new("");
        rig.call("SET k v");
        rig.advance(5000);
        assert_eq!(rig.call("EXISTS k\nTYPE k\nTTL k\nOBJECT IDLETIME k\nOBJECT IDLETIME k"), ":1 +string :-1 :5 :5");
        assert_eq!(rig.call("TOUCH k\nOBJECT IDLETIME k"), ":1 :0");
    }

    #[test]
    fn a_write_that_changes_nothing_counts_as_a_read() {
        let calls = ["TOUCH k", "SETNX k v", "MSETNX k v", "PERSIST k", "SETRANGE k 0 ''", "SETBIT k 0 0"];
        for (policy, idle) in [("allkeys-lru", ":0"), ("allkeys-lrm", ":5")] {
            let mut rig = Rig::new(&format!("--maxmemory-policy {policy}"));
            for call in calls {
                rig.call("SET k v");
                rig.advance(5000);
                rig.call(call);
                assert_eq!(rig.call("OBJECT IDLETIME k"), idle, "{call} under {policy}");
            }
        }
    }

    #[test]
    fn frequency_is_told_only_under_lfu() {
        let mut rig = Rig::new("--maxmemory-policy allkeys-lfu --lfu-log-factor 0");
        assert_eq!(rig.call("SET k v\nSTRLEN k\nOBJECT FREQ k"), "+OK :1 :6");
        assert!(rig.call("OBJECT IDLETIME k").starts_with("-ERR An LFU maxmemory policy is selected"));
        assert!(Rig::new("").call("SET k v\nOBJECT FREQ k").contains("policy is not selected"));
    }
}
