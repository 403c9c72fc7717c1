//! Entries that have been delivered and not acknowledged: listing, acknowledging, releasing and claiming them.

use collections::{Consumer, Draft, End, Group, Pending, Stream, StreamId, View};
use resp::{Args, Reply, parse_i64};

use super::groups::{enlisting, reserve_consumer, working_group};
use super::replies::{Backlog, reply_entry_at, reply_id, reply_list};
use super::search::{SLICE, search};
use super::{DELETES, READS, UPDATES, command, count, ids, now};
use crate::command::{Command, Flags, flags, tips};
use crate::commands::arguments::{integer, is, keyword};
use crate::context::{Context, Step};
use crate::error::{Error, Outcome, excerpt};

/// How many pending entries `XAUTOCLAIM` looks at for each that it may claim.
const ATTEMPTS: usize = 10;
/// The greatest `COUNT` that Redis's `XAUTOCLAIM` takes.
const MOST_CLAIMS: i64 = i64::MAX / 16;

pub(in crate::commands) const COMMANDS: &[Command] = &[
    command("xack", -4, xack, flags!(Flags: WRITE FAST STEADY))
        .keys(UPDATES)
        .docs("key group id [id ...]", "Takes entries off a group's pending ones."),
    command("xnack", -7, xnack, flags!(Flags: WRITE FAST STEADY)).keys(UPDATES).docs(
        "key group <SILENT|FAIL|FATAL> IDS numids id [id ...] [RETRYCOUNT count] [FORCE]",
        "Takes pending entries from their consumers, for any other to claim at once.",
    ),
    command("xpending", -3, xpending, Flags::READONLY).keys(READS).tips(tips::VARYING).docs(
        "key group [[IDLE min-idle-time] start end count [consumer]]",
        "Sums up a group's pending entries, or lists some.",
    ),
    command("xclaim", -6, xclaim, flags!(Flags: WRITE FAST)).keys(UPDATES).tips(tips::VARYING).docs(
        "key group consumer min-idle-time id [id ...] [IDLE ms] [TIME unix-time-milliseconds] [RETRYCOUNT count] \
         [FORCE] [JUSTID] [LASTID lastid]",
        "Gives pending entries to a consumer.",
    ),
    command("xautoclaim", -6, xautoclaim, flags!(Flags: WRITE FAST)).keys(DELETES).tips(tips::VARYING).docs(
        "key group consumer min-idle-time start [COUNT count] [JUSTID]",
        "Looks for pending entries that have been idle, and gives them to a consumer.",
    ),
];

fn xack(cx: &mut Context<'_>, args: Args<'_>) -> Outcome {
    cx.keys.announce_if_missing(&args[1]);
    let acknowledged = cx.keys.change::<Stream, _>(&args[1], |stream| {
        let Some(group) = stream.view().group(&args[2]) else { return Ok(0) };
        Ok(ids::all(args.skip(3).iter())?.filter(|&id| stream.acknowledge(&group, id)).count())
    })?;
    cx.reply.count(acknowledged);
    Ok(())
}

fn xnack(cx: &mut Context<'_>, args: Args<'_>) -> Outcome {
    // What each makes of an entry's count of deliveries.
    type Mode = fn(u64) -> u64;
    const MODES: [(&str, Mode); 3] =
        [("SILENT", |count| count.saturating_sub(1)), ("FAIL", |count| count), ("FATAL", |_| i64::MAX as u64)];
    cx.keys.admit_overdraft()?;
    let released = cx.keys.change::<Stream, _>(&args[1], |stream| {
        let group = working_group(stream.view(), &args[1], &args[2], "")?;
        let mode = keyword(&args[3], &MODES).ok_or(Error::Said("ERR mode must be SILENT, FAIL, or FATAL"))?;
        let (mut words, mut listed, mut deliveries, mut is_forced) = (args.skip(4), None, None, false);
        while let Some(word) = words.get(0) {
            if is(word, "IDS") && words.len() > 1 {
                let errors = ["ERR numids must be a positive integer", "ERR number of IDs doesn't match numids"];
                listed = Some(ids::counted(&mut words, errors)?);
            } else if is(word, "RETRYCOUNT") && words.len() > 1 {
                let count = u64::try_from(integer(&words[1])?);
                deliveries = Some(count.map_err(|_| Error::Said("ERR Invalid RETRYCOUNT value, must be >= 0"))?);
                words = words.skip(2);
            } else if is(word, "FORCE") {
                (is_forced, words) = (true, words.skip(1));
            } else {
                return Err(Error::quoting(&[b"ERR Unrecognized XNACK option '", excerpt(word, usize::MAX), b"'"]));
            }
        }
        let ids = ids::all(listed.ok_or(Error::Said("ERR syntax error, expected IDS keyword"))?)?;
        let released = ids.filter_map(|id| {
            let pending = stream.view().find_pending(&group, id).map(|pending| pending.deliveries);
            let before = pending.or_else(|| (is_forced && stream.view().get(id).is_some()).then_some(0));
            before.map(|before| stream.release(&group, id, deliveries.unwrap_or(mode(before))))
        });
        Ok(released.count())
    })?;
    cx.keys.slot(&args[1]).note_format();
    cx.reply.count(released);
    Ok(())
}

/// The latest delivery of an entry that has been idle for so long. `None` if any will do.
fn delivered_by(least_idle: i64, now: u64) -> Option<i64> {
    (least_idle > 0).then(|| now as i64 - least_idle)
}

/// One that has been released is idle enough for anybody.
fn is_idle(pending: &Pending, delivered_by: i64) -> bool {
    !pending.has_owner() || pending.delivered_at as i64 <= delivered_by
}

fn xpending(cx: &mut Context<'_>, args: Args<'_>) -> Outcome {
    if args.len() == 3 {
        return summarize(cx, args);
    }
    if !(6..=9).contains(&args.len()) {
        return Err(Error::Syntax);
    }
    let (least_idle, rest) = if is(&args[3], "IDLE") { (integer(&args[4])?, args.skip(5)) } else { (0, args.skip(3)) };
    let most = count(rest.get(2).ok_or(Error::Syntax)?)?;
    let (ids, now) = (ids::range(&rest[0], &rest[1])?, now(cx));
    let stream = cx.keys.view(&args[1])?;
    let group = working_group(stream, &args[1], &args[2], "")?;
    let mut backlog = match rest.get(3).map(|name| stream.consumer(&group, name)) {
        Some(None) => {
            cx.reply.array(0);
            return Ok(());
        }
        consumer => Backlog::of(&group, consumer.flatten().as_ref()),
    };
    backlog.ids = ids;
    let write = move |reply: &mut Reply, stream: View<'_, Stream>, group: &Group<'_>, pending: Pending| {
        reply.array(4);
        reply_id(reply, pending.id);
        reply.bulk(stream.owner(group, &pending));
        reply.integer(if pending.has_owner() { now.saturating_sub(pending.delivered_at) as i64 } else { -1 });
        reply.integer(pending.deliveries as i64);
    };
    let Some(latest) = delivered_by(least_idle, now) else {
        backlog.reply(cx.reply, stream, most, write);
        return Ok(());
    };
    let look = move |stream: View<'_, Stream>, found: &mut Vec<Pending>| {
        let unseen = backlog.iter(stream);
        let is_last = unseen.len() <= SLICE;
        let seen = unseen.take(SLICE).inspect(|pending| backlog.pass(pending.id));
        found.extend(seen.filter(|pending| is_idle(pending, latest)).take(most - found.len()));
        if is_last || found.len() == most { Step::Done } else { Step::More }
    };
    let group = group.unnamed();
    let job = search(cx.reply, stream, look, move |reply, stream, found| {
        reply_list(reply, stream, found, move |reply, stream, pending| write(reply, stream, &group, pending));
    });
    job.into_iter().for_each(|job| cx.defer(job));
    Ok(())
}

fn summarize(cx: &mut Context<'_>, args: Args<'_>) -> Outcome {
    let stream = cx.keys.view(&args[1])?;
    let (group, mut next) = (working_group(stream, &args[1], &args[2], "")?.unnamed(), 0);
    let look = move |stream: View<'_, Stream>, owners: &mut Vec<(usize, usize)>| {
        let unseen = stream.consumers(&group, next);
        let is_last = unseen.len() <= SLICE;
        let counts = unseen.take(SLICE).map(|consumer| Backlog::of(&group, Some(&consumer)).len(stream));
        owners.extend((next..).zip(counts).filter(|&(_, count)| count > 0));
        next += SLICE;
        if is_last { Step::Done } else { Step::More }
    };
    let job = search(cx.reply, stream, look, move |reply, stream, owners| reply_summary(reply, stream, group, owners));
    job.into_iter().for_each(|job| cx.defer(job));
    Ok(())
}

/// `owners` has the rank of each consumer that has pending entries, and their number.
fn reply_summary(reply: &mut Reply, stream: View<'_, Stream>, group: Group<'static>, owners: Vec<(usize, usize)>) {
    let total = Backlog::of(&group, None).len(stream);
    reply.array(4);
    reply.count(total);
    for end in [End::Front, End::Back] {
        match stream.pending(&group, StreamId::MIN..=StreamId::MAX, end).next() {
            Some(pending) => reply_id(reply, pending.id),
            None => reply.null(),
        }
    }
    if total == 0 {
        return reply.null_array();
    }
    reply_list(reply, stream, owners, move |reply, stream, (rank, count)| {
        reply.array(2);
        reply.bulk(stream.consumers(&group, rank).next().expect("it was counted").name);
        reply.bulk(itoa::Buffer::new().format(count).as_bytes());
    });
}

/// The terms on which entries are claimed, and what has come of them.
#[derive(Default)]
struct Claim {
    delivered_by: Option<i64>,
    delivered_at: u64,
    deliveries: Option<u64>,
    is_forced: bool,
    just_ids: bool,
    claimed: Vec<StreamId>,
    /// Those that were pending, and that the stream no longer has.
    dropped: Vec<StreamId>,
}

fn number(word: &[u8], what: &str, command: &str) -> Outcome<i64> {
    parse_i64(word).ok_or_else(|| Error::other(format_args!("Invalid {what} argument for {command}")))
}

impl Claim {
    fn new(least_idle: &[u8], now: u64, command: &str) -> Outcome<Claim> {
        let delivered_by = delivered_by(number(least_idle, "min-idle-time", command)?, now);
        Ok(Claim { delivered_by, delivered_at: now, ..Claim::default() })
    }

    /// Reads the options of `XCLAIM`, and returns its `LASTID`.
    fn parse<'a>(&mut self, mut words: impl ExactSizeIterator<Item = &'a [u8]>, now: u64) -> Outcome<StreamId> {
        let past = |time: i64| u64::try_from(time).map_or(now, |time| time.min(now));
        let mut last_id = StreamId::MIN;
        while let Some(word) = words.next() {
            let mut value_of = |option| is(word, option).then(|| words.next()).flatten();
            if is(word, "FORCE") {
                self.is_forced = true;
            } else if is(word, "JUSTID") {
                self.just_ids = true;
            } else if let Some(idle) = value_of("IDLE") {
                self.delivered_at = past((now as i64).saturating_sub(number(idle, "IDLE option", "XCLAIM")?));
            } else if let Some(time) = value_of("TIME") {
                self.delivered_at = past(number(time, "TIME option", "XCLAIM")?);
            } else if let Some(count) = value_of("RETRYCOUNT") {
                self.deliveries = number(count, "RETRYCOUNT option", "XCLAIM")?.try_into().ok();
            } else if let Some(id) = value_of("LASTID") {
                last_id = ids::id(id)?;
            } else {
                return Err(Error::quoting(&[b"ERR Unrecognized XCLAIM option '", excerpt(word, usize::MAX), b"'"]));
            }
        }
        Ok(last_id)
    }

    fn attempt(
        &mut self,
        stream: &mut Draft<'_, Stream>,
        group: &Group<'_>,
        consumer: &mut Consumer<'_>,
        id: StreamId,
    ) {
        if stream.view().get(id).is_none() {
            return self.dropped.extend(stream.acknowledge(group, id).then_some(id));
        }
        let (before, after) = match stream.view().find_pending(group, id) {
            Some(pending) if self.delivered_by.is_none_or(|latest| is_idle(&pending, latest)) => {
                (pending.deliveries, pending.one_more())
            }
            None if self.is_forced => (1, 2),
            _ => return,
        };
        let deliveries = self.deliveries.unwrap_or(if self.just_ids { before } else { after });
        stream.claim(group, consumer, id, self.delivered_at, deliveries);
        stream.activate(group, consumer);
        self.claimed.push(id);
    }
}

/// The entries with these ids, or just the ids.
fn reply_listed(reply: &mut Reply, stream: View<'_, Stream>, ids: Vec<StreamId>, just_ids: bool) {
    reply_list(
        reply,
        stream,
        ids,
        move |reply, stream, id| {
            if just_ids { reply_id(reply, id) } else { reply_entry_at(reply, stream, id) }
        },
    );
}

fn xclaim(cx: &mut Context<'_>, args: Args<'_>) -> Outcome {
    let now = now(cx);
    cx.keys.admit_overdraft()?;
    reserve_consumer(cx.keys, [&args[1]].into_iter(), [&args[2], &args[3]])?;
    cx.keys.change_as::<Stream, _>(enlisting(cx.keys, &args[1], [&args[2], &args[3]]), &args[1], |stream| {
        let mut group = working_group(stream.view(), &args[1], &args[2], "")?;
        let mut claim = Claim::new(&args[4], now, "XCLAIM")?;
        let wanted = args.skip(5).iter().map_while(|word| ids::id(word).ok());
        let last_id = claim.parse(args.skip(5 + wanted.clone().count()).iter(), now)?;
        if last_id > group.last_id {
            group.last_id = last_id;
            stream.update_group(&group);
        }
        let mut consumer = stream.enlist(&group, &args[3], now);
        wanted.for_each(|id| claim.attempt(stream, &group, &mut consumer, id));
        reply_listed(cx.reply, stream.view(), claim.claimed, claim.just_ids);
        Ok(())
    })
}

fn xautoclaim(cx: &mut Context<'_>, args: Args<'_>) -> Outcome {
    let now = now(cx);
    let (mut claim, start) = (Claim::new(&args[4], now, "XAUTOCLAIM")?, ids::start(&args[5])?);
    let (mut most, mut words) = (100, args.skip(6).iter());
    while let Some(word) = words.next() {
        if is(word, "JUSTID") {
            claim.just_ids = true;
        } else {
            let count = parse_i64(words.next().filter(|_| is(word, "COUNT")).ok_or(Error::Syntax)?);
            let count = count.filter(|count| (1..=MOST_CLAIMS).contains(count));
            most = count.ok_or(Error::Said("ERR COUNT must be > 0"))? as usize;
        }
    }
    cx.keys.admit_overdraft()?;
    reserve_consumer(cx.keys, [&args[1]].into_iter(), [&args[2], &args[3]])?;
    cx.keys.change_as::<Stream, _>(enlisting(cx.keys, &args[1], [&args[2], &args[3]]), &args[1], |stream| {
        let group = working_group(stream.view(), &args[1], &args[2], "")?;
        let mut consumer = stream.enlist(&group, &args[3], now);
        let first_from =
            |stream: View<'_, Stream>, id| Some(stream.pending(&group, id..=StreamId::MAX, End::Front).next()?.id);
        let (mut next, mut attempts) = (first_from(stream.view(), start), 0..most * ATTEMPTS);
        while let Some(id) =
            next.filter(|_| claim.claimed.len() + claim.dropped.len() < most && attempts.next().is_some())
        {
            claim.attempt(stream, &group, &mut consumer, id);
            next = id.next().and_then(|id| first_from(stream.view(), id));
        }
        cx.reply.array(3);
        reply_id(cx.reply, next.unwrap_or_default());
        reply_listed(cx.reply, stream.view(), claim.claimed, claim.just_ids);
        reply_listed(cx.reply, stream.view(), claim.dropped, true);
        Ok(())
    })
}
