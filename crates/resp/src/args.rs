//! A command's arguments, left where they arrived.

use std::ops::Index;

/// Where one argument lies in a buffer.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Span {
    pub start: u32,
    pub end: u32,
}

/// The words of one command, its name first. Indexing past the end panics, so check the arity first.
#[derive(Clone, Copy)]
pub struct Args<'a> {
    bytes: &'a [u8],
    spans: &'a [Span],
}

impl<'a> Args<'a> {
    #[inline]
    pub fn len(self) -> usize {
        self.spans.len()
    }

    #[inline]
    pub fn is_empty(self) -> bool {
        self.spans.is_empty()
    }

    #[inline]
    pub fn get(self, index: usize) -> Option<&'a [u8]> {
        self.spans.get(index).map(|&span| self.word(span))
    }

    /// The arguments from `index` on, which may be none.
    #[inline]
    pub fn skip(self, index: usize) -> Args<'a> {
        Args { bytes: self.bytes, spans: self.spans.get(index..).unwrap_or_default() }
    }

    #[inline]
    pub fn iter(self) -> impl ExactSizeIterator<Item = &'a [u8]> + Clone {
        self.spans.iter().map(move |&span| self.word(span))
    }

    #[inline]
    fn word(self, span: Span) -> &'a [u8] {
        &self.bytes[span.start as usize..span.end as usize]
    }
}

impl Index<usize> for Args<'_> {
    type Output = [u8];

    #[inline]
    fn index(&self, index: usize) -> &[u8] {
        self.word(self.spans[index])
    }
}

/// Arguments that outlive the input buffer, as a queued command's must.
#[derive(Clone, Debug, Default)]
pub struct OwnedArgs {
    bytes: Vec<u8>,
    spans: Vec<Span>,
}

impl OwnedArgs {
    pub fn args(&self) -> Args<'_> {
        Args { bytes: &self.bytes, spans: &self.spans }
    }

    /// Heap bytes held.
    pub fn memory(&self) -> usize {
        self.bytes.capacity() + self.spans.capacity() * size_of::<Span>()
    }
}

impl From<Args<'_>> for OwnedArgs {
    fn from(args: Args<'_>) -> Self {
        let size = args.iter().map(<[u8]>::len).sum();
        let mut owned = OwnedArgs { bytes: Vec::with_capacity(size), spans: Vec::with_capacity(args.len()) };
        args.iter().for_each(|word| append(&mut owned.bytes, &mut owned.spans, word));
        owned
    }
}

impl<W: AsRef<[u8]>> FromIterator<W> for OwnedArgs {
    fn from_iter<I: IntoIterator<Item = W>>(words: I) -> Self {
        let mut owned = OwnedArgs::default();
        words.into_iter().for_each(|word| append(&mut owned.bytes, &mut owned.spans, word.as_ref()));
        owned
    }
}

pub(crate) fn append(bytes: &mut Vec<u8>, spans: &mut Vec<Span>, word: &[u8]) {
    let start = bytes.len() as u32;
    bytes.extend_from_slice(word);
    spans.push(Span { start, end: bytes.len() as u32 });
}

/// A parsed command: a claim on an [`Arena`] and on the input that it was parsed from.
#[derive(Clone, Copy, Debug)]
pub struct Request {
    pub(crate) spans: Span,
    pub(crate) inline: bool,
}

/// Room for the argument positions of a batch of commands, reused from one batch to the next.
#[derive(Default)]
pub struct Arena {
    pub(crate) spans: Vec<Span>,
    /// The unquoted words of inline commands, which differ from the bytes that were sent.
    pub(crate) words: Vec<u8>,
}

impl Arena {
    /// What a batch leaves allocated, so that one huge command does not cost memory for ever.
    const KEPT: usize = 4096;

    /// Forgets every request.
    pub fn clear(&mut self) {
        self.spans.clear();
        self.spans.shrink_to(Self::KEPT);
        self.words.clear();
        self.words.shrink_to(Self::KEPT);
    }

    /// The arguments of `request`, which was parsed from `input` into this arena.
    #[inline]
    pub fn args<'a>(&'a self, request: Request, input: &'a [u8]) -> Args<'a> {
        let spans = &self.spans[request.spans.start as usize..request.spans.end as usize];
        Args { bytes: if request.inline { &self.words } else { input }, spans }
    }
}
