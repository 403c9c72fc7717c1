//! Removing, finding and moving keys, whatever they hold.

use collections::Kind;
use resp::Args;
use store::{Db, Entry};

use super::arguments::is;
use super::bless::replay_blessing;
use super::databases::db_index;
use super::scan::reply_any_key;
use crate::command::{Command, KeySpec, Scope, flags};
use crate::context::Context;
use crate::error::{Error, Outcome};
use crate::events::Event;

/// How many dead keys `RANDOMKEY` removes, while everybody waits, before it looks for a live one in steps instead.
const MAX_RANDOM_TRIES: usize = 64;
const SUMMED_OVER_SHARDS: &[&str] = &["request_policy:multi_shard", "response_policy:agg_sum"];
const SAME_KEY: Error = Error::Said("ERR source and destination objects are the same");

pub(super) const COMMANDS: &[Command] = &[
    DEL,
    Command { name: "unlink", summary: "The same as DEL.", ..DEL }.flags(flags!(Flags: WRITE FAST STEADY)),
    Command::new("exists", -2, |cx, args| count_keys(cx, args, |cx, key| cx.keys.peek(key).is_some()))
        .flags(flags!(Flags: READONLY FAST STEADY))
        .categories(flags!(Categories: KEYSPACE))
        .keys(&[KeySpec::from(1, 1, flags!(KeyUse: RO))])
        .tips(SUMMED_OVER_SHARDS)
        .docs("key [key ...]", "Tells how many of these keys there are."),
    Command::new("touch", -2, touch_all)
        .flags(flags!(Flags: READONLY FAST STEADY))
        .categories(flags!(Categories: KEYSPACE))
        .keys(&[KeySpec::from(1, 1, flags!(KeyUse: RO))])
        .tips(SUMMED_OVER_SHARDS)
        .docs("key [key ...]", "Counts as a use of each key, which puts off its eviction."),
    Command::new("type", 2, type_of)
        .flags(flags!(Flags: READONLY FAST STEADY))
        .categories(flags!(Categories: KEYSPACE))
        .keys(&[KeySpec::at(1, flags!(KeyUse: RO))])
        .docs("key", "Tells what kind of value a key holds."),
    Command::new("rename", 3, rename)
        .flags(flags!(Flags: WRITE STEADY))
        .categories(flags!(Categories: KEYSPACE))
        .keys(&[KeySpec::at(1, flags!(KeyUse: RW ACCESS DELETE)), KeySpec::at(2, flags!(KeyUse: OW UPDATE))])
        .docs("key newkey", "Gives a key another name, in place of any key that has it."),
    Command::new("renamenx", 3, renamenx)
        .flags(flags!(Flags: WRITE FAST STEADY))
        .categories(flags!(Categories: KEYSPACE))
        .keys(&[KeySpec::at(1, flags!(KeyUse: RW ACCESS DELETE)), KeySpec::at(2, flags!(KeyUse: OW INSERT))])
        .docs("key newkey", "Gives a key another name, unless that is taken."),
    Command::new("copy", -3, copy)
        .flags(flags!(Flags: WRITE DENYOOM STEADY))
        .categories(flags!(Categories: KEYSPACE))
        .keys(&[KeySpec::at(1, flags!(KeyUse: RO ACCESS)), KeySpec::at(2, flags!(KeyUse: OW UPDATE))])
        .docs("source destination [DB index] [REPLACE]", "Gives a second key the same value and deadline."),
    Command::new("move", 3, move_to_db)
        .flags(flags!(Flags: WRITE FAST STEADY))
        .categories(flags!(Categories: KEYSPACE))
        .keys(&[KeySpec::at(1, flags!(KeyUse: RW ACCESS UPDATE))])
        .docs("key index", "Takes a key to another database, unless its name is taken there."),
    Command::new("randomkey", 1, randomkey)
        .flags(flags!(Flags: READONLY))
        .categories(flags!(Categories: KEYSPACE))
        .scope(Scope::Everything)
        .tips(&["request_policy:all_shards", "response_policy:special", "nondeterministic_output"])
        .docs("", "Names a key, picked by chance."),
];

const DEL: Command = Command::new("del", -2, |cx, args| count_keys(cx, args, |cx, key| cx.keys.slot(key).remove()))
    .flags(flags!(Flags: WRITE STEADY))
    .categories(flags!(Categories: KEYSPACE))
    .keys(&[KeySpec::from(1, 1, flags!(KeyUse: RM DELETE))])
    .tips(SUMMED_OVER_SHARDS)
    .docs("key [key ...]", "Removes keys, and tells how many there were.");

/// The name of a value's type.
pub(crate) fn type_name(entry: Entry<'_>) -> &'static str {
    entry.kind().map_or("string", Kind::name)
}

/// Acts on each key, and replies with how many times `act` found one.
#[inline]
fn count_keys(cx: &mut Context<'_>, args: Args<'_>, act: impl Fn(&mut Context<'_>, &[u8]) -> bool) -> Outcome {
    let found = args.skip(1).iter().filter(|key| act(cx, key)).count();
    cx.reply.count(found);
    Ok(())
}

fn touch_all(cx: &mut Context<'_>, args: Args<'_>) -> Outcome {
    if cx.keys.standing.is_replaying && replay_blessing(cx, args) { Ok(()) } else { count_keys(cx, args, touch) }
}

/// Unlike a read, this is a use even under `CLIENT NO-TOUCH`.
fn touch(cx: &mut Context<'_>, key: &[u8]) -> bool {
    let is_use = cx.keys.reads_touch || cx.session.no_touch();
    let mut slot = cx.keys.slot(key);
    slot.count_read();
    if is_use {
        slot.touch();
    }
    slot.exists()
}

fn type_of(cx: &mut Context<'_>, args: Args<'_>) -> Outcome {
    cx.reply.status(cx.keys.peek(&args[1]).map_or("none", type_name));
    Ok(())
}

/// Moves a key of the current database, if it exists, in place of whatever the target holds.
fn transfer(cx: &mut Context<'_>, source: &[u8], db: Db, target: &[u8]) -> Outcome<bool> {
    cx.keys.check_transfer(source, target, false)?;
    if target.len() > source.len() {
        cx.keys.admit_overdraft()?;
        cx.keys.slot_in(db, target).reserve(0)?;
    }
    let former = cx.keys.holding_of(db, target);
    let Some(parcel) = cx.keys.slot(source).take() else { return Ok(false) };
    cx.keys.slot_in(db, target).receive(&parcel);
    let is_renamed = db == cx.keys.db;
    cx.keys.announce_arrival(db, target, former, |keys| {
        keys.announce(if is_renamed { Event::RenameFrom } else { Event::MoveFrom }, source);
        keys.books.announce(if is_renamed { Event::RenameTo } else { Event::MoveTo }, db, target);
    });
    Ok(true)
}

fn require(cx: &mut Context<'_>, key: &[u8]) -> Outcome {
    if cx.keys.slot(key).exists() { Ok(()) } else { Err(Error::NoSuchKey) }
}

fn rename(cx: &mut Context<'_>, args: Args<'_>) -> Outcome {
    require(cx, &args[1])?;
    if args[1] != args[2] {
        transfer(cx, &args[1], cx.keys.db, &args[2])?;
    }
    cx.reply.ok();
    Ok(())
}

fn transfer_if_free(cx: &mut Context<'_>, source: &[u8], db: Db, target: &[u8]) -> Outcome {
    let moved = !cx.keys.slot_in(db, target).exists() && transfer(cx, source, db, target)?;
    cx.reply.count(moved.into());
    Ok(())
}

fn renamenx(cx: &mut Context<'_>, args: Args<'_>) -> Outcome {
    require(cx, &args[1])?;
    transfer_if_free(cx, &args[1], cx.keys.db, &args[2])
}

fn move_to_db(cx: &mut Context<'_>, args: Args<'_>) -> Outcome {
    let db = db_index(cx, &args[2])?;
    if db == cx.keys.db { Err(SAME_KEY) } else { transfer_if_free(cx, &args[1], db, &args[1]) }
}

fn copy(cx: &mut Context<'_>, args: Args<'_>) -> Outcome {
    let (mut db, mut replace, mut words) = (cx.keys.db, false, args.skip(3).iter());
    while let Some(word) = words.next() {
        if is(word, "REPLACE") {
            replace = true;
        } else if is(word, "DB") {
            db = db_index(cx, words.next().ok_or(Error::Syntax)?)?;
        } else {
            return Err(Error::Syntax);
        }
    }
    if db == cx.keys.db && args[1] == args[2] {
        return Err(SAME_KEY);
    }
    let mut source = cx.keys.slot(&args[1]);
    source.count_read();
    let (size, parcel) = (source.entry().map_or(0, Entry::memory), source.duplicate());
    let replaced = cx.keys.slot_in(db, &args[2]).entry().map(Entry::memory);
    if replace || replaced.is_none() {
        cx.keys.check_transfer(&args[1], &args[2], true)?;
        cx.keys.reserve_sharing(size.saturating_sub(replaced.unwrap_or(0)))?;
    }
    let former = cx.keys.holding_of(db, &args[2]);
    let mut target = cx.keys.slot_in(db, &args[2]);
    let parcel = parcel.filter(|_| replace || !target.exists());
    if let Some(parcel) = &parcel {
        // For the name, which can be large too.
        target.reserve(0)?;
        target.receive(parcel);
        cx.keys.announce_arrival(db, &args[2], former, |keys| keys.books.announce(Event::CopyTo, db, &args[2]));
    }
    cx.reply.count(parcel.is_some().into());
    Ok(())
}

fn randomkey(cx: &mut Context<'_>, _: Args<'_>) -> Outcome {
    let now = cx.keys.now;
    for _ in 0..MAX_RANDOM_TRIES {
        match cx.keys.random_key() {
            None => cx.reply.null(),
            Some(entry) if !entry.is_dead(now) => cx.reply.bulk(entry.key()),
            Some(dead) => {
                // Looking it up removes it, where the dead may be removed.
                let name = dead.key().to_vec();
                cx.keys.slot(&name);
                continue;
            }
        }
        return Ok(());
    }
    reply_any_key(cx);
    Ok(())
}

#[cfg(test)]
mod tests {
    use crate::testing::Rig;

    #[test]
    fn the_deadline_travels_with_the_value() {
        let mut rig = Rig::new("");
        assert_eq!(rig.call("SET a v EX 9\nSET b old\nRENAME a b\nCOPY b c DB 1\nMOVE b 1"), "+OK +OK +OK :1 :1");
        assert_eq!(rig.call("DBSIZE\nSELECT 1\nTTL b\nTTL c\nGET b"), ":0 +OK :9 :9 $1 v");
    }

    #[test]
    fn a_taken_name_stops_the_commands_that_do_not_replace() {
        let mut rig = Rig::new("");
        assert_eq!(rig.call("MSET a 1 b 2\nCOPY a a DB 1\nRENAMENX a b\nCOPY a b\nMOVE a 1"), "+OK :1 :0 :0 :0");
        assert_eq!(rig.call("RENAMENX a a\nRENAME no no\nMGET a b"), ":0 -ERR no such key *2 $1 1 $1 2");
    }

    #[test]
    fn copies_stop_where_a_snapshot_of_them_would_no_longer_load() {
        let kinds: [&dyn Fn(&mut Rig); 2] = [&|rig| _ = rig.call("SETRANGE a 2000000 x"), &|rig| {
            rig.fill("RPUSH a", 0..20_000, |number| format!("{number:0100}"));
        }];
        for (make, flags) in kinds.into_iter().flat_map(|make| [(make, ""), (make, "--maxmemory 3mb")]) {
            // The ceiling has room for four.
            let mut rig = Rig::with(flags, 11 << 20);
            make(&mut rig);
            assert_eq!(rig.call("COPY a b\nCOPY a c\nCOPY a d\nCOPY a d REPLACE\nCOPY a d"), ":1 :1 :1 :1 :0");
            for write in ["COPY a e", "SETRANGE other 2000000 x"] {
                let reply = rig.call(write);
                assert!(reply.starts_with("-OOM"), "{write} {flags}: {reply}");
            }
            assert_eq!(rig.call("DEL a\nCOPY b e\nRENAME e f\nDBSIZE"), ":1 :1 +OK :4");
            assert!(!rig.call("INFO memory").contains("mem_shared_values:0 "));
            assert_eq!(rig.call("DEL b c d"), ":3");
            rig.idle(200);
            assert!(rig.call("INFO memory").contains("mem_shared_values:0 "));
        }
    }

    #[test]
    fn a_copy_that_counts_as_data_evicts_for_its_room_and_then_needs_none_to_change() {
        let mut rig = Rig::with("--maxmemory-policy volatile-lru", 11 << 20);
        rig.call("SETRANGE a 3000000 x\nSETRANGE cached 3000000 x\nEXPIRE cached 100");
        assert_eq!(rig.call("COPY a b\nEXISTS cached\nCOPY a c\nEXISTS cached"), ":1 :1 :1 :0");
        assert_eq!(rig.call("SETBIT c 0 1\nGETBIT a 0\nGETBIT c 0"), ":0 :0 :1");
    }

    #[test]
    fn a_large_copy_takes_no_room_and_is_changed_apart_from_its_source() {
        let mut rig = Rig::new("--maxmemory 5mb");
        assert_eq!(rig.call("SETRANGE a 2000000 x\nCOPY a b\nCOPY a c\nCOPY a d"), ":2000001 :1 :1 :1");
        assert_eq!(rig.call("SETBIT b 0 1\nGETBIT a 0\nGETBIT b 0"), ":0 :0 :1");
    }

    #[test]
    fn randomkey_never_names_a_dead_key() {
        for (living, expected) in [("SET alive v", "$5 alive"), ("DEL alive", "$-1")] {
            let mut rig = Rig::new("");
            rig.call(&(0..3000).map(|n| format!("PSETEX {n} 1 v\n")).chain([living.into()]).collect::<String>());
            rig.advance(2);
            assert_eq!(rig.call("RANDOMKEY"), expected);
        }
    }
}
