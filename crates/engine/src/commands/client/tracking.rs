//! `CLIENT TRACKING` and its kin.

use resp::Args;

use crate::commands::arguments::{integer, is, keyword};
use crate::context::{Context, Job, Step};
use crate::error::{Error, Outcome};
use crate::tracking::Mode;

const OPTIONS: [(&str, Mode); 4] =
    [("BCAST", Mode::BCAST), ("OPTIN", Mode::OPTIN), ("OPTOUT", Mode::OPTOUT), ("NOLOOP", Mode::NOLOOP)];

pub(super) fn tracking(cx: &mut Context<'_>, args: Args<'_>) -> Outcome {
    let (mut mode, mut redirect, mut prefixes, mut words) = (Mode::empty(), None, Vec::new(), args.skip(3).iter());
    while let Some(word) = words.next() {
        if let Some(option) = keyword(word, &OPTIONS) {
            mode |= option;
        } else if is(word, "PREFIX") {
            prefixes.push(words.next().ok_or(Error::Syntax)?);
        } else {
            let id = words.next().filter(|_| is(word, "REDIRECT")).ok_or(Error::Syntax)?;
            if redirect.is_some() {
                return Err(Error::Said("ERR A client can only redirect to a single other client"));
            }
            let target = cx.engine.clients.find(integer(id)? as u64);
            redirect = Some(target.ok_or(Error::Said("ERR The client ID you want redirect to does not exist"))?.id);
        }
    }
    if keyword(&args[2], &[("ON", true), ("OFF", false)]).ok_or(Error::Syntax)? {
        check_mode(cx.session.client.tracked.mode(), mode, !prefixes.is_empty()).map_err(Error::Said)?;
        cx.start_tracking(mode, redirect, &prefixes)?;
        if mode.contains(Mode::BCAST) {
            cx.defer(StartBroadcasts { next_shard: 0 });
            return Ok(());
        }
    } else {
        cx.engine.tracking.leave(cx.session);
    }
    cx.reply.ok();
    Ok(())
}

fn check_mode(old: Mode, new: Mode, has_prefixes: bool) -> Result<(), &'static str> {
    const OPTING: Mode = Mode::OPTIN.union(Mode::OPTOUT);
    let broadcasts = new.contains(Mode::BCAST);
    Err(if has_prefixes && !broadcasts {
        "ERR PREFIX option requires BCAST mode to be enabled"
    } else if old.contains(Mode::ON) && old.contains(Mode::BCAST) != broadcasts {
        "ERR You can't switch BCAST mode on/off before disabling tracking for this client, and then re-enabling it \
         with a different mode."
    } else if broadcasts && new.intersects(OPTING) {
        "ERR OPTIN and OPTOUT are not compatible with BCAST"
    } else if new.contains(OPTING) {
        "ERR You can't specify both OPTIN mode and OPTOUT mode"
    } else if (old | new).contains(OPTING) {
        "ERR You can't switch OPTIN/OPTOUT mode before disabling tracking for this client, and then re-enabling it \
         with a different mode."
    } else {
        return Ok(());
    })
}

/// Replies once every shard knows that its changes are wanted.
struct StartBroadcasts {
    next_shard: usize,
}

impl Job for StartBroadcasts {
    fn step(&mut self, cx: &mut Context<'_>) -> Step {
        while self.next_shard < cx.keys.shard_count() {
            if !cx.keys.broadcast_from(self.next_shard) {
                return Step::Blocked;
            }
            self.next_shard += 1;
        }
        cx.reply.ok();
        Step::Done
    }
}

pub(super) fn caching(cx: &mut Context<'_>, args: Args<'_>) -> Outcome {
    const YES: (Mode, &str) =
        (Mode::OPTIN, "ERR CLIENT CACHING YES is only valid when tracking is enabled in OPTIN mode.");
    const NO: (Mode, &str) =
        (Mode::OPTOUT, "ERR CLIENT CACHING NO is only valid when tracking is enabled in OPTOUT mode.");
    if !cx.session.tracker.is_on() {
        return Err(Error::Said(
            "ERR CLIENT CACHING can be called only when the client is in tracking mode with OPTIN or OPTOUT mode enabled",
        ));
    }
    let (needed, refusal) = keyword(&args[2], &[("YES", YES), ("NO", NO)]).ok_or(Error::Syntax)?;
    if !cx.session.client.tracked.mode().contains(needed) {
        return Err(Error::Said(refusal));
    }
    cx.session.tracker.make_exception();
    cx.reply.ok();
    Ok(())
}

pub(super) fn info(cx: &mut Context<'_>, _: Args<'_>) -> Outcome {
    let (tracked, tracker) = (&cx.session.client.tracked, &cx.session.tracker);
    let mode = tracked.mode();
    let flags = [
        ("on", mode.contains(Mode::ON)),
        ("off", !mode.contains(Mode::ON)),
        ("bcast", mode.contains(Mode::BCAST)),
        ("optin", mode.contains(Mode::OPTIN)),
        ("caching-yes", mode.contains(Mode::OPTIN) && tracker.is_excepted()),
        ("optout", mode.contains(Mode::OPTOUT)),
        ("caching-no", mode.contains(Mode::OPTOUT) && tracker.is_excepted()),
        ("noloop", mode.contains(Mode::NOLOOP)),
        ("broken_redirect", mode.contains(Mode::BROKEN_REDIRECT)),
    ];
    let (flags, prefixes) = (flags.iter().filter(|(_, is_set)| *is_set), tracker.prefixes());
    cx.reply.map(3);
    cx.reply.bulk(b"flags");
    cx.reply.set(flags.clone().count());
    flags.for_each(|(name, _)| cx.reply.bulk(name.as_bytes()));
    cx.reply.bulk(b"redirect");
    cx.reply.integer(tracked.redirection());
    cx.reply.bulk(b"prefixes");
    cx.reply.array(prefixes.len());
    prefixes.iter().for_each(|prefix| cx.reply.bulk(prefix));
    Ok(())
}
