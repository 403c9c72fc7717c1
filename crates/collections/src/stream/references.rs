//! Removing entries with regard to the groups that have them pending, or have yet to read them.

use std::ops::RangeInclusive;

use super::{Group, Stream, StreamId};
use crate::draft::word;
use crate::{Draft, End, View};

impl View<'_, Stream> {
    /// Whether some group has not both read and acknowledged this id.
    pub fn is_awaited(self, id: StreamId) -> bool {
        self.groups(0).any(|group| group.last_id < id || self.find_pending(&group, id).is_some())
    }
}

impl Draft<'_, Stream> {
    /// Acknowledges, in every group, the pending entries among some ids that `goes` picks.
    fn acknowledge_everywhere(
        &mut self,
        ids: RangeInclusive<StreamId>,
        goes: impl Fn(View<'_, Stream>, StreamId) -> bool,
    ) {
        let count = self.view().groups(0).len();
        for rank in 0..count {
            let view = self.view();
            let group = view.groups(rank).next().expect("it was counted");
            let pending = view.pending(&group, ids.clone(), End::Front).map(|pending| pending.id);
            let going: Vec<_> = pending.filter(|&id| goes(view, id)).collect();
            if !going.is_empty() {
                let (name, group) = (group.name.to_vec(), group.unnamed());
                going.into_iter().for_each(|id| _ = self.acknowledge(&Group { name: &name, ..group }, id));
            }
        }
    }

    /// Takes an id off every group's pending entries.
    pub fn drop_references(&mut self, id: StreamId) {
        self.acknowledge_everywhere(id..=id, |_, _| true);
    }

    /// The same for each of the `count` oldest entries, of which there must be so many.
    pub fn drop_references_to_oldest(&mut self, count: usize) {
        let id_at = |rank| self.view().item(rank).expect("it was counted").id;
        if let Some(ids) = count.checked_sub(1).map(|last| id_at(0)..=id_at(last)) {
            self.acknowledge_everywhere(ids, |stream, id| stream.get(id).is_some());
        }
    }

    /// Removes up to `most` of the `among` oldest entries, passing over those that are awaited. Returns how many.
    /// This takes time for each pending entry that it passes, and none for each that it removes.
    pub fn trim_acknowledged(&mut self, among: usize, most: usize) -> usize {
        let view = self.view();
        let Some(first_id) = view.outermost_id(End::Front).filter(|_| most > 0) else { return 0 };
        let read_by_all = view.groups(0).map(|group| group.last_id).min();
        let end = among.min(read_by_all.map_or(view.len(), |id| view.after(id).start));
        let ids_of = |group| view.pending(&group, first_id..=StreamId::MAX, End::Front).map(|it| it.id).peekable();
        let mut lists: Vec<_> = view.groups(0).map(ids_of).collect();
        let pending = std::iter::from_fn(move || {
            let least = lists.iter_mut().filter_map(|ids| ids.peek().copied()).min()?;
            lists.iter_mut().for_each(|ids| _ = ids.next_if_eq(&least));
            Some(least)
        });
        let (mut runs, mut start, mut count) = (Vec::new(), 0, 0);
        let places = pending
            .map(|id| view.stream().seek(id))
            .map(|(spot, row)| (view.stream().entries.rank(spot), row.is_some()));
        for (rank, is_there) in places.chain([(end, true)]) {
            let len = (rank.min(end) - start).min(most - count);
            runs.extend((len > 0).then(|| start..start + len));
            (start, count) = (rank + usize::from(is_there), count + len);
            if start >= end || count == most {
                break;
            }
        }
        if count > 0 {
            let (stream, arena) = self.parts();
            runs.into_iter().rev().for_each(|run| stream.entries.remove_range(arena, run));
            let len = self.len();
            self.note(count, &["XTRIM"], || vec![b"MAXLEN".into(), word(len), b"ACKED".into()]);
        }
        count
    }
}
