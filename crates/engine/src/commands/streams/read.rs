//! `XREAD` and `XREADGROUP`: following several streams, alone or as a group's consumer.

use std::ops::Range;

use collections::{Draft, End, Group, Kind, Pending, Stream, StreamId, View};
use resp::{Args, OwnedArgs, Reply, parse_i64};
use store::UnixMillis;

use super::groups::{enlisting, reserve_consumer, working_group};
use super::replies::{Backlog, reply_claimed, reply_each, reply_entries, reply_entry_at};
use super::{command, count, ids, now};
use crate::blocking::{Want, timeout_in_millis};
use crate::command::{Command, KeySpec, Search, flags};
use crate::commands::arguments::{is, or_all};
use crate::commands::items::reply_items;
use crate::context::Context;
use crate::error::{Error, Outcome};

pub(in crate::commands) const COMMANDS: &[Command] = &[
    command("xread", -4, |cx, args| read(cx, args, false), flags!(Flags: READONLY BLOCKING))
        .keys(&[KeySpec::new(1, Search::Streams, flags!(KeyUse: RO ACCESS))])
        .docs(
            "[COUNT count] [BLOCK milliseconds] STREAMS key [key ...] id [id ...]",
            "Gives the entries of streams that follow some ids, and may wait for one.",
        ),
    command("xreadgroup", -7, |cx, args| read(cx, args, true), flags!(Flags: WRITE BLOCKING))
        .keys(&[KeySpec::new(4, Search::Streams, flags!(KeyUse: RO ACCESS))])
        .docs(
            "GROUP group consumer [COUNT count] [BLOCK milliseconds] [CLAIM min-idle-time] [NOACK] \
             STREAMS key [key ...] id [id ...]",
            "Gives a consumer entries that are new to its group, or its pending ones again. It may wait for new ones.",
        ),
];

const IN_GROUP: &str = " in XREADGROUP with GROUP option";
/// The most entries of one stream that are made pending, or delivered again, for a reader that sets no limit. Each is a
/// write, and the stream is locked for them all.
const MOST_UNASKED: usize = 10_000;

#[derive(Default)]
struct Options<'a> {
    /// The names of a group and a consumer.
    reader: Option<[&'a [u8]; 2]>,
    most: usize,
    blocks: bool,
    deadline: Option<UnixMillis>,
    no_ack: bool,
    /// Pending entries that have been idle for so long come before new ones.
    least_idle: Option<u64>,
    /// Where the keys start, and how many there are. Their ids follow them.
    first: usize,
    keys: usize,
}

impl<'a> Options<'a> {
    fn parse(args: Args<'a>, in_group: bool, now: UnixMillis) -> Outcome<Options<'a>> {
        let only_in_group = |option: &str| match in_group {
            true => Ok(()),
            false => Err(Error::other(format_args!(
                "The {option} option is only supported by XREADGROUP. You called XREAD instead."
            ))),
        };
        let (mut options, mut words) = (Options { most: usize::MAX, ..Options::default() }, args.skip(1).iter());
        loop {
            let word = words.next().ok_or(Error::Syntax)?;
            if is(word, "NOACK") {
                only_in_group("NOACK")?;
                options.no_ack = true;
                continue;
            }
            let value = words.next().ok_or(Error::Syntax)?;
            if is(word, "STREAMS") {
                break;
            } else if is(word, "COUNT") {
                options.most = or_all(count(value)?);
            } else if is(word, "CLAIM") {
                only_in_group("CLAIM")?;
                let idle =
                    parse_i64(value).ok_or(Error::Said("ERR min-idle-time is not an integer or out of range"))?;
                options.least_idle =
                    Some(idle.try_into().map_err(|_| Error::Said("ERR min-idle-time must be a positive integer"))?);
            } else if is(word, "BLOCK") {
                (options.blocks, options.deadline) = (true, timeout_in_millis(value, now)?);
            } else {
                options.reader = Some([value, words.next().filter(|_| is(word, "GROUP")).ok_or(Error::Syntax)?]);
                only_in_group("GROUP")?;
            }
        }
        let rest = words.len() + 1;
        if rest % 2 == 1 {
            let (name, ids) = if in_group { ("xreadgroup", " or '>'") } else { ("xread", ", '+', or '$'") };
            let fault =
                format!("Unbalanced '{name}' list of streams: for each stream key an ID{ids} must be specified.");
            return Err(Error::other(fault));
        }
        if in_group && options.reader.is_none() {
            return Err(Error::Said("ERR Missing GROUP option for XREADGROUP"));
        }
        Ok(Options { first: args.len() - rest, keys: rest / 2, ..options })
    }

    fn most_pending(&self) -> usize {
        if self.most == usize::MAX { MOST_UNASKED } else { self.most }
    }

    /// When a group may next have an entry for this reader to claim.
    fn next_claim(&self, stream: View<'_, Stream>, group: &Group<'_>) -> Option<u64> {
        self.least_idle.and_then(|idle| Some(stream.earliest_delivery(group)?.saturating_add(idle)))
    }

    /// Each key with its id.
    fn streams(&self, args: Args<'a>) -> impl Iterator<Item = (&'a [u8], &'a [u8])> + Clone + use<'a> {
        args.skip(self.first).iter().zip(args.skip(self.first + self.keys).iter())
    }

    /// Starts a stream's part of the reply. If it is the only one, this starts the reply too.
    fn announce(&self, reply: &mut Reply, key: &[u8]) {
        if self.keys == 1 {
            reply.nested_map(1);
        }
        reply.nested_pair();
        reply.bulk(key);
    }
}

/// The id that `XREAD` reads on from.
fn position(stream: View<'_, Stream>, word: &[u8]) -> Outcome<StreamId> {
    match word {
        b"$" => Ok(stream.last_id()),
        b"+" => Ok(stream.outermost_id(End::Back).and_then(StreamId::previous).unwrap_or_default()),
        b">" => Err(Error::Said(
            "ERR The > ID can be specified only when calling XREADGROUP using the GROUP <group> <consumer> option.",
        )),
        _ => ids::id(word),
    }
}

/// The id that a consumer reads its pending entries from. `None` asks for new ones, as the greatest id does too.
fn history_start(word: &[u8]) -> Outcome<Option<StreamId>> {
    match word {
        b">" => Ok(None),
        &[sign @ (b'$' | b'+')] => Err(Error::other(format_args!(
            "The {0} ID is meaningless in the context of XREADGROUP: you want to read the history of this consumer by \
             specifying a proper ID, or use the > ID to get new messages. The {0} ID would just return an empty result \
             set.",
            char::from(sign)
        ))),
        _ => Ok(ids::id(word)?.next()),
    }
}

fn read(cx: &mut Context<'_>, args: Args<'_>, in_group: bool) -> Outcome {
    let now = now(cx);
    let options = Options::parse(args, in_group, cx.keys.now)?;
    let (mut has_news, mut grows) = (false, false);
    for (key, id) in options.streams(args) {
        let stream = cx.keys.view(key)?;
        let last_read = match options.reader {
            Some([group, consumer]) => {
                let group = working_group(stream, key, group, IN_GROUP)?;
                let makes_pending = history_start(id)?.is_none() && !options.no_ack && group.last_id < stream.last_id();
                let may_claim = options.next_claim(stream, &group).is_some_and(|time| time <= now);
                has_news |= may_claim;
                grows = grows || makes_pending || may_claim || stream.consumer(&group, consumer).is_none();
                group.last_id
            }
            None => position(stream, id)?,
        };
        has_news |= Some(last_read) < stream.outermost_id(End::Back);
    }
    // A consumer that is woken for nothing leaves no trace, and so can be deleted while it waits.
    if cx.session.is_stand_in && !has_news {
        return wait(cx, args, &options);
    }
    if let Some(reader) = options.reader.filter(|_| grows) {
        cx.keys.admit_overdraft()?;
        reserve_consumer(cx.keys, options.streams(args).map(|(key, _)| key), reader)?;
    }
    // With several keys, only the end tells how many have anything.
    let (mut draft, mut served) = (cx.reply.draft(), 0);
    let reply = if options.keys == 1 { &mut *cx.reply } else { &mut draft };
    for (key, id) in options.streams(args) {
        served += usize::from(match options.reader {
            Some(reader) => cx.keys.change_as(enlisting(cx.keys, key, reader), key, |stream| {
                consume(reply, stream, &options, reader, (key, id), now)
            })?,
            None => {
                // Redis looks for each key twice.
                cx.keys.announce_if_missing(key);
                follow(reply, cx.keys.find_view(key)?, &options, (key, id))?
            }
        });
    }
    if served == 0 && options.blocks {
        return wait(cx, args, &options);
    } else if served == 0 {
        cx.reply.null_array();
    } else if options.keys > 1 {
        cx.reply.nested_map(served);
        cx.reply.append(draft);
    }
    Ok(())
}

fn wait(cx: &mut Context<'_>, args: Args<'_>, options: &Options<'_>) -> Outcome {
    let want = if options.reader.is_some() { Want::ANY_CHANGE } else { Want::new(Kind::Stream) };
    let keys = options.streams(args).map(|(key, _)| key);
    let next_claim = |key| {
        let stream = cx.keys.find_view(key).ok()?;
        options.next_claim(stream, &stream.group(options.reader?[0])?)
    };
    let alarm = options.least_idle.and_then(|_| keys.clone().filter_map(next_claim).min());
    let alarm = alarm.and_then(|time| time.try_into().ok()).map_or(UnixMillis::NEVER, UnixMillis);
    if options.streams(args).all(|(_, id)| id != b"$") {
        return cx.block_with_alarm(args, keys, want, options.deadline, alarm);
    }
    // `$` stands for the last id now, not for the last when the reader is woken.
    let ids = options.streams(args).map(|(key, id)| match id {
        b"$" => Ok(cx.keys.find_view::<Stream>(key)?.last_id().text().to_vec()),
        _ => Ok(id.to_vec()),
    });
    let ids: Vec<_> = ids.collect::<Outcome<_>>()?;
    let words = args.iter().take(options.first + options.keys).chain(ids.iter().map(Vec::as_slice));
    cx.block(words.collect::<OwnedArgs>().args(), keys, want, options.deadline)
}

/// Replies for one stream of `XREAD`, if it has anything. Returns whether it has.
fn follow(
    reply: &mut Reply,
    stream: View<'_, Stream>,
    options: &Options<'_>,
    (key, id): (&[u8], &[u8]),
) -> Outcome<bool> {
    let ranks = stream.after(position(stream, id)?);
    if ranks.is_empty() {
        return Ok(false);
    }
    options.announce(reply, key);
    reply_entries(reply, stream, ranks, End::Front, options.most);
    Ok(true)
}

/// The entries that were claimed, and then the new ones of some ranks.
fn reply_with_claims(reply: &mut Reply, stream: View<'_, Stream>, claimed: Vec<Pending>, new: Range<usize>, now: u64) {
    reply.array(claimed.len() + new.len());
    reply_each(reply, stream, claimed, move |reply, stream, Pending { id, delivered_at, deliveries, .. }| {
        reply_claimed(reply, stream.get(id).expect("it was claimed"), now - delivered_at, deliveries)
    });
    reply_items(reply, stream, new, End::Front, |reply, entry| reply_claimed(reply, entry, 0, 0));
}

/// As [`follow`], for `XREADGROUP`.
fn consume(
    reply: &mut Reply,
    stream: &mut Draft<'_, Stream>,
    options: &Options<'_>,
    [group, consumer]: [&[u8]; 2],
    (key, id): (&[u8], &[u8]),
    now: u64,
) -> Outcome<bool> {
    let mut group = working_group(stream.view(), key, group, IN_GROUP)?;
    let mut consumer = stream.enlist(&group, consumer, now);
    let Some(start) = history_start(id)? else {
        let claimed = match options.least_idle.and_then(|idle| now.checked_sub(idle)) {
            Some(delivered_by) => stream.reclaim(&mut group, &consumer, delivered_by, options.most_pending()),
            None => Vec::new(),
        };
        let (owner, most) =
            if options.no_ack { (None, options.most) } else { (Some(&consumer), options.most_pending()) };
        let ranks = stream.deliver(&mut group, owner, most - claimed.len());
        if ranks.is_empty() && claimed.is_empty() {
            return Ok(false);
        }
        if !options.no_ack || !claimed.is_empty() {
            stream.activate(&group, &mut consumer);
        }
        options.announce(reply, key);
        match options.least_idle {
            None => reply_entries(reply, stream.view(), ranks, End::Front, options.most),
            Some(_) => reply_with_claims(reply, stream.view(), claimed, ranks, now),
        }
        return Ok(true);
    };
    let mut backlog = Backlog::of(&group, Some(&consumer));
    backlog.ids = start..=StreamId::MAX;
    let is_there = |pending: &Pending| stream.view().get(pending.id).is_some();
    let again: Vec<_> = backlog.iter(stream.view()).take(options.most_pending()).filter(is_there).collect();
    again.into_iter().for_each(|pending| stream.claim(&group, &consumer, pending.id, now, pending.one_more()));
    options.announce(reply, key);
    backlog.reply(reply, stream.view(), options.most_pending(), |reply, stream, _, pending| {
        reply_entry_at(reply, stream, pending.id)
    });
    Ok(true)
}
