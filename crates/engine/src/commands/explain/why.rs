//! `MEMORY WHY`.

use resp::Args;

use super::client;
use crate::command::TABLE;
use crate::commands::report::{Report, report};
use crate::context::Context;
use crate::diagnostics::{Actor, Caller, Fate, Moment, Viewer};
use crate::engine::Engine;
use crate::error::Outcome;

fn command_of(actor: Actor) -> Option<&'static str> {
    (actor.client != 0).then(|| TABLE.all[usize::from(actor.detail)].name)
}

fn client_of(actor: Actor, engine: &Engine, viewer: &Viewer) -> Option<Report> {
    let present = engine.clients.find(actor.client).map(|client| Caller::of(&client));
    let caller = present.or_else(|| engine.diagnostics.culprits.lock().departed(actor.client));
    (actor.client != 0).then(|| client(actor.client, caller.as_deref(), viewer))
}

pub(super) fn why(cx: &mut Context<'_>, args: Args<'_>) -> Outcome {
    let (engine, viewer, is_present) = (cx.engine, Viewer::of(cx), cx.keys.find(&args[2]).is_some());
    let (verdict, died) = cx.keys.investigate(&args[2]);
    let lingering = died.map(|at| (Fate::Expired, Moment { at, actor: Actor::default() }));
    let known = lingering.or(verdict.fate).filter(|_| !is_present);
    let actor_of = |fates: &[Fate]| known.filter(|(fate, _)| fates.contains(fate)).map(|(_, moment)| moment.actor);
    let (evictor, remover) = (actor_of(&[Fate::Evicted]), actor_of(&[Fate::Deleted, Fate::Flushed]));
    let grounds = evictor.map(|actor| engine.diagnostics.culprits.lock().grounds(actor.detail).clone());
    let command = remover.and_then(command_of);
    let fate = match known {
        None if is_present => "present",
        None => "unknown",
        Some((Fate::Evicted, _)) => "evicted",
        Some((Fate::Expired, _)) => "expired",
        Some((Fate::Flushed, _)) => "flushed",
        Some(_) if matches!(command, Some("rename" | "renamenx" | "move")) => "renamed",
        Some(_) => "deleted",
    };
    let reach = |fate: Fate| verdict.reach[fate as usize].max(engine.started);
    let last_flush = verdict.unrecorded.filter(|_| fate == "unknown").map(|Moment { at, actor }| {
        report! { "at" => at, "client" => client_of(actor, engine, &viewer), "command" => command_of(actor) }
    });
    let report = report! {
        "fate" => fate,
        "at" => known.map(|(_, moment)| moment.at),
        "policy" => grounds.as_ref().map(|(policy, _)| policy.name()),
        "rule" => grounds.as_ref().and_then(|(_, rule)| rule.as_deref()),
        "client" => remover.and_then(|actor| client_of(actor, engine, &viewer)),
        "command" => command,
        "reach" => report! {
            "evicted" => reach(Fate::Evicted),
            "expired" => reach(Fate::Expired),
            "deleted" => reach(Fate::Deleted),
            "flushed" => reach(Fate::Flushed),
        },
        "last-flush" => last_flush,
    };
    report.write(cx.reply);
    Ok(())
}
