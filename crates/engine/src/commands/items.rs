//! Replying with what a collection holds, however much that is.

use std::ops::Range;

use collections::{Cell, End, Owned, Type, View};
use pages::Text;
use resp::{Later, Reply};

use super::strings::reply_text;

/// Replies with a field, value or element, or nil. A large one is sent from where it lies.
#[inline(always)]
pub(super) fn reply_cell(reply: &mut Reply, cell: Option<Cell<'_>>) {
    reply_text(reply, cell.map(Cell::text));
}

/// The same for one that is there.
#[inline(always)]
pub(super) fn reply_bulk(reply: &mut Reply, text: Text<'_>) {
    reply_text(reply, Some(text));
}

/// Has `write` reply for each item of some ranks, from one end of that range to the other. The caller announces them.
///
/// What does not fit the connection's buffer is written from a frozen version as that drains. The caller may go on
/// replying, or change the collection.
#[inline(always)]
pub(super) fn reply_items<T: Type>(
    reply: &mut Reply,
    view: View<'_, T>,
    mut ranks: Range<usize>,
    from: End,
    mut write: impl FnMut(&mut Reply, T::Item<'_>) + Send + 'static,
) {
    ranks.end = ranks.end.min(view.len());
    if ranks.len() > 512 {
        reply.reserve_part();
    }
    write_some(reply, view, &mut ranks, from, &mut write);
    if !ranks.is_empty() {
        reply.later(Items { value: view.freeze(), ranks, from, write });
    }
}

/// Writes until the buffer is full, and takes those items off the range.
#[inline(always)]
fn write_some<T: Type>(
    reply: &mut Reply,
    view: View<'_, T>,
    ranks: &mut Range<usize>,
    from: End,
    write: &mut impl FnMut(&mut Reply, T::Item<'_>),
) {
    // Freezing would copy a packed collection, and would cost a short range more than writing it.
    let (mut count, most) =
        (0, if view.is_packed() || ranks.len() <= 16 { reply.len() + reply.part() } else { reply.part() });
    // Unlike a loop, this asks only once whether the collection is packed.
    view.items(ranks.clone(), from).all(
        #[inline(always)]
        |item| {
            let has_room = reply.len() < most;
            if has_room {
                write(reply, item);
                count += 1;
            }
            has_room
        },
    );
    if from == End::Front { ranks.start += count } else { ranks.end -= count }
}

struct Items<T, F> {
    value: Owned<T>,
    ranks: Range<usize>,
    from: End,
    write: F,
}

impl<T: Type, F: FnMut(&mut Reply, T::Item<'_>) + Send> Later for Items<T, F> {
    fn write(&mut self, reply: &mut Reply) -> bool {
        write_some(reply, self.value.view(), &mut self.ranks, self.from, &mut self.write);
        !self.ranks.is_empty()
    }

    fn kept(&self) -> usize {
        self.value.kept()
    }
}
