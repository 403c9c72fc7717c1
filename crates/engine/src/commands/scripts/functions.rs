//! `FUNCTION` and `FCALL`.

use std::sync::atomic::Ordering::Relaxed;

use resp::{Args, Reply};
use script::Function;

use super::{ON_ANY_SHARD, bystander, called, declare, is_flush_mode, key_count, kill, reading, writing};
use crate::command::{Categories, Command, Flags, Handler, flags, tips};
use crate::commands::arguments::{is, keyword};
use crate::commands::introspect::{help_for, misused, reply_help};
use crate::context::Context;
use crate::error::{Error, Outcome, quoting_last};
use crate::scripting::{Kind, Policy, Program, lua_error};
use crate::stats::Counter;

const SYNTAX: &str = "function numkeys [key [key ...]] [arg [arg ...]]";

pub(in crate::commands) const COMMANDS: &[Command] = &[
    writing("fcall", fcall).docs(SYNTAX, "Calls a function of a loaded library."),
    reading("fcall_ro", fcall).docs(SYNTAX, "Calls a function that has the flag no-writes."),
    Command::container("function", SUBCOMMANDS).docs("", "Manages libraries of Lua functions."),
];

const fn changing(name: &'static str, arity: i32, handler: Handler, flags: Flags) -> Command {
    declare(name, arity, handler).flags(flags.union(flags!(Flags: WRITE NOSCRIPT))).tips(tips::ON_ALL_SHARDS)
}

const SUBCOMMANDS: &[Command] = &[
    changing("function|load", -3, load, Flags::DENYOOM).docs("[REPLACE] code", "Adds a library, and gives its name."),
    changing("function|delete", 3, delete, Flags::empty()).docs("library", "Removes a library."),
    changing("function|flush", -2, flush, Flags::empty()).docs("[ASYNC|SYNC]", "Removes all libraries."),
    changing("function|restore", -3, restore, Flags::DENYOOM)
        .docs("payload [FLUSH|APPEND|REPLACE]", "Adds all the libraries of a dump, or none."),
    declare("function|dump", 2, dump).docs("", "Serialises all libraries."),
    declare("function|list", -2, list)
        .tips(&["nondeterministic_output_order"])
        .docs("[LIBRARYNAME pattern] [WITHCODE]", "Describes libraries and their functions."),
    bystander("function|stats", stats)
        .tips(tips::REPORT_OF_EACH_SHARD)
        .docs("", "Describes the running function, and counts those that are loaded."),
    bystander("function|kill", |cx, _| kill(cx, Kind::Function))
        .tips(ON_ANY_SHARD)
        .docs("", "Stops the running function, unless it has written."),
    help_for("function|help", |cx, _| reply_help(cx, "function")).categories(Categories::SCRIPTING),
];

fn fcall(cx: &mut Context<'_>, args: Args<'_>) -> Outcome {
    cx.with_interpreters(|interpreters, cx| {
        let function = interpreters.libraries(cx).find(&args[1]).ok_or(Error::Said("ERR Function not found"))?;
        let (handle, flags) = (function.handle, Some(function.flags));
        let keys = key_count(args, Error::Said("ERR Bad number of keys provided"))?;
        let program = Program { command: called(cx, args), kind: Kind::Function, name: &args[1], handle, flags, keys };
        program.run(interpreters, cx, args)
    })
}

fn note_change(cx: &mut Context<'_>) {
    cx.keys.books.counters[Counter::Changes] += 1;
    cx.keys.books.journal_call();
}

fn add(cx: &mut Context<'_>, codes: &[impl AsRef<[u8]>], policy: Policy) -> Outcome {
    if cx.engine.scripts.memory_is_full() {
        return Err(cx.keys.refuse_script());
    }
    cx.with_interpreters(|interpreters, cx| interpreters.libraries(cx).add(codes, policy))?;
    note_change(cx);
    Ok(())
}

fn load(cx: &mut Context<'_>, args: Args<'_>) -> Outcome {
    let code = &args[args.len() - 1];
    if let Some(option) = args.skip(2).iter().take(args.len() - 3).find(|option| !is(option, "replace")) {
        return Err(quoting_last("ERR Unknown option given: ", option));
    }
    add(cx, &[code], if args.len() > 3 { Policy::Replace } else { Policy::Keep { quotes: "'" } })?;
    cx.reply.bulk(&script::library_name(code).map_err(lua_error)?);
    Ok(())
}

fn delete(cx: &mut Context<'_>, args: Args<'_>) -> Outcome {
    if !cx.with_interpreters(|interpreters, cx| interpreters.libraries(cx).remove(&args[2])) {
        return Err(Error::Said("ERR Library not found"));
    }
    note_change(cx);
    cx.reply.ok();
    Ok(())
}

fn flush(cx: &mut Context<'_>, args: Args<'_>) -> Outcome {
    if args.len() > 3 {
        return Err(misused("function", &args[1]));
    }
    if !args.get(2).is_none_or(is_flush_mode) {
        return Err(Error::Said("ERR FUNCTION FLUSH only supports SYNC|ASYNC option"));
    }
    cx.with_interpreters(|interpreters, _| interpreters.libraries = None);
    note_change(cx);
    cx.reply.ok();
    Ok(())
}

fn dump(cx: &mut Context<'_>, _: Args<'_>) -> Outcome {
    cx.with_interpreters(|interpreters, cx| {
        let codes = interpreters.libraries.iter().flat_map(|libraries| libraries.all());
        cx.reply.bulk(&rdb::dump_libraries(codes.map(|(_, library)| &library.code[..])));
    });
    Ok(())
}

fn restore(cx: &mut Context<'_>, args: Args<'_>) -> Outcome {
    const APPEND: Policy = Policy::Keep { quotes: "" };
    if args.len() > 4 {
        return Err(misused("function", &args[1]));
    }
    let policies = [("APPEND", APPEND), ("REPLACE", Policy::Replace), ("FLUSH", Policy::Flush)];
    let policy = args
        .get(3)
        .map_or(Some(APPEND), |word| keyword(word, &policies))
        .ok_or(Error::Said("ERR Wrong restore policy given, value should be either FLUSH, APPEND or REPLACE."))?;
    let codes = rdb::restore_libraries(&args[2], cx.engine.script_limit()).map_err(Error::other)?;
    add(cx, &codes, policy)?;
    cx.reply.ok();
    Ok(())
}

fn list(cx: &mut Context<'_>, args: Args<'_>) -> Outcome {
    let (mut with_code, mut pattern, mut words) = (false, None, args.skip(2).iter());
    while let Some(word) = words.next() {
        if is(word, "withcode") && !with_code {
            with_code = true;
        } else if is(word, "libraryname") && pattern.is_none() {
            pattern = Some(words.next().ok_or(Error::Said("ERR library name argument was not given"))?);
        } else {
            return Err(quoting_last("ERR Unknown argument ", word));
        }
    }
    cx.with_interpreters(|interpreters, cx| {
        let all = interpreters.libraries.iter().flat_map(|libraries| libraries.all());
        let chosen: Vec<_> =
            all.filter(|(name, _)| pattern.is_none_or(|it| resp::glob_matches(it, name, true))).collect();
        let reply = &mut *cx.reply;
        reply.array(chosen.len());
        for (name, library) in chosen {
            reply.map(3 + usize::from(with_code));
            [b"library_name", name, b"engine", b"LUA", b"functions"].iter().for_each(|word| reply.bulk(word));
            reply.array(library.functions.len());
            library.functions.iter().for_each(|function| describe(reply, function));
            if with_code {
                reply.bulk(b"library_code");
                reply.bulk(&library.code);
            }
        }
    });
    Ok(())
}

fn describe(reply: &mut Reply, function: &Function) {
    reply.map(3);
    [b"name", &function.name[..], b"description"].iter().for_each(|word| reply.bulk(word));
    match &function.description {
        Some(description) => reply.bulk(description),
        None => reply.null(),
    }
    reply.bulk(b"flags");
    reply.set(function.flags.names().count());
    function.flags.names().for_each(|name| reply.status(name));
}

fn stats(cx: &mut Context<'_>, _: Args<'_>) -> Outcome {
    let (scripts, reply) = (&cx.engine.scripts, &mut *cx.reply);
    let running = scripts.watchdog.0.function()?;
    reply.map(2);
    reply.bulk(b"running_script");
    if let Some(running) = running {
        reply.map(3);
        [b"name", &running.name[..], b"command"].iter().for_each(|word| reply.bulk(word));
        reply.array(running.call.args().len());
        running.call.args().iter().for_each(|word| reply.bulk(word));
        reply.bulk(b"duration_ms");
        reply.count(running.began.elapsed().as_millis() as usize);
    } else {
        reply.null();
    }
    reply.bulk(b"engines");
    reply.map(1);
    reply.bulk(b"LUA");
    reply.map(2);
    for (name, count) in
        [("libraries_count", &scripts.figures.libraries), ("functions_count", &scripts.figures.functions)]
    {
        reply.bulk(name.as_bytes());
        reply.count(count.load(Relaxed));
    }
    Ok(())
}
