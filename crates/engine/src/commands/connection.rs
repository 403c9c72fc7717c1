//! Greeting, authenticating and leaving.

use std::sync::atomic::Ordering::Relaxed;

use pages::Blob;
use resp::{Args, LARGE_ARG, Protocol};

use super::arguments::is;
use super::client::client_name;
use super::strings::frozen::reply_shared;
use crate::REDIS_VERSION;
use crate::acl::{DEFAULT_USER, Identity};
use crate::client::Replies;
use crate::command::{Command, Flags, Handler, flags};
use crate::context::Context;
use crate::error::{Error, Outcome, excerpt};

/// What a connection may send before it has authenticated.
const OPEN: Flags = flags!(Flags: NOSCRIPT LOADING STALE FAST NO_AUTH ALLOW_BUSY);

const fn declare(name: &'static str, arity: i32, handler: Handler, flags: Flags) -> Command {
    Command::new(name, arity, handler).flags(flags).categories(flags!(Categories: CONNECTION))
}

pub(super) const COMMANDS: &[Command] = &[
    declare("ping", -1, ping, flags!(Flags: FAST STEADY))
        .tips(&["request_policy:all_shards", "response_policy:all_succeeded"])
        .docs("[message]", "Answers with PONG, or with the message."),
    declare("echo", 2, echo, flags!(Flags: LOADING STALE FAST STEADY)).docs("message", "Answers with the message."),
    declare("hello", -1, hello, OPEN.union(Flags::SECRET)).docs(
        "[protocol [AUTH username password] [SETNAME name]]",
        "Chooses RESP2 or RESP3, and describes the server.",
    ),
    declare("auth", -2, auth, OPEN.union(Flags::SECRET))
        .docs("[username] password", "Logs in as this user, or else as the default one."),
    declare("reset", 1, reset, OPEN.union(Flags::UNQUEUED)).docs("", "Makes this connection as good as a new one."),
    declare("quit", -1, quit, OPEN.union(Flags::UNQUEUED)).docs("", "Hangs up once all replies have been sent."),
    declare("readonly", 1, not_a_cluster, flags!(Flags: LOADING STALE FAST)).docs("", FOR_CLUSTERS),
    declare("readwrite", 1, not_a_cluster, flags!(Flags: LOADING STALE FAST)).docs("", FOR_CLUSTERS),
    declare("asking", 1, not_a_cluster, Flags::FAST).docs("", FOR_CLUSTERS),
];

const FOR_CLUSTERS: &str = "Fails, as on any server that is not part of a cluster.";

fn ping(cx: &mut Context<'_>, args: Args<'_>) -> Outcome {
    match args.len() {
        1 | 2 if !cx.session.subscriptions.is_empty() && cx.reply.protocol == Protocol::Resp2 => {
            cx.reply.array(2);
            cx.reply.bulk(b"pong");
            cx.reply.bulk(args.get(1).unwrap_or_default());
        }
        1 => cx.reply.status("PONG"),
        2 => return echo(cx, args),
        _ => return Err(Error::Arity("ping")),
    }
    Ok(())
}

fn echo(cx: &mut Context<'_>, args: Args<'_>) -> Outcome {
    match &args[1] {
        word if word.len() < LARGE_ARG => cx.reply.bulk(word),
        word => reply_shared(cx.reply, &Blob::of(&cx.engine.pool, word), 0..word.len()),
    }
    Ok(())
}

fn hello(cx: &mut Context<'_>, args: Args<'_>) -> Outcome {
    let protocol = match args.get(1).map(resp::parse_i64) {
        None => cx.reply.protocol,
        Some(Some(2)) => Protocol::Resp2,
        Some(Some(3)) => Protocol::Resp3,
        Some(Some(_)) => return Err(Error::Said("NOPROTO unsupported protocol version")),
        Some(None) => return Err(Error::Said("ERR Protocol version is not an integer or out of range")),
    };
    let (mut credentials, mut name, mut words) = (None, None, args.skip(2).iter());
    while let Some(option) = words.next() {
        if is(option, "auth") && words.len() >= 2 {
            credentials = words.next().zip(words.next());
        } else if is(option, "setname") && words.len() >= 1 {
            name = words.next().map(client_name).transpose()?;
        } else {
            return Err(Error::quoting(&[b"ERR Syntax error in HELLO option '", excerpt(option, usize::MAX), b"'"]));
        }
    }
    if let Some((user, password)) = credentials {
        cx.log_in(&args[0], user, password)?;
    } else if !cx.session.identity.is_authenticated() {
        return Err(Error::Said(
            "NOAUTH HELLO must be called with the client already authenticated, otherwise the HELLO <proto> AUTH \
             <user> <pass> option can be used to authenticate the client and select the RESP protocol version at the \
             same time",
        ));
    }
    if let Some(name) = name {
        cx.session.client.labels.lock().name = name;
    }

    let reply = &mut *cx.reply;
    reply.protocol = protocol;
    cx.session.publish(reply);
    reply.map(7);
    ["server", "redis", "version", REDIS_VERSION, "proto"].iter().for_each(|word| reply.bulk(word.as_bytes()));
    reply.count(if protocol == Protocol::Resp2 { 2 } else { 3 });
    reply.bulk(b"id");
    reply.count(cx.session.client.id as usize);
    let role = if cx.keys.standing.is_replica { "replica" } else { "master" };
    ["mode", "standalone", "role", role, "modules"].iter().for_each(|word| reply.bulk(word.as_bytes()));
    reply.array(0);
    Ok(())
}

fn auth(cx: &mut Context<'_>, args: Args<'_>) -> Outcome {
    match args.len() {
        2 if cx.engine.is_open_to_all() => {
            return Err(Error::Said(
                "ERR AUTH <password> called without any password configured for the default user. Are you sure your \
                 configuration is correct?",
            ));
        }
        2 => cx.log_in(&args[0], DEFAULT_USER, &args[1])?,
        3 => cx.log_in(&args[0], &args[1], &args[2])?,
        _ => return Err(Error::Syntax),
    }
    cx.reply.ok();
    Ok(())
}

/// The library's name and version stay, since they are still true.
fn reset(cx: &mut Context<'_>, _: Args<'_>) -> Outcome {
    cx.end_transaction();
    let session = &mut *cx.session;
    session.db = 0;
    session.replies = Replies::On;
    session.identity = Identity::on_connecting(cx.keys, &session.client);
    session.stop_listening(cx.engine);
    session.client.labels.lock().name = Vec::new();
    session.client.no_evict.store(false, Relaxed);
    session.client.no_touch.store(false, Relaxed);
    cx.reply.protocol = Protocol::Resp2;
    cx.session.publish(cx.reply);
    cx.reply.status("RESET");
    Ok(())
}

fn quit(cx: &mut Context<'_>, _: Args<'_>) -> Outcome {
    cx.session.quitting = true;
    // Whoever has seen the reply must find the connection gone, on any worker.
    cx.engine.clients.unregister(&cx.session.client);
    cx.reply.ok();
    Ok(())
}

fn not_a_cluster(_: &mut Context<'_>, _: Args<'_>) -> Outcome {
    Err(Error::Said("ERR This instance has cluster support disabled"))
}

#[cfg(test)]
mod tests {
    use crate::testing::Rig;

    #[test]
    fn only_the_whole_password_of_the_default_user_logs_in() {
        let mut rig = Rig::new("--requirepass abab");
        for wrong in ["AUTH ab", "AUTH ababab", "AUTH \"\"", "AUTH abaB", "AUTH other abab", "HELLO 3 AUTH default x"] {
            assert!(rig.call(wrong).starts_with("-WRONGPASS"), "{wrong}");
        }
        assert!(rig.call("PING").starts_with("-NOAUTH"));
        assert_eq!(rig.call("AUTH abab\nPING"), "+OK +PONG");
    }

    #[test]
    fn a_failed_hello_changes_nothing() {
        let mut rig = Rig::new("");
        assert!(rig.call("HELLO 3 SETNAME app AUTH nobody x").starts_with("-WRONGPASS"));
        assert_eq!(rig.call("CLIENT GETNAME"), "$-1");
    }

    #[test]
    fn reset_forgets_the_login_the_protocol_the_name_and_the_transaction() {
        let mut rig = Rig::new("--requirepass secret");
        assert!(rig.call("HELLO 3 AUTH default secret SETNAME app").starts_with("%7 $6 server $5 redis"));
        assert_eq!(rig.call("MULTI\nRESET\nPING"), "+OK +RESET -NOAUTH Authentication required.");
        assert_eq!(rig.call("AUTH secret\nCLIENT GETNAME"), "+OK $-1");
    }

    #[test]
    fn nothing_runs_after_quit_even_in_a_transaction() {
        assert_eq!(Rig::new("").call("MULTI\nQUIT\nPING"), "+OK +OK");
    }
}
