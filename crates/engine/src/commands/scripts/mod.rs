//! `EVAL` and `SCRIPT`.

pub(super) mod functions;
#[cfg(test)]
mod tests;

use std::sync::atomic::Ordering::Relaxed;

use resp::Args;
use script::Script;

use super::arguments::is;
use super::introspect::{help_for, reply_help};
use crate::command::{Categories, Command, Flags, Handler, KeySpec, Scope, Search, flags, tips};
use crate::context::Context;
use crate::error::{Error, Outcome};
use crate::scripting::{Kind, Origin, Program, Sha};

const NO_SCRIPT: Error = Error::Said("NOSCRIPT No matching script. Please use EVAL.");

const fn declare(name: &'static str, arity: i32, handler: Handler) -> Command {
    Command::new(name, arity, handler).flags(Flags::NOSCRIPT).categories(Categories::SCRIPTING).scope(Scope::Script)
}

/// A command that must get through while a script runs.
const fn bystander(name: &'static str, handler: Handler) -> Command {
    declare(name, 2, handler).flags(flags!(Flags: NOSCRIPT ALLOW_BUSY)).scope(Scope::Nothing)
}

const CALLING: Flags = flags!(Flags: NOSCRIPT STALE SKIP_MONITOR NO_MANDATORY_KEYS);

const fn writing(name: &'static str, handler: Handler) -> Command {
    const KEYS: &[KeySpec] = &[KeySpec::new(2, Search::Counted, flags!(KeyUse: RW ACCESS UPDATE))];
    declare(name, -3, handler).flags(CALLING.union(Flags::MAY_REPLICATE)).keys(KEYS).scope(Scope::Script)
}

const fn reading(name: &'static str, handler: Handler) -> Command {
    const KEYS: &[KeySpec] = &[KeySpec::new(2, Search::Counted, flags!(KeyUse: RO ACCESS))];
    declare(name, -3, handler).flags(CALLING.union(Flags::READONLY)).keys(KEYS).scope(Scope::Script)
}

const BY_SOURCE: &str = "script numkeys [key [key ...]] [arg [arg ...]]";
const BY_SHA: &str = "sha1 numkeys [key [key ...]] [arg [arg ...]]";

pub(super) const COMMANDS: &[Command] = &[
    writing("eval", eval).docs(BY_SOURCE, "Runs a Lua script as one command."),
    reading("eval_ro", eval).docs(BY_SOURCE, "Runs a Lua script that may not write."),
    writing("evalsha", evalsha).docs(BY_SHA, "Runs a cached script."),
    reading("evalsha_ro", evalsha).docs(BY_SHA, "Runs a cached script that may not write."),
    Command::container("script", SUBCOMMANDS).docs("", "Manages the cache of scripts."),
];

const SUBCOMMANDS: &[Command] = &[
    declare("script|load", 3, load)
        .flags(flags!(Flags: NOSCRIPT STALE))
        .tips(tips::ON_ALL_NODES)
        .docs("script", "Caches a script, and gives its SHA-1."),
    declare("script|exists", -3, exists)
        .tips(&["request_policy:all_shards", "response_policy:agg_logical_and"])
        .docs("sha1 [sha1 ...]", "Tells which scripts are cached."),
    declare("script|flush", -2, flush).tips(tips::ON_ALL_NODES).docs("[ASYNC|SYNC]", "Empties the cache."),
    bystander("script|kill", |cx, _| kill(cx, Kind::Script))
        .tips(ON_ANY_SHARD)
        .docs("", "Stops the running script, unless it has written."),
    declare("script|debug", 3, debug)
        .scope(Scope::Nothing)
        .docs("<YES|SYNC|NO>", "Accepts only NO, as there is no debugger."),
    help_for("script|help", |cx, _| reply_help(cx, "script")).categories(Categories::SCRIPTING),
];

const ON_ANY_SHARD: &[&str] = &["request_policy:all_shards", "response_policy:one_succeeded"];

/// The declaration of the command that is running. A transaction's is not the session's last.
fn called(cx: &Context<'_>, args: Args<'_>) -> &'static Command {
    cx.engine.table.named(&args[0]).expect("it was dispatched")
}

/// Whether a queued command is a script that may write. One that is not there yet may be by the time of its turn.
pub(super) fn writing_of(cx: &mut Context<'_>, command: &Command, args: Args<'_>) -> Option<Writing> {
    if command.scope != Scope::Script || !command.is(Flags::MAY_REPLICATE) {
        return None;
    }
    let flags = cx.with_interpreters(|interpreters, cx| match command.name {
        "eval" => script::shebang_flags(&args[1]).ok()?,
        "evalsha" => interpreters.cache(cx).find(&sha(&args[1])?)?.flags,
        _ => interpreters.libraries(cx).find(&args[1]).map(|function| function.flags),
    });
    flags.map_or(Some(Writing::Possible), |flags| {
        (!flags.contains(script::Flags::NO_WRITES)).then_some(Writing::Declared)
    })
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Writing {
    /// The script has no shebang.
    Possible,
    Declared,
}

fn key_count(args: Args<'_>, if_no_integer: Error) -> Outcome<usize> {
    match resp::parse_i64(&args[2]).ok_or(if_no_integer)? {
        ..0 => Err(Error::Said("ERR Number of keys can't be negative")),
        count if count as usize > args.len() - 3 => {
            Err(Error::Said("ERR Number of keys can't be greater than number of args"))
        }
        count => Ok(count as usize),
    }
}

fn sha(word: &[u8]) -> Option<Sha> {
    Sha::try_from(word).ok().map(|sha| sha.map(|digit| digit.to_ascii_lowercase()))
}

fn compile(cx: &mut Context<'_>, source: &[u8], origin: Origin) -> Outcome<Sha> {
    let sha = script::sha1_hex(source);
    let dropped = cx.with_interpreters(|interpreters, cx| interpreters.cache(cx).add(&sha, source, origin))?;
    if dropped > 0 {
        cx.engine.scripts.figures.evicted_scripts.fetch_add(dropped, Relaxed);
    }
    Ok(sha)
}

/// Runs the cached script with this SHA-1.
#[inline]
fn run(cx: &mut Context<'_>, args: Args<'_>, keys: usize, sha: &Sha) -> Outcome {
    cx.with_interpreters(|interpreters, cx| {
        let Script { handle, flags } = interpreters.cache(cx).find(sha).ok_or(NO_SCRIPT)?;
        let program = Program { command: called(cx, args), kind: Kind::Script, name: sha, handle, flags, keys };
        program.run(interpreters, cx, args)
    })
}

fn eval(cx: &mut Context<'_>, args: Args<'_>) -> Outcome {
    let keys = key_count(args, Error::NotInteger)?;
    let sha = compile(cx, &args[1], Origin::Evaluated)?;
    run(cx, args, keys, &sha)
}

fn evalsha(cx: &mut Context<'_>, args: Args<'_>) -> Outcome {
    let (sha, keys) = (sha(&args[1]).ok_or(NO_SCRIPT)?, key_count(args, Error::NotInteger)?);
    run(cx, args, keys, &sha)
}

fn load(cx: &mut Context<'_>, args: Args<'_>) -> Outcome {
    let sha = compile(cx, &args[2], Origin::Loaded)?;
    cx.reply.bulk(&sha);
    Ok(())
}

fn exists(cx: &mut Context<'_>, args: Args<'_>) -> Outcome {
    cx.reply.array(args.len() - 2);
    cx.with_interpreters(|interpreters, cx| {
        for word in args.skip(2).iter() {
            let is_cached = interpreters.cache.as_ref().zip(sha(word)).is_some_and(|(cache, sha)| cache.contains(&sha));
            cx.reply.count(is_cached.into());
        }
    });
    Ok(())
}

fn is_flush_mode(word: &[u8]) -> bool {
    is(word, "sync") || is(word, "async")
}

fn flush(cx: &mut Context<'_>, args: Args<'_>) -> Outcome {
    if args.len() > 3 || !args.get(2).is_none_or(is_flush_mode) {
        return Err(Error::Said("ERR SCRIPT FLUSH only support SYNC|ASYNC option"));
    }
    cx.with_interpreters(|interpreters, _| interpreters.cache = None);
    cx.reply.ok();
    Ok(())
}

fn kill(cx: &mut Context<'_>, kind: Kind) -> Outcome {
    cx.engine.scripts.watchdog.0.kill(kind)?;
    cx.reply.ok();
    Ok(())
}

fn debug(cx: &mut Context<'_>, args: Args<'_>) -> Outcome {
    match &args[2] {
        mode if is(mode, "no") => cx.reply.ok(),
        mode if is(mode, "yes") || is(mode, "sync") => return Err(Error::Said("ERR Plimsoll has no Lua debugger")),
        _ => return Err(Error::Said("ERR Use SCRIPT DEBUG YES/SYNC/NO")),
    }
    Ok(())
}
