//! `XDELEX` and `XACKDEL`: deleting entries with regard to the groups that refer to them.

use collections::{Draft, Stream, StreamId};
use resp::Args;

use super::ids;
use crate::commands::arguments::{is, keyword};
use crate::context::Context;
use crate::error::{Error, Outcome};
use crate::events::{Event, Events};
use crate::keyspace::Keyspace;

/// The replies for an id.
const NOT_FOUND: i64 = -1;
const DELETED: i64 = 1;
const STILL_AWAITED: i64 = 2;

/// What becomes of an entry that groups have pending.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(super) enum Policy {
    /// It goes, and stays pending.
    #[default]
    KeepReferences,
    DropReferences,
    /// It stays, as one does that a group has yet to read.
    OnlyAcknowledged,
}

impl Policy {
    #[inline]
    pub fn named(word: &[u8]) -> Option<Policy> {
        const NAMES: [(&str, Policy); 3] = [
            ("KEEPREF", Policy::KeepReferences),
            ("DELREF", Policy::DropReferences),
            ("ACKED", Policy::OnlyAcknowledged),
        ];
        keyword(word, &NAMES)
    }

    /// Returns the reply for the id.
    fn delete(self, stream: &mut Draft<'_, Stream>, id: StreamId) -> i64 {
        match self {
            Policy::OnlyAcknowledged if stream.view().is_awaited(id) => return STILL_AWAITED,
            Policy::DropReferences => stream.drop_references(id),
            _ => {}
        }
        if stream.remove(id) { DELETED } else { NOT_FOUND }
    }
}

/// The policy, and the words of the ids.
fn parse(mut words: Args<'_>) -> Outcome<(Policy, impl ExactSizeIterator<Item = &[u8]> + Clone)> {
    let (mut policy, mut listed) = (None, None);
    while let Some(word) = words.get(0) {
        if is(word, "IDS") && words.len() > 1 {
            let errors = [
                "ERR Number of IDs must be a positive integer",
                "ERR The `numids` parameter must match the number of arguments",
            ];
            listed = Some(ids::counted(&mut words, errors)?);
        } else {
            policy = Some(Policy::named(word).filter(|_| policy.is_none()).ok_or(Error::Syntax)?);
            words = words.skip(1);
        }
    }
    Ok((policy.unwrap_or_default(), listed.ok_or(Error::Syntax)?))
}

/// Lets `delete` work on a stream, and announces it if any entry has gone.
fn change(keys: &mut Keyspace, key: &[u8], delete: impl FnOnce(&mut Draft<'_, Stream>) -> Outcome) -> Outcome {
    let has_shrunk = keys.change::<Stream, _>(key, |stream| {
        let len = stream.len();
        delete(stream).map(|()| stream.len() < len)
    })?;
    keys.announce(Events(has_shrunk.then_some(Event::Xdel), None), key);
    Ok(())
}

pub(super) fn xdelex(cx: &mut Context<'_>, args: Args<'_>) -> Outcome {
    change(cx.keys, &args[1], |stream| {
        let (policy, words) = parse(args.skip(2))?;
        let ids = (!stream.is_empty()).then(|| ids::all(words.clone())).transpose()?;
        cx.reply.array(words.len());
        match ids {
            Some(ids) => ids.for_each(|id| cx.reply.integer(policy.delete(stream, id))),
            None => words.for_each(|_| cx.reply.integer(NOT_FOUND)),
        }
        Ok(())
    })
}

pub(super) fn xackdel(cx: &mut Context<'_>, args: Args<'_>) -> Outcome {
    cx.keys.announce_if_missing(&args[1]);
    change(cx.keys, &args[1], |stream| {
        let (policy, words) = parse(args.skip(3))?;
        let Some(group) = stream.view().group(&args[2]) else {
            cx.reply.array(words.len());
            words.for_each(|_| cx.reply.integer(NOT_FOUND));
            return Ok(());
        };
        let ids = ids::all(words.clone())?;
        cx.reply.array(words.len());
        for id in ids {
            // A pending entry that had gone from the stream already counts as deleted.
            let outcome = stream.acknowledge(&group, id).then(|| policy.delete(stream, id).max(DELETED));
            cx.reply.integer(outcome.unwrap_or(NOT_FOUND));
        }
        Ok(())
    })
}
