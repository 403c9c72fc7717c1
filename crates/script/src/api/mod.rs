//! The `redis` table, which is also called `server`.

mod commands;
mod register;
mod to_lua;
mod to_reply;

use resp::Protocol;

pub(crate) use to_reply::{write_scalar, write_unless_error};

use crate::fault::{Fault, Outcome};
use crate::lua::{Kind, Lua, Table};
use crate::{Event, Level, Options, sha1_hex};

pub(crate) const REPLICATE_ALL: u8 = 3;
/// Marks an error that a command gave, which has been counted already.
pub(crate) const FROM_COMMAND: &str = "ignore_error_stats_update";

const LEVELS: [(&str, Level); 4] = [
    ("LOG_DEBUG", Level::Debug),
    ("LOG_VERBOSE", Level::Verbose),
    ("LOG_NOTICE", Level::Notice),
    ("LOG_WARNING", Level::Warning),
];
const REPLICATIONS: [(&str, u8); 5] =
    [("REPL_NONE", 0), ("REPL_AOF", 1), ("REPL_SLAVE", 2), ("REPL_REPLICA", 2), ("REPL_ALL", REPLICATE_ALL)];

/// Pushes the table as a running script or function sees it.
pub(crate) fn push_for_running(lua: &mut Lua<'_>, options: Options, is_for_functions: bool) -> Table {
    let api = push_common(lua, options);
    lua.define(api, "call", commands::call);
    lua.define(api, "pcall", commands::pcall);
    lua.define(api, "acl_check_cmd", commands::acl_check_cmd);
    lua.define(api, "error_reply", error_reply);
    lua.define(api, "status_reply", status_reply);
    lua.define(api, "sha1hex", sha1hex);
    lua.define(api, "setresp", setresp);
    lua.define(api, "set_repl", set_repl);
    for (name, bits) in REPLICATIONS {
        lua.push_number(bits.into());
        lua.set_field(api, name);
    }
    if !is_for_functions {
        lua.define(api, "replicate_commands", constant::<true>);
        // This is all that they do outside a debugger.
        lua.define(api, "breakpoint", constant::<false>);
        lua.define(api, "debug", |_: &mut Lua<'_>| Ok(0));
    }
    api
}

/// Pushes the table as a library sees it while it loads.
pub(crate) fn push_for_loading(lua: &mut Lua<'_>, options: Options) -> Table {
    let api = push_common(lua, options);
    lua.define(api, "register_function", register::register_function);
    api
}

fn push_common(lua: &mut Lua<'_>, options: Options) -> Table {
    let api = lua.push_record(0);
    lua.define(api, "log", log);
    for (name, level) in LEVELS {
        lua.push_number((level as u8).into());
        lua.set_field(api, name);
    }
    lua.push_name(options.redis_version);
    lua.set_field(api, "REDIS_VERSION");
    let parts = options.redis_version.split('.').map(|part| part.parse().unwrap_or(0.0));
    lua.push_number(parts.fold(0.0, |number, part| number * 256.0 + part));
    lua.set_field(api, "REDIS_VERSION_NUM");
    api
}

/// What C would take for the whole string.
pub(crate) fn until_nul(bytes: &[u8]) -> &[u8] {
    &bytes[..memchr::memchr(0, bytes).unwrap_or(bytes.len())]
}

/// Pushes a table of one field.
#[inline]
fn push_wrapped(lua: &mut Lua<'_>, field: &str, bytes: &[u8]) -> Outcome<Table> {
    let table = lua.push_record(1);
    lua.push_name(field);
    lua.push_bytes(bytes)?;
    lua.set(table)?;
    Ok(table)
}

/// Pushes the table that stands for an error. A text of one word is taken to lack its code.
fn push_error(lua: &mut Lua<'_>, text: &[u8]) -> Outcome<Table> {
    let (code, message) = match memchr::memchr(b' ', text) {
        Some(space) => (&text[..space], &text[space + 1..]),
        None => (&b"ERR"[..], text),
    };
    let is_text = |byte: &u8| !matches!(byte, b'\r' | b'\n');
    let message = &message[message.iter().position(is_text).unwrap_or(message.len())..];
    let message = &message[..message.iter().rposition(is_text).map_or(0, |last| last + 1)];
    push_wrapped(lua, "err", &[code, b" ", message].concat())
}

pub(crate) fn push_own_error(lua: &mut Lua<'_>, message: &str) -> Outcome {
    push_wrapped(lua, "err", format!("ERR {message}").as_bytes()).map(drop)
}

fn constant<const VALUE: bool>(lua: &mut Lua<'_>) -> Outcome<i32> {
    lua.push_boolean(VALUE);
    Ok(1)
}

fn error_reply(lua: &mut Lua<'_>) -> Outcome<i32> {
    make_reply(lua, |lua, text| push_error(lua, until_nul(text.strip_prefix(b"-").unwrap_or(text))))
}

fn status_reply(lua: &mut Lua<'_>) -> Outcome<i32> {
    make_reply(lua, |lua, text| push_wrapped(lua, "ok", text))
}

fn make_reply(lua: &mut Lua<'_>, push: fn(&mut Lua<'_>, &[u8]) -> Outcome<Table>) -> Outcome<i32> {
    if lua.arguments() == 1 && lua.kind(1) == Kind::String {
        push(lua, lua.bytes_argument(1)?)?;
    } else {
        push_own_error(lua, "wrong number or type of arguments")?;
    }
    Ok(1)
}

fn sha1hex(lua: &mut Lua<'_>) -> Outcome<i32> {
    if lua.arguments() != 1 {
        return Err(Fault::Reply("wrong number of arguments"));
    }
    lua.context.work(lua.bytes(1).len() / 16)?;
    lua.push_bytes(&sha1_hex(lua.bytes(1)))?;
    Ok(1)
}

fn log(lua: &mut Lua<'_>) -> Outcome<i32> {
    if lua.arguments() < 2 {
        return Err(Fault::Reply("redis.log() requires two arguments or more."));
    }
    let level = lua.integer_argument(1).map_err(|_| Fault::Reply("First argument must be a number (log level)."))?;
    let level = usize::try_from(level).ok().and_then(|level| LEVELS.get(level));
    let &(_, level) = level.ok_or(Fault::Reply("Invalid log level."))?;
    let mut line = Vec::new();
    for number in 2..=lua.arguments() {
        let Ok(word) = lua.bytes_argument(number) else { continue };
        lua.afford(line.len() + word.len())?;
        line.extend((number > 2).then_some(b' '));
        line.extend_from_slice(word);
    }
    lua.context.suspend(Event::Log(level, line))?;
    Ok(0)
}

fn setresp(lua: &mut Lua<'_>) -> Outcome<i32> {
    if lua.arguments() != 1 {
        return Err(Fault::Reply("redis.setresp() requires one argument."));
    }
    lua.context.run.protocol.set(match lua.number(1) as i64 {
        2 => Protocol::Resp2,
        3 => Protocol::Resp3,
        _ => return Err(Fault::Reply("RESP version must be 2 or 3.")),
    });
    Ok(0)
}

fn set_repl(lua: &mut Lua<'_>) -> Outcome<i32> {
    const INVALID: &str = "Invalid replication flags. Use REPL_AOF, REPL_REPLICA, REPL_ALL or REPL_NONE.";
    if lua.arguments() != 1 {
        return Err(Fault::Reply("redis.set_repl() requires one argument."));
    }
    let bits = u8::try_from(lua.number(1) as i64).ok().filter(|&bits| bits <= REPLICATE_ALL);
    lua.context.run.replication.set(bits.ok_or(Fault::Reply(INVALID))?);
    Ok(0)
}
