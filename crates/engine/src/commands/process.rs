//! The server as a process: its time, and `DEBUG`.

use std::sync::atomic::Ordering::Relaxed;
use std::thread;
use std::time::{Duration, SystemTime};

use resp::Args;

use super::arguments::{integer, is};
use super::digest;
use super::introspect::{help_for, misused, reply_help_on};
use super::object::encoding;
use crate::command::{Command, Flags, KeySpec, Search, flags, tips};
use crate::context::Context;
use crate::error::{Error, Outcome};
use crate::{PLIMSOLL_VERSION, REDIS_VERSION};

/// `DEBUG OBJECT` does not compress a longer string just to measure it, as everybody would wait for that.
const MAX_COMPRESSED: usize = 32 * 1024;
/// What Redis's format spends on the length of such a string.
const LONG_LENGTH_BYTES: usize = 5;
/// The type, version and checksum around the value in a `DUMP` payload.
const ENVELOPE_BYTES: usize = 11;

pub(super) const COMMANDS: &[Command] = &[
    Command::new("time", 1, time)
        .flags(flags!(Flags: LOADING STALE FAST))
        .tips(tips::VARYING)
        .docs("", "Gives the Unix time, as seconds and microseconds."),
    Command::new("lolwut", -1, lolwut)
        .flags(flags!(Flags: READONLY FAST))
        .docs("[VERSION version]", "Draws a load line, and gives the server's version."),
    Command::new("debug", -2, debug)
        .flags(Flags::OPERATOR)
        .keys(&[
            KeySpec::new(2, Search::Undisclosed("OBJECT"), flags!(KeyUse: RO)),
            KeySpec::new(1, Search::AllFor(&["DIGEST", "DIGEST-VALUE"]), flags!(KeyUse: RO)),
        ])
        .docs(
            "<OBJECT key|DIGEST|DIGEST-VALUE [key ...]|RELOAD [NOSAVE]|LOADAOF|SLEEP seconds|SET-ACTIVE-EXPIRE <0|1>|\
             ERROR text|PANIC|HELP>",
            "Shows how a key is stored, or sets the scene for a test if enable-debug-command allows.",
        ),
];

/// To clients `DEBUG` is one command, so these are not in the table.
const DEBUG_ACTIONS: &[Command] = &[
    Command::new("debug|object", 3, debug_object).docs("key", "Shows a key's encoding, saved size and recent use."),
    Command::new("debug|digest", 2, digest::of_everything)
        .flags(Flags::ADMIN)
        .docs("", "Gives a digest of all the data, while everybody waits. It needs enable-debug-command."),
    Command::new("debug|digest-value", -2, digest::of_values)
        .flags(Flags::ADMIN)
        .docs("[key ...]", "Gives a digest of each key's value. It needs enable-debug-command."),
    Command::new("debug|sleep", 3, debug_sleep)
        .flags(Flags::ADMIN)
        .docs("seconds", "Stalls this connection's worker. It needs enable-debug-command."),
    Command::new("debug|set-active-expire", 3, debug_set_active_expire)
        .flags(Flags::ADMIN)
        .docs("<0|1>", "Stops or resumes the background's removal of expired keys. It needs enable-debug-command."),
    Command::new("debug|error", 3, |_, args| Err(Error::quoting(&[&args[2]])))
        .flags(Flags::ADMIN)
        .docs("text", "Answers with that error, for testing clients. It needs enable-debug-command."),
    Command::new("debug|panic", 2, |_, _| panic!("DEBUG PANIC was called"))
        .flags(Flags::ADMIN)
        .docs("", "Ends the process as a bug would, saving nothing. It needs enable-debug-command."),
    Command::new("debug|reload", -2, super::reload::reload)
        .flags(Flags::ADMIN)
        .docs("[NOSAVE]", "Saves the data, removes it and loads it again. It needs enable-debug-command."),
    Command::new("debug|loadaof", 2, super::reload::loadaof)
        .flags(Flags::ADMIN)
        .docs("", "Removes the data and loads the append-only file. It needs enable-debug-command."),
    help_for("debug|help", |cx, _| reply_help_on(cx, "debug", DEBUG_ACTIONS)),
];

/// The time since the Unix epoch, more finely than the host's clock tells it.
pub(super) fn wall_clock() -> Duration {
    SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default()
}

fn time(cx: &mut Context<'_>, _: Args<'_>) -> Outcome {
    let now = wall_clock();
    cx.reply.array(2);
    for part in [now.as_secs(), now.subsec_micros().into()] {
        cx.reply.bulk(itoa::Buffer::new().format(part).as_bytes());
    }
    Ok(())
}

fn lolwut(cx: &mut Context<'_>, args: Args<'_>) -> Outcome {
    if args.len() > 2 && is(&args[1], "VERSION") {
        integer(&args[2])?;
    }
    let mark = "    .-.\n~~-(---)-~~\n    '-'\n";
    let caption = format!("Loaded to the line. Plimsoll {PLIMSOLL_VERSION}, answering as Redis ver. {REDIS_VERSION}");
    cx.reply.text(format!("{mark}{caption}\n").as_bytes());
    Ok(())
}

/// Actions that change nothing are always allowed, since runbooks use them.
fn debug(cx: &mut Context<'_>, args: Args<'_>) -> Outcome {
    let action = DEBUG_ACTIONS.iter().find(|action| is(&args[1], &action.name["debug|".len()..]));
    let is_enabled = cx.keys.settings.enable_debug_command.allows(cx.session.client.peer.is_local);
    if !is_enabled && action.is_none_or(|action| action.is(Flags::ADMIN)) {
        return Err(Error::Said(
            "ERR DEBUG command not allowed. If the enable-debug-command option is set to \"local\", you can run it \
             from a local connection, otherwise you need to set this option in the configuration file, and then \
             restart the server.",
        ));
    }
    let action = action.filter(|action| action.accepts(args.len())).ok_or_else(|| misused("debug", &args[1]))?;
    (action.handler)(cx, args)
}

fn debug_object(cx: &mut Context<'_>, args: Args<'_>) -> Outcome {
    let entry = cx.keys.find(&args[2]).ok_or(Error::NoSuchKey)?;
    let mut inflater = store::Inflater::default();
    // Measuring a collection would take as long as dumping it, so its length is left out.
    let length = entry.string(&mut inflater).map(|text| match text.bytes() {
        value if value.len() > MAX_COMPRESSED => LONG_LENGTH_BYTES + value.len(),
        value => rdb::dump_string(value).len() - ENVELOPE_BYTES,
    });
    let length = length.map(|length| format!(" serializedlength:{length}")).unwrap_or_default();
    let (encoding, stamp) = (encoding(entry, &cx.keys.settings), entry.stamp());
    let recent_use = match cx.keys.idle_seconds(stamp) {
        Some(seconds) => format!("lru_seconds_idle:{seconds}"),
        None => format!("lfu_freq:{}", cx.keys.recency.count(stamp)),
    };
    cx.reply.status(&format!("Value refcount:1 encoding:{encoding}{length} {recent_use}"));
    Ok(())
}

/// As in Redis, what is not a length of time counts as none.
fn debug_set_active_expire(cx: &mut Context<'_>, args: Args<'_>) -> Outcome {
    cx.engine.is_sweep_stopped.store(integer(&args[2])? == 0, Relaxed);
    cx.engine.announce_change();
    cx.reply.ok();
    Ok(())
}

fn debug_sleep(cx: &mut Context<'_>, args: Args<'_>) -> Outcome {
    let seconds = String::from_utf8_lossy(&args[2]).parse().unwrap_or(0.0);
    thread::sleep(Duration::try_from_secs_f64(seconds).unwrap_or_default());
    cx.reply.ok();
    Ok(())
}

#[cfg(test)]
mod tests {
    use resp::OwnedArgs;

    use crate::command::TABLE;
    use crate::testing::Rig;

    #[test]
    fn debug_object_is_always_allowed_and_does_not_touch_the_key() {
        let mut rig = Rig::new("");
        rig.call("SET k hello");
        rig.idle(5000);
        let line = "+Value refcount:1 encoding:embstr serializedlength:6 lru_seconds_idle:5";
        assert_eq!(rig.call("DEBUG OBJECT k"), line);
        assert_eq!(rig.call("MULTI\nDEBUG OBJECT k\nEXEC"), format!("+OK +QUEUED *1 {line}"));
        assert_eq!(rig.call("DEBUG OBJECT other"), "-ERR no such key");
    }

    #[test]
    fn debug_sleep_needs_permission_and_survives_any_number() {
        assert!(Rig::new("").call("DEBUG SLEEP 0").starts_with("-ERR DEBUG command not allowed"));
        let mut rig = Rig::new("--enable-debug-command local");
        assert_eq!(rig.call("DEBUG SLEEP -1\nDEBUG SLEEP nan\nDEBUG SLEEP 1e300\nDEBUG SLEEP x"), "+OK +OK +OK +OK");
    }

    #[test]
    fn debug_locks_a_key_only_for_object() {
        let keys = |words: &[&str]| TABLE.named(b"debug").unwrap().keys_in(OwnedArgs::from_iter(words).args()).count();
        assert_eq!([keys(&["DEBUG", "Object", "k"]), keys(&["DEBUG", "SLEEP", "1"]), keys(&["DEBUG"])], [1, 0, 0]);
    }

    #[test]
    fn lolwut_ends_with_the_version_that_clients_look_for() {
        assert!(Rig::new("").call("LOLWUT VERSION 5 1 2").trim_end().ends_with("Redis ver. 8.8.0"));
    }

    #[test]
    fn a_stopped_sweep_leaves_dead_keys_until_they_are_touched() {
        let mut rig = Rig::new("--enable-debug-command yes");
        rig.call("DEBUG SET-ACTIVE-EXPIRE 0\nSET a v PX 10\nSET b v PX 10");
        rig.idle(500);
        assert_eq!(rig.call("DBSIZE\nGET a\nDBSIZE\nDEBUG SET-ACTIVE-EXPIRE 1"), ":2 $-1 :1 +OK");
        rig.idle(500);
        assert_eq!(rig.call("DBSIZE\nDEBUG ERROR 'LOADING no'"), ":0 -LOADING no");
    }

    #[test]
    fn a_write_that_creates_a_string_to_edit_is_one_change() {
        assert!(Rig::new("").call("SETBIT k 0 1\nINFO persistence").contains("rdb_changes_since_last_save:1 "));
    }
}
