//! `CLIENT`: its declarations, and what it changes of one connection or of all.

mod roster;
mod tracking;

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use resp::Args;
use store::UnixMillis;

use super::arguments::{integer, is};
use super::introspect::{help_for, misused, reply_help};
use crate::blocking::Ending;
use crate::client::{Pause, Replies};
use crate::command::{Command, Flags, Handler, Scope, flags, tips};
use crate::context::Context;
use crate::error::{Error, Outcome, excerpt};

const fn for_anybody(name: &'static str, arity: i32, handler: Handler) -> Command {
    Command::new(name, arity, handler)
        .flags(flags!(Flags: NOSCRIPT LOADING STALE))
        .categories(flags!(Categories: CONNECTION))
}

const fn for_operators(name: &'static str, arity: i32, handler: Handler) -> Command {
    for_anybody(name, arity, handler).flags(Flags::OPERATOR)
}

pub(super) const COMMANDS: &[Command] =
    &[Command::container("client", SUBCOMMANDS).docs("", "Inspects and manages connections.")];

const SUBCOMMANDS: &[Command] = &[
    for_anybody("client|id", 2, id).docs("", "Gives this connection's number, which is never reused."),
    for_anybody("client|getname", 2, getname).docs("", "Gives this connection's name."),
    for_anybody("client|setname", 3, setname)
        .tips(tips::ON_ALL_NODES)
        .docs("name", "Names this connection. An empty name removes the old one."),
    for_anybody("client|setinfo", 4, setinfo)
        .tips(tips::ON_ALL_NODES)
        .docs("<LIB-NAME name|LIB-VER version>", "Notes which library is behind this connection."),
    for_anybody("client|info", 2, roster::info)
        .tips(tips::VARYING)
        .docs("", "Gives this connection's line of CLIENT LIST."),
    for_operators("client|list", -2, roster::list)
        .tips(tips::VARYING)
        .docs("[TYPE type|ID id [id ...]]", "Describes connections, one to a line."),
    for_operators("client|kill", -3, roster::kill).docs(
        "<address|[ID id] [TYPE type] [USER username] [ADDR address] [LADDR address] [SKIPME <YES|NO>] [MAXAGE seconds]>",
        "Closes the connections that pass every filter.",
    ),
    for_operators("client|pause", -3, pause)
        .docs("milliseconds [WRITE|ALL]", "Holds back all commands, or only writes, and expiry with them."),
    for_operators("client|unpause", 2, unpause).docs("", "Ends a pause early."),
    for_anybody("client|reply", 3, reply)
        .docs("<ON|OFF|SKIP>", "Turns this connection's replies on or off, or drops the next one."),
    for_operators("client|no-evict", 3, |cx, args| switch(&cx.session.client.no_evict, &args[2], cx.reply))
        .docs("<ON|OFF>", "Exempts this connection from maxmemory-clients."),
    for_anybody("client|no-touch", 3, |cx, args| switch(&cx.session.client.no_touch, &args[2], cx.reply))
        .docs("<ON|OFF>", "Keeps this connection's reads from counting as uses of their keys."),
    for_operators("client|unblock", -3, unblock)
        .docs("id [TIMEOUT|ERROR]", "Ends a connection's wait for a key, as its timeout would or with an error."),
    for_anybody("client|tracking", -3, tracking::tracking).scope(Scope::Roaming).docs(
        "<ON|OFF> [REDIRECT id] [PREFIX prefix [PREFIX prefix ...]] [BCAST] [OPTIN] [OPTOUT] [NOLOOP]",
        "Has this connection told when keys that it may have cached change.",
    ),
    for_anybody("client|caching", 3, tracking::caching)
        .docs("<YES|NO>", "Says whether the next command's keys are tracked, under OPTIN or OPTOUT."),
    for_anybody("client|trackinginfo", 2, tracking::info).docs("", "Describes this connection's tracking."),
    for_anybody("client|getredir", 2, getredir).docs("", "Gives the connection that gets this one's invalidations."),
    help_for("client|help", |cx, _| reply_help(cx, "client")).categories(flags!(Categories: CONNECTION)),
];

fn id(cx: &mut Context<'_>, _: Args<'_>) -> Outcome {
    cx.reply.count(cx.session.client.id as usize);
    Ok(())
}

fn getname(cx: &mut Context<'_>, _: Args<'_>) -> Outcome {
    match &cx.session.client.labels.lock().name[..] {
        [] => cx.reply.null(),
        name => cx.reply.bulk(name),
    }
    Ok(())
}

/// A label is one word of a line of `CLIENT LIST`, so it must not be able to pass for more.
fn label(word: &[u8], what: &[u8]) -> Outcome<Vec<u8>> {
    // Labels are in no account, and the slow log keeps copies.
    if word.len() > 4096 {
        return Err(Error::quoting(&[b"ERR ", what, b" cannot be longer than 4096 bytes."]));
    }
    if !word.iter().all(u8::is_ascii_graphic) {
        return Err(Error::quoting(&[b"ERR ", what, b" cannot contain spaces, newlines or special characters."]));
    }
    Ok(word.to_vec())
}

pub(super) fn client_name(word: &[u8]) -> Outcome<Vec<u8>> {
    label(word, b"Client names")
}

fn setname(cx: &mut Context<'_>, args: Args<'_>) -> Outcome {
    cx.session.client.labels.lock().name = client_name(&args[2])?;
    cx.reply.ok();
    Ok(())
}

fn setinfo(cx: &mut Context<'_>, args: Args<'_>) -> Outcome {
    let mut labels = cx.session.client.labels.lock();
    let field = match &args[2] {
        word if is(word, "lib-name") => &mut labels.lib_name,
        word if is(word, "lib-ver") => &mut labels.lib_version,
        word => return Err(Error::quoting(&[b"ERR Unrecognized option '", excerpt(word, usize::MAX), b"'"])),
    };
    *field = label(&args[3], &args[2])?;
    cx.reply.ok();
    Ok(())
}

fn pause(cx: &mut Context<'_>, args: Args<'_>) -> Outcome {
    let what = match args.get(3) {
        _ if args.len() > 4 => return Err(misused("client", &args[1])),
        Some(mode) if is(mode, "write") => Pause::Writes,
        Some(mode) if !is(mode, "all") => return Err(Error::Said("ERR CLIENT PAUSE mode must be WRITE or ALL")),
        _ => Pause::All,
    };
    let millis = resp::parse_i64(&args[2]).ok_or(Error::Said("ERR timeout is not an integer or out of range"))?;
    if millis < 0 {
        return Err(Error::Said("ERR timeout is negative"));
    }
    let until = cx.keys.now.0.checked_add(millis).ok_or(Error::Said("ERR timeout is out of range"))?;
    cx.engine.clients.pause(what, UnixMillis(until));
    cx.reply.ok();
    Ok(())
}

fn unpause(cx: &mut Context<'_>, _: Args<'_>) -> Outcome {
    cx.engine.clients.unpause();
    cx.reply.ok();
    Ok(())
}

fn reply(cx: &mut Context<'_>, args: Args<'_>) -> Outcome {
    cx.session.replies = match &args[2] {
        mode if is(mode, "on") => Replies::On,
        mode if is(mode, "off") => Replies::Off,
        mode if !is(mode, "skip") => return Err(Error::Syntax),
        _ if cx.session.replies == Replies::Off => Replies::Off,
        _ => Replies::Skip,
    };
    // `EXEC` has announced one reply for each of its commands.
    if cx.session.replies == Replies::On || cx.keys.in_transaction {
        cx.reply.ok();
    }
    Ok(())
}

fn switch(flag: &AtomicBool, position: &[u8], reply: &mut resp::Reply) -> Outcome {
    if !is(position, "on") && !is(position, "off") {
        return Err(Error::Syntax);
    }
    flag.store(is(position, "on"), Relaxed);
    reply.ok();
    Ok(())
}

fn unblock(cx: &mut Context<'_>, args: Args<'_>) -> Outcome {
    if args.len() > 4 {
        return Err(misused("client", &args[1]));
    }
    if args.get(3).is_some_and(|reason| !is(reason, "timeout") && !is(reason, "error")) {
        return Err(Error::Said("ERR CLIENT UNBLOCK reason should be TIMEOUT or ERROR"));
    }
    let is_error = args.get(3).is_some_and(|reason| is(reason, "error"));
    let ending = if is_error { Ending::Interrupted } else { Ending::TimedOut };
    let unblocked = cx.engine.clients.find(integer(&args[2])? as u64).filter(|client| client.end_wait(ending));
    cx.reply.count(unblocked.inspect(|client| cx.keys.rouse(client)).is_some().into());
    Ok(())
}

fn getredir(cx: &mut Context<'_>, _: Args<'_>) -> Outcome {
    cx.reply.integer(cx.session.client.tracked.redirection());
    Ok(())
}

#[cfg(test)]
mod tests {
    use crate::testing::Rig;

    #[test]
    fn skip_drops_one_reply_and_off_drops_all() {
        let mut rig = Rig::new("");
        assert_eq!(rig.call("CLIENT REPLY SKIP\nECHO a\nECHO b"), "$1 b");
        assert_eq!(rig.call("CLIENT REPLY OFF\nCLIENT REPLY SKIP\nECHO a\nECHO b\nCLIENT REPLY ON"), "+OK");
    }

    #[test]
    fn muting_inside_a_transaction_leaves_its_reply_whole() {
        assert_eq!(Rig::new("").call("MULTI\nCLIENT REPLY OFF\nPING\nEXEC\nPING"), "+OK +QUEUED +QUEUED *2 +OK +PONG");
    }

    #[test]
    fn a_write_pause_lets_reads_through_and_ends_on_time() {
        let mut rig = Rig::new("");
        assert_eq!(rig.call("CLIENT PAUSE 500 WRITE\nGET k\nSET k v"), "+OK $-1");
        assert!(rig.call_on(1, "CLIENT LIST ID 1").contains("flags=b "));
        rig.advance(499);
        assert_eq!(rig.call(""), "");
        rig.advance(1);
        assert_eq!(rig.call(""), "+OK");
    }

    #[test]
    fn a_label_cannot_forge_a_field_of_the_list() {
        let mut rig = Rig::new("");
        assert!(rig.call("CLIENT SETNAME \"a db=9\"").starts_with("-ERR Client names cannot contain"));
        assert!(rig.call("CLIENT SETINFO LIB-VER \"1\\nid=9\"").starts_with("-ERR LIB-VER cannot contain"));
    }
}
