//! Working out a large string from other strings, a slice at a time.

use std::sync::Arc;

use pages::{Account, Arena, Blob, BlobDraft};
use resp::Reply;

use crate::commands::derived::{self, Derivation, Effort, Product, Source, Sources};
use crate::context::{Context, Step};
use crate::error::{Error, Outcome};
use crate::keyspace::{Keyspace, Slot};

/// However many sources there are, a step takes this many bytes of each.
const MIN_SLICE: usize = 256;

pub(in crate::commands) trait Painter: Send + 'static {
    /// The length of the result. This checks the sources.
    fn len(&self, sources: Sources<'_>) -> Outcome<usize>;

    /// Writes every byte of the part of the result that begins at `start`.
    fn paint(&self, sources: Sources<'_>, start: usize, part: &mut [u8]) -> Outcome;

    /// Gives the key the result, which is not empty.
    fn write(&self, destination: Slot<'_, '_>, result: &[u8]) -> Outcome;

    /// See [`crate::context::Job::kept`].
    fn kept(&self) -> usize {
        0
    }
}

/// A missing key counts as empty.
pub(in crate::commands) fn len_in(sources: Sources<'_>, index: usize) -> Outcome<usize> {
    match sources.get(index) {
        Source::Compressed(compressed) => Ok(compressed.original_len()),
        _ => string_in(sources, index).map(<[u8]>::len),
    }
}

/// The sources must be frozen, as they are for [`Painter::paint`].
pub(in crate::commands) fn string_in(sources: Sources<'_>, index: usize) -> Outcome<&[u8]> {
    match sources.get(index) {
        Source::Missing => Ok(&[]),
        Source::String(text) => Ok(text.bytes()),
        Source::Compressed(_) => unreachable!("freezing inflates a string"),
        Source::Collection(_) => Err(Error::WrongType),
    }
}

/// As much as a string has of the `len` bytes from `start`.
pub(crate) fn excerpt(string: &[u8], start: usize, len: usize) -> &[u8] {
    &string[start.min(string.len())..(start + len).min(string.len())]
}

/// Makes sure of room for a result, and tells what it counts against until its key takes it. `None` means that there
/// is no room for it beside the key's present value, and so the work must be done at once.
pub(crate) fn make_room(destination: &mut Slot<'_, '_>, len: usize) -> Outcome<Option<Account>> {
    destination.reserve(len)?;
    Ok(destination.spare_account(len))
}

/// Does a command that stores a string and replies with its length. An empty one deletes the key.
pub(in crate::commands) fn store<'k>(
    cx: &mut Context<'_>,
    destination: &[u8],
    names: impl Iterator<Item = &'k [u8]> + Clone,
    account: Account,
    painter: impl Painter,
) -> Outcome {
    derived::store(cx, destination, names, Painting { painter, account, len: 0, draft: None, whole: None })
}

struct Painting<P> {
    painter: P,
    account: Account,
    len: usize,
    draft: Option<BlobDraft>,
    whole: Option<Arc<Blob>>,
}

impl<P: Painter> Derivation for Painting<P> {
    fn begin(&mut self, sources: Sources<'_>) -> Outcome<Effort> {
        (self.len, self.draft, self.whole) = (self.painter.len(sources)?, None, None);
        Ok(Effort::Long)
    }

    fn step(&mut self, sources: Sources<'_>, arena: &Arena) -> Outcome<Step> {
        let draft = self.draft.get_or_insert_with(|| BlobDraft::new(arena.pool(), self.len, self.account));
        let (start, most) =
            (draft.written(), (4 * BlobDraft::SLICE / sources.len()).clamp(MIN_SLICE, BlobDraft::SLICE));
        self.painter.paint(sources, start, draft.next(most))?;
        Ok(if draft.is_whole() { Step::Done } else { Step::More })
    }

    fn kept(&self) -> usize {
        self.painter.kept() + if self.account == Account::Clients { self.len } else { 0 }
    }
}

impl<P: Painter> Product for Painting<P> {
    fn store(&mut self, keys: &mut Keyspace, destination: &[u8], reply: &mut Reply) -> Outcome {
        let whole = self.whole.get_or_insert_with(|| self.draft.take().expect("the work is done").finish());
        if self.len == 0 {
            keys.slot(destination).remove();
        } else {
            self.painter.write(keys.slot(destination), whole.bytes())?;
        }
        reply.count(self.len);
        Ok(())
    }
}
