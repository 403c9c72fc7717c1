//! `CONFIG`.

use config::{Change, Drift, RewriteError};
use parking_lot::Mutex;
use resp::{Args, Reply};

use super::introspect::{help_for, reply_help};
use crate::command::{Command, Flags, TABLE, tips};
use crate::context::{Context, Job, Step};
use crate::errand::{Errand, Work};
use crate::error::{Error, Outcome};

pub(super) const COMMANDS: &[Command] =
    &[Command::container("config", SUBCOMMANDS).docs("", "Reads and changes the settings.")];

const SUBCOMMANDS: &[Command] = &[
    Command::new("config|get", -3, get)
        .flags(Flags::OPERATOR)
        .docs("pattern [pattern ...]", "Gives the settings whose names match."),
    Command::new("config|set", -4, set)
        .flags(Flags::OPERATOR.union(Flags::SECRET))
        .tips(tips::ON_ALL_NODES)
        .docs("name value [name value ...]", "Changes all of these settings, or none."),
    Command::new("config|rewrite", 2, rewrite)
        .flags(Flags::OPERATOR)
        .tips(tips::ON_ALL_NODES)
        .docs("", "Edits the configuration file to agree with the running settings."),
    Command::new("config|diff", 2, diff)
        .flags(Flags::OPERATOR)
        .docs("", "Lists the running settings and key rules that a restart would lose."),
    Command::new("config|resetstat", 2, resetstat)
        .flags(Flags::OPERATOR)
        .tips(tips::ON_ALL_NODES)
        .docs("", "Starts INFO's counters and the memory peak afresh."),
    help_for("config|help", |cx, _| reply_help(cx, "config")),
];

fn get(cx: &mut Context<'_>, args: Args<'_>) -> Outcome {
    let found = cx.engine.settings().get(&args.skip(2).iter().collect::<Vec<_>>());
    cx.reply.map(found.len());
    for (name, value) in found {
        cx.reply.bulk(name.as_bytes());
        cx.reply.bulk(&value);
    }
    Ok(())
}

fn set(cx: &mut Context<'_>, args: Args<'_>) -> Outcome {
    if !args.len().is_multiple_of(2) {
        return Err(Error::Syntax);
    }
    let pairs: Vec<_> = args.skip(2).iter().zip(args.skip(3).iter()).step_by(2).collect();
    cx.engine.change_settings(|old| {
        let new = old.with(&pairs, cx.session.client.peer.is_local).map_err(Error::other)?;
        cx.engine.host.apply(old, &new).map_err(|why| Error::other(format_args!("CONFIG SET failed - {why}")))?;
        if new.requirepass != old.requirepass {
            cx.set_default_password(new.requirepass.as_deref());
        }
        Ok(new)
    })?;
    cx.keys.refresh_settings();
    cx.reply.ok();
    Ok(())
}

fn resetstat(cx: &mut Context<'_>, _: Args<'_>) -> Outcome {
    cx.meter.publish(cx.keys);
    cx.keys.restart_shadows(false);
    cx.engine.stats.reset(cx.keys.now);
    cx.engine.accounts.reset_stats();
    cx.reply.ok();
    Ok(())
}

fn rewrite(cx: &mut Context<'_>, _: Args<'_>) -> Outcome {
    if cx.keys.settings.file.is_none() {
        return Err(Error::other(RewriteError::NoFile));
    }
    write_to_disk(cx, "config|rewrite", |engine| engine.acl.rewrite(&engine.settings()))
}

fn diff(cx: &mut Context<'_>, _: Args<'_>) -> Outcome {
    answer_after(cx, "config|diff", Errand::drift(), |reply, Drift { settings, rules }| {
        reply.map(2);
        for (list, label, changes) in [("settings", "name", settings), ("rules", "pattern", rules)] {
            reply.bulk(list.as_bytes());
            reply.array(changes.len());
            for Change { name, running, restart, .. } in changes {
                reply.map(3);
                for (field, value) in [(label, Some(name)), ("running", running), ("restart", restart)] {
                    reply.bulk(field.as_bytes());
                    match value {
                        Some(value) => reply.bulk(&value),
                        None => reply.null(),
                    }
                }
            }
        }
    })
}

/// Answers the command of this name once `write` has ended, and keeps the worker from waiting for the disk.
pub(super) fn write_to_disk(cx: &mut Context<'_>, command: &'static str, write: Work<()>) -> Outcome {
    /// What goes into a file is read under this lock, so that older cannot overwrite newer.
    static FILE: Mutex<()> = Mutex::new(());
    answer_after(cx, command, Errand::new(&FILE, write), |reply, ()| reply.ok())
}

fn answer_after<T: Send + 'static>(
    cx: &mut Context<'_>,
    command: &'static str,
    mut errand: Errand<T>,
    answer: fn(&mut Reply, T),
) -> Outcome {
    match errand.poll(cx) {
        Some(outcome) => answer(cx.reply, outcome?),
        None => cx.defer(Waiting { command, errand, answer }),
    }
    Ok(())
}

struct Waiting<T> {
    command: &'static str,
    errand: Errand<T>,
    answer: fn(&mut Reply, T),
}

impl<T: Send + 'static> Job for Waiting<T> {
    fn step(&mut self, cx: &mut Context<'_>) -> Step {
        match self.errand.poll(cx) {
            None => return Step::Blocked,
            Some(Ok(found)) => (self.answer)(cx.reply, found),
            Some(Err(error)) => cx.meter.fail(TABLE.find(self.command.as_bytes()), true, error, cx.reply),
        }
        Step::Done
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;
    use std::{fs, thread};

    use crate::error::Error;
    use crate::testing::Rig;

    fn rig_with_file(path: std::path::PathBuf) -> Rig {
        let rig = Rig::new("");
        let changed = rig.executor.engine.change_settings(|old| {
            let mut new = old.clone();
            new.file = Some(path);
            Ok::<_, Error>(new)
        });
        assert_eq!(changed, Ok(()));
        rig
    }

    fn await_reply(rig: &mut Rig, command: &str) -> String {
        let mut reply = rig.call(command);
        for _ in 0..10_000 {
            if !reply.is_empty() {
                break;
            }
            thread::sleep(Duration::from_millis(1));
            reply = rig.call("");
        }
        reply
    }

    #[test]
    fn one_bad_value_keeps_every_old_one() {
        let mut rig = Rig::new("");
        assert!(rig.call("CONFIG SET maxmemory 1mb timeout never").starts_with("-ERR CONFIG SET failed"));
        assert_eq!(rig.call("CONFIG GET maxmemory"), "*2 $9 maxmemory $1 0");
    }

    #[test]
    fn a_new_limit_holds_for_the_next_command_of_the_pipeline() {
        assert!(Rig::new("").call("CONFIG SET maxmemory 1\nSET k v").starts_with("+OK -OOM"));
    }

    #[test]
    fn resetstat_forgets_the_commands_just_before_it() {
        let info = Rig::new("").call("GET k\nCONFIG RESETSTAT\nINFO stats commandstats");
        assert!(info.contains("keyspace_misses:0") && !info.contains("cmdstat_get"), "{info}");
    }

    #[test]
    fn rewrite_replies_once_the_file_is_written_in_a_transaction_or_not() {
        let directory = tempfile::tempdir().unwrap();
        let path = directory.path().join("redis.conf");
        let mut rig = rig_with_file(path.clone());
        rig.call("CONFIG SET timeout 7");
        assert_eq!(await_reply(&mut rig, "CONFIG REWRITE"), "+OK");
        assert!(fs::read_to_string(&path).unwrap().contains("timeout 7"));
        assert!(rig.call("MULTI\nCONFIG SET timeout 8\nCONFIG REWRITE\nEXEC").ends_with("*2 +OK +OK"));
        assert!(fs::read_to_string(&path).unwrap().contains("timeout 8"));
    }

    #[test]
    fn diff_lists_what_a_rewrite_would_keep() {
        const NOTHING: &str = "*4 $8 settings *0 $5 rules *0";
        let file = tempfile::NamedTempFile::new().unwrap();
        fs::write(&file, "requirepass lifted\n").unwrap();
        let mut rig = Rig::launched(&[file.path().into(), "--threads 2".into()], 1 << 30);
        rig.call("AUTH lifted");
        assert_eq!(await_reply(&mut rig, "CONFIG DIFF"), NOTHING);
        assert_eq!(rig.call("CONFIG SET timeout 7\nKEYRULE SET a* protect"), "+OK +OK");
        assert_eq!(
            await_reply(&mut rig, "CONFIG DIFF"),
            "*4 $8 settings *1 *6 $4 name $7 timeout $7 running $1 7 $7 restart $1 0 \
             $5 rules *1 *6 $7 pattern $2 a* $7 running $7 protect $7 restart $-1"
        );
        rig.call("ACL SETUSER default nopass");
        assert_eq!(await_reply(&mut rig, "CONFIG REWRITE"), "+OK");
        assert!(rig.call("MULTI\nCONFIG DIFF\nEXEC").ends_with(NOTHING));
        fs::write(&file, "user ann nosuch\n").unwrap();
        assert!(await_reply(&mut rig, "CONFIG DIFF").starts_with("-ERR A restart would fail: "));
    }

    #[test]
    fn a_failed_rewrite_is_reported_and_counted() {
        let directory = tempfile::tempdir().unwrap();
        let mut rig = rig_with_file(directory.path().join("missing/redis.conf"));
        assert!(await_reply(&mut rig, "CONFIG REWRITE").starts_with("-ERR Rewriting config file"));
        assert!(rig.call("INFO commandstats").contains("failed_calls=1"));
    }
}
