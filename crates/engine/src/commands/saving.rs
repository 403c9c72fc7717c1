//! Saving the data, and stopping the server.

use std::sync::Arc;

use resp::Args;

use super::arguments::is;
use crate::command::{Command, Flags, TABLE, flags, tips};
use crate::context::{Context, Job, Step};
use crate::error::{Error, Outcome};
use crate::saving::{Attempt, Manner, Obstacle, Purpose, Refused};

const SAVES: Flags = flags!(Flags: ADMIN NOSCRIPT NO_ASYNC_LOADING);
const IN_PROGRESS: Error = Error::Said("ERR Background save already in progress");
const REWRITING: Error = Error::Said(
    "ERR Another child process is active (AOF?): can't BGSAVE right now. Use BGSAVE SCHEDULE in order to schedule a \
     BGSAVE whenever possible.",
);

pub(super) const COMMANDS: &[Command] = &[
    Command::new("save", 1, save)
        .flags(SAVES.union(Flags::NO_MULTI))
        .docs("", "Saves the data to disk, and replies once it is there. Other connections do not wait."),
    Command::new("bgsave", -1, bgsave).flags(SAVES).docs("[SCHEDULE]", "Begins to save the data to disk as it is now."),
    Command::new("bgrewriteaof", 1, bgrewriteaof)
        .flags(SAVES)
        .docs("", "Begins to replace the append-only file with a snapshot and what follows it."),
    Command::new("lastsave", 1, lastsave)
        .flags(flags!(Flags: LOADING STALE FAST))
        .categories(flags!(Categories: ADMIN DANGEROUS))
        .tips(tips::VARYING)
        .docs("", "Gives the Unix time of the last successful save, or else of the start."),
    Command::new("shutdown", -1, shutdown)
        .flags(Flags::OPERATOR.union(flags!(Flags: NO_MULTI ALLOW_BUSY)))
        .docs("[NOSAVE|SAVE] [NOW] [FORCE] [ABORT]", "Stops the server, after saving if there are save points."),
];

/// A save that a connection waits for.
#[derive(Default)]
pub(super) struct AwaitedSave(Option<Arc<Attempt>>);

impl AwaitedSave {
    /// Begins it if it has not begun. Tells whether it succeeded, once it is over.
    pub fn poll(&mut self, cx: &mut Context<'_>) -> Result<bool, Obstacle> {
        let attempt = match &self.0 {
            Some(attempt) => attempt,
            None => self.0.insert(cx.engine.saving.begin(cx.keys, Purpose::Awaited)?),
        };
        attempt.succeeded.get().copied().ok_or(Obstacle::Passing)
    }
}

fn fail(cx: &mut Context<'_>, command: &[u8], error: Error) {
    cx.meter.fail(TABLE.find(command), true, error, cx.reply);
}

fn save(cx: &mut Context<'_>, _: Args<'_>) -> Outcome {
    cx.defer(AwaitedSave::default());
    Ok(())
}

impl Job for AwaitedSave {
    fn step(&mut self, cx: &mut Context<'_>) -> Step {
        match self.poll(cx) {
            Ok(true) => cx.reply.ok(),
            Ok(false) => fail(cx, b"save", Error::Said("ERR")),
            Err(Obstacle::BackgroundSave) => fail(cx, b"save", IN_PROGRESS),
            Err(Obstacle::Rewrite | Obstacle::Passing) => return Step::Blocked,
        }
        Step::Done
    }
}

fn bgsave(cx: &mut Context<'_>, args: Args<'_>) -> Outcome {
    if args.len() > 2 || args.len() == 2 && !is(&args[1], "SCHEDULE") {
        return Err(Error::Syntax);
    }
    if !cx.keys.in_transaction {
        cx.defer(BackgroundSave { may_schedule: args.len() == 2 });
    } else if cx.engine.saving.report().1.is_some_and(|attempt| !attempt.is_rewrite()) {
        return Err(IN_PROGRESS);
    } else {
        cx.engine.saving.schedule();
        cx.reply.status("Background saving scheduled");
    }
    Ok(())
}

/// It replies only after the snapshot's instant, so nothing that the connection does next is in the file.
struct BackgroundSave {
    may_schedule: bool,
}

impl Job for BackgroundSave {
    fn step(&mut self, cx: &mut Context<'_>) -> Step {
        match cx.engine.saving.begin(cx.keys, Purpose::Background) {
            Ok(_) => cx.reply.status("Background saving started"),
            Err(Obstacle::BackgroundSave) => fail(cx, b"bgsave", IN_PROGRESS),
            Err(Obstacle::Rewrite) if self.may_schedule => {
                cx.engine.saving.schedule();
                cx.reply.status("Background saving scheduled");
            }
            Err(Obstacle::Rewrite) => fail(cx, b"bgsave", REWRITING),
            Err(Obstacle::Passing) => return Step::Blocked,
        }
        Step::Done
    }
}

fn bgrewriteaof(cx: &mut Context<'_>, _: Args<'_>) -> Outcome {
    if cx.engine.appending.status().is_rewriting {
        return Err(Error::Said("ERR Background append only file rewriting already in progress"));
    }
    cx.defer(BackgroundRewrite);
    Ok(())
}

struct BackgroundRewrite;

impl Job for BackgroundRewrite {
    fn step(&mut self, cx: &mut Context<'_>) -> Step {
        match (!cx.keys.in_transaction).then(|| cx.engine.saving.begin(cx.keys, Purpose::Rewrite)) {
            Some(Ok(_) | Err(Obstacle::Rewrite)) => cx.reply.status("Background append only file rewriting started"),
            Some(Err(Obstacle::Passing)) => return Step::Blocked,
            Some(Err(Obstacle::BackgroundSave)) | None => {
                cx.engine.schedule_rewrite();
                cx.reply.status("Background append only file rewriting scheduled");
            }
        }
        Step::Done
    }
}

fn lastsave(cx: &mut Context<'_>, _: Args<'_>) -> Outcome {
    cx.reply.integer(cx.engine.saving.report().0.saved_at.seconds());
    Ok(())
}

fn shutdown(cx: &mut Context<'_>, args: Args<'_>) -> Outcome {
    const OPTIONS: [&str; 5] = ["nosave", "save", "now", "force", "abort"];
    let words = args.skip(1).iter();
    let has = |option: &str| words.clone().any(|word| is(word, option));
    let [nosave, save, now, force, abort] = OPTIONS.map(has);
    let all_are_known = words.clone().all(|word| OPTIONS.iter().any(|option| is(word, option)));
    if !all_are_known || save && nosave || abort && (nosave || save || now || force) {
        return Err(Error::Syntax);
    }
    if abort {
        let is_aborted = cx.engine.saving.abort_shutdown(cx.engine);
        return is_aborted.then(|| cx.reply.ok()).ok_or(Error::Said("ERR No shutdown in progress."));
    }
    if !nosave {
        cx.engine.scripts.watchdog.0.check_not_busy()?;
    }
    match cx.engine.saving.shut_down(cx.engine, Manner::from_flags(has)) {
        Some(refused) => cx.defer(AwaitEnd(refused)),
        None => cx.session.quitting = true,
    }
    Ok(())
}

/// It ends only if the process does not.
struct AwaitEnd(Refused);

impl Job for AwaitEnd {
    fn step(&mut self, cx: &mut Context<'_>) -> Step {
        if self.0.get().is_none() {
            return Step::Blocked;
        }
        fail(cx, b"shutdown", Error::Said("ERR Errors trying to SHUTDOWN. Check logs."));
        Step::Done
    }
}
