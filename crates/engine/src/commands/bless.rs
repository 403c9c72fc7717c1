//! Marking single keys that must not be evicted.

use resp::Args;

use super::arguments::{integer, is};
use super::introspect::reply_help;
use super::scan::{cursor, reply_blessed_keys};
use crate::command::{Command, Handler, KeySpec, Scope, flags, tips};
use crate::context::Context;
use crate::error::{Error, Outcome};
use crate::journal::BLESSINGS;

/// The only mark there is.
const NO_EVICT: &str = "NO-EVICT";
const DEFAULT_COUNT: usize = 1024;

pub(super) const COMMANDS: &[Command] = &[Command::container(
    "bless",
    &[
        marking("bless|set", |cx, args| mark(cx, args, true))
            .flags(flags!(Flags: WRITE DENYOOM FAST))
            .docs("key NO-EVICT", "Keeps a key from being evicted. It still expires."),
        marking("bless|clear", |cx, args| mark(cx, args, false))
            .flags(flags!(Flags: WRITE FAST))
            .docs("key NO-EVICT", "Lets a blessed key be evicted again."),
        Command::new("bless|get", 3, get)
            .flags(flags!(Flags: FAST))
            .categories(flags!(Categories: KEYSPACE))
            .keys(&[KeySpec::at(2, flags!(KeyUse: RO))])
            .docs("key", "Lists a key's marks."),
        Command::new("bless|scan", -4, scan)
            .categories(flags!(Categories: KEYSPACE))
            .scope(Scope::Roaming)
            .tips(tips::VARYING)
            .docs("cursor NO-EVICT [COUNT count]", "Lists some blessed keys, and tells where to go on."),
        Command::new("bless|help", 2, |cx, _| reply_help(cx, "bless"))
            .flags(flags!(Flags: LOADING STALE))
            .categories(flags!(Categories: KEYSPACE))
            .docs("", "Lists the subcommands."),
    ],
)
.docs("", "Keeps single keys from eviction.")];

const fn marking(name: &'static str, handler: Handler) -> Command {
    Command::new(name, 4, handler)
        .categories(flags!(Categories: DANGEROUS))
        .keys(const { &[KeySpec::at(2, flags!(KeyUse: RW UPDATE))] })
}

fn check_mark(word: &[u8]) -> Outcome {
    if is(word, NO_EVICT) { Ok(()) } else { Err(Error::Syntax) }
}

fn mark(cx: &mut Context<'_>, args: Args<'_>, is_blessed: bool) -> Outcome {
    check_mark(&args[3])?;
    let mut slot = cx.keys.slot(&args[2]);
    if !slot.exists() {
        return Err(Error::NoSuchKey);
    }
    slot.touch_as_read();
    cx.reply.count(slot.bless(is_blessed).into());
    Ok(())
}

/// Carries out a replayed `TOUCH` that stands for a change of mark. False means that it stands for none.
pub(super) fn replay_blessing(cx: &mut Context<'_>, args: Args<'_>) -> bool {
    let Some(which) = BLESSINGS.iter().position(|word| args.len() == 3 && args[2] == **word) else { return false };
    cx.reply.count(cx.keys.slot(&args[1]).bless(which == 1).into());
    true
}

fn get(cx: &mut Context<'_>, args: Args<'_>) -> Outcome {
    let is_blessed = cx.keys.peek(&args[2]).ok_or(Error::NoSuchKey)?.lifetime().is_blessed();
    cx.reply.array(is_blessed.into());
    if is_blessed {
        cx.reply.bulk(NO_EVICT.as_bytes());
    }
    Ok(())
}

fn scan(cx: &mut Context<'_>, args: Args<'_>) -> Outcome {
    let cursor = cursor(&args[2])?;
    check_mark(&args[3])?;
    let count = match args.len() {
        4 => DEFAULT_COUNT,
        6 if is(&args[4], "COUNT") => match integer(&args[5])? {
            count @ 1.. => count as usize,
            _ => {
                return Err(Error::other(format_args!("value is out of range, value must between 1 and {}", i64::MAX)));
            }
        },
        _ => return Err(Error::Syntax),
    };
    reply_blessed_keys(cx, cursor, count);
    Ok(())
}

#[cfg(test)]
mod tests {
    use crate::testing::Rig;

    const BLESSED: &str = "*1 $8 NO-EVICT";

    fn fill(rig: &mut Rig, count: usize, lines: &str) -> String {
        rig.call(&(0..count).map(|n| lines.replace('#', &n.to_string()) + "\n").collect::<String>())
    }

    #[test]
    fn setting_and_clearing_tell_whether_the_mark_changed() {
        let mut rig = Rig::new("");
        assert_eq!(rig.call("SET k v\nBLESS GET k\nBLESS SET k no-evict\nBLESS SET k NO-EVICT"), "+OK *0 :1 :0");
        assert!(rig.call("INFO stats").contains(" blessed_keys:1 "));
        assert_eq!(rig.call("BLESS CLEAR k NO-EVICT\nBLESS CLEAR k NO-EVICT\nBLESS GET k"), ":1 :0 *0");
        for (call, error) in [
            ("SET missing NO-EVICT", "no such key"),
            ("CLEAR missing NO-EVICT", "no such key"),
            ("GET missing", "no such key"),
            ("SET missing other", "syntax error"),
            ("SET k", "wrong number"),
            ("SCAN x NO-EVICT", "invalid cursor"),
            ("SCAN 0 other", "syntax error"),
            ("SCAN 0 NO-EVICT COUNT", "syntax error"),
            ("SCAN 0 NO-EVICT COUNT 0", "out of range"),
        ] {
            assert!(rig.call(&format!("BLESS {call}")).contains(error), "{call}");
        }
        assert!(rig.call("BLESS HELP").contains("SCAN "));
    }

    #[test]
    fn the_mark_lasts_as_long_as_the_key_and_travels_with_it() {
        let long = format!("SET k {} KEEPTTL", "x".repeat(300));
        let kept = [
            "SET k w",
            "SET k longer EX 9",
            "EXPIRE k 9\nPERSIST k",
            &long,
            "EXPIRE k 9\nSETRANGE k 40000 x",
            "SADD s m\nSUNIONSTORE k s\nSADD k n",
            "RENAME k j\nRENAME j k",
            "COPY k j\nDEL k\nCOPY j k",
            "MOVE k 1\nSELECT 1",
        ];
        let lost = ["DEL k\nSET k v", "SET j v\nRENAME j k", "SET j v\nCOPY j k REPLACE", "FLUSHDB\nSET k v"];
        for (calls, marks) in kept.map(|it| (it, BLESSED)).into_iter().chain(lost.map(|it| (it, "*0"))) {
            let (mut rig, mut replica) = (Rig::journaled(""), Rig::new(""));
            assert!(!rig.call(&format!("SET k v\nBLESS SET k NO-EVICT\n{calls}")).contains('-'));
            replica.replay(rig.take_journal());
            replica.call(if calls.contains("SELECT") { "SELECT 1" } else { "SELECT 0" });
            assert_eq!([rig.call("BLESS GET k"), replica.call("BLESS GET k")], [marks; 2], "{calls}");
        }
    }

    #[test]
    fn a_payload_carries_no_mark_and_clears_none() {
        let mut rig = Rig::new("");
        rig.call("SET k v\nBLESS SET k NO-EVICT");
        let payload = rdb::dump_string(b"v");
        assert!(rig.send(0, b"DUMP k\n").ends_with(&[&payload[..], b"\r\n"].concat()));
        assert_eq!(rig.call_with(&[b"RESTORE", b"k", b"0", &payload, b"REPLACE"]), "+OK");
        assert_eq!(rig.call("BLESS GET k"), BLESSED);
    }

    #[test]
    fn a_blessed_lease_is_no_lease_and_still_expires() {
        let mut rig = Rig::new("");
        rig.call("SET k token NX PX 500\nBLESS SET k NO-EVICT");
        assert!(rig.call("INFO").contains(" mem_leases:0 leases:0 "));
        rig.idle(1000);
        assert_eq!(rig.call("DBSIZE"), ":0");
        assert!(rig.call("INFO").contains(" blessed_keys:0 "));
    }

    #[test]
    fn no_policy_and_no_limit_evicts_a_blessed_key() {
        let value = "x".repeat(200);
        let policies =
            "allkeys-lru allkeys-lfu allkeys-random allkeys-adaptive volatile-lru volatile-ttl volatile-random";
        for policy in policies.split(' ') {
            let mut rig = Rig::new(&format!("--maxmemory 2mb --maxmemory-policy {policy}"));
            fill(
                &mut rig,
                500,
                &format!("SET a# {value}\nBLESS SET a# NO-EVICT\nSET b# v EX 9\nBLESS SET b# NO-EVICT"),
            );
            fill(&mut rig, 500, "SET lock# token NX EX 9");
            assert!(!fill(&mut rig, 12_000, &format!("SET flood# {value} EX 99")).contains('-'), "{policy}");
            rig.call("CONFIG SET maxmemory 1");
            rig.idle(1000);
            assert_eq!(rig.call("DBSIZE\nCONFIG SET maxmemory 100kb"), ":1000 +OK", "{policy}");
            assert!(rig.call("INFO").contains(" blessed_keys:1000 "), "{policy}");
            let refusal = rig.call("SET more v");
            assert!(refusal.starts_with("-OOM") && refusal.contains("protected"), "{policy}: {refusal}");
            assert_eq!(rig.call("BLESS CLEAR b0 NO-EVICT"), ":1");
            rig.idle(1000);
            assert_eq!(rig.call("EXISTS b0"), ":0", "{policy}");
        }
    }

    #[test]
    fn a_quota_evicts_around_blessed_keys_until_only_they_are_left() {
        let (mut rig, value) = (Rig::new("--maxmemory-policy allkeys-lru --key-rule t:* quota 100kb"), "x".repeat(200));
        fill(&mut rig, 100, &format!("SET t:kept# {value}\nBLESS SET t:kept# NO-EVICT"));
        assert!(!fill(&mut rig, 2000, &format!("SET t:flood# {value}")).contains('-'));
        assert!(rig.call("INFO").contains(" blessed_keys:100 "));
        let replies = fill(&mut rig, 600, &format!("MULTI\nSET t:more# {value}\nBLESS SET t:more# NO-EVICT\nEXEC"));
        assert!(replies.contains("OOM the write would pass the quota"));
        assert_eq!(fill(&mut rig, 100, "EXISTS t:kept#").matches(":1").count(), 100);
    }

    #[test]
    fn nothing_is_evicted_for_a_write_that_blessed_keys_leave_no_room_for() {
        for policy in ["allkeys-lru", "volatile-lru"] {
            let mut rig = Rig::new(&format!("--maxmemory 4mb --maxmemory-policy {policy}"));
            rig.call("SETRANGE big 2000000 x\nEXPIRE big 99\nBLESS SET big NO-EVICT\nSET small v EX 99");
            assert!(rig.call("SETRANGE other 2500000 x").starts_with("-OOM"), "{policy}");
            assert_eq!(rig.call("DBSIZE"), ":2", "{policy}");
        }
    }

    #[test]
    fn a_scan_lists_each_blessed_key_of_its_database_once() {
        let (mut rig, mut cursor, mut pages) = (Rig::new(""), "0".to_owned(), Vec::new());
        fill(&mut rig, 300, "MSET k# v plain# v\nBLESS SET k# NO-EVICT");
        while pages.is_empty() || cursor != "0" {
            pages.push(rig.call(&format!("BLESS SCAN {cursor} NO-EVICT COUNT 20")));
            cursor = pages[pages.len() - 1].split(' ').nth(2).unwrap().into();
        }
        let all = pages.join(" ");
        let mut seen: Vec<usize> = all.split(' ').filter_map(|word| word.strip_prefix('k')?.parse().ok()).collect();
        seen.sort_unstable();
        assert!(pages.len() > 3 && !all.contains("plain") && seen.into_iter().eq(0..300));
        assert!(rig.call("BLESS SCAN 0 NO-EVICT").starts_with("*2 $1 0 *300 "));
        assert_eq!(rig.call("SELECT 1\nBLESS SCAN 0 NO-EVICT"), "+OK *2 $1 0 *0");
    }

    #[test]
    fn the_journal_s_spelling_means_nothing_from_a_client() {
        let mut rig = Rig::journaled("");
        rig.call("SET k v\nBLESS SET k NO-EVICT\nBLESS CLEAR k NO-EVICT");
        assert_eq!(rig.call("TOUCH k plimsoll-bless\nBLESS GET k"), ":1 *0");
        assert!(rig.take_journal_text().ends_with("SET k v; TOUCH k plimsoll-bless; TOUCH k plimsoll-unbless"));
    }

    #[test]
    fn a_later_redis_s_own_command_is_replayed() {
        let mut rig = Rig::new("");
        rig.call("SET k v");
        rig.replay(b"*4\r\n$5\r\nBLESS\r\n$3\r\nSET\r\n$1\r\nk\r\n$8\r\nNO-EVICT\r\n".into());
        assert_eq!(rig.call("BLESS GET k"), BLESSED);
    }
}
