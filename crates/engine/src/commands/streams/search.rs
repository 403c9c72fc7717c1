//! Looking through a group's pending entries or consumers. Many are looked at in steps, on a frozen version.

use std::mem;

use collections::{Owned, Stream, View};
use resp::Reply;

use crate::context::{Context, Job, Step};

/// The rows that are looked at in one step.
pub(super) const SLICE: usize = 256;

struct Search<T, L, F> {
    stream: Owned<Stream>,
    found: Vec<T>,
    look: L,
    finish: F,
}

/// Has `look` add to a list until it is done, and then `finish` reply with that. The first step is taken now. If there
/// are more, there is a job to defer.
#[must_use]
pub(super) fn search<T, L, F>(
    reply: &mut Reply,
    stream: View<'_, Stream>,
    mut look: L,
    finish: F,
) -> Option<impl Job + use<T, L, F>>
where
    T: Send,
    L: FnMut(View<'_, Stream>, &mut Vec<T>) -> Step + Send,
    F: Fn(&mut Reply, View<'_, Stream>, Vec<T>) + Send,
{
    let mut found = Vec::new();
    if look(stream, &mut found) == Step::More {
        return Some(Search { stream: stream.freeze(), found, look, finish });
    }
    finish(reply, stream, found);
    None
}

impl<T, L, F> Job for Search<T, L, F>
where
    T: Send,
    L: FnMut(View<'_, Stream>, &mut Vec<T>) -> Step + Send,
    F: Fn(&mut Reply, View<'_, Stream>, Vec<T>) + Send,
{
    fn step(&mut self, cx: &mut Context<'_>) -> Step {
        let step = (self.look)(self.stream.view(), &mut self.found);
        if step == Step::Done {
            (self.finish)(cx.reply, self.stream.view(), mem::take(&mut self.found));
        }
        step
    }

    fn memory(&self) -> usize {
        self.found.capacity() * size_of::<T>()
    }

    fn kept(&self) -> usize {
        self.stream.kept()
    }
}
