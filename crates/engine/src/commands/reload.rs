//! `DEBUG RELOAD` and `DEBUG LOADAOF`, with which tests see that the files hold the data.

use std::sync::{Arc, OnceLock};

use resp::Args;
use store::UnixMillis;

use super::arguments::is;
use super::derived::or_fail;
use super::saving::AwaitedSave;
use crate::appending::Phase;
use crate::client::Pause;
use crate::context::{Context, Job, Step};
use crate::engine::Engine;
use crate::error::{Error, Outcome};
use crate::loading::{LoadError, Manner};

type Load = fn(&'static Engine) -> Result<(), LoadError>;

pub(super) fn reload(cx: &mut Context<'_>, args: Args<'_>) -> Outcome {
    if args.skip(2).iter().any(|word| !is(word, "NOSAVE")) {
        return Err(Error::Said("ERR DEBUG RELOAD only supports the NOSAVE option."));
    }
    begin(cx, args.len() == 2, |engine| {
        let (settings, keeps_dead) = (engine.settings(), engine.replication.is_replica());
        engine.load_now(&settings.dir.join(&settings.dbfilename), Manner { keeps_dead, has_sequel: false }).map(drop)
    })
}

pub(super) fn loadaof(cx: &mut Context<'_>, _: Args<'_>) -> Outcome {
    if cx.engine.appending.status().phase == Phase::Starting {
        return Err(Error::Said("ERR The append-only file is still being begun"));
    }
    begin(cx, false, Engine::restore_appended)
}

fn begin(cx: &mut Context<'_>, saves: bool, load: Load) -> Outcome {
    if cx.keys.in_transaction {
        return Err(Error::Said("ERR Command not allowed inside a transaction"));
    }
    cx.engine.clients.pause(Pause::Writes, UnixMillis::NEVER);
    let (engine, paused_from) = (cx.engine, cx.engine.announce_change());
    cx.defer(Reload { engine, paused_from, save: saves.then(AwaitedSave::default), load, ended: None });
    Ok(())
}

/// Writers wait from before the save, or their writes would be lost.
struct Reload {
    engine: &'static Engine,
    paused_from: u64,
    save: Option<AwaitedSave>,
    load: Load,
    ended: Option<Arc<OnceLock<()>>>,
}

impl Drop for Reload {
    fn drop(&mut self) {
        self.engine.clients.unpause();
    }
}

impl Reload {
    fn advance(&mut self, cx: &mut Context<'_>) -> Outcome<Step> {
        let (engine, load) = (self.engine, self.load);
        if let Some(ended) = &self.ended {
            return Ok(ended.get().map_or(Step::Blocked, |()| Step::Done));
        }
        if !engine.has_settled(self.paused_from) {
            return Ok(Step::Blocked);
        }
        match self.save.as_mut().map(|save| save.poll(cx)) {
            Some(Err(_)) => return Ok(Step::Blocked),
            Some(Ok(false)) => return Err(Error::Said("ERR Error trying to save the DB. Check the logs")),
            _ if !engine.loading.claim() => return Err(Error::Loading),
            _ => {}
        }
        let ended = self.ended.insert(Arc::default()).clone();
        engine.spawn("reload", move || {
            // A failure shows in the log, and in what is then loaded.
            _ = engine.close();
            engine.clear_for_load();
            match load(engine) {
                Ok(()) => engine.end_load(),
                Err(failure) => return engine.fail_load(failure),
            }
            ended.get_or_init(|| ());
        });
        Ok(Step::Blocked)
    }
}

impl Job for Reload {
    fn step(&mut self, cx: &mut Context<'_>) -> Step {
        let outcome = self.advance(cx);
        if outcome == Ok(Step::Done) {
            cx.reply.ok();
        }
        or_fail(cx, outcome)
    }
}
