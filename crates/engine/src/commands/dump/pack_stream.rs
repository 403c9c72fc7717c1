//! A stream as the items of a payload. Each level keeps its place, so a step can end after any item.

use std::ops::RangeInclusive;

use collections::{Consumer, End, FieldMark, Group, Stream, StreamEntry, StreamId, Tracking, View};
use rdb::{Item, Shape, StreamFormat, StreamMeta};

use super::pack::{Pack, Sink};

const EVERY_ID: RangeInclusive<StreamId> = StreamId::MIN..=StreamId::MAX;

#[derive(Default)]
pub(crate) struct Place {
    entry: usize,
    /// `None` until the entry has been announced.
    field: Option<FieldMark>,
    has_meta: bool,
    format: Option<StreamFormat>,
    group: usize,
    in_group: InGroup,
    has_window: bool,
    token: usize,
    /// How many more tokens the producer has that was announced last.
    tokens_left: usize,
}

#[derive(Default)]
struct InGroup {
    is_announced: bool,
    last_pending: Option<StreamId>,
    has_count: bool,
    consumer: usize,
    in_consumer: InConsumer,
    has_released_count: bool,
    released: usize,
}

#[derive(Default)]
struct InConsumer {
    is_announced: bool,
    last_owned: Option<StreamId>,
}

fn packed(StreamId { millis, sequence }: StreamId) -> rdb::StreamId {
    rdb::StreamId { millis, sequence }
}

/// The ids after `last`, if there are any.
fn after(last: Option<StreamId>) -> Option<RangeInclusive<StreamId>> {
    Some(last.map_or(Some(StreamId::MIN), StreamId::next)?..=StreamId::MAX)
}

fn push_once<'a>(sink: &mut impl Sink, is_done: &mut bool, item: impl FnOnce() -> Item<&'a [u8]>) -> Option<()> {
    if *is_done { Some(()) } else { sink.push(item()).map(|()| *is_done = true) }
}

impl Pack for Stream {
    type Place = Place;

    fn shape(view: View<'_, Stream>) -> Shape {
        Shape::Stream { len: view.len() as u64, bytes: view.size() as u64, format: format(view) }
    }

    fn pack(view: View<'_, Stream>, place: &mut Place, sink: &mut impl Sink) -> Option<()> {
        for entry in view.items(place.entry..view.len(), End::Front) {
            pack_entry(entry, &mut place.field, sink)?;
            (place.entry, place.field) = (place.entry + 1, None);
        }
        push_once(sink, &mut place.has_meta, || Item::Meta(meta(view)))?;
        let format = *place.format.get_or_insert_with(|| format(view));
        for group in view.groups(place.group) {
            pack_group(view, &group, &mut place.in_group, sink)?;
            if format == StreamFormat::WithReleased {
                pack_released(view, &group, &mut place.in_group, sink)?;
            }
            (place.group, place.in_group) = (place.group + 1, InGroup::default());
        }
        if format == StreamFormat::Plain { Some(()) } else { pack_tokens(view, place, sink) }
    }
}

/// The oldest that holds all of a stream.
fn format(view: View<'_, Stream>) -> StreamFormat {
    if view.groups(0).any(|group| view.released(&group, 0).len() > 0) {
        StreamFormat::WithReleased
    } else if view.tracking() != Tracking::default() {
        StreamFormat::WithTokens
    } else {
        StreamFormat::Plain
    }
}

fn pack_released(view: View<'_, Stream>, group: &Group<'_>, place: &mut InGroup, sink: &mut impl Sink) -> Option<()> {
    push_once(sink, &mut place.has_released_count, || Item::Released(view.released(group, 0).len() as u64))?;
    view.released(group, place.released)
        .try_for_each(|id| sink.push(Item::Unowned(packed(id))).map(|()| place.released += 1))
}

fn pack_tokens(view: View<'_, Stream>, place: &mut Place, sink: &mut impl Sink) -> Option<()> {
    let Tracking { window, producers, added, duplicates } = view.tracking();
    let (seconds, size) = (window.seconds.into(), window.size.into());
    push_once(sink, &mut place.has_window, || Item::Window { seconds, size, producers })?;
    for token in view.tokens(place.token) {
        if place.tokens_left == 0 {
            let count = view.token_count(token.producer);
            sink.push(Item::Producer { name: token.producer, tokens: count as u64 })?;
            place.tokens_left = count;
        }
        sink.push(Item::Token { name: token.name, id: packed(token.id) })?;
        (place.token, place.tokens_left) = (place.token + 1, place.tokens_left - 1);
    }
    sink.push(Item::TokenCounts { added, duplicates })
}

fn pack_entry(entry: StreamEntry<'_>, mark: &mut Option<FieldMark>, sink: &mut impl Sink) -> Option<()> {
    if mark.is_none() {
        sink.push(Item::Entry { id: packed(entry.id), fields: entry.fields().count() as u64 })?;
    }
    while let Some(([name, value], next)) = entry.field_at(*mark.get_or_insert_default()) {
        sink.push(Item::EntryField { name, value })?;
        *mark = Some(next);
    }
    Some(())
}

fn meta(view: View<'_, Stream>) -> StreamMeta {
    let history = view.history();
    StreamMeta {
        len: view.len() as u64,
        last_id: packed(history.last_id),
        first_id: packed(view.outermost_id(End::Front).unwrap_or_default()),
        max_deleted_id: packed(history.max_deleted_id),
        entries_added: history.entries_added,
        groups: view.groups(0).len() as u64,
    }
}

fn pack_group(view: View<'_, Stream>, group: &Group<'_>, place: &mut InGroup, sink: &mut impl Sink) -> Option<()> {
    push_once(sink, &mut place.is_announced, || {
        let pending = view.pending(group, EVERY_ID, End::Front).len() as u64;
        Item::Group { name: group.name, last_id: packed(group.last_id), entries_read: group.entries_read, pending }
    })?;
    for pending in after(place.last_pending).into_iter().flat_map(|ids| view.pending(group, ids, End::Front)) {
        let (id, delivered_at, deliveries) = (packed(pending.id), pending.delivered_at, pending.deliveries);
        sink.push(Item::Pending { id, delivered_at, deliveries })?;
        place.last_pending = Some(pending.id);
    }
    push_once(sink, &mut place.has_count, || Item::Consumers(view.consumers(group, 0).len() as u64))?;
    for consumer in view.consumers(group, place.consumer) {
        pack_consumer(view, group, &consumer, &mut place.in_consumer, sink)?;
        (place.consumer, place.in_consumer) = (place.consumer + 1, InConsumer::default());
    }
    Some(())
}

fn pack_consumer(
    view: View<'_, Stream>,
    group: &Group<'_>,
    consumer: &Consumer<'_>,
    place: &mut InConsumer,
    sink: &mut impl Sink,
) -> Option<()> {
    push_once(sink, &mut place.is_announced, || {
        let owned = view.owned(group, consumer, EVERY_ID).len() as u64;
        Item::Consumer { name: consumer.name, seen_at: consumer.seen_at, active_at: consumer.active_at, owned }
    })?;
    for pending in after(place.last_owned).into_iter().flat_map(|ids| view.owned(group, consumer, ids)) {
        sink.push(Item::Owned(packed(pending.id)))?;
        place.last_owned = Some(pending.id);
    }
    Some(())
}
