//! Replying with entries, pending entries and the like. A long run of any is written as the connection drains.

use std::ops::{Range, RangeInclusive};

use collections::{Consumer, End, Group, Owned, Pending, Stream, StreamEntry, StreamId, View};
use either::Either;
use pages::Text;
use resp::{Later, Reply};

use crate::commands::items::reply_items;
use crate::commands::strings::reply_shared;

/// A shorter string of a large entry costs less to copy than to share.
const LEAST_SHARED: usize = 1024;

#[inline(always)]
pub(super) fn reply_id(reply: &mut Reply, id: StreamId) {
    reply.bulk(&id.text());
}

#[inline(always)]
pub(super) fn reply_entry(reply: &mut Reply, entry: StreamEntry<'_>) {
    reply.array(2);
    reply_id_and_fields(reply, entry);
}

/// An entry for a reader that claims: with how long it has been idle, and how often it was delivered before.
pub(super) fn reply_claimed(reply: &mut Reply, entry: StreamEntry<'_>, idle: u64, deliveries: u64) {
    reply.array(4);
    reply_id_and_fields(reply, entry);
    reply.integer(idle as i64);
    reply.integer(deliveries as i64);
}

#[inline(always)]
fn reply_id_and_fields(reply: &mut Reply, entry: StreamEntry<'_>) {
    reply_id(reply, entry.id);
    reply.array(2 * entry.fields().count());
    for [name, value] in entry.fields() {
        reply_string(reply, entry.packed, name);
        reply_string(reply, entry.packed, value);
    }
}

/// A name or a value. A long one in a large entry is sent from where it lies.
#[inline(always)]
fn reply_string(reply: &mut Reply, packed: Text<'_>, string: &[u8]) {
    if let Text::Blob(blob) = packed
        && string.len() >= LEAST_SHARED
        && blob.bytes().as_ptr_range().contains(&string.as_ptr())
    {
        let start = string.as_ptr().addr() - blob.bytes().as_ptr().addr();
        return reply_shared(reply, blob, start..start + string.len());
    }
    reply.bulk(string);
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
pub(super) fn reply_in_parts<F>(reply: &mut Reply, stream: View<'_, Stream>, count: usize, write: F)
where
    F: FnMut(&mut Reply, View<'_, Stream>, usize) -> usize + Send + 'static,
{
    reply_holding(reply, stream, count, 0, write);
}

/// The same for a `write` that holds so many bytes.
fn reply_holding<F>(reply: &mut Reply, stream: View<'_, Stream>, count: usize, memory: usize, mut write: F)
where
    F: FnMut(&mut Reply, View<'_, Stream>, usize) -> usize + Send + 'static,
{
    let done = write(reply, stream, 0);
    if done < count {
        reply.later(Parts { stream: stream.freeze(), left: done..count, memory, write });
    }
}

/// An array of these items, each as `write` spells it.
pub(super) fn reply_list<T, F>(reply: &mut Reply, stream: View<'_, Stream>, items: Vec<T>, write: F)
where
    T: Copy + Send + 'static,
    F: Fn(&mut Reply, View<'_, Stream>, T) + Send + 'static,
{
    reply.array(items.len());
    reply_each(reply, stream, items, write);
}

/// The same for a caller that announces them.
pub(super) fn reply_each<T, F>(reply: &mut Reply, stream: View<'_, Stream>, items: Vec<T>, write: F)
where
    T: Copy + Send + 'static,
    F: Fn(&mut Reply, View<'_, Stream>, T) + Send + 'static,
{
    reply_holding(reply, stream, items.len(), items.capacity() * size_of::<T>(), move |reply, stream, done| {
        write_part(reply, items[done..].iter(), |reply, &item| write(reply, stream, item))
    });
}

struct Parts<F> {
    stream: Owned<Stream>,
    left: Range<usize>,
    memory: usize,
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

    fn memory(&self) -> usize {
        self.memory
    }
}

/// Some of a group's pending entries.
pub(super) struct Backlog {
    group: Group<'static>,
    consumer: Option<Consumer<'static>>,
    pub ids: RangeInclusive<StreamId>,
}

impl Backlog {
    /// All of the group's, or of one consumer's.
    pub fn of(group: &Group<'_>, consumer: Option<&Consumer<'_>>) -> Backlog {
        let (group, consumer) = (group.unnamed(), consumer.map(|consumer| consumer.unnamed()));
        Backlog { group, consumer, ids: StreamId::MIN..=StreamId::MAX }
    }

    pub fn iter<'a>(&self, stream: View<'a, Stream>) -> impl ExactSizeIterator<Item = Pending> + use<'a> {
        match &self.consumer {
            Some(consumer) => Either::Left(stream.owned(&self.group, consumer, self.ids.clone())),
            None => Either::Right(stream.pending(&self.group, self.ids.clone(), End::Front)),
        }
    }

    /// Leaves out this entry and those before it. Nothing follows the greatest id, so that is never passed.
    pub fn pass(&mut self, id: StreamId) {
        self.ids = id.next().unwrap_or(id)..=*self.ids.end();
    }

    pub fn len(&self, stream: View<'_, Stream>) -> usize {
        self.iter(stream).len()
    }

    /// Replies with an array of up to `most`, each as `write` spells it.
    pub fn reply<F>(mut self, reply: &mut Reply, stream: View<'_, Stream>, most: usize, write: F)
    where
        F: Fn(&mut Reply, View<'_, Stream>, &Group<'_>, Pending) + Send + 'static,
    {
        let count = self.len(stream).min(most);
        reply.array(count);
        reply_in_parts(reply, stream, count, move |reply, stream, done| {
            let items = self.iter(stream).take(count - done);
            let group = self.group;
            write_part(reply, items.inspect(|pending| self.pass(pending.id)), |reply, pending| {
                write(reply, stream, &group, pending)
            })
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
