//! Commands between a primary and its replicas, and those that change or wait for them.

use config::Address;
use resp::Args;

use super::arguments::{integer, is, pop_count};
use crate::blocking::{Goal, timeout_in_millis};
use crate::client::Replies;
use crate::command::{Categories, Command, Flags, Handler, flags};
use crate::context::Context;
use crate::error::{Error, Outcome, quoting_last};
use crate::replication::{Plan, Wanted};

const MANAGES: Flags = flags!(Flags: ADMIN NOSCRIPT);
const LOADS: Flags = MANAGES.union(Flags::NO_ASYNC_LOADING);
const SYNCS: Flags = LOADS.union(Flags::NO_MULTI);
/// As in Redis.
const MAX_HOST: usize = 255;

pub(super) const COMMANDS: &[Command] = &[
    Command::new("sync", 1, sync).flags(SYNCS).docs("", "Sends a snapshot, and then every change."),
    Command::new("psync", -3, sync)
        .flags(SYNCS)
        .docs("replicationid offset [FAILOVER]", "Sends every change from an offset on, after a snapshot if need be."),
    Command::new("replconf", -1, replconf)
        .flags(Flags::OPERATOR.union(Flags::ALLOW_BUSY))
        .docs("[option value ...]", "Tells a primary about its replica."),
    follows("replicaof"),
    follows("slaveof"),
    Command::new("failover", -1, failover).flags(MANAGES.union(Flags::STALE)).docs(
        "[TO host port [FORCE]] [ABORT] [TIMEOUT milliseconds]",
        "Changes places with a replica, and holds writes back until it has caught up.",
    ),
    Command::new("role", 1, role)
        .flags(flags!(Flags: NOSCRIPT LOADING STALE FAST))
        .categories(flags!(Categories: ADMIN DANGEROUS))
        .docs("", "Says whether this server is a primary or a replica, and how far replication has got."),
    waits("wait", 3, wait).docs("numreplicas timeout", "Waits until so many replicas have this connection's writes."),
    waits("waitaof", 4, waitaof).docs(
        "numlocal numreplicas timeout",
        "Waits until this connection's writes are synced to so many append-only files.",
    ),
];

const fn follows(name: &'static str) -> Command {
    Command::new(name, 3, replicaof)
        .flags(LOADS.union(Flags::STALE))
        .docs("<host port|NO ONE>", "Makes this server a replica of another, or a primary.")
}

const fn waits(name: &'static str, arity: i32, handler: Handler) -> Command {
    Command::new(name, arity, handler)
        .flags(Flags::BLOCKING)
        .categories(Categories::CONNECTION)
        .tips(&["request_policy:all_shards", "response_policy:agg_min"])
}

fn role(cx: &mut Context<'_>, _: Args<'_>) -> Outcome {
    cx.engine.reply_role(cx.reply);
    Ok(())
}

fn sync(cx: &mut Context<'_>, args: Args<'_>) -> Outcome {
    if cx.session.replica.is_some() || cx.keys.standing.is_replaying {
        return Ok(());
    }
    if args.get(3).is_some_and(|word| is(word, "FAILOVER")) {
        cx.engine.take_over(&args[1])?;
    }
    let reached = args.get(2).map(integer).transpose()?.map(|next| (&args[1], next));
    if cx.session.is_monitor || !cx.session.subscriptions.is_empty() || cx.session.tracker.is_on() {
        return Err(Error::Said("ERR SYNC and PSYNC are invalid on a connection that is sent messages"));
    }
    let introduction = cx.session.introduction.as_deref().cloned().unwrap_or_default();
    if introduction.wanted == Wanted::Functions && !introduction.takes_mark {
        return Err(Error::Said("ERR Filtered replica requires EOF capability"));
    }
    cx.session.replica = Some(cx.engine.admit_replica(&cx.session.client, introduction, reached, cx.reply)?);
    // A reply would become a part of the stream.
    cx.session.replies = Replies::Off;
    Ok(())
}

fn replconf(cx: &mut Context<'_>, args: Args<'_>) -> Outcome {
    if args.len().is_multiple_of(2) {
        return Err(Error::Syntax);
    }
    for (option, value) in args.skip(1).iter().zip(args.skip(2).iter()).step_by(2) {
        if is(option, "ACK") {
            let offset = |word: &[u8]| resp::parse_i64(word).and_then(|offset| u64::try_from(offset).ok());
            let synced = args.get(3).filter(|word| is(word, "FACK")).and_then(|_| offset(&args[4]));
            cx.session
                .replica
                .as_ref()
                .zip(offset(value))
                .inspect(|(replica, at)| cx.engine.take_ack(replica, *at, synced));
            return Ok(());
        }
        // The link answers it, once all before it has been run.
        if is(option, "GETACK") {
            return Ok(());
        }
        introduce(cx, option, value)?;
    }
    cx.reply.ok();
    Ok(())
}

fn introduce(cx: &mut Context<'_>, option: &[u8], value: &[u8]) -> Outcome {
    let introduction = cx.session.introduction.get_or_insert_default();
    if is(option, "listening-port") {
        introduction.port = u16::try_from(integer(value)?).or(Err(Error::NotInteger))?;
    } else if is(option, "ip-address") && value.len() > MAX_HOST {
        let len = value.len();
        return Err(Error::other(format_args!(
            "REPLCONF ip-address provided by replica instance is too long: {len} bytes"
        )));
    } else if is(option, "ip-address") {
        introduction.host = Some(String::from_utf8_lossy(value).into());
    } else if is(option, "capa") {
        introduction.takes_mark |= is(value, "eof");
        introduction.takes_id |= is(value, "psync2");
    } else if is(option, "rdb-only") {
        introduction.wanted = match (integer(value)?, introduction.wanted) {
            (0 | 1, Wanted::Functions) => Wanted::Functions,
            (0, _) => Wanted::Stream,
            (1, _) => Wanted::File,
            _ => return Err(Error::Said("ERR value is out of range, value must between 0 and 1")),
        };
    } else if is(option, "rdb-filter-only") && is(value, "functions") {
        introduction.wanted = Wanted::Functions;
    } else if is(option, "rdb-filter-only") {
        return Err(quoting_last("ERR Unsupported rdb-filter-only option: ", value));
    } else if !["version", "rdb-no-compress", "rdb-no-checksum"].iter().any(|hint| is(option, hint)) {
        return Err(quoting_last("ERR Unrecognized REPLCONF option: ", option));
    }
    Ok(())
}

fn address(host: &[u8], port: u16) -> Outcome<Address> {
    let is_name = (1..=MAX_HOST).contains(&host.len()) && host.iter().all(u8::is_ascii_graphic);
    is_name
        .then(|| Address { host: String::from_utf8_lossy(host).into(), port })
        .ok_or(Error::Said("ERR Invalid master host"))
}

fn replicaof(cx: &mut Context<'_>, args: Args<'_>) -> Outcome {
    if cx.engine.is_failing_over() {
        return Err(Error::Said("ERR REPLICAOF not allowed while failing over."));
    }
    if is(&args[1], "NO") && is(&args[2], "ONE") {
        cx.engine.lead();
    } else if cx.session.replica.is_some() {
        return Err(Error::Said("ERR Command is not valid when client is a replica."));
    } else {
        let port = resp::parse_i64(&args[2]).and_then(|port| port.try_into().ok());
        if !cx.engine.follow(address(&args[1], port.ok_or(Error::Said("ERR Invalid master port"))?)?) {
            cx.reply.status("OK Already connected to specified master");
            return Ok(());
        }
    }
    cx.reply.ok();
    Ok(())
}

fn failover(cx: &mut Context<'_>, args: Args<'_>) -> Outcome {
    if args.len() == 2 && is(&args[1], "ABORT") {
        return cx.engine.abort_failover().map(|()| cx.reply.ok());
    }
    let (mut plan, mut words) = (Plan { successor: None, deadline: None, force: false }, args.skip(1).iter());
    while let Some(word) = words.next() {
        let mut next = || words.next().ok_or(Error::Syntax);
        if is(word, "TIMEOUT") && plan.deadline.is_none() {
            let millis = Some(integer(next()?)?).filter(|&millis| millis > 0);
            let millis = millis.ok_or(Error::Said("ERR FAILOVER timeout must be greater than 0"))?;
            plan.deadline = Some(cx.keys.now.plus(millis));
        } else if is(word, "TO") && plan.successor.is_none() {
            // No replica has port zero.
            let (host, port) = (next()?, integer(next()?)?.try_into().unwrap_or(0));
            plan.successor = Some(Address { host: String::from_utf8_lossy(host).into(), port });
        } else if is(word, "FORCE") && !plan.force {
            plan.force = true;
        } else {
            return Err(Error::Syntax);
        }
    }
    cx.engine.fail_over(plan).map(|()| cx.reply.ok())
}

fn wait(cx: &mut Context<'_>, args: Args<'_>) -> Outcome {
    if cx.keys.standing.is_replica {
        return Err(Error::Said(
            "ERR WAIT cannot be used with replica instances. Please also note that since Redis 4.0 if a replica is \
             configured to be writable (which is not the default) writes to replicas are just local and are not propagated.",
        ));
    }
    let goal = Goal { replicas: integer(&args[1])?, local: None };
    cx.await_goal(args, goal, timeout_in_millis(&args[2], cx.keys.now)?)
}

fn waitaof(cx: &mut Context<'_>, args: Args<'_>) -> Outcome {
    let local = integer(&args[1])?;
    if !(0..=1).contains(&local) {
        return Err(Error::Said("ERR value is out of range, value must between 0 and 1"));
    }
    let goal = Goal { replicas: pop_count(&args[2])? as i64, local: Some(local == 1) };
    let deadline = timeout_in_millis(&args[3], cx.keys.now)?;
    if cx.keys.standing.is_replica {
        return Err(Error::Said(
            "ERR WAITAOF cannot be used with replica instances. Please also note that writes to replicas are just local \
             and are not propagated.",
        ));
    }
    cx.await_goal(args, goal, deadline)
}
