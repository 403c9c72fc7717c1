//! `MULTI`, `EXEC` and `WATCH`.

use resp::Args;

use super::scripts::{Writing, writing_of};
use crate::client::Pause;
use crate::command::{Command, KeySpec, Scope, flags};
use crate::context::Context;
use crate::error::{Error, Outcome};
use crate::keyspace::Watches;

pub(super) const COMMANDS: &[Command] = &[
    Command::new("multi", 1, multi)
        .flags(flags!(Flags: NOSCRIPT LOADING STALE FAST ALLOW_BUSY UNQUEUED STEADY))
        .categories(flags!(Categories: TRANSACTION))
        .docs("", "Starts to queue commands for EXEC."),
    Command::new("exec", 1, exec)
        .flags(flags!(Flags: NOSCRIPT LOADING STALE SKIP_SLOWLOG UNQUEUED))
        .categories(flags!(Categories: TRANSACTION))
        .scope(Scope::Transaction)
        .docs("", "Runs the queued commands as one, unless a watched key has changed."),
    Command::new("discard", 1, discard)
        .flags(flags!(Flags: NOSCRIPT LOADING STALE FAST ALLOW_BUSY UNQUEUED))
        .categories(flags!(Categories: TRANSACTION))
        .docs("", "Drops the queued commands and the watches."),
    Command::new("watch", -2, watch)
        .flags(flags!(Flags: NOSCRIPT LOADING STALE FAST ALLOW_BUSY UNQUEUED))
        .categories(flags!(Categories: TRANSACTION))
        .keys(&[KeySpec::from(1, 1, flags!(KeyUse: RO))])
        .docs("key [key ...]", "Makes the next EXEC depend on these keys staying as they are."),
    Command::new("unwatch", 1, unwatch)
        .flags(flags!(Flags: NOSCRIPT LOADING STALE FAST ALLOW_BUSY))
        .categories(flags!(Categories: TRANSACTION))
        .docs("", "Drops the watches."),
];

fn multi(cx: &mut Context<'_>, _: Args<'_>) -> Outcome {
    if cx.session.transaction.is_some() {
        return Err(Error::Said("ERR MULTI calls can not be nested"));
    }
    (cx.session.transaction, cx.session.is_plain) = (Some(Box::default()), false);
    cx.reply.ok();
    Ok(())
}

fn exec(cx: &mut Context<'_>, _: Args<'_>) -> Outcome {
    let transaction = cx.session.transaction.take().ok_or(Error::Said("ERR EXEC without MULTI"))?;
    let is_restricted = cx.keys.pause != Pause::Nothing || cx.keys.may_refuse();
    let writing =
        transaction.queue.iter().filter(|_| is_restricted).filter_map(|it| writing_of(cx, it.0, it.1.args())).max();
    if let (Some(Writing::Declared), Err(error)) = (writing, cx.keys.check_writable()) {
        cx.end_transaction();
        return Err(error.aborting());
    }
    if cx.keys.pause != Pause::Nothing && writing.is_some() {
        cx.session.transaction = Some(transaction);
        return Err(Error::HeldBack);
    }
    let is_broken = cx.session.watches.as_ref().is_some_and(|watches| cx.keys.is_broken(watches));
    cx.end_transaction();
    if transaction.doomed {
        return Err(Error::Said("EXECABORT Transaction discarded because of previous errors."));
    }
    if is_broken {
        cx.reply.null_array();
    } else {
        cx.reply.array(transaction.queue.len());
        cx.call_queued(transaction.queue);
    }
    Ok(())
}

fn discard(cx: &mut Context<'_>, args: Args<'_>) -> Outcome {
    if cx.session.transaction.is_none() {
        return Err(Error::Said("ERR DISCARD without MULTI"));
    }
    unwatch(cx, args)
}

fn watch(cx: &mut Context<'_>, args: Args<'_>) -> Outcome {
    if cx.session.transaction.is_some() {
        return Err(Error::Said("ERR WATCH inside MULTI is not allowed"));
    }
    cx.reserve_client_memory(args.skip(1).iter().map(Watches::memory_for).sum())?;
    let watches = cx.session.watches.get_or_insert_default();
    args.skip(1).iter().for_each(|key| cx.keys.watch(watches, key));
    cx.reply.ok();
    Ok(())
}

fn unwatch(cx: &mut Context<'_>, _: Args<'_>) -> Outcome {
    cx.end_transaction();
    cx.reply.ok();
    Ok(())
}

#[cfg(test)]
mod tests {
    use crate::testing::Rig;

    #[test]
    fn watches_that_would_not_fit_the_clients_account_are_refused() {
        let keys: Vec<_> = (0..9000).map(|key| key.to_string()).collect();
        assert!(Rig::new("--maxmemory-clients 256kb").call(&format!("WATCH {}", keys.join(" "))).starts_with("-OOM"));
    }
}
