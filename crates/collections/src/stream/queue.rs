//! A group's pending entries in the order in which they can be claimed: the released ones, and then by time of delivery.
//!
//! Keeping that order costs each delivery a row, so a group does so only once a reader has asked to claim. What was
//! pending before then joins the queue a batch at a time. A released entry is always in it.
//!
//! A row's name is a *stage* and a *turn*, which is one more than the last of that stage. Its value is the entry's id.

use std::ops::Range;

use pages::Arena;

use super::code::{Code, decode, encode};
use super::groups::{NOBODY, id_in, pending_name};
use super::tables::{Table, Tables};
use super::{Consumer, Group, Pending, Stream, StreamId, id_word};
use crate::draft::word;
use crate::{Draft, End, View};

const RELEASED: u64 = 0;
/// Released, and no longer in the stream. These have no turn, and are named by their ids.
const RELEASED_AND_GONE: u64 = 1;
/// The later stages are times of delivery, from this one on.
const DELIVERED: u64 = 2;

/// The most entries that one call lines up, and the most that it finds gone.
const BATCH: usize = 2000;

impl Pending {
    fn stage(&self) -> u64 {
        if self.has_owner() { self.delivered_at.saturating_add(DELIVERED) } else { RELEASED }
    }

    fn gone_name(&self) -> Code {
        encode([RELEASED_AND_GONE, self.id.millis, self.id.sequence])
    }
}

impl Tables {
    fn stages(&self, group: &Group<'_>, first: u64, last: u64) -> Range<usize> {
        self.between(Table::queue(group.number), &encode([first]), &encode([last, u64::MAX, u64::MAX]))
    }

    /// Puts an entry at the end of its stage, and returns its turn.
    pub(super) fn enqueue(&mut self, arena: &Arena, group: &Group<'_>, pending: &Pending) -> u64 {
        let stage = pending.stage();
        let last = self.rows(self.stages(group, stage, stage), End::Back).next();
        let turn = last.map_or(0, |[name, _]| decode::<2>(name)[1]) + 1;
        self.put(arena, Table::queue(group.number), &encode([stage, turn]), &pending_name(pending.id));
        turn
    }

    /// Takes an entry out of the queue, if it is there.
    #[inline]
    pub(super) fn dequeue(&mut self, arena: &Arena, group: &Group<'_>, pending: &Pending) {
        let name = match pending.turn {
            0 if pending.has_owner() => return,
            0 => pending.gone_name(),
            turn => encode([pending.stage(), turn]),
        };
        self.remove(arena, Table::queue(group.number), &name, |_| ());
    }
}

impl<'a> View<'a, Stream> {
    /// The pending entries that have no consumer, in the order of their release, from the one of rank `first` on.
    pub fn released(self, group: &Group<'_>, first: usize) -> impl ExactSizeIterator<Item = StreamId> + use<'a> {
        let ranks = self.tables().stages(group, RELEASED, RELEASED_AND_GONE);
        self.tables().rows(ranks.start + first.min(ranks.len())..ranks.end, End::Front).map(|[_, id]| id_in(id))
    }

    fn queue(self, group: &Group<'_>) -> impl Iterator<Item = Pending> {
        let rows = |first, last| self.tables().rows(self.tables().stages(group, first, last), End::Front);
        let queued = rows(RELEASED, RELEASED).chain(rows(DELIVERED, u64::MAX));
        queued.map(move |[_, id]| self.find_pending(group, id_in(id)).expect("what is queued is pending"))
    }

    /// The id from which pending entries have yet to join the queue.
    fn unqueued(self, group: &Group<'_>) -> Option<StreamId> {
        if group.has_queue {
            self.tables().get(Table::unqueued(group.number), b"").map(id_in)
        } else {
            Some(StreamId::MIN)
        }
    }

    /// No entry that [`Draft::reclaim`] could give was delivered before this time. `None` if there is none.
    pub fn earliest_delivery(self, group: &Group<'_>) -> Option<u64> {
        let may_have_more = |id| self.pending(group, id..=StreamId::MAX, End::Front).len() > 0;
        if self.unqueued(group).is_some_and(may_have_more) {
            return Some(0);
        }
        self.queue(group).next().map(|pending| pending.delivered_at)
    }
}

impl Draft<'_, Stream> {
    /// Makes an entry pending for nobody, as if it had been delivered at time zero.
    pub fn release(&mut self, group: &Group<'_>, id: StreamId, deliveries: u64) {
        self.store_pending(group, Pending { id, delivered_at: 0, deliveries, owner: NOBODY, turn: 0 }, true);
        self.note(1, &["XNACK"], || {
            let (id, count) = (id_word(id), word(deliveries));
            let words: [&[u8]; _] = [group.name, b"FAIL", b"IDS", b"1", &id, b"RETRYCOUNT", &count, b"FORCE"];
            words.map(Vec::from).into()
        });
    }

    /// Has a batch of older entries join the queue. The queue is only an index, so this is not counted or logged.
    fn line_up(&mut self, group: &mut Group<'_>) {
        let Some(first) = self.view().unqueued(group) else { return };
        group.has_queue = true;
        self.store_group(group);
        let mut batch: Vec<_> = self.view().pending(group, first..=StreamId::MAX, End::Front).take(BATCH + 1).collect();
        let (next, (Stream { tables, .. }, arena)) = (batch.get(BATCH).map(|pending| pending.id), self.parts());
        match next {
            Some(next) => tables.put(arena, Table::unqueued(group.number), b"", &pending_name(next)),
            None => _ = tables.remove(arena, Table::unqueued(group.number), b"", |_| ()),
        }
        batch.retain(|pending| pending.has_owner() && pending.turn == 0);
        batch.into_iter().for_each(|pending| self.store_pending(group, pending, true));
    }

    /// Gives a consumer up to `most` pending entries that were delivered by some time, the longest waiting first.
    /// Returns them as they were. Those that the stream no longer has stay pending, and are not looked at again.
    pub fn reclaim(
        &mut self,
        group: &mut Group<'_>,
        consumer: &Consumer<'_>,
        delivered_by: u64,
        most: usize,
    ) -> Vec<Pending> {
        self.line_up(group);
        let (mut found, mut gone) = (Vec::new(), Vec::new());
        for pending in self.view().queue(group).take_while(|pending| pending.delivered_at <= delivered_by) {
            if found.len() == most || gone.len() == BATCH {
                break;
            }
            if self.view().get(pending.id).is_some() { found.push(pending) } else { gone.push(pending) }
        }
        for pending in gone {
            self.store_pending(group, pending, false);
            if !pending.has_owner() {
                let (Stream { tables, .. }, arena) = self.parts();
                tables.put(arena, Table::queue(group.number), &pending.gone_name(), &pending_name(pending.id));
            }
        }
        found.iter().for_each(|pending| self.claim(group, consumer, pending.id, consumer.seen_at, pending.one_more()));
        found
    }
}
