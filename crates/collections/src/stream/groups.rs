//! Consumer groups, their consumers, and the entries that those have not yet acknowledged.
//!
//! A [`Group`] or a [`Consumer`] is a copy of its record, and names it in later calls. It is good until it is removed.
//! Times are Unix milliseconds.

use std::ops::{Range, RangeInclusive};

use pages::Arena;

use super::code::{Code, decode, encode, from_optional, to_optional};
use super::progress::Extent;
use super::tables::{Table, Tables};
use super::{Stream, StreamId, count_on, id_word};
use crate::draft::word;
use crate::{Draft, End, View};

/// The owner of a pending entry that has none.
pub(super) const NOBODY: u64 = 0;

#[derive(Clone, Copy)]
pub struct Group<'a> {
    pub name: &'a [u8],
    /// Entries with greater ids are new to it.
    pub last_id: StreamId,
    pub entries_read: Option<u64>,
    pub(super) number: u64,
    /// Whether its deliveries join the queue for claiming.
    pub(super) has_queue: bool,
}

impl<'a> Group<'a> {
    fn read([name, record]: [&'a [u8]; 2]) -> Group<'a> {
        let [number, millis, sequence, read, queue] = decode(record);
        Group {
            name,
            last_id: StreamId { millis, sequence },
            entries_read: to_optional(read),
            number,
            has_queue: queue == 1,
        }
    }

    /// The same group without its name, for keeping. It will do for pending entries and consumers, in a draft with no log.
    pub fn unnamed(self) -> Group<'static> {
        Group { name: b"", ..self }
    }

    fn position_words(&self) -> Vec<Vec<u8>> {
        let read = self.entries_read.map_or(word(-1), word);
        vec![self.name.into(), id_word(self.last_id), b"ENTRIESREAD".into(), read]
    }
}

#[derive(Clone, Copy)]
pub struct Consumer<'a> {
    pub name: &'a [u8],
    /// When it last tried to read or claim.
    pub seen_at: u64,
    /// When it last got anything.
    pub active_at: Option<u64>,
    number: u64,
}

impl<'a> Consumer<'a> {
    /// The least that a consumer with a name of this length adds to the data. Two rows have the name.
    pub fn footprint(name: usize) -> usize {
        2 * name
    }

    fn read([name, record]: [&'a [u8]; 2]) -> Consumer<'a> {
        let [number, seen_at, active_at] = decode(record);
        Consumer { name, seen_at, active_at: to_optional(active_at), number }
    }

    /// The same consumer without its name, for keeping. It will do for claiming, in a draft with no log.
    pub fn unnamed(self) -> Consumer<'static> {
        Consumer { name: b"", ..self }
    }
}

/// An entry that has been delivered and not acknowledged. The stream may no longer have it.
#[derive(Clone, Copy)]
pub struct Pending {
    pub id: StreamId,
    pub delivered_at: u64,
    pub deliveries: u64,
    pub(super) owner: u64,
    /// Its place among those of its stage in the queue, or zero.
    pub(super) turn: u64,
}

impl Pending {
    fn read(id: StreamId, record: &[u8]) -> Pending {
        let [owner, delivered_at, deliveries, turn] = decode(record);
        Pending { id, delivered_at, deliveries, owner, turn }
    }

    /// Its count after another delivery.
    pub fn one_more(&self) -> u64 {
        count_on(self.deliveries, 1)
    }

    pub fn has_owner(&self) -> bool {
        self.owner != NOBODY
    }

    /// Whether it has been restored, and neither claimed nor released since.
    pub fn is_unassigned(&self) -> bool {
        !self.has_owner() && self.turn == 0
    }
}

pub(super) fn pending_name(id: StreamId) -> Code {
    encode([id.millis, id.sequence])
}

fn owned_name(owner: u64, id: StreamId) -> Code {
    encode([owner, id.millis, id.sequence])
}

pub(super) fn id_in(name: &[u8]) -> StreamId {
    let [millis, sequence] = decode(name);
    StreamId { millis, sequence }
}

impl Tables {
    /// Removes an entry's record and its place in the queue, but not its owner's row.
    fn remove_pending(&mut self, arena: &Arena, group: &Group<'_>, id: StreamId) -> Option<Pending> {
        let pending =
            self.remove(arena, Table::pending(group.number), &pending_name(id), |record| Pending::read(id, record));
        pending.inspect(|pending| self.dequeue(arena, group, pending))
    }
}

impl<'a> View<'a, Stream> {
    pub(super) fn tables(self) -> &'a Tables {
        &self.stream().tables
    }

    /// The rows of a table, but for the first `skipped`.
    pub(super) fn table(self, table: Table, skipped: usize) -> impl ExactSizeIterator<Item = [&'a [u8]; 2]> {
        let ranks = self.tables().all(table);
        self.tables().rows(ranks.start + skipped.min(ranks.len())..ranks.end, End::Front)
    }

    pub fn group<'n>(self, name: &'n [u8]) -> Option<Group<'n>> {
        Some(Group { name, ..Group::read([b"", self.tables().get(Table::GROUPS, name)?]) })
    }

    /// In the order of their names, from the one of rank `first` on.
    pub fn groups(self, first: usize) -> impl ExactSizeIterator<Item = Group<'a>> {
        self.table(Table::GROUPS, first).map(Group::read)
    }

    pub fn consumer<'n>(self, group: &Group<'_>, name: &'n [u8]) -> Option<Consumer<'n>> {
        Some(Consumer { name, ..Consumer::read([b"", self.tables().get(Table::consumers(group.number), name)?]) })
    }

    /// In the order of their names, from the one of rank `first` on.
    pub fn consumers(self, group: &Group<'_>, first: usize) -> impl ExactSizeIterator<Item = Consumer<'a>> + use<'a> {
        self.table(Table::consumers(group.number), first).map(Consumer::read)
    }

    pub fn find_pending(self, group: &Group<'_>, id: StreamId) -> Option<Pending> {
        Some(Pending::read(id, self.tables().get(Table::pending(group.number), &pending_name(id))?))
    }

    /// A group's pending entries, from one end of a range to the other. Starting and counting take logarithmic time.
    pub fn pending(
        self,
        group: &Group<'_>,
        ids: RangeInclusive<StreamId>,
        from: End,
    ) -> impl ExactSizeIterator<Item = Pending> + use<'a> {
        let [first, last] = [*ids.start(), *ids.end()].map(pending_name);
        let ranks = self.tables().between(Table::pending(group.number), &first, &last);
        self.tables().rows(ranks, from).map(|[name, record]| Pending::read(id_in(name), record))
    }

    fn owned_ranks(self, group: &Group<'_>, consumer: &Consumer<'_>, ids: RangeInclusive<StreamId>) -> Range<usize> {
        let [first, last] = [*ids.start(), *ids.end()].map(|id| owned_name(consumer.number, id));
        self.tables().between(Table::owners(group.number), &first, &last)
    }

    /// The same for one consumer, in rising order.
    pub fn owned(
        self,
        group: &Group<'_>,
        consumer: &Consumer<'_>,
        ids: RangeInclusive<StreamId>,
    ) -> impl ExactSizeIterator<Item = Pending> + use<'a> {
        let group = group.unnamed();
        self.tables().rows(self.owned_ranks(&group, consumer, ids), End::Front).map(move |[name, _]| {
            let [_, millis, sequence] = decode(name);
            self.find_pending(&group, StreamId { millis, sequence }).expect("what is owned is pending")
        })
    }

    /// The name of the consumer that has a pending entry. It is empty if none has.
    pub fn owner(self, group: &Group<'_>, pending: &Pending) -> &'a [u8] {
        self.tables().get(Table::names(group.number), &encode([pending.owner])).unwrap_or_default()
    }
}

impl Draft<'_, Stream> {
    pub(super) fn store_group(&mut self, group: &Group<'_>) {
        let (Group { name, last_id, entries_read, number, has_queue }, (stream, arena)) = (*group, self.parts());
        let record = encode([number, last_id.millis, last_id.sequence, from_optional(entries_read), has_queue.into()]);
        stream.tables.put(arena, Table::GROUPS, name, &record);
    }

    /// `None` if there is one of that name. This makes the stream exist.
    pub fn create_group<'n>(&mut self, name: &'n [u8], last_id: StreamId, read: Option<u64>) -> Option<Group<'n>> {
        self.view().group(name).is_none().then(|| {
            let makes_stream = self.is_empty().then(|| b"MKSTREAM".into());
            let (stream, arena) = self.parts();
            let group =
                Group { name, last_id, entries_read: read, number: stream.tables.next_number(arena), has_queue: false };
            self.store_group(&group);
            self.note(1, &["XGROUP", "CREATE"], || group.position_words().into_iter().chain(makes_stream).collect());
            group
        })
    }

    /// Writes a group's last id and count of entries read.
    pub fn update_group(&mut self, group: &Group<'_>) {
        self.store_group(group);
        self.note(1, &["XGROUP", "SETID"], || group.position_words());
    }

    /// This takes a time that does not depend on the group's size.
    pub fn destroy_group(&mut self, group: &Group<'_>) {
        let (stream, arena) = self.parts();
        stream.tables.remove(arena, Table::GROUPS, group.name, |_| ());
        stream.tables.clear_group(arena, group.number);
        self.note(1, &["XGROUP", "DESTROY"], || vec![group.name.into()]);
    }

    /// The consumer of this name, seen at `now`. It is created if need be.
    pub fn enlist<'n>(&mut self, group: &Group<'_>, name: &'n [u8], now: u64) -> Consumer<'n> {
        let mut consumer = self.view().consumer(group, name).unwrap_or_else(|| {
            let (stream, arena) = self.parts();
            let number = stream.tables.next_number(arena);
            stream.tables.put(arena, Table::names(group.number), &encode([number]), name);
            self.note(1, &["XGROUP", "CREATECONSUMER"], || vec![group.name.into(), name.into()]);
            Consumer { name, seen_at: now, active_at: None, number }
        });
        consumer.seen_at = now;
        self.update_consumer(group, &consumer);
        consumer
    }

    /// Writes a consumer's times. No command can set them, so as in Redis this is not counted or logged.
    pub fn update_consumer(&mut self, group: &Group<'_>, consumer: &Consumer<'_>) {
        let (stream, arena) = self.parts();
        let record = encode([consumer.number, consumer.seen_at, from_optional(consumer.active_at)]);
        stream.tables.put(arena, Table::consumers(group.number), consumer.name, &record);
    }

    /// Notes that a consumer got something when it was seen.
    pub fn activate(&mut self, group: &Group<'_>, consumer: &mut Consumer<'_>) {
        if consumer.active_at.replace(consumer.seen_at) != Some(consumer.seen_at) {
            self.update_consumer(group, consumer);
        }
    }

    /// Removes a consumer with its pending entries, one by one. Returns how many it had.
    pub fn remove_consumer(&mut self, group: &Group<'_>, consumer: &Consumer<'_>) -> usize {
        let owned = self.view().owned_ranks(group, consumer, StreamId::MIN..=StreamId::MAX);
        let (Stream { tables, .. }, arena) = self.parts();
        for (removed, rank) in owned.clone().enumerate() {
            // Pending entries lie before their owners, so each removal moves those down.
            let [_, millis, sequence] = decode(tables.0.get(rank - removed).expect("it was counted").name());
            tables.remove_pending(arena, group, StreamId { millis, sequence });
        }
        tables.0.remove_range(arena, owned.start - owned.len()..owned.start);
        tables.remove(arena, Table::names(group.number), &encode([consumer.number]), |_| ());
        tables.remove(arena, Table::consumers(group.number), consumer.name, |_| ());
        self.note(1, &["XGROUP", "DELCONSUMER"], || vec![group.name.into(), consumer.name.into()]);
        owned.len()
    }

    /// Writes an entry's record. It leaves its place in the queue, and may take a new one.
    pub(super) fn store_pending(&mut self, group: &Group<'_>, pending: Pending, is_queued: bool) {
        let (Pending { id, delivered_at, deliveries, owner, .. }, (Stream { tables, .. }, arena)) =
            (pending, self.parts());
        let record = match is_queued {
            true => encode([owner, delivered_at, deliveries, tables.enqueue(arena, group, &pending)]),
            false => encode([owner, delivered_at, deliveries]),
        };
        let former = tables
            .swap(arena, Table::pending(group.number), [&pending_name(id), &record], |old| Pending::read(id, old));
        let former =
            former.inspect(|former| tables.dequeue(arena, group, former)).map_or(NOBODY, |former| former.owner);
        if former != owner && former != NOBODY {
            tables.remove(arena, Table::owners(group.number), &owned_name(former, id), |_| ());
        }
        if former != owner && owner != NOBODY {
            tables.put(arena, Table::owners(group.number), &owned_name(owner, id), b"");
        }
    }

    /// Makes an entry pending for a consumer, whoever had it. The log can be replayed only if the stream has the entry.
    pub fn claim(&mut self, group: &Group<'_>, consumer: &Consumer<'_>, id: StreamId, at: u64, deliveries: u64) {
        self.store_pending(
            group,
            Pending { id, delivered_at: at, deliveries, owner: consumer.number, turn: 0 },
            group.has_queue,
        );
        self.note(1, &["XCLAIM"], || {
            let (id, at, count) = (id_word(id), word(at), word(deliveries));
            let words: [&[u8]; _] =
                [group.name, consumer.name, b"0", &id, b"TIME", &at, b"RETRYCOUNT", &count, b"FORCE", b"JUSTID"];
            words.map(Vec::from).into()
        });
    }

    /// Makes an entry pending for nobody, as a file lists it ahead of its consumer. This is not logged.
    pub fn restore_pending(&mut self, group: &Group<'_>, id: StreamId, delivered_at: u64, deliveries: u64) {
        self.store_pending(group, Pending { id, delivered_at, deliveries, owner: NOBODY, turn: 0 }, false);
    }

    /// Returns whether the entry was pending.
    pub fn acknowledge(&mut self, group: &Group<'_>, id: StreamId) -> bool {
        let (Stream { tables, .. }, arena) = self.parts();
        let Some(Pending { owner, .. }) = tables.remove_pending(arena, group, id) else { return false };
        tables.remove(arena, Table::owners(group.number), &owned_name(owner, id), |_| ());
        self.note(1, &["XACK"], || vec![group.name.into(), id_word(id)]);
        true
    }

    /// Moves a group past up to `most` new entries, and returns their ranks. With a consumer, they become its pending
    /// entries, delivered when it was seen. Without one, this takes logarithmic time.
    pub fn deliver(&mut self, group: &mut Group<'_>, consumer: Option<&Consumer<'_>>, most: usize) -> Range<usize> {
        let new = self.view().after(group.last_id);
        let ranks = new.start..new.start + new.len().min(most);
        if ranks.is_empty() {
            return ranks;
        }
        let id_at =
            |view: View<'_, Stream>, rank| super::id_of(view.stream().entries.get(rank).expect("it was counted"));
        let extent = Extent::of(self.view());
        extent.advance(group, 1, id_at(self.view(), ranks.start));
        if ranks.len() > 1 {
            extent.advance(group, ranks.len() - 1, id_at(self.view(), ranks.end - 1));
        }
        if let Some(consumer) = consumer {
            ranks.clone().for_each(|rank| self.claim(group, consumer, id_at(self.view(), rank), consumer.seen_at, 1));
        }
        self.update_group(group);
        ranks
    }
}
