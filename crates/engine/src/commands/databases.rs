//! Commands on whole databases.

use resp::Args;
use store::Db;

use super::arguments::{integer, is};
use super::saving::AwaitedSave;
use crate::command::{Command, Handler, Scope, flags};
use crate::context::{Context, Job, Step};
use crate::error::{Error, Outcome};
use crate::saving::Obstacle;

pub(super) const COMMANDS: &[Command] = &[
    Command::new("select", 2, select)
        .flags(flags!(Flags: LOADING STALE FAST))
        .categories(flags!(Categories: CONNECTION))
        .docs("index", "Chooses the database for this connection's commands."),
    Command::new("swapdb", 3, swapdb)
        .flags(flags!(Flags: WRITE FAST))
        .categories(flags!(Categories: KEYSPACE DANGEROUS))
        .scope(Scope::Everything)
        .docs("index1 index2", "Exchanges the keys of two databases."),
    Command::new("dbsize", 1, dbsize)
        .flags(flags!(Flags: READONLY FAST))
        .categories(flags!(Categories: KEYSPACE))
        .scope(Scope::Everything)
        .tips(&["request_policy:all_shards", "response_policy:agg_sum"])
        .docs("", "Counts the keys of this database."),
    flusher("flushdb", |cx, args| flush(cx, args, Some(cx.keys.db)))
        .docs("[ASYNC|SYNC]", "Empties this database. SYNC replies once the memory is free."),
    flusher("flushall", |cx, args| flush(cx, args, None)).docs(
        "[ASYNC|SYNC]",
        "Empties every database, and saves if there are save points. SYNC replies once the memory is free.",
    ),
];

const fn flusher(name: &'static str, handler: Handler) -> Command {
    Command::new(name, -1, handler)
        .flags(flags!(Flags: WRITE))
        .categories(flags!(Categories: KEYSPACE DANGEROUS))
        .scope(Scope::Everything)
        .tips(&["request_policy:all_shards", "response_policy:all_succeeded"])
}

fn int32(word: &[u8]) -> Outcome<i32> {
    i32::try_from(integer(word)?)
        .or(Err(Error::Said("ERR value is out of range, value must between -2147483648 and 2147483647")))
}

fn existing(cx: &Context<'_>, number: i32) -> Outcome<Db> {
    Db::try_from(number).ok().filter(|&db| u32::from(db) < cx.keys.settings.databases).ok_or(Error::NoSuchDb)
}

/// The database that a word names.
pub(super) fn db_index(cx: &Context<'_>, word: &[u8]) -> Outcome<Db> {
    existing(cx, int32(word)?)
}

fn select(cx: &mut Context<'_>, args: Args<'_>) -> Outcome {
    cx.session.db = db_index(cx, &args[1])?;
    cx.reply.ok();
    Ok(())
}

fn swapdb(cx: &mut Context<'_>, args: Args<'_>) -> Outcome {
    let first = int32(&args[1]).or(Err(Error::Said("ERR invalid first DB index")))?;
    let second = int32(&args[2]).or(Err(Error::Said("ERR invalid second DB index")))?;
    cx.keys.swap_databases(existing(cx, first)?, existing(cx, second)?);
    cx.reply.ok();
    Ok(())
}

fn dbsize(cx: &mut Context<'_>, _: Args<'_>) -> Outcome {
    cx.reply.count(cx.keys.census(cx.keys.db).keys);
    Ok(())
}

fn flush(cx: &mut Context<'_>, args: Args<'_>, db: Option<Db>) -> Outcome {
    let waits = match args.len() {
        1 => !cx.keys.settings.lazyfree_lazy_user_flush,
        2 if is(&args[1], "SYNC") => true,
        2 if is(&args[1], "ASYNC") => false,
        _ => return Err(Error::Syntax),
    };
    cx.keys.flush(db);
    let saves = db.is_none() && !cx.keys.settings.save.is_empty() && !cx.engine.loading.is_underway();
    if db.is_none() {
        cx.engine.saving.cancel_background_save();
    }
    // A transaction would keep everybody waiting with it, and a save does not begin in the middle of a replay.
    let awaits_save = saves && !cx.keys.in_transaction && !cx.keys.standing.is_replaying;
    if saves && !awaits_save {
        cx.engine.saving.schedule();
    }
    if (waits || awaits_save) && !cx.keys.in_transaction {
        cx.defer(AwaitFlush { save: awaits_save.then(AwaitedSave::default), frees: waits });
    } else {
        cx.reply.ok();
    }
    Ok(())
}

struct AwaitFlush {
    /// As in Redis, its failure is only logged.
    save: Option<AwaitedSave>,
    frees: bool,
}

impl Job for AwaitFlush {
    fn step(&mut self, cx: &mut Context<'_>) -> Step {
        match self.save.as_mut().map(|save| save.poll(cx)) {
            Some(Err(Obstacle::Passing)) => return Step::Blocked,
            Some(Err(_)) => cx.engine.saving.schedule(),
            _ => {}
        }
        self.save = None;
        // A snapshot has yet to write the flushed keys, at its own pace.
        let step = if self.frees && cx.engine.saving.report().1.is_none() { cx.keys.collect() } else { Step::Done };
        if step == Step::Done {
            cx.reply.ok();
        }
        step
    }
}

#[cfg(test)]
mod tests {
    use crate::testing::Rig;

    #[test]
    fn a_swap_shows_to_a_connection_that_stays_where_it_is() {
        let mut rig = Rig::new("--databases 2");
        assert_eq!(rig.call("SELECT 2\nSELECT 1\nSET k v"), "-ERR DB index is out of range +OK +OK");
        assert_eq!(rig.call_on(1, "DBSIZE\nSWAPDB 0 1\nGET k"), ":0 +OK $1 v");
        assert_eq!(rig.call("DBSIZE"), ":0");
    }

    #[test]
    fn flushdb_spares_other_databases() {
        let mut rig = Rig::new("");
        assert_eq!(rig.call("SET a v\nSELECT 1\nSET b v\nFLUSHDB\nDBSIZE"), "+OK +OK +OK +OK :0");
        assert_eq!(rig.call_on(1, "DBSIZE\nMULTI\nFLUSHALL\nDBSIZE\nEXEC"), ":1 +OK +QUEUED +QUEUED *2 +OK :0");
    }

    #[test]
    fn only_a_synchronous_flush_has_freed_the_memory_when_it_replies() {
        for (mode, is_freed) in [("SYNC", true), ("ASYNC", false)] {
            let mut rig = Rig::new("");
            assert_eq!(rig.call(&format!("SETRANGE k 5000000 x\nFLUSHALL {mode}")), ":5000001 +OK");
            let info = rig.call("INFO memory");
            let used = info.split(' ').find_map(|field| field.strip_prefix("used_memory:")).unwrap();
            assert_eq!(used.parse::<usize>().unwrap() < 5_000_000, is_freed, "{mode}");
        }
    }
}
