//! Publishing and subscribing.

use std::mem;

use resp::{Args, GlobMatch, OwnedArgs, Protocol, Reply};

use super::introspect::{help_for, misused, reply_help};
use crate::client::Replies;
use crate::command::{Command, Flags, Handler, KeySpec, KeyUse, Scope, flags};
use crate::context::{Context, Job, Step};
use crate::error::{Error, Outcome};
use crate::pubsub::{Name, Search, Topic, memory_for};

const CHANNELS_PER_STEP: usize = 128;
const MATCHING_PER_STEP: usize = 32 * 1024;

const ANY_TIME: Flags = flags!(Flags: PUBSUB LOADING STALE);
const LEAVING: Flags = ANY_TIME.union(Flags::NOSCRIPT);
const JOINING: Flags = LEAVING.union(Flags::DENYOOM);
const PUBLISHING: Flags = ANY_TIME.union(flags!(Flags: FAST MAY_REPLICATE));

/// A cluster client routes a shard channel as it does a key.
const SHARD_CHANNEL: &[KeySpec] = &[KeySpec::at(1, KeyUse::NOT_KEY)];
const SHARD_CHANNELS: &[KeySpec] = &[KeySpec::from(1, 1, KeyUse::NOT_KEY)];

const fn declare(name: &'static str, arity: i32, flags: Flags, handler: Handler) -> Command {
    Command::new(name, arity, handler).flags(flags).categories(flags!(Categories: PUBSUB))
}

pub(super) const COMMANDS: &[Command] = &[
    declare("subscribe", -2, JOINING, |cx, args| subscribe(cx, args, Topic::Channel))
        .docs("channel [channel ...]", "Has this connection sent what is published to the channels."),
    declare("psubscribe", -2, JOINING, |cx, args| subscribe(cx, args, Topic::Pattern))
        .docs("pattern [pattern ...]", "Has this connection sent what is published to any channel that matches."),
    declare("ssubscribe", -2, JOINING, |cx, args| subscribe(cx, args, Topic::ShardChannel))
        .keys(SHARD_CHANNELS)
        .scope(Scope::Nothing)
        .docs("shardchannel [shardchannel ...]", "Has this connection sent what is published to the shard channels."),
    declare("unsubscribe", -1, LEAVING, |cx, args| unsubscribe(cx, args, Topic::Channel))
        .docs("[channel [channel ...]]", "Ends subscriptions to these channels, or to all."),
    declare("punsubscribe", -1, LEAVING, |cx, args| unsubscribe(cx, args, Topic::Pattern))
        .docs("[pattern [pattern ...]]", "Ends subscriptions to these patterns, or to all."),
    declare("sunsubscribe", -1, LEAVING, |cx, args| unsubscribe(cx, args, Topic::ShardChannel))
        .keys(SHARD_CHANNELS)
        .scope(Scope::Nothing)
        .docs("[shardchannel [shardchannel ...]]", "Ends subscriptions to these shard channels, or to all."),
    // It is not steady, as its time depends on the subscriptions.
    declare("publish", 3, PUBLISHING, publish)
        .docs("channel message", "Sends a message to a channel's subscribers, and gives their number."),
    declare("spublish", 3, PUBLISHING, spublish)
        .keys(SHARD_CHANNEL)
        .scope(Scope::Nothing)
        .docs("shardchannel message", "Sends a message to a shard channel's subscribers, and gives their number."),
    Command::container("pubsub", SUBCOMMANDS).docs("", "Inspects subscriptions."),
];

const SUBCOMMANDS: &[Command] = &[
    declare("pubsub|channels", -2, ANY_TIME, |cx, args| channels(cx, args, Topic::Channel))
        .docs("[pattern]", "Lists the channels that have a subscriber."),
    declare("pubsub|numsub", -2, ANY_TIME, |cx, args| numsub(cx, args, Topic::Channel))
        .docs("[channel [channel ...]]", "Counts each channel's subscribers, without those to patterns."),
    declare("pubsub|numpat", 2, ANY_TIME, numpat).docs("", "Counts the patterns that have a subscriber."),
    declare("pubsub|shardchannels", -2, ANY_TIME, |cx, args| channels(cx, args, Topic::ShardChannel))
        .docs("[pattern]", "Lists the shard channels that have a subscriber."),
    declare("pubsub|shardnumsub", -2, ANY_TIME, |cx, args| numsub(cx, args, Topic::ShardChannel))
        .docs("[shardchannel [shardchannel ...]]", "Counts each shard channel's subscribers."),
    help_for("pubsub|help", |cx, _| reply_help(cx, "pubsub")),
];

fn subscribe(cx: &mut Context<'_>, args: Args<'_>, topic: Topic) -> Outcome {
    if topic == Topic::ShardChannel && cx.keys.in_transaction {
        return Err(Error::Said("ERR SSUBSCRIBE isn't allowed for a DENY BLOCKING client"));
    }
    cx.reserve_client_memory(args.skip(1).iter().map(memory_for).sum())?;
    for name in args.skip(1).iter() {
        cx.engine.pubsub.join(cx.session, topic, name);
        confirm(cx, ["subscribe", "psubscribe", "ssubscribe"][topic as usize], topic, Some(name));
    }
    Ok(())
}

fn unsubscribe(cx: &mut Context<'_>, args: Args<'_>, topic: Topic) -> Outcome {
    if args.len() > 1 {
        args.skip(1).iter().for_each(|name| part(cx, topic, Some(name)));
    } else if cx.session.client.subscription_count(topic) == 0 {
        part(cx, topic, None);
    } else {
        while let Some(name) = cx.session.client.first_subscription(topic) {
            part(cx, topic, Some(&name));
        }
    }
    Ok(())
}

/// Whatever was posted for the subscription goes before the confirmation.
fn part(cx: &mut Context<'_>, topic: Topic, name: Option<&[u8]>) {
    if let Some(name) = name {
        cx.engine.pubsub.part(cx.session, topic, name);
    }
    if !cx.keys.in_transaction {
        cx.deliver();
    } else if cx.reply.protocol == Protocol::Resp2 && cx.session.subscriptions.is_empty() && !is_muted(cx) {
        // It could only follow the reply to `EXEC`, where it would pass for the next reply.
        cx.session.client.inbox.discard(cx.engine);
    }
    confirm(cx, ["unsubscribe", "punsubscribe", "sunsubscribe"][topic as usize], topic, name);
}

fn is_muted(cx: &Context<'_>) -> bool {
    cx.session.replies != Replies::On
}

fn confirm(cx: &mut Context<'_>, kind: &str, topic: Topic, name: Option<&[u8]>) {
    let client = &cx.session.client;
    let count = match topic {
        Topic::ShardChannel => client.subscription_count(topic),
        _ => client.subscription_count(Topic::Channel) + client.subscription_count(Topic::Pattern),
    };
    let write = |reply: &mut Reply| {
        reply.push_message(3);
        reply.bulk(kind.as_bytes());
        match name {
            Some(name) => reply.bulk(name),
            None => reply.null(),
        }
        reply.count(count);
    };
    // A confirmation is a message, so it is sent even if the reply to `EXEC` is not.
    if cx.keys.in_transaction && is_muted(cx) { cx.keys.books.post.send(client, write) } else { write(cx.reply) }
}

fn publish(cx: &mut Context<'_>, args: Args<'_>) -> Outcome {
    cx.keys.books.tell_replicas(b"PUBLISH", args);
    let (post, mut search) = (&mut cx.keys.books.post, Search::default());
    post.publish_to_channel(Topic::Channel, &args[1], &args[2], &mut search);
    if post.publish_to_patterns(&args[1], &args[2], &mut search) {
        cx.reply.count(search.receivers);
    } else {
        cx.defer(Publication { args: args.into(), search });
    }
    Ok(())
}

/// A message that has many or long patterns to be matched against.
struct Publication {
    args: OwnedArgs,
    search: Search,
}

impl Job for Publication {
    fn step(&mut self, cx: &mut Context<'_>) -> Step {
        let args = self.args.args();
        if !cx.keys.books.post.publish_to_patterns(&args[1], &args[2], &mut self.search) {
            return Step::More;
        }
        cx.reply.count(self.search.receivers);
        Step::Done
    }

    fn memory(&self) -> usize {
        self.args.memory() - self.args.large_bytes()
    }
}

fn spublish(cx: &mut Context<'_>, args: Args<'_>) -> Outcome {
    cx.keys.books.tell_replicas(b"SPUBLISH", args);
    let mut search = Search::default();
    cx.keys.books.post.publish_to_channel(Topic::ShardChannel, &args[1], &args[2], &mut search);
    cx.reply.count(search.receivers);
    Ok(())
}

fn channels(cx: &mut Context<'_>, args: Args<'_>, topic: Topic) -> Outcome {
    if args.len() > 3 {
        return Err(misused("pubsub", &args[1]));
    }
    let (pattern, found) = (args.get(2).map(Vec::from), cx.reply.draft());
    cx.defer(Listing { topic, pattern, last: None, unfinished: None, found, count: 0 });
    Ok(())
}

struct Listing {
    topic: Topic,
    pattern: Option<Vec<u8>>,
    /// The last channel that was looked at, and how far its match has got if that is not over.
    last: Option<Name>,
    unfinished: Option<GlobMatch>,
    found: Reply,
    count: usize,
}

impl Job for Listing {
    fn step(&mut self, cx: &mut Context<'_>) -> Step {
        let mut budget = MATCHING_PER_STEP;
        for _ in 0..CHANNELS_PER_STEP {
            if self.unfinished.is_none() {
                self.last = cx.engine.pubsub.channel_after(self.topic, self.last.as_deref());
            }
            let Some(name) = &self.last else {
                cx.reply.array(self.count);
                cx.reply.append(mem::take(&mut self.found));
                return Step::Done;
            };
            let mut state = self.unfinished.take().unwrap_or_default();
            match self.pattern.as_ref().map_or(Some(true), |pattern| state.advance(pattern, name, false, &mut budget)) {
                Some(true) => {
                    self.found.bulk(name);
                    self.count += 1;
                }
                Some(false) => {}
                None => {
                    self.unfinished = Some(state);
                    break;
                }
            }
        }
        Step::More
    }

    fn memory(&self) -> usize {
        self.found.memory() + self.pattern.as_ref().map_or(0, Vec::len)
    }
}

fn numsub(cx: &mut Context<'_>, args: Args<'_>, topic: Topic) -> Outcome {
    cx.reply.array(2 * (args.len() - 2));
    for channel in args.skip(2).iter() {
        cx.reply.bulk(channel);
        cx.reply.count(cx.engine.pubsub.subscribers(topic, channel));
    }
    Ok(())
}

fn numpat(cx: &mut Context<'_>, _: Args<'_>) -> Outcome {
    cx.reply.count(cx.engine.pubsub.count(Topic::Pattern));
    Ok(())
}
