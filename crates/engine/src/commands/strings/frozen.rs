//! A string as it was when a command read it, for replies and long work that go on after the command.

use std::ops::Range;
use std::sync::Arc;

use pages::{Blob, Text};
use resp::{LARGE_ARG, Reply, SharedBytes};

use crate::context::{Context, Job, Step};

/// A large string is shared with its key, so a write to the key meanwhile has to copy it.
pub(crate) enum Frozen {
    Copied(Vec<u8>),
    Shared(Arc<Blob>),
}

impl Frozen {
    /// A missing key counts as empty.
    pub fn of(text: Option<Text<'_>>) -> Frozen {
        match text {
            Some(Text::Blob(blob)) => Frozen::Shared(blob.clone()),
            Some(Text::Bytes(bytes)) => Frozen::Copied(bytes.to_vec()),
            None => Frozen::Copied(Vec::new()),
        }
    }

    /// An argument that is to outlive its command's turn. A large one is shared with the input.
    pub fn of_argument(cx: &Context<'_>, argument: &[u8]) -> Frozen {
        if argument.len() < LARGE_ARG {
            return Frozen::Copied(argument.to_vec());
        }
        Frozen::Shared(Blob::of(&cx.engine.pool, argument))
    }

    pub fn bytes(&self) -> &[u8] {
        match self {
            Frozen::Copied(bytes) => bytes,
            Frozen::Shared(blob) => blob.bytes(),
        }
    }

    /// The part of [`Self::memory`] that the pool has in the clients' account already.
    pub fn kept(&self) -> usize {
        if let Frozen::Shared(_) = self { self.memory() } else { 0 }
    }

    /// What it keeps allocated that does not count as data.
    pub fn memory(&self) -> usize {
        match self {
            Frozen::Copied(bytes) => bytes.capacity(),
            Frozen::Shared(blob) if blob.is_held_by_a_key() => 0,
            Frozen::Shared(blob) => blob.memory(),
        }
    }
}

struct Part(Frozen, Range<usize>);

impl SharedBytes for Part {
    fn bytes(&self) -> &[u8] {
        &self.0.bytes()[self.1.clone()]
    }

    fn kept_for_replies(&self) -> usize {
        self.0.memory()
    }
}

/// Replies with a range of a large string, which is sent from where it lies.
pub(crate) fn reply_shared(reply: &mut Reply, blob: &Arc<Blob>, range: Range<usize>) {
    reply.shared_bulk(Arc::new(Part(Frozen::Shared(blob.clone()), range)));
}

struct Reading<F>(Frozen, F);

impl<F: FnMut(&[u8], &mut Reply) -> Step + Send> Job for Reading<F> {
    fn step(&mut self, cx: &mut Context<'_>) -> Step {
        (self.1)(self.0.bytes(), cx.reply)
    }

    fn memory(&self) -> usize {
        self.0.memory()
    }
}

/// Shows a string to `step` until that is done. Brief work is done now; for long work there is a job to defer.
#[must_use]
pub(crate) fn read_in_steps<F>(
    text: Text<'_>,
    reply: &mut Reply,
    is_long: bool,
    mut step: F,
) -> Option<impl Job + use<F>>
where
    F: FnMut(&[u8], &mut Reply) -> Step + Send,
{
    if is_long {
        return Some(Reading(Frozen::of(Some(text)), step));
    }
    while step(text.bytes(), reply) != Step::Done {}
    None
}
