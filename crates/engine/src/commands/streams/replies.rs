//! Replying with entries, pending entries and the like. A long run of any is written as the connection drains.

use std::ops::{Range, RangeInclusive};

use collections::{Consumer, End, Group, Owned, Pending, Stream, StreamEntry, StreamId, View};
use either::Either;
use resp::{Later, Reply};

use crate::commands::items::reply_items;

#[inline(always)]
pub(super) fn reply_id(reply: &mut Reply, id: StreamId) {
    reply.bulk(&id.text());
}

#[inline(always)]
pub(super) fn reply_entry(reply: &mut Reply, entry: StreamEntry<'_>) {
    reply.array(2);
    reply_id(reply, entry.id);
    reply.array(2 * entry.fields().count());
    for [name, value] in entry.fields() {
        reply.bulk(name);
        reply.bulk(value);
    }
}

/// The entry with an id, or that id and nil if it has gone.
pub(super) fn reply_entry_at(reply: &mut Reply, stream: View<'_, Stream>, id: StreamId) {
    if let Some(entry) = stream.get(id) {
        return reply_entry(reply, entry);
    }
    reply.array(2);
    reply_id(reply, id);
    reply.null_array();
}

/// Up to `most` entries of some ranks, from one end of that range.
#[inline]
pub(super) fn reply_entries(reply: &mut Reply, stream: View<'_, Stream>, ranks: Range<usize>, from: End, most: usize) {
    let count = ranks.len().min(most);
    let start = if from == End::Front { ranks.start } else { ranks.end - count };
    reply.array(count);
    reply_items(reply, stream, start..start + count, from, reply_entry);
}

/// Writes items until that has taken a part's worth. Returns how many.
pub(super) fn write_part<T>(reply: &mut Reply, items: impl Iterator<Item = T>, write: impl Fn(&mut Reply, T)) -> usize {
    let (most, mut count) = (reply.len() + reply.part(), 0);
    for item in items {
        write(reply, item);
        count += 1;
        if reply.len() >= most {
            break;
        }
    }
    count
}

/// Replies for `count` items. `write` is told how many are done, goes on by [`write_part`], and returns what that does.
/// After the first part it is shown a frozen version.
pub(super) fn reply_in_parts<F>(reply: &mut Reply, stream: View<'_, Stream>, count: usize, mut write: F)
where
    F: FnMut(&mut Reply, View<'_, Stream>, usize) -> usize + Send + 'static,
{
    let done = write(reply, stream, 0);
    if done < count {
        reply.later(Parts { stream: stream.freeze(), left: done..count, write });
    }
}

struct Parts<F> {
    stream: Owned<Stream>,
    left: Range<usize>,
    write: F,
}

impl<F: FnMut(&mut Reply, View<'_, Stream>, usize) -> usize + Send> Later for Parts<F> {
    fn write(&mut self, reply: &mut Reply) -> bool {
        self.left.start += (self.write)(reply, self.stream.view(), self.left.start);
        !self.left.is_empty()
    }

    fn kept(&self) -> usize {
        self.stream.kept()
    }
}

/// Some of a group's pending entries.
pub(super) struct Backlog {
    group: Group<'static>,
    consumer: Option<Consumer<'static>>,
    pub ids: RangeInclusive<StreamId>,
    /// Only those that were delivered no later than this.
    pub delivered_by: Option<i64>,
}

impl Backlog {
    /// All of the group's, or of one consumer's.
    pub fn of(group: &Group<'_>, consumer: Option<&Consumer<'_>>) -> Backlog {
        let (group, consumer) = (group.unnamed(), consumer.map(|consumer| consumer.unnamed()));
        Backlog { group, consumer, ids: StreamId::MIN..=StreamId::MAX, delivered_by: None }
    }

    fn in_range<'a>(&self, stream: View<'a, Stream>) -> impl ExactSizeIterator<Item = Pending> + use<'a> {
        match &self.consumer {
            Some(consumer) => Either::Left(stream.owned(&self.group, consumer, self.ids.clone())),
            None => Either::Right(stream.pending(&self.group, self.ids.clone(), End::Front)),
        }
    }

    pub fn iter<'a>(&self, stream: View<'a, Stream>) -> impl Iterator<Item = Pending> + use<'a> {
        let latest = self.delivered_by.unwrap_or(i64::MAX);
        self.in_range(stream).filter(move |pending| pending.delivered_at as i64 <= latest)
    }

    /// How many there are, whenever they were delivered.
    pub fn len(&self, stream: View<'_, Stream>) -> usize {
        self.in_range(stream).len()
    }

    /// Replies with an array of up to `most`, each as `write` spells it.
    pub fn reply<F>(mut self, reply: &mut Reply, stream: View<'_, Stream>, most: usize, write: F)
    where
        F: Fn(&mut Reply, View<'_, Stream>, &Group<'_>, Pending) + Send + 'static,
    {
        let is_filtered = self.delivered_by.is_some();
        let count = if is_filtered { self.iter(stream).take(most).count() } else { self.len(stream).min(most) };
        reply.array(count);
        reply_in_parts(reply, stream, count, move |reply, stream, done| {
            let items = self.iter(stream).take(count - done);
            let items = items.inspect(|pending| self.ids = pending.id.next().unwrap_or(pending.id)..=*self.ids.end());
            write_part(reply, items, |reply, pending| write(reply, stream, &self.group, pending))
        });
    }
}

/// Has `write` reply for each of a group's consumers, in the order of their names. The caller announces them.
pub(super) fn reply_consumers<F>(reply: &mut Reply, stream: View<'_, Stream>, group: &Group<'_>, write: F)
where
    F: Fn(&mut Reply, View<'_, Stream>, &Group<'_>, Consumer<'_>) + Send + 'static,
{
    let group = group.unnamed();
    reply_in_parts(reply, stream, stream.consumers(&group, 0).len(), move |reply, stream, done| {
        write_part(reply, stream.consumers(&group, done), |reply, consumer| write(reply, stream, &group, consumer))
    });
}
